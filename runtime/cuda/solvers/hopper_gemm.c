#include "runtime/cuda/solvers/hopper_gemm.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"

enum {
    MBARRIER_BYTES = 8,
    WARP_ROWS = 16,
    SWIZZLE_ROWS = 8,            /* after which the swizzle repeats */
    EPILOGUE_THREADS = 3 * WARP, /* of the EPILOGUE_WARPS schedule */

    SUBTILE_COLUMNS = 32, /* that a warp stages in shared memory at once */
    TAIL_NARROWING = 48,  /* the columns that ping-pong may take off its last tiles */
    FEWEST_STAGES = 3,
    MAX_STAGES = 16,
    SHORT_EPILOGUE = 4, /* in operations */

    FLAG_BYTES = 8, /* of a warp, under stream-K */
    SUM_BYTES = 4,
    MAX_STREAM_K_STEPS = 1 << 20, /* of a tile, so that those of two waves fit 32 bits */

    FEW_WAVES = 4,
    MAX_GROUPS = 2047,
    GROUP_BYTES = 8,          /* in the table of kernels/gemm/ragged_scheduler.cuh */
    FEWEST_GATHERED = 16,     /* rows, whose time the copies that are skipped take */
    MOST_GATHERED_ROWS = 128, /* for each warp, which has a register for every fourth */
};

static const char *const schedule_names[] = {"one_tile", "epilogue_warps", "cooperative",
                                             "pingpong", "stream_k"};

static bool has_epilogue_warps(const struct tile_config *config) {
    return config->schedule == EPILOGUE_WARPS || config->schedule == STREAM_K;
}

/* ---- Operands -------------------------------------------------------------------------------- */

/* The groups of a ragged product take the place of the batch in the tensor maps. */
bool hopper_takes(const struct gemm_problem *problem) {
    return gpu_has(problem->target, GPU_WGMMA) && problem->groups <= MAX_GROUPS &&
           (!product_is_ragged(problem->product) || problem->batch == 1) &&
           max64(max64(problem->batch, problem->k), max64(problem->m, problem->n)) <= INT32_MAX / 2;
}

bool hopper_adapt_a(struct offer *offer, struct thunk *product, const struct gemm_problem *problem,
                    bool is_member) {
    bool is_plain = operand_is_plain(&problem->operands[ACCESS_LHS], problem->element);

    return tma_can_load(problem, ACCESS_LHS) || (is_plain && can_gather_a(problem)) ||
           (!is_member && product_pack_operand(offer, product, ACCESS_LHS, problem->element,
                                               tma_minor_role(problem, ACCESS_LHS)));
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
    return has_epilogue_warps(config) && can_round ? first : accumulator_type(problem);
}

static int subtile_columns(const struct gemm_problem *problem, const struct tile_config *config) {
    return (int)common_alignment(SUBTILE_COLUMNS, config->tile.n) / problem->dots.count;
}

/* The bytes of a stage that hold A, or B. */
static int64_t operand_bytes(const struct mainloop *loop, struct mnk tile, int side) {
    return (int64_t)tile.k / 8 *
           (side == ACCESS_LHS ? tile.m * loop->a_bits : loop->b_matrices * tile.n * loop->b_bits);
}

/* The rows of A that a tile loads. TMA is slow to give zeros for rows past the end, so the rows are
 * dealt evenly to the tiles where their number is known. */
static int filled_rows(const struct gemm_problem *problem, const struct mainloop *loop,
                       int cluster) {
    int64_t down = round_up(divide_up(problem->m, loop->tile.m), cluster);
    if (loop->needs_whole_a || product_is_ragged(problem->product) || can_gather_a(problem) ||
        tma_minor_role(problem, ACCESS_LHS) != ROLE_K)
        return loop->tile.m;

    if (down == 1)
        return (int)problem->m;
    return sym_is_fixed(nest_extent(&problem->product->nest, ROLE_M))
               ? (int)round_up(divide_up(problem->m, down), SWIZZLE_ROWS)
               : loop->tile.m;
}

/* The rows of A that a stage has room for. If A is one box, its unfilled rows can overlap B. */
static int stage_rows(const struct gemm_problem *problem, const struct mainloop *loop,
                      int cluster) {
    struct mnk tile = loop->tile;
    if (tile.k * loop->a_bits > 8 * SWIZZLE_BYTES)
        return tile.m;

    return (int)round_up(max64(filled_rows(problem, loop, cluster),
                               tile.m - operand_bytes(loop, tile, ACCESS_RHS) / SWIZZLE_BYTES),
                         SWIZZLE_ROWS);
}

/* The pipeline gets as many stages as fit, each with a full and an empty mbarrier. */
static void divide_shared_memory(const struct gemm_problem *problem, const struct mainloop *loop,
                                 struct geometry *geometry) {
    const struct tile_config *config = geometry->config;
    struct mnk tile = geometry->tile;
    int64_t stage = stage_rows(problem, loop, geometry->cluster) *
                        operand_bytes(loop, tile, ACCESS_LHS) / tile.m +
                    operand_bytes(loop, tile, ACCESS_RHS);
    int bytes = type_bytes(staged_type(problem, config));
    int64_t staged =
        config->schedule == COOPERATIVE || config->schedule == PINGPONG
            ? tile.m / WARP_ROWS *
                  epilogue_tile_bytes(problem, bytes, WARP_ROWS, subtile_columns(problem, config))
            : epilogue_tile_bytes(problem, bytes, tile.m, tile.n);

    /* A block of one tile stages its accumulators where the pipeline was. */
    bool is_persistent = config->schedule != ONE_TILE;
    int64_t beside = is_persistent ? staged : 0;
    int64_t own_barriers = (is_persistent ? 2L : 1L) * MBARRIER_BYTES; /* of the schedule */
    beside += product_is_ragged(problem->product) ? (problem->groups + 2) * GROUP_BYTES : 0;

    int64_t room =
        (problem->target->shared_bytes + RESERVED_SHARED_BYTES) / geometry->max_occupancy -
        RESERVED_SHARED_BYTES - beside - own_barriers;
    int64_t stages = min64(MAX_STAGES, room / (stage + 2L * MBARRIER_BYTES));

    stages = is_persistent ? stages : min64(stages, divide_up(problem->k, tile.k));
    geometry->stages = (int)stages;
    geometry->shared_bytes =
        max64(stages * stage + beside, staged) + stages * 2 * MBARRIER_BYTES + own_barriers;
}

/* All the warps that do not multiply gather A, but for those that are busy with the epilogue. */
static int gathering_warps(const struct gemm_problem *problem, const struct tile_config *config) {
    if (!can_gather_a(problem))
        return 0;
    return has_epilogue_warps(config) ? 1 : config->threads % WARPGROUP_THREADS > 0 ? 2 : 4;
}

/* The tiles along ragged rows, if each group that has any rows ends in a tile that is half full. */
static double likely_tiles_down(const struct gemm_problem *problem, int tile_rows) {
    double rows = (double)problem->m, groups = (double)problem->groups;
    double used = -groups * expm1(-rows / groups);
    return ceil(fmax(used, rows / tile_rows + used / 2));
}

bool hopper_lacks_tiles(const struct gemm_problem *problem, const struct tile_config *config) {
    return config->schedule != ONE_TILE && config->tile.m <= WGMMA_ROWS &&
           !product_is_ragged(problem->product);
}

/* This follows kernels/gemm/stream_k.cuh. */
static void divide_iterations(const struct gemm_problem *problem, struct geometry *geometry) {
    struct mnk tile = geometry->tile;
    int64_t steps = divide_up(problem->k, tile.k), blocks = geometry->persistent_blocks;

    geometry->stream_k_tiles =
        (double)divide_up((int64_t)geometry->blocks * steps, blocks) / (double)steps;
    geometry->stream_k_bytes = blocks * (geometry->threads / WARP * FLAG_BYTES +
                                         problem->dots.count * tile.m * tile.n * SUM_BYTES);
}

size_t hopper_workspace_bytes(const struct thunk *step) {
    return step->kind == THUNK_PRODUCT ? (size_t)step->stream_k_bytes : 0;
}

bool hopper_lay_out(const struct gemm_problem *problem, const struct tile_config *config,
                    const struct mainloop *loop, struct geometry *geometry) {
    int sms = problem->target->multiprocessors, cluster = (int)max64(1, config->cluster);
    bool is_ragged = product_is_ragged(problem->product);
    int64_t steps = divide_up(problem->k, loop->tile.k);
    if (cluster > sms ||
        (config->schedule == STREAM_K &&
         (is_ragged || problem->target->avoids_copies || steps > MAX_STREAM_K_STEPS)) ||
        (is_ragged &&
         (cluster > 1 || config->schedule == ONE_TILE || config->schedule == PINGPONG)) ||
        (can_gather_a(problem) &&
         (config->schedule == PINGPONG ||
          loop->tile.m > MOST_GATHERED_ROWS * gathering_warps(problem, config))))
        return false;

    *geometry = (struct geometry){
        config,
        loop->tile,
        .persistent_blocks = config->schedule == ONE_TILE ? 0 : sms / cluster * cluster,
        .cluster = cluster,
        .threads = config->threads,
        .registers = loop->consumer_registers > 0 ? EQUAL_REGISTERS : loop->registers,
        .max_occupancy = loop->registers > EQUAL_REGISTERS ? 1 : (int)max64(1, config->occupancy),
        .tensor_maps = 1 + loop->b_matrices + (config->schedule == PINGPONG),
    };

    geometry->blocks =
        problem->product->ragged_role == ROLE_M
            ? likely_tiles_down(problem, loop->tile.m) * (double)divide_up(problem->n, loop->tile.n)
            : geometry_count_blocks(geometry, problem);
    if (config->schedule == STREAM_K)
        divide_iterations(problem, geometry);

    divide_shared_memory(problem, loop, geometry);
    return geometry->stages >= (is_ragged ? FEWEST_STAGES : min64(steps, FEWEST_STAGES));
}

/* ---- Cost ------------------------------------------------------------------------------------ */

static int64_t box_alignment(const struct gemm_problem *problem, const struct mainloop *loop,
                             int side) {
    if (loop->has_packed_b && side == ACCESS_RHS)
        return SWIZZLE_BYTES;
    return operand_alignment(problem, &problem->operands[side], SWIZZLE_BYTES);
}

/* The load on L2 of one operand's boxes for one stage. */
static double box_bytes(const struct gemm_problem *problem, const struct mainloop *loop, int side,
                        struct mnk tile) {
    const struct gpu_costs *costs = gpu_costs(problem->target);
    int64_t alignment = box_alignment(problem, loop, side);

    return (double)operand_bytes(loop, tile, side) *
           (alignment == SWIZZLE_BYTES ? costs->hopper_box_cost
            : alignment >= 32          ? costs->hopper_sector_box_cost
                                       : costs->hopper_unaligned_box_cost);
}

/* The time in which TMA fills one operand's part of a stage. */
static double fill_seconds(const struct gemm_problem *problem, const struct mainloop *loop,
                           int side, struct mnk tile) {
    const struct gpu_costs *costs = gpu_costs(problem->target);
    bool is_narrow = tma_minor_role(problem, side) != ROLE_K && !loop->has_packed_b &&
                     (side == ACCESS_LHS ? tile.m : tile.n) == BOX_COLUMNS;

    return (double)operand_bytes(loop, tile, side) / costs->hopper_fill_rate *
           (is_narrow ? costs->hopper_narrow_fill_time : 1) *
           (box_alignment(problem, loop, side) == SWIZZLE_BYTES
                ? 1
                : costs->hopper_unaligned_fill_time);
}

/* The contiguous elements that the epilogue stores at once. */
static int stored_run(const struct gemm_problem *problem, const struct geometry *geometry) {
    bool by_subtiles = geometry->config->schedule == COOPERATIVE;

    if (problem->operands[ACCESS_RESULT].along == ROLE_M)
        return by_subtiles ? WARP_ROWS : geometry->tile.m;
    return by_subtiles ? subtile_columns(problem, geometry->config) : geometry->tile.n;
}

struct counters hopper_count(const struct gemm_problem *problem, const struct geometry *geometry,
                             const struct mainloop *loop) {
    const struct tile_config *config = geometry->config;
    const struct target *target = problem->target;
    const struct gpu_costs *costs = gpu_costs(target);
    struct mnk tile = geometry->tile;
    struct mnk boxes = {filled_rows(problem, loop, geometry->cluster), tile.n, tile.k};
    struct mnk loaded = {(int)min64(boxes.m, problem->m), tile.n / geometry->cluster, tile.k};
    int64_t parts_of_k = problem->product->ragged_role == ROLE_K ? problem->groups : 1;
    double iterations = (double)divide_up(problem->k, parts_of_k * tile.k),
           latency = 2 * costs->dram_latency;
    struct counters counters = {.wasted_bytes =
                                    costs->hopper_dram_waste * thunk_bytes(problem->product)};

    count_operand(&counters, problem, ACCESS_RESULT,
                  (double)(problem->batch * parts_of_k) * (double)problem->m * (double)problem->n,
                  stored_run(problem, geometry));
    counters.instructions +=
        geometry->blocks * tile.m * tile.n * costs->hopper_staging_instructions;
    counters.l2_bytes += geometry->blocks * iterations *
                         (box_bytes(problem, loop, ACCESS_LHS, loaded) +
                          box_bytes(problem, loop, ACCESS_RHS, loaded));

    double filled = fmin(
        1, (FEWEST_GATHERED + (double)problem->m / likely_tiles_down(problem, tile.m)) / tile.m);
    double fill = fill_seconds(problem, loop, ACCESS_LHS, boxes) +
                  fill_seconds(problem, loop, ACCESS_RHS, tile);
    if (can_gather_a(problem))
        fill = fmax(fill, (double)operand_bytes(loop, tile, ACCESS_LHS) * filled /
                              (gathering_warps(problem, config) * costs->hopper_gather_rate));

    /* A warpgroup past the end of its group multiplies nothing. */
    double busy =
        problem->product->ragged_role == ROLE_M && tile.m == 2 * WGMMA_ROWS
            ? likely_tiles_down(problem, WGMMA_ROWS) / 2 / likely_tiles_down(problem, tile.m)
            : 1;
    double tile_seconds =
        iterations * fmax((loop->has_rows_as_columns ? 1 : busy) * loop->stage_seconds, fill);

    counters.block_seconds = iterations * loop->stage_latency;
    if (product_is_ragged(problem->product) && geometry->stages == FEWEST_STAGES)
        counters.slowdown = costs->hopper_short_ring_slowdown;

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

    if (config->schedule == STREAM_K) {
        counters.slowdown = costs->stream_k_slowdown;
        counters.tail_seconds +=
            costs->stream_k_latency + (double)geometry->stream_k_bytes / costs->stream_k_bandwidth;
    }

    /* The number of ragged tiles is unknown, and the SMs that get a last one finish alone. With
     * many waves, the SMs have drifted apart by then. */
    if (problem->product->ragged_role == ROLE_M &&
        geometry->blocks < FEW_WAVES * target->multiprocessors)
        counters.tail_seconds += tile_seconds / 4;

    /* Wave quantisation: kernel_seconds rounds up to whole waves. A partial second wave runs faster
     * than a full one, so it is discounted here. */
    double waves = geometry->blocks / target->multiprocessors;
    counters.math_seconds = waves * tile_seconds *
                            (config->schedule != STREAM_K && waves > 1 && waves < 2
                                 ? fmax(costs->hopper_second_wave_share, waves / 2)
                                 : 1);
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

void hopper_print(struct kernel *member, const struct gemm_problem *problem,
                  const struct geometry *geometry, const struct mainloop *loop,
                  const char *constants) {
    const struct tile_config *config = geometry->config;
    bool is_pingpong = config->schedule == PINGPONG, gathers = can_gather_a(problem);
    int tail_columns = geometry->tile.n - (is_pingpong ? TAIL_NARROWING : 0);

    int filled = filled_rows(problem, loop, geometry->cluster);

    /* B can load before the PDL wait unless its tile, or A's rows, depend on what is in memory. */
    write_tensor_maps(member, problem, geometry, filled, tail_columns);
    const struct access *b = thunk_access(member->step, member->launch.maps[1].access);
    print_product(member, problem,
                  !gathers && !product_is_ragged(member->step) &&
                      (loop->has_packed_b ? plan_only_reads(member->conditions->plan, b)
                                          : problem->operands[ACCESS_RHS].is_read_only));

    text_printf(
        &member->body,
        "struct config {\nusing staged = %s;\n"
        "template <class P, int MmasM>\nusing mainloop = %s_mainloop<P, MmasM>;\n"
        "static constexpr int rows = %d, columns = %d, depth = %d, b_matrices = %d;\n"
        "static constexpr int filled_rows = %d, stage_rows = %d;\n"
        "static constexpr int tail_columns = %d, subtile_columns = %d, consumer_registers = %d;\n"
        "static constexpr int stages = %d, threads = %d, cluster = %d, persistent_blocks = %d;\n"
        "static constexpr int groups = %" PRId64 ", gathering_warps = %d;\n"
        "static constexpr bool stores_from_registers = %d, loads_a = %d, streams_k = %d;\n"
        "static constexpr u64 workspace_bytes = %" PRId64 ";\n%s",
        type_name(staged_type(problem, config)), loop->name, geometry->tile.m, geometry->tile.n,
        geometry->tile.k, loop->b_matrices, filled, stage_rows(problem, loop, geometry->cluster),
        tail_columns, subtile_columns(problem, config), loop->consumer_registers, geometry->stages,
        geometry->threads, geometry->cluster, geometry->persistent_blocks, problem->groups,
        gathering_warps(problem, config), is_pingpong && stores_from_registers(problem),
        !gathers && tma_can_load_buffers(member, problem), config->schedule == STREAM_K,
        member->step->stream_k_bytes, constants);

    text_printf(&member->body,
                "};\n__forceinline__ void run(u32 block, const tensor_map *maps, void *workspace = "
                "nullptr) const {\n"
                "hopper_gemm<%s>(*this, block, maps, workspace);\n}\n",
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

void hopper_write_kernel(struct kernel *kernel) {
    bool is_split = kernel->step->kind == THUNK_PRODUCT && kernel->step->part_count > 0;

    /* The split main loop can load A itself, and then gives the same bits. */
    if (!buffers_suit_tma(kernel)) {
        kernel->fallback = is_split ? "hopper without TMA" : "strided";
        kernel->step = is_split ? kernel->step : make_fallback(kernel);
    }
    write_family(kernel);
}
