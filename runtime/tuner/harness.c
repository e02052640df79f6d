#include "runtime/tuner/tuner.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "runtime/stopwatch.h"

enum {
    WINDOWS = 48, /* over all results, but at least two for each */
    WINDOW_BYTES = 2048,
    POISON = 0xff, /* NaN in most floating types */
};

/* Of the 2-norm. Algorithms differ by their rounding, which a deep program amplifies; a wrong one
 * is off by about the values themselves. */
static const double least_tolerance = 1.0 / 32;

static const dotrt_port *result_port(const struct stage *stage, int result) {
    return dotrt_program_port(stage->given.variant->plan->program, DOTRT_RESULTS, (size_t)result);
}

/* ---- The stage ------------------------------------------------------------------------------- */

/* A buffer of the stage's own that is just as well aligned. */
static dotrt_error *stand_in_for(struct stage *stage, dotrt_buffer *buffer, size_t bytes) {
    size_t shift = (uintptr_t)buffer->address % PORT_ALIGNMENT;
    APPEND(&stage->arena, &stage->allocations, NULL);

    void **memory = &stage->allocations.items[stage->allocations.count - 1];
    TRY(dotrt_device_allocate(stage->device, shift + bytes, memory));
    *buffer = (dotrt_buffer){(char *)*memory + shift, bytes};
    return NULL;
}

static void add_windows(struct stage *stage, int result, size_t bytes) {
    size_t count = (size_t)max64(2, WINDOWS / (int64_t)stage->binding.result_count);
    size_t width = bytes <= count * WINDOW_BYTES ? bytes : WINDOW_BYTES;
    size_t element = (size_t)type_bytes(result_port(stage, result)->shape.type);

    for (size_t i = 0; i < (width == bytes ? bytes > 0 : count); i++) {
        size_t offset = (bytes - width) / element * i / (count - 1) * element;
        APPEND(&stage->arena, &stage->windows, (struct window){result, offset, .bytes = width});
    }
}

static dotrt_error *take_over_results(struct stage *stage) {
    GUARD_ALLOCATIONS();
    dotrt_binding *binding = &stage->binding;
    dotrt_buffer *parameters = arena_copy(&stage->arena, binding->parameters,
                                          binding->parameter_count, sizeof *parameters);
    dotrt_buffer *results =
        arena_copy(&stage->arena, binding->results, binding->result_count, sizeof *results);

    stage->originals = NEW_ARRAY(&stage->arena, const void *, binding->result_count);
    binding->parameters = parameters;
    binding->results = results;

    for (int i = 0; i < (int)binding->result_count; i++) {
        const dotrt_port *port = result_port(stage, i);
        size_t bytes = dotrt_shape_bytes(&port->shape);

        TRY(stand_in_for(stage, &results[i], bytes));
        add_windows(stage, i, bytes);
        if (port->alias < 0)
            continue;

        void *original = arena_allocate(&stage->arena, bytes, 1);
        TRY(dotrt_device_read(stage->device, original, parameters[port->alias].address, bytes));
        stage->originals[i] = original;
        parameters[port->alias] = results[i];
    }
    return NULL;
}

dotrt_error *stage_renew_weights(struct stage *stage) {
    dotrt_weights_release(stage->binding.weights);
    return dotrt_weights_create(stage->device, &stage->binding.weights);
}

dotrt_error *stage_open(struct stage *stage, const dotrt_binding *binding) {
    stage->device = binding->executable->device;
    stage->binding = *binding;
    stage->binding.workspace = (dotrt_buffer){0};
    stage->binding.weights = NULL;

    TRY(bound_begin(&stage->given, &stage->binding));
    TRY(stage_renew_weights(stage));
    return take_over_results(stage);
}

void stage_release(struct stage *stage) {
    for (int i = 0; i < stage->allocations.count; i++)
        dotrt_device_free(stage->device, stage->allocations.items[i]);

    workspaces_release(&stage->workspaces, stage->device);
    dotrt_weights_release(stage->binding.weights);
    bound_release(&stage->given);
    arena_release(&stage->arena);
}

/* ---- Runners --------------------------------------------------------------------------------- */

dotrt_error *runner_open(struct stage *stage, dotrt_plan *plan, struct runner *runner) {
    const struct graph_backend *graphs = stage->device->backend->graphs;
    struct bound *bound = &runner->bound;

    *runner = (struct runner){
        .bound.executable = stage->given.executable,
        .recording = {stage->device, .commands = &runner->command, .command_count = 1}};
    references_add(&bound->executable->references);
    TRY(variant_for_trial(bound->executable, plan, stage->given.variant, &bound->variant));

    /* Outgrown workspaces stay, so each is made large enough to be outgrown seldom. */
    size_t bytes = bound->variant->workspace_bytes;
    if (bytes > workspaces_largest(&stage->workspaces).bytes)
        TRY(workspaces_grow(&stage->workspaces, stage->device, bytes + bytes / 2));

    runner->workspace = (dotrt_buffer){workspaces_largest(&stage->workspaces).address, bytes};
    TRY(bound_resolve(bound, &stage->binding, runner->workspace.address));
    runner->command.execution = bound_execution(bound);
    if (!graphs)
        return NULL;

    TRY(graphs->capture(stage->device, &runner->command, 1, &runner->recording.graph));
    return graphs->instantiate(runner->recording.graph, NULL);
}

void runner_release(struct stage *stage, struct runner *runner) {
    dotrt_error_free(dotrt_device_wait(stage->device, NULL));
    if (runner->recording.graph)
        stage->device->backend->graphs->release(runner->recording.graph);

    bound_release(&runner->bound);
    *runner = (struct runner){0};
}

static dotrt_error *launch_recording(const void *recording, void *stream) {
    return recording_launch(recording, stream);
}

dotrt_error *runner_time(struct stage *stage, const struct runner *runner, int count,
                         double *seconds) {
    struct timed_work work = {stage->device, NULL, launch_recording, &runner->recording};
    return time_burst(&work, count, seconds);
}

/* ---- Checking -------------------------------------------------------------------------------- */

static dotrt_error *reset_memory(struct stage *stage, const struct runner *runner) {
    dotrt_device *device = stage->device;
    if (runner->workspace.bytes > 0)
        TRY(device->backend->fill(device, runner->workspace.address, POISON,
                                  runner->workspace.bytes));

    for (size_t i = 0; i < stage->binding.result_count; i++) {
        dotrt_buffer result = stage->binding.results[i];

        if (stage->originals[i])
            TRY(dotrt_device_write(device, result.address, stage->originals[i], result.bytes));
        else if (result.bytes > 0)
            TRY(device->backend->fill(device, result.address, POISON, result.bytes));
    }
    return NULL;
}

static bool is_near(dotrt_type type, const void *actual, const void *expected, size_t bytes) {
    if (memcmp(actual, expected, bytes) == 0 || type_is_exact(type))
        return memcmp(actual, expected, bytes) == 0;

    long double error = 0, size = 0;
    for (int64_t i = 0; i < (int64_t)bytes / type_bytes(type); i++) {
        if (element_is_finite(type, actual, i) != element_is_finite(type, expected, i))
            return false;
        if (!element_is_finite(type, expected, i))
            continue;

        struct scalar a = element_load(type, actual, i), b = element_load(type, expected, i);
        error += (a.real - b.real) * (a.real - b.real) + (a.imag - b.imag) * (a.imag - b.imag);
        size += b.real * b.real + b.imag * b.imag;
    }
    return sqrtl(error) <= fmax(least_tolerance, 2 * type_roundoff(type)) * sqrtl(size);
}

dotrt_error *runner_check(struct stage *stage, const struct runner *runner) {
    GUARD_ALLOCATIONS();
    TRY(reset_memory(stage, runner));
    TRY(recording_launch(&runner->recording, NULL));

    for (int i = 0; i < stage->windows.count; i++) {
        struct window *window = &stage->windows.items[i];
        const dotrt_port *port = result_port(stage, window->result);
        const char *start = (char *)stage->binding.results[window->result].address + window->offset;

        if (!window->expected) {
            window->actual = arena_allocate(&stage->arena, window->bytes, 1);
            window->expected = arena_allocate(&stage->arena, window->bytes, 1);
            TRY(dotrt_device_read(stage->device, window->expected, start, window->bytes));
        }

        TRY(dotrt_device_read(stage->device, window->actual, start, window->bytes));
        if (!is_near(port->shape.type, window->actual, window->expected, window->bytes))
            return error_new(DOTRT_MISMATCH, "it changes the result '%s'", port->name);
    }
    return dotrt_device_wait(stage->device, NULL);
}
