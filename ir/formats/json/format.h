/* dotrt's own format. */
#pragma once

#include <jansson.h>

#include "ir/formats/import/syntax.h"
#include "ir/program.h"

#define JSON_FORMAT_FAMILY "dotrt.program/"
#define JSON_FORMAT JSON_FORMAT_FAMILY "1"

/* The module borrows from `*document`, which the caller releases with json_decref whatever happens,
 * a jump to the arena's guard included. */
dotrt_error *json_read(struct scanner *scanner, json_t **document, struct module *module);

/* The text's arena needs a guard. */
void json_write(struct text *text, const dotrt_program *program);
