#include "tests/support/every_operation.h"

#include "base/numbers.h"
#include "ir/expand/expand.h"

static void add_result(struct emitter *emitter, int value) {
    if (!emitter->error)
        emitter->error = program_add_result(emitter->program, value, NULL, -1);
}

static void add_operation(struct emitter *emitter, enum op op, const int *operands,
                          struct attributes attributes) {
    add_result(emitter,
               emit(emitter, (struct request){op, op_name(op), operands, op_table[op].operand_count,
                                              .attributes = attributes}));
}

static void add_variants(struct emitter *emitter, enum op op, dotrt_type type, const int *inputs) {
    static const int formats[][2] = {{5, 10}, {8, 7}, {4, 3}, {3, 1}, {11, 30}};

    if (op == OP_CONVERT) {
        for (dotrt_type to = DOTRT_S4; to < (dotrt_type)TYPE_END; to++)
            add_result(emitter, emit_convert(emitter, inputs[0], to));
    } else if (op == OP_COMPARE) {
        for (int i = 0; i < (type_kind(type) == KIND_FLOAT ? 12 : 6); i++)
            add_operation(emitter, op, inputs,
                          (struct attributes){.direction = i % 6, .comparison = i / 6});
    } else if (op == OP_REDUCE_PRECISION) {
        for (int i = 0; i < COUNT_OF(formats); i++)
            add_operation(emitter, op, inputs,
                          (struct attributes){.exponent_bits = formats[i][0],
                                              .mantissa_bits = formats[i][1]});
    } else if (op == OP_SELECT) {
        add_result(emitter, emit_select(emitter, emit_convert(emitter, inputs[2], DOTRT_PRED),
                                        inputs[0], inputs[1]));
    } else if (op != OP_BITCAST_CONVERT && (op != OP_COMPLEX || type_bits(type) >= 32)) {
        add_operation(emitter, op, inputs, (struct attributes){0});
    }
}

static dotrt_error *build(struct emitter *emitter, dotrt_type type, int64_t count) {
    GUARD_ALLOCATIONS();
    dotrt_shape shape;
    int inputs[3];

    TRY(shape_make(type, 2, (int64_t[]){count / 4, 4}, &shape));
    for (int i = 0; i < COUNT_OF(inputs); i++)
        inputs[i] = emit(emitter, (struct request){OP_PARAMETER, "x", .shape = &shape});

    for (enum op op = OP_CONVERT; op < OP_COUNT; op++) {
        if (op_table[op].kinds >> type_kind(type) & 1)
            add_variants(emitter, op, type, inputs);
    }

    int operands[] = {inputs[2], emit_splat(emitter, &(dotrt_shape){.type = type}, 1)};
    for (int reducer = REDUCER_ADD;
         reducer <= (type_is_exact(type) ? REDUCER_XOR : REDUCER_MINIMUM); reducer++)
        add_operation(emitter, OP_REDUCE, operands,
                      (struct attributes){.dimensions = {(int64_t[]){1}, 1}, .reducer = reducer});
    return emitter->error;
}

dotrt_error *every_operation(dotrt_type type, int64_t count, dotrt_program **program) {
    TRY(program_create(type_name(type), program));
    return build(&(struct emitter){*program, .name = "v"}, type, count);
}
