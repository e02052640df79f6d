/* The expand-dots pass: rewrites each dot that a GEMM cannot compute directly. */
#include "ir/passes/passes.h"

#include "ir/passes/expand_dots.h"
#include "ir/rules/dot.h"

static bool is_dot(enum op op) {
    return op == OP_DOT || op == OP_RAGGED_DOT;
}

/* Orders the kinds as pred, integers, floats and complex numbers. Signedness does not count. */
static int rank_of_kind(dotrt_type type) {
    return type_kind(type) == KIND_SIGNED ? KIND_UNSIGNED : (int)type_kind(type);
}

/* Returns the type to which an operand is converted before the multiplication. */
static dotrt_type multiplied_as(dotrt_type operand, dotrt_type result, enum algorithm algorithm) {
    if (rank_of_kind(operand) > rank_of_kind(result))
        return type_kind(result) == KIND_FLOAT ? type_of_parts(operand) : result;
    if (type_kind(operand) != KIND_FLOAT || type_bits(operand) < 16)
        return operand;
    return dot_rounded_type(operand, algorithm);
}

/* Returns the type that a dot writes, before the conversion to its declared type. A 4-bit integer
 * is computed in s8, which wraps to the same 4 bits. A dot that is ragged along one of several
 * contracting dimensions is summed in pieces, which must not be rounded one by one. */
static dotrt_type accumulated_as(const dotrt_program *program, const int *operands,
                                 dotrt_type result, const struct attributes *dot) {
    bool in_pieces = dot->lhs_ragged_dims.count > 0 && dot->lhs_contracting_dims.count > 1 &&
                     ragged_mode(dot) == RAGGED_CONTRACTING;

    if (type_bits(result) == 4 && type_is_exact(result))
        return DOTRT_S8;
    if (!in_pieces && result != DOTRT_F4E2M1FN)
        return result;
    return dot_accumulator(program_shape(program, operands[0])->type,
                           program_shape(program, operands[1])->type, result, dot->algorithm);
}

/* Splitting pays only on tensor cores. Elsewhere plain f32 is faster, and no less accurate. */
static bool should_split(const struct rewrite *rewrite, const struct instruction *dot) {
    return rewrite->tensor_cores && (!rewrite->kernel_splits || dot->op == OP_RAGGED_DOT) &&
           can_split(program_shape(rewrite->from, dot->operands[0]), &dot->attributes) &&
           dot->shape.type == DOTRT_F32 &&
           program_shape(rewrite->from, dot->operands[0])->type == DOTRT_F32 &&
           program_shape(rewrite->from, dot->operands[1])->type == DOTRT_F32;
}

/* A scaling or an outer product sums nothing, or a single term. On a GPU it runs as a multiply,
 * which fuses with its neighbours, since cuBLASLt runs a k of 1 far below the speed of memory. The
 * CPU's GEMM is faster than its elementwise interpreter. */
static bool is_multiply(const struct rewrite *rewrite, const struct instruction *dot) {
    struct int_list contracted = dot->attributes.lhs_contracting_dims;
    struct sym_dims lhs = program_dims(rewrite->from, dot->operands[0]);
    bool is_pinned = rewrite->options->solver || dot->attributes.pinned_algorithm > 0;

    for (int i = 0; i < contracted.count; i++) {
        if (is_pinned || !sym_is(lhs.at[contracted.items[i]], 1))
            return false;
    }
    return rewrite->tensor_cores && !rewrite->from->is_as_written && dot->op == OP_DOT;
}

static bool needs_expanding(const struct rewrite *rewrite, const struct instruction *instruction) {
    if (!is_dot(instruction->op))
        return instruction->op == OP_SCALED_DOT &&
               !(rewrite->keeps_mxfp8 && is_mxfp8_dot(rewrite->from, instruction));
    if (is_multiply(rewrite, instruction))
        return true;

    for (int i = 0; i < 2; i++) {
        dotrt_type type = program_shape(rewrite->from, instruction->operands[i])->type;
        if (multiplied_as(type, instruction->shape.type, instruction->attributes.algorithm) != type)
            return true;
    }
    return accumulated_as(rewrite->from, instruction->operands, instruction->shape.type,
                          &instruction->attributes) != instruction->shape.type ||
           should_split(rewrite, instruction);
}

int emit_dot_operand(struct emitter *emitter, const struct request *dot, int side) {
    dotrt_type type = program_shape(emitter->program, dot->operands[side])->type;
    return emit_convert(emitter, dot->operands[side],
                        multiplied_as(type, dot->shape->type, dot->attributes.algorithm));
}

static int emit_converted_dot(struct emitter *emitter, struct request dot) {
    int operands[] = {0, 0, dot.operands[dot.operand_count - 1]};
    for (int side = 0; side < 2; side++)
        operands[side] = emit_dot_operand(emitter, &dot, side);

    dotrt_shape accumulator = *dot.shape;
    accumulator.type =
        accumulated_as(emitter->program, operands, accumulator.type, &dot.attributes);
    dot.operands = operands;
    if (accumulator.type == dot.shape->type)
        return emit(emitter, dot);

    int sum = emit(emitter, (struct request){dot.op, NULL, operands, dot.operand_count,
                                             &accumulator, dot.attributes});
    return emit(emitter, (struct request){OP_CONVERT, dot.name, &sum, 1, .shape = dot.shape});
}

/* Broadcasts an operand to the result, whose dimensions are the batch, the lhs's and the rhs's. */
static int emit_factor(struct emitter *emitter, const struct request *dot, int side, int operand,
                       const struct sym_dims *result) {
    const struct attributes *numbers = &dot->attributes;
    struct int_list batch = side ? numbers->rhs_batch_dims : numbers->lhs_batch_dims;
    struct int_list contracted =
        side ? numbers->rhs_contracting_dims : numbers->lhs_contracting_dims;
    struct sym_dims own = program_dims(emitter->program, operand), kept = {0};
    int next_free = side ? result->rank - (own.rank - batch.count - contracted.count) : batch.count;
    int64_t places[MAX_RANK];

    for (int d = 0; d < own.rank; d++) {
        if (int_list_find(contracted, d) >= 0)
            continue;

        places[kept.rank] = int_list_find(batch, d) >= 0 ? int_list_find(batch, d) : next_free++;
        kept.at[kept.rank++] = own.at[d];
    }

    operand = contracted.count > 0 ? emit_reshape_dims(emitter, operand, &kept) : operand;
    return emit_broadcast(emitter, operand, result, places);
}

static int emit_multiply(struct emitter *emitter, const struct request *dot, struct sym_dims dims) {
    int lhs = emit_dot_operand(emitter, dot, 0);
    int rhs = emit_dot_operand(emitter, dot, 1);
    dotrt_type accumulator = dot_accumulator(program_shape(emitter->program, lhs)->type,
                                             program_shape(emitter->program, rhs)->type,
                                             dot->shape->type, dot->attributes.algorithm);

    lhs = emit_factor(emitter, dot, 0, emit_convert(emitter, lhs, accumulator), &dims);
    rhs = emit_factor(emitter, dot, 1, emit_convert(emitter, rhs, accumulator), &dims);
    int product = emit_binary(emitter, OP_MULTIPLY, lhs, rhs);
    return emit(emitter, (struct request){OP_CONVERT, dot->name, &product, 1, .shape = dot->shape});
}

static int expand(struct rewrite *rewrite, int value) {
    const struct instruction *instruction = program_at(rewrite->from, value);
    struct request request = rewrite_request(rewrite, value);

    if (!needs_expanding(rewrite, instruction))
        return emit(&rewrite->to, request);

    rewrite->to.name = instruction->name;
    if (instruction->op == OP_SCALED_DOT)
        return emit_scaled_dot(rewrite, &request);
    if (is_multiply(rewrite, instruction))
        return emit_multiply(&rewrite->to, &request, program_dims(rewrite->from, value));
    if (should_split(rewrite, instruction))
        return emit_split_dot(&rewrite->to, &request, true);
    return emit_converted_dot(&rewrite->to, request);
}

dotrt_error *expand_dots(struct rewrite *rewrite) {
    int count = rewrite->from->instructions.count;
    int first = 0;

    while (first < count && !needs_expanding(rewrite, program_at(rewrite->from, first)))
        first++;
    if (first == count)
        return NULL;

    TRY(rewrite_begin(rewrite));
    for (int value = 0; value < count && !rewrite->to.error; value++)
        rewrite_replace(rewrite, value, expand(rewrite, value));
    return rewrite_finish(rewrite);
}
