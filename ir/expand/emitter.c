/* The emitter, with which expansions and passes append instructions. */
#include "ir/expand/expand.h"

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

int emit_shaped(struct emitter *emitter, struct request request, dotrt_type type,
                const struct sym_dims *dims) {
    dotrt_shape shape;
    if (!emitter->error)
        emitter->error = sym_dims_shape(type, dims, &shape);

    request.shape = &shape;
    request.dims = dims->at;
    return emit(emitter, request);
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

int emit_filled_dims(struct emitter *emitter, dotrt_type type, const struct sym_dims *dims,
                     struct scalar element) {
    if (emitter->error)
        return 0;

    void *literal = arena_allocate(&emitter->program->arena, 1, type_bytes(type));
    element_store(type, literal, 0, element);

    struct request splat = {OP_CONSTANT, .attributes = {.literal = literal, .splat = true}};
    return emit_shaped(emitter, splat, type, dims);
}

int emit_filled(struct emitter *emitter, const dotrt_shape *shape, struct scalar element) {
    if (emitter->error)
        return 0;

    struct sym_dims dims = sym_dims_of(shape, NULL);
    return emit_filled_dims(emitter, shape->type, &dims, element);
}

static struct scalar element_of(dotrt_type type, double value) {
    return scalar_convert((struct scalar){.real = value}, DOTRT_F64, type);
}

int emit_splat(struct emitter *emitter, const dotrt_shape *shape, double value) {
    return emit_filled(emitter, shape, element_of(shape->type, value));
}

int emit_splat_like(struct emitter *emitter, int like, double value) {
    dotrt_type type = program_shape(emitter->program, like)->type;
    struct sym_dims dims = program_dims(emitter->program, like);
    return emit_filled_dims(emitter, type, &dims, element_of(type, value));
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

int emit_reshape_dims(struct emitter *emitter, int operand, const struct sym_dims *dims) {
    const struct instruction *source = program_at(emitter->program, operand);
    bool is_same = source->shape.rank == dims->rank;
    for (int d = 0; is_same && d < dims->rank; d++)
        is_same = sym_equal(instruction_dim(source, d), dims->at[d]);

    if (emitter->error || is_same)
        return operand;
    return emit_shaped(emitter, (struct request){OP_RESHAPE, NULL, &operand, .operand_count = 1},
                       source->shape.type, dims);
}

int emit_reshape(struct emitter *emitter, int operand, int rank, const int64_t *dims) {
    dotrt_shape shape = {0};
    if (!emitter->error)
        emitter->error =
            shape_make(program_shape(emitter->program, operand)->type, rank, dims, &shape);

    struct sym_dims fixed = sym_dims_of(&shape, NULL);
    return emit_reshape_dims(emitter, operand, &fixed);
}

int emit_broadcast(struct emitter *emitter, int operand, const struct sym_dims *dims,
                   const int64_t *places) {
    const dotrt_shape *from = program_shape(emitter->program, operand);
    struct request broadcast = {OP_BROADCAST, NULL, &operand, 1,
                                .attributes.dimensions = {places, from->rank}};
    return emit_shaped(emitter, broadcast, from->type, dims);
}

static void set_triple(struct entries *entries, ptrdiff_t dimension, symint a, symint b, symint c) {
    entries->at[3 * dimension] = a;
    entries->at[3 * dimension + 1] = b;
    entries->at[3 * dimension + 2] = c;
}

int emit_resize(struct emitter *emitter, int operand, const struct sym_dims *dims) {
    const struct instruction *source = program_at(emitter->program, operand);
    struct entries slice, padding;
    bool changes = false, grows = false;

    for (int d = 0; d < dims->rank; d++) {
        symint growth = sym_subtract(dims->at[d], instruction_dim(source, d));
        set_triple(&slice, d, sym(0), dims->at[d], sym(1));
        set_triple(&padding, d, sym(0), growth, sym(0));
        changes |= !sym_is(growth, 0);
        grows |= !sym_at_most(growth, sym(0));
    }
    if (!changes)
        return operand;

    dotrt_shape scalar = {.type = source->shape.type};
    int operands[] = {operand, grows ? emit_splat(emitter, &scalar, 0) : 0};
    struct request request = {grows ? OP_PAD : OP_SLICE, NULL, operands,
                              .operand_count = 1 + grows};

    request_set_entries(&request, grows ? &padding : &slice, 3 * dims->rank);
    return emit(emitter, request);
}

int emit_slice(struct emitter *emitter, const char *name, int operand, int dimension, symint start,
               symint limit, symint stride) {
    const struct instruction *source = program_at(emitter->program, operand);
    struct request request = {OP_SLICE, name, &operand, .operand_count = 1};
    struct entries entries;

    for (int d = 0; d < source->shape.rank; d++)
        set_triple(&entries, d, sym(0), instruction_dim(source, d), sym(1));
    set_triple(&entries, dimension, start, limit, stride);

    request_set_entries(&request, &entries, 3 * source->shape.rank);
    return emit(emitter, request);
}

int emit_reduce(struct emitter *emitter, enum reducer reducer, int operand,
                struct int_list dimensions) {
    dotrt_shape scalar = {.type = program_shape(emitter->program, operand)->type};
    int operands[] = {operand, emit_splat(emitter, &scalar, 0)};

    return emit(emitter,
                (struct request){OP_REDUCE, .operands = operands, .operand_count = 2,
                                 .attributes = {.dimensions = dimensions, .reducer = reducer}});
}

int emit_sum(struct emitter *emitter, int operand, struct int_list dimensions) {
    return emit_reduce(emitter, REDUCER_ADD, operand, dimensions);
}
