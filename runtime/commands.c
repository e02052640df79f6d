#include "runtime/executable.h"

#include <stdlib.h>

static char *address_of(const dotrt_executable *executable, const dotrt_binding *binding,
                        const struct buffer *buffer) {
    if (buffer->kind == BUFFER_PARAMETER)
        return binding->parameters[buffer->port].address;
    if (buffer->kind == BUFFER_RESULT)
        return binding->results[buffer->port].address;
    if (buffer->offset < 0)
        return NULL;

    char *base =
        buffer->kind == BUFFER_CONSTANT ? executable->constants : binding->workspace.address;
    return base + buffer->offset;
}

/* Returns false if some buffer is less aligned than the plan assumes. */
static bool resolve(const dotrt_executable *executable, const dotrt_binding *binding,
                    struct addresses *addresses) {
    const dotrt_plan *plan = executable->plan;
    size_t offset = (size_t)plan->arena_bytes;
    bool aligned = true;

    for (int i = 0; i < plan->buffers.count; i++) {
        const struct buffer *host = plan_buffer(plan, plan_buffer(plan, i)->host);
        addresses->buffers[i] = address_of(executable, binding, host);
        aligned &= (uintptr_t)addresses->buffers[i] % PORT_ALIGNMENT == 0;
    }

    for (int branch = 0; branch < MAX_BRANCHES; branch++) {
        size_t bytes = executable->prepared->workspace_bytes[branch];
        if (bytes > 0)
            addresses->workspaces[branch] = (char *)binding->workspace.address + offset;
        offset += bytes;
    }
    return aligned;
}

static dotrt_error *bind(dotrt_commands *commands, dotrt_binding binding) {
    const dotrt_executable *executable = commands->executable;
    const struct backend *backend = executable->device->backend;

    if (!binding.workspace.address && executable->workspace_bytes > 0) {
        TRY_IN(dotrt_device_allocate(executable->device, executable->workspace_bytes,
                                     &commands->own_workspace),
               "allocating the workspace");
        binding.workspace.address = commands->own_workspace;
    }

    commands->addresses =
        calloc(1, sizeof(struct addresses) + executable->plan->buffers.count * sizeof(char *));
    if (!commands->addresses)
        return error_out_of_memory();

    if (!resolve(executable, &binding, commands->addresses))
        TRY(executable_prepare(executable, commands->addresses, &commands->variant));

    struct bound request = {commands->variant ? commands->variant : executable->prepared,
                            commands->addresses};
    return backend->bind(request, binding.mode, &commands->bound);
}

dotrt_error *dotrt_commands_create(dotrt_executable *executable, const dotrt_binding *given,
                                   dotrt_commands **commands) {
    REQUIRE(commands);
    *commands = NULL;
    REQUIRE(executable);

    dotrt_binding binding;
    TRY(options_read(&binding, sizeof binding, given, "dotrt_binding"));
    TRY(binding_verify(executable, &binding));

    dotrt_commands *made = calloc(1, sizeof *made);
    if (!made)
        return error_out_of_memory();

    made->executable = executable;
    references_add(&executable->references);

    dotrt_error *error = bind(made, binding);
    if (error)
        dotrt_commands_release(made);
    else
        *commands = made;
    return error;
}

dotrt_error *dotrt_commands_launch(dotrt_commands *commands, void *stream) {
    REQUIRE(commands);
    const dotrt_executable *executable = commands->executable;
    return executable->device->backend->enqueue(commands->bound, 0, executable->plan->steps.count,
                                                stream);
}

void dotrt_commands_release(dotrt_commands *commands) {
    if (!commands)
        return;

    dotrt_device *device = commands->executable->device;
    if (commands->bound)
        device->backend->release_bound(commands->bound);
    if (commands->variant)
        device->backend->release_prepared(commands->variant);

    dotrt_device_free(device, commands->own_workspace);
    dotrt_executable_release(commands->executable);
    free(commands->addresses);
    free(commands);
}
