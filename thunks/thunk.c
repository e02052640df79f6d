/* Builds, compares, digests and measures thunks. */
#include "thunks/thunk.h"

#include <string.h>

#include "base/numbers.h"

struct thunk *thunk_new(struct arena *arena, enum thunk_kind kind, const char *source) {
    struct thunk *thunk = NEW(arena, struct thunk);
    thunk->kind = kind;
    thunk->source = source;
    return thunk;
}

struct thunk *thunk_clone(struct arena *arena, const struct thunk *thunk) {
    struct thunk *clone = arena_copy(arena, thunk, 1, sizeof *thunk);
    clone->nest = nest_copy(arena, &thunk->nest);
    clone->fused.capacity = clone->fused.count;
    return clone;
}

struct thunk *thunk_cut(struct arena *arena, const struct thunk *thunk, int axis, symint start,
                        symint extent) {
    struct thunk *cut = thunk_clone(arena, thunk);
    nest_cut(&cut->nest, axis, start, extent);
    return cut;
}

/* Starts an expression whose first access is its store, and whose axes are all outer axes. */
static struct thunk *begin_store(struct arena *arena, const struct thunk *owner,
                                 const struct nest *axes, struct access to) {
    struct thunk *thunk = thunk_new(arena, THUNK_EXPRESSION, owner->source);
    thunk->nest.rank = axes->rank;
    memcpy(thunk->nest.extents, axes->extents, sizeof axes->extents);

    to.writes = true;
    APPEND(arena, &thunk->nest.accesses, to);
    return thunk;
}

static struct thunk *end_store(struct arena *arena, struct thunk *thunk, int value) {
    for (int axis = thunk->nest.rank - 1; axis >= 0; axis--) {
        if (sym_is(thunk_access(thunk, 0)->strides[axis], 0) ||
            sym_is(thunk->nest.extents[axis], 1))
            nest_remove_axis(&thunk->nest, axis);
    }

    expression_store(arena, &thunk->expression, 0, value);
    expression_finish(arena, &thunk->expression, &thunk->nest);
    return thunk;
}

struct thunk *thunk_copy(struct arena *arena, const struct thunk *owner, const struct nest *axes,
                         struct access from, struct access to, bool conjugate) {
    struct thunk *thunk = begin_store(arena, owner, axes, to);
    struct expression *expression = &thunk->expression;

    from.writes = false;
    APPEND(arena, &thunk->nest.accesses, from);
    int value = expression_load(arena, expression, 1, from.type);

    /* An integer sum that a floating-point GEMM computed must wrap around, as integer arithmetic
     * does. A direct convert would saturate, so the value passes through s64. */
    if (!type_is_exact(from.type) && type_is_exact(to.type))
        value = expression_unary(arena, expression, OP_CONVERT, DOTRT_S64, value);
    if (from.type != to.type)
        value = expression_unary(arena, expression, OP_CONVERT, to.type, value);
    if (conjugate)
        value = expression_unary(arena, expression, OP_CONJ, to.type, value);

    return end_store(arena, thunk, value);
}

struct thunk *thunk_zero(struct arena *arena, const struct thunk *owner, const struct nest *axes,
                         struct access to) {
    struct thunk *thunk = begin_store(arena, owner, axes, to);
    int zero = expression_constant(arena, &thunk->expression, to.type, (struct scalar){0});
    return end_store(arena, thunk, zero);
}

void thunk_take_names(struct arena *arena, struct thunk *thunk, const struct thunk *other) {
    APPEND(arena, &thunk->fused, other->source);
    for (int i = 0; i < other->fused.count; i++)
        APPEND(arena, &thunk->fused, other->fused.items[i]);
}

bool thunk_is_fixed(const struct thunk *thunk) {
    bool is_fixed = true;

    for (int i = 0; i < thunk_member_count(thunk); i++)
        is_fixed &= nest_is_fixed(&thunk_member(thunk, i)->nest);
    for (int i = 0; thunk_is_call(thunk) && i < thunk->nest.accesses.count; i++) {
        for (int d = 0; d < thunk->call.shapes[i].rank; d++)
            is_fixed &= sym_is_fixed(thunk->call.shapes[i].dims[d]);
    }
    return is_fixed;
}

const struct thunk *thunk_at_sizes(const struct thunk *leaf, const int64_t *sizes,
                                   struct fixed_thunk *storage) {
    struct thunk *fixed = &storage->thunk;
    *fixed = *leaf;
    fixed->nest = nest_at(&leaf->nest, sizes, storage->accesses);

    if (leaf->kind == THUNK_GEMM)
        gemm_describe(&fixed->nest, &fixed->gemm);
    return fixed;
}

int scatter_group_count(const struct thunk *thunk) {
    int count = 0;
    for (int axis = 0; axis < thunk->nest.rank; axis++)
        count += thunk->nest.roles[axis] == ROLE_GROUP;
    return count;
}

bool scatter_shares_indices(const struct thunk *thunk, int axis) {
    for (int i = SCATTER_FIRST_INDEX; i < scatter_order(thunk); i++) {
        if (thunk_access(thunk, i)->strides[axis].value != 0)
            return false;
    }
    return true;
}

bool scatter_shares_search(const struct thunk *thunk) {
    enum {
        WARP_VECTOR_BYTES = 512
    };
    const struct nest *nest = &thunk->nest;
    symint elements = nest_extent(nest, ROLE_OUTER);

    for (int axis = 0; axis < nest->rank; axis++) {
        if (nest->roles[axis] == ROLE_OUTER && !scatter_shares_indices(thunk, axis))
            return false;
    }
    return thunk->combiner.op == OP_COPY && sym_is_fixed(elements) &&
           elements.value * type_bytes(thunk_access(thunk, SCATTER_FROM)->type) %
                   WARP_VECTOR_BYTES ==
               0;
}

bool thunk_has_epilogue(const struct thunk *thunk) {
    const struct epilogue *epilogue = &thunk->contraction.epilogue;

    return (thunk->kind == THUNK_CONTRACTION || thunk->kind == THUNK_GEMM) &&
           (thunk->nest.accesses.count > ACCESS_ADDEND + thunk_has_addend(thunk) ||
            epilogue->activation != DOTRT_IDENTITY || epilogue->saturates);
}

/* Integer operands may go to an integer GEMM, for which libraries take no alpha or beta. */
bool thunk_takes_epilogue(const struct thunk *thunk) {
    return thunk->kind == THUNK_CONTRACTION && !thunk->contraction.is_rounded &&
           !type_is_exact(thunk->contraction.accumulator) &&
           !(type_is_exact(thunk_access(thunk, ACCESS_LHS)->type) &&
             type_is_exact(thunk_access(thunk, ACCESS_RHS)->type));
}

bool thunk_converts(const struct thunk *thunk, dotrt_type from, dotrt_type to) {
    if (!thunk || thunk->kind != THUNK_EXPRESSION || thunk->expression.nodes.count != 3)
        return false;

    const struct node *nodes = thunk->expression.nodes.items;
    return nodes[0].kind == NODE_LOAD && nodes[1].op == OP_CONVERT &&
           thunk_access(thunk, 1)->type == from && thunk_access(thunk, 0)->type == to;
}

static bool same_node(const struct node *a, const struct node *b) {
    return node_equal(a, b) && a->per_row == b->per_row && a->rounds == b->rounds;
}

static bool same_expression(const struct expression *a, const struct expression *b) {
    bool same = a->nodes.count == b->nodes.count;
    for (int i = 0; same && i < a->nodes.count; i++)
        same = same_node(&a->nodes.items[i], &b->nodes.items[i]);
    return same;
}

/* The fixed form is digested in place of the nodes, so a leaf and its step have the same key. */
static void digest_contraction(struct digest *digest, const struct thunk *thunk) {
    const struct contraction *contraction = &thunk->contraction;
    struct epilogue epilogue;
    match_epilogue(thunk, &epilogue);

    const int64_t fields[] = {
        type_key(contraction->accumulator),
        contraction->shortcut,
        contraction->conjugate[0],
        contraction->conjugate[1],
        epilogue.has_addend,
        contraction->ragged_role,
        epilogue.activation,
        contraction->has_coarse_gelu,
        epilogue.saturates,
        contraction->pinned_algorithm,
        contraction->is_as_written,
    };

    digest_numbers(digest, fields, COUNT_OF(fields));
    digest_bytes(digest, epilogue.accesses, sizeof epilogue.accesses);
    digest_bytes(digest, &epilogue.alpha, sizeof epilogue.alpha);
    digest_bytes(digest, &epilogue.beta, sizeof epilogue.beta);
}

/* Comparing digests keeps the list of fields in one place. The digest omits `holds_integers`,
 * `allows_fp8` and `bf16_products`, because stored keys must not change. */
static bool same_contraction(const struct thunk *a, const struct thunk *b) {
    struct digest left = {0}, right = {0};
    digest_contraction(&left, a);
    digest_contraction(&right, b);
    return memcmp(&left, &right, sizeof left) == 0 &&
           a->contraction.holds_integers == b->contraction.holds_integers &&
           a->contraction.allows_fp8 == b->contraction.allows_fp8 &&
           a->contraction.bf16_products == b->contraction.bf16_products;
}

bool thunk_same_work(const struct thunk *a, const struct thunk *b) {
    if (a->kind != b->kind || a->solver != b->solver ||
        a->nest.accesses.count != b->nest.accesses.count || !nest_same_axes(&a->nest, &b->nest))
        return false;

    if (thunk_has_nodes(a))
        return a->config == b->config && a->split_k_depth == b->split_k_depth &&
               a->ragged_role == b->ragged_role && same_expression(&a->expression, &b->expression);
    return thunk_has_contraction(a) && same_contraction(a, b);
}

static bool same_access_form(int rank, const struct access *a, const struct access *b) {
    bool same = a->type == b->type && a->index_use == b->index_use &&
                min64(a->buffer, 0) == min64(b->buffer, 0);

    for (int axis = 0; same && axis < rank; axis++) {
        int64_t own = a->strides[axis].value, other = b->strides[axis].value;
        same = own == other || (own != 0 && own != 1 && other != 0 && other != 1);
    }
    return same;
}

bool thunk_same_form(const struct thunk *a, const struct thunk *b) {
    bool same = a->kind == b->kind && a->ragged_role == b->ragged_role &&
                a->nest.rank == b->nest.rank && a->nest.accesses.count == b->nest.accesses.count &&
                memcmp(a->nest.roles, b->nest.roles, a->nest.rank * sizeof *a->nest.roles) == 0 &&
                same_expression(&a->expression, &b->expression);

    for (int i = 0; same && i < a->nest.accesses.count; i++)
        same = same_access_form(a->nest.rank, thunk_access(a, i), thunk_access(b, i));
    return same;
}

static void digest_node(struct digest *digest, const struct node *node) {
    const struct node_attributes *attributes = &node->attributes;
    const int64_t fields[] = {
        node->kind,
        node->op,
        type_key(node->type),
        node->access,
        node->operands[0],
        node->operands[1],
        node->operands[2],
        attributes->direction,
        attributes->total_order,
        attributes->exponent_bits,
        attributes->mantissa_bits,
    };

    digest_numbers(digest, fields, COUNT_OF(fields));
    digest_bytes(digest, node->literal, sizeof node->literal);
}

void thunk_digest(struct digest *digest, const struct thunk *thunk) {
    const struct nest *nest = &thunk->nest;
    digest_number(digest, thunk->kind);
    sym_digest(digest, nest->extents, nest->rank);
    digest_bytes(digest, nest->roles, nest->rank * sizeof *nest->roles);

    for (int i = 0; i < nest->accesses.count; i++) {
        digest_number(digest, type_key(thunk_access(thunk, i)->type));
        sym_digest(digest, thunk_access(thunk, i)->strides, nest->rank);
    }

    for (int i = 0; thunk_has_nodes(thunk) && i < thunk->expression.nodes.count; i++)
        digest_node(digest, &thunk->expression.nodes.items[i]);
    if (thunk->kind == THUNK_PRODUCT)
        digest_number(digest, thunk->ragged_role);
    for (int i = 0; thunk_has_members(thunk) && i < thunk->members.count; i++)
        thunk_digest(digest, thunk->members.items[i]);
    if (thunk->kind == THUNK_ATTENTION) {
        digest_number(digest, thunk->softmax.exists);
        digest_number(digest, thunk->softmax.sum_type);
        digest_number(digest, thunk->softmax.divides + 2 * thunk->softmax.weight_exponent);
        digest_bytes(digest, &thunk->softmax.least_maximum, sizeof(float));
        digest_bytes(digest, &thunk->softmax.least_sum, sizeof(float));
    }
    if (thunk_has_contraction(thunk))
        digest_contraction(digest, thunk);
    if (thunk->kind == THUNK_SCATTER || thunk->kind == THUNK_SCAN) {
        digest_number(digest, thunk->combiner.op);
        digest_number(digest, type_key(thunk->combiner.type));
    }
    if (thunk_region(thunk))
        sym_digest(digest, &thunk->call.region->count, 1);
    if (thunk->kind == THUNK_SORT)
        digest_number(digest, thunk->sort.descending);
}

double thunk_access_bytes(const struct thunk *thunk, int index) {
    const struct access *access = thunk_access(thunk, index);
    if (thunk->kind == THUNK_CONTROL)
        return 0;
    if (thunk_is_call(thunk))
        return (double)sym_shape_bytes(&thunk->call.shapes[index]).value;
    if (access->buffer < 0)
        return 0;
    if (thunk->kind == THUNK_SCATTER && index == SCATTER_TO)
        return (thunk->combiner.op == OP_COPY ? 1 : 2) * (double)type_bytes(access->type) *
               (double)nest_size(&thunk->nest, ROLE_OUTER) *
               (double)nest_size(&thunk->nest, ROLE_ROW);

    int64_t elements = thunk->kind == THUNK_INDEXED && index < INDEXED_FIRST_INDEX
                           ? nest_size(&thunk->nest, ROLE_OUTER)
                           : access_elements(&thunk->nest, access);

    /* A group without rows is never read. */
    bool is_ragged = thunk->kind == THUNK_RAGGED
                         ? thunk->contraction.ragged_role == ROLE_M
                         : thunk->kind == THUNK_PRODUCT && thunk->ragged_role == ROLE_M;
    int64_t groups = is_ragged && access_moves_along(&thunk->nest, access, ROLE_GROUP)
                         ? nest_size(&thunk->nest, ROLE_GROUP)
                         : 1;
    return (double)type_array_bytes(
        access->type, elements / groups * min64(groups, nest_size(&thunk->nest, ROLE_M)));
}

bool thunk_rereads(const struct thunk *thunk, int member, int index) {
    const struct access *access = thunk_access(thunk_member(thunk, member), index);
    const struct thunk *earlier = member > 0 ? thunk_member(thunk, member - 1) : NULL;

    for (int i = 0; earlier && !access->writes && i < earlier->nest.accesses.count; i++) {
        if (thunk_access(earlier, i)->buffer == access->buffer &&
            sym_equal(thunk_access(earlier, i)->offset, access->offset))
            return true;
    }
    return false;
}

double thunk_bytes(const struct thunk *thunk) {
    double bytes = 0;

    for (int member = 0; member < thunk_member_count(thunk); member++) {
        for (int i = 0; i < thunk_member(thunk, member)->nest.accesses.count; i++) {
            if (!thunk_rereads(thunk, member, i))
                bytes += thunk_access_bytes(thunk_member(thunk, member), i);
        }
    }
    return bytes;
}
