/* Helper steps that write quantised weights with k contiguous, as narrow as they are, and that
 * unpack their zero points. See pack_operand.h. */
#include "thunks/operand_copy.h"

#include "thunks/integer_range.h"
#include "thunks/quantised.h"

enum {
    REPACKING_NODES = 12, /* at most, for each field, beside those that compute it */
};

/* The weights, neighbours along k, that the step stores as one element. That is a byte, unless they
 * all come from one word, as in GPTQ: the step is then a plain transpose of words. */
static int fields_in_element(const struct thunk *product, const struct quantised *weights) {
    int k = nest_find(&product->nest, ROLE_K), bits = type_bits(weights->stored);
    const struct access *lead = thunk_access(product, product_lead_of(product, weights->loads[0]));

    return sym_is(lead->strides[k], 0) && sym_is(product->nest.extents[k], 32 / bits) ? 32 / bits
                                                                                      : 8 / bits;
}

/* Appends a copy of the nodes that compute a value, which gives the value so many k further on. */
static int add_neighbour(struct operand_copy *copy, int value, const bool *marks, int distance) {
    struct arena *arena = copy->offer->arena;
    struct nest *nest = &copy->step->nest;
    int places[MAX_NODES] = {0};

    for (int i = 0; i <= value; i++) {
        struct node node = copy->step->expression.nodes.items[i];
        if (!marks[i])
            continue;

        for (int j = 0; j < node.operand_count; j++)
            node.operands[j] = places[node.operands[j]];
        if (node.kind == NODE_LOAD) {
            struct access moved = *thunk_access(copy->step, node.access);
            moved.offset =
                sym_add(moved.offset, sym_times(moved.strides[nest_find(nest, ROLE_K)], distance));
            node.access = nest->accesses.count;
            APPEND(arena, &nest->accesses, moved);
        }
        places[i] = expression_add(arena, &copy->step->expression, node);
    }
    return places[value];
}

/* Makes the step take several k at a time, and returns the element that holds their values, none
 * of which may be negative. */
static int join_fields(struct operand_copy *copy, int value, int fields) {
    struct arena *arena = copy->offer->arena;
    struct expression *expression = &copy->step->expression;
    struct nest *nest = &copy->step->nest;
    dotrt_type type = copy->layout.type;
    int k = nest_find(nest, ROLE_K), element = copy_convert(copy, value, type);
    bool marks[MAX_NODES];

    expression_mark_one(expression, value, marks);
    for (int i = 1; i < fields; i++) {
        struct scalar place = {.integer = (uint64_t)(i * type_bits(type) / fields)};
        int field = copy_convert(copy, add_neighbour(copy, value, marks, i), type);
        int shift = expression_constant(arena, expression, type, place);

        field = expression_binary(arena, expression, OP_SHIFT_LEFT, field, shift);
        element = expression_binary(arena, expression, OP_OR, element, field);
    }

    sym_divides(sym(fields), nest->extents[k], &nest->extents[k]);
    for (int i = 0; i < nest->accesses.count; i++)
        nest->accesses.items[i].strides[k] = sym_times(nest->accesses.items[i].strides[k], fields);
    return element;
}

/* Returns a node of the product that loads what a step has stored. */
static int load_copy(struct arena *arena, struct thunk *product, struct access stored) {
    APPEND(arena, &product->nest.accesses, stored);
    return expression_load(arena, &product->expression, product->nest.accesses.count - 1,
                           stored.type);
}

static void repack(struct operand_copy copy, struct thunk *product, int value, dotrt_type type,
                   int fields) {
    struct arena *arena = copy.offer->arena;

    copy.step = product_prologue_step(arena, copy.product);
    copy.layout.type = fields * type_bits(type) == 32 ? DOTRT_U32 : DOTRT_U8;

    /* A stored weight moves as its bits. */
    struct node *load = &copy.step->expression.nodes.items[value];
    if (load->kind == NODE_LOAD)
        load->type = thunk_access(copy.step, load->access)->type =
            type_bits(type) == 4 ? DOTRT_U4 : DOTRT_U8;

    int element = join_fields(&copy, value, fields);
    copy_lay_out(&copy, ROLE_K);

    struct access packed = copy_store(&copy, element, "repacked");
    packed.type = type;
    for (int axis = 0; axis < product->nest.rank; axis++) {
        if (axis != nest_find(&product->nest, ROLE_K))
            packed.strides[axis] = sym_times(packed.strides[axis], fields);
    }

    expression_replace(&product->expression, value, load_copy(arena, product, packed));
    copy_end(&copy, "repacks quantised weights, so that k is contiguous");
}

/* Zero points that are fields of words get an element each, so that they no longer split the axis
 * of the columns. A minimum after the load keeps their range evident, which makes decoding cheaper.
 */
static void unpack_zeros(struct operand_copy copy, struct thunk *product, int zero) {
    const struct thunk *given = copy.product;
    struct arena *arena = copy.offer->arena;
    struct integer_range ranges[MAX_NODES];
    bool marks[MAX_NODES], is_masked = false;

    find_integer_ranges(&given->expression, zero, ranges);
    expression_mark_one(&given->expression, zero, marks);
    for (int i = 0; i <= zero; i++)
        is_masked |= marks[i] && node_applies(&given->expression.nodes.items[i], OP_AND);
    if (!is_masked || !type_holds_range(DOTRT_U16, ranges[zero]))
        return;

    copy.is_constant = node_is_constant(copy.offer->plan, given, copy.side, zero);
    copy.step = product_prologue_step(arena, given);
    copy.layout.type = type_holds_range(DOTRT_U8, ranges[zero]) ? DOTRT_U8 : DOTRT_U16;

    /* The lines are the minor dimension, as they are in these formats' scales. */
    struct axis_order order = {{line_role(copy.side), ROLE_K, ROLE_GROUP, ROLE_BATCH}, 4};
    for (int axis = 0; axis < given->nest.rank; axis++)
        order.skips[axis] = !marked_loads_move(given, marks, axis);
    copy.elements = access_lay_out(&given->nest, &order, &copy.layout);

    struct expression *to = &product->expression;
    struct scalar highest = {.integer = (uint64_t)ranges[zero].high};
    int load = load_copy(arena, product,
                         copy_store(&copy, copy_convert(&copy, zero, copy.layout.type), "zeros"));

    expression_replace(
        to, zero,
        expression_binary(arena, to, OP_MINIMUM, load,
                          expression_constant(arena, to, copy.layout.type, highest)));
    copy_end(&copy, "unpacks the zero points of quantised weights");
}

bool weights_are_constant(const dotrt_plan *plan, const struct thunk *product,
                          const struct quantised *weights) {
    bool are = true;
    for (int dot = 0; dot < product_dots(product).count; dot++)
        are &= node_is_constant(plan, product, ACCESS_RHS, weights->loads[dot]);
    return are;
}

/* A step has a copy of a weight's nodes and loads for each field. */
static bool can_repack(const struct operand_copy *copy, const struct quantised *weights,
                       int fields) {
    const struct expression *expression = &copy->product->expression;
    bool can = true;

    for (int dot = 0; dot < product_dots(copy->product).count; dot++) {
        int nodes = 0, loads = 0;
        bool marks[MAX_NODES];

        expression_mark_one(expression, weights->loads[dot], marks);
        for (int i = 0; i < expression->nodes.count; i++) {
            nodes += marks[i];
            loads += marks[i] && expression->nodes.items[i].kind == NODE_LOAD;
        }
        can &= fields * loads < MAX_ACCESSES &&
               copy_has_room(copy, fields * (nodes + REPACKING_NODES), 2 * MAX_DOTS);
    }
    return can;
}

bool product_repack_weights(struct offer *offer, struct thunk *product,
                            const struct quantised *weights) {
    struct operand_copy copy = {offer, product, ACCESS_RHS,
                                .is_constant = weights_are_constant(offer->plan, product, weights)};
    int fields = fields_in_element(product, weights);
    if (!can_repack(&copy, weights, fields))
        return false;

    /* The steps are made from a clone, whose nodes stay in order. */
    product_follow_result(product, ROLE_N);
    copy.product = thunk_clone(offer->arena, product);
    expression_unshare(offer->arena, &product->expression);

    for (int dot = 0; dot < product_dots(copy.product).count; dot++) {
        repack(copy, product, weights->loads[dot], weights->stored, fields);
        if (quantised_has(weights, TERM_ZERO))
            unpack_zeros(copy, product, weights->terms[dot][TERM_ZERO]);
    }

    expression_order(offer->arena, &product->expression, &product->nest);
    nest_fold(&product->nest);
    return true;
}
