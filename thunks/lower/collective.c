/* Lowers collectives. A collective sends dense arrays whose gathered or scattered dimension is
 * outermost, so that each rank's share is contiguous. */
#include "thunks/lower/lower.h"

#include "ir/rules/collective.h"

/* Returns the type in which elements are sent. NCCL and MPI lack most narrow types, or saturate
 * their sums. */
static dotrt_type sent_type(const struct lowering *lowering) {
    dotrt_type type = lowering->instruction->shape.type;
    bool is_half = type == DOTRT_F16 || type == DOTRT_BF16;

    if (!op_takes(lowering->instruction->op, ATTRIBUTE_REDUCER) || type_bits(type) >= 32 ||
        (is_half && lowering->plan->target.reduces_halves) || type == DOTRT_S4 || type == DOTRT_U4)
        return temporary_type(type);

    if (type_kind(type) == KIND_FLOAT)
        return DOTRT_F32;
    return type_kind(type) == KIND_SIGNED ? DOTRT_S32 : DOTRT_U32;
}

/* The layout in which the operand is sent, or the result is received. */
struct message {
    int64_t order[MAX_RANK]; /* the array's dimensions, from the outermost */
    struct sym_shape shape;  /* row-major in that order */
};

static struct message message_of(const struct lowering *lowering, struct sym_shape shape) {
    int along = collective_dimension(&lowering->instruction->attributes);
    struct message message = {.shape = {sent_type(lowering), shape.rank}};

    for (int d = 0; d < shape.rank; d++) {
        message.order[d] = d == 0 ? along : d <= along ? d - 1 : d;
        message.shape.dims[d] = shape.dims[message.order[d]];
    }

    message.shape = sym_shape_row_major(message.shape);
    return message;
}

static struct view pack(struct lowering *lowering, const struct message *message) {
    struct view view = view_transpose(operand_view(lowering, 0), message->order);

    if (is_dense_as(&view, message->shape.type))
        return view;
    return emit_to_layout(lowering, &view, lowering->instruction->shape.type, &message->shape,
                          "a collective sends a dense array, in a type that its library takes");
}

/* Returns a view of the instruction's output, transposed to the message's order. */
static struct view destination(struct lowering *lowering, const struct message *message) {
    struct sym_shape layout = own_layout(lowering);
    for (int d = 0; d < layout.rank; d++)
        layout.strides[message->order[d]] = message->shape.strides[d];

    struct view view = output_view(lowering, &layout);
    return view_transpose(&view, message->order);
}

static const struct collective *describe(struct lowering *lowering) {
    const struct instruction *instruction = lowering->instruction;
    struct grid grid = lowering->program->grid;
    struct collective *collective = NEW(lowering->arena, struct collective);

    collective->op = instruction->op;
    collective->reducer = instruction->attributes.reducer;
    if (instruction->operand_count == 0)
        return collective;

    collective->groups =
        collective_groups(lowering->arena, grid, instruction->op, &instruction->attributes);
    collective->members = collective_group_size(grid, instruction->op, &instruction->attributes);

    struct digest digest = {0};
    digest_numbers(&digest, collective->groups.items, collective->groups.count);
    collective->groups_digest = digest;
    return collective;
}

static bool leaves_a_rank_out(const struct lowering *lowering, const struct collective *permute) {
    const int numbers_in_pair = 3; /* source, target and the group's terminator */
    return permute->op == OP_COLLECTIVE_PERMUTE &&
           permute->groups.count / numbers_in_pair < grid_ranks(lowering->program->grid);
}

void lower_collective(struct lowering *lowering) {
    const struct instruction *instruction = lowering->instruction;
    const struct collective *collective = describe(lowering);
    int operands = instruction->operand_count;

    struct sym_shape *shapes = NEW_ARRAY(lowering->arena, struct sym_shape, operands + 1);
    struct thunk *thunk = begin_thunk(lowering, THUNK_COLLECTIVE);
    thunk->call = (struct call){shapes, operands, .collective = collective};

    if (operands > 0) {
        struct message sent = message_of(lowering, operand_layout(lowering, 0));
        struct view from = pack(lowering, &sent);

        shapes[0] = sent.shape;
        nest_add_access(lowering->arena, &thunk->nest, &from, false);
    }

    struct message received = message_of(lowering, own_layout(lowering));
    struct view result = destination(lowering, &received);
    bool is_direct = is_dense_as(&result, received.shape.type);
    struct view to = is_direct ? result : new_temporary(lowering, &received.shape);

    if (leaves_a_rank_out(lowering, collective))
        emit_fill(lowering, NULL, to.type, &to);

    shapes[operands] = received.shape;
    nest_add_access(lowering->arena, &thunk->nest, &to, true);
    append_thunk(lowering, thunk);

    if (!is_direct)
        emit_copy(lowering, &to, to.type, &result,
                  "a collective receives a dense array, in a type that its library takes");
}
