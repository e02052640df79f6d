/* Emits the instructions of a GEMM epilogue: alpha, beta, bias and activation. */
#include "ir/expand/epilogue.h"

#include <math.h>

dotrt_error *verify_factor(const dotrt_scalar *factor, const char *name, dotrt_type type) {
    if (!factor)
        return NULL;

    if (factor->imag != 0 && type_kind(type) != KIND_COMPLEX)
        return INVALID("%s is complex, but the accumulator is %s", name, type_name(type));
    if (type_is_exact(type) &&
        !(factor->real == trunc(factor->real) && fabs(factor->real) < 0x1p63))
        return INVALID("%s is %g, but the accumulator is %s", name, factor->real, type_name(type));
    return NULL;
}

int emit_broadcast_operand(struct epilogue_writer *writer, int value) {
    int rank = program_shape(writer->to.program, value)->rank;
    int64_t places[MAX_RANK];
    for (int d = 0; d < rank; d++)
        places[d] = writer->accumulator.rank - rank + d;

    value = emit_convert(&writer->to, value, writer->accumulator.type);
    return emit(&writer->to, (struct request){OP_BROADCAST, NULL, &value, 1, &writer->accumulator,
                                              .attributes.dimensions = {places, rank}});
}

static int emit_factor(struct epilogue_writer *writer, dotrt_scalar factor) {
    dotrt_type type = writer->accumulator.type;
    void *literal = arena_allocate(&writer->to.program->arena, 1, type_bytes(type));
    struct scalar value = {(uint64_t)(type_is_exact(type) ? (int64_t)factor.real : 0), factor.real,
                           factor.imag};

    element_store(type, literal, 0, value);
    return emit(&writer->to, (struct request){OP_CONSTANT, .shape = &writer->accumulator,
                                              .attributes = {.literal = literal, .splat = true}});
}

int emit_times(struct epilogue_writer *writer, int term, dotrt_scalar factor) {
    if (factor.real == 1 && factor.imag == 0)
        return term;
    if (factor.real == 0 && factor.imag == 0)
        return -1;
    return emit_binary(&writer->to, OP_MULTIPLY, term, emit_factor(writer, factor));
}

int emit_unless_zero(struct epilogue_writer *writer, int value, int scalar) {
    struct emitter *to = &writer->to;
    int broadcast = emit_broadcast_operand(writer, scalar),
        zero = emit_splat(to, &writer->accumulator, 0);
    int is_zero = emit(to, (struct request){OP_COMPARE, NULL, (int[]){broadcast, zero}, 2,
                                            .attributes.direction = DIRECTION_EQ});
    return emit_select(to, is_zero, zero, value);
}

int emit_factored(struct epilogue_writer *writer, int term, const dotrt_scalar *factor,
                  int parameter) {
    if (parameter < 0)
        return factor ? emit_times(writer, term, *factor) : term;

    int scaled =
        emit_binary(&writer->to, OP_MULTIPLY, emit_broadcast_operand(writer, parameter), term);
    return emit_unless_zero(writer, scaled, parameter);
}

int emit_added(struct epilogue_writer *writer, int sum, int term) {
    return sum < 0 ? term : term < 0 ? sum : emit_binary(&writer->to, OP_ADD, sum, term);
}

/* x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))), in the order that JAX writes it. */
static int emit_gelu(struct epilogue_writer *writer, int x) {
    struct emitter *to = &writer->to;
    const dotrt_shape *accumulator = &writer->accumulator;

    int cube = emit_binary(to, OP_MULTIPLY, emit_binary(to, OP_MULTIPLY, x, x), x);
    int bend = emit_binary(to, OP_MULTIPLY, emit_splat(to, accumulator, 0.044715), cube);
    int inner = emit_binary(to, OP_ADD, x, bend);

    inner = emit_binary(to, OP_MULTIPLY, emit_splat(to, accumulator, sqrt(M_2_PI)), inner);
    int gate = emit_unary(to, OP_TANH, inner);

    gate = emit_binary(to, OP_ADD, emit_splat(to, accumulator, 1), gate);
    gate = emit_binary(to, OP_MULTIPLY, emit_splat(to, accumulator, 0.5), gate);
    return emit_binary(to, OP_MULTIPLY, x, gate);
}

int emit_activation(struct epilogue_writer *writer, dotrt_activation activation, int x) {
    if (activation == DOTRT_RELU)
        return emit_binary(&writer->to, OP_MAXIMUM, x,
                           emit_splat(&writer->to, &writer->accumulator, 0));
    return activation == DOTRT_GELU ? emit_gelu(writer, x) : x;
}
