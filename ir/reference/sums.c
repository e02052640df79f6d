/* Dots, solves and reductions. A floating sum of n terms may be taken in any order, so it may be
 * off by n roundings of the sum of their magnitudes. */
#include "ir/reference/parts.h"

#include <string.h>

/* Blocked solvers invert their diagonal blocks, which is a little less stable than substitution. */
enum {
    SOLVE_ERROR = 8
};

struct sum {
    struct scalar total;
    long double magnitudes; /* of the terms */
    long double carried;    /* from the bounds of their factors */
    long double factors;    /* the sum of the factors' magnitudes, which bounds their underflow */
    int64_t terms;
};

static void add_product(struct sum *sum, const struct estimate *a, const struct estimate *b) {
    long double size_a = magnitude(a->value), size_b = magnitude(b->value);

    if (a->value.imag == 0 && b->value.imag == 0) {
        sum->total.real += a->value.real * b->value.real;
    } else {
        sum->total.real += a->value.real * b->value.real - a->value.imag * b->value.imag;
        sum->total.imag += a->value.real * b->value.imag + a->value.imag * b->value.real;
    }

    if (isfinite(size_a + size_b)) {
        sum->magnitudes += size_a * size_b;
        sum->factors += size_a + size_b;
        if (a->bound > 0 || b->bound > 0)
            sum->carried += a->bound * (size_b + b->bound) + b->bound * size_a;
    } else if ((a->bound > 0 && a->bound >= size_a) || (b->bound > 0 && b->bound >= size_b)) {
        sum->carried = INFINITY; /* an infinity times what may be zero */
    }

    sum->total.integer += a->value.integer * b->value.integer;
    sum->terms++;
}

/* `product_error` is the relative error of each product, beyond the accumulator's rounding. */
static struct estimate finish_sum(const struct sum *sum, dotrt_type accumulator,
                                  long double product_error, dotrt_type type) {
    bool is_complex = type_kind(accumulator) == KIND_COMPLEX;
    if (type_is_exact(type))
        return sum->carried != 0
                   ? undecided()
                   : (struct estimate){.value.integer = integer_wrap(type, sum->total.integer)};
    if (!isfinite(sum->carried) || sum->magnitudes + sum->carried > type_largest(accumulator) ||
        (is_complex && !scalar_is_finite(sum->total)) || type == DOTRT_F8E8M0FNU)
        return undecided();

    long double roundings = (long double)(sum->terms + 4) * (is_complex ? 4 : 1);
    long double relative = roundings * type_roundoff(accumulator) + product_error;
    struct estimate estimate = {
        {.real = sum->total.real, .imag = sum->total.imag},
        sum->carried + relative * (sum->magnitudes + sum->carried) +
            roundings * type_smallest(accumulator),
    };

    /* Narrow products may flush the lower parts of subnormal operands. */
    if (product_error > 0)
        estimate.bound += 0x1p-126L * sum->factors;
    return allow_rounding(estimate, type);
}

/* ---- Dots ---- */

struct factor {
    int value, scale; /* the scale is -1 if there is none */
    const dotrt_shape *shape;
    dotrt_type multiplied_as;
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

/* Scales may be applied before the sum or after it. No order leaves f32's range with these. */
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
    return (struct estimate){scaled.total, scaled.carried};
}

static long double error_of_products(const struct reference *reference,
                                     const struct attributes *dot, const struct factor *factors,
                                     dotrt_type accumulator, int64_t terms) {
    bool tf32 = dot->algorithm == ALGORITHM_TF32 ||
                (reference->allow_tf32 && dot->algorithm == ALGORITHM_UNSET &&
                 dot->precision != PRECISION_HIGHEST);

    /* Tensor cores keep about 13 bits of an fp8 sum, and move it to f32 every few steps or never.
     */
    if (type_is_fp8(factors[0].shape->type) && type_is_fp8(factors[1].shape->type))
        return 0x1p-9L + (dot->algorithm == ALGORITHM_F8_F32_FAST ? 0x1p-18L * terms : 0);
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
        if (tf32)
            return type_kind(accumulator) == KIND_COMPLEX ? 0x1p-8L : 0x1p-9L;
        return factors[0].scale >= 0 ? 0x1p-21L : 0;
    }
}

static bool is_listed(const struct attributes *dot, int side, int d) {
    return int_list_find(side ? dot->rhs_batch_dims : dot->lhs_batch_dims, d) >= 0 ||
           int_list_find(side ? dot->rhs_contracting_dims : dot->lhs_contracting_dims, d) >= 0 ||
           (side && int_list_find(dot->rhs_group_dims, d) >= 0);
}

/* The result's dimensions are the batch, then the left operand's others, then the right's. */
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

/* The group that a left element is in: -1 if it is past them all, -2 if that is undecided. */
static int64_t group_of(struct reference *reference, const struct instruction *dot,
                        const struct factor *lhs) {
    const struct attributes *numbers = &dot->attributes;
    const dotrt_shape *sizes = program_shape(reference->program, dot->operands[2]);
    int64_t ragged = numbers->lhs_ragged_dims.items[0];
    bool contracting = int_list_find(numbers->lhs_contracting_dims, ragged) >= 0;

    int64_t index[2 * MAX_RANK];
    int rank = 0;
    for (int i = 0; i < numbers->lhs_batch_dims.count; i++)
        index[rank++] = lhs->index[numbers->lhs_batch_dims.items[i]];
    for (int i = 0; contracting && i < numbers->lhs_contracting_dims.count; i++)
        index[rank++] = lhs->index[numbers->lhs_contracting_dims.items[i]];
    for (int d = 0; !contracting && d < ragged; d++) {
        if (!is_listed(numbers, 0, d))
            index[rank++] = lhs->index[d];
    }

    long double end = 0;
    for (int64_t group = 0; group < sizes->dims[sizes->rank - 1]; group++) {
        index[sizes->rank - 1] = group;
        struct estimate size = convert_estimate(
            reference_operand(reference, dot->operands[2], index), sizes->type, DOTRT_F64);
        if (is_undecided(size))
            return -2;

        end += fmaxl(size.value.real, 0);
        if ((long double)lhs->index[ragged] < end)
            return group;
    }
    return -1;
}

struct estimate compute_dot(struct reference *reference, int value, const int64_t *index) {
    const struct instruction *instruction = program_at(reference->program, value);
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
        doubles |= type_of_parts(factors[side].shape->type) == DOTRT_F64 &&
                   type_bits(factors[side].multiplied_as) > 16;
    }

    bool ragged_rows = dot->rhs_group_dims.count > 0;
    bool ragged_sum = dot->lhs_ragged_dims.count > 0 &&
                      int_list_find(dot->lhs_contracting_dims, dot->lhs_ragged_dims.items[0]) >= 0;
    place_factors(dot, index + ragged_sum, factors);

    struct sum sum = {0};
    bool more = shape_elements(factors[0].shape) > 0;
    int64_t group = ragged_rows && more ? group_of(reference, instruction, &factors[0]) : 0;
    if (ragged_rows)
        factors[1].index[dot->rhs_group_dims.items[0]] = group;

    while (more && group > (ragged_sum ? -2 : -1)) {
        if (ragged_sum)
            group = group_of(reference, instruction, &factors[0]);

        if (!ragged_sum || group == index[0]) {
            struct estimate a = read_factor(reference, &factors[0]),
                            b = read_factor(reference, &factors[1]);
            add_product(&sum, &a, &b);
        }
        next_index(factors[0].index, factors[0].shape, dot->lhs_contracting_dims);
        more = next_index(factors[1].index, factors[1].shape, dot->rhs_contracting_dims);
    }
    if (group == -2)
        return undecided();

    dotrt_type accumulator = type_kind(type) == KIND_COMPLEX ? doubles ? DOTRT_C128 : DOTRT_C64
                             : doubles                       ? DOTRT_F64
                                                             : DOTRT_F32;
    return finish_sum(&sum, accumulator,
                      error_of_products(reference, dot, factors, accumulator, sum.terms), type);
}

/* ---- Solves: each unknown from its own equation, given the unknowns before it ---- */

static struct estimate coefficient_at(struct reference *reference, const struct instruction *solve,
                                      const int64_t *index, int64_t equation, int64_t unknown) {
    const struct attributes *attributes = &solve->attributes;
    bool swapped = attributes->left_side == (attributes->transpose_a != SOLVE_NO_TRANSPOSE);
    int rank = solve->shape.rank;

    int64_t source[MAX_RANK];
    memcpy(source, index, rank * sizeof *index);
    source[rank - 2] = swapped ? unknown : equation;
    source[rank - 1] = swapped ? equation : unknown;

    struct estimate element = reference_operand(reference, solve->operands[0], source);
    if (attributes->transpose_a == SOLVE_ADJOINT)
        element.value.imag = -element.value.imag;
    return element;
}

struct estimate compute_solve(struct reference *reference, int value, const int64_t *index) {
    const struct instruction *solve = program_at(reference->program, value);
    const struct attributes *attributes = &solve->attributes;
    dotrt_type type = solve->shape.type, wide = type_widened(type);
    int along = solve->shape.rank - (attributes->left_side ? 2 : 1);
    bool swapped = attributes->left_side == (attributes->transpose_a != SOLVE_NO_TRANSPOSE);
    bool forward = attributes->lower != swapped;

    struct sum sum = {0};
    struct estimate right_side = reference_operand(reference, solve->operands[1], index);
    add_product(&sum, &right_side, &(struct estimate){.value.real = -1});

    int64_t other[MAX_RANK];
    memcpy(other, index, solve->shape.rank * sizeof *index);
    for (other[along] = forward ? 0 : solve->shape.dims[along] - 1; other[along] != index[along];
         other[along] += forward ? 1 : -1) {
        struct estimate coefficient =
            coefficient_at(reference, solve, index, index[along], other[along]);
        struct estimate unknown = allow_rounding(reference_operand(reference, value, other), type);
        add_product(&sum, &coefficient, &unknown);
    }

    sum.terms = SOLVE_ERROR * (sum.terms + 1);
    sum.total = from_complex(-as_complex(sum.total));

    struct estimate operands[] = {finish_sum(&sum, wide, 0, wide), {.value.real = 1}};
    if (!attributes->unit_diagonal)
        operands[1] = coefficient_at(reference, solve, index, index[along], index[along]);

    /* Libraries differ on whether an infinity or a NaN spreads to the unknowns beside it. */
    struct estimate unknown =
        apply_with_bounds(&(struct operation){OP_DIVIDE, type, type, attributes, 2}, operands);
    return scalar_is_finite(unknown.value) ? unknown : undecided();
}

/* ---- Reductions ---- */

struct estimate compute_reduce(struct reference *reference, int value, const int64_t *index) {
    const struct instruction *reduce = program_at(reference->program, value);
    const dotrt_shape *operand = program_shape(reference->program, reduce->operands[0]);
    struct int_list reduced = reduce->attributes.dimensions;
    dotrt_type type = reduce->shape.type, wide = type_widened(type);
    struct operation combine = {reducer_op(reduce->attributes.reducer), wide, wide,
                                &reduce->attributes, 2};
    bool is_sum = combine.op == OP_ADD && !type_is_exact(type);

    int64_t source[MAX_RANK] = {0};
    for (int d = 0, kept = 0; d < operand->rank; d++)
        source[d] = int_list_find(reduced, d) < 0 ? index[kept++] : 0;

    const struct estimate one = {.value.real = 1};
    struct estimate pair[2] = {reference_operand(reference, reduce->operands[1], source)};
    struct sum sum = {0};
    add_product(&sum, &pair[0], &one);

    /* In some order, a product passes through all of its large factors, or all of its small ones.
     */
    long double large = fmaxl(magnitude(pair[0].value), 1), small = 1;

    for (bool more = shape_elements(operand) > 0; more;
         more = next_index(source, operand, reduced)) {
        pair[1] = reference_operand(reference, reduce->operands[0], source);
        if (is_sum)
            add_product(&sum, &pair[1], &one);
        else
            pair[0] = apply_with_bounds(&combine, pair);

        long double size = magnitude(pair[1].value);
        *(size > 1 ? &large : &small) *= size > 0 ? size : 1;
    }

    if (is_sum)
        return finish_sum(&sum, wide, 0, type);
    if (type_is_exact(type) || pair[0].bound == 0)
        return pair[0];
    if (combine.op == OP_MULTIPLY &&
        (large > type_largest(wide) || small < 1 / type_largest(wide) * 4))
        return undecided();
    return type == DOTRT_F8E8M0FNU ? undecided() : allow_rounding(pair[0], type);
}
