/* Random members of the dot family. */
#include "tests/support/generator.h"

#include "ir/rules/dot.h"

struct numbers {
    int64_t batch[2][MAX_RANK], contracting[2][MAX_RANK];
    int batch_count, contracting_count;
    int64_t ragged, group;
};

static struct attributes attributes_of(const struct numbers *numbers, int own) {
    return (struct attributes){
        .lhs_batch_dims = {numbers->batch[own], numbers->batch_count},
        .rhs_batch_dims = {numbers->batch[!own], numbers->batch_count},
        .lhs_contracting_dims = {numbers->contracting[own], numbers->contracting_count},
        .rhs_contracting_dims = {numbers->contracting[!own], numbers->contracting_count},
    };
}

/* Gives the dimensions of `own` roles, and returns a partner with `spare` more dimensions, whose
 * places are left in `spare_places`. Index 0 of the numbers is for `own`. */
static dotrt_shape choose_partner(struct generator *generator, const dotrt_shape *own,
                                  struct numbers *numbers, int spare, int64_t *spare_places) {
    int64_t order[MAX_RANK], places[MAX_RANK];
    numbers->contracting_count =
        (int)min64(own->rank, one_in(generator, 3) ? below(generator, 4) : 1);
    numbers->batch_count = one_in(generator, 2)
                               ? 0
                               : (int)below(generator, own->rank - numbers->contracting_count + 1);

    int shared = numbers->contracting_count + numbers->batch_count;
    dotrt_shape partner = {own->type, .rank = shared + spare};
    random_order(generator, order, own->rank);
    random_order(generator, places, partner.rank);

    int64_t shared_elements = 1, depth = 1;
    for (int i = 0; i < shared; i++) {
        bool contracts = i < numbers->contracting_count;
        int slot = contracts ? i : i - numbers->contracting_count;

        (contracts ? numbers->contracting : numbers->batch)[0][slot] = order[i];
        (contracts ? numbers->contracting : numbers->batch)[1][slot] = places[i];
        partner.dims[places[i]] = own->dims[order[i]];
        shared_elements *= max64(own->dims[order[i]], 1);
        depth *= contracts ? max64(own->dims[order[i]], 1) : 1;
    }

    int64_t own_elements = 1;
    for (int d = 0; d < own->rank; d++)
        own_elements *= max64(own->dims[d], 1);

    int64_t room = generator->max_elements / max64(shared_elements, own_elements / depth);
    for (int i = 0; i < spare; i++) {
        spare_places[i] = places[shared + i];
        partner.dims[spare_places[i]] = random_size(generator, room);
        room /= max64(partner.dims[spare_places[i]], 1);
    }
    return partner;
}

static int random_scale(struct generator *generator, int operand) {
    dotrt_shape scale = shape_of(generator, operand);
    scale.type = one_in(generator, 4)   ? DOTRT_F8E8M0FNU
                 : one_in(generator, 4) ? DOTRT_BF16
                                        : DOTRT_F32;
    scale.rank = one_in(generator, 4) ? 0 : scale.rank;

    for (int d = 0; d < scale.rank; d++) {
        int64_t blocks = one_in(generator, 2)   ? 1
                         : one_in(generator, 2) ? scale.dims[d]
                                                : 2 + below(generator, 3);
        scale.dims[d] = blocks > 0 && scale.dims[d] % blocks == 0 ? blocks : 1;
    }
    return random_value(generator, scale);
}

/* Group sizes that mostly fit, but may be negative, and may add up to less or more than the
 * dimension. */
static int random_group_sizes(struct generator *generator, const struct attributes *dot,
                              const dotrt_shape *lhs, int64_t groups) {
    int64_t prefix[MAX_RANK];
    int count = one_in(generator, 2) ? ragged_prefix_dims(dot, lhs->rank, prefix) : 0;
    dotrt_shape shape = {one_in(generator, 4) ? DOTRT_S64 : DOTRT_S32, .rank = count + 1};

    for (int d = 0; d < count; d++)
        shape.dims[d] = lhs->dims[prefix[d]];
    shape.dims[count] = groups;

    int64_t limit = 2 * lhs->dims[dot->lhs_ragged_dims.items[0]] / max64(groups, 1) + 2;
    int sizes = emit_binary(&generator->to, OP_REMAINDER, random_value(generator, shape),
                            emit_splat(&generator->to, &shape, (double)limit));
    return one_in(generator, 5) ? sizes : emit_unary(&generator->to, OP_ABS, sizes);
}

/* Makes the dot ragged along a random left dimension, if the right one has a dimension to spare. */
static void make_ragged(struct generator *generator, struct request *dot, int *operands,
                        struct numbers *numbers, int spare) {
    dotrt_shape lhs = shape_of(generator, operands[0]), rhs = shape_of(generator, operands[1]);
    struct attributes attributes = dot->attributes;
    numbers->ragged = below(generator, lhs.rank);
    attributes.lhs_ragged_dims = (struct int_list){&numbers->ragged, 1};

    bool rows = ragged_mode(&attributes) == RAGGED_ROWS;
    if (rows && spare == 0)
        return;

    attributes.rhs_group_dims = (struct int_list){&numbers->group, rows};
    operands[2] = random_group_sizes(generator, &attributes, &lhs,
                                     rows ? rhs.dims[numbers->group] : 1 + below(generator, 3));
    *dot = (struct request){OP_RAGGED_DOT, "ragged", operands, 3, .attributes = attributes};
}

/* Appends the dot with a result type other than the inferred type. */
static int emit_as(struct generator *generator, struct request dot, dotrt_type type) {
    const dotrt_shape *shapes[4];
    for (int i = 0; i < dot.operand_count; i++)
        shapes[i] = program_shape(generator->to.program, dot.operands[i]);

    dotrt_shape shape = {0};
    struct signature signature = {dot.op, shapes, dot.operand_count, .attributes = &dot.attributes};
    generator->to.error =
        error_first(generator->to.error, op_table[dot.op].infer(&signature, &shape));

    shape.type = type;
    dot.shape = &shape;
    return emit(&generator->to, dot);
}

int random_dot(struct generator *generator, int value) {
    dotrt_shape own = shape_of(generator, value);
    struct numbers numbers = {0};
    int64_t spare_places[MAX_RANK] = {0};
    int spare = own.rank > 5 ? 0 : one_in(generator, 2) ? 1 : (int)below(generator, 3);

    dotrt_shape partner = choose_partner(generator, &own, &numbers, spare, spare_places);
    partner.type = one_in(generator, 6) ? random_type(generator) : own.type;
    numbers.group = spare_places[0];

    int place = (int)below(generator, 2);
    int operands[4];
    operands[place] = value;
    operands[!place] = random_value(generator, partner);
    if (type_kind(partner.type) == KIND_COMPLEX && one_in(generator, 3))
        operands[!place] = emit_unary(&generator->to, OP_CONJ, operands[!place]);

    struct request dot = {OP_DOT, "dot", operands, 2, .attributes = attributes_of(&numbers, place)};
    dotrt_type type = type_promote(own.type, partner.type);
    if (one_in(generator, 5))
        dot.attributes.algorithm = (int)below(generator, ALGORITHM_F64 + 1);
    if (one_in(generator, 4))
        type = one_in(generator, 2)  ? random_type(generator)
               : type_is_exact(type) ? DOTRT_S32
                                     : type_promote(type, DOTRT_F32);

    if (place == 0 && own.rank > 0 && one_in(generator, 4)) {
        make_ragged(generator, &dot, operands, &numbers, spare);
    } else if (type_kind(own.type) != KIND_COMPLEX && type_kind(partner.type) != KIND_COMPLEX &&
               one_in(generator, 10)) {
        operands[2] = random_scale(generator, operands[0]);
        operands[3] = random_scale(generator, operands[1]);
        dot = (struct request){OP_SCALED_DOT, "scaled", operands, 4,
                               .attributes = attributes_of(&numbers, place)};
        type = one_in(generator, 2) ? DOTRT_F32 : DOTRT_BF16;
    }
    return emit_as(generator, dot, type);
}

static int maybe_scaled(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    if (one_in(generator, 2))
        return value;

    int factor = emit_splat(&generator->to, &shape, (double)(below(generator, 12) - 4) / 4);
    return one_in(generator, 2) ? emit_binary(&generator->to, OP_MULTIPLY, value, factor)
                                : emit_binary(&generator->to, OP_MULTIPLY, factor, value);
}

/* alpha * dot + beta * c, in the spellings that fold into a GEMM, and their near misses. */
int random_linear_update(struct generator *generator, int value) {
    int product = random_dot(generator, value);
    if (one_in(generator, 4))
        product = random_view(generator, product);

    dotrt_shape shape = shape_of(generator, product);
    int terms[] = {maybe_scaled(generator, product), 0};
    terms[1] = maybe_scaled(generator, random_value(generator, shape));

    int first = (int)below(generator, 2);
    enum op op = shape.type != DOTRT_PRED && one_in(generator, 3) ? OP_SUBTRACT : OP_ADD;
    return maybe_scaled(generator, emit_binary(&generator->to, op, terms[first], terms[!first]));
}

int random_solve(struct generator *generator, int value) {
    dotrt_shape shape = shape_of(generator, value);
    struct attributes attributes = {
        .left_side = one_in(generator, 2),
        .lower = one_in(generator, 2),
        .unit_diagonal = one_in(generator, 3),
        .transpose_a = (int)below(generator, 3),
    };
    if (shape.rank < 2 || type_is_exact(shape.type))
        return value;

    int64_t order = shape.dims[shape.rank - (attributes.left_side ? 2 : 1)];
    shape.dims[shape.rank - 1] = shape.dims[shape.rank - 2] = order;
    if (order > 64 || shape_elements(&shape) > 4 * generator->max_elements)
        return value;

    /* A diagonal that dominates keeps the solution finite. */
    struct emitter *to = &generator->to;
    shape = shape_row_major(&shape);
    dotrt_shape counters = shape;
    counters.type = DOTRT_S32;

    int indices[2];
    for (int i = 0; i < 2; i++)
        indices[i] = emit(to, (struct request){OP_IOTA, "iota", .shape = &counters,
                                               .attributes.iota_dimension = shape.rank - 1 - i});

    int on_diagonal =
        emit(to, (struct request){OP_COMPARE, "diagonal", indices, .operand_count = 2});
    int small =
        emit_binary(to, OP_MULTIPLY, emit_unary(to, OP_TANH, random_value(generator, shape)),
                    emit_splat(to, &shape, 1 / (double)(order + 1)));
    int large = emit_binary(to, OP_ADD, small, emit_splat(to, &shape, 2));

    int operands[] = {emit_select(to, on_diagonal, large, small), value};
    return emit(
        to, (struct request){OP_TRIANGULAR_SOLVE, "solve", operands, 2, .attributes = attributes});
}
