#include "runtime/cuda/cost/cost_model.h"

#include <math.h>

#include "base/numbers.h"
#include "runtime/cuda/cost/tensor_cores.h"

enum {
    SECTOR_BYTES = 32,
    TILE_SIDE = 64, /* of an elementwise kernel, roughly */
    MOST_COPY_WASTE = 2,
    TILE_LINES = 16,           /* the fewest that a GEMM's tile has */
    NEIGHBOURS = 1024,         /* the lines of the blocks that run at about the same time */
    L2_WINDOW_BYTES = 4 << 20, /* of a batch, within which L2 merges neighbouring accesses */
    ADDRESS_OPERATIONS = 8,    /* for each vector */
    DIVISION_OPERATIONS = 2,
    CONVERSION_OPERATIONS = 2,
    FP8_CONVERSION_OPERATIONS = 10,
};

/* The bytes that are contiguous in an access among the first `covered[role]` positions of each
 * role. */
static double contiguous_bytes(const struct nest *nest, const struct access *access,
                               const int64_t *covered) {
    int64_t run = 1;

    for (int axis = nest->rank - 1; axis >= 0; axis--) {
        if (nest->roles[axis] == ROLE_LOOKUP || abs64(access->strides[axis].value) != run)
            continue;

        int64_t extent = nest->extents[axis].value, count = covered[nest->roles[axis]];
        for (int inner = axis + 1; inner < nest->rank && nest->roles[inner] == nest->roles[axis];
             inner++)
            count = max64(1, count / nest->extents[inner].value);

        run *= min64(count, extent);
        axis = count < extent ? 0 : nest->rank;
    }
    return (double)run * (type_bits(access->type) == 4 ? 0.5 : type_bytes(access->type));
}

/* The contiguous bytes of an operand: in one request to L2, and in all that a block and its
 * neighbours read at about the same time, which is what DRAM sees. */
struct stretch {
    double request, whole;
};

/* L1 merges the narrow loads of a block's tile. A warp's stores and its widest loads go to L2 by
 * themselves. */
static struct stretch stretch_of(const struct gemm_problem *problem, int index, int64_t run) {
    const struct gemm_operand *operand = &problem->operands[index];
    const struct nest *nest = &problem->product->nest;
    const struct access *lead = thunk_access(problem->product, operand->lead);
    if (access_minor_axis(nest, lead) < 0)
        return (struct stretch){INFINITY, INFINITY};

    int64_t line = min64(run, nest_size(nest, operand->along));
    bool skips_l1 =
        index == ACCESS_RESULT || operand->vector * type_bytes(lead->type) >= PORT_ALIGNMENT;
    int64_t matrices =
        (int64_t)((double)problem->batch * L2_WINDOW_BYTES / thunk_bytes(problem->product));
    int64_t reach = skips_l1 ? (int64_t)WARP * operand->vector : line * TILE_LINES;
    int64_t requested[ROLE_K + 1], whole[ROLE_K + 1];

    for (enum role role = ROLE_OUTER; role <= ROLE_K; role++) {
        bool is_along = role == operand->along && role != ROLE_BATCH;
        requested[role] = role == ROLE_BATCH ? problem->matrices_per_block
                          : is_along         ? min64(line, reach)
                                             : divide_up(reach, line);
        whole[role] = role == ROLE_BATCH ? max64(matrices, problem->matrices_per_block)
                      : is_along         ? line
                                         : NEIGHBOURS;
    }
    return (struct stretch){contiguous_bytes(nest, lead, requested),
                            contiguous_bytes(nest, lead, whole)};
}

/* The m or n of an operand's loads is the same in every iteration, so only k counts there. */
static int address_operations(const struct gemm_problem *problem, int index) {
    const struct nest *nest = &problem->product->nest;
    const struct access *lead = thunk_access(problem->product, problem->operands[index].lead);

    return ADDRESS_OPERATIONS +
           (index == ACCESS_RESULT
                ? 2 * DIVISION_OPERATIONS *
                      (access_divisions(nest, lead, ROLE_M) + access_divisions(nest, lead, ROLE_N))
                : DIVISION_OPERATIONS * access_divisions(nest, lead, ROLE_K));
}

void count_operand(struct counters *counters, const struct gemm_problem *problem, int index,
                   double points, int64_t run) {
    const struct gpu_costs *costs = gpu_costs(problem->target);
    const struct gemm_operand *operand = &problem->operands[index];
    bool is_plain = index != ACCESS_RESULT && operand_is_plain(operand, problem->element);
    bool is_fp8 = index != ACCESS_RESULT && type_is_fp8(operand->type);
    int converting = is_plain ? 0
                              : (is_fp8 ? FP8_CONVERSION_OPERATIONS : CONVERSION_OPERATIONS) *
                                    (int)max64(1, operand->count);

    counters->instructions += points * (operand->operations + converting);
    if (operand->lead < 0)
        return;

    struct stretch stretch = stretch_of(problem, index, run);
    bool is_aligned = operand_alignment(problem, operand, SECTOR_BYTES) == SECTOR_BYTES;
    double request_bytes = is_aligned ? costs->l2_request_bytes : costs->l2_unaligned_request_bytes;

    if (index == ACCESS_RESULT && stretch.request < SECTOR_BYTES)
        request_bytes *= costs->l2_partial_store_cost;
    counters->instructions += points * address_operations(problem, index) / (double)operand->vector;
    counters->l2_bytes += points * operand->point_bytes * (1 + request_bytes / stretch.request);

    /* A sector that is partly written has to be read too. */
    counters->wasted_bytes +=
        thunk_access_bytes(problem->product, operand->lead) *
        fmin(costs->dram_most_waste, costs->dram_burst_bytes / stretch.whole) *
        (index == ACCESS_RESULT ? 2 : 1);
}

void counters_join(struct counters *all, const struct counters *other) {
    all->wasted_bytes += other->wasted_bytes;
    all->l2_bytes += other->l2_bytes;
    all->instructions += other->instructions;
    all->math_seconds += other->math_seconds;
    all->slowdown = fmax(all->slowdown, other->slowdown);
    all->tail_seconds = fmax(all->tail_seconds, other->tail_seconds);
    all->block_seconds = fmax(all->block_seconds, other->block_seconds);
}

double overlap_seconds(double a, double b) {
    return sqrt(hypot(a * a, b * b)); /* the 4-norm */
}

double thread_seconds(const struct counters *counters, const struct geometry *geometry,
                      const struct target *target, int threads) {
    return counters->instructions / geometry->blocks / threads *
           gpu_costs(target)->instruction_latency;
}

/* A kernel is bound by DRAM, by the throughput of its busiest SM, or by the latency of its waves.
 */
double kernel_seconds(const struct counters *counters, const struct geometry *geometry,
                      const struct target *target, double bytes) {
    const struct gpu_costs *costs = gpu_costs(target);
    int occupancy = geometry_occupancy(geometry, target);
    if (occupancy == 0)
        return INFINITY;

    double sms = target->multiprocessors;
    bool streams_k = geometry_streams_k(geometry);
    double busiest_share =
        (streams_k ? geometry->stream_k_tiles : ceil(geometry->blocks / sms)) / geometry->blocks;
    double waves =
        streams_k ? geometry->stream_k_tiles : ceil(geometry->blocks / (sms * occupancy));

    double math = counters->math_seconds * sms + counters->instructions / costs->instruction_rate;
    double throughput =
        busiest_share * overlap_seconds(math, counters->l2_bytes / costs->l2_bandwidth);
    double latency = waves * (counters->block_seconds +
                              thread_seconds(counters, geometry, target, geometry->threads));
    double dram = (bytes + counters->wasted_bytes) / target->bandwidth;

    return costs->kernel_launches * target->launch_seconds + counters->tail_seconds +
           fmax(1, counters->slowdown) *
               overlap_seconds(dram, overlap_seconds(throughput, latency));
}

double elementwise_seconds(const struct thunk *step, const struct target *target, double efficiency,
                           double item_rate) {
    const struct nest *nest = &step->nest;
    double bytes = 0, items = 0;

    FOR_EACH_INDEXED(i, const struct access *, access, nest->accesses) {
        int minor = access_minor_axis(nest, access);
        bytes += thunk_access_bytes(step, i);
        if (minor < 0 || access->buffer < 0)
            continue;

        int vector = access_vector(nest, access, nest->roles[minor], PORT_ALIGNMENT,
                                   PORT_ALIGNMENT / type_bytes(access->type));
        int64_t covered[] = {[ROLE_OUTER] = TILE_SIDE, [ROLE_ROW] = TILE_SIDE};
        bytes += thunk_access_bytes(step, i) *
                 fmin(MOST_COPY_WASTE, gpu_costs(target)->copy_burst_bytes /
                                           contiguous_bytes(nest, access, covered));
        items += (double)access_elements(nest, access) / vector;
    }
    return target->launch_seconds +
           overlap_seconds(bytes / (efficiency * target->bandwidth), items / item_rate);
}
