/* Reads and prints the elements of constants. */
#include "ir/formats/text/literal.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/formats/text/number.h"

enum {
    ALIGNMENT_DIGITS = 8
};

static const struct spelling {
    const char *open, *close;
    const char *pair_open, *pair_close;
} spellings[] = {
    [LITERAL_HLO] = {"{", "}", "(", ")"},
    [LITERAL_MLIR] = {"[", "]", "(", ")"},
    [LITERAL_JSON] = {"[", "]", "[", "]"},
};

/* The elements are kept as parts: two for a complex element, and one for any other. */
struct literal_reader {
    struct scanner *scanner;
    enum literal_style style;
    const dotrt_shape *shape;
    void *parts;
    int64_t part_count;
};

/* Floats are copied as bits, since a conversion would lose a NaN's payload. */
static void store_part(dotrt_type type, void *parts, int64_t index, uint64_t bits) {
    if (type_is_exact(type))
        element_store(type, parts, index, (struct scalar){.integer = bits});
    else
        element_copy(type, parts, index, &bits, 0);
}

static uint64_t load_part(dotrt_type type, const void *parts, int64_t index) {
    uint64_t bits = 0;
    element_copy(type, &bits, 0, parts, index);
    return bits;
}

static dotrt_error *refuse_elided(void) {
    return UNSUPPORTED("the constant's elements are left out of the text; print it whole, with "
                       "XLA_FLAGS=--xla_dump_large_constants=true or "
                       "HloPrintOptions.print_large_constants, or export StableHLO with "
                       "jax.jit(f).lower(*arrays).as_text()");
}

static dotrt_error *read_part(struct literal_reader *reader) {
    struct scanner *scanner = reader->scanner;
    dotrt_type type = type_of_parts(reader->shape->type);
    struct span token;

    if (reader->style == LITERAL_JSON && scan_peek(scanner) == '"') {
        TRY(scan_string(scanner, &token));
    } else {
        token = number_scan(scanner);
        if (token.length == 0)
            return scan_unexpected(scanner, "a number");
    }

    uint64_t bits = 0;
    TRY(number_read(token, type, reader->style == LITERAL_MLIR ? NUMBER_MLIR : NUMBER_PLAIN,
                    &bits));
    store_part(type, reader->parts, reader->part_count++, bits);
    return NULL;
}

static dotrt_error *read_element(struct literal_reader *reader) {
    if (type_kind(reader->shape->type) != KIND_COMPLEX)
        return read_part(reader);

    TRY(scan_expect(reader->scanner, spellings[reader->style].pair_open));
    TRY(read_part(reader));
    TRY(scan_expect(reader->scanner, ","));
    TRY(read_part(reader));
    return scan_expect(reader->scanner, spellings[reader->style].pair_close);
}

static dotrt_error *read_dimension(struct literal_reader *reader, int d) {
    const struct spelling *spelling = &spellings[reader->style];
    const dotrt_shape *shape = reader->shape;
    if (d == shape->rank)
        return read_element(reader);

    int64_t count = 0;
    FOR_EACH_ITEM(reader->scanner, spelling->open, spelling->close) {
        if (count == shape->dims[d])
            return INVALID("the literal has more than the %" PRId64
                           " entries of dimension %d of %s",
                           count, d, shape_text(shape).string);
        TRY(read_dimension(reader, d + 1));
        count++;
    }

    /* An empty array may be one empty list, whatever its dimensions. */
    if (count == shape->dims[d] || (count == 0 && shape_elements(shape) == 0))
        return NULL;
    return INVALID("the literal has %" PRId64 " entries where dimension %d of %s has %" PRId64,
                   count, d, shape_text(shape).string, shape->dims[d]);
}

static void allocate(struct literal_reader *reader, int64_t elements,
                     struct attributes *attributes) {
    attributes->splat = elements <= 1;

    int64_t bytes = type_array_bytes(reader->shape->type, attributes->splat ? 1 : elements);
    reader->parts = arena_allocate(reader->scanner->arena, bytes, 1);
    attributes->literal = reader->parts;
}

static dotrt_error *read_lists(struct literal_reader *reader, struct attributes *attributes) {
    struct scanner ahead = *reader->scanner;
    if (scan_accept(&ahead, "{") && scan_accept(&ahead, "..."))
        return refuse_elided();

    /* An element takes at least one character, so the length of the text bounds the allocation. */
    ahead = *reader->scanner;
    TRY(scan_skip_group(&ahead, PLAIN_BRACKETS));

    int64_t elements = shape_elements(reader->shape);
    if (elements > ahead.next - reader->scanner->next)
        return INVALID("%s has %" PRId64 " elements, but its literal is only %td characters long",
                       shape_text(reader->shape).string, elements,
                       ahead.next - reader->scanner->next);

    allocate(reader, elements, attributes);
    return read_dimension(reader, 0);
}

static int hex_byte(struct span digits, int64_t index) {
    return hex_digit(digits.start[2 * index]) * 16 + hex_digit(digits.start[2 * index + 1]);
}

static dotrt_error *scan_hex_string(struct scanner *scanner, struct span *digits) {
    struct span string;
    TRY(scan_string(scanner, &string));

    if (strncmp(string.start, "0x", 2) != 0 || string.length % 2 != 0 ||
        strspn(string.start + 2, "0123456789abcdefABCDEF") != (size_t)string.length - 2)
        return INVALID("the string \"%.*s\" is not 0x and pairs of hexadecimal digits",
                       span_shown(string), string.start);

    *digits = (struct span){string.start + 2, string.length - 2};
    return NULL;
}

/* MLIR stores a 4-bit element in a whole byte. A pred takes a byte, or in older versions a bit. */
static dotrt_error *read_bytes(struct literal_reader *reader, struct span digits,
                               struct attributes *attributes) {
    dotrt_type type = reader->shape->type;
    int64_t elements = shape_elements(reader->shape);
    int64_t bytes = digits.length / 2;

    if (type == DOTRT_PRED && bytes != elements && bytes == (elements + 7) / 8) {
        allocate(reader, elements, attributes);
        for (int64_t i = 0; i < elements; i++)
            store_part(type, reader->parts, i, hex_byte(digits, i / 8) >> i % 8 & 1);
        return NULL;
    }

    if (bytes != elements * type_bytes(type) && bytes != type_bytes(type))
        return INVALID("the literal has %" PRId64 " bytes, but %s needs %" PRId64, bytes,
                       shape_text(reader->shape).string, elements * type_bytes(type));

    allocate(reader, bytes / type_bytes(type), attributes);
    for (int64_t i = 0; i < bytes; i++)
        store_part(type_bits(type) == 4 || type == DOTRT_PRED ? type : DOTRT_U8, reader->parts, i,
                   hex_byte(digits, i));
    return NULL;
}

/* In JSON the first bracket may open a complex element and not a list. */
static bool starts_list(const struct literal_reader *reader) {
    struct scanner ahead = *reader->scanner;
    if (reader->shape->rank == 0 || !scan_accept(&ahead, spellings[reader->style].open))
        return false;
    if (reader->style != LITERAL_JSON || type_kind(reader->shape->type) != KIND_COMPLEX)
        return true;
    return scan_peek(&ahead) == '[' || scan_peek(&ahead) == ']';
}

dotrt_error *literal_read(struct scanner *scanner, enum literal_style style,
                          const dotrt_shape *shape, struct attributes *attributes) {
    struct literal_reader reader = {scanner, style, shape};
    char first = scan_peek(scanner);

    if (style == LITERAL_MLIR && first == '"') {
        struct span digits = {"", 0};
        TRY(scan_hex_string(scanner, &digits));
        return read_bytes(&reader, digits, attributes);
    }
    if (starts_list(&reader))
        return read_lists(&reader, attributes);

    allocate(&reader, 1, attributes);
    if (style == LITERAL_MLIR && first == '>' && shape_elements(shape) == 0)
        return NULL;
    return read_element(&reader);
}

/* A blob starts with its alignment in four bytes, and is never a splat. */
dotrt_error *literal_read_blob(struct scanner *scanner, const dotrt_shape *shape,
                               struct attributes *attributes) {
    struct span digits = {"", 0};
    TRY(scan_hex_string(scanner, &digits));

    int64_t bytes = shape_elements(shape) * type_bytes(shape->type);
    if (digits.length != ALIGNMENT_DIGITS + 2 * bytes)
        return INVALID("the resource has %d bytes, but %s needs %" PRId64 " and 4 for an alignment",
                       digits.length / 2, shape_text(shape).string, bytes);

    digits = (struct span){digits.start + ALIGNMENT_DIGITS, digits.length - ALIGNMENT_DIGITS};
    return read_bytes(&(struct literal_reader){scanner, LITERAL_MLIR, .shape = shape}, digits,
                      attributes);
}

bool literal_is_single(const dotrt_shape *shape, const struct attributes *attributes) {
    return attributes->splat || shape_elements(shape) <= 1;
}

struct literal_writer {
    struct text *text;
    enum literal_style style;
    const dotrt_shape *shape;
    const void *parts;
    int64_t part_count;
};

static bool json_lacks(dotrt_type type, uint64_t bits) {
    if (type_is_exact(type))
        return type == DOTRT_U64 && bits > INT64_MAX;
    return !isfinite(float_decode(type, bits));
}

static void write_part(struct literal_writer *writer) {
    dotrt_type type = type_of_parts(writer->shape->type);
    uint64_t bits = load_part(type, writer->parts, writer->part_count++);
    const char *quote = writer->style == LITERAL_JSON && json_lacks(type, bits) ? "\"" : "";

    text_add(writer->text, quote);
    number_write(writer->text, type, bits);
    text_add(writer->text, quote);
}

static void write_element(struct literal_writer *writer) {
    if (type_kind(writer->shape->type) != KIND_COMPLEX) {
        write_part(writer);
        return;
    }

    text_add(writer->text, spellings[writer->style].pair_open);
    write_part(writer);
    text_add(writer->text, ", ");
    write_part(writer);
    text_add(writer->text, spellings[writer->style].pair_close);
}

static void write_dimension(struct literal_writer *writer, int d) {
    if (d == writer->shape->rank) {
        write_element(writer);
        return;
    }

    text_add(writer->text, spellings[writer->style].open);
    for (int64_t i = 0; i < writer->shape->dims[d]; i++) {
        text_add(writer->text, i > 0 ? ", " : "");
        write_dimension(writer, d + 1);
    }
    text_add(writer->text, spellings[writer->style].close);
}

void literal_write(struct text *text, enum literal_style style, const dotrt_shape *shape,
                   const struct attributes *attributes) {
    static const uint64_t zeros[2] = {0};
    struct literal_writer writer = {
        text, style, shape, .parts = shape_elements(shape) > 0 ? attributes->literal : zeros};

    write_dimension(&writer, literal_is_single(shape, attributes) ? shape->rank : 0);
}
