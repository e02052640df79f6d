#include "runtime/cuda/driver/libraries.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

/* By its name alone first, so that a copy which the process has already loaded is the one used. */
static void *open_library(const char *name) {
    void *handle = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (handle)
        return handle;

    char path[4096];
    snprintf(path, sizeof path, "%s/%s", DOTRT_CUDA_LIBRARY_DIR, name);
    return dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
}

dotrt_error *load_library(const char *name, const char *advice, const struct symbol *symbols,
                          int count) {
    void *handle = open_library(name);
    if (!handle)
        return error_new(DOTRT_UNAVAILABLE, "%s cannot be loaded; %s", name, advice);

    dotrt_error *error = NULL;
    for (int i = 0; !error && i < count; i++) {
        void *function = dlsym(handle, symbols[i].name);
        memcpy(symbols[i].field, &function, sizeof function);
        if (!function)
            error = error_new(DOTRT_UNAVAILABLE, "%s lacks %s; %s", name, symbols[i].name, advice);
    }

    dlclose(handle);
    return error;
}

static const char *const toolkit_advice =
    "install CUDA Toolkit 13, or add its libraries to LD_LIBRARY_PATH";

dotrt_error *load_driver(struct driver_library *library) {
    const struct symbol symbols[] = {DRIVER_FUNCTIONS(LIBRARY_SYMBOL)};
    return load_library("libcuda.so.1", "a GPU needs NVIDIA's driver, version 580 or later",
                        symbols, COUNT_OF(symbols));
}

dotrt_error *load_matmul(struct matmul_library *library) {
    const struct symbol symbols[] = {MATMUL_FUNCTIONS(LIBRARY_SYMBOL)};
    return load_library("libcublasLt.so.13", toolkit_advice, symbols, COUNT_OF(symbols));
}

dotrt_error *load_blas(struct blas_library *library) {
    const struct symbol symbols[] = {BLAS_FUNCTIONS(LIBRARY_SYMBOL)};
    return load_library("libcublas.so.13", toolkit_advice, symbols, COUNT_OF(symbols));
}

dotrt_error *load_compiler(struct compiler_library *library) {
    const struct symbol symbols[] = {COMPILER_FUNCTIONS(LIBRARY_SYMBOL)};
    return load_library("libnvrtc.so.13", toolkit_advice, symbols, COUNT_OF(symbols));
}

dotrt_error *driver_error(const struct driver_library *library, CUresult status, const char *call) {
    if (status == CUDA_SUCCESS)
        return NULL;

    const char *name, *meaning;
    if (library->cuGetErrorName(status, &name) != CUDA_SUCCESS ||
        library->cuGetErrorString(status, &meaning) != CUDA_SUCCESS)
        return error_new(DOTRT_DEVICE, "%s failed with status %d", call, (int)status);

    dotrt_code code = status == CUDA_ERROR_OUT_OF_MEMORY ? DOTRT_OUT_OF_MEMORY : DOTRT_DEVICE;
    return error_new(code, "%s failed: %s (%s)", call, meaning, name);
}

dotrt_error *cublas_error(const struct matmul_library *library, cublasStatus_t status,
                          const char *call) {
    if (status == CUBLAS_STATUS_SUCCESS)
        return NULL;

    dotrt_code code = status == CUBLAS_STATUS_ALLOC_FAILED ? DOTRT_OUT_OF_MEMORY : DOTRT_DEVICE;
    return error_new(code, "%s failed: %s", call, library->cublasLtGetStatusString(status));
}
