/* Evaluates collectives. An element is computed from the operands as the other ranks' evaluators
 * see them. */
#include "ir/reference/evaluator.h"

#include <string.h>

#include "ir/rules/collective.h"

static struct int_list groups_of(struct reference *reference, int value) {
    const dotrt_program *program = reference->program;
    const struct instruction *collective = program_at(program, value);

    if (!reference->groups)
        reference->groups =
            NEW_ARRAY(reference->arena, struct int_list, program->instructions.count);
    if (reference->groups[value].count == 0)
        reference->groups[value] = collective_groups(reference->arena, program->grid,
                                                     collective->op, &collective->attributes);
    return reference->groups[value];
}

static struct estimate operand_on(struct reference *reference, int64_t rank, int value,
                                  const int64_t *index) {
    struct reference *peer = reference->ranks[rank];
    int depth = peer->depth;

    /* The limit on depth protects the stack, which the evaluators of all ranks share. */
    peer->depth = reference->depth;
    struct estimate element =
        reference_operand(peer, program_at(peer->program, value)->operands[0], index);

    peer->depth = depth;
    reference->left_range |= peer->left_range;
    return element;
}

/* NCCL rounds each partial result of a 16-bit type to that type. */
static struct estimate reduce_over(struct reference *reference, int value, struct int_list group,
                                   const int64_t *index) {
    const struct instruction *collective = program_at(reference->program, value);
    dotrt_type type = collective->shape.type;
    dotrt_type partial = type == DOTRT_F16 || type == DOTRT_BF16 ? type : type_widened(type);
    struct operation combine = {reducer_op(collective->attributes.reducer), partial, partial,
                                &collective->attributes, 2};

    struct estimate pair[2] = {0};
    struct sum sum = {0};

    for (int member = 0; member < group.count; member++) {
        pair[1] = operand_on(reference, group.items[member], value, index);
        add_product(&sum, &pair[1], &(struct estimate){.value = {.integer = 1, .real = 1}});
        pair[0] = member > 0 ? apply_with_bounds(&combine, pair) : pair[1];
    }

    if (combine.op == OP_ADD && !type_is_exact(type))
        return finish_sum(reference, &sum, partial, 0, type);
    return type_is_exact(type) || pair[0].bound == 0 ? pair[0] : allow_rounding(pair[0], type);
}

static struct estimate compute_grouped(struct reference *reference, int value,
                                       const int64_t *index) {
    const struct instruction *collective = program_at(reference->program, value);
    struct membership own = find_membership(groups_of(reference, value), reference->rank);
    if (collective->op == OP_ALL_REDUCE)
        return reduce_over(reference, value, own.group, index);

    int along = collective_dimension(&collective->attributes);
    int64_t size = collective->shape.dims[along], source[MAX_RANK];
    memcpy(source, index, collective->shape.rank * sizeof *index);

    if (collective->op == OP_REDUCE_SCATTER) {
        source[along] += own.place * size;
        return reduce_over(reference, value, own.group, source);
    }

    int64_t piece = size / own.group.count;
    source[along] =
        index[along] % piece + (collective->op == OP_ALL_TO_ALL ? own.place * piece : 0);
    return operand_on(reference, own.group.items[index[along] / piece], value, source);
}

struct estimate compute_collective(struct reference *reference, int value, const int64_t *index) {
    enum op op = program_at(reference->program, value)->op;
    uint64_t rank = (uint64_t)reference->rank;
    uint64_t partitions = (uint64_t)grid_partitions(reference->program->grid);

    if (op == OP_PARTITION_ID || op == OP_REPLICA_ID)
        return (struct estimate){.value.integer =
                                     op == OP_PARTITION_ID ? rank % partitions : rank / partitions};
    if (!reference->ranks)
        return undecided();
    if (op != OP_COLLECTIVE_PERMUTE)
        return compute_grouped(reference, value, index);

    int source = find_partners(groups_of(reference, value), reference->rank).source;
    return source < 0 ? (struct estimate){0} : operand_on(reference, source, value, index);
}
