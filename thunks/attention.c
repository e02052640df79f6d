/* A product, a softmax and a product. A kernel can run them a few keys at a time, by rescaling what
 * it has summed whenever the maximum grows, and so never holds a whole row of scores. */
#include "thunks/kernels.h"

#include <math.h>

/* ---- Recognising a softmax ------------------------------------------------------------------- */

static bool is_apply(const struct node *node, enum op op) {
    return node->kind == NODE_APPLY && node->op == op;
}

static bool is_identity(const struct node *node, enum op op) {
    return node->kind == NODE_CONSTANT && element_load(node->type, node->literal, 0).real ==
                                              reduction_identity(op, node->type).real;
}

static bool is_widening(const struct node *nodes, int index) {
    return is_apply(&nodes[index], OP_CONVERT) && nodes[index].type == DOTRT_F32 &&
           type_widened(nodes[nodes[index].operands[0]].type) == DOTRT_F32;
}

static int skip_widening(const struct node *nodes, int index) {
    while (is_widening(nodes, index))
        index = nodes[index].operands[0];
    return index;
}

/* What the node reduces with this operation, or -1. Frameworks apply the identity once more. */
static int reduced_by(const struct node *nodes, int index, enum op op) {
    const struct node *node = &nodes[index];

    for (int side = 0; is_apply(node, op) && side < 2; side++) {
        if (is_identity(&nodes[node->operands[side]], op))
            return reduced_by(nodes, node->operands[1 - side], op);
    }
    return node->kind == NODE_REDUCE && node->op == op ? skip_widening(nodes, node->operands[0])
                                                       : -1;
}

/* The node that the expression stores the softmax of, or -1. */
static int find_logits(const struct expression *expression, struct softmax *softmax) {
    const struct node *nodes = expression->nodes.items;
    if (expression_count(expression, NODE_STORE) != 1 ||
        expression_count(expression, NODE_REDUCE) != 2)
        return -1;

    const struct node *quotient = &nodes[nodes[expression->nodes.count - 1].operands[0]];
    softmax->rounds_weights = is_apply(quotient, OP_CONVERT);
    if (softmax->rounds_weights)
        quotient = &nodes[quotient->operands[0]];
    if (!is_apply(quotient, OP_DIVIDE) || type_widened(quotient->type) != DOTRT_F32)
        return -1;

    int power = skip_widening(nodes, quotient->operands[0]), sum = quotient->operands[1];
    bool is_rounded = is_apply(&nodes[sum], OP_CONVERT);
    softmax->sum_type = is_rounded ? nodes[sum].type : DOTRT_F32;

    if (!is_apply(&nodes[power], OP_EXP) ||
        reduced_by(nodes, is_rounded ? nodes[sum].operands[0] : sum, OP_ADD) != power)
        return -1;

    const struct node *difference = &nodes[nodes[power].operands[0]];
    if (!is_apply(difference, OP_SUBTRACT))
        return -1;

    int logits = skip_widening(nodes, difference->operands[0]);
    return reduced_by(nodes, difference->operands[1], OP_MAXIMUM) == logits ? logits : -1;
}

/* ---- Lining up the three ----------------------------------------------------------------------
 */

struct trio {
    const struct planner *planner;
    const struct buffer_uses *uses;
    struct arena *arena;

    int positions[3];
    struct thunk *logits; /* the softmax's expression, cut off where it has those */
    struct softmax softmax;
};

static struct thunk *thunk_at(const struct trio *trio, int index) {
    return trio->planner->plan->root.members.items[trio->positions[index]];
}

static int last_store(const struct thunk *thunk) {
    return thunk->expression.nodes.items[thunk->expression.nodes.count - 1].access;
}

static bool cut_softmax(struct trio *trio) {
    trio->logits = finished_copy(trio->arena, thunk_at(trio, 1));
    struct expression *expression = &trio->logits->expression;
    int logits = find_logits(expression, &trio->softmax);
    if (logits < 0)
        return false;

    expression->nodes.items[expression->nodes.count - 1].operands[0] = logits;
    expression_order(trio->arena, expression, &trio->logits->nest);
    return true;
}

/* The product that stores the logits where the softmax stores its weights, or NULL. */
static struct thunk *make_scores(struct trio *trio) {
    const dotrt_plan *plan = trio->planner->plan;
    const bool keeps_none[MAX_ACCESSES] = {false};

    for (int i = 0; i < trio->logits->nest.accesses.count; i++) {
        const struct access *read = thunk_access(trio->logits, i);
        if (read->writes || read->buffer < 0 || trio->uses[read->buffer].writer_count != 1 ||
            !is_read_only_within(plan, trio->uses, read->buffer, trio->positions[1],
                                 trio->positions[1]))
            continue;

        trio->positions[0] = trio->uses[read->buffer].first_writer;
        const struct thunk *product = thunk_at(trio, 0);
        if (product && product_can_swap(product) &&
            expression_count(&product->expression, NODE_STORE) == 1)
            return product_with_epilogue(trio->arena, product, keeps_none, trio->logits, i);
    }
    return NULL;
}

static void sort_by(struct thunk *product, int access, enum role keys) {
    const enum role roles[] = {ROLE_BATCH, ROLE_M, keys};

    for (int i = 0; i < 3; i++)
        nest_sort(&product->nest, roles[i], access);
    nest_fold(&product->nest);
}

/* Makes the keys its n. */
static bool orient_scores(const struct trio *trio, struct thunk *scores) {
    struct nest rows = nest_copy(trio->arena, &trio->logits->nest);
    int weights = last_store(trio->logits);
    nest_sort(&rows, ROLE_ROW, weights);

    for (int turn = 0; turn < 2; turn++) {
        sort_by(scores, last_store(scores), ROLE_N);
        if (access_same_order(&scores->nest, last_store(scores), ROLE_N, &rows, weights, ROLE_ROW))
            return true;
        product_swap(trio->arena, scores);
    }
    return false;
}

/* Makes the weights its left operand, and returns their access; -1 if they are no plain operand. */
static int orient_mixing(const struct trio *trio, struct thunk *mixing, int buffer) {
    for (int turn = 0; turn < 2; turn++) {
        const struct node *nodes = mixing->expression.nodes.items;
        const struct node *left = &nodes[nodes[product_dots(mixing).nodes[0]].operands[ACCESS_LHS]];

        if (left->kind == NODE_LOAD && thunk_access(mixing, left->access)->buffer == buffer) {
            sort_by(mixing, left->access, ROLE_K);
            return left->access;
        }
        product_swap(trio->arena, mixing);
    }
    return -1;
}

static bool line_up(const struct thunk *scores, const struct thunk *mixing, int weights) {
    const struct nest *a = &scores->nest, *b = &mixing->nest;
    int store = last_store(scores);

    return thunk_access(scores, store)->offset == thunk_access(mixing, weights)->offset &&
           !product_multiplies(mixing, weights, ACCESS_RHS) &&
           !product_multiplies(mixing, weights, ACCESS_RESULT) &&
           access_same_order(a, store, ROLE_BATCH, b, weights, ROLE_BATCH) &&
           access_same_order(a, store, ROLE_M, b, weights, ROLE_M) &&
           access_same_order(a, store, ROLE_N, b, weights, ROLE_K);
}

static void try_to_fuse(struct trio *trio) {
    dotrt_plan *plan = trio->planner->plan;
    int buffer = thunk_access(trio->logits, last_store(trio->logits))->buffer;
    const struct buffer_uses *uses = &trio->uses[buffer];
    if (plan_buffer(plan, buffer)->kind != BUFFER_TEMPORARY || uses->writer_count != 1 ||
        uses->readers.count != 1)
        return;

    trio->positions[2] = uses->readers.items[0];
    struct thunk *scores = product_can_swap(thunk_at(trio, 2)) ? make_scores(trio) : NULL;
    if (!scores || !orient_scores(trio, scores))
        return;

    struct thunk *mixing = thunk_clone(trio->arena, thunk_at(trio, 2));
    int weights = orient_mixing(trio, mixing, buffer);
    if (weights < 0 || !line_up(scores, mixing, weights))
        return;

    thunk_access(scores, last_store(scores))->buffer = ON_CHIP_BUFFER;
    thunk_access(mixing, weights)->buffer = ON_CHIP_BUFFER;

    struct thunk *parts[] = {thunk_at(trio, 0), thunk_at(trio, 1), thunk_at(trio, 2)};
    struct thunk *whole =
        gather_members(trio->arena, THUNK_ATTENTION, (struct thunk *[]){scores, mixing}, 2);
    whole->softmax = trio->softmax;

    if (weigh_fusion(trio->planner, whole, parts, 3)) {
        for (int i = 0; i < 3; i++)
            plan->root.members.items[trio->positions[i]] = i == 2 ? whole : NULL;
    }
}

dotrt_error *fuse_attention(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    if (!planner->generates)
        return NULL;

    const struct buffer_uses *uses = find_buffer_uses(planner);
    for (int position = 0; position < plan->root.members.count; position++) {
        const struct thunk *thunk = plan->root.members.items[position];
        struct trio trio = {planner, uses, &plan->arena, .positions[1] = position};

        if (thunk->kind == THUNK_EXPRESSION &&
            expression_count(&thunk->expression, NODE_REDUCE) > 0 && cut_softmax(&trio))
            try_to_fuse(&trio);
    }

    compact_root(plan);
    return NULL;
}
