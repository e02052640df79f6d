/* The public functions that describe a plan's thunks to C callers. */
#include "base/arguments.h"
#include "thunks/explain/explain.h"

size_t dotrt_plan_thunk_count(const dotrt_plan *plan) {
    return (size_t)plan->steps.count;
}

static dotrt_error *verify_index(const dotrt_plan *plan, size_t index) {
    if (index >= dotrt_plan_thunk_count(plan))
        return INVALID("there is no thunk %zu: the plan has %d", index, plan->steps.count);
    return NULL;
}

static dotrt_matrix describe_matrix(const struct thunk *thunk, const struct matrix *matrix) {
    return (dotrt_matrix){matrix->access, explain_transpose(thunk, matrix), matrix->ld,
                          matrix->batch_stride};
}

static int32_t extra_access(const struct thunk *thunk, enum extra extra) {
    return thunk_extra(thunk, extra) ? thunk->contraction.epilogue.accesses[extra] : -1;
}

static void describe_gemm(const struct thunk *thunk, const struct gemm *gemm, dotrt_thunk *answer) {
    const struct contraction *contraction = &thunk->contraction;

    answer->accumulator = contraction->accumulator;
    answer->m = gemm->m;
    answer->n = gemm->n;
    answer->k = gemm->k;
    answer->batch = gemm->batch;
    answer->calls = gemm->calls;
    answer->alpha =
        (dotrt_scalar){contraction->epilogue.alpha.real, contraction->epilogue.alpha.imag};
    answer->beta = (dotrt_scalar){contraction->epilogue.beta.real, contraction->epilogue.beta.imag};

    answer->a = describe_matrix(thunk, &gemm->a);
    answer->b = describe_matrix(thunk, &gemm->b);
    answer->d = describe_matrix(thunk, &gemm->d);
    if (thunk_has_addend(thunk)) {
        answer->c = answer->d;
        answer->c.access = ACCESS_ADDEND;
    }

    answer->activation = contraction->epilogue.activation;
    answer->bias = extra_access(thunk, EXTRA_BIAS);
    answer->auxiliary = extra_access(thunk, EXTRA_AUXILIARY);
    answer->a_scale = extra_access(thunk, gemm->swapped ? EXTRA_RHS_SCALE : EXTRA_LHS_SCALE);
    answer->b_scale = extra_access(thunk, gemm->swapped ? EXTRA_LHS_SCALE : EXTRA_RHS_SCALE);
    answer->d_scale = extra_access(thunk, EXTRA_RESULT_SCALE);
}

static void describe_sizes(const struct nest *nest, dotrt_thunk *answer) {
    answer->m = nest_size(nest, ROLE_M);
    answer->n = nest_size(nest, ROLE_N);
    answer->k = nest_size(nest, ROLE_K);
    answer->batch = nest_size(nest, ROLE_BATCH);
    answer->calls = 1;
}

dotrt_error *dotrt_plan_thunk(const dotrt_plan *plan, size_t index, dotrt_thunk *thunk) {
    REQUIRE(plan);
    REQUIRE(thunk);
    TRY(verify_index(plan, index));

    const struct step *step = &plan->steps.items[index];
    const dotrt_matrix none = {.access = -1};
    dotrt_thunk answer = {
        .kind = explain_kind(step->thunk),
        .source = step->thunk->source,
        .solver = step->thunk->solver->name,
        .target = step->thunk->kind == THUNK_CUSTOM ? step->thunk->call.target : NULL,
        .reason = step->thunk->reason,
        .estimated_seconds = step->thunk->seconds,
        .access_count = (size_t)step->thunk->nest.accesses.count,
        .branch = step->branch,
        .runs_once = index < (size_t)plan->packing_steps,
    };

    if (plan->measurements) {
        answer.measured_seconds = plan->measurements[index].seconds;
        answer.start_seconds = plan->measurements[index].start;
    }

    answer.a = answer.b = answer.c = answer.d = none;
    answer.bias = answer.auxiliary = answer.a_scale = answer.b_scale = answer.d_scale = -1;

    if (step->thunk->kind == THUNK_GEMM)
        describe_gemm(step->thunk, &step->thunk->gemm, &answer);
    else if (step->thunk->kind == THUNK_PRODUCT || step->thunk->kind == THUNK_CONTRACTION)
        describe_sizes(&step->thunk->nest, &answer);
    return options_write(thunk, &answer, sizeof answer, "dotrt_thunk");
}

static void locate(const dotrt_plan *plan, const struct thunk *thunk, int index,
                   dotrt_access *answer) {
    static const dotrt_place places[] = {
        [BUFFER_PARAMETER] = DOTRT_IN_PARAMETER, [BUFFER_RESULT] = DOTRT_IN_RESULT,
        [BUFFER_CONSTANT] = DOTRT_IN_CONSTANT,   [BUFFER_TEMPORARY] = DOTRT_IN_WORKSPACE,
        [BUFFER_PACKED] = DOTRT_IN_WEIGHTS,      [BUFFER_ALIASED_RESULT] = DOTRT_IN_WORKSPACE,
    };
    const struct access *access = thunk_access(thunk, index);
    const struct buffer *storage = plan_buffer(plan, plan_host(plan, access->buffer));

    int64_t lowest, highest;
    access_range_at_top(&thunk->nest, access, &lowest, &highest);
    if (thunk_is_call(thunk)) {
        dotrt_shape shape = sym_shape_at(&thunk->call.shapes[index], plan->program->sizes);
        highest += shape_elements(&shape) - 1;
    }
    if (thunk_has_members(thunk))
        highest = plan_buffer(plan, access->buffer)->bytes.value * 8 / type_bits(access->type) - 1;

    answer->place = places[storage->kind];
    answer->offset = (size_t)(lowest * type_bits(access->type) / 8);
    answer->bytes = (size_t)type_array_bytes(access->type, highest + 1) - answer->offset;

    /* A window is where the first iteration has it. */
    for (const struct buffer *window = plan_buffer(plan, plan_storage(plan, access));
         window->kind == BUFFER_WINDOW;
         window = plan_buffer(plan, plan_buffer(plan, window->whole)->storage))
        answer->offset += (size_t)sym_evaluate(window->start, plan->program->sizes);

    if (answer->place == DOTRT_IN_WORKSPACE)
        answer->offset += (size_t)storage->offset;
    else
        answer->port = storage->port;
}

dotrt_error *dotrt_plan_access(const dotrt_plan *plan, size_t thunk, size_t index,
                               dotrt_access *access) {
    REQUIRE(plan);
    REQUIRE(access);
    TRY(verify_index(plan, thunk));

    const struct thunk *step = plan->steps.items[thunk].thunk;
    if (index >= (size_t)step->nest.accesses.count)
        return INVALID("there is no access %zu: thunk %zu has %d", index, thunk,
                       step->nest.accesses.count);

    const struct access *own = thunk_access(step, (int)index);
    dotrt_access answer = {
        .place = DOTRT_IN_IOTA, .port = -1, .type = own->type, .writes = own->writes};

    if (own->buffer != INDEX_BUFFER)
        locate(plan, step, (int)index, &answer);
    return options_write(access, &answer, sizeof answer, "dotrt_access");
}
