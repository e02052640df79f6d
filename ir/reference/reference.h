/* The reference evaluator, which is the oracle for checks and tests. The evaluator computes one
 * element of an instruction from the operands, by index and in long double, with a bound on how far
 * a correct implementation may deviate. The evaluator knows nothing of layouts, thunks or back
 * ends, and none of those call it.
 *
 * An operand that was observed in a real run is taken at its observed value. Any other operand is
 * computed recursively, with a bound that holds whether or not the implementation rounds that
 * operand. */
#pragma once

#include "ir/program.h"

struct estimate {
    struct scalar value;
    long double bound; /* the allowed absolute error; infinite if the element is undecided */

    /* A GEMM may load an addend into its accumulator, where the addend is rounded again and again.
     * This field is the relative error that such an addend may suffer. */
    double addend_error;
};

struct triangle {
    const struct instruction *solve;
    int64_t batch;
    bool is_finite;
};

struct reference {
    struct arena *arena;
    const dotrt_program *program;
    const dotrt_plan_options *options; /* optional; TF32 and fast fp8 widen the bounds */

    /* The values of a real run. `observed` has a flag for each instruction, which is set for every
     * parameter. */
    const bool *observed;
    struct scalar (*read)(const void *user, int value, const int64_t *index);
    const void *user;

    /* `ranks` has an evaluator for each rank, this evaluator included. If `ranks` is NULL, the
     * results of communication are undecided. */
    int rank;
    struct reference *const *ranks;

    int64_t work_limit; /* optional; an element that is computed after this much is undecided */
    const bool *in_attention; /* optional: from mark_attention_dots, to widen some bounds */

    /* The remaining fields start as zero. */
    bool left_range; /* some finite value so far was too large for its type */
    int64_t work;    /* the work so far, counted in operand reads */
    int depth;
    struct memo **memos;
    struct int_list *groups;   /* the cached replica groups of each collective */
    struct sorted_row **rows;  /* the row that each argsort sorted last */
    struct loop_state **loops; /* of each loop and each carry */
    struct triangle triangle;  /* caches the finiteness of the triangle last scanned */
};

/* Computes an element from its instruction's operands, even if the element was observed. */
struct estimate reference_compute(struct reference *reference, int value, const int64_t *index);

/* Returns an element as its users see it: the observed value if there is one, and otherwise the
 * computed value. */
struct estimate reference_operand(struct reference *reference, int value, const int64_t *index);

/* Returns a flag for each instruction: whether it is an operand of a dot that flash attention
 * rounds otherwise. */
const bool *mark_attention_dots(struct arena *arena, const dotrt_program *program);

/* Estimates the operand reads that all the elements of an instruction take, unless it is a dot. */
double reference_work(const dotrt_program *program, int value);

/* Returns the actual element's error as a fraction of the bound. A ratio above 1 is a mismatch. */
double estimate_ratio(struct estimate expected, dotrt_type type, struct scalar actual);

bool scalar_is_finite(struct scalar value);
