#include "tests/support/callers_kernels.h"

#include <stdlib.h>
#include <string.h>

#include "tests/support/harness.h"

struct affine {
    const float *x;
    float *scaled, *shifted;
    float factor;
    int count;
};

#ifdef HAS_CUDA
#include "runtime/cuda/driver/gpu.h"
#include "tests/support/guard.h"

static const char *const source =
    "struct affine { const float *x; float *scaled, *shifted; float factor; int count; };\n"
    "extern \"C\" __global__ void run(affine a) {\n"
    "  for (int i = threadIdx.x; i < a.count; i += blockDim.x) {\n"
    "    float x = a.x[i];\n"
    "    a.scaled[i] = a.factor * x;\n"
    "    if (a.shifted) a.shifted[i] = x + 1;\n"
    "  }\n"
    "}\n";

static dotrt_error *load_module(struct gpu *gpu, struct arena *arena, CUmodule *module) {
    struct record cubin;
    GUARD_ALLOCATIONS();

    TRY(compile_kernels(&gpu->compiler, arena, source, gpu->compiler_options, &cubin));
    return DRIVER(gpu, cuModuleLoadData, module, cubin.bytes);
}

static void load(struct callers_kernels *kernels) {
    struct gpu *gpu = gpu_of(kernels->device);
    GUARD_TEST();
    struct arena arena = {0};
    struct context_guard visit;

    ASSERT_OK(gpu_enter(gpu, &visit));
    ASSERT_OK(load_module(gpu, &arena, (CUmodule *)&kernels->module));
    ASSERT_OK(gpu_leave(&visit, DRIVER(gpu, cuModuleGetFunction, (CUfunction *)&kernels->function,
                                       kernels->module, "run")));
    arena_release(&arena);
}

static void unload(const struct callers_kernels *kernels) {
    struct context_guard visit;
    ASSERT_OK(gpu_enter(gpu_of(kernels->device), &visit));
    ASSERT_OK(gpu_leave(&visit, DRIVER(visit.gpu, cuModuleUnload, kernels->module)));
}

/* This custom call is careless on purpose, and ignores what the wait returns. */
static void launch(const struct callers_kernels *kernels, const dotrt_custom_call *call,
                   struct affine work) {
    const struct gpu *gpu = gpu_of(kernels->device);

    if (strcmp(call->config, "wait") == 0)
        dotrt_error_free(DRIVER(gpu, cuStreamSynchronize, call->stream));
    else
        ASSERT_OK(DRIVER(gpu, cuLaunchKernel, kernels->function, 1, 1, 1, 128, 1, 1, 0,
                         call->stream, (void *[]){&work}, NULL));
}
#endif

static const char *affine(void *user, const dotrt_custom_call *call) {
    struct callers_kernels *kernels = user;
    struct affine work = {call->operands[0].address, call->results[0].address,
                          call->result_count > 1 ? call->results[1].address : NULL,
                          strtof(call->config, NULL), (int)shape_elements(call->operands[0].shape)};

    kernels->calls++;
    kernels->last_operand = work.x;
    kernels->last_result = work.scaled;
    if (strcmp(call->config, "fail") == 0)
        return "it was told to";

#ifdef HAS_CUDA
    if (is_gpu(kernels->device)) {
        launch(kernels, call, work);
        return NULL;
    }
#endif

    for (int i = 0; i < work.count; i++) {
        float x = work.x[i];
        work.scaled[i] = work.factor * x;
        if (work.shifted)
            work.shifted[i] = x + 1;
    }
    return NULL;
}

void callers_kernels_begin(struct callers_kernels *kernels, dotrt_device *device) {
    *kernels = (struct callers_kernels){
        device, .target = {sizeof kernels->target, "affine", affine, kernels}};
#ifdef HAS_CUDA
    if (is_gpu(device))
        load(kernels);
#endif
}

void callers_kernels_end(const struct callers_kernels *kernels) {
    cr_expect_eq(kernels->module != NULL, is_gpu(kernels->device));
#ifdef HAS_CUDA
    if (kernels->module)
        unload(kernels);
#endif
}
