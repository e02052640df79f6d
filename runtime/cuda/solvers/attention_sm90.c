/* The warp-specialised attention kernel, in kernels/attention/hopper.cuh. TMA must be able to load
 * its keys and values. A config's `occupancy` of 1 makes the blocks persistent. With 2, a block
 * takes one tile of queries, and the hardware balances tiles whose lengths only the device knows.
 */
#include "runtime/cuda/solvers/attention.h"

#include <inttypes.h>
#include <math.h>

#include "runtime/cuda/codegen/expression_source.h"
#include "runtime/cuda/solvers/hopper_tma.h"
#include "thunks/pack_operand.h"

enum {
    ELEMENT_BYTES = 2,
    SWIZZLE_ROWS = 8,
    MAX_STAGES = 4,
    PIPELINE_BYTES = 1024,
    OTHER_REGISTERS = 32,
    PRODUCER_REGISTERS = 40,
    MOST_KEYS_FOR_TWO = 64,   /* P Vs, whose two tiles of weights would otherwise spill */
    SECTION_BYTES = 24 << 20, /* of keys and values, which then stay in L2 */
    SECTION_WAVES = 3,
};

/* ---- Keys and values as TMA sees them -------------------------------------------------------- */

/* A tensor map has the head, a run of keys with one stride, and a third dimension that steps by 16
 * bytes. Its coordinate is therefore an offset, which covers any batch axes and any page table. */
struct key_matrix {
    int access;
    enum role keys, head;
    bool keys_are_minor;
    int first_run_axis; /* the key axes from here on have one stride */
    symint run;
    int box_keys;
};

static const struct access *access_of(const struct attention_problem *problem, int member,
                                      const struct key_matrix *matrix) {
    return thunk_access(problem->members[member].product, matrix->access);
}

/* Returns the outermost axis of a role from which on the access has one stride. */
static int first_folded(const struct nest *nest, const struct access *access, enum role role) {
    int axis = nest_find(nest, role);

    while (axis > 0 && nest->roles[axis - 1] == role &&
           access_folds(nest, access, axis - 1, axis) &&
           !access_jumps_along(nest, access, axis - 1))
        axis--;
    return axis;
}

static symint extent_from(const struct nest *nest, int axis) {
    symint extent = sym(1);
    for (int inner = axis; inner <= nest_find(nest, nest->roles[axis]); inner++)
        extent = sym_multiply(extent, nest->extents[inner]);
    return extent;
}

/* The units of 16 bytes that the access spans. */
static int64_t reach_of(const struct nest *nest, const struct access *access) {
    symint lowest, highest;
    access_range(nest, access, &lowest, &highest);
    return sym_highest(sym_subtract(highest, lowest)) / SWIZZLE_RUN + 1;
}

static bool strides_suit_tma(const struct nest *nest, const struct access *access, int minor) {
    bool suit = sym_is(access->strides[minor], 1) && reach_of(nest, access) < INT32_MAX;

    for (int axis = 0; axis < nest->rank; axis++) {
        symint stride = access->strides[axis];
        suit &=
            axis == minor || (sym_lowest(stride) >= 0 && sym_divisor(stride) % SWIZZLE_RUN == 0);
    }
    return suit;
}

/* Returns false if TMA cannot load the matrix in tiles of the problem's geometry. */
static bool describe_matrix(const struct attention_problem *problem, int member,
                            struct key_matrix *matrix) {
    const struct gemm_problem *own = &problem->members[member];
    const struct gemm_operand *operand = &own->operands[ACCESS_RHS];
    const struct nest *nest = &own->product->nest;
    bool is_pv = member >= problem->scorer_count;
    int tile = problem->geometry.tile.k;

    *matrix = (struct key_matrix){operand->lead, is_pv ? ROLE_K : ROLE_N, is_pv ? ROLE_N : ROLE_K};
    int key_axis = nest_find(nest, matrix->keys), head_axis = nest_find(nest, matrix->head);
    if (!operand_is_plain(operand, own->element) || operand->vector < SWIZZLE_RUN || key_axis < 0 ||
        head_axis < 0)
        return false;

    const struct access *access = access_of(problem, member, matrix);
    matrix->keys_are_minor = operand->along == matrix->keys;
    matrix->first_run_axis = first_folded(nest, access, matrix->keys);
    matrix->run = extent_from(nest, matrix->first_run_axis);

    bool is_paged = !sym_equal(matrix->run, nest_extent(nest, matrix->keys));
    matrix->box_keys = is_paged ? (int)gcd64(sym_divisor(matrix->run), tile) : tile;

    for (int axis = 0; axis < nest->rank; axis++) {
        if ((axis == key_axis || nest->roles[axis] == matrix->head) &&
            (access_jumps_along(nest, access, axis) || sym_lowest(access->strides[axis]) <= 0))
            return false;
    }
    return sym_equal(extent_from(nest, first_folded(nest, access, matrix->head)),
                     nest_extent(nest, matrix->head)) &&
           strides_suit_tma(nest, access, matrix->keys_are_minor ? key_axis : head_axis) &&
           (matrix->keys_are_minor ? !is_paged && tile % SWIZZLE_WIDTH == 0
                                   : matrix->box_keys % SWIZZLE_ROWS == 0);
}

static struct tensor_map map_of(const struct attention_problem *problem, int member) {
    const struct nest *nest = &problem->members[member].product->nest;
    struct key_matrix matrix;
    describe_matrix(problem, member, &matrix);

    const struct access *access = access_of(problem, member, &matrix);
    symint head = nest_extent(nest, matrix.head);
    bool turned = matrix.keys_are_minor;

    return (struct tensor_map){
        member,
        matrix.access,
        {turned ? matrix.run : head, turned ? head : matrix.run, sym(reach_of(nest, access))},
        {sym_times(access->strides[nest_find(nest, turned ? matrix.head : matrix.keys)],
                   ELEMENT_BYTES),
         sym(TMA_ALIGNMENT)},
        {SWIZZLE_WIDTH, turned ? attention_head(problem, member) : matrix.box_keys},
        ELEMENT_BYTES,
    };
}

/* ---- Shared memory --------------------------------------------------------------------------- */

struct ring {
    int start, bytes, stages; /* `bytes` is that of a stage */
};

/* The stages of queries come first. Each has the 64 rows of one warpgroup, for all scorers. */
struct memory_layout {
    struct ring queries, tiles[MAX_ATTENTION_MEMBERS];
    int query_starts[MAX_SCORERS];
    int ring_count;
    int owners[MAX_ATTENTION_MEMBERS]; /* the member whose ring each member reads */
    int end;
};

static int swizzled_bytes(int lines, int head, bool lines_are_minor) {
    return ELEMENT_BYTES * lines * (lines_are_minor ? head : (int)round_up(head, SWIZZLE_WIDTH));
}

static int tile_bytes(const struct attention_problem *problem, int member) {
    enum role keys = member >= problem->scorer_count ? ROLE_K : ROLE_N;
    return swizzled_bytes(problem->geometry.tile.k, attention_head(problem, member),
                          problem->members[member].operands[ACCESS_RHS].along == keys);
}

/* In a backward pass, P V multiplies by the same matrix as one of the scorers. */
static bool shares_values(const struct attention_problem *problem, int scorer, int member) {
    const struct gemm_problem *own = &problem->members[scorer], *pv = &problem->members[member];
    const struct nest *a = &own->product->nest, *b = &pv->product->nest;
    int keys = own->operands[ACCESS_RHS].lead, values = pv->operands[ACCESS_RHS].lead;
    const struct access *first = &a->accesses.items[keys], *second = &b->accesses.items[values];

    return first->buffer == second->buffer && sym_equal(first->offset, second->offset) &&
           !access_has_lookup(a, first) && !access_has_lookup(b, second) &&
           tile_bytes(problem, scorer) == tile_bytes(problem, member) &&
           access_same_order(a, keys, ROLE_BATCH, b, values, ROLE_BATCH) &&
           access_same_order(a, keys, ROLE_N, b, values, ROLE_K) &&
           access_same_order(a, keys, ROLE_K, b, values, ROLE_N);
}

static void grow(struct ring *ring, int stages, int64_t *room) {
    if (stages * ring->bytes <= *room) {
        ring->stages += stages;
        *room -= stages * ring->bytes;
    }
}

/* Every ring of keys has two stages. What is left goes first to a ring that serves two members,
 * then to the next tile's queries, and then to all rings alike. */
static struct memory_layout lay_out_memory(const struct attention_problem *problem) {
    const struct tile_config *config = problem->geometry.config;
    int last = problem->scorer_count, groups = config->tile.m / WGMMA_ROWS;
    struct memory_layout memory = {.queries.stages = groups, .owners = {0, 1, 2, 3}};
    int64_t room = (problem->target->shared_bytes + RESERVED_SHARED_BYTES) / config->occupancy -
                   RESERVED_SHARED_BYTES - PIPELINE_BYTES;

    for (int i = 0; i < last; i++) {
        memory.query_starts[i] = memory.queries.bytes;
        memory.queries.bytes +=
            swizzled_bytes(WGMMA_ROWS, attention_head(problem, i),
                           problem->members[i].operands[ACCESS_LHS].along == ROLE_M);
        for (int pv = last; pv < problem->member_count; pv++)
            memory.owners[pv] = shares_values(problem, i, pv) ? i : memory.owners[pv];
    }

    int rings = memory.ring_count = last + (memory.owners[last] == last);
    room -= groups * memory.queries.bytes;
    for (int i = 0; i < rings; i++) {
        memory.tiles[i] = (struct ring){.bytes = tile_bytes(problem, i), .stages = 2};
        room -= 2 * memory.tiles[i].bytes;
    }

    for (int pv = last; rings == last && pv < problem->member_count; pv++)
        grow(&memory.tiles[memory.owners[pv]], 1, &room);
    if (problem->geometry.blocks > problem->target->multiprocessors && config->occupancy == 1)
        grow(&memory.queries, groups, &room);
    for (int i = 0; i < MAX_STAGES * rings; i++)
        grow(&memory.tiles[i % rings], memory.tiles[i % rings].stages < MAX_STAGES, &room);

    memory.end = memory.queries.stages * memory.queries.bytes;
    for (int i = 0; i < rings; i++) {
        memory.tiles[i].start = memory.end;
        memory.end += memory.tiles[i].stages * memory.tiles[i].bytes;
    }
    return memory;
}

/* ---- Geometry -------------------------------------------------------------------------------- */

static int producer_registers(const struct geometry *geometry) {
    return geometry->threads > 3 * WARPGROUP_THREADS ? PRODUCER_REGISTERS - 8 : PRODUCER_REGISTERS;
}

/* The consumers take the registers that the producer gives up, in multiples of 8. */
static int consumer_registers(const struct geometry *geometry) {
    int groups = geometry->threads / WARPGROUP_THREADS;
    return (int)min64(248, (groups * geometry->registers - producer_registers(geometry)) /
                               (groups - 1) / 8 * 8);
}

static bool lay_out(struct attention_problem *problem) {
    struct geometry *geometry = &problem->geometry;
    const struct tile_config *config = geometry->config;
    const struct gemm_problem *pv = attention_pv(problem);

    geometry->tile = (struct mnk){config->tile.m, wgmma_width(pv->n), config->tile.n};
    if (!gpu_has(problem->target, GPU_WGMMA) || geometry->tile.n == 0 ||
        (attention_outputs(problem) > 1 && geometry->tile.k > MOST_KEYS_FOR_TWO))
        return false;

    for (int i = 0; i < problem->member_count; i++) {
        if (!describe_matrix(problem, i, &(struct key_matrix){0}) ||
            wgmma_width(attention_head(problem, i)) == 0)
            return false;
        limit_vector(&problem->members[i], ACCESS_LHS, SWIZZLE_RUN, SWIZZLE_RUN);
        if (i >= problem->scorer_count)
            limit_vector(&problem->members[i], ACCESS_RESULT, 1, SWIZZLE_RUN);
    }

    geometry->threads = WARPGROUP_THREADS * (config->tile.m / WGMMA_ROWS + 1);
    geometry->registers =
        (int)min64(248, SM_REGISTERS / config->occupancy / geometry->threads / 8 * 8);
    geometry->blocks = geometry_count_blocks(geometry, pv);
    geometry->persistent_blocks = config->occupancy == 1 ? problem->target->multiprocessors : 0;
    geometry->max_occupancy = config->occupancy;

    /* Two P Vs have no rings of their own: each reads that of one scorer. */
    struct memory_layout memory = lay_out_memory(problem);
    if (attention_outputs(problem) > 1 && memory.owners[2] + memory.owners[3] != 1)
        return false;
    geometry->shared_bytes = memory.end + PIPELINE_BYTES;

    /* One tile of scores lives beside the weights of the last, or beside a second tile. */
    int scores = geometry->tile.k / 2;
    int beside = problem->scorer_count > 1 ? scores : scores / 2 * attention_parts(problem, 1);
    return attention_outputs(problem) * geometry->tile.n / 2 + scores + beside + OTHER_REGISTERS <=
               consumer_registers(geometry) &&
           geometry_occupancy(geometry, problem->target) == config->occupancy;
}

/* ---- Cost ------------------------------------------------------------------------------------ */

/* One tile of keys for all the warpgroups of an SM. They share its tensor cores and issue slots,
 * while each alone waits in turn for its MMAs and its softmax. */
static double step_seconds(const struct attention_problem *problem, double groups) {
    const struct gpu_costs *costs = gpu_costs(problem->target);
    double keys = problem->geometry.tile.k, depths = 0;

    for (int i = 0; i < problem->member_count; i++)
        depths += attention_head(problem, i) * attention_parts(problem, i);

    double mma = costs->attention_tma_mma_time * 2 * WGMMA_ROWS * keys * depths *
                 problem->target->multiprocessors /
                 tensor_core_rate(problem->target, attention_pv(problem)->element);
    keys *= problem->scorer_count > 1 ? costs->attention_tma_gradient_time : 1;

    return overlap_seconds(
        groups * (mma + costs->attention_tma_step_time + keys * costs->attention_tma_key_time),
        mma + costs->attention_tma_step_latency + keys * costs->attention_tma_key_latency);
}

static double estimate(const struct attention_problem *problem) {
    const struct geometry *geometry = &problem->geometry;
    const struct target *target = problem->target;
    const struct gpu_costs *costs = gpu_costs(target);
    const struct gemm_problem *pv = attention_pv(problem);

    bool is_persistent = geometry->persistent_blocks > 0;
    double resident =
        fmin(geometry->max_occupancy, ceil(geometry->blocks / target->multiprocessors));
    double waves = geometry->blocks / resident / target->multiprocessors;
    double step = step_seconds(problem, resident * geometry->tile.m / WGMMA_ROWS);
    double ends = costs->attention_tma_column_latency *
                  (WGMMA_ROWS + attention_outputs(problem) * geometry->tile.n) *
                  (is_persistent ? 1 : costs->attention_tma_restart_time);

    /* The scheduler evens out what a causal mask leaves, but not lengths that it cannot know. */
    bool is_balanced = problem->masks.follow_rows && pv->m > geometry->tile.m;
    double longest = ceil((double)pv->k / geometry->tile.k / problem->splits) * step + ends;
    double work = (is_balanced ? waves : ceil(waves)) * (attention_visits(problem) * step + ends);
    double dram = thunk_bytes(problem->thunk) /
                  fmin(target->bandwidth, geometry->blocks * costs->attention_tma_dram_rate);

    if (problem->masks.exist && !is_balanced && is_persistent && waves > 1)
        dram *= costs->attention_tma_uneven_time;
    return costs->kernel_launches * target->launch_seconds + 2 * costs->dram_latency +
           overlap_seconds(fmax(work, longest), dram);
}

/* ---- Source ---------------------------------------------------------------------------------- */

/* A key past the end gets a coordinate outside its run, where TMA gives zeros. */
static void print_origin(struct kernel *member, const struct key_matrix *matrix) {
    const struct nest *nest = &member->step->nest;
    struct points first = {.at[ROLE_BATCH] = "batch"};

    text_add(&member->body,
             "__forceinline__ box_origin locate(index batch, index key) const {\nindex run = 1");
    for (int axis = matrix->first_run_axis; axis <= nest_find(nest, matrix->keys); axis++)
        text_printf(&member->body, " * %s", kernel_extent(member, axis));

    first.at[matrix->keys] = "first";
    text_printf(&member->body,
                ", keys = %s;\nindex first = run < keys && key < keys ? key / run * run : 0;\n"
                "return {int(key - first), int((",
                kernel_size(member, nest, matrix->keys));
    print_place(member, matrix->access, first);
    text_printf(&member->body, ") / %d)};\n}\n", SWIZZLE_RUN);
}

static void print_member(struct kernel *member, const struct attention_problem *problem,
                         int index) {
    struct memory_layout memory = lay_out_memory(problem);
    struct ring ring = memory.tiles[memory.owners[index]];
    struct key_matrix matrix;

    describe_matrix(problem, index, &matrix);
    text_printf(
        &member->body,
        "static constexpr int tile_start = %d, tile_bytes = %d, stages = %d, box_keys = %d;\n"
        "static constexpr bool keys_are_minor = %d;\n",
        ring.start, ring.bytes, ring.stages, matrix.box_keys, matrix.keys_are_minor);
    if (index < problem->scorer_count)
        text_printf(&member->body, "static constexpr int query_start = %d;\n",
                    memory.query_starts[index]);
    print_origin(member, &matrix);
}

/* The batches over which the scheduler sorts the tiles of queries. */
static int64_t section_of(const struct attention_problem *problem) {
    const struct gemm_problem *pv = attention_pv(problem);
    int64_t tiles_down = divide_up(pv->m, problem->geometry.tile.m);
    int64_t batch_bytes = 2 * pv->k * pv->n * ELEMENT_BYTES;

    if (!problem->masks.follow_rows || tiles_down == 1)
        return 1;
    return max64(SECTION_BYTES / batch_bytes * problem->splits,
                 divide_up(SECTION_WAVES * problem->target->multiprocessors, tiles_down));
}

static void print_block(struct kernel *kernel, const struct attention_problem *problem) {
    const struct geometry *geometry = &problem->geometry;
    struct memory_layout memory = lay_out_memory(problem);
    struct kernel_launch *launch = &kernel->launch;
    bool has_own_values = memory.ring_count > problem->scorer_count;
    bool moves_registers = consumer_registers(geometry) > geometry->registers;

    launch->map_count = memory.ring_count;
    launch->maps = NEW_ARRAY(kernel->body.arena, struct tensor_map, launch->map_count);
    for (int i = 0; i < launch->map_count; i++)
        launch->maps[i] = map_of(problem, i);

    text_printf(&kernel->declarations,
                "static constexpr int query_stages = %d, query_bytes = %d, pipeline_start = %d;\n"
                "static constexpr int producer_registers = %d, consumer_registers = %d;\n"
                "static constexpr u32 section = %" PRId64
                ";\nstatic constexpr bool has_own_values = %d;\n",
                memory.queries.stages, memory.queries.bytes, memory.end,
                moves_registers ? producer_registers(geometry) : 0, consumer_registers(geometry),
                section_of(problem), has_own_values);

    kernel->header = "attention/hopper.cuh";
    text_add(&kernel->body, "hopper_attention(all, maps.items);\n");
}

const struct attention_kernel attention_sm90 = {lay_out, estimate, print_member, print_block};
