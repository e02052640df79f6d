#include "thunks/split_k.h"

#include "base/numbers.h"
#include "thunks/product.h"

/* One part after another, each laid out as the result is. Returns the elements of all. */
static int64_t lay_out_parts(const struct nest *nest, int parts_axis, const struct access *result,
                             struct access *sums) {
    int minor = access_minor_axis(nest, result);
    bool by_columns = minor >= 0 && nest->roles[minor] == ROLE_M;
    const enum role roles[] = {by_columns ? ROLE_M : ROLE_N, by_columns ? ROLE_N : ROLE_M,
                               ROLE_BATCH};
    int64_t stride = 1;

    for (int i = 0; i < COUNT_OF(roles); i++) {
        for (int axis = nest->rank - 1; axis >= 0; axis--) {
            if (nest->roles[axis] == roles[i] && axis != parts_axis) {
                sums->strides[axis] = stride;
                stride *= nest->extents[axis];
            }
        }
    }

    sums->strides[parts_axis] = stride;
    return stride * nest->extents[parts_axis];
}

bool product_split_k(dotrt_plan *plan, struct arena *arena, const struct thunk *product,
                     int64_t split_k_depth, struct thunk *steps[2]) {
    struct dots dots = product_dots(product);
    struct thunk *parts = steps[0] = thunk_clone(arena, product);
    const struct node *nodes = product->expression.nodes.items;
    int axis = nest_find(&parts->nest, ROLE_BATCH) + 1;
    bool marks[MAX_NODES];

    parts->split_k_depth = split_k_depth;
    if (product->expression.nodes.count + 2 * MAX_DOTS > MAX_NODES ||
        product->nest.accesses.count + MAX_DOTS > MAX_ACCESSES ||
        !nest_insert_axis(&parts->nest, axis, ROLE_BATCH, product_split_count(parts)))
        return false;

    product_mark(parts, ACCESS_RESULT, marks);
    struct access sums = {.type = dots.accumulator};
    int64_t elements = lay_out_parts(&parts->nest, axis,
                                     thunk_access(parts, product_lead_access(parts, marks)), &sums);

    struct thunk *total = steps[1] = thunk_clone(arena, parts);
    total->kind = THUNK_EXPRESSION;
    total->split_k_depth = 0;
    total->expression = parts->expression = (struct expression){0};

    for (int i = 0; i < product->expression.nodes.count; i++) {
        expression_add(arena, &total->expression, nodes[i]);
        if (nodes[i].kind != NODE_STORE)
            expression_add(arena, &parts->expression, nodes[i]);
    }

    for (int dot = 0; dot < dots.count; dot++) {
        int node = dots.nodes[dot], access = parts->nest.accesses.count;
        sums.buffer = plan_add_buffer(plan, BUFFER_TEMPORARY,
                                      arena_printf(arena, "%s.parts", product->source),
                                      type_array_bytes(sums.type, elements));

        APPEND(arena, &total->nest.accesses, sums);
        APPEND(arena, &parts->nest.accesses, sums);
        thunk_access(parts, access)->writes = true;

        parts->expression.nodes.items[node].type = dots.accumulator;
        expression_store(arena, &parts->expression, access, node);

        int part = expression_load(arena, &total->expression, access, sums.type);
        int sum = expression_add(
            arena, &total->expression,
            (struct node){NODE_REDUCE, OP_ADD, nodes[node].type, {part}, .operand_count = 1});
        total->expression.nodes.items[node] =
            (struct node){NODE_APPLY,
                          nodes[node].rounds ? OP_CONVERT : OP_COPY,
                          nodes[node].type,
                          {sum},
                          .operand_count = 1};
    }

    for (int other = total->nest.rank - 1; other >= 0; other--) {
        if (total->nest.roles[other] == ROLE_K)
            nest_remove_axis(&total->nest, other);
        else
            total->nest.roles[other] = other == axis ? ROLE_ROW : ROLE_OUTER;
    }

    expression_order(arena, &parts->expression, &parts->nest);
    expression_finish(arena, &total->expression, &total->nest);
    return true;
}
