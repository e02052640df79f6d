/* Reads MLIR's blocks and operations. One loose grammar covers the pretty form of every operation
 * that has no region, so a new operation needs no code here. */
#include "ir/formats/mlir/parser.h"

#include <inttypes.h>
#include <string.h>

/* "%name", or "%name:2" for two results. */
struct result_name {
    const char *name;
    int64_t count;
};

struct result_names {
    LIST(struct result_name) list;
    int64_t total;
};

static struct statement *new_statement(struct mlir_parser *parser) {
    struct statement *statement = NEW(parser->arena, struct statement);
    scan_peek(parser->scanner);
    statement->line = parser->scanner->line;
    statement->index = -1;
    return statement;
}

/* Reads "%0", or "%0#1". The second form is also the name of a statement, which name_elements
 * adds. */
dotrt_error *mlir_read_operand(struct mlir_parser *parser, struct statement *statement) {
    struct scanner *scanner = parser->scanner;
    const char *name = NULL;

    TRY(scan_expect(scanner, "%"));
    TRY(scan_name(scanner, "an operand", &name));

    if (*scanner->next == '#' && scan_accept(scanner, "#")) {
        int64_t index = 0;
        TRY(scan_integer(scanner, &index));
        name = arena_printf(parser->arena, "%s#%" PRId64, name, index);
    }

    APPEND(parser->arena, &statement->operands, name);
    return NULL;
}

dotrt_error *mlir_read_operands(struct mlir_parser *parser, struct statement *statement) {
    FOR_EACH_ITEM(parser->scanner, "(", ")") {
        TRY(mlir_read_operand(parser, statement));
        if (scan_accept(parser->scanner, "init:"))
            TRY(mlir_read_operand(parser, statement));
    }
    return NULL;
}

dotrt_error *mlir_read_argument(struct mlir_parser *parser, struct function *function) {
    struct statement *statement = new_statement(parser);
    statement->kind = STATEMENT_PARAMETER;
    statement->opcode = "argument";
    statement->index = function->statements.count;

    TRY(scan_expect(parser->scanner, "%"));
    TRY(scan_name(parser->scanner, "an argument's name", &statement->name));
    TRY(scan_expect(parser->scanner, ":"));
    TRY_IN(mlir_read_type(parser, &statement->type), "argument '%s'", statement->name);

    APPEND(parser->arena, &function->statements, statement);
    return NULL;
}

dotrt_error *mlir_read_arguments(struct mlir_parser *parser, struct function *function) {
    while (scan_accept(parser->scanner, "(")) {
        FOR_EACH_ITEM(parser->scanner, "", ")") {
            TRY(mlir_read_argument(parser, function));
            TRY(mlir_note_location(parser, function));
        }
    }
    return NULL;
}

/* Reads "(a, b) -> c", "a -> c" or "a to c"; or a plain list, which ends with the types of the
 * results. */
static dotrt_error *read_signature(struct mlir_parser *parser, struct mlir_operation *operation,
                                   int64_t result_count) {
    struct value_type *operands = &operation->operand_types;
    struct value_type *results = &operation->result_types;

    if (scan_peek(parser->scanner) == '(')
        TRY(mlir_read_type_group(parser, operands));
    else
        TRY(mlir_read_types(parser, operands));

    if (scan_accept(parser->scanner, "->") || scan_keyword(parser->scanner, "to")) {
        if (operands->elements.count == operation->statement->operands.count)
            operation->statement->operand_types = operands->elements.items;
        return mlir_read_type_group(parser, results);
    }

    for (int i = 0; i < operands->elements.count; i++) {
        if (i >= operands->elements.count - result_count)
            APPEND(parser->arena, &results->elements, operands->elements.items[i]);
    }
    return NULL;
}

static dotrt_error *read_generic(struct mlir_parser *parser, struct mlir_operation *operation) {
    struct scanner *scanner = parser->scanner;

    TRY(mlir_read_operands(parser, operation->statement));
    TRY(mlir_read_dictionary(parser, mlir_read_attribute, operation));
    if (scan_peek(scanner) == '(')
        TRY(mlir_read_generic_regions(parser, operation->statement));

    TRY(mlir_read_dictionary(parser, mlir_read_attribute, operation));
    TRY(scan_expect(scanner, ":"));
    return read_signature(parser, operation, 0);
}

/* Reads a slice's "[0:4:2, 1:8]", or a tuple element's "[1]". */
static dotrt_error *read_subscript(struct mlir_parser *parser, struct statement *statement) {
    struct scanner *scanner = parser->scanner;
    TRY(scan_expect(scanner, "["));
    if (statement->kind == STATEMENT_ELEMENT) {
        TRY(scan_integer(scanner, &statement->index));
        return scan_expect(scanner, "]");
    }

    TRY(statement_give(statement, ATTRIBUTE_SLICE));
    LIST(int64_t) triples = {0};

    FOR_EACH_ITEM(scanner, "", "]") {
        int64_t triple[3];
        TRY(scan_range(scanner, triple));
        for (int i = 0; i < 3; i++)
            APPEND(parser->arena, &triples, triple[i]);
    }

    statement->attributes.slice = (struct int_list){triples.items, triples.count};
    return NULL;
}

/* A compare's direction comes before its operands, and its type after them. */
static dotrt_error *read_comparison(struct statement *statement, struct span word) {
    enum attribute attribute =
        statement->operands.count == 0 ? ATTRIBUTE_DIRECTION : ATTRIBUTE_COMPARISON;

    TRY(statement_give(statement, attribute));
    if (span_is(word, "NOTYPE") && attribute == ATTRIBUTE_COMPARISON)
        return NULL;
    return choice_find(attribute, word, attribute_field(&statement->attributes, attribute));
}

static dotrt_error *read_worded_item(struct mlir_parser *parser, struct mlir_operation *operation) {
    struct scanner *scanner = parser->scanner;
    struct statement *statement = operation->statement;
    struct scanner before = *scanner;
    struct span word = scan_word(scanner);

    if (word.length > 0 && scan_accept(scanner, "="))
        return mlir_read_attribute(parser, word, operation);
    if (word.length > 0 && statement->op == OP_COMPARE)
        return read_comparison(statement, word);
    if (span_is(word, "across"))
        return NULL;

    if (span_is(word, "applies")) {
        const char *opcode = NULL;
        TRY(scan_name(scanner, "an operation", &opcode));
        return mlir_set_reducer(statement, opcode);
    }

    *scanner = before;
    if (mlir_elements_follow(before))
        return mlir_read_literal(parser, operation);
    return scan_unexpected(scanner, "an operand, an attribute, or ':' and the types");
}

static dotrt_error *read_item(struct mlir_parser *parser, struct mlir_operation *operation) {
    struct statement *statement = operation->statement;

    switch (scan_peek(parser->scanner)) {
    case ',':
        return scan_expect(parser->scanner, ",");
    case '%':
        return mlir_read_operand(parser, statement);
    case '(':
        if (strcmp(operation->stem, "composite") == 0)
            return mlir_read_generic_regions(parser, statement);
        return mlir_read_operands(parser, statement);
    case '[':
        if (statement->op == OP_CONSTANT)
            return mlir_read_literal(parser, operation);
        return read_subscript(parser, statement);
    case '{':
        return mlir_read_dictionary(parser, mlir_read_attribute, operation);
    case '@':
    case '"':
        if (statement_computes(statement))
            return scan_unexpected(parser->scanner, "an operand or an attribute");
        return mlir_read_symbol(parser, &statement->callee);
    default:
        return read_worded_item(parser, operation);
    }
}

static dotrt_error *read_pretty(struct mlir_parser *parser, struct mlir_operation *operation,
                                int64_t result_count) {
    struct scanner *scanner = parser->scanner;
    if (strcmp(operation->stem, "return") == 0 && scan_peek(scanner) != '%')
        return NULL;
    if (operation->statement->kind == STATEMENT_LOOP)
        return mlir_read_pretty_loop(parser, operation);

    /* An assertion has a message, and no types. */
    if (operation->statement->compound == COMPOUND_ASSERT) {
        TRY(mlir_read_operand(parser, operation->statement));
        TRY(scan_expect(scanner, ","));
        return scan_string(scanner, &(struct span){0});
    }

    /* A top-k has its attributes among its operands: "(%x, k = 8)". */
    if (statement_is_compound(operation->statement, COMPOUND_TOP_K)) {
        FOR_EACH_ITEM(scanner, "(", ")") {
            TRY(read_item(parser, operation));
        }
    }

    if (statement_is_compound(operation->statement, COMPOUND_SCAN))
        TRY(mlir_read_pretty_scan(parser, operation));
    if (has_prefix(operation->stem, "sdy."))
        TRY(mlir_read_shardy_items(parser, operation->statement));
    while (!operation->literal_type && scan_peek(scanner) != ':')
        TRY(read_item(parser, operation));

    /* A literal brings its own type, and only a check's tolerance can follow it. */
    if (operation->literal_type) {
        if (scan_accept(scanner, ","))
            TRY(read_item(parser, operation));
        if (!operation->statement->check)
            APPEND(parser->arena, &operation->result_types.elements, operation->literal_type);
        return mlir_read_dictionary(parser, mlir_read_attribute, operation);
    }

    TRY(scan_expect(scanner, ":"));
    TRY(read_signature(parser, operation, result_count));
    return scan_keyword(scanner, "reducer") ? mlir_read_pretty_reducer(parser, operation->statement)
                                            : NULL;
}

static dotrt_error *read_result_names(struct mlir_parser *parser, struct result_names *names) {
    struct scanner *scanner = parser->scanner;

    for (bool more = scan_peek(scanner) == '%'; more;) {
        struct result_name result = {.count = 1};
        TRY(scan_expect(scanner, "%"));
        TRY(scan_name(scanner, "a result's name", &result.name));

        if (scan_accept(scanner, ":"))
            TRY(scan_integer(scanner, &result.count));
        if (result.count < 1 || result.count > MAX_INLINED_SIZE)
            return INVALID("'%s' cannot name %" PRId64 " results", result.name, result.count);

        APPEND(parser->arena, &names->list, result);
        names->total += result.count;
        TRY(scan_more(scanner, "=", &more));
    }
    return NULL;
}

/* Several results are one tuple, with a statement that names each of its elements. */
static void name_elements(struct mlir_parser *parser, struct function *function,
                          struct statement *tuple, const struct result_names *names) {
    int64_t index = 0;
    if (names->list.items[0].count == 1)
        tuple->name = arena_printf(parser->arena, "%s, ...", tuple->name);

    FOR_EACH_VALUE(struct result_name, result, names->list) {
        for (int j = 0; j < result.count; j++) {
            struct statement element = {STATEMENT_ELEMENT, tuple->line, result.name, tuple->opcode,
                                        .index = index++};
            if (result.count > 1)
                element.name = arena_printf(parser->arena, "%s#%d", result.name, j);
            APPEND(parser->arena, &element.operands, tuple->name);
            function_add(parser->arena, function, element);
        }
    }
}

static dotrt_error *read_definition(struct mlir_parser *parser, struct mlir_operation *operation,
                                    int64_t result_count) {
    struct statement *statement = operation->statement;
    bool is_generic = scan_peek(parser->scanner) == '"';

    if (is_generic)
        TRY(mlir_read_symbol(parser, &statement->opcode));
    else
        TRY(scan_name(parser->scanner, "an operation", &statement->opcode));

    TRY(mlir_set_opcode(parser, operation));
    TRY(is_generic ? read_generic(parser, operation)
                   : read_pretty(parser, operation, result_count));

    int type_count = operation->result_types.elements.count;
    if (result_count > 0 && type_count != result_count)
        return INVALID("it names %" PRId64 " results, but has types for %d", result_count,
                       type_count);
    if (type_count > 0)
        statement->type = mlir_joint_type(parser, &operation->result_types);

    TRY(mlir_finish_operation(parser, operation));
    return mlir_skip_location(parser);
}

static bool return_follows(struct scanner ahead) {
    static const char *const returns[] = {"return", "func.return", NULL};
    scan_accept(&ahead, "\"");
    return span_is_any(scan_word(&ahead), returns);
}

/* MLIR has no terminator after an operation, but prints the next operation's results on a new
 * line. */
static dotrt_error *skip_definition(struct scanner *scanner) {
    for (;;) {
        int line = scanner->line;
        char next = scan_peek(scanner);

        if (!next || next == '}' ||
            (scanner->line > line && (next == '%' || return_follows(*scanner))))
            return NULL;
        if (!scan_accept(scanner, ","))
            TRY(scan_skip_value(scanner, PLAIN_BRACKETS));
    }
}

/* An operation that dotrt lacks is skipped, and its error is deferred, so that the other operations
 * can still be extracted. */
static dotrt_error *read_or_skip(struct mlir_parser *parser, struct function *function,
                                 struct mlir_operation *operation, int64_t result_count) {
    struct statement *statement = operation->statement;
    struct scanner start = *parser->scanner;
    int depth = parser->depth;

    dotrt_error *error = read_definition(parser, operation, result_count);
    if (!error || dotrt_error_code(error) != DOTRT_UNSUPPORTED || function->is_region)
        return error;

    TRY(failure_keep(parser->arena, &statement->failure, scan_locate(parser->scanner, error)));
    if (!function->failure.message)
        function->failure = statement->failure;

    operation->stem = "";
    parser->depth = depth;
    *parser->scanner = start;
    TRY(scan_skip_value(parser->scanner, PLAIN_BRACKETS));
    return skip_definition(parser->scanner);
}

static dotrt_error *read_operation(struct mlir_parser *parser, struct function *function) {
    struct scanner *scanner = parser->scanner;
    struct statement *statement = new_statement(parser);
    struct mlir_operation operation = {statement};
    struct result_names names = {0};

    TRY(read_result_names(parser, &names));
    statement->name = names.total > 0 ? names.list.items[0].name : NULL;
    scanner->instruction = statement->name;
    scanner->instruction_line = statement->line;

    TRY(read_or_skip(parser, function, &operation, names.total));
    APPEND(parser->arena, &function->statements, statement);
    if (names.total > 1 && (!statement->failure.message || names.total <= MAX_CUSTOM_RESULTS))
        name_elements(parser, function, statement, &names);

    if (strcmp(operation.stem, "return") == 0)
        function->root = statement;
    scanner->instruction = NULL;
    return NULL;
}

dotrt_error *mlir_read_block(struct mlir_parser *parser, struct function *function) {
    struct scanner *scanner = parser->scanner;
    const char *owner = scanner->instruction;
    int owner_line = scanner->instruction_line;

    TRY(verify_nesting(++parser->depth));
    TRY(scan_expect(scanner, "{"));
    if (scan_accept(scanner, "^")) {
        scan_word(scanner);
        TRY(mlir_read_arguments(parser, function));
        TRY(scan_expect(scanner, ":"));
    }

    while (!function->root) {
        if (scan_peek(scanner) == '}')
            return INVALID("the block ends without a return");
        TRY(read_operation(parser, function));
    }

    parser->depth--;
    scanner->instruction = owner;
    scanner->instruction_line = owner_line;
    return scan_expect(scanner, "}");
}
