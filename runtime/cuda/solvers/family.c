#include "runtime/cuda/solvers/family.h"

#include <math.h>

#include "base/numbers.h"
#include "thunks/real_product.h"
#include "thunks/split_k.h"

enum {
    SPLIT_K_GRAIN = 256 /* a multiple of every vector and tile's k, and worth a block */
};

struct proposal {
    const struct tile_config *config;
    int64_t split_k_depth; /* 0 if k stays whole */
    double seconds, reduction_seconds;
    int64_t stream_k_bytes;
};

static const struct family *family_of(const struct solver *solver) {
    return ((const struct family_solver *)solver)->family;
}

/* Returns a copy of a product or a group that suits the family, or NULL. */
static struct thunk *adapt(const struct family *family, struct offer *offer,
                           const struct thunk *thunk, bool is_member) {
    struct arena *arena = offer->arena;
    struct thunk *copy = thunk_clone(arena, thunk);
    if (thunk->kind == THUNK_PRODUCT && product_is_ragged(thunk) && !family->takes_ragged)
        return NULL;
    if (thunk->kind == THUNK_PRODUCT && family->is_real &&
        type_kind(product_dots(thunk).accumulator) == KIND_COMPLEX &&
        (nest_find(&thunk->nest, ROLE_LOOKUP) >= 0 || !product_make_real(arena, copy)))
        return NULL;
    if (thunk->kind == THUNK_PRODUCT)
        return !family->adapt || family->adapt(offer, copy, is_member) ? copy : NULL;

    copy->members.items = NEW_ARRAY(arena, struct thunk *, thunk->members.count);
    for (int i = 0; i < thunk->members.count; i++) {
        if (!(copy->members.items[i] = adapt(family, offer, thunk->members.items[i], true)))
            return NULL;
    }
    return copy;
}

/* The estimate for one launch of all the problems, or INFINITY if the config cannot run them. */
static double launch_seconds(const struct family *family, const struct gemm_problem *problems,
                             int count, const struct tile_config *config, double bytes,
                             struct geometry *all) {
    struct counters total = {0};
    double in_turn = 0; /* the time of the members one after another */
    bool are_uneven = false;
    double slowest = 0; /* a member with a long k takes its time, however short the others are */
    *all = (struct geometry){0};

    for (int i = 0; i < count; i++) {
        struct gemm_problem problem = problems[i];
        struct geometry geometry = {0};

        /* The blocks of a group's members are interleaved, so a cluster would mix members. Stream-K
         * has the whole GPU, and the workspace, to itself. */
        if (!family->lay_out(&problem, config, &geometry) ||
            (count > 1 && (geometry.cluster > 1 || geometry_streams_k(&geometry))))
            return INFINITY;

        struct counters counters = family->count(&problem, &geometry);
        geometry_join(all, &geometry);
        counters_join(&total, &counters);
        if (count > 1) {
            double own = kernel_seconds(&counters, &geometry, problem.target, 0);
            slowest = fmax(slowest, own);
            in_turn += own;
            are_uneven |= geometry.blocks > geometry.persistent_blocks &&
                          geometry.persistent_blocks > 0 && problem.k != problems[0].k;
        }
    }

    if (count * all->tensor_maps > MAX_TENSOR_MAPS)
        return INFINITY;

    /* Persistent blocks of very different lengths pack no better than separate launches do. */
    return fmax(are_uneven ? in_turn : slowest,
                kernel_seconds(&total, all, problems[0].target, bytes));
}

/* Splits k into enough partitions to fill the GPU with one wave. */
static struct proposal propose_split_k(const struct family *family, struct gemm_problem problem,
                                       const struct tile_config *config, struct geometry whole) {
    const struct target *target = problem.target;
    double room = geometry_occupancy(&whole, target) * target->multiprocessors / whole.blocks;
    int64_t depth = round_up(divide_up(problem.k, (int64_t)fmax(1, room)), SPLIT_K_GRAIN);
    int64_t partitions = divide_up(problem.k, depth);

    /* Every size in the bucket needs at least two partitions. */
    if (sym_lowest(nest_extent(&problem.product->nest, ROLE_K)) <= depth)
        return (struct proposal){.seconds = INFINITY};

    problem.batch *= partitions;
    problem.k = depth;
    double partial_bytes = (double)problem.batch * (double)problem.m * (double)problem.n *
                           problem.dots.count * type_bytes(problem.dots.accumulator);
    double bytes = thunk_bytes(problem.product) + partial_bytes;

    return (struct proposal){
        config, depth, launch_seconds(family, &problem, 1, config, bytes, &whole),
        target_move_seconds(target, partial_bytes, gpu_costs(target)->split_k_dram_efficiency)};
}

static void keep_better(struct proposal *best, struct proposal other) {
    if (other.seconds + other.reduction_seconds < best->seconds + best->reduction_seconds)
        *best = other;
}

static bool offer_proposal(const struct solver *solver, struct thunk *thunk,
                           struct proposal proposal, struct offer *offer) {
    const struct family *family = family_of(solver);
    struct thunk *steps[2] = {thunk};
    if (!proposal.config ||
        (proposal.split_k_depth > 0 &&
         !product_split_k(offer->plan, offer->arena, thunk, proposal.split_k_depth, steps)) ||
        (family->finish && thunk->kind == THUNK_PRODUCT && !family->finish(offer, steps[0])))
        return false;

    if (thunk->kind == THUNK_PRODUCT)
        steps[0]->stream_k_bytes = proposal.stream_k_bytes;

    offer_own_step(offer, solver, steps[0], proposal.seconds)->config = proposal.config;
    if (steps[1])
        offer_helper_step(offer, steps[1], "adds up the partial sums of split-K");
    return true;
}

bool offer_family(const struct solver *solver, const struct thunk *given, struct offer *offer) {
    const struct family *family = family_of(solver);
    const struct target *target = &offer->plan->target;
    struct thunk *thunk = gpu_has(target, GPU_MMA) ? adapt(family, offer, given, false) : NULL;
    if (!thunk)
        return false;

    int count = thunk_member_count(thunk);
    struct gemm_problem *problems = NEW_ARRAY(offer->arena, struct gemm_problem, count);
    for (int i = 0; i < count; i++)
        problems[i] = analyze_product(offer->plan, thunk_member(thunk, i), NULL);

    bool may_split = family->splits_k && thunk->kind == THUNK_PRODUCT &&
                     !product_is_ragged(thunk) && !target->avoids_copies;
    struct proposal best = {.seconds = INFINITY};
    double bytes = thunk_bytes(thunk);

    for (int i = 0; i < solver->config_count; i++) {
        const struct tile_config *config = &solver->configs[i];
        if (offer->config && offer->config != config)
            continue;

        struct geometry geometry;
        double seconds = launch_seconds(family, problems, count, config, bytes, &geometry);

        keep_better(&best, (struct proposal){config, .seconds = seconds,
                                             .stream_k_bytes = geometry.stream_k_bytes});
        if (may_split && isfinite(seconds) && !geometry_streams_k(&geometry) &&
            geometry.blocks < 2 * target->multiprocessors)
            keep_better(&best, propose_split_k(family, problems[0], config, geometry));
    }
    return offer_proposal(solver, thunk, best, offer);
}

static void write_member(struct kernel *member, const void *context) {
    const struct thunk *whole = context;
    const struct family *family = family_of(whole->solver);
    struct gemm_problem problem = member_problem(member);
    struct geometry geometry = {0};

    family->lay_out(&problem, whole->config, &geometry);
    set_launch(member, &problem, &geometry);
    family->print(member, &problem, &geometry);
}

void write_family(struct kernel *kernel) {
    kernel->header = family_of(kernel->step->solver)->header;
    write_horizontal_fusion(kernel, write_member);
}
