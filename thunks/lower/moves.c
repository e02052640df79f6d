/* Lowers data movement. Transposes, reshapes, broadcasts, slices and reversals only change a view.
 * Concatenations and pads become copies. */
#include "thunks/lower/lower.h"

#include "base/numbers.h"

static const char *const irregular_view = "strides cannot express this view of a reshaped array";
static const char *const ordered_for_packing = "4-bit elements are put in order to be packed";

int load_node(struct lowering *lowering, struct thunk *thunk, int access, dotrt_type type) {
    const struct access *read = thunk_access(thunk, access);
    const struct buffer *buffer =
        read->buffer == INDEX_BUFFER ? NULL : plan_buffer(lowering->plan, read->buffer);

    if (!buffer) {
        thunk_access(thunk, access)->type = DOTRT_S64;
        int index = expression_load(lowering->arena, &thunk->expression, access, DOTRT_S64);
        return expression_unary(lowering->arena, &thunk->expression, OP_CONVERT, type, index);
    }
    if (!buffer->literal || access_elements(&thunk->nest, read) > 1 || !sym_is_fixed(read->offset))
        return expression_load(lowering->arena, &thunk->expression, access, type);

    struct node constant = {NODE_CONSTANT, .type = type};
    element_copy(type, constant.literal, 0, buffer->literal, read->offset.value);
    return expression_add(lowering->arena, &thunk->expression, constant);
}

/* Access 0 writes `to`. Access 1 reads `from`, which is a scalar or has the same dimensions. */
static struct thunk *begin_move(struct lowering *lowering, const struct view *from,
                                const struct view *to) {
    struct thunk *thunk = begin_thunk(lowering, THUNK_EXPRESSION);
    const struct view *views[] = {to, from};

    nest_add_access(lowering->arena, &thunk->nest, to, true);
    if (from)
        nest_add_access(lowering->arena, &thunk->nest, from, false);

    /* Adding a dimension cannot fail, since one of the two views has one stride for each
     * dimension. */
    for (int d = 0; d < to->rank; d++)
        nest_add_dimension(&thunk->nest, ROLE_OUTER, views,
                           (int[]){d, from && from->rank ? d : -1});

    append_thunk(lowering, thunk);
    return thunk;
}

void emit_copy(struct lowering *lowering, const struct view *from, dotrt_type type,
               const struct view *to, const char *reason) {
    struct thunk *thunk = begin_move(lowering, from, to);
    int value = load_node(lowering, thunk, 1, type);

    if (to->type != type && type_bits(type) != 4)
        value = expression_unary(lowering->arena, &thunk->expression, OP_CONVERT, to->type, value);

    expression_store(lowering->arena, &thunk->expression, 0, value);
    thunk->reason = reason;
}

void round_result(struct lowering *lowering) {
    struct view wide = lowering->views[lowering->value];
    struct sym_shape layout = own_layout(lowering);

    lowering->outputs[lowering->value] = NULL;
    struct view rounded = output_view(lowering, &layout);
    struct thunk *thunk = begin_move(lowering, &wide, &rounded);

    int value = expression_unary(lowering->arena, &thunk->expression, OP_CONVERT, layout.type,
                                 load_node(lowering, thunk, 1, wide.type));
    expression_store(lowering->arena, &thunk->expression, 0, value);
    thunk->reason = "4-bit floats are computed in a wider type, and then rounded";
}

void emit_fill(struct lowering *lowering, const struct view *scalar, dotrt_type type,
               const struct view *to) {
    struct thunk *thunk = begin_move(lowering, scalar, to);
    int value =
        scalar ? load_node(lowering, thunk, 1, type)
               : expression_constant(lowering->arena, &thunk->expression, type, (struct scalar){0});
    expression_store(lowering->arena, &thunk->expression, 0, value);
}

struct view emit_to_layout(struct lowering *lowering, const struct view *from, dotrt_type type,
                           const struct sym_shape *layout, const char *reason) {
    struct view copy = new_temporary(lowering, layout);
    emit_copy(lowering, from, type, &copy, reason);
    return copy;
}

bool is_dense_as(const struct view *view, dotrt_type type) {
    return view->buffer != INDEX_BUFFER && view->type == type && view_is_row_major(view);
}

void make_operand_row_major(struct lowering *lowering, int operand, const char *reason) {
    struct sym_shape layout = operand_layout(lowering, operand);
    struct view *view = operand_view(lowering, operand);
    *view = emit_to_layout(lowering, view, layout.type, &layout, reason);
}

const struct view *plain_operand(struct lowering *lowering, int operand) {
    const struct view *view = operand_view(lowering, operand);

    if (view->buffer == INDEX_BUFFER || type_bits(view->type) == 4 || !view_is_simple(view))
        make_operand_row_major(lowering, operand, "the operation takes plain arrays");
    return view;
}

/* Writes each f4e2m1fn as an f8e5m2 that is smaller by the difference of the two biases. The bits
 * seem then become s000eem0, even for a subnormal. */
static void spread_floats(struct lowering *lowering, const struct view *from, struct view to) {
    struct arena *arena = lowering->arena;
    to.type = DOTRT_F8E5M2;

    struct thunk *thunk = begin_move(lowering, from, &to);
    struct expression *expression = &thunk->expression;
    int value = expression_unary(arena, expression, OP_CONVERT, DOTRT_F32,
                                 load_node(lowering, thunk, 1, DOTRT_F4E2M1FN));
    int factor =
        expression_constant(arena, expression, DOTRT_F32, (struct scalar){.real = 0x1p-14});

    value = expression_binary(arena, expression, OP_MULTIPLY, value, factor);
    value = expression_unary(arena, expression, OP_CONVERT, to.type, value);
    expression_store(arena, expression, 0, value);
    thunk->reason = ordered_for_packing;
}

static int with_byte(struct arena *arena, struct expression *expression, enum op op, int value,
                     uint64_t byte) {
    return expression_binary(
        arena, expression, op, value,
        expression_constant(arena, expression, DOTRT_U8, (struct scalar){.integer = byte}));
}

/* Returns a byte whose low half is the element that the access reads. */
static int load_nibble(struct arena *arena, struct expression *expression, int access,
                       dotrt_type type) {
    int byte = expression_load(arena, expression, access, DOTRT_U8);
    if (type_is_exact(type))
        return byte;

    int magnitude = with_byte(arena, expression, OP_SHIFT_RIGHT_LOGICAL, byte, 1);
    int sign = with_byte(arena, expression, OP_SHIFT_RIGHT_LOGICAL, byte, 4);
    return expression_binary(arena, expression, OP_OR, magnitude, sign);
}

/* Packs 4-bit elements into `count` bytes from `first` on. Without `pairs`, only the low half of
 * each byte gets an element. */
static void pack_bytes(struct lowering *lowering, dotrt_type type, int from, int to, symint first,
                       symint count, bool pairs) {
    struct arena *arena = lowering->arena;
    struct view packed = view_of_shape(to, &(struct sym_shape){DOTRT_U8, 1, {count}, {sym(1)}});
    struct view low = view_of_shape(from, &(struct sym_shape){DOTRT_U8, 1, {count}, {sym(2)}});
    packed.offset = first;
    low.offset = sym_times(first, 2);

    struct thunk *thunk = begin_move(lowering, &low, &packed);
    struct expression *expression = &thunk->expression;
    int value = with_byte(arena, expression, OP_AND, load_nibble(arena, expression, 1, type), 15);

    if (pairs) {
        struct access next = *thunk_access(thunk, 1);
        next.offset = sym_plus(next.offset, 1);
        APPEND(arena, &thunk->nest.accesses, next);

        int high =
            with_byte(arena, expression, OP_SHIFT_LEFT, load_nibble(arena, expression, 2, type), 4);
        value = expression_binary(arena, expression, OP_OR, value, high);
    }

    expression_store(arena, expression, 0, value);
    thunk->reason = "4-bit elements are packed two to a byte";
}

void emit_packed_nibbles(struct lowering *lowering, const struct view *from,
                         const struct sym_shape *shape, int buffer) {
    struct view spread = new_temporary(lowering, shape);
    symint count = sym_shape_elements(shape), odd, pairs = sym_divide(count, sym(2), &odd);

    if (type_is_exact(shape->type))
        emit_copy(lowering, from, shape->type, &spread, ordered_for_packing);
    else
        spread_floats(lowering, from, spread);

    if (pairs.value > 0)
        pack_bytes(lowering, shape->type, spread.buffer, buffer, sym(0), pairs, true);
    if (sym_pin(odd) != 0)
        pack_bytes(lowering, shape->type, spread.buffer, buffer, pairs, sym(1), false);
}

static bool slice_view(struct view *view, const struct instruction *instruction) {
    struct int_list slice = instruction->attributes.slice;

    for (int d = 0; d < instruction->shape.rank; d++) {
        if (!view_slice(view, d, instruction_entry(instruction, slice, 3 * d),
                        instruction_dim(instruction, d), slice_range(slice, d).stride, view))
            return false;
    }
    return true;
}

static bool try_view(struct lowering *lowering) {
    const struct attributes *attributes = &lowering->instruction->attributes;
    struct sym_shape shape = sym_shape_of(lowering->instruction);
    struct view *view = &lowering->views[lowering->value];
    *view = *operand_view(lowering, 0);

    switch (lowering->instruction->op) {
    case OP_TRANSPOSE:
        *view = view_transpose(view, attributes->dimensions.items);
        return true;
    case OP_REVERSE:
        *view = view_reverse(view, attributes->dimensions);
        return true;
    case OP_RESHAPE:
        return view_reshape(view, &shape, view);
    case OP_BROADCAST:
        return view_broadcast(view, &shape, attributes->dimensions, view);
    case OP_SLICE:
        return slice_view(view, lowering->instruction);
    default:
        return true;
    }
}

/* Strides can express every view of a row-major array, so the second try succeeds. */
void lower_view(struct lowering *lowering) {
    while (!try_view(lowering))
        make_operand_row_major(lowering, 0, irregular_view);
}

/* Returns a buffer that starts with the operand, row-major and with 4-bit elements packed. An
 * operand that is read as a wider type is always copied, since a caller's buffer need only be
 * aligned to its own elements. */
static int bytes_of_operand(struct lowering *lowering) {
    const struct view *view = operand_view(lowering, 0);
    struct sym_shape shape = operand_layout(lowering, 0);

    if (view->buffer != INDEX_BUFFER && view->type == shape.type && sym_is(view->offset, 0) &&
        view_is_row_major(view) &&
        type_bits(lowering->instruction->shape.type) <= type_bits(shape.type))
        return view->buffer;

    if (type_bits(shape.type) > 4)
        return emit_to_layout(lowering, view, shape.type, &shape,
                              "its bytes are read as another type")
            .buffer;

    symint bytes = sym_shape_bytes(&shape);
    int packed = plan_add_buffer(lowering->plan, BUFFER_TEMPORARY, lowering->name, bytes);
    emit_packed_nibbles(lowering, view, &shape, packed);
    return packed;
}

void lower_bitcast_convert(struct lowering *lowering) {
    const struct view *from = operand_view(lowering, 0);
    struct view *view = &lowering->views[lowering->value];
    struct sym_shape shape = own_layout(lowering);

    dotrt_type type = operand_shape(lowering, 0)->type;
    if (type_bits(type) == type_bits(shape.type) && from->type == type &&
        from->buffer != INDEX_BUFFER) {
        *view = *from;
        view->type = shape.type;
    } else {
        *view = view_of_shape(bytes_of_operand(lowering), &shape);
    }
}

void lower_concatenate(struct lowering *lowering) {
    const struct instruction *instruction = lowering->instruction;
    int along = (int)instruction->attributes.dimensions.items[0];
    struct sym_shape layout = own_layout(lowering);
    struct view whole = output_view(lowering, &layout);
    symint start = sym(0);
    plan_buffer(lowering->plan, whole.buffer)->has_disjoint_writers = true;

    for (int i = 0; i < instruction->operand_count; i++) {
        symint size = operand_layout(lowering, i).dims[along];
        struct view part;

        if (size.value > 0 && view_slice(&whole, along, start, size, 1, &part))
            emit_copy(lowering, operand_view(lowering, i), layout.type, &part,
                      "a concatenation puts its operands side by side");
        start = sym_add(start, size);
    }
}

/* Narrows both views to the elements that negative padding keeps. Returns false if none is kept. */
static bool narrow_to_kept(struct view *from, struct view *to, int d,
                           const struct instruction *pad) {
    struct int_list padding = pad->attributes.padding;
    int64_t step = padding_at(padding, d).interior + 1;
    symint low = instruction_entry(pad, padding, 3 * d), room = sym_subtract(view_size(to, d), low);
    if (!sym_guard_at_most(sym(1), room))
        return false;

    symint first =
        sym_guard_at_most(sym(0), low) ? sym(0) : sym_divide_up(sym_times(low, -1), step);
    symint fitting = sym_divide_up(room, step), size = view_size(from, d);
    symint count = sym_subtract(sym_guard_at_most(size, fitting) ? size : fitting, first);

    return sym_guard_at_most(sym(1), count) && view_slice(from, d, first, count, 1, from) &&
           view_slice(to, d, sym_add(low, sym_times(first, step)), count, step, to);
}

void lower_pad(struct lowering *lowering) {
    struct sym_shape layout = own_layout(lowering);
    struct view whole = output_view(lowering, &layout);

    emit_fill(lowering, operand_view(lowering, 1), layout.type, &whole);
    if (shape_elements(operand_shape(lowering, 0)) == 0)
        return;
    if (!view_is_simple(operand_view(lowering, 0)))
        make_operand_row_major(lowering, 0, irregular_view);

    struct view from = *operand_view(lowering, 0);
    struct view to = whole;
    for (int d = 0; d < layout.rank; d++) {
        if (!narrow_to_kept(&from, &to, d, lowering->instruction))
            return;
    }
    emit_copy(lowering, &from, layout.type, &to, "a pad puts its operand among the padding");
}
