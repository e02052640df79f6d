/* Expands one of XLA's cuBLAS calls into instructions that compute D = d_scale * activation(alpha *
 * a_scale * b_scale * A B + beta * C + bias). */
#include "ir/formats/import/xla_gemm.h"

#include "ir/expand/epilogue.h"
#include "ir/rules/dot.h"

/* The values of the optional operands, or -1 for an operand that the call lacks. */
struct gemm_operands {
    int addend, scales[2], bias, result_scale;
};

struct gemm_expansion {
    struct epilogue_writer writer;
    const struct xla_call *call;
    dotrt_shape shapes[MAX_GEMM_RESULTS];
    int result_count;
};

static dotrt_error *find_shapes(struct gemm_expansion *expansion) {
    const struct value_type *type = expansion->call->type;
    int outputs = xla_gemm_outputs(expansion->call->gemm);
    if (!type)
        return INVALID("a call of cuBLAS needs a shape");

    expansion->result_count = type->shape ? 1 : type->elements.count;
    if (expansion->result_count < outputs || expansion->result_count > outputs + 1)
        return INVALID("it has %d results, but its backend_config makes %d and a workspace",
                       expansion->result_count, outputs);

    for (int i = 0; i < expansion->result_count; i++) {
        const struct value_type *own = type->shape ? type : type->elements.items[i];
        if (!own->shape || own->dynamic)
            return UNSUPPORTED("result %d is not an array of a fixed size", i);
        expansion->shapes[i] = *own->shape;
    }
    return NULL;
}

/* Older modules have scales for C and D before the bias. Newer modules have only D's scale, after
 * the bias. */
static dotrt_error *sort_operands(const struct gemm_expansion *expansion,
                                  struct gemm_operands *sorted) {
    const struct xla_call *call = expansion->call;
    const struct xla_gemm *gemm = call->gemm;
    bool scales_result = gemm->is_fp8 && type_is_fp8(expansion->shapes[0].type);
    int least = 2 + (gemm->beta != 0) + 2 * gemm->is_fp8 + gemm->has_bias;
    bool is_older = gemm->is_fp8 && call->operand_count == least + 2;

    if (!is_older && call->operand_count != least + scales_result)
        return INVALID("it has %d operands, but its backend_config needs %d", call->operand_count,
                       least + scales_result);

    const int *next = call->operands + 2;
    sorted->addend = gemm->beta != 0 ? *next++ : -1;
    for (int side = 0; side < 2; side++)
        sorted->scales[side] = gemm->is_fp8 ? *next++ : -1;

    sorted->bias = gemm->has_bias ? next[is_older ? 2 : 0] : -1;
    sorted->result_scale = scales_result ? next[is_older ? 1 : gemm->has_bias] : -1;
    return NULL;
}

/* On a GPU, XLA uses TF32 unless the precision is the highest, and fp8's fast accumulation at the
 * default precision. */
static struct attributes dot_of(const struct gemm_expansion *expansion) {
    const struct xla_call *call = expansion->call;
    struct attributes dot = call->gemm->dot;
    if (!call->as_written)
        return dot;

    dotrt_type type = program_shape(expansion->writer.to.program, call->operands[0])->type;
    if (dot.algorithm == ALGORITHM_UNSET && type == DOTRT_F32 && dot.precision != PRECISION_HIGHEST)
        dot.algorithm = ALGORITHM_TF32;
    if (dot.algorithm == ALGORITHM_UNSET && type_is_fp8(type) && dot.precision == PRECISION_DEFAULT)
        dot.algorithm = ALGORITHM_F8_F32_FAST;

    if (call->gemm->algorithm_index >= 0 && call->gemm->algorithm_index < MAX_PINNED_ALGORITHM)
        dot.pinned_algorithm = call->gemm->algorithm_index + 1;
    return dot;
}

static int emit_scaled(struct gemm_expansion *expansion, int value, int scale) {
    struct epilogue_writer *writer = &expansion->writer;
    if (scale < 0 || value < 0)
        return value;

    scale = emit_broadcast_operand(writer, emit_reshape(&writer->to, scale, 0, NULL));
    return emit_binary(&writer->to, OP_MULTIPLY, value, scale);
}

/* A bias spans as many of the result's most minor dimensions as its elements cover. */
static int emit_bias(struct gemm_expansion *expansion, int bias) {
    struct emitter *to = &expansion->writer.to;
    const dotrt_shape *result = &expansion->shapes[0];
    int64_t elements = shape_elements(program_shape(to->program, bias));
    int64_t places[MAX_RANK], dims[MAX_RANK];
    int count = 0;

    for (int d = 0; d < result->rank; d++) {
        if (result->dims[d] < 2 || result->strides[d] >= elements)
            continue;

        int place = count++;
        for (; place > 0 && result->strides[places[place - 1]] < result->strides[d]; place--)
            places[place] = places[place - 1];
        places[place] = d;
    }
    for (int i = 0; i < count; i++)
        dims[i] = result->dims[places[i]];

    bias =
        emit_convert(to, emit_reshape(to, bias, count, dims), expansion->writer.accumulator.type);
    return emit(to, (struct request){OP_BROADCAST, NULL, &bias, 1, &expansion->writer.accumulator,
                                     .attributes.dimensions = {places, count}});
}

static int emit_amax(struct gemm_expansion *expansion, int value, const dotrt_shape *shape) {
    struct emitter *to = &expansion->writer.to;
    int64_t all[MAX_RANK];
    for (int d = 0; d < expansion->writer.accumulator.rank; d++)
        all[d] = d;

    int operands[] = {emit_unary(to, OP_ABS, value),
                      emit_splat(to, &(dotrt_shape){expansion->writer.accumulator.type}, 0)};
    int largest =
        emit(to, (struct request){OP_REDUCE, NULL, operands, 2,
                                  .attributes = {{all, expansion->writer.accumulator.rank},
                                                 .reducer = REDUCER_MAXIMUM}});
    return emit_reshape(to, emit_convert(to, largest, shape->type), shape->rank, shape->dims);
}

static int emit_saturated(struct gemm_expansion *expansion, int value, dotrt_type type) {
    struct emitter *to = &expansion->writer.to;
    int operands[] = {emit_splat(to, &expansion->writer.accumulator, -type_largest(type)), value,
                      emit_splat(to, &expansion->writer.accumulator, type_largest(type))};
    return emit(to, (struct request){OP_CLAMP, NULL, operands, .operand_count = 3});
}

static int emit_total(struct gemm_expansion *expansion, const struct gemm_operands *operands) {
    struct epilogue_writer *writer = &expansion->writer;
    const struct xla_call *call = expansion->call;

    int sum = emit(&writer->to, (struct request){OP_DOT, NULL, call->operands, 2,
                                                 &writer->accumulator, dot_of(expansion)});
    sum = emit_times(writer, sum, call->gemm->alpha);
    for (int side = 0; side < 2; side++)
        sum = emit_scaled(expansion, sum, operands->scales[side]);

    if (operands->addend >= 0) {
        int addend = emit_convert(&writer->to, operands->addend, writer->accumulator.type);
        sum = emit_added(writer, emit_times(writer, addend, (dotrt_scalar){call->gemm->beta}), sum);
    }
    if (operands->bias >= 0)
        sum = emit_added(writer, sum, emit_bias(expansion, operands->bias));
    return sum >= 0 ? sum : emit_splat(&writer->to, &writer->accumulator, 0);
}

static void emit_results(struct gemm_expansion *expansion, const struct gemm_operands *operands,
                         int *results) {
    struct emitter *to = &expansion->writer.to;
    const struct xla_gemm *gemm = expansion->call->gemm;
    const dotrt_shape *shapes = expansion->shapes;
    int sum = emit_total(expansion, operands), count = 1;

    int value = gemm->is_silu ? emit_binary(to, OP_MULTIPLY, sum, emit_unary(to, OP_LOGISTIC, sum))
                              : emit_activation(&expansion->writer, gemm->activation, sum);
    if (gemm->has_auxiliary)
        results[count++] = emit_convert(to, sum, shapes[1].type);
    if (gemm->has_amax)
        results[count] = emit_amax(expansion, value, &shapes[count]);

    if (operands->result_scale >= 0)
        value = emit_saturated(expansion, emit_scaled(expansion, value, operands->result_scale),
                               shapes[0].type);

    enum op last = shapes[0].type == expansion->writer.accumulator.type ? OP_COPY : OP_CONVERT;
    results[0] =
        emit(to, (struct request){last, expansion->call->name, &value, 1, .shape = &shapes[0]});
}

dotrt_error *xla_gemm_expand(dotrt_program *program, const struct xla_call *call,
                             int results[MAX_GEMM_RESULTS]) {
    struct gemm_expansion expansion = {{{program, call->name ? call->name : "gemm"}}, call};
    struct epilogue_writer *writer = &expansion.writer;
    struct gemm_operands operands = {0};
    TRY(find_shapes(&expansion));
    TRY(sort_operands(&expansion, &operands));

    writer->accumulator =
        call->as_written ? expansion.shapes[0] : shape_row_major(&expansion.shapes[0]);
    writer->accumulator.type = dot_accumulator(program_shape(program, call->operands[0])->type,
                                               program_shape(program, call->operands[1])->type,
                                               writer->accumulator.type, call->gemm->dot.algorithm);
    TRY(verify_factor(&call->gemm->alpha, "alpha", writer->accumulator.type));
    TRY(verify_factor(&(dotrt_scalar){call->gemm->beta}, "beta", writer->accumulator.type));

    emit_results(&expansion, &operands, results);
    if (expansion.result_count > xla_gemm_outputs(call->gemm))
        results[expansion.result_count - 1] =
            emit_splat(&writer->to, &expansion.shapes[expansion.result_count - 1], 0);
    return writer->to.error;
}
