/* Counts NaNs, infinities, zeros and denormals for check_numerics. Only parameters and the values
 * of instructions are scanned, not all the memory that steps touch, because the padding of a
 * library's matrices may hold anything. */
#include "runtime/diagnostics/diagnostics.h"

#include <inttypes.h>
#include <math.h>

#include "thunks/explain/explain.h"

struct counts {
    int64_t nans, infinities, zeros, denormals;
};

struct array {
    const char *name;
    const dotrt_shape *shape;
    struct view view;
};

static void count_element(struct counts *counts, struct scalar value, double smallest_normal) {
    long double real = fabsl(value.real), imag = fabsl(value.imag);

    counts->nans += isnan(real) || isnan(imag);
    counts->infinities += isinf(real) || isinf(imag);
    counts->zeros += real == 0 && imag == 0;
    counts->denormals +=
        (real > 0 && real < smallest_normal) || (imag > 0 && imag < smallest_normal);
}

static dotrt_error *count_elements(const struct execution *execution, const struct array *array,
                                   struct counts *counts) {
    const struct view *view = &array->view;
    size_t bytes = (size_t)plan_buffer(execution->prepared->plan, view->buffer)->bytes.value;
    dotrt_type part = type_of_parts(view->type);
    double smallest_normal = type_smallest(part) / (2 * type_roundoff(part));

    GUARD_WITH_SCRATCH(scratch);
    void *copy = arena_allocate(&scratch, bytes, 1);
    TRY(dotrt_device_read(execution->prepared->device, copy,
                          execution->addresses->buffers[view->buffer], bytes));

    for (int64_t i = 0, count = shape_elements(array->shape); i < count; i++)
        count_element(counts, element_load(view->type, copy, view_offset(view, i)),
                      smallest_normal);
    return NULL;
}

static dotrt_error *inspect(struct inspection *inspection, int index, const char *verb,
                            const struct array *array) {
    const struct prepared *prepared = inspection->execution->prepared;
    const struct thunk *step = prepared->plan->steps.items[index].thunk;
    dotrt_numerics mode = prepared->device->options.check_numerics;
    struct counts counts = {0};

    if (type_is_exact(array->view.type) || inspection->has_warned)
        return NULL;
    TRY(count_elements(inspection->execution, array, &counts));
    if (mode != DOTRT_NUMERICS_INFO && counts.nans + counts.infinities == 0)
        return NULL;

    const char *metadata = program_metadata(prepared->plan->given, step->source);
    const char *message = arena_printf(
        inspection->arena,
        "thunk %d of '%s' (%s for '%s'%s%s) %s '%s', %s, with %" PRId64 " NaN, %" PRId64
        " infinite, %" PRId64 " zero and %" PRId64 " denormal",
        index, prepared->plan->program->name, explain_kind(step), step->source, metadata ? " " : "",
        metadata ? metadata : "", verb, array->name, shape_text(array->shape).string, counts.nans,
        counts.infinities, counts.zeros, counts.denormals);
    if (mode == DOTRT_NUMERICS_FAIL)
        return error_new(DOTRT_MISMATCH, "%s", message);

    device_log(prepared->device, DOTRT_LOG_DIAGNOSTIC, "%s", message);
    inspection->has_warned = mode == DOTRT_NUMERICS_WARN;
    return NULL;
}

void inspection_begin(struct inspection *inspection) {
    const dotrt_plan *plan = inspection->execution->prepared->plan;

    inspection->is_seen = NEW_ARRAY(inspection->arena, bool, plan->buffers.count);
    inspection->completed = plan_list_completed(inspection->arena, plan);
}

/* Only parameters are scanned here. Every other input was scanned when it was written. */
dotrt_error *inspect_reads(struct inspection *inspection, int index) {
    const dotrt_plan *plan = inspection->execution->prepared->plan;
    const struct thunk *step = plan->steps.items[index].thunk;

    for (int i = 0; i < step->nest.accesses.count; i++) {
        int buffer = thunk_access(step, i)->buffer;
        if (buffer < 0 || thunk_access(step, i)->writes || inspection->is_seen[buffer] ||
            plan_buffer(plan, buffer)->kind != BUFFER_PARAMETER)
            continue;

        const dotrt_port *port = dotrt_program_port(plan->program, DOTRT_PARAMETERS,
                                                    (size_t)plan_buffer(plan, buffer)->port);
        inspection->is_seen[buffer] = true;
        TRY(inspect(
            inspection, index, "reads",
            &(struct array){port->name, &port->shape, view_of_fixed_shape(buffer, &port->shape)}));
    }
    return NULL;
}

dotrt_error *inspect_writes(struct inspection *inspection, int index) {
    for (const struct completed_value *done = inspection->completed[index]; done;
         done = done->next) {
        const struct instruction *value = program_at(done->values->program, done->value);
        TRY(inspect(inspection, index, "writes",
                    &(struct array){value->name, &value->shape,
                                    *done->values->locations[done->value].view}));
    }
    return NULL;
}
