/* The solver for scans. A block runs along the row if the row is contiguous or the rows are few,
 * and otherwise across rows. */
#include "runtime/cpu/solver.h"

#include <string.h>

#include "base/numbers.h"
#include "runtime/cpu/pointwise/combine.h"

enum {
    FEWEST_FOR_A_BLOCK = 16
};

struct blocks {
    struct block values, terms, carry, spare;
};

static bool runs_along_row(const struct thunk *step) {
    const struct nest *nest = &step->nest;
    int minor = access_minor_axis(nest, thunk_access(step, ROW_TO));

    return nest_size(nest, ROLE_OUTER) < FEWEST_FOR_A_BLOCK ||
           (nest->roles[minor] == ROLE_ROW && nest_size(nest, ROLE_ROW) >= FEWEST_FOR_A_BLOCK);
}

static int64_t pieces(const struct thunk *step) {
    return divide_up(nest_size(&step->nest, ROLE_OUTER), runs_along_row(step) ? 1 : BLOCK_SIZE);
}

static int64_t offset_of(const struct thunk *step, int access, enum role role, int64_t position) {
    return access_offset(&step->nest, thunk_access(step, access), role, position);
}

/* Floating-point sums are the common case, and have a plain loop. Any other combiner takes the
 * Hillis-Steele scan, whose steps are operations on whole blocks. */
static void scan_block(const struct totals *totals, struct blocks *blocks, int count) {
    dotrt_type type = totals_type(totals->step);
    size_t size = holder_bytes(holder_of(type));

    if (totals->step->combiner.op == OP_ADD && type == DOTRT_F64) {
        for (int i = 1; i < count; i++)
            blocks->values.doubles[i] += blocks->values.doubles[i - 1];
        return;
    }

    for (int distance = 1; distance < count; distance *= 2) {
        block_move_down(&blocks->terms, &blocks->values, type, distance, count - distance);
        totals_combine(totals, &blocks->terms, &blocks->values, count - distance);
        memcpy((char *)&blocks->values + distance * size, &blocks->terms,
               (count - distance) * size);
    }
}

static void scan_along(const struct totals *totals, struct blocks *blocks, int64_t row) {
    const struct thunk *step = totals->step;
    int64_t length = nest_size(&step->nest, ROLE_ROW);

    for (int64_t first = 0; first < length; first += BLOCK_SIZE) {
        struct span span = {&step->nest, ROLE_ROW, first, (int)min64(BLOCK_SIZE, length - first)};

        totals_load(totals, &blocks->values, ROW_FROM, span,
                    offset_of(step, ROW_FROM, ROLE_OUTER, row));
        if (first > 0)
            totals_combine(totals, &blocks->values, &blocks->carry, 1);
        scan_block(totals, blocks, span.count);

        block_move_down(&blocks->carry, &blocks->values, totals_type(step), span.count - 1, 1);
        totals_store(totals, &blocks->values, ROW_TO, span,
                     offset_of(step, ROW_TO, ROLE_OUTER, row));
    }
}

static void scan_across(const struct totals *totals, struct blocks *blocks, int64_t first) {
    const struct thunk *step = totals->step;
    struct span rows = {&step->nest, ROLE_OUTER, first,
                        (int)min64(BLOCK_SIZE, nest_size(&step->nest, ROLE_OUTER) - first)};

    for (int64_t column = 0; column < nest_size(&step->nest, ROLE_ROW); column++) {
        totals_load(totals, column == 0 ? &blocks->values : &blocks->terms, ROW_FROM, rows,
                    offset_of(step, ROW_FROM, ROLE_ROW, column));
        if (column > 0)
            totals_combine(totals, &blocks->values, &blocks->terms, rows.count);
        totals_store(totals, &blocks->values, ROW_TO, rows,
                     offset_of(step, ROW_TO, ROLE_ROW, column));
    }
}

static void run(const struct thunk *step, const struct share *share) {
    struct blocks *blocks = share->workspace;
    struct totals totals = {step, share->addresses, &blocks->spare};
    struct range own = share_of(share, pieces(step));

    for (int64_t piece = own.first; piece < own.end; piece++) {
        if (runs_along_row(step))
            scan_along(&totals, blocks, piece);
        else
            scan_across(&totals, blocks, piece * BLOCK_SIZE);
    }
}

static size_t workspace_bytes(const struct thunk *step) {
    (void)step;
    return sizeof(struct blocks);
}

const struct cpu_solver cpu_scan_solver = {
    {"scan", THUNK_SCAN, .fallback = true, .offer = offer_move, .workspace_bytes = workspace_bytes},
    run,
    pieces,
};
