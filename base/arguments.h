/* Checks the arguments of public functions: lists of strings, and structs that start with their
 * size, which keep the ABI stable as fields are appended. */
#pragma once

#include "base/error.h"

/* Refuses a caller's list that contains a NULL, or whose count does not fit in an int. */
dotrt_error *verify_strings(const char *noun, const char *const *strings, size_t count);

/* Copies a caller's option struct, whose first member is its size. Fields that an older caller
 * lacks, or all of them if `given` is NULL, are zero. */
dotrt_error *options_read(void *options, size_t size, const void *given, const char *type_name);

/* Like options_read, for one item of an array of structs. The first item's size is the array's
 * stride. */
dotrt_error *options_read_item(void *options, size_t size, const void *array, size_t index,
                               const char *type_name);

/* Copies `answer` into a caller's struct, as far as that struct's size field allows. The size field
 * keeps its value. */
dotrt_error *options_write(void *given, const void *answer, size_t size, const char *type_name);
