/* Checks the arguments of public functions: lists of strings, and structs that start with their
 * size, which keep the ABI stable as fields are appended. */
#pragma once

#include "base/error.h"

/* Refuses a caller's list that holds a NULL, or whose count no int can hold. */
dotrt_error *verify_strings(const char *noun, const char *const *strings, size_t count);

/* Copies a caller's option struct, whose first member is its size. Fields that an older caller
 * lacks, or all of them if `given` is NULL, are zero. */
dotrt_error *options_read(void *options, size_t size, const void *given, const char *type_name);

/* The same for one of an array, whose first item's size is that of them all. */
dotrt_error *options_read_item(void *options, size_t size, const void *array, size_t index,
                               const char *type_name);

/* Fills in as much of a caller's struct as its size, which stays, says that it has. */
dotrt_error *options_write(void *given, const void *answer, size_t size, const char *type_name);
