/* Queries about products, the product that a contraction becomes, and the canonical order
 * of a product's axes. */
#include "thunks/product.h"

#include <string.h>

#include "base/numbers.h"

enum {
    TF32_MANTISSA_BITS = 10,
    SHORTEST_RUN_BYTES = 64, /* two sectors, which DRAM delivers together */
};

struct dots product_dots(const struct thunk *product) {
    struct dots dots = {0};

    FOR_EACH_INDEXED(i, const struct node *, node, product->expression.nodes) {
        if (node->kind != NODE_DOT)
            continue;

        dots.nodes[dots.count++] = i;
        dots.accumulator = type_widened(node->type);
        dots.allows_tf32 = node->attributes.mantissa_bits > 0;
        dots.allows_fp8 = node->attributes.allows_fp8;
        dots.bf16_products = node->attributes.bf16_products;
    }
    return dots;
}

bool product_can_swap(const struct thunk *thunk) {
    return thunk->kind == THUNK_PRODUCT && !product_is_ragged(thunk) &&
           product_dots(thunk).count == 1;
}

void product_mark(const struct thunk *product, int side, bool marks[MAX_NODES]) {
    const struct expression *expression = &product->expression;
    memset(marks, 0, expression->nodes.count * sizeof *marks);

    FOR_EACH_INDEXED(i, const struct node *, node, expression->nodes) {
        if (side == ACCESS_RESULT)
            marks[i] = node->kind == NODE_STORE;
        else if (node->kind == NODE_DOT)
            marks[node->operands[side]] = true;
    }
    expression_mark_needed(expression, marks);
}

bool product_multiplies(const struct thunk *product, int access, int side) {
    bool marks[MAX_NODES];
    product_mark(product, side, marks);

    FOR_EACH_INDEXED(i, const struct node *, node, product->expression.nodes) {
        if (marks[i] && node->kind == NODE_LOAD && node->access == access)
            return true;
    }
    return false;
}

static double access_bits(const struct thunk *product, int access) {
    const struct access *own = thunk_access(product, access);
    if (own->buffer == INDEX_BUFFER)
        return 0;
    return (double)access_elements(&product->nest, own) * type_bits(own->type);
}

int product_lead_access(const struct thunk *product, const bool marks[MAX_NODES]) {
    int lead = -1;

    for (int i = product->expression.nodes.count - 1; i >= 0; i--) {
        const struct node *node = &product->expression.nodes.items[i];
        bool is_transfer = node->kind == NODE_STORE || node->kind == NODE_LOAD;
        if (!marks[i] || !is_transfer ||
            (lead >= 0 && node->kind == NODE_LOAD && thunk_access(product, lead)->writes))
            continue;

        if (lead < 0 || access_bits(product, node->access) > access_bits(product, lead))
            lead = node->access;
    }
    return lead;
}

int product_lead_of(const struct thunk *product, int node) {
    bool marks[MAX_NODES];
    expression_mark_one(&product->expression, node, marks);
    return product_lead_access(product, marks);
}

/* ---- From a contraction ---------------------------------------------------------------------- */

static int converted(struct arena *arena, struct expression *expression, int value,
                     dotrt_type type) {
    if (expression->nodes.items[value].type == type)
        return value;
    return expression_unary(arena, expression, OP_CONVERT, type, value);
}

static int load(struct arena *arena, struct thunk *product, int access) {
    return expression_load(arena, &product->expression, access,
                           thunk_access(product, access)->type);
}

static int add_dot(struct arena *arena, struct thunk *product, const struct thunk *contraction) {
    const struct contraction *from = &contraction->contraction;
    dotrt_type result = thunk_access(product, ACCESS_RESULT)->type;

    /* Registers hold a narrow result as the accumulator's type anyway. The dot can then have the
     * result's type and needs no convert, which would force a rounding before any fused
     * epilogue. */
    bool is_held = type_widened(result) == from->accumulator && !from->is_rounded;
    struct node dot = {NODE_DOT, OP_DOT, is_held ? result : from->accumulator, .operand_count = 2};
    dot.attributes.mantissa_bits = from->shortcut == SHORTCUT_TF32 ? TF32_MANTISSA_BITS : 0;
    dot.attributes.allows_fp8 = from->allows_fp8;
    dot.attributes.bf16_products = from->bf16_products;

    for (int side = ACCESS_LHS; side <= ACCESS_RHS; side++) {
        dot.operands[side] = load(arena, product, side);
        if (from->conjugate[side])
            dot.operands[side] =
                expression_unary(arena, &product->expression, OP_CONJ,
                                 thunk_access(product, side)->type, dot.operands[side]);
    }

    if (contraction->kind == THUNK_RAGGED) {
        dot.operands[dot.operand_count++] = load(arena, product, ACCESS_GROUP_SIZES);
        product->ragged_role = from->ragged_role;
    }
    return expression_add(arena, &product->expression, dot);
}

/* Copies one node of a contraction's epilogue, and spells out the converts that the node implies.
 * `places` gives the copy of each earlier node. */
static int copy_node(struct arena *arena, struct thunk *product, const struct thunk *contraction,
                     int index, const int *places) {
    const struct node *nodes = contraction->expression.nodes.items, *node = &nodes[index];
    struct expression *to = &product->expression;
    dotrt_type accumulator = contraction->contraction.accumulator;

    if (node->kind == NODE_DOT)
        return add_dot(arena, product, contraction);
    if (node->kind == NODE_LOAD)
        return converted(arena, to, load(arena, product, node->access), accumulator);
    if (node->kind == NODE_CONSTANT)
        return expression_constant(arena, to, accumulator,
                                   element_load(node->type, node->literal, 0));

    int value = places[node->operands[0]];
    if (node->kind == NODE_STORE)
        return expression_store(
            arena, to, node->access,
            converted(arena, to, value, thunk_access(product, node->access)->type));

    /* Giving the argument the result's narrow type rounds nothing, but lets the kernel use the
     * approximate logistic that is accurate enough for that type. */
    if (node->op == OP_LOGISTIC) {
        dotrt_type result = thunk_access(product, ACCESS_RESULT)->type;
        if (type_widened(result) == accumulator)
            to->nodes.items[value].type = result;
        return expression_unary(arena, to, OP_LOGISTIC, accumulator, value);
    }

    struct coefficient other = node_coefficient(&nodes[node->operands[1]]);
    if (node->op == OP_MULTIPLY && other.real == 1 && other.imag == 0)
        return value;
    return expression_binary(arena, to, node->op, value, places[node->operands[1]]);
}

struct thunk *product_from(struct arena *arena, const struct thunk *contraction) {
    if (thunk_is_pinned(contraction) || nest_find(&contraction->nest, ROLE_K) < 0 ||
        nest_find(&contraction->nest, ROLE_LOOP) >= 0)
        return NULL;

    struct thunk *product = thunk_new(arena, THUNK_PRODUCT, contraction->source);
    product->fused.items = contraction->fused.items;
    product->fused.count = product->fused.capacity = contraction->fused.count;
    product->reason = contraction->reason;
    product->nest = nest_copy(arena, &contraction->nest);

    int places[MAX_NODES];
    for (int i = 0; i < contraction->expression.nodes.count; i++)
        places[i] = copy_node(arena, product, contraction, i, places);

    product_finish(arena, product);
    return product;
}

/* ---- Arranging ------------------------------------------------------------------------------- */

void product_round_sums(struct arena *arena, struct thunk *product) {
    struct expression from = product->expression, *to = &product->expression;
    int places[MAX_NODES];
    memset(&to->nodes, 0, sizeof to->nodes);

    for (int i = 0; i < from.nodes.count; i++) {
        struct node node = from.nodes.items[i];
        for (int j = 0; j < node.operand_count; j++)
            node.operands[j] = places[node.operands[j]];

        node.rounds &= node.kind != NODE_DOT;
        places[i] = expression_add(arena, to, node);
        if (node.kind == NODE_DOT)
            places[i] = expression_add(
                arena, to,
                (struct node){NODE_APPLY, OP_CONVERT, node.type, {places[i]}, .operand_count = 1});
    }
}

void product_swap(struct arena *arena, struct thunk *product) {
    struct expression *expression = &product->expression;
    expression_unshare(arena, expression);

    FOR_EACH(struct node *, node, expression->nodes) {
        if (node->kind == NODE_DOT) {
            int left = node->operands[ACCESS_LHS];
            node->operands[ACCESS_LHS] = node->operands[ACCESS_RHS];
            node->operands[ACCESS_RHS] = left;
        }
    }

    nest_swap_roles(&product->nest, ROLE_M, ROLE_N);
    expression_order(arena, expression, &product->nest);
}

static int minor_axis_in(const struct thunk *product, int access, enum role role) {
    int minor = access_minor_axis(&product->nest, thunk_access(product, access));
    return minor >= 0 && product->nest.roles[minor] == role ? minor : -1;
}

/* Returns the largest access whose minor axis has this role and is not `taken`, or -1. */
static int largest_along(const struct thunk *product, enum role role, int taken) {
    int largest = -1;

    for (int i = 0; i < product->nest.accesses.count; i++) {
        int minor = minor_axis_in(product, i, role);
        if (minor >= 0 && minor != taken &&
            (largest < 0 || access_bits(product, i) > access_bits(product, largest)))
            largest = i;
    }
    return largest;
}

static int largest_moving(const struct thunk *product, enum role role) {
    int largest = -1;

    for (int i = 0; i < product->nest.accesses.count; i++) {
        if (access_moves_along(&product->nest, thunk_access(product, i), role) &&
            (largest < 0 || access_bits(product, i) > access_bits(product, largest)))
            largest = i;
    }
    return largest < 0 ? 0 : largest;
}

/* Returns a divisor of the extent that spans at most SHORTEST_RUN_BYTES. A power of two suits
 * vector loads and tiles, and is preferred unless another divisor is over twice as long. */
static int64_t choose_run(int64_t extent, dotrt_type type) {
    int64_t wanted = SHORTEST_RUN_BYTES / type_bytes(type), longest = wanted;
    while (extent % longest != 0)
        longest--;

    return 2 * common_alignment(wanted, extent) >= longest ? common_alignment(wanted, extent)
                                                           : longest;
}

/* If two accesses are contiguous along different axes of one role, no order of the axes coalesces
 * both. The first axis is then split, so that a tile covers a short run of it and then the other
 * axis. A second access that does not move along the first axis, such as block scales, needs no
 * such help. */
static void arrange_role(struct thunk *product, enum role role) {
    struct nest *nest = &product->nest;
    int first = largest_along(product, role, -1);

    nest_sort(nest, role, first >= 0 ? first : largest_moving(product, role));
    nest_fold(nest);

    int inner = nest_find(nest, role);
    int second = first >= 0 ? largest_along(product, role, inner) : -1;
    if (second < 0 || (role == ROLE_K && sym_is(thunk_access(product, second)->strides[inner], 0)))
        return;

    int64_t run = choose_run(sym_divisor(nest->extents[inner]), thunk_access(product, first)->type);
    if (run > 1 && run < nest->extents[inner].value && nest_split(nest, inner, sym(run)))
        inner++;
    nest_move_axis(nest, minor_axis_in(product, second, role), inner - 1);
}

void product_finish(struct arena *arena, struct thunk *product) {
    expression_order_in_place(arena, &product->expression, &product->nest);

    for (enum role role = ROLE_BATCH; role <= ROLE_K; role++) {
        if (role != product->ragged_role)
            arrange_role(product, role);
    }
}

symint product_split_count(const struct thunk *product) {
    if (product->split_k_depth == 0)
        return sym(1);
    return sym_divide_up(nest_extent(&product->nest, ROLE_K), product->split_k_depth);
}

void product_follow_result(struct thunk *product, enum role role) {
    bool marks[MAX_NODES];
    product_mark(product, ACCESS_RESULT, marks);

    nest_sort(&product->nest, role, product_lead_access(product, marks));
    nest_fold(&product->nest);
}
