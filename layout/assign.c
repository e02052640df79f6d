/* Chooses the layouts in which instructions write their results. */
#include "layout/assign.h"

#include "base/numbers.h"

/* Returns true if the operation can write its result directly through this view. */
static bool can_write(enum op op, const struct view *view) {
    if (op_is_custom(op) || op_is_collective(op) || op == OP_SCALED_DOT)
        return view_is_row_major(view);
    if (op == OP_CONCATENATE || op == OP_PAD || op == OP_RAGGED_DOT || op == OP_TRIANGULAR_SOLVE ||
        op_is_indexed(op) || op == OP_SCATTER || op == OP_CUMULATIVE || op == OP_ARGSORT)
        return view_is_simple(view);
    return op == OP_DOT || op == OP_REDUCE || (op_is_elementwise(op) && op != OP_BITCAST_CONVERT);
}

static struct view undo_transpose(const struct view *view, struct int_list order) {
    int64_t inverse[MAX_RANK];
    for (int d = 0; d < order.count; d++)
        inverse[order.items[d]] = d;
    return view_transpose(view, inverse);
}

/* JAX adds a dimension of size 1 by a broadcast. */
static bool only_reshapes(const dotrt_program *program, const struct instruction *broadcast) {
    struct int_list places = broadcast->attributes.dimensions;
    bool does = shape_elements(&broadcast->shape) ==
                shape_elements(program_shape(program, broadcast->operands[0]));

    for (int i = 1; does && i < places.count; i++)
        does = places.items[i - 1] < places.items[i];
    return does;
}

int layout_trace_result(const dotrt_program *program, int value, struct view *view) {
    for (;;) {
        const struct instruction *instruction = program_at(program, value);
        enum op op = instruction->op;
        if (op == OP_BROADCAST && only_reshapes(program, instruction))
            op = OP_RESHAPE;
        if (op != OP_COPY && op != OP_TRANSPOSE && op != OP_RESHAPE)
            return can_write(op, view) ? value : -1;

        value = instruction->operands[0];
        if (op == OP_TRANSPOSE)
            *view = undo_transpose(view, instruction->attributes.dimensions);

        struct sym_shape shape = sym_shape_of(program_at(program, value));
        if (op == OP_RESHAPE && !view_reshape(view, &shape, view))
            return -1;
    }
}

static int64_t distinct_elements(const struct view *view) {
    int64_t elements = 1;
    for (int i = 0; i < view->first_axis[view->rank]; i++) {
        if (view->axes[i].stride.value != 0)
            elements *= view->axes[i].extent.value;
    }
    return elements;
}

struct sym_shape layout_follow_operands(const struct instruction *instruction,
                                        const struct view *const *operands, int count) {
    const struct view *leader = operands[0];
    for (int i = 1; i < count; i++) {
        if (distinct_elements(operands[i]) > distinct_elements(leader))
            leader = operands[i];
    }

    struct sym_shape shape = sym_shape_of(instruction);
    dotrt_shape order = instruction->shape;
    if (distinct_elements(leader) < shape_elements(&order))
        return sym_shape_row_major(shape);

    for (int d = 0; d < order.rank; d++)
        order.strides[d] = abs64(view_stride(leader, d).value);
    sym_shape_follow(&shape, &order);
    return shape;
}
