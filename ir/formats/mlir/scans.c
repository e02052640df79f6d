/* Reads chlo.scan, which JAX writes for cumsum and its relatives on a GPU. Its body takes whole
 * slices and may do anything, so only the bodies of cumulative reductions are recognised. */
#include "ir/formats/mlir/parser.h"

#include <string.h>

#include "ir/formats/import/resolve.h"

dotrt_error *mlir_read_pretty_scan(struct mlir_parser *parser, struct mlir_operation *operation) {
    struct statement *scan = operation->statement;
    struct function *body = mlir_new_region(parser, "body");

    TRY(mlir_read_operands(parser, scan));
    TRY(scan_expect(parser->scanner, "inits"));
    TRY(mlir_read_operands(parser, scan));

    TRY(scan_expect(parser->scanner, "dimension"));
    TRY(scan_expect(parser->scanner, "="));
    TRY(mlir_read_attribute(parser, span_of("dimension"), operation));
    if (scan_keyword(parser->scanner, "attributes"))
        TRY(mlir_read_dictionary(parser, mlir_read_attribute, operation));

    scan->region = body;
    return mlir_read_block(parser, body);
}

/* A body that gives one value as both its output and its carry is an ordinary reducer. */
static bool recognise_body(struct statement *scan, const struct function *body) {
    if (!body || scan->operands.count != 2 || body->root->operands.count != 2)
        return false;

    const char *const *returned = body->root->operands.items;
    enum reducer found;
    if (strcmp(returned[0], returned[1]) != 0 ||
        !find_plain_reducer(body, function_find(body, returned[0]), &found))
        return false;

    scan->attributes.reducer = found;
    return true;
}

dotrt_error *mlir_finish_scan(struct statement *scan) {
    if (!recognise_body(scan, scan->region))
        return UNSUPPORTED("the operation '%s' must have one input and one carry, and return their "
                           "add, multiply, maximum, minimum, and, or, or xor as both its output "
                           "and its carry; write any other scan as a while loop",
                           scan->opcode);

    scan->region = NULL;
    return NULL;
}

dotrt_error *mlir_finish_composite(struct mlir_parser *parser, struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    const struct function *body = statement->region;

    /* A composite's region belongs to the operation that it stands for, and is not its callee. */
    statement->region = NULL;
    if (!operation->composite || strcmp(operation->composite, "chlo.scan") != 0 ||
        !operation->wrapped_attributes.next || !recognise_body(statement, body))
        return NULL;

    /* The decomposition is a loop, which would take one iteration for each element. */
    statement->kind = STATEMENT_COMPOUND;
    statement->compound = COMPOUND_SCAN;
    statement->op = OP_CUMULATIVE;
    statement->callee = NULL;
    return mlir_read_wrapped_attributes(parser, operation);
}
