/* CUDA's part of `dotrt devices`. The libraries are looked for even without a driver, so that one
 * report names all that is missing. */
#include "runtime/survey.h"

#include <stdio.h>

#include "runtime/cuda/driver/gpu.h"

static void survey_gpu(struct text *text, int ordinal) {
    char name[32];
    dotrt_device *device;

    snprintf(name, sizeof name, "cuda:%d", ordinal);
    if (!survey_found(text, name, cuda_open(ordinal, &(dotrt_device_options){0}, &device)))
        return;

    struct target target = device->target;
    const char *kernels = target.lacks_compiler
                              ? "without NVRTC, only library calls and saved plans"
                          : compiler_knows(&gpu_of(device)->compiler, target.architecture)
                              ? "kernels as cubins"
                              : "kernels as PTX, since the GPU is newer than NVRTC";
    device->backend->close(device);

    survey_line(text, name, "%s, sm_%d, %d SMs, about %.0f GB/s; %s", target.description,
                target.architecture, target.multiprocessors, target.bandwidth / 1e9, kernels);
}

/* Returns the driver's version, or 0. */
static int survey_driver(struct text *text) {
    struct driver_library driver;
    if (!survey_found(text, "driver", load_driver(&driver)))
        return 0;

    /* If the driver finds no GPU, opening the first one tells why. */
    int count = 0;
    if (driver.cuInit(0) != CUDA_SUCCESS || driver.cuDeviceGetCount(&count) != CUDA_SUCCESS)
        count = 0;
    for (int ordinal = 0; ordinal == 0 || ordinal < count; ordinal++)
        survey_gpu(text, ordinal);

    survey_line(text, "driver", "for CUDA %d.%d, %s", release_major(driver.version),
                release_minor(driver.version), library_path(FUNCTION_ADDRESS(driver.cuInit)));
    return driver.version;
}

void cuda_survey(struct text *text) {
    struct library_search search = library_search_for(survey_driver(text), 0);
    struct matmul_library matmul;
    struct blas_library blas;
    struct compiler_library compiler;

    if (survey_found(text, "cuBLASLt", load_matmul(search, &matmul))) {
        survey_line(text, "cuBLASLt", "%d.%d.%d, %s", release_major(matmul.version),
                    release_minor(matmul.version), matmul.version % 100,
                    library_path(FUNCTION_ADDRESS(matmul.cublasLtCreate)));
        if (survey_found(text, "cuBLAS", load_blas(&matmul, &blas)))
            survey_line(text, "cuBLAS", "%s", library_path(FUNCTION_ADDRESS(blas.cublasCreate)));
    }

    if (survey_found(text, "NVRTC", load_compiler(search, &compiler)))
        survey_line(text, "NVRTC", "%d.%d, %s", release_major(compiler.version),
                    release_minor(compiler.version),
                    library_path(FUNCTION_ADDRESS(compiler.nvrtcVersion)));
}
