#include "runtime/cuda/codegen/pdl_prefetch.h"

#include "base/numbers.h"
#include "runtime/cuda/cost/tensor_cores.h"
#include "runtime/cuda/solvers/family.h"

enum {
    /* One kernel's prefetches must leave room in L2, and must not delay any of its blocks. */
    MAX_PREFETCH_BYTES = 8 << 20,
    MAX_PREFETCH_BYTES_PER_BLOCK = 256 << 10,

    LAUNCHES_TO_REPAY_L1 = 16, /* the time of skinny GEMMs that repays a launch without PDL */
};

static bool has_pdl_hints(const dotrt_plan *plan) {
    return gpu_has(&plan->target, GPU_PDL);
}

/* A table of members may leave no room for another argument. */
bool step_takes_pdl_hints(const dotrt_plan *plan, const struct thunk *step) {
    return has_pdl_hints(plan) && step_is_short(plan, step) && !cuda_solver_of(step)->library &&
           !thunk_has_members(step);
}

/* A body names the memory of its ports by buffers of its own. */
static int used_as(const dotrt_plan *plan, const struct access *access) {
    return plan->has_regions ? plan_host(plan, access->buffer) : access->buffer;
}

static bool *find_used_by_libraries(struct arena *arena, const dotrt_plan *plan) {
    bool *is_used = NEW_ARRAY(arena, bool, plan->buffers.count);

    for (int index = 0; index < plan->steps.count; index++) {
        const struct thunk *step = plan->steps.items[index].thunk;
        if (!cuda_solver_of(step)->library || thunk_region(step))
            continue;

        for (int i = 0; i < step->nest.accesses.count; i++) {
            if (thunk_access(step, i)->buffer >= 0)
                is_used[used_as(plan, thunk_access(step, i))] = true;
        }
    }
    return is_used;
}

static bool writes_any_of(const dotrt_plan *plan, const struct thunk *step, const bool *buffers) {
    for (int i = 0; i < step->nest.accesses.count; i++) {
        if (thunk_access(step, i)->writes && buffers[used_as(plan, thunk_access(step, i))])
            return true;
    }
    return false;
}

static void add_prefetch(struct kernel_launch *launch, struct prefetch range) {
    struct pdl_hints *pdl_hints = &launch->pdl_hints;
    int64_t room =
        min64(MAX_PREFETCH_BYTES, sym_lowest(launch->blocks) * MAX_PREFETCH_BYTES_PER_BLOCK);

    for (int i = 0; i < pdl_hints->prefetch_count; i++) {
        const struct prefetch *other = &pdl_hints->prefetches[i];
        if (other->buffer == range.buffer && other->start <= range.start && range.end <= other->end)
            return;
        room -= other->end - other->start;
    }

    if (pdl_hints->prefetch_count < MAX_PREFETCHES && range.end - range.start <= room)
        pdl_hints->prefetches[pdl_hints->prefetch_count++] = range;
}

/* Intermediates are skipped, because the step that wrote them has left them in L2. So are
 * buffers of varying size, because the prefetching step need not be updated for new sizes. */
static void prefetch_reads(const dotrt_plan *plan, const struct thunk *step,
                           struct kernel_launch *launch) {
    FOR_EACH_INDEXED(i, const struct access *, access, step->nest.accesses) {
        if (access->writes || access->buffer < 0 ||
            !sym_is_fixed(plan_buffer(plan, access->buffer)->bytes) ||
            buffer_is_in_arena(plan_buffer(plan, plan_host(plan, access->buffer))))
            continue;

        int64_t lowest, highest;
        access_range_at_top(&step->nest, access, &lowest, &highest);

        struct prefetch range = {access->buffer, type_array_bytes(access->type, lowest),
                                 type_array_bytes(access->type, highest + 1)};
        bool is_mostly_read = 2 * thunk_access_bytes(step, i) > (double)(range.end - range.start);

        if (is_mostly_read)
            add_prefetch(launch, range);
    }
}

/* An SM divides its memory between L1 and shared memory only when it is idle, which PDL prevents.
 * A TMA kernel leaves hardly any L1, and skinny GEMMs are then a quarter slower. So the first of a
 * long run of them waits for the SMs to drain. */
static void restore_l1(const dotrt_plan *plan, struct written_kernel *kernels) {
    double seconds = 0; /* of the skinny GEMMs up to the next TMA kernel */
    int first = 0;

    for (int index = plan->steps.count - 1; index >= plan->packing_steps; index--) {
        const struct thunk *step = plan->steps.items[index].thunk;

        if (step->solver == &skinny_solver.cuda.base) {
            seconds += step->seconds;
            first = index;
        } else if (kernels[index].launch.map_count > 0) {
            if (seconds > LAUNCHES_TO_REPAY_L1 * plan->target.launch_seconds)
                kernels[first].launch.uses_pdl = false;
            seconds = 0;
        }
    }
}

void kernels_add_pdl_hints(struct arena *arena, const dotrt_plan *plan,
                           struct written_kernel *kernels) {
    if (!has_pdl_hints(plan))
        return;

    restore_l1(plan, kernels);

    const bool *used_by_libraries = find_used_by_libraries(arena, plan);
    struct kernel_launch *product = NULL; /* the last GEMM, if only short kernels follow it */
    bool feeds_library = false; /* a kernel that may still be running writes for a library */

    for (int index = plan->packing_steps; index < plan->steps.count; index++) {
        const struct thunk *step = plan->steps.items[index].thunk;
        struct kernel_launch *launch = &kernels[index].launch;

        /* Some of cuBLAS's kernels use PDL too, and NVIDIA does not say whether they read their
         * scales before they wait. So the hints do not trigger PDL while a kernel that may still be
         * running writes a buffer that a library uses. Nor do they in the last step, which the
         * caller's kernels follow. The GEMM templates call pdl_trigger themselves, when it suits
         * them. */
        feeds_library = (launch->uses_pdl || thunk_region(step)) &&
                        (feeds_library || writes_any_of(plan, step, used_by_libraries));
        launch->pdl_hints.triggers_next =
            !feeds_library && index + 1 < plan->steps.count && step->kind != THUNK_PRODUCT;

        if (!launch->takes_pdl_hints)
            product = NULL;
        if (product)
            prefetch_reads(plan, step, product);
        if (launch->takes_pdl_hints && step->kind == THUNK_PRODUCT)
            product = launch;
    }
}
