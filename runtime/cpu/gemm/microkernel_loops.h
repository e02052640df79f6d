/* The microkernels of one instruction set. microkernel.c includes this file once for each, with
 * NAMED, TARGET, VECTOR, LANES, PANEL_VECTORS and INTRINSIC defined, and with the functions
 * load_some, store_some and transpose_square. */

#define INLINED TARGET static inline __attribute__((always_inline))

INLINED void NAMED(store_tile)(const struct tile *tile, VECTOR sums[TILE_COLUMNS][PANEL_VECTORS],
                               int64_t vectors, int64_t columns) {
    VECTOR alpha = INTRINSIC(set1_ps)(tile->alpha), beta = INTRINSIC(set1_ps)(tile->beta);
    bool adds = tile->beta != 0;

    FOR_UNROLLED (j, columns) {
        FOR_UNROLLED (i, vectors) {
            int64_t count = i < vectors - 1 ? LANES : tile->rows - i * LANES;
            float *d = tile->d + j * tile->ldd + i * LANES;
            VECTOR value = sums[j][i] * alpha;

            if (adds)
                value = INTRINSIC(fmadd_ps)(NAMED(load_some)(d, count), beta, value);
            if (tile->bias)
                value += NAMED(load_some)(tile->bias + i * LANES, count);
            NAMED(store_some)(d, value, count);
        }
    }
}

/* `vectors` and `columns` are constants wherever this is inlined, so the sums stay in registers. */
INLINED void NAMED(multiply_tile)(const struct tile *tile, struct lookahead *lookahead,
                                  int64_t vectors, int64_t columns) {
    VECTOR sums[TILE_COLUMNS][PANEL_VECTORS];
    const float *a = tile->a, *b = tile->b;
    int64_t lda = tile->lda, ldb = tile->ldb, depth = tile->depth;

    FOR_UNROLLED (j, columns) {
        FOR_UNROLLED (i, vectors)
            sums[j][i] = INTRINSIC(setzero_ps)();
    }

    for (int64_t k = 0; k < depth;) {
        int64_t end = fetch_ahead(lookahead) ? min64(depth, k + lookahead->period) : depth;

        do {
            VECTOR column_of_a[PANEL_VECTORS];
            FOR_UNROLLED (i, vectors)
                column_of_a[i] = INTRINSIC(loadu_ps)(a + k * lda + i * LANES);

            FOR_UNROLLED (j, columns) {
                VECTOR factor = INTRINSIC(set1_ps)(b[j * ldb + k]);
                FOR_UNROLLED (i, vectors)
                    sums[j][i] = INTRINSIC(fmadd_ps)(column_of_a[i], factor, sums[j][i]);
            }
        } while (++k < end);
    }
    NAMED(store_tile)(tile, sums, vectors, columns);
}

INLINED void NAMED(choose_columns)(const struct tile *tile, struct lookahead *lookahead,
                                   int64_t vectors) {
    FOR_UNROLLED (last, TILE_COLUMNS) {
        if (last == tile->columns - 1)
            NAMED(multiply_tile)(tile, lookahead, vectors, last + 1);
    }
}

TARGET static void NAMED(choose_tile)(const struct tile *restrict tile,
                                      struct lookahead *lookahead) {
    for (int64_t j = 0; j < tile->columns; j++) {
        for (int64_t i = 0; i < tile->rows; i += LINE_FLOATS)
            __builtin_prefetch(tile->d + j * tile->ldd + i);
    }

    FOR_UNROLLED (last, PANEL_VECTORS) {
        if (last == (tile->rows - 1) / LANES)
            NAMED(choose_columns)(tile, lookahead, last + 1);
    }
}

TARGET static void NAMED(copy)(float *to, int64_t pitch, struct runs from) {
    for (int64_t run = 0; run < from.count; run++) {
        const float *start = from.start + run * from.pitch;

        for (int64_t i = 0; i < from.length; i += LANES) {
            VECTOR value = NAMED(load_some)(start + i, min64(LANES, from.length - i));
            NAMED(store_some)(to + run * pitch + i, value, LANES);
        }
    }
}

INLINED void NAMED(transpose_part)(float *to, int64_t pitch, struct runs from) {
    VECTOR square[LANES];

    FOR_UNROLLED (i, LANES)
        square[i] = i < from.count ? NAMED(load_some)(from.start + i * from.pitch, from.length)
                                   : INTRINSIC(setzero_ps)();
    NAMED(transpose_square)(square);

    FOR_UNROLLED (i, LANES) {
        if (i < from.length)
            NAMED(store_some)(to + i * pitch, square[i], LANES);
    }
}

TARGET static void NAMED(transpose)(float *to, int64_t pitch, struct runs from) {
    for (int64_t run = 0; run < from.count; run += LANES) {
        for (int64_t i = 0; i < from.length; i += LANES) {
            struct runs part = {from.start + run * from.pitch + i, LANES, LANES, from.pitch};

            /* A whole square gets code of its own, which has no branches. */
            if (run + LANES <= from.count && i + LANES <= from.length) {
                NAMED(transpose_part)(to + i * pitch + run, pitch, part);
            } else {
                part.count = min64(LANES, from.count - run);
                part.length = min64(LANES, from.length - i);
                NAMED(transpose_part)(to + i * pitch + run, pitch, part);
            }
        }
    }
}

static const struct microkernels NAMED(microkernels) = {
    LANES, (LANES) * (PANEL_VECTORS), NAMED(choose_tile), NAMED(copy), NAMED(transpose),
};

#undef INLINED
#undef NAMED
#undef TARGET
#undef VECTOR
#undef LANES
#undef PANEL_VECTORS
#undef INTRINSIC
