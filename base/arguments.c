/* Checks the string lists and the size-prefixed structs that callers pass. */
#include "base/arguments.h"

#include <limits.h>
#include <string.h>

/* A size that exceeds the library's by more bytes than this is taken to be uninitialised. */
enum {
    MOST_GROWTH = 1024
};

static dotrt_error *verify_size(size_t given, size_t size, const char *type_name) {
    if (given < sizeof(size_t) || given > size + MOST_GROWTH || given % sizeof(size_t) != 0)
        return INVALID("%s.size is %zu; set it to sizeof(%s), which is %zu in this library",
                       type_name, given, type_name, size);
    return NULL;
}

dotrt_error *options_read(void *options, size_t size, const void *given, const char *type_name) {
    memset(options, 0, size);
    if (!given)
        return NULL;

    size_t given_size = *(const size_t *)given;
    TRY(verify_size(given_size, size, type_name));

    for (size_t i = size; i < given_size; i++) {
        if (((const char *)given)[i] != 0)
            return UNSUPPORTED("%s sets a field that dotrt %s does not have", type_name,
                               dotrt_version());
    }

    memcpy(options, given, given_size < size ? given_size : size);
    return NULL;
}

dotrt_error *options_read_item(void *options, size_t size, const void *array, size_t index,
                               const char *type_name) {
    size_t stride = *(const size_t *)array;
    TRY(verify_size(stride, size, type_name));

    const size_t *given = (const void *)((const char *)array + index * stride);
    if (*given != stride)
        return INVALID("its size is %zu, but the first one's is %zu", *given, stride);
    return options_read(options, size, given, type_name);
}

dotrt_error *options_write(void *given, const void *answer, size_t size, const char *type_name) {
    size_t given_size = *(size_t *)given;
    TRY(verify_size(given_size, size, type_name));

    memset(given, 0, given_size);
    memcpy(given, answer, given_size < size ? given_size : size);
    *(size_t *)given = given_size;
    return NULL;
}

dotrt_error *verify_strings(const char *noun, const char *const *strings, size_t count) {
    if (count > INT_MAX)
        return INVALID("a list of %zu %ss is too long", count, noun);

    for (size_t i = 0; i < count; i++) {
        if (!strings || !strings[i])
            return INVALID("%s %zu is NULL", noun, i);
    }
    return NULL;
}
