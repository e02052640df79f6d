/* Finds the dots whose rounding flash attention changes. It rounds the weights before their
 * division, and in a backward pass it sums dO * O in place of dP * P. */
#include "ir/reference/reference.h"

enum {
    MAX_DEPTH = 12
};

struct factors {
    bool has_exp;
    int dot; /* -1 for none */
};

static void find_factors(const dotrt_program *program, int value, int depth,
                         struct factors *found) {
    const struct instruction *instruction = program_at(program, value);
    enum op op = instruction->op;

    found->has_exp |= op == OP_EXP;
    found->dot = op == OP_DOT ? value : found->dot;

    if (depth >= MAX_DEPTH || instruction->operand_count == 0)
        return;

    if (op == OP_MULTIPLY)
        find_factors(program, instruction->operands[1], depth + 2, found);
    if (op == OP_MULTIPLY || op == OP_DIVIDE || op == OP_CONVERT || op == OP_COPY || op_is_view(op))
        find_factors(program, instruction->operands[0], depth + 1, found);
}

const bool *mark_attention_dots(struct arena *arena, const dotrt_program *program) {
    bool *marks = NEW_ARRAY(arena, bool, program->instructions.count);

    for (int value = 0; value < program->instructions.count; value++) {
        const struct instruction *reader = program_at(program, value);

        for (int side = 0; (reader->op == OP_DOT || reader->op == OP_REDUCE) && side < 2; side++) {
            struct factors found = {.dot = -1};
            find_factors(program, reader->operands[side], 0, &found);

            int dot = reader->op == OP_DOT ? value : found.dot;
            if (found.has_exp && dot >= 0)
                marks[program_at(program, dot)->operands[0]] =
                    marks[program_at(program, dot)->operands[1]] = true;
        }
    }
    return marks;
}
