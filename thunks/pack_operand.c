#include "thunks/pack_operand.h"

#include "thunks/integer_range.h"
#include "thunks/quantised.h"

enum {
    CACHE_LINE_BYTES = 128,
    MAX_PARTS = 6,        /* the matrices of a complex operand */
    SPLIT_NODES = 40,     /* at most, for all of those */
    REPACKING_NODES = 12, /* at most, for each field, beside those that compute it */
};

bool operand_moves_along(const struct thunk *product, int side, int axis) {
    FOR_EACH_INDEXED(i, const struct access *, access, product->nest.accesses) {
        if (access_moves_along_axis(&product->nest, access, axis) &&
            product_multiplies(product, i, side))
            return true;
    }
    return false;
}

static bool spans(const struct thunk *product, int side, int axis) {
    enum role role = product->nest.roles[axis];
    return role == ROLE_BATCH || role == ROLE_GROUP ? operand_moves_along(product, side, axis)
                                                    : role == ROLE_K || role == line_role(side);
}

/* One packed copy must serve every size, so it cannot have a named dimension. */
static bool is_fixed(const struct thunk *product, int side, const struct access *access) {
    const struct nest *nest = &product->nest;
    bool is = sym_is_fixed(access->offset);

    for (int axis = 0; is && axis < nest->rank; axis++)
        is = !spans(product, side, axis) ||
             (sym_is_fixed(nest->extents[axis]) && sym_is_fixed(access->strides[axis]));
    return is;
}

/* True if a node of the operand comes from constant parameters, with nothing else but literals and
 * iotas. */
static bool node_is_constant(const dotrt_plan *plan, const struct thunk *product, int side,
                             int value) {
    bool marks[MAX_NODES], has_parameter = false;
    expression_mark_one(&product->expression, value, marks);

    for (int i = 0; i <= value; i++) {
        const struct node *node = &product->expression.nodes.items[i];
        if (!marks[i] || node->kind != NODE_LOAD)
            continue;

        const struct access *access = thunk_access(product, node->access);
        bool is_literal = access->buffer == INDEX_BUFFER ||
                          plan_buffer(plan, access->buffer)->kind == BUFFER_CONSTANT;
        if (!is_fixed(product, side, access) ||
            !(is_literal || plan_buffer(plan, access->buffer)->is_constant))
            return false;
        has_parameter |= !is_literal;
    }
    return has_parameter;
}

bool operand_is_constant(const dotrt_plan *plan, const struct thunk *product, int side) {
    struct dots dots = product_dots(product);
    bool is = true;

    for (int dot = 0; is && dot < dots.count; dot++)
        is = node_is_constant(plan, product, side,
                              product->expression.nodes.items[dots.nodes[dot]].operands[side]);
    return is;
}

/* A helper step that is being built. Its nest is the product's until end_copy. */
struct copy {
    struct offer *offer;
    const struct thunk *product;
    int side;
    struct thunk *step;
    struct access layout; /* of each new buffer */
    symint elements;
    bool is_constant;
};

/* Lines that start on a cache line make TMA faster, but that padding would swamp a short line. */
static void lay_out(struct copy *copy, enum role minor) {
    const struct nest *nest = &copy->step->nest;
    const enum role roles[] = {minor, minor == ROLE_K ? line_role(copy->side) : ROLE_K, ROLE_GROUP,
                               ROLE_BATCH};
    int bytes = type_bytes(copy->layout.type);
    bool is_long = nest_size(nest, minor) * bytes > 4L * CACHE_LINE_BYTES;
    symint stride = sym(1);

    for (int i = 0; i < COUNT_OF(roles); i++) {
        for (int axis = nest->rank - 1; axis >= 0; axis--) {
            if (nest->roles[axis] == roles[i] && spans(copy->product, copy->side, axis)) {
                copy->layout.strides[axis] = stride;
                stride = sym_multiply(stride, nest->extents[axis]);
            }
        }
        if (i == 0)
            stride = sym_round_up(stride, (is_long ? CACHE_LINE_BYTES : TMA_ALIGNMENT) / bytes);
    }
    copy->elements = stride;
}

/* The step and the product will have at most so many more nodes and accesses. */
static bool can_copy(const struct copy *copy, int nodes, int accesses) {
    const struct thunk *product = copy->product;

    /* The copy of a gathered operand would be the gather itself. */
    FOR_EACH_INDEXED(i, const struct access *, access, product->nest.accesses) {
        if (access_has_lookup(&product->nest, access) && product_multiplies(product, i, copy->side))
            return false;
    }

    return product->ragged_role != ROLE_K &&
           (!copy->offer->plan->target.avoids_copies || copy->is_constant) &&
           product->expression.nodes.count + nodes <= MAX_NODES &&
           product->nest.accesses.count + accesses <= MAX_ACCESSES;
}

/* A run may use few of the experts, so only narrow weights are worth a copy of them all. */
static bool can_copy_whole(struct copy *copy) {
    copy->is_constant = operand_is_constant(copy->offer->plan, copy->product, copy->side);

    return can_copy(copy, SPLIT_NODES, MAX_PARTS) &&
           !(product_is_ragged(copy->product) && copy->side == ACCESS_RHS);
}

struct thunk *product_prologue_step(struct arena *arena, const struct thunk *product) {
    struct thunk *step = thunk_new(arena, THUNK_EXPRESSION, product->source);
    step->nest = nest_copy(arena, &product->nest);

    FOR_EACH(const struct node *, node, product->expression.nodes) {
        if (node->kind != NODE_STORE)
            expression_add(arena, &step->expression, *node);
    }
    return step;
}

static void begin_copy(struct copy *copy, enum role minor) {
    copy->step = product_prologue_step(copy->offer->arena, copy->product);
    lay_out(copy, minor);
}

static int convert(struct copy *copy, int value, dotrt_type type) {
    struct expression *expression = &copy->step->expression;
    if (expression->nodes.items[value].type == type)
        return value;
    return expression_unary(copy->offer->arena, expression, OP_CONVERT, type, value);
}

/* Stores a value in a new buffer, and returns the product's access to that buffer. */
static struct access store(struct copy *copy, int value, const char *suffix) {
    struct arena *arena = copy->offer->arena;
    struct nest *nest = &copy->step->nest;
    struct access access = copy->layout;

    access.buffer =
        plan_add_buffer(copy->offer->plan, copy->is_constant ? BUFFER_PACKED : BUFFER_TEMPORARY,
                        arena_printf(arena, "%s.%s", copy->product->source, suffix),
                        sym_array_bytes(access.type, copy->elements));
    APPEND(arena, &nest->accesses, access);
    nest->accesses.items[nest->accesses.count - 1].writes = true;

    expression_store(arena, &copy->step->expression, nest->accesses.count - 1, value);
    return access;
}

static void end_copy(struct copy *copy, const char *reason) {
    struct nest *nest = &copy->step->nest;

    for (int axis = nest->rank - 1; axis >= 0; axis--) {
        if (sym_is(copy->layout.strides[axis], 0) || sym_is(nest->extents[axis], 1))
            nest_remove_axis(nest, axis);
        else
            nest->roles[axis] = ROLE_OUTER;
    }

    expression_finish(copy->offer->arena, &copy->step->expression, nest);
    offer_helper_step(copy->offer, copy->step, reason);
}

bool product_pack_operand(struct offer *offer, struct thunk *product, int side, dotrt_type type,
                          enum role minor) {
    struct copy copy = {offer, product, side, .layout.type = type};
    if (!can_copy_whole(&copy))
        return false;

    const struct dots dots = product_dots(product);
    product_follow_result(product, line_role(side));
    begin_copy(&copy, minor);

    struct expression *expression = &product->expression;
    expression_unshare(offer->arena, expression);

    for (int dot = 0, load = 0; dot < dots.count; dot++) {
        if (dot == 0 || side == ACCESS_RHS) {
            int value =
                convert(&copy, expression->nodes.items[dots.nodes[dot]].operands[side], type);
            struct access packed =
                store(&copy, value, side == ACCESS_LHS ? "packed_lhs" : "packed_rhs");

            load = expression_load(offer->arena, expression, product->nest.accesses.count, type);
            APPEND(offer->arena, &product->nest.accesses, packed);
        }
        expression->nodes.items[dots.nodes[dot]].operands[side] = load;
    }

    expression_order(offer->arena, expression, &product->nest);
    nest_fold(&product->nest);
    end_copy(&copy, "packs an operand that the kernel cannot load well as it is");
    return true;
}

bool product_split_operand(struct offer *offer, struct thunk *product, int parts) {
    struct copy copy = {offer, product, ACCESS_RHS, .layout.type = DOTRT_BF16};
    struct dots dots = product_dots(product);
    struct arena *arena = offer->arena;
    if (!can_copy_whole(&copy))
        return false;

    begin_copy(&copy, ROLE_N);

    struct expression *to = &copy.step->expression;
    int components = dots.accumulator == DOTRT_C64 ? 2 : 1, rests[2];
    int value =
        convert(&copy, to->nodes.items[dots.nodes[0]].operands[ACCESS_RHS], dots.accumulator);
    int scale = expression_constant(arena, to, DOTRT_F32,
                                    (struct scalar){.real = 1 << SPLIT_SCALE_EXPONENT});

    for (int i = 0; i < components; i++) {
        int real = components == 1
                       ? value
                       : expression_unary(arena, to, i ? OP_IMAG : OP_REAL, DOTRT_F32, value);
        rests[i] = expression_binary(arena, to, OP_MULTIPLY, real, scale);
    }

    product->part_count = parts * components;
    for (int i = 0; i < product->part_count; i++) {
        int *rest = &rests[i % components], part = convert(&copy, *rest, DOTRT_BF16);
        struct access access = store(&copy, part, arena_printf(arena, "bf16_%d", i));

        APPEND(arena, &product->nest.accesses, access);
        *rest = expression_binary(arena, to, OP_SUBTRACT, *rest, convert(&copy, part, DOTRT_F32));
    }

    end_copy(&copy, "splits an operand into bf16 parts, for the tensor cores");
    return true;
}

/* ---- Quantised weights ----------------------------------------------------------------------- */

/* The weights, neighbours along k, that the step stores as one element. That is a byte, unless they
 * all come from one word, as in GPTQ: the step is then a plain transpose of words. */
static int fields_in_element(const struct thunk *product, const struct quantised *weights) {
    int k = nest_find(&product->nest, ROLE_K), bits = type_bits(weights->stored);
    const struct access *lead = thunk_access(product, product_lead_of(product, weights->loads[0]));

    return sym_is(lead->strides[k], 0) && sym_is(product->nest.extents[k], 32 / bits) ? 32 / bits
                                                                                      : 8 / bits;
}

/* Appends a copy of the nodes that compute a value, which gives the value so many k further on. */
static int add_neighbour(struct copy *copy, int value, const bool *marks, int distance) {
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
static int join_fields(struct copy *copy, int value, int fields) {
    struct arena *arena = copy->offer->arena;
    struct expression *expression = &copy->step->expression;
    struct nest *nest = &copy->step->nest;
    dotrt_type type = copy->layout.type;
    int k = nest_find(nest, ROLE_K), element = convert(copy, value, type);
    bool marks[MAX_NODES];

    expression_mark_one(expression, value, marks);
    for (int i = 1; i < fields; i++) {
        struct scalar place = {.integer = (uint64_t)(i * type_bits(type) / fields)};
        int field = convert(copy, add_neighbour(copy, value, marks, i), type);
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

/* The operand comes after the node, until the product is ordered again. */
static void replace_node(struct thunk *product, int index, int operand) {
    struct node *nodes = product->expression.nodes.items;
    enum op op = nodes[index].type == nodes[operand].type ? OP_COPY : OP_CONVERT;

    nodes[index] = (struct node){NODE_APPLY, op, nodes[index].type, {operand}, .operand_count = 1};
}

static void repack(struct copy copy, struct thunk *product, int value, dotrt_type type,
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
    lay_out(&copy, ROLE_K);

    struct access packed = store(&copy, element, "repacked");
    packed.type = type;
    for (int axis = 0; axis < product->nest.rank; axis++) {
        if (axis != nest_find(&product->nest, ROLE_K))
            packed.strides[axis] = sym_times(packed.strides[axis], fields);
    }

    replace_node(product, value, load_copy(arena, product, packed));
    end_copy(&copy, "repacks quantised weights, so that k is contiguous");
}

/* Zero points that are fields of words get an element each, so that they no longer split the axis
 * of the columns. A minimum after the load keeps their range evident, which makes decoding cheaper.
 */
static void unpack_zeros(struct copy copy, struct thunk *product, int zero) {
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
    copy.elements = sym(1);

    /* The lines are the minor dimension, as they are in these formats' scales. */
    const enum role roles[] = {line_role(copy.side), ROLE_K, ROLE_GROUP, ROLE_BATCH};
    for (int i = 0; i < COUNT_OF(roles); i++) {
        for (int axis = given->nest.rank - 1; axis >= 0; axis--) {
            if (given->nest.roles[axis] == roles[i] && marked_loads_move(given, marks, axis)) {
                copy.layout.strides[axis] = copy.elements;
                copy.elements = sym_multiply(copy.elements, given->nest.extents[axis]);
            }
        }
    }

    struct expression *to = &product->expression;
    struct scalar highest = {.integer = (uint64_t)ranges[zero].high};
    int load =
        load_copy(arena, product, store(&copy, convert(&copy, zero, copy.layout.type), "zeros"));

    replace_node(product, zero,
                 expression_binary(arena, to, OP_MINIMUM, load,
                                   expression_constant(arena, to, copy.layout.type, highest)));
    end_copy(&copy, "unpacks the zero points of quantised weights");
}

bool weights_are_constant(const dotrt_plan *plan, const struct thunk *product,
                          const struct quantised *weights) {
    bool are = true;
    for (int dot = 0; dot < product_dots(product).count; dot++)
        are &= node_is_constant(plan, product, ACCESS_RHS, weights->loads[dot]);
    return are;
}

/* A step has a copy of a weight's nodes and loads for each field. */
static bool can_repack(const struct copy *copy, const struct quantised *weights, int fields) {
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
               can_copy(copy, fields * (nodes + REPACKING_NODES), 2 * MAX_DOTS);
    }
    return can;
}

bool product_repack_weights(struct offer *offer, struct thunk *product,
                            const struct quantised *weights) {
    struct copy copy = {offer, product, ACCESS_RHS,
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
