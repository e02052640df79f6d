/* cuBLASLt: descriptors, the choice of an algorithm, and the call. */
#include "runtime/cuda/gpu.h"

#include <inttypes.h>

#include "base/numbers.h"

enum {
    WORKSPACE_LIMIT = 32 << 20, /* what NVIDIA recommends for Hopper */
    ALGORITHMS_ASKED = 4,
};

/* All that the choice of an algorithm depends on. */
struct problem {
    const struct thunk *thunk;
    struct gemm gemm;
    uint32_t alignments[4]; /* of A, B, C and D */
    uint64_t workspace_limit;
};

static cudaDataType_t data_type(dotrt_type type) {
    static const cudaDataType_t types[TYPE_COUNT] = {
        [DOTRT_S8] = CUDA_R_8I,
        [DOTRT_S32] = CUDA_R_32I,
        [DOTRT_F8E4M3FN] = CUDA_R_8F_E4M3,
        [DOTRT_F8E5M2] = CUDA_R_8F_E5M2,
        [DOTRT_F16] = CUDA_R_16F,
        [DOTRT_BF16] = CUDA_R_16BF,
        [DOTRT_F32] = CUDA_R_32F,
        [DOTRT_F64] = CUDA_R_64F,
        [DOTRT_C64] = CUDA_C_32F,
        [DOTRT_C128] = CUDA_C_64F,
    };
    return types[type];
}

static dotrt_type type_of(const struct thunk *thunk, const struct matrix *matrix) {
    return thunk_access(thunk, matrix->access)->type;
}

/* A fast compute type is given only with f32 operands: with others, cuBLAS 13.1 misreads them. */
static cublasComputeType_t compute_type(const struct thunk *thunk) {
    if (thunk->contraction.accumulator == DOTRT_S32)
        return CUBLAS_COMPUTE_32I;
    if (type_of_parts(thunk->contraction.accumulator) == DOTRT_F64)
        return CUBLAS_COMPUTE_64F;

    bool f32_operands = type_of_parts(thunk_access(thunk, ACCESS_LHS)->type) == DOTRT_F32;
    return f32_operands && thunk->contraction.shortcut == SHORTCUT_TF32
               ? CUBLAS_COMPUTE_32F_FAST_TF32
               : CUBLAS_COMPUTE_32F;
}

static int32_t operation_on(const struct thunk *thunk, const struct matrix *matrix) {
    if (!matrix->transposed)
        return CUBLAS_OP_N;
    return thunk->contraction.conjugate[matrix->access] ? CUBLAS_OP_C : CUBLAS_OP_T;
}

#define SET(function, object, attribute, value)                                                    \
    CUBLASLT(gpu, function, object, attribute, &(value), sizeof(value))

static dotrt_error *describe_operation(const struct gpu *gpu, const struct problem *problem,
                                       cublasLtMatmulDesc_t operation) {
    const struct thunk *thunk = problem->thunk;
    int32_t op_a = operation_on(thunk, &problem->gemm.a);
    int32_t op_b = operation_on(thunk, &problem->gemm.b);
    int8_t fast_sums = thunk->contraction.shortcut == SHORTCUT_FAST_FP8 &&
                       type_is_fp8(type_of(thunk, &problem->gemm.a));

    TRY(CUBLASLT(gpu, cublasLtMatmulDescInit_internal, operation, sizeof *operation,
                 compute_type(thunk), data_type(thunk->contraction.accumulator)));
    TRY(SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA, op_a));
    TRY(SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB, op_b));
    return SET(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_FAST_ACCUM,
               fast_sums);
}

static dotrt_error *describe_matrix(const struct gpu *gpu, const struct problem *problem,
                                    const struct matrix *matrix, cublasLtMatrixLayout_t layout) {
    int32_t batch = (int32_t)problem->gemm.batch;

    TRY(CUBLASLT(gpu, cublasLtMatrixLayoutInit_internal, layout, sizeof *layout,
                 data_type(type_of(problem->thunk, matrix)), matrix->rows, matrix->columns,
                 matrix->ld));
    TRY(SET(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch));
    return SET(cublasLtMatrixLayoutSetAttribute, layout,
               CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix->batch_stride);
}

static dotrt_error *describe_preference(const struct gpu *gpu, const struct problem *problem,
                                        cublasLtMatmulPreference_t preference) {
    static const cublasLtMatmulPreferenceAttributes_t alignment_attributes[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
    };

    /* The other schemes of split-K round their partial sums to the result's type. */
    bool narrow_result =
        type_of(problem->thunk, &problem->gemm.d) != problem->thunk->contraction.accumulator;
    uint32_t schemes =
        narrow_result ? CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE : CUBLASLT_REDUCTION_SCHEME_MASK;

    TRY(CUBLASLT(gpu, cublasLtMatmulPreferenceInit_internal, preference, sizeof *preference));
    for (int i = 0; i < COUNT_OF(alignment_attributes); i++)
        TRY(SET(cublasLtMatmulPreferenceSetAttribute, preference, alignment_attributes[i],
                problem->alignments[i]));

    TRY(SET(cublasLtMatmulPreferenceSetAttribute, preference,
            CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes));
    return SET(cublasLtMatmulPreferenceSetAttribute, preference,
               CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, problem->workspace_limit);
}

static dotrt_error *find_algorithm(const struct gpu *gpu, const struct problem *problem,
                                   struct matmul *matmul, bool *found) {
    cublasLtMatmulPreferenceOpaque_t preference;
    cublasLtMatmulHeuristicResult_t results[ALGORITHMS_ASKED];
    int count = 0;

    TRY(describe_operation(gpu, problem, &matmul->operation));
    TRY(describe_matrix(gpu, problem, &problem->gemm.a, &matmul->a));
    TRY(describe_matrix(gpu, problem, &problem->gemm.b, &matmul->b));
    TRY(describe_matrix(gpu, problem, &problem->gemm.d, &matmul->d));
    TRY(describe_preference(gpu, problem, &preference));

    cublasStatus_t status = gpu->matmul.cublasLtMatmulAlgoGetHeuristic(
        gpu->handle, &matmul->operation, &matmul->a, &matmul->b, &matmul->d, &matmul->d,
        &preference, ALGORITHMS_ASKED, results, &count);
    if (status == CUBLAS_STATUS_NOT_SUPPORTED)
        return NULL;
    TRY(cublas_error(&gpu->matmul, status, "cublasLtMatmulAlgoGetHeuristic"));

    for (int i = 0; i < count && !*found; i++) {
        *found = results[i].state == CUBLAS_STATUS_SUCCESS;
        matmul->algorithm = results[i].algo;
        matmul->workspace_bytes = results[i].workspaceSize;
    }
    return NULL;
}

/* The addend lies as the result does. Without one, the result stands in for it. */
static struct matrix addend_of(const struct thunk *thunk, const struct gemm *gemm) {
    struct matrix addend = gemm->d;
    if (thunk_has_addend(thunk))
        addend.access = ACCESS_ADDEND;
    return addend;
}

/* Fills in the alignments, and returns text that is equal for equal problems. */
static const char *complete_problem(struct arena *arena, const struct conditions *conditions,
                                    struct problem *problem) {
    const struct thunk *thunk = problem->thunk;
    const struct gemm *gemm = &problem->gemm;
    const struct matrix matrices[] = {gemm->a, gemm->b, addend_of(thunk, gemm), gemm->d};
    struct text key = {.arena = arena};

    for (int i = 0; i < COUNT_OF(matrices); i++) {
        const struct matrix *matrix = &matrices[i];
        int buffer_alignment = conditions->alignments[thunk_access(thunk, matrix->access)->buffer];
        problem->alignments[i] =
            (uint32_t)matrix_start_alignment(&thunk->nest, matrix, buffer_alignment);

        text_printf(&key, "%d %d %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %" PRIu32 ";",
                    type_of(thunk, matrix), operation_on(thunk, matrix), matrix->rows,
                    matrix->columns, matrix->ld, matrix->batch_stride, problem->alignments[i]);
    }

    text_printf(&key, "%" PRId64 " %d %d %" PRIu64, gemm->batch, thunk->contraction.accumulator,
                thunk->contraction.shortcut, problem->workspace_limit);
    return key.bytes;
}

/* cuBLAS 13.1 does not check every alignment that its 8-bit kernels need. */
static bool is_safely_aligned(const struct problem *problem) {
    for (int i = 0; i < COUNT_OF(problem->alignments); i++) {
        if (type_bits(type_of(problem->thunk, &problem->gemm.a)) == 8 &&
            problem->alignments[i] < 16)
            return false;
    }
    return true;
}

dotrt_error *matmul_prepare(const struct gpu *gpu, struct matmul_cache *cache,
                            const struct conditions *conditions, const struct step *step,
                            const struct matmul **matmul) {
    struct problem problem = {step->thunk, .workspace_limit = WORKSPACE_LIMIT};
    if (conditions->workspace_limits)
        problem.workspace_limit = conditions->workspace_limits[step->branch];

    gemm_describe(&step->thunk->nest, &problem.gemm);
    const char *key = complete_problem(cache->arena, conditions, &problem);

    if (table_find(&cache->keys, key) < 0) {
        struct matmul *candidate = NEW(cache->arena, struct matmul);
        bool found = false;
        if (is_safely_aligned(&problem))
            TRY(find_algorithm(gpu, &problem, candidate, &found));

        table_set(cache->arena, &cache->keys, key, cache->found.count);
        APPEND(cache->arena, &cache->found, found ? candidate : NULL);
    }

    *matmul = cache->found.items[table_find(&cache->keys, key)];
    return NULL;
}

/* Alpha or beta, in the accumulator's type. */
union scale {
    int32_t integer;
    float floats[2];
    double doubles[2];
};

static union scale scale_of(struct coefficient value, dotrt_type accumulator) {
    if (accumulator == DOTRT_S32)
        return (union scale){.integer = (int32_t)value.real};
    if (type_of_parts(accumulator) == DOTRT_F32)
        return (union scale){.floats = {(float)value.real, (float)value.imag}};
    return (union scale){.doubles = {value.real, value.imag}};
}

static void *matrix_at(const struct gpu_bound *bound, const struct thunk *thunk, int index,
                       int64_t call) {
    const struct access *access = thunk_access(thunk, index);
    return access_address(bound->base.addresses, access) +
           access_offset(&thunk->nest, access, ROLE_LOOP, call) * type_bytes(access->type);
}

dotrt_error *matmul_enqueue(const struct gpu_bound *bound, const struct step *step,
                            const struct matmul *shared, CUstream stream) {
    const struct gpu *gpu = gpu_of(bound->base.prepared);
    const struct thunk *thunk = step->thunk;
    struct gemm gemm;
    gemm_describe(&thunk->nest, &gemm);

    /* The library only reads the descriptors, though its prototypes do not say so. */
    struct matmul *matmul = (struct matmul *)shared;
    _Alignas(16) union scale alpha =
        scale_of(thunk->contraction.alpha, thunk->contraction.accumulator);
    _Alignas(16) union scale beta =
        scale_of(thunk->contraction.beta, thunk->contraction.accumulator);

    for (int64_t call = 0; call < gemm.calls; call++) {
        TRY(CUBLASLT(gpu, cublasLtMatmul, gpu->handle, &matmul->operation, &alpha,
                     matrix_at(bound, thunk, gemm.a.access, call), &matmul->a,
                     matrix_at(bound, thunk, gemm.b.access, call), &matmul->b, &beta,
                     matrix_at(bound, thunk, addend_of(thunk, &gemm).access, call), &matmul->d,
                     matrix_at(bound, thunk, gemm.d.access, call), &matmul->d, &matmul->algorithm,
                     bound->base.addresses->workspaces[step->branch], matmul->workspace_bytes,
                     stream));
    }
    return NULL;
}
