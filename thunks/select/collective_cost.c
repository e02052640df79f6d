/* Estimates a collective from the bytes that a ring algorithm sends. */
#include "thunks/select/collective_cost.h"

#include "ir/rules/collective.h"

static bool has_other_target(struct int_list pairs) {
    for (int at = 0; at < pairs.count;) {
        const int64_t *pair = next_group(pairs, &at).items;
        if (pair[0] != pair[1])
            return true;
    }
    return false;
}

double thunk_sent_bytes(const struct thunk *thunk) {
    if (!thunk_communicates(thunk))
        return 0;

    const struct collective *collective = thunk->call.collective;
    double operand = thunk_access_bytes(thunk, 0), members = collective->members;

    switch (collective->op) {
    case OP_ALL_REDUCE:
        return 2 * (members - 1) * operand / members;
    case OP_ALL_GATHER:
        return (members - 1) * operand;
    case OP_COLLECTIVE_PERMUTE:
        return has_other_target(collective->groups) ? operand : 0;
    default:
        return (members - 1) * operand / members;
    }
}

double plan_link_bandwidth(const dotrt_plan *plan) {
    double given = plan->options.link_bandwidth;
    return given > 0 ? given : plan->target.link_bandwidth;
}

bool plan_communicates(const dotrt_plan *plan) {
    for (int index = 0; index < plan->steps.count; index++) {
        if (thunk_communicates(plan->steps.items[index].thunk))
            return true;
    }
    return false;
}

bool offer_collective(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    double sending = thunk_sent_bytes(thunk) / plan_link_bandwidth(offer->plan);
    double moving = target_move_seconds(&offer->plan->target, thunk_bytes(thunk), 1);

    offer_own_step(offer, solver, thunk,
                   sending > 0 ? offer->plan->target.link_seconds + sending : moving);
    return true;
}
