/* A defect is guarded from the first release that is reported to have it, and in every later
 * release, until a run on a GPU shows the fix. The defects that cuBLAS 13.1 already has on Hopper
 * are avoided in all releases, by the solver and in algorithms.c. */
#include "runtime/cuda/cublas/releases.h"

#include "base/numbers.h"
#include "runtime/cuda/cost/gpu_model.h"
#include "runtime/cuda/cublas/matmul.h"

enum {
    HOPPER_ALGORITHM = 66, /* cuBLASLt's sm90 kernels */
    NARROW_INDEX_ALGORITHM = 68,
    LONGEST_SOUND_GEMV = 3145680,
    LARGEST_SPLIT_BATCH = 1024, /* beyond this, the plain kernel is better than so many launches */
};

/* Vector scales came with 12.9. That a ReLU keeps a NaN is undocumented, and has been seen only in
 * cuBLAS 13. */
static unsigned lacking_capabilities(int version) {
    return (version < RELEASE(12, 9) ? GPU_LT_VECTOR_SCALES : 0) |
           (version < RELEASE(13, 0) ? GPU_LT_RELU_KEEPS_NAN : 0);
}

void cublaslt_restrict_target(int version, struct target *target) {
    target->capabilities &= ~lacking_capabilities(version);
    target->takes_mxfp8 &= version >= RELEASE(12, 8);
}

static bool is_sm12x(const struct target *target) {
    return target->architecture / 10 == 12;
}

/* From 13.1, a batch with a stride of zero may read out of bounds on sm_120. */
bool cublaslt_needs_split_batch(int version, const struct target *target,
                                const struct thunk *thunk) {
    const struct gemm *gemm = &thunk->gemm;
    return version >= RELEASE(13, 1) && is_sm12x(target) && gemm->batch > 1 &&
           (gemm->a.batch_stride == 0 || gemm->b.batch_stride == 0);
}

/* From 13.6, a long GEMV with a beta is wrong on sm_120. A GEMM whose sizes vary may be a GEMV at
 * another size of its bucket. */
static bool is_faulty_gemv(int version, const struct target *target, const struct thunk *thunk) {
    const struct gemm *gemm = &thunk->gemm;
    return version >= RELEASE(13, 6) && is_sm12x(target) && thunk_has_addend(thunk) &&
           max64(gemm->m, gemm->n) > LONGEST_SOUND_GEMV &&
           (min64(gemm->m, gemm->n) == 1 || !thunk_is_fixed(thunk));
}

/* A plan that was made without a device assumes cuBLAS 13, and so may have vector or block scales
 * where the device's own target has none. */
bool cublaslt_can_run(int version, const struct target *target, const struct thunk *thunk) {
    bool has_mode = thunk->contraction.epilogue.block_scales == BLOCKS_MX
                        ? target->takes_mxfp8
                        : gpu_has(target, GPU_LT_VECTOR_SCALES);

    if (thunk_extra(thunk, EXTRA_RHS_SCALE) && !has_mode)
        return false;
    if (cublaslt_needs_split_batch(version, target, thunk) &&
        thunk->gemm.batch > LARGEST_SPLIT_BATCH)
        return false;
    return !is_faulty_gemv(version, target, thunk);
}

bool cublaslt_algorithm_is_sound(int version, const struct thunk *thunk, int id) {
    const struct contraction *contraction = &thunk->contraction;
    const struct matrix *a = &thunk->gemm.a;

    /* From 13.6, this algorithm fails for f32 once A spans 2^31 elements. */
    if (id == NARROW_INDEX_ALGORITHM && version >= RELEASE(13, 6) &&
        type_of(thunk, a) == DOTRT_F32 && a->ld * a->columns > INT32_MAX)
        return false;

    /* The ReLU of the other algorithms turns a NaN into 0, where XLA's maximum keeps the NaN. */
    return contraction->epilogue.activation != DOTRT_RELU || contraction->is_as_written ||
           (id == HOPPER_ALGORITHM && !(lacking_capabilities(version) & GPU_LT_RELU_KEEPS_NAN));
}
