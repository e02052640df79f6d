/* The pass `concatenations`. A concatenation becomes one copy for each operand, and its readers
 * cannot fuse with those copies. If its two operands have one shape, as the halves of a rotary
 * embedding have, it is also a select between their broadcasts, which fuses like any elementwise
 * operation. */
#include "ir/passes/passes.h"

/* Finds the values that only elementwise operations read, directly or through views. */
static const bool *find_fusing(const struct rewrite *rewrite) {
    const dotrt_program *program = rewrite->from;
    bool *fuses = NEW_ARRAY(rewrite->scratch, bool, program->instructions.count);

    for (int value = 0; value < program->instructions.count; value++)
        fuses[value] = true;
    FOR_EACH(const struct port *, result, program->ports[DOTRT_RESULTS]) {
        fuses[result->value] = false;
    }

    for (int value = program->instructions.count - 1; value >= 0; value--) {
        const struct instruction *reader = program_at(program, value);

        for (int i = 0; i < reader->operand_count; i++)
            fuses[reader->operands[i]] &=
                op_is_elementwise(reader->op) || (op_is_view(reader->op) && fuses[value]);
    }
    return fuses;
}

/* The select computes both operands at every element. That pays if it saves a pass over memory, or
 * if a pass takes less time than the launch that it saves. */
static bool becomes_select(const struct rewrite *rewrite, const bool *fuses, int value) {
    const struct instruction *own = program_at(rewrite->from, value);
    if (own->op != OP_CONCATENATE || own->operand_count != 2 || own->shape.rank == MAX_RANK ||
        type_bits(own->shape.type) < 8)
        return false;

    int64_t along = own->attributes.dimensions.items[0];
    double bytes = (double)shape_elements(&own->shape) * type_bytes(own->shape.type);

    return bytes > 0 && (fuses[value] || bytes < rewrite->bandwidth * rewrite->launch_seconds) &&
           sym_equal(program_dims(rewrite->from, own->operands[0]).at[along],
                     program_dims(rewrite->from, own->operands[1]).at[along]);
}

/* The halves lie along a new dimension of size 2, in front of the concatenated one. */
static int emit_halves(struct rewrite *rewrite, int value) {
    const struct instruction *own = program_at(rewrite->from, value);
    struct emitter *to = &rewrite->to;
    struct sym_dims half = program_dims(rewrite->from, own->operands[0]), both = {half.rank + 1};
    struct sym_dims whole = program_dims(rewrite->from, value);
    int64_t along = own->attributes.dimensions.items[0], places[MAX_RANK];

    both.at[along] = sym(2);
    for (int d = 0; d < half.rank; d++) {
        places[d] = d + (d >= along);
        both.at[places[d]] = half.at[d];
    }

    int position = emit_shaped(to, (struct request){OP_IOTA, .attributes.iota_dimension = along},
                               DOTRT_S32, &both);
    int second = emit_broadcast(to, rewrite->values[own->operands[1]], &both, places);
    int first = emit_broadcast(to, rewrite->values[own->operands[0]], &both, places);

    return emit_reshape_dims(
        to, emit_select(to, emit_convert(to, position, DOTRT_PRED), second, first), &whole);
}

dotrt_error *select_concatenations(struct rewrite *rewrite) {
    int count = rewrite->from->instructions.count;
    if (!rewrite->tensor_cores)
        return NULL;

    const bool *fuses = find_fusing(rewrite);
    for (int value = 0; value < count; value++)
        rewrite->statistics->counts[STAT_CONCATENATION] += becomes_select(rewrite, fuses, value);
    if (rewrite->statistics->counts[STAT_CONCATENATION] == 0)
        return NULL;

    TRY(rewrite_begin(rewrite));
    for (int value = 0; value < count; value++) {
        rewrite->to.name = program_at(rewrite->from, value)->name;

        if (becomes_select(rewrite, fuses, value))
            rewrite_replace(rewrite, value, emit_halves(rewrite, value));
        else
            rewrite_keep(rewrite, value);
    }
    return rewrite_finish(rewrite);
}
