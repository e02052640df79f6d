#include "ir/passes/single_contraction.h"

#include <string.h>

#include "base/numbers.h"

static int find_longest(const struct sym_dims *dims, struct int_list dimensions) {
    int longest = 0;

    for (int i = 1; i < dimensions.count; i++) {
        if (dims->at[dimensions.items[i]].value > dims->at[dimensions.items[longest]].value)
            longest = i;
    }
    return longest;
}

int emit_single_contraction(struct emitter *emitter, struct request dot) {
    struct request parts = {OP_DOT, NULL, dot.operands, 2, .attributes = dot.attributes};
    struct attributes *numbers = &parts.attributes;
    struct int_list *inner[] = {&numbers->lhs_contracting_dims, &numbers->rhs_contracting_dims};
    struct int_list *batch[] = {&numbers->lhs_batch_dims, &numbers->rhs_batch_dims};

    struct sym_dims lhs = program_dims(emitter->program, dot.operands[0]), dims = {0};
    int64_t batches[2][MAX_RANK], places[MAX_RANK], terms = 1;
    int longest = find_longest(&lhs, *inner[0]), summed = 0;

    for (int i = 0; i < inner[0]->count; i++) {
        if (i == longest)
            continue;

        for (int side = 0; side < 2; side++)
            batches[side][summed] = inner[side]->items[i];
        places[summed] = summed;
        dims.at[summed] = lhs.at[inner[0]->items[i]];
        terms *= dims.at[summed++].value;
    }

    int64_t smaller = min64(shape_elements(program_shape(emitter->program, dot.operands[0])),
                            shape_elements(program_shape(emitter->program, dot.operands[1])));
    if (emitter->error || terms <= 1 || shape_elements(dot.shape) > 2 * smaller / terms ||
        summed + dot.shape->rank > MAX_RANK)
        return emit(emitter, dot);

    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < batch[side]->count; i++)
            batches[side][summed + i] = batch[side]->items[i];
        *batch[side] = (struct int_list){batches[side], summed + batch[side]->count};
        *inner[side] = (struct int_list){inner[side]->items + longest, 1};
    }

    struct sym_dims result = sym_dims_of(dot.shape, dot.dims);
    memcpy(dims.at + summed, result.at, result.rank * sizeof *result.at);
    dims.rank = summed + result.rank;

    int sum = emit_sum(emitter, emit_shaped(emitter, parts, DOTRT_F32, &dims),
                       (struct int_list){places, summed});
    return emit(emitter,
                (struct request){OP_CONVERT, dot.name, &sum, 1, dot.shape, .dims = dot.dims});
}
