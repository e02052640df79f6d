/* The operation table. A new operation starts with a row here. */
#include "ir/ops.h"

#include <math.h>
#include <string.h>

#include "ir/rules/shape_rules.h"

#define WITH(attribute) (UINT64_C(1) << ATTRIBUTE_##attribute)
#define NEEDS(mask) .attributes = (mask), .required = (mask)

enum {
    PREDS = 1 << KIND_PRED,
    INTEGERS = 1 << KIND_SIGNED | 1 << KIND_UNSIGNED,
    FLOATS = 1 << KIND_FLOAT,
    INEXACT = FLOATS | 1 << KIND_COMPLEX,
    NUMBERS = INTEGERS | INEXACT,
    BITS = PREDS | INTEGERS,
    ALL = PREDS | NUMBERS,

    DOT_ATTRIBUTES = WITH(LHS_BATCH_DIMS) | WITH(LHS_CONTRACTING_DIMS) | WITH(RHS_BATCH_DIMS) |
                     WITH(RHS_CONTRACTING_DIMS) | WITH(PRECISION) | WITH(ALGORITHM),
};

#define GROUPED (WITH(CHANNEL) | WITH(GROUPS))
#define SORTED                                                                                     \
    .attributes = WITH(DIMENSIONS) | WITH(DESCENDING) | WITH(K), .required = WITH(DIMENSIONS)

const struct op_info op_table[OP_COUNT] = {
    [OP_PARAMETER] = {"parameter", NULL, 0, .infer = infer_declared},
    [OP_CONSTANT] = {"constant", "stablehlo.constant", 0, .infer = infer_declared},
    [OP_IOTA] = {"iota", "stablehlo.iota", 0, infer_iota, NEEDS(WITH(IOTA_DIMENSION))},

    [OP_DOT] = {"dot", "stablehlo.dot_general", 2, infer_dot,
                .attributes = DOT_ATTRIBUTES | WITH(PINNED_ALGORITHM) | WITH(SEMIRING)},
    [OP_SCALED_DOT] = {"scaled-dot", NULL, 4, infer_scaled_dot, .attributes = DOT_ATTRIBUTES},
    [OP_RAGGED_DOT] = {"ragged-dot", "chlo.ragged_dot", 3, infer_ragged_dot,
                       .attributes = DOT_ATTRIBUTES | WITH(LHS_RAGGED_DIMS) | WITH(RHS_GROUP_DIMS),
                       .required = WITH(LHS_RAGGED_DIMS)},
    [OP_TRIANGULAR_SOLVE] = {"triangular-solve", "stablehlo.triangular_solve", 2,
                             infer_triangular_solve,
                             .attributes = WITH(LEFT_SIDE) | WITH(LOWER) | WITH(UNIT_DIAGONAL) |
                                           WITH(TRANSPOSE_A)},
    [OP_REDUCE] = {"reduce", "stablehlo.reduce", 2, infer_reduce,
                   NEEDS(WITH(DIMENSIONS) | WITH(REDUCER))},

    [OP_CUSTOM_CALL] = {"custom-call", NULL, ANY_OPERAND_COUNT, infer_custom,
                        .attributes = WITH(TARGET) | WITH(CONFIG) | WITH(OPERAND_ALIASES),
                        .required = WITH(TARGET)},
    [OP_CUSTOM_RESULT] = {"get-tuple-element", NULL, 1, .infer = infer_custom},

    [OP_ALL_REDUCE] = {"all-reduce", "stablehlo.all_reduce", 1, infer_grouped,
                       .attributes = GROUPED | WITH(GLOBAL_IDS) | WITH(REDUCER),
                       .required = WITH(REDUCER)},
    [OP_ALL_GATHER] = {"all-gather", "stablehlo.all_gather", 1, infer_grouped,
                       .attributes = GROUPED | WITH(GLOBAL_IDS) | WITH(DIMENSIONS),
                       .required = WITH(DIMENSIONS)},
    [OP_REDUCE_SCATTER] = {"reduce-scatter", "stablehlo.reduce_scatter", 1, infer_grouped,
                           .attributes =
                               GROUPED | WITH(GLOBAL_IDS) | WITH(DIMENSIONS) | WITH(REDUCER),
                           .required = WITH(DIMENSIONS) | WITH(REDUCER)},
    [OP_ALL_TO_ALL] = {"all-to-all", "stablehlo.all_to_all", 1, infer_grouped,
                       .attributes = GROUPED | WITH(DIMENSIONS)},
    [OP_COLLECTIVE_PERMUTE] = {"collective-permute", "stablehlo.collective_permute", 1,
                               infer_permute, .attributes = WITH(CHANNEL) | WITH(PAIRS),
                               .required = WITH(PAIRS)},
    [OP_PARTITION_ID] = {"partition-id", "stablehlo.partition_id", 0, .infer = infer_id},
    [OP_REPLICA_ID] = {"replica-id", "stablehlo.replica_id", 0, .infer = infer_id},

    [OP_COPY] = {"copy", "mhlo.copy", 1, .infer = infer_copy},
    [OP_TRANSPOSE] = {"transpose", "stablehlo.transpose", 1, infer_transpose,
                      NEEDS(WITH(DIMENSIONS))},
    [OP_RESHAPE] = {"reshape", "stablehlo.reshape", 1, .infer = infer_reshape},
    [OP_BROADCAST] = {"broadcast", "stablehlo.broadcast_in_dim", 1, infer_broadcast,
                      .attributes = WITH(DIMENSIONS)},
    [OP_SLICE] = {"slice", "stablehlo.slice", 1, infer_slice, NEEDS(WITH(SLICE))},
    [OP_REVERSE] = {"reverse", "stablehlo.reverse", 1, infer_reverse, NEEDS(WITH(DIMENSIONS))},
    [OP_CONCATENATE] = {"concatenate", "stablehlo.concatenate", ANY_OPERAND_COUNT,
                        infer_concatenate, NEEDS(WITH(DIMENSIONS))},
    [OP_PAD] = {"pad", "stablehlo.pad", 2, infer_pad, .attributes = WITH(PADDING)},

    [OP_GATHER] = {"gather", "stablehlo.gather", 2, infer_gather,
                   .attributes = WITH(OFFSET_DIMS) | WITH(COLLAPSED_SLICE_DIMS) |
                                 WITH(START_INDEX_MAP) | WITH(OPERAND_BATCHING_DIMS) |
                                 WITH(INDICES_BATCHING_DIMS) | WITH(INDEX_VECTOR_DIM) |
                                 WITH(SLICE_SIZES),
                   .required = WITH(SLICE_SIZES)},
    [OP_DYNAMIC_SLICE] = {"dynamic-slice", "stablehlo.dynamic_slice", ANY_OPERAND_COUNT,
                          infer_dynamic_slice, NEEDS(WITH(DYNAMIC_SLICE_SIZES))},
    [OP_DYNAMIC_UPDATE_SLICE] = {"dynamic-update-slice", "stablehlo.dynamic_update_slice",
                                 ANY_OPERAND_COUNT, .infer = infer_dynamic_update_slice},

    [OP_EINSUM] = {"einsum", NULL, ANY_OPERAND_COUNT,
                   .attributes = WITH(EQUATION) | WITH(PRECISION) | WITH(ALGORITHM),
                   .required = WITH(EQUATION)},
    [OP_ARGMAX] = {"argmax", NULL, 1, infer_argmax, NEEDS(WITH(DIMENSIONS))},
    [OP_ARGMIN] = {"argmin", NULL, 1, infer_argmax, NEEDS(WITH(DIMENSIONS))},
    [OP_BITCAST] = {"bitcast", NULL, .operand_count = 1},
    [OP_GET_DIMENSION_SIZE] = {"get-dimension-size", "stablehlo.get_dimension_size", 1,
                               NEEDS(WITH(DIMENSIONS))},
    [OP_SET_DIMENSION_SIZE] = {"set-dimension-size", "stablehlo.set_dimension_size", 2,
                               NEEDS(WITH(DIMENSIONS))},
    [OP_DYNAMIC_RESHAPE] = {"dynamic-reshape", "stablehlo.dynamic_reshape",
                            .operand_count = ANY_OPERAND_COUNT},
    [OP_DYNAMIC_BROADCAST] = {"dynamic-broadcast", "stablehlo.dynamic_broadcast_in_dim", 2,
                              .attributes = WITH(DIMENSIONS)},
    [OP_DYNAMIC_IOTA] = {"dynamic-iota", "stablehlo.dynamic_iota", 1, NEEDS(WITH(IOTA_DIMENSION))},

    [OP_CONVERT] = {"convert", "stablehlo.convert", 1, infer_convert, .kinds = ALL},
    [OP_BITCAST_CONVERT] = {"bitcast-convert", "stablehlo.bitcast_convert", 1,
                            infer_bitcast_convert, .kinds = NUMBERS},
    [OP_REDUCE_PRECISION] = {"reduce-precision", "stablehlo.reduce_precision", 1,
                             infer_reduce_precision, FLOATS,
                             NEEDS(WITH(EXPONENT_BITS) | WITH(MANTISSA_BITS))},
    [OP_NEGATE] = {"negate", "stablehlo.negate", 1, infer_same, .kinds = NUMBERS},
    [OP_ABS] = {"abs", "stablehlo.abs", 1, infer_real_part, .kinds = NUMBERS},
    [OP_SIGN] = {"sign", "stablehlo.sign", 1, infer_same, .kinds = NUMBERS},
    [OP_SQUARE] = {"square", "chlo.square", 1, infer_same, .kinds = NUMBERS},
    [OP_FLOOR] = {"floor", "stablehlo.floor", 1, infer_same, .kinds = FLOATS},
    [OP_CEIL] = {"ceil", "stablehlo.ceil", 1, infer_same, .kinds = FLOATS},
    [OP_ROUND_AWAY] = {"round-nearest-afz", "stablehlo.round_nearest_afz", 1, infer_same,
                       .kinds = FLOATS},
    [OP_ROUND_EVEN] = {"round-nearest-even", "stablehlo.round_nearest_even", 1, infer_same,
                       .kinds = FLOATS},
    [OP_SQRT] = {"sqrt", "stablehlo.sqrt", 1, infer_same, INEXACT, .costly = true},
    [OP_RSQRT] = {"rsqrt", "stablehlo.rsqrt", 1, infer_same, INEXACT, .costly = true},
    [OP_CBRT] = {"cbrt", "stablehlo.cbrt", 1, infer_same, INEXACT, .costly = true},
    [OP_EXP] = {"exponential", "stablehlo.exponential", 1, infer_same, INEXACT, .costly = true},
    [OP_EXPM1] = {"exponential-minus-one", "stablehlo.exponential_minus_one", 1, infer_same,
                  INEXACT, .costly = true},
    [OP_LOG] = {"log", "stablehlo.log", 1, infer_same, INEXACT, .costly = true},
    [OP_LOG1P] = {"log-plus-one", "stablehlo.log_plus_one", 1, infer_same, INEXACT, .costly = true},
    [OP_LOGISTIC] = {"logistic", "stablehlo.logistic", 1, infer_same, INEXACT, .costly = true},
    [OP_SIN] = {"sine", "stablehlo.sine", 1, infer_same, INEXACT, .costly = true},
    [OP_COS] = {"cosine", "stablehlo.cosine", 1, infer_same, INEXACT, .costly = true},
    [OP_TAN] = {"tan", "stablehlo.tan", 1, infer_same, INEXACT, .costly = true},
    [OP_ASIN] = {"asin", "chlo.asin", 1, infer_same, INEXACT, .costly = true},
    [OP_ACOS] = {"acos", "chlo.acos", 1, infer_same, INEXACT, .costly = true},
    [OP_ATAN] = {"atan", "chlo.atan", 1, infer_same, INEXACT, .costly = true},
    [OP_SINH] = {"sinh", "chlo.sinh", 1, infer_same, INEXACT, .costly = true},
    [OP_COSH] = {"cosh", "chlo.cosh", 1, infer_same, INEXACT, .costly = true},
    [OP_TANH] = {"tanh", "stablehlo.tanh", 1, infer_same, INEXACT, .costly = true},
    [OP_ASINH] = {"asinh", "chlo.asinh", 1, infer_same, INEXACT, .costly = true},
    [OP_ACOSH] = {"acosh", "chlo.acosh", 1, infer_same, INEXACT, .costly = true},
    [OP_ATANH] = {"atanh", "chlo.atanh", 1, infer_same, INEXACT, .costly = true},
    [OP_ERF] = {"erf", "chlo.erf", 1, infer_same, FLOATS, .costly = true},
    [OP_ERFC] = {"erfc", "chlo.erfc", 1, infer_same, FLOATS, .costly = true},
    [OP_ERF_INV] = {"erf-inv", "chlo.erf_inv", 1, infer_same, FLOATS, .costly = true},
    [OP_LGAMMA] = {"lgamma", "chlo.lgamma", 1, infer_same, FLOATS, .costly = true},
    [OP_DIGAMMA] = {"digamma", "chlo.digamma", 1, infer_same, FLOATS, .costly = true},
    [OP_BESSEL_I1E] = {"bessel-i1e", "chlo.bessel_i1e", 1, infer_same, FLOATS, .costly = true},
    [OP_IS_FINITE] = {"is-finite", "stablehlo.is_finite", 1, infer_predicate, .kinds = FLOATS},
    [OP_NOT] = {"not", "stablehlo.not", 1, infer_same, .kinds = BITS},
    [OP_POPCNT] = {"popcnt", "stablehlo.popcnt", 1, infer_same, .kinds = INTEGERS},
    [OP_CLZ] = {"count-leading-zeros", "stablehlo.count_leading_zeros", 1, infer_same,
                .kinds = INTEGERS},
    [OP_REAL] = {"real", "stablehlo.real", 1, infer_real_part, .kinds = INEXACT},
    [OP_IMAG] = {"imag", "stablehlo.imag", 1, infer_real_part, .kinds = INEXACT},
    [OP_CONJ] = {"conj", "chlo.conj", 1, infer_same, .kinds = INEXACT},
    [OP_ADD] = {"add", "stablehlo.add", 2, infer_same, .kinds = ALL},
    [OP_SUBTRACT] = {"subtract", "stablehlo.subtract", 2, infer_same, .kinds = NUMBERS},
    [OP_MULTIPLY] = {"multiply", "stablehlo.multiply", 2, infer_same, .kinds = ALL},
    [OP_MULHI] = {"mulhi", "chlo.mulhi", 2, infer_same, .kinds = INTEGERS},
    [OP_DIVIDE] = {"divide", "stablehlo.divide", 2, infer_same, NUMBERS, .costly = true},
    [OP_REMAINDER] = {"remainder", "stablehlo.remainder", 2, infer_same, INTEGERS | FLOATS,
                      .costly = true},
    [OP_POWER] = {"power", "stablehlo.power", 2, infer_same, NUMBERS, .costly = true},
    [OP_MAXIMUM] = {"maximum", "stablehlo.maximum", 2, infer_same, .kinds = ALL},
    [OP_MINIMUM] = {"minimum", "stablehlo.minimum", 2, infer_same, .kinds = ALL},
    [OP_ATAN2] = {"atan2", "stablehlo.atan2", 2, infer_same, INEXACT, .costly = true},
    [OP_POLYGAMMA] = {"polygamma", "chlo.polygamma", 2, infer_same, FLOATS, .costly = true},
    [OP_ZETA] = {"zeta", "chlo.zeta", 2, infer_same, FLOATS, .costly = true},
    [OP_NEXT_AFTER] = {"next-after", "chlo.next_after", 2, infer_same, FLOATS, .costly = true},
    [OP_AND] = {"and", "stablehlo.and", 2, infer_same, .kinds = BITS},
    [OP_OR] = {"or", "stablehlo.or", 2, infer_same, .kinds = BITS},
    [OP_XOR] = {"xor", "stablehlo.xor", 2, infer_same, .kinds = BITS},
    [OP_SHIFT_LEFT] = {"shift-left", "stablehlo.shift_left", 2, infer_same, .kinds = INTEGERS},
    [OP_SHIFT_RIGHT_ARITHMETIC] = {"shift-right-arithmetic", "stablehlo.shift_right_arithmetic", 2,
                                   infer_same, .kinds = INTEGERS},
    [OP_SHIFT_RIGHT_LOGICAL] = {"shift-right-logical", "stablehlo.shift_right_logical", 2,
                                infer_same, .kinds = INTEGERS},
    [OP_COMPLEX] = {"complex", "stablehlo.complex", 2, infer_complex, .kinds = FLOATS},
    [OP_COMPARE] = {"compare", "stablehlo.compare", 2, infer_compare, ALL,
                    .attributes = WITH(DIRECTION) | WITH(COMPARISON), .required = WITH(DIRECTION)},
    [OP_SELECT] = {"select", "stablehlo.select", 3, infer_select, .kinds = ALL},
    [OP_CLAMP] = {"clamp", "stablehlo.clamp", 3, infer_clamp, .kinds = ALL},

    [OP_SCATTER] = {"scatter", "stablehlo.scatter", 3, infer_scatter,
                    .attributes = WITH(UPDATE_WINDOW_DIMS) | WITH(INSERTED_WINDOW_DIMS) |
                                  WITH(SCATTER_INDEX_MAP) | WITH(INPUT_BATCHING_DIMS) |
                                  WITH(SCATTER_BATCHING_DIMS) | WITH(INDEX_VECTOR_DIM) |
                                  WITH(UNIQUE_INDICES) | WITH(COMBINER)},
    [OP_CUMULATIVE] = {"cumulative", NULL, 1, infer_cumulative,
                       NEEDS(WITH(DIMENSIONS) | WITH(REDUCER))},
    [OP_ARGSORT] = {"argsort", NULL, 1, infer_argsort, SORTED},
    [OP_SORT] = {"sort", "stablehlo.sort", ANY_OPERAND_COUNT, SORTED},

    [OP_LOOP_CARRY] = {"loop-carry", NULL, 1, .infer = infer_copy},
    [OP_LOOP] = {"loop", NULL, ANY_OPERAND_COUNT, .infer = infer_loop},
    [OP_LOOP_RESULT] = {"loop-result", NULL, 2, .infer = infer_loop_result},
    [OP_CASE] = {"case", NULL, ANY_OPERAND_COUNT, .infer = infer_case},
};

bool op_find(const char *name, enum op *op) {
    for (int i = 0; i < OP_COUNT; i++) {
        if (strcmp(op_table[i].name, name) == 0) {
            *op = (enum op)i;
            return true;
        }
    }
    return false;
}

enum op reducer_op(enum reducer reducer) {
    static const enum op ops[] = {
        [REDUCER_ADD] = OP_ADD,         [REDUCER_MULTIPLY] = OP_MULTIPLY,
        [REDUCER_MAXIMUM] = OP_MAXIMUM, [REDUCER_MINIMUM] = OP_MINIMUM,
        [REDUCER_AND] = OP_AND,         [REDUCER_OR] = OP_OR,
        [REDUCER_XOR] = OP_XOR,
    };
    return ops[reducer];
}

struct scalar reduction_identity(enum op op, dotrt_type type) {
    uint64_t lowest = type_kind(type) == KIND_SIGNED ? UINT64_MAX << (type_bits(type) - 1) : 0;
    long double imag = type_kind(type) == KIND_COMPLEX ? INFINITY : 0;
    struct scalar identity = {0};

    if (op == OP_MULTIPLY)
        identity = (struct scalar){.integer = 1, .real = 1};
    else if (op == OP_MAXIMUM)
        identity = (struct scalar){lowest, -INFINITY, -imag};
    else if (op == OP_MINIMUM || op == OP_AND)
        identity = (struct scalar){op == OP_AND ? UINT64_MAX : ~lowest, INFINITY, imag};

    if (type_is_exact(type))
        return (struct scalar){.integer = integer_wrap(type, identity.integer)};
    return (struct scalar){.real = identity.real, .imag = identity.imag};
}
