/* Chooses a solver for each leaf of the thunk tree. Every solver of the leaf's kind makes an offer,
 * and the lowest estimate wins, unless the user or a tuning result says otherwise. */
#include "thunks/passes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "thunks/product.h"
#include "thunks/select/estimate.h"
#include "thunks/select/roofline.h"

struct thunk *offer_own_step(struct offer *offer, const struct solver *solver,
                             const struct thunk *thunk, double seconds) {
    struct thunk *step = thunk_clone(offer->arena, thunk);
    step->solver = solver;
    step->seconds = seconds;
    APPEND(offer->arena, &offer->steps, step);
    return step;
}

void offer_helper_step(struct offer *offer, struct thunk *step, const char *reason) {
    step->reason = reason;
    APPEND(offer->arena, &offer->steps, step);
}

struct access offer_partials(struct offer *offer, const struct thunk *step, enum role role,
                             dotrt_type type) {
    struct access partials = {.type = type, .writes = true};
    symint elements = access_make_dense(&step->nest, 1u << ROLE_OUTER | 1u << role, &partials);

    partials.buffer = plan_add_buffer(offer->plan, BUFFER_TEMPORARY,
                                      arena_printf(offer->arena, "%s.parts", step->source),
                                      sym_array_bytes(type, elements));
    return partials;
}

bool offer_trsm(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    const struct target *target = &offer->plan->target;
    for (int axis = 0; axis < thunk->nest.rank; axis++) {
        if (thunk->nest.extents[axis].value > INT32_MAX)
            return false;
    }

    /* Each row waits for the ones before it, so a solve runs at a fraction of a product's rate. */
    double rate = target->rates[thunk_access(thunk, 0)->type] / 4;
    offer_own_step(offer, solver, thunk, target->launch_seconds + thunk_flops(thunk) / rate);
    return true;
}

bool offer_move(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    offer_own_step(offer, solver, thunk,
                   target_move_seconds(&offer->plan->target, thunk_bytes(thunk), 1));
    return true;
}

/* A condition takes a kernel that sets it and a conditional node. A while sets it at its end too.
 */
bool offer_control(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    const struct region *region = thunk_region(thunk);
    bool is_free = !region || region->kind == CONTROL_COUNTED ||
                   (region->kind == CONTROL_CASE && thunk->call.ends_region);

    offer_own_step(offer, solver, thunk, is_free ? 0 : 2 * offer->plan->target.launch_seconds);
    return true;
}

int target_alignment(const struct target *target) {
    int64_t alignment = 1;
    for (int i = 0; i < target->solver_count; i++)
        alignment = max64(alignment, target->solvers[i]->best_alignment);
    return (int)alignment;
}

const struct tile_config *solver_find_config(const struct solver *solver, const char *text) {
    char *end;
    long number = strtol(text, &end, 10);

    for (int i = 0; i < solver->config_count; i++) {
        const struct tile_config *config = &solver->configs[i];
        if (*end ? strcmp(text, config->name) == 0 : number == config->number)
            return config;
    }
    return NULL;
}

/* The tuner times the solvers whose estimate is within this factor of the best. Each tile config is
 * one more kernel to compile, so those have to be closer. */
static const double furthest_behind = 4, furthest_config_behind = 1.3;

struct auction {
    const struct planner *planner;
    struct arena *arena; /* for the steps */
};

static struct thunk *solve_leaf(struct auction auction, const struct thunk *leaf);

/* A solver of contractions gets the epilogue in the fixed form, and cannot take any other. */
static bool make_offer(const struct solver *solver, const struct thunk *leaf, struct offer *offer) {
    if (!thunk_has_contraction(leaf))
        return solver->offer(solver, leaf, offer);

    struct thunk matched = *leaf;
    matched.expression = (struct expression){0};
    return match_epilogue(leaf, &matched.contraction.epilogue) &&
           solver->offer(solver, &matched, offer);
}

/* Returns the steps that a solver offers, each with a solver of its own, or NULL if it declines. */
static struct thunk *ask(struct auction auction, const struct solver *solver,
                         const struct tile_config *config, const struct thunk *leaf) {
    struct offer offer = {auction.planner->plan, auction.arena, .config = config};
    enum thunk_kind kind = leaf->kind == THUNK_GROUP ? THUNK_PRODUCT : leaf->kind;
    if (solver->kind != kind || !make_offer(solver, leaf, &offer))
        return NULL;
    if (offer.steps.count == 1 && offer.steps.items[0]->solver)
        return offer.steps.items[0];

    struct thunk *sequence = thunk_new(auction.arena, THUNK_SEQUENCE, leaf->source);
    FOR_EACH_VALUE(struct thunk *, step, offer.steps) {
        if (!step->solver && !(step = solve_leaf(auction, step)))
            return NULL;

        sequence->seconds += plan_packs(offer.plan, step) ? 0 : step->seconds;
        APPEND(auction.arena, &sequence->members, step);
    }
    return sequence;
}

bool is_forced_solver(const struct planner *planner, const struct solver *solver) {
    return planner->forced && strcmp(solver->name, planner->forced->name) == 0;
}

static struct thunk *solve_leaf(struct auction auction, const struct thunk *leaf) {
    const struct target *target = &auction.planner->plan->target;
    struct thunk *best = NULL;

    for (int i = 0; i < target->solver_count; i++) {
        const struct solver *solver = target->solvers[i];
        bool is_forced = is_forced_solver(auction.planner, solver);
        if (solver->fallback && best && !is_forced)
            continue;

        struct thunk *candidate =
            ask(auction, solver, is_forced ? auction.planner->forced_config : NULL, leaf);
        if (candidate && is_forced)
            return candidate;
        if (candidate && (!best || candidate->seconds < best->seconds))
            best = candidate;
    }
    return best;
}

static const struct thunk *try_and_undo(const struct planner *planner, const struct thunk *leaf,
                                        int64_t *scratch_bytes) {
    dotrt_plan *plan = planner->plan;
    int buffer_count = plan->buffers.count;
    struct thunk finished = *leaf;

    arena_empty(planner->trials);
    if (leaf->kind == THUNK_EXPRESSION)
        expression_finish(planner->trials, &finished.expression, &finished.nest);

    const struct thunk *solved = solve_leaf((struct auction){planner, planner->trials}, &finished);
    for (*scratch_bytes = 0; plan->buffers.count > buffer_count; plan->buffers.count--) {
        const struct buffer *added = plan_buffer(plan, plan->buffers.count - 1);
        *scratch_bytes += solved && solved->kind == THUNK_SEQUENCE && buffer_is_in_arena(added)
                              ? added->bytes.value
                              : 0;
    }
    return solved;
}

const struct thunk *try_solvers(const struct planner *planner, const struct thunk *leaf) {
    return try_and_undo(planner, leaf, &(int64_t){0});
}

bool can_keep_weights_narrow(const struct planner *planner, const struct thunk *leaf) {
    dotrt_plan *plan = planner->plan;
    int buffer_count = plan->buffers.count;
    bool can = false;

    arena_empty(planner->trials);
    for (int i = 0; !can && i < plan->target.solver_count; i++) {
        const struct solver *solver = plan->target.solvers[i];
        can = solver->keeps_weights_narrow &&
              ask((struct auction){planner, planner->trials}, solver, NULL, leaf);
    }

    plan->buffers.count = buffer_count;
    return can;
}

struct cost estimate_cost(const struct planner *planner, const struct thunk *leaf) {
    struct cost cost;
    const struct thunk *solved = try_and_undo(planner, leaf, &cost.scratch_bytes);

    cost.seconds = solved ? solved->seconds : INFINITY;
    cost.solver = solved ? solved->solver : NULL;
    return cost;
}

double estimate_leaf(const struct planner *planner, const struct thunk *leaf) {
    return estimate_cost(planner, leaf).seconds;
}

/* A tuning result is a solver's name, and after a space its tile config. Results from dotrt 0.1
 * have the config's number. */
static bool names_choice(const char *text, const struct solver *solver,
                         const struct tile_config *config) {
    size_t length = strlen(solver->name);
    return strncmp(text, solver->name, length) == 0 && text[length] == (config ? ' ' : '\0') &&
           (!config || solver_find_config(solver, text + length + 1) == config);
}

/* Lets a tuning result overrule the estimate, and lists the candidates if the tuner is asking. */
static struct thunk *solve_as_tuned(struct auction auction, const struct thunk *leaf) {
    const struct planner *planner = auction.planner;
    const struct target *target = &planner->plan->target;
    struct tuning *tuning = planner->plan->tuning;
    struct thunk *best = solve_leaf(auction, leaf);
    if (!best || !tuning || planner->forced || thunk_is_call(leaf))
        return best;

    struct digest digest = {0};
    struct choice choice = {"as estimated"};
    thunk_digest(&digest, leaf);

    const char *key = arena_printf(planner->scratch, "solver of %s", digest_text(digest).string);
    struct decision *decision = tuning_add_decision(
        tuning, (struct decision){DECISION_SOLVER, key, leaf->source, .seconds = best->seconds});
    if (decision)
        decision_offer(tuning, decision, "%s", choice.text);
    tuning_recall(tuning, planner->scratch, key, &choice);

    struct thunk *chosen = best;
    for (int i = 0; i < target->solver_count; i++) {
        const struct solver *solver = target->solvers[i];

        for (int j = 0; j < max64(1, solver->config_count); j++) {
            const struct tile_config *config = solver->configs ? &solver->configs[j] : NULL;
            bool is_chosen = names_choice(choice.text, solver, config);
            struct thunk *other = is_chosen || decision ? ask(auction, solver, config, leaf) : NULL;
            double furthest = config ? furthest_config_behind : furthest_behind;

            if (other && is_chosen)
                chosen = other;
            if (other && decision && other->seconds != best->seconds &&
                other->seconds < furthest * best->seconds)
                decision_offer(tuning, decision, config ? "%s %s" : "%s", solver->name,
                               config ? config->name : "");
        }
    }
    return chosen;
}

/* Appends the steps that pack weights, or all the others. */
static void list_steps(dotrt_plan *plan, const struct thunk *thunk, bool packing) {
    for (int i = 0; thunk->kind == THUNK_SEQUENCE && i < thunk->members.count; i++)
        list_steps(plan, thunk->members.items[i], packing);

    if (thunk->kind != THUNK_SEQUENCE && plan_packs(plan, thunk) == packing)
        APPEND(&plan->arena, &plan->steps,
               (struct step){.thunk = thunk, .varies = !thunk_is_fixed(thunk)});
}

/* Pairs the start of each region with its end. Until then, a start's partner is the start before.
 */
static void pair_regions(dotrt_plan *plan) {
    struct step *steps = plan->steps.items;
    int open = -1;

    for (int index = 0; index < plan->steps.count; index++) {
        const struct region *region = thunk_region(steps[index].thunk);
        steps[index].repeats =
            open < 0 ? 1
                     : steps[open].repeats * (double)thunk_region(steps[open].thunk)->count.value;
        if (!region)
            continue;

        plan->has_regions = true;
        plan->has_conditions |= region->kind != CONTROL_COUNTED;
        steps[index].partner = open;

        if (steps[index].thunk->call.ends_region) {
            open = steps[open].partner;
            steps[steps[index].partner].partner = index;
        } else {
            open = index;
        }
    }
}

/* A nest has no axis of extent 0 or 1, and the back ends rely on that at every size. */
static void guard_extents(const struct thunk *step) {
    for (int i = 0; i < thunk_member_count(step); i++) {
        const struct nest *nest = &thunk_member(step, i)->nest;
        for (int axis = 0; axis < nest->rank; axis++)
            sym_guard_at_most(sym(2), nest->extents[axis]);
    }
}

/* No library takes a ragged dot, so it may run as a product even if no pass has made it one. */
static struct thunk *as_product_if_faster(const struct planner *planner, struct thunk *ragged) {
    struct cost own = estimate_cost(planner, ragged);
    struct thunk *product = product_from(&planner->plan->arena, ragged);
    bool is_forced = own.solver && is_forced_solver(planner, own.solver);

    return product && !is_forced && estimate_leaf(planner, product) < own.seconds ? product
                                                                                  : ragged;
}

dotrt_error *choose_solvers(struct planner *planner) {
    dotrt_plan *plan = planner->plan;

    for (int position = 0; position < plan->root.members.count; position++) {
        struct thunk *leaf = plan->root.members.items[position];
        if (leaf->kind == THUNK_SEQUENCE) /* a body, which is solved already */
            continue;
        if (leaf->kind == THUNK_EXPRESSION)
            expression_finish(&plan->arena, &leaf->expression, &leaf->nest);
        if (leaf->kind == THUNK_RAGGED)
            leaf = as_product_if_faster(planner, leaf);

        struct thunk *solved = solve_as_tuned((struct auction){planner, &plan->arena}, leaf);
        if (!solved)
            return UNSUPPORTED("instruction '%s' is too large for every %s solver", leaf->source,
                               plan->target.name);
        plan->root.members.items[position] = solved;
    }

    list_steps(plan, &plan->root, true);
    plan->statistics.counts[STAT_PACKED_ONCE] = plan->packing_steps = plan->steps.count;
    list_steps(plan, &plan->root, false);
    pair_regions(plan);

    for (int index = 0; index < plan->steps.count; index++)
        guard_extents(plan->steps.items[index].thunk);
    return NULL;
}
