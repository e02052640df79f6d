#include "base/error.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A struct that claims to have grown by more bytes than this has no size set. */
enum {
    MOST_GROWTH = 1024
};

struct dotrt_error {
    dotrt_code code;
    const char *message;
};

const dotrt_error out_of_memory_error = {DOTRT_OUT_OF_MEMORY, "out of host memory"};

/* The message lives in the same allocation, after the struct. */
static dotrt_error *format_error(dotrt_code code, const char *cause, const char *format,
                                 va_list arguments) {
    va_list measuring;
    va_copy(measuring, arguments);
    int length = vsnprintf(NULL, 0, format, measuring);
    va_end(measuring);
    if (length < 0)
        return error_out_of_memory();

    size_t size = (size_t)length + (cause ? strlen(": ") + strlen(cause) : 0) + 1;
    dotrt_error *error = malloc(sizeof *error + size);
    if (!error)
        return error_out_of_memory();

    char *message = (char *)(error + 1);
    vsnprintf(message, size, format, arguments);
    if (cause)
        snprintf(message + length, size - (size_t)length, ": %s", cause);

    *error = (dotrt_error){code, message};
    return error;
}

dotrt_error *error_new(dotrt_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    dotrt_error *error = format_error(code, NULL, format, arguments);
    va_end(arguments);
    return error;
}

dotrt_error *error_wrap(dotrt_error *cause, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    dotrt_error *error = format_error(cause->code, cause->message, format, arguments);
    va_end(arguments);

    if (error == &out_of_memory_error)
        return cause;

    dotrt_error_free(cause);
    return error;
}

dotrt_error *error_first(dotrt_error *earlier, dotrt_error *later) {
    if (!earlier)
        return later;

    dotrt_error_free(later);
    return earlier;
}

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

dotrt_code dotrt_error_code(const dotrt_error *error) {
    return error ? error->code : DOTRT_OK;
}

const char *dotrt_error_message(const dotrt_error *error) {
    return error ? error->message : "success";
}

void dotrt_error_free(dotrt_error *error) {
    if (error != &out_of_memory_error)
        free(error);
}

dotrt_error *system_error(const char *action) {
    int number = errno;
    if (number == ENOMEM)
        return error_out_of_memory();

    char reason[128];
    if (strerror_r(number, reason, sizeof reason) != 0)
        return error_new(DOTRT_IO, "cannot %s: error %d", action, number);
    return error_new(DOTRT_IO, "cannot %s: %s", action, reason);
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
