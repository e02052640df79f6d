/* Expands a scaled dot, which multiplies each operand by scales that cover blocks of the operand. A
 * scale that is constant along the contracting dimensions moves to the result, so that the operands
 * stay narrow and keep their tensor cores. Any other scale is applied to its operand first. */
#include "ir/passes/expand_dots.h"

#include "ir/rules/dot.h"

enum {
    USES_TO_PAY_FOR_SPLITTING = 512,
    MXFP8_COLUMN_MULTIPLE = 16,
};

/* Returns the rows or the columns that one operand gives an MXFP8 GEMM, or 0 if it does not fit. */
static int64_t mxfp8_lines(const dotrt_program *program, const struct instruction *dot, int side) {
    const dotrt_shape *operand = program_shape(program, dot->operands[side]);
    const dotrt_shape *scale = program_shape(program, dot->operands[2 + side]);
    struct sym_dims dims = program_dims(program, dot->operands[side]);
    struct int_list contracting =
        side ? dot->attributes.rhs_contracting_dims : dot->attributes.lhs_contracting_dims;
    if ((operand->type != DOTRT_F8E4M3FN && operand->type != DOTRT_F8E5M2) ||
        scale->type != DOTRT_F8E8M0FNU || scale->rank != operand->rank || contracting.count != 1)
        return 0;

    for (int d = 0; d < operand->rank; d++) {
        int block = d == contracting.items[0] ? MX_BLOCK : 1;
        if (!sym_is(dims.at[d], scale->dims[d] * block))
            return 0;
    }

    int64_t k = operand->dims[contracting.items[0]];
    int64_t lines = k > 0 ? shape_elements(operand) / k : 0;
    return k <= INT32_MAX && lines <= INT32_MAX ? lines : 0;
}

bool is_mxfp8_dot(const dotrt_program *program, const struct instruction *dot) {
    dotrt_type result = dot->shape.type;
    int64_t rows = mxfp8_lines(program, dot, 0), columns = mxfp8_lines(program, dot, 1);

    return rows > 0 && columns > 0 && columns % MXFP8_COLUMN_MULTIPLE == 0 &&
           dot->attributes.lhs_batch_dims.count == 0 &&
           dot->attributes.algorithm == ALGORITHM_UNSET &&
           (result == DOTRT_F32 || result == DOTRT_BF16 || result == DOTRT_F16) &&
           (program_shape(program, dot->operands[0])->type == DOTRT_F8E4M3FN ||
            program_shape(program, dot->operands[1])->type == DOTRT_F8E4M3FN);
}

/* Repeats each index of one dimension until the dimension has `size`. */
static int repeat_blocks(struct emitter *emitter, int scale, int dimension, symint size) {
    struct sym_dims dims = program_dims(emitter->program, scale);
    if (emitter->error || sym_equal(dims.at[dimension], size) || sym_is(dims.at[dimension], 1))
        return scale;

    /* Merging the dimensions up to `dimension`, and the dimensions after it, keeps the rank low. */
    struct sym_dims merged = {2, {sym(1), sym(1)}};
    for (int d = 0; d < dims.rank; d++)
        merged.at[d > dimension] = sym_multiply(merged.at[d > dimension], dims.at[d]);

    struct sym_dims repeated = {
        3, {merged.at[0], sym_guard_quotient(size, dims.at[dimension]), merged.at[1]}};

    int matrix = emit_reshape_dims(emitter, scale, &merged);
    int blocks = emit_broadcast(emitter, matrix, &repeated, (int64_t[]){0, 2});

    dims.at[dimension] = size;
    return emit_reshape_dims(emitter, blocks, &dims);
}

/* Repeats the scale's blocks until each dimension is either 1 or as large as the operand's. */
static int expand_scale(struct emitter *emitter, int scale, const struct sym_dims *operand,
                        dotrt_type type) {
    int rank = program_shape(emitter->program, scale)->rank;
    int expanded = emit_convert(emitter, scale, type);

    for (int d = 0; d < rank; d++)
        expanded = repeat_blocks(emitter, expanded, d, operand->at[d]);
    return expanded;
}

static bool varies_along(const dotrt_shape *scale, struct int_list dimensions) {
    for (int i = 0; scale->rank > 0 && i < dimensions.count; i++) {
        if (scale->dims[dimensions.items[i]] != 1)
            return true;
    }
    return false;
}

/* The most significant bits that a value of the type has. A power of two adds none to a product. */
static int significant_bits(dotrt_type type) {
    if (type_is_exact(type))
        return type_bits(type) - (type_kind(type) == KIND_SIGNED);
    return type == DOTRT_F8E8M0FNU ? 0 : type_table[type].mantissa_bits + 1;
}

/* The type in which an operand is multiplied by its scales. That is a 16-bit type, which has tensor
 * cores, if the product is exact in it, or if the algorithm rounds the product to it anyway. */
static dotrt_type scaled_as(dotrt_type operand, dotrt_type scale, dotrt_type accumulator,
                            enum algorithm algorithm) {
    if (significant_bits(operand) + significant_bits(scale) <= significant_bits(DOTRT_BF16))
        return DOTRT_BF16;

    bool is_held = type_bits(operand) <= 8 && operand != DOTRT_F8E8M0FNU;
    return is_held && scale == dot_rounded_type(accumulator, algorithm) ? scale : accumulator;
}

static int scale_operand(struct emitter *emitter, int operand, int scale, dotrt_type accumulator,
                         enum algorithm algorithm) {
    const dotrt_shape *shape = program_shape(emitter->program, operand);
    dotrt_type type = scaled_as(shape->type, program_shape(emitter->program, scale)->type,
                                accumulator, algorithm);

    int64_t places[MAX_RANK];
    for (int d = 0; d < shape->rank; d++)
        places[d] = d;

    struct sym_dims dims = program_dims(emitter->program, operand);
    int factors = emit_broadcast(emitter, expand_scale(emitter, scale, &dims, type), &dims, places);
    int scaled = emit_binary(emitter, OP_MULTIPLY, emit_convert(emitter, operand, type), factors);
    return emit_convert(emitter, scaled, dot_rounded_type(type, algorithm));
}

static int scale_result(struct emitter *emitter, int product, const struct request *dot, int side) {
    const struct attributes *numbers = &dot->attributes;
    struct sym_dims operand = program_dims(emitter->program, dot->operands[side]);
    struct sym_dims result = program_dims(emitter->program, product);
    int scale = expand_scale(emitter, dot->operands[2 + side], &operand,
                             program_shape(emitter->program, product)->type);
    struct sym_dims expanded = program_dims(emitter->program, scale), dims = {0};

    struct int_list batch = side ? numbers->rhs_batch_dims : numbers->lhs_batch_dims;
    int64_t free_dims[MAX_RANK];
    struct int_list free = {free_dims, dot_free_dims(numbers, side, operand.rank, free_dims)};
    int first_free = side ? result.rank - free.count : batch.count;

    int64_t places[MAX_RANK];
    for (int d = 0; d < expanded.rank; d++) {
        if (int_list_find(batch, d) >= 0)
            places[dims.rank] = int_list_find(batch, d);
        else if (int_list_find(free, d) >= 0)
            places[dims.rank] = first_free + int_list_find(free, d);
        else
            continue;
        dims.at[dims.rank++] = expanded.at[d];
    }

    int factors =
        emit_broadcast(emitter, emit_reshape_dims(emitter, scale, &dims), &result, places);
    return emit_binary(emitter, OP_MULTIPLY, product, factors);
}

/* A narrow operand that is scaled in f32 would lose its tensor cores. The bf16_x6 algorithm comes
 * close to f32's accuracy, and is faster wherever each element is used often enough to pay for the
 * split. */
static bool is_worth_splitting(const dotrt_program *program, const struct request *dot,
                               const dotrt_shape *accumulator) {
    const dotrt_shape *lhs = program_shape(program, dot->operands[0]);
    const dotrt_shape *rhs = program_shape(program, dot->operands[1]);

    double products = (double)shape_elements(accumulator);
    for (int i = 0; i < dot->attributes.lhs_contracting_dims.count; i++)
        products *= (double)lhs->dims[dot->attributes.lhs_contracting_dims.items[i]];

    return accumulator->type == DOTRT_F32 && type_bits(lhs->type) <= 16 &&
           type_bits(rhs->type) <= 16 &&
           products >
               USES_TO_PAY_FOR_SPLITTING * (double)(shape_elements(lhs) + shape_elements(rhs));
}

static bool allows_fp8(const dotrt_program *program, const struct request *dot) {
    enum algorithm algorithm = dot->attributes.algorithm;
    bool may_round = algorithm == ALGORITHM_UNSET
                         ? dot->attributes.precision != PRECISION_HIGHEST
                         : algorithm == ALGORITHM_F8_F32 || algorithm == ALGORITHM_F8_F32_FAST;

    return may_round && type_is_fp8(program_shape(program, dot->operands[0])->type) &&
           type_is_fp8(program_shape(program, dot->operands[1])->type);
}

static int emit_product(struct rewrite *rewrite, const struct request *dot, int *operands,
                        const dotrt_shape *accumulator) {
    struct emitter *emitter = &rewrite->to;
    struct request product = {OP_DOT, NULL, operands, 2, accumulator, dot->attributes, dot->dims};
    bool has_f32 = program_shape(emitter->program, operands[0])->type == DOTRT_F32 ||
                   program_shape(emitter->program, operands[1])->type == DOTRT_F32;

    product.attributes.allows_fp8 = allows_fp8(emitter->program, dot);
    if (!rewrite->tensor_cores || rewrite->kernel_splits || !has_f32 ||
        !is_worth_splitting(emitter->program, dot, accumulator))
        return emit(emitter, product);

    for (int side = 0; side < 2; side++)
        operands[side] = emit_convert(emitter, operands[side], DOTRT_F32);
    product.attributes.algorithm = ALGORITHM_BF16_X6;

    /* A 16-bit result cannot show what the tensor cores' accumulator loses over a long k. */
    return emit_split_dot(emitter, &product, type_bits(dot->shape->type) > 16);
}

int emit_scaled_dot(struct rewrite *rewrite, const struct request *dot) {
    struct emitter *emitter = &rewrite->to;
    const dotrt_program *program = emitter->program;
    struct int_list contracting[] = {dot->attributes.lhs_contracting_dims,
                                     dot->attributes.rhs_contracting_dims};
    int operands[] = {emit_dot_operand(emitter, dot, 0), emit_dot_operand(emitter, dot, 1)};
    bool scaled_first[2];

    dotrt_shape accumulator = shape_row_major(dot->shape);
    accumulator.type = dot_accumulator(program_shape(program, operands[0])->type,
                                       program_shape(program, operands[1])->type, accumulator.type,
                                       dot->attributes.algorithm);

    for (int side = 0; side < 2; side++) {
        int scale = dot->operands[2 + side];
        bool empty = shape_elements(program_shape(program, operands[side])) == 0;

        /* An empty sum is zero, even under a scale that is not finite. */
        scaled_first[side] =
            empty || varies_along(program_shape(program, scale), contracting[side]);
        if (scaled_first[side])
            operands[side] = scale_operand(emitter, operands[side], scale, accumulator.type,
                                           dot->attributes.algorithm);
    }

    int product = emit_product(rewrite, dot, operands, &accumulator);
    for (int side = 0; side < 2 && !emitter->error; side++) {
        if (!scaled_first[side])
            product = scale_result(emitter, product, dot, side);
    }
    return emit(emitter, (struct request){OP_CONVERT, dot->name, &product, 1, .shape = dot->shape});
}
