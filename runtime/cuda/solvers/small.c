/* The solver for batches of small matrices, in any type. */
#include "runtime/cuda/solvers/family.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"

enum {
    MAX_EXTENT = 64,
    SMALLEST_CUT = 8, /* of a long m, into matrices */
    BLOCK_BYTES_PER_THREAD = 320,
    MAX_SUM_REGISTERS = 128,
    OTHER_REGISTERS = 40,
};

/* Threads, and the most elements that each takes along a side. */
static const int shapes[][2] = {{128, 4}, {256, 4}, {128, 2}, {256, 2}, {256, 1}};

struct layout {
    int64_t matrices, down, across;
    int threads;
};

/* Rows beyond a small matrix's become more of the batch, with the same right operand. */
static bool cut_rows(struct nest *nest) {
    int64_t rows = 1;

    for (int axis = nest_find(nest, ROLE_M); axis >= 0 && nest->roles[axis] == ROLE_M; axis--) {
        int64_t part = min64(nest->extents[axis], MAX_EXTENT / rows);
        while (part > 1 && nest->extents[axis] % part != 0)
            part--;

        rows *= part;
        if (part == nest->extents[axis])
            continue;
        if (rows < SMALLEST_CUT || (part > 1 && !nest_split(nest, axis, part)))
            return false;

        for (int outer = axis; outer >= 0; outer--)
            nest->roles[outer] = ROLE_BATCH;
        break;
    }

    nest_fold(nest);
    return true;
}

static bool adapt(struct arena *arena, struct thunk *product) {
    struct nest *nest = &product->nest;
    if (nest_size(nest, ROLE_K) > MAX_EXTENT)
        return false;

    if (nest_size(nest, ROLE_N) > MAX_EXTENT && product_can_swap(product))
        product_swap(arena, product);
    return nest_size(nest, ROLE_N) <= MAX_EXTENT && cut_rows(nest);
}

/* Complex sums are held in c128, and integers in at least 32 bits. */
static int sum_bytes_of(dotrt_type accumulator) {
    return type_kind(accumulator) == KIND_COMPLEX ? 16 : (int)max64(4, type_bytes(accumulator));
}

/* What a `stack` takes. */
static int64_t stack_bytes(const struct outline *outline, int index, int64_t matrices) {
    const struct side *side = &outline->sides[index];
    int64_t lines = index == ACCESS_LHS ? outline->m : outline->n;
    bool k_is_minor = side->along != ROLE_M && side->along != ROLE_N;
    int64_t size = k_is_minor ? lines * (outline->k | 1) : outline->k * (lines | 1);

    return side->count * (side->moves_with_batch ? matrices : 1) * (size | 1) *
           type_bytes(outline->element);
}

static int64_t shared_bytes(const struct outline *outline, int64_t matrices) {
    int sum_bytes = sum_bytes_of(outline->element);

    return max64(stack_bytes(outline, ACCESS_LHS, matrices) +
                     stack_bytes(outline, ACCESS_RHS, matrices),
                 matrices * results_bytes(outline, sum_bytes, outline->m, outline->n));
}

static int64_t per_thread(int64_t extent, int64_t most) {
    return divide_up(extent, divide_up(extent, most));
}

/* No matrices if one needs more threads than the shape has. */
static struct layout fit(struct outline *outline, int shape) {
    struct layout layout = {.threads = shapes[shape - 1][0]};
    layout.down = per_thread(outline->m, shapes[shape - 1][1]);
    layout.across = per_thread(outline->n, shapes[shape - 1][1]);
    outline->element = outline->dots.accumulator;

    /* What is copied as it is goes element by element, into rows of an odd pitch. */
    for (int index = ACCESS_LHS; index <= ACCESS_RHS; index++) {
        if (side_is_plain(&outline->sides[index], outline->element))
            outline->sides[index].vector = 1;
    }

    int64_t team = divide_up(outline->m, layout.down) * divide_up(outline->n, layout.across);
    layout.matrices = min64(layout.threads / team, outline->batch);
    while (layout.matrices > 1 && shared_bytes(outline, layout.matrices) >
                                      (int64_t)BLOCK_BYTES_PER_THREAD * layout.threads)
        layout.matrices -= divide_up(layout.matrices, 8);
    return layout;
}

static void count_traffic(const struct outline *outline, struct effort *effort) {
    const int64_t extents[][2] = {
        {outline->m, outline->k}, {outline->n, outline->k}, {outline->m, outline->n}};

    for (int index = ACCESS_LHS; index <= ACCESS_RESULT; index++) {
        const struct side *side = &outline->sides[index];
        double matrices = side->moves_with_batch ? (double)outline->batch : effort->blocks;

        effort_add_side(effort, outline, index,
                        matrices * (double)(extents[index][0] * extents[index][1]), side->vector,
                        MAX_EXTENT);
    }
}

static bool measure(struct outline *outline, int shape, struct effort *effort) {
    struct layout layout = fit(outline, shape);
    int sum_bytes = sum_bytes_of(outline->element);
    int64_t sums = outline->dots.count * layout.down * layout.across;
    if (layout.matrices == 0 || sums * sum_bytes / 4 > MAX_SUM_REGISTERS)
        return false;

    effort->blocks = (double)divide_up(outline->batch, layout.matrices);
    effort->threads = layout.threads;
    effort->registers = OTHER_REGISTERS + (int)((sums + 2 * layout.down) * sum_bytes / 4);
    effort->shared_bytes = shared_bytes(outline, layout.matrices);
    effort->block_seconds = 2 * MEMORY_LATENCY;

    outline->block_matrices = layout.matrices;
    count_traffic(outline, effort);

    /* A word from shared memory costs what four multiplications in f32 do. */
    int64_t team = divide_up(outline->m, layout.down) * divide_up(outline->n, layout.across);
    double steps = effort->blocks * (double)(round_up(layout.matrices * team, WARP) * outline->k);
    double multiplying = (double)sums * (sum_bytes == 16 ? 8 : sum_bytes / 4.0);
    double reading = (double)((layout.down + outline->dots.count * layout.across) *
                              max64(4, type_bytes(outline->element)));

    effort->math_seconds =
        2 * steps * fmax(multiplying, reading) / outline->target->rates[DOTRT_F32];
    return true;
}

static void print(struct kernel *member, struct outline *outline, int shape) {
    struct layout layout = fit(outline, shape);

    print_product(member, outline, false);
    text_printf(&member->body,
                "__forceinline__ void run(u32 block) const {\nmultiply_small<%" PRId64 ", %" PRId64
                ", %" PRId64 ", %" PRId64 ", %" PRId64 ", %" PRId64 ", %d>(*this, block);\n}\n",
                layout.matrices, outline->m, outline->n, outline->k, layout.down, layout.across,
                layout.threads);
}

static const struct family family = {"gemm/small.cuh", .adapt = adapt, measure, print};

const struct family_solver small_solver = {
    {{"small", THUNK_PRODUCT, COUNT_OF(shapes), .offer = offer_family},
     .write_kernel = write_family},
    &family,
};
