/* Which types the tensor cores multiply, and how fast. */
#pragma once

#include "runtime/cuda/cost/gpu_model.h"

enum {
    WARP = 32,
    STEP_BYTES = 32,        /* of k, in one MMA instruction */
    MAX_BLOCKS = INT32_MAX, /* of a grid */
};

/* True if every value of `type` is one of `wider`, which is f16 or bf16. */
bool fits_in(dotrt_type type, dotrt_type wider);

/* The 16-bit type that holds both operands exactly, `preferred` if it does; otherwise f32. */
dotrt_type exact_half_type(dotrt_type lhs, dotrt_type rhs, dotrt_type preferred);

bool fits_int8(dotrt_type type);

/* The type that the operands are multiplied as: f32 stands for TF32, so f32 that must stay f32 is
 * multiplied as f64. False if none is as accurate as is asked. */
bool choose_tensor_core(dotrt_type lhs, dotrt_type rhs, dotrt_type accumulator, bool allows_tf32,
                        dotrt_type *element);

double tensor_core_rate(const struct target *target, dotrt_type element);

static inline int tensor_sum_bytes(dotrt_type element) {
    return element == DOTRT_F64 ? 8 : 4;
}
