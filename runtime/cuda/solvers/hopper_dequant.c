/* The solver for the Hopper GEMM on 16-bit activations and 4-bit or 8-bit weights, which it
 * dequantises in registers. The main loops are in kernels/gemm/hopper_dequant_mainloops.cuh. */
#include "runtime/cuda/solvers/hopper_gemm.h"

#include "base/numbers.h"

enum {
    MMA_ROWS = 16, /* the most for which mma.sync is faster than wgmma */
    FEW_ROWS = 32,
    SHORTEST_DEPTH = 64,
    DEQUANT_REGISTERS = 28, /* for two slices of fragments, and the stored words and scales */
};

/* A tile's m is the most rows that it takes. Each 64 columns have a warpgroup. */
static const struct tile_config configs[] = {
    {"32x64", 1, {32, 64}, .threads = 192, .occupancy = 3},
    {"256x128", 2, {256, 128}, .threads = 384},
    {"256x128_epilogue_warps", 3, {256, 128}, .threads = 384, .schedule = EPILOGUE_WARPS},
    {"64x256_epilogue_warps", 4, {64, 256}, .threads = 640, .schedule = EPILOGUE_WARPS},
    {"192x128_epilogue_warps", 5, {192, 128}, .threads = 384, .schedule = EPILOGUE_WARPS},
    {"160x128_epilogue_warps", 6, {160, 128}, .threads = 384, .schedule = EPILOGUE_WARPS},
    {"96x128", 7, {96, 128}, .threads = 384},
    {"256x128_stream_k", 8, {256, 128}, .threads = 384, .schedule = STREAM_K},
};

/* TMA pads the end of k with stored zeros, and (0 - zero) * scale can overflow f16 where no real
 * weight does. The infinity would meet a padded activation and give NaN, so the depth of such
 * weights' tiles has to divide k. */
static int limit_depth(const struct gemm_problem *problem, const struct quantised *weights,
                       int depth) {
    if (problem->element != DOTRT_F16 || !quantised_has(weights, TERM_ZERO))
        return depth;
    return (int)sym_alignment(depth, nest_extent(&problem->product->nest, ROLE_K), 1);
}

static bool match_weights(const struct gemm_problem *problem, int side, struct quantised *weights) {
    return (side == ACCESS_RHS || product_can_swap(problem->product)) &&
           match_repackable_weights(problem->product, side, weights) &&
           limit_depth(problem, weights, SHORTEST_DEPTH) == SHORTEST_DEPTH;
}

static bool needs_repacking(const struct gemm_problem *problem, int side,
                            const struct quantised *weights) {
    return weights->is_unpacked || !tma_can_load_stored(problem, side);
}

/* The side of the product that has the weights, or -1. If both sides could, weights that TMA can
 * load as they are go first, and then the right operand. */
static int find_weights(const struct gemm_problem *problem) {
    int found = -1;
    if (!hopper_takes(problem) || problem->product->ragged_role == ROLE_K || !problem->has_mma ||
        type_bits(problem->element) != 16)
        return -1;

    for (int side = ACCESS_RHS; side >= ACCESS_LHS; side--) {
        struct quantised weights;
        if (!match_weights(problem, side, &weights))
            continue;

        if (!needs_repacking(problem, side, &weights))
            return side;
        found = found < 0 ? side : found;
    }
    return found;
}

bool dequant_takes(const struct gemm_problem *problem) {
    return find_weights(problem) >= 0;
}

/* The product has been swapped if need be, so its weights are B. */
static struct quantised weights_of(const struct gemm_problem *problem) {
    struct quantised weights;
    match_quantised(problem->product, ACCESS_RHS, &weights);
    return weights;
}

static bool adapt(struct offer *offer, struct thunk *product, bool is_member) {
    struct gemm_problem problem = analyze_product(offer->plan, product, NULL);
    int side = find_weights(&problem);
    if (side < 0)
        return false;

    if (side == ACCESS_LHS) {
        product_swap(offer->arena, product);
        problem = analyze_product(offer->plan, product, NULL);
    }

    struct quantised weights = weights_of(&problem);
    if (needs_repacking(&problem, ACCESS_RHS, &weights)) {
        if (is_member || !product_repack_weights(offer, product, &weights))
            return false;

        problem = analyze_product(offer->plan, product, NULL);
        if (!match_weights(&problem, ACCESS_RHS, &weights) ||
            needs_repacking(&problem, ACCESS_RHS, &weights))
            return false;
    }

    /* wgmma could transpose A, but a tile of few rows is narrower than a box. */
    problem.operands[ACCESS_LHS].is_load &= problem.operands[ACCESS_LHS].along == ROLE_K;
    problem.operands[ACCESS_LHS].along = ROLE_K;
    return hopper_adapt_a(offer, product, &problem, is_member);
}

/* The narrowest wgmma for the rows, after dealing them evenly to as few tiles as can be. Groups of
 * ragged rows differ, so a tile has room for twice the average. */
static int tile_rows(const struct gemm_problem *problem, const struct tile_config *config) {
    int64_t rows = problem->groups > 1 ? divide_up(2 * problem->m, problem->groups) : problem->m;

    rows = divide_up(rows, divide_up(rows, config->tile.m));
    return rows <= 8 ? 8 : (int)round_up(rows, 16);
}

static struct mainloop describe(const struct gemm_problem *problem,
                                const struct tile_config *config, struct quantised weights) {
    const struct target *target = problem->target;
    const struct gpu_costs *costs = gpu_costs(target);
    int bits = type_bits(weights.stored), rows = tile_rows(problem, config);

    /* Few rows stream the weights in whole cache lines. More rows would make such a stage too
     * large. */
    int depth = rows <= FEW_ROWS       ? 8 * SWIZZLE_BYTES / bits
                : rows <= 2 * FEW_ROWS ? 2 * SHORTEST_DEPTH
                                       : SHORTEST_DEPTH;
    struct mnk tile = {rows, config->tile.n / problem->dots.count,
                       limit_depth(problem, &weights, depth)};
    double count = (double)config->tile.n * tile.k;
    double mma =
        2 * count * rows * target->multiprocessors /
        (costs->hopper_dequant_mma_efficiency * tensor_core_rate(target, problem->element));
    double dequant =
        count * costs->hopper_dequant_time * (weights.computes_in_f32 ? 1.5 : 1) *
        (rows <= FEW_ROWS && config->threads == THREE_WARPGROUPS ? costs->hopper_dequant_lone_time
                                                                 : 1);
    int registers = OTHER_REGISTERS + DEQUANT_REGISTERS + rows / 2;

    return (struct mainloop){
        rows <= MMA_ROWS ? "dequant_mma" : "dequant",
        tile,
        problem->dots.count,
        16,
        bits,
        registers,
        .consumer_registers =
            config->threads == THREE_WARPGROUPS && registers > EQUAL_REGISTERS - OTHER_REGISTERS
                ? 208
                : 0,
        .stage_seconds = mma + dequant,
        .stage_latency = tile.k * costs->hopper_dequant_latency + mma,
        .has_rows_as_columns = true,
    };
}

static bool lay_out(struct gemm_problem *problem, const struct tile_config *config,
                    struct geometry *geometry) {
    struct mainloop loop = describe(problem, config, weights_of(problem));
    return !hopper_lacks_tiles(problem, config) && hopper_lay_out(problem, config, &loop, geometry);
}

static struct counters count(const struct gemm_problem *problem, const struct geometry *geometry) {
    struct mainloop loop = describe(problem, geometry->config, weights_of(problem));
    return hopper_count(problem, geometry, &loop);
}

static void print(struct kernel *member, const struct gemm_problem *problem,
                  const struct geometry *geometry) {
    struct quantised weights = weights_of(problem);
    struct mainloop loop = describe(problem, geometry->config, weights);

    hopper_print(member, problem, geometry, &loop,
                 arena_printf(member->body.arena, "static constexpr int block_depth = %d;\n",
                              (int)min64(weights.block_depth, loop.tile.k)));
    print_scales(member, problem, ACCESS_RHS, &weights, TERM_COUNT);
}

static const struct family family = {"gemm/hopper.cuh",
                                     .splits_k = true,
                                     .takes_ragged = true,
                                     .adapt = adapt,
                                     lay_out,
                                     count,
                                     print};

const struct family_solver dequant_solver = {
    {{"dequant", THUNK_PRODUCT, configs, COUNT_OF(configs), .keeps_weights_narrow = true,
      .offer = offer_family, .workspace_bytes = hopper_workspace_bytes},
     .write_kernel = hopper_write_kernel},
    &family,
};
