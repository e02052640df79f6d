/* Validates and shortens UTF-8 names. */
#include "ir/formats/text/names.h"

#include <string.h>

enum {
    LONGEST_PART = 100
};

/* Returns the length of the UTF-8 character that starts here, or 0 if the character is
 * malformed. */
static int character_length(const unsigned char *at) {
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    if (at[0] < 0x80)
        return 1;

    int length = at[0] >= 0xf0 ? 4 : at[0] >= 0xe0 ? 3 : 2;
    uint32_t code = at[0] & (0xffu >> length);
    for (int i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3f);
    }

    bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
    return at[0] >= 0xc0 && code >= lowest[length] && code <= 0x10ffff && !is_surrogate ? length
                                                                                        : 0;
}

/* The control characters are ASCII's, and U+0080 to U+009F. */
static bool is_control(const unsigned char *at) {
    return at[0] < ' ' || at[0] == 0x7f || (at[0] == 0xc2 && at[1] < 0xa0);
}

size_t name_valid_length(const char *name) {
    const unsigned char *bytes = (const unsigned char *)name;
    size_t length = 0;

    while (!is_control(&bytes[length]) && character_length(&bytes[length]) > 0)
        length += character_length(&bytes[length]);
    return length;
}

dotrt_error *name_verify(const char *name) {
    size_t length = name_valid_length(name);
    if (name[length])
        return INVALID("a name must be UTF-8 with no control characters, but this one has the "
                       "byte 0x%02x after '%.*s'",
                       (unsigned char)name[length], (int)length, name);
    return NULL;
}

int name_cut(const char *name) {
    int length = (int)strnlen(name, LONGEST_PART);
    while (length > 0 && (name[length] & 0xc0) == 0x80)
        length--;
    return length;
}
