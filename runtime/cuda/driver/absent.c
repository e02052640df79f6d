/* Replaces this folder in a build without the CUDA toolkit. Planning for a GPU still works. */
#include "runtime/cuda/solvers/solver.h"
#include "runtime/survey.h"

static const char advice[] =
    "this build has no CUDA back end; install CUDA Toolkit 12.4 or later and build again";

const struct library_hooks cublaslt_hooks, trsm_hooks, nccl_hooks, custom_call_hooks, control_hooks;

dotrt_error *cuda_open(int ordinal, const dotrt_device_options *options, dotrt_device **device) {
    (void)ordinal;
    (void)options;
    *device = NULL;
    return error_new(DOTRT_UNAVAILABLE, "%s", advice);
}

dotrt_error *cuda_open_offline(const struct target *target, const dotrt_device_options *options,
                               dotrt_device **device) {
    (void)target;
    return cuda_open(-1, options, device);
}

void cuda_survey(struct text *text) {
    survey_line(text, "cuda", "unavailable: %s", advice);
}

dotrt_error *nvtx_verify(void) {
    return error_new(DOTRT_UNAVAILABLE, "this build has no NVTX, which comes with CUDA Toolkit");
}

void nvtx_push(const char *name) {
    (void)name;
}

void nvtx_pop(void) {
}
