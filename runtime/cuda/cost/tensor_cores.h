/* Which types the tensor cores multiply, and how fast. */
#pragma once

#include "runtime/cuda/cost/gpu_model.h"

enum {
    WARP = 32,
    STEP_BYTES = 32,        /* of k, in one MMA instruction */
    MAX_BLOCKS = INT32_MAX, /* of a grid */
};

/* True if `wider`, which is f16 or bf16, represents every value of `type` exactly. */
bool fits_in(dotrt_type type, dotrt_type wider);

/* A 16-bit type that holds both operands exactly, with `preferred` tried first. It is f32 if there
 * is none. */
dotrt_type exact_half_type(dotrt_type lhs, dotrt_type rhs, dotrt_type preferred);

bool fits_int8(dotrt_type type);

/* Chooses the type in which the tensor cores multiply the operands. Here f32 stands for TF32, so an
 * f32 dot that may not use TF32 is multiplied as f64. Returns false if no type is accurate
 * enough. */
bool choose_tensor_core(dotrt_type lhs, dotrt_type rhs, dotrt_type accumulator, bool allows_tf32,
                        dotrt_type *element);

double tensor_core_rate(const struct target *target, dotrt_type element);

static inline int tensor_sum_bytes(dotrt_type element) {
    return element == DOTRT_F64 ? 8 : 4;
}
