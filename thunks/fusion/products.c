/* The pass `products`: turns each contraction that a generated kernel can run into a product, and
 * fuses the elementwise thunks around it as prologues and epilogues. Work moves later, to the
 * thunk that reads it, or else to a place where all of its inputs are ready, so no cycle can form.
 */
#include "thunks/fusion/kernels.h"

struct gemm_fusion {
    const struct planner *planner;
    struct arena *arena;
    struct buffer_uses *uses; /* writers are kept up to date; a reader may have moved later */
    struct thunk **thunks;
};

static void place(struct gemm_fusion *fusion, struct thunk *thunk, int position) {
    fusion->thunks[position] = thunk;

    FOR_EACH(const struct access *, access, thunk->nest.accesses) {
        if (access->writes && fusion->uses[access->buffer].writer_count == 1)
            fusion->uses[access->buffer].first_writer = position;
    }
}

/* ---- Prologues ------------------------------------------------------------------------------- */

static bool can_be_prologue(const struct gemm_fusion *fusion, const struct thunk *product,
                            int access) {
    const struct access *read = thunk_access(product, access);
    int writer = sole_writer(fusion->uses, read);
    if (writer < 0 || !thunk_is_elementwise(fusion->thunks[writer]) ||
        expression_count(&fusion->thunks[writer]->expression, NODE_STORE) > 1)
        return false;

    /* A ragged kernel reads the group sizes straight from memory, so they can have no prologue. */
    if (product_is_ragged(product) && !product_multiplies(product, access, ACCESS_LHS) &&
        !product_multiplies(product, access, ACCESS_RHS))
        return false;

    enum buffer_kind kind = plan_buffer(fusion->planner->plan, read->buffer)->kind;
    return (kind == BUFFER_TEMPORARY || kind == BUFFER_PACKED) &&
           fusion->uses[read->buffer].readers.count == 1;
}

/* Returns the product with the prologue that writes this access, or NULL. */
static struct thunk *with_prologue(const struct gemm_fusion *fusion, struct thunk *product,
                                   int access, int *writer) {
    if (!can_be_prologue(fusion, product, access))
        return NULL;

    *writer = sole_writer(fusion->uses, thunk_access(product, access));
    struct thunk *originals[] = {fusion->thunks[*writer], product};
    struct thunk *joined = product_with_prologue(
        fusion->arena, product, access, finished_copy(fusion->planner->scratch, originals[0]));

    return joined && estimate_fusion(fusion->planner, joined, originals, 2) ? joined : NULL;
}

/* A kernel recomputes a prologue for every tile that loads the operand, so a prologue is fused only
 * if the estimate improves on `apart`. An epilogue is always fused. The fp8 tensor cores need the
 * prologues of both operands, so a second prologue may pay for the first. */
static bool take_prologue(struct gemm_fusion *fusion, int position, struct thunk *product,
                          double apart, bool may_take_two) {
    for (int i = 0, writer; i < product->nest.accesses.count; i++) {
        struct thunk *joined = with_prologue(fusion, product, i, &writer);
        if (!joined)
            continue;

        double all_apart = apart + best_seconds(fusion->planner, fusion->thunks[writer]);
        bool pays =
            joined->seconds < all_apart || (keeps_weights_narrow(fusion->planner, joined) &&
                                            !keeps_weights_narrow(fusion->planner, product));
        if (pays)
            place(fusion, joined, position);
        if (pays || (may_take_two && take_prologue(fusion, position, joined, all_apart, false))) {
            fusion->thunks[writer] = NULL;
            return true;
        }
    }
    return false;
}

static void make_product(struct gemm_fusion *fusion, int position) {
    struct thunk *product = product_from(fusion->arena, fusion->thunks[position]);
    if (!product || !estimate_fusion(fusion->planner, product, &fusion->thunks[position], 1))
        return;

    place(fusion, product, position);
    while (take_prologue(fusion, position, product, product->seconds,
                         product_dots(product).allows_fp8))
        product = fusion->thunks[position];
}

/* ---- Epilogues ------------------------------------------------------------------------------- */

/* Returns the position of the product that writes what this access reads, provided that no thunk
 * before `reader` needs the product. Otherwise returns -1. */
static int movable_writer(const struct gemm_fusion *fusion, int reader, const struct access *read) {
    int writer = sole_writer(fusion->uses, read);
    const struct thunk *product = writer >= 0 ? fusion->thunks[writer] : NULL;
    bool can_move = product && product->kind == THUNK_PRODUCT &&
                    latest_position(fusion->uses, product) >= reader;
    return can_move ? writer : -1;
}

/* `writers` holds the position of the thunk that `product` replaces, or of the two. */
static bool take_epilogue(struct gemm_fusion *fusion, int position, const struct thunk *expression,
                          int access, const struct thunk *product, const int *writers, int count) {
    struct thunk *originals[] = {fusion->thunks[writers[0]], fusion->thunks[writers[count - 1]],
                                 NULL};
    bool keeps[MAX_ACCESSES] = {false};
    if (!product)
        return false;

    FOR_EACH_INDEXED(i, const struct access *, store, product->nest.accesses) {
        keeps[i] = store->writes && !is_read_only_within(fusion->planner->plan, fusion->uses,
                                                         store->buffer, position, position);
    }

    struct thunk *joined = product_with_epilogue(fusion->arena, product, keeps, expression, access);
    originals[count] = fusion->thunks[position];
    if (!joined || product_dots(joined).count == 0 ||
        !estimate_fusion(fusion->planner, joined, originals, count + 1))
        return false;

    for (int i = 0; i < count; i++)
        fusion->thunks[writers[i]] = NULL;
    place(fusion, joined, position);
    return true;
}

/* Two accesses may read two products, or the two halves of one. Either way they can become a gated
 * GEMM. */
static bool take_gate(struct gemm_fusion *fusion, int position, const struct thunk *expression,
                      const int *writers, int first, int second) {
    const struct thunk *a = fusion->thunks[writers[first]], *b = fusion->thunks[writers[second]];
    int both[] = {writers[first], writers[second]};
    if (a != b)
        return take_epilogue(fusion, position, expression, first, product_pair(fusion->arena, a, b),
                             both, 2);

    const struct access *left = thunk_access(expression, first),
                        *right = thunk_access(expression, second);
    if (left->buffer != right->buffer || expression_count(&a->expression, NODE_STORE) > 1 ||
        !is_read_only_within(fusion->planner->plan, fusion->uses, left->buffer, position, position))
        return false;

    return take_epilogue(fusion, position, expression,
                         left->offset.value < right->offset.value ? first : second,
                         product_pair_halves(fusion->arena, a), both, 1);
}

/* True if the elementwise thunk at `position` can move up to the product at `writer`, and is the
 * only reader of the product's `buffer`, apart from an epilogue that the product already has. */
static bool can_hoist(const struct gemm_fusion *fusion, int position, int writer, int buffer) {
    const struct thunk *expression = fusion->thunks[position];
    const struct buffer_uses *uses = &fusion->uses[buffer];

    for (int i = 0; i < uses->readers.count; i++) {
        if (uses->readers.items[i] != writer && uses->readers.items[i] != position)
            return false;
    }

    FOR_EACH(const struct access *, read, expression->nest.accesses) {
        const struct buffer_uses *own = read->buffer >= 0 ? &fusion->uses[read->buffer] : NULL;
        if (own && !read->writes && own->writer_count > 0 &&
            (own->writer_count > 1 || own->first_writer > writer))
            return false;
    }
    return buffer_can_vanish(plan_buffer(fusion->planner->plan, buffer)) &&
           writes_alone(fusion->uses, expression);
}

/* A product cannot move past the readers of its epilogue, so a second epilogue moves up to it. The
 * gradients of both halves of a gated activation then come from one kernel. */
static bool hoist_epilogue(struct gemm_fusion *fusion, int position, const struct thunk *expression,
                           int access) {
    int buffer = thunk_access(expression, access)->buffer;
    int writer = sole_writer(fusion->uses, thunk_access(expression, access));
    struct thunk *product = writer >= 0 ? fusion->thunks[writer] : NULL;
    bool keeps[MAX_ACCESSES];
    if (!product || product->kind != THUNK_PRODUCT || !can_hoist(fusion, position, writer, buffer))
        return false;

    FOR_EACH_INDEXED(i, const struct access *, store, product->nest.accesses) {
        keeps[i] = store->writes && store->buffer != buffer;
    }

    struct thunk *originals[] = {product, fusion->thunks[position]};
    struct thunk *joined = product_with_epilogue(fusion->arena, product, keeps, expression, access);
    if (!joined || !estimate_fusion(fusion->planner, joined, originals, 2))
        return false;

    fusion->thunks[position] = NULL;
    place(fusion, joined, writer);
    return true;
}

static void find_product(struct gemm_fusion *fusion, int position) {
    const struct thunk *expression =
        finished_copy(fusion->planner->scratch, fusion->thunks[position]);
    int writers[MAX_ACCESSES], count = expression->nest.accesses.count;

    for (int i = 0; i < count; i++)
        writers[i] = movable_writer(fusion, position, thunk_access(expression, i));

    for (int i = 0; i < count; i++) {
        for (int j = i + 1; writers[i] >= 0 && j < count; j++) {
            if (writers[j] >= 0 && take_gate(fusion, position, expression, writers, i, j))
                return;
        }
    }

    for (int i = 0; i < count; i++) {
        if (writers[i] >= 0 && take_epilogue(fusion, position, expression, i,
                                             fusion->thunks[writers[i]], &writers[i], 1))
            return;
    }

    for (int i = 0; i < count; i++) {
        if (writers[i] < 0 && hoist_epilogue(fusion, position, expression, i))
            return;
    }
}

dotrt_error *make_products(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    if (!planner->generates)
        return NULL;

    struct gemm_fusion fusion = {planner, &plan->arena, find_buffer_uses(planner),
                                 plan->root.members.items};
    for (int position = 0; position < plan->root.members.count; position++) {
        if (fusion.thunks[position]->kind == THUNK_CONTRACTION ||
            fusion.thunks[position]->kind == THUNK_RAGGED)
            make_product(&fusion, position);
        else if (thunk_is_elementwise(fusion.thunks[position]))
            find_product(&fusion, position);
    }

    compact_root(plan);
    return NULL;
}
