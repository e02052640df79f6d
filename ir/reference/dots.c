/* Evaluates plain, scaled and ragged dots. */
#include "ir/reference/evaluator.h"

#include "ir/rules/dot.h"

struct factor {
    int value, scale; /* the scale is -1 if there is none */
    const dotrt_shape *shape;
    dotrt_type multiplied_as;
    dotrt_type scaled_as; /* the 16-bit type to which the scaled element is rounded, or 0 */
    int64_t index[MAX_RANK];
};

static dotrt_type type_multiplied(dotrt_type operand, dotrt_type result, enum algorithm algorithm) {
    bool rounds =
        type_kind(operand) == KIND_FLOAT && type_bits(operand) >= 16 && !type_is_exact(result);

    if (rounds && (algorithm == ALGORITHM_F16_F16 || algorithm == ALGORITHM_F16_F32))
        return DOTRT_F16;
    if (rounds && (algorithm == ALGORITHM_BF16_BF16 || algorithm == ALGORITHM_BF16_F32))
        return DOTRT_BF16;
    if (type_is_exact(result))
        return result;
    if (type_is_exact(operand))
        return DOTRT_F64;
    return type_kind(result) == KIND_COMPLEX ? operand : type_of_parts(operand);
}

/* Scales may be applied before or after the sum. With factors in this range, neither order leaves
 * f32's range. */
static bool is_moderate(struct estimate factor) {
    long double size = magnitude(factor.value);
    return size + factor.bound < 0x1p40L && (size == 0 || size > 0x1p-40L);
}

static struct estimate read_factor(struct reference *reference, const struct factor *factor) {
    struct estimate element = reference_operand(reference, factor->value, factor->index);
    if (factor->multiplied_as != factor->shape->type)
        element = convert_estimate(element, factor->shape->type, factor->multiplied_as);
    if (factor->scale < 0)
        return element;

    const dotrt_shape *scales = program_shape(reference->program, factor->scale);
    int64_t block[MAX_RANK] = {0};
    for (int d = 0; d < scales->rank; d++)
        block[d] = factor->index[d] / (factor->shape->dims[d] / scales->dims[d]);

    struct estimate scale = reference_operand(reference, factor->scale, block);
    if (!is_moderate(element) || !is_moderate(scale))
        return undecided();

    struct sum scaled = {0};
    add_product(&scaled, &element, &scale);

    struct estimate product = {scaled.total, scaled.carried};
    if (!factor->scaled_as)
        return product;
    return convert_estimate(convert_estimate(product, DOTRT_F64, DOTRT_F32), DOTRT_F32,
                            factor->scaled_as);
}

/* A scale that varies along the sum is part of the operand that an algorithm rounds to 16 bits. */
static dotrt_type type_scaled(const dotrt_program *program, const struct instruction *dot,
                              int side) {
    const dotrt_shape *scales = program_shape(program, dot->operands[2 + side]);
    struct int_list summed =
        side ? dot->attributes.rhs_contracting_dims : dot->attributes.lhs_contracting_dims;
    dotrt_type type = type_multiplied(DOTRT_F32, DOTRT_F32, dot->attributes.algorithm);

    for (int i = 0; type != DOTRT_F32 && scales->rank > 0 && i < summed.count; i++) {
        if (scales->dims[summed.items[i]] != 1)
            return type;
    }
    return 0;
}

static long double error_of_products(const struct reference *reference,
                                     const struct attributes *dot, const struct factor *factors,
                                     dotrt_type accumulator, int64_t terms) {
    /* Tensor cores keep about 13 bits of an fp8 accumulator. The accumulator is promoted to f32
     * every few steps, or never with fast accumulation. */
    if (type_is_fp8(factors[0].shape->type) && type_is_fp8(factors[1].shape->type))
        return 0x1p-9L + (dot_may_accumulate_fast(dot, reference->options) ? 0x1p-18L * terms : 0);
    if (type_of_parts(accumulator) != DOTRT_F32)
        return 0;

    switch (dot->algorithm) {
    case ALGORITHM_BF16_X3:
        return 0x1p-14L;
    case ALGORITHM_TF32_X3:
        return 0x1p-20L;
    case ALGORITHM_BF16_X6:
    case ALGORITHM_BF16_X9:
        return 0x1p-21L;
    default:
        if (dot_may_use_tf32(dot, reference->options))
            return type_kind(accumulator) == KIND_COMPLEX ? 0x1p-8L : 0x1p-9L;
        return factors[0].scale >= 0 ? 0x1p-21L : 0;
    }
}

static bool is_listed(const struct attributes *dot, int side, int d) {
    return int_list_find(side ? dot->rhs_batch_dims : dot->lhs_batch_dims, d) >= 0 ||
           int_list_find(side ? dot->rhs_contracting_dims : dot->lhs_contracting_dims, d) >= 0 ||
           (side && int_list_find(dot->rhs_group_dims, d) >= 0);
}

/* The result's dimensions are the batch dimensions, then the lhs's free dimensions, and then the
 * rhs's. */
static void place_factors(const struct attributes *dot, const int64_t *index,
                          struct factor *factors) {
    for (int i = 0; i < dot->lhs_batch_dims.count; i++, index++)
        factors[0].index[dot->lhs_batch_dims.items[i]] =
            factors[1].index[dot->rhs_batch_dims.items[i]] = *index;

    for (int side = 0; side < 2; side++) {
        for (int d = 0; d < factors[side].shape->rank; d++) {
            if (!is_listed(dot, side, d))
                factors[side].index[d] = *index++;
        }
    }
}

/* An iterator over the group sizes that apply to one element of the lhs. */
struct ragged_groups {
    struct reference *reference;
    int sizes;
    int64_t index[2 * MAX_RANK];
    int64_t *group; /* points to the last coordinate of `index` */
    int64_t count;
    long double start, end; /* the current group's range; NaN if undecided */
};

static void begin_groups(struct ragged_groups *groups, struct reference *reference,
                         const struct instruction *dot, const struct factor *lhs) {
    const struct attributes *numbers = &dot->attributes;
    const dotrt_shape *sizes = program_shape(reference->program, dot->operands[2]);
    int64_t ragged = numbers->lhs_ragged_dims.items[0];
    bool contracting = int_list_find(numbers->lhs_contracting_dims, ragged) >= 0;
    int rank = 0;

    *groups =
        (struct ragged_groups){reference, dot->operands[2], .count = sizes->dims[sizes->rank - 1]};
    for (int i = 0; i < numbers->lhs_batch_dims.count; i++)
        groups->index[rank++] = lhs->index[numbers->lhs_batch_dims.items[i]];
    for (int i = 0; contracting && i < numbers->lhs_contracting_dims.count; i++)
        groups->index[rank++] = lhs->index[numbers->lhs_contracting_dims.items[i]];
    for (int d = 0; !contracting && d < ragged; d++) {
        if (!is_listed(numbers, 0, d))
            groups->index[rank++] = lhs->index[d];
    }

    groups->group = &groups->index[sizes->rank - 1];
    *groups->group = -1;
}

static bool next_ragged_group(struct ragged_groups *groups) {
    if (++*groups->group == groups->count)
        return false;

    dotrt_type type = program_shape(groups->reference->program, groups->sizes)->type;
    struct estimate size = convert_estimate(
        reference_operand(groups->reference, groups->sizes, groups->index), type, DOTRT_F64);

    groups->start = groups->end;
    groups->end += is_undecided(size) ? NAN : fmaxl(size.value.real, 0);
    return true;
}

static void add_term(struct reference *reference, struct sum *sum, const struct factor *factors) {
    struct estimate a = read_factor(reference, &factors[0]);
    struct estimate b = read_factor(reference, &factors[1]);
    add_product(sum, &a, &b);
}

static bool next_term(const struct attributes *dot, struct factor *factors) {
    next_index(factors[0].index, factors[0].shape, dot->lhs_contracting_dims);
    return next_index(factors[1].index, factors[1].shape, dot->rhs_contracting_dims);
}

static void add_all_terms(struct reference *reference, const struct instruction *dot,
                          struct factor *factors, struct sum *sum) {
    do
        add_term(reference, sum, factors);
    while (next_term(&dot->attributes, factors));
}

/* A row is multiplied by the rhs matrix of its group. A row beyond all groups gives zero. */
static void add_terms_of_row(struct reference *reference, const struct instruction *dot,
                             struct factor *factors, struct sum *sum) {
    long double row = (long double)factors[0].index[dot->attributes.lhs_ragged_dims.items[0]];
    struct ragged_groups groups;
    begin_groups(&groups, reference, dot, &factors[0]);

    while (next_ragged_group(&groups)) {
        if (row < groups.end) {
            factors[1].index[dot->attributes.rhs_group_dims.items[0]] = *groups.group;
            add_all_terms(reference, dot, factors, sum);
            return;
        }
    }
    sum->carried = isnan(groups.end) ? INFINITY : 0;
}

/* Adds only the terms within one group. The group's range can change whenever the ragged index
 * starts over. */
static void add_terms_of_group(struct reference *reference, const struct instruction *dot,
                               struct factor *factors, int64_t group, struct sum *sum) {
    const int64_t *place = &factors[0].index[dot->attributes.lhs_ragged_dims.items[0]];
    struct ragged_groups groups = {0};

    do {
        if (*place == 0) {
            begin_groups(&groups, reference, dot, &factors[0]);
            while (*groups.group < group)
                next_ragged_group(&groups);
        }

        if (isnan(groups.end))
            sum->carried = INFINITY;
        else if ((long double)*place >= groups.start && (long double)*place < groups.end)
            add_term(reference, sum, factors);
    } while (next_term(&dot->attributes, factors));
}

struct estimate compute_dot(struct reference *reference, const struct instruction *instruction,
                            const int64_t *index) {
    const struct attributes *dot = &instruction->attributes;
    dotrt_type type = instruction->shape.type;
    bool doubles = type_of_parts(type) == DOTRT_F64 || dot->algorithm == ALGORITHM_F64;
    struct factor factors[2] = {0};

    for (int side = 0; side < 2; side++) {
        factors[side].value = instruction->operands[side];
        factors[side].scale =
            instruction->op == OP_SCALED_DOT ? instruction->operands[2 + side] : -1;
        factors[side].shape = program_shape(reference->program, factors[side].value);
        factors[side].multiplied_as =
            type_multiplied(factors[side].shape->type, type, dot->algorithm);
        if (factors[side].scale >= 0)
            factors[side].scaled_as = type_scaled(reference->program, instruction, side);
        doubles |= type_of_parts(factors[side].shape->type) == DOTRT_F64 &&
                   type_bits(factors[side].multiplied_as) > 16;
    }

    bool by_group = dot->lhs_ragged_dims.count > 0 &&
                    int_list_find(dot->lhs_contracting_dims, dot->lhs_ragged_dims.items[0]) >= 0;
    struct sum sum = {0};
    place_factors(dot, index + by_group, factors);

    if (shape_elements(factors[0].shape) == 0)
        return (struct estimate){.value = scalar_convert(sum.total, DOTRT_F64, type)};
    if (by_group)
        add_terms_of_group(reference, instruction, factors, index[0], &sum);
    else if (dot->rhs_group_dims.count > 0)
        add_terms_of_row(reference, instruction, factors, &sum);
    else
        add_all_terms(reference, instruction, factors, &sum);

    dotrt_type accumulator = type_kind(type) == KIND_COMPLEX ? doubles ? DOTRT_C128 : DOTRT_C64
                             : doubles                       ? DOTRT_F64
                                                             : DOTRT_F32;

    /* The program rounds each weight once, and the kernel does so at another scale. */
    dotrt_type narrow = factors[0].multiplied_as;
    if (reference->in_attention && type_bits(narrow) == 16 &&
        reference->in_attention[factors[0].value] && reference->in_attention[factors[1].value])
        sum.carried +=
            2 * type_roundoff(narrow) * sum.magnitudes + type_smallest(narrow) * sum.factors;

    struct estimate product =
        finish_sum(reference, &sum, accumulator,
                   error_of_products(reference, dot, factors, accumulator, sum.terms), type);

    /* No library adds fewer than 8 terms at a time to the accumulator, which bounds how often an
     * addend is rounded. */
    product.addend_error = type_roundoff(accumulator) * (double)sum.terms / 8;
    return product;
}
