#include "ir/passes/passes.h"

dotrt_error *remove_dead_code(struct rewrite *rewrite) {
    const dotrt_program *program = rewrite->from;
    int count = program->instructions.count;
    bool *live = NEW_ARRAY(rewrite->scratch, bool, count);
    bool any_dead = false;

    for (int side = DOTRT_PARAMETERS; side <= DOTRT_RESULTS; side++) {
        for (int i = 0; i < program->ports[side].count; i++)
            live[program->ports[side].items[i].value] = true;
    }

    for (int value = count - 1; value >= 0; value--) {
        const struct instruction *instruction = program_at(program, value);
        for (int i = 0; live[value] && i < instruction->operand_count; i++)
            live[instruction->operands[i]] = true;
    }

    /* A custom call writes all of its results, wanted or not. */
    for (int value = 0; value < count; value++) {
        const struct instruction *instruction = program_at(program, value);
        if (instruction->op == OP_CUSTOM_RESULT)
            live[value] = live[instruction->operands[0]];
        any_dead |= !live[value];
    }
    if (!any_dead)
        return NULL;

    TRY(rewrite_begin(rewrite));
    for (int value = 0; value < count; value++)
        rewrite->values[value] =
            live[value] ? emit(&rewrite->to, rewrite_request(rewrite, value)) : -1;
    return rewrite_finish(rewrite);
}
