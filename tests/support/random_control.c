/* Random loops and conditionals. */
#include "tests/support/generator.h"

enum {
    MAX_CARRIES = 5,
    MAX_BRANCHES_DRAWN = 4,
};

static int integer(struct generator *generator, int64_t number) {
    return emit_splat(&generator->to, &(dotrt_shape){DOTRT_S32}, (double)number);
}

static int compare(struct generator *generator, int a, enum direction direction, int b) {
    return emit(&generator->to, (struct request){OP_COMPARE, NULL, (int[]){a, b}, 2,
                                                 .attributes.direction = direction});
}

/* An s32 from `lowest` up to `lowest + count`, which only a run knows. */
static int unknown_integer(struct generator *generator, int64_t lowest, int64_t count) {
    struct emitter *to = &generator->to;
    int drawn =
        emit(to, (struct request){OP_PARAMETER, "drawn", .shape = &(dotrt_shape){DOTRT_U8}});
    int rest = emit_binary(to, OP_REMAINDER, emit_convert(to, drawn, DOTRT_S32),
                           integer(generator, count));
    return emit_binary(to, OP_ADD, rest, integer(generator, lowest));
}

static int combine(struct generator *generator, int a, int b) {
    dotrt_type type = shape_of(generator, a).type;
    bool adds = type_kind(type) == KIND_COMPLEX || (type_is_exact(type) && !one_in(generator, 4));
    return emit_binary(&generator->to,
                       adds                   ? OP_ADD
                       : one_in(generator, 2) ? OP_MAXIMUM
                                              : OP_MINIMUM,
                       a, b);
}

/* Applies any operation, and cuts or pads the outcome to the value's own shape. */
static int random_step(struct generator *generator, int value) {
    static int (*const choices[])(struct generator *, int) = {
        random_elementwise, random_elementwise, random_dot,     random_view,
        random_reduction,   random_indexing,    random_control, random_control,
    };
    struct emitter *to = &generator->to;
    dotrt_shape shape = shape_of(generator, value);
    int other = choices[below(generator, COUNT_OF(choices))](generator, value);
    dotrt_shape made = shape_of(generator, other);

    if (to->error || (type_kind(made.type) == KIND_COMPLEX && made.type != shape.type))
        return value;
    other = emit_convert(to, other, shape.type);

    if (!shape_same_dims(&made, &shape)) {
        other = emit_reshape(to, other, 1, (int64_t[]){shape_elements(&made)});
        other = emit_resize(to, other, &(struct sym_dims){1, {sym(shape_elements(&shape))}});
        other = emit_reshape(to, other, shape.rank, shape.dims);
    }
    return one_in(generator, 3) ? other : combine(generator, value, other);
}

static int random_case(struct generator *generator, int value) {
    int count = 1 + (int)below(generator, MAX_BRANCHES_DRAWN), operands[2][1 + MAX_BRANCHES_DRAWN];
    operands[0][0] = operands[1][0] = one_in(generator, 5)
                                          ? integer(generator, below(generator, 5) - 1)
                                          : unknown_integer(generator, -1, count + 2);

    for (int branch = 1; branch <= count; branch++) {
        operands[0][branch] = one_in(generator, 4) ? value : random_step(generator, value);
        operands[1][branch] = one_in(generator, 2) ? operands[0][branch] : value;
    }

    int first = emit(&generator->to, (struct request){OP_CASE, "case", operands[0], 1 + count});
    if (one_in(generator, 2))
        return first;

    int second = emit(&generator->to, (struct request){OP_CASE, "case", operands[1], 1 + count});
    return one_in(generator, 4) ? second : combine(generator, first, second);
}

struct drawn_loop {
    int carries[MAX_CARRIES], nexts[MAX_CARRIES], count;
    int64_t trips;
    int index; /* which counts the iterations from 0, up or down */
};

static dotrt_shape stack_of(dotrt_shape shape, int64_t count) {
    for (int d = shape.rank++; d > 0; d--)
        shape.dims[d] = shape.dims[d - 1];
    shape.dims[0] = count;
    return shape_row_major(&shape);
}

/* Fills in the operands that place one layer of a stack. */
static int place_layer(struct generator *generator, const struct drawn_loop *loop, int rank,
                       int *starts) {
    for (int d = 0; d < rank; d++)
        starts[d] = d == 0 ? loop->index : integer(generator, 0);
    return rank;
}

static int read_layer(struct generator *generator, const struct drawn_loop *loop,
                      dotrt_shape shape) {
    dotrt_shape layer = stack_of(shape, 1);
    int operands[1 + MAX_RANK] = {
        random_value(generator, stack_of(shape, max64(1, loop->trips - one_in(generator, 8))))};
    int count = 1 + place_layer(generator, loop, layer.rank, operands + 1);

    int slice =
        emit(&generator->to, (struct request){OP_DYNAMIC_SLICE, "layer", operands, count,
                                              .attributes.slice_sizes = {layer.dims, layer.rank}});
    return emit_reshape(&generator->to, slice, shape.rank, shape.dims);
}

static int write_layer(struct generator *generator, const struct drawn_loop *loop, int stack,
                       int value) {
    dotrt_shape layer = stack_of(shape_of(generator, value), 1);
    int operands[2 + MAX_RANK] = {stack,
                                  emit_reshape(&generator->to, value, layer.rank, layer.dims)};
    int count = 2 + place_layer(generator, loop, layer.rank, operands + 2);
    return emit(&generator->to,
                (struct request){OP_DYNAMIC_UPDATE_SLICE, "stacked", operands, count});
}

/* The counter is carry 0. Returns the condition. */
static int count_trips(struct generator *generator, struct drawn_loop *loop, int64_t start) {
    struct emitter *to = &generator->to;
    int counter = loop->carries[0];
    int limit = one_in(generator, 3) ? unknown_integer(generator, start, loop->trips + 1)
                                     : integer(generator, start + loop->trips);

    loop->nexts[0] = emit_binary(to, OP_ADD, counter, integer(generator, 1));
    loop->index =
        one_in(generator, 3)
            ? emit_binary(to, OP_SUBTRACT, integer(generator, start + loop->trips - 1), counter)
            : emit_binary(to, OP_SUBTRACT, counter, integer(generator, start));

    if (one_in(generator, 2))
        return compare(generator, counter, one_in(generator, 4) ? DIRECTION_NE : DIRECTION_LT,
                       limit);
    return compare(generator, limit, DIRECTION_GT, counter);
}

static int end_loop(struct generator *generator, const struct drawn_loop *loop, int condition) {
    int operands[1 + 2 * MAX_CARRIES] = {condition};

    for (int i = 0; i < loop->count; i++) {
        operands[1 + i] = loop->carries[i];
        operands[1 + loop->count + i] = loop->nexts[i];
    }

    int value =
        emit(&generator->to, (struct request){OP_LOOP, "loop", operands, 1 + 2 * loop->count});
    for (int hidden = loop->carries[0]; hidden <= value && hidden < MAX_TRACKED_VALUES; hidden++)
        generator->is_hidden[hidden] = true;
    return value;
}

/* The carries are a counter, two values that may swap, and a stack of the first one's history. */
static int random_loop(struct generator *generator, int value) {
    static const int64_t lengths[] = {0, 1, 2, 3, 5, 8, 33, 37};
    struct emitter *to = &generator->to;
    dotrt_shape shape = shape_of(generator, value);
    int64_t start = below(generator, 3) - 1;
    struct drawn_loop loop = {.count = 4};

    loop.trips = lengths[below(generator, generator->depth > 1 ? 5 : COUNT_OF(lengths))];
    int initials[] = {
        integer(generator, start), value, random_value(generator, shape),
        random_value(generator, stack_of(shape, max64(1, loop.trips + one_in(generator, 4))))};
    for (int i = 0; i < loop.count; i++)
        loop.carries[i] = emit_unary(to, OP_LOOP_CARRY, initials[i]);

    int condition = count_trips(generator, &loop, start), next = loop.carries[1];
    if (one_in(generator, 2))
        next = combine(generator, next, read_layer(generator, &loop, shape));
    if (one_in(generator, 3))
        next = combine(generator, next, loop.carries[2]);

    loop.nexts[1] = one_in(generator, 8) ? loop.carries[2] : random_step(generator, next);
    loop.nexts[2] = loop.carries[1 + below(generator, 2)];
    loop.nexts[3] = write_layer(generator, &loop, loop.carries[3], loop.nexts[1]);

    int operands[] = {end_loop(generator, &loop, condition),
                      loop.carries[one_in(generator, 10)  ? 0
                                   : one_in(generator, 3) ? 3
                                                          : 1]};
    return emit(to, (struct request){OP_LOOP_RESULT, "final", operands, .operand_count = 2});
}

int random_control(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    if (generator->depth == 3 || shape.rank > 4 || shape_elements(&shape) > 2000)
        return value;

    generator->depth++;
    value = one_in(generator, 3) ? random_case(generator, value) : random_loop(generator, value);
    generator->depth--;
    return value;
}
