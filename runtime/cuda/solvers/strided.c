/* The solver that tiles any product for the tensor cores, and reads and writes every view in place.
 */
#include "runtime/cuda/solvers/family.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"

enum {
    DEPTH_BYTES = 128,
    MAX_SUM_REGISTERS = 128,
    MAX_STAGING_REGISTERS = 64,
    OTHER_REGISTERS = 56,
};

struct shape {
    int rows, columns, warps_down, warps_across, stages;
};

static const struct shape shapes[] = {
    {128, 128, 2, 4, 3}, {128, 64, 2, 2, 3}, {64, 128, 2, 2, 3}, {64, 64, 2, 2, 3},
    {128, 32, 4, 1, 3},  {32, 128, 1, 4, 3}, {64, 32, 2, 2, 4},  {32, 64, 1, 4, 4},
    {128, 16, 4, 1, 3},  {16, 128, 1, 4, 3}, {32, 32, 2, 2, 4},  {16, 16, 1, 1, 4},
};

static const double write_rate = 45e9;     /* of one block, in bytes */
static const double lookup_seconds = 1e-6; /* for a block to find its place among ragged groups */

/* Where single elements are gathered through several axes, the counts are least sure. */
static const double gathering_margin = 1.4;

/* The share of the tensor cores' rate that the instructions for single warps reach. */
static double math_efficiency(const struct shape *shape, dotrt_type element) {
    double rows = (double)shape->rows / shape->warps_down;
    double columns = (double)shape->columns / shape->warps_across;

    /* Small warp tiles wait for shared memory. */
    return element == DOTRT_F64 ? 1 / (0.85 + 1.6 / rows + 1.6 / columns)
                                : 1 / (1 + 6 / rows + 6 / columns);
}

static int threads_of(const struct shape *shape) {
    return WARP * shape->warps_down * shape->warps_across;
}

static int64_t all_staging_registers(const struct outline *outline, const struct shape *shape,
                                     int64_t depth) {
    return staging_registers(outline, ACCESS_LHS, shape->rows * depth, threads_of(shape)) +
           staging_registers(outline, ACCESS_RHS, shape->columns * depth, threads_of(shape));
}

/* Returns the depth of a stage, and shortens the vectors to suit it. A short k is one stage. */
static int64_t fit(struct outline *outline, const struct shape *shape) {
    int64_t step = STEP_BYTES / type_bytes(outline->element);
    int64_t usual = DEPTH_BYTES / type_bytes(outline->element);
    int64_t depth = outline->k <= 2 * usual ? round_up(outline->k, step) : usual;

    for (int index = ACCESS_LHS; index <= ACCESS_RHS; index++)
        limit_vector(&outline->sides[index], index, step, 16);

    /* Otherwise each element that passes through the registers has an address of its own there. */
    if (all_staging_registers(outline, shape, depth) > 0)
        depth = power_of_two_above(depth);

    while (depth > step && all_staging_registers(outline, shape, depth) > MAX_STAGING_REGISTERS)
        depth /= 2;
    return depth;
}

static void count_traffic(const struct outline *outline, const struct shape *shape, int64_t depth,
                          struct effort *effort) {
    const struct side *sides = outline->sides;
    double batch = (double)outline->batch, m = (double)outline->m, n = (double)outline->n;
    double down = (double)divide_up(outline->m, shape->rows);
    double across = (double)divide_up(outline->n, shape->columns);

    effort->blocks = batch * down * across;
    effort_add_side(effort, outline, ACCESS_LHS, batch * m * across * (double)outline->k,
                    sides[ACCESS_LHS].vector,
                    sides[ACCESS_LHS].along == ROLE_M ? shape->rows : depth);
    effort_add_side(effort, outline, ACCESS_RHS, batch * n * down * (double)outline->k,
                    sides[ACCESS_RHS].vector,
                    sides[ACCESS_RHS].along == ROLE_N ? shape->columns : depth);
    effort_add_side(effort, outline, ACCESS_RESULT, batch * m * n, sides[ACCESS_RESULT].vector,
                    sides[ACCESS_RESULT].along == ROLE_M ? shape->rows : shape->columns);
}

/* A ragged product is counted as a batch of its groups, all of the same size. */
static void even_out(struct outline *outline, const struct shape *shape) {
    bool by_rows = outline->product->ragged_role == ROLE_M;
    int64_t *extent = by_rows ? &outline->m : &outline->k;

    /* On average, the last tile of each is half empty. */
    *extent = divide_up(*extent, outline->groups) + (by_rows ? shape->rows / 4 : 0);
    outline->batch *= outline->groups;
}

static double block_count(const struct outline *outline, const struct shape *shape) {
    int64_t down = divide_up(outline->m, shape->rows);
    down =
        outline->product->ragged_role == ROLE_M ? down + outline->groups : down * outline->groups;

    return (double)outline->batch * (double)down * (double)divide_up(outline->n, shape->columns);
}

static bool gathers(const struct outline *outline) {
    const struct nest *nest = &outline->product->nest;
    int k = nest_find(nest, ROLE_K);

    return k > 0 && nest->roles[k - 1] == ROLE_K &&
           min64(outline->sides[ACCESS_LHS].vector, outline->sides[ACCESS_RHS].vector) == 1;
}

static bool measure(struct outline *outline, int number, struct effort *effort) {
    const struct shape *shape = &shapes[number - 1];
    int sum_bytes = tensor_sum_bytes(outline->element), threads = threads_of(shape);
    int sums = outline->dots.count * shape->rows * shape->columns;
    if (!outline->has_core || sums / threads * sum_bytes / 4 > MAX_SUM_REGISTERS)
        return false;

    int64_t depth = fit(outline, shape), steps = divide_up(outline->k, depth);
    int64_t staging = all_staging_registers(outline, shape, depth);
    int64_t stage_bytes =
        panel_bytes(&outline->sides[ACCESS_LHS], outline->element, shape->rows, depth) +
        panel_bytes(&outline->sides[ACCESS_RHS], outline->element, shape->columns, depth);
    double blocks = block_count(outline, shape);

    effort->shared_bytes = max64(min64(steps, shape->stages) * stage_bytes,
                                 results_bytes(outline, sum_bytes, shape->rows, shape->columns));
    if (product_is_ragged(outline->product)) {
        even_out(outline, shape);
        steps = divide_up(outline->k, depth);
    }

    count_traffic(outline, shape, depth, effort);
    effort->threads = threads;
    effort->registers =
        OTHER_REGISTERS + sums / threads * sum_bytes / 4 + (int)(staging + staging / 4);

    effort->math_seconds = 2 * effort->blocks * sums * (double)(steps * depth) /
                           tensor_core_rate(outline->target, outline->element) /
                           math_efficiency(shape, outline->element);

    /* A block can neither multiply before its first stage has come, nor write before its last. */
    double processors = outline->target->multiprocessors;
    double waiting = MEMORY_LATENCY * (double)steps / (staging > 0 ? 1 : shape->stages - 1);
    double writing =
        shape->rows * shape->columns * outline->sides[ACCESS_RESULT].point_bytes / write_rate;

    effort->block_seconds = 1.5 * MEMORY_LATENCY + writing +
                            fmax(waiting, effort->math_seconds * processors / effort->blocks);
    effort->block_seconds += product_is_ragged(outline->product) ? lookup_seconds : 0;
    effort->margin = gathers(outline) ? gathering_margin : 1;
    effort->blocks = blocks;
    return true;
}

static void print(struct kernel *member, struct outline *outline, int number) {
    const struct shape *shape = &shapes[number - 1];
    int64_t depth = fit(outline, shape);

    print_product(member, outline, false);
    text_printf(&member->body,
                "__forceinline__ void run(u32 block) const {\n"
                "multiply_tile<%d, %d, %" PRId64 ", %d, %d, %d>(*this, block);\n}\n",
                shape->rows, shape->columns, depth, shape->warps_down, shape->warps_across,
                shape->stages);
}

static const struct family family = {"gemm/strided.cuh", .splits_k = true, .takes_ragged = true,
                                     .measure = measure, print};

const struct family_solver strided_solver = {
    {{"strided", THUNK_PRODUCT, COUNT_OF(shapes), .offer = offer_family},
     .write_kernel = write_family},
    &family,
};
