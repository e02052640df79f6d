/* Imports a chlo.scan that is a cumulative reduction. Unlike `cumulative`, a scan starts from an
 * array of initial values, may run backwards, and also gives its last carry. */
#include "ir/formats/import/regions.h"

#include <inttypes.h>

#include "ir/dynamic/declare.h"
#include "ir/rules/shape_rules.h"

int declare_cumulative(struct emitter *to, int array, int64_t dimension, enum reducer reducer,
                       bool is_reversed) {
    struct request reverse = {OP_REVERSE, NULL, &array, 1,
                              .attributes.dimensions = {&dimension, 1}};
    struct request scan = reverse;
    scan.op = OP_CUMULATIVE;
    scan.attributes.reducer = reducer;

    if (is_reversed)
        array = declare_part(to, reverse, 0);
    array = declare_part(to, scan, 0);
    return is_reversed ? declare_part(to, reverse, 0) : array;
}

static bool is_filled_with(const dotrt_program *program, int value, struct scalar element) {
    while (program_at(program, value)->op == OP_BROADCAST)
        value = program_at(program, value)->operands[0];
    return is_constant(program, value, element);
}

static int declare_combined(struct emitter *to, enum reducer reducer, int lhs, int rhs) {
    return declare_part(
        to, (struct request){reducer_op(reducer), NULL, (int[]){lhs, rhs}, .operand_count = 2}, 0);
}

/* The carry is a reduction of its own, since a dimension that is empty has no last output. */
static int declare_carry(struct emitter *to, const struct link *link, int array, int initial) {
    dotrt_shape scalar = {program_shape(to->program, array)->type};
    int identity =
        emit_filled(to, &scalar, reduction_identity(reducer_op(link->reducer), scalar.type));
    struct request reduce = {OP_REDUCE, NULL, (int[]){array, identity}, 2,
                             .attributes = link->statement->attributes};

    return declare_combined(to, link->reducer, initial, declare_part(to, reduce, 0));
}

dotrt_error *add_scan(struct elaborator *elaborator, const struct link *link, const char *name,
                      const int *operands, struct value *value) {
    struct emitter to = {elaborator->program, name};
    struct int_list along = link->statement->attributes.dimensions;
    int array = operands[0], initial = operands[1];
    dotrt_shape shape = *program_shape(to.program, array), slice = {shape.type};
    int64_t kept[MAX_RANK];

    if (along.count != 1)
        return INVALID("chlo.scan needs one dimension");
    TRY(verify_dimensions(along, "dimension", &shape, (bool[MAX_RANK]){false}));

    for (int d = 0; d < shape.rank; d++) {
        if (d != along.items[0]) {
            kept[slice.rank] = d;
            slice.dims[slice.rank++] = shape.dims[d];
        }
    }

    const dotrt_shape *given = program_shape(to.program, initial);
    if (given->type != shape.type || !shape_same_dims(given, &slice))
        return INVALID("the initial value is %s, but must be %s without its dimension %" PRId64,
                       shape_text(given).string, shape_text(&shape).string, along.items[0]);

    int results[2] = {declare_cumulative(&to, array, along.items[0], link->reducer,
                                         link->statement->is_reversed)};
    TRY(to.error);

    if (!is_filled_with(to.program, initial,
                        reduction_identity(reducer_op(link->reducer), shape.type))) {
        struct request spread = {OP_BROADCAST, NULL, (int[]){initial, array}, 2,
                                 .attributes.dimensions = {kept, slice.rank}};
        results[0] = declare_combined(&to, link->reducer, declare_part(&to, spread, 0), results[0]);
    }

    results[1] = declare_carry(&to, link, array, initial);
    return name_results(elaborator, &to, results, 2, value);
}
