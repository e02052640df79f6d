#include "tests/support/emulator.h"

#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/numbers.h"
#include "runtime/cpu/schedule.h"
#include "runtime/cpu/solver.h"
#include "runtime/cuda/solvers/solver.h"
#include "tests/emulator/machine.h"
#include "tests/support/mimic.h"

extern char **environ;

typedef void kernel_entry(void **arguments);

struct emulated_step {
    kernel_entry *entry; /* NULL for a library's */
    struct kernel_launch launch;
    struct memory_region module; /* its constants, and the shared memory that it declares */
};

struct emulation {
    struct prepared base;
    struct arena arena;
    struct emulated_step *steps;
};

/* Modules stay loaded for the life of the process, since building one takes a second. */
static struct {
    struct arena arena;
    struct table by_text;
    LIST(struct emulated_step) kernels;
} built;

static struct backend backend;

/* ---- Building -------------------------------------------------------------------------------- */

static bool succeeds(char *const *words) {
    pid_t child;
    int status;

    return posix_spawnp(&child, words[0], NULL, NULL, words, environ) == 0 &&
           waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 0;
}

static bool write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    bool is_written = file && fputs(text, file) >= 0;
    return file && fclose(file) == 0 && is_written;
}

static bool write_sources(struct arena *arena, const char *folder,
                          const struct kernel_module *module) {
    struct text source = {.arena = arena};
    bool is_written = true;

    for (int i = 0; i < kernel_header_count; i++) {
        const char *name = kernel_header_names[i], *text = kernel_header_texts[i];
        const char *slash = strchr(name, '/');

        if (strncmp(name, "arch/sm", strlen("arch/sm")) == 0)
            text = arena_printf(arena, "#include \"tests/emulator%s\"\n", slash);
        if (slash)
            mkdir(arena_printf(arena, "%s/%.*s", folder, (int)(slash - name), name), S_IRWXU);
        is_written &= write_file(arena_printf(arena, "%s/%s", folder, name), text);
    }

    text_printf(&source,
                "%s\nextern \"C\" {\n[[gnu::visibility(\"hidden\")]] extern char __ehdr_start[], "
                "_end[];\nchar *module_bounds[] = {__ehdr_start, _end};\n",
                kernel_module_source(module, 0, 1));
    for (int i = 0; i < module->texts.count; i++)
        text_printf(&source,
                    "void entry_%d(void **arguments) { call_kernel(scope_%d::kernel_%d, "
                    "arguments); }\n",
                    i, i, i);

    text_add(&source, "}\n");
    return is_written && write_file(arena_printf(arena, "%s/module.cc", folder), source.bytes);
}

/* Several builds of one checkout can share their objects, in the folder $DOTRT_EMULATOR_OBJECTS.
 * The name leaves the headers out, so the folder must not outlive a change to them. */
static char *kept_object(struct arena *arena, const struct kernel_module *module) {
    const char *folder = getenv("DOTRT_EMULATOR_OBJECTS"),
               *source = kernel_module_source(module, 0, 1);
    return folder ? arena_printf(arena, "%s/%s.o", folder, digest_of(source, strlen(source)).string)
                  : NULL;
}

/* Linking is a step of its own, to leave ThreadSanitizer's library out. A vector that is not
 * aligned ends the process. */
static void *build_in(struct arena *arena, const char *folder, const struct kernel_module *module) {
    char *source = arena_printf(arena, "%s/module.cc", folder);
    char *object = arena_printf(arena, "%s/module.o", folder);
    char *kept = kept_object(arena, module);
    char *library = arena_printf(arena, "%s/module.so", folder);
    char *root = TESTS_DIR "/..";

    /* clang-format off */
    char *compile[] = {
        "g++", "-std=c++17", "-w", "-Wno-psabi", "-fPIC", "-fno-exceptions",
        "-fno-strict-aliasing", "-fno-gnu-unique",
        "-fsanitize=thread,alignment,bounds", "-fsanitize-undefined-trap-on-error",
        "--param=tsan-instrument-func-entry-exit=0", "-I", root, "-I", (char *)folder,
        "-c", source, "-o", object, NULL,
    };
    /* clang-format on */
    bool is_kept = kept && access(kept, R_OK) == 0;
    if (!is_kept && !(write_sources(arena, folder, module) && succeeds(compile)))
        return NULL;

    /* A hard link appears whole, so other processes may look for it meanwhile. */
    is_kept = is_kept || (kept && link(object, kept) == 0);
    char *linking[] = {"g++",   "-shared", is_kept ? kept : object, MACHINE_PATH, "-o",
                       library, NULL};
    return succeeds(linking) ? dlopen(library, RTLD_NOW) : NULL;
}

static dotrt_error *build(struct arena *arena, const struct kernel_module *module) {
    const char *temporary = getenv("TMPDIR");
    char *folder = mkdtemp(arena_printf(arena, "%s/dotrt-XXXXXX", temporary ? temporary : "/tmp"));
    void *library = folder ? build_in(arena, folder, module) : NULL;
    char **bounds = library ? dlsym(library, "module_bounds") : NULL;

    if (!bounds || !succeeds((char *[]){"rm", "-r", folder, NULL}))
        return error_new(DOTRT_DEVICE, "the kernels in %s could not be built",
                         folder ? folder : "");

    for (int i = 0; i < module->texts.count; i++) {
        struct emulated_step kernel = {.module = {bounds[0], bounds[1], true, true}};
        void *entry = dlsym(library, arena_printf(arena, "entry_%d", i));
        memcpy((void *)&kernel.entry, (const void *)&entry, sizeof entry);

        table_set(&built.arena, &built.by_text,
                  arena_printf(&built.arena, "%s", module->texts.items[i]), built.kernels.count);
        APPEND(&built.arena, &built.kernels, kernel);
    }
    return NULL;
}

/* The CPU's loops stand in for cuBLASLt, but know no block scales. Such a GEMM takes the kernel
 * that it would fall back to on a GPU. */
static kernel_writer *writer_of(const struct thunk *step) {
    if (step->kind == THUNK_GEMM && step->contraction.epilogue.block_scales)
        return write_plain_contraction;
    return cuda_solver_of(step)->library ? NULL : cuda_solver_of(step)->write_kernel;
}

static dotrt_error *prepare_steps(struct emulation *emulation,
                                  const struct conditions *conditions) {
    struct arena *arena = &emulation->arena;
    GUARD_ALLOCATIONS();

    int count = conditions->plan->steps.count;
    struct written_kernel *kernels = NEW_ARRAY(arena, struct written_kernel, count);
    struct kernel_module module = {.arena = arena};
    emulation->steps = NEW_ARRAY(arena, struct emulated_step, count);

    for (int i = 0; i < count; i++) {
        const struct thunk *step = conditions->plan->steps.items[i].thunk;
        if (!writer_of(step))
            continue;

        size_t *claimed = &emulation->base.workspace_bytes[conditions->plan->steps.items[i].branch];
        size_t bytes = step->solver->workspace_bytes ? step->solver->workspace_bytes(step) : 0;
        *claimed = bytes > *claimed ? bytes : *claimed;

        kernels[i] = kernel_write(arena, conditions, step, writer_of(step));
        if (table_find(&built.by_text, kernels[i].text) < 0)
            kernel_module_add(&module, &kernels[i]);
    }

    if (module.texts.count > 0)
        TRY(build(arena, &module));

    for (int i = 0; i < count; i++) {
        if (kernels[i].text)
            emulation->steps[i] = built.kernels.items[table_find(&built.by_text, kernels[i].text)];
        emulation->steps[i].launch = kernels[i].launch;
    }
    return NULL;
}

static void release_prepared(struct prepared *prepared) {
    arena_release(&((struct emulation *)prepared)->arena);
    free(prepared);
}

static dotrt_error *prepare(struct kernel_cache *kernel_cache, const struct conditions *conditions,
                            struct prepared **prepared) {
    struct emulation *emulation = calloc(1, sizeof *emulation);
    if (!emulation)
        return error_out_of_memory();

    emulation->base = (struct prepared){.device = kernel_cache->device, .plan = conditions->plan};
    dotrt_error *error = conditions->only_queues ? NULL : prepare_steps(emulation, conditions);

    if (error)
        release_prepared(&emulation->base);
    else
        *prepared = &emulation->base;
    return error;
}

/* ---- Running --------------------------------------------------------------------------------- */

static void encode_maps(const struct kernel_launch *launch, struct kernel_arguments *arguments) {
    for (int i = 0; i < launch->map_count; i++) {
        const struct tensor_map *own = &launch->maps[i];
        const struct mapped_tensor *tensor = &arguments->tensors[i];
        struct machine_map map = {
            tensor->start,
            {(int64_t)tensor->extents[0], (int64_t)tensor->extents[1], (int64_t)tensor->extents[2]},
            {(int64_t)tensor->strides[0], (int64_t)tensor->strides[1]},
            {own->box[0], own->box[1]},
            own->element_bytes,
        };
        memcpy(arguments->maps[i], &map, sizeof map);
    }
}

static dotrt_error *run_kernel(const struct execution *execution, int index) {
    const struct emulation *emulation = (const struct emulation *)execution->prepared;
    const dotrt_plan *plan = emulation->base.plan;
    const struct thunk *step = plan->steps.items[index].thunk;
    const struct emulated_step *kernel = &emulation->steps[index];

    struct kernel_arguments arguments;
    struct memory_region *regions = calloc((size_t)step->nest.accesses.count + 3, sizeof *regions);
    int count = 0;
    if (!regions)
        return error_out_of_memory();

    kernel_list_arguments(&kernel->launch, &plan->steps.items[index], execution->addresses,
                          &arguments);
    encode_maps(&kernel->launch, &arguments);
    regions[count++] = kernel->module;
    regions[count++] =
        (struct memory_region){(char *)&arguments, (char *)(&arguments + 1), false, true};

    int branch = plan->steps.items[index].branch;
    const char *workspace = execution->addresses->workspaces[branch];
    if (kernel->launch.takes_workspace)
        regions[count++] = (struct memory_region){
            workspace, workspace + emulation->base.workspace_bytes[branch], true};

    for (int i = 0; i < step->nest.accesses.count; i++) {
        const struct access *access = thunk_access(step, i);
        if (access->buffer == INDEX_BUFFER)
            continue;

        const char *start = execution->addresses->buffers[access->buffer];
        regions[count++] =
            (struct memory_region){start,
                                   start + sym_evaluate(plan_buffer(plan, access->buffer)->bytes,
                                                        execution->addresses->sizes),
                                   access->writes, plan_only_reads(plan, access)};
    }

    const char *failure = machine_run(&(struct machine_launch){
        kernel->entry, arguments.values, arguments.blocks, kernel->launch.threads,
        kernel->launch.shared_bytes, kernel->launch.uses_pdl, regions, count,
        kernel->launch.takes_workspace});
    free(regions);
    return failure ? error_new(DOTRT_DEVICE, "%s", failure) : NULL;
}

static dotrt_error *run_matmul(const struct execution *execution, const struct thunk *step) {
    void *workspace = malloc(loops_solver.base.workspace_bytes(step));
    if (!workspace)
        return error_out_of_memory();

    mimic_matmul(step, &(struct share){execution->addresses, workspace, .parts = 1});
    free(workspace);
    return NULL;
}

static dotrt_error *run_step(const struct execution *execution, int index) {
    const struct thunk *step = execution->prepared->plan->steps.items[index].thunk;
    struct fixed_thunk storage;
    if (step->kind == THUNK_GEMM || step->kind == THUNK_SOLVE)
        step = thunk_at_sizes(step, execution->addresses->sizes, &storage);

    switch (step->kind) {
    case THUNK_GEMM:
        return writer_of(step) ? run_kernel(execution, index) : run_matmul(execution, step);
    case THUNK_SOLVE:
        openblas_trsm_solver.run(step, &(struct share){execution->addresses, .parts = 1});
        return NULL;
    case THUNK_COLLECTIVE:
        return cpu_run_collective(execution, step);
    case THUNK_CUSTOM:
        return run_custom_call(execution, step, NULL);
    case THUNK_CONTROL:
        return NULL;
    default:
        return run_kernel(execution, index);
    }
}

static dotrt_error *enqueue(const struct execution *execution, int first, int end, void *stream) {
    (void)stream;

    for (int index = first; index < end; index++)
        TRY_IN(run_step(execution, index), "instruction '%s'",
               execution->prepared->plan->steps.items[index].thunk->source);
    return NULL;
}

dotrt_error *open_emulator(dotrt_device **device) {
    if (!succeeds((char *[]){"g++", "-fsyntax-only", "-xc++", "/dev/null", NULL}))
        return error_new(DOTRT_UNAVAILABLE, "the emulator needs g++");
    TRY(dotrt_device_open("cpu", NULL, device));

    backend = *(*device)->backend;
    backend.prepare = prepare;
    backend.release_prepared = release_prepared;
    backend.enqueue = enqueue;

    (*device)->backend = &backend;
    fake_gpu_target(&(*device)->target);
    return NULL;
}
