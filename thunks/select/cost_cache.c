/* Caches estimates by the digest of a leaf. Models repeat their layers, and a pass's candidates
 * repeat each other, so most estimates are asked for many times. */
#include "thunks/select/estimate.h"

#include <math.h>

#include "thunks/product.h"

static struct digest_text key_of(const dotrt_plan *plan, const struct thunk *leaf) {
    struct digest digest = {0};
    thunk_digest(&digest, leaf);
    if (leaf->kind == THUNK_PRODUCT)
        digest_number(&digest,
                      2 * product_dots(leaf).bf16_products + product_dots(leaf).allows_fp8);

    for (int i = 0; i < leaf->nest.accesses.count; i++) {
        const struct access *access = thunk_access(leaf, i);
        digest_number(&digest, sym_is_fixed(access->offset)
                                   ? access->offset.value % (2L * PORT_ALIGNMENT)
                                   : sym_alignment(PORT_ALIGNMENT, access->offset, 1));
        digest_number(&digest,
                      access->buffer >= 0 && plan_buffer(plan, access->buffer)->is_constant);
    }
    return digest_text(digest);
}

static struct estimate_memo estimate(const struct planner *planner, const struct thunk *leaf) {
    if (leaf->kind == THUNK_CONTRACTION)
        return (struct estimate_memo){estimate_peeled(planner, leaf)};

    const struct thunk *solved = try_solvers(planner, leaf);
    if (!solved)
        return (struct estimate_memo){INFINITY};

    struct estimate_memo memo = {solved->seconds, solved->solver};
    for (int i = 0; !memo.solver && i < solved->members.count; i++) {
        if (solved->members.items[i]->kind == leaf->kind || i + 1 == solved->members.count)
            memo.solver = solved->members.items[i]->solver;
    }
    return memo;
}

struct estimate_memo cached_estimate(const struct planner *planner, const struct thunk *leaf) {
    struct estimates *estimates = planner->estimates;

    /* The estimate depends on which buffers the members share, and a digest omits buffers. */
    if (thunk_has_members(leaf))
        return estimate(planner, leaf);

    struct digest_text key = key_of(planner->plan, leaf);
    int known = table_find(&estimates->keys, key.string);
    if (known >= 0 && known < estimates->memos.count)
        return estimates->memos.items[known];

    struct estimate_memo memo = estimate(planner, leaf);
    struct arena *arena = &planner->plan->arena;

    table_set(arena, &estimates->keys, arena_copy(arena, &key, 1, sizeof key),
              estimates->memos.count);
    APPEND(arena, &estimates->memos, memo);
    return memo;
}
