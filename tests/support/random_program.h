/* Seeded programs for property tests. */
#pragma once

#include "tests/support/trial.h"

enum recipe {
    RECIPE_DOT,     /* one dot, with random dimension numbers, layouts and types */
    RECIPE_PROGRAM, /* any operations, with shared intermediates and several results */
};

dotrt_error *random_program(enum recipe recipe, uint64_t seed, dotrt_program **program);

/* Makes the seed's program, runs it with options that the seed picks too, and checks it. A failure
 * quotes the seed and the program. The counts of the check are added to `totals`. */
dotrt_error *check_random_program(dotrt_device *device, enum recipe recipe, uint64_t seed,
                                  dotrt_check_report *totals);
