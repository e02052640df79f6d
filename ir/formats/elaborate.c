#include "ir/formats/elaborate.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "ir/custom_call.h"
#include "ir/formats/elaborator.h"
#include "ir/formats/names.h"
#include "ir/formats/xla_gemm.h"
#include "ir/sized.h"

/* One inlined instance of a routine. */
struct frame {
    struct routine *routine;
    bool is_entry;
    const struct value *arguments;
    struct value *values; /* by link */
};

static dotrt_error *run_frame(struct elaborator *elaborator, struct frame *frame);

/* Tuples that repeat their elements grow exponentially, so their size is limited too. */
dotrt_error *make_tuple(struct value *elements, int count, struct value *tuple) {
    *tuple = (struct value){-1, count, elements, .depth = 1, .size = 1};

    for (int i = 0; i < count; i++) {
        elements[i].offset = tuple->size;
        tuple->size += elements[i].size;
        tuple->depth = (int)max64(tuple->depth, elements[i].depth + 1);
        if (tuple->size > MAX_INLINED_SIZE)
            return UNSUPPORTED("the tuple passes the limit of %d elements", MAX_INLINED_SIZE);
    }
    return verify_nesting(tuple->depth);
}

static dotrt_error *take_element(const struct value *tuple, int64_t index, struct value *element) {
    if (!is_tuple(tuple))
        return INVALID("element %" PRId64 " is taken from an array, not a tuple", index);
    if (index < 0 || index >= tuple->count)
        return INVALID("there is no element %" PRId64 " in a tuple of %d", index, tuple->count);

    *element = tuple->elements[index];
    return NULL;
}

static const char *describe(struct arena *arena, const dotrt_shape *shape, int count) {
    return shape ? arena_printf(arena, "%s", shape_text(shape).string)
                 : arena_printf(arena, "a tuple of %d", count);
}

/* Layouts may differ, and so may dimensions that the type leaves to be inferred. */
static bool fits_type(const dotrt_shape *shape, const struct value_type *type) {
    bool fits = shape->type == type->shape->type && shape->rank == type->shape->rank;
    for (int d = 0; fits && d < shape->rank; d++)
        fits = shape->dims[d] == type->shape->dims[d] ||
               (type->sizing && type->sizing->inferred >> d & 1);
    return fits;
}

static dotrt_error *verify_type(struct elaborator *elaborator, const struct value *value,
                                const struct value_type *type) {
    if (!type)
        return NULL;

    const dotrt_shape *shape =
        is_tuple(value) ? NULL : program_shape(elaborator->program, value->instruction);
    bool matches = shape && type->shape
                       ? fits_type(shape, type)
                       : !shape && !type->shape && value->count == type->elements.count;
    if (!matches)
        return INVALID("%s is declared where the value is %s",
                       describe(elaborator->scratch, type->shape, type->elements.count),
                       describe(elaborator->scratch, shape, value->count));

    for (int i = 0; i < value->count; i++)
        TRY(verify_type(elaborator, &value->elements[i], type->elements.items[i]));
    return NULL;
}

static struct value *gather_operands(struct elaborator *elaborator, const struct frame *frame,
                                     const struct link *link) {
    int count = link->statement->operands.count;
    struct value *operands = NEW_ARRAY(elaborator->scratch, struct value, count);

    for (int i = 0; i < count; i++)
        operands[i] = frame->values[link->operands[i]];
    return operands;
}

/* A long name is cut short, since every inlined instance copies it. */
static const char *instruction_name(struct arena *arena, const struct frame *frame,
                                    const struct statement *statement) {
    if (frame->is_entry || !statement->name)
        return statement->name;

    const char *callee = frame->routine->function->name;
    return arena_printf(arena, "%.*s.%.*s", name_cut(callee), callee, name_cut(statement->name),
                        statement->name);
}

static const void *keep_literal(dotrt_program *program, struct link *link,
                                const dotrt_shape *shape) {
    const struct attributes *attributes = &link->statement->attributes;

    if (!link->literal && attributes->literal && shape) {
        int64_t count = attributes->splat ? 1 : shape_elements(shape);
        link->literal = arena_copy(&program->arena, attributes->literal,
                                   type_array_bytes(shape->type, count), 1);
    }
    return link->literal;
}

/* A bitcast reads its operand in the layout that the text gives it there, which may not be the
 * layout of the value that a call or a tuple passed along. */
static dotrt_error *relayout(dotrt_program *program, const struct statement *source,
                             const char *name, int *operand) {
    const dotrt_shape *shape = source->type ? source->type->shape : NULL;
    if (!shape || shape_same_layout(shape, program_shape(program, *operand)))
        return NULL;

    int original = *operand;
    struct request copy = {OP_COPY, arena_printf(&program->arena, "%s.operand", name), &original, 1,
                           .shape = shape};
    return program_declare(program, &copy, source->type->sizing, operand);
}

static dotrt_error *add_tuple_call(struct elaborator *elaborator, const struct request *request,
                                   const struct value_type *tuple, struct value *value) {
    struct value *elements = NEW_ARRAY(elaborator->scratch, struct value, tuple->elements.count);
    int first;
    TRY(declare_tuple_call(elaborator->program, request, tuple, &first));

    for (int i = 0; i < tuple->elements.count; i++)
        elements[i] = array_value(first + i);
    return make_tuple(elements, tuple->elements.count, value);
}

static dotrt_error *list_arrays(const struct frame *frame, const struct link *link, int *operands) {
    const struct statement *statement = link->statement;

    for (int i = 0; i < statement->operands.count; i++) {
        operands[i] = frame->values[link->operands[i]].instruction;
        if (operands[i] < 0)
            return INVALID("the operand '%s' is a tuple, but %s takes arrays",
                           statement->operands.items[i], statement->opcode);
    }
    return NULL;
}

static dotrt_error *add_gemm(struct elaborator *elaborator, const struct frame *frame,
                             const struct link *link, struct value *value) {
    const struct statement *statement = link->statement;
    dotrt_program *program = elaborator->program;
    int *operands = NEW_ARRAY(elaborator->scratch, int, statement->operands.count);
    int first = program->instructions.count, results[MAX_GEMM_RESULTS] = {0};

    struct xla_call call = {
        statement->gemm, instruction_name(elaborator->scratch, frame, statement),
        operands,        statement->operands.count,
        statement->type, program->is_as_written};
    TRY(list_arrays(frame, link, operands));
    TRY(xla_gemm_expand(program, &call, results));

    for (int part = first; part < program->instructions.count; part++)
        table_set(&program->arena, &program->xla.parts, program_at(program, part)->name,
                  program->xla.calls.count);
    APPEND(&program->arena, &program->xla.calls, program_at(program, results[0])->name);

    *value = array_value(results[0]);
    if (statement->type->shape)
        return NULL;

    struct value *elements = NEW_ARRAY(elaborator->scratch, struct value, MAX_GEMM_RESULTS);
    for (int i = 0; i < statement->type->elements.count; i++)
        elements[i] = array_value(results[i]);
    return make_tuple(elements, statement->type->elements.count, value);
}

static dotrt_error *add_operation(struct elaborator *elaborator, const struct frame *frame,
                                  struct link *link, struct value *value) {
    const struct statement *statement = link->statement;
    int count = statement->operands.count;
    int *operands = NEW_ARRAY(elaborator->scratch, int, count);

    TRY(statement_verify_given(statement));
    TRY(list_arrays(frame, link, operands));

    if (link->callee)
        return apply_reducer(elaborator, link,
                             instruction_name(elaborator->scratch, frame, statement), operands,
                             value);

    struct request request = {statement->op,
                              instruction_name(elaborator->scratch, frame, statement),
                              operands,
                              count,
                              statement->type ? statement->type->shape : NULL,
                              statement->attributes};
    request.attributes.reducer = link->reducer;
    request.attributes.literal = keep_literal(elaborator->program, link, request.shape);

    if (op_communicates(statement->op))
        return add_collective(elaborator, statement, &request, value);
    if (statement->type && !statement->type->shape && statement->op != OP_CUSTOM_CALL)
        return INVALID("its shape is a tuple, but %s produces an array", statement->opcode);

    if (statement->op == OP_BITCAST && count == 1)
        TRY(relayout(elaborator->program, frame->routine->links[link->operands[0]].statement,
                     request.name, &operands[0]));

    if (statement->type && !statement->type->shape)
        return add_tuple_call(elaborator, &request, statement->type, value);

    *value = array_value(0);
    return program_declare(elaborator->program, &request,
                           statement->type ? statement->type->sizing : NULL, &value->instruction);
}

static dotrt_error *pass_along(const struct frame *frame, const struct link *link,
                               struct value *value) {
    const struct statement *statement = link->statement;
    if (statement->operands.count != 1)
        return INVALID("%s takes 1 operand, but has %d", statement->opcode,
                       statement->operands.count);

    const struct value *operand = &frame->values[link->operands[0]];
    if (statement->kind == STATEMENT_DONE)
        return is_tuple(operand) ? take_element(operand, PENDING_RESULT, value)
                                 : INVALID("%s takes what a start gave", statement->opcode);
    if (statement->kind != STATEMENT_ELEMENT) {
        *value = *operand;
        return NULL;
    }

    if (statement->index == -1)
        return INVALID("%s needs the attribute index", statement->opcode);
    return take_element(operand, statement->index, value);
}

/* XLA copies whole tuples, and a value has no memory yet that a copy could change. */
static bool copies_tuple(const struct frame *frame, const struct link *link) {
    return link->statement->op == OP_COPY && link->statement->operands.count == 1 &&
           is_tuple(&frame->values[link->operands[0]]);
}

/* A check compares two operands, or one operand with its own literal. */
static dotrt_error *find_compared(struct elaborator *elaborator, const struct frame *frame,
                                  struct link *link, int compared[2]) {
    const struct statement *statement = link->statement;
    const dotrt_shape *literal_shape = statement->check->literal_shape;
    int count = statement->operands.count + (literal_shape != NULL);
    if (count != 2)
        return INVALID("%s compares 2 values, but has %d", statement->check->name, count);

    for (int i = 0; i < statement->operands.count; i++) {
        compared[i] = frame->values[link->operands[i]].instruction;
        if (compared[i] < 0)
            return INVALID("the operand '%s' is a tuple, but %s takes arrays",
                           statement->operands.items[i], statement->check->name);
    }
    if (!literal_shape)
        return NULL;

    struct request literal = {OP_CONSTANT, "expected", .shape = literal_shape};
    literal.attributes.literal = keep_literal(elaborator->program, link, literal_shape);
    literal.attributes.splat = statement->attributes.splat;
    return program_add(elaborator->program, &literal, &compared[1]);
}

static dotrt_error *add_check(struct elaborator *elaborator, const struct frame *frame,
                              struct link *link, struct value *value) {
    const struct statement *statement = link->statement;
    if (!elaborator->assertions)
        return UNSUPPORTED("'%s' is an assertion of StableHLO's tests, which a program cannot "
                           "hold; 'dotrt test' runs such files",
                           statement->check->name);

    int compared[2] = {0};
    TRY(find_compared(elaborator, frame, link, compared));
    APPEND(elaborator->scratch, &elaborator->assertions->list,
           (struct assertion){statement, compared[0], compared[1]});
    if (!statement->type)
        return make_tuple(NULL, 0, value);

    /* The flag of check.eq is true, since the case fails otherwise. */
    struct request flag = {OP_CONSTANT, statement->name, .shape = &(dotrt_shape){DOTRT_PRED},
                           .attributes = {.literal = "\1", .splat = true}};
    *value = array_value(0);
    return program_add(elaborator->program, &flag, &value->instruction);
}

static dotrt_error *evaluate(struct elaborator *elaborator, const struct frame *frame,
                             struct link *link, struct value *value) {
    const struct statement *statement = link->statement;

    switch (statement->kind) {
    case STATEMENT_OPERATION:
        if (copies_tuple(frame, link))
            return pass_along(frame, link, value);
        return add_operation(elaborator, frame, link, value);
    case STATEMENT_PARAMETER:
        *value = frame->arguments[statement->index];
        return NULL;
    case STATEMENT_TUPLE:
        return make_tuple(gather_operands(elaborator, frame, link), statement->operands.count,
                          value);
    case STATEMENT_GEMM:
        return add_gemm(elaborator, frame, link, value);
    case STATEMENT_CHECK:
        return add_check(elaborator, frame, link, value);
    default:
        return pass_along(frame, link, value);
    }
}

dotrt_error *inline_call(struct elaborator *elaborator, struct routine *callee,
                         const struct value *arguments, struct value *value) {
    struct frame frame = {callee, .arguments = arguments};
    TRY(run_frame(elaborator, &frame));

    *value = frame.values[callee->root];
    return NULL;
}

static dotrt_error *run_frame(struct elaborator *elaborator, struct frame *frame) {
    const struct module *module = elaborator->module;
    const struct routine *routine = frame->routine;
    int count = routine->function->statements.count;
    frame->values = NEW_ARRAY(elaborator->scratch, struct value, count);

    for (int i = 0; i < count; i++) {
        struct link *link = &routine->links[routine->order[i]];
        struct value *value = &frame->values[routine->order[i]];
        const struct statement *statement = link->statement;

        if (statement->kind == STATEMENT_CALL)
            TRY(inline_call(elaborator, link->callee, gather_operands(elaborator, frame, link),
                            value));
        else if (statement->kind == STATEMENT_LOOP)
            TRY(unroll_loop(elaborator, link, gather_operands(elaborator, frame, link), value));
        else
            TRY(statement_locate(module, statement, evaluate(elaborator, frame, link, value)));

        if (is_pending(statement))
            TRY(statement_locate(module, statement,
                                 make_pending(elaborator, statement,
                                              gather_operands(elaborator, frame, link), value)));
        TRY(statement_locate(module, statement, verify_type(elaborator, value, statement->type)));
    }
    return NULL;
}

/* A tuple "p" becomes the ports "p.0", "p.1" and so on. */
static dotrt_error *add_parameter(struct elaborator *elaborator, const char *name,
                                  const struct value_type *type, struct value *value) {
    if (!type)
        return INVALID("parameter needs a shape, since none can be inferred");

    if (type->shape) {
        struct request request = {OP_PARAMETER, name, .shape = type->shape};
        *value = array_value(0);
        return program_declare(elaborator->program, &request, type->sizing, &value->instruction);
    }

    struct value *elements = NEW_ARRAY(elaborator->scratch, struct value, type->elements.count);
    for (int i = 0; i < type->elements.count; i++)
        TRY(add_parameter(elaborator,
                          arena_printf(elaborator->scratch, "%.*s.%d", name_cut(name), name, i),
                          type->elements.items[i], &elements[i]));
    return make_tuple(elements, type->elements.count, value);
}

/* Counts the parameters that have each word as their name or their label. */
static struct table count_claims(struct arena *arena, const struct routine *entry) {
    struct table claims = {0};

    for (int i = 0; i < entry->parameter_count; i++) {
        const struct statement *statement = entry->links[entry->parameters[i]].statement;
        const char *words[] = {statement->name, statement->label};

        for (int j = 0; j < COUNT_OF(words) && words[j]; j++)
            table_set(arena, &claims, words[j], (int)max64(table_find(&claims, words[j]), 0) + 1);
    }
    return claims;
}

/* The parameters come before any other instruction, so each one's index is its port's number. */
static dotrt_error *add_parameters(struct elaborator *elaborator, const struct routine *entry,
                                   struct value *arguments) {
    const struct value_type *types = entry->function->parameter_types;
    if (types && types->elements.count != entry->parameter_count)
        return INVALID("%s:%d: '%s' has %d parameters, but entry_computation_layout lists %d",
                       elaborator->module->source, entry->function->line, entry->function->name,
                       entry->parameter_count, types->elements.count);

    struct table claims = count_claims(elaborator->scratch, entry);

    for (int i = 0; i < entry->parameter_count; i++) {
        const struct statement *statement = entry->links[entry->parameters[i]].statement;
        const struct value_type *type = types ? types->elements.items[i] : statement->type;
        bool has_own_label = statement->label && table_find(&claims, statement->label) == 1;
        const char *name = has_own_label ? statement->label : statement->name;

        TRY(statement_locate(elaborator->module, statement,
                             add_parameter(elaborator, name, type, &arguments[i])));
    }
    return NULL;
}

/* What the notes say about a result. */
struct placement {
    int line;
    const struct value_type *type;
    bool keeps_strides, is_alias;
    int alias;
};

/* Follows a path to an array. `place` counts the values that precede it, tuples included. */
static dotrt_error *follow_path(struct value value, struct int_list path, int *instruction,
                                int *place) {
    *place = 0;
    for (int i = 0; i < path.count; i++) {
        struct value tuple = value;
        TRY(take_element(&tuple, path.items[i], &value));
        *place += value.offset;
    }

    *instruction = value.instruction;
    return is_tuple(&value) ? INVALID("it is a tuple, but only an array has a layout or an alias")
                            : NULL;
}

static dotrt_error *apply_alias(const struct frame *entry, const struct result_note *note,
                                struct placement *placement) {
    if (placement->is_alias)
        return INVALID("it aliases two parameters");
    if (note->parameter < 0 || note->parameter >= entry->routine->parameter_count)
        return INVALID("it aliases parameter %" PRId64 ", but the program has %d", note->parameter,
                       entry->routine->parameter_count);

    int place;
    placement->is_alias = true;
    TRY_IN(follow_path(entry->arguments[note->parameter], note->parameter_path, &placement->alias,
                       &place),
           "parameter %" PRId64, note->parameter);
    return NULL;
}

static dotrt_error *apply_note(struct elaborator *elaborator, const struct frame *entry,
                               const struct result_note *note, struct placement *placements) {
    int instruction, place;
    TRY(follow_path(entry->values[entry->routine->root], note->path, &instruction, &place));

    struct placement *placement = &placements[place];
    placement->line = note->line;
    if (note->type)
        placement->type = note->type;

    if (note->strides.items) {
        if (!note->type)
            placement->type = array_type(elaborator->scratch,
                                         program_shape(elaborator->program, instruction), NULL);
        TRY(strided_type(elaborator->scratch, note->strides, &placement->type));
        placement->keeps_strides = true;
    }
    return note->is_alias ? apply_alias(entry, note, placement) : NULL;
}

static dotrt_error *add_result(dotrt_program *program, int value, const struct value_type *type,
                               const struct placement *placement) {
    if (placement->type || (type && !shape_is_dense(type->shape)))
        type = placement->type;

    /* A type with an inferred dimension gives only the layout. */
    dotrt_shape shape = type ? *type->shape : (dotrt_shape){0};
    if (type && type->sizing && fits_type(program_shape(program, value), type))
        TRY(shape_resize(&shape, program_shape(program, value)->dims, placement->keeps_strides));

    TRY(program_add_result(program, value, type ? &shape : NULL,
                           placement->is_alias ? placement->alias : -1));
    program_last_port(program, DOTRT_RESULTS)->keeps_strides |= placement->keeps_strides;
    return NULL;
}

static dotrt_error *add_results(struct elaborator *elaborator, const struct value *value,
                                const struct value_type *type, const struct placement *placement,
                                int line) {
    for (int i = 0; i < value->count; i++)
        TRY(add_results(elaborator, &value->elements[i], type ? type->elements.items[i] : NULL,
                        placement + value->elements[i].offset, line));
    if (is_tuple(value))
        return NULL;

    TRY_IN(add_result(elaborator->program, value->instruction, type, placement), "%s:%d",
           elaborator->module->source, placement->line ? placement->line : line);
    return NULL;
}

static dotrt_error *finish_entry(struct elaborator *elaborator, const struct frame *entry) {
    const char *source = elaborator->module->source;
    const struct function *function = entry->routine->function;
    const struct value *root = &entry->values[entry->routine->root];
    int line = function->root->line;

    TRY_IN(verify_type(elaborator, root, function->result_type),
           "%s:%d: the result in entry_computation_layout", source, line);

    struct placement *placements = NEW_ARRAY(elaborator->scratch, struct placement, root->size);
    for (int i = 0; i < function->notes.count; i++) {
        const struct result_note *note = &function->notes.items[i];
        TRY_IN(apply_note(elaborator, entry, note, placements), "%s:%d: result %" PRId64, source,
               note->line, note->path.count > 0 ? note->path.items[0] : 0);
    }

    TRY(add_results(elaborator, root,
                    function->result_type ? function->result_type : function->root->type,
                    placements, line));
    if (elaborator->program->ports[DOTRT_RESULTS].count == 0)
        return INVALID("%s:%d: the program has no results", source, line);

    TRY_IN(program_verify_sizes(elaborator->program), "%s", source);
    return NULL;
}

dotrt_error *elaborate(struct arena *scratch, const struct module *module,
                       const struct function *entry, dotrt_program *program) {
    struct elaborator elaborator = {scratch, module, program};
    struct routine *routine;
    TRY(resolve(scratch, module, entry, &routine));

    struct value *arguments = NEW_ARRAY(scratch, struct value, routine->parameter_count);
    TRY(add_parameters(&elaborator, routine, arguments));

    struct frame frame = {routine, .is_entry = true, .arguments = arguments};
    TRY(run_frame(&elaborator, &frame));
    return finish_entry(&elaborator, &frame);
}

dotrt_error *elaborate_case(struct arena *scratch, const struct module *module,
                            const struct function *entry, dotrt_program *program,
                            struct assertions *assertions) {
    struct elaborator elaborator = {scratch, module, program, assertions};
    struct routine *routine;
    TRY(resolve(scratch, module, entry, &routine));

    if (routine->parameter_count > 0)
        return INVALID("%s:%d: '%s' takes arguments, but a self-checking function has none",
                       module->source, entry->line, entry->name);

    struct value none = {0};
    return run_frame(&elaborator, &(struct frame){routine, .is_entry = true, .arguments = &none});
}
