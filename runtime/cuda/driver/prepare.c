/* Prepares a plan for given buffer alignments: chooses an algorithm for each library call, and
 * writes and loads each generated kernel. */
#include "runtime/cuda/driver/gpu.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "runtime/cuda/codegen/pdl_prefetch.h"

enum {
    MATMUL_WORKSPACE_LIMIT = 32 << 20, /* what NVIDIA recommends for Hopper */
    REMEMBERED_STEPS = 64,
};

struct preparation {
    struct gpu_kernel_cache *kernel_cache;
    const struct conditions *conditions;
    struct gpu_prepared *prepared;
    struct arena scratch;
    struct matmul_cache matmuls;
    struct written_kernel *kernels; /* by step */

    /* A ring of the latest distinct steps. Models repeat their layers, and comparing two steps is
     * far quicker than writing a kernel. */
    int originals[REMEMBERED_STEPS];
    int original_count;
};

static void claim_workspace(struct preparation *preparation, const struct step *step,
                            size_t bytes) {
    size_t *claimed = &preparation->prepared->base.workspace_bytes[step->branch];
    *claimed = (size_t)max64((int64_t)*claimed, round_up((int64_t)bytes, ARENA_ALIGNMENT));
}

/* Returns the library workspace that the other branches have left for this step. */
static size_t workspace_limit(const struct preparation *preparation, const struct step *step) {
    size_t room = preparation->conditions->room;

    for (int branch = 0; branch < MAX_BRANCHES; branch++) {
        size_t claimed = preparation->prepared->base.workspace_bytes[branch];
        if (branch != step->branch)
            room -= claimed < room ? claimed : room;
    }
    return room < MATMUL_WORKSPACE_LIMIT ? room : MATMUL_WORKSPACE_LIMIT;
}

static dotrt_error *prepare_step(struct preparation *preparation, int index) {
    const struct step *step = &preparation->conditions->plan->steps.items[index];
    const struct cuda_solver *solver = cuda_solver_of(step->thunk);
    struct step_preparation own = {preparation->kernel_cache,
                                   &preparation->matmuls,
                                   preparation->conditions,
                                   step->thunk,
                                   workspace_limit(preparation, step),
                                   .write_kernel = solver->write_kernel};

    if (solver->library && solver->library->prepare)
        TRY(solver->library->prepare(&own));
    claim_workspace(preparation, step, own.workspace_bytes);
    preparation->prepared->steps[index].state = own.state;

    if (own.write_kernel)
        preparation->kernels[index] = kernel_write(&preparation->scratch, preparation->conditions,
                                                   step->thunk, own.write_kernel);

    if (thunk_region(step->thunk) && step->thunk->call.region->kind != CONTROL_COUNTED)
        preparation->kernels[index] = write_condition_kernel();

    const char *fallback = preparation->kernels[index].fallback;
    if (fallback)
        device_warn(preparation->kernel_cache->base.device,
                    "'%s' runs as %s and not as %s, since a buffer is not aligned to %d bytes",
                    step->thunk->source, fallback, step->thunk->solver->name, FULL_ALIGNMENT);
    return NULL;
}

/* Moves what a launch points at out of the scratch arena. */
static void keep_launch(struct arena *arena, struct kernel_launch *launch) {
    if (launch->table)
        launch->table =
            arena_copy(arena, launch->table, launch->table_words, sizeof *launch->table);
    if (launch->maps)
        launch->maps = arena_copy(arena, launch->maps, launch->map_count, sizeof *launch->maps);
}

static bool accesses_are_alike(const struct conditions *conditions, const struct thunk *a,
                               const struct thunk *b, int index) {
    const struct access *left = thunk_access(a, index), *right = thunk_access(b, index);
    if (left->writes != right->writes || !access_same_walk(&a->nest, left, right))
        return false;
    if (left->buffer == INDEX_BUFFER || right->buffer == INDEX_BUFFER)
        return left->buffer == right->buffer;

    return conditions->alignments[left->buffer] == conditions->alignments[right->buffer] &&
           plan_only_reads(conditions->plan, left) == plan_only_reads(conditions->plan, right) &&
           plan_writing_access(conditions->plan, a, index) ==
               plan_writing_access(conditions->plan, b, index);
}

/* True if two steps differ only in which buffers they use. */
static bool steps_are_alike(const struct conditions *conditions, const struct step *a,
                            const struct step *b) {
    bool alike = a->branch == b->branch && thunk_same_work(a->thunk, b->thunk);
    for (int i = 0; alike && i < a->thunk->nest.accesses.count; i++)
        alike = accesses_are_alike(conditions, a->thunk, b->thunk, i);
    return alike;
}

static dotrt_error *prepare_or_repeat(struct preparation *preparation, int index) {
    const struct step *steps = preparation->conditions->plan->steps.items;

    /* While the tuner collects its search space, every step is prepared, since a decision's weight
     * is the time of all the steps that share it. */
    const struct tuning *tuning = preparation->conditions->plan->tuning;
    int remembered = tuning && tuning->search_space ? 0 : REMEMBERED_STEPS;

    for (int i = 0; i < preparation->original_count && i < remembered; i++) {
        int original = preparation->originals[i];

        if (steps_are_alike(preparation->conditions, &steps[original], &steps[index])) {
            preparation->prepared->steps[index] = preparation->prepared->steps[original];
            preparation->kernels[index] = preparation->kernels[original];
            return NULL;
        }
    }

    preparation->originals[preparation->original_count++ % REMEMBERED_STEPS] = index;
    return prepare_step(preparation, index);
}

static dotrt_error *prepare_all(struct preparation *preparation) {
    const struct conditions *conditions = preparation->conditions;
    const struct step *steps = conditions->plan->steps.items;
    struct gpu_prepared *prepared = preparation->prepared;
    int count = conditions->plan->steps.count;

    GUARD_ALLOCATIONS();

    prepared->steps = NEW_ARRAY(&prepared->arena, struct ready_step, count);
    preparation->kernels = NEW_ARRAY(&preparation->scratch, struct written_kernel, count);

    /* A GEMM can do with less workspace, so the steps that need a fixed amount claim theirs first.
     */
    for (int index = 0; index < count; index++) {
        if (steps[index].thunk->solver->workspace_bytes)
            claim_workspace(preparation, &steps[index],
                            steps[index].thunk->solver->workspace_bytes(steps[index].thunk));
    }

    for (int index = 0; index < count; index++)
        TRY(program_blame(conditions->plan->given, steps[index].thunk->source,
                          prepare_or_repeat(preparation, index)));

    kernels_share_across_sizes(&preparation->scratch, conditions, preparation->kernels);
    kernels_add_pdl_hints(&preparation->scratch, conditions->plan, preparation->kernels);
    for (int index = 0; index < count; index++)
        keep_launch(&prepared->arena, &preparation->kernels[index].launch);

    return kernel_cache_load(preparation->kernel_cache, preparation->kernels, count,
                             conditions->only_queues ? NULL : prepared->steps);
}

dotrt_error *gpu_prepare(struct kernel_cache *kernel_cache, const struct conditions *conditions,
                         struct prepared **result) {
    struct gpu_prepared *prepared = calloc(1, sizeof *prepared);
    REQUIRE_MEMORY(prepared);

    prepared->base = (struct prepared){.device = kernel_cache->device, .plan = conditions->plan};
    struct preparation preparation = {(struct gpu_kernel_cache *)kernel_cache, conditions, prepared,
                                      .matmuls.arena = &prepared->arena};

    struct context_guard guard;
    dotrt_error *error = gpu_enter(gpu_of(kernel_cache->device), &guard);
    if (!error)
        error = gpu_leave(&guard, prepare_all(&preparation));
    arena_release(&preparation.scratch);

    return HAND_OVER(error, &prepared->base, result, gpu_release_prepared);
}

void gpu_release_prepared(struct prepared *base) {
    struct gpu_prepared *prepared = (struct gpu_prepared *)base;
    arena_release(&prepared->arena);
    free(prepared);
}
