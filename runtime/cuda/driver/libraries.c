/* Loads CUDA's libraries, and turns their status codes into errors. */
#include "runtime/cuda/driver/libraries.h"

#include "base/numbers.h"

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
