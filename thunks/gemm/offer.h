/* Fits a contraction to a GEMM library. An axis that does not fold becomes the batch, or a loop of
 * calls; a matrix that the library still cannot take is packed, converted or padded by a copy. Of
 * the ways to do that, the cheapest by the library's estimate is offered. */
#pragma once

#include "thunks/target.h"

/* How a library would take one contraction. */
struct gemm_form {
    dotrt_type types[3];    /* of the left operand, the right operand and the result */
    dotrt_type accumulator; /* may be a floating type that holds an integer sum exactly */
    bool k_minor;           /* both operands must be contiguous along k */
    int required_alignment; /* bytes that divide every column's start and length; 0 for none */
};

struct gemm_library {
    int padding;          /* bytes that a packed matrix's columns are padded to */
    bool separate_addend; /* it can read the addend from elsewhere than the result */
    int64_t max_calls;    /* in one loop */

    /* False if the library has no types for the contraction. */
    bool (*choose_form)(const struct thunk *thunk, const struct target *target,
                        struct gemm_form *form);

    /* The time of a described GEMM, or INFINITY if the library cannot run it. */
    double (*estimate)(const struct thunk *thunk, const struct gemm *gemm,
                       const struct target *target);
};

bool offer_gemm(const struct gemm_library *library, const struct solver *solver,
                const struct thunk *thunk, struct offer *offer);

/* True if `type` holds every sum of the contraction's integer products exactly. */
bool holds_integer_sums(const struct thunk *thunk, dotrt_type type);

/* The form with all three matrices in one type. */
struct gemm_form gemm_form_of(dotrt_type type);
