/* The search behind offer_gemm. */
#pragma once

#include "thunks/gemm/offer.h"
#include "thunks/plan.h"

enum {
    MATRIX_COUNT = 3 /* the two operands and the result */
};

/* One way to run a contraction as GEMM calls. It refers to itself, so it is rebuilt, never copied.
 */
struct arrangement {
    const struct gemm_library *library;
    const struct gemm_form *form;
    const dotrt_plan *plan;
    bool packed[MATRIX_COUNT];

    /* The contraction, with the axes that can fold next to each other. */
    struct thunk sorted;
    struct access sorted_accesses[MAX_CONTRACTION_ACCESSES];

    /* The calls. Each axis is a run of the sorted axes, and may be padded. */
    struct thunk call;
    struct access call_accesses[MAX_CONTRACTION_ACCESSES];
    int runs[MAX_AXES];      /* for each sorted axis, the call's axis that it is part of */
    int64_t steps[MAX_AXES]; /* and how far it moves along that */

    int64_t packed_elements[MATRIX_COUNT];
    double call_seconds, seconds; /* without and with the copies */
};

/* True if the matrix is an operand that never changes, so that packing it costs a run nothing. */
bool is_packed_once(const struct arrangement *arrangement, int matrix);

/* Finds the cheapest arrangement, given its first three fields. False if there is none. */
bool arrange_gemm(struct arrangement *arrangement, const struct thunk *thunk);
