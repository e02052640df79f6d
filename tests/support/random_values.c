/* Random shapes, and values to serve as operands. */
#include "tests/support/generator.h"

void random_order(struct generator *generator, int64_t *order, int count) {
    for (int i = 0; i < count; i++) {
        int64_t other = below(generator, i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
}

dotrt_type random_type(struct generator *generator) {
    static const dotrt_type common[] = {DOTRT_F32, DOTRT_F32, DOTRT_BF16, DOTRT_F16,
                                        DOTRT_F64, DOTRT_S32, DOTRT_S8,   DOTRT_C64};

    if (one_in(generator, 2))
        return (dotrt_type)(FIRST_TYPE + below(generator, TYPE_END - FIRST_TYPE));
    return common[below(generator, COUNT_OF(common))];
}

int64_t random_size(struct generator *generator, int64_t limit) {
    static const int64_t sizes[] = {1,  1,  2,  2,  3,   3,   4,   4,    4,    5,
                                    6,  7,  8,  8,  12,  16,  16,  17,   24,   32,
                                    33, 48, 64, 65, 100, 128, 257, 1024, 3001, 20000};
    if (one_in(generator, 150))
        return 0;

    for (;;) {
        int64_t size = sizes[below(generator, COUNT_OF(sizes))];
        if (size <= max64(limit, 1))
            return size;
    }
}

dotrt_shape random_shape(struct generator *generator, dotrt_type type) {
    static const int ranks[] = {0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5};
    dotrt_shape shape = {type, .rank = ranks[below(generator, COUNT_OF(ranks))]};
    int64_t order[MAX_RANK], room = generator->max_elements;

    random_order(generator, order, shape.rank);
    for (int i = 0; i < shape.rank; i++) {
        int64_t previous = i > 0 ? shape.dims[order[i - 1]] : INT64_MAX;
        shape.dims[order[i]] =
            previous <= room && one_in(generator, 4) ? previous : random_size(generator, room);
        room /= max64(shape.dims[order[i]], 1);
    }
    return shape_row_major(&shape);
}

void random_strides(struct generator *generator, dotrt_shape *shape, bool may_repeat) {
    *shape = shape_row_major(shape);
    if (one_in(generator, 2))
        return;

    bool irregular = one_in(generator, 5) && (may_repeat || type_bits(shape->type) > 4);
    int64_t order[MAX_RANK], stride = 1;
    random_order(generator, order, shape->rank);

    for (int i = 0; i < shape->rank; i++) {
        if (irregular && one_in(generator, 2))
            stride += 1 + below(generator, 8);

        bool repeats = irregular && may_repeat && one_in(generator, 4);
        shape->strides[order[i]] = repeats ? 0 : stride;
        stride *= repeats ? 1 : max64(shape->dims[order[i]], 1);
    }
}

static int new_parameter(struct generator *generator, dotrt_shape shape) {
    random_strides(generator, &shape, true);
    return emit(&generator->to, (struct request){OP_PARAMETER, "p", .shape = &shape});
}

static int new_constant(struct generator *generator, dotrt_shape shape) {
    if (one_in(generator, 2))
        return emit_splat(&generator->to, &shape, (double)(below(generator, 9) - 2) / 2);

    void *literal = arena_allocate(&generator->to.program->arena, dotrt_shape_bytes(&shape), 1);
    for (int64_t i = 0; i < shape_elements(&shape); i++) {
        struct scalar element = {.real = (long double)(below(generator, 33) - 16) / 4,
                                 .imag = (long double)below(generator, 3)};
        element_store(shape.type, literal, i, scalar_convert(element, DOTRT_C128, shape.type));
    }
    return emit(&generator->to,
                (struct request){OP_CONSTANT, "c", .shape = &shape, .attributes.literal = literal});
}

static int new_broadcast(struct generator *generator, dotrt_shape shape) {
    dotrt_shape source = {.type = shape.type};
    int64_t order[MAX_RANK], places[MAX_RANK];
    bool in_order = one_in(generator, 2);
    random_order(generator, order, shape.rank);

    for (int i = 0; i < shape.rank; i++) {
        if (one_in(generator, 2))
            continue;

        places[source.rank] = in_order ? i : order[i];
        source.dims[source.rank] = one_in(generator, 8) ? 1 : shape.dims[places[source.rank]];
        source.rank++;
    }

    int operand = random_value(generator, source);
    return emit(&generator->to, (struct request){OP_BROADCAST, "broadcast", &operand, 1, &shape,
                                                 .attributes.dimensions = {places, source.rank}});
}

static int new_slice(struct generator *generator, dotrt_shape shape) {
    dotrt_shape source = shape;
    int64_t slice[3 * MAX_RANK];
    int count = 0;

    for (int d = 0; d < shape.rank; d++) {
        int64_t start = one_in(generator, 2) ? 0 : below(generator, 4),
                step = one_in(generator, 5) ? 2 : 1;
        slice[count++] = start;
        slice[count++] = start + shape.dims[d] * step;
        slice[count++] = step;
        source.dims[d] = start + shape.dims[d] * step + below(generator, 2);
    }

    int operand = new_parameter(generator, source);
    return emit(&generator->to, (struct request){OP_SLICE, "slice", &operand, 1,
                                                 .attributes.slice = {slice, count}});
}

/* An earlier value with as many elements, reshaped if need be; or -1. */
static int earlier_value(struct generator *generator, dotrt_shape shape) {
    int count = generator->to.program->instructions.count;

    for (int tries = 0; count > 0 && tries < 12; tries++) {
        int value = count - 1 - (int)below(generator, min64(count, 16));
        dotrt_shape found = shape_of(generator, value);

        if (is_visible(generator, value) && shape_elements(&found) == shape_elements(&shape) &&
            (found.type == shape.type || one_in(generator, 6)))
            return emit_convert(&generator->to,
                                emit_reshape(&generator->to, value, shape.rank, shape.dims),
                                shape.type);
    }
    return -1;
}

int random_value(struct generator *generator, dotrt_shape shape) {
    int earlier = one_in(generator, 2) ? earlier_value(generator, shape) : -1;
    if (earlier >= 0)
        return earlier;

    shape = shape_row_major(&shape);
    int64_t choice = below(generator, 16);

    if (choice < 3 && shape.rank > 0)
        return new_broadcast(generator, shape);
    if (choice < 5)
        return new_constant(generator, shape);
    if (choice < 7)
        return new_slice(generator, shape);
    if (choice < 8 && shape.rank > 0 && one_in(generator, 2))
        return emit(&generator->to,
                    (struct request){OP_IOTA, "iota", .shape = &shape,
                                     .attributes.iota_dimension = below(generator, shape.rank)});
    return new_parameter(generator, shape);
}
