/* The solver for the warp-specialised TMA and wgmma GEMM of sm_90, in kernels/gemm/hopper.cuh. It
 * multiplies 16-bit floats and s8 directly, and f32 and c64 as products of bf16 parts. A helper
 * step packs any operand that TMA cannot read. */
#include "runtime/cuda/solvers/hopper_gemm.h"

#include "base/numbers.h"

enum {
    SPLIT_DEPTH = 32,     /* the k of a stage of f32 or c64, after which the sums are promoted */
    SPLIT_COLUMNS = 128,  /* a wider wgmma leaves no registers for the promoted totals */
    SPLIT_REGISTERS = 24, /* for the parts of A */
};

/* The two Bs of a gated GEMM share a tile's columns. The blocks of a cluster lie along m. */
static const struct tile_config configs[] = {
    {"128x256_epilogue_warps_cluster2",
     1,
     {128, 256},
     .threads = 384,
     .cluster = 2,
     .schedule = EPILOGUE_WARPS},
    {"128x256_epilogue_warps", 2, {128, 256}, .threads = 384, .schedule = EPILOGUE_WARPS},
    {"128x128_epilogue_warps_cluster2",
     3,
     {128, 128},
     .threads = 384,
     .cluster = 2,
     .schedule = EPILOGUE_WARPS},
    {"128x256", 4, {128, 256}, .threads = 384},
    {"128x128", 5, {128, 128}, .threads = 512},
    {"64x256", 6, {64, 256}, .threads = 384},
    {"64x192", 7, {64, 192}, .threads = 512},
    {"64x128", 8, {64, 128}, .threads = 256, .occupancy = 2},
    {"64x64", 9, {64, 64}, .threads = 256, .occupancy = 2},
    {"128x256_cooperative_cluster2",
     10,
     {128, 256},
     .threads = 320,
     .cluster = 2,
     .schedule = COOPERATIVE},
    {"128x256_cooperative", 11, {128, 256}, .threads = 320, .schedule = COOPERATIVE},
    {"128x176_pingpong_cluster2",
     12,
     {128, 176},
     .threads = 384,
     .cluster = 2,
     .schedule = PINGPONG},
    {"128x208_pingpong_cluster2",
     13,
     {128, 208},
     .threads = 384,
     .cluster = 2,
     .schedule = PINGPONG},
    {"128x128_epilogue_warps", 14, {128, 128}, .threads = 384, .schedule = EPILOGUE_WARPS},
    {"128x64_epilogue_warps", 15, {128, 64}, .threads = 384, .schedule = EPILOGUE_WARPS},
    {"128x128_cooperative", 16, {128, 128}, .threads = 384, .schedule = COOPERATIVE},
    {"128x128_cooperative_cluster2",
     17,
     {128, 128},
     .threads = 384,
     .cluster = 2,
     .schedule = COOPERATIVE},
    {"64x256_epilogue_warps", 18, {64, 256}, .threads = 256, .schedule = EPILOGUE_WARPS},
    {"64x128_epilogue_warps", 19, {64, 128}, .threads = 256, .schedule = EPILOGUE_WARPS},
};

/* ---- Operands -------------------------------------------------------------------------------- */

/* True if the product is multiplied as bf16 parts. */
static bool splits(const struct gemm_problem *problem) {
    return problem->dots.bf16_products > 0 && type_bytes(problem->element) > 2;
}

static int split_parts(const struct gemm_problem *problem) {
    return problem->dots.bf16_products == 3 ? 2 : 3;
}

/* The matrices of B that one wgmma multiplies side by side: those of a gated GEMM, or the real and
 * the imaginary one. */
static int side_by_side(const struct gemm_problem *problem) {
    return problem->element == DOTRT_C64 ? 2 : problem->dots.count;
}

static int b_matrices(const struct gemm_problem *problem) {
    return side_by_side(problem) * (splits(problem) ? split_parts(problem) : 1);
}

/* Sets the type in which TMA loads A. Returns false if the kernel cannot multiply the operands. */
static bool choose_element(struct gemm_problem *problem) {
    if (!splits(problem))
        return problem->has_mma && type_bytes(problem->element) <= 2;

    /* Only the slow path loads through the operands' own code, an element at a time. */
    problem->element = problem->dots.accumulator;
    limit_vector(problem, ACCESS_LHS, 1, 1);
    limit_vector(problem, ACCESS_RHS, 1, 1);
    return problem->dots.count == 1;
}

/* The memory traffic of both operands in each run, if the operand `side` is the one to be split.
 * Splitting reads 4 bytes for each float, and writes 6 that the kernel then reads. Packing reads 4
 * and writes 4. A constant is split or packed only once, so only the kernel's read counts. */
static double split_cost(const dotrt_plan *plan, const struct gemm_problem *problem, int side) {
    double cost = 0;

    for (int own = ACCESS_LHS; own <= ACCESS_RHS; own++) {
        int lead = problem->operands[own].lead;
        double bytes = own == side ? 4 + 6 + 6 : tma_can_load(problem, own) ? 4 : 4 + 4 + 4;

        if (operand_is_constant(plan, problem->product, own))
            bytes = own == side ? 6 : 4;
        cost += lead < 0 ? 1
                         : bytes * (double)access_elements(&problem->product->nest,
                                                           thunk_access(problem->product, lead));
    }
    return cost;
}

/* The swap makes m the short side if there is one, and else makes the result contiguous along n.
 * For f32 and c64 it matters more that B is the operand that costs less to split. */
static bool should_swap(const dotrt_plan *plan, const struct gemm_problem *problem) {
    if (splits(problem)) {
        double ratio =
            split_cost(plan, problem, ACCESS_RHS) / split_cost(plan, problem, ACCESS_LHS);
        if (ratio > 1.05 || ratio < 1 / 1.05)
            return ratio > 1;
    }
    return min64(problem->m, problem->n) <= WGMMA_ROWS
               ? problem->m > problem->n
               : problem->operands[ACCESS_RESULT].along == ROLE_M;
}

static bool adapt(struct offer *offer, struct thunk *product, bool is_member) {
    struct gemm_problem problem = analyze_product(offer->plan, product, NULL);
    if (!hopper_takes(&problem) || dequant_takes(&problem) || !choose_element(&problem) ||
        (splits(&problem) &&
         (is_member || product_is_ragged(product) || problem.k < SPLIT_DEPTH / 2)))
        return false;

    if (should_swap(offer->plan, &problem) && product_can_swap(product)) {
        product_swap(offer->arena, product);
        problem = analyze_product(offer->plan, product, NULL);
        choose_element(&problem);
    }

    if (splits(&problem))
        product_follow_result(product, ROLE_N);

    bool packs_b = !splits(&problem) && !tma_can_load(&problem, ACCESS_RHS);
    return hopper_adapt_a(offer, product, &problem, is_member) &&
           (!packs_b ||
            (!is_member && product_pack_operand(offer, product, ACCESS_RHS, problem.element,
                                                tma_minor_role(&problem, ACCESS_RHS))));
}

static bool finish(struct offer *offer, struct thunk *step) {
    struct gemm_problem problem = analyze_product(offer->plan, step, NULL);
    return !splits(&problem) || product_split_operand(offer, step, split_parts(&problem));
}

/* ---- Geometry -------------------------------------------------------------------------------- */

static bool suits(const struct gemm_problem *problem, const struct tile_config *config) {
    int columns = config->tile.n / side_by_side(problem);

    if (hopper_lacks_tiles(problem, config))
        return false;

    /* Ping-pong pays where the epilogue is long beside the main loop, as it is for s8. */
    if (config->schedule == PINGPONG)
        return problem->element == DOTRT_S8 && problem->dots.count == 1;
    if (splits(problem))
        return config->tile.n <= SPLIT_COLUMNS && config->threads <= THREE_WARPGROUPS &&
               columns % BOX_COLUMNS == 0;
    return tma_minor_role(problem, ACCESS_RHS) == ROLE_K || columns % BOX_COLUMNS == 0;
}

/* The registers that each consumer thread takes by setmaxnreg, or 0 if it needs no more than the
 * other warps. Epilogue warps need more than a producer. */
static int consumer_registers(const struct gemm_problem *problem,
                              const struct tile_config *config) {
    if (config->schedule == PINGPONG)
        return 240;
    if (!splits(problem) || config->tile.n < SPLIT_COLUMNS || config->threads != THREE_WARPGROUPS)
        return 0;
    return config->schedule == EPILOGUE_WARPS ? 208 : 232;
}

/* ---- Cost ------------------------------------------------------------------------------------ */

/* The main loop's rate relative to cuBLAS's. Narrow tiles wait for shared memory. */
static double mma_efficiency(const struct gemm_problem *problem, const struct tile_config *config) {
    const struct gpu_costs *costs = gpu_costs(problem->target);
    if (splits(problem))
        return costs->hopper_split_mma_efficiency /
               (1 + costs->hopper_split_columns / config->tile.n);
    if (config->schedule == PINGPONG)
        return costs->hopper_pingpong_mma_efficiency /
               (1 + costs->hopper_pingpong_smem_columns / config->tile.n);
    return (config->cluster > 1 ? costs->hopper_cluster_mma_efficiency
                                : costs->hopper_mma_efficiency) /
           (1 + costs->hopper_smem_columns / config->tile.n);
}

/* The time that one stage's wgmmas keep an SM's tensor cores busy. */
static double mma_seconds(const struct gemm_problem *problem, const struct tile_config *config,
                          int depth) {
    int products = splits(problem) ? problem->dots.bf16_products * side_by_side(problem) : 1;
    double rate =
        tensor_core_rate(problem->target, splits(problem) ? DOTRT_BF16 : problem->element);

    return 2.0 * products * config->tile.m * config->tile.n * depth *
           problem->target->multiprocessors / (mma_efficiency(problem, config) * rate);
}

/* ---- The family ------------------------------------------------------------------------------ */

static struct mainloop describe(const struct gemm_problem *problem,
                                const struct tile_config *config) {
    const struct gpu_costs *costs = gpu_costs(problem->target);
    int bits = 8 * type_bytes(problem->element);
    struct mnk tile = {config->tile.m, config->tile.n / side_by_side(problem),
                       splits(problem) ? SPLIT_DEPTH : 8 * SWIZZLE_BYTES / bits};

    /* A lone warpgroup leaves the tensor cores idle while it splits and promotes. */
    double mma = mma_seconds(problem, config, tile.k);
    double latency = splits(problem)
                         ? mma + costs->hopper_split_latency * side_by_side(problem)
                         : costs->hopper_iteration_latency *
                               (problem->m <= WGMMA_ROWS / 2 ? costs->hopper_half_tile_latency : 1);

    return (struct mainloop){
        splits(problem) ? "split" : "wgmma",
        tile,
        b_matrices(problem),
        bits,
        splits(problem) ? 16 : bits,
        OTHER_REGISTERS + (splits(problem) ? config->tile.n + SPLIT_REGISTERS : config->tile.n / 2),
        consumer_registers(problem, config),
        mma,
        tile.m == WGMMA_ROWS ? latency : 0,
        .needs_whole_a = splits(problem),
        .has_packed_b = splits(problem),
    };
}

static bool lay_out(struct gemm_problem *problem, const struct tile_config *config,
                    struct geometry *geometry) {
    if (!choose_element(problem) || !suits(problem, config))
        return false;

    struct mainloop loop = describe(problem, config);
    return hopper_lay_out(problem, config, &loop, geometry);
}

static struct counters count(const struct gemm_problem *problem, const struct geometry *geometry) {
    struct mainloop loop = describe(problem, geometry->config);
    return hopper_count(problem, geometry, &loop);
}

static void print(struct kernel *member, const struct gemm_problem *problem,
                  const struct geometry *geometry) {
    struct mainloop loop = describe(problem, geometry->config);
    const char *constants = arena_printf(
        member->body.arena,
        "static constexpr int bf16_products = %d;\nstatic constexpr float scale = 1 << %d;\n",
        problem->dots.bf16_products, SPLIT_SCALE_EXPONENT);

    hopper_print(member, problem, geometry, &loop, splits(problem) ? constants : "");
}

static const struct family family = {"gemm/hopper.cuh",
                                     .splits_k = true,
                                     .takes_ragged = true,
                                     .adapt = adapt,
                                     lay_out,
                                     count,
                                     print,
                                     finish};

const struct family_solver hopper_solver = {
    {{"hopper", THUNK_PRODUCT, configs, COUNT_OF(configs), .offer = offer_family},
     .write_kernel = hopper_write_kernel},
    &family,
};
