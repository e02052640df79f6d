/* The fallback solvers for contractions and ragged dots: simple kernels without tensor cores. */
#include "runtime/cuda/solvers/solver.h"

#include "base/numbers.h"
#include "runtime/cuda/codegen/contraction_source.h"
#include "thunks/select/roofline.h"

enum {
    SIDE = 16, /* a block is a square of threads */
    SMALLEST_TILED_AREA = 128,
    THREADS_TO_FILL_SM = 1024,
    TERMS_PER_LANE = 16,
    LAUNCHES_TO_BE_LONG = 4,
    WAITS_BESIDE_K = 3, /* for the group sizes, the first loads and the stores */
};

/* The elements that a thread computes along one side of a tile. */
static int per_thread(int64_t extent, dotrt_type accumulator) {
    int most = type_kind(accumulator) == KIND_COMPLEX ? 2 : 4;
    return (int)min64(most, power_of_two_above(divide_up(extent, SIDE)));
}

static void write_tiles(struct kernel *kernel, const struct nest *nest) {
    int down = per_thread(nest_size(nest, ROLE_M), kernel->step->contraction.accumulator);
    int across = per_thread(nest_size(nest, ROLE_N), kernel->step->contraction.accumulator);
    const char *tile =
        arena_printf(kernel->body.arena, "plain_tile<problem, %d, %d>", down, across);

    kernel->header = "gemm/plain.cuh";
    print_tiled_contraction(kernel, nest, tile, SIDE * down, SIDE * across);
}

static symint result_elements(const struct nest *nest) {
    return sym_multiply(nest_extent(nest, ROLE_BATCH),
                        sym_multiply(nest_extent(nest, ROLE_M), nest_extent(nest, ROLE_N)));
}

static void write_elements(struct kernel *kernel, const struct nest *nest, symint elements) {
    int64_t enough_threads =
        (int64_t)THREADS_TO_FILL_SM * kernel->conditions->plan->target.multiprocessors;
    int lanes = 1;

    while (lanes < CONTRACTION_THREADS && elements.value * lanes < enough_threads &&
           nest_size(nest, ROLE_K) > (int64_t)lanes * TERMS_PER_LANE)
        lanes *= 2;

    const char *function =
        arena_printf(kernel->body.arena, "contract_by_element<%d, %d>", CONTRACTION_THREADS, lanes);
    kernel->header = "gemm/plain.cuh";
    print_contraction(kernel, nest, function, sym_divide_up(elements, CONTRACTION_THREADS / lanes));
}

void write_plain_contraction(struct kernel *kernel) {
    /* The axes that would be a loop of library calls are batch axes for this kernel. */
    struct nest nest = kernel->step->nest;
    for (int axis = 0; axis < nest.rank; axis++) {
        if (nest.roles[axis] == ROLE_LOOP)
            nest.roles[axis] = ROLE_BATCH;
    }

    int64_t m = nest_size(&nest, ROLE_M), n = nest_size(&nest, ROLE_N);
    symint elements = result_elements(&nest);
    bool shares_few_loads = m * n < SMALLEST_TILED_AREA || m == 1 || n == 1;

    if (shares_few_loads && sym_highest(elements) / CONTRACTION_THREADS < MAX_BLOCKS)
        write_elements(kernel, &nest, elements);
    else
        write_tiles(kernel, &nest);
}

void write_late_activation(struct kernel *kernel) {
    const struct nest *nest = &kernel->step->nest;

    kernel->header = "gemm/plain.cuh";
    print_contraction(kernel, nest, "activate_in_place",
                      sym_divide_up(result_elements(nest), CONTRACTION_THREADS));
}

static void write_ragged(struct kernel *kernel) {
    write_tiles(kernel, &kernel->step->nest);
}

static double estimate(const struct thunk *thunk, const struct target *target) {
    const struct gpu_costs *costs = gpu_costs(target);
    return target_move_seconds(target, thunk_bytes(thunk), costs->plain_dram_efficiency) +
           thunk_flops(thunk) * gpu_f64_slowdown(target, thunk->contraction.accumulator) /
               (costs->plain_fma_efficiency * target->rates[DOTRT_F32]);
}

static bool offer_always(const struct solver *solver, const struct thunk *thunk,
                         struct offer *offer) {
    nest_fold(&offer_own_step(offer, solver, thunk, estimate(thunk, &offer->plan->target))->nest);
    return true;
}

/* A block finds its group first, and then waits for memory in each step along k. That keeps a small
 * ragged dot from looking faster here than as a product. */
static bool offer_ragged(const struct solver *solver, const struct thunk *thunk,
                         struct offer *offer) {
    const struct target *target = &offer->plan->target;
    const struct gpu_costs *costs = gpu_costs(target);
    int64_t parts =
        thunk->contraction.ragged_role == ROLE_K ? nest_size(&thunk->nest, ROLE_GROUP) : 1;
    int64_t waits = divide_up(nest_size(&thunk->nest, ROLE_K), parts * SIDE) + WAITS_BESIDE_K;
    double seconds = estimate(thunk, target) + (double)waits * costs->dram_latency;

    nest_fold(&offer_own_step(offer, solver, thunk, seconds)->nest);
    return true;
}

/* If k and one of m and n are tiny, a library's tiles are nearly empty, and this kernel
 * competes. No fusion is decided for it, so its margin is part of its estimate. */
static bool offer_if_shallow(const struct solver *solver, const struct thunk *thunk,
                             struct offer *offer) {
    const struct nest *nest = &thunk->nest;
    const struct target *target = &offer->plan->target;

    if (thunk_is_pinned(thunk) || nest_size(nest, ROLE_K) > SIDE ||
        min64(nest_size(nest, ROLE_M), nest_size(nest, ROLE_N)) > SIDE ||
        thunk_bytes(thunk) <= LAUNCHES_TO_BE_LONG * target->launch_seconds * target->bandwidth ||
        gpu_widens_slowly(target, thunk->contraction.accumulator))
        return false;

    double seconds = (1 + target->kernel_margin) * estimate(thunk, target);
    nest_fold(&offer_own_step(offer, solver, thunk, seconds)->nest);
    return true;
}

const struct cuda_solver shallow_solver = {
    {"plain", THUNK_CONTRACTION, .offer = offer_if_shallow},
    .write_kernel = write_plain_contraction,
};

const struct cuda_solver plain_solver = {
    {"plain", THUNK_CONTRACTION, .fallback = true, .offer = offer_always},
    .write_kernel = write_plain_contraction,
};

const struct cuda_solver ragged_solver = {
    {"plain", THUNK_RAGGED, .fallback = true, .offer = offer_ragged},
    .write_kernel = write_ragged,
};
