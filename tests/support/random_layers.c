/* The patterns that the optimiser looks for, as frameworks write them, and their near misses. */
#include "tests/support/generator.h"

#include <math.h>

static const int64_t dimension_0[] = {0}, dimension_1[] = {1};

/* Mostly a size that cuBLASLt takes as aligned, in any type. */
static int64_t layer_size(struct generator *generator) {
    return 16 * (1 + below(generator, 2)) + (one_in(generator, 10) ? 33 + below(generator, 3) : 0);
}

static dotrt_type layer_type(struct generator *generator) {
    static const dotrt_type types[] = {DOTRT_F16, DOTRT_BF16, DOTRT_BF16, DOTRT_F32, DOTRT_F64};
    return types[below(generator, COUNT_OF(types) - !one_in(generator, 4))];
}

static dotrt_shape matrix(dotrt_type type, int64_t rows, int64_t columns) {
    return (dotrt_shape){type, 2, {rows, columns}, {columns, 1}};
}

static int parameter(struct generator *generator, dotrt_shape shape) {
    if (one_in(generator, 8))
        return random_value(generator, shape);

    shape = shape_row_major(&shape);
    return emit(&generator->to, (struct request){OP_PARAMETER, "w", .shape = &shape});
}

static int binary(struct generator *generator, enum op op, int a, int b) {
    bool swaps = op != OP_SUBTRACT && op != OP_DIVIDE && one_in(generator, 2);
    return emit_binary(&generator->to, op, swaps ? b : a, swaps ? a : b);
}

static int with_constant(struct generator *generator, enum op op, int value, double constant) {
    dotrt_shape shape = shape_of(generator, value);
    return binary(generator, op, value, emit_splat(&generator->to, &shape, constant));
}

/* A new vector along one dimension of the value, or a scalar for -1, broadcast to its shape. */
static int spread(struct generator *generator, int value, int dimension) {
    dotrt_shape shape = shape_of(generator, value), own = {shape.type, .rank = dimension >= 0};
    int64_t place = dimension;
    own.dims[0] = dimension >= 0 ? shape.dims[dimension] : 0;
    if (shape.type == DOTRT_F32 && one_in(generator, 3))
        own.type = DOTRT_BF16;

    int source = emit_convert(&generator->to, parameter(generator, own), shape.type);
    return emit(&generator->to, (struct request){OP_BROADCAST, "spread", &source, 1, &shape,
                                                 .attributes.dimensions = {&place, own.rank}});
}

static void also_return(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    if (!generator->to.error)
        generator->to.error = program_add_result(generator->to.program, value, &shape, -1);
}

/* The rows of `x` times the rows of `w`, or times its columns. */
static int multiply(struct generator *generator, int x, int w, bool by_rows, dotrt_type type) {
    dotrt_shape shape =
        matrix(type, shape_of(generator, x).dims[0], shape_of(generator, w).dims[!by_rows]);

    return emit(
        &generator->to,
        (struct request){OP_DOT,
                         "product",
                         (int[]){x, w},
                         2,
                         &shape,
                         {.lhs_contracting_dims = {dimension_1, 1},
                          .rhs_contracting_dims = {by_rows ? dimension_1 : dimension_0, 1}}});
}

static int project(struct generator *generator, int x, int64_t width, dotrt_type type) {
    dotrt_shape shape = shape_of(generator, x);
    bool by_rows = one_in(generator, 2);
    int w = parameter(generator, by_rows ? matrix(shape.type, width, shape.dims[1])
                                         : matrix(shape.type, shape.dims[1], width));
    return multiply(generator, x, w, by_rows, type);
}

/* The value itself, if it could be a layer's input. */
static int layer_input(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    if (shape.rank == 2 && type_kind(shape.type) == KIND_FLOAT && type_bits(shape.type) >= 16 &&
        shape.dims[0] <= 64 && shape.dims[1] >= 8 && shape.dims[1] <= 64)
        return value;

    int64_t rows = one_in(generator, 8) ? 1 : layer_size(generator);
    return parameter(generator, matrix(layer_type(generator), rows, layer_size(generator)));
}

static int gelu(struct generator *generator, int x) {
    dotrt_shape shape = shape_of(generator, x);
    double bend = one_in(generator, 8) ? 0.05 : 0.044715;
    int square = binary(generator, OP_MULTIPLY, x, x), inner;

    if (one_in(generator, 3)) {
        inner = with_constant(generator, OP_ADD,
                              with_constant(generator, OP_MULTIPLY, square, bend), 1);
        inner = binary(generator, OP_MULTIPLY, x, inner);
    } else {
        int cube = one_in(generator, 2) ? binary(generator, OP_MULTIPLY, square, x)
                                        : emit_binary(&generator->to, OP_POWER, x,
                                                      emit_splat(&generator->to, &shape, 3));
        inner = binary(generator, OP_ADD, x, with_constant(generator, OP_MULTIPLY, cube, bend));
    }

    inner = with_constant(generator, OP_MULTIPLY, inner, sqrt(M_2_PI));
    int gate = emit_unary(&generator->to, one_in(generator, 10) ? OP_ERF : OP_TANH, inner);
    gate = with_constant(generator, OP_ADD, gate, 1);

    if (one_in(generator, 2))
        return binary(generator, OP_MULTIPLY, with_constant(generator, OP_MULTIPLY, x, 0.5), gate);
    return binary(generator, OP_MULTIPLY, x, with_constant(generator, OP_MULTIPLY, gate, 0.5));
}

static int add_terms(struct generator *generator, int value) {
    for (int64_t left = below(generator, 3) + one_in(generator, 10); left > 0; left--) {
        int term = one_in(generator, 3) ? parameter(generator, shape_of(generator, value))
                                        : spread(generator, value, !one_in(generator, 6));
        if (one_in(generator, 8))
            term = with_constant(generator, OP_MULTIPLY, term, 0.75);
        value = binary(generator, one_in(generator, 8) ? OP_SUBTRACT : OP_ADD, value, term);
    }
    return value;
}

/* An obstacle to fusion: another reader, a rounding, or a factor that applies to the bias too. */
static int maybe_spoil(struct generator *generator, int value) {
    dotrt_type type = shape_of(generator, value).type;

    if (one_in(generator, 16))
        also_return(generator, value);
    if (one_in(generator, 16))
        value = emit_convert(&generator->to, emit_convert(&generator->to, value, DOTRT_BF16), type);
    return one_in(generator, 16) ? with_constant(generator, OP_DIVIDE, value, 3) : value;
}

static int finish_layer(struct generator *generator, int value) {
    value = maybe_spoil(generator, add_terms(generator, maybe_spoil(generator, value)));
    int64_t activation = below(generator, 3);

    if (activation > 0 && one_in(generator, 4))
        also_return(generator, value);
    if (activation == 1)
        value = with_constant(generator, OP_MAXIMUM, value, one_in(generator, 8) ? 0.5 : 0);
    if (activation == 2)
        value = gelu(generator, value);
    return one_in(generator, 10) ? add_terms(generator, value) : value;
}

/* Interleaves the two halves of each row, by a gather. */
static int interleave(struct generator *generator, int value) {
    dotrt_shape result = shape_of(generator, value);
    int64_t half = result.dims[1] / 2;

    dotrt_shape shape = matrix(DOTRT_S32, half, 2);
    int pairs = emit(&generator->to, (struct request){OP_IOTA, "pairs", .shape = &shape});
    int halves = emit(&generator->to, (struct request){OP_IOTA, "halves", .shape = &shape,
                                                       .attributes.iota_dimension = 1});
    halves = emit_binary(&generator->to, OP_MULTIPLY, halves,
                         emit_splat(&generator->to, &shape, (double)half));

    int indices = emit_reshape(&generator->to, emit_binary(&generator->to, OP_ADD, pairs, halves),
                               1, &result.dims[1]);
    return emit(&generator->to,
                (struct request){OP_GATHER,
                                 "interleaved",
                                 (int[]){value, indices},
                                 2,
                                 &result,
                                 {.offset_dims = {dimension_0, 1},
                                  .collapsed_slice_dims = {dimension_1, 1},
                                  .start_index_map = {dimension_1, 1},
                                  .slice_sizes = {(int64_t[]){result.dims[0], 1}, 2},
                                  .index_vector_dim = 1}});
}

int random_layer(struct generator *generator, int value) {
    int x = layer_input(generator, value);
    dotrt_type type = shape_of(generator, x).type;
    bool is_widened = type_bits(type) == 16 && one_in(generator, 4);

    value = project(generator, x, layer_size(generator), is_widened ? DOTRT_F32 : type);
    if (one_in(generator, 6))
        value = with_constant(generator, OP_MULTIPLY, value, 0.125);
    if (one_in(generator, 10))
        value = binary(generator, OP_MULTIPLY, value, spread(generator, value, -1));

    value = emit_convert(&generator->to, finish_layer(generator, value), type);
    dotrt_shape shape = shape_of(generator, value);
    return shape.dims[0] == 1 && shape.dims[1] % 2 == 0 ? interleave(generator, value) : value;
}

static int quantize(struct generator *generator, int value) {
    dotrt_type type = one_in(generator, 6) ? DOTRT_F8E5M2 : DOTRT_F8E4M3FN;
    double bound = one_in(generator, 8) ? 1 : type_largest(type);
    dotrt_shape shape = shape_of(generator, value);

    if (!one_in(generator, 4))
        value = binary(generator, one_in(generator, 2) ? OP_DIVIDE : OP_MULTIPLY, value,
                       spread(generator, value, -1));

    int operands[] = {emit_splat(&generator->to, &shape, -bound), value,
                      emit_splat(&generator->to, &shape, bound)};
    if (one_in(generator, 2))
        value =
            emit(&generator->to, (struct request){OP_CLAMP, "clamp", operands, .operand_count = 3});
    else
        value = binary(generator, OP_MINIMUM, binary(generator, OP_MAXIMUM, value, operands[0]),
                       operands[2]);
    return emit_convert(&generator->to, value, type);
}

/* JAX scales the widened operands, and PyTorch the product. */
int random_fp8_layer(struct generator *generator) {
    static const dotrt_type wide_types[] = {DOTRT_BF16, DOTRT_BF16, DOTRT_F16, DOTRT_F32};
    dotrt_type wide = wide_types[below(generator, COUNT_OF(wide_types))];
    int64_t depth = layer_size(generator);
    bool scales_operands = one_in(generator, 2), by_vectors = one_in(generator, 3);
    int operands[2];

    for (int side = 0; side < 2; side++) {
        dotrt_type type = one_in(generator, 8) ? DOTRT_F8E5M2 : DOTRT_F8E4M3FN;
        operands[side] = parameter(generator, matrix(type, layer_size(generator), depth));
        if (!scales_operands)
            continue;

        operands[side] = emit_convert(&generator->to, operands[side], wide);
        if (one_in(generator, 5))
            continue;

        /* A dot with scales for rows needs its own copy of an operand that has another reader. */
        int dimension = one_in(generator, 8) ? 0 : -1;
        operands[side] = binary(generator, OP_MULTIPLY, operands[side],
                                spread(generator, operands[side], dimension));
        if (dimension == 0 && side == 1)
            also_return(generator, operands[side]);
    }

    int value =
        multiply(generator, operands[0], operands[1], true, scales_operands ? wide : DOTRT_F32);
    for (int side = 0; side < 2 && !scales_operands; side++)
        value =
            binary(generator, OP_MULTIPLY, value, spread(generator, value, by_vectors ? side : -1));

    if (one_in(generator, 2))
        value = finish_layer(generator, value);
    return one_in(generator, 3) ? quantize(generator, value)
                                : emit_convert(&generator->to, value, wide);
}

/* A product that is aligned in neither order, where a library needs alignment or gains by it. */
int random_odd_layer(struct generator *generator) {
    dotrt_type type = one_in(generator, 4) ? DOTRT_BF16 : DOTRT_F8E4M3FN;
    int64_t depth = 2 * layer_size(generator);
    int x = parameter(generator, matrix(type, 2 * layer_size(generator) + 1, depth));
    int w = parameter(generator, matrix(type, 2 * layer_size(generator) + 3, depth));

    return emit_unary(&generator->to, OP_TANH, multiply(generator, x, w, true, DOTRT_BF16));
}

static int slice_of_stack(struct generator *generator, int stack, int64_t index) {
    dotrt_shape shape = shape_of(generator, stack);
    int64_t slice[] = {index, index + 1, 1, 0, shape.dims[1], 1, 0, shape.dims[2], 1};
    int layer =
        emit(&generator->to, (struct request){OP_SLICE, "layer", &stack, 1,
                                              .attributes.slice = {slice, COUNT_OF(slice)}});
    return emit_reshape(&generator->to, layer, 2, &shape.dims[1]);
}

/* Updates one slice after another, as a scan stacks its results. The slices may overlap, and may be
 * read in between. */
static int write_in_turn(struct generator *generator, const int *products, int count) {
    struct emitter *to = &generator->to;
    dotrt_shape part = shape_of(generator, products[0]), scalar = {DOTRT_S32};
    dotrt_shape whole = matrix(part.type, count * part.dims[0], part.dims[1]);
    int64_t step = one_in(generator, 4) ? part.dims[0] / 2 : part.dims[0];
    int stack = one_in(generator, 2) ? parameter(generator, whole) : emit_splat(to, &whole, 0);

    for (int i = 0; i < count; i++) {
        int operands[] = {stack, products[i], emit_splat(to, &scalar, (double)(i * step)),
                          emit_splat(to, &scalar, 0)};
        stack = emit(to, (struct request){OP_DYNAMIC_UPDATE_SLICE, "stack", operands, 4});
        if (one_in(generator, 8))
            also_return(generator, stack);
    }
    return stack;
}

static int pad_rows(struct generator *generator, int value) {
    dotrt_shape scalar = {shape_of(generator, value).type};
    int operands[] = {value, emit_splat(&generator->to, &scalar, 1)};

    return emit(&generator->to,
                (struct request){OP_PAD, "padded", operands, 2,
                                 .attributes.padding = {(int64_t[]){1, 1, 0, 0, 0, 0}, 6}});
}

/* A dot whose result is only copied writes straight into the destination, which other steps write
 * too. */
static int join_products(struct generator *generator, const int *products, int count) {
    if (one_in(generator, 4))
        return write_in_turn(generator, products, count);
    if (one_in(generator, 6))
        return emit(&generator->to, (struct request){OP_CONCATENATE, "stack", products, count,
                                                     .attributes.dimensions = {dimension_0, 1}});

    bool pads = one_in(generator, 5);
    int total = -1;

    for (int i = 0; i < count; i++) {
        int part = pads ? pad_rows(generator, products[i]) : products[i];
        int bent = emit_unary(&generator->to, OP_TANH, part);
        total = i > 0 ? binary(generator, OP_MULTIPLY, total, bent) : bent;
    }
    return total;
}

/* Several products of one value or of functions of it: by separate weights, or by slices of a stack
 * that may repeat, be unevenly spaced, or depend on each other. */
int random_siblings(struct generator *generator, int value) {
    int x = layer_input(generator, value);
    dotrt_shape shape = shape_of(generator, x);
    int64_t width = shape.dims[1], count = 2 + below(generator, 3);
    bool is_stacked = !one_in(generator, 3), varies = one_in(generator, 3);
    int stack = parameter(generator, (dotrt_shape){shape.type, 3, .dims = {count, width, width}});
    int products[4];

    for (int i = 0; i < count; i++) {
        int input = varies ? with_constant(generator, OP_ADD, x, i) : x;
        if (i > 0 && one_in(generator, 10))
            input = products[i - 1];

        int64_t index = one_in(generator, 8) ? below(generator, count) : i;
        products[i] = is_stacked
                          ? multiply(generator, input, slice_of_stack(generator, stack, index),
                                     false, shape.type)
                          : project(generator, input, width, shape.type);
    }
    return join_products(generator, products, (int)count);
}

/* Products and residuals among a few square intermediates, in any roles. */
int random_web(struct generator *generator) {
    int64_t side = layer_size(generator) / 2;
    dotrt_shape shape = matrix(layer_type(generator), side, side);
    bool by_rows = one_in(generator, 2);
    int values[8], count = 0;

    for (int64_t left = 2 + below(generator, 2); left > 0; left--)
        values[count++] = emit_unary(&generator->to, OP_TANH, parameter(generator, shape));

    int total = values[0];
    for (int64_t left = 2 + below(generator, 3); left > 0; left--) {
        int lhs = values[below(generator, count)], rhs = values[below(generator, count)];
        int product = multiply(generator, lhs, rhs, by_rows, shape.type);

        if (one_in(generator, 3))
            product = binary(generator, OP_ADD, product, values[below(generator, count)]);
        if (one_in(generator, 3))
            values[count++] = product;
        total = emit_binary(&generator->to, OP_MAXIMUM, total, product);
    }
    return total;
}

/* Heads that are cut out of one product, and are the batch of the next. */
int random_heads(struct generator *generator) {
    dotrt_type type = layer_type(generator);
    int64_t batch = 2 + below(generator, 2), heads = 2 + below(generator, 2);
    int64_t tokens = layer_size(generator) / 2, depth = layer_size(generator) / 2;
    int x = parameter(generator, matrix(type, batch * tokens, layer_size(generator)));
    int sides[2];

    for (int side = 0; side < 2; side++) {
        int value = project(generator, x, heads * depth, type);
        if (one_in(generator, 3))
            value = finish_layer(generator, value);
        sides[side] =
            emit_reshape(&generator->to, value, 4, (int64_t[]){batch, tokens, heads, depth});
    }

    struct int_list outer = {(int64_t[]){0, 2}, 2}, inner = {(int64_t[]){3}, 1};
    return emit(&generator->to, (struct request){OP_DOT, "scores", sides, 2,
                                                 .attributes = {.lhs_batch_dims = outer,
                                                                .lhs_contracting_dims = inner,
                                                                .rhs_batch_dims = outer,
                                                                .rhs_contracting_dims = inner}});
}

/* The chain is of integers, so that every order of the dots gives the same result. */
int random_chain(struct generator *generator) {
    int value = parameter(
        generator, matrix(DOTRT_S32, random_size(generator, 33), random_size(generator, 33)));

    for (int64_t left = 2 + below(generator, 3); left > 0; left--) {
        value = project(generator, value, random_size(generator, 33), DOTRT_S32);
        if (one_in(generator, 4))
            value = emit_transpose(&generator->to, value, (int64_t[]){1, 0});
        if (one_in(generator, 10))
            also_return(generator, value);
    }
    return value;
}
