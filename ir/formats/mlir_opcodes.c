/* What StableHLO's operations mean in the syntax form. */
#include "ir/formats/mlir_parser.h"

#include <string.h>

#include "base/numbers.h"

/* MHLO spells most operations as StableHLO or CHLO does, so the dialects are taken as one. */
static const char *const dialects[] = {"stablehlo.", "chlo.", "mhlo.", "func."};

/* The operations that are not in the operation table under these names. */
static const struct {
    const char *stem;
    enum statement_kind kind;
    enum op op;
} other_opcodes[] = {
    {"dot", STATEMENT_OPERATION, OP_DOT},
    {"broadcast", STATEMENT_OPERATION, OP_BROADCAST},
    {"einsum", STATEMENT_OPERATION, OP_EINSUM},
    {"call", STATEMENT_CALL},
    {"composite", STATEMENT_CALL},
    {"while", STATEMENT_LOOP},
    {"tuple", STATEMENT_TUPLE},
    {"get_tuple_element", STATEMENT_ELEMENT},
    {"optimization_barrier", STATEMENT_IDENTITY},
    {"return", STATEMENT_IDENTITY},
    {"custom_call", STATEMENT_IDENTITY}, /* until its target is known */
};

static bool starts_with(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

static const char *stem_of(const char *opcode) {
    for (int i = 0; i < COUNT_OF(dialects); i++) {
        if (starts_with(opcode, dialects[i]))
            return opcode + strlen(dialects[i]);
    }
    return opcode;
}

static bool find_op(const char *stem, enum op *op) {
    for (int i = 0; i < OP_COUNT; i++) {
        const char *name = op_table[i].mlir_name;
        if (name && strcmp(strchr(name, '.') + 1, stem) == 0) {
            *op = (enum op)i;
            return true;
        }
    }
    return false;
}

static dotrt_error *refuse(const char *opcode) {
    struct suggestion suggestion = {.word = opcode};
    for (int op = 0; op < OP_COUNT; op++) {
        if (op_table[op].mlir_name)
            suggestion_offer(&suggestion, op_table[op].mlir_name);
    }
    return refuse_opcode(opcode, stem_of(opcode), &suggestion);
}

dotrt_error *mlir_set_opcode(struct mlir_parser *parser, struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    operation->stem = stem_of(statement->opcode);

    if (find_op(operation->stem, &statement->op))
        return NULL;

    for (int i = 0; i < COUNT_OF(other_opcodes); i++) {
        if (strcmp(other_opcodes[i].stem, operation->stem) == 0) {
            statement->kind = other_opcodes[i].kind;
            statement->op = other_opcodes[i].op;
            return NULL;
        }
    }

    if (!starts_with(statement->opcode, "check."))
        return refuse(statement->opcode);

    operation->check = NEW(parser->arena, struct check);
    *operation->check = (struct check){statement->opcode, .tolerance = -1, .min_ulp_difference = -1,
                                       .max_ulp_difference = -1};
    statement->kind = STATEMENT_CHECK;
    statement->check = operation->check;
    return NULL;
}

dotrt_error *mlir_set_reducer(struct statement *statement, const char *opcode) {
    const char *const *reducers = attribute_table[ATTRIBUTE_REDUCER].choices;
    TRY(statement_give(statement, ATTRIBUTE_REDUCER));

    for (int i = 0; reducers[i]; i++) {
        if (strcmp(reducers[i], stem_of(opcode)) == 0) {
            statement->attributes.reducer = i;
            return NULL;
        }
    }
    return UNSUPPORTED("%s is not a reducer that dotrt knows: add, multiply, maximum, minimum, "
                       "and, or, or xor",
                       opcode);
}

static struct int_list consecutive(struct arena *arena, int first, int count) {
    struct numbers numbers = {.count = count};
    for (int i = 0; i < count; i++)
        numbers.items[i] = first + i;
    return numbers_keep(arena, &numbers);
}

/* stablehlo.dot and stablehlo.broadcast leave their dimension numbers to the ranks. */
static dotrt_error *derive_dimensions(struct arena *arena, struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    const struct value_type *operands = &operation->operand_types;

    if (operands->elements.count == 0 || !operands->elements.items[0]->shape || !statement->type ||
        !statement->type->shape)
        return INVALID("%s needs the tensor types of its operands and its result",
                       statement->opcode);

    int rank = operands->elements.items[0]->shape->rank;
    if (statement->op == OP_DOT) {
        statement->attributes.lhs_contracting_dims = consecutive(arena, rank - 1, 1);
        statement->attributes.rhs_contracting_dims = consecutive(arena, 0, 1);
    } else {
        statement->attributes.dimensions =
            consecutive(arena, statement->type->shape->rank - rank, rank);
    }
    return NULL;
}

static dotrt_error *finish_constant(struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    const struct value_type *literal = operation->literal_type;
    const struct value_type *result = statement->type;

    if (result && (!result->shape || !shape_same_layout(result->shape, literal->shape)))
        return INVALID("the literal is %s, but the result has another type",
                       shape_text(literal->shape).string);

    statement->type = literal;
    return NULL;
}

dotrt_error *mlir_finish_operation(struct mlir_parser *parser, struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    const char *stem = operation->stem;

    if (operation->has_thirds)
        TRY(mlir_join_thirds(parser, operation));

    if (operation->check && operation->literal_type)
        operation->check->literal_shape = operation->literal_type->shape;
    else if (operation->literal_type)
        return finish_constant(operation);

    if (strcmp(stem, "dot") == 0 || strcmp(stem, "broadcast") == 0)
        return derive_dimensions(parser->arena, operation);
    if (strcmp(stem, "custom_call") == 0)
        return statement_set_target(parser->arena, statement, true);

    if (statement->kind == STATEMENT_IDENTITY && statement->operands.count != 1)
        statement->kind = STATEMENT_TUPLE;
    return NULL;
}
