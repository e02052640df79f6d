/* Writes a plan as JSON. jansson's constructors return NULL when memory runs out, and its
 * containers fail when given NULL, so a single check at the end covers the whole document. */
#include "thunks/explain/explain.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

#include "ir/rules/collective.h"
#include "thunks/product.h"
#include "thunks/select/collective_cost.h"
#include "thunks/select/roofline.h"

/* The first and the last step that touch a buffer's memory, counted from 1; 0 means none. */
struct usage {
    int first, last;
    int latest_writer; /* among the steps that have been described */
};

/* Consumes the references to both the array and the item. */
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

static json_t *numbers_json(const symint *numbers, int count) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++)
        array = append(array, json_integer(numbers[i].value));
    return array;
}

static json_t *access_json(const dotrt_plan *plan, const struct thunk *thunk, int index) {
    const struct access *access = thunk_access(thunk, index);
    const char *name = access->buffer == INDEX_BUFFER ? "iota" : "";
    const char *place = access->buffer == INDEX_BUFFER ? "iota" : "chip";

    if (access->buffer >= 0) {
        name = plan_buffer(plan, access->buffer)->name;
        place = explain_place(plan, access);
    }

    json_t *object = json_pack("{s:s, s:s, s:s, s:b, s:I, s:o}", "buffer", name, "place", place,
                               "type", type_name(access->type), "writes", access->writes, "offset",
                               (json_int_t)access->offset.value, "strides",
                               numbers_json(access->strides, thunk->nest.rank));

    if (access->buffer >= 0 && buffer_is_in_arena(plan_buffer(plan, plan_storage(plan, access))))
        return merge(object, json_pack("{s:i}", "block", plan_storage(plan, access)));
    return object;
}

static json_t *nest_json(const dotrt_plan *plan, const struct thunk *thunk) {
    json_t *roles = json_array();
    json_t *accesses = json_array();

    for (int axis = 0; axis < thunk->nest.rank; axis++)
        roles = append(roles, json_string(explain_role(thunk->nest.roles[axis])));
    for (int i = 0; i < thunk->nest.accesses.count; i++)
        accesses = append(accesses, access_json(plan, thunk, i));

    return json_pack("{s:o, s:o, s:o}", "extents",
                     numbers_json(thunk->nest.extents, thunk->nest.rank), "roles", roles,
                     "accesses", accesses);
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
    json_t *object = json_pack("{s:s*, s:b}", "activation", explain_activation(epilogue),
                               "saturates", epilogue->saturates);

    for (enum extra extra = 0; extra < EXTRA_COUNT; extra++) {
        if (epilogue->accesses[extra] > 0)
            object =
                merge(object, json_pack("{s:i}", explain_extra(extra), epilogue->accesses[extra]));
    }
    return json_pack("{s:o}", "epilogue", object);
}

static json_t *sizes_json(const struct nest *nest) {
    return json_pack("{s:I, s:I, s:I, s:I}", "m", (json_int_t)nest_size(nest, ROLE_M), "n",
                     (json_int_t)nest_size(nest, ROLE_N), "k", (json_int_t)nest_size(nest, ROLE_K),
                     "batch", (json_int_t)nest_size(nest, ROLE_BATCH));
}

static json_t *contraction_json(const struct thunk *thunk) {
    const struct contraction *contraction = &thunk->contraction;

    json_t *arithmetic = json_pack(
        "{s:s, s:b, s:[f,f], s:[f,f]}", "accumulator", type_name(contraction->accumulator), "tf32",
        contraction->shortcut == SHORTCUT_TF32, "alpha", contraction->epilogue.alpha.real,
        contraction->epilogue.alpha.imag, "beta", contraction->epilogue.beta.real,
        contraction->epilogue.beta.imag);

    if (thunk_has_epilogue(thunk))
        arithmetic = merge(arithmetic, epilogue_json(thunk));
    if (thunk->kind == THUNK_GEMM)
        return merge(gemm_json(thunk, &thunk->gemm), arithmetic);
    return merge(sizes_json(&thunk->nest), arithmetic);
}

static json_t *product_json(const struct thunk *thunk) {
    struct dots dots = product_dots(thunk);

    return merge(sizes_json(&thunk->nest),
                 json_pack("{s:s, s:b}", "accumulator", type_name(dots.accumulator), "tf32",
                           dots.allows_tf32));
}

/* Describes what a thunk computes, whether the thunk is a step or a member of a step. */
static json_t *work_json(const dotrt_plan *plan, const struct thunk *thunk) {
    json_t *object = json_pack("{s:s, s:s}", "source", thunk->source, "kind", explain_kind(thunk));
    object = merge(object, nest_json(plan, thunk));

    if (thunk_communicates(thunk))
        return merge(object, json_pack("{s:f, s:i}", "sent_bytes", thunk_sent_bytes(thunk),
                                       "members", thunk->call.collective->members));
    if (thunk->kind == THUNK_CONTROL && thunk->call.control->kind == CONTROL_COUNTED)
        return merge(object, json_pack("{s:I}", "iterations",
                                       (json_int_t)sym_evaluate(thunk->call.control->count,
                                                                plan->program->sizes)));
    if (thunk->kind == THUNK_CUSTOM)
        return merge(object, json_pack("{s:s}", "target", thunk->call.target));
    if (thunk_has_contraction(thunk))
        return merge(object, contraction_json(thunk));
    if (thunk->kind == THUNK_PRODUCT)
        return merge(object, product_json(thunk));
    if (!thunk_has_members(thunk))
        return object;

    json_t *members = json_array();
    for (int i = 0; i < thunk->members.count; i++)
        members = append(members, work_json(plan, thunk->members.items[i]));
    return merge(object, json_pack("{s:o}", "members", members));
}

static json_t *cost_json(const dotrt_plan *plan, const struct thunk *thunk) {
    struct roofline least = thunk_roofline(&plan->target, thunk);

    return json_pack("{s:f, s:f, s:f, s:f, s:s}", "estimated_us", 1e6 * thunk->seconds, "flops",
                     thunk_flops(thunk), "bytes", thunk_bytes(thunk), "floor_us",
                     1e6 * fmax(least.memory_seconds, least.arithmetic_seconds), "bound",
                     least.arithmetic_seconds > least.memory_seconds ? "arithmetic" : "memory");
}

static bool holds_number(const json_t *array, int number) {
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (json_integer_value(json_array_get(array, i)) == number)
            return true;
    }
    return false;
}

/* Lists the steps that last wrote the memory that this thunk touches. */
static json_t *needs_json(const dotrt_plan *plan, const struct thunk *thunk,
                          const struct usage *usages) {
    json_t *needs = json_array();

    for (int i = 0; i < thunk->nest.accesses.count; i++) {
        int storage = plan_storage(plan, thunk_access(thunk, i));
        int writer = storage >= 0 ? usages[storage].latest_writer - 1 : -1;

        if (writer >= 0 && !holds_number(needs, writer))
            needs = append(needs, json_integer(writer));
    }
    return needs;
}

static void note_usages(const dotrt_plan *plan, int index, struct usage *usages) {
    const struct thunk *thunk = plan->steps.items[index].thunk;

    for (int i = 0; i < thunk->nest.accesses.count; i++) {
        int storage = plan_storage(plan, thunk_access(thunk, i));
        if (storage < 0)
            continue;

        usages[storage].last = index + 1;
        if (usages[storage].first == 0)
            usages[storage].first = index + 1;
        if (thunk_access(thunk, i)->writes)
            usages[storage].latest_writer = index + 1;
    }
}

/* Maps the name of each of the step's instructions that has metadata to that metadata. */
static json_t *metadata_json(const dotrt_plan *plan, const struct thunk *thunk) {
    json_t *object = json_object();

    for (int i = -1; i < thunk->fused.count; i++) {
        const char *name = i < 0 ? thunk->source : thunk->fused.items[i];
        const char *metadata = program_metadata(plan->given, name);
        if (metadata)
            object = merge(object,
                           json_pack("{s:o}", name, json_loads(metadata, JSON_DECODE_ANY, NULL)));
    }
    return object;
}

static json_t *step_json(const dotrt_plan *plan, int index, const struct usage *usages) {
    const struct step *step = &plan->steps.items[index];
    const struct thunk *thunk = step->thunk;
    json_t *fused = json_array();
    json_t *waits = json_array();

    for (int i = 0; i < thunk->fused.count; i++)
        fused = append(fused, json_string(thunk->fused.items[i]));
    for (int i = 0; i < step->waits.count; i++)
        waits = append(waits, json_integer(step->waits.items[i]));

    json_t *object =
        json_pack("{s:s, s:s, s:s, s:o, s:i, s:o, s:o}", "source", thunk->source, "kind",
                  explain_kind(thunk), "solver", thunk->solver->name, "fused", fused, "branch",
                  step->branch, "waits", waits, "needs", needs_json(plan, thunk, usages));
    object = merge(object, cost_json(plan, thunk));

    if (plan_packs(plan, thunk))
        object = merge(object, json_pack("{s:b}", "once", true));
    if (plan->given->annotations.metadata.count > 0)
        object = merge(object, json_pack("{s:o}", "metadata", metadata_json(plan, thunk)));
    if (thunk->reason)
        object = merge(object, json_pack("{s:s}", "reason", thunk->reason));
    if (plan->measurements && index >= plan->packing_steps)
        object = merge(object, json_pack("{s:f, s:f}", "measured_us",
                                         1e6 * plan->measurements[index].seconds, "start_us",
                                         1e6 * plan->measurements[index].start));
    return merge(object, work_json(plan, thunk));
}

static json_t *arena_json(const dotrt_plan *plan, const struct usage *usages) {
    json_t *blocks = json_array();

    FOR_EACH_INDEXED(storage, const struct buffer *, buffer, plan->buffers) {
        if (!buffer_is_in_arena(buffer) || usages[storage].first == 0)
            continue;

        blocks =
            append(blocks, json_pack("{s:i, s:s, s:I, s:I, s:i, s:i}", "block", storage, "buffer",
                                     buffer->name, "offset", (json_int_t)buffer->offset, "bytes",
                                     (json_int_t)buffer->bytes.value, "first",
                                     usages[storage].first - 1, "last", usages[storage].last - 1));
    }
    return blocks;
}

static json_t *statistics_json(const struct pass_statistics *statistics) {
    json_t *object = json_object();

    for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++)
        object = merge(object,
                       json_pack("{s++:i}", statistic_table[statistic].pass, ".",
                                 statistic_table[statistic].name, statistics->counts[statistic]));
    return object;
}

static json_t *plan_json(const dotrt_plan *plan, struct usage *usages) {
    struct totals totals = explain_totals(plan);

    json_t *summary =
        json_pack("{s:s, s:s, s:I, s:i, s:f, s:I, s:I, s:f, s:f, s:o}", "name", plan->program->name,
                  "target", plan->target.description, "launches", (json_int_t)totals.launches,
                  "branches", plan->branch_count, "flops", totals.flops, "temp_bytes",
                  (json_int_t)plan->arena_bytes, "packed_bytes", (json_int_t)totals.packed_bytes,
                  "estimated_us", 1e6 * totals.seconds, "reassociation_saves",
                  plan->statistics.flops_for_order, "passes", statistics_json(&plan->statistics));

    if (plan_communicates(plan))
        summary =
            merge(summary, json_pack("{s:i, s:f, s:f}", "ranks", grid_ranks(plan->program->grid),
                                     "sent_bytes", totals.sent_bytes, "link_bandwidth",
                                     plan_link_bandwidth(plan)));

    json_t *thunks = json_array();
    for (int i = 0; thunks && i < plan->steps.count; i++) {
        thunks = append(thunks, step_json(plan, i, usages));
        note_usages(plan, i, usages);
    }
    return merge(summary,
                 json_pack("{s:o, s:o}", "thunks", thunks, "arena", arena_json(plan, usages)));
}

dotrt_error *explain_as_json(const dotrt_plan *plan, char **text) {
    GUARD_WITH_SCRATCH(scratch);
    struct usage *usages = NEW_ARRAY(&scratch, struct usage, plan->buffers.count);

    json_auto_t *document = plan_json(plan, usages);
    size_t flags = JSON_INDENT(2) | JSON_REAL_PRECISION(15);
    size_t size = document ? json_dumpb(document, NULL, 0, flags) : 0;

    *text = size > 0 ? calloc(size + 2, 1) : NULL;
    if (!*text || json_dumpb(document, *text, size, flags) != size) {
        free(*text);
        *text = NULL;
        return error_out_of_memory();
    }

    (*text)[size] = '\n';
    return NULL;
}
