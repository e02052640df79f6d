/* jansson's constructors return NULL when memory runs out, and its containers fail when given one,
 * so a single check at the end covers the whole document. */
#include "thunks/explain.h"

#include <jansson.h>
#include <stdlib.h>

/* Takes both references. */
static json_t *append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;

    json_decref(array);
    return NULL;
}

static json_t *merge(json_t *object, json_t *more) {
    if (json_object_update_new(object, more) == 0)
        return object;

    json_decref(object);
    return NULL;
}

static json_t *numbers_json(const int64_t *numbers, int count) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++)
        array = append(array, json_integer(numbers[i]));
    return array;
}

static json_t *access_json(const dotrt_plan *plan, const struct thunk *thunk, int index) {
    const struct access *access = thunk_access(thunk, index);
    bool iota = access->buffer == INDEX_BUFFER;

    return json_pack("{s:s, s:s, s:s, s:b, s:I, s:o}", "buffer",
                     iota ? "iota" : plan_buffer(plan, access->buffer)->name, "place",
                     explain_place(plan, access), "type", type_name(access->type), "writes",
                     access->writes, "offset", (json_int_t)access->offset, "strides",
                     numbers_json(access->strides, thunk->nest.rank));
}

static json_t *matrix_json(const struct thunk *thunk, const struct matrix *matrix) {
    char op[] = {explain_transpose(thunk, matrix), '\0'};

    return json_pack("{s:i, s:s, s:I, s:I}", "access", matrix->access, "op", op, "ld",
                     (json_int_t)matrix->ld, "batch_stride", (json_int_t)matrix->batch_stride);
}

static json_t *gemm_json(const struct thunk *thunk, const struct gemm *gemm) {
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:b, s:o, s:o, s:o}", "m", (json_int_t)gemm->m, "n",
                     (json_int_t)gemm->n, "k", (json_int_t)gemm->k, "batch",
                     (json_int_t)gemm->batch, "calls", (json_int_t)gemm->calls, "swapped",
                     gemm->swapped, "a", matrix_json(thunk, &gemm->a), "b",
                     matrix_json(thunk, &gemm->b), "d", matrix_json(thunk, &gemm->d));
}

static json_t *epilogue_json(const struct thunk *thunk) {
    const struct epilogue *epilogue = &thunk->contraction.epilogue;
    json_t *object = json_pack("{s:s*, s:b}", "activation", explain_activation(thunk), "saturates",
                               epilogue->saturates);

    for (enum extra extra = 0; extra < EXTRA_COUNT; extra++) {
        if (epilogue->accesses[extra] > 0)
            object =
                merge(object, json_pack("{s:i}", explain_extra(extra), epilogue->accesses[extra]));
    }
    return json_pack("{s:o}", "epilogue", object);
}

static json_t *contraction_json(const struct thunk *thunk) {
    const struct contraction *contraction = &thunk->contraction;
    const struct nest *nest = &thunk->nest;
    struct gemm gemm;

    json_t *arithmetic = json_pack(
        "{s:s, s:b, s:[f,f], s:[f,f]}", "accumulator", type_name(contraction->accumulator), "tf32",
        contraction->shortcut == SHORTCUT_TF32, "alpha", contraction->alpha.real,
        contraction->alpha.imag, "beta", contraction->beta.real, contraction->beta.imag);

    if (thunk_has_epilogue(thunk))
        arithmetic = merge(arithmetic, epilogue_json(thunk));
    if (explain_gemm(thunk, &gemm))
        return merge(gemm_json(thunk, &gemm), arithmetic);

    return merge(json_pack("{s:I, s:I, s:I, s:I}", "m", (json_int_t)nest_size(nest, ROLE_M), "n",
                           (json_int_t)nest_size(nest, ROLE_N), "k",
                           (json_int_t)nest_size(nest, ROLE_K), "batch",
                           (json_int_t)nest_size(nest, ROLE_BATCH)),
                 arithmetic);
}

static json_t *step_json(const dotrt_plan *plan, const struct step *step) {
    const struct thunk *thunk = step->thunk;
    json_t *fused = json_array();
    json_t *waits = json_array();
    json_t *accesses = json_array();

    for (int i = 0; i < thunk->fused.count; i++)
        fused = append(fused, json_string(thunk->fused.items[i]));
    for (int i = 0; i < step->waits.count; i++)
        waits = append(waits, json_integer(step->waits.items[i]));
    for (int i = 0; i < thunk->nest.accesses.count; i++)
        accesses = append(accesses, access_json(plan, thunk, i));

    json_t *object =
        json_pack("{s:s, s:s, s:s, s:o, s:i, s:o, s:f, s:o, s:o}", "source", thunk->source, "kind",
                  explain_kind(thunk), "solver", thunk->solver->name, "fused", fused, "branch",
                  step->branch, "waits", waits, "estimated_us", 1e6 * thunk->seconds, "extents",
                  numbers_json(thunk->nest.extents, thunk->nest.rank), "accesses", accesses);

    if (plan_packs(plan, thunk))
        object = merge(object, json_pack("{s:b}", "once", true));
    if (thunk->reason)
        object = merge(object, json_pack("{s:s}", "reason", thunk->reason));
    if (thunk->kind == THUNK_CUSTOM)
        return merge(object, json_pack("{s:s}", "target", thunk->custom.target));
    if (thunk->kind == THUNK_CONTRACTION || thunk->kind == THUNK_RAGGED)
        return merge(object, contraction_json(thunk));
    return object;
}

static json_t *effects_json(const struct effects *effects) {
    json_t *object = json_object();

    for (enum effect effect = 0; effect < EFFECT_COUNT; effect++)
        object = merge(object, json_pack("{s++:i}", effect_table[effect].pass, ".",
                                         effect_table[effect].name, effects->counts[effect]));
    return object;
}

static json_t *plan_json(const dotrt_plan *plan) {
    struct totals totals = explain_totals(plan);
    json_t *thunks = json_array();

    for (int i = 0; thunks && i < plan->steps.count; i++)
        thunks = append(thunks, step_json(plan, &plan->steps.items[i]));

    return json_pack("{s:s, s:s, s:I, s:i, s:f, s:I, s:I, s:f, s:f, s:o, s:o}", "name",
                     plan->program->name, "target", plan->target.description, "launches",
                     (json_int_t)totals.launches, "branches", plan->branch_count, "flops",
                     totals.flops, "temp_bytes", (json_int_t)plan->arena_bytes, "packed_bytes",
                     (json_int_t)totals.packed_bytes, "estimated_us", 1e6 * totals.seconds,
                     "reassociation_saves", plan->effects.flops_for_order, "passes",
                     effects_json(&plan->effects), "thunks", thunks);
}

dotrt_error *explain_as_json(const dotrt_plan *plan, char **text) {
    json_t *document = plan_json(plan);
    size_t flags = JSON_INDENT(2) | JSON_REAL_PRECISION(15);
    size_t size = document ? json_dumpb(document, NULL, 0, flags) : 0;

    *text = size > 0 ? calloc(size + 2, 1) : NULL;
    bool written = *text && json_dumpb(document, *text, size, flags) == size;
    json_decref(document);

    if (!written) {
        free(*text);
        *text = NULL;
        return error_out_of_memory();
    }

    (*text)[size] = '\n';
    return NULL;
}
