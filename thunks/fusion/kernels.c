/* The helpers of the fusion passes, and the pass `kernels`, which keeps or undoes each fusion. */
#include "thunks/fusion/kernels.h"

#include <math.h>
#include <string.h>

#include "thunks/quantised.h"

/* A fused kernel's estimate with the target's margin, by which the kernel must beat its parts. */
static double guarded_seconds(const struct planner *planner, const struct thunk *fused,
                              bool is_lone) {
    const struct target *target = &planner->plan->target;
    double lone = fmin(target->lone_kernel_margin * fused->seconds, target->launch_seconds);

    return (1 + target->kernel_margin) * fused->seconds + (is_lone ? lone : 0);
}

/* A library can multiply bare fp8 operands without widening them. */
bool keeps_weights_narrow(const struct planner *planner, const struct thunk *fused) {
    if (fused->kind != THUNK_PRODUCT || !may_read_quantised(fused))
        return false;

    const struct node *nodes = fused->expression.nodes.items;
    const int *operands = nodes[product_dots(fused).nodes[0]].operands;
    if (type_is_fp8(nodes[operands[ACCESS_LHS]].type) &&
        type_is_fp8(nodes[operands[ACCESS_RHS]].type))
        return false;

    /* Experts are too large for a dequantised copy, even if only a general kernel can avoid it. */
    if (fused->ragged_role == ROLE_M && match_quantised(fused, ACCESS_RHS, &(struct quantised){0}))
        return true;

    const struct solver *solver = cached_estimate(planner, fused).solver;
    return solver && (solver->keeps_weights_narrow || can_keep_weights_narrow(planner, fused));
}

/* True if undoing the fusion would write dequantised weights. Undoing an epilogue does not. */
static bool must_stay(const struct planner *planner, const struct thunk *fused) {
    const struct thunk *unfused = fused->unfused;

    return (unfused->members.count == 1 || unfused->members.items[0]->kind == THUNK_EXPRESSION) &&
           keeps_weights_narrow(planner, fused);
}

double best_seconds(const struct planner *planner, const struct thunk *thunk) {
    if (thunk->unfused && must_stay(planner, thunk))
        return thunk->seconds;
    if (thunk->unfused)
        return fmin(guarded_seconds(planner, thunk, false), thunk->unfused->seconds);

    double seconds = plan_packs(planner->plan, thunk) ? 0 : cached_estimate(planner, thunk).seconds;
    arena_empty(planner->sketches);
    return seconds;
}

bool thunk_is_elementwise(const struct thunk *thunk) {
    return thunk && thunk->kind == THUNK_EXPRESSION && !nest_has_row(&thunk->nest) &&
           expression_count(&thunk->expression, NODE_REDUCE) == 0;
}

bool estimate_fusion(const struct planner *planner, struct thunk *fused,
                     struct thunk *const *originals, int count) {
    fused->seconds = cached_estimate(planner, fused).seconds;
    if (isinf(fused->seconds))
        return false;

    fused->unfused = thunk_new(&planner->plan->arena, THUNK_SEQUENCE, fused->source);
    for (int i = 0; i < count; i++) {
        APPEND(&planner->plan->arena, &fused->unfused->members, originals[i]);
        fused->unfused->seconds += best_seconds(planner, originals[i]);
    }
    return true;
}

struct thunk *gather_members(struct arena *arena, enum thunk_kind kind,
                             struct thunk *const *members, int count) {
    struct thunk *whole = thunk_new(arena, kind, members[0]->source);
    int access_count = 0;

    for (int i = 0; i < count; i++)
        access_count += members[i]->nest.accesses.count;
    RELOCATE(arena, &whole->nest.accesses, access_count);

    for (int i = 0; i < count; i++) {
        APPEND(arena, &whole->members, members[i]);
        thunk_take_names(arena, whole, members[i]);

        FOR_EACH(const struct access *, access, members[i]->nest.accesses) {
            if (access->buffer >= 0)
                APPEND(arena, &whole->nest.accesses,
                       (struct access){access->buffer, access->type, .writes = access->writes});
        }
    }

    whole->fused.items++;
    whole->fused.capacity = --whole->fused.count;
    return whole;
}

struct thunk *attention_with_members(struct arena *arena, const struct thunk *attention,
                                     struct thunk *const *members) {
    struct thunk *copy = thunk_clone(arena, attention);
    const struct thunk *parts =
        gather_members(arena, THUNK_ATTENTION, members, attention->members.count);

    copy->nest = parts->nest;
    copy->members = parts->members;
    return copy;
}

bool writes_alone(const struct buffer_uses *uses, const struct thunk *thunk) {
    FOR_EACH(const struct access *, access, thunk->nest.accesses) {
        if (access->writes && uses[access->buffer].writer_count > 1)
            return false;
    }
    return true;
}

int latest_position(const struct buffer_uses *uses, const struct thunk *thunk) {
    int latest = INT32_MAX;

    FOR_EACH(const struct access *, store, thunk->nest.accesses) {
        const struct buffer_uses *own = store->writes ? &uses[store->buffer] : NULL;
        if (own && own->has_ordered_writers)
            return -1;
        if (own && own->readers.count > 0)
            latest = (int)min64(latest, own->readers.items[0]);
    }
    return latest;
}

bool is_read_only_within(const dotrt_plan *plan, const struct buffer_uses *uses, int buffer,
                         int first, int last) {
    const struct buffer_uses *own = &uses[buffer];

    return plan_buffer(plan, buffer)->kind == BUFFER_TEMPORARY && own->readers.count > 0 &&
           own->readers.items[0] >= first && own->readers.items[own->readers.count - 1] <= last;
}

struct thunk *finished_copy(struct arena *arena, const struct thunk *expression) {
    /* A shallow copy is enough, since finishing gives the copy nodes and accesses of its own. */
    struct thunk *copy = arena_copy(arena, expression, 1, sizeof *expression);
    copy->fused.capacity = copy->fused.count;

    expression_finish(arena, &copy->expression, &copy->nest);
    return copy;
}

/* ---- Keeping or undoing ---------------------------------------------------------------------- */

/* The tuner times both forms only if their estimates are within this factor of each other. */
static const double furthest_behind = 2;

static bool is_forced(const struct planner *planner, const struct thunk *fused) {
    return planner->forced && is_forced_solver(planner, cached_estimate(planner, fused).solver);
}

/* True if the kernel would replace a single call of a library, and has no neighbour to overlap. */
static bool is_lone(const struct planner *planner, const struct thunk *fused) {
    return planner->plan->root.members.count == 1 && fused->unfused->members.count == 1 &&
           estimate_cost(planner, fused->unfused->members.items[0]).solver;
}

static bool stays_fused(const struct planner *planner, const struct thunk *fused) {
    struct tuning *tuning = planner->plan->tuning;
    double own = guarded_seconds(planner, fused, is_lone(planner, fused));
    double apart = fused->unfused->seconds;
    if (must_stay(planner, fused))
        return true;
    if (!tuning || planner->forced)
        return own < apart || is_forced(planner, fused);

    struct digest digest = {0};
    struct choice choice;
    thunk_digest(&digest, fused);

    const char *key = arena_printf(planner->scratch, "fusion of %s", digest_text(digest).string);
    struct decision asked = {DECISION_SOLVER, key, fused->source, .seconds = fmin(own, apart)};
    struct decision *decision = fmax(own, apart) < furthest_behind * fmin(own, apart)
                                    ? tuning_add_decision(tuning, asked)
                                    : NULL;

    for (int turn = 0; decision && turn < 2; turn++)
        decision_offer(tuning, decision, "%s", (own < apart) == (turn == 0) ? "kernel" : "parts");

    if (tuning_recall(tuning, planner->scratch, key, &choice))
        return strcmp(choice.text, "kernel") == 0;
    return own < apart;
}

static void count_statistics(dotrt_plan *plan, const struct thunk *fused) {
    int *counts = plan->statistics.counts;
    struct thunk *const *originals = fused->unfused->members.items;
    int count = fused->unfused->members.count;

    if (fused->kind == THUNK_ATTENTION)
        counts[fused->softmax.exists ? STAT_ATTENTION : STAT_SHARED_SCORES]++;
    else if (thunk_has_members(fused))
        counts[fused->kind == THUNK_GROUP ? STAT_GROUPED : STAT_CHAINED] += count;
    else if (count == 1)
        counts[STAT_PRODUCT]++;
    else if (originals[0]->kind == THUNK_EXPRESSION)
        counts[STAT_PROLOGUE]++;
    else
        counts[count > 2 ? STAT_PAIR : STAT_EPILOGUE]++;

    for (int i = 0; i < count; i++) {
        if (originals[i]->unfused)
            count_statistics(plan, originals[i]);
    }
}

/* True if undoing the fusion would expose a thunk that the forced solver accepts. */
static bool hides_forced(const struct planner *planner, const struct thunk *fused) {
    FOR_EACH_VALUE(const struct thunk *, original, fused->unfused->members) {
        if (original->unfused && (is_forced(planner, original) || hides_forced(planner, original)))
            return true;
    }
    return false;
}

static void keep_or_undo(const struct planner *planner, struct thunk *thunk, struct thunk *root) {
    dotrt_plan *plan = planner->plan;
    bool stays = !thunk->unfused || stays_fused(planner, thunk);

    if (stays && thunk->unfused && planner->forced && !is_forced(planner, thunk))
        stays = !hides_forced(planner, thunk);
    if (stays && thunk->unfused)
        count_statistics(plan, thunk);

    if (stays)
        APPEND(&plan->arena, &root->members, thunk);
    for (int i = 0; !stays && i < thunk->unfused->members.count; i++)
        keep_or_undo(planner, thunk->unfused->members.items[i], root);
}

dotrt_error *keep_faster_fusions(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    struct thunk root = {THUNK_SEQUENCE};
    if (!planner->generates)
        return NULL;

    for (int position = 0; position < plan->root.members.count; position++)
        keep_or_undo(planner, plan->root.members.items[position], &root);

    plan->root = root;
    return NULL;
}
