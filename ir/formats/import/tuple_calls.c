/* Adds a custom call with a tuple of results: the call, and then an instruction for each result. */
#include "ir/formats/import/elaborate.h"

#include "ir/dynamic/declare.h"
#include "ir/rules/custom_call.h"

/* The call itself gets an empty shape, and each result becomes an OP_CUSTOM_RESULT. */
static dotrt_error *declare_all(dotrt_program *program, const struct request *request,
                                const struct value_type *tuple) {
    struct request whole = *request;
    int call, result;

    /* The aliases refer to results that do not exist yet, so the aliases are verified
     * afterwards. */
    whole.shape = &(dotrt_shape){DOTRT_PRED, 1, {0}, {1}};
    whole.attributes.operand_aliases.count = 0;
    TRY(program_declare(program, &whole, NULL, &call));

    struct instruction *instruction = program->instructions.items[call];
    instruction->attributes = attributes_copy(&program->arena, &request->attributes);

    for (int i = 0; i < tuple->elements.count; i++) {
        const struct value_type *type = tuple->elements.items[i];
        if (!type->shape)
            return UNSUPPORTED("result %d is a tuple, but a custom call gives arrays", i);

        const char *name = arena_printf(&program->arena, "%s.%d", instruction->name, i);
        struct request part = {OP_CUSTOM_RESULT, name, &call, 1, .shape = type->shape};
        TRY_IN(program_declare(program, &part, type->dynamic, &result), "result %d", i);
    }
    return verify_operand_aliases(program, call);
}

dotrt_error *declare_tuple_call(dotrt_program *program, const struct request *request,
                                const struct value_type *tuple, int *first) {
    if (tuple->elements.count < 1 || tuple->elements.count > MAX_CUSTOM_RESULTS)
        return UNSUPPORTED("the custom call '%s' has %d results, but must have from 1 to %d",
                           request->attributes.target, tuple->elements.count, MAX_CUSTOM_RESULTS);

    struct program_mark mark = program_mark(program);
    *first = mark.instructions + 1;
    return program_undo_if_failed(program, mark, declare_all(program, request, tuple));
}
