/* The pass `attention`: fuses Q·Kᵀ, a softmax and P·V into flash attention. The kernel takes the
 * keys a tile at a time with an online softmax, which rescales the accumulators whenever the row
 * maximum grows, so the scores never reach memory. */
#include "thunks/fusion/attention.h"

#include "thunks/fusion/softmax.h"

struct attention {
    const struct planner *planner;
    const struct buffer_uses *uses;
    struct arena *arena;

    /* The positions of Q·Kᵀ, the softmax and P·V in the root. */
    int positions[3];
    struct thunk *logits; /* the softmax's expression, cut down to what computes its input */
    struct softmax_stores stores;
    struct softmax softmax;
};

static struct thunk *thunk_at(const struct attention *attention, int index) {
    return attention->planner->plan->root.members.items[attention->positions[index]];
}

/* The softmax moves to the position of P·V, so no thunk before that may read the row maximum or the
 * row sum. */
static bool can_sink(const struct attention *attention) {
    FOR_EACH(const struct access *, store, attention->logits->nest.accesses) {
        if (!store->writes)
            continue;

        const struct buffer_uses *uses = &attention->uses[store->buffer];
        if (uses->readers.count > 0 && uses->readers.items[0] < attention->positions[2])
            return false;
    }
    return writes_alone(attention->uses, attention->logits);
}

/* Returns Q·Kᵀ with the logits (scale, mask, bias) fused as its epilogue, or NULL. */
static struct thunk *make_scores(struct attention *attention) {
    const dotrt_plan *plan = attention->planner->plan;
    const bool keeps_none[MAX_ACCESSES] = {false};

    FOR_EACH_INDEXED(i, const struct access *, read, attention->logits->nest.accesses) {
        if (sole_writer(attention->uses, read) < 0 ||
            !is_read_only_within(plan, attention->uses, read->buffer, attention->positions[1],
                                 attention->positions[1]))
            continue;

        attention->positions[0] = attention->uses[read->buffer].first_writer;
        const struct thunk *product = thunk_at(attention, 0);
        if (product && product_can_swap(product) &&
            expression_count(&product->expression, NODE_STORE) == 1)
            return product_with_epilogue(attention->arena, product, keeps_none, attention->logits,
                                         i);
    }
    return NULL;
}

/* True if P·V reads each row's statistic where the softmax has stored it. */
static bool reads_own_row(const struct thunk *scores, int buffer, const struct thunk *pv,
                          int read) {
    int store = nest_sole_access(&scores->nest, buffer);

    return store >= 0 &&
           sym_equal(thunk_access(scores, store)->offset, thunk_access(pv, read)->offset) &&
           access_same_order(&scores->nest, store, ROLE_BATCH, &pv->nest, read, ROLE_BATCH) &&
           access_same_order(&scores->nest, store, ROLE_M, &pv->nest, read, ROLE_M) &&
           !access_moves_along(&pv->nest, thunk_access(pv, read), ROLE_N);
}

/* A division after P·V becomes the softmax's own. Returns false if P·V still reads a statistic. */
static bool take_division(struct attention *attention, struct thunk *scores, struct thunk *pv) {
    bool multiplies = attention->stores.reciprocal >= 0;
    int buffer = multiplies ? attention->stores.reciprocal : attention->stores.sum;
    int read = buffer < 0 || attention->softmax.divides
                   ? -1
                   : take_late_division(attention->arena, pv, buffer,
                                        multiplies ? OP_MULTIPLY : OP_DIVIDE);

    if (read >= 0) {
        int position = attention->positions[2];
        if (!reads_own_row(scores, buffer, pv, read))
            return false;
        if (is_read_only_within(attention->planner->plan, attention->uses, buffer, position,
                                position))
            drop_store(&scores->expression.nodes.items[find_store(scores, buffer)]);

        attention->softmax.divides = true;
        expression_order(attention->arena, &scores->expression, &scores->nest);
        expression_order(attention->arena, &pv->expression, &pv->nest);
    }

    FOR_EACH(const struct access *, access, pv->nest.accesses) {
        if (access->buffer >= 0 && find_store(scores, access->buffer) >= 0)
            return false;
    }
    return true;
}

static void try_to_fuse(struct attention *attention) {
    dotrt_plan *plan = attention->planner->plan;
    int weights = attention->stores.weights;
    const struct buffer_uses *uses = &attention->uses[weights];
    if (plan_buffer(plan, weights)->kind != BUFFER_TEMPORARY || uses->readers.count != 1)
        return;

    attention->positions[2] = uses->readers.items[0];
    bool can_fuse = product_can_swap(thunk_at(attention, 2)) && can_sink(attention);
    struct thunk *scores = can_fuse ? make_scores(attention) : NULL;
    if (!scores)
        return;

    struct nest rows = nest_copy(attention->arena, &attention->logits->nest);
    struct keyed_access softmax = {&rows, nest_sole_access(&rows, weights), ROLE_ROW};
    nest_sort(&rows, ROLE_ROW, softmax.access);
    int store = orient_scores(attention->arena, scores, softmax);

    struct thunk *pv = thunk_clone(attention->arena, thunk_at(attention, 2));
    struct keyed_access reader = {&pv->nest, orient_pv(attention->arena, pv, weights), ROLE_K};
    if (store < 0 || reader.access < 0 || !pass_on_chip(scores, store, reader) ||
        !take_division(attention, scores, pv))
        return;

    struct thunk *originals[] = {thunk_at(attention, 0), thunk_at(attention, 1),
                                 thunk_at(attention, 2)};
    struct thunk *whole = make_attention(attention->arena, (struct thunk *[]){scores, pv}, 2);
    whole->softmax = attention->softmax;

    if (estimate_fusion(attention->planner, whole, originals, 3)) {
        for (int i = 0; i < 3; i++)
            plan->root.members.items[attention->positions[i]] = i == 2 ? whole : NULL;
    }
}

dotrt_error *fuse_attention(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    if (!planner->generates)
        return NULL;

    const struct buffer_uses *uses = find_buffer_uses(planner);
    for (int position = 0; position < plan->root.members.count; position++) {
        const struct thunk *thunk = plan->root.members.items[position];
        struct attention attention = {planner, uses, &plan->arena, .positions[1] = position};
        if (thunk->kind != THUNK_EXPRESSION ||
            expression_count(&thunk->expression, NODE_REDUCE) == 0)
            continue;

        attention.logits = finished_copy(&plan->arena, thunk);
        if (cut_softmax(&plan->arena, attention.logits, &attention.softmax, &attention.stores))
            try_to_fuse(&attention);
    }

    compact_root(plan);
    return NULL;
}
