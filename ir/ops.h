/* The operation table: one row gives an operation's names, its attributes and its shape rule. */
#pragma once

#include "ir/attributes.h"
#include "ir/shape.h"

enum op {
    OP_PARAMETER,
    OP_CONSTANT,
    OP_IOTA,

    OP_DOT,
    OP_SCALED_DOT,
    OP_RAGGED_DOT,
    OP_TRIANGULAR_SOLVE,
    OP_REDUCE,

    /* A custom call with a tuple of results has an empty shape itself, and is followed by one
     * OP_CUSTOM_RESULT for each result. */
    OP_CUSTOM_CALL,
    OP_CUSTOM_RESULT,

    /* Collectives. All but the last two communicate with other ranks. */
    OP_ALL_REDUCE,
    OP_ALL_GATHER,
    OP_REDUCE_SCATTER,
    OP_ALL_TO_ALL,
    OP_COLLECTIVE_PERMUTE,
    OP_PARTITION_ID,
    OP_REPLICA_ID,

    /* Data movement. */
    OP_COPY,
    OP_TRANSPOSE,
    OP_RESHAPE,
    OP_BROADCAST,
    OP_SLICE,
    OP_REVERSE,
    OP_CONCATENATE,
    OP_PAD,

    /* Data movement at indices that other operands give. */
    OP_GATHER,
    OP_DYNAMIC_SLICE,
    OP_DYNAMIC_UPDATE_SLICE,

    /* program_add expands these operations into others, so no program contains them. */
    OP_EINSUM,
    OP_ARGMAX,
    OP_ARGMIN,
    OP_BITCAST,
    OP_GET_DIMENSION_SIZE,
    OP_SET_DIMENSION_SIZE,
    OP_DYNAMIC_RESHAPE,
    OP_DYNAMIC_BROADCAST,
    OP_DYNAMIC_IOTA,

    /* Elementwise operations. */
    OP_CONVERT,
    OP_BITCAST_CONVERT,
    OP_REDUCE_PRECISION,
    OP_NEGATE,
    OP_ABS,
    OP_SIGN,
    OP_SQUARE,
    OP_FLOOR,
    OP_CEIL,
    OP_ROUND_AWAY,
    OP_ROUND_EVEN,
    OP_SQRT,
    OP_RSQRT,
    OP_CBRT,
    OP_EXP,
    OP_EXPM1,
    OP_LOG,
    OP_LOG1P,
    OP_LOGISTIC,
    OP_SIN,
    OP_COS,
    OP_TAN,
    OP_ASIN,
    OP_ACOS,
    OP_ATAN,
    OP_SINH,
    OP_COSH,
    OP_TANH,
    OP_ASINH,
    OP_ACOSH,
    OP_ATANH,
    OP_ERF,
    OP_ERFC,
    OP_ERF_INV,
    OP_LGAMMA,
    OP_DIGAMMA,
    OP_BESSEL_I1E,
    OP_IS_FINITE,
    OP_NOT,
    OP_POPCNT,
    OP_CLZ,
    OP_REAL,
    OP_IMAG,
    OP_CONJ,
    OP_ADD,
    OP_SUBTRACT,
    OP_MULTIPLY,
    OP_MULHI,
    OP_DIVIDE,
    OP_REMAINDER,
    OP_POWER,
    OP_MAXIMUM,
    OP_MINIMUM,
    OP_ATAN2,
    OP_POLYGAMMA,
    OP_ZETA,
    OP_NEXT_AFTER,
    OP_AND,
    OP_OR,
    OP_XOR,
    OP_SHIFT_LEFT,
    OP_SHIFT_RIGHT_ARITHMETIC,
    OP_SHIFT_RIGHT_LOGICAL,
    OP_COMPLEX,
    OP_COMPARE,
    OP_SELECT,
    OP_CLAMP,

    /* Tuning keys hold these numbers, so a new operation of any kind goes at the end. */
    OP_SCATTER,
    OP_CUMULATIVE,
    OP_ARGSORT,
    OP_SORT, /* expanded into an argsort and a gather */

    /* Control flow, which control/regions.h describes. */
    OP_LOOP_CARRY,
    OP_LOOP,
    OP_LOOP_RESULT,
    OP_CASE,

    OP_COUNT,
};

enum {
    ANY_OPERAND_COUNT = -1,
    MAX_CUSTOM_OPERANDS = 256,
    MAX_CUSTOM_RESULTS = 256,
    MAX_INDEXED_DIMS = 8, /* the most dimensions that run-time indices may address */
    MAX_RANKS = 4096,
};

/* The device grid of an SPMD program. A device has the rank `replica * partitions + partition`. A
 * count of 0 was not given, and means 1. */
struct grid {
    int replicas, partitions;
};

/* The inputs of a shape rule. */
struct signature {
    enum op op;
    const dotrt_shape *const *operands;
    int operand_count;
    const struct attributes *attributes;
    const dotrt_shape *declared; /* NULL if the program gives none */
    struct grid grid;
};

/* Verifies the signature, and infers the row-major shape of the result. */
typedef dotrt_error *shape_rule(const struct signature *signature, dotrt_shape *result);

struct op_info {
    const char *name;      /* in HLO and JSON */
    const char *mlir_name; /* with its dialect; NULL if StableHLO has no such operation */
    int operand_count;
    shape_rule *infer;
    unsigned kinds;      /* a bit for each accepted enum type_kind; 0 unless elementwise */
    bool costly;         /* elementwise: much slower than a multiplication */
    uint64_t attributes; /* a bit for each accepted enum attribute */
    uint64_t required;   /* a bit for each attribute that has no default */
};

extern const struct op_info op_table[OP_COUNT];

static inline const char *op_name(enum op op) {
    return op_table[op].name;
}

static inline bool op_is_elementwise(enum op op) {
    return op_table[op].kinds != 0;
}

/* Returns true if the result is the one operand under another layout or indexing. */
static inline bool op_is_view(enum op op) {
    return op >= OP_COPY && op <= OP_REVERSE;
}

static inline bool op_is_indexed(enum op op) {
    return op >= OP_GATHER && op <= OP_DYNAMIC_UPDATE_SLICE;
}

/* Returns true if the operation takes the dimensions of its result from the values of operands. */
static inline bool op_is_dynamic(enum op op) {
    return op >= OP_SET_DIMENSION_SIZE && op <= OP_DYNAMIC_IOTA;
}

static inline bool op_is_custom(enum op op) {
    return op == OP_CUSTOM_CALL || op == OP_CUSTOM_RESULT;
}

static inline bool op_is_control(enum op op) {
    return op >= OP_LOOP_CARRY && op <= OP_CASE;
}

static inline bool op_is_collective(enum op op) {
    return op >= OP_ALL_REDUCE && op <= OP_REPLICA_ID;
}

static inline bool op_communicates(enum op op) {
    return op >= OP_ALL_REDUCE && op <= OP_COLLECTIVE_PERMUTE;
}

static inline bool op_is_dot(enum op op) {
    return op == OP_DOT || op == OP_SCALED_DOT || op == OP_RAGGED_DOT;
}

static inline bool op_takes(enum op op, enum attribute attribute) {
    return op_table[op].attributes >> attribute & 1;
}

/* Returns false if no operation has this name. */
bool op_find(const char *name, enum op *op);

/* Returns the elementwise operation that a reduction applies. */
enum op reducer_op(enum reducer reducer);

/* Returns the elementwise operation with which a scatter combines, or OP_COPY if it assigns. */
static inline enum op combiner_op(int combiner) {
    return combiner == COMBINER_ASSIGN ? OP_COPY : reducer_op(combiner - COMBINER_FIRST_REDUCER);
}

/* Returns the identity element of a reduction. */
struct scalar reduction_identity(enum op op, dotrt_type type);
