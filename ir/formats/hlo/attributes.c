/* Reads the attributes of an HLO instruction. */
#include "ir/formats/hlo/reader.h"

#include "base/numbers.h"
#include "ir/formats/text/entries.h"

/* These attributes never change an operation's values. Any other unknown attribute might, and is an
 * error. */
static const char *const ignored_attributes[] = {
    "async_execution_thread",
    "backend_config",
    "constrain_layout",
    "control-predecessors",
    "frontend_attributes",
    "indices_are_sorted",
    "inferred_dimension",
    "is_stable",
    "metadata",
    "origin",
    "original_value",
    "outer_dimension_partitions",
    "result_accuracy",
    "schedule",
    "sharding",
    "statistics",
    "unique_indices",
    NULL,
};

dotrt_error *hlo_read_list(struct scanner *scanner, struct int_list *list) {
    struct numbers numbers;
    TRY(scan_list(scanner, "{", "}", &numbers));
    *list = numbers_keep(scanner->arena, &numbers);
    return NULL;
}

/* HLO lists a precision for each operand, and the highest precision counts. */
static dotrt_error *read_choice(struct scanner *scanner, enum attribute attribute, int *choice) {
    if (attribute != ATTRIBUTE_PRECISION || !scan_accept(scanner, "{"))
        return choice_find(attribute, scan_word(scanner), choice);

    FOR_EACH_ITEM(scanner, "", "}") {
        int precision = 0;
        TRY(choice_find(attribute, scan_word(scanner), &precision));
        *choice = (int)max64(*choice, precision);
    }
    return NULL;
}

/* In HLO even channel_id=0 is a channel, but in a program 0 means no channel. */
static dotrt_error *read_channel(struct scanner *scanner, int64_t *channel) {
    TRY(scan_integer(scanner, channel));
    *channel = max64(*channel, 1);
    return NULL;
}

static dotrt_error *read_value(struct scanner *scanner, struct statement *statement,
                               enum attribute attribute) {
    void *field = attribute_field(&statement->attributes, attribute);
    if (attribute == ATTRIBUTE_OPERAND_ALIASES)
        return read_operand_aliases(scanner, field);
    if (attribute == ATTRIBUTE_CHANNEL)
        return read_channel(scanner, field);

    switch (attribute_table[attribute].form) {
    case FORM_LIST:
    case FORM_TRIPLES:
        return attribute_has_entries(attribute)
                   ? entries_read_hlo(scanner, &statement->attributes, attribute)
                   : hlo_read_list(scanner, field);
    case FORM_GROUPS:
        return hlo_read_groups(scanner, field);
    case FORM_INTEGER:
        return scan_integer(scanner, field);
    case FORM_CHOICE:
        return read_choice(scanner, attribute, field);
    case FORM_FLAG:
        return scan_flag(scanner, field);
    case FORM_STRING:
        break;
    }
    return scan_text(scanner, false, field);
}

/* Reads "2x3", or for the padding "0_1x1_1". The low padding's list is followed by the high's. */
static dotrt_error *read_window_part(struct scanner *scanner, struct numbers *lists, int width) {
    int count = 0;

    do {
        if (count == MAX_RANK)
            return UNSUPPORTED("a list is longer than %d, the limit on rank", MAX_RANK);

        for (int i = 0; i < width; i++) {
            TRY(i > 0 ? scan_expect(scanner, "_") : NULL);
            TRY(scan_integer(scanner, &lists[i].items[count]));
            lists[i].count = count + 1;
        }
        count++;
    } while (scan_accept(scanner, "x"));
    return NULL;
}

/* Reads "{size=2x3 stride=2x1 pad=0_1x1_1}". */
static dotrt_error *read_window(struct scanner *scanner, struct statement *statement) {
    static const char *const names[] = {"size", "stride", "lhs_dilate", "rhs_dilate", "pad"};
    TRY(scan_expect(scanner, "{"));

    while (!scan_accept(scanner, "}")) {
        int part = 0;
        while (part < COUNT_OF(names) && !scan_keyword(scanner, names[part]))
            part++;
        if (part == COUNT_OF(names))
            return scan_unexpected(scanner, "size, stride, pad, lhs_dilate or rhs_dilate");

        TRY(scan_expect(scanner, "="));
        TRY(read_window_part(scanner, statement_window_part(scanner->arena, statement, part),
                             part == WINDOW_LOW ? 2 : 1));
    }
    return NULL;
}

/* The XLA of JAX 0.11 prints "order=TOTAL" where earlier versions print "type=TOTALORDER". */
static dotrt_error *read_order(struct scanner *scanner, struct statement *compare) {
    if (scan_keyword(scanner, "TOTAL"))
        compare->attributes.comparison = COMPARISON_TOTAL_ORDER;
    else if (!scan_keyword(scanner, "PARTIAL"))
        return scan_unexpected(scanner, "TOTAL or PARTIAL");
    return NULL;
}

static dotrt_error *read_operation_attribute(struct scanner *scanner, struct statement *statement,
                                             struct span name) {
    if (statement_applies(statement) && span_is(name, "to_apply")) {
        TRY(statement_give_region(statement));
        return hlo_read_name(scanner, "a computation's name", &statement->callee);
    }
    if (statement_is_compound(statement, COMPOUND_REDUCE_WINDOW) && span_is(name, "window"))
        return read_window(scanner, statement);
    if (statement_is_compound(statement, COMPOUND_TOP_K) && span_is(name, "largest"))
        return statement_read_largest(statement, scanner);
    if (statement->op == OP_COMPARE && span_is(name, "order"))
        return read_order(scanner, statement);

    enum attribute attribute;
    if (statement_find_attribute(statement, name, &attribute)) {
        TRY(statement_give(statement, attribute));
        return read_value(scanner, statement, attribute);
    }

    if (span_is_any(name, ignored_attributes))
        return scan_skip_value(scanner, PLAIN_BRACKETS);
    if (statement_is_batch_norm(statement))
        return statement_read_norm_attribute(statement, name, scanner, false);

    struct suggestion suggestion = {.word = span_copy(scanner->arena, name)};
    statement_offer_attributes(statement, &suggestion);
    return refuse_unknown(arena_printf(scanner->arena, "%s attribute", statement->opcode),
                          &suggestion);
}

/* Reads metadata such as {op_name="p[\'w\']" source_line=3}. */
static dotrt_error *read_parameter_metadata(struct scanner *scanner, struct statement *parameter) {
    TRY(scan_expect(scanner, "{"));

    while (!scan_accept(scanner, "}")) {
        TRY(scan_accept(scanner, "op_name=") ? statement_read_label(parameter, scanner, false)
                                             : scan_skip_value(scanner, PLAIN_BRACKETS));
        scan_accept(scanner, ",");
    }
    return NULL;
}

static dotrt_error *read_branch(struct scanner *scanner, struct statement *statement, int number) {
    while (statement->branches.count <= number)
        APPEND(scanner->arena, &statement->branches, (struct branch_body){0});
    return hlo_read_name(scanner, "a computation's name", &statement->branches.items[number].name);
}

static dotrt_error *read_branches(struct scanner *scanner, struct statement *statement) {
    FOR_EACH_ITEM(scanner, "{", "}") {
        TRY(read_branch(scanner, statement, statement->branches.count));
    }
    return NULL;
}

static dotrt_error *read_structural_attribute(struct scanner *scanner, struct statement *statement,
                                              struct span name) {
    if (statement->kind == STATEMENT_PARAMETER && span_is(name, "metadata"))
        return read_parameter_metadata(scanner, statement);
    if (span_is(name, "custom_call_target"))
        return scan_text(scanner, false, &statement->callee);
    if (statement->kind == STATEMENT_CALL && (span_is(name, "to_apply") || span_is(name, "calls")))
        return hlo_read_name(scanner, "a computation's name", &statement->callee);
    if (statement->kind == STATEMENT_LOOP && span_is(name, "body"))
        return hlo_read_name(scanner, "a computation's name", &statement->callee);
    if (statement->kind == STATEMENT_LOOP && span_is(name, "condition"))
        return hlo_read_name(scanner, "a computation's name", &statement->condition);
    if (statement->kind == STATEMENT_CONDITIONAL && span_is(name, "branch_computations"))
        return read_branches(scanner, statement);
    if (statement->kind == STATEMENT_CONDITIONAL && span_is(name, "true_computation"))
        return read_branch(scanner, statement, 0);
    if (statement->kind == STATEMENT_CONDITIONAL && span_is(name, "false_computation"))
        return read_branch(scanner, statement, 1);
    if (statement->kind == STATEMENT_ELEMENT && span_is(name, "index"))
        return scan_integer(scanner, &statement->index);

    statement_note_custom_attribute(statement, name, scanner);
    return scan_skip_value(scanner, PLAIN_BRACKETS);
}

dotrt_error *hlo_read_attributes(struct scanner *scanner, struct statement *statement) {
    do {
        struct span name = scan_word(scanner);
        if (name.length == 0)
            return scan_unexpected(scanner, "an attribute's name");

        TRY(scan_expect(scanner, "="));
        if (statement_computes(statement))
            TRY(read_operation_attribute(scanner, statement, name));
        else
            TRY(read_structural_attribute(scanner, statement, name));
    } while (scan_accept(scanner, ","));
    return NULL;
}
