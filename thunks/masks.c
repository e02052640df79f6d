#include "thunks/masks.h"

#include <math.h>

enum {
    FEWEST_ROWS_TO_SCAN = 128 /* in decoding, a scan of the keys' mask would only add latency */
};

/* A higher constant than this is not meant as a mask, and would seldom allow a tile to be skipped.
 */
static const double highest_fill = -1000;

/* ---- Which values can be bounded ------------------------------------------------------------- */

/* Bounding what is loaded for each score would cost about as much as the scores themselves. A
 * predicate for each key, which is a padding mask, is read once more for each tile of queries. */
static bool load_is_bounded(const struct thunk *scorer, const struct node *load) {
    const struct nest *nest = &scorer->nest;
    const struct access *access = thunk_access(scorer, load->access);

    if (access->buffer == INDEX_BUFFER)
        return type_is_exact(load->type) && !access_has_lookup(nest, access);
    if (!type_is_exact(load->type) || access_moves_along(nest, access, ROLE_K))
        return false;
    return !access_moves_along(nest, access, ROLE_N) ||
           (load->type == DOTRT_PRED && !access_moves_along(nest, access, ROLE_M) &&
            nest_size(nest, ROLE_M) >= FEWEST_ROWS_TO_SCAN);
}

/* Any predicate lies between 0 and 1, so one bounded operand makes a logical operation useful.
 * Floats can only be chosen and compared, as in a mask of ones and zeros. */
static bool operation_is_bounded(const struct node *nodes, const struct node *node,
                                 const bool *bounded) {
    const int *operands = node->operands;
    bool is_integer = type_is_exact(node->type) && node->type != DOTRT_PRED;
    bool all = bounded[operands[0]] && bounded[operands[node->operand_count - 1]];

    switch (node->op) {
    case OP_AND:
    case OP_OR:
    case OP_NOT:
        return node->type == DOTRT_PRED &&
               (bounded[operands[0]] || bounded[operands[node->operand_count - 1]]);
    case OP_SELECT:
        return bounded[operands[1]] && bounded[operands[2]];
    case OP_COMPARE:
        return all && !node->attributes.total_order;
    case OP_CONVERT:
        return all && (type_is_exact(node->type) || nodes[operands[0]].type == DOTRT_PRED ||
                       nodes[operands[0]].type == node->type);
    case OP_COPY:
        return all;
    case OP_ADD:
    case OP_SUBTRACT:
    case OP_MULTIPLY:
    case OP_DIVIDE:
    case OP_NEGATE:
    case OP_ABS:
    case OP_MINIMUM:
    case OP_MAXIMUM:
        return all && is_integer;
    default:
        return false;
    }
}

void mark_bounded(const struct thunk *scorer, bool bounded[MAX_NODES]) {
    FOR_EACH_INDEXED(i, const struct node *, node, scorer->expression.nodes) {
        double real = node_coefficient(node).real;

        if (type_kind(node->type) == KIND_COMPLEX)
            bounded[i] = false;
        else if (node->kind == NODE_CONSTANT)
            bounded[i] = type_is_exact(node->type) || real == 0 || real == 1;
        else if (node->kind == NODE_LOAD)
            bounded[i] = load_is_bounded(scorer, node);
        else
            bounded[i] = node->kind == NODE_APPLY &&
                         operation_is_bounded(scorer->expression.nodes.items, node, bounded);
    }
}

/* ---- What a masked score becomes ------------------------------------------------------------- */

/* A known value is a constant, or an upper bound if it is negative. NaN stands for an unknown one.
 * Whatever else enters a masked score is taken to be finite. */
static double propagate(const struct node *nodes, const struct node *node, const double *known) {
    const int *operands = node->operands;
    double a = known[operands[0]], b = known[operands[node->operand_count - 1]];
    if (type_bits(node->type) < 16 || type_kind(node->type) != KIND_FLOAT)
        return NAN;

    switch (node->op) {
    case OP_COPY:
    case OP_CONVERT:
        return a <= 0 ? a : NAN;
    case OP_NEGATE:
        return a == 0 ? 0 : NAN;
    case OP_SELECT:
        a = known[operands[1]];
        return a == b || (a < 0 && b < 0) ? fmax(a, b) : NAN;
    case OP_ADD:
        return a == -INFINITY || b == -INFINITY ? -INFINITY : a == 0 && b == 0 ? 0 : NAN;
    case OP_SUBTRACT:
        return a == -INFINITY ? a : a == 0 && b == 0 ? 0 : NAN;
    case OP_MULTIPLY:
        return a == 0 || b == 0 ? 0 : (a < 0) != (b < 0) ? a * b : NAN;
    case OP_DIVIDE:
        return a == 0                                                       ? 0
               : a < 0 && nodes[operands[1]].kind == NODE_CONSTANT && b > 0 ? a / b
                                                                            : NAN;
    case OP_EXP:
    case OP_LOGISTIC:
        return a <= highest_fill ? 0 : NAN;
    default:
        return NAN;
    }
}

/* One select's predicate, and the operand that the select is assumed to take. */
struct assumption {
    int scorer, predicate, operand;
};

/* Returns what is known of the values that reach the softmax or each P·V. */
static double final_score(const struct thunk *attention, struct assumption assumed) {
    double known[MAX_NODES], passed = NAN;

    for (int i = assumed.scorer; i < attention_scorer_count(attention); i++) {
        const struct thunk *scorer = attention->members.items[i];
        int stores = 0;

        FOR_EACH_INDEXED(j, const struct node *, node, scorer->expression.nodes) {
            if (i == assumed.scorer && node_applies(node, OP_SELECT) &&
                node->operands[0] == assumed.predicate)
                known[j] = known[node->operands[assumed.operand]];
            else if (node->kind == NODE_APPLY)
                known[j] = propagate(scorer->expression.nodes.items, node, known);
            else if (node->kind == NODE_LOAD && is_on_chip(scorer, node))
                known[j] = passed;
            else if (node->kind == NODE_STORE && is_on_chip(scorer, node))
                passed = stores++ == 0 || passed == known[node->operands[0]]
                             ? known[node->operands[0]]
                             : NAN;
            else
                known[j] = node_coefficient(node).real;
        }
    }
    return passed;
}

/* ---- The masks ------------------------------------------------------------------------------- */

/* A select that only makes a bias is no mask, since the program lets a NaN score through it. */
static bool holds_scores(const struct thunk *scorer, int index) {
    bool marks[MAX_NODES];
    expression_mark_one(&scorer->expression, index, marks);

    FOR_EACH_INDEXED(i, const struct node *, node, scorer->expression.nodes) {
        if (marks[i] &&
            (node->kind == NODE_DOT || (node->kind == NODE_LOAD && is_on_chip(scorer, node))))
            return true;
    }
    return false;
}

static bool follows_rows(const struct thunk *scorer, int predicate, const bool *bounded) {
    bool marks[MAX_NODES];
    expression_mark_one(&scorer->expression, predicate, marks);

    FOR_EACH_INDEXED(i, const struct node *, node, scorer->expression.nodes) {
        if (marks[i] && bounded[i] && node->kind == NODE_LOAD &&
            access_moves_along(&scorer->nest, thunk_access(scorer, node->access), ROLE_M))
            return true;
    }
    return false;
}

static void note_mask(const struct thunk *attention, int index, int select, int kept,
                      struct masks *masks) {
    const struct node *nodes = attention->members.items[index]->expression.nodes.items;
    const int *operands = nodes[select].operands;
    double score = final_score(attention, (struct assumption){index, operands[0], 3 - kept});
    bool hides = attention->softmax.exists ? score <= highest_fill : score == 0;

    if (hides || nodes[operands[3 - kept]].kind == NODE_CONSTANT)
        masks->of_node[index][select] = (struct mask){(unsigned char)kept, hides};

    /* The margin covers the roundings on the way. */
    if (hides && attention->softmax.exists)
        masks->masked_score = fmax(masks->masked_score, 0.9 * score);
}

static void find_in_scorer(const struct thunk *attention, int index, struct masks *masks) {
    const struct thunk *scorer = attention->members.items[index];
    bool bounded[MAX_NODES];
    mark_bounded(scorer, bounded);

    FOR_EACH_INDEXED(i, const struct node *, node, scorer->expression.nodes) {
        const struct mask *mask = &masks->of_node[index][i];
        if (!node_applies(node, OP_SELECT) || !bounded[node->operands[0]])
            continue;

        for (int kept = 1; kept <= 2 && mask->kept == 0; kept++) {
            if (holds_scores(scorer, node->operands[kept]))
                note_mask(attention, index, i, kept, masks);
        }

        masks->exist |= mask->kept > 0;
        masks->follow_rows |= mask->hides && follows_rows(scorer, node->operands[0], bounded);
    }
}

void find_masks(const struct thunk *attention, struct masks *masks) {
    *masks = (struct masks){.masked_score = -INFINITY};

    for (int i = 0; i < attention_scorer_count(attention); i++)
        find_in_scorer(attention, i, masks);
}
