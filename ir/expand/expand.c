#include "ir/expand/expand.h"

#include <string.h>

#include "ir/dynamic/declare.h"

static void name_part(const struct emitter *emitter, struct request *request) {
    if (!request->name)
        request->name =
            arena_printf(&emitter->program->arena, "%s.%s", emitter->name, op_name(request->op));
}

/* After a failure the parts stand for instruction 0, which exists, since expansions have operands.
 */
int emit(struct emitter *emitter, struct request request) {
    int value = 0;
    name_part(emitter, &request);
    if (!emitter->error)
        emitter->error = program_add(emitter->program, &request, &value);
    return emitter->error ? 0 : value;
}

int declare_part(struct emitter *emitter, struct request request, unsigned varies) {
    struct sizing sizing = {.inferred = varies};
    int value = 0;

    name_part(emitter, &request);
    if (!emitter->error)
        emitter->error =
            program_declare(emitter->program, &request, varies ? &sizing : NULL, &value);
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

static void major_to_minor(const dotrt_shape *shape, int64_t *order) {
    int64_t reversed[MAX_RANK];
    shape_minor_to_major(shape, reversed);
    for (int i = 0; i < shape->rank; i++)
        order[i] = reversed[shape->rank - 1 - i];
}

/* The same bits in row-major order, as elements of a wider or a narrower type. */
static int emit_other_width(struct emitter *emitter, int operand, dotrt_type type) {
    const dotrt_shape *from = program_shape(emitter->program, operand);
    int64_t parts = type_bits(type) / type_bits(from->type);
    int64_t wide_count = shape_elements(from) / (parts > 0 ? parts : 1);
    int64_t dims[] = {wide_count, parts > 0 ? parts : type_bits(from->type) / type_bits(type)};
    dotrt_shape shape = {0};

    operand = emit_reshape(emitter, operand, parts > 0 ? 2 : 1, dims);
    if (!emitter->error)
        emitter->error = shape_make(type, parts > 0 ? 1 : 2, dims, &shape);
    return emit(emitter, (struct request){OP_BITCAST_CONVERT, NULL, &operand, 1, .shape = &shape});
}

/* A bitcast keeps the order of the elements in memory, as the two declared layouts give it. */
dotrt_error *expand_bitcast(dotrt_program *program, const struct request *request, int *value) {
    const dotrt_shape *from = program_shape(program, request->operands[0]);
    const dotrt_shape *to = request->shape;

    if (!to)
        return INVALID("bitcast needs a shape, since none can be inferred");
    if (!shape_is_dense(from))
        return UNSUPPORTED("a bitcast takes a dense operand, but this one is %s",
                           shape_text(from).string);

    int64_t from_order[MAX_RANK], to_order[MAX_RANK];
    major_to_minor(from, from_order);
    major_to_minor(to, to_order);

    int64_t stored_dims[MAX_RANK], logical_order[MAX_RANK];
    for (int i = 0; i < to->rank; i++) {
        stored_dims[i] = to->dims[to_order[i]];
        logical_order[to_order[i]] = i;
    }

    struct emitter emitter = {.program = program, .name = request->name};
    int stored = emit_transpose(&emitter, request->operands[0], from_order);
    if (type_bits(from->type) != type_bits(to->type))
        stored = emit_other_width(&emitter, stored, to->type);

    int reshaped = emit_reshape(&emitter, stored, to->rank, stored_dims);
    int logical = emit_transpose(&emitter, reshaped, logical_order);

    enum op last = program_shape(program, logical)->type == to->type ? OP_COPY : OP_BITCAST_CONVERT;
    *value = emit(&emitter, (struct request){last, request->name, &logical, 1, .shape = to});
    return emitter.error;
}
