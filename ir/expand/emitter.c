/* The emitter, with which expansions and passes append instructions. */
#include "ir/expand/expand.h"

#include <string.h>

#include "ir/dynamic/declare.h"

static void name_part(const struct emitter *emitter, struct request *request) {
    if (!request->name)
        request->name =
            arena_printf(&emitter->program->arena, "%s.%s", emitter->name, op_name(request->op));
}

/* After a failure the emitter returns value 0, which is safe to inspect: every expansion has an
 * operand, so instruction 0 exists. */
int emit(struct emitter *emitter, struct request request) {
    int value = 0;
    name_part(emitter, &request);
    if (!emitter->error)
        emitter->error = program_add(emitter->program, &request, &value);
    return emitter->error ? 0 : value;
}

int declare_part(struct emitter *emitter, struct request request, unsigned varies) {
    struct dynamic_dims dynamic = {.inferred = varies};
    int value = 0;

    name_part(emitter, &request);
    if (!emitter->error)
        emitter->error =
            program_declare(emitter->program, &request, varies ? &dynamic : NULL, &value);
    return emitter->error ? 0 : value;
}

int declare_convert(struct emitter *emitter, int operand, dotrt_type type) {
    const struct instruction *source = program_at(emitter->program, operand);
    dotrt_shape shape = shape_row_major(&source->shape);
    if (shape.type == type)
        return operand;

    shape.type = type;
    return declare_part(emitter, (struct request){OP_CONVERT, NULL, &operand, 1, .shape = &shape},
                        source->varies);
}

int emit_unary(struct emitter *emitter, enum op op, int operand) {
    return emit(emitter, (struct request){op, .operands = &operand, .operand_count = 1});
}

int emit_binary(struct emitter *emitter, enum op op, int lhs, int rhs) {
    return emit(emitter, (struct request){op, .operands = (int[]){lhs, rhs}, .operand_count = 2});
}

int emit_select(struct emitter *emitter, int predicate, int on_true, int on_false) {
    int operands[] = {predicate, on_true, on_false};
    return emit(emitter, (struct request){OP_SELECT, .operands = operands, .operand_count = 3});
}

int emit_filled(struct emitter *emitter, const dotrt_shape *shape, struct scalar element) {
    if (emitter->error)
        return 0;

    void *literal = arena_allocate(&emitter->program->arena, 1, type_bytes(shape->type));
    element_store(shape->type, literal, 0, element);

    dotrt_shape dense = shape_row_major(shape);
    return emit(emitter, (struct request){OP_CONSTANT, .shape = &dense,
                                          .attributes = {.literal = literal, .splat = true}});
}

int emit_splat(struct emitter *emitter, const dotrt_shape *shape, double value) {
    return emit_filled(emitter, shape,
                       scalar_convert((struct scalar){.real = value}, DOTRT_F64, shape->type));
}

int emit_convert(struct emitter *emitter, int operand, dotrt_type type) {
    dotrt_shape shape = shape_row_major(program_shape(emitter->program, operand));
    if (shape.type == type)
        return operand;

    shape.type = type;
    return emit(emitter, (struct request){OP_CONVERT, .operands = &operand, .operand_count = 1,
                                          .shape = &shape});
}

int emit_transpose(struct emitter *emitter, int operand, const int64_t *order) {
    if (emitter->error)
        return 0;

    int rank = program_shape(emitter->program, operand)->rank;
    int in_place = 0;
    while (in_place < rank && order[in_place] == in_place)
        in_place++;
    if (in_place == rank)
        return operand;

    return emit(emitter, (struct request){OP_TRANSPOSE, .operands = &operand, .operand_count = 1,
                                          .attributes.dimensions = {order, rank}});
}

int emit_reshape(struct emitter *emitter, int operand, int rank, const int64_t *dims) {
    const dotrt_shape *current = program_shape(emitter->program, operand);
    dotrt_shape shape;

    if (!emitter->error)
        emitter->error = shape_make(current->type, rank, dims, &shape);
    if (emitter->error || shape_same_dims(current, &shape))
        return operand;

    return emit(emitter, (struct request){OP_RESHAPE, .operands = &operand, .operand_count = 1,
                                          .shape = &shape});
}

int emit_broadcast(struct emitter *emitter, int operand, const dotrt_shape *like,
                   const int64_t *places) {
    const dotrt_shape *from = program_shape(emitter->program, operand);
    dotrt_shape shape = shape_row_major(like);
    shape.type = from->type;

    return emit(emitter, (struct request){OP_BROADCAST, NULL, &operand, 1, &shape,
                                          .attributes.dimensions = {places, from->rank}});
}

int emit_resize(struct emitter *emitter, int operand, const int64_t *dims) {
    const dotrt_shape *shape = program_shape(emitter->program, operand);
    int64_t slice[MAX_RANK][3], padding[MAX_RANK][3] = {{0}};
    bool shrinks = false, grows = false;

    for (int d = 0; d < shape->rank; d++) {
        memcpy(slice[d], (int64_t[]){0, dims[d], 1}, sizeof slice[d]);
        padding[d][1] = dims[d] - shape->dims[d];
        shrinks |= dims[d] < shape->dims[d];
        grows |= dims[d] > shape->dims[d];
    }

    if (grows) {
        int operands[] = {operand, emit_splat(emitter, &(dotrt_shape){.type = shape->type}, 0)};
        return emit(emitter,
                    (struct request){OP_PAD, NULL, operands, 2,
                                     .attributes.padding = {(int64_t *)padding, 3 * shape->rank}});
    }
    if (!shrinks)
        return operand;
    return emit(emitter, (struct request){OP_SLICE, NULL, &operand, 1,
                                          .attributes.slice = {(int64_t *)slice, 3 * shape->rank}});
}

int emit_sum(struct emitter *emitter, int operand, struct int_list dimensions) {
    dotrt_shape scalar = {.type = program_shape(emitter->program, operand)->type};
    int operands[] = {operand, emit_splat(emitter, &scalar, 0)};

    return emit(emitter,
                (struct request){OP_REDUCE, .operands = operands, .operand_count = 2,
                                 .attributes = {.dimensions = dimensions, .reducer = REDUCER_ADD}});
}
