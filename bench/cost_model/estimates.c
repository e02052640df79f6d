/* Gives the Python scripts beside this file the library's own cost model, through ctypes. */
#include <math.h>
#include <string.h>

#include "runtime/cuda/cost/gpu_model.h"
#include "thunks/plan.h"

/* Returns the plan of a program for an H100, or NULL unless that is a single step in a tile config.
 * `solver` is NAME:CONFIG. */
DOTRT_API dotrt_plan *plan_single_step(const char *text, const char *solver);

DOTRT_API const char *step_solver(const dotrt_plan *plan);
DOTRT_API const char *step_config(const dotrt_plan *plan);

/* What the step's estimate would be with these costs. */
DOTRT_API double step_seconds(dotrt_plan *plan, const struct gpu_costs *costs);

dotrt_plan *plan_single_step(const char *text, const char *solver) {
    dotrt_plan_options options = {sizeof options, "cuda", solver, .allow_tf32 = true};
    dotrt_program *program = NULL;
    dotrt_plan *plan = NULL;

    dotrt_error *error = dotrt_program_parse(text, strlen(text), "program", &program);
    dotrt_error_free(error ? error : dotrt_plan_create(program, NULL, &options, &plan));
    dotrt_program_release(program);

    if (plan && plan->steps.count == 1 && plan->steps.items[0].thunk->config)
        return plan;
    dotrt_plan_release(plan);
    return NULL;
}

const char *step_solver(const dotrt_plan *plan) {
    return plan->steps.items[0].thunk->solver->name;
}

const char *step_config(const dotrt_plan *plan) {
    return plan->steps.items[0].thunk->config->name;
}

static dotrt_error *ask_again(const struct thunk *step, struct offer *offer) {
    GUARD_ALLOCATIONS();
    step->solver->offer(step->solver, step, offer);
    return NULL;
}

double step_seconds(dotrt_plan *plan, const struct gpu_costs *costs) {
    const struct thunk *step = plan->steps.items[0].thunk;
    struct target target = plan->target;
    struct gpu_model model = {target.architecture, target.model->capabilities, costs};
    struct arena arena = {0};
    struct offer offer = {plan, &arena, .config = step->config};

    /* The step was timed without split-K, which needs a copy. */
    plan->target.model = &model;
    plan->target.avoids_copies = true;
    dotrt_error_free(ask_again(step, &offer));
    plan->target = target;

    double seconds = offer.steps.count == 1 ? offer.steps.items[0]->seconds : NAN;
    arena_release(&arena);
    return seconds;
}
