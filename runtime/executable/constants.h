/* An executable's constants on the device. Each is uploaded once and shared by all variants. */
#pragma once

#include "runtime/backend.h"

/* Start with `{.lock = PTHREAD_MUTEX_INITIALIZER}`. Threads may share it. */
struct constants {
    pthread_mutex_t lock;
    struct arena arena;
    struct table known; /* maps a literal's key to an index into `addresses` */
    LIST(char *) addresses;
    LIST(void *) allocations;
};

/* Uploads the constant buffers that the plan reads, and stores their device addresses in
 * `addresses` unless that is NULL. All plans must come from one program, which must outlive
 * `constants`. */
dotrt_error *constants_place(struct constants *constants, dotrt_device *device,
                             const dotrt_plan *plan, char **addresses);

void constants_release(struct constants *constants, dotrt_device *device);
