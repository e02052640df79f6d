/* What back ends and the rest of the runtime ask of any device: logging, allocation, and reading a
 * device's name. Unlike device.c, this file knows no back end. */
#include "runtime/backend.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool names_cuda(const char *name, int *ordinal) {
    *ordinal = -1;
    if (strncmp(name, "cuda:", 5) != 0)
        return strcmp(name, "cuda") == 0;

    const char *digits = name + 5;
    size_t length = strlen(digits);
    if (length == 0 || length > 5 || strspn(digits, "0123456789") != length)
        return false;

    *ordinal = (int)strtol(digits, NULL, 10);
    return true;
}

static void log_formatted(const dotrt_device *device, dotrt_log_level level, const char *format,
                          va_list arguments) {
    char message[1024];
    vsnprintf(message, sizeof message, format, arguments);

    if (device->options.log)
        device->options.log(device->options.log_user, level, message);
    else
        fprintf(stderr, "dotrt: warning: %s\n", message);
}

void device_log(const dotrt_device *device, dotrt_log_level level, const char *format, ...) {
    if (!device->options.log)
        return;

    va_list arguments;
    va_start(arguments, format);
    log_formatted(device, level, format, arguments);
    va_end(arguments);
}

void device_warn(const dotrt_device *device, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    log_formatted(device, DOTRT_LOG_WARNING, format, arguments);
    va_end(arguments);
}

dotrt_error *device_ask_allocator(const dotrt_device *device, size_t bytes, void **memory) {
    const dotrt_device_options *options = &device->options;
    void *given = options->allocate(options->allocator_user, bytes);
    if (!given)
        return error_new(DOTRT_OUT_OF_MEMORY, "the caller's allocator has no %zu bytes", bytes);

    if ((uintptr_t)given % ARENA_ALIGNMENT != 0) {
        dotrt_error *error = INVALID("the caller's allocator gave %p, which is not aligned to %d "
                                     "bytes",
                                     given, ARENA_ALIGNMENT);
        options->free(options->allocator_user, given);
        return error;
    }

    *memory = given;
    return NULL;
}

dotrt_error *device_allocate(dotrt_device *device, size_t bytes, void **memory) {
    if (bytes > PTRDIFF_MAX / 2)
        return error_new(DOTRT_OUT_OF_MEMORY, "%zu bytes are more than any device has", bytes);

    TRY(device->backend->allocate(device, bytes > 0 ? bytes : 1, memory));
    device_log(device, DOTRT_LOG_INFO, "allocated %zu bytes on %s", bytes, device->name);
    return NULL;
}
