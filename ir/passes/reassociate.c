/* The reassociate pass: matrix chain ordering. A tree of dots whose intermediate results have no
 * other user is rewritten as one einsum, and the einsum's expansion chooses the cheapest order. */
#include "ir/passes/passes.h"

#include "base/text.h"
#include "ir/expand/einsum.h"
#include "ir/rules/dot.h"

enum {
    MAX_LEAVES = 8
};

static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/* A new order changes the rounding, so it must need less than this share of the multiplications. */
static const double worthwhile_share = 0.9;

struct dot_tree {
    const dotrt_program *program;
    const int *uses;
    const struct instruction *root;
    struct equation equation;
    int label_count;

    int leaves[MAX_LEAVES];
    int leaf_count, dot_count;
    double multiplications; /* in the program's order */
};

/* What the pass does with an instruction. */
struct decision {
    bool is_inner;                /* belongs to the tree of a later dot */
    bool is_absorbed;             /* that tree's einsum makes this instruction dead */
    const struct request *einsum; /* replaces this instruction; optional */
};

static unsigned char new_label(struct dot_tree *tree, int64_t size) {
    unsigned char label = (unsigned char)letters[tree->label_count++];
    tree->equation.sizes[label] = sym(size);
    return label;
}

/* All dots of a tree must have one type, so that no new order narrows a value that the program
 * keeps wide. */
static bool is_plain_dot(const struct dot_tree *tree, const struct instruction *dot) {
    dotrt_type type = tree->root->shape.type;

    return dot->op == OP_DOT && !dot->attributes.pinned_algorithm && dot->shape.type == type &&
           type != DOTRT_PRED && (type_is_exact(type) || type_bits(type) > 8) &&
           program_shape(tree->program, dot->operands[0])->type == type &&
           program_shape(tree->program, dot->operands[1])->type == type &&
           dot->attributes.algorithm == ALGORITHM_UNSET &&
           dot->attributes.precision == tree->root->attributes.precision;
}

static bool can_absorb(const struct dot_tree *tree, int value) {
    const struct instruction *instruction = program_at(tree->program, value);
    while (tree->uses[value] == 1 && instruction->op == OP_TRANSPOSE)
        instruction = program_at(tree->program, value = instruction->operands[0]);

    return tree->uses[value] == 1 && is_plain_dot(tree, instruction) &&
           tree->dot_count + 1 < MAX_LEAVES &&
           tree->label_count + instruction->attributes.lhs_contracting_dims.count <
               (int)sizeof letters;
}

static void add_dot(struct dot_tree *tree, int value, const struct labels *labels);

static void add_operand(struct dot_tree *tree, int value, struct labels labels) {
    if (!can_absorb(tree, value)) {
        tree->equation.inputs[tree->leaf_count] = labels;
        tree->leaves[tree->leaf_count++] = value;
        return;
    }

    for (const struct instruction *transpose;
         (transpose = program_at(tree->program, value))->op != OP_DOT;
         value = transpose->operands[0]) {
        struct labels transposed = labels;
        for (int d = 0; d < labels.count; d++)
            labels.items[transpose->attributes.dimensions.items[d]] = transposed.items[d];
    }
    add_dot(tree, value, &labels);
}

static void add_dot(struct dot_tree *tree, int value, const struct labels *labels) {
    const struct instruction *dot = program_at(tree->program, value);
    const struct attributes *numbers = &dot->attributes;
    const dotrt_shape *lhs = program_shape(tree->program, dot->operands[0]);
    struct labels sides[] = {{.count = lhs->rank},
                             {.count = program_shape(tree->program, dot->operands[1])->rank}};
    const unsigned char *next = labels->items;

    for (int i = 0; i < numbers->lhs_batch_dims.count; i++)
        sides[0].items[numbers->lhs_batch_dims.items[i]] =
            sides[1].items[numbers->rhs_batch_dims.items[i]] = *next++;

    for (int side = 0; side < 2; side++) {
        int64_t free_dims[MAX_RANK];
        for (int i = 0, count = dot_free_dims(numbers, side, sides[side].count, free_dims);
             i < count; i++)
            sides[side].items[free_dims[i]] = *next++;
    }

    for (int i = 0; i < numbers->lhs_contracting_dims.count; i++) {
        int64_t d = numbers->lhs_contracting_dims.items[i];
        sides[0].items[d] = sides[1].items[numbers->rhs_contracting_dims.items[i]] =
            new_label(tree, lhs->dims[d]);
    }

    tree->dot_count++;
    tree->multiplications +=
        label_set_volume(&tree->equation, labels_set(&sides[0]) | labels_set(&sides[1]));
    add_operand(tree, dot->operands[0], sides[0]);
    add_operand(tree, dot->operands[1], sides[1]);
}

static int count_labels(label_set set) {
    return __builtin_popcountll((uint64_t)set) + __builtin_popcountll((uint64_t)(set >> 64));
}

/* Returns the multiplications in the einsum's order, or in the program's order if an intermediate
 * of the einsum would exceed the limit on rank. */
static double fewest_multiplications(const struct dot_tree *tree) {
    label_set sets[MAX_LEAVES] = {0};
    struct pair pairs[MAX_LEAVES];

    for (int i = 0; i < tree->leaf_count; i++)
        sets[i] = labels_set(&tree->equation.inputs[i]);
    double total = einsum_choose_order(&tree->equation, sets, tree->leaf_count, pairs);

    for (int step = 0; step < tree->leaf_count - 1; step++) {
        label_set both = sets[pairs[step].kept] | sets[pairs[step].absorbed];
        label_set needed = labels_set(&tree->equation.output);

        sets[pairs[step].kept] = sets[pairs[step].absorbed] = 0;
        for (int i = 0; i < tree->leaf_count; i++)
            needed |= sets[i];

        sets[pairs[step].kept] = both & needed;
        if (count_labels(both & needed) > MAX_RANK)
            return tree->multiplications;
    }
    return total;
}

static struct request einsum_of(struct arena *arena, const struct dot_tree *tree) {
    struct text equation = {.arena = arena};

    for (int i = 0; i <= tree->leaf_count; i++) {
        const struct labels *labels =
            i < tree->leaf_count ? &tree->equation.inputs[i] : &tree->equation.output;
        text_add(&equation, i == 0 ? "" : i < tree->leaf_count ? "," : "->");
        text_append(&equation, (const char *)labels->items, (size_t)labels->count);
    }

    return (struct request){
        OP_EINSUM,
        tree->root->name,
        arena_copy(arena, tree->leaves, tree->leaf_count, sizeof(int)),
        tree->leaf_count,
        &tree->root->shape,
        {.equation = text_string(&equation), .precision = tree->root->attributes.precision},
    };
}

static void mark_inner(const struct dot_tree *tree, const struct instruction *dot,
                       struct decision *decisions, bool absorbed) {
    for (int side = 0; side < 2; side++) {
        int value = dot->operands[side];
        bool is_leaf = false;
        for (int i = 0; i < tree->leaf_count; i++)
            is_leaf |= tree->leaves[i] == value;

        for (const struct instruction *inner; !is_leaf; value = inner->operands[0]) {
            decisions[value] = (struct decision){.is_inner = true, .is_absorbed = absorbed};
            inner = program_at(tree->program, value);

            if (inner->op == OP_DOT) {
                mark_inner(tree, inner, decisions, absorbed);
                break;
            }
        }
    }
}

static void decide_order(struct rewrite *rewrite, struct dot_tree *tree, int value,
                         struct decision *decisions) {
    struct labels *output = &tree->equation.output;
    tree->root = program_at(rewrite->from, value);
    tree->label_count = tree->leaf_count = tree->dot_count = 0;
    tree->multiplications = 0;
    if (!is_plain_dot(tree, tree->root))
        return;

    for (output->count = 0; output->count < tree->root->shape.rank; output->count++)
        output->items[output->count] = new_label(tree, tree->root->shape.dims[output->count]);
    add_dot(tree, value, output);
    if (tree->dot_count == 1)
        return;

    double fewest = fewest_multiplications(tree);
    bool saves = fewest < worthwhile_share * tree->multiplications;
    mark_inner(tree, tree->root, decisions, saves && rewrite->options->reassociate);

    if (saves && rewrite->options->reassociate) {
        struct request einsum = einsum_of(rewrite->scratch, tree);
        decisions[value].einsum = arena_copy(rewrite->scratch, &einsum, 1, sizeof einsum);
        rewrite->statistics->counts[STAT_REORDERED]++;
    } else if (saves) {
        rewrite->statistics->flops_for_order += 2 * (tree->multiplications - fewest);
    }
}

static void emit_einsum(struct rewrite *rewrite, int value, struct request einsum) {
    int operands[MAX_LEAVES];
    for (int i = 0; i < einsum.operand_count; i++)
        operands[i] = rewrite->values[einsum.operands[i]];

    einsum.operands = operands;
    rewrite_replace(rewrite, value, emit(&rewrite->to, einsum));
}

dotrt_error *reassociate_dots(struct rewrite *rewrite) {
    int count = rewrite->from->instructions.count;
    struct decision *decisions = NEW_ARRAY(rewrite->scratch, struct decision, count);
    struct dot_tree *tree = NEW(rewrite->scratch, struct dot_tree);
    tree->program = rewrite->from;
    tree->uses = rewrite_count_uses(rewrite);

    for (int value = count - 1; value >= 0; value--) {
        if (!decisions[value].is_inner)
            decide_order(rewrite, tree, value, decisions);
    }
    if (rewrite->statistics->counts[STAT_REORDERED] == 0)
        return NULL;

    TRY(rewrite_begin(rewrite));
    for (int value = 0; value < count; value++) {
        if (decisions[value].einsum)
            emit_einsum(rewrite, value, *decisions[value].einsum);
        else if (!decisions[value].is_absorbed)
            rewrite_keep(rewrite, value);
    }
    return rewrite_finish(rewrite);
}
