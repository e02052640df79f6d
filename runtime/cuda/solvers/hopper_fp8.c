/* The solver for the Hopper GEMM on fp8 operands, which may have a scale for each block of 128 k.
 * The main loop is in kernels/gemm/hopper_fp8_mainloop.cuh. */
#include "runtime/cuda/solvers/hopper_gemm.h"

#include "base/numbers.h"

enum {
    FEWEST_COLUMNS = 64,
    MOST_COLUMNS = 128,
};

/* A wider tile would leave no registers for the promoted totals. */
static const struct tile_config configs[] = {
    {"128x128_epilogue_warps_cluster2",
     1,
     {128, 128},
     .threads = 384,
     .cluster = 2,
     .schedule = EPILOGUE_WARPS},
    {"128x128_epilogue_warps", 2, {128, 128}, .threads = 384, .schedule = EPILOGUE_WARPS},
    {"128x128", 3, {128, 128}, .threads = 384},
    {"64x128", 4, {64, 128}, .threads = 256},
    {"64x64", 5, {64, 64}, .threads = 256, .occupancy = 2},
    {"64x128_epilogue_warps", 6, {64, 128}, .threads = 256, .schedule = EPILOGUE_WARPS},
};

/* The widest tile that this operand allows if it is B, or 0. */
static int64_t widest_tile(const struct quantised *operand) {
    return operand->block_lines < FEWEST_COLUMNS ? 0 : min64(operand->block_lines, MOST_COLUMNS);
}

/* A can have a scale for each row, but all the columns of a tile share one scale of B. So B is the
 * operand that allows the wider tile. If both allow the same, the swap makes m the short side. */
static bool should_swap(const struct gemm_problem *problem, const struct quantised operands[2]) {
    int64_t of_lhs = widest_tile(&operands[ACCESS_LHS]),
            of_rhs = widest_tile(&operands[ACCESS_RHS]);
    return of_lhs != of_rhs ? of_lhs > of_rhs : problem->n <= WGMMA_ROWS && problem->m > problem->n;
}

static bool adapt(struct offer *offer, struct thunk *product, bool is_member) {
    struct gemm_problem problem = analyze_product(offer->plan, product, NULL);
    struct quantised operands[2];
    (void)is_member;
    if (!hopper_takes(&problem) || product->ragged_role == ROLE_K || !match_fp8(product, operands))
        return false;

    if (product_can_swap(product) && should_swap(&problem, operands)) {
        product_swap(offer->arena, product);
        problem = analyze_product(offer->plan, product, NULL);
    }

    problem.element = DOTRT_F8E4M3FN;
    return (tma_can_load_stored(&problem, ACCESS_LHS) || can_gather_a(&problem)) &&
           tma_can_load_stored(&problem, ACCESS_RHS);
}

static struct mainloop describe(const struct gemm_problem *problem,
                                const struct tile_config *config) {
    const struct target *target = problem->target;
    const struct gpu_costs *costs = gpu_costs(target);
    struct mnk tile = {config->tile.m, config->tile.n / problem->dots.count, FP8_BLOCK};

    double seconds = 2.0 * tile.m * config->tile.n * FP8_BLOCK * target->multiprocessors /
                     (costs->hopper_fp8_mma_efficiency * tensor_core_rate(target, DOTRT_F8E4M3FN));

    return (struct mainloop){
        "fp8",
        tile,
        problem->dots.count,
        8,
        8,
        OTHER_REGISTERS + config->tile.n,
        .stage_seconds = seconds,
        .stage_latency = tile.m == WGMMA_ROWS ? seconds + costs->hopper_promotion_latency : 0,
    };
}

static bool lay_out(struct gemm_problem *problem, const struct tile_config *config,
                    struct geometry *geometry) {
    struct mainloop loop = describe(problem, config);
    struct quantised operands[2];

    match_fp8(problem->product, operands);
    problem->element = operands[ACCESS_LHS].stored;
    return operands[ACCESS_RHS].block_lines >= loop.tile.n &&
           hopper_lay_out(problem, config, &loop, geometry);
}

static struct counters count(const struct gemm_problem *problem, const struct geometry *geometry) {
    struct mainloop loop = describe(problem, geometry->config);
    return hopper_count(problem, geometry, &loop);
}

static void print(struct kernel *member, const struct gemm_problem *problem,
                  const struct geometry *geometry) {
    struct mainloop loop = describe(problem, geometry->config);
    struct quantised operands[2];

    match_fp8(problem->product, operands);
    hopper_print(member, problem, geometry, &loop, "");
    for (int side = ACCESS_LHS; side <= ACCESS_RHS; side++)
        print_scales(member, problem, side, &operands[side], 1);
}

static const struct family family = {"gemm/hopper.cuh",
                                     .splits_k = true,
                                     .takes_ragged = true,
                                     .adapt = adapt,
                                     lay_out,
                                     count,
                                     print};

const struct family_solver fp8_solver = {
    {{"fp8", THUNK_PRODUCT, configs, COUNT_OF(configs), .keeps_weights_narrow = true,
      .offer = offer_family},
     .write_kernel = hopper_write_kernel},
    &family,
};
