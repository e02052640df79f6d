/* The fallback solver for contractions of any types and strides. It converts a few rows of each
 * operand at a time, and takes their inner products. In practice it runs the wide integer types. */
#include "runtime/cpu/solver.h"

#include <math.h>

#include "base/numbers.h"
#include "runtime/cpu/pointwise/block.h"
#include "thunks/select/roofline.h"

enum {
    TILE = 16 /* so that a tile of accumulators is one block */
};

/* As a fraction of the rate of a library's f64 GEMM. */
static const double efficiency = 0.05;

struct workspace {
    struct block lhs[TILE], rhs[TILE];
    struct block sums, row, addend, spare;
};

struct tile {
    const struct thunk *step;
    const struct addresses *addresses;
    struct workspace *space;
    int64_t batch;
    struct span rows, columns;
};

static void apply(struct block *result, enum op op, dotrt_type type, const struct block *operand,
                  int count) {
    struct node node = {NODE_APPLY, op, .type = type};
    block_apply(result, &node, (struct block_operands){result, operand, operand, type, count});
}

static void load_converted(const struct tile *tile, struct block *block, int index,
                           struct span span, int64_t shift) {
    const struct access *access = thunk_access(tile->step, index);
    struct block *spare = &tile->space->spare;

    shift += access_offset(span.nest, access, ROLE_BATCH, tile->batch);
    block_load(spare, tile->addresses, access, span, shift);
    block_convert(block, tile->step->contraction.accumulator,
                  (struct block_operands){spare, .type = access->type, .count = span.count});
}

static void load_panel(const struct tile *tile, struct block *panel, int operand, struct span free,
                       struct span k) {
    const struct contraction *contraction = &tile->step->contraction;

    for (int i = 0; i < free.count; i++) {
        int64_t shift =
            access_offset(k.nest, thunk_access(tile->step, operand), free.role, free.first + i);
        load_converted(tile, &panel[i], operand, k, shift);

        if (contraction->conjugate[operand])
            apply(&panel[i], OP_CONJ, contraction->accumulator, &panel[i], k.count);
    }
}

#define ADD_INNER_PRODUCT(type, field)                                                             \
    do {                                                                                           \
        type sum = 0;                                                                              \
        for (int k = 0; k < count; k++)                                                            \
            sum += a->field[k] * b->field[k];                                                      \
        sums->field[place] += sum;                                                                 \
    } while (0)

static void add_inner_product(struct block *sums, int place, dotrt_type type, const struct block *a,
                              const struct block *b, int count) {
    if (holder_of(type) == HOLDS_INTEGERS)
        ADD_INNER_PRODUCT(uint64_t, integers);
    else if (holder_of(type) == HOLDS_FLOATS)
        ADD_INNER_PRODUCT(float, floats);
    else if (holder_of(type) == HOLDS_DOUBLES)
        ADD_INNER_PRODUCT(double, doubles);
    else
        ADD_INNER_PRODUCT(double complex, complexes);
}

static void apply_constant(const struct tile *tile, struct block *block, enum op op,
                           struct coefficient value) {
    dotrt_type type = tile->step->contraction.accumulator;

    block_set(&tile->space->spare, type, 0,
              (struct scalar){.real = value.real, .imag = value.imag});
    block_spread(&tile->space->spare, &tile->space->spare, type, 1, tile->columns.count);
    apply(block, op, type, &tile->space->spare, tile->columns.count);
}

static void scale(const struct tile *tile, struct block *block, struct coefficient factor) {
    if (factor.real != 1 || factor.imag != 0)
        apply_constant(tile, block, OP_MULTIPLY, factor);
}

static void load_row(const struct tile *tile, struct block *block, int access, int64_t m) {
    load_converted(tile, block, access, tile->columns,
                   access_offset(&tile->step->nest, thunk_access(tile->step, access), ROLE_M, m));
}

static void store_row(const struct tile *tile, const struct access *access, int64_t m) {
    const struct nest *nest = &tile->step->nest;
    struct workspace *space = tile->space;

    block_convert(&space->spare, access->type,
                  (struct block_operands){&space->row, .type = tile->step->contraction.accumulator,
                                          .count = tile->columns.count});
    block_store(&space->spare, tile->addresses, access, tile->columns,
                access_offset(nest, access, ROLE_BATCH, tile->batch) +
                    access_offset(nest, access, ROLE_M, m));
}

static void apply_extra(const struct tile *tile, enum op op, enum extra extra, int64_t m) {
    const struct contraction *contraction = &tile->step->contraction;
    if (!thunk_extra(tile->step, extra))
        return;

    load_row(tile, &tile->space->addend, contraction->epilogue.accesses[extra], m);
    apply(&tile->space->row, op, contraction->accumulator, &tile->space->addend,
          tile->columns.count);
}

static void apply_gelu(const struct tile *tile) {
    dotrt_type type = tile->step->contraction.accumulator;

    for (int i = 0; i < tile->columns.count; i++) {
        double x = (double)block_get(&tile->space->row, type, i).real;
        double gate = 1 + tanh(sqrt(M_2_PI) * (x + 0.044715 * x * x * x));
        block_set(&tile->space->row, type, i, (struct scalar){.real = x / 2 * gate});
    }
}

static void apply_epilogue(const struct tile *tile, int64_t m) {
    const struct epilogue *epilogue = &tile->step->contraction.epilogue;

    apply_extra(tile, OP_ADD, EXTRA_BIAS, m);
    if (thunk_extra(tile->step, EXTRA_AUXILIARY))
        store_row(tile, thunk_extra(tile->step, EXTRA_AUXILIARY), m);

    if (epilogue->activation == DOTRT_RELU)
        apply_constant(tile, &tile->space->row, OP_MAXIMUM, (struct coefficient){0});
    if (epilogue->activation == DOTRT_GELU)
        apply_gelu(tile);

    apply_extra(tile, OP_MULTIPLY, EXTRA_RESULT_SCALE, m);
    if (epilogue->saturates) {
        double largest = type_largest(thunk_access(tile->step, ACCESS_RESULT)->type);
        apply_constant(tile, &tile->space->row, OP_MAXIMUM, (struct coefficient){-largest});
        apply_constant(tile, &tile->space->row, OP_MINIMUM, (struct coefficient){largest});
    }
}

static void finish_row(const struct tile *tile, int i) {
    const struct thunk *step = tile->step;
    struct workspace *space = tile->space;
    dotrt_type type = step->contraction.accumulator;
    int64_t m = tile->rows.first + i;

    block_move_down(&space->row, &space->sums, type, i * TILE, tile->columns.count);
    scale(tile, &space->row, step->contraction.epilogue.alpha);
    apply_extra(tile, OP_MULTIPLY, EXTRA_LHS_SCALE, m);
    apply_extra(tile, OP_MULTIPLY, EXTRA_RHS_SCALE, m);

    if (thunk_has_addend(step)) {
        load_row(tile, &space->addend, ACCESS_ADDEND, m);
        scale(tile, &space->addend, step->contraction.epilogue.beta);
        apply(&space->row, OP_ADD, type, &space->addend, tile->columns.count);
    }

    apply_epilogue(tile, m);
    store_row(tile, thunk_access(step, ACCESS_RESULT), m);
}

static void run_tile(const struct tile *tile) {
    const struct nest *nest = &tile->step->nest;
    struct workspace *space = tile->space;
    dotrt_type type = tile->step->contraction.accumulator;
    int64_t depth = nest_size(nest, ROLE_K);

    block_set(&space->sums, type, 0, (struct scalar){0});
    block_spread(&space->sums, &space->sums, type, 1, tile->rows.count * TILE);

    for (int64_t first = 0; first < depth; first += BLOCK_SIZE) {
        struct span k = {nest, ROLE_K, first, (int)min64(BLOCK_SIZE, depth - first)};
        load_panel(tile, space->lhs, ACCESS_LHS, tile->rows, k);
        load_panel(tile, space->rhs, ACCESS_RHS, tile->columns, k);

        for (int i = 0; i < tile->rows.count; i++) {
            for (int j = 0; j < tile->columns.count; j++)
                add_inner_product(&space->sums, i * TILE + j, type, &space->lhs[i], &space->rhs[j],
                                  k.count);
        }
    }

    for (int i = 0; i < tile->rows.count; i++)
        finish_row(tile, i);
}

static int64_t pieces(const struct thunk *step) {
    const struct nest *nest = &step->nest;
    return nest_size(nest, ROLE_BATCH) * divide_up(nest_size(nest, ROLE_M), TILE) *
           divide_up(nest_size(nest, ROLE_N), TILE);
}

static void run(const struct thunk *step, const struct share *share) {
    const struct nest *nest = &step->nest;
    struct tile tile = {step, share->addresses, .space = share->workspace};
    struct range own = share_of(share, pieces(step));

    int64_t m = nest_size(nest, ROLE_M), n = nest_size(nest, ROLE_N);
    int64_t tiles_m = divide_up(m, TILE), tiles_n = divide_up(n, TILE);

    for (int64_t index = own.first; index < own.end; index++) {
        int64_t row = index / tiles_n % tiles_m * TILE, column = index % tiles_n * TILE;

        tile.batch = index / tiles_n / tiles_m;
        tile.rows = (struct span){nest, ROLE_M, row, (int)min64(TILE, m - row)};
        tile.columns = (struct span){nest, ROLE_N, column, (int)min64(TILE, n - column)};
        run_tile(&tile);
    }
}

static void run_ragged(const struct thunk *step, const struct share *share) {
    run_groups(step, share, run);
}

static size_t workspace_bytes(const struct thunk *step) {
    (void)step;
    return sizeof(struct workspace);
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    const struct target *target = &offer->plan->target;
    double seconds =
        target->launch_seconds + thunk_flops(thunk) / (efficiency * target->rates[DOTRT_F64]);

    nest_fold(&offer_own_step(offer, solver, thunk, seconds)->nest);
    return true;
}

const struct cpu_solver loops_solver = {
    {"loops", THUNK_CONTRACTION, .fallback = true, .offer = offer,
     .workspace_bytes = workspace_bytes},
    run,
    pieces,
};

const struct cpu_solver ragged_loops_solver = {
    {"loops", THUNK_RAGGED, .fallback = true, .offer = offer, .workspace_bytes = workspace_bytes},
    run_ragged,
};
