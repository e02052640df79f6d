/* Expands a sort into an argsort of its keys and a gather. The result is the second operand in the
 * order of the keys, or the keys themselves if there is no second operand. CSE lets the sorts of
 * several payloads share one argsort. */
#include "ir/expand/expand.h"

#include "base/numbers.h"

static dotrt_error *verify_payload(const dotrt_program *program, const struct request *request) {
    if (request->operand_count > 2)
        return INVALID("sort takes keys and at most one payload, but has %d operands",
                       request->operand_count);

    const struct instruction *keys = program_at(program, request->operands[0]);
    const struct instruction *payload =
        program_at(program, request->operands[request->operand_count - 1]);

    for (int d = 0; d < keys->shape.rank && d < payload->shape.rank; d++)
        sym_guard_equal(instruction_dim(keys, d), instruction_dim(payload, d));
    if (!shape_same_dims(&keys->shape, &payload->shape))
        return INVALID("the keys are %s, but the payload is %s", shape_text(&keys->shape).string,
                       shape_text(&payload->shape).string);
    return NULL;
}

dotrt_error *expand_sort(dotrt_program *program, const struct request *request, int *value) {
    struct emitter to = {program, request->name};
    TRY(verify_payload(program, request));

    int order = emit(&to, (struct request){OP_ARGSORT, NULL, request->operands, 1,
                                           .attributes = request->attributes});
    TRY(to.error);

    int operands[] = {request->operands[request->operand_count - 1], order};
    const dotrt_shape *payload = program_shape(program, operands[0]);
    struct int_list along = request->attributes.dimensions;
    int64_t others[MAX_RANK], sizes[MAX_RANK];

    for (int d = 0; d < payload->rank; d++) {
        others[d] = d + (d >= along.items[0]);
        sizes[d] = min64(1, payload->dims[d]);
    }

    struct int_list batches = {others, payload->rank - 1};
    struct attributes gather = {
        .collapsed_slice_dims = along,
        .start_index_map = along,
        .operand_batching_dims = batches,
        .start_indices_batching_dims = batches,
        .index_vector_dim = payload->rank,
        .slice_sizes = {sizes, payload->rank},
    };
    *value = emit(&to, (struct request){OP_GATHER, request->name, operands, 2, request->shape,
                                        gather, request->dims});
    return to.error;
}
