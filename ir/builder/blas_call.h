/* Turns a direct BLAS call (a dotrt_call) into a program. */
#pragma once

#include "ir/program.h"

/* Validates a call, except for its addresses and its combination of types. */
dotrt_error *call_verify(const dotrt_call *call);

static inline int64_t call_members(const dotrt_call *call) {
    return call->flags & (DOTRT_BATCH | DOTRT_BATCH_REDUCE) ? call->batch : 1;
}

static inline bool operand_is_strided(const dotrt_operand *operand) {
    return !operand->addresses && !operand->indices && operand->stride >= 0;
}

/* Returns true if the call leaves C unchanged, or if C has no elements. */
bool call_does_nothing(const dotrt_call *call);

/* Returns true if C's batch stride is large enough that no member of the batch reaches the next
 * member. */
bool call_results_are_apart(const dotrt_call *call);

/* Returns the bytes that A or B spans in one member of a batched GEMM. */
size_t gemm_member_bytes(const dotrt_call *call, const dotrt_operand *operand);

/* Makes the program of a call, which must have been verified. */
dotrt_error *call_write(const dotrt_call *call, dotrt_program **program);
