/* The host's time for a repeated direct gemm, beside a call of cublasLtMatmul whose descriptors and
 * algorithm are ready. Both work on the same matrices and the same stream, in turns. */
#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <math.h>

#include "measure.h"

enum {
    ROUNDS = 201,
    BURST = 50, /* calls between two waits, which the stream's queue holds without blocking */
    WORKSPACE_BYTES = 32 << 20,
};

/* Square, column-major matrices. */
struct gemm {
    dotrt_device *device;
    cudaStream_t stream;
    int side;
    float *a, *b, *c;

    dotrt_blas *blas;
    dotrt_call call;

    cublasLtHandle_t library;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layout;
    cublasLtMatmulHeuristicResult_t choice;
    void *workspace;
};

static void check_status(int status, const char *call) {
    if (status != 0) {
        fprintf(stderr, "%s failed with status %d\n", call, status);
        exit(2);
    }
}

#define CUDA(function, ...) check_status((int)function(__VA_ARGS__), #function)

static size_t matrix_bytes(const struct gemm *gemm) {
    return sizeof(float) * (size_t)gemm->side * (size_t)gemm->side;
}

static void prepare_ours(struct gemm *gemm) {
    int side = gemm->side;
    dotrt_program *program;
    dotrt_arrays *operands;

    gemm->call = (dotrt_call){sizeof gemm->call,
                              DOTRT_GEMM,
                              .m = side,
                              .n = side,
                              .k = side,
                              .a = {DOTRT_F32, .address = gemm->a, side},
                              .b = {DOTRT_F32, .address = gemm->b, side},
                              .c = {DOTRT_F32, .address = gemm->c, side}};

    check(dotrt_program_from_call(&gemm->call, &program));
    check(dotrt_arrays_create(program, DOTRT_PARAMETERS, &operands));
    check(dotrt_arrays_randomize(operands, 0, 0));
    check(dotrt_device_write(gemm->device, gemm->a, dotrt_arrays_data(operands, 0),
                             matrix_bytes(gemm)));
    check(dotrt_device_write(gemm->device, gemm->b, dotrt_arrays_data(operands, 1),
                             matrix_bytes(gemm)));

    dotrt_arrays_release(operands);
    dotrt_program_release(program);
}

static void prepare_theirs(struct gemm *gemm) {
    cublasLtMatmulPreference_t preference;
    uint64_t bytes = WORKSPACE_BYTES;
    int found = 0;

    CUDA(cublasLtMatmulDescCreate, &gemm->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    CUDA(cublasLtMatrixLayoutCreate, &gemm->layout, CUDA_R_32F, gemm->side, gemm->side, gemm->side);
    CUDA(cublasLtMatmulPreferenceCreate, &preference);
    CUDA(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
         &bytes, sizeof bytes);
    CUDA(cublasLtMatmulAlgoGetHeuristic, gemm->library, gemm->operation, gemm->layout, gemm->layout,
         gemm->layout, gemm->layout, preference, 1, &gemm->choice, &found);
    CUDA(cublasLtMatmulPreferenceDestroy, preference);
    check_status(found == 0, "the search for an algorithm");
}

static void run_ours(const struct gemm *gemm) {
    check(dotrt_blas_run(gemm->blas, &gemm->call, 1, gemm->stream));
}

static void run_theirs(const struct gemm *gemm) {
    const float one = 1, zero = 0;

    CUDA(cublasLtMatmul, gemm->library, gemm->operation, &one, gemm->a, gemm->layout, gemm->b,
         gemm->layout, &zero, gemm->c, gemm->layout, gemm->c, gemm->layout, &gemm->choice.algo,
         gemm->workspace, WORKSPACE_BYTES, gemm->stream);
}

static void fetch_result(const struct gemm *gemm, void (*run)(const struct gemm *), float *host) {
    CUDA(cudaMemsetAsync, gemm->c, 0xff, matrix_bytes(gemm), gemm->stream);
    run(gemm);
    CUDA(cudaStreamSynchronize, gemm->stream);
    check(dotrt_device_read(gemm->device, host, gemm->c, matrix_bytes(gemm)));
}

static void compare_results(const struct gemm *gemm) {
    float *ours = malloc(matrix_bytes(gemm)), *theirs = malloc(matrix_bytes(gemm));
    check_status(!ours || !theirs, "malloc");

    fetch_result(gemm, run_ours, ours);
    fetch_result(gemm, run_theirs, theirs);
    for (int i = 0; i < gemm->side * gemm->side; i++)
        check_status(!(fabsf(ours[i] - theirs[i]) < 1e-4f), "the comparison of the results");

    free(ours);
    free(theirs);
}

static double host_seconds(const struct gemm *gemm, void (*run)(const struct gemm *)) {
    double start = now();
    for (int i = 0; i < BURST; i++)
        run(gemm);

    double seconds = (now() - start) / BURST;
    CUDA(cudaStreamSynchronize, gemm->stream);
    return seconds;
}

static void measure(struct gemm gemm) {
    double ours[ROUNDS], theirs[ROUNDS];
    float **matrices[] = {&gemm.a, &gemm.b, &gemm.c};

    for (int i = 0; i < 3; i++)
        check(dotrt_device_allocate(gemm.device, matrix_bytes(&gemm), (void **)matrices[i]));
    prepare_ours(&gemm);
    prepare_theirs(&gemm);
    compare_results(&gemm);

    for (int round = 0; round < ROUNDS; round++) {
        ours[round] = host_seconds(&gemm, run_ours);
        theirs[round] = host_seconds(&gemm, run_theirs);
    }

    double our_us = 1e6 * median(ours, ROUNDS), their_us = 1e6 * median(theirs, ROUNDS);
    printf("| %d | %.2f | %.2f | %+.2f |\n", gemm.side, our_us, their_us, our_us - their_us);

    CUDA(cublasLtMatrixLayoutDestroy, gemm.layout);
    CUDA(cublasLtMatmulDescDestroy, gemm.operation);
    for (int i = 0; i < 3; i++)
        dotrt_device_free(gemm.device, *matrices[i]);
}

int main(void) {
    /* Both then choose from the same algorithms. */
    dotrt_blas_options options = {sizeof options, .flags = DOTRT_BLAS_ALLOW_ATOMICS};
    struct gemm gemm = {0};

    check(dotrt_device_open("cuda", NULL, &gemm.device));
    check(dotrt_blas_create(gemm.device, &options, &gemm.blas));
    check(dotrt_device_allocate(gemm.device, WORKSPACE_BYTES, &gemm.workspace));
    CUDA(cudaStreamCreate, &gemm.stream);
    CUDA(cublasLtCreate, &gemm.library);

    printf("On %s, in f32.\n\n", dotrt_device_description(gemm.device));
    printf("| Side | dotrt (us) | cuBLASLt (us) | Difference |\n|---:|---:|---:|---:|\n");
    for (gemm.side = 64; gemm.side <= 1024; gemm.side *= 4)
        measure(gemm);

    CUDA(cublasLtDestroy, gemm.library);
    CUDA(cudaStreamDestroy, gemm.stream);
    dotrt_device_free(gemm.device, gemm.workspace);
    dotrt_blas_release(gemm.blas);
    dotrt_device_release(gemm.device);
    return EXIT_SUCCESS;
}
