/* Evaluates sums and reductions, with error bounds that hold for any order of summation. */
#include "ir/reference/evaluator.h"

#include <string.h>

/* A sum of more terms than this must be taken in blocks, so the bound stops growing with the
 * length. */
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
    } else if (is_undecided(*a) || is_undecided(*b) || (a->bound > 0 && a->bound >= size_a) ||
               (b->bound > 0 && b->bound >= size_b)) {
        sum->carried = INFINITY; /* an undecided NaN, or an infinity times what may be zero */
    }

    sum->total.integer += a->value.integer * b->value.integer;
    sum->terms++;
}

/* Returns the error of a sum, in unit roundoffs. Each of n additions rounds a partial sum, which at
 * worst is as large as the sum of all magnitudes. With mixed signs and a large n, that worst case
 * would let any value pass. So a second, statistical bound also applies: either each partial sum is
 * as large as in this order plus a random walk, or the errors themselves add up as a random
 * walk. */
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

    /* A split into narrow parts may flush the lower parts of subnormal operands to zero. */
    if (product_error > 0)
        estimate.bound += 0x1p-126L * sum->factors;
    return allow_rounding(estimate, type);
}

/* ---- Reductions ---- */

static const struct estimate one = {.value.real = 1};

static bool is_sum(const struct fold *fold) {
    return fold->combine.op == OP_ADD && !type_is_exact(fold->type);
}

struct fold fold_begin(enum op op, const struct instruction *instruction, struct estimate first) {
    dotrt_type type = instruction->shape.type, wide = type_widened(type);
    struct fold fold = {{op, wide, wide, &instruction->attributes, 2},
                        type,
                        first,
                        .large = fmaxl(magnitude(first.value), 1),
                        .small = magnitude(first.value) > 0 ? fminl(magnitude(first.value), 1) : 1};

    add_product(&fold.sum, &first, &one);
    return fold;
}

void fold_in(struct fold *fold, struct estimate term) {
    if (is_sum(fold))
        add_product(&fold->sum, &term, &one);
    else
        fold->total = apply_with_bounds(&fold->combine, (struct estimate[]){fold->total, term});

    long double size = magnitude(term.value);
    *(size > 1 ? &fold->large : &fold->small) *= size > 0 ? size : 1;
}

struct estimate fold_finish(struct reference *reference, const struct fold *fold) {
    dotrt_type type = fold->type, wide = fold->combine.type;

    if (is_sum(fold))
        return finish_sum(reference, &fold->sum, wide, 0, type);
    if (type_is_exact(type) || fold->total.bound == 0)
        return fold->total;
    if (fold->combine.op == OP_MULTIPLY &&
        (fold->large > type_largest(wide) || fold->small < 1 / type_largest(wide) * 4))
        return undecided();
    return type == DOTRT_F8E8M0FNU ? undecided() : allow_rounding(fold->total, type);
}

struct estimate compute_reduce(struct reference *reference, const struct instruction *reduce,
                               const int64_t *index) {
    const dotrt_shape *operand = program_shape(reference->program, reduce->operands[0]);
    struct int_list reduced = reduce->attributes.dimensions;

    int64_t source[MAX_RANK] = {0};
    for (int d = 0, kept = 0; d < operand->rank; d++)
        source[d] = int_list_find(reduced, d) < 0 ? index[kept++] : 0;

    struct fold fold = fold_begin(reducer_op(reduce->attributes.reducer), reduce,
                                  reference_operand(reference, reduce->operands[1], source));
    for (bool more = shape_elements(operand) > 0; more; more = next_index(source, operand, reduced))
        fold_in(&fold, reference_operand(reference, reduce->operands[0], source));
    return fold_finish(reference, &fold);
}

struct estimate compute_cumulative(struct reference *reference, const struct instruction *scan,
                                   const int64_t *index) {
    int64_t along = scan->attributes.dimensions.items[0], source[MAX_RANK];
    memcpy(source, index, scan->shape.rank * sizeof *index);

    source[along] = 0;
    struct fold fold = fold_begin(reducer_op(scan->attributes.reducer), scan,
                                  reference_operand(reference, scan->operands[0], source));
    while (++source[along] <= index[along])
        fold_in(&fold, reference_operand(reference, scan->operands[0], source));
    return fold_finish(reference, &fold);
}
