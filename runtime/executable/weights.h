/* Packed forms of constant parameters, for the code that binds and writes device memory. */
#pragma once

#include "runtime/executable/variants.h"

struct dotrt_weights {
    struct references references;
    dotrt_device *device;
    dotrt_weights *next;          /* the device's next weights; guarded by `weights_lock` */
    atomic_uint_fast64_t changes; /* counts the times that a form became stale */

    pthread_mutex_t lock; /* guards the fields below; taken after the device's `weights_lock` */
    struct arena arena;
    struct table keys; /* maps a recipe to an index into `forms` */
    LIST(struct form) forms;
    size_t bytes;
    struct packing *first, **end; /* in order, since one form may be made from another */
};

/* Packs the forms that the variant needs, unless they are current, and sets the addresses of the
 * packed buffers. `commands` is the command buffer that records the binding, or NULL. A stale form
 * is packed after the work that is on `stream`. */
dotrt_error *weights_place(dotrt_weights *weights, dotrt_executable *executable,
                           struct variant *variant, const dotrt_commands *commands, void *stream,
                           struct addresses *addresses);

/* Marks as stale every form on the device that was packed from this memory, or from the execution's
 * results. Returns true if one of those forms was current. */
bool weights_invalidate(dotrt_device *device, const void *memory, size_t bytes);
bool weights_invalidate_results(const struct execution *execution);

/* Forgets an executable or a command buffer that is being freed, because a new one may be allocated
 * at the same address. */
void weights_forget(dotrt_device *device, void *packer);
