/* Creates, wraps and frees errors. */
#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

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
