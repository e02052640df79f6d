/* NVRTC. */
#include "runtime/cuda/driver/libraries.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "runtime/cuda/codegen/kernel.h"
#include "runtime/cuda/cost/tensor_cores.h"

static dotrt_error *compiler_error(const struct compiler_library *library, nvrtcResult status,
                                   const char *call) {
    if (status == NVRTC_SUCCESS)
        return NULL;

    dotrt_code code = status == NVRTC_ERROR_OUT_OF_MEMORY ? DOTRT_OUT_OF_MEMORY : DOTRT_DEVICE;
    return error_new(code, "%s failed: %s", call, library->nvrtcGetErrorString(status));
}

#define NVRTC(function, ...) compiler_error(library, library->function(__VA_ARGS__), #function)

static dotrt_error *error_with_log(const struct compiler_library *library, nvrtcProgram program) {
    size_t size;
    TRY(NVRTC(nvrtcGetProgramLogSize, program, &size));

    char *log = calloc(size + 1, 1);
    if (!log)
        return error_out_of_memory();

    dotrt_error *error = NVRTC(nvrtcGetProgramLog, program, log);
    if (!error)
        error = error_new(DOTRT_DEVICE, "NVRTC could not compile the kernels:\n%.4000s", log);

    free(log);
    return error;
}

static dotrt_error *build(const struct compiler_library *library, nvrtcProgram program,
                          struct compiler_options options) {
    char target[32];
    snprintf(target, sizeof target, "-arch=sm_%d%s", options.architecture,
             options.architecture == 90 ? "a" : "");

    const char *flags[] = {target, "-std=c++17", "-default-device", "-minimal", "-w", "--no-cache"};
    int count = COUNT_OF(flags) - options.uses_cache;
    return library->nvrtcCompileProgram(program, count, flags) == NVRTC_SUCCESS
               ? NULL
               : error_with_log(library, program);
}

static dotrt_error *fetch_cubin(const struct compiler_library *library, nvrtcProgram program,
                                struct arena *arena, struct record *cubin) {
    GUARD_ALLOCATIONS();
    TRY(NVRTC(nvrtcGetCUBINSize, program, &cubin->size));

    char *bytes = arena_allocate(arena, cubin->size + 1, 1);
    cubin->bytes = bytes;
    return NVRTC(nvrtcGetCUBIN, program, bytes);
}

dotrt_error *compile_kernels(const struct compiler_library *library, struct arena *arena,
                             const char *source, struct compiler_options options,
                             struct record *cubin) {
    nvrtcProgram program;
    TRY(NVRTC(nvrtcCreateProgram, &program, source, "dotrt.cu", kernel_header_count,
              kernel_header_texts, kernel_header_names));

    dotrt_error *error = build(library, program, options);
    if (!error)
        error = fetch_cubin(library, program, arena, cubin);

    return error_first(error, NVRTC(nvrtcDestroyProgram, &program));
}
