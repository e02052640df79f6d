/* The fp8-dots pass. JAX has no scaled dot of its own, so JAX's fp8 layers dequantize each operand
 * before the dot: a convert to a wider type, times a scalar. With the scalars moved to the result,
 * the dot runs on the fp8 tensor cores. Block scales cannot move, so such a dot is only marked, for
 * a kernel that applies them to each block's sum.
 *
 * The fp8 tensor cores accumulate with less precision than f32. Rounding the scaled operands to 16
 * bits or to TF32 would lose more, so only a dot that is already allowed such rounding is
 * rewritten. */
#include "ir/passes/passes.h"

enum {
    MAX_STEPS = 8 /* converts and views in a row that are searched */
};

/* An operand that is, apart from transposes and reshapes, a widened fp8 value with an optional
 * scale. */
struct dequantized {
    int narrow;
    int widened; /* the value below the transposes and reshapes */
    int scale;   /* one element, or a splat; -1 for none */
    enum op scaling;
};

static bool only_rearranges(const struct instruction *instruction) {
    return instruction->op == OP_TRANSPOSE || instruction->op == OP_RESHAPE;
}

/* Returns the scalar or splat that a value broadcasts, or -1. */
static int find_scalar(const dotrt_program *program, int value) {
    while (program_at(program, value)->op == OP_BROADCAST)
        value = program_at(program, value)->operands[0];

    const struct instruction *source = program_at(program, value);
    bool is_splat = source->op == OP_CONSTANT && source->attributes.splat;
    return is_splat || shape_elements(&source->shape) == 1 ? value : -1;
}

/* Returns the operand of a convert from fp8, or -1 if the value is no such convert. */
static int find_narrow(const dotrt_program *program, int value) {
    const struct instruction *convert = program_at(program, value);
    if (convert->op != OP_CONVERT)
        return -1;

    dotrt_type type = program_shape(program, convert->operands[0])->type;
    return type == DOTRT_F8E4M3FN || type == DOTRT_F8E5M2 ? convert->operands[0] : -1;
}

static bool match_operand(const dotrt_program *program, int value, struct dequantized *operand) {
    while (only_rearranges(program_at(program, value)))
        value = program_at(program, value)->operands[0];

    const struct instruction *scaling = program_at(program, value);
    *operand = (struct dequantized){find_narrow(program, value), value, .scale = -1};
    int orders = scaling->op == OP_MULTIPLY ? 2 : scaling->op == OP_DIVIDE;

    for (int side = 0; side < orders; side++) {
        *operand =
            (struct dequantized){find_narrow(program, scaling->operands[side]), value,
                                 find_scalar(program, scaling->operands[!side]), scaling->op};
        if (operand->narrow >= 0 && operand->scale >= 0)
            return true;
    }
    return orders == 0 && operand->narrow >= 0;
}

static bool may_round(const struct rewrite *rewrite, const struct instruction *dot) {
    if ((dot->op != OP_DOT && dot->op != OP_RAGGED_DOT) ||
        dot->attributes.algorithm != ALGORITHM_UNSET ||
        dot->attributes.precision == PRECISION_HIGHEST ||
        type_kind(dot->shape.type) != KIND_FLOAT || type_bits(dot->shape.type) > 32)
        return false;

    for (int side = 0; side < 2; side++) {
        dotrt_type type = program_shape(rewrite->from, dot->operands[side])->type;
        if (type != DOTRT_BF16 && type != DOTRT_F16 &&
            !(type == DOTRT_F32 && rewrite->options->allow_tf32))
            return false;
    }
    return true;
}

static bool match_dot(const struct rewrite *rewrite, int value, struct dequantized *operands) {
    const struct instruction *dot = program_at(rewrite->from, value);

    return dot->op == OP_DOT && may_round(rewrite, dot) &&
           match_operand(rewrite->from, dot->operands[0], &operands[0]) &&
           match_operand(rewrite->from, dot->operands[1], &operands[1]) &&
           (operands[0].scale >= 0 || operands[1].scale >= 0);
}

/* True for an fp8 value behind converts and views, and at most this many multiplications. */
static bool comes_from_fp8(const dotrt_program *program, int value, int multiplications) {
    const struct instruction *own = program_at(program, value);

    for (int steps = 0; steps < MAX_STEPS && !type_is_fp8(own->shape.type) &&
                        (only_rearranges(own) || own->op == OP_CONVERT);
         steps++)
        own = program_at(program, own->operands[0]);
    if (type_is_fp8(own->shape.type))
        return own->op != OP_BROADCAST;

    return own->op == OP_MULTIPLY && multiplications > 0 &&
           (comes_from_fp8(program, own->operands[0], 0) ||
            comes_from_fp8(program, own->operands[1], 0));
}

static bool has_block_scales(const struct rewrite *rewrite, int value) {
    const struct instruction *dot = program_at(rewrite->from, value);

    return may_round(rewrite, dot) && comes_from_fp8(rewrite->from, dot->operands[0], 1) &&
           comes_from_fp8(rewrite->from, dot->operands[1], 1) &&
           !(comes_from_fp8(rewrite->from, dot->operands[0], 0) &&
             comes_from_fp8(rewrite->from, dot->operands[1], 0));
}

/* Applies to the fp8 value the transposes and reshapes that lead from the widened value to
 * `value`. */
static int emit_narrow(struct rewrite *rewrite, int value, const struct dequantized *operand) {
    LIST(const struct instruction *) views = {0};
    for (; value != operand->widened; value = program_at(rewrite->from, value)->operands[0])
        APPEND(rewrite->scratch, &views, program_at(rewrite->from, value));

    int narrow = rewrite->values[operand->narrow];
    while (views.count > 0) {
        const struct instruction *view = views.items[--views.count];
        struct sym_dims dims = sym_dims_of(&view->shape, view->dims);
        narrow = view->op == OP_RESHAPE
                     ? emit_reshape_dims(&rewrite->to, narrow, &dims)
                     : emit_transpose(&rewrite->to, narrow, view->attributes.dimensions.items);
    }
    return narrow;
}

static int emit_factor(struct rewrite *rewrite, int scale, int like) {
    const struct instruction *source = program_at(rewrite->from, scale);
    if (source->op == OP_CONSTANT)
        return emit_splat_like(
            &rewrite->to, like,
            (double)element_load(source->shape.type, source->attributes.literal, 0).real);

    struct sym_dims dims = program_dims(rewrite->to.program, like);
    int scalar = emit_reshape_dims(&rewrite->to, rewrite->values[scale], &(struct sym_dims){0});
    scalar = emit_convert(&rewrite->to, scalar, program_shape(rewrite->to.program, like)->type);
    return emit_broadcast(&rewrite->to, scalar, &dims, NULL);
}

static int emit_narrow_dot(struct rewrite *rewrite, int value, const struct dequantized *operands) {
    const struct instruction *dot = program_at(rewrite->from, value);
    dotrt_shape accumulator = shape_row_major(&dot->shape);
    int narrow[2];

    /* The dot's result must stay finite before it is scaled, and the scales must stay exact. So the
     * result is f32, unless the operands and the result were all bf16. */
    for (int side = 0; side < 2; side++) {
        narrow[side] = emit_narrow(rewrite, dot->operands[side], &operands[side]);
        if (accumulator.type != DOTRT_BF16 ||
            program_shape(rewrite->from, dot->operands[side])->type != DOTRT_BF16)
            accumulator.type = DOTRT_F32;
    }

    int product = emit(&rewrite->to,
                       (struct request){OP_DOT, NULL, narrow, 2, &accumulator, dot->attributes});
    for (int side = 0; side < 2; side++) {
        if (operands[side].scale >= 0)
            product = emit_binary(&rewrite->to, operands[side].scaling, product,
                                  emit_factor(rewrite, operands[side].scale, product));
    }
    return emit_convert(&rewrite->to, product, dot->shape.type);
}

static int emit_marked_dot(struct rewrite *rewrite, int value) {
    struct request request = rewrite_request(rewrite, value);
    request.attributes.allows_fp8 = true;
    return emit(&rewrite->to, request);
}

dotrt_error *narrow_fp8_dots(struct rewrite *rewrite) {
    int count = rewrite->from->instructions.count;
    struct dequantized operands[2];

    for (int value = 0; rewrite->tensor_cores && value < count; value++)
        rewrite->statistics->counts[STAT_FP8_DOT] +=
            match_dot(rewrite, value, operands) || has_block_scales(rewrite, value);
    if (rewrite->statistics->counts[STAT_FP8_DOT] == 0)
        return NULL;

    TRY(rewrite_begin(rewrite));
    for (int value = 0; value < count; value++) {
        rewrite->to.name = program_at(rewrite->from, value)->name;

        if (match_dot(rewrite, value, operands))
            rewrite_replace(rewrite, value, emit_narrow_dot(rewrite, value, operands));
        else if (has_block_scales(rewrite, value))
            rewrite_replace(rewrite, value, emit_marked_dot(rewrite, value));
        else
            rewrite_keep(rewrite, value);
    }
    return rewrite_finish(rewrite);
}
