/* Sums, which may be taken in any order; and the solves and reductions that are made of them. */
#include "ir/reference/parts.h"

#include <string.h>

/* Blocked solvers invert their diagonal blocks, which is a little less stable than substitution. */
enum {
    SOLVE_ERROR = 8
};

/* A sum that is longer than this must be taken in parts, and so be no less accurate. */
enum {
    LONGEST_CHAIN = 1 << 16
};

void add_product(struct sum *sum, const struct estimate *a, const struct estimate *b) {
    long double size_a = magnitude(a->value), size_b = magnitude(b->value);

    if (a->value.imag == 0 && b->value.imag == 0) {
        sum->total.real += a->value.real * b->value.real;
    } else {
        sum->total.real += a->value.real * b->value.real - a->value.imag * b->value.imag;
        sum->total.imag += a->value.real * b->value.imag + a->value.imag * b->value.real;
    }

    if (isfinite(size_a + size_b)) {
        sum->magnitudes += size_a * size_b;
        sum->squares += size_a * size_b * size_a * size_b;
        sum->peak = fmaxl(sum->peak, fabsl(sum->total.real) + fabsl(sum->total.imag));
        sum->factors += size_a + size_b;
        if (a->bound > 0 || b->bound > 0)
            sum->carried += a->bound * (size_b + b->bound) + b->bound * size_a;
    } else if ((a->bound > 0 && a->bound >= size_a) || (b->bound > 0 && b->bound >= size_b)) {
        sum->carried = INFINITY; /* an infinity times what may be zero */
    }

    sum->total.integer += a->value.integer * b->value.integer;
    sum->terms++;
}

/* In roundings. Each of n additions rounds a partial sum, which at worst is as large as all the
 * magnitudes together. Where the signs are mixed, that would let any value pass for a large n.
 * There a partial sum is taken to be as large as in this order, plus a random walk; or the errors
 * to add up as a random walk themselves. */
static long double summation_error(const struct sum *sum) {
    long double additions = fminl((long double)sum->terms, LONGEST_CHAIN) + 4;
    long double worst = additions * sum->magnitudes;
    long double likely =
        additions * (sum->peak + 2 * sqrtl(sum->squares)) + 2 * sqrtl(additions) * sum->magnitudes;

    return fminl(worst, likely) + additions * sum->carried;
}

struct estimate finish_sum(struct reference *reference, const struct sum *sum,
                           dotrt_type accumulator, long double product_error, dotrt_type type) {
    bool is_complex = type_kind(accumulator) == KIND_COMPLEX;
    if (!isfinite(sum->carried) || (is_complex && !scalar_is_finite(sum->total)) ||
        type == DOTRT_F8E8M0FNU)
        return undecided();
    if (type_is_exact(type))
        return (struct estimate){.value.integer = integer_wrap(type, sum->total.integer)};

    if (sum->magnitudes + sum->carried > type_largest(accumulator)) {
        reference->left_range = true;
        return undecided();
    }

    long double rounding = type_roundoff(accumulator) * summation_error(sum) +
                           type_smallest(accumulator) * (long double)(sum->terms + 4);
    struct estimate estimate = {
        {.real = sum->total.real, .imag = sum->total.imag},
        sum->carried + (is_complex ? 4 : 1) * rounding +
            product_error * (sum->magnitudes + sum->carried),
    };

    /* Narrow products may flush the lower parts of subnormal operands. */
    if (product_error > 0)
        estimate.bound += 0x1p-126L * sum->factors;
    return allow_rounding(estimate, type);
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

static bool is_surely_finite(struct estimate estimate) {
    return !is_undecided(estimate) && scalar_is_finite(estimate.value);
}

static bool triangle_is_finite(struct reference *reference, const struct instruction *solve,
                               const int64_t *index, int64_t order, bool forward) {
    for (int64_t equation = 0; equation < order; equation++) {
        for (int64_t unknown = forward ? 0 : equation; unknown < (forward ? equation + 1 : order);
             unknown++) {
            bool is_read = unknown != equation || !solve->attributes.unit_diagonal;
            if (is_read &&
                !is_surely_finite(coefficient_at(reference, solve, index, equation, unknown)))
                return false;
        }
    }
    return true;
}

/* Whether the triangle and one right-hand side are finite throughout. */
static bool system_is_finite(struct reference *reference, const struct instruction *solve,
                             const int64_t *index, int along, bool forward) {
    const dotrt_shape *shape = &solve->shape;
    int64_t other[MAX_RANK];
    memcpy(other, index, shape->rank * sizeof *index);

    for (other[along] = 0; other[along] < shape->dims[along]; other[along]++) {
        if (!is_surely_finite(reference_operand(reference, solve->operands[1], other)))
            return false;
    }

    int64_t matrix_elements = shape->dims[shape->rank - 2] * shape->dims[shape->rank - 1];
    struct triangle triangle = {solve, .batch = shape_position(shape, index) / matrix_elements};

    if (reference->triangle.solve != solve || reference->triangle.batch != triangle.batch) {
        triangle.is_finite =
            triangle_is_finite(reference, solve, index, shape->dims[along], forward);
        reference->triangle = triangle;
    }
    return reference->triangle.is_finite;
}

struct estimate compute_solve(struct reference *reference, int value, const int64_t *index) {
    const struct instruction *solve = program_at(reference->program, value);
    const struct attributes *attributes = &solve->attributes;
    dotrt_type type = solve->shape.type, wide = type_widened(type);
    int along = solve->shape.rank - (attributes->left_side ? 2 : 1);
    bool swapped = attributes->left_side == (attributes->transpose_a != SOLVE_NO_TRANSPOSE);
    bool forward = attributes->lower != swapped;

    /* Libraries let an infinity or a NaN spread even to the unknowns that do not depend on it. */
    bool seen_finite =
        reference->observed[value] && is_surely_finite(reference_operand(reference, value, index));
    if (!seen_finite && !system_is_finite(reference, solve, index, along, forward))
        return undecided();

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

    struct estimate operands[] = {finish_sum(reference, &sum, wide, 0, wide), {.value.real = 1}};
    if (!attributes->unit_diagonal)
        operands[1] = coefficient_at(reference, solve, index, index[along], index[along]);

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
        return finish_sum(reference, &sum, wide, 0, type);
    if (type_is_exact(type) || pair[0].bound == 0)
        return pair[0];
    if (combine.op == OP_MULTIPLY &&
        (large > type_largest(wide) || small < 1 / type_largest(wide) * 4))
        return undecided();
    return type == DOTRT_F8E8M0FNU ? undecided() : allow_rounding(pair[0], type);
}
