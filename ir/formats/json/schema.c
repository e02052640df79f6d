/* Prints a JSON Schema of the program format, from the tables of operations and attributes. */
#include <string.h>

#include "base/numbers.h"
#include "ir/dynamic/entries.h"
#include "ir/formats/json/format.h"
#include "ir/formats/text/entries.h"

/* In this file a single quote stands for JSON's double quote. */
#define REFER(name) "{'$ref': '#/$defs/" name "'}"
#define LIST_OF(items) "{'type': 'array', 'items': " items "}"
#define CLOSED "'type': 'object', 'additionalProperties': false"
#define BODY "'instructions': " LIST_OF(REFER("instruction")) ", 'results': "

/* clang-format off */
static const char program_schema[] =
    "{\n"
    "  '$schema': 'https://json-schema.org/draft/2020-12/schema',\n"
    "  'title': '" JSON_FORMAT "',\n"
    "  " CLOSED ", 'required': ['format', 'instructions', 'results'],\n"
    "  'properties': {\n"
    "    'format': {'const': '" JSON_FORMAT "'}, 'name': {'type': 'string'},\n"
    "    'replica_count': " REFER("count") ", 'num_partitions': " REFER("count") ",\n"
    "    'computations': " LIST_OF(REFER("computation")) ",\n"
    "    " BODY "{'type': 'array', 'minItems': 1, 'items': " REFER("result") "}\n"
    "  },\n"
    "  '$defs': {\n"
    "    'name': {'type': 'string', 'minLength': 1},\n"
    "    'path': {'type': 'string', 'minLength': 1, 'not': {'pattern': '^/|(^|/)[.][.](/|$)'}},\n"
    "    'count': {'type': 'integer', 'minimum': 1},\n"
    "    'integers': " LIST_OF("{'type': 'integer'}") ",\n"
    "    'size': {'type': ['integer', 'string']},\n"
    "    'triple': {'type': 'array', 'minItems': 3, 'maxItems': 3, 'prefixItems': ["
             REFER("size") ", " REFER("size") ", {'type': 'integer'}]},\n"
    "    'literal': {'type': ['number', 'boolean', 'string', 'array'], 'items': " REFER("literal") "},\n"
    "    'computation': {" CLOSED ", 'required': ['name', 'instructions', 'results'],\n"
    "      'properties': {'name': " REFER("name") ", " BODY LIST_OF(REFER("result")) "}},\n"
    "    'result': {'type': ['string', 'object'], 'additionalProperties': false, 'required': ['name'],\n"
    "      'properties': {'name': " REFER("name") ", 'label': " REFER("name") ", 'alias': " REFER("name") ",\n"
    "        'shape': {'type': 'string'}, 'strides': " REFER("integers") "}},\n"
    "    'instruction': {'type': 'object', 'required': ['name', 'op'],\n"
    "      'dependentRequired': {'tensor': ['file']},\n"
    "      'properties': {'name': " REFER("name") ", 'operands': " LIST_OF(REFER("name")) ",\n"
    "        'shape': {'type': 'string'}, 'metadata': {'type': ['string', 'object']},\n"
    "        'op': {'enum': [";
/* clang-format on */

/* What an opcode takes beside the keys of every instruction, as pieces of a schema. */
struct syntax {
    const char *opcode, *operands, *properties, *required;
};

/* The opcodes whose keys are not in the attribute table. */
static const struct syntax structural[] = {
    {"parameter", "'maxItems': 0",
     ", 'strides': " REFER("integers") ", 'constant': {'type': 'boolean'}, 'file': " REFER(
         "path") ", 'tensor': " REFER("name"),
     ""},
    {"constant", "'maxItems': 0", ", 'literal': " REFER("literal"), ", 'shape', 'literal'"},
    {"call", "", ", 'to_apply': " REFER("name"), ", 'to_apply'"},
    {"fusion", "", ", 'to_apply': " REFER("name"), ", 'to_apply'"},
    {"while", "", ", 'condition': " REFER("name") ", 'body': " REFER("name"),
     ", 'condition', 'body'"},
    {"conditional", "'minItems': 2", ", 'branch_computations': " LIST_OF(REFER("name")),
     ", 'operands', 'branch_computations'"},
    {"tuple", "", "", ""},
    {"get-tuple-element", "'minItems': 1, 'maxItems': 1",
     ", 'index': {'type': 'integer', 'minimum': 0}", ", 'operands', 'index'"},
    {"opt-barrier", "'minItems': 1, 'maxItems': 1", "", ", 'operands'"},
};

static void write_attribute(struct text *text, enum attribute attribute) {
    static const char *const forms[] = {
        [FORM_LIST] = REFER("integers"),
        [FORM_TRIPLES] = LIST_OF(REFER("triple")),
        [FORM_GROUPS] = LIST_OF(REFER("integers")),
        [FORM_INTEGER] = "{'type': 'integer'}",
        [FORM_FLAG] = "{'type': 'boolean'}",
        [FORM_STRING] = "{'type': 'string'}",
    };
    const struct attribute_info *info = &attribute_table[attribute];
    struct text choices = {.arena = text->arena};

    for (int i = 0; info->choices && info->choices[i]; i++)
        text_printf(&choices, "%s'%s'", i > 0 ? ", " : "", info->choices[i]);

    text_printf(text, ", '%s': ", info->name);
    if (attribute == ATTRIBUTE_PRECISION)
        text_printf(text, "{'anyOf': [{'enum': [%s]}, " LIST_OF("{'enum': [%s]}") "]}",
                    text_string(&choices), text_string(&choices));
    else if (info->form == FORM_CHOICE)
        text_printf(text, "{'enum': [%s]}", text_string(&choices));
    else if (info->form == FORM_LIST && attribute_has_entries(attribute))
        text_add(text, LIST_OF(REFER("size")));
    else
        text_add(text, forms[info->form]);
}

/* Returns the count of operands that the operation takes beside its usual count, or that count. */
static int other_operand_count(enum op op) {
    int count = op_table[op].operand_count;

    for (int more = 1; more <= 3; more++) {
        if (has_entry_operands(op, count + more))
            return count + more;
    }
    return count + (op == OP_BROADCAST);
}

static const char *operands_of(struct arena *arena, enum op op) {
    int count = op_table[op].operand_count, other = other_operand_count(op);

    if (count == ANY_OPERAND_COUNT || op_communicates(op))
        return op == OP_CUSTOM_CALL ? "" : "'minItems': 1";
    if (other == count)
        return arena_printf(arena, "'minItems': %d, 'maxItems': %d", count, count);
    return arena_printf(
        arena, "'minItems': %d, 'anyOf': [{'maxItems': %d}, {'minItems': %d}], 'maxItems': %d",
        count, count, other, other);
}

static struct syntax syntax_of(struct arena *arena, enum op op) {
    struct text properties = {.arena = arena}, required = {.arena = arena};
    if (op_table[op].operand_count != 0 && op != OP_CUSTOM_CALL)
        text_add(&required, ", 'operands'");

    for (int i = 0; i < ATTRIBUTE_COUNT; i++) {
        if (op_takes(op, i))
            write_attribute(&properties, i);
        if (op_table[op].required >> i & 1)
            text_printf(&required, ", '%s'", attribute_table[i].name);
    }
    return (struct syntax){op_name(op), operands_of(arena, op), text_string(&properties),
                           text_string(&required)};
}

/* `waived` is the count of operands at which they replace the required attribute, or 0. */
static const char *rule_of(struct arena *arena, struct syntax syntax, int waived) {
    struct text rule = {.arena = arena};
    text_printf(&rule,
                "{'additionalProperties': false, 'properties': {'name': true, 'op': true, 'shape': "
                "true, 'metadata': true, 'operands': {%s}%s}, ",
                syntax.operands, syntax.properties);

    if (waived > 0)
        text_printf(&rule,
                    "'if': {'required': ['operands'], 'properties': {'operands': {'minItems': "
                    "%d}}}, 'else': {'required': ['op'%s]}}",
                    waived, syntax.required);
    else
        text_printf(&rule, "'required': ['op'%s]}", syntax.required);
    return text_string(&rule);
}

/* Opcodes with the same rule share one branch, which makes validation several times faster. */
struct branch {
    const char *rule;
    struct text opcodes;
};

struct branches {
    struct table rules; /* maps each rule to its branch */
    LIST(struct branch) list;
    struct table opcodes; /* those that have a branch */
};

static void add_opcode(struct text *text, struct branches *branches, struct syntax syntax,
                       int waived) {
    if (table_find(&branches->opcodes, syntax.opcode) >= 0)
        return;
    text_printf(text, "%s'%s'", branches->opcodes.count > 0 ? ", " : "", syntax.opcode);
    table_set(text->arena, &branches->opcodes, syntax.opcode, 0);

    const char *rule = rule_of(text->arena, syntax, waived);
    if (table_find(&branches->rules, rule) < 0) {
        table_set(text->arena, &branches->rules, rule, branches->list.count);
        APPEND(text->arena, &branches->list, (struct branch){rule, {.arena = text->arena}});
    }

    struct text *opcodes = &branches->list.items[table_find(&branches->rules, rule)].opcodes;
    text_printf(opcodes, "%s'%s'", opcodes->length > 0 ? ", " : "", syntax.opcode);
}

dotrt_error *dotrt_program_schema(char **text) {
    REQUIRE_OUTPUT(text);
    GUARD_WITH_SCRATCH(scratch);
    struct text schema = {&scratch};
    struct branches branches = {0};

    text_add(&schema, program_schema);
    for (int i = 0; i < COUNT_OF(structural); i++)
        add_opcode(&schema, &branches, structural[i], 0);
    for (enum op op = 0; op < OP_COUNT; op++) {
        int other = other_operand_count(op);
        add_opcode(&schema, &branches, syntax_of(&scratch, op),
                   has_entry_operands(op, other) ? other : 0);
    }

    text_add(&schema, "]}},\n      'allOf': [");
    FOR_EACH_INDEXED(i, const struct branch *, branch, branches.list) {
        text_printf(&schema,
                    "%s\n        {'if': {'required': ['op'], 'properties': {'op': {'enum': "
                    "[%s]}}},\n         'then': %s}",
                    i > 0 ? "," : "", text_string(&branch->opcodes), branch->rule);
    }
    text_add(&schema, "\n      ]}\n  }\n}\n");

    for (char *at = schema.bytes; (at = strchr(at, '\''));)
        *at = '"';
    return text_export(&schema, text);
}
