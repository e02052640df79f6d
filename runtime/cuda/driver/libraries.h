/* CUDA's libraries are loaded with dlopen, so that one binary runs with or without them, and
 * with any release from CUDA 12.4 on. Every function in the lists below must exist in 12.4. */
#pragma once

#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <nvrtc.h>

#include "base/digest.h"
#include "base/records.h"
#include "runtime/shared_library.h"

/* Every version here is numbered as cuBLAS numbers its own: 120405 for 12.4.5. */
#define RELEASE(major, minor) (10000 * (major) + 100 * (minor))
#define OLDEST_CUDA RELEASE(12, 4)
#define DRIVER_ADVICE "a GPU needs NVIDIA's driver, version 550 or later"

static inline int release_major(int version) {
    return version / 10000;
}

static inline int release_minor(int version) {
    return version / 100 % 100;
}

/* CUDA 12 has the functions that take edge data, but only CUDA 13 gives them the plain names. */
#if CUDA_VERSION < 13000
#undef cuStreamGetCaptureInfo
#define cuStreamGetCaptureInfo cuStreamGetCaptureInfo_v3
#define cuStreamUpdateCaptureDependencies cuStreamUpdateCaptureDependencies_v2
#define cuGraphAddNode cuGraphAddNode_v2
#define cuGraphNodeGetDependencies cuGraphNodeGetDependencies_v2
#endif

/* CUDA's headers redefine many of these names as versioned ones, such as cuMemAlloc_v2. That
 * applies to the struct fields and to the symbol names alike. */
/* clang-format off */
#define DRIVER_FUNCTIONS(X) \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString) \
    X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute) \
    X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) \
    X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxGetDevice) X(cuStreamGetCtx) \
    X(cuDeviceGetDevResource) X(cuDevSmResourceSplitByCount) X(cuDevResourceGenerateDesc) \
    X(cuGreenCtxCreate) X(cuGreenCtxDestroy) X(cuCtxFromGreenCtx) X(cuCtxGetDevResource) \
    X(cuMemAlloc) X(cuMemFree) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuPointerGetAttributes) \
    X(cuMemAllocHost) X(cuMemFreeHost) X(cuStreamQuery)                                            \
    X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuMemcpyAsync) X(cuMemsetD8Async) \
    X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute) \
    X(cuLaunchKernel) X(cuLaunchKernelEx) X(cuTensorMapEncodeTiled) \
    X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuGraphCreate) X(cuGraphDestroy) \
    X(cuGraphGetNodes) X(cuGraphNodeGetType) X(cuGraphAddNode) X(cuGraphAddChildGraphNode) \
    X(cuGraphConditionalHandleCreate) X(cuThreadExchangeStreamCaptureMode) \
    X(cuStreamGetCaptureInfo) X(cuStreamUpdateCaptureDependencies) \
    X(cuGraphAddEmptyNode) X(cuGraphExecUpdate) X(cuStreamBeginCaptureToGraph) \
    X(cuGraphKernelNodeGetParams) X(cuGraphKernelNodeGetAttribute) \
    X(cuGraphNodeGetDependencies) X(cuGraphMemsetNodeGetParams) \
    X(cuGraphExecKernelNodeSetParams) X(cuGraphExecMemsetNodeSetParams) \
    X(cuGraphMemcpyNodeGetParams) X(cuGraphExecMemcpyNodeSetParams) \
    X(cuGraphInstantiate) X(cuGraphLaunch) X(cuGraphExecDestroy)

#define MATMUL_FUNCTIONS(X) \
    X(cublasLtCreate) X(cublasLtDestroy) X(cublasLtGetStatusString) X(cublasLtMatmul) \
    X(cublasLtMatmulDescInit_internal) X(cublasLtMatmulDescSetAttribute) \
    X(cublasLtMatrixLayoutInit_internal) X(cublasLtMatrixLayoutSetAttribute) \
    X(cublasLtMatmulPreferenceInit_internal) X(cublasLtMatmulPreferenceSetAttribute) \
    X(cublasLtMatmulAlgoGetHeuristic) X(cublasLtMatmulAlgoCheck) X(cublasLtGetVersion) \
    X(cublasLtMatmulAlgoConfigGetAttribute)

#define BLAS_FUNCTIONS(X) \
    X(cublasCreate) X(cublasDestroy) X(cublasSetStream) X(cublasSetWorkspace) \
    X(cublasStrsm) X(cublasDtrsm) X(cublasCtrsm) X(cublasZtrsm) \
    X(cublasStrsmBatched) X(cublasDtrsmBatched) X(cublasCtrsmBatched) X(cublasZtrsmBatched)

#define COMPILER_FUNCTIONS(X) \
    X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram) X(nvrtcGetErrorString) \
    X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN) \
    X(nvrtcGetPTXSize) X(nvrtcGetPTX) X(nvrtcVersion) \
    X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs)
/* clang-format on */

struct driver_library {
    DRIVER_FUNCTIONS(FUNCTION_FIELD)
    int version; /* the latest CUDA that the driver supports */
};

struct matmul_library {
    MATMUL_FUNCTIONS(FUNCTION_FIELD)
    int version;
};

struct blas_library {
    BLAS_FUNCTIONS(FUNCTION_FIELD)
};

struct compiler_library {
    COMPILER_FUNCTIONS(FUNCTION_FIELD)
    int version;
};

/* A library is the copy that the process has loaded, or else the one in the folders of `wheels`, or
 * else the system's. In each place, the newest major version that the driver runs comes first. */
struct library_search {
    int driver_version; /* 0 if there is no driver, which allows any version */
    const char *wheels; /* folders with colons between them, or NULL */
};

/* Takes the folders from $DOTRT_CUDA_WHEELS, which the Python package sets. */
struct library_search library_search_for(int driver_version, uint64_t device_flags);

/* These fail with DOTRT_UNAVAILABLE, and say what to install. cuBLAS is the copy that belongs with
 * the given cuBLASLt. */
dotrt_error *load_driver(struct driver_library *library);
dotrt_error *load_matmul(struct library_search search, struct matmul_library *library);
dotrt_error *load_blas(const struct matmul_library *matmul, struct blas_library *library);
dotrt_error *load_compiler(struct library_search search, struct compiler_library *library);

/* These return NULL for success, and otherwise an error that names the call. */
dotrt_error *driver_error(const struct driver_library *library, CUresult status, const char *call);
dotrt_error *cublas_error(const struct matmul_library *library, cublasStatus_t status,
                          const char *call);

struct compiler_options {
    int architecture;
    bool uses_cache; /* NVRTC's own cache on disk */
    bool wants_ptx;  /* which a later architecture runs too */
};

/* Digests what NVRTC is given beside a kernel's source: the flags and the embedded headers. */
struct digest compiler_input_digest(int architecture);

/* Identifies the exact build of the loaded NVRTC, so that two patch releases differ. */
struct digest_text compiler_build(const struct compiler_library *library);

/* True if NVRTC can make a cubin for the architecture. A newer GPU gets PTX. */
bool compiler_knows(const struct compiler_library *library, int architecture);

/* Compiles source that may include the embedded headers. The image, which is a cubin or PTX, goes
 * in `arena`. No GPU is needed. */
dotrt_error *compile_kernels(const struct compiler_library *library, struct arena *arena,
                             const char *source, struct compiler_options options,
                             struct record *image);
