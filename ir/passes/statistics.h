/* What the passes did to a program, counted for `explain`. */
#pragma once

enum effect {
    EFFECT_DEAD,
    EFFECT_FOLDED,
    EFFECT_COMMON,
    EFFECT_REORDERED,
    EFFECT_FP8_DOT,
    EFFECT_SIBLING,
    EFFECT_ALPHA,
    EFFECT_BETA,
    EFFECT_CONVERT,
    EFFECT_FUSED,
    EFFECT_REPEATED,
    EFFECT_BIAS,
    EFFECT_RESIDUAL,
    EFFECT_RELU,
    EFFECT_GELU,
    EFFECT_AUXILIARY,
    EFFECT_SCALE,
    EFFECT_FP8_RESULT,
    EFFECT_BATCHED,
    EFFECT_LAYOUT,
    EFFECT_PADDED,
    EFFECT_PRODUCT,
    EFFECT_PROLOGUE,
    EFFECT_EPILOGUE,
    EFFECT_PAIR,
    EFFECT_ATTENTION,
    EFFECT_RECOMPUTED,
    EFFECT_MERGED,
    EFFECT_GROUPED,
    EFFECT_CHAINED,
    EFFECT_IN_PLACE,
    EFFECT_PEELED,
    EFFECT_STRIPS,
    EFFECT_PACKED_ONCE,
    EFFECT_COUNT,
};

struct effect_info {
    const char *pass;
    const char *name; /* of what is counted */
};

extern const struct effect_info effect_table[EFFECT_COUNT];

struct effects {
    int counts[EFFECT_COUNT];
    double flops_for_order; /* what reassociating would have saved */
};
