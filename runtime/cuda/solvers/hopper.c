/* The solver for the warp-specialised TMA and wgmma GEMM of sm_90, in kernels/gemm/hopper.cuh. It
 * multiplies 16-bit floats and s8 directly, and f32 and c64 as products of bf16 parts. A helper
 * step packs any operand that TMA cannot read. */
#include "runtime/cuda/solvers/family.h"

#include <math.h>

#include "base/numbers.h"
#include "runtime/cuda/solvers/hopper_tma.h"
#include "thunks/pack_operand.h"

enum {
    MBARRIER_BYTES = 8,
    WARP_ROWS = 16,
    EPILOGUE_THREADS = 3 * WARP, /* of the EPILOGUE_WARPS schedule */

    SUBTILE_COLUMNS = 32, /* that a warp stages in shared memory at once */
    TAIL_NARROWING = 48,  /* the columns that ping-pong may take off its last tiles */
    FEWEST_STAGES = 3,
    MAX_STAGES = 16,
    OTHER_REGISTERS = 32,
    SHORT_EPILOGUE = 4, /* in operations */

    SPLIT_DEPTH = 32,     /* the k of a stage of f32 or c64, after which the sums are promoted */
    SPLIT_COLUMNS = 128,  /* a wider wgmma leaves no registers for the promoted totals */
    SPLIT_REGISTERS = 24, /* for the parts of A */
    BOX_COLUMNS = 64,     /* of an N-major 16-bit B */

    /* A block of three warpgroups can move registers among them, from this many each. */
    THREE_WARPGROUPS = 3 * WARPGROUP_THREADS,
    EQUAL_REGISTERS = 168,
};

/* kernels/gemm/hopper_schedules.cuh describes these. All but the first are persistent. */
enum schedule {
    ONE_TILE,
    EPILOGUE_WARPS,
    COOPERATIVE,
    PINGPONG,
};

static const char *const schedule_names[] = {"one_tile", "epilogue_warps", "cooperative",
                                             "pingpong"};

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
    if (!gpu_has(problem.target, GPU_WGMMA) || !choose_element(&problem) ||
        (splits(&problem) && (is_member || problem.k < SPLIT_DEPTH / 2)) ||
        max64(max64(problem.batch, problem.k), max64(problem.m, problem.n)) > INT32_MAX / 2)
        return false;

    if (should_swap(offer->plan, &problem) && product_can_swap(product)) {
        product_swap(offer->arena, product);
        problem = analyze_product(offer->plan, product, NULL);
        choose_element(&problem);
    }

    if (splits(&problem))
        product_follow_result(product, ROLE_N);

    bool packs[] = {!tma_can_load(&problem, ACCESS_LHS),
                    !splits(&problem) && !tma_can_load(&problem, ACCESS_RHS)};
    for (int side = ACCESS_LHS; side <= ACCESS_RHS; side++) {
        if (packs[side] &&
            (is_member || !product_pack_operand(offer, product, side, problem.element,
                                                tma_minor_role(&problem, side))))
            return false;
    }
    return true;
}

static bool finish(struct offer *offer, struct thunk *step) {
    struct gemm_problem problem = analyze_product(offer->plan, step, NULL);
    return !splits(&problem) || product_split_operand(offer, step, split_parts(&problem));
}

/* ---- Geometry -------------------------------------------------------------------------------- */

static dotrt_type accumulator_type(const struct gemm_problem *problem) {
    return problem->element == DOTRT_S8 ? DOTRT_S32 : problem->dots.accumulator;
}

static bool has_split_k(const struct gemm_problem *problem) {
    return problem->k < nest_size(&problem->product->nest, ROLE_K);
}

/* The type in which accumulators pass through shared memory. EPILOGUE_WARPS stages a whole tile, so
 * it rounds to the dot's 16-bit type, which leaves room for more stages. */
static dotrt_type staged_type(const struct gemm_problem *problem,
                              const struct tile_config *config) {
    const struct node *nodes = problem->product->expression.nodes.items;
    dotrt_type first = nodes[problem->dots.nodes[0]].type;
    dotrt_type last = nodes[problem->dots.nodes[problem->dots.count - 1]].type;

    bool can_round = !has_split_k(problem) && first == last && type_bits(first) == 16 &&
                     !type_is_exact(first) &&
                     problem->product->expression.nodes.count + MAX_DOTS <= MAX_NODES;
    return config->schedule == EPILOGUE_WARPS && can_round ? first : accumulator_type(problem);
}

static int subtile_columns(const struct gemm_problem *problem, const struct tile_config *config) {
    return (int)common_alignment(SUBTILE_COLUMNS, config->tile.n) / problem->dots.count;
}

/* The bytes of a stage that hold A, or B. */
static int64_t operand_bytes(const struct gemm_problem *problem, struct mnk tile, int side) {
    int64_t bytes =
        type_bytes(splits(problem) && side == ACCESS_RHS ? DOTRT_BF16 : problem->element);
    return bytes * tile.k * (side == ACCESS_LHS ? tile.m : b_matrices(problem) * tile.n);
}

static int64_t stage_bytes(const struct gemm_problem *problem, struct mnk tile) {
    return operand_bytes(problem, tile, ACCESS_LHS) + operand_bytes(problem, tile, ACCESS_RHS);
}

/* The pipeline gets as many stages as fit, each with a full and an empty mbarrier. */
static void divide_shared_memory(const struct gemm_problem *problem,
                                 const struct tile_config *config, struct geometry *geometry) {
    struct mnk tile = geometry->tile;
    int bytes = type_bytes(staged_type(problem, config));
    int64_t staged =
        config->schedule == COOPERATIVE || config->schedule == PINGPONG
            ? tile.m / WARP_ROWS *
                  epilogue_tile_bytes(problem, bytes, WARP_ROWS, subtile_columns(problem, config))
            : epilogue_tile_bytes(problem, bytes, tile.m, tile.n);

    /* A block of one tile stages its accumulators where the pipeline was. */
    bool is_persistent = config->schedule != ONE_TILE;
    int64_t beside = is_persistent ? staged + 2L * MBARRIER_BYTES : 0;
    int64_t room =
        (problem->target->shared_bytes + RESERVED_SHARED_BYTES) / geometry->max_occupancy -
        RESERVED_SHARED_BYTES - beside;
    int64_t stages = min64(MAX_STAGES, room / (stage_bytes(problem, tile) + 2L * MBARRIER_BYTES));

    stages = is_persistent ? stages : min64(stages, divide_up(problem->k, tile.k));
    geometry->stages = (int)stages;
    geometry->shared_bytes =
        max64(stages * stage_bytes(problem, tile) + beside, staged) + stages * 2 * MBARRIER_BYTES;
}

static bool suits(const struct gemm_problem *problem, const struct tile_config *config) {
    int columns = config->tile.n / side_by_side(problem);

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

static bool lay_out(struct gemm_problem *problem, const struct tile_config *config,
                    struct geometry *geometry) {
    int sms = problem->target->multiprocessors, cluster = (int)max64(1, config->cluster);
    if (cluster > sms || !choose_element(problem) || !suits(problem, config))
        return false;

    struct mnk tile = {config->tile.m, config->tile.n / side_by_side(problem),
                       splits(problem) ? SPLIT_DEPTH
                                       : SWIZZLE_BYTES / type_bytes(problem->element)};
    int registers =
        OTHER_REGISTERS + (splits(problem) ? config->tile.n + SPLIT_REGISTERS : config->tile.n / 2);
    *geometry = (struct geometry){
        config,
        tile,
        .persistent_blocks = config->schedule == ONE_TILE ? 0 : sms / cluster * cluster,
        .cluster = cluster,
        .threads = config->threads,
        .registers = consumer_registers(problem, config) > 0 ? EQUAL_REGISTERS : registers,
        .max_occupancy = registers > EQUAL_REGISTERS ? 1 : (int)max64(1, config->occupancy),
        .tensor_maps = 1 + b_matrices(problem) + (config->schedule == PINGPONG),
    };

    geometry->blocks = geometry_count_blocks(geometry, problem);
    divide_shared_memory(problem, config, geometry);
    return geometry->stages >= min64(divide_up(problem->k, tile.k), FEWEST_STAGES);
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

static int64_t box_alignment(const struct gemm_problem *problem, int side) {
    if (splits(problem) && side == ACCESS_RHS)
        return SWIZZLE_BYTES;
    return operand_alignment(problem, &problem->operands[side], SWIZZLE_BYTES);
}

/* The load on L2 of one operand's boxes for one stage. */
static double box_bytes(const struct gemm_problem *problem, int side, struct mnk tile) {
    const struct gpu_costs *costs = gpu_costs(problem->target);
    int64_t alignment = box_alignment(problem, side);

    return (double)operand_bytes(problem, tile, side) *
           (alignment == SWIZZLE_BYTES ? costs->hopper_box_cost
            : alignment >= 32          ? costs->hopper_sector_box_cost
                                       : costs->hopper_unaligned_box_cost);
}

/* The time in which TMA fills one operand's part of a stage. */
static double fill_seconds(const struct gemm_problem *problem, int side, struct mnk tile) {
    const struct gpu_costs *costs = gpu_costs(problem->target);
    bool is_narrow = tma_minor_role(problem, side) != ROLE_K && !splits(problem) &&
                     (side == ACCESS_LHS ? tile.m : tile.n) == BOX_COLUMNS;

    return (double)operand_bytes(problem, tile, side) / costs->hopper_fill_rate *
           (is_narrow ? costs->hopper_narrow_fill_time : 1) *
           (box_alignment(problem, side) == SWIZZLE_BYTES ? 1 : costs->hopper_unaligned_fill_time);
}

/* The time that one stage's wgmmas keep an SM's tensor cores busy. */
static double mma_seconds(const struct gemm_problem *problem, const struct geometry *geometry) {
    const struct tile_config *config = geometry->config;
    int products = splits(problem) ? problem->dots.bf16_products * side_by_side(problem) : 1;
    double rate =
        tensor_core_rate(problem->target, splits(problem) ? DOTRT_BF16 : problem->element);

    return 2.0 * products * config->tile.m * config->tile.n * geometry->tile.k *
           problem->target->multiprocessors / (mma_efficiency(problem, config) * rate);
}

/* The contiguous elements that the epilogue stores at once. */
static int stored_run(const struct gemm_problem *problem, const struct geometry *geometry) {
    bool by_subtiles = geometry->config->schedule == COOPERATIVE;

    if (problem->operands[ACCESS_RESULT].along == ROLE_M)
        return by_subtiles ? WARP_ROWS : geometry->tile.m;
    return by_subtiles ? subtile_columns(problem, geometry->config) : geometry->tile.n;
}

static struct counters count(const struct gemm_problem *problem, const struct geometry *geometry) {
    const struct tile_config *config = geometry->config;
    const struct target *target = problem->target;
    const struct gpu_costs *costs = gpu_costs(target);
    struct mnk tile = geometry->tile;
    struct mnk loaded = {(int)min64(tile.m, problem->m), tile.n / geometry->cluster, tile.k};
    double iterations = (double)divide_up(problem->k, tile.k), latency = 2 * costs->dram_latency;
    struct counters counters = {.wasted_bytes =
                                    costs->hopper_dram_waste * thunk_bytes(problem->product)};

    count_operand(&counters, problem, ACCESS_RESULT,
                  (double)problem->batch * (double)problem->m * (double)problem->n,
                  stored_run(problem, geometry));
    counters.instructions +=
        geometry->blocks * tile.m * tile.n * costs->hopper_staging_instructions;
    counters.l2_bytes +=
        geometry->blocks * iterations *
        (box_bytes(problem, ACCESS_LHS, loaded) + box_bytes(problem, ACCESS_RHS, loaded));

    double mma = mma_seconds(problem, geometry);
    double tile_seconds = iterations * fmax(mma, fill_seconds(problem, ACCESS_LHS, tile) +
                                                     fill_seconds(problem, ACCESS_RHS, tile));

    /* A lone warpgroup leaves the tensor cores idle while it splits and promotes. */
    if (tile.m == WGMMA_ROWS)
        counters.block_seconds = iterations * (splits(problem) ? mma + costs->hopper_split_latency *
                                                                           side_by_side(problem)
                                                               : costs->hopper_iteration_latency);

    if (config->schedule == ONE_TILE) {
        tile_seconds += latency / geometry->max_occupancy;
        counters.instructions *= costs->hopper_epilogue_share;

        /* A few rows are too little work to hide the pipeline's first loads. */
        counters.tail_seconds = problem->m <= WARP_ROWS ? costs->dram_latency : 0;
    } else if (config->schedule == COOPERATIVE) {
        tile_seconds += costs->hopper_cooperative_epilogue_time *
                        thread_seconds(&counters, geometry, target, tile.m / WARP_ROWS * WARP);
        counters.tail_seconds = latency;
        counters.instructions = 0;
    } else {
        /* Each epilogue but the last overlaps the next tile's main loop. */
        double epilogue = config->schedule == PINGPONG
                              ? thread_seconds(&counters, geometry, target, WARPGROUP_THREADS)
                              : costs->hopper_warps_epilogue_time *
                                    thread_seconds(&counters, geometry, target, EPILOGUE_THREADS);
        tile_seconds = overlap_seconds(tile_seconds, epilogue);
        counters.tail_seconds = epilogue + latency;
        counters.instructions = 0;
    }

    /* Wave quantisation: kernel_seconds rounds up to whole waves. A partial second wave runs faster
     * than a full one, so it is discounted here. */
    double waves = geometry->blocks / target->multiprocessors;
    counters.math_seconds =
        waves * tile_seconds *
        (waves > 1 && waves < 2 ? fmax(costs->hopper_second_wave_share, waves / 2) : 1);
    return counters;
}

/* ---- Source ---------------------------------------------------------------------------------- */

/* An epilogue that stores from registers is unrolled for every 16 by 16 accumulators, so it has to
 * be short, and must load nothing: each copy would take registers of its own. */
static bool stores_from_registers(const struct gemm_problem *problem) {
    const struct gemm_operand *result = &problem->operands[ACCESS_RESULT];

    return result->operations <= SHORT_EPILOGUE && result->loads == 0 && result->along == ROLE_N &&
           result->vector >= 4;
}

static void print(struct kernel *member, const struct gemm_problem *problem,
                  const struct geometry *geometry) {
    const struct tile_config *config = geometry->config;
    bool is_pingpong = config->schedule == PINGPONG;
    int tail_columns = geometry->tile.n - (is_pingpong ? TAIL_NARROWING : 0);

    write_tensor_maps(member, problem, geometry, tail_columns);
    const struct access *part = thunk_access(member->step, member->launch.maps[1].access);
    print_product(member, problem,
                  splits(problem) ? plan_only_reads(member->conditions->plan, part)
                                  : problem->operands[ACCESS_RHS].is_read_only);

    text_printf(
        &member->body,
        "struct config {\nusing staged = %s;\n"
        "template <class P, int MmasM>\nusing mainloop = %s_mainloop<P, MmasM>;\n"
        "static constexpr int rows = %d, columns = %d, depth = %d, b_matrices = %d;\n"
        "static constexpr int tail_columns = %d, subtile_columns = %d, consumer_registers = %d;\n"
        "static constexpr int stages = %d, threads = %d, cluster = %d, persistent_blocks = %d;\n"
        "static constexpr bool stores_from_registers = %d, loads_a = %d;\n",
        type_name(staged_type(problem, config)), splits(problem) ? "split" : "wgmma",
        geometry->tile.m, geometry->tile.n, geometry->tile.k, b_matrices(problem), tail_columns,
        subtile_columns(problem, config), consumer_registers(problem, config), geometry->stages,
        geometry->threads, geometry->cluster, geometry->persistent_blocks,
        is_pingpong && stores_from_registers(problem), tma_can_load_buffers(member, problem));
    if (splits(problem))
        text_printf(
            &member->body,
            "static constexpr int bf16_products = %d;\nstatic constexpr float scale = 1 << %d;\n",
            problem->dots.bf16_products, SPLIT_SCALE_EXPONENT);

    text_printf(&member->body,
                "};\n__forceinline__ void run(u32 block, const tensor_map *maps) const {\n"
                "hopper_gemm<%s>(*this, block, maps);\n}\n",
                schedule_names[config->schedule]);
}

static bool buffers_suit_tma(const struct kernel *kernel) {
    for (int part = 0; part < thunk_member_count(kernel->step); part++) {
        struct kernel member = {kernel->conditions, thunk_member(kernel->step, part)};
        struct gemm_problem problem = member_problem(&member);

        if (!tma_can_load_buffers(&member, &problem))
            return false;
    }
    return true;
}

/* The copy rounds its accumulators wherever this solver's kernel would have. */
static struct thunk *copy_for_fallback(const struct kernel *kernel, const struct thunk *product) {
    struct gemm_problem problem = analyze_product(kernel->conditions->plan, product, NULL);
    struct thunk *copy = thunk_clone(kernel->body.arena, product);

    if (staged_type(&problem, kernel->step->config) != accumulator_type(&problem))
        product_round_sums(kernel->body.arena, copy);
    return copy;
}

/* Buffers that are too poorly aligned for TMA go to the strided solver, in a config that takes any
 * gated GEMM. */
static const struct thunk *make_fallback(const struct kernel *kernel) {
    const struct thunk *whole = kernel->step;
    struct thunk *step = thunk_has_members(whole) ? thunk_clone(kernel->body.arena, whole)
                                                  : copy_for_fallback(kernel, whole);

    if (thunk_has_members(whole)) {
        step->members.items = NEW_ARRAY(kernel->body.arena, struct thunk *, whole->members.count);
        for (int i = 0; i < whole->members.count; i++)
            step->members.items[i] = copy_for_fallback(kernel, whole->members.items[i]);
    }

    step->solver = &strided_solver.cuda.base;
    step->config = solver_find_config(step->solver, "64x64");
    return step;
}

static void write_kernel(struct kernel *kernel) {
    bool is_split = kernel->step->kind == THUNK_PRODUCT && kernel->step->part_count > 0;

    /* The split main loop can load A itself, and then gives the same bits. */
    if (!buffers_suit_tma(kernel)) {
        kernel->fallback = is_split ? "hopper without TMA" : "strided";
        kernel->step = is_split ? kernel->step : make_fallback(kernel);
    }
    write_family(kernel);
}

static const struct family family = {
    "gemm/hopper.cuh", .splits_k = true, .adapt = adapt, lay_out, count, print, finish};

const struct family_solver hopper_solver = {
    {{"hopper", THUNK_PRODUCT, configs, COUNT_OF(configs), .offer = offer_family},
     .write_kernel = write_kernel},
    &family,
};
