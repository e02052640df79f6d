#include "runtime/cuda/solvers/family.h"

#include <math.h>

#include "base/numbers.h"

enum {
    PART_GRAIN = 256 /* of k: a multiple of every vector, and worth a block's start */
};

struct proposal {
    int shape;
    int64_t split_k_depth; /* 0 if k stays whole */
    double seconds, adding_seconds;
};

static const struct family *family_of(const struct solver *solver) {
    return ((const struct family_solver *)solver)->family;
}

/* A copy that suits the family, or NULL. */
static struct thunk *adapt(const struct family *family, struct arena *arena,
                           const struct thunk *thunk) {
    struct thunk *copy = thunk_clone(arena, thunk);
    if (thunk->kind == THUNK_PRODUCT && product_is_ragged(thunk))
        return family->takes_ragged ? copy : NULL;
    if (thunk->kind == THUNK_PRODUCT)
        return !family->adapt || family->adapt(arena, copy) ? copy : NULL;

    copy->members.items = NEW_ARRAY(arena, struct thunk *, thunk->members.count);
    for (int i = 0; i < thunk->members.count; i++) {
        if (!(copy->members.items[i] = adapt(family, arena, thunk->members.items[i])))
            return NULL;
    }
    return copy;
}

static bool measure_all(const struct family *family, const struct outline *outlines, int count,
                        int shape, struct effort *all) {
    *all = (struct effort){0};

    for (int i = 0; i < count; i++) {
        struct outline outline = outlines[i];
        struct effort effort = {0};

        /* The blocks of a group take turns, so its clusters would mix the members. */
        if (!family->measure(&outline, shape, &effort) || (count > 1 && effort.cluster > 1))
            return false;
        effort_join(all, &effort);
    }
    return count * all->tensor_maps <= MAX_TENSOR_MAPS;
}

/* Enough parts to fill the device once. */
static struct proposal propose_parts(const struct family *family, struct outline outline, int shape,
                                     const struct effort *whole) {
    const struct target *target = outline.target;
    struct proposal proposal = {shape, .seconds = INFINITY};
    struct effort effort;

    double room = effort_residents(whole, target) * target->multiprocessors / whole->blocks;
    proposal.split_k_depth = round_up(divide_up(outline.k, (int64_t)fmax(1, room)), PART_GRAIN);
    int64_t parts = divide_up(outline.k, proposal.split_k_depth);

    outline.batch *= parts;
    outline.k = proposal.split_k_depth;
    if (parts < 2 || !measure_all(family, &outline, 1, shape, &effort))
        return proposal;

    double sum_bytes = (double)outline.batch * (double)outline.m * (double)outline.n *
                       outline.dots.count * type_bytes(outline.dots.accumulator);
    proposal.seconds = effort_seconds(&effort, target, thunk_bytes(outline.product) + sum_bytes);
    proposal.adding_seconds = target_move_seconds(target, sum_bytes, 0.8);
    return proposal;
}

static void keep_better(struct proposal *best, struct proposal other) {
    if (other.seconds + other.adding_seconds < best->seconds + best->adding_seconds)
        *best = other;
}

static bool offer_in_parts(const struct solver *solver, const struct thunk *product,
                           struct proposal proposal, struct offer *offer) {
    struct thunk *steps[2];
    if (!product_split_k(offer->plan, offer->arena, product, proposal.split_k_depth, steps))
        return false;

    offer_own_step(offer, solver, steps[0], proposal.seconds)->shape = proposal.shape;
    offer_helper_step(offer, steps[1], "adds up the parts that its long sums were cut into");
    return true;
}

bool offer_family(const struct solver *solver, const struct thunk *given, struct offer *offer) {
    const struct family *family = family_of(solver);
    const struct target *target = &offer->plan->target;
    struct thunk *thunk =
        target->architecture >= AMPERE ? adapt(family, offer->arena, given) : NULL;
    if (!thunk)
        return false;

    int count = thunk_part_count(thunk);
    struct outline *outlines = NEW_ARRAY(offer->arena, struct outline, count);
    for (int i = 0; i < count; i++)
        outlines[i] = outline_product(offer->plan, thunk_part(thunk, i), NULL);

    bool may_split = family->splits_k && thunk->kind == THUNK_PRODUCT &&
                     !product_is_ragged(thunk) && !target->shuns_copies;
    struct proposal best = {.seconds = INFINITY};
    double bytes = thunk_bytes(thunk);

    for (int shape = 1; shape <= solver->shape_count; shape++) {
        struct effort effort;
        if ((offer->shape > 0 && shape != offer->shape) ||
            !measure_all(family, outlines, count, shape, &effort))
            continue;

        keep_better(&best,
                    (struct proposal){shape, .seconds = effort_seconds(&effort, target, bytes)});
        if (may_split && effort.blocks < 2 * target->multiprocessors)
            keep_better(&best, propose_parts(family, outlines[0], shape, &effort));
    }

    if (best.split_k_depth > 0)
        return offer_in_parts(solver, thunk, best, offer);
    if (best.shape > 0)
        offer_own_step(offer, solver, thunk, best.seconds)->shape = best.shape;
    return best.shape > 0;
}

bool offer_best_shape(shape_estimate *estimate, const void *context, const struct solver *solver,
                      const struct thunk *thunk, struct offer *offer) {
    struct proposal best = {.seconds = INFINITY};

    for (int shape = 1; shape <= solver->shape_count; shape++) {
        if (offer->shape == 0 || shape == offer->shape)
            keep_better(&best, (struct proposal){shape, .seconds = estimate(context, shape)});
    }

    if (best.shape > 0)
        offer_own_step(offer, solver, thunk, best.seconds)->shape = best.shape;
    return best.shape > 0;
}

/* ---- Writing --------------------------------------------------------------------------------- */

static void write_member(struct kernel *member, const struct thunk *whole) {
    const struct family *family = family_of(whole->solver);
    struct outline measured = outline_member(member), printed = measured;
    struct effort effort = {0};

    family->measure(&measured, whole->shape, &effort);
    member->launch.blocks =
        (unsigned)(effort.staying_blocks > 0 ? fmin(effort.blocks, effort.staying_blocks)
                                             : effort.blocks);
    member->launch.cluster = effort.cluster;
    member->launch.threads = (unsigned)effort.threads;
    member->launch.shared_bytes = (unsigned)effort.shared_bytes;
    member->launch.residents = effort_residents(&effort, measured.target);

    family->print(member, &printed, whole->shape);
}

void write_family(struct kernel *kernel) {
    kernel->header = family_of(kernel->step->solver)->header;
    write_side_by_side(kernel, write_member);
}
