/* Replaces this folder in a build without the CUDA toolkit. Planning for a GPU still works. */
#include "runtime/cuda/solvers/solver.h"

const struct library_hooks cublaslt_hooks, trsm_hooks, nccl_hooks, custom_call_hooks;

dotrt_error *cuda_open(int ordinal, const dotrt_device_options *options, dotrt_device **device) {
    (void)ordinal;
    (void)options;
    *device = NULL;
    return error_new(DOTRT_UNAVAILABLE,
                     "this build has no CUDA back end; install CUDA Toolkit 13 and build again");
}

dotrt_error *nvtx_verify(void) {
    return error_new(DOTRT_UNAVAILABLE, "this build has no NVTX, which comes with CUDA Toolkit");
}

void nvtx_push(const char *name) {
    (void)name;
}

void nvtx_pop(void) {
}
