/* Sets a contraction's epilogue as attributes of a cuBLASLt matmul descriptor. */
#include "runtime/cuda/cublas/matmul.h"

#define SET_OPERATION(attribute, value)                                                            \
    SET(cublasLtMatmulDescSetAttribute, operation, attribute, value)

/* These are numbers because the headers have their names only from CUDA 12.9 on. */
enum {
    DESC_A_SCALE_MODE = 31,
    DESC_B_SCALE_MODE = 32,
    MATRIX_SCALE_VEC32_UE8M0 = 2,
    MATRIX_SCALE_OUTER_VEC_32F = 3,
    MATRIX_SCALE_VEC128_32F = 4,
    MATRIX_SCALE_BLK128X128_32F = 5,
};

/* Each cublasLtEpilogue_t is a bitwise or of these flags. */
static uint32_t epilogue_kind(const struct thunk *step) {
    dotrt_activation activation = step->contraction.epilogue.activation;
    uint32_t kind = thunk_extra(step, EXTRA_BIAS) ? CUBLASLT_EPILOGUE_BIAS : 0;

    if (activation == DOTRT_RELU)
        kind |= CUBLASLT_EPILOGUE_RELU;
    if (activation == DOTRT_GELU)
        kind |= thunk_extra(step, EXTRA_AUXILIARY) ? CUBLASLT_EPILOGUE_GELU_AUX
                                                   : CUBLASLT_EPILOGUE_GELU;
    return kind ? kind : CUBLASLT_EPILOGUE_DEFAULT;
}

dotrt_error *matmul_describe_epilogue(const struct gpu *gpu, const struct problem *problem,
                                      cublasLtMatmulDesc_t operation) {
    const struct thunk *step = problem->thunk;
    uint32_t kind = epilogue_kind(step);
    TRY(SET_OPERATION(CUBLASLT_MATMUL_DESC_EPILOGUE, kind));

    if (thunk_extra(step, EXTRA_BIAS)) {
        int32_t type = matmul_data_type(thunk_extra(step, EXTRA_BIAS)->type);
        TRY(SET_OPERATION(CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, type));
    }
    if (thunk_extra(step, EXTRA_AUXILIARY)) {
        TRY(SET_OPERATION(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, problem->thunk->gemm.d.ld));
        TRY(SET_OPERATION(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE,
                          problem->thunk->gemm.d.batch_stride));
    }
    if (thunk_extra(step, EXTRA_RHS_SCALE)) {
        static const int32_t modes[][2] = {
            [BLOCKS_NONE] = {MATRIX_SCALE_OUTER_VEC_32F, MATRIX_SCALE_OUTER_VEC_32F},
            [BLOCKS_MX] = {MATRIX_SCALE_VEC32_UE8M0, MATRIX_SCALE_VEC32_UE8M0},
            [BLOCKS_OF_LINES] = {MATRIX_SCALE_VEC128_32F, MATRIX_SCALE_VEC128_32F},
            [BLOCKS_SQUARE] = {MATRIX_SCALE_VEC128_32F, MATRIX_SCALE_BLK128X128_32F},
        };
        const int32_t *of_sides = modes[step->contraction.epilogue.block_scales];

        TRY(SET_OPERATION((int)DESC_A_SCALE_MODE, of_sides[step->gemm.swapped]));
        TRY(SET_OPERATION((int)DESC_B_SCALE_MODE, of_sides[!step->gemm.swapped]));
    }

    /* The heuristic takes the alignment of the epilogue's arrays from their pointers. */
    void *addresses[MAX_CONTRACTION_ACCESSES];
    matmul_mock_addresses(problem->extras_alignment, addresses);
    return matmul_point_epilogue(gpu, step, addresses, operation);
}

dotrt_error *matmul_point_epilogue(const struct gpu *gpu, const struct thunk *step,
                                   void *const *addresses, cublasLtMatmulDesc_t operation) {
    const cublasLtMatmulDescAttributes_t attributes[EXTRA_COUNT] = {
        [EXTRA_LHS_SCALE] = step->gemm.swapped ? CUBLASLT_MATMUL_DESC_B_SCALE_POINTER
                                               : CUBLASLT_MATMUL_DESC_A_SCALE_POINTER,
        [EXTRA_RHS_SCALE] = step->gemm.swapped ? CUBLASLT_MATMUL_DESC_A_SCALE_POINTER
                                               : CUBLASLT_MATMUL_DESC_B_SCALE_POINTER,
        [EXTRA_BIAS] = CUBLASLT_MATMUL_DESC_BIAS_POINTER,
        [EXTRA_AUXILIARY] = CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER,
        [EXTRA_RESULT_SCALE] = CUBLASLT_MATMUL_DESC_D_SCALE_POINTER,
    };

    for (enum extra extra = 0; extra < EXTRA_COUNT; extra++) {
        if (thunk_extra(step, extra))
            TRY(SET_OPERATION(attributes[extra],
                              addresses[step->contraction.epilogue.accesses[extra]]));
    }
    return NULL;
}
