#include "thunks/gemm/attention_dots.h"

#include "thunks/fusion/kernels.h"

enum {
    LARGEST_FUSED_HEAD = 256 /* for a wider one, no attention kernel has the registers */
};

bool may_be_attention(const struct planner *planner, const struct thunk *contraction) {
    return planner->generates && planner->plan->target.has_attention &&
           nest_size(&contraction->nest, ROLE_BATCH) > 1 &&
           type_bits(thunk_access(contraction, ACCESS_RHS)->type) == 16;
}

static bool works_on_scores(const bool *holds_scores, const struct thunk *expression) {
    FOR_EACH(const struct node *, node, expression->expression.nodes) {
        if (node_applies(node, OP_EXP))
            return true;
    }

    FOR_EACH(const struct access *, read, expression->nest.accesses) {
        if (read->buffer >= 0 && holds_scores[read->buffer] && thunk_is_elementwise(expression))
            return true;
    }
    return false;
}

const bool *find_score_buffers(const struct planner *planner) {
    const dotrt_plan *plan = planner->plan;
    bool *holds_scores = NEW_ARRAY(planner->scratch, bool, plan->buffers.count);

    FOR_EACH_VALUE(const struct thunk *, thunk, plan->root.members) {
        if (thunk->kind != THUNK_EXPRESSION || !works_on_scores(holds_scores, thunk))
            continue;

        FOR_EACH(const struct access *, access, thunk->nest.accesses) {
            if (access->buffer >= 0 && access_is_complete(&thunk->nest, access) &&
                plan_buffer(plan, access->buffer)->kind == BUFFER_TEMPORARY)
                holds_scores[access->buffer] = true;
        }
    }
    return holds_scores;
}

/* The head is the one dimension of the contraction that the scores lack. */
enum role find_head_role(const struct planner *planner, const bool *holds_scores,
                         const struct thunk *thunk) {
    static const enum role lacked[] = {
        [ACCESS_LHS] = ROLE_N, [ACCESS_RHS] = ROLE_M, [ACCESS_RESULT] = ROLE_K};
    if (thunk->kind != THUNK_CONTRACTION || !may_be_attention(planner, thunk))
        return ROLE_OUTER;

    for (int matrix = ACCESS_RESULT; matrix >= ACCESS_LHS; matrix--) {
        int64_t head = nest_size(&thunk->nest, lacked[matrix]);
        if (holds_scores[thunk_access(thunk, matrix)->buffer] && head > 1 &&
            head <= LARGEST_FUSED_HEAD)
            return lacked[matrix];
    }
    return ROLE_OUTER;
}
