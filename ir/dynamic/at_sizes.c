/* Evaluates a bucket's program at one set of sizes. Specializing the general program might choose
 * another order for an einsum, but this keeps the numbers of the instructions that the bucket's
 * plan refers to. */
#include "ir/dynamic/buckets.h"

#include "ir/dynamic/declare.h"
#include "ir/dynamic/symbolic.h"

static dotrt_error *add_instruction(dotrt_program *program, const struct instruction *from) {
    struct instruction *copy = arena_copy(&program->arena, from, 1, sizeof *from);
    struct request request = request_like(from, from->operands);
    int64_t dims[MAX_RANK];

    if (from->entries) {
        struct int_list *list = request_entries(&request);
        int64_t *items = NEW_ARRAY(&program->arena, int64_t, list->count);
        for (int i = 0; i < list->count; i++)
            items[i] = sym_evaluate(from->entries[i], program->sizes);
        list->items = items;
    }
    for (int d = 0; d < from->shape.rank; d++)
        dims[d] = sym_evaluate(instruction_dim(from, d), program->sizes);

    copy->attributes = request.attributes;
    copy->dims = copy->entries = NULL;
    APPEND(&program->arena, &program->instructions, copy);
    return from->dims ? shape_resize(&copy->shape, dims, !shape_is_dense(&from->shape)) : NULL;
}

static dotrt_error *add_port(dotrt_program *program, const dotrt_program *from, dotrt_side side,
                             int number) {
    struct port port = from->ports[side].items[number];
    struct instruction *value = program->instructions.items[port.value];

    if (program_at(from, port.value)->dims)
        TRY(shape_resize(&port.declared.shape, value->shape.dims, port.keeps_strides));
    if (side == DOTRT_PARAMETERS)
        value->shape = port.declared.shape;

    APPEND(&program->arena, &program->ports[side], port);
    return NULL;
}

static dotrt_error *evaluate(dotrt_program *program, const dotrt_program *from,
                             const int64_t *sizes) {
    GUARD_ALLOCATIONS();
    program->sizes =
        arena_copy(&program->arena, sizes, program->general->dimensions.count, sizeof *sizes);

    for (int value = 0; value < from->instructions.count; value++)
        TRY(add_instruction(program, program_at(from, value)));

    for (dotrt_side side = DOTRT_PARAMETERS; side <= DOTRT_RESULTS; side++) {
        for (int i = 0; i < from->ports[side].count; i++)
            TRY(add_port(program, from, side, i));
    }
    return NULL;
}

dotrt_error *program_at_sizes(dotrt_program *general, dotrt_program *from, const int64_t *sizes,
                              dotrt_program **program) {
    dotrt_program *made;
    TRY(program_begin_replay(general, &made));
    made->literal_owner = program_retain(from);
    return HAND_OVER(evaluate(made, from, sizes), made, program, dotrt_program_release);
}
