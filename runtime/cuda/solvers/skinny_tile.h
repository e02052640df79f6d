/* The strips of kernels/gemm/skinny.cuh, which both skinny products and chains are made of. */
#pragma once

#include "runtime/cuda/codegen/product_source.h"

struct strip {
    int rows, tiles, warps_across, warps_deep;
    int weight_registers; /* that it may spend on the loads in flight */
    int staying_blocks;   /* that share the strips, one on each multiprocessor; optional */

    int run, chunks; /* set by strip_fit */
};

static inline int strip_columns(const struct strip *strip) {
    return 16 * strip->tiles * strip->warps_across;
}

static inline int64_t strip_step_depth(const struct strip *strip) {
    return (int64_t)strip->warps_deep * strip->chunks * 4 * strip->run;
}

/* Completes a strip for a product, and shortens the outline's vectors to suit it. Warps for which k
 * is too short go across. */
void strip_fit(struct strip *strip, struct outline *outline);

/* Counts for all the strips of the product, each as a block. */
void strip_measure(const struct strip *strip, const struct outline *outline, struct effort *effort);

/* Prints the product, and its `shape`. */
void print_strip(struct kernel *member, const struct strip *strip, const struct outline *outline,
                 bool streams_rhs);
