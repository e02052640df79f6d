/* Reads the regions of operations such as reduce, sort and while as functions. */
#include "ir/formats/mlir/parser.h"

struct function *mlir_new_region(struct mlir_parser *parser, const char *name) {
    struct function *region = NEW(parser->arena, struct function);
    *region = (struct function){.name = name, .line = parser->scanner->line, .is_region = true};
    return region;
}

static void add_parameter(struct arena *arena, struct function *region, const char *name,
                          int number, const struct value_type *type) {
    function_add(arena, region,
                 (struct statement){STATEMENT_PARAMETER, region->line, name, "argument",
                                    .type = type, .index = number});
}

/* Each value that the region captures from the enclosing scope becomes an operand of its owner. */
static void list_captures(struct arena *arena, const struct function *region,
                          const struct table *defined, struct table *captured,
                          struct statement *owner) {
    FOR_EACH_VALUE(const struct statement *, statement, region->statements) {
        FOR_EACH_VALUE(const char *, name, statement->operands) {
            if (table_find(defined, name) >= 0 || table_find(captured, name) >= 0)
                continue;

            table_set(arena, captured, name, owner->captured_count++);
            APPEND(arena, &owner->operands, name);
        }
    }
}

/* Each of the regions takes all the captured values, as its parameters from `first` on. */
static void share_captures(struct arena *arena, struct statement *owner,
                           struct function *const *regions, int count, int first) {
    struct table *defined = NEW_ARRAY(arena, struct table, count), captured = {0};
    int own = owner->operands.count;

    for (int i = 0; i < count; i++) {
        defined[i] = function_index(arena, regions[i]);
        list_captures(arena, regions[i], &defined[i], &captured, owner);
    }

    for (int i = 0; i < count; i++) {
        for (int number = 0; number < owner->captured_count; number++) {
            const char *name = owner->operands.items[own + number];
            add_parameter(arena, regions[i], table_find(&defined[i], name) < 0 ? name : NULL,
                          first + number, NULL);
        }
    }
}

static void finish_loop(struct arena *arena, struct statement *loop,
                        struct function *const regions[2]) {
    share_captures(arena, loop, regions, 2, loop->operands.count);
    loop->condition_region = regions[0];
    loop->region = regions[1];
}

static dotrt_error *read_branches(struct mlir_parser *parser, struct statement *conditional) {
    LIST(struct function *) regions = {0};

    FOR_EACH_ITEM(parser->scanner, "(", ")") {
        struct function *region = mlir_new_region(parser, "branch");
        TRY(mlir_read_block(parser, region));
        APPEND(parser->arena, &regions, region);
        APPEND(parser->arena, &conditional->branches, (struct branch_body){.region = region});
    }

    share_captures(parser->arena, conditional, regions.items, regions.count, 0);
    return NULL;
}

/* MLIR's canonicalizer moves the constants of a reducer or a comparator out of the region. */
static void finish_applied(struct arena *arena, struct statement *owner, struct function *region) {
    struct table defined = function_index(arena, region), captured = {0};
    int own = owner->operands.count, number = 0;

    FOR_EACH_VALUE(const struct statement *, statement, region->statements) {
        number += statement->kind == STATEMENT_PARAMETER;
    }

    list_captures(arena, region, &defined, &captured, owner);
    for (int i = own; i < owner->operands.count; i++)
        add_parameter(arena, region, owner->operands.items[i], number++, NULL);
    owner->region = region;
}

dotrt_error *mlir_read_generic_regions(struct mlir_parser *parser, struct statement *statement) {
    if (statement->kind == STATEMENT_CONDITIONAL)
        return read_branches(parser, statement);

    bool is_loop = statement->kind == STATEMENT_LOOP, is_call = statement->kind == STATEMENT_CALL;
    const char *name = is_loop ? "cond" : is_call ? "body" : "reducer";
    struct function *regions[] = {mlir_new_region(parser, name), NULL};

    if (!is_loop && !is_call)
        TRY(statement_give_region(statement));

    TRY(scan_expect(parser->scanner, "("));
    TRY(mlir_read_block(parser, regions[0]));
    statement->region = regions[0];

    if (!is_loop && !is_call)
        finish_applied(parser->arena, statement, regions[0]);
    if (is_loop) {
        TRY(scan_expect(parser->scanner, ","));
        TRY(mlir_read_block(parser, regions[1] = mlir_new_region(parser, "do")));
        finish_loop(parser->arena, statement, regions);
    }
    return scan_expect(parser->scanner, ")");
}

/* The pretty form lists each array beside its initial value. This function maps a position in that
 * order to HLO's order, where all arrays come first. */
static int unpaired_place(int place, int count) {
    return count % 2 == 0 ? place / 2 + place % 2 * (count / 2) : place;
}

dotrt_error *mlir_read_pretty_reducer(struct mlir_parser *parser, struct statement *reduce) {
    struct function *region = mlir_new_region(parser, "reducer");
    int count = reduce->operands.count;

    TRY(statement_give(reduce, ATTRIBUTE_REDUCER));
    TRY(mlir_read_arguments(parser, region));

    const char **paired = arena_copy(parser->arena, reduce->operands.items, count, sizeof *paired);
    for (int i = 0; i < count; i++)
        reduce->operands.items[unpaired_place(i, count)] = paired[i];
    for (int i = 0; i < region->statements.count; i++)
        region->statements.items[i]->index = unpaired_place(i, region->statements.count);

    TRY(mlir_read_block(parser, region));
    finish_applied(parser->arena, reduce, region);
    return NULL;
}

/* Reads "(%name = %operand, ...) : types". The names of the regions' arguments are collected as the
 * operands of `names`. */
static dotrt_error *read_carried(struct mlir_parser *parser, struct mlir_operation *operation,
                                 struct statement *names) {
    struct scanner *scanner = parser->scanner;
    FOR_EACH_ITEM(scanner, "(", ")") {
        TRY(mlir_read_operand(parser, names));
        TRY(mlir_skip_location(parser));
        TRY(scan_expect(scanner, "="));
        TRY(mlir_read_operand(parser, operation->statement));
    }

    if (scan_accept(scanner, ":"))
        TRY(mlir_read_types(parser, &operation->result_types));
    if (operation->result_types.elements.count != names->operands.count)
        return INVALID("the loop carries %d values, but has types for %d", names->operands.count,
                       operation->result_types.elements.count);
    return NULL;
}

dotrt_error *mlir_read_pretty_loop(struct mlir_parser *parser, struct mlir_operation *operation) {
    static const char *const keywords[] = {"cond", "do"};
    struct statement names = {0};
    struct function *regions[2];

    TRY(read_carried(parser, operation, &names));
    if (scan_keyword(parser->scanner, "attributes"))
        TRY(mlir_read_dictionary(parser, mlir_read_attribute, operation));

    for (int i = 0; i < 2; i++) {
        TRY(scan_expect(parser->scanner, keywords[i]));
        regions[i] = mlir_new_region(parser, keywords[i]);

        for (int number = 0; number < names.operands.count; number++)
            add_parameter(parser->arena, regions[i], names.operands.items[number], number,
                          operation->result_types.elements.items[number]);
        TRY(mlir_read_block(parser, regions[i]));
    }

    finish_loop(parser->arena, operation->statement, regions);
    return NULL;
}
