/* Attaches measured times to a plan. The timed copy shares everything else with the plan that ran,
 * which never changes. */
#include "thunks/plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static double end_of(const struct measurement *measurement) {
    return measurement->start + measurement->seconds;
}

/* Each step starts as soon as its branch is free, and the steps that it waits for have ended. */
static void lay_out(const dotrt_plan *plan, const double *seconds,
                    struct measurement *measurements) {
    double free_from[MAX_BRANCHES] = {0};

    for (int index = plan->packing_steps; index < plan->steps.count; index++) {
        const struct step *step = &plan->steps.items[index];
        double start = free_from[step->branch];

        for (int i = 0; i < step->waits.count; i++)
            start = fmax(start, end_of(&measurements[step->waits.items[i]]));

        measurements[index] = (struct measurement){start, seconds[index]};
        free_from[step->branch] = end_of(&measurements[index]);
    }
}

dotrt_error *plan_with_times(dotrt_plan *plan, const double *seconds, dotrt_plan **timed) {
    dotrt_plan *copy = calloc(1, sizeof *copy);
    struct measurement *measurements = calloc(plan->steps.count + 1, sizeof *measurements);
    if (!copy || !measurements) {
        free(copy);
        free(measurements);
        return error_out_of_memory();
    }

    /* The reference count and the arena are not copied: other threads may be changing the count. */
    size_t shared = offsetof(dotrt_plan, program);
    memcpy((char *)copy + shared, (const char *)plan + shared, sizeof *copy - shared);

    lay_out(plan, seconds, measurements);
    references_add(&plan->references);
    copy->untimed = plan;
    copy->measurements = measurements;

    *timed = copy;
    return NULL;
}
