/* A saved plan is a file of records: the program as JSON, the options, and the slow results of
 * preparing it on a machine. Planning is quick and deterministic, so the file holds no thunks, and
 * any later version can open the file. */
#pragma once

#include "ir/program.h"

#define SAVED_FORMAT_FAMILY "dotrt.plan/"
#define SAVED_FORMAT SAVED_FORMAT_FAMILY "1"
#define SAVED_PROGRAM "program"

/* Verifies the file, and returns its records and its program's text. */
dotrt_error *saved_read(struct arena *arena, const char *bytes, size_t size,
                        struct records *records, char **text);

/* Copies all records except the program's text into the program. */
void saved_attach(dotrt_program *program, const struct records *records);
