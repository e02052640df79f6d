/* The tuner times a candidate inside the whole program, on the caller's parameters. So its operands
 * have their real values, the caches hold what they would, and other branches compete as they will.
 */
#pragma once

#include "base/clock.h"
#include "runtime/executable/recording.h"

/* ---- stage.c: where candidates run ---- */

/* A stretch of one result that is compared. */
struct window {
    int result;
    size_t offset, bytes;
    char *expected, *actual; /* from the first run, and from the latest */
};

/* Start with `{0}`, and release after any outcome. */
struct stage {
    struct arena arena;
    dotrt_device *device;
    struct bound given; /* for the sizes and the alignments */

    dotrt_binding binding; /* on the stage's own results and weights */
    struct workspaces workspaces;
    LIST(void *) allocations;
    const void **originals; /* by result: the first value of the parameter that it overwrites */
    LIST(struct window) windows;
};

/* A candidate, ready to run. */
struct runner {
    struct bound bound;
    dotrt_buffer workspace;
    struct command command;
    struct recording recording; /* of that one command */
};

dotrt_error *stage_open(struct stage *stage, const dotrt_binding *binding);
void stage_release(struct stage *stage);

/* Drops the packed forms that candidates have left. */
dotrt_error *stage_renew_weights(struct stage *stage);

/* Prepares the plan, whose reference it takes. Release the runner after any outcome. */
dotrt_error *runner_open(struct stage *stage, dotrt_plan *plan, struct runner *runner);
void runner_release(struct stage *stage, struct runner *runner);

/* Runs once, on poisoned memory. The first runner's results are what the others have to give. */
dotrt_error *runner_check(struct stage *stage, const struct runner *runner);

/* The seconds that each of `count` launches in a row takes. */
dotrt_error *runner_time(struct stage *stage, const struct runner *runner, int count,
                         double *seconds);

/* ---- contest.c ---- */

struct contest {
    struct stage *stage;
    struct tuning *trial; /* the results so far, and the candidate being prepared */
    dotrt_plan *plan;     /* with the results so far */
    const struct decision *decision;
    double deadline, last_deadline; /* its own, and that of all tuning */
};

struct verdict {
    int winner; /* the fastest that works */
    int tried;  /* how many there was time for, from the first on; 0 if there was none to tell */
};

dotrt_error *hold_contest(const struct contest *contest, struct verdict *verdict);
