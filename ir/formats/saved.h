/* A saved plan is a file of records: the program as JSON, the options, and what a machine needed to
 * prepare it. Planning is quick and repeatable, so the thunks are not among them, and any later
 * version can open it. */
#pragma once

#include "ir/program.h"

#define SAVED_FORMAT_FAMILY "dotrt.plan/"
#define SAVED_FORMAT SAVED_FORMAT_FAMILY "1"
#define SAVED_PROGRAM "program"

/* Verifies the file, and gives its program's text. */
dotrt_error *saved_read(struct arena *arena, const char *bytes, size_t size,
                        struct records *records, char **text);

/* Leaves the program with all the records but its own text. */
void saved_attach(dotrt_program *program, const struct records *records);
