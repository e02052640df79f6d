/* A step as cuBLASLt sees it. */
#pragma once

#include "runtime/cuda/driver/gpu.h"

/* A cuBLASLt call, ready but for its addresses. */
struct matmul {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t a, b, c, d;
    cublasLtMatmulAlgo_t algorithm;
    size_t workspace_bytes;
};

/* All that the choice of an algorithm depends on. */
struct problem {
    const struct thunk *thunk;
    uint32_t alignments[4];    /* of the starts of A, B, C and D */
    uint32_t extras_alignment; /* the least among the accesses of the epilogue */
    uint64_t workspace_limit;
    bool allows_atomics;
};

static inline dotrt_type type_of(const struct thunk *thunk, const struct matrix *matrix) {
    return thunk_access(thunk, matrix->access)->type;
}

/* A, B, C or D. The addend lies as the result does; without one, the result stands in for it. */
struct matrix matmul_matrix(const struct thunk *thunk, int which);

/* CUBLAS_OP_N, CUBLAS_OP_T or CUBLAS_OP_C. */
int32_t matmul_operation(const struct thunk *thunk, const struct matrix *matrix);

/* Describes the step's epilogue, and gives it these addresses, by access. */
dotrt_error *matmul_describe_epilogue(const struct gpu *gpu, const struct problem *problem,
                                      cublasLtMatmulDesc_t operation);
dotrt_error *matmul_point_epilogue(const struct gpu *gpu, const struct thunk *step,
                                   void *const *addresses, cublasLtMatmulDesc_t operation);

/* Addresses, by access, that are apart and have just this alignment. They are never read. */
void matmul_mock_addresses(uint32_t alignment, void **addresses);

#define SET(function, object, attribute, value)                                                    \
    CUBLASLT(gpu, function, object, attribute, &(value), sizeof(value))

cudaDataType_t matmul_data_type(dotrt_type type);

/* Sets all of `matmul` but its algorithm. */
dotrt_error *matmul_describe(const struct gpu *gpu, const struct problem *problem,
                             struct matmul *matmul);

/* The heuristic's algorithms for a described matmul, the best first. `count` goes in as the most
 * that are wanted. */
dotrt_error *matmul_find_algorithms(const struct gpu *gpu, const struct problem *problem,
                                    struct matmul *matmul, cublasLtMatmulHeuristicResult_t *results,
                                    int *count);

/* Gives a described matmul the algorithm, if that can run it within the problem's limits. */
bool matmul_adopt(const struct gpu *gpu, const struct problem *problem,
                  const cublasLtMatmulAlgo_t *algorithm, struct matmul *matmul);

/* Sets `*matmul` to NULL if cuBLASLt has no algorithm for `step` within the workspace limit. */
dotrt_error *matmul_prepare(const struct step_preparation *preparation, const struct thunk *step,
                            const struct matmul **matmul);

/* One call, with an address for each access of the step. */
dotrt_error *matmul_call(const struct gpu *gpu, const struct thunk *step,
                         const struct matmul *shared, void *const *addresses, void *workspace,
                         CUstream stream);
