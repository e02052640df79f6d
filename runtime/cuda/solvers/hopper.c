/* The solver for large products of 16-bit matrices on Hopper, whose epilogue a library lacks. */
#include "runtime/cuda/family.h"

#include <math.h>

#include "base/numbers.h"

enum {
    ROWS = 128,
    ALL_COLUMNS = 256,
    DEPTH = 64,
    STAGES = 4,
    BOX_WIDTH = 64, /* elements, along the contiguous direction */
    ELEMENT_BYTES = 2,

    MULTIPLYING_WARPS = 8,
    THREADS = 384,
    STRIP_ROWS = 16,
    STRIP_COLUMNS = 32,
    BARRIER_BYTES = 8,

    MAP_ALIGNMENT = 16,
    STAND_IN_SHAPE = 4, /* of the strided solver: one that takes any pair */
};

/* Of the library's rate, which has neighbouring blocks share their loads. */
static const double math_efficiency = 0.93;

/* The right operands of a pair share a tile. */
static int tile_columns(const struct outline *outline) {
    return outline->dots.count > 1 ? ALL_COLUMNS / 2 : ALL_COLUMNS;
}

/* The stride of a role's one axis, in bytes; that of a single index may be anything. */
static int64_t stride_bytes(const struct nest *nest, const struct access *access, enum role role) {
    int axis = nest_find(nest, role);
    return axis < 0 ? MAP_ALIGNMENT : access->strides[axis] * ELEMENT_BYTES;
}

static bool is_map_stride(int64_t bytes) {
    return bytes > 0 && bytes % MAP_ALIGNMENT == 0 && bytes < (int64_t)1 << 40;
}

/* False if the copy engine cannot read this operand. */
static bool describe_map(const struct outline *outline, int index, int dot,
                         struct tensor_map *map) {
    const struct thunk *product = outline->product;
    const struct node *nodes = product->expression.nodes.items;
    const struct side *side = &outline->sides[index];
    const struct nest *nest = &product->nest;

    map->access = nodes[nodes[outline->dots.nodes[dot]].operands[index]].access;
    const struct access *access = thunk_access(product, map->access);
    enum role lines = index == ACCESS_LHS ? ROLE_M : ROLE_N;
    enum role outer = side->along == ROLE_K ? lines : ROLE_K;
    int tile_lines = index == ACCESS_LHS ? ROWS : tile_columns(outline);

    map->extents[0] = nest_size(nest, side->along);
    map->extents[1] = nest_size(nest, outer);
    map->extents[2] = side->moves_with_batch ? outline->batch : 1;
    map->strides[0] = stride_bytes(nest, access, outer);
    map->strides[1] =
        side->moves_with_batch ? stride_bytes(nest, access, ROLE_BATCH) : map->strides[0];
    map->box[0] = BOX_WIDTH;
    map->box[1] = side->along == ROLE_K ? tile_lines : DEPTH;

    return side->along != ROLE_BATCH && stride_bytes(nest, access, side->along) == ELEMENT_BYTES &&
           access->offset * ELEMENT_BYTES % MAP_ALIGNMENT == 0 && is_map_stride(map->strides[0]) &&
           is_map_stride(map->strides[1]);
}

static bool describe_maps(const struct outline *outline, struct tensor_map *maps) {
    bool can = describe_map(outline, ACCESS_LHS, 0, &maps[0]);

    for (int dot = 0; dot < outline->dots.count; dot++)
        can &= describe_map(outline, ACCESS_RHS, dot, &maps[1 + dot]);
    return can;
}

static bool is_one_gemm(const struct nest *nest) {
    for (int axis = 0; axis < nest->rank; axis++) {
        if ((axis > 0 && nest->roles[axis] == nest->roles[axis - 1]) ||
            nest->extents[axis] > INT32_MAX - ALL_COLUMNS)
            return false;
    }
    return true;
}

static double tile_count(const struct outline *outline) {
    return (double)outline->batch * (double)divide_up(outline->m, ROWS) *
           (double)divide_up(outline->n, tile_columns(outline));
}

static bool suits(const struct outline *outline) {
    struct tensor_map maps[MAX_TENSOR_MAPS];

    return outline->has_core && type_bytes(outline->element) == ELEMENT_BYTES &&
           side_is_plain(&outline->sides[ACCESS_LHS], outline->element) &&
           side_is_plain(&outline->sides[ACCESS_RHS], outline->element) &&
           is_one_gemm(&outline->product->nest) && tile_count(outline) < MAX_BLOCKS &&
           describe_maps(outline, maps);
}

/* The tensor cores rest during the epilogue. */
static double estimate(const struct outline *outline) {
    const struct target *target = outline->target;
    double waves = ceil(tile_count(outline) / target->multiprocessors);
    double results = (double)ROWS * tile_columns(outline);
    struct effort epilogue = {0};

    effort_add_side(&epilogue, outline, ACCESS_RESULT, results,
                    outline->sides[ACCESS_RESULT].vector, STRIP_COLUMNS);
    double multiplying = 2.0 * ROWS * ALL_COLUMNS * (double)round_up(outline->k, DEPTH) *
                         target->multiprocessors /
                         (math_efficiency * tensor_core_rate(target, outline->element));
    double working = waves * (multiplying + epilogue.instructions / INSTRUCTION_RATE);

    return 2 * target->launch_seconds +
           hypot(working, thunk_bytes(outline->product) / target->bandwidth);
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    if (offer->plan->target.architecture != HOPPER || thunk->kind != THUNK_PRODUCT ||
        product_is_ragged(thunk))
        return false;

    struct thunk *product = thunk_clone(offer->arena, thunk);
    struct outline outline = outline_product(offer->plan, product, NULL);

    if (product_can_swap(product) && outline.sides[ACCESS_RESULT].along == ROLE_M) {
        product_swap(offer->arena, product);
        outline = outline_product(offer->plan, product, NULL);
    }
    if (!suits(&outline))
        return false;

    offer_own_step(offer, solver, product, estimate(&outline));
    return true;
}

/* ---- Writing --------------------------------------------------------------------------------- */

static void write_member(struct kernel *member, const struct thunk *whole) {
    struct outline outline = outline_member(member);
    int64_t strips =
        results_bytes(&outline, sizeof(float), STRIP_ROWS, STRIP_COLUMNS / outline.dots.count);
    (void)whole;

    member->launch.threads = THREADS;
    member->launch.shared_bytes =
        (unsigned)(STAGES * ((ROWS + ALL_COLUMNS) * DEPTH * ELEMENT_BYTES + 2 * BARRIER_BYTES) +
                   MULTIPLYING_WARPS * strips);
    print_product(member, &outline, false);
}

/* For buffers that are less aligned than the copy engine needs. */
static void write_stand_in(struct kernel *kernel) {
    struct thunk *step = thunk_clone(kernel->body.arena, kernel->step);
    step->solver = &strided_solver.cuda.base;
    step->shape = STAND_IN_SHAPE;

    kernel->step = step;
    write_family(kernel);
}

static void write_kernel(struct kernel *kernel) {
    struct outline outline = outline_product(kernel->conditions->plan, kernel->step, NULL);
    struct kernel_launch *launch = &kernel->launch;
    struct tensor_map maps[MAX_TENSOR_MAPS];
    int map_count = 1 + outline.dots.count;

    describe_maps(&outline, maps);
    for (int i = 0; i < map_count; i++) {
        if (kernel_alignment(kernel, maps[i].access) < MAP_ALIGNMENT) {
            write_stand_in(kernel);
            return;
        }
    }

    struct members members = write_members(kernel, write_member, false);
    finish_members(kernel, &members, "");

    kernel->header = "hopper.cuh";
    launch->blocks = (unsigned)fmin(tile_count(&outline), outline.target->multiprocessors);
    for (launch->map_count = 0; launch->map_count < map_count; launch->map_count++)
        launch->maps[launch->map_count] = maps[launch->map_count];
    text_add(&kernel->body, "multiply_on_hopper(members.of_0[0], maps.items);\n");
}

const struct cuda_solver hopper_solver = {
    {"hopper", THUNK_PRODUCT, .offer = offer},
    .write_kernel = write_kernel,
};
