/* A lane loads `fragment.k` consecutive elements of k at a time. The four lanes that share a row of
 * an MMA load one chunk between them, and a warp has several chunks in flight. */
#include "runtime/cuda/solvers/skinny_tile.h"

#include <math.h>

#include "base/numbers.h"

enum {
    LANES_ALONG_K = 4,
    MAX_CHUNKS = 8,
    A_REGISTERS = 32,
    OTHER_REGISTERS = 40,
    L1_BYTES = 160 << 10, /* that stay cached while B streams past */

    /* Too few larger blocks share an SM to keep DRAM busy while one of them decodes. */
    DECODING_THREADS = 256,
    DECODING_COLUMNS = 32,
};

/* True if kernels/gemm/dequantize.cuh can decode B's vectors. That changes the order of the sums,
 * so it must not depend on the buffers' alignment. */
static bool dequantises(const struct gemm_problem *problem, struct quantised *weights) {
    const struct gemm_operand *b = &problem->operands[ACCESS_RHS];

    return type_bits(problem->element) == 16 && b->along == ROLE_K && b->usual_vector >= 16 &&
           problem->k > (int64_t)LANES_ALONG_K * b->usual_vector &&
           match_narrow_weights(problem->product, ACCESS_RHS, weights);
}

/* The registers in which a lane holds one chunk of an operand. */
static double chunk_registers(const struct gemm_problem *problem, const struct geometry *geometry,
                              int index) {
    const struct gemm_operand *operand = &problem->operands[index];
    int lines = index == ACCESS_RHS ? geometry->fragment.n : geometry->fragment.m;
    int64_t bytes = max64(operand->usual_vector == 1 ? 4 : 1, type_bytes(problem->element));

    struct quantised weights;
    if (index == ACCESS_RHS && dequantises(problem, &weights))
        return lines * operand->count *
               (geometry->fragment.k * type_bits(weights.stored) / 32.0 + 1);
    return (double)(bytes * lines * operand->count * geometry->fragment.k) / 4;
}

static int chunk_count(const struct geometry *geometry) {
    return geometry->tile.k / (geometry->warps.k * LANES_ALONG_K * geometry->fragment.k);
}

/* The order of the sums follows from this, so it must not depend on the buffers' alignment. */
static int elements_along_k(const struct gemm_problem *problem) {
    const struct gemm_operand *b = &problem->operands[ACCESS_RHS];
    int64_t run = 16 / type_bytes(problem->element);

    /* Weights that are stored in a narrower type need a longer run to fill a load. */
    if (b->along == ROLE_K)
        run = max64(run, min64(b->usual_vector, 2 * run));
    return (int)(LANES_ALONG_K * run / 2 >= problem->k ? run / 2 : run);
}

void skinny_tile_lay_out(struct gemm_problem *problem, int b_registers, struct geometry *geometry) {
    struct mnk *tile = &geometry->tile, *warps = &geometry->warps;
    struct mnk fragment = {(int)divide_up(tile->m, 8), tile->n / warps->n / 8,
                           elements_along_k(problem)};
    int64_t chunks = divide_up(problem->k, (int64_t)LANES_ALONG_K * fragment.k);

    /* Warps for which k is too short take more columns instead. */
    for (; warps->k / 2 >= chunks; warps->k /= 2) {
        warps->n *= 2;
        tile->n *= 2;
    }

    geometry->fragment = fragment;
    double a = chunk_registers(problem, geometry, ACCESS_LHS);
    double b = chunk_registers(problem, geometry, ACCESS_RHS);
    int in_flight = (int)min64(MAX_CHUNKS, power_of_two_above(divide_up(chunks, warps->k)));
    while (in_flight > 1 && (in_flight * b > b_registers || in_flight * a > A_REGISTERS))
        in_flight /= 2;

    int sum_bytes = tensor_sum_bytes(problem->element);
    tile->k = warps->k * in_flight * LANES_ALONG_K * fragment.k;
    geometry->blocks = geometry_count_blocks(geometry, problem);
    geometry->threads = WARP * warps->n * warps->k;
    geometry->shared_bytes = warps->k * epilogue_tile_bytes(problem, sum_bytes, tile->m, tile->n);
    geometry->registers = OTHER_REGISTERS +
                          problem->dots.count * fragment.m * fragment.n * sum_bytes / 2 +
                          (int)((in_flight + 1) * (a + b));

    /* A small tile of results is spread over all threads, in shorter vectors. */
    int64_t results = max64(1, tile->m * tile->n / geometry->threads);
    limit_vector(problem, ACCESS_LHS, fragment.k, fragment.m);
    limit_vector(problem, ACCESS_RHS, fragment.k, fragment.n);
    limit_vector(problem, ACCESS_RESULT, tile->m, 4);
    limit_vector(problem, ACCESS_RESULT, results, results);
}

/* How many tiles load A from L2. A persistent block finds a small A in L1 after its first tile,
 * which saves little if the loads are narrow. */
static double loads_of_a(const struct gemm_problem *problem, const struct geometry *geometry) {
    double bytes = (double)(problem->m * problem->k) * problem->operands[ACCESS_LHS].point_bytes;
    bool stays_in_l1 = geometry->persistent_blocks > 0 && problem->batch == 1 &&
                       problem->m <= geometry->tile.m && bytes <= L1_BYTES &&
                       problem->operands[ACCESS_LHS].vector > 2;
    return stays_in_l1 ? fmin(geometry->blocks, geometry->persistent_blocks) : geometry->blocks;
}

struct counters skinny_tile_count(const struct gemm_problem *problem,
                                  const struct geometry *geometry) {
    const struct gpu_costs *costs = gpu_costs(problem->target);
    struct mnk tile = geometry->tile;
    double iterations = (double)divide_up(problem->k, tile.k), k = (double)problem->k;
    double rows = (double)min64(tile.m, problem->m), columns = geometry->blocks * tile.n;

    struct counters counters = {
        .math_seconds =
            2 * columns * 8 * geometry->fragment.m * iterations * tile.k * problem->dots.count /
            (costs->skinny_mma_efficiency * tensor_core_rate(problem->target, problem->element)),
        .block_seconds = iterations * costs->dram_latency,
    };

    /* Packed pairs are decoded in place of the prologue. */
    struct gemm_problem counted = *problem;
    struct gemm_operand *b = &counted.operands[ACCESS_RHS];
    if (dequantises(problem, &(struct quantised){0})) {
        counters.instructions = columns * k * b->count * costs->skinny_decode_instructions;
        counters.slowdown = geometry->threads > DECODING_THREADS || tile.n > DECODING_COLUMNS
                                ? costs->skinny_drain_slowdown
                                : 1;
        b->operations = 0;
        b->type = problem->element;
        b->is_load = true;
    }

    count_operand(&counters, problem, ACCESS_LHS, loads_of_a(problem, geometry) * rows * k,
                  tile.k / geometry->warps.k);
    count_operand(&counters, &counted, ACCESS_RHS, columns * k,
                  problem->operands[ACCESS_RHS].along == ROLE_K ? tile.k : tile.n);
    count_operand(&counters, problem, ACCESS_RESULT, rows * columns, tile.n);
    return counters;
}

void skinny_tile_print(struct kernel *member, const struct gemm_problem *problem,
                       const struct geometry *geometry, bool streams_rhs) {
    struct quantised weights;
    int in_word = dequantises(problem, &weights) ? 32 / type_bits(weights.stored) : 2;
    bool decodes = in_word > 2 && problem->operands[ACCESS_RHS].vector >= in_word;

    print_sizes(member, problem);
    print_operand(member, problem, ACCESS_LHS, false);
    if (decodes)
        print_quantised_rhs(member, problem, &weights, streams_rhs);
    else
        print_operand(member, problem, ACCESS_RHS, streams_rhs);
    print_result(member, problem);

    text_printf(&member->body, "static constexpr int interleaves_lhs = %d, interleaves_rhs = %d;\n",
                in_word, decodes ? 2 : in_word);
    text_printf(&member->body, "using config = skinny_config<%d, %d, %d, %d, %d, %d>;\n",
                geometry->tile.m, geometry->fragment.n / 2, geometry->fragment.k,
                chunk_count(geometry), geometry->warps.n, geometry->warps.k);
}
