/* A tree of dots whose inner products have no other reader is one einsum, which has no order to
 * keep. */
#include "ir/passes/passes.h"

#include "base/text.h"
#include "ir/expand/einsum.h"
#include "ir/rules/dot.h"

enum {
    MAX_LEAVES = 8
};

static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/* A new order has to be clearly better, since it changes the rounding. */
static const double worthwhile_share = 0.9;

struct chain {
    const dotrt_program *program;
    const int *uses;
    const struct instruction *root;
    struct equation equation;
    int label_count;

    int leaves[MAX_LEAVES];
    int leaf_count, dot_count;
    double multiplications; /* in the order given */
};

/* What becomes of an instruction. */
struct verdict {
    bool is_inner;                /* of a later instruction's chain */
    bool is_absorbed;             /* by that chain's einsum */
    const struct request *einsum; /* that replaces it, if any */
};

static double volume(const struct chain *chain, label_set set) {
    double product = 1;
    for (int i = 0; i < chain->label_count; i++)
        product *=
            label_set_has(set, letters[i]) ? (double)chain->equation.sizes[(int)letters[i]] : 1;
    return product;
}

static unsigned char new_label(struct chain *chain, int64_t size) {
    unsigned char label = (unsigned char)letters[chain->label_count++];
    chain->equation.sizes[label] = size;
    return label;
}

/* In one type throughout, so that no order narrows a value which the given one keeps wide. */
static bool is_plain_dot(const struct chain *chain, const struct instruction *dot) {
    dotrt_type type = chain->root->shape.type;

    return dot->op == OP_DOT && !dot->attributes.pinned_algorithm && dot->shape.type == type &&
           type != DOTRT_PRED && !type_is_fp8(type) &&
           program_shape(chain->program, dot->operands[0])->type == type &&
           program_shape(chain->program, dot->operands[1])->type == type &&
           dot->attributes.algorithm == ALGORITHM_UNSET &&
           dot->attributes.precision == chain->root->attributes.precision;
}

static bool can_absorb(const struct chain *chain, int value) {
    const struct instruction *instruction = program_at(chain->program, value);
    while (chain->uses[value] == 1 && instruction->op == OP_TRANSPOSE)
        instruction = program_at(chain->program, value = instruction->operands[0]);

    return chain->uses[value] == 1 && is_plain_dot(chain, instruction) &&
           chain->dot_count + 1 < MAX_LEAVES &&
           chain->label_count + instruction->attributes.lhs_contracting_dims.count <
               (int)sizeof letters;
}

static void add_dot(struct chain *chain, int value, const struct labels *labels);

static void add_operand(struct chain *chain, int value, struct labels labels) {
    if (!can_absorb(chain, value)) {
        chain->equation.inputs[chain->leaf_count] = labels;
        chain->leaves[chain->leaf_count++] = value;
        return;
    }

    for (const struct instruction *turn; (turn = program_at(chain->program, value))->op != OP_DOT;
         value = turn->operands[0]) {
        struct labels turned = labels;
        for (int d = 0; d < labels.count; d++)
            labels.items[turn->attributes.dimensions.items[d]] = turned.items[d];
    }
    add_dot(chain, value, &labels);
}

static void add_dot(struct chain *chain, int value, const struct labels *labels) {
    const struct instruction *dot = program_at(chain->program, value);
    const struct attributes *numbers = &dot->attributes;
    const dotrt_shape *lhs = program_shape(chain->program, dot->operands[0]);
    struct labels sides[] = {{.count = lhs->rank},
                             {.count = program_shape(chain->program, dot->operands[1])->rank}};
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
            new_label(chain, lhs->dims[d]);
    }

    chain->dot_count++;
    chain->multiplications += volume(chain, labels_set(&sides[0]) | labels_set(&sides[1]));
    add_operand(chain, dot->operands[0], sides[0]);
    add_operand(chain, dot->operands[1], sides[1]);
}

static int count_labels(label_set set) {
    return __builtin_popcountll((uint64_t)set) + __builtin_popcountll((uint64_t)(set >> 64));
}

/* In the einsum's order; or in the given one, if the einsum would exceed the limit on rank. */
static double fewest_multiplications(const struct chain *chain) {
    label_set sets[MAX_LEAVES] = {0};
    struct pair pairs[MAX_LEAVES];
    double total = 0;

    for (int i = 0; i < chain->leaf_count; i++)
        sets[i] = labels_set(&chain->equation.inputs[i]);
    einsum_choose_order(&chain->equation, sets, chain->leaf_count, pairs);

    for (int step = 0; step < chain->leaf_count - 1; step++) {
        label_set both = sets[pairs[step].kept] | sets[pairs[step].absorbed];
        label_set needed = labels_set(&chain->equation.output);

        sets[pairs[step].kept] = sets[pairs[step].absorbed] = 0;
        for (int i = 0; i < chain->leaf_count; i++)
            needed |= sets[i];

        sets[pairs[step].kept] = both & needed;
        total += volume(chain, both);
        if (count_labels(both & needed) > MAX_RANK)
            return chain->multiplications;
    }
    return total;
}

static struct request einsum_of(struct arena *arena, const struct chain *chain) {
    struct text equation = {.arena = arena};

    for (int i = 0; i <= chain->leaf_count; i++) {
        const struct labels *labels =
            i < chain->leaf_count ? &chain->equation.inputs[i] : &chain->equation.output;
        text_add(&equation, i == 0 ? "" : i < chain->leaf_count ? "," : "->");
        text_append(&equation, (const char *)labels->items, (size_t)labels->count);
    }

    return (struct request){
        OP_EINSUM,
        chain->root->name,
        arena_copy(arena, chain->leaves, chain->leaf_count, sizeof(int)),
        chain->leaf_count,
        &chain->root->shape,
        {.equation = text_string(&equation), .precision = chain->root->attributes.precision},
    };
}

static void mark_inner(const struct chain *chain, const struct instruction *dot,
                       struct verdict *verdicts, bool absorbed) {
    for (int side = 0; side < 2; side++) {
        int value = dot->operands[side];
        bool is_leaf = false;
        for (int i = 0; i < chain->leaf_count; i++)
            is_leaf |= chain->leaves[i] == value;

        for (const struct instruction *inner; !is_leaf; value = inner->operands[0]) {
            verdicts[value] = (struct verdict){.is_inner = true, .is_absorbed = absorbed};
            inner = program_at(chain->program, value);

            if (inner->op == OP_DOT) {
                mark_inner(chain, inner, verdicts, absorbed);
                break;
            }
        }
    }
}

static void judge(struct rewrite *rewrite, struct chain *chain, int value,
                  struct verdict *verdicts) {
    struct labels *output = &chain->equation.output;
    chain->root = program_at(rewrite->from, value);
    chain->label_count = chain->leaf_count = chain->dot_count = 0;
    chain->multiplications = 0;
    if (!is_plain_dot(chain, chain->root))
        return;

    for (output->count = 0; output->count < chain->root->shape.rank; output->count++)
        output->items[output->count] = new_label(chain, chain->root->shape.dims[output->count]);
    add_dot(chain, value, output);
    if (chain->dot_count == 1)
        return;

    double fewest = fewest_multiplications(chain);
    bool saves = fewest < worthwhile_share * chain->multiplications;
    mark_inner(chain, chain->root, verdicts, saves && rewrite->options->reassociate);

    if (saves && rewrite->options->reassociate) {
        struct request einsum = einsum_of(rewrite->scratch, chain);
        verdicts[value].einsum = arena_copy(rewrite->scratch, &einsum, 1, sizeof einsum);
        rewrite->statistics->counts[STAT_REORDERED]++;
    } else if (saves) {
        rewrite->statistics->flops_for_order += 2 * (chain->multiplications - fewest);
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
    struct verdict *verdicts = NEW_ARRAY(rewrite->scratch, struct verdict, count);
    struct chain *chain = NEW(rewrite->scratch, struct chain);
    chain->program = rewrite->from;
    chain->uses = rewrite_count_uses(rewrite);

    for (int value = count - 1; value >= 0; value--) {
        if (!verdicts[value].is_inner)
            judge(rewrite, chain, value, verdicts);
    }
    if (rewrite->statistics->counts[STAT_REORDERED] == 0)
        return NULL;

    TRY(rewrite_begin(rewrite));
    for (int value = 0; value < count; value++) {
        if (verdicts[value].einsum)
            emit_einsum(rewrite, value, *verdicts[value].einsum);
        else if (!verdicts[value].is_absorbed)
            rewrite_keep(rewrite, value);
    }
    return rewrite_finish(rewrite);
}
