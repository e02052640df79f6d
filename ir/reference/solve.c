/* Evaluates a triangular solve: each unknown from its own equation, given the earlier unknowns. */
#include "ir/reference/evaluator.h"

#include <string.h>

/* Blocked solvers invert their diagonal blocks, which is a little less stable than substitution. */
enum {
    SOLVE_ERROR = 8
};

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

/* Returns true if the triangle and one right-hand side are finite throughout. */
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
