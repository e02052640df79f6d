/* The solver for batches of small matrices, in any type, on the CUDA cores. A block has several
 * whole matrices, and each thread a register tile of one of them. See kernels/gemm/small.cuh. */
#include "runtime/cuda/solvers/family.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"

enum {
    MAX_EXTENT = 64,
    SMALLEST_CUT = 8, /* the fewest rows of the matrices that a long m is cut into */
    SHARED_BYTES_PER_THREAD = 320,
    MAX_ACCUMULATOR_REGISTERS = 128,
    OTHER_REGISTERS = 40,
};

/* The tile is the largest register tile of a thread. */
static const struct tile_config configs[] = {
    {"4x4_128threads", 1, .tile = {4, 4}, .threads = 128},
    {"4x4_256threads", 2, .tile = {4, 4}, .threads = 256},
    {"2x2_128threads", 3, .tile = {2, 2}, .threads = 128},
    {"2x2_256threads", 4, .tile = {2, 2}, .threads = 256},
    {"1x1_256threads", 5, .tile = {1, 1}, .threads = 256},
};

/* Turns a long m into a batch of small matrices that share B. */
static bool cut_rows(struct nest *nest) {
    int64_t rows = 1;

    for (int axis = nest_find(nest, ROLE_M); axis >= 0 && nest->roles[axis] == ROLE_M; axis--) {
        symint extent = nest->extents[axis];
        int64_t part = MAX_EXTENT / rows;
        if (sym_highest(extent) <= part) {
            rows *= sym_highest(extent);
            continue;
        }

        while (part > 1 && (sym_divisor(extent) % part != 0 || part == sym_lowest(extent)))
            part--;
        if (rows * part < SMALLEST_CUT || (part > 1 && !nest_split(nest, axis, sym(part))))
            return false;

        for (int outer = axis; outer >= 0; outer--)
            nest->roles[outer] = ROLE_BATCH;
        break;
    }

    nest_fold(nest);
    return true;
}

static bool adapt(struct offer *offer, struct thunk *product, bool is_member) {
    (void)is_member;
    struct nest *nest = &product->nest;
    if (nest_size(nest, ROLE_K) > MAX_EXTENT ||
        gpu_widens_slowly(&offer->plan->target, product_dots(product).accumulator))
        return false;

    if (nest_size(nest, ROLE_N) > MAX_EXTENT && product_can_swap(product))
        product_swap(offer->arena, product);
    return nest_size(nest, ROLE_N) <= MAX_EXTENT &&
           (cut_rows(nest) || !sym_is_fixed(nest_extent(nest, ROLE_M)));
}

/* Complex accumulators are c128, and all others have at least 32 bits. */
static int sum_bytes_of(dotrt_type accumulator) {
    return type_kind(accumulator) == KIND_COMPLEX ? 16 : (int)max64(4, type_bytes(accumulator));
}

/* The shared memory of an operand's matrices, whose odd pitches avoid bank conflicts. */
static int64_t operand_bytes(const struct gemm_problem *problem, int index, int64_t matrices) {
    const struct gemm_operand *operand = &problem->operands[index];
    int64_t lines = index == ACCESS_LHS ? problem->m : problem->n;
    bool k_is_minor = operand->along != ROLE_M && operand->along != ROLE_N;
    int64_t size = k_is_minor ? lines * (problem->k | 1) : problem->k * (lines | 1);

    return operand->count * (operand->moves_with_batch ? matrices : 1) * (size | 1) *
           type_bytes(problem->element);
}

static int64_t shared_bytes(const struct gemm_problem *problem, int64_t matrices) {
    int sum_bytes = sum_bytes_of(problem->element);

    return max64(operand_bytes(problem, ACCESS_LHS, matrices) +
                     operand_bytes(problem, ACCESS_RHS, matrices),
                 matrices * epilogue_tile_bytes(problem, sum_bytes, problem->m, problem->n));
}

static int per_thread(int64_t extent, int most) {
    return (int)divide_up(extent, divide_up(extent, most));
}

static int64_t threads_per_matrix(const struct gemm_problem *problem, struct mnk fragment) {
    return divide_up(problem->m, fragment.m) * divide_up(problem->n, fragment.n);
}

static bool fits_in_block(const struct gemm_problem *problem, const struct tile_config *config,
                          int64_t matrices) {
    return shared_bytes(problem, matrices) <= (int64_t)SHARED_BYTES_PER_THREAD * config->threads;
}

/* A long m that varies may have no divisor to be cut by. A block then takes one tall tile of rows,
 * and the tiles count as the problem's batch. */
static void tile_rows(struct gemm_problem *problem, const struct tile_config *config) {
    int64_t m = problem->m, down = config->threads / divide_up(problem->n, config->tile.n);

    problem->m = max64(1, power_of_two_above(down + 1) / 2 * config->tile.m);
    while (problem->m > SMALLEST_CUT && !fits_in_block(problem, config, 1))
        problem->m /= 2;

    problem->batch *= divide_up(m, problem->m);
    limit_vector(problem, ACCESS_LHS, MAX_EXTENT, problem->m);
    limit_vector(problem, ACCESS_RESULT, problem->m, MAX_EXTENT);
}

static bool lay_out(struct gemm_problem *problem, const struct tile_config *config,
                    struct geometry *geometry) {
    bool is_tall = problem->m > MAX_EXTENT;
    problem->element = problem->dots.accumulator;
    if (is_tall)
        tile_rows(problem, config);

    struct mnk fragment = {per_thread(problem->m, config->tile.m),
                           per_thread(problem->n, config->tile.n)};

    /* An odd pitch in shared memory leaves cp.async single elements. */
    for (int index = ACCESS_LHS; index <= ACCESS_RHS; index++) {
        if (operand_is_plain(&problem->operands[index], problem->element))
            problem->operands[index].vector = 1;
    }

    int64_t matrices = min64(config->threads / threads_per_matrix(problem, fragment),
                             is_tall ? 1 : problem->batch);
    while (matrices > 1 && !fits_in_block(problem, config, matrices))
        matrices -= divide_up(matrices, 8);

    int words = sum_bytes_of(problem->element) / 4;
    int accumulators = problem->dots.count * fragment.m * fragment.n * words;
    if (matrices == 0 || accumulators > MAX_ACCUMULATOR_REGISTERS)
        return false;

    problem->matrices_per_block = matrices;
    *geometry = (struct geometry){
        config,
        {(int)problem->m, (int)problem->n, (int)problem->k},
        .fragment = fragment,
        .threads = config->threads,
        .registers = OTHER_REGISTERS + accumulators + 2 * fragment.m * words,
        .shared_bytes = shared_bytes(problem, matrices),
    };
    geometry->blocks = geometry_count_blocks(geometry, problem);
    return true;
}

static struct counters count(const struct gemm_problem *problem, const struct geometry *geometry) {
    const int64_t elements[] = {problem->m * problem->k, problem->n * problem->k,
                                problem->m * problem->n};
    struct counters counters = {.block_seconds = 2 * gpu_costs(problem->target)->dram_latency};

    for (int index = ACCESS_LHS; index <= ACCESS_RESULT; index++) {
        double matrices =
            problem->operands[index].moves_with_batch ? (double)problem->batch : geometry->blocks;
        count_operand(&counters, problem, index, matrices * (double)elements[index], MAX_EXTENT);
    }

    /* In units of an f32 FMA, which costs what a byte from shared memory does. */
    struct mnk fragment = geometry->fragment;
    int sum_bytes = sum_bytes_of(problem->element), columns = problem->dots.count * fragment.n;
    double multiplying = fragment.m * columns * (sum_bytes == 16 ? 8 : sum_bytes / 4.0) *
                         gpu_f64_slowdown(problem->target, problem->element);
    double reading = (fragment.m + columns) * fmax(4, type_bytes(problem->element));
    int64_t threads =
        round_up(problem->matrices_per_block * threads_per_matrix(problem, fragment), WARP);

    counters.math_seconds = 2 * geometry->blocks * (double)(threads * problem->k) *
                            fmax(multiplying, reading) / problem->target->rates[DOTRT_F32];
    return counters;
}

static void print(struct kernel *member, const struct gemm_problem *problem,
                  const struct geometry *geometry) {
    const struct nest *nest = &problem->product->nest;
    bool varies = !sym_is_fixed(nest_extent(nest, ROLE_M)) ||
                  !sym_is_fixed(nest_extent(nest, ROLE_N)) ||
                  !sym_is_fixed(nest_extent(nest, ROLE_K));

    print_product(member, problem, false);
    text_printf(&member->body,
                "__forceinline__ void run(u32 block) const {\nsmall_gemm<%" PRId64 ", %" PRId64
                ", %" PRId64 ", %" PRId64 ", %d, %d, %d, %d>(*this, block);\n}\n",
                problem->matrices_per_block, problem->m, problem->n, problem->k,
                geometry->fragment.m, geometry->fragment.n, geometry->threads, varies);
}

static const struct family family = {"gemm/small.cuh", .adapt = adapt, lay_out, count, print};

const struct family_solver small_solver = {
    {{"small", THUNK_PRODUCT, configs, COUNT_OF(configs), .offer = offer_family},
     .write_kernel = write_family},
    &family,
};
