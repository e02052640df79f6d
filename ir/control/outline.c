/* The pass `control-flow`: copies instructions into bodies, and connects the bodies to calls. */
#include "ir/control/outliner.h"

enum {
    MAX_REMATERIALISED = 64 /* instructions for one value */
};

/* ---- Calls ----------------------------------------------------------------------------------- */

/* A call's description must outlive the pass, so the outermost program holds it. */
static struct arena *lasting(const struct outliner *outliner) {
    return &outliner->rewrite->to.program->arena;
}

struct outlined_call *call_begin(struct outliner *outliner, struct scope *caller,
                                 enum control_kind kind, int body_count) {
    struct outlined_call *call = NEW(outliner->scratch, struct outlined_call);
    call->caller = caller;
    call->control = NEW(lasting(outliner), struct control);
    *call->control = (struct control){
        kind, sym(1), NEW_ARRAY(lasting(outliner), struct body, body_count), body_count};
    return call;
}

int call_add_operand(struct outliner *outliner, struct outlined_call *call, int value) {
    APPEND(outliner->scratch, &call->operands.list, value);
    return call->operands.list.count - 1;
}

int call_add_result(struct outliner *outliner, struct outlined_call *call, int like, int initial) {
    APPEND(outliner->scratch, &call->results.list, like);
    APPEND(outliner->scratch, &call->aliases, initial);
    return call->results.list.count - 1;
}

int call_finish(struct outlined_call *call, const struct outliner *outliner, const char *name) {
    struct emitter *to = &call->caller->to;
    struct attributes attributes = {.target = call->control->kind == CONTROL_CASE ? "case" : "loop",
                                    .operand_aliases = {call->aliases.items, call->aliases.count},
                                    .control = call->control};
    int value = emit(to, (struct request){OP_CUSTOM_CALL, name, call->operands.list.items,
                                          call->operands.list.count,
                                          &(dotrt_shape){DOTRT_PRED, 1, {0}, {1}}, attributes});

    FOR_EACH_VALUE(int, like, call->results.list) {
        const struct instruction *own = program_at(outliner->from, like);
        bool is_flag = own->op == OP_LOOP;
        struct sym_dims dims = is_flag ? (struct sym_dims){0} : program_dims(outliner->from, like);
        struct request result = {OP_CUSTOM_RESULT, is_flag ? NULL : own->name, &value, 1,
                                 .attributes.control = call->control};

        emit_shaped(to, result, is_flag ? DOTRT_S32 : own->shape.type, &dims);
    }
    return value + 1;
}

/* ---- Bodies ---------------------------------------------------------------------------------- */

struct scope *body_begin(struct outliner *outliner, struct outlined_call *call, int number,
                         const char *name) {
    dotrt_program *owner = outliner->rewrite->to.program;
    if (call->caller->to.error)
        return NULL;

    APPEND(&owner->arena, &owner->bodies, NULL);
    dotrt_program **made = &owner->bodies.items[owner->bodies.count - 1];
    if ((call->caller->to.error = program_create(name, made)))
        return NULL;

    dotrt_program *program = call->control->bodies[number].program = *made;
    program->grid = owner->grid;
    program->sizes = owner->sizes;
    program->symbols = owner->symbols;
    program->xla = outliner->from->xla;
    program->is_as_written = outliner->from->is_as_written;

    struct scope *scope = NEW(outliner->scratch, struct scope);
    *scope = (struct scope){
        {program, name},
        call,
        &call->control->bodies[number],
        .repeats = call->caller->repeats * (double)sym_highest(call->control->count),
    };
    return scope;
}

int body_add_parameter(struct outliner *outliner, struct scope *scope,
                       const struct instruction *like, struct body_port port) {
    struct sym_dims dims = sym_dims_of(&like->shape, like->dims);
    APPEND(lasting(outliner), &scope->body->ports[DOTRT_PARAMETERS], port);
    return emit_shaped(&scope->to, (struct request){OP_PARAMETER, like->name}, like->shape.type,
                       &dims);
}

void body_add_result(struct outliner *outliner, struct scope *scope, int value,
                     struct body_port port, int alias) {
    APPEND(lasting(outliner), &scope->body->ports[DOTRT_RESULTS], port);
    if (scope->to.error)
        return;

    dotrt_shape shape = shape_row_major(program_shape(scope->to.program, value));
    scope->to.error = program_add_result(scope->to.program, value, &shape, alias);
}

void body_finish(struct scope *scope) {
    struct emitter *caller = &scope->call->caller->to;
    caller->error = error_first(caller->error, scope->to.error);
}

/* ---- The values that a body takes from outside ----------------------------------------------- */

static bool is_generated(const dotrt_program *program, int value, int *budget) {
    const struct instruction *own = program_at(program, value);
    bool is =
        --*budget >= 0 && (own->op == OP_CONSTANT || own->op == OP_IOTA || op_is_view(own->op) ||
                           (op_is_elementwise(own->op) && !op_table[own->op].costly));

    for (int i = 0; is && i < own->operand_count; i++)
        is = is_generated(program, own->operands[i], budget);
    return is;
}

/* A view moves no data, and a mask of iotas and constants fuses into its users. As an operand of
 * the call, either would have to be written to memory. */
bool is_rematerialised(const dotrt_program *program, int value) {
    int views = 0;
    for (int viewed = value;
         op_is_view(program_at(program, viewed)->op) && views <= MAX_REMATERIALISED;
         viewed = program_at(program, viewed)->operands[0])
        views++;

    return views > 0 ? views <= MAX_REMATERIALISED
                     : is_generated(program, value, &(int){MAX_REMATERIALISED});
}

static const char *key_of(const struct outliner *outliner, int value) {
    return arena_printf(outliner->scratch, "%d", value);
}

int body_import_as(struct outliner *outliner, struct scope *scope, int operand) {
    int outer = scope->call->operands.list.items[operand];
    int own =
        body_add_parameter(outliner, scope, program_at(scope->call->caller->to.program, outer),
                           (struct body_port){operand});

    table_set(outliner->scratch, &scope->imports, key_of(outliner, outer), own);
    return own;
}

/* A parameter keeps its layout in the body, so that the call need not copy it. */
static int import_parameter(struct outliner *outliner, struct scope *scope, int outer) {
    const dotrt_program *caller = scope->call->caller->to.program;
    struct body_port port = {call_add_operand(outliner, scope->call, outer)};
    int own = emit(&scope->to, request_like(program_at(caller, outer), NULL));

    APPEND(lasting(outliner), &scope->body->ports[DOTRT_PARAMETERS], port);
    FOR_EACH(const struct port *, given, caller->ports[DOTRT_PARAMETERS]) {
        if (given->value == outer && !scope->to.error)
            program_last_port(scope->to.program, DOTRT_PARAMETERS)->keeps_strides =
                given->keeps_strides;
    }
    return own;
}

/* `outer` is a value of the caller's program. */
static int import(struct outliner *outliner, struct scope *scope, int outer) {
    const dotrt_program *caller = scope->call->caller->to.program;
    const struct instruction *like = program_at(caller, outer);
    const char *key = key_of(outliner, outer);
    int own = table_find(&scope->imports, key);
    if (own >= 0)
        return own;

    if (is_rematerialised(caller, outer)) {
        int operands[3] = {0};
        for (int i = 0; i < like->operand_count; i++)
            operands[i] = import(outliner, scope, like->operands[i]);
        own = emit(&scope->to, request_like(like, operands));
    } else if (like->op == OP_PARAMETER) {
        own = import_parameter(outliner, scope, outer);
    } else {
        own = body_import_as(outliner, scope, call_add_operand(outliner, scope->call, outer));
    }

    table_set(outliner->scratch, &scope->imports, key, own);
    return own;
}

int scope_value(struct outliner *outliner, struct scope *scope, struct copied copied) {
    if (copied.scope == scope)
        return copied.value;

    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the value is of an enclosing scope */
    return import(outliner, scope, scope_value(outliner, scope->call->caller, copied));
}

/* ---- The pass -------------------------------------------------------------------------------- */

static void copy_instruction(struct outliner *outliner, struct scope *scope, int value) {
    const struct instruction *own = program_at(outliner->from, value);
    int *operands = NEW_ARRAY(outliner->scratch, int, own->operand_count);

    for (int i = 0; i < own->operand_count; i++)
        operands[i] = scope_operand(outliner, scope, own->operands[i]);
    outliner->copies[value] = (struct copied){scope, emit(&scope->to, request_like(own, operands))};
}

void copy_members(struct outliner *outliner, struct scope *scope, struct values members) {
    for (int i = 0; i < members.list.count && !scope->to.error; i++) {
        int value = members.list.items[i];
        const struct instruction *own = program_at(outliner->from, value);

        if (own->op == OP_LOOP)
            outline_loop(outliner, scope, value);
        else if (own->op == OP_LOOP_RESULT)
            outliner->copies[value] = outliner->copies[own->operands[1]];
        else if (own->op == OP_CASE && outliner->regions.values[value].leader == value)
            outline_conditional(outliner, scope, value);
        else if (!op_is_control(own->op) && !outliner->is_given[value])
            copy_instruction(outliner, scope, value);
    }
}

/* A body takes the strides of a parameter from the parameter's port, so the ports come first. */
static struct values copy_parameters(struct outliner *outliner, struct scope *top) {
    struct values others = {0};

    FOR_EACH(const struct port *, port, outliner->from->ports[DOTRT_PARAMETERS]) {
        copy_instruction(outliner, top, port->value);
        if (!top->to.error)
            program_last_port(top->to.program, DOTRT_PARAMETERS)->keeps_strides =
                port->keeps_strides;
    }

    for (int value = 0; value < outliner->from->instructions.count; value++) {
        if (outliner->regions.values[value].region == TOP_REGION &&
            program_at(outliner->from, value)->op != OP_PARAMETER)
            APPEND(outliner->scratch, &others.list, value);
    }
    return others;
}

dotrt_error *outline_control_flow(struct rewrite *rewrite) {
    const dotrt_program *from = rewrite->from;
    if (!program_has_control_flow(from))
        return NULL;

    struct outliner outliner = {
        rewrite,
        rewrite->scratch,
        from,
        .copies = NEW_ARRAY(rewrite->scratch, struct copied, from->instructions.count),
        .is_given = NEW_ARRAY(rewrite->scratch, bool, from->instructions.count),
    };
    TRY(find_regions(rewrite->scratch, from, &outliner.regions));
    TRY(rewrite_begin(rewrite));

    struct scope top = {{rewrite->to.program, from->name}, .repeats = 1};
    copy_members(&outliner, &top, copy_parameters(&outliner, &top));
    TRY(top.to.error);

    FOR_EACH(const struct port *, result, from->ports[DOTRT_RESULTS]) {
        rewrite_replace(rewrite, result->value, outliner.copies[result->value].value);
    }
    return rewrite_finish(rewrite);
}
