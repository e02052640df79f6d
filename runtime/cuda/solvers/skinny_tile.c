#include "runtime/cuda/solvers/skinny_tile.h"

#include <math.h>

#include "base/numbers.h"

enum {
    LANES_ALONG_K = 4,
    MAX_CHUNKS = 8,
    ROW_REGISTERS = 32,
    OTHER_REGISTERS = 40,
    CACHED_BYTES = 160 << 10, /* that a multiprocessor keeps while weights pass through */
};

/* The share of the tensor cores' rate that the instructions for single warps reach. */
static const double math_efficiency = 0.6;

/* The registers that hold what a lane loads for one line and one run. */
static double line_registers(const struct side *side, const struct strip *strip,
                             dotrt_type element) {
    int64_t bytes = side->usual_vector == 1 ? max64(4, type_bytes(element)) : type_bytes(element);
    return (double)(side->count * strip->run * bytes) / 4;
}

static double chunk_registers(const struct strip *strip, const struct outline *outline, int side) {
    double lines = side == ACCESS_RHS ? 2 * strip->tiles : (double)divide_up(strip->rows, 8);
    return lines * line_registers(&outline->sides[side], strip, outline->element);
}

/* The order of the sums follows from this, so it does not depend on the addresses. */
void strip_fit(struct strip *strip, struct outline *outline) {
    struct side *sides = outline->sides;
    int64_t run = 16 / type_bytes(outline->element);

    /* Narrow weights need a longer run to fill a load. */
    if (sides[ACCESS_RHS].along == ROLE_K)
        run = max64(run, min64(sides[ACCESS_RHS].usual_vector, 2 * run));
    strip->run = (int)(LANES_ALONG_K * run / 2 >= outline->k ? run / 2 : run);

    limit_vector(&sides[ACCESS_LHS], ACCESS_LHS, strip->run, strip->rows > 8 ? 2 : 1);
    limit_vector(&sides[ACCESS_RHS], ACCESS_RHS, strip->run, 2L * strip->tiles);
    limit_vector(&sides[ACCESS_RESULT], ACCESS_RESULT, strip->rows, 4);

    int64_t chunks = divide_up(outline->k, (int64_t)LANES_ALONG_K * strip->run);
    while (strip->warps_deep / 2 >= chunks) {
        strip->warps_deep /= 2;
        strip->warps_across *= 2;
    }

    strip->chunks =
        (int)min64(MAX_CHUNKS, power_of_two_above(divide_up(chunks, strip->warps_deep)));
    while (strip->chunks > 1 &&
           (strip->chunks * chunk_registers(strip, outline, ACCESS_RHS) > strip->weight_registers ||
            strip->chunks * chunk_registers(strip, outline, ACCESS_LHS) > ROW_REGISTERS))
        strip->chunks /= 2;

    /* Few results are spread over more threads. */
    int64_t threads = (int64_t)WARP * strip->warps_across * strip->warps_deep;
    limit_vector(&sides[ACCESS_RESULT], ACCESS_RESULT,
                 max64(1, strip->rows * strip_columns(strip) / threads),
                 max64(1, strip->rows * strip_columns(strip) / threads));
}

/* How often a strip's rows come from the shared cache. */
static double row_fetches(const struct strip *strip, const struct outline *outline, double strips) {
    bool are_kept =
        strip->staying_blocks > 0 && outline->batch == 1 && outline->m <= strip->rows &&
        (double)(outline->m * outline->k) * outline->sides[ACCESS_LHS].point_bytes <= CACHED_BYTES;
    return are_kept ? fmin(strips, strip->staying_blocks) : strips;
}

void strip_measure(const struct strip *strip, const struct outline *outline,
                   struct effort *effort) {
    const struct side *sides = outline->sides;
    int sum_bytes = tensor_sum_bytes(outline->element), columns = strip_columns(strip);
    int64_t steps = divide_up(outline->k, strip_step_depth(strip));
    double depth = (double)(steps * strip_step_depth(strip));
    double rows = (double)min64(strip->rows, outline->m), tall = (double)round_up(strip->rows, 8);

    effort->blocks = (double)outline->batch * (double)divide_up(outline->m, strip->rows) *
                     (double)divide_up(outline->n, columns);
    effort->threads = WARP * strip->warps_across * strip->warps_deep;
    effort->staying_blocks = strip->staying_blocks;
    effort->residents = strip->staying_blocks > 0;
    effort->shared_bytes =
        strip->warps_deep * results_bytes(outline, sum_bytes, strip->rows, columns);
    effort->registers = OTHER_REGISTERS +
                        outline->dots.count * strip->tiles * (int)tall * sum_bytes / 8 +
                        (int)((strip->chunks + 1) * (chunk_registers(strip, outline, ACCESS_RHS) +
                                                     chunk_registers(strip, outline, ACCESS_LHS)));

    int64_t k_run = (int64_t)LANES_ALONG_K * strip->run * strip->chunks;
    effort_add_side(effort, outline, ACCESS_LHS,
                    row_fetches(strip, outline, effort->blocks) * rows * (double)outline->k,
                    sides[ACCESS_LHS].vector, k_run);
    effort_add_side(effort, outline, ACCESS_RHS, effort->blocks * columns * (double)outline->k,
                    sides[ACCESS_RHS].vector,
                    sides[ACCESS_RHS].along == ROLE_K ? strip_step_depth(strip) : columns);
    effort_add_side(effort, outline, ACCESS_RESULT, effort->blocks * rows * columns,
                    sides[ACCESS_RESULT].vector, columns);

    effort->math_seconds = 2 * effort->blocks * tall * columns * depth * outline->dots.count /
                           (math_efficiency * tensor_core_rate(outline->target, outline->element));
    effort->block_seconds = (double)steps * MEMORY_LATENCY;
}

void print_strip(struct kernel *member, const struct strip *strip, const struct outline *outline,
                 bool streams_rhs) {
    print_product(member, outline, streams_rhs);
    text_printf(&member->body, "using shape = strip_shape<%d, %d, %d, %d, %d, %d>;\n", strip->rows,
                strip->tiles, strip->run, strip->chunks, strip->warps_across, strip->warps_deep);
}
