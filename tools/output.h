/* Files that the command writes itself. Each is replaced whole or not at all. */
#pragma once

#include <stdio.h>

#include "command.h"

/* Refuses a path that output_write would, and leaves nothing behind. */
enum status output_verify(const char *path);

/* True if writing one of the paths would replace the other. */
bool output_is_same(const char *path, const char *other);

/* `print` returns false after a failure, with errno set. */
enum status output_write(const char *path, bool (*print)(FILE *file, const void *content),
                         const void *content);
