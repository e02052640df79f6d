/* Turns the statements of a function into instructions. */
#include "ir/formats/import/elaborator.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "ir/dynamic/constant_ints.h"
#include "ir/dynamic/declare.h"
#include "ir/expand/expand.h"
#include "ir/formats/import/regions.h"
#include "ir/formats/import/xla_gemm.h"
#include "ir/formats/text/names.h"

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

dotrt_error *make_results(struct elaborator *elaborator, const int *instructions, int count,
                          bool as_tuple, struct value *value) {
    struct value *elements = NEW_ARRAY(elaborator->scratch, struct value, count);
    for (int i = 0; i < count; i++)
        elements[i] = array_value(instructions[i]);

    *value = array_value(instructions[0]);
    return as_tuple ? make_tuple(elements, count, value) : NULL;
}

dotrt_error *name_results(struct elaborator *elaborator, struct emitter *to, int *results,
                          int count, struct value *value) {
    for (int i = 0; i < count; i++) {
        struct request copy = {OP_COPY, to->name, &results[i], .operand_count = 1};
        results[i] = declare_part(to, copy, 0);
    }

    TRY(to->error);
    return make_results(elaborator, results, count, count > 1, value);
}

dotrt_error *take_element(const struct value *tuple, int64_t index, struct value *element) {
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

bool fits_type(const dotrt_shape *shape, const struct value_type *type) {
    bool fits = shape->type == type->shape->type && shape->rank == type->shape->rank;
    for (int d = 0; fits && d < shape->rank; d++)
        fits = shape->dims[d] == type->shape->dims[d] ||
               (type->dynamic && type->dynamic->inferred >> d & 1);
    return fits;
}

dotrt_error *verify_type(struct elaborator *elaborator, const struct value *value,
                         const struct value_type *type) {
    if (!type)
        return NULL;

    const dotrt_shape *shape =
        is_tuple(value) ? NULL : program_shape(elaborator->program, value->instruction);
    bool matches = shape && type->shape
                       ? fits_type(shape, type)
                       : !shape && !type->shape && value->count == type->elements.count;
    if (!matches)
        return error_with_names(
            INVALID("%s is declared where the value is %s",
                    describe(elaborator->scratch, type->shape, type->elements.count),
                    describe(elaborator->scratch, shape, value->count)),
            elaborator->program,
            &(struct request){.operands = &value->instruction, .operand_count = 1}, NULL);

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

static const char *stem_of(const struct elaborator *elaborator, const struct frame *frame,
                           const struct statement *statement) {
    return statement->name ? instruction_name(elaborator->scratch, frame, statement) : "unnamed";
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

void keep_metadata(dotrt_program *program, struct link *link, int first) {
    const char *metadata = link->statement->metadata;
    if (!metadata)
        return;

    if (!link->metadata)
        link->metadata = arena_string(&program->arena, metadata, strlen(metadata));
    program_annotate(program, first, link->metadata);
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
    const char *taker = statement->check ? statement->check->name : statement->opcode;

    for (int i = 0; i < statement->operands.count; i++) {
        operands[i] = frame->values[link->operands[i]].instruction;
        if (operands[i] < 0)
            return INVALID("the operand '%s' is a tuple, but %s takes arrays",
                           statement->operands.items[i], taker);
    }
    return NULL;
}

static dotrt_error *add_gemm(struct elaborator *elaborator, const struct frame *frame,
                             const struct link *link, struct value *value) {
    const struct statement *statement = link->statement;
    const struct value_type *type = unwrapped_type(statement);
    dotrt_program *program = elaborator->program;
    int *operands = NEW_ARRAY(elaborator->scratch, int, statement->operands.count);
    int first = program->instructions.count, results[MAX_GEMM_RESULTS] = {0};

    struct xla_call call = {statement->gemm,
                            instruction_name(elaborator->scratch, frame, statement),
                            operands,
                            statement->operands.count,
                            type,
                            program->is_as_written};
    TRY(list_arrays(frame, link, operands));
    TRY(xla_gemm_expand(program, &call, results));

    for (int part = first; part < program->instructions.count; part++)
        table_set(&program->arena, &program->xla.parts, program_at(program, part)->name,
                  program->xla.calls.count);
    APPEND(&program->arena, &program->xla.calls, program_at(program, results[0])->name);

    return make_results(elaborator, results, type->elements.count, !type->shape, value);
}

/* torch-mlir computes even the sizes of static shapes, at times in floating point. If those sizes
 * cannot be evaluated, the static form of the operation is used, with the declared shape. */
static void fall_back_to_static_shape(const dotrt_program *program, struct request *request) {
    bool is_iota = request->op == OP_DYNAMIC_IOTA;
    if (request->operand_count != 2 - is_iota || request->op == OP_SET_DIMENSION_SIZE)
        return;

    int sizes = request->operands[!is_iota];
    int64_t count = shape_elements(program_shape(program, sizes));
    symint size;
    bool are_known = true;

    for (int64_t i = 0; are_known && i < count && count == request->shape->rank; i++)
        are_known = known_size(program, sizes, i, &size);
    if (are_known)
        return;

    request->operand_count = !is_iota;
    request->op = is_iota ? OP_IOTA : request->op == OP_DYNAMIC_RESHAPE ? OP_RESHAPE : OP_BROADCAST;
}

static dotrt_error *add_request(struct elaborator *elaborator, const struct statement *statement,
                                struct request *request, struct value *value) {
    const struct value_type *type = unwrapped_type(statement);

    if (op_communicates(statement->op))
        return add_collective(elaborator, statement, request, value);
    if (type && !type->shape && statement->op != OP_CUSTOM_CALL)
        return INVALID("its shape is a tuple, but %s produces an array", statement->opcode);
    if (type && !type->shape)
        return add_tuple_call(elaborator, request, type, value);

    if (op_is_dynamic(request->op) && type && !type->dynamic)
        fall_back_to_static_shape(elaborator->program, request);

    *value = array_value(0);
    return program_declare(elaborator->program, request, type ? type->dynamic : NULL,
                           &value->instruction);
}

/* A select's predicate and a clamp's limits stay scalars, as HLO allows. */
static dotrt_error *broadcast_scalars(struct emitter to, enum op op, int *operands, int count) {
    int like = -1;
    for (int i = 0; i < count && like < 0; i++)
        like = program_shape(to.program, operands[i])->rank > 0 ? operands[i] : -1;

    for (int i = 0; i < count && like >= 0; i++) {
        bool may_stay = (op == OP_SELECT && i == 0) || (op == OP_CLAMP && i != 1);
        if (!may_stay && program_shape(to.program, operands[i])->rank == 0)
            operands[i] = declare_filled(&to, operands[i], like);
    }
    return to.error;
}

/* Returns NULL unless the statement needs one of the importers of regions.h. */
static region_importer *find_importer(const struct link *link) {
    enum op op = link->statement->op;

    if (statement_is_compound(link->statement, COMPOUND_SCAN))
        return add_scan;
    if (link->statement->kind == STATEMENT_COMPOUND)
        return op == OP_REDUCE ? add_reduce_window : op == OP_SORT ? add_top_k : NULL;
    if (!link->callee || !statement_applies(link->statement))
        return NULL;
    return op == OP_SORT ? add_sort : op == OP_SCATTER ? add_scatter : add_reduce;
}

static dotrt_error *add_operation(struct elaborator *elaborator, const struct frame *frame,
                                  struct link *link, struct value *value) {
    const struct statement *statement = link->statement;
    const struct value_type *type = unwrapped_type(statement);
    const char *name = instruction_name(elaborator->scratch, frame, statement);
    const char *stem = stem_of(elaborator, frame, statement);
    int count = statement->operands.count;
    int *operands = NEW_ARRAY(elaborator->scratch, int, count);
    region_importer *import = find_importer(link);

    if (!import || import == add_reduce)
        TRY(statement_verify_given(statement));
    TRY(list_arrays(frame, link, operands));

    if (statement_applies(statement) && statement->op != OP_SORT)
        TRY(promote_for_reducer(elaborator->program, link, stem, operands));
    if (import)
        return import(elaborator, link, stem, operands, value);
    if (statement->kind == STATEMENT_COMPOUND)
        return add_compound(elaborator, statement, stem, operands, value);

    if (elaborator->module->broadcasts_scalars && op_is_elementwise(statement->op))
        TRY(broadcast_scalars((struct emitter){elaborator->program, stem}, statement->op, operands,
                              count));

    if (statement->op == OP_BITCAST && count == 1 && (!type || type->shape)) {
        const struct statement *source = frame->routine->links[link->operands[0]].statement;
        TRY(lay_out_for_bitcast(elaborator->program,
                                statement->operand_types ? statement->operand_types[0]
                                                         : source->type,
                                type, stem, &operands[0]));
    }

    struct request request = {
        statement->op, name, operands, count, type ? type->shape : NULL, statement->attributes};
    request.attributes.reducer = statement->op == OP_SCATTER ? REDUCER_ADD : link->reducer;
    request.attributes.combiner = link->combiner;
    request.attributes.literal = keep_literal(elaborator->program, link, request.shape);
    return add_request(elaborator, statement, &request, value);
}

static dotrt_error *pass_along(const struct frame *frame, const struct link *link,
                               struct value *value) {
    const struct statement *statement = link->statement;
    int expected = statement->kind == STATEMENT_DEPENDENCY ? 2 : 1;
    if (statement->operands.count != expected)
        return INVALID("%s takes %d operand%s, but has %d", statement->opcode, expected,
                       expected == 1 ? "" : "s", statement->operands.count);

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

/* XLA copies whole tuples. Values have no buffers at this stage, so such a copy is an identity. */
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

    TRY(list_arrays(frame, link, compared));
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

    /* check.eq returns a flag. The flag is a constant true, since the case fails if the check does
     * not hold. */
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
    case STATEMENT_COMPOUND:
        return add_operation(elaborator, frame, link, value);
    case STATEMENT_ZEROS:
        return add_zeros(elaborator, instruction_name(elaborator->scratch, frame, statement),
                         unwrapped_type(statement), value);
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

dotrt_error *note_repetition(struct elaborator *elaborator, const struct routine *routine) {
    elaborator->unrolled += routine->size;
    if (elaborator->unrolled > MAX_UNROLLED_SIZE)
        return UNSUPPORTED("unrolled, the program's reducers and comparators pass the limit of %d "
                           "instructions",
                           MAX_UNROLLED_SIZE);
    return NULL;
}

dotrt_error *inline_call(struct elaborator *elaborator, struct routine *callee,
                         const struct value *arguments, struct value *value) {
    struct frame frame = {callee, .arguments = arguments};
    TRY(run_frame(elaborator, &frame));

    *value = frame.values[callee->root];
    return NULL;
}

/* Returns the type of an operand after a shard_map's boundary, or NULL if the text gives no
 * type. */
static const struct value_type *type_after_edge(const struct link *link, int operand) {
    const struct value_type *type = link->statement->type;

    if (link->callee)
        return link->callee->links[link->callee->parameters[operand]].statement->type;
    if (link->statement->kind != STATEMENT_TUPLE || !type)
        return type;
    return operand < type->elements.count ? type->elements.items[operand] : NULL;
}

/* A shard_map is accepted only on one device, where a shard is the whole array. HLO may not say how
 * many devices there are, so the shapes are compared too. */
static dotrt_error *verify_unsharded(const dotrt_program *program, const struct frame *frame,
                                     const struct link *link) {
    bool is_sharded = program->grid.partitions > 1;

    for (int i = 0; i < link->statement->operands.count; i++) {
        const struct value *operand = &frame->values[link->operands[i]];
        const struct value_type *type = type_after_edge(link, i);
        is_sharded |= type && type->shape && !is_tuple(operand) &&
                      !fits_type(program_shape(program, operand->instruction), type);
    }

    if (is_sharded)
        return UNSUPPORTED("this is a shard_map over several devices, and dotrt partitions "
                           "nothing; give the partitioned module, which "
                           "jax.jit(f).lower(*arrays).compile().as_text() prints");
    return NULL;
}

static dotrt_error *run_link(struct elaborator *elaborator, const struct frame *frame,
                             struct link *link, struct value *value) {
    const struct module *module = elaborator->module;
    const struct statement *statement = link->statement;

    if (statement->is_manual)
        TRY(statement_locate(module, statement,
                             verify_unsharded(elaborator->program, frame, link)));

    if (statement->kind == STATEMENT_CALL) {
        /* The error has the callee's location. Metadata also tells which of many calls failed. */
        dotrt_error *error =
            inline_call(elaborator, link->callee, gather_operands(elaborator, frame, link), value);
        TRY(statement->metadata ? statement_locate(module, statement, error) : error);
    } else if (statement->kind == STATEMENT_LOOP) {
        TRY(add_loop(elaborator, link, stem_of(elaborator, frame, statement),
                     gather_operands(elaborator, frame, link), value));
    } else if (statement->kind == STATEMENT_CONDITIONAL) {
        TRY(add_conditional(elaborator, link, stem_of(elaborator, frame, statement),
                            gather_operands(elaborator, frame, link), value));
    } else {
        TRY(statement_locate(module, statement, evaluate(elaborator, frame, link, value)));
    }

    if (has_wrapper(statement))
        TRY(statement_locate(
            module, statement,
            wrap_result(elaborator, statement, gather_operands(elaborator, frame, link), value)));
    return statement_locate(module, statement, verify_type(elaborator, value, statement->type));
}

dotrt_error *run_frame(struct elaborator *elaborator, struct frame *frame) {
    const struct routine *routine = frame->routine;
    int count = routine->function->statements.count;
    frame->values = NEW_ARRAY(elaborator->scratch, struct value, count);

    for (; frame->finished < count; frame->finished++) {
        int index = routine->order[frame->finished];
        int first = elaborator->program->instructions.count;

        TRY(run_link(elaborator, frame, &routine->links[index], &frame->values[index]));
        keep_metadata(elaborator->program, &routine->links[index], first);
    }
    return NULL;
}
