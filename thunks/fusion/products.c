/* Products, and the expressions around them. Work only ever moves later, to the thunk that reads
 * it, so no cycle can form. */
#include "thunks/fusion/kernels.h"

struct pass {
    const struct planner *planner;
    struct arena *arena;
    struct buffer_uses *uses; /* the writers are kept up to date; a reader may have moved later */
    struct thunk **thunks;
};

static bool is_map(const struct thunk *thunk) {
    return thunk && thunk->kind == THUNK_EXPRESSION && !nest_has_row(&thunk->nest) &&
           expression_count(&thunk->expression, NODE_REDUCE) == 0;
}

static void place(struct pass *pass, struct thunk *thunk, int position) {
    pass->thunks[position] = thunk;

    for (int i = 0; i < thunk->nest.accesses.count; i++) {
        const struct access *access = thunk_access(thunk, i);
        if (access->writes && pass->uses[access->buffer].writer_count == 1)
            pass->uses[access->buffer].first_writer = position;
    }
}

/* ---- Prologues ------------------------------------------------------------------------------- */

static bool can_be_prologue(const struct pass *pass, const struct thunk *product, int access) {
    const struct access *read = thunk_access(product, access);
    int writer = sole_writer(pass->uses, read);
    if (writer < 0 || !is_map(pass->thunks[writer]) ||
        expression_count(&pass->thunks[writer]->expression, NODE_STORE) > 1)
        return false;

    /* The group sizes are read as they are. */
    if (product_is_ragged(product) && !product_multiplies(product, access, ACCESS_LHS) &&
        !product_multiplies(product, access, ACCESS_RHS))
        return false;

    enum buffer_kind kind = plan_buffer(pass->planner->plan, read->buffer)->kind;
    return (kind == BUFFER_TEMPORARY || kind == BUFFER_PACKED) &&
           pass->uses[read->buffer].readers.count == 1;
}

/* A kernel repeats a prologue for each tile that needs it, so this one asks the estimate. */
static bool take_prologue(struct pass *pass, int position, int access) {
    struct thunk *product = pass->thunks[position];
    int writer = sole_writer(pass->uses, thunk_access(product, access));
    struct thunk *parts[] = {pass->thunks[writer], product};
    struct thunk *joined = product_with_prologue(pass->arena, product, access,
                                                 finished_copy(pass->planner->scratch, parts[0]));

    if (!joined || !weigh_fusion(pass->planner, joined, parts, 2) ||
        joined->seconds >= product->seconds + best_seconds(pass->planner, parts[0]))
        return false;

    pass->thunks[writer] = NULL;
    place(pass, joined, position);
    return true;
}

static void make_product(struct pass *pass, int position) {
    struct thunk *product = product_from(pass->arena, pass->thunks[position]);
    if (!product || !weigh_fusion(pass->planner, product, &pass->thunks[position], 1))
        return;

    place(pass, product, position);
    for (int i = 0; i < pass->thunks[position]->nest.accesses.count; i++) {
        if (can_be_prologue(pass, pass->thunks[position], i) && take_prologue(pass, position, i))
            i = -1;
    }
}

/* ---- Epilogues ------------------------------------------------------------------------------- */

/* The position of the product that writes what this access reads, if nothing needs that product
 * before the reader does; or -1. */
static int movable_writer(const struct pass *pass, int reader, const struct access *read) {
    int writer = sole_writer(pass->uses, read);
    const struct thunk *product = writer >= 0 ? pass->thunks[writer] : NULL;
    if (!product || product->kind != THUNK_PRODUCT || !is_sole_writer(pass->uses, product))
        return -1;

    for (int i = 0; i < product->nest.accesses.count; i++) {
        const struct access *store = thunk_access(product, i);
        if (store->writes && pass->uses[store->buffer].readers.count > 0 &&
            pass->uses[store->buffer].readers.items[0] < reader)
            return -1;
    }
    return writer;
}

/* `writers` are the positions of one product, or of a pair. */
static bool take_epilogue(struct pass *pass, int position, const struct thunk *expression,
                          int access, const int *writers, int count) {
    struct thunk *parts[] = {pass->thunks[writers[0]], pass->thunks[writers[count - 1]], NULL};
    struct thunk *product = count > 1 ? product_pair(pass->arena, parts[0], parts[1]) : parts[0];
    bool keeps[MAX_ACCESSES] = {false};
    if (!product)
        return false;

    for (int i = 0; i < product->nest.accesses.count; i++) {
        const struct access *store = thunk_access(product, i);
        keeps[i] = store->writes && !is_read_only_within(pass->planner->plan, pass->uses,
                                                         store->buffer, position, position);
    }

    struct thunk *joined = product_with_epilogue(pass->arena, product, keeps, expression, access);
    parts[count] = pass->thunks[position];
    if (!joined || product_dots(joined).count == 0 ||
        !weigh_fusion(pass->planner, joined, parts, count + 1))
        return false;

    for (int i = 0; i < count; i++)
        pass->thunks[writers[i]] = NULL;
    place(pass, joined, position);
    return true;
}

static void find_product(struct pass *pass, int position) {
    const struct thunk *expression = finished_copy(pass->planner->scratch, pass->thunks[position]);
    int writers[MAX_ACCESSES], count = expression->nest.accesses.count;

    for (int i = 0; i < count; i++)
        writers[i] = movable_writer(pass, position, thunk_access(expression, i));

    for (int i = 0; i < count; i++) {
        for (int j = i + 1; writers[i] >= 0 && j < count; j++) {
            if (writers[j] >= 0 && writers[j] != writers[i] &&
                take_epilogue(pass, position, expression, i, (int[]){writers[i], writers[j]}, 2))
                return;
        }
    }

    for (int i = 0; i < count; i++) {
        if (writers[i] >= 0 && take_epilogue(pass, position, expression, i, &writers[i], 1))
            return;
    }
}

/* A kernel is written for its sizes, so a program with named dimensions has no products. */
dotrt_error *make_products(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    if (!planner->generates || plan->is_dynamic)
        return NULL;

    struct pass pass = {planner, &plan->arena, find_buffer_uses(planner), plan->root.members.items};
    for (int position = 0; position < plan->root.members.count; position++) {
        if (pass.thunks[position]->kind == THUNK_CONTRACTION ||
            pass.thunks[position]->kind == THUNK_RAGGED)
            make_product(&pass, position);
        else if (is_map(pass.thunks[position]))
            find_product(&pass, position);
    }

    compact_root(plan);
    return NULL;
}
