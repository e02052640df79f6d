/* Checks a caller's binding, resolves it to the addresses of an execution, and runs it. */
#include "runtime/executable/binding.h"

#include <stdlib.h>

#include "base/arguments.h"
#include "runtime/control_flow.h"
#include "runtime/diagnostics/diagnostics.h"
#include "runtime/executable/buffer_checks.h"
#include "runtime/replay/writer.h"

dotrt_error *binding_read(const dotrt_binding *given, size_t index, dotrt_binding *binding) {
    TRY(options_read_item(binding, sizeof *binding, given, index, "dotrt_binding"));

    if (binding->action != DOTRT_EXECUTE && binding->action != DOTRT_COPY)
        return INVALID("%d is not a dotrt_action", (int)binding->action);
    if (!binding->executable != (binding->action == DOTRT_COPY))
        return INVALID(binding->executable ? "a copy takes no executable"
                                           : "the binding has no executable");

    if ((binding->parameter_count > 0 && !binding->parameters) ||
        (binding->result_count > 0 && !binding->results))
        return INVALID("the binding counts buffers, but their array is NULL");
    return NULL;
}

static size_t workspace_for(const dotrt_executable *executable, const struct variant *variant) {
    size_t least = executable->usual ? executable->workspace_bytes : 0;
    return variant->workspace_bytes > least ? variant->workspace_bytes : least;
}

size_t bound_workspace_bytes(const struct bound *bound) {
    return workspace_for(bound->executable, bound->variant);
}

dotrt_error *dotrt_executable_measure(dotrt_executable *executable, const dotrt_size *sizes,
                                      size_t size_count, dotrt_shape *results,
                                      size_t *workspace_bytes, int64_t *bucket) {
    REQUIRE(executable);
    const dotrt_program *given = executable->plan->given;
    int64_t values[MAX_DIMENSIONS];
    struct variant *variant = NULL;

    TRY(program_read_sizes(given, sizes, size_count, values));
    TRY(variant_for_sizes(executable, values, &variant));
    const dotrt_program *program = variant->plan->program;

    /* The symbols' arithmetic may allocate, so the shapes are made from evaluated dimensions. */
    dotrt_error *error = NULL;
    for (int i = 0; results && !error && i < given->ports[DOTRT_RESULTS].count; i++) {
        const struct port *port = &given->ports[DOTRT_RESULTS].items[i];
        const struct instruction *result =
            program_at(program, program->ports[DOTRT_RESULTS].items[i].value);
        int64_t dims[MAX_RANK];

        for (int d = 0; d < result->shape.rank; d++)
            dims[d] = sym_evaluate(instruction_dim(result, d), values);
        results[i] = port->declared.shape;
        if (given->dimensions.count > 0)
            error = shape_resize(&results[i], dims, port->keeps_strides);
    }

    for (int i = 0; bucket && i < given->dimensions.count; i++)
        bucket[i] = program->bucket[i].highest;
    if (workspace_bytes)
        *workspace_bytes = workspace_for(executable, variant);

    variant_release(variant);
    return error;
}

dotrt_error *bound_begin(struct bound *bound, const dotrt_binding *binding) {
    dotrt_executable *executable = bound->executable = binding->executable;
    references_add(&executable->references);

    const dotrt_program *given = executable->plan->given;
    if (given->dimensions.count > 0 &&
        !(bound->sizes = malloc(given->dimensions.count * sizeof *bound->sizes)))
        return error_out_of_memory();

    struct variant *aligned = NULL;
    TRY(links_verify(&executable->links, executable->plan));
    TRY(program_read_sizes(given, binding->sizes, binding->size_count, bound->sizes));
    TRY(variant_for_sizes(executable, bound->sizes, &aligned));

    /* An empty buffer's address is not checked, and which buffers are empty depends on the plan. */
    const struct addresses *verified =
        bound->verified && bound->verified->variant->plan == aligned->plan
            ? bound->verified->addresses
            : NULL;
    dotrt_error *error =
        verify_buffers(&(struct expected_buffers){executable->device, aligned->plan, bound->sizes,
                                                  workspace_for(executable, aligned), verified},
                       binding);
    if (!error)
        error = variant_for_buffers(executable, aligned, binding, &bound->variant);

    variant_release(aligned);
    return error;
}

static char *address_of(const struct variant *variant, const dotrt_binding *binding, int host,
                        char *workspace) {
    const struct buffer *buffer = plan_buffer(variant->plan, host);

    if (buffer->kind == BUFFER_PARAMETER)
        return binding->parameters[buffer->port].address;
    if (buffer->kind == BUFFER_RESULT)
        return binding->results[buffer->port].address;
    if (buffer->kind == BUFFER_CONSTANT)
        return variant->constants[host];
    return buffer->offset < 0 || buffer->kind == BUFFER_PACKED ? NULL : workspace + buffer->offset;
}

static dotrt_error *pack_weights(struct bound *bound) {
    /* Read first, so that a form which becomes stale meanwhile is packed at the next use. */
    uint64_t changes = bound->weights->changes;
    TRY(weights_place(bound->weights, bound->executable, bound->variant, bound->commands,
                      bound->stream, bound->addresses));
    bound->weights_changes = changes;
    return NULL;
}

dotrt_error *bound_repack_stale(struct bound *bound, void *stream) {
    bound->stream = stream;
    bool is_stale = bound->weights && bound->weights->changes != bound->weights_changes;
    return is_stale ? pack_weights(bound) : NULL;
}

dotrt_error *bound_resolve(struct bound *bound, const dotrt_binding *binding, void *workspace) {
    const struct variant *variant = bound->variant;
    const dotrt_plan *plan = variant->plan;

    if (!bound->addresses)
        bound->addresses =
            calloc(1, sizeof(struct addresses) + plan->buffers.count * sizeof(char *));
    REQUIRE_MEMORY(bound->addresses);

    bound->addresses->sizes = bound->sizes;
    for (int i = 0; i < plan->buffers.count; i++)
        bound->addresses->buffers[i] =
            address_of(variant, binding, plan_buffer(plan, i)->storage, workspace);

    size_t offset = (size_t)plan->arena_bytes;
    for (int branch = 0; branch < MAX_BRANCHES; branch++) {
        size_t bytes = variant->prepared->workspace_bytes[branch];
        if (bytes > 0)
            bound->addresses->workspaces[branch] = (char *)workspace + offset;
        offset += bytes;
    }

    if (plan->options.constant_count > 0 && !binding->weights)
        return INVALID("the plan has constant parameters, so the binding needs weights");
    if (plan->packing_steps == 0)
        return NULL;
    if (binding->weights->device != bound->executable->device)
        return INVALID("the weights belong to another dotrt_device than the executable does");

    references_add(&binding->weights->references);
    bound->weights = binding->weights;
    return pack_weights(bound);
}

struct execution bound_execution(const struct bound *bound) {
    return (struct execution){bound->variant->prepared, bound->addresses,
                              &bound->executable->targets, &bound->executable->links};
}

dotrt_error *execution_enqueue(const struct execution *execution, void *stream) {
    const dotrt_device *device = execution->prepared->device;
    dotrt_error *error =
        device->diagnostics ? run_watched(execution, stream) : enqueue_steps(execution, stream);

    weights_invalidate_results(execution);
    return error;
}

dotrt_error *execution_launch(const struct execution *execution, void *stream) {
    dotrt_device *device = execution->prepared->device;
    return writer_is_on(device)
               ? launch_and_write(device, &(struct command){*execution}, 1, NULL, stream)
               : execution_enqueue(execution, stream);
}

void bound_release(struct bound *bound) {
    free(bound->addresses);
    free(bound->sizes);
    dotrt_weights_release(bound->weights);
    variant_release(bound->variant);
    dotrt_executable_release(bound->executable);
}

dotrt_error *bound_to_own_workspace(struct bound *bound, const dotrt_binding *binding) {
    TRY(bound_begin(bound, binding));
    if (!binding->workspace.address && bound_workspace_bytes(bound) > 0)
        return INVALID("the binding has no workspace, but needs one of %zu bytes",
                       bound_workspace_bytes(bound));

    return bound_resolve(bound, binding, binding->workspace.address);
}

dotrt_error *dotrt_run(const dotrt_binding *binding, void *stream) {
    REQUIRE(binding);
    dotrt_binding own;
    struct bound bound = {.stream = stream};

    TRY(binding_read(binding, 0, &own));
    if (!own.executable)
        return INVALID("a copy has no device of its own, so it can only be recorded");

    dotrt_error *error = bound_to_own_workspace(&bound, &own);
    if (!error) {
        struct execution execution = bound_execution(&bound);
        error = execution_launch(&execution, stream);
    }
    bound_release(&bound);
    return error;
}
