/* The dead-code pass: dead code elimination (DCE). */
#include "ir/passes/passes.h"

dotrt_error *remove_dead_code(struct rewrite *rewrite) {
    const dotrt_program *program = rewrite->from;
    int count = program->instructions.count;
    bool *live = NEW_ARRAY(rewrite->scratch, bool, count);

    for (int side = DOTRT_PARAMETERS; side <= DOTRT_RESULTS; side++) {
        for (int i = 0; i < program->ports[side].count; i++)
            live[program->ports[side].items[i].value] = true;
    }

    for (int value = count - 1; value >= 0; value--) {
        const struct instruction *instruction = program_at(program, value);
        for (int i = 0; live[value] && i < instruction->operand_count; i++)
            live[instruction->operands[i]] = true;
    }

    /* A custom call writes all of its results, whether they are used or not. */
    for (int value = 0; value < count; value++) {
        const struct instruction *instruction = program_at(program, value);
        if (instruction->op == OP_CUSTOM_RESULT)
            live[value] = live[instruction->operands[0]];
        rewrite->statistics->counts[STAT_DEAD] += !live[value];
    }
    if (rewrite->statistics->counts[STAT_DEAD] == 0)
        return NULL;

    TRY(rewrite_begin(rewrite));
    for (int value = 0; value < count; value++) {
        if (live[value])
            rewrite_keep(rewrite, value);
    }
    return rewrite_finish(rewrite);
}
