/* The fallback solver for expressions: an interpreter that evaluates one node at a time over a
 * block of points.
 *
 * A block runs along the reduced row if the row is long and contiguous. Otherwise the block runs
 * across rows, inside a loop over the row's elements. An expression with no reduction takes the
 * second form, with rows of one point. */
#include "runtime/cpu/solver.h"

#include "base/numbers.h"
#include "runtime/cpu/pointwise/block.h"

enum {
    SHORTEST_ROW_FOR_A_BLOCK = 32
};

struct evaluation {
    const struct nest *nest;
    const struct node *nodes;
    int node_count;
    const struct addresses *addresses;
    struct block *values; /* one block for each node, and a spare */

    bool along_row;
    struct span rows; /* the current rows; just one if blocks run along the row */
    int64_t row_size;
};

void block_apply(struct block *result, const struct node *node, struct block_operands operands) {
    static void (*const by_holder[])(struct block *, const struct node *, struct block_operands) = {
        [HOLDS_INTEGERS] = apply_to_integers,
        [HOLDS_FLOATS] = apply_to_floats,
        [HOLDS_DOUBLES] = apply_to_doubles,
        [HOLDS_COMPLEX] = apply_to_complexes,
    };

    if (node->op == OP_CONVERT)
        block_convert(result, node->type, operands);
    else
        by_holder[holder_of(operands.type)](result, node, operands);
}

/* A long f32 sum stops growing once its terms fall below an ulp, so floats accumulate in double. */
static bool sums_in_doubles(const struct node *node) {
    return node->op == OP_ADD && holder_of(node->type) == HOLDS_FLOATS;
}

static struct node partial_reduction(const struct node *node) {
    struct node partial = *node;
    partial.type = sums_in_doubles(node) ? DOTRT_F64 : node->type;
    return partial;
}

VECTORISED static void reduce_into(struct block *partials, const struct node *node,
                                   const struct block *operand, int count) {
    if (!sums_in_doubles(node)) {
        block_apply(partials, node,
                    (struct block_operands){partials, operand, operand, node->type, count});
        return;
    }

    for (int i = 0; i < count; i++)
        partials->doubles[i] += operand->floats[i];
}

/* Evaluates a node at the points of `span`, all at position `fixed` among the other role's axes. */
static void evaluate(const struct evaluation *evaluation, int index, struct span span,
                     int64_t fixed) {
    const struct node *node = &evaluation->nodes[index];
    struct block *values = evaluation->values;
    struct block_operands operands = {
        &values[node->operands[0]], &values[node->operands[1]], &values[node->operands[2]],
        evaluation->nodes[node->operands[node->op == OP_SELECT]].type, span.count};

    if (node->kind == NODE_APPLY) {
        struct block *spare = &values[evaluation->node_count];
        block_apply(node->rounds ? spare : &values[index], node, operands);
        if (node->rounds)
            block_convert(&values[index], node->type,
                          (struct block_operands){spare, .type = node->type, .count = span.count});
    } else if (node->kind == NODE_REDUCE) {
        reduce_into(&values[index], node, operands.a, span.count);
    } else {
        const struct access *access = &evaluation->nest->accesses.items[node->access];
        enum role other = span.role == ROLE_ROW ? ROLE_OUTER : ROLE_ROW;
        int64_t shift = access_offset(evaluation->nest, access, other, fixed);

        if (node->kind == NODE_LOAD)
            block_load(&values[index], evaluation->addresses, access, span, shift);
        else
            block_store(operands.a, evaluation->addresses, access, span, shift);
    }
}

static int block_width(const struct evaluation *evaluation) {
    return evaluation->along_row ? (int)min64(evaluation->row_size, BLOCK_SIZE)
                                 : evaluation->rows.count;
}

/* Along a row, the block's lanes hold partial results, which a tree reduction combines. */
static void finish_reduction(const struct evaluation *evaluation, int index) {
    struct node partial = partial_reduction(&evaluation->nodes[index]);
    struct block *lanes = &evaluation->values[index];
    struct block *spare = &evaluation->values[evaluation->node_count];
    int width = block_width(evaluation);

    for (; evaluation->along_row && width > 1; width -= width / 2) {
        block_move_down(spare, lanes, partial.type, width - width / 2, width / 2);
        block_apply(lanes, &partial,
                    (struct block_operands){lanes, spare, spare, partial.type, width / 2});
    }

    if (sums_in_doubles(&evaluation->nodes[index])) {
        block_move_down(spare, lanes, DOTRT_F64, 0, width);
        block_convert(lanes, DOTRT_F32,
                      (struct block_operands){spare, .type = DOTRT_F64, .count = width});
    }
}

/* Computes the per-row values that are known once `passes` passes are done. */
static void evaluate_per_row(const struct evaluation *evaluation, int passes) {
    for (int index = 0; index < evaluation->node_count; index++) {
        const struct node *node = &evaluation->nodes[index];
        if (!node->per_row || node->ready != passes || node->kind == NODE_CONSTANT ||
            node->kind == NODE_STORE)
            continue;

        if (node->kind == NODE_REDUCE)
            finish_reduction(evaluation, index);
        else
            evaluate(evaluation, index, evaluation->rows, 0);

        if (evaluation->along_row)
            block_spread(&evaluation->values[index], node->type, block_width(evaluation));
    }
}

static void fill(struct block *block, dotrt_type type, struct scalar value, int count) {
    block_set(block, type, 0, value);
    block_spread(block, type, count);
}

static void run_pass(const struct evaluation *evaluation, const bool *runs) {
    for (int index = 0; index < evaluation->node_count; index++) {
        const struct node *node = &evaluation->nodes[index];
        if (runs[index] && node->kind == NODE_REDUCE)
            fill(&evaluation->values[index], partial_reduction(node).type,
                 reduction_identity(node->op, node->type), block_width(evaluation));
    }

    int step = evaluation->along_row ? BLOCK_SIZE : 1;
    for (int64_t column = 0; column < evaluation->row_size; column += step) {
        struct span part = {evaluation->nest, ROLE_ROW, column,
                            (int)min64(step, evaluation->row_size - column)};

        for (int index = 0; index < evaluation->node_count; index++) {
            if (runs[index] && evaluation->along_row)
                evaluate(evaluation, index, part, evaluation->rows.first);
            else if (runs[index])
                evaluate(evaluation, index, evaluation->rows, column);
        }
    }
}

static bool runs_along_row(const struct nest *nest) {
    int minor = access_minor_axis(nest, &nest->accesses.items[expression_lead_access(nest)]);
    bool contiguous = minor >= 0 && nest->roles[minor] == ROLE_ROW;

    return nest_size(nest, ROLE_ROW) >= SHORTEST_ROW_FOR_A_BLOCK &&
           (contiguous || nest_size(nest, ROLE_OUTER) < SHORTEST_ROW_FOR_A_BLOCK / 4);
}

static int rows_at_once(const struct nest *nest) {
    return runs_along_row(nest) ? 1 : BLOCK_SIZE;
}

static int64_t pieces(const struct thunk *step) {
    return divide_up(nest_size(&step->nest, ROLE_OUTER), rows_at_once(&step->nest));
}

static void run(const struct thunk *step, const struct share *share) {
    const struct expression *expression = &step->expression;
    struct evaluation evaluation = {
        .nest = &step->nest,
        .nodes = expression->nodes.items,
        .node_count = expression->nodes.count,
        .addresses = share->addresses,
        .values = share->workspace,
        .along_row = runs_along_row(&step->nest),
        .row_size = nest_size(&step->nest, ROLE_ROW),
    };

    bool runs[MAX_REDUCTIONS + 1][MAX_NODES] = {{false}};
    for (int pass = 0; pass < expression->passes; pass++)
        expression_mark_pass(expression, pass, runs[pass]);

    for (int index = 0; index < evaluation.node_count; index++) {
        const struct node *node = &evaluation.nodes[index];
        if (node->kind == NODE_CONSTANT)
            fill(&evaluation.values[index], node->type, element_load(node->type, node->literal, 0),
                 BLOCK_SIZE);
    }

    int64_t row_count = nest_size(&step->nest, ROLE_OUTER);
    int at_once = rows_at_once(&step->nest);
    struct range own = share_of(share, pieces(step));

    for (int64_t row = own.first * at_once; row < own.end * at_once; row += at_once) {
        evaluation.rows =
            (struct span){&step->nest, ROLE_OUTER, row, (int)min64(at_once, row_count - row)};
        evaluate_per_row(&evaluation, 0);

        for (int pass = 0; pass < expression->passes; pass++) {
            run_pass(&evaluation, runs[pass]);
            evaluate_per_row(&evaluation, pass + 1);
        }

        for (int index = 0; index < evaluation.node_count; index++) {
            if (evaluation.nodes[index].kind == NODE_STORE && evaluation.nodes[index].per_row)
                evaluate(&evaluation, index, evaluation.rows, 0);
        }
    }
}

static size_t workspace_bytes(const struct thunk *step) {
    return (step->expression.nodes.count + 1) * sizeof(struct block);
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    offer_own_step(offer, solver, thunk,
                   target_move_seconds(&offer->plan->target, thunk_bytes(thunk), 0.5));
    return true;
}

const struct cpu_solver blocks_solver = {
    {"blocks", THUNK_EXPRESSION, .fallback = true, .offer = offer,
     .workspace_bytes = workspace_bytes},
    run,
    pieces,
};
