#include "thunks/split_kv.h"

#include "thunks/fusion/kernels.h"
#include "thunks/split_k.h"

/* What the merge adds to the epilogue of P·V, at most. */
enum {
    MERGE_NODES = 24,
    MERGE_ACCESSES = 4,
};

static bool has_room(const struct thunk *member) {
    return member->expression.nodes.count + MERGE_NODES <= MAX_NODES &&
           member->nest.accesses.count + MERGE_ACCESSES <= MAX_ACCESSES;
}

bool attention_can_split(const struct thunk *attention) {
    const struct thunk *scorer = attention->members.items[0];
    return attention->softmax.exists && expression_count(&scorer->expression, NODE_STORE) == 1 &&
           has_room(scorer) && has_room(attention->members.items[1]);
}

/* Adds an access to a buffer that has an element for each part of each row. */
static int add_statistic(struct arena *arena, struct nest *nest, int buffer, bool writes) {
    struct access access = {buffer, DOTRT_F32, writes};

    access_make_dense(nest, 1u << ROLE_BATCH | 1u << ROLE_M, &access);
    APPEND(arena, &nest->accesses, access);
    return nest->accesses.count - 1;
}

/* Makes the scorer store the statistic of this reduction, and returns the merge's load of it. */
static int pass_statistic(dotrt_plan *plan, struct arena *arena, struct thunk *scorer,
                          struct thunk *merge, enum op op) {
    symint rows =
        sym_multiply(nest_extent(&scorer->nest, ROLE_BATCH), nest_extent(&scorer->nest, ROLE_M));
    const char *name =
        arena_printf(arena, "%s.%s", scorer->source, op == OP_ADD ? "sums" : "maxima");
    int buffer = plan_add_buffer(plan, BUFFER_TEMPORARY, name, sym_array_bytes(DOTRT_F32, rows));

    struct node store = scorer->expression.nodes.items[scorer->expression.nodes.count - 1];
    store.op = op;
    store.access = add_statistic(arena, &scorer->nest, buffer, true);
    expression_add(arena, &scorer->expression, store);

    return expression_load(arena, &merge->expression,
                           add_statistic(arena, &merge->nest, buffer, false), DOTRT_F32);
}

static int reduce(struct arena *arena, struct expression *expression, enum op op, int value) {
    return expression_add(arena, expression,
                          (struct node){NODE_REDUCE, op, DOTRT_F32, {value}, .operand_count = 1});
}

/* Each part's output and sum are relative to its own maximum, and shrink to the overall one. */
static void weigh_parts(struct arena *arena, const struct softmax *softmax,
                        const struct split *split, int maxima, int sums) {
    struct expression *merge = &split->reduction->expression;
    int outputs = merge->nodes.items[split->sums[0]].operands[0];

    int lead = expression_binary(arena, merge, OP_SUBTRACT, maxima,
                                 reduce(arena, merge, OP_MAXIMUM, maxima));
    int factor = expression_unary(arena, merge, OP_EXP, DOTRT_F32, lead);
    int output =
        reduce(arena, merge, OP_ADD, expression_binary(arena, merge, OP_MULTIPLY, outputs, factor));

    if (softmax->divides) {
        int least = expression_constant(arena, merge, DOTRT_F32,
                                        (struct scalar){.real = softmax->least_sum});
        int sum = reduce(arena, merge, OP_ADD,
                         expression_binary(arena, merge, OP_MULTIPLY, sums, factor));

        sum = expression_binary(arena, merge, OP_MAXIMUM, sum, least);
        sum = expression_unary(arena, merge, OP_CONVERT, softmax->sum_type, sum);
        sum = expression_unary(arena, merge, OP_CONVERT, DOTRT_F32, sum);
        output = expression_binary(arena, merge, OP_DIVIDE, output, sum);
    }

    struct node *whole = &merge->nodes.items[split->sums[0]];
    *whole = (struct node){NODE_APPLY, OP_COPY, whole->type, {output}, .operand_count = 1};
}

bool attention_split_kv(dotrt_plan *plan, struct arena *arena, const struct thunk *attention,
                        int splits, struct thunk *steps[2]) {
    struct thunk *scorer = thunk_clone(arena, attention->members.items[0]);
    struct split split;

    if (!nest_insert_axis(&scorer->nest, nest_find(&scorer->nest, ROLE_BATCH) + 1, ROLE_BATCH,
                          sym(splits)) ||
        !split_begin(plan, arena, attention->members.items[1], sym(splits), &split))
        return false;

    expression_unshare(arena, &scorer->expression);
    int maxima = pass_statistic(plan, arena, scorer, split.reduction, OP_MAXIMUM);
    int sums = pass_statistic(plan, arena, scorer, split.reduction, OP_ADD);
    weigh_parts(arena, &attention->softmax, &split, maxima, sums);
    split_finish(arena, &split);

    steps[0] = attention_with_members(arena, attention, (struct thunk *[]){scorer, split.gemm});
    steps[0]->softmax.divides = false;
    steps[0]->softmax.least_sum = 0;
    steps[0]->softmax.splits = splits;
    steps[1] = split.reduction;
    return true;
}
