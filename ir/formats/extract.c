#include "ir/formats/extract.h"

#include <string.h>

#include "ir/formats/xla_gemm.h"

bool statement_is_dot(const struct statement *statement) {
    return statement->name &&
           (statement->kind == STATEMENT_GEMM ||
            (statement->kind == STATEMENT_OPERATION && op_is_dot(statement->op)));
}

static struct statement *find_in(const struct function *function, const char *name) {
    for (int i = 0; i < function->statements.count; i++) {
        struct statement *statement = function->statements.items[i];
        if (statement->name && strcmp(statement->name, name) == 0)
            return statement;
    }
    for (int i = 0; i < function->statements.count; i++) {
        struct statement *statement = function->statements.items[i];
        if (statement->label && strcmp(statement->label, name) == 0)
            return statement;
    }
    return NULL;
}

dotrt_error *find_statement(const struct module *module, const char *name,
                            const struct function **owner, const struct statement **statement) {
    name += name[0] == '%';

    *owner = module->entry;
    *statement = module->entry ? find_in(module->entry, name) : NULL;

    for (int i = 0; !*statement && i < module->functions.count; i++) {
        *owner = module->functions.items[i];
        *statement = find_in(*owner, name);
    }
    if (*statement)
        return NULL;

    struct suggestion suggestion = {.word = name};
    for (int i = 0; i < module->functions.count; i++) {
        const struct function *function = module->functions.items[i];

        for (int j = 0; j < function->statements.count; j++) {
            if (function->statements.items[j]->name)
                suggestion_offer(&suggestion, function->statements.items[j]->name);
        }
    }
    return refuse_unknown("instruction", &suggestion);
}

static struct statement *add_statement(struct arena *arena, struct function *function,
                                       struct statement statement) {
    struct statement *added = arena_copy(arena, &statement, 1, sizeof statement);
    APPEND(arena, &function->statements, added);
    return added;
}

/* Nobody wants the workspace that ends the tuple of a call of cuBLAS. */
static void return_value(struct arena *arena, struct function *function,
                         const struct statement *value) {
    function->root = value;
    if (!value->gemm || !value->type || value->type->shape)
        return;

    struct statement tuple = {STATEMENT_TUPLE, value->line, .opcode = "tuple"};
    struct value_type *type = NEW(arena, struct value_type);

    for (int i = 0; i < xla_gemm_outputs(value->gemm) && i < value->type->elements.count; i++) {
        /* No name in a text has a space. */
        struct statement element = {STATEMENT_ELEMENT, value->line,
                                    arena_printf(arena, "%s %d", value->name, i),
                                    "get-tuple-element", .index = i};

        APPEND(arena, &element.operands, value->name);
        APPEND(arena, &tuple.operands, element.name);
        APPEND(arena, &type->elements, value->type->elements.items[i]);
        add_statement(arena, function, element);
    }

    tuple.type = type;
    function->root = add_statement(arena, function, tuple);
}

struct function *extract_statement(struct arena *arena, const struct function *owner,
                                   const struct statement *statement) {
    struct function *function = NEW(arena, struct function);
    struct table taken = {0};
    int parameters = 0;
    *function = (struct function){statement->name, statement->line, .failure = statement->failure};

    for (int i = 0; i < owner->statements.count; i++) {
        if (owner->statements.items[i]->name)
            table_set(arena, &taken, owner->statements.items[i]->name, i);
    }

    for (int i = 0; i < statement->operands.count; i++) {
        int place = table_find(&taken, statement->operands.items[i]);
        const struct statement *operand = place >= 0 ? owner->statements.items[place] : statement;
        if (operand == statement)
            continue;

        bool is_constant = operand->kind == STATEMENT_OPERATION && operand->op == OP_CONSTANT &&
                           !operand->failure.message;
        add_statement(arena, function,
                      is_constant ? *operand
                                  : (struct statement){
                                        STATEMENT_PARAMETER, operand->line, operand->name,
                                        "parameter", .type = operand->type, .index = parameters++});
        table_set(arena, &taken, operand->name, -1);
    }

    struct statement *own = add_statement(arena, function, *statement);
    if (own->kind == STATEMENT_PARAMETER)
        own->index = 0;

    return_value(arena, function, own);
    return function;
}

struct function *cut_function(struct arena *arena, const struct function *function,
                              const struct statement *statement) {
    struct function *cut = arena_copy(arena, function, 1, sizeof *function);

    cut->statements.capacity = cut->statements.count;
    cut->result_type = NULL;
    cut->notes.count = 0;
    return_value(arena, cut, statement);
    return cut;
}
