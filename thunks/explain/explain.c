/* Writes a plan as the text that `dotrt explain` prints. */
#include "thunks/explain/explain.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "ir/rules/collective.h"
#include "thunks/select/collective_cost.h"
#include "thunks/select/roofline.h"

enum {
    MAX_LISTED_NAMES = 12,
    MAX_LISTED_MEMBERS = 4,
    MAX_LISTED_RANKS = 48,
};

static const char *const role_names[] = {
    [ROLE_OUTER] = "size",   [ROLE_ROW] = "row",     [ROLE_LOOP] = "loop",
    [ROLE_GROUP] = "groups", [ROLE_BATCH] = "batch", [ROLE_M] = "m",
    [ROLE_N] = "n",          [ROLE_K] = "k",         [ROLE_LOOKUP] = "lookup",
};

static const char *const control_names[] = {
    [CONTROL_COUNTED] = "loop",
    [CONTROL_WHILE] = "while",
    [CONTROL_CASE] = "case",
};

const char *explain_role(enum role role) {
    return role_names[role];
}

const char *explain_kind(const struct thunk *thunk) {
    static const char *const names[] = {
        [THUNK_CONTRACTION] = "contraction",
        [THUNK_RAGGED] = "ragged",
        [THUNK_SOLVE] = "solve",
        [THUNK_CUSTOM] = "custom",
        [THUNK_PRODUCT] = "product",
        [THUNK_GROUP] = "group",
        [THUNK_CHAIN] = "chain",
        [THUNK_ATTENTION] = "attention",
        [THUNK_GEMM] = "gemm",
        [THUNK_SCATTER] = "scatter",
        [THUNK_SCAN] = "scan",
        [THUNK_SORT] = "sort",
    };

    if (thunk->kind == THUNK_COLLECTIVE)
        return op_name(thunk->call.collective->op);
    if (thunk->kind == THUNK_CONTROL)
        return thunk->call.ends_region ? "end" : control_names[thunk->call.control->kind];
    if (thunk->kind == THUNK_INDEXED)
        return access_moves_along(&thunk->nest, thunk_access(thunk, INDEXED_TO), ROLE_GROUP)
                   ? "update"
                   : "gather";
    if (thunk->kind != THUNK_EXPRESSION)
        return names[thunk->kind];

    if (expression_count(&thunk->expression, NODE_REDUCE) > 0)
        return "reduction";
    if (thunk->nest.accesses.count == 1)
        return "fill";
    return thunk->reason && thunk->fused.count == 0 ? "copy" : "elementwise";
}

char explain_transpose(const struct thunk *thunk, const struct matrix *matrix) {
    if (!matrix->transposed)
        return 'N';
    return thunk->contraction.conjugate[matrix->access] ? 'C' : 'T';
}

const char *explain_extra(enum extra extra) {
    static const char *const names[EXTRA_COUNT] = {
        [EXTRA_LHS_SCALE] = "lhs_scale",
        [EXTRA_RHS_SCALE] = "rhs_scale",
        [EXTRA_BIAS] = "bias",
        [EXTRA_AUXILIARY] = "auxiliary",
        [EXTRA_RESULT_SCALE] = "result_scale",
    };
    return names[extra];
}

const char *explain_activation(const struct epilogue *epilogue) {
    static const char *const names[] = {[DOTRT_RELU] = "relu", [DOTRT_GELU] = "gelu"};
    return names[epilogue->activation];
}

const char *explain_place(const dotrt_plan *plan, const struct access *access) {
    static const char *const places[] = {
        [BUFFER_PARAMETER] = "parameter", [BUFFER_RESULT] = "result",
        [BUFFER_CONSTANT] = "constant",   [BUFFER_TEMPORARY] = "arena",
        [BUFFER_PACKED] = "weights",      [BUFFER_ALIASED_RESULT] = "arena",
    };
    return access->buffer == INDEX_BUFFER
               ? "iota"
               : places[plan_buffer(plan, plan_host(plan, access->buffer))->kind];
}

/* Branches share the GPU, so a run takes as long as its longest branch, or as its total memory
 * traffic if that is longer. */
struct totals explain_totals(const dotrt_plan *plan) {
    struct totals totals = {0};
    double bytes = 0;

    FOR_EACH(const struct buffer *, buffer, plan->buffers) {
        totals.packed_bytes +=
            buffer->kind == BUFFER_PACKED && buffer->offset >= 0 ? buffer->bytes.value : 0;
    }

    for (int index = plan->packing_steps; index < plan->steps.count; index++) {
        const struct step *step = &plan->steps.items[index];

        int64_t launches =
            step->thunk->kind == THUNK_GEMM ? step->thunk->gemm.calls : step->thunk->seconds > 0;

        totals.launches += (int64_t)step->repeats * launches;
        totals.flops += step->repeats * thunk_flops(step->thunk);
        totals.seconds = fmax(totals.seconds, step->estimated_end);
        totals.sent_bytes += step->repeats * thunk_sent_bytes(step->thunk);
        bytes += step->repeats * thunk_bytes(step->thunk);
    }

    totals.seconds = fmax(totals.seconds, bytes / plan->target.bandwidth);
    return totals;
}

static void write_extents(struct text *text, const struct nest *nest) {
    text_add(text, "     ");
    for (enum role role = ROLE_OUTER; role <= ROLE_LOOKUP; role++) {
        int64_t extents[MAX_AXES];
        int count = 0;
        for (int axis = 0; axis < nest->rank; axis++) {
            if (nest->roles[axis] == role)
                extents[count++] = nest->extents[axis].value;
        }

        if (count > 0) {
            text_printf(text, " %s=", role_names[role]);
            text_numbers(text, extents, count, "x");
        }
    }
    text_add(text, nest->rank > 0 ? "\n" : " one element\n");
}

static void write_buffer(struct text *text, const dotrt_plan *plan, const struct access *access) {
    if (access->buffer < 0) {
        text_add(text, access->buffer == INDEX_BUFFER ? "an iota" : "a value on chip");
        return;
    }

    const struct buffer *storage = plan_buffer(plan, plan_host(plan, access->buffer));
    bool is_window = plan_buffer(plan, plan_storage(plan, access))->kind == BUFFER_WINDOW;
    text_printf(text, "%s %%%s (%s%s", type_name(access->type),
                plan_buffer(plan, access->buffer)->name, is_window ? "a window of " : "",
                explain_place(plan, access));

    if (storage->kind == BUFFER_PARAMETER || storage->kind == BUFFER_RESULT)
        text_printf(text, " %d", storage->port);
    else if (buffer_is_in_arena(storage) && storage->offset >= 0)
        text_printf(text, " at %" PRId64, storage->offset);

    text_add(text, ")");
    if (access->offset.value != 0)
        text_printf(text, " from element %" PRId64, access->offset.value);
}

static void write_matrix(struct text *text, const dotrt_plan *plan, const struct thunk *thunk,
                         char letter, const struct matrix *matrix) {
    text_printf(text, "      %c  ", letter);
    write_buffer(text, plan, thunk_access(thunk, matrix->access));
    text_printf(text, ", op=%c, ld=%" PRId64, explain_transpose(thunk, matrix), matrix->ld);

    if (nest_size(&thunk->nest, ROLE_BATCH) > 1)
        text_printf(text, ", batch stride=%" PRId64, matrix->batch_stride);
    text_add(text, "\n");
}

static void write_gemm(struct text *text, const dotrt_plan *plan, const struct thunk *thunk,
                       const struct gemm *gemm) {
    text_printf(text, "      m=%" PRId64 " n=%" PRId64 " k=%" PRId64 " batch=%" PRId64, gemm->m,
                gemm->n, gemm->k, gemm->batch);
    if (gemm->calls > 1)
        text_printf(text, ", in a loop of %" PRId64 " calls", gemm->calls);
    text_add(text, gemm->swapped ? ", operands swapped for a row-major result\n"
                                 : ", operands not swapped\n");

    struct matrix addend = gemm->d;
    addend.access = ACCESS_ADDEND;

    write_matrix(text, plan, thunk, 'A', &gemm->a);
    write_matrix(text, plan, thunk, 'B', &gemm->b);
    if (thunk_has_addend(thunk))
        write_matrix(text, plan, thunk, 'C', &addend);
    write_matrix(text, plan, thunk, 'D', &gemm->d);

    for (enum extra extra = 0; extra < EXTRA_COUNT; extra++) {
        if (thunk_extra(thunk, extra)) {
            text_printf(text, "      %s  ", explain_extra(extra));
            write_buffer(text, plan, thunk_extra(thunk, extra));
            text_add(text, "\n");
        }
    }
}

static void write_accesses(struct text *text, const dotrt_plan *plan, const struct thunk *thunk) {
    write_extents(text, &thunk->nest);

    FOR_EACH(const struct access *, access, thunk->nest.accesses) {
        text_add(text, access->writes      ? "      writes "
                       : access->index_use ? "      index  "
                                           : "      reads  ");
        write_buffer(text, plan, access);

        text_add(text, ", strides (");
        for (int axis = 0; axis < thunk->nest.rank; axis++)
            text_printf(text, "%s%" PRId64, axis > 0 ? "," : "", access->strides[axis].value);
        text_add(text, ")\n");
    }
}

static void write_members(struct text *text, const dotrt_plan *plan, const struct thunk *thunk) {
    int count = thunk->members.count, listed = (int)min64(count, MAX_LISTED_MEMBERS);

    for (int i = 0; i < listed; i++) {
        const struct thunk *member = thunk->members.items[i];
        text_printf(text, "    - %%%s: %s\n", member->source, explain_kind(member));
        write_accesses(text, plan, member);
    }
    if (count > listed)
        text_printf(text, "    - and %d more\n", count - listed);
}

static void write_traffic(struct text *text, const struct thunk *thunk) {
    const struct collective *collective = thunk->call.collective;
    struct int_list listed = collective->groups;

    text_printf(text, "      a rank sends %.0f bytes", thunk_sent_bytes(thunk));
    if (op_takes(collective->op, ATTRIBUTE_REDUCER))
        text_printf(text, ", reduced by %s", op_name(reducer_op(collective->reducer)));

    text_add(text, collective->op == OP_COLLECTIVE_PERMUTE ? ", in pairs " : ", in groups ");
    if (listed.count > MAX_LISTED_RANKS)
        text_printf(text, "of %d", collective->members);
    else
        write_groups(text, listed, "{", "}");
    text_add(text, "\n");
}

static void write_region(struct text *text, const dotrt_plan *plan, const struct region *region) {
    text_add(text, "      runs the thunks up to its end ");

    if (region->kind == CONTROL_COUNTED)
        text_printf(text, "%" PRId64 " times\n", sym_evaluate(region->count, plan->program->sizes));
    else if (region->kind == CONTROL_WHILE)
        text_add(text, "while its first operand is not 0\n");
    else
        text_printf(text, "if its first operand is %" PRIu32 "%s\n", region->lowest,
                    region->highest > region->lowest ? " or out of range" : "");
}

static void write_call(struct text *text, const dotrt_plan *plan, const struct thunk *thunk) {
    if (thunk_region(thunk) && thunk->call.ends_region)
        return;
    if (thunk_region(thunk))
        write_region(text, plan, thunk_region(thunk));
    if (thunk->kind == THUNK_CUSTOM)
        text_printf(text, "      calls '%s'\n", thunk->call.target);
    if (thunk_communicates(thunk))
        write_traffic(text, thunk);

    FOR_EACH_INDEXED(i, const struct access *, access, thunk->nest.accesses) {
        text_add(text, access->writes ? "      writes " : "      reads  ");

        if (access->buffer == INDEX_BUFFER)
            text_add(text, "nothing");
        else
            write_buffer(text, plan, access);

        dotrt_shape shape = sym_shape_at(&thunk->call.shapes[i], plan->program->sizes);
        text_printf(text, " as %s\n", shape_text(&shape).string);
    }
}

static void write_coefficient(struct text *text, const char *name, struct coefficient value) {
    text_printf(text, ", %s=%g", name, value.real);
    if (value.imag != 0)
        text_printf(text, "%+gi", value.imag);
}

static void write_arithmetic(struct text *text, const struct thunk *thunk) {
    static const char *const shortcuts[] = {"", ", TF32 allowed", ", fast fp8 sums allowed"};
    const struct contraction *contraction = &thunk->contraction;
    struct epilogue epilogue;
    match_epilogue(thunk, &epilogue);

    text_printf(text, "      sums in %s%s", type_name(contraction->accumulator),
                shortcuts[contraction->shortcut]);
    if (epilogue.alpha.real != 1 || epilogue.alpha.imag != 0)
        write_coefficient(text, "alpha", epilogue.alpha);
    if (epilogue.has_addend)
        write_coefficient(text, "beta", epilogue.beta);
    if (explain_activation(&epilogue))
        text_printf(text, ", then %s", explain_activation(&epilogue));
    if (epilogue.block_scales)
        text_printf(text, ", with %sblock scales",
                    epilogue.block_scales == BLOCKS_MX ? "MXFP8's " : "");
    if (epilogue.saturates)
        text_add(text, ", saturating");
    if (contraction->pinned_algorithm > 0)
        text_printf(text, ", pinned to algorithm %d", contraction->pinned_algorithm);
    text_add(text, "\n");
}

static void write_fused_names(struct text *text, const struct thunk *thunk) {
    int listed = (int)min64(thunk->fused.count, MAX_LISTED_NAMES);

    for (int i = 0; i < listed; i++)
        text_printf(text, "%s%%%s", i == 0 ? "      also computes " : ", ", thunk->fused.items[i]);
    if (thunk->fused.count > listed)
        text_printf(text, " and %d more", thunk->fused.count - listed);
    if (listed > 0)
        text_add(text, "\n");
}

static void write_metadata(struct text *text, const dotrt_plan *plan, const struct thunk *thunk) {
    const char *previous = NULL;

    for (int i = -1; i < min64(thunk->fused.count, MAX_LISTED_NAMES); i++) {
        const char *name = i < 0 ? thunk->source : thunk->fused.items[i];
        const char *metadata = program_metadata(plan->given, name);

        if (metadata && !(previous && strcmp(metadata, previous) == 0))
            text_printf(text, "      metadata of %%%s: %s\n", name, metadata);
        previous = metadata ? metadata : previous;
    }
}

static void write_heading(struct text *text, const dotrt_plan *plan, int index,
                          const struct thunk *thunk) {
    text_printf(text, "%4d  %%%s: %s", index, thunk->source, explain_kind(thunk));
    if (thunk->solver)
        text_printf(text, " by %s", thunk->solver->name);
    if (thunk->config)
        text_printf(text, ":%s", thunk->config->name);
    if (thunk->solver)
        text_printf(text, ", about %.1f us", 1e6 * thunk->seconds);
    if (plan->measurements && index >= plan->packing_steps)
        text_printf(text, ", measured at %.1f us", 1e6 * plan->measurements[index].seconds);

    if (plan_packs(plan, thunk)) {
        text_add(text, ", once, when the weights are bound");
    } else if (index < plan->steps.count &&
               (plan->branch_count > 1 || plan->steps.items[index].branch > 0)) {
        const struct step *step = &plan->steps.items[index];
        text_printf(text, ", on branch %d", step->branch);
        for (int i = 0; i < step->waits.count; i++)
            text_printf(text, "%s%d", i == 0 ? " after " : " and ", step->waits.items[i]);
    }
    text_add(text, "\n");
}

void explain_thunks(struct text *text, const dotrt_plan *plan) {
    bool solved = plan->steps.count > 0;
    int count = solved ? plan->steps.count : plan->root.members.count;

    for (int index = 0; index < count; index++) {
        const struct thunk *thunk =
            solved ? plan->steps.items[index].thunk : plan->root.members.items[index];

        if (thunk->kind == THUNK_SEQUENCE) /* a body, before the steps are listed */
            continue;

        write_heading(text, plan, index, thunk);
        if (thunk->reason)
            text_printf(text, "      why: %s\n", thunk->reason);

        if (thunk->kind == THUNK_GEMM)
            write_gemm(text, plan, thunk, &thunk->gemm);
        else if (thunk_is_call(thunk))
            write_call(text, plan, thunk);
        else if (thunk_has_members(thunk))
            write_members(text, plan, thunk);
        else
            write_accesses(text, plan, thunk);

        if (thunk_has_contraction(thunk))
            write_arithmetic(text, thunk);
        write_fused_names(text, thunk);
        write_metadata(text, plan, thunk);
    }
}

static const char *plural(int64_t count, const char *ending) {
    return count == 1 ? "" : ending;
}

static void write_statistics(struct text *text, const dotrt_plan *plan, struct totals totals) {
    const char *pass = NULL;

    for (enum statistic statistic = 0; statistic < STAT_COUNT; statistic++) {
        const struct statistic_info *info = &statistic_table[statistic];
        if (plan->statistics.counts[statistic] == 0)
            continue;

        if (pass && strcmp(pass, info->pass) == 0)
            text_add(text, ", ");
        else
            text_printf(text, "%s%s: ", pass ? "; " : "passes - ", info->pass);
        text_printf(text, "%d %s", plan->statistics.counts[statistic], info->name);
        pass = info->pass;
    }

    if (pass)
        text_add(text, "\n");
    if (totals.packed_bytes > 0)
        text_printf(text, "%" PRId64 " bytes of packed weights\n", totals.packed_bytes);
    if (plan->statistics.flops_for_order > 0)
        text_printf(text, "--reassociate would save %.3g flops\n",
                    plan->statistics.flops_for_order);
}

static bool is_at_bounds(const dotrt_plan *plan) {
    bool is = true;
    for (int i = 0; i < plan->given->dimensions.count; i++)
        is &= plan->program->sizes[i] == plan->given->dimensions.items[i].value;
    return is;
}

/* The numbers that follow are those of these sizes. The estimates are for the top of the bucket. */
static void write_sizes(struct text *text, const dotrt_plan *plan) {
    const dotrt_size *names = plan->given->dimensions.items;
    const struct size_range *bucket = (plan->symbolic ? plan->symbolic : plan)->program->bucket;

    for (int i = 0; i < plan->given->dimensions.count; i++) {
        text_printf(text, "%s%s=%" PRId64,
                    i > 0                 ? ", "
                    : !is_at_bounds(plan) ? ", at "
                                          : ", at the bounds ",
                    names[i].name, plan->program->sizes[i]);
        if (bucket[i].lowest == bucket[i].highest)
            continue;

        text_printf(text, " (in a bucket from %" PRId64 " to %" PRId64, bucket[i].lowest,
                    bucket[i].highest);
        if (bucket[i].step > 1)
            text_printf(text, " in steps of %" PRId64, bucket[i].step);
        text_add(text, ")");
    }
}

static dotrt_error *explain_as_text(const dotrt_plan *plan, char **result) {
    GUARD_WITH_SCRATCH(scratch);
    struct text text = {.arena = &scratch};
    struct totals totals = explain_totals(plan);

    text_printf(&text, "%s, planned for %s", plan->program->name, plan->target.description);
    write_sizes(&text, plan);
    text_add(&text, "\n");
    text_printf(&text,
                "%d thunk%s, %" PRId64 " launch%s on %d branch%s, %.3g flops, %" PRId64
                " bytes of intermediates, about %.1f us\n",
                plan->steps.count, plural(plan->steps.count, "s"), totals.launches,
                plural(totals.launches, "es"), plan->branch_count, plural(plan->branch_count, "es"),
                totals.flops, plan->arena_bytes, 1e6 * totals.seconds);

    if (plan_communicates(plan))
        text_printf(&text,
                    "on %d rank%s, each sending %.0f bytes; the times are estimates, for links of "
                    "%g GB/s\n",
                    grid_ranks(plan->program->grid), plural(grid_ranks(plan->program->grid), "s"),
                    totals.sent_bytes, 1e-9 * plan_link_bandwidth(plan));

    write_statistics(&text, plan, totals);
    text_add(&text, "\n");
    explain_thunks(&text, plan);
    return text_export(&text, result);
}

dotrt_error *dotrt_plan_explain(const dotrt_plan *plan, dotrt_explanation form, char **text) {
    REQUIRE_OUTPUT(text);
    REQUIRE(plan);

    if (form == DOTRT_EXPLAIN_JSON)
        return explain_as_json(plan, text);
    if (form != DOTRT_EXPLAIN_TEXT)
        return INVALID("%d is not a dotrt_explanation", (int)form);
    return explain_as_text(plan, text);
}
