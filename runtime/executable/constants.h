/* An executable's constants on the device. Each is uploaded once, for all of its variants. */
#pragma once

#include <pthread.h>

#include "runtime/backend.h"

/* Start with `{.lock = PTHREAD_MUTEX_INITIALIZER}`. Threads may share it. */
struct constants {
    pthread_mutex_t lock;
    struct arena arena;
    struct table known; /* an index into the addresses */
    LIST(char *) addresses;
    LIST(void *) allocations;
};

/* Gives an address to each constant buffer that the plan reads. The plans must all be of one
 * program, which outlives the constants. With no `addresses`, it only uploads. */
dotrt_error *constants_place(struct constants *constants, dotrt_device *device,
                             const dotrt_plan *plan, char **addresses);

void constants_release(struct constants *constants, dotrt_device *device);
