#include "thunks/pack_operand.h"

#include "thunks/operand_copy.h"

enum {
    MAX_PARTS = 6,    /* the matrices of a complex operand */
    SPLIT_NODES = 40, /* at most, for all of those */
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

bool node_is_constant(const dotrt_plan *plan, const struct thunk *product, int side, int value) {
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

/* Lines that start on a cache line make TMA faster, but that padding would swamp a short line. */
void copy_lay_out(struct operand_copy *copy, enum role minor) {
    const struct nest *nest = &copy->step->nest;
    int bytes = type_bytes(copy->layout.type);
    bool is_long = nest_size(nest, minor) * bytes > 4L * CACHE_LINE_BYTES;
    struct axis_order order = {
        {minor, minor == ROLE_K ? line_role(copy->side) : ROLE_K, ROLE_GROUP, ROLE_BATCH},
        4,
        .line_multiple = (is_long ? CACHE_LINE_BYTES : TMA_ALIGNMENT) / bytes};

    for (int axis = 0; axis < nest->rank; axis++)
        order.skips[axis] = !spans(copy->product, copy->side, axis);
    copy->elements = access_lay_out(nest, &order, &copy->layout);
}

bool copy_has_room(const struct operand_copy *copy, int nodes, int accesses) {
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
static bool can_copy_whole(struct operand_copy *copy) {
    copy->is_constant = operand_is_constant(copy->offer->plan, copy->product, copy->side);

    return copy_has_room(copy, SPLIT_NODES, MAX_PARTS) &&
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

static void begin_copy(struct operand_copy *copy, enum role minor) {
    copy->step = product_prologue_step(copy->offer->arena, copy->product);
    copy_lay_out(copy, minor);
}

int copy_convert(struct operand_copy *copy, int value, dotrt_type type) {
    struct expression *expression = &copy->step->expression;
    if (expression->nodes.items[value].type == type)
        return value;
    return expression_unary(copy->offer->arena, expression, OP_CONVERT, type, value);
}

struct access copy_store(struct operand_copy *copy, int value, const char *suffix) {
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

void copy_end(struct operand_copy *copy, const char *reason) {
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

/* Such a member of an attention must keep the order of its axes, which the others share. */
static bool passes_values_on_chip(const struct thunk *product) {
    FOR_EACH(const struct access *, access, product->nest.accesses) {
        if (access->buffer == ON_CHIP_BUFFER)
            return true;
    }
    return false;
}

bool product_pack_operand(struct offer *offer, struct thunk *product, int side, dotrt_type type,
                          enum role minor) {
    struct operand_copy copy = {offer, product, side, .layout.type = type};
    if (!can_copy_whole(&copy))
        return false;

    const struct dots dots = product_dots(product);
    if (!passes_values_on_chip(product))
        product_follow_result(product, line_role(side));
    begin_copy(&copy, minor);

    struct expression *expression = &product->expression;
    expression_unshare(offer->arena, expression);

    for (int dot = 0, load = 0; dot < dots.count; dot++) {
        if (dot == 0 || side == ACCESS_RHS) {
            int value =
                copy_convert(&copy, expression->nodes.items[dots.nodes[dot]].operands[side], type);
            struct access packed =
                copy_store(&copy, value, side == ACCESS_LHS ? "packed_lhs" : "packed_rhs");

            load = expression_load(offer->arena, expression, product->nest.accesses.count, type);
            APPEND(offer->arena, &product->nest.accesses, packed);
        }
        expression->nodes.items[dots.nodes[dot]].operands[side] = load;
    }

    expression_order(offer->arena, expression, &product->nest);
    nest_fold(&product->nest);
    copy_end(&copy, "packs an operand that the kernel cannot load well as it is");
    return true;
}

bool product_split_operand(struct offer *offer, struct thunk *product, int parts) {
    struct operand_copy copy = {offer, product, ACCESS_RHS, .layout.type = DOTRT_BF16};
    struct dots dots = product_dots(product);
    struct arena *arena = offer->arena;
    if (!can_copy_whole(&copy))
        return false;

    begin_copy(&copy, ROLE_N);

    struct expression *to = &copy.step->expression;
    int components = dots.accumulator == DOTRT_C64 ? 2 : 1, rests[2];
    int value =
        copy_convert(&copy, to->nodes.items[dots.nodes[0]].operands[ACCESS_RHS], dots.accumulator);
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
        int *rest = &rests[i % components], part = copy_convert(&copy, *rest, DOTRT_BF16);
        struct access access = copy_store(&copy, part, arena_printf(arena, "bf16_%d", i));

        APPEND(arena, &product->nest.accesses, access);
        *rest =
            expression_binary(arena, to, OP_SUBTRACT, *rest, copy_convert(&copy, part, DOTRT_F32));
    }

    copy_end(&copy, "splits an operand into bf16 parts, for the tensor cores");
    return true;
}
