#include "tests/formats/support.h"

#include "ir/formats/import/syntax.h"
#include "tests/support/guard.h"

dotrt_program *parse(const char *text) {
    dotrt_program *program;
    ASSERT_OK(dotrt_program_parse(text, strlen(text), "test", &program));
    return program;
}

dotrt_program *load(const char *path) {
    dotrt_program *program;
    ASSERT_OK(dotrt_program_load(path, &program));
    return program;
}

dotrt_program *print_and_parse(const dotrt_program *program, dotrt_format format) {
    char *text;
    ASSERT_OK(dotrt_program_print(program, format, &text));

    dotrt_program *copy = parse(text);
    dotrt_text_free(text);
    return copy;
}

const struct instruction *named(const dotrt_program *program, const char *name) {
    int value = 0;
    while (value < program->instructions.count &&
           strcmp(program_at(program, value)->name, name) != 0)
        value++;

    cr_assert_lt(value, program->instructions.count, "no instruction is named '%s'", name);
    return program_at(program, value);
}

void expect_error(dotrt_error *error, dotrt_code code, const char *message) {
    const char *actual = dotrt_error_message(error);

    cr_expect_not_null(strstr(actual, message), "\"%s\" lacks \"%s\"", actual, message);
    cr_expect_eq(dotrt_error_code(error), code, "\"%s\" has the code %d, not %d", actual,
                 dotrt_error_code(error), code);
    dotrt_error_free(error);
}

void expect_refusals(const struct refusal *refusals, int count) {
    for (int i = 0; i < count; i++) {
        const char *text = refusals[i].text;
        dotrt_program *program;

        expect_error(dotrt_program_parse(text, strlen(text), "test", &program), refusals[i].code,
                     refusals[i].message);
        cr_expect_null(program);
        dotrt_program_release(program);
    }
}

void expect_list(struct int_list list, const char *expected) {
    GUARD_TEST();
    struct arena arena = {0};
    struct text text = {&arena};

    text_numbers(&text, list.items, list.count, ",");
    cr_expect_str_eq(text_string(&text), expected);
    arena_release(&arena);
}

static void expect_shape(const dotrt_shape *shape, const char *name, const char *expected) {
    struct shape_text text = shape_text(shape);
    cr_expect_str_eq(text.string, expected, "'%s' is %s, not %s", name, text.string, expected);
}

void expect_instruction(const dotrt_program *program, const char *name, enum op op,
                        const char *operands, const char *shape) {
    const struct instruction *instruction = named(program, name);
    GUARD_TEST();
    struct arena arena = {0};
    struct text text = {&arena};

    for (int i = 0; i < instruction->operand_count; i++)
        text_printf(&text, "%s%s", i > 0 ? "," : "",
                    program_at(program, instruction->operands[i])->name);

    cr_expect_eq(instruction->op, op, "'%s' is a %s", name, op_name(instruction->op));
    cr_expect_str_eq(text_string(&text), operands, "'%s' takes %s", name, text_string(&text));
    expect_shape(&instruction->shape, name, shape);
    arena_release(&arena);
}

void expect_port(const dotrt_program *program, dotrt_side side, int index, const char *name,
                 const char *shape, int alias) {
    const dotrt_port *port = dotrt_program_port(program, side, index);

    cr_assert_not_null(port, "there is no port %d for '%s'", index, name);
    cr_expect_str_eq(port->name, name, "port %d is '%s', not '%s'", index, port->name, name);
    cr_expect_eq(port->alias, alias, "'%s' aliases %d", name, port->alias);
    expect_shape(&port->shape, name, shape);
}

static bool same_attribute(const struct attributes *a, const struct attributes *b,
                           enum attribute attribute) {
    const void *left = attribute_field(a, attribute), *right = attribute_field(b, attribute);
    const struct int_list *list = left, *other = right;

    switch (attribute_table[attribute].form) {
    case FORM_LIST:
    case FORM_TRIPLES:
    case FORM_GROUPS:
        return list->count == other->count &&
               (list->count == 0 ||
                memcmp(list->items, other->items, list->count * sizeof(int64_t)) == 0);
    case FORM_INTEGER:
        return *(const int64_t *)left == *(const int64_t *)right;
    case FORM_CHOICE:
        return *(const int *)left == *(const int *)right;
    default:
        return attribute_is_set(a, attribute) == attribute_is_set(b, attribute);
    }
}

static bool same_literal(const struct instruction *a, const struct instruction *b) {
    for (int64_t i = 0; i < shape_elements(&a->shape); i++) {
        uint64_t left[2] = {0}, right[2] = {0};
        element_copy(a->shape.type, left, 0, a->attributes.literal, a->attributes.splat ? 0 : i);
        element_copy(b->shape.type, right, 0, b->attributes.literal, b->attributes.splat ? 0 : i);
        if (memcmp(left, right, sizeof left) != 0)
            return false;
    }
    return true;
}

static void expect_same_instruction(const struct instruction *a, const struct instruction *b) {
    cr_assert(a->op == b->op && a->operand_count == b->operand_count &&
                  shape_same_layout(&a->shape, &b->shape),
              "'%s' is not like '%s'", a->name, b->name);
    cr_expect_arr_eq(a->operands, b->operands, a->operand_count * sizeof(int),
                     "the operands of '%s' differ", a->name);

    for (int i = 0; i < ATTRIBUTE_COUNT; i++)
        cr_expect(same_attribute(&a->attributes, &b->attributes, i), "%s of '%s' differs",
                  attribute_table[i].name, a->name);
    if (a->op == OP_CONSTANT)
        cr_expect(same_literal(a, b), "the %s literal differs", type_name(a->shape.type));
}

void expect_same_program(const dotrt_program *actual, const dotrt_program *expected) {
    cr_assert_eq(actual->instructions.count, expected->instructions.count);
    for (int i = 0; i < actual->instructions.count; i++)
        expect_same_instruction(program_at(actual, i), program_at(expected, i));

    for (int side = DOTRT_PARAMETERS; side <= DOTRT_RESULTS; side++) {
        cr_assert_eq(actual->ports[side].count, expected->ports[side].count);

        for (int i = 0; i < actual->ports[side].count; i++) {
            const struct port *a = &actual->ports[side].items[i];
            const struct port *b = &expected->ports[side].items[i];
            cr_expect(a->value == b->value && a->declared.alias == b->declared.alias &&
                          shape_same_layout(&a->declared.shape, &b->declared.shape),
                      "the port '%s' differs", a->declared.name);
        }
    }
}
