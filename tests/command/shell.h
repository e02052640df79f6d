/* Runs the command as a user does: from a shell, in an empty folder. Any GPU is hidden from it, so
 * that the tests mean the same on every machine. */
#pragma once

#include <jansson.h>

#include "tests/data/support.h"

#define COMMAND_SUITE(name)                                                                        \
    TestSuite(name, .init = enter_scratch_folder, .fini = remove_scratch_folder)

struct outcome {
    int status;
    char out[1 << 14], err[1 << 14];
};

/* In the line, `dotrt` is the command under test, and $fixtures is its tests' folder of programs.
 */
struct outcome shell(const char *format, ...) PRINTF_LIKE(1, 2);

/* The line must end with this status, and print these words on standard output or standard error.
 */
void expect_out(const char *line, int status, const char *words);
void expect_err(const char *line, int status, const char *words);

void expect_words(const char *text, const char *words);
void save_text(const char *path, const char *text);

/* The caller releases the result with json_decref. */
json_t *output_as_json(const char *line);
