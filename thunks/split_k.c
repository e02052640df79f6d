/* Rewrites a product as a split-K GEMM and the reduction that follows it. */
#include "thunks/split_k.h"

#include "base/numbers.h"
#include "thunks/product.h"

/* Lays the slices' partial sums out one after another, each with the same contiguous dimension as
 * the result. Returns the number of elements in all. */
static symint lay_out_partials(const struct nest *nest, int split_axis, const struct access *result,
                               struct access *partials) {
    int minor = access_minor_axis(nest, result);
    bool by_columns = minor >= 0 && nest->roles[minor] == ROLE_M;
    struct axis_order order = {
        {by_columns ? ROLE_M : ROLE_N, by_columns ? ROLE_N : ROLE_M, ROLE_BATCH}, 3};

    order.skips[split_axis] = true;
    partials->strides[split_axis] = access_lay_out(nest, &order, partials);
    return sym_multiply(partials->strides[split_axis], nest->extents[split_axis]);
}

bool split_begin(dotrt_plan *plan, struct arena *arena, const struct thunk *product, symint parts,
                 struct split *split) {
    struct dots dots = product_dots(product);
    struct thunk *gemm = split->gemm = thunk_clone(arena, product);
    const struct node *nodes = product->expression.nodes.items;
    int axis = split->axis = nest_find(&gemm->nest, ROLE_BATCH) + 1;
    bool marks[MAX_NODES];

    if (product->expression.nodes.count + 2 * MAX_DOTS > MAX_NODES ||
        product->nest.accesses.count + MAX_DOTS > MAX_ACCESSES ||
        !nest_insert_axis(&gemm->nest, axis, ROLE_BATCH, parts))
        return false;

    product_mark(gemm, ACCESS_RESULT, marks);
    struct access partials = {.type = dots.accumulator};
    symint elements = lay_out_partials(
        &gemm->nest, axis, thunk_access(gemm, product_lead_access(gemm, marks)), &partials);

    struct thunk *reduction = split->reduction = thunk_clone(arena, gemm);
    reduction->kind = THUNK_EXPRESSION;
    reduction->expression = gemm->expression = (struct expression){0};

    for (int i = 0; i < product->expression.nodes.count; i++) {
        expression_add(arena, &reduction->expression, nodes[i]);
        if (nodes[i].kind != NODE_STORE)
            expression_add(arena, &gemm->expression, nodes[i]);
    }

    for (int dot = 0; dot < dots.count; dot++) {
        int node = dots.nodes[dot], access = gemm->nest.accesses.count;
        partials.buffer = plan_add_buffer(plan, BUFFER_TEMPORARY,
                                          arena_printf(arena, "%s.parts", product->source),
                                          sym_array_bytes(partials.type, elements));

        APPEND(arena, &reduction->nest.accesses, partials);
        APPEND(arena, &gemm->nest.accesses, partials);
        thunk_access(gemm, access)->writes = true;

        gemm->expression.nodes.items[node].type = dots.accumulator;
        expression_store(arena, &gemm->expression, access, node);

        int partial = expression_load(arena, &reduction->expression, access, partials.type);
        int sum = split->sums[dot] = expression_add(
            arena, &reduction->expression,
            (struct node){NODE_REDUCE, OP_ADD, nodes[node].type, {partial}, .operand_count = 1});
        reduction->expression.nodes.items[node] =
            (struct node){NODE_APPLY,
                          nodes[node].rounds ? OP_CONVERT : OP_COPY,
                          nodes[node].type,
                          {sum},
                          .operand_count = 1};
    }
    return true;
}

void split_finish(struct arena *arena, const struct split *split) {
    struct thunk *gemm = split->gemm, *reduction = split->reduction;

    for (int other = reduction->nest.rank - 1; other >= 0; other--) {
        if (reduction->nest.roles[other] == ROLE_K)
            nest_remove_axis(&reduction->nest, other);
        else if (reduction->nest.roles[other] != ROLE_LOOKUP)
            reduction->nest.roles[other] = other == split->axis ? ROLE_ROW : ROLE_OUTER;
    }

    expression_order(arena, &gemm->expression, &gemm->nest);
    expression_finish(arena, &reduction->expression, &reduction->nest);
}

bool product_split_k(dotrt_plan *plan, struct arena *arena, const struct thunk *product,
                     int64_t split_k_depth, struct thunk *steps[2]) {
    symint parts = sym_divide_up(nest_extent(&product->nest, ROLE_K), split_k_depth);
    struct split split;
    if (!split_begin(plan, arena, product, parts, &split))
        return false;

    split_finish(arena, &split);
    split.gemm->split_k_depth = split_k_depth;
    steps[0] = split.gemm;
    steps[1] = split.reduction;
    return true;
}
