/* The softmax-gradients pass. Automatic differentiation of an attention keeps the weights P for the
 * backward pass, and sums dP * P over the keys. This pass writes that backward pass as flash
 * attention does, so that `attention` and `recompute` can fuse it:
 *
 * - Since dP = dO V^T and O = P V, the sum over the keys equals that of dO * O over the head.
 * - Each dot of the backward pass gets its own copy of the scores, computed again from Q and K and
 *   from the rows' statistics.
 * - The gradient of keys that several heads share is summed over those heads after its dot, so that
 *   the dot's k has one stride, as TMA needs.
 * - A dot of f32 gradients with widened bf16 values, if it may use TF32, takes those values as
 *   bf16. The attention kernels then multiply the gradients in two bf16 parts.
 * - Divisions by a row's sum become products with its reciprocal, which the forward pass stores.
 * - A finite mask is made to give exact zeros, so that the kernels can skip what it hides. */
#include "ir/passes/axis_labels.h"
#include "ir/passes/passes.h"
#include "ir/passes/single_contraction.h"

#include <math.h>
#include <string.h>

enum {
    MAX_FACTORS = 4,
    MAX_COPIED = 256, /* operations between a dot of scores and a dot that reads them */
    LARGEST_HEAD = 256,
    HIGHEST_FILL = -1000, /* exp of half of this is zero in f32 */
    HEAD = MAX_RANK,      /* the label of a value's width */
};

/* ---- Products of scores and row factors ------------------------------------------------------ */

struct factor {
    struct labelled source;
    bool divides;
};

/* `exp` and `dot` vary along the keys, and have the value -1 if the product lacks them. */
struct factors {
    struct labelled exp, dot;
    struct factor of_rows[MAX_FACTORS];
    int count;
};

static bool collect(const dotrt_program *program, struct factor factor, int key, int depth,
                    struct factors *factors) {
    struct labelled source = skip_views(program, factor.source);
    const struct instruction *instruction = program_at(program, source.value);

    if (find_label(&source, key) < 0) {
        if (factors->count == MAX_FACTORS)
            return false;
        factors->of_rows[factors->count++] = (struct factor){source, factor.divides};
        return true;
    }

    if (factor.divides || count_labels(&source) < count_labels(&factor.source))
        return false;
    if (instruction->op == OP_EXP || instruction->op == OP_DOT) {
        struct labelled *own = instruction->op == OP_EXP ? &factors->exp : &factors->dot;
        bool is_first = own->value < 0;

        *own = source;
        return is_first;
    }

    bool is_product = instruction->op == OP_MULTIPLY || instruction->op == OP_DIVIDE;
    for (int side = 0; is_product && side < 2; side++) {
        source.value = instruction->operands[side];
        is_product = depth < MAX_FACTORS &&
                     collect(program, (struct factor){source, side && instruction->op == OP_DIVIDE},
                             key, depth + 1, factors);
    }
    return is_product;
}

/* Returns false unless the value is a product of an exp, perhaps a dot, and row factors. */
static bool factorise(const dotrt_program *program, struct labelled product, int key,
                      struct factors *factors) {
    *factors = (struct factors){.exp.value = -1, .dot.value = -1};
    return collect(program, (struct factor){product}, key, 0, factors) && factors->exp.value >= 0;
}

/* ---- The sum of dP * P ----------------------------------------------------------------------- */

/* The labels number the dimensions of the sum's operand. In O and dO, the head has that of the
 * keys. */
struct row_sum {
    struct factors terms, weights;
    struct labelled output, cotangent;
    int key;
    symint head;
};

/* Returns the one label of the dimensions, or NO_LABEL. */
static int sole_label(const struct labelled *labelled, struct int_list dimensions) {
    int found = NO_LABEL;

    for (int i = 0; i < dimensions.count; i++) {
        int label = labelled->labels[dimensions.items[i]];
        if (label != NO_LABEL && found != NO_LABEL)
            return NO_LABEL;
        found = label != NO_LABEL ? label : found;
    }
    return found;
}

static void relabel(struct labelled *labelled, int old, int label) {
    if (find_label(labelled, old) >= 0)
        labelled->labels[find_label(labelled, old)] = label;
}

/* The rewrite undoes the division, which takes a divisor that is not zero. */
static bool is_softmax(const dotrt_program *program, const struct factors *weights) {
    if (weights->dot.value >= 0 || weights->count != 1 || !weights->of_rows[0].divides)
        return false;

    const struct instruction *sum = program_at(program, weights->of_rows[0].source.value);
    return sum->op == OP_REDUCE && sum->attributes.reducer == REDUCER_ADD &&
           skip_views(program, label_dimensions(program, sum->operands[0])).value ==
               weights->exp.value;
}

/* Labels O, given the labels that the exp has in the sum. */
static bool label_output(const dotrt_program *program, int pv, int side, struct row_sum *sum) {
    struct labelled own = label_dimensions(program, pv);
    struct factors weights;
    if (!factorise(program, label_dot_operand(program, &own, side, HEAD), HEAD, &weights) ||
        weights.exp.value != sum->terms.exp.value)
        return false;

    sum->output = own;
    for (int d = 0; d < MAX_RANK; d++) {
        int place = find_label(&weights.exp, d);
        if (own.labels[d] != NO_LABEL)
            sum->output.labels[d] = place >= 0 ? sum->terms.exp.labels[place] : HEAD;
    }

    return find_label(&sum->output, sum->key) < 0 &&
           count_labels(&sum->output) == count_labels(&sum->terms.exp) &&
           factorise(program, label_dot_operand(program, &sum->output, side, sum->key), sum->key,
                     &sum->weights) &&
           is_softmax(program, &sum->weights);
}

/* True if dP and O come from the same V. */
static bool match_values(const dotrt_program *program, int pv, struct row_sum *sum) {
    struct labelled sides[2];
    for (int side = 0; side < 2; side++)
        sides[side] = label_dot_operand(program, &sum->terms.dot, side, HEAD);

    int keyed = find_label(&sides[1], sum->key) >= 0, head = find_label(&sides[keyed], HEAD);
    int side = label_output(program, pv, 0, sum) ? 0 : label_output(program, pv, 1, sum) ? 1 : -1;
    if (side < 0 || head < 0 || find_label(&sides[!keyed], sum->key) >= 0)
        return false;

    struct labelled theirs = skip_views(program, sides[keyed]);
    struct labelled ours =
        skip_views(program, label_dot_operand(program, &sum->output, !side, sum->key));

    sum->head = instruction_dim(program_at(program, sides[keyed].value), head);
    sum->cotangent = sides[!keyed];
    relabel(&sum->cotangent, HEAD, sum->key);
    relabel(&sum->output, HEAD, sum->key);
    return memcmp(&ours, &theirs, sizeof ours) == 0 && sym_highest(sum->head) <= LARGEST_HEAD;
}

static bool match_sum(const dotrt_program *program, int value, int pv, struct row_sum *sum) {
    const struct instruction *reduce = program_at(program, value);
    const struct instruction *start = program_at(program, reduce->operands[1]);
    struct labelled terms = label_dimensions(program, reduce->operands[0]);

    sum->key = sole_label(&terms, reduce->attributes.dimensions);
    return reduce->attributes.reducer == REDUCER_ADD && start->op == OP_CONSTANT &&
           element_load(start->shape.type, start->attributes.literal, 0).real == 0 &&
           sum->key != NO_LABEL && factorise(program, terms, sum->key, &sum->terms) &&
           sum->terms.dot.value >= 0 && match_values(program, pv, sum);
}

static int emit_factor(struct rewrite *rewrite, struct labelled factor,
                       const struct sym_dims *dims) {
    factor.value = emit_convert(&rewrite->to, rewrite->values[factor.value], DOTRT_F32);
    return emit_by_labels(&rewrite->to, factor, dims);
}

static int emit_row_sum(struct rewrite *rewrite, int value, const struct row_sum *sum) {
    const struct instruction *reduce = program_at(rewrite->from, value);
    struct sym_dims dims = program_dims(rewrite->from, reduce->operands[0]);
    struct emitter *to = &rewrite->to;

    dims.at[sum->key] = sum->head;
    int terms = emit_factor(rewrite, sum->weights.of_rows[0].source, &dims);
    for (const struct factor *own = sum->terms.of_rows; own < sum->terms.of_rows + sum->terms.count;
         own++)
        terms = emit_binary(to, own->divides ? OP_DIVIDE : OP_MULTIPLY, terms,
                            emit_factor(rewrite, own->source, &dims));

    terms = emit_binary(to, OP_MULTIPLY, terms, emit_factor(rewrite, sum->output, &dims));
    terms = emit_binary(to, OP_MULTIPLY, terms, emit_factor(rewrite, sum->cotangent, &dims));
    return emit_convert(to, emit_sum(to, terms, reduce->attributes.dimensions), reduce->shape.type);
}

/* ---- Which values are scores ----------------------------------------------------------------- */

struct softmax_uses {
    int pv, sum;    /* the first dot that reads the weights, and the sum of dP * P; 0 for none */
    int reductions; /* of values that follow the exp */
    bool must_stay; /* something else needs such a value in memory */
    struct row_sum matched;
    int has_hidden_row, reciprocal; /* in the new program, once they are emitted */
};

/* Scores are the result of a dot like Q K^T, or an elementwise function of other scores. */
struct scores {
    int operations;               /* since those dots, counted as a tree; 0 for other values */
    struct softmax_uses *softmax; /* of the exp that they follow, or NULL */
};

static bool is_half(dotrt_type type) {
    return type == DOTRT_F16 || type == DOTRT_BF16;
}

/* `recompute` needs a batch. */
static bool is_batched_dot(const struct instruction *dot) {
    int64_t batch = 1;
    for (int d = 0; dot->op == OP_DOT && d < dot->attributes.lhs_batch_dims.count; d++)
        batch *= dot->shape.dims[d];
    return batch > 1;
}

/* The attention kernels multiply 16-bit operands. */
static bool suits_attention(const dotrt_program *program, const struct instruction *dot) {
    int algorithm = dot->attributes.algorithm;

    return is_batched_dot(dot) &&
           (algorithm == ALGORITHM_BF16_F32 || algorithm == ALGORITHM_F16_F32 ||
            (algorithm == ALGORITHM_UNSET &&
             is_half(program_shape(program, dot->operands[0])->type) &&
             is_half(program_shape(program, dot->operands[1])->type)));
}

/* The gradients of f32 scores are f32, so JAX widens Q and K for their dots. Returns the side that
 * is widened from bf16 in such a dot, or -1. */
static int widened_side(const struct rewrite *rewrite, const struct instruction *dot) {
    const dotrt_program *program = rewrite->from;
    if (!rewrite->options->allow_tf32 || !is_batched_dot(dot) || dot->shape.type != DOTRT_F32 ||
        dot->attributes.algorithm != ALGORITHM_UNSET ||
        dot->attributes.precision != PRECISION_DEFAULT)
        return -1;

    for (int side = 0; side < 2; side++) {
        const struct instruction *own = program_at(program, dot->operands[side]);
        const dotrt_shape *other = program_shape(program, dot->operands[!side]);

        if (own->op == OP_CONVERT && own->shape.type == DOTRT_F32 && other->type == DOTRT_F32 &&
            program_shape(program, own->operands[0])->type == DOTRT_BF16 &&
            shape_elements(&own->shape) < shape_elements(other))
            return side;
    }
    return -1;
}

static bool computes_scores(const dotrt_program *program, const struct instruction *dot) {
    int64_t elements = shape_elements(&dot->shape);
    return suits_attention(program, dot) &&
           elements > shape_elements(program_shape(program, dot->operands[0])) &&
           elements > shape_elements(program_shape(program, dot->operands[1]));
}

static bool passes_scores(const struct instruction *instruction) {
    return op_is_elementwise(instruction->op) || instruction->op == OP_TRANSPOSE ||
           instruction->op == OP_RESHAPE || instruction->op == OP_BROADCAST;
}

static void note_reader(const struct rewrite *rewrite, int value, struct softmax_uses *softmax) {
    const dotrt_program *program = rewrite->from;
    const struct instruction *reader = program_at(program, value);

    if (suits_attention(program, reader) && softmax->pv == 0)
        softmax->pv = value;
    else if (reader->op == OP_REDUCE && softmax->pv > 0 && softmax->sum == 0 &&
             match_sum(program, value, softmax->pv, &softmax->matched))
        softmax->sum = value;
    else if (!suits_attention(program, reader) && widened_side(rewrite, reader) < 0)
        softmax->must_stay |= reader->op != OP_REDUCE || ++softmax->reductions > 1;
}

static struct scores find_scores(const struct rewrite *rewrite, const struct scores *all,
                                 int value) {
    const struct instruction *instruction = program_at(rewrite->from, value);
    struct scores own = {0};

    for (int i = 0; i < instruction->operand_count; i++) {
        struct scores operand = all[instruction->operands[i]];

        if (passes_scores(instruction) && operand.operations > 0 &&
            own.operations + operand.operations < MAX_COPIED &&
            !(own.softmax && operand.softmax && own.softmax != operand.softmax)) {
            own.operations = (int)max64(1, own.operations) + operand.operations;
            own.softmax = own.softmax ? own.softmax : operand.softmax;
        } else if (operand.softmax) {
            note_reader(rewrite, value, operand.softmax);
        }
    }

    if (instruction->op == OP_EXP && own.operations > 0 && !own.softmax)
        own.softmax = NEW(rewrite->scratch, struct softmax_uses);
    own.operations += computes_scores(rewrite->from, instruction);
    return own;
}

static bool is_rewritten(const struct softmax_uses *softmax) {
    return softmax && softmax->sum > 0 && !softmax->must_stay;
}

/* ---- Finite masks ---------------------------------------------------------------------------- */

/* exp(select(keeps, scores, fill) - maximum), labelled by the dimensions of the exp. */
struct finite_mask {
    struct labelled keeps;
    int maximum;
    double fill;
};

static bool match_mask(const dotrt_program *program, int exp, struct finite_mask *mask) {
    struct labelled own = label_dimensions(program, program_at(program, exp)->operands[0]);
    struct labelled logits = skip_views(program, own), maximum = logits;
    const struct instruction *difference = program_at(program, logits.value);
    if (difference->op != OP_SUBTRACT)
        return false;

    logits.value = difference->operands[0];
    maximum.value = difference->operands[1];
    mask->keeps = skip_views(program, logits);
    mask->maximum = skip_views(program, maximum).value;

    const struct instruction *select = program_at(program, mask->keeps.value);
    if (select->op != OP_SELECT || program_shape(program, select->operands[0])->rank == 0)
        return false;

    const struct instruction *fill = program_at(
        program, skip_views(program, label_dimensions(program, select->operands[2])).value);
    if (fill->op != OP_CONSTANT || shape_elements(&fill->shape) != 1)
        return false;

    mask->keeps.value = select->operands[0];
    mask->fill = element_load(fill->shape.type, fill->attributes.literal, 0).real;
    return mask->fill <= HIGHEST_FILL && isfinite(mask->fill);
}

/* Emits a scalar that is true unless the maximum of every row is far above the fill. */
static int emit_has_hidden_row(struct rewrite *rewrite, const struct finite_mask *mask) {
    struct emitter *to = &rewrite->to;
    int maxima = rewrite->values[mask->maximum];
    int sides[] = {maxima, emit_splat_like(to, maxima, mask->fill / 2)};
    int is_seen = emit(to, (struct request){OP_COMPARE, .operands = sides, .operand_count = 2,
                                            .attributes.direction = DIRECTION_GT});

    int64_t all[MAX_RANK];
    for (int d = 0; d < MAX_RANK; d++)
        all[d] = d;
    return emit_reduce(to, REDUCER_OR, emit_unary(to, OP_NOT, is_seen),
                       (struct int_list){all, program_shape(rewrite->from, mask->maximum)->rank});
}

/* A masked weight is zero, except in a row whose keys are all masked. Programs seldom have such a
 * row, so one flag for all rows says whether the mask may zero the weights. */
static int emit_masked_power(struct rewrite *rewrite, int exp, int copy,
                             struct softmax_uses *softmax) {
    struct sym_dims dims = program_dims(rewrite->from, exp);
    struct emitter *to = &rewrite->to;
    struct finite_mask mask;
    if (!match_mask(rewrite->from, exp, &mask))
        return copy;

    if (softmax->has_hidden_row == 0)
        softmax->has_hidden_row = emit_has_hidden_row(rewrite, &mask);
    mask.keeps.value = rewrite->values[mask.keeps.value];

    int keeps = emit_binary(to, OP_OR, emit_by_labels(to, mask.keeps, &dims),
                            emit_broadcast(to, softmax->has_hidden_row, &dims, NULL));
    return emit_select(to, keeps, copy, emit_splat_like(to, copy, 0));
}

/* ---- The rewrite ----------------------------------------------------------------------------- */

/* Returns the rewritten softmax whose rows have this sum, or NULL. */
static struct softmax_uses *normalised_by(const dotrt_program *program, const struct scores *all,
                                          int sum) {
    const struct instruction *reduce = program_at(program, sum);
    struct softmax_uses *softmax =
        reduce->op == OP_REDUCE ? all[reduce->operands[0]].softmax : NULL;

    return softmax && is_rewritten(softmax) &&
                   softmax->matched.weights.of_rows[0].source.value == sum
               ? softmax
               : NULL;
}

/* Emits the instruction with these operands. A kernel that divided by the sums would invert one for
 * every few scores. Only the forward pass may compute their reciprocals, since `fuse` puts those
 * into their first reader, which must have whole rows. */
static int emit_operation(struct rewrite *rewrite, const struct scores *all, int value,
                          const int *operands) {
    const dotrt_program *program = rewrite->from;
    const struct instruction *own = program_at(program, value);
    struct emitter *to = &rewrite->to;
    if (own->op != OP_DIVIDE || own->shape.type != DOTRT_F32 || all[value].operations == 0)
        return emit(to, request_like(own, operands));

    struct labelled sum = skip_views(program, label_dimensions(program, own->operands[1]));
    struct softmax_uses *softmax = normalised_by(program, all, sum.value);
    if (!softmax || program_shape(program, sum.value)->type != DOTRT_F32 ||
        (softmax->reciprocal == 0 && (value > softmax->pv || all[value].softmax != softmax)))
        return emit(to, request_like(own, operands));

    sum.value = rewrite->values[sum.value];
    if (softmax->reciprocal == 0)
        softmax->reciprocal =
            emit_binary(to, OP_DIVIDE, emit_splat_like(to, sum.value, 1), sum.value);

    struct sym_dims dims = program_dims(program, value);
    sum.value = softmax->reciprocal;
    int factors[] = {operands[0], emit_by_labels(to, sum, &dims)};
    return emit(to, (struct request){OP_MULTIPLY, own->name, factors, 2});
}

struct copies {
    struct {
        int original, copy;
    } items[MAX_COPIED];
    int count;
};

static int emit_copy(struct rewrite *rewrite, const struct scores *all, int value,
                     struct copies *copies) {
    const struct instruction *instruction = program_at(rewrite->from, value);
    if (all[value].operations == 0)
        return rewrite->values[value];

    for (int i = 0; i < copies->count; i++) {
        if (copies->items[i].original == value)
            return copies->items[i].copy;
    }

    int *operands = NEW_ARRAY(rewrite->scratch, int, instruction->operand_count);
    for (int i = 0; i < instruction->operand_count; i++)
        operands[i] = instruction->op == OP_DOT
                          ? rewrite->values[instruction->operands[i]]
                          : emit_copy(rewrite, all, instruction->operands[i], copies);

    int copy = emit_operation(rewrite, all, value, operands);
    if (instruction->op == OP_EXP && all[value].softmax && !all[instruction->operands[0]].softmax &&
        type_bits(instruction->shape.type) <= 32)
        copy = emit_masked_power(rewrite, value, copy, all[value].softmax);

    copies->items[copies->count].original = value;
    return copies->items[copies->count++].copy = copy;
}

static int emit_value(struct rewrite *rewrite, const struct scores *all, int value) {
    const struct instruction *instruction = program_at(rewrite->from, value);
    int *operands = NEW_ARRAY(rewrite->scratch, int, instruction->operand_count);
    bool is_gradient = false;

    for (int i = 0; i < instruction->operand_count; i++) {
        int operand = instruction->operands[i];
        const struct softmax_uses *softmax = all[operand].softmax;
        bool copies = is_rewritten(softmax) && instruction->op == OP_DOT && softmax->pv != value;

        if (is_rewritten(softmax) && softmax->sum == value)
            return emit_row_sum(rewrite, value, &softmax->matched);
        operands[i] = copies ? emit_copy(rewrite, all, operand, &(struct copies){0})
                             : rewrite->values[operand];
        is_gradient |= copies;
    }

    int widened = is_gradient ? widened_side(rewrite, instruction) : -1;
    if (widened >= 0)
        operands[widened] =
            rewrite->values[program_at(rewrite->from, instruction->operands[widened])->operands[0]];

    return is_gradient && type_bits(instruction->shape.type) <= 32
               ? emit_single_contraction(&rewrite->to, request_like(instruction, operands))
               : emit_operation(rewrite, all, value, operands);
}

dotrt_error *rewrite_softmax_gradients(struct rewrite *rewrite) {
    const dotrt_program *program = rewrite->from;
    int count = program->instructions.count;
    int *found = &rewrite->statistics->counts[STAT_SOFTMAX_GRADIENT];
    if (!rewrite->fuses_attention)
        return NULL;

    struct scores *all = NEW_ARRAY(rewrite->scratch, struct scores, count);
    for (int value = 0; value < count; value++)
        all[value] = find_scores(rewrite, all, value);

    FOR_EACH(const struct port *, result, program->ports[DOTRT_RESULTS]) {
        if (all[result->value].softmax)
            all[result->value].softmax->must_stay = true;
    }

    for (int value = 0; value < count; value++)
        *found += program_at(program, value)->op == OP_EXP && is_rewritten(all[value].softmax);
    if (*found == 0)
        return NULL;

    TRY(rewrite_begin(rewrite));
    for (int value = 0; value < count; value++) {
        rewrite->to.name = program_at(program, value)->name;
        rewrite_replace(rewrite, value, emit_value(rewrite, all, value));
    }
    return rewrite_finish(rewrite);
}
