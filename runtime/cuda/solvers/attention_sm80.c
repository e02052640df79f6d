/* The attention kernel that loads by cp.async, in kernels/attention/flash.cuh. It multiplies by
 * mma.sync, or on sm_90 also by wgmma, and takes any layout and any prologue. */
#include "runtime/cuda/solvers/attention.h"

#include <math.h>

#include "runtime/cuda/solvers/hopper_tma.h"

enum {
    SOFTMAX_OPERATIONS = 3, /* for each score */
    OTHER_REGISTERS = 56,
    OTHER_WGMMA_REGISTERS = 40,
    STAGING_WEIGHT = 2, /* each staged element also has an address */
};

static bool uses_wgmma(const struct attention_problem *problem) {
    return problem->geometry.config->schedule == ATTENTION_WGMMA;
}

/* ---- Geometry -------------------------------------------------------------------------------- */

static int mma_rows_of_warp(const struct geometry *geometry) {
    return geometry->tile.m / geometry->warps.m / MMA_EXTENT;
}

/* The shared memory of one tile of K or V. */
static int64_t stage_bytes(const struct attention_problem *problem,
                           const struct gemm_problem *member, int64_t lines, int64_t depth) {
    const struct gemm_operand *operand = &member->operands[ACCESS_RHS];
    if (!uses_wgmma(problem))
        return smem_tile_bytes(operand, member->element, lines, depth);

    int64_t elements = operand->along == ROLE_N ? round_up(lines, SWIZZLE_WIDTH) * depth
                                                : lines * round_up(depth, SWIZZLE_WIDTH);
    return elements * type_bytes(member->element);
}

/* K and V are double-buffered. Without wgmma, Q passes through the second stage to registers. */
static int64_t shared_bytes(const struct attention_problem *problem) {
    struct mnk tile = problem->geometry.tile;
    int64_t queries = 0, stage = 0, results = 0;

    for (int i = problem->scorer_count; i < problem->member_count; i++) {
        stage += stage_bytes(problem, &problem->members[i], tile.n, tile.k);
        results = max64(results,
                        epilogue_tile_bytes(&problem->members[i], sizeof(float), tile.m, tile.n));
    }

    for (int i = 0; i < problem->scorer_count; i++) {
        const struct gemm_problem *scorer = &problem->members[i];

        queries += smem_tile_bytes(&scorer->operands[ACCESS_LHS], scorer->element, tile.m,
                                   attention_head(problem, i));
        stage += stage_bytes(problem, scorer, tile.k, attention_head(problem, i));
    }
    return max64(stage + (uses_wgmma(problem) ? stage + queries : max64(stage, queries)), results);
}

static int registers(const struct attention_problem *problem) {
    const struct geometry *geometry = &problem->geometry;
    int64_t keys = geometry->tile.k, fragments = 0, staging = 0;

    for (int i = 0; i < problem->member_count; i++) {
        int head = attention_head(problem, i);

        fragments += i < problem->scorer_count ? head / 4 + keys / 2 : head / 2;
        staging +=
            staging_registers(&problem->members[i], ACCESS_RHS, keys * head, geometry->threads);
    }
    return (uses_wgmma(problem) ? OTHER_WGMMA_REGISTERS : OTHER_REGISTERS) +
           (int)min64(mma_rows_of_warp(geometry) * fragments + STAGING_WEIGHT * staging, INT16_MAX);
}

static bool lay_out(struct attention_problem *problem) {
    struct geometry *geometry = &problem->geometry;
    const struct tile_config *config = geometry->config;
    const struct gemm_problem *pv = attention_pv(problem);
    int run = uses_wgmma(problem) ? SWIZZLE_RUN : MMA_EXTENT;
    int width = uses_wgmma(problem) ? wgmma_width(pv->n) : (int)round_up(pv->n, MMA_EXTENT);
    if (width == 0 || (uses_wgmma(problem) && !gpu_has(problem->target, GPU_WGMMA)))
        return false;

    for (int i = 0; i < problem->member_count; i++) {
        limit_vector(&problem->members[i], ACCESS_LHS, MMA_EXTENT, MMA_EXTENT);
        limit_vector(&problem->members[i], ACCESS_RHS, run, run);
    }

    geometry->tile = (struct mnk){config->tile.m, width, config->tile.n};
    geometry->warps = config->warps;
    geometry->threads = WARP * config->warps.m;
    geometry->blocks = geometry_count_blocks(geometry, pv);
    geometry->registers =
        (int)min64(registers(problem), problem->may_spill ? THREAD_REGISTERS : INT32_MAX);
    geometry->shared_bytes = shared_bytes(problem);
    return true;
}

/* ---- Cost ------------------------------------------------------------------------------------ */

static struct counters count(const struct attention_problem *problem) {
    const struct gemm_problem *pv = attention_pv(problem);
    const struct geometry *geometry = &problem->geometry;
    const struct gpu_costs *costs = gpu_costs(pv->target);

    double tiles = attention_visits(problem);
    double keys = geometry->blocks * tiles * geometry->tile.k, scores = keys * geometry->tile.m;
    double queries = (double)pv->batch * (double)pv->m, depths = 0;
    double operations = problem->thunk->softmax.exists ? SOFTMAX_OPERATIONS : 0;

    struct counters counters = {
        .block_seconds = costs->dram_latency * (2 + tiles / 8),
        .tail_seconds = (double)pv->k / problem->splits * costs->attention_key_latency,
    };

    for (int i = problem->scorer_count; i < problem->member_count; i++) {
        const struct gemm_problem *own = &problem->members[i];

        count_operand(&counters, own, ACCESS_RHS, keys * (double)pv->n, SWIZZLE_WIDTH);
        count_operand(&counters, own, ACCESS_RESULT, queries * (double)pv->n, SWIZZLE_WIDTH);
        depths += geometry->tile.n * attention_parts(problem, i);
    }

    for (int i = 0; i < problem->scorer_count; i++) {
        const struct gemm_problem *scorer = &problem->members[i];
        const struct gemm_operand *epilogue = &scorer->operands[ACCESS_RESULT];

        count_operand(&counters, scorer, ACCESS_LHS, queries * (double)scorer->k, SWIZZLE_WIDTH);
        count_operand(&counters, scorer, ACCESS_RHS, keys * (double)scorer->k, SWIZZLE_WIDTH);
        counters.l2_bytes += scores * epilogue->point_bytes;
        operations += costs->attention_score_share * epilogue->operations;
        depths += attention_head(problem, i);
    }

    counters.instructions += scores * operations;
    counters.math_seconds =
        2 * scores * depths /
        (costs->attention_mma_efficiency * tensor_core_rate(pv->target, pv->element));

    if (uses_wgmma(problem)) {
        counters.math_seconds *= costs->attention_wgmma_time;
        counters.l2_bytes *= costs->attention_wgmma_l2_share;
        counters.slowdown = geometry_occupancy(geometry, pv->target) > 1
                                ? 1
                                : costs->attention_wgmma_alone_slowdown;
    } else if (mma_rows_of_warp(geometry) == 1) {
        counters.math_seconds *= costs->attention_short_warp_time;
    }
    return counters;
}

static double estimate(const struct attention_problem *problem) {
    struct counters counters = count(problem);
    return kernel_seconds(&counters, &problem->geometry, problem->target,
                          thunk_bytes(problem->thunk));
}

/* ---- Source ---------------------------------------------------------------------------------- */

/* An SM divides its memory anew only when it is idle, which PDL prevents. So the kernels after a
 * short attention keep its carve-out, and skinny GEMMs are slow with a small L1. */
static int needed_carveout(const struct attention_problem *problem) {
    const struct geometry *geometry = &problem->geometry;
    const struct target *target = problem->target;
    double resident = ceil(geometry->blocks / target->multiprocessors);

    if (resident >= geometry_occupancy(geometry, target))
        return 0;
    return (int)ceil(100 * resident * (double)(geometry->shared_bytes + RESERVED_SHARED_BYTES) /
                     (double)(target->shared_bytes + RESERVED_SHARED_BYTES));
}

static void print_block(struct kernel *kernel, const struct attention_problem *problem) {
    kernel->launch.carveout = needed_carveout(problem);
    kernel->header = uses_wgmma(problem) ? "attention/flash_wgmma.cuh" : "attention/flash.cuh";
    text_printf(&kernel->body, "flash_attention<%s_multiplier, decltype(all)>{all}.run();\n",
                uses_wgmma(problem) ? "wgmma" : "mma");
}

const struct attention_kernel attention_sm80 = {lay_out, estimate, .print_block = print_block};
