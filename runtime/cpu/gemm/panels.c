/* The GEMM solver for types narrower than f32. It converts one panel of each operand to f32, and
 * has OpenBLAS multiply the panels while they are in the cache. So it never holds an f32 copy of a
 * whole operand. */
#include "runtime/cpu/gemm/gemm.h"

#include <math.h>

#include "base/numbers.h"
#include "runtime/cpu/gemm/widening.h"

static const double call_seconds = 2e-7;

enum {
    TILE_SIDE = 768,
    TILE_DEPTH = 384,
    EXACT_DEPTH = 256, /* the largest K for which f32 sums products of bytes exactly */

    /* With so few columns the GEMM is bound by reading the other operand, which is streamed. */
    FEW_COLUMNS = 32,
    STREAMED_LINES = 256,
    STREAMED_DEPTH = 1024,
};

/* An operand, seen as `lines` vectors of length K. */
struct side {
    int access;
    dotrt_type type;
    int64_t lines, line_stride, k_stride, result_stride;
};

/* A piece of work is one tile of the result. Within a tile, each panel of `short_side` is reused
 * for several panels of `long_side`, which have `step` lines each. */
struct tiling {
    struct gemm gemm;
    struct side long_side, short_side;
    int64_t long_lines, short_lines, step, depth;
    bool is_exact;
};

static struct side side_of(const struct thunk *step, const struct matrix *matrix, int64_t lines,
                           bool k_is_minor, int64_t result_stride) {
    return (struct side){matrix->access,
                         thunk_access(step, matrix->access)->type,
                         lines,
                         k_is_minor ? matrix->ld : 1,
                         k_is_minor ? 1 : matrix->ld,
                         result_stride};
}

/* Picks panels that are small enough for OpenBLAS to stay on the calling thread, and that are long
 * in the direction in which memory is contiguous. */
static void choose_streaming(struct tiling *tiling) {
    int64_t elements = tiling->short_lines == 1 ? LARGEST_SERIAL_VECTOR
                                                : LARGEST_SERIAL_REAL / tiling->short_lines;
    int64_t deepest = tiling->long_side.k_stride == 1 ? STREAMED_DEPTH : elements / STREAMED_LINES;

    tiling->long_lines = min64(tiling->long_side.lines, STREAMED_LINES);
    tiling->depth = min64(tiling->gemm.k, min64(deepest, tiling->is_exact ? EXACT_DEPTH : deepest));
    tiling->step = min64(tiling->long_lines, power_of_two_above(elements / tiling->depth + 1) / 2);
}

/* Returns a tiling that has no block sizes yet. `swaps` makes B the long side. */
static struct tiling begin_tiling(const struct thunk *step, const struct gemm *gemm, bool swaps) {
    struct side a = side_of(step, &gemm->a, gemm->m, gemm->a.transposed, 1);
    struct side b = side_of(step, &gemm->b, gemm->n, !gemm->b.transposed, gemm->d.ld);

    return (struct tiling){*gemm, swaps ? b : a, swaps ? a : b,
                           .is_exact = type_is_exact(step->contraction.accumulator)};
}

static struct tiling choose_tiling(const struct thunk *step, const struct gemm *gemm) {
    bool is_streamed = min64(gemm->m, gemm->n) <= FEW_COLUMNS;
    struct tiling tiling = begin_tiling(step, gemm, is_streamed && gemm->n > gemm->m);
    tiling.short_lines = min64(tiling.short_side.lines, TILE_SIDE);

    if (is_streamed) {
        choose_streaming(&tiling);
    } else {
        tiling.step = tiling.long_lines = min64(gemm->m, TILE_SIDE);
        tiling.depth = min64(gemm->k, tiling.is_exact ? EXACT_DEPTH : TILE_DEPTH);
    }
    return tiling;
}

static int64_t tiles_along_long(const struct tiling *tiling) {
    return divide_up(tiling->long_side.lines, tiling->long_lines);
}

static int64_t tiles_along_short(const struct tiling *tiling) {
    return divide_up(tiling->short_side.lines, tiling->short_lines);
}

static int64_t count_pieces(const struct tiling *tiling) {
    return tiling->gemm.calls * tiling->gemm.batch * tiles_along_long(tiling) *
           tiles_along_short(tiling);
}

static int64_t pieces(const struct thunk *step) {
    struct tiling tiling = choose_tiling(step, &step->gemm);
    bool is_serial = tiling.step * tiling.short_lines * tiling.depth <= LARGEST_SERIAL_REAL;

    return is_serial || libopenblas.openblas_get_num_threads() == 1 ? count_pieces(&tiling) : 0;
}

/* ---- Running --------------------------------------------------------------------------------- */

/* The accumulators are column-major, with the long side's lines down a column. */
struct workspace {
    float *long_panel, *short_panel, *sums;
    uint32_t *exact_sums;
};

static size_t workspace_bytes(const struct thunk *step) {
    struct tiling tiling = choose_tiling(step, &step->gemm);
    int64_t panels = (tiling.step + tiling.short_lines) * tiling.depth;

    return sizeof(float) *
           (size_t)(panels + (1 + tiling.is_exact) * tiling.long_lines * tiling.short_lines);
}

static struct workspace divide_workspace(const struct tiling *tiling, void *memory) {
    struct workspace workspace = {memory};

    workspace.short_panel = workspace.long_panel + tiling->step * tiling->depth;
    workspace.sums = workspace.short_panel + tiling->short_lines * tiling->depth;
    workspace.exact_sums = (uint32_t *)(workspace.sums + tiling->long_lines * tiling->short_lines);
    return workspace;
}

/* A panel in f32, with the same major order as its matrix. */
struct panel {
    const float *values;
    int lines, depth, ld;
    bool k_is_minor;
};

static struct panel widen_panel(float *room, const struct side *side, const char *matrix,
                                struct range lines, struct range k) {
    struct panel panel = {room, (int)(lines.end - lines.first), (int)(k.end - k.first),
                          .k_is_minor = side->k_stride == 1};
    int64_t start = lines.first * side->line_stride + k.first * side->k_stride;
    int64_t stride = panel.k_is_minor ? side->line_stride : side->k_stride;

    panel.ld = panel.k_is_minor ? panel.depth : panel.lines;
    for (int64_t i = 0; i < (panel.k_is_minor ? panel.lines : panel.depth); i++)
        widen_run(room + i * panel.ld, side->type,
                  matrix + (start + i * stride) * type_bytes(side->type), panel.ld);
    return panel;
}

static void multiply_panels(struct panel a, struct panel b, float beta, float *sums, int ld) {
    enum CBLAS_TRANSPOSE op_a = a.k_is_minor ? CblasTrans : CblasNoTrans;
    enum CBLAS_TRANSPOSE op_b = b.k_is_minor ? CblasNoTrans : CblasTrans;

    if (b.lines == 1)
        libopenblas.cblas_sgemv(CblasColMajor, op_a, a.ld, a.k_is_minor ? a.lines : a.depth, 1,
                                a.values, a.ld, b.values, 1, beta, sums, 1);
    else
        libopenblas.cblas_sgemm(CblasColMajor, op_a, op_b, a.lines, b.lines, a.depth, 1, a.values,
                                a.ld, b.values, b.ld, beta, sums, ld);
}

struct tile {
    const char *long_matrix, *short_matrix;
    struct range long_lines, short_lines;
};

static void sum_tile(const struct tiling *tiling, struct tile tile, struct workspace workspace) {
    int64_t height = tile.long_lines.end - tile.long_lines.first;
    int64_t count = height * (tile.short_lines.end - tile.short_lines.first);

    for (int64_t first = 0; first < tiling->gemm.k; first += tiling->depth) {
        struct range k = range_from(first, tiling->depth, tiling->gemm.k);
        struct panel b = widen_panel(workspace.short_panel, &tiling->short_side, tile.short_matrix,
                                     tile.short_lines, k);

        for (int64_t top = 0; top < height; top += tiling->step) {
            struct range lines =
                range_from(tile.long_lines.first + top, tiling->step, tile.long_lines.end);
            struct panel a =
                widen_panel(workspace.long_panel, &tiling->long_side, tile.long_matrix, lines, k);

            multiply_panels(a, b, first > 0 && !tiling->is_exact, workspace.sums + top,
                            (int)height);
        }

        if (tiling->is_exact)
            add_exactly(workspace.exact_sums, workspace.sums, count, first == 0);
    }
}

static void store_tile(const struct thunk *step, const struct tiling *tiling, struct tile tile,
                       struct workspace workspace, void *result) {
    int64_t height = tile.long_lines.end - tile.long_lines.first;
    dotrt_type type = thunk_access(step, ACCESS_RESULT)->type;

    for (int64_t line = tile.short_lines.first; line < tile.short_lines.end; line++) {
        int64_t start = line * tiling->short_side.result_stride +
                        tile.long_lines.first * tiling->long_side.result_stride;
        struct sums_run run = {
            (char *)result + start * type_bytes(type), type,
            tiling->long_side.result_stride,           height,
            step->contraction.epilogue.alpha.real,     step->contraction.epilogue.beta.real};
        int64_t column = (line - tile.short_lines.first) * height;

        if (tiling->is_exact)
            store_exact_sums(run, workspace.exact_sums + column);
        else
            store_sums(run, workspace.sums + column);
    }
}

/* The workspace is sized for the blocks of the bucket's largest sizes. A smaller GEMM might choose
 * larger panels, so every size keeps to those blocks. */
static const void *prepare(const struct thunk *step, struct jit *jit) {
    struct tiling tiling = choose_tiling(step, &step->gemm);
    return arena_copy(&jit->arena, &tiling, 1, sizeof tiling);
}

static void run(const struct thunk *step, const struct share *share) {
    const struct tiling *largest = share->prepared;
    bool swaps = largest->long_side.access != largest->gemm.a.access;

    struct tiling tiling = begin_tiling(step, &step->gemm, swaps);
    tiling.long_lines = largest->long_lines;
    tiling.short_lines = largest->short_lines;
    tiling.step = largest->step;
    tiling.depth = largest->depth;

    struct workspace workspace = divide_workspace(&tiling, share->workspace);
    struct range own = share_of(share, count_pieces(&tiling));
    int64_t long_tiles = tiles_along_long(&tiling), short_tiles = tiles_along_short(&tiling);

    for (int64_t index = own.first; index < own.end; index++) {
        struct operands at =
            gemm_operands(step, &tiling.gemm, share->addresses, index / (long_tiles * short_tiles));
        struct tile tile = {
            swaps ? at.b : at.a,
            swaps ? at.a : at.b,
            range_from(index % long_tiles * tiling.long_lines, tiling.long_lines,
                       tiling.long_side.lines),
            range_from(index / long_tiles % short_tiles * tiling.short_lines, tiling.short_lines,
                       tiling.short_side.lines),
        };

        sum_tile(&tiling, tile, workspace);
        store_tile(step, &tiling, tile, workspace, at.d);
    }
}

/* ---- Offering -------------------------------------------------------------------------------- */

static bool choose_form(const struct thunk *thunk, const struct target *target,
                        struct gemm_form *form) {
    dotrt_type lhs = thunk_access(thunk, ACCESS_LHS)->type;
    dotrt_type rhs = thunk_access(thunk, ACCESS_RHS)->type;
    dotrt_type result = thunk_access(thunk, ACCESS_RESULT)->type;
    dotrt_type sums = thunk->contraction.accumulator;

    if (thunk_has_epilogue(thunk) || target->avoids_copies || !can_widen(lhs) || !can_widen(rhs))
        return false;

    if (type_is_exact(sums)) {
        *form = (struct gemm_form){{lhs, rhs, DOTRT_S32}, DOTRT_S32};
        return type_is_exact(lhs) && type_is_exact(rhs) && holds_integer_sums(thunk, DOTRT_S32);
    }

    *form = (struct gemm_form){{lhs, rhs, can_store_sums(result) ? result : DOTRT_F32}, DOTRT_F32};
    return sums == DOTRT_F32 && (lhs != DOTRT_F32 || rhs != DOTRT_F32);
}

static double estimate(const struct thunk *thunk, const struct gemm *gemm,
                       const struct target *target) {
    struct tiling tiling = choose_tiling(thunk, gemm);
    double m = (double)tiling.long_side.lines, n = (double)tiling.short_side.lines;
    double k = (double)gemm->k;

    /* OpenBLAS packs each converted panel again, and its threads are idle while the panels of a
     * tile are converted. */
    double passes = n <= FEW_COLUMNS ? 2 : 3;
    double widened =
        k * (m * (double)tiles_along_short(&tiling) + n * (double)tiles_along_long(&tiling));
    double calls = ceil(m / (double)tiling.step) * (double)tiles_along_short(&tiling) *
                   ceil(k / (double)tiling.depth);
    double columns = n > 1 ? (double)round_up(tiling.short_side.lines, KERNEL_WIDTH) : 1;

    return (double)gemm->calls * (double)gemm->batch *
           (calls * call_seconds + 2 * m * columns * k / target->rates[DOTRT_F32] +
            (passes * widened + m * n) * sizeof(float) / target->bandwidth);
}

static const struct gemm_library panels = {
    .padding = 1,
    .max_calls = INT64_MAX,
    .choose_form = choose_form,
    .estimate = estimate,
};

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    return offer_gemm(&panels, solver, thunk, offer);
}

const struct cpu_solver panels_solver = {
    {"panels", THUNK_CONTRACTION, .offer = offer, .workspace_bytes = workspace_bytes},
    .run = run,
    .pieces = pieces,
    .prepare = prepare,
    .calls_openblas = true,
};
