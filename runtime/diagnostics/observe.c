/* Runs an executable step by step, and copies each step's values to the host. */
#include "runtime/diagnostics/observe.h"

#include "runtime/control_flow.h"

dotrt_error *observation_allocate(struct observation *observation, size_t bytes,
                                  dotrt_buffer *buffer) {
    APPEND(observation->arena, &observation->allocations, NULL);
    void **memory = &observation->allocations.items[observation->allocations.count - 1];

    TRY(dotrt_device_allocate(observation->device, bytes, memory));
    *buffer = (dotrt_buffer){*memory, bytes};
    return NULL;
}

static dotrt_error *allocate_side(struct observation *observation, const dotrt_program *program,
                                  dotrt_side side, const dotrt_buffer *parameters,
                                  dotrt_buffer *buffers) {
    int first = side == DOTRT_RESULTS ? program->ports[DOTRT_PARAMETERS].count : 0;

    for (int i = 0; i < program->ports[side].count; i++) {
        const dotrt_port *port = dotrt_program_port(program, side, i);
        if (port->alias >= 0) {
            buffers[i] = parameters[port->alias];
            continue;
        }

        size_t bytes = dotrt_shape_bytes(&port->shape);
        size_t shift =
            observation->alignments ? observation->alignments[first + i] % PORT_ALIGNMENT : 0;

        TRY(observation_allocate(observation, shift + bytes, &buffers[i]));
        if (shift > 0)
            buffers[i] = (dotrt_buffer){(char *)buffers[i].address + shift, bytes};
    }
    return NULL;
}

/* The sizes of a specialized program, or else the bounds. */
static void list_sizes(struct arena *arena, const dotrt_program *program, dotrt_binding *binding) {
    const dotrt_program *general = binding->executable->plan->given;
    dotrt_size *sizes =
        arena_copy(arena, general->dimensions.items, general->dimensions.count, sizeof *sizes);

    for (int i = 0; program != general && i < general->dimensions.count; i++)
        sizes[i].value = program->sizes[i];

    binding->sizes = sizes;
    binding->size_count = (size_t)general->dimensions.count;
}

static dotrt_error *download(const struct observation *observation, const void *memory,
                             size_t bytes, void **copy) {
    *copy = arena_allocate(observation->arena, bytes, 1);
    return dotrt_device_read(observation->device, *copy, memory, bytes);
}

struct observer {
    struct step_walk walk;
    struct observation *observation;
    struct completed_value **completed; /* by step */
    bool *has_started;                  /* by step, for the start of a region */
    int skipped_until;                  /* the end of a region whose iteration is not observed */
};

static dotrt_error *take_snapshots(const struct observer *observer,
                                   const struct execution *execution, int step) {
    struct observation *observation = observer->observation;
    const dotrt_plan *plan = observation->plan;

    for (const struct completed_value *done = observer->completed[step]; done; done = done->next) {
        int buffer = done->values->locations[done->value].view->buffer;
        void *copy;

        TRY_IN(download(observation, execution->addresses->buffers[buffer],
                        plan_buffer(plan, buffer)->bytes.value, &copy),
               "after instruction '%s'", program_at(done->values->program, done->value)->name);
        observation->snapshots[done->values - plan->values.items][done->value] = copy;
    }
    return NULL;
}

/* Each body is observed once: in the last iteration of a counted loop, whose first may start from
 * zeros, and otherwise as soon as it runs. */
static dotrt_error *observe_start(struct observer *observer, const struct execution *execution,
                                  int start) {
    const struct step *step = &observer->observation->plan->steps.items[start];
    bool is_due = thunk_region(step->thunk)->kind == CONTROL_COUNTED
                      ? observer->walk.is_last_iteration
                      : !observer->has_started[start];

    observer->has_started[start] = true;
    observer->skipped_until = is_due ? -1 : step->partner;
    return is_due ? take_snapshots(observer, execution, start) : NULL;
}

static dotrt_error *observe_step(struct observer *observer, const struct execution *execution,
                                 int step) {
    struct observation *observation = observer->observation;
    const struct thunk *thunk = execution->prepared->plan->steps.items[step].thunk;

    /* A saved plan can bring a chain's kernel to a machine that can compile no other. */
    if (thunk->kind == THUNK_CHAIN && !observation->device->target.lacks_compiler)
        TRY(observe_chain(observation, execution->addresses, thunk));
    else
        TRY(observation->device->backend->enqueue(execution, step, step + 1, NULL));
    return take_snapshots(observer, execution, step);
}

static dotrt_error *observe_range(struct step_walk *walk, const struct execution *execution,
                                  int first, int end) {
    struct observer *observer = (struct observer *)walk;

    for (int step = first; step < end; step++) {
        const struct thunk *thunk = execution->prepared->plan->steps.items[step].thunk;

        if (step == observer->skipped_until)
            observer->skipped_until = -1;
        else if (observer->skipped_until >= 0)
            TRY(observer->observation->device->backend->enqueue(execution, step, step + 1, NULL));
        else if (!thunk_region(thunk))
            TRY(observe_step(observer, execution, step));
        else if (!thunk->call.ends_region)
            TRY(observe_start(observer, execution, step));
    }
    return NULL;
}

static dotrt_error *observe_exit(struct step_walk *walk, const struct execution *execution,
                                 int end) {
    const struct observer *observer = (const struct observer *)walk;
    return observer->skipped_until < 0 ? take_snapshots(observer, execution, end) : NULL;
}

static dotrt_error *run_steps(struct observation *observation) {
    struct arena *arena = observation->arena;
    const dotrt_plan *plan = observation->plan;
    struct execution execution = bound_execution(&observation->bound);
    struct observer observer = {
        {observe_range, .leave = observe_exit},
        observation,
        plan_list_completed(arena, plan),
        NEW_ARRAY(arena, bool, plan->steps.count),
        .skipped_until = -1,
    };

    observation->on_chip = NEW_ARRAY(arena, const void *, plan->buffers.count);
    observation->snapshots = NEW_ARRAY(arena, const void **, plan->values.count);
    FOR_EACH_INDEXED(i, const struct located_values *, values, plan->values) {
        observation->snapshots[i] =
            NEW_ARRAY(arena, const void *, values->program->instructions.count);
    }

    TRY(observe_range(&observer.walk, &execution, 0, plan->packing_steps));
    TRY(walk_steps(&observer.walk, &execution));

    FOR_EACH_INDEXED(i, const struct located_values *, values, plan->values) {
        for (int value = 0; value < values->program->instructions.count; value++) {
            const struct view *view = values->locations[value].view;
            if (view && values->locations[value].step < 0)
                observation->snapshots[i][value] = observation->on_chip[view->buffer];
        }
    }
    return NULL;
}

dotrt_error *observe(struct observation *observation, dotrt_executable *executable,
                     const dotrt_arrays *parameters) {
    const dotrt_program *program = parameters->program;
    int result_count = program->ports[DOTRT_RESULTS].count;
    dotrt_buffer *inputs = NEW_ARRAY(observation->arena, dotrt_buffer, parameters->count);
    dotrt_buffer *outputs = NEW_ARRAY(observation->arena, dotrt_buffer, result_count);

    observation->device = executable->device;
    TRY(allocate_side(observation, program, DOTRT_PARAMETERS, inputs, inputs));
    TRY(allocate_side(observation, program, DOTRT_RESULTS, inputs, outputs));
    for (int i = 0; i < parameters->count; i++)
        TRY(dotrt_device_write(observation->device, inputs[i].address, parameters->data[i],
                               inputs[i].bytes));

    dotrt_binding binding = {sizeof binding,    executable, inputs,
                             parameters->count, outputs,    .result_count = result_count};
    list_sizes(observation->arena, program, &binding);

    TRY(bound_begin(&observation->bound, &binding));
    TRY(plan_at_sizes(observation->bound.variant->plan, observation->bound.sizes,
                      &observation->plan));
    TRY(observation_allocate(observation, bound_workspace_bytes(&observation->bound),
                             &binding.workspace));
    TRY(dotrt_weights_create(observation->device, &binding.weights));

    dotrt_error *error = bound_resolve(&observation->bound, &binding, binding.workspace.address);
    dotrt_weights_release(binding.weights);
    TRY(error);
    TRY(run_steps(observation));

    observation->results = NEW_ARRAY(observation->arena, void *, result_count);
    for (int i = 0; i < result_count; i++)
        TRY(download(observation, outputs[i].address, outputs[i].bytes, &observation->results[i]));
    return NULL;
}

void observation_release(struct observation *observation) {
    if (observation->bound.addresses)
        dotrt_error_free(dotrt_device_wait(observation->device, NULL));

    for (int i = 0; i < observation->chains.count; i++) {
        if (observation->chains.items[i])
            observation->device->backend->release_prepared(observation->chains.items[i]);
    }

    dotrt_plan_release(observation->plan);
    bound_release(&observation->bound);
    for (int i = 0; i < observation->allocations.count; i++)
        dotrt_device_free(observation->device, observation->allocations.items[i]);
}
