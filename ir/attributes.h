/* The attributes of instructions, and a table of them that drives the readers and the writers. */
#pragma once

#include "base/arena.h"

struct control;
struct formula;

struct int_list {
    const int64_t *items;
    int count;
};

enum precision {
    PRECISION_DEFAULT,
    PRECISION_HIGH,
    PRECISION_HIGHEST,
};

enum algorithm {
    ALGORITHM_UNSET,
    ALGORITHM_F8_F32,
    ALGORITHM_F8_F32_FAST,
    ALGORITHM_F16_F16,
    ALGORITHM_F16_F32,
    ALGORITHM_BF16_BF16,
    ALGORITHM_BF16_F32,
    ALGORITHM_BF16_X3,
    ALGORITHM_BF16_X6,
    ALGORITHM_BF16_X9,
    ALGORITHM_TF32,
    ALGORITHM_TF32_X3,
    ALGORITHM_F32,
    ALGORITHM_F64,
};

enum direction {
    DIRECTION_EQ,
    DIRECTION_NE,
    DIRECTION_GE,
    DIRECTION_GT,
    DIRECTION_LE,
    DIRECTION_LT,
};

/* Only the total order affects the result. The other kinds follow from the operands' type. */
enum comparison {
    COMPARISON_FLOAT,
    COMPARISON_TOTAL_ORDER,
    COMPARISON_SIGNED,
    COMPARISON_UNSIGNED,
};

enum reducer {
    REDUCER_ADD,
    REDUCER_MULTIPLY,
    REDUCER_MAXIMUM,
    REDUCER_MINIMUM,
    REDUCER_AND,
    REDUCER_OR,
    REDUCER_XOR,
};

/* A scatter's combiner either assigns, or is COMBINER_FIRST_REDUCER plus an enum reducer. */
enum {
    COMBINER_ASSIGN,
    COMBINER_FIRST_REDUCER,
};

enum solve_transpose {
    SOLVE_NO_TRANSPOSE,
    SOLVE_TRANSPOSE,
    SOLVE_ADJOINT,
};

enum {
    MAX_PINNED_ALGORITHM = 128,
    GROUP_END = -1,
};

/* The attributes of all operations, named as in HLO. Zero is each attribute's default. */
struct attributes {
    struct int_list dimensions;
    struct int_list lhs_batch_dims, lhs_contracting_dims, rhs_batch_dims, rhs_contracting_dims;
    struct int_list lhs_ragged_dims, rhs_group_dims;
    struct int_list slice;   /* start, limit and stride, for each dimension */
    struct int_list padding; /* low, high and interior, for each dimension */

    /* The dimension numbers of a gather. Those of a scatter have other names, and mean the same. */
    struct int_list offset_dims, collapsed_slice_dims, start_index_map;
    struct int_list operand_batching_dims, start_indices_batching_dims;
    struct int_list slice_sizes; /* of a gather or a dynamic slice */

    /* Optional, and only in a request: a formula for each entry of `slice`, `padding` or
     * `slice_sizes`. An entry without atoms is a number, and in a slice may count from the end. */
    const struct formula *formulas;

    int64_t index_vector_dim;
    int64_t iota_dimension, exponent_bits, mantissa_bits;
    int64_t pinned_algorithm; /* a rank among cuBLASLt's heuristic results, from 1 */
    int precision;            /* enum precision: the higher of the two operands' values */
    int algorithm;            /* enum algorithm */
    int semiring;             /* dotrt_semiring */
    int direction;            /* enum direction */
    int comparison;           /* enum comparison */
    int reducer;              /* enum reducer */
    int transpose_a;          /* enum solve_transpose */
    bool left_side, lower, unit_diagonal;
    const char *equation;

    /* Only on a dot that a pass has marked. Its operands are fp8 values times block scales, and a
     * kernel may multiply those values on the fp8 tensor cores, and scale each block's sum. */
    bool allows_fp8;

    /* The attributes of a scatter and of a sort. */
    int combiner;
    bool unique_indices, descending;
    int64_t k; /* a sort gives only its first k elements, unless k is 0 */

    /* The attributes of a custom call. */
    const char *target, *config;
    struct int_list operand_aliases; /* for each result, the operand that it aliases, or -1 */

    /* Only on a call that the pass `control-flow` made, and on the call's results. */
    const struct control *control;

    /* The attributes of a collective. Only the presence of a channel matters, and not the channel's
     * number. */
    struct int_list groups; /* replica_groups, or source_target_pairs */
    int64_t channel;
    bool uses_global_ids;

    /* A constant's elements in row-major order, or the one repeated element of a splat. */
    const void *literal;
    bool splat;
};

enum attribute {
    ATTRIBUTE_DIMENSIONS,
    ATTRIBUTE_LHS_BATCH_DIMS,
    ATTRIBUTE_LHS_CONTRACTING_DIMS,
    ATTRIBUTE_RHS_BATCH_DIMS,
    ATTRIBUTE_RHS_CONTRACTING_DIMS,
    ATTRIBUTE_LHS_RAGGED_DIMS,
    ATTRIBUTE_RHS_GROUP_DIMS,
    ATTRIBUTE_SLICE,
    ATTRIBUTE_PADDING,
    ATTRIBUTE_IOTA_DIMENSION,
    ATTRIBUTE_EXPONENT_BITS,
    ATTRIBUTE_MANTISSA_BITS,
    ATTRIBUTE_PRECISION,
    ATTRIBUTE_ALGORITHM,
    ATTRIBUTE_PINNED_ALGORITHM,
    ATTRIBUTE_SEMIRING,
    ATTRIBUTE_DIRECTION,
    ATTRIBUTE_COMPARISON,
    ATTRIBUTE_REDUCER,
    ATTRIBUTE_TRANSPOSE_A,
    ATTRIBUTE_LEFT_SIDE,
    ATTRIBUTE_LOWER,
    ATTRIBUTE_UNIT_DIAGONAL,
    ATTRIBUTE_EQUATION,
    ATTRIBUTE_TARGET,
    ATTRIBUTE_CONFIG,
    ATTRIBUTE_OPERAND_ALIASES,
    ATTRIBUTE_OFFSET_DIMS,
    ATTRIBUTE_COLLAPSED_SLICE_DIMS,
    ATTRIBUTE_START_INDEX_MAP,
    ATTRIBUTE_OPERAND_BATCHING_DIMS,
    ATTRIBUTE_INDICES_BATCHING_DIMS,
    ATTRIBUTE_INDEX_VECTOR_DIM,
    ATTRIBUTE_SLICE_SIZES,
    ATTRIBUTE_DYNAMIC_SLICE_SIZES,
    ATTRIBUTE_CHANNEL,
    ATTRIBUTE_GROUPS,
    ATTRIBUTE_PAIRS,
    ATTRIBUTE_GLOBAL_IDS,
    ATTRIBUTE_UPDATE_WINDOW_DIMS,
    ATTRIBUTE_INSERTED_WINDOW_DIMS,
    ATTRIBUTE_SCATTER_INDEX_MAP,
    ATTRIBUTE_INPUT_BATCHING_DIMS,
    ATTRIBUTE_SCATTER_BATCHING_DIMS,
    ATTRIBUTE_UNIQUE_INDICES,
    ATTRIBUTE_COMBINER,
    ATTRIBUTE_DESCENDING,
    ATTRIBUTE_K,
    ATTRIBUTE_COUNT,
};

/* The C type of an attribute's field. */
enum attribute_form {
    FORM_LIST,    /* struct int_list */
    FORM_TRIPLES, /* struct int_list, three numbers for each dimension */
    FORM_GROUPS,  /* struct int_list, with GROUP_END after each group of numbers */
    FORM_INTEGER, /* int64_t */
    FORM_CHOICE,  /* int, an index into the choices */
    FORM_FLAG,    /* bool */
    FORM_STRING,  /* const char * */
};

struct attribute_info {
    const char *name; /* in HLO and JSON */
    enum attribute_form form;
    size_t offset;              /* in struct attributes */
    const char *const *choices; /* as HLO spells them; ends with NULL */
};

extern const struct attribute_info attribute_table[ATTRIBUTE_COUNT];

/* Returns the address of an attribute's field. Like strchr, the function casts away const. */
static inline void *attribute_field(const struct attributes *attributes, enum attribute attribute) {
    return (char *)attributes + attribute_table[attribute].offset;
}

/* Returns a copy whose lists and strings live in `arena`. All else is shared. */
struct attributes attributes_copy(struct arena *arena, const struct attributes *attributes);

/* Returns the value's position in the list, or -1. */
int int_list_find(struct int_list list, int64_t value);

struct slice_range {
    int64_t start, limit, stride;
};

static inline struct slice_range slice_range(struct int_list slice, ptrdiff_t dimension) {
    const int64_t *triple = &slice.items[3 * dimension];
    return (struct slice_range){triple[0], triple[1], triple[2]};
}

struct padding {
    int64_t low, high, interior;
};

static inline struct padding padding_at(struct int_list padding, ptrdiff_t dimension) {
    const int64_t *triple = &padding.items[3 * dimension];
    return (struct padding){triple[0], triple[1], triple[2]};
}
