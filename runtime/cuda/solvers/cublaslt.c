/* The solver for cuBLASLt: which types the library takes, and what a call costs. The calls
 * themselves are in runtime/cuda/cublas/. */
#include "runtime/cuda/solvers/solver.h"

#include <math.h>

#include "base/numbers.h"
#include "runtime/cuda/cost/tensor_cores.h"
#include "thunks/gemm/offer.h"

enum {
    MAX_CALLS = 64,

    /* The smallest tile of cuBLASLt's kernels. */
    TILE_LONG_SIDE = 64,
    TILE_SHORT_SIDE = 32,
    LARGE_TILE_SIDE = 128,
    THIN_SIDE = 32,

    /* A call's latency grows with k, up to the length at which the library uses split-K. */
    SPLIT_DEPTH = 4096,
    GELU_FLOPS = 40,
};

/* Tensor cores take 8-bit operands only with k contiguous, and everything aligned. */
static struct gemm_form byte_form(dotrt_type lhs, dotrt_type rhs, dotrt_type result,
                                  dotrt_type accumulator) {
    return (struct gemm_form){
        {lhs, rhs, result}, accumulator, .k_minor = true, .required_alignment = FULL_ALIGNMENT};
}

static struct gemm_form choose_f32_form(const struct thunk *thunk, const struct target *target) {
    dotrt_type lhs = thunk_access(thunk, ACCESS_LHS)->type;
    dotrt_type rhs = thunk_access(thunk, ACCESS_RHS)->type;
    dotrt_type result = thunk_access(thunk, ACCESS_RESULT)->type;

    if (is_hardware_fp8(lhs) && is_hardware_fp8(rhs) && (lhs != DOTRT_F8E5M2 || rhs != lhs) &&
        gpu_has(target, GPU_FP8))
        return byte_form(
            lhs, rhs,
            type_bits(result) == 16 || thunk->contraction.epilogue.saturates ? result : DOTRT_F32,
            DOTRT_F32);

    /* The result's own type first, since the library can then write it directly. */
    dotrt_type half = exact_half_type(lhs, rhs, result == DOTRT_F16 ? DOTRT_F16 : DOTRT_BF16);
    return (struct gemm_form){{half, half, result == half ? half : DOTRT_F32},
                              .accumulator = DOTRT_F32};
}

static bool choose_form(const struct thunk *thunk, const struct target *target,
                        struct gemm_form *form) {
    dotrt_type accumulator = thunk->contraction.accumulator;

    if (fits_int8(thunk_access(thunk, ACCESS_LHS)->type) &&
        fits_int8(thunk_access(thunk, ACCESS_RHS)->type) && holds_integer_sums(thunk, DOTRT_S32))
        *form = byte_form(DOTRT_S8, DOTRT_S8, DOTRT_S32, DOTRT_S32);
    else if (accumulator == DOTRT_F32)
        *form = choose_f32_form(thunk, target);
    else
        *form = gemm_form_of(type_is_exact(accumulator) ? DOTRT_F64 : accumulator);

    /* Wider integers are multiplied as f64, as long as every sum is exact in f64. */
    return !type_is_exact(accumulator) || holds_integer_sums(thunk, form->accumulator);
}

static bool uses_tf32(const struct thunk *thunk) {
    return thunk->contraction.shortcut == SHORTCUT_TF32 &&
           type_of_parts(thunk_access(thunk, ACCESS_LHS)->type) == DOTRT_F32;
}

/* The library has three kinds of kernel, which differ much in speed. */
enum kernel_class {
    ALIGNED_MMA,   /* for types of up to 16 bits and TF32, with everything aligned to 16 bytes */
    UNALIGNED_MMA, /* the same types on older kernels, with narrow loads */
    WIDE,          /* f32 and wider */
};

/* In a matrix times a vector, only the matrix's alignment counts. */
static enum kernel_class class_of(const struct thunk *thunk, const struct gemm *gemm) {
    dotrt_type type = thunk_access(thunk, ACCESS_LHS)->type;
    if (type_bits(type) > 16 && !uses_tf32(thunk))
        return WIDE;

    int64_t alignment = min64(gemm->m, gemm->n) > 1
                            ? gemm_alignment(&thunk->nest, gemm, FULL_ALIGNMENT)
                            : (gemm->n == 1 ? gemm->a : gemm->b).alignment * type_bytes(type);
    return alignment >= FULL_ALIGNMENT ? ALIGNED_MMA : UNALIGNED_MMA;
}

static double large_tiles(const struct gemm *gemm) {
    return (double)divide_up(gemm->m, LARGE_TILE_SIDE) *
           (double)divide_up(gemm->n, LARGE_TILE_SIDE) * (double)gemm->batch;
}

static double seconds_for(double flops, const struct thunk *thunk, const struct gemm *gemm,
                          const struct target *target) {
    const struct gpu_costs *costs = gpu_costs(target);
    dotrt_type type = thunk_access(thunk, ACCESS_LHS)->type;
    double seconds = flops / (uses_tf32(thunk) ? target->tf32_rate : target->rates[type]);
    int64_t alignment = gemm_alignment(&thunk->nest, gemm, FULL_ALIGNMENT);

    /* With an alignment of 2 bytes, a bf16 product is 7 times slower. */
    if (class_of(thunk, gemm) == UNALIGNED_MMA)
        return seconds * (2 + costs->cublaslt_unaligned_bytes / (double)alignment);
    if (class_of(thunk, gemm) == ALIGNED_MMA)
        return seconds;

    bool is_large = large_tiles(gemm) > 4.0 * target->multiprocessors;
    return seconds * (is_large ? 1 : costs->cublaslt_wide_time) *
           (alignment == FULL_ALIGNMENT ? 1 : costs->cublaslt_unaligned_time);
}

/* The library never splits k in a batch, so a batch takes at least as long as one tile. */
static double unsplit_seconds(const struct thunk *thunk, const struct gemm *gemm,
                              const struct gpu_costs *costs) {
    const double latencies[] = {costs->cublaslt_aligned_unsplit_latency,
                                costs->cublaslt_unsplit_latency,
                                costs->cublaslt_wide_unsplit_latency};
    return gemm->batch > 1 ? (double)gemm->k * latencies[class_of(thunk, gemm)] : 0;
}

/* How much of its set-up a call hides behind its first loads, from 0 to 1. The kernels for aligned
 * 16-bit operands hide it if m or n is small and k is not split, once there is about one tile for
 * each SM. */
static double hidden_share(const struct thunk *thunk, const struct gemm *gemm,
                           const struct target *target) {
    if (min64(gemm->m, gemm->n) > THIN_SIDE || gemm->k > SPLIT_DEPTH ||
        type_bits(thunk_access(thunk, ACCESS_LHS)->type) != 16 ||
        gemm_alignment(&thunk->nest, gemm, FULL_ALIGNMENT) < FULL_ALIGNMENT)
        return 0;

    double tiles = (double)max64(gemm->m, gemm->n) / TILE_SHORT_SIDE;
    return fmin(1, fmax(0, tiles / target->multiprocessors - 0.5));
}

double cublaslt_call_seconds(const struct thunk *thunk, const struct gemm *gemm,
                             const struct target *target) {
    const struct gpu_costs *costs = gpu_costs(target);
    double area = (double)round_up(max64(gemm->m, gemm->n), TILE_LONG_SIDE) *
                  (double)round_up(min64(gemm->m, gemm->n), TILE_SHORT_SIDE);
    double flops = 2 * area * ((double)gemm->k + costs->cublaslt_start_depth) * (double)gemm->batch;
    if (type_kind(thunk->contraction.accumulator) == KIND_COMPLEX)
        flops *= 4;

    /* A matrix times a vector has kernels of its own, which only memory limits. */
    bool is_gemv = min64(gemm->m, gemm->n) == 1;
    double computing = !is_gemv ? seconds_for(flops, thunk, gemm, target) : 0;
    double moving = thunk_bytes(thunk) / (double)gemm->calls /
                    (costs->cublaslt_dram_efficiency * target->bandwidth);
    double launches = costs->cublaslt_launches + costs->cublaslt_deep_launches *
                                                     (double)min64(gemm->k, SPLIT_DEPTH) /
                                                     SPLIT_DEPTH;

    if (class_of(thunk, gemm) == UNALIGNED_MMA) {
        moving *= costs->cublaslt_unaligned_dram_time;
        launches += costs->cublaslt_unaligned_launches;
    } else if (class_of(thunk, gemm) == WIDE) {
        launches +=
            costs->cublaslt_wide_launches * fmin(1, (double)gemm->k / costs->cublaslt_wide_depth);
    }

    computing = fmax(computing, large_tiles(gemm) * costs->cublaslt_tile_seconds);
    if (thunk->contraction.epilogue.activation == DOTRT_GELU)
        computing += area * (double)gemm->batch * GELU_FLOPS / target->rates[DOTRT_F32];

    double hidden = hidden_share(thunk, gemm, target) *
                    fmin(costs->cublaslt_hidden_launches * target->launch_seconds, moving);
    return (double)gemm->calls *
           (launches * target->launch_seconds - hidden +
            fmax(hypot(computing, moving), is_gemv ? 0 : unsplit_seconds(thunk, gemm, costs)));
}

static double estimate(const struct thunk *thunk, const struct gemm *gemm,
                       const struct target *target) {
    const struct matrix *matrices[] = {&gemm->a, &gemm->b, &gemm->d};

    /* cuBLAS 13.1 has kernels that go wrong once a column's stride exceeds 2^31 bytes. */
    for (int i = 0; i < COUNT_OF(matrices); i++) {
        if (matrices[i]->ld * type_bytes(thunk_access(thunk, matrices[i]->access)->type) >
            INT32_MAX)
            return INFINITY;
    }

    if (thunk_has_epilogue(thunk) && !cublaslt_takes_epilogue(thunk, gemm, target))
        return INFINITY;
    return cublaslt_call_seconds(thunk, gemm, target);
}

static const struct gemm_library cublaslt = {
    .padding = FULL_ALIGNMENT,
    .separate_addend = true,
    .max_calls = MAX_CALLS,
    .choose_form = choose_form,
    .estimate = estimate,
};

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    return offer_gemm(&cublaslt, solver, thunk, offer);
}

const struct cuda_solver cublaslt_solver = {
    {"cublaslt", THUNK_CONTRACTION, .algorithm_limit = MAX_PINNED_ALGORITHM,
     .best_alignment = FULL_ALIGNMENT, .offer = offer},
    .library = &cublaslt_hooks,
};

/* Lowering has already given an MXFP8 dot the one form that the library takes. */
static bool offer_mxfp8(const struct solver *solver, const struct thunk *thunk,
                        struct offer *offer) {
    offer_own_step(offer, solver, thunk,
                   cublaslt_call_seconds(thunk, &thunk->gemm, &offer->plan->target));
    return true;
}

const struct cuda_solver mxfp8_solver = {
    {"cublaslt", THUNK_GEMM, .algorithm_limit = MAX_PINNED_ALGORITHM,
     .best_alignment = FULL_ALIGNMENT, .offer = offer_mxfp8},
    .library = &cublaslt_hooks,
};
