/* Reads and writes .npy files. */
#include "ir/data/npy.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "base/output.h"
#include "base/text.h"
#include "ir/data/walk.h"

static const char magic[] = "\x93NUMPY";

enum {
    MAGIC_BYTES = sizeof magic - 1,
    MAX_HEADER_BYTES = 65535,
    DATA_ALIGNMENT = 64,
};

/* NumPy's codes, without the byte order. A type that is absent is stored as raw bytes. */
static const char *const codes[TYPE_END] = {
    [DOTRT_PRED] = "b1", [DOTRT_S4] = "i1",  [DOTRT_S8] = "i1",  [DOTRT_S16] = "i2",
    [DOTRT_S32] = "i4",  [DOTRT_S64] = "i8", [DOTRT_U4] = "u1",  [DOTRT_U8] = "u1",
    [DOTRT_U16] = "u2",  [DOTRT_U32] = "u4", [DOTRT_U64] = "u8", [DOTRT_F16] = "f2",
    [DOTRT_F32] = "f4",  [DOTRT_F64] = "f8", [DOTRT_C64] = "c8", [DOTRT_C128] = "c16",
};

static const char *raw_code(dotrt_type type) {
    return type_bytes(type) == 1 ? "V1" : "V2";
}

struct header {
    char descr[32];
    bool fortran_order;
    dotrt_shape shape; /* only the rank and the dimensions */

    /* NumPy has no code for most one-byte types, and refuses unknown keys in the header. So dotrt
     * names the type in a Python comment after the dictionary, which NumPy skips. A user of
     * NumPy names the type as the only field of a structured array. */
    bool names_type;
    dotrt_type type;
};

/* ---- The header's dictionary ----------------------------------------------------------------- */

struct cursor {
    const char *start, *next; /* the text ends with a NUL */
};

static void skip_spaces(struct cursor *cursor) {
    cursor->next += strspn(cursor->next, " \t\r\n");
}

static bool accept(struct cursor *cursor, const char *token) {
    skip_spaces(cursor);
    if (!has_prefix(cursor->next, token))
        return false;

    cursor->next += strlen(token);
    return true;
}

static dotrt_error *expected(const struct cursor *cursor, const char *what) {
    return INVALID("the .npy header is malformed: expected %s at its byte %td", what,
                   cursor->next - cursor->start);
}

static dotrt_error *parse_string(struct cursor *cursor, char *string, size_t size) {
    if (!accept(cursor, "'") && !accept(cursor, "\""))
        return expected(cursor, "a string");

    char quote = cursor->next[-1];
    size_t length = 0;
    for (; *cursor->next != quote; cursor->next++) {
        if (*cursor->next < ' ' || *cursor->next > '~' || length + 1 == size)
            return expected(cursor, "the end of the string");
        string[length++] = *cursor->next;
    }

    string[length] = '\0';
    cursor->next++;
    return NULL;
}

static dotrt_error *parse_size(struct cursor *cursor, int64_t *size) {
    skip_spaces(cursor);
    size_t digits = strspn(cursor->next, "0123456789");
    if (digits == 0 || digits > 18)
        return expected(cursor, "a size of at most 18 digits");

    for (*size = 0; digits > 0; digits--)
        *size = *size * 10 + (*cursor->next++ - '0');

    accept(cursor, "L"); /* Python 2 wrote this suffix after long integers */
    return NULL;
}

static dotrt_error *parse_shape(struct cursor *cursor, struct header *header) {
    if (!accept(cursor, "("))
        return expected(cursor, "'('");

    for (header->shape.rank = 0; !accept(cursor, ")");) {
        if (header->shape.rank == MAX_RANK)
            return UNSUPPORTED("the file's rank is above the limit of %d", MAX_RANK);

        TRY(parse_size(cursor, &header->shape.dims[header->shape.rank++]));
        if (!accept(cursor, ","))
            return accept(cursor, ")") ? NULL : expected(cursor, "',' or ')'");
    }
    return NULL;
}

static dotrt_error *parse_order(struct cursor *cursor, struct header *header) {
    header->fortran_order = accept(cursor, "True");
    if (!header->fortran_order && !accept(cursor, "False"))
        return expected(cursor, "True or False");
    return NULL;
}

static dotrt_error *parse_descr(struct cursor *cursor, struct header *header) {
    if (!accept(cursor, "["))
        return parse_string(cursor, header->descr, sizeof header->descr);

    if (accept(cursor, "('")) {
        size_t length = strcspn(cursor->next, "'");
        header->names_type = type_find(cursor->next, length, &header->type);
        cursor->next += length;
    }
    if (!header->names_type || !accept(cursor, "', '|V1')]"))
        return UNSUPPORTED("the file holds a structured array, not one of plain numbers");

    strcpy(header->descr, "|V1");
    return NULL;
}

static const struct {
    const char *key;
    dotrt_error *(*parse)(struct cursor *cursor, struct header *header);
} fields[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};

static dotrt_error *parse_field(struct cursor *cursor, struct header *header, bool *seen) {
    char key[32];
    TRY(parse_string(cursor, key, sizeof key));
    if (!accept(cursor, ":"))
        return expected(cursor, "':'");

    for (int i = 0; i < COUNT_OF(fields); i++) {
        if (strcmp(key, fields[i].key) == 0) {
            seen[i] = true;
            return fields[i].parse(cursor, header);
        }
    }
    return INVALID("the .npy header has the unknown key '%s'", key);
}

static dotrt_error *parse_header(const char *text, size_t size, struct header *header) {
    struct cursor cursor = {text, text};
    bool seen[COUNT_OF(fields)] = {false};
    if (!accept(&cursor, "{"))
        return expected(&cursor, "'{'");

    while (!accept(&cursor, "}")) {
        TRY(parse_field(&cursor, header, seen));
        if (!accept(&cursor, ",") && *cursor.next != '}')
            return expected(&cursor, "',' or '}'");
    }

    if (accept(&cursor, "#")) {
        skip_spaces(&cursor);
        header->names_type = type_find(cursor.next, strcspn(cursor.next, " \n"), &header->type);
        cursor.next += strcspn(cursor.next, "\n");
    }

    skip_spaces(&cursor);
    if (cursor.next != text + size)
        return expected(&cursor, "only spaces");

    for (int i = 0; i < COUNT_OF(fields); i++) {
        if (!seen[i])
            return INVALID("the .npy header lacks the key '%s'", fields[i].key);
    }
    return NULL;
}

/* ---- Reading --------------------------------------------------------------------------------- */

bool npy_recognizes(const unsigned char *prefix) {
    return memcmp(prefix, magic, MAGIC_BYTES) == 0;
}

static dotrt_error *read_header(struct arena *scratch, struct stream *stream,
                                const unsigned char *prefix, struct header *header) {
    int major = prefix[MAGIC_BYTES];
    int minor = prefix[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0)
        return UNSUPPORTED("the .npy version is %d.%d, not 1.0, 2.0 or 3.0", major, minor);

    uint32_t size = 0;
    TRY(stream_read(stream, &size, major == 1 ? 2 : 4));
    if (size > MAX_HEADER_BYTES)
        return UNSUPPORTED("the .npy header claims %" PRIu32 " bytes, above the limit of %d", size,
                           MAX_HEADER_BYTES);

    char *text = arena_allocate(scratch, size + 1, 1);
    TRY(stream_read(stream, text, size));
    return parse_header(text, size, header);
}

static const char *header_code(const struct header *header) {
    return header->descr + (strspn(header->descr, "<>|=") > 0);
}

/* NumPy saves the types of ml_dtypes as raw bytes, except that f8e5m2 is saved as "f1". So raw
 * bytes without a named type are never f8e5m2. */
static bool holds_type(const struct header *header, dotrt_type type) {
    const char *code = header_code(header);
    if (codes[type] && strcmp(code, codes[type]) == 0)
        return true;
    if (strcmp(code, "f1") == 0)
        return type == DOTRT_F8E5M2;

    bool is_raw = (!codes[type] || type_bits(type) == 4) && strcmp(code, raw_code(type)) == 0;
    return is_raw && (header->names_type ? header->type == type : type != DOTRT_F8E5M2);
}

/* Returns HLO's name for the file's type, or the file's own type code if HLO has no such type. */
static const char *header_type_name(struct arena *scratch, const struct header *header) {
    if (header->names_type)
        return type_name(header->type);
    if (strcmp(header_code(header), "f1") == 0)
        return type_name(DOTRT_F8E5M2);

    for (int type = FIRST_TYPE; type < TYPE_END; type++) {
        if (codes[type] && type_bits(type) != 4 && strcmp(header_code(header), codes[type]) == 0)
            return type_name(type);
    }
    return arena_printf(scratch, "'%s'", header->descr);
}

static dotrt_error *verify_header(struct arena *scratch, const struct header *header,
                                  const dotrt_shape *shape) {
    if (holds_type(header, shape->type) && shape_same_dims(&header->shape, shape))
        return NULL;

    struct text dims = {.arena = scratch};
    text_numbers(&dims, header->shape.dims, header->shape.rank, ",");
    dotrt_shape logical = shape_row_major(shape);
    bool is_other_byte = shape->type == DOTRT_F8E5M2 && !header->names_type &&
                         strcmp(header_code(header), "V1") == 0;
    return INVALID("it is %s, but the file holds %s[%s]%s", shape_text(&logical).string,
                   header_type_name(scratch, header), text_string(&dims),
                   is_other_byte ? ", which is another type: NumPy saves an array of "
                                   "ml_dtypes.float8_e5m2 as 'f1'"
                                 : "");
}

/* Raw bytes are almost never told apart by their values. But int4 uses only the low half of a byte,
 * where an fp8 type has nothing except its smallest positive values. */
static dotrt_error *verify_not_nibbles(const dotrt_shape *shape, const unsigned char *data) {
    int bits = 0;

    for (struct walk walk = walk_start(shape); walk.left > 0 && bits < 16; walk_advance(&walk))
        bits |= data[walk.offset];
    if (bits == 0 || bits >= 16)
        return NULL;

    return INVALID("the file names no type, and all its bytes are below 16, as in int4; if it does "
                   "hold %s, save x.view([(\"%s\", \"V1\")])",
                   type_name(shape->type), type_name(shape->type));
}

dotrt_error *npy_read(struct arena *scratch, struct stream *stream, const unsigned char *prefix,
                      const dotrt_shape *shape, void *data) {
    struct header header = {0};
    TRY(read_header(scratch, stream, prefix, &header));
    TRY(verify_header(scratch, &header, shape));

    struct encoding encoding = {
        .column_major = header.fortran_order,
        .big_endian = header.descr[0] == '>',
        .bare_nibbles = header_code(&header)[0] == 'V',
    };
    stream->promised = stream->position + elements_file_bytes(shape);
    TRY(elements_read(scratch, stream, encoding, shape, data));

    bool is_guess = type_is_fp8(shape->type) && encoding.bare_nibbles && !header.names_type;
    return is_guess ? verify_not_nibbles(shape, data) : NULL;
}

dotrt_error *npy_read_dims(struct arena *scratch, struct stream *stream,
                           const unsigned char *prefix, dotrt_shape *shape) {
    struct header header = {0};
    TRY(read_header(scratch, stream, prefix, &header));

    *shape = header.shape;
    return NULL;
}

/* ---- Writing --------------------------------------------------------------------------------- */

dotrt_error *npy_write(struct arena *scratch, FILE *file, const dotrt_shape *shape,
                       const void *data) {
    dotrt_type type = shape->type;
    struct text header = {.arena = scratch};

    text_printf(&header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                type_bytes(type) == 1 ? '|' : '<', codes[type] ? codes[type] : raw_code(type));
    text_numbers(&header, shape->dims, shape->rank, ", ");
    text_add(&header, shape->rank == 1 ? ",), }" : "), }");
    if (!codes[type] && type_bytes(type) == 1)
        text_printf(&header, " # %s", type_name(type));

    unsigned char version_and_size[4] = {1, 0};
    while ((MAGIC_BYTES + sizeof version_and_size + header.length + 1) % DATA_ALIGNMENT != 0)
        text_add(&header, " ");
    text_add(&header, "\n");
    version_and_size[2] = header.length % 256;
    version_and_size[3] = header.length / 256;

    TRY(output_bytes(file, magic, MAGIC_BYTES));
    TRY(output_bytes(file, version_and_size, sizeof version_and_size));
    TRY(output_bytes(file, header.bytes, header.length));
    return elements_write(file, shape, data);
}
