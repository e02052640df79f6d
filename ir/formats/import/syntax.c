/* Helpers with which the readers build the syntax tree. */
#include "ir/formats/import/syntax.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "ir/dynamic/entries.h"
#include "ir/formats/text/names.h"
#include "ir/formats/text/number.h"

enum {
    LONGEST_FAILURE = 4096,
};

dotrt_error *group_list_add(struct arena *arena, struct group_list *list, int64_t member) {
    if (member < 0)
        return INVALID("a member of a group or a pair is %" PRId64, member);

    APPEND(arena, &list->numbers, member);
    return NULL;
}

void group_list_close(struct arena *arena, struct group_list *list) {
    APPEND(arena, &list->numbers, GROUP_END);
}

struct value_type *array_type(struct arena *arena, const dotrt_shape *shape,
                              const struct dynamic_dims *dynamic) {
    struct value_type *type = NEW(arena, struct value_type);
    type->shape = arena_copy(arena, shape, 1, sizeof *shape);
    type->dynamic = dynamic ? arena_copy(arena, dynamic, 1, sizeof *dynamic) : NULL;
    return type;
}

dotrt_error *strided_type(struct arena *arena, struct int_list strides,
                          const struct value_type **type) {
    if (!*type || !(*type)->shape)
        return INVALID("strides need the shape of an array");

    dotrt_shape shape = *(*type)->shape;
    struct dynamic_dims dynamic = (*type)->dynamic ? *(*type)->dynamic : (struct dynamic_dims){0};
    if (strides.count != shape.rank)
        return INVALID("it has %d strides, but %s has rank %d", strides.count,
                       shape_text(&shape).string, shape.rank);

    for (int d = 0; d < strides.count; d++)
        shape.strides[d] = strides.items[d];
    TRY(shape_verify(&shape));

    dynamic.keeps_strides = true;
    *type = array_type(arena, &shape, (*type)->dynamic ? &dynamic : NULL);
    return NULL;
}

dotrt_error *verify_nesting(int depth) {
    if (depth > MAX_NESTING)
        return UNSUPPORTED("the nesting is deeper than the limit of %d", MAX_NESTING);
    return NULL;
}

dotrt_error *module_add(struct arena *arena, struct module *module, struct function *function) {
    int earlier = table_find(&module->function_names, function->name);
    if (earlier >= 0)
        return INVALID("the computation '%s' is already defined on line %d", function->name,
                       module->functions.items[earlier]->line);

    table_set(arena, &module->function_names, function->name, module->functions.count);
    APPEND(arena, &module->functions, function);
    return NULL;
}

struct statement *function_add(struct arena *arena, struct function *function,
                               struct statement statement) {
    struct statement *added = arena_copy(arena, &statement, 1, sizeof statement);
    APPEND(arena, &function->statements, added);
    return added;
}

const struct statement *function_find(const struct function *function, const char *name) {
    for (int i = 0; i < function->statements.count; i++) {
        const struct statement *statement = function->statements.items[i];
        if (statement->name && strcmp(statement->name, name) == 0)
            return statement;
    }
    return NULL;
}

struct table function_index(struct arena *arena, const struct function *function) {
    struct table names = {0};
    for (int i = function->statements.count - 1; i >= 0; i--) {
        if (function->statements.items[i]->name)
            table_set(arena, &names, function->statements.items[i]->name, i);
    }
    return names;
}

void function_offer_names(const struct function *function, const struct statement *except,
                          struct suggestion *suggestion) {
    for (int i = 0; i < function->statements.count; i++) {
        if (function->statements.items[i]->name && function->statements.items[i] != except)
            suggestion_offer(suggestion, function->statements.items[i]->name);
    }
}

bool statement_set_from(struct statement *statement, const char *opcode,
                        const struct opcode_row *rows, int count) {
    for (const struct opcode_row *row = rows; row < rows + count; row++) {
        if (strcmp(row->opcode, opcode) == 0) {
            statement->kind = row->kind;
            statement->op = row->op;
            statement->compound = row->compound;
            statement->is_start = row->is_start;
            return true;
        }
    }
    return false;
}

void statement_set_check(struct arena *arena, struct statement *statement, const char *name,
                         bool is_custom_call) {
    struct check check = {name, is_custom_call, .tolerance = -1, .min_ulp_difference = -1,
                          .max_ulp_difference = -1};
    statement->kind = STATEMENT_CHECK;
    statement->check = arena_copy(arena, &check, 1, sizeof check);
}

dotrt_error *failure_keep(struct arena *arena, struct failure *failure, dotrt_error *error) {
    dotrt_code code = dotrt_error_code(error);
    if (code == DOTRT_OUT_OF_MEMORY)
        return error;

    /* The error is freed before the arena is used, since an allocation may jump to the guard. */
    char message[LONGEST_FAILURE];
    snprintf(message, sizeof message, "%s", dotrt_error_message(error));
    dotrt_error_free(error);

    if (!failure->message)
        *failure = (struct failure){code, arena_string(arena, message, strlen(message))};
    return NULL;
}

dotrt_error *failure_error(const struct failure *failure) {
    return failure->message ? error_new(failure->code, "%s", failure->message) : NULL;
}

dotrt_error *function_defer_failure(struct function *function, dotrt_error *error,
                                    struct scanner *scanner, struct scanner body) {
    TRY(failure_keep(body.arena, &function->failure, error));

    dotrt_error *unclosed = scan_skip_group(&body, PLAIN_BRACKETS);
    if (unclosed)
        return error_first(failure_error(&function->failure), unclosed);

    *scanner = body;
    return NULL;
}

dotrt_error *statement_read_label(struct statement *statement, struct scanner *scanner,
                                  bool is_mlir) {
    struct span contents = {0};
    TRY(scan_string(scanner, &contents));

    const char *label = span_unescape(scanner->arena, contents, is_mlir);
    if (label && label[0] && !label[name_valid_length(label)])
        statement->label = label;
    return NULL;
}

dotrt_error *statement_read_norm_attribute(struct statement *statement, struct span name,
                                           struct scanner *scanner, bool is_mlir) {
    if (span_is(name, "feature_index"))
        return scan_integer(scanner, &statement->index);

    if (!span_is(name, "epsilon")) {
        struct suggestion suggestion = {span_copy(scanner->arena, name)};
        suggestion_offer(&suggestion, "epsilon");
        suggestion_offer(&suggestion, "feature_index");
        return refuse_unknown("batch norm attribute", &suggestion);
    }

    uint64_t bits = 0;
    TRY(number_read(number_scan(scanner), DOTRT_F32, is_mlir ? NUMBER_MLIR : NUMBER_PLAIN, &bits));

    double epsilon = float_decode(DOTRT_F32, bits);
    statement->epsilon = arena_copy(scanner->arena, &epsilon, 1, sizeof epsilon);
    return NULL;
}

static bool takes(const struct statement *statement, enum attribute attribute) {
    return statement_computes(statement) && op_takes(statement->op, attribute);
}

dotrt_error *statement_give(struct statement *statement, enum attribute attribute) {
    const char *name = attribute_table[attribute].name;

    if (!takes(statement, attribute))
        return INVALID("%s does not take the attribute %s", statement->opcode, name);
    if (statement->given >> attribute & 1)
        return INVALID("the attribute %s is given twice", name);

    statement->given |= UINT64_C(1) << attribute;
    return NULL;
}

bool statement_applies(const struct statement *statement) {
    return takes(statement, ATTRIBUTE_REDUCER) || takes(statement, ATTRIBUTE_COMBINER) ||
           (statement->kind == STATEMENT_OPERATION && statement->op == OP_SORT);
}

dotrt_error *statement_give_region(struct statement *statement) {
    if (statement->op == OP_SORT && statement_applies(statement))
        return NULL;
    return statement_give(statement,
                          statement->op == OP_SCATTER ? ATTRIBUTE_COMBINER : ATTRIBUTE_REDUCER);
}

int statement_array_count(const struct statement *statement) {
    int count = statement->operands.count - statement->captured_count;
    if (statement_is_compound(statement, COMPOUND_DYNAMIC_WINDOW))
        count -= WINDOW_OPERANDS;
    return statement->op == OP_REDUCE || statement->op == OP_SCATTER ? count / 2 : count;
}

bool statement_result_size(const struct statement *statement, int64_t dimension, int64_t *size) {
    if (!statement->type || statement->type->elements.count == 0)
        return false;

    const struct value_type *type = statement->type->elements.items[0];
    if (!type->shape || dimension < 0 || dimension >= type->shape->rank)
        return false;

    *size = type->shape->dims[dimension];
    return !type->dynamic || !(type->dynamic->inferred >> dimension & 1 ||
                               formula_has_name(type->dynamic->formulas[dimension]));
}

struct numbers *statement_window_part(struct arena *arena, struct statement *statement,
                                      enum window_part part) {
    if (!statement->window)
        statement->window = NEW(arena, struct reduce_window);
    return &statement->window->parts[part];
}

dotrt_error *statement_read_largest(struct statement *statement, struct scanner *scanner) {
    bool is_largest = true;
    TRY(scan_flag(scanner, &is_largest));
    statement->is_smallest = !is_largest;
    return NULL;
}

dotrt_error *statement_verify_given(const struct statement *statement) {
    uint64_t missing = op_table[statement->op].required & ~statement->given;

    if (statement->attributes.target)
        TRY_IN(name_verify(statement->attributes.target), "custom_call_target");
    if (statement->attributes.target && target_is_reserved(statement->attributes.target))
        return INVALID("the target '%s' has a meaning in HLO; choose another name",
                       statement->attributes.target);
    if (statement->attributes.config)
        TRY_IN(name_verify(statement->attributes.config), "backend_config");
    if (!missing || has_entry_operands(statement->op, statement->operands.count))
        return NULL;

    return INVALID("%s needs the attribute %s", statement->opcode,
                   attribute_table[__builtin_ctzll(missing)].name);
}

bool statement_find_attribute(const struct statement *statement, struct span name,
                              enum attribute *attribute) {
    for (int i = 0; i < ATTRIBUTE_COUNT; i++) {
        if (takes(statement, i) && span_is(name, attribute_table[i].name)) {
            *attribute = (enum attribute)i;
            return true;
        }
    }
    return false;
}

void statement_offer_attributes(const struct statement *statement, struct suggestion *suggestion) {
    for (int i = 0; i < ATTRIBUTE_COUNT; i++) {
        if (takes(statement, i))
            suggestion_offer(suggestion, attribute_table[i].name);
    }
}

dotrt_error *choice_find(enum attribute attribute, struct span word, int *choice) {
    const char *const *choices = attribute_table[attribute].choices;

    for (int i = 0; choices[i]; i++) {
        if (strlen(choices[i]) == (size_t)word.length &&
            strncasecmp(choices[i], word.start, word.length) == 0) {
            *choice = i;
            return NULL;
        }
    }

    char listed[512] = "";
    for (int i = 0; choices[i]; i++) {
        size_t used = strlen(listed);
        snprintf(listed + used, sizeof listed - used, "%s%s", i > 0 ? ", " : "", choices[i]);
    }
    return INVALID("%s is '%.*s', but must be one of %s", attribute_table[attribute].name,
                   span_shown(word), word.start, listed);
}

bool attribute_is_set(const struct attributes *attributes, enum attribute attribute) {
    const void *field = attribute_field(attributes, attribute);

    switch (attribute_table[attribute].form) {
    case FORM_LIST:
    case FORM_TRIPLES:
    case FORM_GROUPS:
        return ((const struct int_list *)field)->count > 0;
    case FORM_INTEGER:
        return *(const int64_t *)field != 0;
    case FORM_CHOICE:
        return *(const int *)field != 0;
    case FORM_FLAG:
        return *(const bool *)field;
    case FORM_STRING:
        break;
    }
    return *(const char *const *)field != NULL;
}

void attribute_write_scalar(struct text *text, const struct attributes *attributes,
                            enum attribute attribute) {
    const struct attribute_info *info = &attribute_table[attribute];
    const void *field = attribute_field(attributes, attribute);

    if (info->form == FORM_INTEGER)
        text_printf(text, "%" PRId64, *(const int64_t *)field);
    else if (info->form == FORM_FLAG)
        text_add(text, *(const bool *)field ? "true" : "false");
    else if (info->form == FORM_CHOICE)
        text_quote(text, info->choices[*(const int *)field]);
    else
        text_quote(text, *(const char *const *)field);
}
