/* A step as cuBLASLt sees it. */
#pragma once

#include "runtime/cuda/gpu.h"

/* All that the choice of an algorithm depends on. */
struct problem {
    const struct thunk *thunk;
    struct gemm gemm;
    uint32_t alignments[4]; /* of the starts of A, B, C and D */
    uint64_t workspace_limit;
};

static inline dotrt_type type_of(const struct thunk *thunk, const struct matrix *matrix) {
    return thunk_access(thunk, matrix->access)->type;
}

/* A, B, C or D. The addend lies as the result does; without one, the result stands in for it. */
struct matrix matmul_matrix(const struct thunk *thunk, const struct gemm *gemm, int which);

/* CUBLAS_OP_N, CUBLAS_OP_T or CUBLAS_OP_C. */
int32_t matmul_operation(const struct thunk *thunk, const struct matrix *matrix);

/* Sets all of `matmul` but its algorithm. */
dotrt_error *matmul_describe(const struct gpu *gpu, const struct problem *problem,
                             struct matmul *matmul);

/* Asks the library's heuristic for the algorithm of a described matmul. */
dotrt_error *matmul_find_algorithm(const struct gpu *gpu, const struct problem *problem,
                                   struct matmul *matmul, bool *found);
