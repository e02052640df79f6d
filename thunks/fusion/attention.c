/* The pass `attention`: fuses Q·Kᵀ, a softmax and P·V into flash attention. The kernel takes the
 * keys a tile at a time with an online softmax, which rescales the accumulators whenever the row
 * maximum grows, so the scores never reach memory. */
#include "thunks/fusion/attention.h"

#include <math.h>

#include "thunks/fusion/softmax.h"

enum part {
    PART_SCORES,
    PART_SOFTMAX,
    PART_ROUNDING, /* of the weights */
    PART_PV,
    PART_COUNT,
};

struct attention {
    const struct planner *planner;
    const struct buffer_uses *uses;
    struct arena *arena;

    int positions[PART_COUNT]; /* in the root; -1 for a rounding that is no thunk of its own */
    struct thunk *logits;      /* the softmax's expression, cut down to what computes its input */
    struct softmax_stores stores;
    struct softmax softmax;
};

static struct thunk *thunk_at(const struct attention *attention, enum part part) {
    return attention->planner->plan->root.members.items[attention->positions[part]];
}

/* The softmax moves to the position of P·V, so no thunk before that may read the row maximum or the
 * row sum. */
static bool can_sink(const struct attention *attention) {
    FOR_EACH(const struct access *, store, attention->logits->nest.accesses) {
        if (!store->writes || store->buffer == attention->stores.weights)
            continue;

        const struct buffer_uses *uses = &attention->uses[store->buffer];
        if (uses->readers.count > 0 && uses->readers.items[0] < attention->positions[PART_PV])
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
            !is_read_only_within(plan, attention->uses, read->buffer,
                                 attention->positions[PART_SOFTMAX],
                                 attention->positions[PART_SOFTMAX]))
            continue;

        attention->positions[PART_SCORES] = attention->uses[read->buffer].first_writer;
        const struct thunk *product = thunk_at(attention, PART_SCORES);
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
    float least = 0;
    int unread = -1;
    int read = attention->softmax.divides
                   ? -1
                   : take_late_division(attention->arena, pv, &attention->stores, &least);

    if (read >= 0) {
        int position = attention->positions[PART_PV], buffer = thunk_access(pv, read)->buffer;
        bool is_private = is_read_only_within(attention->planner->plan, attention->uses, buffer,
                                              position, position);

        /* The kernel has one sum, so a new floor would also change a sum that is stored. */
        if (!reads_own_row(scores, buffer, pv, read) ||
            (least > attention->softmax.least_sum &&
             (!is_private || attention->stores.reciprocal >= 0)))
            return false;

        unread = is_private ? buffer : -1;
        attention->softmax.least_sum = fmaxf(attention->softmax.least_sum, least);
        attention->softmax.divides = true;
        expression_order(attention->arena, &pv->expression, &pv->nest);
    }

    FOR_EACH(const struct access *, access, pv->nest.accesses) {
        if (access->buffer >= 0 && find_store(scores, access->buffer) >= 0)
            return false;
    }

    if (unread >= 0) {
        drop_store(&scores->expression.nodes.items[find_store(scores, unread)]);
        expression_order(attention->arena, &scores->expression, &scores->nest);
    }
    return true;
}

/* Returns the position of the one thunk that reads a temporary, or -1. */
static int sole_reader(const struct attention *attention, int buffer) {
    const struct buffer_uses *uses = &attention->uses[buffer];
    bool is_temporary = plan_buffer(attention->planner->plan, buffer)->kind == BUFFER_TEMPORARY;
    return is_temporary && uses->readers.count == 1 ? uses->readers.items[0] : -1;
}

/* Returns a copy of P·V, or NULL. An elementwise thunk in front of it becomes its prologue. */
static struct thunk *find_pv(struct attention *attention) {
    int *positions = attention->positions;
    positions[PART_ROUNDING] = -1;
    positions[PART_PV] = sole_reader(attention, attention->stores.weights);

    const struct thunk *reader = positions[PART_PV] >= 0 ? thunk_at(attention, PART_PV) : NULL;
    if (!reader || !thunk_is_elementwise(reader))
        return reader && product_can_swap(reader) ? thunk_clone(attention->arena, reader) : NULL;

    const struct thunk *rounding = finished_copy(attention->arena, reader);
    const struct node *store =
        &rounding->expression.nodes.items[rounding->expression.nodes.count - 1];
    int rounded = thunk_access(rounding, store->access)->buffer;
    if (expression_count(&rounding->expression, NODE_STORE) != 1 ||
        !writes_alone(attention->uses, rounding))
        return NULL;

    positions[PART_ROUNDING] = positions[PART_PV];
    positions[PART_PV] = sole_reader(attention, rounded);
    const struct thunk *pv = positions[PART_PV] >= 0 ? thunk_at(attention, PART_PV) : NULL;
    int access = pv && product_can_swap(pv) ? nest_sole_access(&pv->nest, rounded) : -1;

    return access >= 0 ? product_with_prologue(attention->arena, pv, access, rounding) : NULL;
}

static void replace_parts(const struct attention *attention, struct thunk *whole) {
    struct thunk **thunks = attention->planner->plan->root.members.items, *originals[PART_COUNT];
    int count = 0;

    for (enum part part = 0; part < PART_COUNT; part++) {
        if (attention->positions[part] >= 0)
            originals[count++] = thunk_at(attention, part);
    }
    if (!estimate_fusion(attention->planner, whole, originals, count))
        return;

    for (enum part part = 0; part < PART_COUNT; part++) {
        if (attention->positions[part] >= 0)
            thunks[attention->positions[part]] = part == PART_PV ? whole : NULL;
    }
}

static void try_to_fuse(struct attention *attention) {
    int weights = attention->stores.weights;
    struct thunk *pv = find_pv(attention);
    struct thunk *scores = pv && can_sink(attention) ? make_scores(attention) : NULL;
    if (!scores)
        return;

    struct nest rows = nest_copy(attention->arena, &attention->logits->nest);
    struct keyed_access softmax = {&rows, nest_sole_access(&rows, weights), ROLE_ROW};
    nest_sort(&rows, ROLE_ROW, softmax.access);
    int store = orient_scores(attention->arena, scores, softmax);

    struct keyed_access reader = {&pv->nest, orient_pv(attention->arena, pv, weights), ROLE_K};
    if (store < 0 || reader.access < 0 || !pass_on_chip(scores, store, reader) ||
        !take_division(attention, scores, pv))
        return;

    struct thunk *whole = make_attention(attention->arena, (struct thunk *[]){scores, pv}, 2);
    whole->softmax = attention->softmax;
    replace_parts(attention, whole);
}

dotrt_error *fuse_attention(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    if (!planner->generates)
        return NULL;

    const struct buffer_uses *uses = find_buffer_uses(planner);
    for (int position = 0; position < plan->root.members.count; position++) {
        const struct thunk *thunk = plan->root.members.items[position];
        struct attention attention = {planner, uses, &plan->arena,
                                      .positions[PART_SOFTMAX] = position};
        if (!thunk || thunk->kind != THUNK_EXPRESSION ||
            expression_count(&thunk->expression, NODE_REDUCE) == 0)
            continue;

        attention.logits = finished_copy(&plan->arena, thunk);
        if (cut_softmax(&plan->arena, attention.logits, &attention.softmax, &attention.stores))
            try_to_fuse(&attention);
    }

    compact_root(plan);
    return NULL;
}
