/* The inner loops of the blocked f32 GEMM, for each instruction set that has them. All matrices are
 * column-major, and all strides count elements. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    TILE_COLUMNS = 6, /* the most columns of D that a microkernel keeps in registers */
    MOST_LANES = 16,
    LINE_FLOATS = 16, /* in a cache line */
    FETCHED_FLOATS = 4 * LINE_FLOATS,
};

/* Runs of contiguous elements, a fixed distance apart. */
struct runs {
    const float *start;
    int64_t count, length, pitch;
};

/* The block of A that comes next. The microkernels prefetch it bit by bit as they multiply, so
 * weights stream from memory behind the arithmetic. */
struct lookahead {
    struct runs left;
    int64_t fetched; /* of the first run that is left */
    int64_t period;  /* the steps along k between two prefetches */
};

/* D = alpha A B + beta D + bias, where D is not read if beta is 0. D has at most `panel_rows` rows
 * and TILE_COLUMNS columns. Every vector of A is read whole, so a last, partial one must be padded.
 */
struct tile {
    const float *a, *b;
    float *d;
    const float *bias; /* one for each row, or NULL */
    int64_t rows, columns, depth;
    int64_t lda, ldb, ldd;
    float alpha, beta;
};

struct microkernels {
    int lanes, panel_rows;
    void (*multiply)(const struct tile *tile, struct lookahead *lookahead);

    /* These copy runs to lines that are `pitch` apart, and pad each line with zeros to whole
     * vectors. `copy` makes a line of each run, and `transpose` of each position in the runs. */
    void (*copy)(float *to, int64_t pitch, struct runs from);
    void (*transpose)(float *to, int64_t pitch, struct runs from);
};

/* Returns the widest microkernels that this processor can run and that have at most this many
 * lanes, or NULL. All of them give the same bits. */
const struct microkernels *find_microkernels(int most_lanes);
