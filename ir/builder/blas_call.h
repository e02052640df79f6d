/* Calls of BLAS, as programs. */
#pragma once

#include "ir/program.h"

/* Refuses all that is wrong with a call, but for its addresses and its types. */
dotrt_error *call_verify(const dotrt_call *call);

static inline int64_t call_members(const dotrt_call *call) {
    return call->flags & (DOTRT_BATCH | DOTRT_BATCH_REDUCE) ? call->batch : 1;
}

static inline bool operand_is_strided(const dotrt_operand *operand) {
    return !operand->addresses && !operand->indices && operand->stride >= 0;
}

/* True if it leaves C as it is, or C has no elements. */
bool call_does_nothing(const dotrt_call *call);

/* True if, by its stride, no member's C reaches the start of the next one's. */
bool call_results_are_apart(const dotrt_call *call);

/* The bytes that one member's A or B spans, in a gemm. */
size_t gemm_member_bytes(const dotrt_call *call, const dotrt_operand *operand);

/* The call must have been verified. */
dotrt_error *call_write(const dotrt_call *call, dotrt_program **program);
