/* The pass `recompute`: rematerialises scores. A scores matrix is far larger than the two operands
 * that it is made from. If only other products read it, each of them can recompute it a tile at a
 * time, and it never reaches memory. This gives flash attention's backward pass, and attention
 * without a softmax. */
#include "thunks/fusion/attention.h"

#include <math.h>

#include "base/numbers.h"

enum {
    MAX_INVOLVED = 8
};

struct rematerialisation {
    const struct planner *planner;
    const struct buffer_uses *uses;
    struct arena *arena;
    struct thunk **thunks;
};

/* ---- One reader, with the products that compute its scores ----------------------------------- */

struct candidate {
    struct thunk *whole; /* NULL if there is none */
    int sources[2], source_count;
};

/* Returns the position of the product that writes what an access reads, if that product looks like
 * Q·Kᵀ, with k shorter than m and n. Otherwise returns -1. */
static int scoring_writer(const struct rematerialisation *remat, const struct access *read) {
    int writer = sole_writer(remat->uses, read);
    const struct thunk *product = writer >= 0 ? remat->thunks[writer] : NULL;
    if (!product || type_widened(read->type) != DOTRT_F32 || !product_can_swap(product))
        return -1;

    const struct nest *nest = &product->nest;
    int64_t depth = nest_size(nest, ROLE_K);
    return depth < nest_size(nest, ROLE_M) && depth < nest_size(nest, ROLE_N) ? writer : -1;
}

/* Returns a copy of the writer that passes its scores to the reader in registers, or NULL. */
static struct thunk *take_scores(const struct rematerialisation *remat, int writer,
                                 struct keyed_access reader) {
    int buffer = reader.nest->accesses.items[reader.access].buffer;
    struct thunk *scores = product_with_one_store(remat->arena, remat->thunks[writer], buffer);
    int store = product_can_swap(scores) ? orient_scores(remat->arena, scores, reader) : -1;

    return store >= 0 && pass_on_chip(scores, store, reader) ? scores : NULL;
}

/* Scores stay in registers between two members, so a node must round them as the store did. */
static void round_stored_values(struct expression *expression) {
    struct node *nodes = expression->nodes.items;

    for (int i = 0; i < expression->nodes.count; i++) {
        if (nodes[i].kind == NODE_STORE)
            nodes[nodes[i].operands[0]].rounds = true;
    }
    expression_mark_rounding(expression);
}

/* The epilogue of the scores may itself read scores, as dS reads P in the backward pass. Returns
 * the member that recomputes those, or NULL. */
static struct thunk *take_earlier_scores(const struct rematerialisation *remat,
                                         struct thunk *scores, struct candidate *candidate) {
    for (int i = 0; i < scores->nest.accesses.count; i++) {
        int writer = scoring_writer(remat, thunk_access(scores, i));
        if (writer < 0 || product_multiplies(scores, i, ACCESS_LHS) ||
            product_multiplies(scores, i, ACCESS_RHS))
            continue;

        struct keyed_access reader = {&scores->nest, i, ROLE_N};
        struct thunk *earlier = take_scores(remat, writer, reader);
        if (earlier) {
            round_stored_values(&earlier->expression);
            candidate->sources[candidate->source_count++] = writer;
            return earlier;
        }
    }
    return NULL;
}

static struct candidate make_candidate(const struct rematerialisation *remat,
                                       const struct thunk *product, const struct access *read) {
    struct candidate candidate = {.sources = {scoring_writer(remat, read)}, .source_count = 1};
    if (candidate.sources[0] < 0 || !product_can_swap(product))
        return candidate;

    struct thunk *pv = thunk_clone(remat->arena, product);
    struct keyed_access reader = {&pv->nest, orient_pv(remat->arena, pv, read->buffer), ROLE_K};
    struct thunk *scores =
        reader.access >= 0 ? take_scores(remat, candidate.sources[0], reader) : NULL;
    if (!scores)
        return candidate;

    struct thunk *members[] = {take_earlier_scores(remat, scores, &candidate), scores, pv};
    int count = candidate.source_count + 1;
    struct thunk *whole = make_attention(remat->arena, members + COUNT_OF(members) - count, count);

    whole->source = pv->source;
    whole->seconds = cached_estimate(remat->planner, whole).seconds;
    candidate.whole = isinf(whole->seconds) ? NULL : whole;
    return candidate;
}

/* ---- All the products that share scores ------------------------------------------------------ */

/* A rewrite that is applied whole or not at all. Each position gets an attention, or NULL. */
struct change {
    int positions[MAX_INVOLVED];
    struct thunk *replacements[MAX_INVOLVED];
    int count;
};

static int find_in(const struct change *change, int position) {
    for (int i = 0; i < change->count; i++) {
        if (change->positions[i] == position)
            return i;
    }
    return -1;
}

static bool add_to(struct change *change, int position, struct thunk *replacement) {
    if (change->count == MAX_INVOLVED)
        return false;

    change->positions[change->count] = position;
    change->replacements[change->count++] = replacement;
    return true;
}

static bool drop_product(const struct rematerialisation *remat, struct change *change,
                         int position);

/* Frees a reader from needing the buffer. The reader either becomes an attention, or computes
 * scores itself and is dropped too. */
static bool do_without(const struct rematerialisation *remat, struct change *change, int reader,
                       int buffer) {
    if (find_in(change, reader) >= 0)
        return true;

    const struct thunk *product = remat->thunks[reader];
    int access = product ? nest_sole_access(&product->nest, buffer) : -1;
    if (access < 0)
        return false;

    struct candidate candidate = make_candidate(remat, product, thunk_access(product, access));
    if (!candidate.whole)
        return drop_product(remat, change, reader);

    bool can = add_to(change, reader, candidate.whole);
    for (int i = 0; can && i < candidate.source_count; i++)
        can = drop_product(remat, change, candidate.sources[i]);
    return can;
}

/* Adds a product's removal to the change. Returns false if some reader cannot recompute it. */
static bool drop_product(const struct rematerialisation *remat, struct change *change,
                         int position) {
    const struct thunk *product = remat->thunks[position];
    int known = find_in(change, position);
    if (known >= 0)
        return !change->replacements[known];
    if (product->kind != THUNK_PRODUCT || !writes_alone(remat->uses, product) ||
        !add_to(change, position, NULL))
        return false;

    FOR_EACH(const struct access *, store, product->nest.accesses) {
        if (!store->writes)
            continue;
        if (!buffer_can_vanish(plan_buffer(remat->planner->plan, store->buffer)))
            return false;

        const struct buffer_uses *uses = &remat->uses[store->buffer];
        for (int j = 0; j < uses->readers.count; j++) {
            if (!do_without(remat, change, uses->readers.items[j], store->buffer))
                return false;
        }
    }
    return true;
}

/* True if a new attention still reads what a dropped product wrote. That can happen because an
 * attention recomputes at most two products. */
static bool misses_something(const struct rematerialisation *remat, const struct change *change) {
    for (int i = 0; i < change->count; i++) {
        const struct thunk *whole = change->replacements[i];

        for (int j = 0; whole && j < whole->nest.accesses.count; j++) {
            const struct buffer_uses *uses = &remat->uses[thunk_access(whole, j)->buffer];
            int writer = uses->writer_count > 0 ? find_in(change, uses->first_writer) : -1;

            if (writer >= 0 && !change->replacements[writer])
                return true;
        }
    }
    return false;
}

/* Scores with no batch and one reader are left to `chains`, which may do better. */
static bool is_worth_trying(const struct rematerialisation *remat, const struct thunk *product) {
    FOR_EACH(const struct access *, store, product->nest.accesses) {
        if (store->writes && remat->uses[store->buffer].readers.count > 1)
            return true;
    }
    return nest_size(&product->nest, ROLE_BATCH) > 1;
}

static bool pays(const struct rematerialisation *remat, const struct change *change) {
    const struct planner *planner = remat->planner;
    double gain = 0;

    for (int i = 0; i < change->count; i++) {
        const struct thunk *whole = change->replacements[i];
        if (whole && planner->forced)
            return is_forced_solver(planner, cached_estimate(planner, whole).solver);

        gain += best_seconds(planner, remat->thunks[change->positions[i]]);
        gain -= whole ? whole->seconds : 0;
    }
    return gain > 0;
}

/* The uses become stale, but only by naming readers that are gone, which do_without refuses. */
static void apply(const struct rematerialisation *remat, const struct change *change) {
    for (int i = 0; i < change->count; i++) {
        remat->thunks[change->positions[i]] = change->replacements[i];
        remat->planner->plan->statistics.counts[STAT_RECOMPUTED] += change->replacements[i] != NULL;
    }
}

dotrt_error *recompute_scores(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    if (!planner->generates)
        return NULL;

    struct rematerialisation remat = {planner, find_buffer_uses(planner), &plan->arena,
                                      plan->root.members.items};
    for (int position = 0; position < plan->root.members.count; position++) {
        const struct thunk *thunk = remat.thunks[position];
        struct change change = {0};

        if (thunk && thunk->kind == THUNK_PRODUCT && is_worth_trying(&remat, thunk) &&
            drop_product(&remat, &change, position) && !misses_something(&remat, &change) &&
            pays(&remat, &change))
            apply(&remat, &change);
    }

    compact_root(plan);
    return NULL;
}
