/* dotrt uses only what each release of cuBLASLt and NVRTC has, and avoids the known defects. This
 * needs the libraries, but no GPU. tests/cuda12/run repeats these tests with CUDA 12.4's. */
#include "tests/support/harness.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/cublas/matmul.h"
#include "runtime/cuda/cublas/releases.h"
#include "tests/support/guard.h"
#include "tests/support/random_program.h"

static void skip_if_missing(dotrt_error *error) {
    if (error && !getenv("DOTRT_REQUIRE_NVRTC")) {
        dotrt_error_free(error);
        cr_skip_test("no CUDA libraries");
    }
    ASSERT_OK(error);
}

static struct target target_of(int architecture, int version) {
    struct target target;
    cuda_target(&target);
    cuda_target_set_architecture(&target, architecture);
    cublaslt_restrict_target(version, &target);
    return target;
}

/* Takes ownership of the program. */
static dotrt_plan *plan_with_cublaslt(dotrt_program *program, const struct target *target) {
    dotrt_plan *plan;
    dotrt_plan_options options = {.solver = "cublaslt", .disable_passes = "products"};

    ASSERT_OK(plan_compile(program, target, &options, NULL, &plan));
    dotrt_program_release(program);
    return plan;
}

static const struct thunk *gemm_of(const dotrt_plan *plan) {
    int index = 0;
    while (plan->steps.items[index].thunk->kind != THUNK_GEMM)
        cr_assert_lt(++index, plan->steps.count);
    return plan->steps.items[index].thunk;
}

static dotrt_program *row_scaled_fp8(void) {
    return parse("x = f8e4m3fn[64,128] parameter(0)\nw = f8e4m3fn[96,128] parameter(1)\n"
                 "down = f32[64] parameter(2)\nacross = f32[96] parameter(3)\n"
                 "d = f32[64,96] dot(x, w), " BY_ROWS "\n"
                 "first = f32[64,96] broadcast(down), dimensions={0}\n"
                 "second = f32[64,96] broadcast(across), dimensions={1}\n"
                 "once = multiply(d, first)\ntwice = multiply(once, second)\n"
                 "ROOT y = bf16[64,96] convert(twice)");
}

static dotrt_program *mxfp8(void) {
    return parse("x = f8e4m3fn[128,256] parameter(0)\ns = f8e8m0fnu[128,8] parameter(1)\n"
                 "y = bf16[128,128] scaled-dot(x, x, s, s), " BY_ROWS);
}

static dotrt_program *biased_relu(void) {
    return parse("x = bf16[64,128] parameter(0)\nw = bf16[96,128] parameter(1)\n"
                 "b = bf16[96] parameter(2)\nzero = bf16[] constant(0)\n"
                 "d = bf16[64,96] dot(x, w), " BY_ROWS "\n"
                 "bias = bf16[64,96] broadcast(b), dimensions={1}\nsum = add(d, bias)\n"
                 "zeros = bf16[64,96] broadcast(zero), dimensions={}\n"
                 "ROOT y = maximum(sum, zeros)");
}

Test(releases, row_scales_go_to_cublaslt_from_12_9) {
    struct target old = target_of(90, 120805), recent = target_of(90, 130100);
    dotrt_plan *without = plan_with_cublaslt(row_scaled_fp8(), &old);
    dotrt_plan *with = plan_with_cublaslt(row_scaled_fp8(), &recent);

    cr_expect_null(thunk_extra(gemm_of(without), EXTRA_RHS_SCALE));
    cr_expect_not_null(thunk_extra(gemm_of(with), EXTRA_RHS_SCALE));
    cr_expect(cublaslt_can_run(120805, &old, gemm_of(without)));
    cr_expect(cublaslt_can_run(130100, &recent, gemm_of(with)));
    cr_expect_not(cublaslt_can_run(120805, &old, gemm_of(with)));
    dotrt_plan_release(without);
    dotrt_plan_release(with);
}

Test(releases, block_scales_go_to_cublaslt_from_12_8) {
    struct target old = target_of(100, 120405), recent = target_of(100, 120805);
    struct target hopper = target_of(90, 130100);
    dotrt_plan *without = plan_with_cublaslt(mxfp8(), &old);
    dotrt_plan *with = plan_with_cublaslt(mxfp8(), &recent);

    cr_expect_null(thunk_extra(gemm_of(without), EXTRA_RHS_SCALE));
    cr_expect(gemm_of(with)->contraction.epilogue.block_scales);
    cr_expect(cublaslt_can_run(120805, &recent, gemm_of(with)));
    cr_expect_not(cublaslt_can_run(130100, &hopper, gemm_of(with)));
    dotrt_plan_release(without);
    dotrt_plan_release(with);
}

Test(releases, a_relu_goes_only_to_the_kernels_that_keep_a_nan) {
    struct target old = target_of(90, 120903), recent = target_of(90, 130100);
    dotrt_plan *without = plan_with_cublaslt(biased_relu(), &old);
    dotrt_plan *with = plan_with_cublaslt(biased_relu(), &recent);

    cr_expect(gpu_has(&old, GPU_LT_VECTOR_SCALES));
    cr_expect_eq(gemm_of(without)->contraction.epilogue.activation, DOTRT_IDENTITY);
    cr_expect(cublaslt_algorithm_is_sound(130100, gemm_of(with), 66));
    cr_expect_not(cublaslt_algorithm_is_sound(130100, gemm_of(with), 21));
    cr_expect_not(cublaslt_algorithm_is_sound(120903, gemm_of(with), 66));
    dotrt_plan_release(without);
    dotrt_plan_release(with);
}

/* Setting an attribute that the library does not know is an error. */
Test(releases, the_loaded_cublaslt_takes_every_attribute_of_its_plans) {
    struct gpu gpu = {.is_partial = true};
    skip_if_missing(load_matmul(library_search_for(0, 0), &gpu.matmul));

    dotrt_program *programs[] = {row_scaled_fp8(), biased_relu(), mxfp8()};
    const int architectures[] = {90, 90, 100};
    for (int i = 0; i < COUNT_OF(programs); i++) {
        gpu.base.target = target_of(architectures[i], gpu.matmul.version);
        dotrt_plan *plan = plan_with_cublaslt(programs[i], &gpu.base.target);
        struct problem problem = {gemm_of(plan), .extras_alignment = FULL_ALIGNMENT};

        ASSERT_OK(matmul_describe(&gpu, &problem, &(struct matmul){0}));
        dotrt_plan_release(plan);
    }
}

static dotrt_plan *plan_gemv(int outputs, const struct target *target) {
    return plan_with_cublaslt(
        parse("a = f32[%d,16] parameter(0)\nx = f32[16] parameter(1)\ny = f32[%d] parameter(2)\n"
              "d = f32[%d] dot(a, x), " BY_COLUMNS "\nROOT sum = add(d, y)",
              outputs, outputs, outputs),
        target);
}

Test(releases, a_long_gemv_with_a_beta_is_kept_from_13_6_on_sm_120) {
    struct target blackwell = target_of(120, 130600), hopper = target_of(90, 130600);
    dotrt_plan *longest = plan_gemv(3145680, &blackwell), *longer = plan_gemv(3145684, &blackwell);

    cr_expect(cublaslt_can_run(130600, &blackwell, gemm_of(longest)));
    cr_expect_not(cublaslt_can_run(130600, &blackwell, gemm_of(longer)));
    cr_expect(cublaslt_can_run(130501, &blackwell, gemm_of(longer)));
    cr_expect(cublaslt_can_run(130600, &hopper, gemm_of(longer)));
    dotrt_plan_release(longest);
    dotrt_plan_release(longer);
}

Test(releases, algorithm_68_gets_no_f32_matrix_of_2_to_the_31_elements) {
    struct target target = target_of(90, 130600);
    dotrt_plan *below = plan_gemv((1 << 27) - 4, &target), *at = plan_gemv(1 << 27, &target);

    cr_expect(cublaslt_algorithm_is_sound(130600, gemm_of(below), 68));
    cr_expect_not(cublaslt_algorithm_is_sound(130600, gemm_of(at), 68));
    cr_expect(cublaslt_algorithm_is_sound(130600, gemm_of(at), 13));
    cr_expect(cublaslt_algorithm_is_sound(130100, gemm_of(at), 68));
    dotrt_plan_release(below);
    dotrt_plan_release(at);
}

static struct { const void *a, *b, *d; } calls[3];
static int call_count;

static cublasStatus_t note_call(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                                const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                                const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                                const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                                cublasLtMatrixLayout_t d_layout,
                                const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                                size_t bytes, cudaStream_t stream) {
    (void)handle, (void)operation, (void)alpha, (void)a_layout, (void)b_layout, (void)beta, (void)c;
    (void)c_layout, (void)d_layout, (void)algorithm, (void)workspace, (void)bytes, (void)stream;

    cr_assert_lt(call_count, COUNT_OF(calls));
    calls[call_count].a = a;
    calls[call_count].b = b;
    calls[call_count++].d = d;
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t expect_no_batch(cublasLtMatrixLayout_t layout,
                                      cublasLtMatrixLayoutAttribute_t attribute, const void *value,
                                      size_t size) {
    (void)layout, (void)size;
    if (attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
        cr_expect_eq(*(const int32_t *)value, 1);
    return CUBLAS_STATUS_SUCCESS;
}

Test(releases, a_broadcast_batch_is_split_on_sm_120) {
    static float x[64][32], w[3][32][48], y[3][64][48];
    struct gpu gpu = {.base.target = target_of(120, 130100)};
    struct target hopper = target_of(90, 130100);
    skip_if_missing(load_matmul(library_search_for(0, 0), &gpu.matmul));

    dotrt_plan *plan =
        plan_with_cublaslt(parse("x = f32[64,32] parameter(0)\nw = f32[3,32,48] parameter(1)\n"
                                 "ROOT y = einsum(x, w), equation=\"mk,bkn->bmn\""),
                           &gpu.base.target);
    const struct thunk *gemm = gemm_of(plan);
    cr_expect(cublaslt_needs_split_batch(130100, &gpu.base.target, gemm));
    cr_expect_not(cublaslt_needs_split_batch(120903, &gpu.base.target, gemm));
    cr_expect_not(cublaslt_needs_split_batch(130100, &hopper, gemm));

    struct matmul matmul = {.problem = {gemm, .splits_batch = true}};
    void *addresses[MAX_CONTRACTION_ACCESSES] = {
        [ACCESS_LHS] = x, [ACCESS_RHS] = w, [ACCESS_RESULT] = y};
    gpu.matmul.cublasLtMatmul = note_call;
    gpu.matmul.cublasLtMatrixLayoutSetAttribute = expect_no_batch;

    ASSERT_OK(matmul_describe(&gpu, &matmul.problem, &matmul));
    ASSERT_OK(matmul_call(&gpu, gemm, &matmul, addresses, NULL, NULL));

    /* The result is row-major, so A is the right operand. */
    cr_assert_eq(call_count, 3);
    for (int i = 0; i < call_count; i++)
        cr_expect(calls[i].a == w[i] && calls[i].b == x && calls[i].d == y[i]);
    dotrt_plan_release(plan);
}

/* The PTX of an architecture such as sm_90a would run on no other. */
Test(releases, a_gpu_newer_than_nvrtc_gets_ptx) {
    enum {
        FUTURE = 991
    };
    struct compiler_library library;
    skip_if_missing(load_compiler(library_search_for(0, 0), &library));
    cr_expect(compiler_knows(&library, 90) && !compiler_knows(&library, FUTURE));

    GUARD_TEST();
    struct arena arena = {0};
    struct kernel_module module = {.arena = &arena};
    struct record image;

    for (enum recipe recipe = RECIPE_SKINNY; recipe <= RECIPE_ATTENTION; recipe++) {
        dotrt_program *program;
        ASSERT_OK(random_program(recipe, 0, &program));
        ASSERT_OK(add_forced_kernels(&module, program, recipe_solver(recipe), FUTURE));
    }
    ASSERT_OK(compile_kernels(&library, &arena, kernel_module_source(&module, 0, 1),
                              (struct compiler_options){FUTURE}, &image));

    const char *target = strstr(image.bytes, "\n.target sm_");
    char *end;
    cr_assert(target && strstr(image.bytes, ".entry kernel_0"));
    cr_expect(strtol(target + strlen("\n.target sm_"), &end, 10) >= 90 && *end == '\n');
    arena_release(&arena);
}

/* This product has a main loop of its own, which splits f32 into bf16 parts. */
Test(releases, the_loaded_nvrtc_compiles_f32_for_hoppers_tensor_cores) {
    struct compiler_library library;
    skip_if_missing(load_compiler(library_search_for(0, 0), &library));

    GUARD_TEST();
    struct arena arena = {0};
    struct kernel_module module = {.arena = &arena};
    struct record image;

    ASSERT_OK(add_forced_kernels(&module,
                                 parse("a = f32[4096,4096] parameter(0)\n"
                                       "b = f32[4096,4096] parameter(1)\n"
                                       "ROOT c = f32[4096,4096] dot(a, b), " BY_ROWS),
                                 "hopper", 90));
    cr_expect(strstr(text_string(&module.includes), "hopper"));
    ASSERT_OK(compile_kernels(&library, &arena, kernel_module_source(&module, 0, 1),
                              (struct compiler_options){90}, &image));
    arena_release(&arena);
}
