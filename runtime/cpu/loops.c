/* The solver for every contraction, whatever its types and strides. It converts a few rows of each
 * operand at a time, and takes their inner products. In practice it gets the wide integers. */
#include "runtime/cpu/solver.h"

#include "base/numbers.h"
#include "runtime/cpu/block.h"

enum {
    TILE = 16 /* so that a tile of sums is one block */
};

/* Of the rate of a library's f64 product. */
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

static void scale(const struct tile *tile, struct block *block, struct coefficient factor) {
    dotrt_type type = tile->step->contraction.accumulator;
    if (factor.real == 1 && factor.imag == 0)
        return;

    block_set(&tile->space->spare, type, 0,
              (struct scalar){.real = factor.real, .imag = factor.imag});
    block_spread(&tile->space->spare, type, tile->columns.count);
    apply(block, OP_MULTIPLY, type, &tile->space->spare, tile->columns.count);
}

static void store_row(const struct tile *tile, int i) {
    const struct thunk *step = tile->step;
    const struct access *result = thunk_access(step, ACCESS_RESULT);
    struct workspace *space = tile->space;
    dotrt_type type = step->contraction.accumulator;
    int64_t m = tile->rows.first + i;
    int count = tile->columns.count;

    block_move_down(&space->row, &space->sums, type, i * TILE, count);
    scale(tile, &space->row, step->contraction.alpha);

    if (thunk_has_addend(step)) {
        load_converted(tile, &space->addend, ACCESS_ADDEND, tile->columns,
                       access_offset(&step->nest, thunk_access(step, ACCESS_ADDEND), ROLE_M, m));
        scale(tile, &space->addend, step->contraction.beta);
        apply(&space->row, OP_ADD, type, &space->addend, count);
    }

    block_convert(&space->spare, result->type,
                  (struct block_operands){&space->row, .type = type, .count = count});
    block_store(&space->spare, tile->addresses, result, tile->columns,
                access_offset(&step->nest, result, ROLE_BATCH, tile->batch) +
                    access_offset(&step->nest, result, ROLE_M, m));
}

static void run_tile(const struct tile *tile) {
    const struct nest *nest = &tile->step->nest;
    struct workspace *space = tile->space;
    dotrt_type type = tile->step->contraction.accumulator;
    int64_t depth = nest_size(nest, ROLE_K);

    block_set(&space->sums, type, 0, (struct scalar){0});
    block_spread(&space->sums, type, tile->rows.count * TILE);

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
        store_row(tile, i);
}

static void run(const struct thunk *step, const struct addresses *addresses) {
    const struct nest *nest = &step->nest;
    struct tile tile = {step, addresses, .space = (struct workspace *)addresses->workspaces[0]};
    int64_t m = nest_size(nest, ROLE_M), n = nest_size(nest, ROLE_N);

    for (tile.batch = 0; tile.batch < nest_size(nest, ROLE_BATCH); tile.batch++) {
        for (int64_t row = 0; row < m; row += TILE) {
            for (int64_t column = 0; column < n; column += TILE) {
                tile.rows = (struct span){nest, ROLE_M, row, (int)min64(TILE, m - row)};
                tile.columns = (struct span){nest, ROLE_N, column, (int)min64(TILE, n - column)};
                run_tile(&tile);
            }
        }
    }
}

static void run_ragged(const struct thunk *step, const struct addresses *addresses) {
    run_groups(step, addresses, run);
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
    {"loops", THUNK_CONTRACTION, .last_resort = true, .offer = offer},
    workspace_bytes,
    run,
};

const struct cpu_solver ragged_loops_solver = {
    {"loops", THUNK_RAGGED, .last_resort = true, .offer = offer},
    workspace_bytes,
    run_ragged,
};
