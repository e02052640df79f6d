/* Copies elements between strided memory and a dense file. */
#include "ir/data/elements.h"

#include <string.h>

#include "base/numbers.h"
#include "base/output.h"
#include "ir/data/walk.h"

enum {
    CHUNK_BYTES = 16 * 1024
};

/* Returns true if the array has the same bytes in memory as in the file, in the same order. */
static bool lies_as_in_file(const dotrt_shape *shape, bool column_major) {
    dotrt_shape ordered = *shape;

    for (int d = 0; column_major && d < shape->rank; d++) {
        ordered.dims[d] = shape->dims[shape->rank - 1 - d];
        ordered.strides[d] = shape->strides[shape->rank - 1 - d];
    }
    return type_bits(shape->type) != 4 && shape_is_row_major(&ordered);
}

static void reverse_words(unsigned char *bytes, int64_t size, int word_size) {
    for (unsigned char *word = bytes; word < bytes + size; word += word_size) {
        for (int low = 0, high = word_size - 1; low < high; low++, high--) {
            unsigned char kept = word[low];
            word[low] = word[high];
            word[high] = kept;
        }
    }
}

/* Reads elements into the host's byte order, and makes each pred 0 or 1. */
static dotrt_error *read_run(struct stream *stream, struct encoding encoding, dotrt_type type,
                             unsigned char *bytes, int64_t count) {
    int64_t size = count * type_bytes(type);
    TRY(stream_read(stream, bytes, size));

    if (encoding.big_endian)
        reverse_words(bytes, size, type_bytes(type_of_parts(type)));
    for (int64_t i = 0; type == DOTRT_PRED && i < count; i++)
        bytes[i] = bytes[i] != 0;
    return NULL;
}

/* Clears the high half of a 4-bit element's byte. The high half may hold only the sign
 * extension. */
static dotrt_error *narrow_to_nibble(const struct walk *walk, struct encoding encoding,
                                     unsigned char *byte) {
    dotrt_type type = walk->shape->type;
    bool extended = (unsigned char)integer_wrap(type, *byte) == *byte;

    if (!extended && !(encoding.bare_nibbles && *byte < 16))
        return INVALID("element %s is %s%d, which is outside the range of %s",
                       walk_index_text(walk).string, type_is_exact(type) ? "" : "the byte ",
                       type == DOTRT_S4 ? (signed char)*byte : *byte, type_name(type));

    *byte &= 15;
    return NULL;
}

/* Where elements share an address, the first element stores its value, and the others must have the
 * same value. */
static dotrt_error *claim_address(const struct walk *walk, unsigned char *claimed, const void *data,
                                  const unsigned char *element) {
    dotrt_type type = walk->shape->type;
    int bit = 1 << (walk->offset % 8);

    if (!(claimed[walk->offset / 8] & bit)) {
        claimed[walk->offset / 8] |= bit;
        return NULL;
    }

    unsigned char earlier[16] = {0};
    element_copy(type, earlier, 0, data, walk->offset);
    if (memcmp(earlier, element, type_bytes(type)) == 0)
        return NULL;

    return INVALID(
        "element %s is %s, but in %s it shares its address with an element that is %s",
        walk_index_text(walk).string, scalar_text(type, element_load(type, element, 0)).string,
        shape_text(walk->shape).string, scalar_text(type, element_load(type, earlier, 0)).string);
}

static dotrt_error *scatter(struct walk *walk, struct encoding encoding, unsigned char *claimed,
                            void *data, unsigned char *chunk, int64_t count) {
    dotrt_type type = walk->shape->type;

    for (int64_t i = 0; i < count; i++) {
        unsigned char *element = chunk + i * type_bytes(type);
        if (type_bits(type) == 4)
            TRY(narrow_to_nibble(walk, encoding, element));
        if (claimed)
            TRY(claim_address(walk, claimed, data, element));

        element_copy(type, data, walk->offset, element, 0);
        walk_advance(walk);
    }
    return NULL;
}

dotrt_error *elements_read(struct arena *scratch, struct stream *stream, struct encoding encoding,
                           const dotrt_shape *shape, void *data) {
    if (lies_as_in_file(shape, encoding.column_major))
        return read_run(stream, encoding, shape->type, data, shape_elements(shape));

    unsigned char *claimed = NULL; /* a bit for each address */
    if (shape_may_overlap(shape))
        claimed = arena_allocate(scratch, divide_up(shape_span(shape), 8), 1);

    struct walk walk = {shape, shape_elements(shape), encoding.column_major};
    unsigned char chunk[CHUNK_BYTES];

    while (walk.left > 0) {
        int64_t count = min64(walk.left, CHUNK_BYTES / type_bytes(shape->type));
        TRY(read_run(stream, encoding, shape->type, chunk, count));
        TRY(scatter(&walk, encoding, claimed, data, chunk, count));
    }
    return NULL;
}

/* Returns a 4-bit element in a byte of its own. Only s4 is sign-extended. */
static unsigned char widen_nibble(dotrt_type type, const void *data, int64_t index) {
    unsigned char nibble = 0;
    element_copy(type, &nibble, 0, data, index);
    return (unsigned char)integer_wrap(type, nibble);
}

dotrt_error *elements_write(FILE *file, const dotrt_shape *shape, const void *data) {
    if (lies_as_in_file(shape, false))
        return output_bytes(file, data, elements_file_bytes(shape));

    struct walk walk = walk_start(shape);
    unsigned char chunk[CHUNK_BYTES];

    while (walk.left > 0) {
        int64_t count = min64(walk.left, CHUNK_BYTES / type_bytes(shape->type));
        for (int64_t i = 0; i < count; i++, walk_advance(&walk)) {
            if (type_bits(shape->type) == 4)
                chunk[i] = widen_nibble(shape->type, data, walk.offset);
            else
                element_copy(shape->type, chunk, i, data, walk.offset);
        }
        TRY(output_bytes(file, chunk, count * type_bytes(shape->type)));
    }
    return NULL;
}
