/* Fits a contraction to a GEMM library, such as cuBLASLt or OpenBLAS. Axes that do not fold into
 * one m, n and k become the batch, or a loop of calls. A matrix that the library still cannot take
 * is packed, which is a copy that transposes, converts or pads it. The solver offers the
 * arrangement with the lowest estimate. */
#pragma once

#include "thunks/target.h"

/* The types and the constraints with which a library would run one contraction. */
struct gemm_form {
    dotrt_type types[3];    /* of the left operand, the right operand and the result */
    dotrt_type accumulator; /* may be a floating type that holds an integer sum exactly */
    bool k_minor;           /* both operands must be contiguous along k */
    int required_alignment; /* bytes that divide every column's start and length; 0 for none */
};

struct gemm_library {
    int padding;          /* bytes that a packed matrix's columns are padded to */
    bool separate_addend; /* C may be another matrix than D */
    int64_t max_calls;    /* in one loop */

    /* Returns false if the library has no types for the contraction. */
    bool (*choose_form)(const struct thunk *thunk, const struct target *target,
                        struct gemm_form *form);

    /* Returns the seconds of a GEMM, or INFINITY if the library cannot run it. */
    double (*estimate)(const struct thunk *thunk, const struct gemm *gemm,
                       const struct target *target);
};

/* A library solver's whole offer: a GEMM thunk, with the copies that it needs around it. */
bool offer_gemm(const struct gemm_library *library, const struct solver *solver,
                const struct thunk *thunk, struct offer *offer);

/* True if `type` holds every sum of the contraction's integer products exactly. */
bool holds_integer_sums(const struct thunk *thunk, dotrt_type type);

/* Returns the form whose three matrices and accumulator all have one type. */
struct gemm_form gemm_form_of(dotrt_type type);
