/* Solvers compete for each leaf, and the lowest estimate wins. */
#include "thunks/stages.h"

#include <string.h>

struct thunk *offer_own_step(struct offer *offer, const struct solver *solver,
                             const struct thunk *thunk, double seconds) {
    struct arena *arena = &offer->plan->arena;
    struct thunk *step = arena_copy(arena, thunk, 1, sizeof *thunk);

    step->nest = nest_copy(arena, &thunk->nest);
    step->solver = solver;
    step->seconds = seconds;
    APPEND(arena, &offer->steps, step);
    return step;
}

void offer_helper_step(struct offer *offer, struct thunk *step, const char *reason) {
    step->reason = reason;
    APPEND(&offer->plan->arena, &offer->steps, step);
}

bool offer_trsm(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    const struct target *target = &offer->plan->target;
    for (int axis = 0; axis < thunk->nest.rank; axis++) {
        if (thunk->nest.extents[axis] > INT32_MAX)
            return false;
    }

    /* Each row waits for the ones before it, so a solve runs at a fraction of a product's rate. */
    double rate = target->rates[thunk_access(thunk, 0)->type] / 4;
    offer_own_step(offer, solver, thunk, target->launch_seconds + thunk_flops(thunk) / rate);
    return true;
}

bool offer_custom(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    offer_own_step(offer, solver, thunk,
                   target_move_seconds(&offer->plan->target, thunk_bytes(thunk), 1));
    return true;
}

static struct thunk *solve_leaf(const struct planner *planner, const struct thunk *leaf);

/* The solver's steps, each with a solver of its own; NULL if it declines. */
static struct thunk *ask(const struct planner *planner, const struct solver *solver,
                         const struct thunk *leaf) {
    struct offer offer = {.plan = planner->plan};
    if (solver->kind != leaf->kind || !solver->offer(solver, leaf, &offer))
        return NULL;
    if (offer.steps.count == 1 && offer.steps.items[0]->solver)
        return offer.steps.items[0];

    struct thunk *sequence = thunk_new(&planner->plan->arena, THUNK_SEQUENCE, leaf->source);
    for (int i = 0; i < offer.steps.count; i++) {
        struct thunk *step = offer.steps.items[i];
        if (!step->solver && !(step = solve_leaf(planner, step)))
            return NULL;

        sequence->seconds += step->seconds;
        APPEND(&planner->plan->arena, &sequence->members, step);
    }
    return sequence;
}

static struct thunk *solve_leaf(const struct planner *planner, const struct thunk *leaf) {
    const struct target *target = &planner->plan->target;
    const char *forced = planner->options->solver;
    struct thunk *best = NULL;

    for (int i = 0; i < target->solver_count; i++) {
        const struct solver *solver = target->solvers[i];
        bool is_forced = forced && strcmp(solver->name, forced) == 0;
        if (solver->last_resort && best && !is_forced)
            continue;

        struct thunk *candidate = ask(planner, solver, leaf);
        if (candidate && is_forced)
            return candidate;
        if (candidate && (!best || candidate->seconds < best->seconds))
            best = candidate;
    }
    return best;
}

static void list_steps(dotrt_plan *plan, const struct thunk *thunk) {
    if (thunk->kind != THUNK_SEQUENCE) {
        APPEND(&plan->arena, &plan->steps, (struct step){.thunk = thunk});
        return;
    }

    for (int i = 0; i < thunk->members.count; i++)
        list_steps(plan, thunk->members.items[i]);
}

dotrt_error *choose_solvers(struct planner *planner) {
    dotrt_plan *plan = planner->plan;

    for (int position = 0; position < plan->root.members.count; position++) {
        struct thunk *leaf = plan->root.members.items[position];
        if (leaf->kind == THUNK_EXPRESSION)
            expression_finish(&plan->arena, &leaf->expression, &leaf->nest);

        struct thunk *solved = solve_leaf(planner, leaf);
        if (!solved)
            return UNSUPPORTED("instruction '%s' is too large for every %s solver", leaf->source,
                               plan->target.name);
        plan->root.members.items[position] = solved;
    }

    list_steps(plan, &plan->root);
    return NULL;
}
