/* --dump-value. Each value is computed by a program of its own, so that the real one stays as it
 * is.
 */
#pragma once

#include "job.h"

struct dump {
    char *name, *usual_path;
    dotrt_program *program;
    dotrt_arrays *value;
};

/* Start with `{0}`, and release after any outcome. */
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
