/* Walks the program to lower each instruction, and gives parameters and results their buffers. */
#include "thunks/lower/lower.h"

#include <string.h>

#include "ir/passes/passes.h"
#include "layout/assign.h"

struct thunk *begin_thunk(struct lowering *lowering, enum thunk_kind kind) {
    return thunk_new(lowering->arena, kind, lowering->name);
}

void append_thunk(struct lowering *lowering, struct thunk *thunk) {
    APPEND(lowering->arena, &lowering->plan->root.members, thunk);
}

/* No library multiplies f8e4m3, so a dot of f4e2m1fn never gets the shorter sums of an fp8 GEMM. */
dotrt_type temporary_type(dotrt_type type) {
    switch (type) {
    case DOTRT_S4:
        return DOTRT_S8;
    case DOTRT_U4:
        return DOTRT_U8;
    case DOTRT_F4E2M1FN:
        return DOTRT_F8E4M3;
    default:
        return type;
    }
}

struct view new_temporary(struct lowering *lowering, const struct sym_shape *layout) {
    struct sym_shape stored = *layout;
    stored.type = temporary_type(layout->type);

    symint bytes = sym_shape_bytes(&stored);
    return view_of_shape(plan_add_buffer(lowering->plan, BUFFER_TEMPORARY, lowering->name, bytes),
                         &stored);
}

struct view output_view(struct lowering *lowering, const struct sym_shape *layout) {
    if (!lowering->outputs[lowering->value]) {
        struct view view = new_temporary(lowering, layout);
        lowering->outputs[lowering->value] = arena_copy(lowering->arena, &view, 1, sizeof view);
    }
    return lowering->views[lowering->value] = *lowering->outputs[lowering->value];
}

void focus_on(struct lowering *lowering, int value) {
    lowering->value = value;
    lowering->instruction = program_at(lowering->program, value);

    /* The name is copied, since the plan outlives a program that a pass made. */
    const char *name = lowering->instruction->name;
    lowering->name = arena_string(lowering->arena, name, strlen(name));
}

static void lower_constant(struct lowering *lowering) {
    const struct attributes *attributes = &lowering->instruction->attributes;
    struct sym_shape layout = own_layout(lowering);
    if (attributes->splat)
        memset(layout.strides, 0, sizeof layout.strides);

    int64_t bytes = sym_pin(sym_shape_bytes(&layout));
    int buffer = plan_add_buffer(lowering->plan, BUFFER_CONSTANT, lowering->name, sym(bytes));

    plan_buffer(lowering->plan, buffer)->literal =
        bytes <= MAX_FOLDED_BYTES
            ? arena_copy(lowering->arena, attributes->literal, (size_t)bytes, 1)
            : attributes->literal;
    lowering->views[lowering->value] = view_of_shape(buffer, &layout);
}

static void lower_iota(struct lowering *lowering) {
    struct sym_shape layout = own_layout(lowering);
    memset(layout.strides, 0, sizeof layout.strides);
    layout.strides[lowering->instruction->attributes.iota_dimension] = sym(1);
    lowering->views[lowering->value] = view_of_shape(INDEX_BUFFER, &layout);
}

static void lower_instruction(struct lowering *lowering) {
    static void (*const lowerings[OP_COUNT])(struct lowering *) = {
        [OP_DOT] = lower_dot,
        [OP_RAGGED_DOT] = lower_dot,
        [OP_SCALED_DOT] = lower_mxfp8_dot, /* expand-dots leaves no other scaled dot */
        [OP_CONSTANT] = lower_constant,
        [OP_IOTA] = lower_iota,
        [OP_TRIANGULAR_SOLVE] = lower_solve,
        [OP_REDUCE] = lower_reduce,
        [OP_CONCATENATE] = lower_concatenate,
        [OP_PAD] = lower_pad,
        [OP_GATHER] = lower_gather,
        [OP_DYNAMIC_SLICE] = lower_dynamic_slice,
        [OP_DYNAMIC_UPDATE_SLICE] = lower_dynamic_update,
        [OP_BITCAST_CONVERT] = lower_bitcast_convert,
        [OP_SCATTER] = lower_scatter,
        [OP_CUMULATIVE] = lower_cumulative,
        [OP_ARGSORT] = lower_argsort,
    };
    enum op op = lowering->instruction->op;

    if (lowerings[op])
        lowerings[op](lowering);
    else if (op_is_collective(op))
        lower_collective(lowering);
    else if (op_is_view(op))
        lower_view(lowering);
    else if (op_is_elementwise(op))
        lower_elementwise(lowering);

    bool computes_in_memory = op == OP_SCATTER || op == OP_TRIANGULAR_SOLVE ||
                              (op != OP_REDUCE && op_takes(op, ATTRIBUTE_REDUCER));
    if (computes_in_memory && lowering->instruction->shape.type == DOTRT_F4E2M1FN)
        round_result(lowering);
}

static void add_port_buffers(struct lowering *lowering, dotrt_side side) {
    for (int i = 0; i < lowering->program->ports[side].count; i++) {
        const dotrt_port *port = dotrt_program_port(lowering->plan->program, side, i);
        enum buffer_kind kind = side == DOTRT_PARAMETERS ? BUFFER_PARAMETER
                                : port->alias >= 0       ? BUFFER_ALIASED_RESULT
                                                         : BUFFER_RESULT;

        struct sym_shape shape = sym_shape_of_port(lowering->plan->program, side, i);
        int buffer = plan_add_buffer(lowering->plan, kind, port->name, sym_shape_bytes(&shape));
        plan_buffer(lowering->plan, buffer)->port = i;
    }
}

static struct view port_view(const struct lowering *lowering, dotrt_side side, int number) {
    const dotrt_program *given = lowering->plan->program;
    struct sym_shape shape = sym_shape_of_port(given, side, number);
    return view_of_shape(plan_port_buffer(lowering->plan, side, number), &shape);
}

/* True if the program runs as XLA wrote it, and the boundary of one of XLA's cuBLAS calls lies
 * between the two instructions. No fusion may cross that boundary. */
static bool are_kept_apart(const struct lowering *lowering, int first, int second) {
    const dotrt_program *given = lowering->plan->program;

    return given->is_as_written &&
           program_xla_call(given, program_at(lowering->program, first)->name) !=
               program_xla_call(given, program_at(lowering->program, second)->name);
}

static void keep_operands_of_calls(const struct lowering *lowering) {
    for (int i = 0; i < lowering->instruction->operand_count; i++) {
        int operand = lowering->instruction->operands[i];
        int buffer = lowering->views[operand].buffer;

        if (are_kept_apart(lowering, operand, lowering->value) && buffer >= 0)
            plan_buffer(lowering->plan, buffer)->is_kept = true;
    }
}

/* The check reads a collective's result from memory, since the reference evaluator cannot compute
 * what other ranks sent. */
static void keep_collective_result(const struct lowering *lowering) {
    const struct instruction *instruction = lowering->instruction;
    const struct view *output = lowering->outputs[lowering->value];

    if (output && (op_communicates(instruction->op) || instruction->ends_collective))
        plan_buffer(lowering->plan, output->buffer)->is_kept = true;
}

/* Lets the instruction that computes a result write straight into the result's buffer, through any
 * transposes and reshapes between them. */
static void choose_destination(struct lowering *lowering, int result) {
    const struct port *port = &lowering->program->ports[DOTRT_RESULTS].items[result];
    if (shape_elements(&port->declared.shape) == 0 || type_bits(port->declared.shape.type) == 4)
        return;

    struct view view = port_view(lowering, DOTRT_RESULTS, result);
    int writer = layout_trace_result(lowering->program, port->value, &view);

    if (writer >= 0 && !lowering->outputs[writer] && !are_kept_apart(lowering, writer, port->value))
        lowering->outputs[writer] = arena_copy(lowering->arena, &view, 1, sizeof view);
}

static const char *why_result_is_copied(const struct lowering *lowering, const struct view *from) {
    if (from->buffer == INDEX_BUFFER)
        return "the result is an iota";

    switch (plan_buffer(lowering->plan, from->buffer)->kind) {
    case BUFFER_PARAMETER:
        return "the result is a view of a parameter";
    case BUFFER_CONSTANT:
        return "the result is a constant";
    case BUFFER_TEMPORARY:
        return "the result is a view that its producer cannot write through";
    default:
        return "the result is a view of another result";
    }
}

/* Copies a result into its buffer, unless the value was computed there. */
static void deliver_result(struct lowering *lowering, int result) {
    const struct port *port = &lowering->program->ports[DOTRT_RESULTS].items[result];
    if (shape_elements(&port->declared.shape) == 0)
        return;

    const struct view *from = &lowering->views[port->value];
    struct view to = port_view(lowering, DOTRT_RESULTS, result);
    struct sym_shape shape = sym_shape_of_port(lowering->plan->program, DOTRT_RESULTS, result);
    struct view unchanged = view_of_shape(port->declared.alias, &shape);
    if (view_equal(from, &to) || (port->declared.alias >= 0 && view_equal(from, &unchanged)))
        return;

    focus_on(lowering, port->value);
    if (type_bits(shape.type) == 4)
        emit_packed_nibbles(lowering, from, &shape, to.buffer);
    else
        emit_copy(lowering, from, shape.type, &to, why_result_is_copied(lowering, from));
}

/* Lowering divides products of dimensions by each other, which cannot succeed if a product is too
 * large a polynomial. Forming each product first leaves a guard in that case. */
static bool has_tractable_shapes(const dotrt_program *program) {
    for (int value = 0; program->symbols && value < program->instructions.count; value++) {
        struct sym_shape shape = sym_shape_of(program_at(program, value));
        sym_shape_elements(&shape);
    }
    return !symbols_have_guards(program->symbols);
}

dotrt_error *lower_program(struct planner *planner) {
    const dotrt_program *program = planner->program;
    int count = program->instructions.count;
    struct lowering lowering = {
        .plan = planner->plan,
        .arena = &planner->plan->arena,
        .program = program,
        .forced_algorithm = planner->forced_algorithm,
        .views = NEW_ARRAY(planner->scratch, struct view, count),
        .outputs = NEW_ARRAY(&planner->plan->arena, const struct view *, count),
    };
    planner->outputs = lowering.outputs;
    if (!has_tractable_shapes(program))
        return NULL;

    add_port_buffers(&lowering, DOTRT_PARAMETERS);
    add_port_buffers(&lowering, DOTRT_RESULTS);

    for (int i = 0; i < program->ports[DOTRT_PARAMETERS].count; i++) {
        const struct port *parameter = &program->ports[DOTRT_PARAMETERS].items[i];
        lowering.views[parameter->value] = port_view(&lowering, DOTRT_PARAMETERS, i);
    }
    for (int i = 0; i < program->ports[DOTRT_RESULTS].count; i++)
        choose_destination(&lowering, i);

    for (int value = 0; value < count; value++) {
        focus_on(&lowering, value);
        keep_operands_of_calls(&lowering);

        if (lowering.instruction->op == OP_CUSTOM_CALL)
            lower_custom_call(&lowering);
        else if (shape_elements(&lowering.instruction->shape) > 0)
            lower_instruction(&lowering);
        keep_collective_result(&lowering);
    }

    for (int i = 0; i < program->ports[DOTRT_RESULTS].count; i++)
        deliver_result(&lowering, i);
    return NULL;
}
