/* Compiles generated source with NVRTC, and says what else the result depends on. */
#define _GNU_SOURCE /* for dladdr */
#include "runtime/cuda/driver/libraries.h"

#include <dlfcn.h>
#include <stdio.h>

#include "base/numbers.h"
#include "runtime/cuda/codegen/kernel.h"

static dotrt_error *compiler_error(const struct compiler_library *library, nvrtcResult status,
                                   const char *call) {
    if (status == NVRTC_SUCCESS)
        return NULL;

    dotrt_code code = status == NVRTC_ERROR_OUT_OF_MEMORY ? DOTRT_OUT_OF_MEMORY : DOTRT_DEVICE;
    return error_new(code, "%s failed: %s", call, library->nvrtcGetErrorString(status));
}

#define NVRTC(function, ...) compiler_error(library, library->function(__VA_ARGS__), #function)

static dotrt_error *error_with_log(const struct compiler_library *library, nvrtcProgram program) {
    GUARD_WITH_SCRATCH(scratch);
    size_t size;
    TRY(NVRTC(nvrtcGetProgramLogSize, program, &size));

    char *log = arena_allocate(&scratch, size + 1, 1);
    TRY(NVRTC(nvrtcGetProgramLog, program, log));
    return error_new(DOTRT_DEVICE, "NVRTC could not compile the kernels:\n%.4000s", log);
}

struct flags {
    char target[32];
    const char *list[6];
};

/* Only the last flag has no effect on the code. It turns NVRTC's own cache off. */
static void list_flags(int architecture, struct flags *flags) {
    *flags = (struct flags){
        .list = {flags->target, "-std=c++17", "-default-device", "-minimal", "-w", "--no-cache"}};
    snprintf(flags->target, sizeof flags->target, "-arch=sm_%d%s", architecture,
             architecture == 90 ? "a" : "");
}

struct digest compiler_input_digest(int architecture) {
    struct digest digest = {0};
    struct flags flags;
    list_flags(architecture, &flags);

    for (int i = 0; i < COUNT_OF(flags.list); i++)
        digest_string(&digest, flags.list[i]);
    for (int i = 0; i < kernel_header_count; i++)
        digest_string(&digest, kernel_header_texts[i]);
    return digest;
}

/* nvrtcVersion omits the patch level, and learning the full version takes a compilation. The
 * library's first page is already in memory, and identifies the build: it holds the ELF headers
 * with the size of every segment, and usually the GNU build ID. */
struct digest_text compiler_build(const struct compiler_library *library) {
    Dl_info file;
    dladdr(FUNCTION_ADDRESS(library->nvrtcCompileProgram), &file);
    return digest_of(file.dli_fbase, 4096);
}

bool compiler_knows(const struct compiler_library *library, int architecture) {
    int known[64], count;
    if (library->nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS || count > COUNT_OF(known) ||
        library->nvrtcGetSupportedArchs(known) != NVRTC_SUCCESS)
        return true; /* the compilation then reports what is wrong */

    while (count > 0 && known[count - 1] != architecture)
        count--;
    return count > 0;
}

/* Returns the virtual architecture for a GPU that NVRTC does not know. Only the first of each
 * generation is tried, since NVIDIA has renamed others between releases: sm_101 became sm_110. */
static int virtual_architecture(const struct compiler_library *library, int architecture) {
    int generation = architecture - architecture % 10;
    while (generation > 0 && !compiler_knows(library, generation))
        generation -= 10;
    return generation;
}

static dotrt_error *build(const struct compiler_library *library, nvrtcProgram program,
                          struct compiler_options options, struct arena *arena,
                          struct record *image) {
    GUARD_ALLOCATIONS();
    struct flags flags;
    list_flags(options.architecture, &flags);

    bool is_known = compiler_knows(library, options.architecture);
    bool is_ptx = options.wants_ptx || !is_known;
    if (is_ptx)
        snprintf(flags.target, sizeof flags.target, "-arch=compute_%d",
                 is_known ? options.architecture
                          : virtual_architecture(library, options.architecture));

    /* NVRTC has a cache, and so the flag that turns the cache off, from 12.9 on. */
    int count = COUNT_OF(flags.list) - (options.uses_cache || library->version < RELEASE(12, 9));
    if (library->nvrtcCompileProgram(program, count, flags.list) != NVRTC_SUCCESS)
        return error_with_log(library, program);
    TRY(is_ptx ? NVRTC(nvrtcGetPTXSize, program, &image->size)
               : NVRTC(nvrtcGetCUBINSize, program, &image->size));

    char *bytes = arena_allocate(arena, image->size + 1, 1);
    image->bytes = bytes;
    return is_ptx ? NVRTC(nvrtcGetPTX, program, bytes) : NVRTC(nvrtcGetCUBIN, program, bytes);
}

dotrt_error *compile_kernels(const struct compiler_library *library, struct arena *arena,
                             const char *source, struct compiler_options options,
                             struct record *image) {
    nvrtcProgram program;
    TRY(NVRTC(nvrtcCreateProgram, &program, source, "dotrt.cu", kernel_header_count,
              kernel_header_texts, kernel_header_names));

    dotrt_error *error = build(library, program, options, arena, image);
    return error_first(error, NVRTC(nvrtcDestroyProgram, &program));
}
