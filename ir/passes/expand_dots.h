/* The larger expansions of the expand-dots pass. Each returns the value that replaces the dot. */
#pragma once

#include "ir/passes/passes.h"

int emit_scaled_dot(struct rewrite *rewrite, const struct request *dot);

/* True if the scaled dot is one MXFP8 GEMM, with types and fixed sizes that cuBLASLt takes. */
bool is_mxfp8_dot(const dotrt_program *program, const struct instruction *dot);

/* Returns true if the dot has a split algorithm, such as bf16_x3, that emit_split_dot can keep
 * accurate. */
bool can_split(const dotrt_shape *lhs, const struct attributes *dot);

/* The dot must have a split algorithm, f32 operands and an f32 result. Only with `cuts_k` does it
 * keep the algorithm's accuracy at any k. */
int emit_split_dot(struct emitter *emitter, const struct request *dot, bool cuts_k);

/* Converts one operand of a dot to the type that its result and its algorithm ask for. */
int emit_dot_operand(struct emitter *emitter, const struct request *dot, int side);
