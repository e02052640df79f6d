/* A product that is bound by memory, and whose matrices have to be copied, is made in strips: each
 * is packed, multiplied and unpacked before the next. The copies then take little memory, and stay
 * in the cache. A plan that is short of memory does that to any product. */
#include "thunks/stages.h"

#include <math.h>

#include "base/numbers.h"

enum {
    MAX_STRIPS = 64
};

/* The estimates know the cost of more launches, but not what the cache gives back. */
static const double tolerated_ratio = 1.5;

static bool is_bound_by_memory(const struct target *target, const struct thunk *thunk) {
    double rate = target->rates[thunk_access(thunk, ACCESS_LHS)->type];
    return thunk_flops(thunk) * target->bandwidth < thunk_bytes(thunk) * rate;
}

/* True if equal strips start equally aligned in every access. */
static bool can_cut(const struct target *target, const struct thunk *thunk, int axis, int count) {
    int64_t extent = thunk->nest.extents[axis];
    bool can = thunk->nest.roles[axis] != ROLE_K && extent % count == 0;

    for (int i = 0; i < thunk->nest.accesses.count; i++) {
        const struct access *access = thunk_access(thunk, i);
        can &= extent / count * access->strides[axis] * type_bytes(access->type) %
                   target_alignment(target) ==
               0;
    }
    return can;
}

/* The fastest cut whose scratch is within `room` bytes; the leaf itself if there is none. */
static struct contraction best_cut(const struct planner *planner, const struct thunk *leaf,
                                   struct cost whole, int64_t room) {
    const dotrt_plan *plan = planner->plan;
    struct contraction best = leaf->contraction;
    double best_seconds = plan->is_frugal ? INFINITY : tolerated_ratio * whole.seconds;

    for (int axis = 0; axis < leaf->nest.rank; axis++) {
        int64_t count = divide_up(whole.scratch_bytes, room);
        while (count <= MAX_STRIPS && !can_cut(&plan->target, leaf, axis, (int)count))
            count++;
        if (count > MAX_STRIPS)
            continue;

        struct thunk cut = *leaf;
        cut.contraction.strip_axis = axis;
        cut.contraction.strip_count = (int)count;

        /* An operand that is the same for all strips may take it a little over. */
        struct cost estimate = estimate_cost(planner, &cut);
        if (estimate.scratch_bytes <= room + room / 8 && estimate.seconds < best_seconds) {
            best = cut.contraction;
            best_seconds = estimate.seconds;
        }
    }
    return best;
}

dotrt_error *cut_strips(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    int64_t room = plan->target.cache_bytes;
    if (plan->is_frugal)
        room = max64(1, (int64_t)(planner->options->max_workspace_bytes / 2));

    /* With named dimensions, each number of strips might need kernels of its own. */
    for (int position = 0; room > 0 && !plan->is_sized && position < plan->root.members.count;
         position++) {
        struct thunk *leaf = plan->root.members.items[position];
        if (leaf->kind != THUNK_CONTRACTION ||
            !(plan->is_frugal ||
              (is_bound_by_memory(&plan->target, leaf) && thunk_bytes(leaf) > (double)room)))
            continue;

        struct cost whole = estimate_cost(planner, leaf);
        if (whole.scratch_bytes > room)
            leaf->contraction = best_cut(planner, leaf, whole, room);
        plan->effects.counts[EFFECT_STRIPS] += leaf->contraction.strip_count > 0;
    }
    return NULL;
}
