/* Gives the Python scripts beside this file the library's own cost model, through ctypes. */
#include <math.h>
#include <string.h>

#include "runtime/cuda/cost/gpu_model.h"
#include "runtime/cuda/solvers/solver.h"

/* Returns the plan of a program for an H100, or NULL unless that is a single step in a tile config.
 * `solver` is NAME:CONFIG. */
DOTRT_API dotrt_plan *plan_single_step(const char *text, const char *solver);

DOTRT_API const char *step_solver(const dotrt_plan *plan);
DOTRT_API const char *step_config(const dotrt_plan *plan);

/* What the step's estimate would be with these costs. */
DOTRT_API double step_seconds(dotrt_plan *plan, const struct gpu_costs *costs);

/* Returns NULL if the text is no program. */
DOTRT_API dotrt_program *parse_program(const char *text);

/* The estimate of all of a program's steps with these costs, and with this bandwidth if it is not
 * 0. `solver` may also be "library". Returns NaN if the solver declines. */
DOTRT_API double program_seconds(dotrt_program *program, const char *solver, double bandwidth,
                                 const struct gpu_costs *costs);

dotrt_program *parse_program(const char *text) {
    dotrt_program *program = NULL;
    dotrt_error_free(dotrt_program_parse(text, strlen(text), "program", &program));
    return program;
}

dotrt_plan *plan_single_step(const char *text, const char *solver) {
    dotrt_plan_options options = {sizeof options, "cuda", solver, .allow_tf32 = true};
    dotrt_program *program = parse_program(text);
    dotrt_plan *plan = NULL;

    dotrt_error_free(dotrt_plan_create(program, NULL, &options, &plan));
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
    struct arena arena = {0};
    struct offer offer = {plan, &arena, .config = step->config};

    /* The step was timed without split-K, which needs a copy. */
    plan->target.costs = costs;
    plan->target.avoids_copies = true;
    dotrt_error_free(ask_again(step, &offer));
    plan->target = target;

    double seconds = offer.steps.count == 1 ? offer.steps.items[0]->seconds : NAN;
    arena_release(&arena);
    return seconds;
}

double program_seconds(dotrt_program *program, const char *solver, double bandwidth,
                       const struct gpu_costs *costs) {
    bool is_library = strcmp(solver, "library") == 0;
    dotrt_plan_options options = {sizeof options, .solver = is_library ? NULL : solver,
                                  .disable_passes = is_library ? "products" : NULL};
    struct target target;
    dotrt_plan *plan;

    cuda_target(&target);
    target.costs = costs;
    target.bandwidth = bandwidth > 0 ? bandwidth : target.bandwidth;
    dotrt_error_free(plan_compile(program, &target, &options, NULL, &plan));

    double seconds = 0;
    bool is_taken = false;
    for (int i = 0; plan && i < plan->steps.count; i++) {
        const struct thunk *step = plan->steps.items[i].thunk;
        seconds += step->seconds;
        is_taken |= is_library || strncmp(solver, step->solver->name, strcspn(solver, ":")) == 0;
    }

    dotrt_plan_release(plan);
    return is_taken ? seconds : NAN;
}
