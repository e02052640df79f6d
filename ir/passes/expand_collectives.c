/* NCCL and MPI reduce only some types in some ways, and their maximum of floats drops NaNs. For the
 * rest, each rank is sent what it needs of every other's array, and reduces that itself. */
#include "ir/passes/passes.h"

#include "ir/collective.h"

static bool libraries_reduce(enum reducer reducer, dotrt_type type) {
    bool is_number = type_bits(type) >= 8 && type != DOTRT_PRED;

    if (reducer == REDUCER_ADD)
        return is_number;
    if (reducer == REDUCER_MULTIPLY)
        return is_number && type_kind(type) != KIND_COMPLEX;
    return is_number && type_is_exact(type) &&
           (reducer == REDUCER_MAXIMUM || reducer == REDUCER_MINIMUM);
}

static bool needs_expanding(const struct instruction *instruction) {
    return (instruction->op == OP_ALL_REDUCE || instruction->op == OP_REDUCE_SCATTER) &&
           !libraries_reduce(instruction->attributes.reducer, instruction->shape.type);
}

/* Gives a row from each member. The groups are by rank, since a channel would change their meaning
 * for an all-to-all. */
static int emit_exchange(struct rewrite *rewrite, const struct request *request, int members,
                         int64_t length) {
    struct emitter *to = &rewrite->to;
    struct attributes attributes = {
        .dimensions = {(int64_t[]){0}, 1},
        .groups = collective_groups(rewrite->scratch, rewrite->from->grid, request->op,
                                    &request->attributes),
        .uses_global_ids = true,
    };

    /* The dimension that is scattered goes first, so that each member's part is in one piece. */
    int along = collective_dimension(&request->attributes);
    int64_t order[MAX_RANK] = {along};
    for (int d = 1; d < request->shape->rank; d++)
        order[d] = d <= along ? d - 1 : d;

    bool scatters = request->op == OP_REDUCE_SCATTER;
    int operand = emit_transpose(to, request->operands[0], order);
    operand = emit_reshape(to, operand, 2, (int64_t[]){scatters ? members : 1, length});

    return emit(to, (struct request){scatters ? OP_ALL_TO_ALL : OP_ALL_GATHER, NULL, &operand, 1,
                                     .attributes = attributes});
}

static int emit_local_reduction(struct rewrite *rewrite, const struct request *request) {
    struct emitter *to = &rewrite->to;
    const dotrt_shape *shape = request->shape;
    int members = collective_group_size(rewrite->from->grid, request->op, &request->attributes);
    enum reducer reducer = request->attributes.reducer;

    /* Some narrow floats have no infinity to start from. */
    dotrt_type wide = type_is_exact(shape->type) ? shape->type : type_widened(shape->type);
    int operands[] = {
        emit_convert(to, emit_exchange(rewrite, request, members, shape_elements(shape)), wide),
        emit_filled(to, &(dotrt_shape){wide}, reduction_identity(reducer_op(reducer), wide)),
    };

    struct attributes over_members = {.dimensions = {(int64_t[]){0}, 1}, .reducer = (int)reducer};
    int reduced = emit(
        to, (struct request){OP_REDUCE, request->name, operands, 2, .attributes = over_members});
    reduced = emit_convert(to, reduced, shape->type);

    int along = collective_dimension(&request->attributes);
    int64_t dims[MAX_RANK], back[MAX_RANK];
    for (int d = 0; d < shape->rank; d++) {
        back[d] = d == along ? 0 : d < along ? d + 1 : d;
        dims[back[d]] = shape->dims[d];
    }
    return emit_transpose(to, emit_reshape(to, reduced, shape->rank, dims), back);
}

dotrt_error *expand_collectives(struct rewrite *rewrite) {
    int count = rewrite->from->instructions.count;
    int first = 0;

    while (first < count && !needs_expanding(program_at(rewrite->from, first)))
        first++;
    if (first == count)
        return NULL;

    TRY(rewrite_begin(rewrite));
    for (int value = 0; value < count && !rewrite->to.error; value++) {
        const struct instruction *instruction = program_at(rewrite->from, value);
        struct request request = rewrite_request(rewrite, value);

        rewrite->to.name = instruction->name;
        rewrite_replace(rewrite, value,
                        needs_expanding(instruction) ? emit_local_reduction(rewrite, &request)
                                                     : emit(&rewrite->to, request));
        if (rewrite->to.error)
            rewrite->to.error = error_wrap(rewrite->to.error, "instruction '%s'", request.name);
    }
    return rewrite_finish(rewrite);
}
