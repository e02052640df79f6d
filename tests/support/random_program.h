/* Seeded programs for property tests. */
#pragma once

#include <stdio.h>

#include "ir/passes/statistics.h"
#include "tests/support/trial.h"

enum recipe {
    RECIPE_DOT,      /* one dot, with random dimension numbers, layouts and types */
    RECIPE_PROGRAM,  /* any operations, with shared intermediates and several results */
    RECIPE_LAYERS,   /* mostly what the optimiser rewrites, and its near misses */
    RECIPE_INDEXING, /* any operations, of which half index by data */

    /* Programs for one generated solver, which is forced into any of its tile configs. */
    RECIPE_SKINNY,
    RECIPE_SMALL,
    RECIPE_STRIDED,
    RECIPE_GROUPED,
    RECIPE_CHAIN,
    RECIPE_GRADIENTS,
    RECIPE_ATTENTION,
    RECIPE_HOPPER,

    RECIPE_CONTROL, /* any operations, in and around loops and conditionals */
    RECIPE_COUNT,
};

const char *recipe_name(enum recipe recipe);
const char *recipe_solver(enum recipe recipe);

dotrt_error *random_program(enum recipe recipe, uint64_t seed, dotrt_program **program);

struct tally {
    dotrt_check_report checks;
    struct pass_statistics statistics;
    const char *without;   /* a pass to disable in every program; optional */
    const char *solver;    /* to force in every program; optional */
    bool names_dimensions; /* in every program and not in a third, and tries all the edges */
    int other_sizes;       /* the runs at other sizes than the bounds */
    int forced_steps;      /* the steps that a recipe's forced solver ran */
};

/* Makes the seed's program, runs it with options that the seed picks too, and checks it. A failure
 * quotes the seed and the program. The counts of the check and the passes are added to the tally.
 */
dotrt_error *check_random_program(dotrt_device *device, enum recipe recipe, uint64_t seed,
                                  struct tally *tally);

/* The name of a pass that can be disabled, or NULL past the last such pass. */
const char *optional_pass(int index);

/* Says how often each rewrite fired. */
void print_effects(const struct tally *tally, FILE *stream);
