/* Reads dotrt's JSON format into the syntax tree. */
#include "ir/formats/json/format.h"

#include <string.h>

#include "base/numbers.h"
#include "ir/data/names.h"
#include "ir/formats/hlo/reader.h"
#include "ir/formats/json/node.h"
#include "ir/formats/text/literal.h"
#include "ir/formats/text/names.h"
#include "ir/rules/collective.h"

struct json_reader {
    struct arena *arena;
    struct module *module;
    struct scanner where; /* the location for the next error */
    struct bounds bounds;

    /* The computation being read. */
    struct function *function;
    struct table parameters; /* maps each parameter's name to its number */
    int parameter_count;
};

static const char *const program_keys[] = {"format",         "name",    "computations",
                                           "instructions",   "results", "replica_count",
                                           "num_partitions", NULL};
static const char *const computation_keys[] = {"name", "instructions", "results", NULL};
static const char *const result_keys[] = {"name", "shape", "strides", "alias", "label", NULL};

/* Makes the node the location of any error that follows, unless the node is absent. */
static struct node visit(struct json_reader *reader, struct node node) {
    if (node.value)
        reader->where = node.place;
    return node;
}

/* If `statement` is given, the attributes of its operation are suggested too. */
static dotrt_error *refuse_key(const char *key, const char *const *keys,
                               const struct statement *statement) {
    struct suggestion suggestion = {.word = key};
    for (; *keys; keys++)
        suggestion_offer(&suggestion, *keys);
    if (statement)
        statement_offer_attributes(statement, &suggestion);
    return refuse_unknown("key", &suggestion);
}

static dotrt_error *verify_keys(struct json_reader *reader, struct nodes members,
                                const char *const *keys) {
    for (int i = 0; i < members.count; i++) {
        if (!span_is_any(span_of(members.items[i].key), keys))
            return refuse_key(visit(reader, members.items[i]).key, keys, NULL);
    }
    return NULL;
}

static dotrt_error *read_type(struct json_reader *reader, const json_t *value,
                              const struct value_type **type) {
    const char *text = NULL;
    TRY(value_string(value, "shape", &text));
    return hlo_parse_type(reader->arena, &reader->bounds, text, type);
}

/* A precision may also be listed for each operand, as in HLO. */
static dotrt_error *read_choice(const json_t *value, enum attribute attribute, int *highest) {
    bool is_list = attribute == ATTRIBUTE_PRECISION && json_is_array(value);

    for (size_t i = 0; i < (is_list ? json_array_size(value) : 1); i++) {
        const char *word = NULL;
        int choice = 0;
        TRY(value_string(is_list ? json_array_get(value, i) : value,
                         attribute_table[attribute].name, &word));
        TRY(choice_find(attribute, span_of(word), &choice));
        *highest = (int)max64(*highest, choice);
    }
    return NULL;
}

static dotrt_error *read_groups(struct arena *arena, const json_t *value, const char *name,
                                struct int_list *list) {
    struct group_list groups = {0};
    if (!json_is_array(value))
        return INVALID("%s must be a list of lists of integers", name);

    for (size_t i = 0; i < json_array_size(value); i++) {
        struct int_list group = {0};
        TRY(value_list(arena, json_array_get(value, i),
                       arena_printf(arena, "entry %zu of %s", i, name), &group));

        for (int member = 0; member < group.count; member++)
            TRY(group_list_add(arena, &groups, group.items[member]));
        group_list_close(arena, &groups);
    }

    *list = group_list_items(&groups);
    return NULL;
}

static dotrt_error *read_attribute(struct arena *arena, struct bounds *bounds, const json_t *value,
                                   struct statement *statement, enum attribute attribute) {
    const char *name = attribute_table[attribute].name;
    void *field = attribute_field(&statement->attributes, attribute);
    TRY(statement_give(statement, attribute));

    switch (attribute_has_entries(attribute) ? FORM_TRIPLES : attribute_table[attribute].form) {
    case FORM_LIST:
        return value_list(arena, value, name, field);
    case FORM_TRIPLES:
        return value_entries(arena, bounds, value, &statement->attributes, attribute);
    case FORM_GROUPS:
        return read_groups(arena, value, name, field);
    case FORM_INTEGER:
        return value_integer(value, name, field);
    case FORM_CHOICE:
        return read_choice(value, attribute, field);
    case FORM_FLAG:
        return value_flag(value, name, field);
    case FORM_STRING:
        break;
    }
    return value_string(value, name, field);
}

static dotrt_error *read_operands(struct arena *arena, const json_t *value,
                                  struct statement *statement) {
    if (!json_is_array(value))
        return INVALID("operands must be a list of names");

    for (size_t i = 0; i < json_array_size(value); i++) {
        const char *name = NULL;
        TRY(value_string(json_array_get(value, i), "an operand", &name));
        APPEND(arena, &statement->operands, name);
    }
    return NULL;
}

/* A key that is missing may just be misspelt. */
static dotrt_error *read_required(struct nodes members, const char *key, const char **string) {
    json_t *value = nodes_find(members, key).value;

    for (int i = 0; i < members.count && !value; i++) {
        struct suggestion suggestion = {.word = members.items[i].key};
        suggestion_offer(&suggestion, key);
        if (suggestion.nearest && strcmp(suggestion.word, "shape") != 0)
            return refuse_unknown("key", &suggestion);
    }

    TRY(value_string(value, key, string));
    return **string ? NULL : INVALID("%s is empty", key);
}

static dotrt_error *verify_inside(const char *path) {
    if (path[0] == '/' || has_prefix(path, "../") || strstr(path, "/../") ||
        strcmp(path, "..") == 0 || has_suffix(path, "/.."))
        return INVALID("the file '%s' must be inside the program's folder, so its path cannot "
                       "start with '/' or pass through '..'",
                       path);
    return NULL;
}

static dotrt_error *read_weight(struct json_reader *reader, struct nodes members,
                                struct statement *statement) {
    const json_t *constant = nodes_find(members, "constant").value;
    bool has_tensor = nodes_find(members, "tensor").value != NULL;
    bool is_tied = has_tensor || nodes_find(members, "file").value;
    struct weight_note *note = &statement->weight;

    if (!constant && !is_tied)
        return NULL;
    if (reader->function != reader->module->entry || !statement->type || !statement->type->shape)
        return INVALID("only the program's own parameters, with the shapes of arrays, may be "
                       "constant or tied to a file");
    if (constant)
        TRY(value_flag(constant, "constant", &note->is_constant));
    if (!is_tied)
        return NULL;

    note->tensor = statement->name;
    if (has_tensor)
        TRY(read_required(members, "tensor", &note->tensor));
    TRY(read_required(members, "file", &note->file));
    TRY_IN(name_verify(note->tensor), "tensor");
    TRY_IN(name_verify(note->file), "file");
    return verify_inside(note->file);
}

static dotrt_error *read_parameter(struct json_reader *reader, const json_t *strides,
                                   struct statement *statement) {
    if (statement->operands.count > 0)
        return INVALID("parameter takes no operands");

    statement->index = reader->parameter_count++;
    table_set(reader->arena, &reader->parameters, statement->name, (int)statement->index);
    if (!strides)
        return NULL;

    if (reader->function != reader->module->entry)
        return INVALID("only the program's own parameters may have strides");

    struct int_list list = {0};
    TRY(value_list(reader->arena, strides, "strides", &list));
    return strided_type(reader->arena, list, &statement->type);
}

static dotrt_error *read_literal(struct node literal, struct statement *statement) {
    if (!literal.value)
        return INVALID("literal is missing");
    if (!statement->type || !statement->type->shape)
        return INVALID("a constant needs the shape of an array");

    return literal_read(&literal.place, LITERAL_JSON, statement->type->shape,
                        &statement->attributes);
}

static dotrt_error *read_branches(struct arena *arena, const json_t *value,
                                  struct statement *statement) {
    if (!json_is_array(value))
        return INVALID("branch_computations must be a list of names");

    for (size_t i = 0; i < json_array_size(value); i++) {
        struct branch_body branch = {0};
        TRY(value_string(json_array_get(value, i), "a branch", &branch.name));
        APPEND(arena, &statement->branches, branch);
    }
    return NULL;
}

/* Returns the main key, if any, that this kind of instruction has beside the attributes in
 * attribute_table. */
static const char *own_key(const struct statement *statement) {
    switch (statement->kind) {
    case STATEMENT_PARAMETER:
        return "strides";
    case STATEMENT_CALL:
        return "to_apply";
    case STATEMENT_ELEMENT:
        return "index";
    case STATEMENT_LOOP:
        return "body";
    case STATEMENT_CONDITIONAL:
        return "branch_computations";
    default:
        return statement->op == OP_CONSTANT ? "literal" : NULL;
    }
}

static dotrt_error *read_own_key(struct json_reader *reader, struct node node,
                                 struct statement *statement) {
    switch (statement->kind) {
    case STATEMENT_PARAMETER:
        return read_parameter(reader, node.value, statement);
    case STATEMENT_CALL:
        return value_string(node.value, "to_apply", &statement->callee);
    case STATEMENT_ELEMENT:
        return value_integer(node.value, "index", &statement->index);
    case STATEMENT_LOOP:
        return value_string(node.value, "body", &statement->callee);
    case STATEMENT_CONDITIONAL:
        return read_branches(reader->arena, node.value, statement);
    default:
        return read_literal(node, statement);
    }
}

static dotrt_error *read_members(struct json_reader *reader, struct nodes members,
                                 struct statement *statement) {
    const char *own = own_key(statement);
    bool is_parameter = statement->kind == STATEMENT_PARAMETER;
    bool is_loop = statement->kind == STATEMENT_LOOP;

    /* The list ends at its first NULL. */
    const char *second = is_parameter ? "constant" : is_loop ? "condition" : NULL;
    const char *const keys[] = {"name",     "op", "operands", "shape",
                                "metadata", own,  second,     is_parameter ? "file" : NULL,
                                "tensor",   NULL};

    FOR_EACH(const struct node *, member, members) {
        struct span key = span_of(member->key);
        enum attribute attribute;

        if (span_is(key, "operands"))
            TRY(read_operands(reader->arena, member->value, statement));
        else if (span_is(key, "shape"))
            TRY(read_type(reader, member->value, &statement->type));
        else if (statement_find_attribute(statement, key, &attribute))
            TRY(read_attribute(reader->arena, &reader->bounds, member->value, statement,
                               attribute));
        else if (!span_is_any(key, keys))
            return refuse_key(member->key, keys, statement);
    }

    if (is_loop)
        TRY(read_required(members, "condition", &statement->condition));
    if (is_parameter)
        TRY(read_weight(reader, members, statement));
    return own ? read_own_key(reader, nodes_find(members, own), statement) : NULL;
}

/* Keeps the text as it is written, but on one line. No JSON string holds a raw tab or line end. */
static dotrt_error *read_metadata(struct node node, const char **metadata) {
    if (!node.value)
        return NULL;
    if (!json_is_string(node.value) && !json_is_object(node.value))
        return INVALID("metadata must be a string or an object");

    struct text line = {.arena = node.place.arena};
    const char *next = node.place.next;
    TRY(scan_skip_value(&node.place, PLAIN_BRACKETS));

    while (next < node.place.next) {
        bool is_break = strchr("\t\r\n", *next) != NULL;
        text_append(&line, is_break ? " " : next, 1);
        next += is_break ? strspn(next, " \t\r\n") : 1;
    }
    if (line.length > MAX_METADATA_BYTES)
        return UNSUPPORTED("metadata is longer than the limit of %d bytes", MAX_METADATA_BYTES);

    TRY_IN(name_verify(text_string(&line)), "metadata");
    *metadata = text_string(&line);
    return NULL;
}

static dotrt_error *read_instruction(struct json_reader *reader, struct node node) {
    struct statement *statement = NEW(reader->arena, struct statement);
    struct nodes members = {0};
    const char *opcode = NULL;

    statement->line = visit(reader, node).place.line;
    TRY(node_members(&node, "an instruction", &members));
    TRY(read_required(members, "name", &statement->name));
    TRY(name_verify(statement->name));
    reader->where.instruction = statement->name;
    reader->where.instruction_line = statement->line;
    TRY(read_metadata(nodes_find(members, "metadata"), &statement->metadata));
    reader->where.metadata = statement->metadata;

    TRY(read_required(members, "op", &opcode));
    TRY(statement_set_opcode(statement, opcode));
    TRY(read_members(reader, members, statement));

    APPEND(reader->arena, &reader->function->statements, statement);
    reader->where.instruction = NULL;
    return NULL;
}

static dotrt_error *read_alias(struct json_reader *reader, const json_t *value,
                               struct result_note *note) {
    struct suggestion suggestion = {0};
    TRY(value_string(value, "alias", &suggestion.word));

    note->is_alias = true;
    note->parameter = table_find(&reader->parameters, suggestion.word);
    if (note->parameter >= 0)
        return NULL;

    for (int i = 0; i < reader->function->statements.count; i++) {
        const struct statement *statement = reader->function->statements.items[i];
        if (statement->kind == STATEMENT_PARAMETER)
            suggestion_offer(&suggestion, statement->name);
    }
    return refuse_unknown("parameter", &suggestion);
}

static dotrt_error *read_label(struct nodes members, const char **label) {
    TRY(read_required(members, "label", label));
    if (names_position(*label) >= 0 || strcmp(*label, "__metadata__") == 0)
        return INVALID("the label '%s' has another meaning in a .safetensors file", *label);
    return name_verify(*label);
}

static dotrt_error *read_note(struct json_reader *reader, struct nodes members,
                              struct result_note *note) {
    const json_t *shape = nodes_find(members, "shape").value;
    const json_t *strides = nodes_find(members, "strides").value;
    const json_t *alias = nodes_find(members, "alias").value;

    if (shape) {
        const struct value_type *type = NULL;
        TRY(read_type(reader, shape, &type));
        if (!type->shape)
            return INVALID("a result's shape must be that of an array");
        note->type = type;
    }

    if (nodes_find(members, "label").value)
        TRY(read_label(members, &note->label));
    if (strides)
        TRY(value_list(reader->arena, strides, "strides", &note->strides));
    return alias ? read_alias(reader, alias, note) : NULL;
}

/* `path` holds the tuple indices that lead from the root to this result. */
static dotrt_error *read_result(struct json_reader *reader, struct node node, struct int_list path,
                                const char **name) {
    if (!json_is_object(visit(reader, node).value))
        return value_string(node.value, "a result", name);

    struct nodes members = {0};
    TRY(node_members(&node, "a result", &members));
    TRY(verify_keys(reader, members, result_keys));
    TRY(read_required(members, "name", name));

    if (members.count == 1)
        return NULL;
    if (reader->function != reader->module->entry)
        return INVALID(
            "only the program's own results may have a shape, strides or an alias, or a label");

    struct result_note note = {node.place.line, .path = path};
    TRY(read_note(reader, members, &note));
    APPEND(reader->arena, &reader->function->notes, note);
    return NULL;
}

/* The root is the one result, or a tuple of them. */
static dotrt_error *read_results(struct json_reader *reader, struct node node) {
    struct nodes results = {0};
    TRY(node_items(&node, "results", &results));

    struct statement *root = NEW(reader->arena, struct statement);
    *root = (struct statement){results.count == 1 ? STATEMENT_IDENTITY : STATEMENT_TUPLE,
                               node.place.line, .opcode = "results"};

    for (int64_t i = 0; i < results.count; i++) {
        struct int_list path = {arena_copy(reader->arena, &i, 1, sizeof i), results.count > 1};
        const char *name = NULL;
        TRY(read_result(reader, results.items[i], path, &name));
        APPEND(reader->arena, &root->operands, name);
    }

    APPEND(reader->arena, &reader->function->statements, root);
    reader->function->root = root;
    return NULL;
}

static dotrt_error *read_body(struct json_reader *reader, struct function *function,
                              struct node owner, struct nodes members) {
    *reader = (struct json_reader){reader->arena, reader->module, reader->where, reader->bounds,
                                   function};
    struct node list = visit(reader, nodes_find(members, "instructions"));
    struct nodes instructions = {0};
    TRY(node_items(&list, "instructions", &instructions));

    for (int i = 0; i < instructions.count; i++)
        TRY(read_instruction(reader, instructions.items[i]));

    visit(reader, owner);
    return read_results(reader, visit(reader, nodes_find(members, "results")));
}

static dotrt_error *read_computation(struct json_reader *reader, struct node node) {
    struct function *function = NEW(reader->arena, struct function);
    struct nodes members = {0};
    function->line = visit(reader, node).place.line;

    TRY(node_members(&node, "a computation", &members));
    TRY(verify_keys(reader, members, computation_keys));
    TRY(read_required(members, "name", &function->name));
    TRY(name_verify(function->name));
    TRY(module_add(reader->arena, reader->module, function));
    return read_body(reader, function, node, members);
}

static dotrt_error *verify_format(const json_t *value) {
    const char *format = NULL;
    if (!value)
        return INVALID("this JSON is not a dotrt program, which has \"format\": \"" JSON_FORMAT
                       "\"");
    TRY(value_string(value, "format", &format));

    if (strcmp(format, JSON_FORMAT) == 0)
        return NULL;
    if (has_prefix(format, JSON_FORMAT_FAMILY))
        return UNSUPPORTED("the format is \"%s\", but dotrt %s reads only \"" JSON_FORMAT
                           "\"; a newer format needs a newer dotrt",
                           format, dotrt_version());
    return INVALID("the format is \"%s\", but a dotrt program's is \"" JSON_FORMAT "\"", format);
}

static dotrt_error *read_count(struct json_reader *reader, struct nodes members, const char *key,
                               int *count) {
    const json_t *given = visit(reader, nodes_find(members, key)).value;
    int64_t value = 0;
    if (!given)
        return NULL;

    TRY(value_integer(given, key, &value));
    return grid_set(&reader->module->grid, count, key, value);
}

/* The format is checked first, since a newer format may have keys that this version lacks. */
static dotrt_error *read_program(struct json_reader *reader, struct node root) {
    struct module *module = reader->module;
    struct nodes members = {0}, computations = {0};

    TRY(node_members(&root, "a program", &members));
    TRY(verify_format(visit(reader, nodes_find(members, "format")).value));
    TRY(verify_keys(reader, members, program_keys));

    struct node name = visit(reader, nodes_find(members, "name"));
    if (name.value) {
        TRY(value_string(name.value, "name", &module->name));
        TRY(name_verify(module->name));
    }

    TRY(read_count(reader, members, "replica_count", &module->grid.replicas));
    TRY(read_count(reader, members, "num_partitions", &module->grid.partitions));

    struct node list = visit(reader, nodes_find(members, "computations"));
    if (list.value)
        TRY(node_items(&list, "computations", &computations));
    for (int i = 0; i < computations.count; i++)
        TRY(read_computation(reader, computations.items[i]));

    module->entry = NEW(reader->arena, struct function);
    *module->entry = (struct function){.name = "main", .line = visit(reader, root).place.line};

    /* The entry's name is not registered, so a computation may be called "main" too. */
    APPEND(reader->arena, &module->functions, module->entry);
    return read_body(reader, module->entry, root, members);
}

dotrt_error *json_read(struct scanner *scanner, json_t **document, struct module *module) {
    struct node root = {0};
    *module = (struct module){.source = scanner->source, .broadcasts_scalars = true};
    TRY(node_parse(scanner, document, &root));

    struct json_reader reader = {scanner->arena, module, root.place};
    return scan_locate(&reader.where, read_program(&reader, root));
}
