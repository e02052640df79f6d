/* The solver for f32 GEMMs on processors with AVX2 or AVX-512. It packs one block of A at a time,
 * and prefetches the next block while it multiplies. B is read in place unless it is transposed. A
 * layer's weights are thus read from memory once, behind the arithmetic, and need no packed copy.
 *
 * Each element of D is summed in blocks along k whose depth depends only on the GEMM's shape. So
 * neither the threads nor the instruction set changes a bit. */
#include "runtime/cpu/gemm/gemm.h"

#include <math.h>

#include "base/numbers.h"
#include "runtime/cpu/gemm/microkernel.h"

static const double call_seconds = 4e-8, tile_seconds = 2e-8;

/* A GEMV reads its matrix in order, and so takes about half the time of blocks with one line. */
static const double vector_penalty = 2;

enum {
    PIECE_ROWS = 64, /* a multiple of every panel's rows */

    /* Two blocks of A, the packed one and the next, stay in the L2 cache. Each block of columns
     * packs all of A again. */
    BLOCK_DEPTH = 384,
    A_BLOCK_FLOATS = PIECE_ROWS * BLOCK_DEPTH,
    BLOCK_COLUMNS = 88 * TILE_COLUMNS,

    /* So few columns do not pay for packing. A block then has to stay in the L1 cache. */
    FEW_COLUMNS = 48,
    STREAMED_DEPTH = 64,
    STREAMED_FLOATS = PIECE_ROWS * STREAMED_DEPTH,

    LONGEST_PERIOD = 32, /* a tile prefetches at its start too, so a longer one gains nothing */
};

/* The sizes of a GEMM's blocks. */
struct blocking {
    int64_t rows, columns, depth;
    bool is_streamed; /* A is read in place */
    const struct microkernels *kernels;
};

/* Returns the size of equal parts of at most `most`, which is a multiple of `unit`. */
static int64_t even_part(int64_t whole, int64_t most, int64_t unit) {
    return round_up(divide_up(whole, divide_up(whole, most)), unit);
}

/* Each block along k rounds at the magnitude of an addend, so a GEMM with one has deep blocks. */
static struct blocking choose_blocking(const struct thunk *step) {
    const struct gemm *gemm = &step->gemm;
    bool is_streamed = gemm->n <= FEW_COLUMNS && !gemm->a.transposed && !thunk_has_addend(step);
    int64_t depth = even_part(gemm->k, is_streamed ? STREAMED_DEPTH : BLOCK_DEPTH, LINE_FLOATS);
    int64_t rows =
        (is_streamed ? STREAMED_FLOATS : A_BLOCK_FLOATS) / depth / PIECE_ROWS * PIECE_ROWS;

    return (struct blocking){min64(rows, round_up(gemm->m, PIECE_ROWS)),
                             even_part(gemm->n, BLOCK_COLUMNS, TILE_COLUMNS), depth, is_streamed,
                             find_microkernels(MOST_LANES)};
}

/* A piece is PIECE_ROWS rows of one block of columns. */
static int64_t count_pieces(const struct gemm *gemm, const struct blocking *blocking) {
    return gemm->calls * gemm->batch * divide_up(gemm->n, blocking->columns) *
           divide_up(gemm->m, PIECE_ROWS);
}

static int64_t pieces(const struct thunk *step) {
    struct blocking blocking = choose_blocking(step);
    return count_pieces(&step->gemm, &blocking);
}

/* ---- Running --------------------------------------------------------------------------------- */

struct run {
    const struct thunk *step;
    const struct addresses *addresses;
    struct blocking blocking;
    struct range own; /* the pieces */
    float *packed_a, *packed_b;
};

/* A thread's pieces within one block of columns are a strip. It walks down the strip's rows once
 * for each block along k. */
struct cursor {
    struct operands matrices;
    const float *bias;
    int64_t next_piece; /* after this strip */
    struct range strip, rows, columns, k;
};

static int64_t length_of(struct range range) {
    return range.end - range.first;
}

static const float *find_bias(const struct run *run, int64_t index) {
    const struct access *bias = thunk_extra(run->step, EXTRA_BIAS);
    const struct nest *nest = &run->step->nest;
    int64_t batch = run->step->gemm.batch;
    if (!bias)
        return NULL;

    return (const float *)access_address(run->addresses, bias) +
           access_offset(nest, bias, ROLE_LOOP, index / batch) +
           access_offset(nest, bias, ROLE_BATCH, index % batch);
}

static struct cursor begin_strip(const struct run *run, int64_t piece) {
    const struct gemm *gemm = &run->step->gemm;
    const struct blocking *blocking = &run->blocking;
    int64_t down = divide_up(gemm->m, PIECE_ROWS), across = divide_up(gemm->n, blocking->columns);
    int64_t count = min64(run->own.end - piece, down - piece % down), index = piece / down / across;
    struct range strip = range_from(piece % down * PIECE_ROWS, count * PIECE_ROWS, gemm->m);

    return (struct cursor){
        gemm_operands(run->step, gemm, run->addresses, index),
        find_bias(run, index),
        piece + count,
        strip,
        range_from(strip.first, blocking->rows, strip.end),
        range_from(piece / down % across * blocking->columns, blocking->columns, gemm->n),
        range_from(0, blocking->depth, gemm->k),
    };
}

/* Returns false after the thread's last block. */
static bool advance(const struct run *run, struct cursor *at) {
    int64_t k = run->step->gemm.k;

    if (at->rows.end < at->strip.end) {
        at->rows = range_from(at->rows.end, run->blocking.rows, at->strip.end);
    } else if (at->k.end < k) {
        at->rows = range_from(at->strip.first, run->blocking.rows, at->strip.end);
        at->k = range_from(at->k.end, run->blocking.depth, k);
    } else if (at->next_piece < run->own.end) {
        *at = begin_strip(run, at->next_piece);
    } else {
        return false;
    }
    return true;
}

/* Returns a block of op(X) as it lies in memory. */
static struct runs runs_of(const struct matrix *matrix, const char *start, struct range rows,
                           struct range columns) {
    struct range along = matrix->transposed ? columns : rows;
    struct range across = matrix->transposed ? rows : columns;

    return (struct runs){(const float *)start + across.first * matrix->ld + along.first,
                         length_of(across), length_of(along), matrix->ld};
}

static void pack_a(const struct run *run, const struct cursor *at) {
    const struct matrix *a = &run->step->gemm.a;
    const struct microkernels *kernels = run->blocking.kernels;

    for (int64_t row = at->rows.first; row < at->rows.end; row += kernels->panel_rows) {
        struct range rows = range_from(row, kernels->panel_rows, at->rows.end);
        (a->transposed ? kernels->transpose : kernels->copy)(
            run->packed_a + (row - at->rows.first) * length_of(at->k), kernels->panel_rows,
            runs_of(a, at->matrices.a, rows, at->k));
    }
}

/* A packed B serves all the rows of a strip. */
static struct runs place_b(const struct run *run, const struct cursor *at) {
    const struct matrix *b = &run->step->gemm.b;
    struct runs stored = runs_of(b, at->matrices.b, at->k, at->columns);
    if (!b->transposed)
        return stored;

    if (at->rows.first == at->strip.first)
        run->blocking.kernels->transpose(run->packed_b, run->blocking.depth, stored);
    return (struct runs){run->packed_b, stored.length, stored.count, run->blocking.depth};
}

/* Spreads the prefetches of `next` evenly over this many steps along k. */
static struct lookahead pace(struct runs next, int64_t steps) {
    int64_t fetches = max64(1, next.count * divide_up(next.length, FETCHED_FLOATS));
    return (struct lookahead){next, .period = max64(1, min64(steps / fetches, LONGEST_PERIOD))};
}

static void multiply_block(const struct run *run, const struct cursor *at, struct runs next) {
    const struct gemm *gemm = &run->step->gemm;
    const struct epilogue *epilogue = &run->step->contraction.epilogue;
    int64_t rows = length_of(at->rows), depth = length_of(at->k),
            panel = run->blocking.kernels->panel_rows;

    bool packs = !run->blocking.is_streamed || rows % run->blocking.kernels->lanes != 0;
    if (packs)
        pack_a(run, at);

    struct runs b = place_b(run, at);
    const float *a =
        packs ? run->packed_a : runs_of(&gemm->a, at->matrices.a, at->rows, at->k).start;
    const float *bias = at->k.end == gemm->k ? at->bias : NULL;
    float *d = (float *)at->matrices.d + at->columns.first * gemm->d.ld + at->rows.first;

    int64_t tiles = divide_up(b.count, TILE_COLUMNS);
    struct lookahead lookahead = pace(next, tiles * divide_up(rows, panel) * depth);
    struct tile tile = {
        .depth = depth,
        .lda = packs ? panel : gemm->a.ld,
        .ldb = b.pitch,
        .ldd = gemm->d.ld,
        .alpha = (float)epilogue->alpha.real,
        .beta = at->k.first == 0 ? (float)epilogue->beta.real : 1,
    };

    /* The tiles are of even widths, since a narrow one has too few sums to hide the FMA latency. */
    for (int64_t column = 0; tiles > 0; column += tile.columns, tiles--) {
        tile.columns = divide_up(b.count - column, tiles);
        tile.b = b.start + column * b.pitch;

        for (int64_t row = 0; row < rows; row += panel) {
            tile.rows = min64(panel, rows - row);
            tile.a = a + row * (packs ? depth : 1);
            tile.d = d + column * tile.ldd + row;
            tile.bias = bias ? bias + at->rows.first + row : NULL;
            run->blocking.kernels->multiply(&tile, &lookahead);
        }
    }
}

static size_t workspace_bytes(const struct thunk *step) {
    struct blocking blocking = choose_blocking(step);
    int64_t columns = step->gemm.b.transposed ? blocking.columns : 0;

    return sizeof(float) * (size_t)((blocking.rows + columns) * blocking.depth);
}

/* The workspace is sized for the blocks of the bucket's largest sizes, so every size keeps to those
 * blocks. */
static const void *prepare(const struct thunk *step, struct jit *jit) {
    struct blocking blocking = choose_blocking(step);
    return arena_copy(&jit->arena, &blocking, 1, sizeof blocking);
}

static void run(const struct thunk *step, const struct share *share) {
    const struct blocking *blocking = share->prepared;
    struct run run = {
        step,
        share->addresses,
        *blocking,
        share_of(share, count_pieces(&step->gemm, blocking)),
        share->workspace,
        (float *)share->workspace + blocking->rows * blocking->depth,
    };
    if (run.own.first == run.own.end)
        return;

    struct cursor next = begin_strip(&run, run.own.first);
    for (bool goes_on = true; goes_on;) {
        struct cursor at = next;
        goes_on = advance(&run, &next);
        multiply_block(&run, &at,
                       goes_on ? runs_of(&step->gemm.a, next.matrices.a, next.rows, next.k)
                               : (struct runs){0});
    }
}

/* ---- Offering -------------------------------------------------------------------------------- */

static bool choose_form(const struct thunk *thunk, const struct target *target,
                        struct gemm_form *form) {
    const struct epilogue *epilogue = &thunk->contraction.epilogue;
    const struct access *bias = thunk_extra(thunk, EXTRA_BIAS);
    int accesses = ACCESS_ADDEND + thunk_has_addend(thunk) + (bias != NULL);
    (void)target;

    *form = gemm_form_of(DOTRT_F32);
    return find_microkernels(MOST_LANES) && thunk->contraction.accumulator == DOTRT_F32 &&
           thunk->nest.accesses.count == accesses && (!bias || bias->type == DOTRT_F32) &&
           epilogue->activation == DOTRT_IDENTITY && !epilogue->saturates;
}

/* A bias must be contiguous down a column of D, and the same in every column. */
static bool takes_bias(const struct thunk *thunk, const struct gemm *gemm) {
    const struct access *bias = thunk_extra(thunk, EXTRA_BIAS);
    int down = nest_find(&thunk->nest, gemm->swapped ? ROLE_N : ROLE_M);

    return !bias || ((down < 0 || sym_is(bias->strides[down], 1)) &&
                     !access_moves_along(&thunk->nest, bias, gemm->swapped ? ROLE_M : ROLE_N));
}

static double estimate(const struct thunk *thunk, const struct gemm *gemm,
                       const struct target *target) {
    if (!takes_bias(thunk, gemm))
        return INFINITY;

    double m = (double)round_up(gemm->m, LINE_FLOATS), n = (double)gemm->n, k = (double)gemm->k;
    double tiles = ceil(m / PIECE_ROWS) * ceil(n / TILE_COLUMNS);

    /* An element that is not packed costs half as much to move. */
    double moves = m * k + n * k * (gemm->b.transposed ? 1 : 0.5) + m * n / 2;
    double seconds = call_seconds + tiles * tile_seconds +
                     2 * m * n * k / target->rates[DOTRT_F32] +
                     moves * sizeof(float) / target->bandwidth;

    return (double)gemm->calls * (double)gemm->batch * seconds *
           (gemm->m == 1 || gemm->n == 1 ? vector_penalty : 1);
}

static const struct gemm_library blocked = {
    .padding = 1,
    .max_calls = INT64_MAX,
    .choose_form = choose_form,
    .estimate = estimate,
};

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    return offer_gemm(&blocked, solver, thunk, offer);
}

const struct cpu_solver microkernel_solver = {
    {"microkernel", THUNK_CONTRACTION, .offer = offer, .workspace_bytes = workspace_bytes},
    run,
    pieces,
    prepare,
};
