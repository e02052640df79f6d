/* The solver for 16-bit and s8 matrices that Hopper's copy engine can read: large products whose
 * epilogue a library lacks, and groups. */
#include "runtime/cuda/solvers/family.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"

enum {
    LINE_BYTES = 128, /* of a box, along the contiguous direction */
    MAP_ALIGNMENT = 16,

    FEWEST_ROWS = 64,
    WARP_ROWS = 16,
    SLICE_COLUMNS = 32, /* the right operands of a pair share them */
    FINISHING_THREADS = 3 * WARP,
    TEAM_THREADS = 4 * WARP,
    NARROWING = 48, /* the columns that teams may take off their last tiles */
    FEWEST_STAGES = 3,
    MAX_STAGES = 16,
    BARRIER_BYTES = 8,
    OTHER_REGISTERS = 32,
    SQUARE_VECTOR = 4,  /* the least */
    SHORT_EPILOGUE = 4, /* in operations */
    STAND_IN_SHAPE = 4, /* of the strided solver: one that takes any pair */
};

static const double memory_waste = 0.06;
static const double filling_rate = 90e9; /* in bytes, into one multiprocessor */

/* An epilogue that has a multiprocessor to itself runs faster than the model's usual mix. */
static const double epilogue_share = 0.35;

/* The kernels of kernels/gemm/hopper.cuh and gemm/hopper_pingpong.cuh. */
enum form {
    ONE_TILE,
    MANY_TILES,
    IN_SLICES,
    IN_TURNS,
};

struct shape {
    int rows, columns; /* the right operands of a pair share the columns */
    int cluster;       /* the blocks under each other that share the loads of their columns */
    int threads;
    int residents; /* the blocks that share a multiprocessor's memory */
    enum form form;
};

static const struct shape shapes[] = {
    {128, 256, 2, 384, 1, MANY_TILES},
    {128, 256, 1, 384, 1, MANY_TILES},
    {128, 128, 2, 384, 1, MANY_TILES},
    {128, 256, 1, 384, 1},
    {128, 128, 1, 512, 1},
    {64, 256, 1, 384, 1},
    {64, 192, 1, 512, 1},
    {64, 128, 1, 256, 2},
    {64, 64, 1, 256, 2},
    {128, 256, 2, 320, 1, IN_SLICES},
    {128, 256, 1, 320, 1, IN_SLICES},
    {128, 176, 2, 384, 1, IN_TURNS},
    {128, 208, 2, 384, 1, IN_TURNS},
};

/* ---- Tensor maps ----------------------------------------------------------------------------- */

/* The stride of a role's one axis, in bytes; that of a single index may be anything. */
static int64_t stride_bytes(const struct nest *nest, const struct access *access, enum role role) {
    int axis = nest_find(nest, role);
    return axis < 0 ? MAP_ALIGNMENT : access->strides[axis] * type_bytes(access->type);
}

static bool is_map_stride(int64_t bytes) {
    return bytes > 0 && bytes % MAP_ALIGNMENT == 0 && bytes < (int64_t)1 << 40;
}

static int operand_access(const struct outline *outline, int index, int dot) {
    const struct node *nodes = outline->product->expression.nodes.items;
    return nodes[nodes[outline->dots.nodes[dot]].operands[index]].access;
}

static int tile_columns(const struct outline *outline, const struct shape *shape) {
    return shape->columns / outline->dots.count;
}

static int box_width(const struct outline *outline) {
    return LINE_BYTES / type_bytes(outline->element);
}

/* False if the copy engine cannot read this operand. The tensor cores transpose only 16 bits. */
static bool describe_map(const struct outline *outline, const struct shape *shape, int index,
                         int dot, struct tensor_map *map) {
    const struct side *side = &outline->sides[index];
    const struct nest *nest = &outline->product->nest;

    map->access = operand_access(outline, index, dot);
    const struct access *access = thunk_access(outline->product, map->access);
    enum role lines = index == ACCESS_LHS ? ROLE_M : ROLE_N;
    enum role outer = side->along == ROLE_K ? lines : ROLE_K;
    int tile_lines = index == ACCESS_LHS ? shape->rows : tile_columns(outline, shape);
    int width = box_width(outline), bytes = type_bytes(outline->element);

    map->element_bytes = bytes;
    map->extents[0] = nest_size(nest, side->along);
    map->extents[1] = nest_size(nest, outer);
    map->extents[2] = side->moves_with_batch ? outline->batch : 1;
    map->strides[0] = stride_bytes(nest, access, outer);
    map->strides[1] =
        side->moves_with_batch ? stride_bytes(nest, access, ROLE_BATCH) : map->strides[0];
    map->box[0] = width;
    map->box[1] =
        (side->along == ROLE_K ? tile_lines : width) / (index == ACCESS_LHS ? 1 : shape->cluster);

    bool can_transpose = side->along == lines && bytes == 2 && tile_lines % width == 0;
    return (side->along == ROLE_K || can_transpose) &&
           stride_bytes(nest, access, side->along) == bytes &&
           access->offset * bytes % MAP_ALIGNMENT == 0 && is_map_stride(map->strides[0]) &&
           is_map_stride(map->strides[1]);
}

/* Teams take no pairs, and have one more for their narrow tiles. */
static int map_count(const struct outline *outline, const struct shape *shape) {
    return 1 + outline->dots.count + (shape->form == IN_TURNS);
}

static bool describe_maps(const struct outline *outline, const struct shape *shape,
                          struct tensor_map *maps) {
    bool can = describe_map(outline, shape, ACCESS_LHS, 0, &maps[0]);

    for (int dot = 0; dot < outline->dots.count; dot++)
        can &= describe_map(outline, shape, ACCESS_RHS, dot, &maps[1 + dot]);

    if (shape->form == IN_TURNS) {
        struct shape narrow = *shape;
        narrow.columns -= NARROWING;
        can &= describe_map(outline, &narrow, ACCESS_RHS, 0, &maps[2]);
    }
    return can;
}

/* ---- Measuring ------------------------------------------------------------------------------- */

static bool is_one_gemm(const struct nest *nest) {
    for (int axis = 0; axis < nest->rank; axis++) {
        if ((axis > 0 && nest->roles[axis] == nest->roles[axis - 1]) ||
            nest->extents[axis] > INT32_MAX / 2)
            return false;
    }
    return true;
}

/* A short side becomes the rows. Otherwise the result is written along the columns. */
static bool adapt(struct arena *arena, struct thunk *product) {
    const struct nest *nest = &product->nest;
    int64_t m = nest_size(nest, ROLE_M), n = nest_size(nest, ROLE_N);
    bool marks[MAX_NODES];

    product_mark(product, ACCESS_RESULT, marks);
    int minor = access_minor_axis(nest, thunk_access(product, product_lead_access(product, marks)));
    bool is_across =
        min64(m, n) <= FEWEST_ROWS ? m > n : minor >= 0 && nest->roles[minor] == ROLE_M;

    if (is_across && product_can_swap(product))
        product_swap(arena, product);
    return is_one_gemm(nest);
}

static dotrt_type sum_type(const struct outline *outline) {
    return outline->element == DOTRT_S8 ? DOTRT_S32 : DOTRT_F32;
}

/* Sums that wait beside the ring are rounded as the program rounds them, which halves their room.
 */
static dotrt_type kept_type(const struct outline *outline, const struct shape *shape) {
    const struct node *nodes = outline->product->expression.nodes.items;
    dotrt_type first = nodes[outline->dots.nodes[0]].type;
    dotrt_type last = nodes[outline->dots.nodes[outline->dots.count - 1]].type;

    bool can_round = first == last && type_bits(first) == 16 && !type_is_exact(first) &&
                     outline->product->expression.nodes.count + MAX_DOTS <= MAX_NODES;
    return shape->form == MANY_TILES && can_round ? first : sum_type(outline);
}

static int slice_columns(const struct outline *outline, const struct shape *shape) {
    return (int)common_alignment(SLICE_COLUMNS, shape->columns) / outline->dots.count;
}

static int64_t kept_bytes(const struct outline *outline, const struct shape *shape) {
    int bytes = type_bytes(kept_type(outline, shape));

    if (shape->form == IN_SLICES || shape->form == IN_TURNS)
        return shape->rows / WARP_ROWS *
               results_bytes(outline, bytes, WARP_ROWS, slice_columns(outline, shape));
    return results_bytes(outline, bytes, shape->rows, tile_columns(outline, shape));
}

struct layout {
    int64_t steps, stages, stage_bytes, shared_bytes;
};

static struct layout fit(const struct outline *outline, const struct shape *shape) {
    int64_t room = (outline->target->shared_bytes + RESERVED_SHARED_BYTES) / shape->residents -
                   RESERVED_SHARED_BYTES;
    int64_t sum_bytes = kept_bytes(outline, shape);
    bool stays = shape->form != ONE_TILE;
    int64_t beside_bytes = stays ? sum_bytes + 2L * BARRIER_BYTES : 0;

    struct layout layout = {
        .steps = divide_up(outline->k, box_width(outline)),
        .stage_bytes = (int64_t)(shape->rows + shape->columns) * LINE_BYTES,
    };

    layout.stages = (room - beside_bytes) / (layout.stage_bytes + 2L * BARRIER_BYTES);
    layout.stages = min64(layout.stages, stays ? MAX_STAGES : min64(MAX_STAGES, layout.steps));
    layout.shared_bytes = max64(layout.stages * layout.stage_bytes + beside_bytes, sum_bytes) +
                          layout.stages * 2 * BARRIER_BYTES;
    return layout;
}

static double tile_count(const struct outline *outline, const struct shape *shape) {
    return (double)outline->batch *
           (double)round_up(divide_up(outline->m, shape->rows), shape->cluster) *
           (double)divide_up(outline->n, tile_columns(outline, shape));
}

static bool suits(const struct outline *outline, const struct shape *shape) {
    struct tensor_map maps[1 + MAX_DOTS];

    /* Turns pay where an epilogue is long beside its tile's products, as it is for s8. */
    if (shape->form == IN_TURNS && (outline->element != DOTRT_S8 || outline->dots.count > 1))
        return false;

    return outline->target->architecture == HOPPER &&
           shape->cluster <= outline->target->multiprocessors && outline->has_core &&
           type_bytes(outline->element) <= 2 &&
           side_is_plain(&outline->sides[ACCESS_LHS], outline->element) &&
           side_is_plain(&outline->sides[ACCESS_RHS], outline->element) &&
           describe_maps(outline, shape, maps);
}

/* Of the library's rate. Narrow tiles wait for shared memory. */
static double math_efficiency(const struct shape *shape) {
    if (shape->form == IN_TURNS)
        return 1.06 / (1 + 12.0 / shape->columns);
    return (shape->cluster > 1 ? 1.12 : 1.09) / (1 + 32.0 / shape->columns);
}

/* Of one operand's boxes for one step, as bytes that threads would have to load to take as long. */
static double box_bytes(const struct outline *outline, int index, int64_t lines) {
    int64_t alignment = side_alignment(outline, &outline->sides[index], LINE_BYTES);
    return (double)lines * LINE_BYTES *
           (alignment == LINE_BYTES ? 0.45
            : alignment >= 32       ? 0.7
                                    : 1.4);
}

/* A wave that leaves multiprocessors idle has more of the power and of the cache. The rates already
 * allow for that in a launch of one wave, and among many it counts for little. */
static double second_wave_relief(double waves) {
    return waves > 1 && waves < 2 ? fmax(0.85, waves / 2) : 1;
}

/* 0 if each block has one tile. */
static int staying_blocks(const struct outline *outline, const struct shape *shape) {
    int clusters = outline->target->multiprocessors / shape->cluster;
    return shape->form == ONE_TILE ? 0 : clusters * shape->cluster;
}

static bool measure(struct outline *outline, int number, struct effort *effort) {
    const struct shape *shape = &shapes[number - 1];
    const struct target *target = outline->target;
    struct layout layout = fit(outline, shape);
    if (!suits(outline, shape) || layout.stages < min64(layout.steps, FEWEST_STAGES))
        return false;

    *effort = (struct effort){tile_count(outline, shape),
                              shape->threads,
                              OTHER_REGISTERS + shape->columns / 2,
                              layout.shared_bytes,
                              shape->cluster,
                              shape->residents,
                              staying_blocks(outline, shape),
                              .tensor_maps = map_count(outline, shape),
                              .wasted_bytes = memory_waste * thunk_bytes(outline->product)};

    effort_add_side(effort, outline, ACCESS_RESULT,
                    (double)outline->batch * (double)outline->m * (double)outline->n,
                    outline->sides[ACCESS_RESULT].vector, tile_columns(outline, shape));
    effort->cache_bytes += effort->blocks * (double)layout.steps *
                           (box_bytes(outline, ACCESS_LHS, min64(shape->rows, outline->m)) +
                            box_bytes(outline, ACCESS_RHS, shape->columns / shape->cluster));

    double multiplying = 2.0 * shape->rows * shape->columns * box_width(outline) *
                         target->multiprocessors /
                         (math_efficiency(shape) * tensor_core_rate(target, outline->element));
    double tile_seconds =
        (double)layout.steps * fmax(multiplying, (double)layout.stage_bytes / filling_rate);

    /* Only the last epilogue has no next tile beside it. */
    if (shape->form == MANY_TILES || shape->form == IN_TURNS) {
        double finishing = effort_thread_seconds(
            effort, shape->form == IN_TURNS ? TEAM_THREADS : FINISHING_THREADS);

        tile_seconds = effort_overlap(tile_seconds, finishing);
        effort->lone_seconds = finishing + 2 * MEMORY_LATENCY;
        effort->instructions = 0;
    } else if (shape->form == IN_SLICES) {
        tile_seconds += effort_thread_seconds(effort, shape->rows / WARP_ROWS * WARP);
        effort->lone_seconds = 2 * MEMORY_LATENCY;
        effort->instructions = 0;
    } else {
        tile_seconds += 2 * MEMORY_LATENCY / shape->residents;
        effort->instructions *= epilogue_share;

        /* A few rows give the tensor cores too little work to hide the ring's first filling. */
        effort->lone_seconds = outline->m <= WARP_ROWS ? MEMORY_LATENCY : 0;
    }

    effort->math_seconds = effort->blocks * tile_seconds / target->multiprocessors *
                           second_wave_relief(effort->blocks / target->multiprocessors);
    return true;
}

/* ---- Writing --------------------------------------------------------------------------------- */

/* Each square has its own copy of the epilogue. A long one should exist only once, and so should
 * loads, or each copy takes registers of its own. */
static bool writes_squares(const struct outline *outline) {
    const struct side *result = &outline->sides[ACCESS_RESULT];

    return result->operations <= SHORT_EPILOGUE && result->loads == 0 && result->along == ROLE_N &&
           result->vector >= SQUARE_VECTOR;
}

static void print(struct kernel *member, struct outline *outline, int number) {
    const struct shape *shape = &shapes[number - 1];
    struct kernel_launch *launch = &member->launch;
    struct arena *arena = member->body.arena;
    int stride = staying_blocks(outline, shape);

    launch->map_count = map_count(outline, shape);
    launch->maps = NEW_ARRAY(arena, struct tensor_map, launch->map_count);
    describe_maps(outline, shape, launch->maps);

    const char *sizes = arena_printf(arena, "%d, %d, %" PRId64 ", %d", shape->rows, shape->columns,
                                     fit(outline, shape).stages, shape->cluster);
    print_product(member, outline, outline->sides[ACCESS_RHS].is_read_only);
    text_add(&member->body,
             "__forceinline__ void run(u32 block, const tensor_map *maps) const {\n");

    if (shape->form == MANY_TILES)
        text_printf(&member->body, "multiply_many_tiles<%s, %s, %d>",
                    type_name(kept_type(outline, shape)), sizes, stride);
    else if (shape->form == ONE_TILE)
        text_printf(&member->body, "multiply_one_tile<%s, %d>", sizes, shape->threads);
    else if (shape->form == IN_TURNS)
        text_printf(&member->body, "multiply_in_turns<%d, %d, %d, %s, %d>", writes_squares(outline),
                    slice_columns(outline, shape), shape->columns - NARROWING, sizes, stride);
    else
        text_printf(&member->body, "multiply_in_slices<%d, %s, %d>", slice_columns(outline, shape),
                    sizes, stride);
    text_add(&member->body, "(*this, block, maps);\n}\n");
}

static bool is_aligned(const struct kernel *kernel) {
    for (int part = 0; part < thunk_part_count(kernel->step); part++) {
        struct kernel member = {kernel->conditions, thunk_part(kernel->step, part)};
        struct outline outline = outline_product(kernel->conditions->plan, member.step, NULL);

        for (int i = 0; i < 2 * outline.dots.count; i++) {
            if (kernel_alignment(&member, operand_access(&outline, i % 2, i / 2)) < MAP_ALIGNMENT)
                return false;
        }
    }
    return true;
}

/* A copy that rounds its sums wherever the shape would. */
static struct thunk *copy_for_stand_in(const struct kernel *kernel, const struct thunk *product) {
    struct outline outline = outline_product(kernel->conditions->plan, product, NULL);
    struct thunk *copy = thunk_clone(kernel->body.arena, product);

    if (kept_type(&outline, &shapes[kernel->step->shape - 1]) != sum_type(&outline))
        product_round_sums(kernel->body.arena, copy);
    return copy;
}

/* The strided solver stands in for buffers that are less aligned than the copy engine needs. */
static const struct thunk *make_stand_in(const struct kernel *kernel) {
    const struct thunk *whole = kernel->step;
    struct thunk *step = thunk_has_members(whole) ? thunk_clone(kernel->body.arena, whole)
                                                  : copy_for_stand_in(kernel, whole);

    if (thunk_has_members(whole)) {
        step->members.items = NEW_ARRAY(kernel->body.arena, struct thunk *, whole->members.count);
        for (int i = 0; i < whole->members.count; i++)
            step->members.items[i] = copy_for_stand_in(kernel, whole->members.items[i]);
    }

    step->solver = &strided_solver.cuda.base;
    step->shape = STAND_IN_SHAPE;
    return step;
}

static void write_kernel(struct kernel *kernel) {
    if (!is_aligned(kernel))
        kernel->step = make_stand_in(kernel);
    write_family(kernel);
}

static const struct family family = {"gemm/hopper.cuh", .adapt = adapt, measure, print};

const struct family_solver hopper_solver = {
    {{"hopper", THUNK_PRODUCT, COUNT_OF(shapes), .offer = offer_family},
     .write_kernel = write_kernel},
    &family,
};
