/* Uploads the literals that plans read, each at most once. */
#include "runtime/executable/constants.h"

#include <string.h>

#include "base/lock.h"
#include "base/numbers.h"
#include "ir/passes/passes.h"

/* The constants of one plan that are not on the device yet. They share one allocation. */
struct upload {
    struct arena *scratch;
    struct table offsets; /* by key, in units of the alignment */
    LIST(const struct buffer *) buffers;
    int64_t bytes;
};

/* A small literal is keyed by its contents, and a large literal by its address in the program. */
static const char *key_of(struct arena *arena, const struct buffer *buffer) {
    if (buffer->bytes.value > MAX_FOLDED_BYTES)
        return arena_printf(arena, "at %p", buffer->literal);
    return arena_printf(arena, "%s",
                        digest_of(buffer->literal, (size_t)buffer->bytes.value).string);
}

static bool is_read(const struct buffer *buffer) {
    return buffer->kind == BUFFER_CONSTANT && buffer->offset >= 0;
}

static int64_t offset_of(const struct upload *upload, const char *key) {
    return (int64_t)table_find(&upload->offsets, key) * ARENA_ALIGNMENT;
}

static dotrt_error *upload_all(struct constants *constants, dotrt_device *device,
                               const struct upload *upload) {
    char *image = arena_allocate(upload->scratch, (size_t)upload->bytes, 1);
    FOR_EACH_VALUE(const struct buffer *, buffer, upload->buffers) {
        memcpy(image + offset_of(upload, key_of(upload->scratch, buffer)), buffer->literal,
               (size_t)buffer->bytes.value);
    }

    APPEND(&constants->arena, &constants->allocations, NULL);
    void **memory = &constants->allocations.items[constants->allocations.count - 1];
    TRY(dotrt_device_allocate(device, (size_t)upload->bytes, memory));
    TRY(dotrt_device_write(device, *memory, image, (size_t)upload->bytes));

    for (int i = 0; i < upload->buffers.count; i++) {
        const char *key = key_of(&constants->arena, upload->buffers.items[i]);
        APPEND(&constants->arena, &constants->addresses, (char *)*memory + offset_of(upload, key));
        table_set(&constants->arena, &constants->known, key, constants->addresses.count - 1);
    }
    return NULL;
}

dotrt_error *constants_place(struct constants *constants, dotrt_device *device,
                             const dotrt_plan *plan, char **addresses) {
    if (device->is_offline)
        return NULL;

    HOLD_LOCK(&constants->lock);
    GUARD_WITH_SCRATCH(scratch);
    struct upload upload = {.scratch = &scratch};

    FOR_EACH(const struct buffer *, buffer, plan->buffers) {
        const char *key = is_read(buffer) ? key_of(&scratch, buffer) : NULL;
        if (!key || table_find(&constants->known, key) >= 0 || offset_of(&upload, key) >= 0)
            continue;

        table_set(&scratch, &upload.offsets, key, (int)(upload.bytes / ARENA_ALIGNMENT));
        APPEND(&scratch, &upload.buffers, buffer);
        upload.bytes += round_up(buffer->bytes.value, ARENA_ALIGNMENT);
    }

    if (upload.bytes > 0)
        TRY_IN(upload_all(constants, device, &upload), "uploading the constants");

    for (int i = 0; addresses && i < plan->buffers.count; i++) {
        const struct buffer *buffer = plan_buffer(plan, i);
        if (is_read(buffer))
            addresses[i] =
                constants->addresses.items[table_find(&constants->known, key_of(&scratch, buffer))];
    }
    return NULL;
}

void constants_release(struct constants *constants, dotrt_device *device) {
    for (int i = 0; i < constants->allocations.count; i++)
        dotrt_device_free(device, constants->allocations.items[i]);

    arena_release(&constants->arena);
    pthread_mutex_destroy(&constants->lock);
}
