/* Lowers custom calls, and the calls of bodies that control flow has become. The user's function
 * sees only dense row-major arrays, and a body sees the layouts of its ports. */
#include "thunks/lower/lower.h"

#include <string.h>

static struct view no_memory(dotrt_type type) {
    return (struct view){INDEX_BUFFER, .type = type};
}

/* Unlike a temporary, an array that a call takes or gives has its 4-bit elements packed. */
static struct view new_array(struct lowering *lowering, const struct sym_shape *layout) {
    return view_of_shape(
        plan_add_buffer(lowering->plan, BUFFER_TEMPORARY, lowering->name, sym_shape_bytes(layout)),
        layout);
}

static void fill_array(struct lowering *lowering, const struct view *from,
                       const struct sym_shape *layout, const struct view *to, const char *reason) {
    if (type_bits(layout->type) == 4)
        emit_packed_nibbles(lowering, from, layout, to->buffer);
    else
        emit_copy(lowering, from, layout->type, to, reason);
}

static struct view operand_in(struct lowering *lowering, int operand,
                              const struct sym_shape *layout) {
    const struct view *view = operand_view(lowering, operand);
    if (shape_elements(operand_shape(lowering, operand)) == 0)
        return no_memory(layout->type);

    struct view wanted = view_of_shape(view->buffer, layout);
    int64_t aligned_bits = INT64_C(8) * PORT_ALIGNMENT;
    wanted.offset = view->offset;

    if (view->buffer != INDEX_BUFFER && view_equal(view, &wanted) &&
        sym_alignment(aligned_bits, view->offset, type_array_bytes(layout->type, 8)) ==
            aligned_bits)
        return *view;

    struct view copy = new_array(lowering, layout);
    fill_array(lowering, view, layout, &copy, "a call takes dense row-major arrays");
    return copy;
}

/* A result that aliases an operand starts as a copy of that operand. */
static struct view dense_result(struct lowering *lowering, int value, int64_t updated) {
    int call = lowering->value;
    struct sym_shape layout = value_layout(lowering, value);
    if (shape_elements(program_shape(lowering->program, value)) == 0)
        return no_memory(layout.type);

    focus_on(lowering, value);
    if (!lowering->outputs[value]) {
        struct view array = new_array(lowering, &layout);
        lowering->outputs[value] = arena_copy(lowering->arena, &array, 1, sizeof array);
    }
    struct view view = output_view(lowering, &layout);
    focus_on(lowering, call);

    if (updated >= 0)
        fill_array(lowering, operand_view(lowering, (int)updated), &layout, &view,
                   "the call updates an operand that is still needed, or is not its own");
    return view;
}

static void follow_ports(const struct body *body, struct sym_shape *shapes) {
    FOR_EACH_INDEXED(i, const struct body_port *, port, body->ports[DOTRT_PARAMETERS]) {
        if (!port->is_window)
            shapes[port->argument] = sym_shape_of_port(body->program, DOTRT_PARAMETERS, i);
    }
}

static const char *keep(struct lowering *lowering, const char *string) {
    return string ? arena_string(lowering->arena, string, strlen(string)) : "";
}

void lower_custom_call(struct lowering *lowering) {
    const struct instruction *call = lowering->instruction;
    struct int_list aliases = call->attributes.operand_aliases;
    const struct control *control = call->attributes.control;
    int operands = call->operand_count, results;
    int first = program_custom_results(lowering->program, lowering->value, &results);

    struct view *views = NEW_ARRAY(lowering->arena, struct view, operands + results);
    struct sym_shape *shapes = NEW_ARRAY(lowering->arena, struct sym_shape, operands + results);

    for (int i = 0; i < results; i++) {
        shapes[operands + i] = value_layout(lowering, first + i);
        views[operands + i] =
            dense_result(lowering, first + i, i < aliases.count ? aliases.items[i] : -1);
    }

    for (int i = 0; i < operands; i++)
        shapes[i] = operand_layout(lowering, i);
    for (int i = 0; control && i < control->body_count; i++)
        follow_ports(&control->bodies[i], shapes);

    for (int i = 0; i < operands; i++) {
        int result = int_list_find(aliases, i);
        views[i] = result >= 0 ? views[operands + result] : operand_in(lowering, i, &shapes[i]);
    }

    struct thunk *thunk = begin_thunk(lowering, control ? THUNK_CONTROL : THUNK_CUSTOM);
    thunk->call =
        (struct call){shapes, operands, keep(lowering, call->attributes.target),
                      .config = keep(lowering, call->attributes.config), .control = control};

    for (int i = 0; i < operands + results; i++)
        nest_add_access(lowering->arena, &thunk->nest, &views[i],
                        i >= operands && views[i].buffer != INDEX_BUFFER);
    append_thunk(lowering, thunk);
}
