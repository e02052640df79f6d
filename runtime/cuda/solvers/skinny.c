/* The solver for GEMVs and GEMMs of a few rows, as in decoding, which are bound by streaming B. */
#include "runtime/cuda/solvers/family.h"

#include <math.h>

#include "base/numbers.h"
#include "runtime/cuda/solvers/skinny_tile.h"
#include "thunks/pack_operand.h"

enum {
    SHARING_REGISTERS = 128, /* with more, too few blocks share an SM to keep DRAM busy */
    B_REGISTERS = 32,        /* more would pass that limit */
};

enum schedule {
    ONE_TILE,
    PERSISTENT,
};

/* A name has the tile's columns, and the warps that split k. */
static const struct tile_config configs[] = {
    {"n16_split8", 1, .tile.n = 16, .warps = {1, 1, 8}},
    {"n32_split8", 2, .tile.n = 32, .warps = {1, 1, 8}},
    {"n64_split8", 3, .tile.n = 64, .warps = {1, 1, 8}},
    {"n16_split16", 4, .tile.n = 16, .warps = {1, 1, 16}},
    {"n32_split16", 5, .tile.n = 32, .warps = {1, 1, 16}},
    {"n16_split4", 6, .tile.n = 16, .warps = {1, 1, 4}},
    {"n64_split4", 7, .tile.n = 64, .warps = {1, 2, 4}},
    {"n128", 8, .tile.n = 128, .warps = {1, 4, 1}},
    {"n16_split16_persistent", 9, .tile.n = 16, .warps = {1, 1, 16}, .schedule = PERSISTENT},
};

/* The kernel reads the weights once, so a copy of them pays only if it is made once. */
static void repack_constant_weights(struct offer *offer, struct thunk *product) {
    struct quantised weights;
    if (!match_repackable_weights(product, ACCESS_RHS, &weights) ||
        !weights_are_constant(offer->plan, product, &weights))
        return;

    struct gemm_problem problem = analyze_product(offer->plan, product, NULL);
    if (type_bits(problem.element) == 16 &&
        (weights.is_unpacked || problem.operands[ACCESS_RHS].along != ROLE_K))
        product_repack_weights(offer, product, &weights);
}

/* The shorter of m and n becomes the rows. */
static bool adapt(struct offer *offer, struct thunk *product, bool is_member) {
    if (product_can_swap(product) &&
        nest_size(&product->nest, ROLE_M) > nest_size(&product->nest, ROLE_N))
        product_swap(offer->arena, product);
    if (!is_member)
        repack_constant_weights(offer, product);
    return true;
}

static bool lay_out(struct gemm_problem *problem, const struct tile_config *config,
                    struct geometry *geometry) {
    if (!problem->has_mma)
        return false;

    geometry->tile = (struct mnk){problem->m == 1 ? 1 : problem->m <= 8 ? 8 : 16, config->tile.n};
    geometry->config = config;
    geometry->warps = config->warps;
    if (config->schedule == PERSISTENT) {
        geometry->persistent_blocks = problem->target->multiprocessors;
        geometry->max_occupancy = 1;
    }

    skinny_tile_lay_out(problem, B_REGISTERS, geometry);
    return true;
}

/* An SM that holds only one block loads nothing between the end of one and the start of the next.
 * Only a gated GEMM is sure to need as many registers as were estimated. */
static bool runs_alone_in_waves(const struct gemm_problem *problem,
                                const struct geometry *geometry) {
    return problem->dots.count > 1 && geometry_occupancy(geometry, problem->target) == 1 &&
           geometry->blocks > problem->target->multiprocessors;
}

static struct counters count(const struct gemm_problem *problem, const struct geometry *geometry) {
    const struct gpu_costs *costs = gpu_costs(problem->target);
    const struct gemm_operand *b = &problem->operands[ACCESS_RHS];
    struct counters counters = skinny_tile_count(problem, geometry);

    if (problem->m > geometry->tile.m && problem->operands[ACCESS_RESULT].along == ROLE_M)
        counters.slowdown = costs->skinny_transposed_slowdown;
    else if (geometry->config->schedule == PERSISTENT)
        counters.slowdown = b->vector * b->point_bytes >= FULL_ALIGNMENT
                                ? costs->skinny_persistent_slowdown
                                : costs->skinny_narrow_slowdown;
    else if (geometry->registers > SHARING_REGISTERS || geometry->warps.k == 1 ||
             runs_alone_in_waves(problem, geometry))
        counters.slowdown = costs->skinny_drain_slowdown;

    if (problem->m > geometry->tile.m)
        counters.slowdown = fmax(1, counters.slowdown) * costs->skinny_reread_slowdown;
    return counters;
}

static void print(struct kernel *member, const struct gemm_problem *problem,
                  const struct geometry *geometry) {
    skinny_tile_print(member, problem, geometry, problem->operands[ACCESS_RHS].is_read_only);
    text_printf(&member->body,
                "__forceinline__ void run(u32 block) const {\nskinny_gemm<%d>(*this, block);\n}\n",
                geometry->persistent_blocks);
}

static const struct family family = {
    "gemm/skinny.cuh", .splits_k = true, .is_real = true, .adapt = adapt, lay_out, count, print};

const struct family_solver skinny_solver = {
    {{"skinny", THUNK_PRODUCT, configs, COUNT_OF(configs), .offer = offer_family},
     .write_kernel = write_family},
    &family,
};
