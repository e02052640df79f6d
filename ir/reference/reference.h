/* The oracle. It computes one element of an instruction from its operands, by index and in wide
 * arithmetic, with a bound on how far a correct implementation may be from that. It knows nothing
 * of layouts, thunks or back ends, and none of them calls it.
 *
 * An operand that was observed is taken as it was. Any other is computed in turn, and its bound,
 * which allows for rounding it or not, is carried on. */
#pragma once

#include "ir/program.h"

struct estimate {
    struct scalar value;
    long double bound; /* on the distance; infinite if the element is undecided */

    /* A GEMM may take a matrix that is added to it into its sum, where it is rounded again and
     * again. This is the relative error that such an addend may suffer. */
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
    const dotrt_plan_options *options; /* optional; for the shortcuts that they allow */

    /* The actual values. `observed` has a flag for each instruction, and covers every parameter. */
    const bool *observed;
    struct scalar (*read)(const void *user, int value, const int64_t *index);
    const void *user;

    /* Without a reference for each rank, this one among them, what arrives is undecided. */
    int rank;
    struct reference *const *ranks;

    /* These start as zero. */
    bool left_range; /* some finite value so far was too large for its type */
    int64_t work;    /* so far, in reads of an operand */
    int depth;
    struct memo **memos;
    struct int_list *groups;  /* of each collective */
    struct triangle triangle; /* the latest one to be read whole; many elements ask about it */
};

/* The element, computed by its own instruction. */
struct estimate reference_compute(struct reference *reference, int value, const int64_t *index);

/* The element as its users see it: as observed, or else computed. */
struct estimate reference_operand(struct reference *reference, int value, const int64_t *index);

/* How much of the bound an actual element uses. Above 1, it is wrong. */
double estimate_ratio(struct estimate expected, dotrt_type type, struct scalar actual);

bool scalar_is_finite(struct scalar value);
