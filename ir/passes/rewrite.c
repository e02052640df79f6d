#include "ir/passes/passes.h"

dotrt_error *rewrite_begin(struct rewrite *rewrite) {
    rewrite->values = NEW_ARRAY(rewrite->scratch, int, rewrite->from->instructions.count);
    TRY(program_create(rewrite->from->name, &rewrite->to.program));

    rewrite->to.program->arena.guard = rewrite->scratch->guard;
    return NULL;
}

struct request rewrite_request(const struct rewrite *rewrite, int value) {
    const struct instruction *instruction = program_at(rewrite->from, value);
    int *operands = NEW_ARRAY(rewrite->scratch, int, instruction->operand_count);

    for (int i = 0; i < instruction->operand_count; i++)
        operands[i] = rewrite->values[instruction->operands[i]];

    return (struct request){
        .op = instruction->op,
        .name = instruction->name,
        .operands = operands,
        .operand_count = instruction->operand_count,
        .shape = &instruction->shape,
        .attributes = instruction->attributes,
    };
}

dotrt_error *rewrite_finish(struct rewrite *rewrite) {
    TRY(rewrite->to.error);

    for (int i = 0; i < rewrite->from->instructions.count; i++) {
        if (rewrite->values[i] >= 0)
            rewrite->to.program->instructions.items[rewrite->values[i]]->varies =
                program_at(rewrite->from, i)->varies;
    }

    for (int i = 0; i < rewrite->from->ports[DOTRT_RESULTS].count; i++) {
        const struct port *result = &rewrite->from->ports[DOTRT_RESULTS].items[i];
        TRY(program_add_result(rewrite->to.program, rewrite->values[result->value],
                               &result->declared.shape, result->declared.alias));
    }
    return NULL;
}
