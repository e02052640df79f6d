/* An f32 operand is the sum of two or three narrow parts, so an f32 dot is a sum of narrow dots
 * that tensor cores can run. The algorithm says how many of the small cross terms to keep. */
#include "ir/passes/expand_dots.h"

#include <math.h>

enum {
    MAX_PARTS = 3,
    BF16_MANTISSA_BITS = 7,
    TF32_MANTISSA_BITS = 10,
};

struct split {
    int parts;
    int highest_order; /* keeps the product of parts i and j if i + j is at most this */
    int mantissa_bits;
};

struct parts {
    int finite[MAX_PARTS]; /* zero where the operand is infinite or NaN */
    int leading;           /* the first part, with the infinities and NaNs put back */
};

static struct split split_of(enum algorithm algorithm) {
    switch (algorithm) {
    case ALGORITHM_BF16_X3:
        return (struct split){2, 1, BF16_MANTISSA_BITS};
    case ALGORITHM_BF16_X6:
        return (struct split){3, 2, BF16_MANTISSA_BITS};
    case ALGORITHM_BF16_X9:
        return (struct split){3, 4, BF16_MANTISSA_BITS};
    case ALGORITHM_TF32_X3:
        return (struct split){2, 1, TF32_MANTISSA_BITS};
    default:
        return (struct split){0};
    }
}

bool is_split_algorithm(enum algorithm algorithm) {
    return split_of(algorithm).parts > 0;
}

/* Rounds to the part's precision, but never up to infinity. */
static int round_to_part(struct emitter *emitter, int value, struct split split) {
    const dotrt_shape *shape = program_shape(emitter->program, value);
    double largest = ldexp(2 - ldexp(1, -split.mantissa_bits), 127);

    int operands[] = {emit_splat(emitter, shape, -largest), value,
                      emit_splat(emitter, shape, largest)};
    int clamped =
        emit(emitter, (struct request){OP_CLAMP, .operands = operands, .operand_count = 3});

    return emit(
        emitter,
        (struct request){OP_REDUCE_PRECISION, .operands = &clamped, .operand_count = 1,
                         .attributes = {.exponent_bits = 8, .mantissa_bits = split.mantissa_bits}});
}

/* Only the leading parts carry infinities: times a lower part that is zero, they would give NaN. */
static struct parts split_operand(struct emitter *emitter, int operand, struct split split) {
    dotrt_type type = split.mantissa_bits == BF16_MANTISSA_BITS ? DOTRT_BF16 : DOTRT_F32;
    int zero = emit_splat(emitter, program_shape(emitter->program, operand), 0);
    int is_finite = emit_unary(emitter, OP_IS_FINITE, operand);
    int rest = emit_select(emitter, is_finite, operand, zero);
    struct parts parts = {0};

    for (int i = 0; i < split.parts; i++) {
        int part = round_to_part(emitter, rest, split);
        parts.finite[i] = emit_convert(emitter, part, type);

        if (i == 0)
            parts.leading =
                emit_convert(emitter, emit_select(emitter, is_finite, part, operand), type);
        if (i + 1 < split.parts)
            rest = emit_binary(emitter, OP_SUBTRACT, rest, part);
    }
    return parts;
}

int emit_split_dot(struct emitter *emitter, const struct request *dot) {
    struct split split = split_of(dot->attributes.algorithm);
    struct parts lhs = split_operand(emitter, dot->operands[0], split);
    struct parts rhs = split_operand(emitter, dot->operands[1], split);

    int operands[] = {0, 0, dot->operands[dot->operand_count - 1]};
    struct request term = *dot;
    term.name = NULL;
    term.operands = operands;
    term.attributes.algorithm =
        split.mantissa_bits == TF32_MANTISSA_BITS ? ALGORITHM_TF32 : ALGORITHM_UNSET;

    /* The smallest terms first, so that the large ones do not swallow them one by one. */
    int sum = -1;
    for (int order = split.highest_order; order > 0; order--) {
        for (int i = 0; i < split.parts; i++) {
            if (order - i < 0 || order - i >= split.parts)
                continue;

            operands[0] = lhs.finite[i];
            operands[1] = rhs.finite[order - i];
            int product = emit(emitter, term);
            sum = sum < 0 ? product : emit_binary(emitter, OP_ADD, product, sum);
        }
    }

    operands[0] = lhs.leading;
    operands[1] = rhs.leading;
    int addends[] = {emit(emitter, term), sum};
    return emit(emitter, (struct request){OP_ADD, dot->name, addends, 2, .shape = dot->shape});
}
