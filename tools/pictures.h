/* --html and --trace. Both are made from a plan's explanation in JSON. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "command.h"

static inline bool pictures_are_wanted(const struct arguments *arguments) {
    return arguments->page_output || arguments->trace_output;
}

/* Refuses these options if several programs are given. */
enum status pictures_verify(const struct arguments *arguments);

/* Writes the files that the options name. A timed plan also has the key "run_us", and a trace needs
 * a timed plan. */
enum status pictures_write(const struct arguments *arguments, const json_t *plan);

bool page_print(FILE *file, const json_t *plan);
bool trace_print(FILE *file, const json_t *plan);
