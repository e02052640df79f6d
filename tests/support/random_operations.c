/* Random operations other than dots. */
#include "tests/support/generator.h"

static int apply(struct generator *generator, enum op op, const int *operands, int count,
                 struct attributes attributes) {
    return emit(&generator->to,
                (struct request){op, op_name(op), operands, count, .attributes = attributes});
}

static enum op random_op(struct generator *generator, dotrt_type type) {
    static const enum op common[] = {OP_ADD,      OP_ADD,     OP_MULTIPLY, OP_MULTIPLY,
                                     OP_SUBTRACT, OP_MAXIMUM, OP_TANH,     OP_CONVERT};

    for (;;) {
        enum op op = one_in(generator, 2)
                         ? common[below(generator, COUNT_OF(common))]
                         : (enum op)(OP_CONVERT + below(generator, OP_COUNT - OP_CONVERT));
        bool fits = op != OP_COMPLEX || type == DOTRT_F32 || type == DOTRT_F64;
        if (fits && op_table[op].kinds >> type_kind(type) & 1)
            return op;
    }
}

static int random_bitcast(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    dotrt_type type = random_type(generator);
    int from = type_bits(shape.type), to = type_bits(type);

    if (type == DOTRT_PRED || shape.rank > 5 ||
        (to > from && (shape.rank == 0 || shape.dims[shape.rank - 1] != to / from)))
        return value;
    if (to < from)
        shape.dims[shape.rank++] = from / to;

    shape.type = type;
    shape.rank -= to > from;
    shape = shape_row_major(&shape);
    if (shape_elements(&shape) > generator->max_elements)
        return value;
    return emit(&generator->to,
                (struct request){OP_BITCAST_CONVERT, "bits", &value, 1, .shape = &shape});
}

int random_elementwise(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    enum op op = random_op(generator, shape.type);

    if (op == OP_CONVERT)
        return emit_convert(&generator->to, value,
                            one_in(generator, 2) ? generator->usual_type : random_type(generator));
    if (op == OP_BITCAST_CONVERT)
        return random_bitcast(generator, value);

    int count = op_table[op].operand_count;
    int own = op == OP_CLAMP    ? 1
              : op == OP_SELECT ? 1 + (int)below(generator, 2)
                                : (int)below(generator, count);
    int operands[3];

    for (int i = 0; i < count; i++) {
        dotrt_shape wanted = shape;
        wanted.type = op == OP_SELECT && i == 0 ? DOTRT_PRED : shape.type;
        if ((op == OP_CLAMP || (op == OP_SELECT && i == 0)) && one_in(generator, 3))
            wanted.rank = 0;
        operands[i] = i == own ? value : random_value(generator, wanted);
    }

    struct attributes attributes = {0};
    if (op == OP_REDUCE_PRECISION)
        attributes = (struct attributes){.exponent_bits = 2 + below(generator, 10),
                                         .mantissa_bits = 1 + below(generator, 25)};
    if (op == OP_COMPARE)
        attributes = (struct attributes){.direction = (int)below(generator, 6),
                                         .comparison = type_kind(shape.type) == KIND_FLOAT &&
                                                       one_in(generator, 4)};
    return apply(generator, op, operands, count, attributes);
}

/* Deals the prime factors of the size out to new dimensions. */
static int random_reshape(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    int64_t dims[] = {1, 1, 1, 1}, left = shape_elements(&shape);
    int rank = 1 + (int)below(generator, COUNT_OF(dims));

    if (left > 0 && shape.rank > 1 && one_in(generator, 2)) {
        int64_t merged = below(generator, shape.rank - 1);
        shape.dims[merged] *= shape.dims[merged + 1];
        for (int64_t d = merged + 1; d < shape.rank - 1; d++)
            shape.dims[d] = shape.dims[d + 1];
        return emit_reshape(&generator->to, value, shape.rank - 1, shape.dims);
    }

    dims[0] = left > 0;
    for (int64_t factor = 2; left > 1; factor++) {
        for (; left % factor == 0; left /= factor)
            dims[below(generator, rank)] *= factor;
    }
    return emit_reshape(&generator->to, value, rank, dims);
}

static int random_slice(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    int64_t slice[3 * MAX_RANK];
    int count = 0;

    for (int d = 0; d < shape.rank; d++) {
        bool whole = shape.dims[d] == 0 || one_in(generator, 2);
        int64_t start = whole || one_in(generator, 2) ? 0 : below(generator, shape.dims[d]);

        slice[count++] = start;
        slice[count++] = whole || one_in(generator, 2)
                             ? shape.dims[d]
                             : start + 1 + below(generator, shape.dims[d] - start);
        slice[count++] = whole || one_in(generator, 2) ? 1 : 1 + below(generator, 4);
    }
    return apply(generator, OP_SLICE, &value, 1, (struct attributes){.slice = {slice, count}});
}

static int random_broadcast(struct generator *generator, int value) {
    dotrt_shape from = shape_of(generator, value), to = from;
    int64_t places[MAX_RANK + 1], added = below(generator, from.rank + 1);
    if (from.rank > 4)
        return value;

    to.rank++;
    to.dims[added] =
        random_size(generator, generator->max_elements / max64(shape_elements(&from), 1));
    for (int d = 0; d < from.rank; d++) {
        places[d] = d + (d >= added);
        to.dims[places[d]] = from.dims[d];
    }

    to = shape_row_major(&to);
    return emit(&generator->to, (struct request){OP_BROADCAST, "broadcast", &value, 1, &to,
                                                 .attributes.dimensions = {places, from.rank}});
}

int random_view(struct generator *generator, int value) {
    int rank = shape_of(generator, value).rank;
    int64_t order[MAX_RANK], choice = below(generator, 9);
    random_order(generator, order, rank);

    if (choice < 3)
        return emit_transpose(&generator->to, value, order);
    if (choice < 5)
        return random_reshape(generator, value);
    if (choice < 7)
        return random_slice(generator, value);
    if (choice < 8)
        return random_broadcast(generator, value);
    return apply(generator, OP_REVERSE, &value, 1,
                 (struct attributes){.dimensions = {order, (int)below(generator, rank + 1)}});
}

static int random_pad(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    int64_t padding[3 * MAX_RANK];
    int count = 0;

    for (int d = 0; d < shape.rank; d++) {
        bool pads = one_in(generator, 2);
        int64_t low = pads ? max64(below(generator, 6) - 2, -shape.dims[d]) : 0;

        padding[count++] = low;
        padding[count++] = pads ? max64(below(generator, 6) - 2, -shape.dims[d] - low) : 0;
        padding[count++] = pads && one_in(generator, 3);
    }

    int operands[] = {value, random_value(generator, (dotrt_shape){.type = shape.type})};
    return apply(generator, OP_PAD, operands, 2, (struct attributes){.padding = {padding, count}});
}

int random_move(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    if (shape_elements(&shape) > generator->max_elements)
        return value;
    if (shape.rank == 0 || one_in(generator, 2))
        return random_pad(generator, value);

    int64_t along = below(generator, shape.rank);
    int count = 1 + (int)below(generator, 3), own = (int)below(generator, count);
    int operands[3];

    for (int i = 0; i < count; i++) {
        shape.dims[along] =
            random_size(generator, program_shape(generator->to.program, value)->dims[along] + 1);
        operands[i] = i == own ? value : random_value(generator, shape);
    }
    return apply(generator, OP_CONCATENATE, operands, count,
                 (struct attributes){.dimensions = {&along, 1}});
}

/* The result is often broadcast back along the row and combined with the operand, as in a softmax
 * or a layer norm. */
int random_reduction(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    int64_t reduced[MAX_RANK], kept[MAX_RANK];
    int reduced_count = 0, kept_count = 0;
    bool last_only = one_in(generator, 2);

    for (int d = 0; d < shape.rank; d++) {
        if (last_only ? d == shape.rank - 1 : one_in(generator, 2))
            reduced[reduced_count++] = d;
        else
            kept[kept_count++] = d;
    }

    for (int stages = 1 + (int)below(generator, 3); stages > 0; stages--) {
        int reducer =
            one_in(generator, 2)
                ? REDUCER_ADD
                : (int)below(generator, type_is_exact(shape.type) ? REDUCER_XOR + 1 : REDUCER_AND);
        int operands[] = {value, random_value(generator, (dotrt_shape){.type = shape.type})};
        int row =
            apply(generator, OP_REDUCE, operands, 2,
                  (struct attributes){.dimensions = {reduced, reduced_count}, .reducer = reducer});

        if (one_in(generator, 3))
            return row;
        if (one_in(generator, 2))
            row = emit_binary(&generator->to, OP_MULTIPLY, row,
                              random_value(generator, shape_of(generator, row)));

        int spread =
            emit(&generator->to, (struct request){OP_BROADCAST, "spread", &row, 1, &shape,
                                                  .attributes.dimensions = {kept, kept_count}});
        value =
            emit_binary(&generator->to, one_in(generator, 2) ? OP_ADD : OP_MULTIPLY, value, spread);
    }
    return value;
}
