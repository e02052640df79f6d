/* Pass statistics: counts of what each pass did to a program, which `explain` prints. */
#pragma once

enum statistic {
    STAT_LOOP,
    STAT_UNROLLED,
    STAT_CONDITIONAL,
    STAT_SELECTED,
    STAT_DEAD,
    STAT_FOLDED,
    STAT_COMMON,
    STAT_PERMUTATION,
    STAT_REORDERED,
    STAT_FP8_DOT,
    STAT_PADDED_SUM,
    STAT_CONCATENATION,
    STAT_UNSHARED,
    STAT_SIBLING,
    STAT_SOFTMAX_GRADIENT,
    STAT_ALPHA,
    STAT_BETA,
    STAT_CONVERT,
    STAT_FUSED,
    STAT_REPEATED,
    STAT_BIAS,
    STAT_RESIDUAL,
    STAT_RELU,
    STAT_GELU,
    STAT_AUXILIARY,
    STAT_SCALE,
    STAT_FP8_RESULT,
    STAT_BATCHED,
    STAT_LAYOUT,
    STAT_PADDED,
    STAT_PRODUCT,
    STAT_PROLOGUE,
    STAT_EPILOGUE,
    STAT_PAIR,
    STAT_ATTENTION,
    STAT_RECOMPUTED,
    STAT_SHARED_SCORES,
    STAT_MERGED,
    STAT_GROUPED,
    STAT_CHAINED,
    STAT_GATHER,
    STAT_SCATTER,
    STAT_IN_PLACE,
    STAT_PEELED,
    STAT_STRIPS,
    STAT_PACKED_ONCE,
    STAT_COUNT,
};

struct statistic_info {
    const char *pass;
    const char *name; /* what is counted */
};

extern const struct statistic_info statistic_table[STAT_COUNT];

struct pass_statistics {
    int counts[STAT_COUNT];
    double flops_for_order; /* the flops that reassociation would have saved */
};
