/* The solver for the Hopper GEMM on fp8 operands, which may have a scale for each block of 128 k.
 * The main loop is in kernels/gemm/hopper_fp8_mainloop.cuh. */
#include "runtime/cuda/solvers/hopper_gemm.h"

#include "base/numbers.h"

enum {
    DEPTH = 128,
    WIDEST_WGMMA = 128, /* a wider one leaves no registers for the promoted totals */
};

static const struct tile_config configs[] = {
    {"128x128_epilogue_warps_cluster2",
     1,
     {128, 128},
     .threads = 384,
     .cluster = 2,
     .schedule = EPILOGUE_WARPS},
    {"128x128_epilogue_warps", 2, {128, 128}, .threads = 384, .schedule = EPILOGUE_WARPS},
    {"128x256_cooperative_cluster2",
     3,
     {128, 256},
     .threads = 384,
     .cluster = 2,
     .schedule = COOPERATIVE},
    {"128x256_cooperative", 4, {128, 256}, .threads = 384, .schedule = COOPERATIVE},
    {"128x128", 5, {128, 128}, .threads = 384},
    {"128x64", 6, {128, 64}, .threads = 384},
    {"64x128", 7, {64, 128}, .threads = 256},
    {"64x64", 8, {64, 64}, .threads = 256, .occupancy = 2},
    {"64x128_epilogue_warps", 9, {64, 128}, .threads = 256, .schedule = EPILOGUE_WARPS},
    {"64x64_epilogue_warps", 10, {64, 64}, .threads = 256, .schedule = EPILOGUE_WARPS},
};

/* A scale in front of the dot stays apart from its operand only where the program allows that. */
static bool match_operands(const struct gemm_problem *problem, struct quantised operands[2]) {
    for (int side = ACCESS_LHS; side <= ACCESS_RHS; side++) {
        struct quantised *own = &operands[side];

        if (!match_quantised(problem->product, side, own) ||
            (own->stored != DOTRT_F8E4M3FN && own->stored != DOTRT_F8E5M2) ||
            quantised_has(own, TERM_ZERO) || quantised_has(own, TERM_BIAS) ||
            own->block_depth < DEPTH ||
            !(problem->dots.allows_fp8 || problem->operands[side].type == own->stored))
            return false;
    }
    return problem->dots.accumulator == DOTRT_F32 &&
           (operands[ACCESS_LHS].stored == DOTRT_F8E4M3FN ||
            operands[ACCESS_RHS].stored == DOTRT_F8E4M3FN);
}

/* Only A can have a scale for each line. Otherwise the swap makes m the short side. */
static bool adapt(struct offer *offer, struct thunk *product, bool is_member) {
    struct gemm_problem problem = analyze_product(offer->plan, product, NULL);
    struct quantised operands[2];
    (void)is_member;
    if (!hopper_takes(&problem) || product->ragged_role == ROLE_K ||
        !match_operands(&problem, operands))
        return false;

    if (product_can_swap(product) && operands[ACCESS_LHS].block_lines >= WIDEST_WGMMA &&
        (operands[ACCESS_RHS].block_lines < WIDEST_WGMMA ||
         (problem.n <= WGMMA_ROWS && problem.m > problem.n))) {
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
    struct mnk tile = {config->tile.m, config->tile.n / problem->dots.count, DEPTH};

    double seconds = 2.0 * tile.m * config->tile.n * DEPTH * target->multiprocessors /
                     (costs->hopper_fp8_mma_efficiency * tensor_core_rate(target, DOTRT_F8E4M3FN));
    int registers =
        OTHER_REGISTERS + (config->tile.n + (int)min64(config->tile.n, WIDEST_WGMMA)) / 2;

    return (struct mainloop){
        "fp8",
        tile,
        problem->dots.count,
        8,
        8,
        registers,
        .consumer_registers = config->threads != THREE_WARPGROUPS || config->tile.n < WIDEST_WGMMA
                                  ? 0
                              : config->schedule == COOPERATIVE ? 240
                                                                : 200,
        .stage_seconds = seconds,
        .stage_latency = tile.m == WGMMA_ROWS ? seconds + costs->hopper_promotion_latency : 0,
    };
}

static bool lay_out(struct gemm_problem *problem, const struct tile_config *config,
                    struct geometry *geometry) {
    struct mainloop loop = describe(problem, config);
    struct quantised operands[2];

    match_operands(problem, operands);
    problem->element = operands[ACCESS_LHS].stored;
    return operands[ACCESS_RHS].block_lines >= min64(loop.tile.n, WIDEST_WGMMA) &&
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

    match_operands(problem, operands);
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
    {{"fp8", THUNK_PRODUCT, configs, COUNT_OF(configs), .offer = offer_family},
     .write_kernel = hopper_write_kernel},
    &family,
};
