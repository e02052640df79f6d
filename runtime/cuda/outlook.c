#include "runtime/cuda/outlook.h"

#include "runtime/cuda/tensor_cores.h"

enum {
    /* Of one range: what leaves room in the cache, and what one block asks for without delay. */
    MOST_BYTES = 8 << 20,
    MOST_BYTES_OF_BLOCK = 256 << 10,
};

/* Which steps are short would vary with the sizes, and make kernels that no rehearsal has seen. A
 * table of members may leave no room for another argument. */
bool step_takes_outlook(const dotrt_plan *plan, const struct thunk *step) {
    return plan->target.architecture >= HOPPER && !plan->is_sized && step_is_short(plan, step) &&
           cuda_solver_of(step)->library == LIBRARY_NONE && !thunk_has_members(step);
}

static bool *find_read_by_libraries(struct arena *arena, const dotrt_plan *plan) {
    bool *is_read = NEW_ARRAY(arena, bool, plan->buffers.count);

    for (int index = 0; index < plan->steps.count; index++) {
        const struct thunk *step = plan->steps.items[index].thunk;
        if (cuda_solver_of(step)->library == LIBRARY_NONE)
            continue;

        for (int i = 0; i < step->nest.accesses.count; i++) {
            if (thunk_access(step, i)->buffer >= 0)
                is_read[thunk_access(step, i)->buffer] = true;
        }
    }
    return is_read;
}

static bool writes_any_of(const struct thunk *step, const bool *buffers) {
    for (int i = 0; i < step->nest.accesses.count; i++) {
        if (thunk_access(step, i)->writes && buffers[thunk_access(step, i)->buffer])
            return true;
    }
    return false;
}

/* Intermediates are in the cache already. */
static void prefetch_reads(const dotrt_plan *plan, const struct thunk *step,
                           struct kernel_launch *launch) {
    struct outlook *outlook = &launch->outlook;

    for (int i = 0; i < step->nest.accesses.count && outlook->prefetch_count < MAX_PREFETCHES;
         i++) {
        const struct access *access = thunk_access(step, i);
        if (access->writes || access->buffer < 0 ||
            buffer_is_in_arena(plan_buffer(plan, plan_host(plan, access))))
            continue;

        int64_t lowest, highest;
        access_range(&step->nest, access, &lowest, &highest);

        struct prefetch range = {access->buffer, type_array_bytes(access->type, lowest),
                                 type_array_bytes(access->type, highest + 1)};
        int64_t bytes = range.end - range.start;
        bool is_mostly_read = 2 * thunk_access_bytes(step, i) > (double)bytes;

        if (is_mostly_read && bytes <= MOST_BYTES &&
            bytes <= (int64_t)launch->blocks * MOST_BYTES_OF_BLOCK)
            outlook->prefetches[outlook->prefetch_count++] = range;
    }
}

void kernels_look_ahead(struct arena *arena, const dotrt_plan *plan,
                        struct written_kernel *kernels) {
    const bool *read_by_libraries = find_read_by_libraries(arena, plan);
    struct kernel_launch *product = NULL; /* the latest, if only short kernels have followed it */

    for (int index = plan->packing_steps; index < plan->steps.count; index++) {
        const struct thunk *step = plan->steps.items[index].thunk;
        struct kernel_launch *launch = &kernels[index].launch;

        /* Some of cuBLAS's kernels start early too, and it does not say what they read before they
         * wait. One of the caller's may follow the last step. */
        launch->outlook.releases_next =
            index + 1 < plan->steps.count && !writes_any_of(step, read_by_libraries);

        if (!launch->takes_outlook)
            product = NULL;
        if (product)
            prefetch_reads(plan, step, product);
        if (launch->takes_outlook && step->kind == THUNK_PRODUCT)
            product = launch;
    }
}
