/* HLO's shapes and tuples of shapes. */
#include "ir/formats/hlo_reader.h"

/* A brace after a shape may also open a computation's body. */
static bool layout_follows(struct scanner *scanner) {
    struct scanner ahead = *scanner;
    if (!scan_accept(&ahead, "{"))
        return false;

    char first = scan_peek(&ahead);
    return is_digit(first) || first == '-' || first == ':' || first == '}';
}

dotrt_error *hlo_read_layout(struct scanner *scanner, dotrt_shape *shape) {
    struct scanner start = *scanner;
    struct numbers order;

    TRY(scan_expect(scanner, "{"));
    TRY(scan_numbers(scanner, &order));
    if (scan_peek(scanner) == ':') {
        *scanner = start;
        TRY(scan_skip_group(scanner, PLAIN_BRACKETS));
    } else {
        TRY(scan_expect(scanner, "}"));
    }
    return shape_set_layout(shape, order.items, order.count);
}

/* "?", "<=8" or "tokens<=8". */
static bool dynamic_size_follows(struct scanner *scanner) {
    struct scanner ahead = *scanner;
    scan_word(&ahead);
    return scan_peek(&ahead) == '?' || scan_accept(&ahead, "<=");
}

static dotrt_error *read_dims(struct scanner *scanner, struct numbers *dims) {
    TRY(scan_expect(scanner, "["));

    dims->count = 0;
    for (bool more = !scan_accept(scanner, "]"); more;) {
        if (!is_digit(scan_peek(scanner)) && dynamic_size_follows(scanner))
            return refuse_dynamic_dimension();
        if (dims->count == MAX_RANK)
            return UNSUPPORTED("the rank is above the limit of %d", MAX_RANK);

        TRY(scan_integer(scanner, &dims->items[dims->count++]));
        TRY(scan_more(scanner, "]", &more));
    }
    return NULL;
}

static dotrt_error *read_shape(struct scanner *scanner, dotrt_shape *shape) {
    struct span name = scan_word(scanner);
    struct numbers dims;
    dotrt_type type;

    if (name.length == 0)
        return scan_unexpected(scanner, "a shape such as f32[8,4]");
    if (!type_find(name.start, name.length, &type))
        return refuse_element_type(name);

    TRY(read_dims(scanner, &dims));
    TRY(shape_make(type, dims.count, dims.items, shape));
    return layout_follows(scanner) ? hlo_read_layout(scanner, shape) : NULL;
}

static dotrt_error *read_type(struct scanner *scanner, int depth, const struct value_type **type) {
    if (!scan_accept(scanner, "(")) {
        dotrt_shape shape;
        TRY(read_shape(scanner, &shape));
        *type = array_type(scanner->arena, &shape);
        return NULL;
    }

    TRY(verify_nesting(depth + 1));
    struct value_type *tuple = NEW(scanner->arena, struct value_type);

    for (bool more = !scan_accept(scanner, ")"); more;) {
        const struct value_type *element = NULL;
        TRY(read_type(scanner, depth + 1, &element));
        APPEND(scanner->arena, &tuple->elements, element);
        TRY(scan_more(scanner, ")", &more));
    }

    *type = tuple;
    return NULL;
}

dotrt_error *hlo_read_type(struct scanner *scanner, const struct value_type **type) {
    return read_type(scanner, 0, type);
}

bool hlo_type_follows(struct scanner *scanner) {
    if (scan_peek(scanner) == '(')
        return true;

    struct scanner ahead = *scanner;
    return scan_word(&ahead).length > 0 && scan_peek(&ahead) == '[';
}

dotrt_error *hlo_skip_type(struct scanner *scanner) {
    bool is_array = scan_word(scanner).length > 0;
    TRY(scan_skip_group(scanner, PLAIN_BRACKETS));
    return is_array && layout_follows(scanner) ? scan_skip_group(scanner, PLAIN_BRACKETS) : NULL;
}

dotrt_error *dotrt_shape_parse(const char *text, dotrt_shape *shape) {
    REQUIRE(text);
    REQUIRE(shape);

    struct scanner scanner = {.next = text};
    TRY_IN(read_shape(&scanner, shape), "shape '%s'", text);
    if (scan_peek(&scanner))
        return error_wrap(scan_unexpected(&scanner, "nothing more"), "shape '%s'", text);
    return NULL;
}
