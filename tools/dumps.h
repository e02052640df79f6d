/* --dump-value. Each value is computed by a separate program, so that the main program's plan is
 * not changed by the dump. */
#pragma once

#include "job.h"

struct dump {
    char *name, *default_path;
    dotrt_program *program;
    dotrt_arrays *value;
};

/* Start with `{0}`, and release whether or not the calls on it succeed. */
struct dumps {
    struct words paths;
    struct dump *items; /* one for each path */
};

/* Finds the instructions and the names of their files. */
enum status dumps_select(struct dumps *dumps, const struct job *whole);

/* Computes the values from the inputs of the whole job, and writes nothing. */
enum status dumps_compute(struct dumps *dumps, const struct job *whole);
enum status dumps_write(const struct dumps *dumps);

void dumps_release(struct dumps *dumps);
