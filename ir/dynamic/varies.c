/* Propagates dynamic dimensions from an instruction's operands to its result. */
#include "base/numbers.h"
#include "ir/program.h"
#include "ir/rules/dot.h"
#include "ir/rules/index_rules.h"

/* A mask that grows by one dimension at a time. */
struct mask {
    unsigned bits;
    int rank;
};

static void append(struct mask *mask, unsigned from, int64_t dimension) {
    mask->bits |= (from >> dimension & 1) << mask->rank++;
}

static unsigned dot_varies(const dotrt_program *program, const struct instruction *dot) {
    const struct attributes *numbers = &dot->attributes;
    const struct instruction *sides[] = {program_at(program, dot->operands[0]),
                                         program_at(program, dot->operands[1])};
    struct mask mask = {0};

    if (dot->op == OP_RAGGED_DOT && ragged_mode(numbers) == RAGGED_CONTRACTING) {
        const struct instruction *sizes = program_at(program, dot->operands[2]);
        append(&mask, sizes->varies, sizes->shape.rank - 1);
    }
    for (int i = 0; i < numbers->lhs_batch_dims.count; i++)
        append(&mask, sides[0]->varies, numbers->lhs_batch_dims.items[i]);

    for (int side = 0; side < 2; side++) {
        int64_t free_dims[MAX_RANK];
        int count = dot_free_dims(numbers, side, sides[side]->shape.rank, free_dims);
        for (int i = 0; i < count; i++)
            append(&mask, sides[side]->varies, free_dims[i]);
    }
    return mask.bits;
}

static unsigned listed_varies(const struct instruction *instruction,
                              const struct instruction *operand) {
    struct int_list listed = instruction->attributes.dimensions;
    struct mask mask = {0};

    for (int d = 0; d < operand->shape.rank; d++) {
        if (instruction->op == OP_TRANSPOSE)
            append(&mask, operand->varies, listed.items[d]);
        else if (instruction->op == OP_BROADCAST)
            mask.bits |= (operand->varies >> d & 1) << listed.items[d];
        else if (int_list_find(listed, d) < 0)
            append(&mask, operand->varies, d);
    }
    return mask.bits;
}

static unsigned gather_varies(const dotrt_program *program, const struct instruction *gather) {
    const struct instruction *indices = program_at(program, gather->operands[1]);
    struct gather_dim dims[MAX_RANK];
    struct mask mask = {0};

    gather_describe(&gather->attributes, gather->shape.rank, dims);
    for (int d = 0; d < gather->shape.rank; d++)
        append(&mask, dims[d].of_indices >= 0 ? indices->varies : 0, max64(dims[d].of_indices, 0));
    return mask.bits;
}

unsigned instruction_varies(const dotrt_program *program, const struct instruction *instruction) {
    unsigned all = (1u << instruction->shape.rank) - 1, of_operands = 0;
    enum op op = instruction->op;

    for (int i = 0; i < instruction->operand_count; i++)
        of_operands |= program_at(program, instruction->operands[i])->varies;
    if (of_operands == 0 || op_is_custom(op) || op == OP_DYNAMIC_SLICE || op == OP_LOOP)
        return 0;

    if (op_is_dot(op))
        return dot_varies(program, instruction);
    if (op == OP_TRANSPOSE || op == OP_BROADCAST || op == OP_REDUCE)
        return listed_varies(instruction, program_at(program, instruction->operands[0]));
    if (op == OP_GATHER)
        return gather_varies(program, instruction);
    if (op == OP_ARGSORT && instruction->attributes.k > 0)
        return of_operands & ~(1u << instruction->attributes.dimensions.items[0]);
    if (op == OP_DYNAMIC_UPDATE_SLICE || op == OP_SCATTER)
        return program_at(program, instruction->operands[0])->varies;
    if (op == OP_TRIANGULAR_SOLVE)
        return program_at(program, instruction->operands[1])->varies;
    return op == OP_RESHAPE ? all : of_operands & all;
}
