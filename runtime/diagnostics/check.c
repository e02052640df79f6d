/* dotrt_check: compares an execution with the reference evaluator, instruction by instruction. */
#include "runtime/diagnostics/observe.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arguments.h"
#include "base/numbers.h"
#include "runtime/ranks/peers.h"
#include "thunks/select/roofline.h"

enum {
    SAMPLES = 3000,
    FIRST_SAMPLES = 8,
    MAX_CORNERS = 256,
    SAMPLING_WORK = 600000000, /* for each instruction: some tens of seconds at most */
    WHOLE_LOOPS_WORK = 60000000,
};

/* A program with no more elements and multiplications than this is compared whole. */
static const double small_program_work = 2e6;

struct sample {
    int64_t column, position;
};

struct check {
    struct arena arena;
    struct observation observation;
    struct reference reference;
    const dotrt_plan *plan;

    /* The program or the body that the reference evaluates, and its values by instruction. */
    const dotrt_program *program;
    const struct value_location *locations;
    const void **snapshots, **parameters;

    struct sample *samples;
    bool is_small;
    dotrt_check_report report;
};

/* An array that the device computed, to be compared: an instruction's value or a result. */
struct subject {
    int value;
    const dotrt_shape *shape;
    struct view view;
    const void *data;
    bool is_result;
    bool seen_before; /* a result whose value has been compared already */
};

static struct scalar read_view(const struct view *view, const void *data, const int64_t *index) {
    int64_t offset = view->offset.value;

    for (int d = 0; d < view->rank; d++) {
        int64_t rest = index[d];
        int axis = view->first_axis[d + 1] - 1;

        for (; axis > view->first_axis[d]; rest /= view->axes[axis--].extent.value)
            offset += rest % view->axes[axis].extent.value * view->axes[axis].stride.value;
        if (axis == view->first_axis[d])
            offset += rest * view->axes[axis].stride.value;
    }
    return element_load(view->type, data, offset);
}

static struct scalar read_actual(const void *user, int value, const int64_t *index) {
    const struct check *check = user;
    if (!check->parameters[value])
        return read_view(check->locations[value].view, check->snapshots[value], index);

    const dotrt_shape *shape = program_shape(check->program, value);
    return element_load(shape->type, check->parameters[value], shape_offset_at(shape, index));
}

static dotrt_error *compare_element(struct check *check, const struct subject *subject,
                                    int64_t position) {
    const struct instruction *instruction = program_at(check->program, subject->value);
    dotrt_type type = subject->shape->type;
    int64_t index[MAX_RANK] = {0};
    shape_index(subject->shape, position, index);

    struct scalar actual = read_view(&subject->view, subject->data, index);
    struct estimate expected = !subject->is_result
                                   ? reference_compute(&check->reference, subject->value, index)
                                   : reference_operand(&check->reference, subject->value, index);
    double ratio = estimate_ratio(expected, type, actual);

    if (ratio > 1) {
        const char *metadata = program_metadata(check->plan->given, instruction->name);
        return error_new(
            DOTRT_MISMATCH,
            "%s '%s' (%s%s%s) differs at %s: it is %s, but the reference is %s, within %.3Lg",
            !subject->is_result ? "instruction" : "the result", instruction->name,
            op_name(instruction->op), metadata ? " " : "", metadata ? metadata : "",
            shape_index_text(subject->shape, position).string, scalar_text(type, actual).string,
            scalar_text(type, expected.value).string, expected.bound);
    }

    /* Other infinities and NaNs come from the program itself, as a mask's do. */
    bool unexpected = scalar_is_finite(expected.value) && isfinite(expected.bound);
    if (!scalar_is_finite(actual) && (unexpected || check->reference.left_range) &&
        !check->report.overflow)
        check->report.overflow = instruction->name;

    check->report.elements += !subject->seen_before;
    check->report.undecided += !isfinite(expected.bound);
    check->report.worst_ratio = fmax(check->report.worst_ratio, ratio);
    return NULL;
}

/* Bit d of `corner` says whether dimension d is at its last index or its first. */
static int64_t corner_position(const dotrt_shape *shape, uint64_t corner) {
    int64_t position = 0;
    for (int d = 0; d < shape->rank; d++)
        position = position * shape->dims[d] + (corner >> d & 1 ? shape->dims[d] - 1 : 0);
    return position;
}

/* Returns the position of an infinite or NaN element, or else 0. Random samples could miss an
 * overflow. */
static int64_t find_non_finite(const struct subject *subject) {
    int64_t count = type_is_exact(subject->shape->type) ? 0 : shape_elements(subject->shape);
    bool row_major = view_is_row_major(&subject->view);

    for (int64_t position = 0; position < count; position++) {
        int64_t offset = row_major ? subject->view.offset.value + position
                                   : view_offset(&subject->view, position);
        if (!element_is_finite(subject->view.type, subject->data, offset))
            return position;
    }
    return 0;
}

static int compare_columns(const void *left, const void *right) {
    const struct sample *a = left, *b = right;
    return a->column != b->column ? (a->column > b->column) - (a->column < b->column)
                                  : (a->position > b->position) - (a->position < b->position);
}

/* The samples are sorted by column, because the reference reads the same cache lines for
 * neighbouring columns of a GEMM. */
static void draw_samples(const dotrt_shape *shape, uint64_t *state, struct sample *samples,
                         int count) {
    for (int i = 0; i < count; i++) {
        int64_t position = (int64_t)(random_bits(state) % (uint64_t)shape_elements(shape));
        samples[i] = (struct sample){position % shape->dims[shape->rank - 1], position};
    }
    qsort(samples, (size_t)count, sizeof *samples, compare_columns);
}

/* Once the work budget is spent, the remaining samples are taken along each axis through the last
 * sample. Samples along a row whose reduction is already computed are cheap. An axis whose samples
 * are expensive is abandoned at once. */
static dotrt_error *compare_random_elements(struct check *check, const struct subject *subject,
                                            uint64_t *state) {
    const dotrt_shape row_major = shape_row_major(subject->shape);
    int64_t limit = check->reference.work + SAMPLING_WORK;
    int64_t position = 0;
    int left = SAMPLES;

    /* Each round draws as many samples as the budget allows, at the cost seen in the last round. */
    for (int count = FIRST_SAMPLES; left > 0 && check->reference.work < limit;) {
        int64_t before = check->reference.work;
        draw_samples(&row_major, state, check->samples, count);

        for (int i = 0; i < count && check->reference.work < limit; i++, left--)
            TRY(compare_element(check, subject, position = check->samples[i].position));

        int64_t each = (check->reference.work - before) / count + 1;
        count = (int)min64(left, max64(1, (limit - check->reference.work) / each));
    }

    for (int d = 0; d < row_major.rank; d++) {
        int64_t size = row_major.dims[d], stride = row_major.strides[d];
        int64_t line = position - position / stride % size * stride;

        for (int64_t tries = size; left > 0 && tries > 0; left--, tries--) {
            int64_t before = check->reference.work;
            TRY(compare_element(check, subject,
                                line + (int64_t)(random_bits(state) % (uint64_t)size) * stride));
            if (check->reference.work - before > SAMPLING_WORK / SAMPLES)
                break;
        }
    }
    return NULL;
}

static dotrt_error *compare_samples(struct check *check, const struct subject *subject) {
    int64_t count = shape_elements(subject->shape);
    uint64_t state = (uint64_t)subject->value;
    uint64_t corners = UINT64_C(1) << subject->shape->rank;

    TRY(compare_element(check, subject, count - 1));
    for (uint64_t i = 0; i < corners && i < MAX_CORNERS; i++) {
        uint64_t corner = corners > MAX_CORNERS && i > 0 ? random_bits(&state) : i;
        TRY(compare_element(check, subject, corner_position(subject->shape, corner)));
    }

    TRY(compare_random_elements(check, subject, &state));
    return subject->seen_before ? NULL : compare_element(check, subject, find_non_finite(subject));
}

static dotrt_error *compare_subject(struct check *check, const struct subject *subject) {
    dotrt_check_report *report = &check->report, before = *report;
    int64_t count = shape_elements(subject->shape);
    bool whole = check->is_small || count <= SAMPLES;

    for (int64_t position = 0; whole && position < count; position++)
        TRY(compare_element(check, subject, position));
    if (!whole)
        TRY(compare_samples(check, subject));

    report->instructions += !subject->seen_before;
    report->sampled += !subject->seen_before && !whole;

    uint64_t undecided = report->undecided - before.undecided;
    if (!report->unproven && undecided > (report->elements - before.elements) * 9 / 10)
        report->unproven = program_at(check->program, subject->value)->name;
    return NULL;
}

/* Runs are bitwise repeatable, so any difference means that the order of the steps mattered. */
static dotrt_error *compare_runs(const dotrt_port *port, const void *launched,
                                 const void *stepped) {
    const dotrt_shape *shape = &port->shape;
    if (memcmp(launched, stepped, dotrt_shape_bytes(shape)) == 0)
        return NULL;

    for (int64_t position = 0; position < shape_elements(shape); position++) {
        unsigned char bits[2][16] = {{0}};
        element_copy(shape->type, bits[0], 0, launched, shape_offset(shape, position));
        element_copy(shape->type, bits[1], 0, stepped, shape_offset(shape, position));

        if (memcmp(bits[0], bits[1], sizeof bits[0]) != 0)
            return error_new(
                DOTRT_MISMATCH,
                "the result '%s' differs at %s: it is %s, but a run step by step gives %s",
                port->name, shape_index_text(shape, position).string,
                scalar_text(shape->type, element_load(shape->type, bits[0], 0)).string,
                scalar_text(shape->type, element_load(shape->type, bits[1], 0)).string);
    }
    return NULL;
}

static bool is_small(const dotrt_plan *plan) {
    double work = 0;
    FOR_EACH(const struct located_values *, values, plan->values) {
        for (int i = 0; i < values->program->instructions.count; i++)
            work += reference_work(values->program, i);
    }
    for (int i = 0; i < plan->steps.count; i++)
        work += thunk_flops(plan->steps.items[i].thunk) / 2;
    return work <= small_program_work;
}

/* `parameters` is NULL for a body, whose parameters are among the snapshots. */
static void begin_reference(struct check *check, const dotrt_program *program,
                            const dotrt_arrays *parameters, const void **snapshots) {
    bool *observed = NEW_ARRAY(&check->arena, bool, program->instructions.count);
    check->program = program;
    check->snapshots = snapshots;
    check->parameters = NEW_ARRAY(&check->arena, const void *, program->instructions.count);

    for (int i = 0; parameters && i < parameters->count; i++)
        check->parameters[program->ports[DOTRT_PARAMETERS].items[i].value] = parameters->data[i];
    for (int value = 0; value < program->instructions.count; value++)
        observed[value] = check->parameters[value] || (snapshots && snapshots[value]);

    check->reference = (struct reference){&check->arena, program,     &check->plan->options,
                                          observed,      read_actual, .user = check};

    const int *counts = check->plan->statistics.counts;
    if (counts[STAT_ATTENTION] > 0 || counts[STAT_SOFTMAX_GRADIENT] > 0)
        check->reference.in_attention = mark_attention_dots(&check->arena, program);
}

/* Values that the reference evaluator cannot compute are trusted as the device gave them. */
static bool can_compute(const struct reference *reference, enum op op) {
    return op != OP_PARAMETER && !op_is_custom(op) && (reference->ranks || !op_communicates(op));
}

static dotrt_error *compare_instructions(struct check *check) {
    const dotrt_program *program = check->program;

    for (int value = 0; value < program->instructions.count; value++) {
        const void *snapshot = check->snapshots[value];
        check->report.unchecked +=
            !check->reference.ranks && op_communicates(program_at(program, value)->op);

        if (snapshot && can_compute(&check->reference, program_at(program, value)->op))
            TRY(compare_subject(check, &(struct subject){value, program_shape(program, value),
                                                         *check->locations[value].view, snapshot}));
    }
    return NULL;
}

static dotrt_error *compare_results(struct check *check, const dotrt_arrays *results) {
    FOR_EACH_INDEXED(i, const struct port *, port, check->program->ports[DOTRT_RESULTS]) {
        const dotrt_shape *shape = &port->declared.shape;
        if (shape_elements(shape) == 0)
            continue;

        TRY(compare_runs(&port->declared, results->data[i], check->observation.results[i]));
        TRY(compare_subject(check,
                            &(struct subject){port->value, shape, view_of_fixed_shape(0, shape),
                                              results->data[i], true,
                                              check->reference.observed[port->value]}));
    }
    return NULL;
}

static dotrt_error *compare_bodies(struct check *check) {
    for (int i = 1; i < check->plan->values.count; i++) {
        const struct located_values *body = &check->plan->values.items[i];

        begin_reference(check, body->program, NULL, check->observation.snapshots[i]);
        check->locations = body->locations;
        TRY_IN(compare_instructions(check), "in the body of '%s'", body->program->name);
    }
    return NULL;
}

/* The instructions were compared after control flow was outlined, and each body for one iteration.
 * So the results are also compared with the program as it was written, as far as the error bounds
 * and the work allow. What stays undecided here has been compared already, and is not reported. */
static dotrt_error *compare_whole_loops(struct check *check, const dotrt_arrays *parameters,
                                        const dotrt_arrays *results) {
    dotrt_check_report report = check->report;

    begin_reference(check, check->plan->program, parameters, NULL);
    check->reference.work_limit = WHOLE_LOOPS_WORK;
    dotrt_error *error = compare_results(check, results);

    check->report = report;
    return error;
}

static bool has_same_bytes(const struct observation *observation, const dotrt_arrays *results) {
    bool has = true;
    for (int i = 0; has && i < results->count; i++) {
        size_t bytes = dotrt_shape_bytes(&arrays_port(results, i)->shape);
        has = bytes == 0 || memcmp(results->data[i], observation->results[i], bytes) == 0;
    }
    return has;
}

/* Buffers that are less aligned may get other kernels, which round otherwise. The arrays do not
 * say where the launch had them, so if the results differ, the steps run again on buffers like the
 * last such buffers that the executable was given. */
static dotrt_error *observe_as_launched(struct check *check, dotrt_executable *executable,
                                        const dotrt_arrays *parameters,
                                        const dotrt_arrays *results) {
    struct observation *observation = &check->observation;
    int *alignments = NEW_ARRAY(&check->arena, int, parameters->count + results->count);

    TRY(observe(observation, executable, parameters));
    if (!variant_latest_alignments(executable, observation->bound.variant->plan, alignments) ||
        has_same_bytes(observation, results))
        return NULL;

    observation_release(observation);
    *observation = (struct observation){&check->arena, alignments};
    return observe(observation, executable, parameters);
}

static dotrt_error *run_check(struct check *check, dotrt_executable *executable,
                              const dotrt_arrays *parameters, const dotrt_arrays *results) {
    GUARD_ALLOCATIONS();
    TRY(observe_as_launched(check, executable, parameters, results));

    const dotrt_plan *plan = check->plan = check->observation.plan;
    check->samples = NEW_ARRAY(&check->arena, struct sample, SAMPLES);
    check->is_small = is_small(plan);
    TRY(compare_bodies(check));

    begin_reference(check, plan->values.items[0].program, parameters,
                    check->observation.snapshots[0]);
    check->locations = plan->values.items[0].locations;
    TRY(add_peer_references(&check->reference, &executable->links, executable->device, parameters));
    TRY(compare_instructions(check));
    TRY(compare_results(check, results));

    return check->program != plan->program ? compare_whole_loops(check, parameters, results) : NULL;
}

/* The program that ran may be a specialized copy, whose names do not live as long as the caller's
 * program. */
static const char *name_in(const dotrt_program *program, const char *name) {
    const char *found = NULL;

    /* A copy in an unrolled loop has the name of its original, with a suffix. */
    for (int value = 0; name && value < program->instructions.count; value++) {
        const char *own = program_at(program, value)->name;
        size_t length = strlen(own);

        if (strncmp(own, name, length) == 0 && (!name[length] || name[length] == '.') &&
            (!found || length > strlen(found)))
            found = own;
    }
    return found;
}

dotrt_error *dotrt_check(dotrt_executable *executable, const dotrt_arrays *parameters,
                         const dotrt_arrays *results, dotrt_check_report *report) {
    REQUIRE(executable);
    REQUIRE(parameters);
    REQUIRE(results);

    const dotrt_plan *plan = executable->plan;
    const dotrt_program *program = parameters->program;
    if ((program != plan->given && program->general != plan->given) ||
        parameters->side != DOTRT_PARAMETERS || results->program != program ||
        results->side != DOTRT_RESULTS)
        return INVALID("the arrays are not the parameters and the results of '%s'",
                       plan->program->name);

    struct check check = {.observation.arena = &check.arena};
    TRY(options_read(&check.report, sizeof check.report, report, "dotrt_check_report"));
    check.report = (dotrt_check_report){.size = check.report.size};

    dotrt_error *error = run_check(&check, executable, parameters, results);
    check.report.overflow = name_in(program, check.report.overflow);
    check.report.unproven = name_in(program, check.report.unproven);
    observation_release(&check.observation);
    arena_release(&check.arena);

    if (report)
        memcpy(report, &check.report, report->size);
    return error;
}
