#include "runtime/executable.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"

dotrt_error *executable_prepare(const dotrt_executable *executable,
                                const struct addresses *addresses, struct prepared **prepared) {
    const dotrt_plan *plan = executable->plan;
    int *alignments = calloc(plan->buffers.count + 1, sizeof *alignments);
    if (!alignments)
        return error_out_of_memory();

    for (int i = 0; i < plan->buffers.count; i++) {
        enum buffer_kind kind = plan_buffer(plan, plan_buffer(plan, i)->host)->kind;
        bool is_port = kind == BUFFER_PARAMETER || kind == BUFFER_RESULT;
        int64_t address = addresses ? (int64_t)(uintptr_t)addresses->buffers[i] : 0;

        alignments[i] = (int)common_alignment(is_port ? PORT_ALIGNMENT : ARENA_ALIGNMENT, address);
    }

    struct conditions conditions = {plan, alignments, .workspace_limits = NULL};
    if (addresses)
        conditions.workspace_limits = executable->prepared->workspace_bytes;

    dotrt_error *error =
        executable->device->backend->prepare(executable->device, &conditions, prepared);
    free(alignments);
    return error;
}

static dotrt_error *upload_constants(dotrt_executable *executable) {
    const dotrt_plan *plan = executable->plan;
    size_t bytes = (size_t)plan->constant_bytes;
    if (bytes == 0)
        return NULL;

    TRY(dotrt_device_allocate(executable->device, bytes, &executable->constants));
    char *image = calloc(bytes, 1);
    if (!image)
        return error_out_of_memory();

    for (int i = 0; i < plan->buffers.count; i++) {
        const struct buffer *buffer = plan_buffer(plan, i);
        if (buffer->kind == BUFFER_CONSTANT && buffer->offset >= 0)
            memcpy(image + buffer->offset, buffer->literal, (size_t)buffer->bytes);
    }

    dotrt_error *error =
        dotrt_device_write(executable->device, executable->constants, image, bytes);
    free(image);
    return error;
}

static dotrt_error *make_ready(dotrt_executable *executable) {
    TRY(upload_constants(executable));
    TRY(executable_prepare(executable, NULL, &executable->prepared));

    executable->workspace_bytes = (size_t)executable->plan->arena_bytes;
    for (int branch = 0; branch < MAX_BRANCHES; branch++) {
        size_t *bytes = &executable->prepared->workspace_bytes[branch];
        *bytes = (size_t)round_up((int64_t)*bytes, ARENA_ALIGNMENT);
        executable->workspace_bytes += *bytes;
    }
    return NULL;
}

dotrt_error *dotrt_executable_create(dotrt_plan *plan, dotrt_device *device,
                                     dotrt_executable **executable) {
    REQUIRE(executable);
    *executable = NULL;
    REQUIRE(plan);
    REQUIRE(device);

    if (strcmp(plan->target.name, device->target.name) != 0)
        return INVALID("the plan was made for %s, and cannot run on %s", plan->target.name,
                       device->name);

    dotrt_executable *made = calloc(1, sizeof *made);
    if (!made)
        return error_out_of_memory();

    made->plan = plan;
    made->device = device;
    references_add(&plan->references);
    references_add(&device->references);

    dotrt_error *error = make_ready(made);
    if (error) {
        dotrt_executable_release(made);
        return error_wrap(error, "preparing '%s' for %s", plan->program->name, device->name);
    }

    *executable = made;
    return NULL;
}

size_t dotrt_executable_workspace_bytes(const dotrt_executable *executable) {
    return executable->workspace_bytes;
}

void dotrt_executable_release(dotrt_executable *executable) {
    if (!executable || !references_drop(&executable->references))
        return;

    if (executable->prepared)
        executable->device->backend->release_prepared(executable->prepared);

    dotrt_device_free(executable->device, executable->constants);
    dotrt_device_release(executable->device);
    dotrt_plan_release(executable->plan);
    free(executable);
}
