/* The declarations that the files of the reference evaluator share. */
#pragma once

#include <math.h>

#include "base/complex.h"
#include "ir/reference/reference.h"

static inline struct estimate undecided(void) {
    return (struct estimate){.bound = INFINITY};
}

static inline bool is_undecided(struct estimate estimate) {
    return !(estimate.bound < INFINITY);
}

static inline long double complex as_complex(struct scalar value) {
    return make_long_complex(value.real, value.imag);
}

static inline struct scalar from_complex(long double complex value) {
    return (struct scalar){.real = creall(value), .imag = cimagl(value)};
}

static inline long double magnitude(struct scalar value) {
    return value.imag == 0 ? fabsl(value.real) : hypotl(value.real, value.imag);
}

/* Widens the bound by one rounding to the type. */
struct estimate allow_rounding(struct estimate estimate, dotrt_type type);

/* Advances the index through the listed dimensions in row-major order. Returns false after the last
 * index. */
bool next_index(int64_t *index, const dotrt_shape *shape, struct int_list dimensions);

/* An elementwise operation. `type` is the operands' type. For a select, `type` is that of the two
 * choices. */
struct operation {
    enum op op;
    dotrt_type type, result_type;
    const struct attributes *attributes;
    int operand_count;
};

/* Compares in the total order: -NaN, the negative numbers, -0, +0, the positive numbers, +NaN.
 * The result has the sign of a - b. */
long double total_order(long double a, long double b);

/* Returns the exact result for exact operands. */
struct scalar apply_exactly(const struct operation *operation, const struct scalar *operands);

/* Returns the result and its error bound, for operands that are known only within their own
 * bounds. */
struct estimate apply_with_bounds(const struct operation *operation,
                                  const struct estimate *operands);

struct estimate convert_estimate(struct estimate estimate, dotrt_type from, dotrt_type to);

/* A sum of products. Start with `{0}`. */
struct sum {
    struct scalar total;
    long double magnitudes; /* the sum of the terms' magnitudes */
    long double squares;    /* the sum of the terms' squares */
    long double peak;       /* the largest magnitude of the running total */
    long double carried;    /* the error that the factors' own bounds contribute */
    long double factors;    /* the sum of the factors' magnitudes, which bounds their underflow */
    int64_t terms;
};

void add_product(struct sum *sum, const struct estimate *a, const struct estimate *b);

/* `product_error` is the relative error of each product, beyond the accumulator's rounding. */
struct estimate finish_sum(struct reference *reference, const struct sum *sum,
                           dotrt_type accumulator, long double product_error, dotrt_type type);

/* A reduction in progress, whose error bound holds for any order of the terms. */
struct fold {
    struct operation combine;
    dotrt_type type;
    struct estimate total; /* unless the reduction is a floating-point sum */
    struct sum sum;

    /* In some order of evaluation, a partial product consists of all the large factors, or of all
     * the small factors. */
    long double large, small;
};

struct fold fold_begin(enum op op, const struct instruction *instruction, struct estimate first);
void fold_in(struct fold *fold, struct estimate term);
struct estimate fold_finish(struct reference *reference, const struct fold *fold);

struct estimate compute_argsort(struct reference *reference, int value, const int64_t *index);
struct estimate compute_carry(struct reference *reference, int value, const int64_t *index);
struct estimate compute_solve(struct reference *reference, int value, const int64_t *index);
struct estimate compute_collective(struct reference *reference, int value, const int64_t *index);

/* These drop what is remembered of an instruction, whose operands have changed. */
void forget_value(struct reference *reference, int value);
void forget_sorted_row(struct reference *reference, int value);

/* Finds the clamped start of a dynamic update's window. Returns false if an index is uncertain. */
bool find_update_start(struct reference *reference, const struct instruction *update,
                       int64_t *start);

typedef struct estimate element_rule(struct reference *reference,
                                     const struct instruction *instruction, const int64_t *index);

element_rule compute_dot, compute_reduce, compute_cumulative, compute_case, compute_loop_result;
element_rule compute_gather, compute_scatter, compute_dynamic_slice, compute_dynamic_update;
