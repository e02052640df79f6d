/* The CPU back end: its target, its table of solvers, and its memory. Enqueueing a step runs the
 * step to completion. */
#include "runtime/cpu/solver.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "runtime/cpu/gemm/openblas_library.h"
#include "runtime/cpu/schedule.h"
#include "thunks/select/collective_cost.h"

struct cpu {
    dotrt_device base;
    struct workers *workers;
};

static const struct cpu_solver custom_solver = {{"custom", THUNK_CUSTOM, .offer = offer_move}};
const struct cpu_solver cpu_control_solver = {{"control", THUNK_CONTROL, .offer = offer_control}};
static const struct cpu_solver mpi_solver = {{"mpi", THUNK_COLLECTIVE, .offer = offer_collective}};

static const struct solver *const solvers[] = {
#ifndef DOTRT_WITHOUT_OPENBLAS
    &openblas_gemm_solver.base, &openblas_ragged_solver.base,
#endif
    &openblas_trsm_solver.base, &tiled_copy_solver.base,
    &blocks_solver.base,        &loops_solver.base,
    &ragged_loops_solver.base,  &custom_solver.base,
#ifndef DOTRT_WITHOUT_OPENBLAS
    &panels_solver.base,
#endif
    &indexed_copy_solver.base,  &mpi_solver.base,
    &cpu_scatter_solver.base,   &cpu_scan_solver.base,
    &cpu_sort_solver.base,      &cpu_control_solver.base,
#ifdef DOTRT_HAS_XSMM
    &xsmm_solver.base,          &xsmm_reducing_solver.base,
#endif
    &microkernel_solver.base,
};

/* Round figures for a desktop processor. They only have to rank the solvers for one thunk. */
void cpu_target(struct target *target) {
    *target = (struct target){
        .name = "cpu",
        .description = "the CPU",
        .multiprocessors = 1,
        .max_branches = 1,
        .cheap_branches = 1,
        .bandwidth = 1e10,
        .launch_seconds = 1e-7,
        .rates = {[DOTRT_F32] = 1e11, [DOTRT_F64] = 5e10, [DOTRT_C64] = 1e11, [DOTRT_C128] = 5e10},
        .link_bandwidth = 1e10,
        .link_seconds = 2e-6,
        .solvers = solvers,
        .solver_count = COUNT_OF(solvers),
    };
}

static void close_device(dotrt_device *device) {
    workers_release(((struct cpu *)device)->workers);
    free(device);
}

static dotrt_error *allocate(dotrt_device *device, size_t bytes, void **memory) {
    if (device->options.allocate)
        return device_ask_allocator(device, bytes, memory);

    size_t installed = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);

    /* The kernel overcommits memory, and would kill the process when the pages are touched. */
    if (bytes > installed)
        return error_new(DOTRT_OUT_OF_MEMORY, "%zu bytes are needed, but this machine has %zu",
                         bytes, installed);

    /* glibc fails to reuse the blocks of aligned_alloc when sizes change. So the memory is aligned
     * within a plain block, whose address is stored just before the memory. */
    char *block = malloc((size_t)round_up((int64_t)bytes, ARENA_ALIGNMENT) + ARENA_ALIGNMENT);
    if (!block)
        return error_new(DOTRT_OUT_OF_MEMORY, "out of host memory for %zu bytes", bytes);

    *memory = block + ARENA_ALIGNMENT - (uintptr_t)block % ARENA_ALIGNMENT;
    ((void **)*memory)[-1] = block;
    return NULL;
}

static void free_memory(dotrt_device *device, void *memory) {
    if (device->options.free)
        device->options.free(device->options.allocator_user, memory);
    else
        free(((void **)memory)[-1]);
}

static dotrt_error *copy_memory(dotrt_device *device, void *to, const void *from, size_t bytes) {
    (void)device;
    memmove(to, from, bytes);
    return NULL;
}

static dotrt_error *enqueue_copy(dotrt_device *device, const struct copy *copy, void *stream) {
    (void)stream;
    return copy_memory(device, copy->to, copy->from, copy->bytes);
}

static dotrt_error *fill_memory(dotrt_device *device, void *memory, uint8_t byte, size_t bytes,
                                void *stream) {
    (void)device;
    (void)stream;
    memset(memory, byte, bytes);
    return NULL;
}

static dotrt_error *wait_for_nothing(dotrt_device *device, void *stream) {
    (void)device;
    (void)stream;
    return NULL;
}

static dotrt_error *query(dotrt_device *device, void *stream, bool *has_finished) {
    (void)device;
    (void)stream;
    *has_finished = true;
    return NULL;
}

static dotrt_error *open_kernel_cache(dotrt_device *device, struct kernel_cache **kernel_cache) {
    *kernel_cache = malloc(sizeof **kernel_cache);
    REQUIRE_MEMORY(*kernel_cache);

    (*kernel_cache)->device = device;
    return NULL;
}

static void close_kernel_cache(struct kernel_cache *kernel_cache) {
    free(kernel_cache);
}

static dotrt_error *prepare(struct kernel_cache *kernel_cache, const struct conditions *conditions,
                            struct prepared **prepared) {
    return cpu_prepare(((struct cpu *)kernel_cache->device)->workers, kernel_cache->device,
                       conditions, prepared);
}

static const struct backend backend = {
    .close = close_device,
    .allocate = allocate,
    .free = free_memory,
    .allocate_host = allocate,
    .free_host = free_memory,
    .write = copy_memory,
    .read = copy_memory,
    .fill = fill_memory,
    .copy = enqueue_copy,
    .wait = wait_for_nothing,
    .query = query,
    .open_kernel_cache = open_kernel_cache,
    .close_kernel_cache = close_kernel_cache,
    .prepare = prepare,
    .release_prepared = cpu_release_prepared,
    .enqueue = cpu_enqueue,
};

dotrt_error *cpu_open(const dotrt_device_options *options, dotrt_device **device) {
    if (options->context || options->stream)
        return INVALID("the CPU takes no CUDA context and no stream");
    TRY(openblas_load());

    struct cpu *cpu = malloc(sizeof *cpu);
    dotrt_error *error =
        cpu ? workers_create(options, MAX_THREADS, &cpu->workers) : error_out_of_memory();
    if (!cpu || error) {
        free(cpu);
        return error;
    }

    *device = &cpu->base;
    **device = (dotrt_device){.backend = &backend, .options = *options, .name = "cpu"};
    openblas_describe((*device)->libraries, sizeof(*device)->libraries);

    struct target *target = &(*device)->target;
    cpu_target(target);
    target->max_branches = (int)min64(workers_count(cpu->workers), MAX_BRANCHES);
    target->cheap_branches = target->max_branches;
    return NULL;
}
