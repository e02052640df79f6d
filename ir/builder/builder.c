/* The public builder API. Each call parses attributes and shapes given as HLO text, and adds one
 * instruction. */
#include <stdlib.h>
#include <string.h>

#include "base/arguments.h"
#include "ir/dynamic/declare.h"
#include "ir/formats/hlo/reader.h"
#include "ir/formats/import/elaborate.h"
#include "ir/formats/text/names.h"
#include "ir/rules/collective.h"

struct dotrt_builder {
    dotrt_program *program; /* NULL after dotrt_builder_finish */
    bool exhausted;         /* memory ran out, perhaps in the middle of a change */
};

dotrt_error *dotrt_builder_create(const char *name, dotrt_builder **builder) {
    REQUIRE_OUTPUT(builder);
    if (name)
        TRY(name_verify(name));

    dotrt_program *program;
    TRY(program_create(name ? name : "main", &program));

    *builder = calloc(1, sizeof **builder);
    if (!*builder) {
        dotrt_program_release(program);
        return error_out_of_memory();
    }

    (*builder)->program = program;
    return NULL;
}

static dotrt_error *verify_open(const dotrt_builder *builder) {
    if (!builder->program)
        return INVALID("the builder is finished, and can only be released");
    return builder->exhausted ? error_out_of_memory() : NULL;
}

dotrt_error *dotrt_builder_ranks(dotrt_builder *builder, uint32_t replicas, uint32_t partitions) {
    REQUIRE(builder);
    TRY(verify_open(builder));
    if (program_has_collectives(builder->program))
        return INVALID("the ranks must be given before any collective");

    struct grid grid = {0};
    TRY(grid_set(&grid, &grid.replicas, "replicas", replicas));
    TRY(grid_set(&grid, &grid.partitions, "partitions", partitions));

    builder->program->grid = grid;
    return NULL;
}

static dotrt_error *note_failure(dotrt_builder *builder, dotrt_error *error) {
    builder->exhausted = dotrt_error_code(error) == DOTRT_OUT_OF_MEMORY;
    return error;
}

static dotrt_error *read_op(const char *name, struct statement *statement) {
    TRY(statement_set_opcode(statement, name));

    if (statement->kind == STATEMENT_PARAMETER)
        *statement = (struct statement){.opcode = name, .op = OP_PARAMETER};
    if (statement->kind != STATEMENT_OPERATION && !statement->is_done)
        return UNSUPPORTED(
            "%s exists only in the text formats; a builder has no calls or tuples, and writes "
            "control flow with loop-carry, loop, loop-result and case",
            name);
    return NULL;
}

static dotrt_error *read_attributes(const dotrt_program *program, struct arena *scratch,
                                    const char *text, struct statement *statement) {
    struct bounds bounds = {.program = program};
    struct scanner scanner = {scratch, .next = text ? text : "", .bounds = &bounds};

    if (scan_peek(&scanner))
        TRY(hlo_read_attributes(&scanner, statement));
    if (scan_peek(&scanner))
        return scan_unexpected(&scanner, "',' and another attribute");

    enum attribute applied = statement->op == OP_SCATTER ? ATTRIBUTE_COMBINER : ATTRIBUTE_REDUCER;
    if (statement->callee && statement->op == OP_SORT)
        return UNSUPPORTED("a builder has no comparators; a sort takes 'descending'");
    if (statement->callee)
        TRY(choice_find(applied, span_of(statement->callee),
                        attribute_field(&statement->attributes, applied)));
    return statement_verify_given(statement);
}

static dotrt_error *copy_literal(struct arena *arena, const dotrt_instruction *instruction,
                                 struct request *request) {
    const dotrt_shape *shape = request->shape;
    if (request->op != OP_CONSTANT)
        return INVALID("%s takes no literal", instruction->op);
    if (!shape)
        return INVALID("a constant needs a shape");
    TRY(shape_verify(shape));

    int64_t bytes = type_array_bytes(shape->type, shape_elements(shape));
    unsigned char *literal = arena_copy(arena, instruction->literal, bytes, 1);

    /* Kernels count on a true pred being exactly 1. */
    for (int64_t i = 0; i < bytes && shape->type == DOTRT_PRED; i++)
        literal[i] = literal[i] != 0;

    request->attributes.literal = literal;
    request->attributes.splat = shape_elements(shape) == 1;
    return NULL;
}

static dotrt_error *read_type(const dotrt_program *program, struct arena *scratch,
                              const dotrt_instruction *instruction, struct statement *statement) {
    struct bounds bounds = {.program = program};

    if (instruction->shape && instruction->shape_text)
        return INVALID("it has both a shape and a shape_text");
    if (instruction->strides && (statement->op != OP_PARAMETER || !instruction->shape_text))
        return INVALID("only a parameter with a shape_text takes strides");

    if (instruction->shape && statement->op == OP_PARAMETER)
        TRY(shape_verify_filled_in(instruction->shape));
    if (instruction->shape)
        statement->type = array_type(scratch, instruction->shape, NULL);
    if (!instruction->shape_text)
        return NULL;

    TRY(hlo_parse_type(scratch, &bounds, instruction->shape_text, &statement->type));
    if (!statement->type->shape && statement->op != OP_CUSTOM_CALL)
        return INVALID("its shape is a tuple, but %s produces an array", instruction->op);
    if (!instruction->strides || !statement->type->shape)
        return NULL;

    struct int_list strides = {instruction->strides, statement->type->shape->rank};
    return strided_type(scratch, strides, &statement->type);
}

/* In the builder, an asynchronous collective's start gives the result itself, so the matching done
 * only forwards that value. */
static dotrt_error *pass_on(const dotrt_program *program, const dotrt_instruction *done,
                            dotrt_value *value) {
    if (done->operand_count != 1)
        return INVALID("%s takes 1 operand, but has %zu", done->op, done->operand_count);

    TRY(program_verify_value(program, done->operands[0]));
    if (!op_communicates(program_at(program, done->operands[0])->op))
        return INVALID("%s takes what a start gave", done->op);

    *value = done->operands[0];
    return NULL;
}

static dotrt_error *add(dotrt_program *program, struct arena *scratch,
                        const dotrt_instruction *instruction, dotrt_value *value) {
    struct statement statement = {0};
    TRY(read_op(instruction->op, &statement));
    if (statement.is_done)
        return pass_on(program, instruction, value);

    TRY(read_attributes(program, scratch, instruction->attributes, &statement));
    TRY(read_type(program, scratch, instruction, &statement));

    if (instruction->operand_count > MAX_INLINED_SIZE)
        return UNSUPPORTED("%zu operands pass the limit of %d", instruction->operand_count,
                           MAX_INLINED_SIZE);

    const struct value_type *type = statement.type ? statement.type : &(struct value_type){0};
    struct request request = {statement.op,          instruction->name,
                              instruction->operands, (int)instruction->operand_count,
                              type->shape,           statement.attributes};

    if (instruction->literal && type->dynamic)
        return INVALID("a constant cannot have a named dimension; broadcast a scalar");
    if (instruction->literal)
        TRY(copy_literal(&program->arena, instruction, &request));

    if (statement.type && !type->shape)
        return declare_tuple_call(program, &request, type, value);
    return program_declare(program, &request, type->dynamic, value);
}

static dotrt_error *add_guarded(dotrt_program *program, const dotrt_instruction *instruction,
                                dotrt_value *value) {
    GUARD_WITH_SCRATCH(scratch);
    TRY_IN(add(program, &scratch, instruction, value), "instruction '%s'",
           instruction->name ? instruction->name : instruction->op);
    return NULL;
}

static dotrt_error *add_given(dotrt_builder *builder, const dotrt_instruction *instruction,
                              dotrt_value *value) {
    dotrt_instruction given;
    TRY(verify_open(builder));
    TRY(options_read(&given, sizeof given, instruction, "dotrt_instruction"));
    if (!given.op)
        return INVALID("dotrt_instruction.op is NULL");
    if (given.name)
        TRY(name_verify(given.name));
    if (!given.operands && given.operand_count > 0)
        return INVALID("dotrt_instruction.operands is NULL, but operand_count is %zu",
                       given.operand_count);

    return note_failure(builder, add_guarded(builder->program, &given, value));
}

dotrt_error *dotrt_builder_add(dotrt_builder *builder, const dotrt_instruction *instruction,
                               dotrt_value *value) {
    REQUIRE(builder);
    REQUIRE(instruction);
    REQUIRE(value);

    /* `value` is written last, since it may point to one of the operands. */
    dotrt_value added = -1;
    dotrt_error *error = add_given(builder, instruction, &added);
    *value = error ? -1 : added;
    return error;
}

static dotrt_error *add_result_guarded(dotrt_program *program, dotrt_value value,
                                       const dotrt_shape *shape, int32_t alias) {
    GUARD_ALLOCATIONS();
    return program_add_result(program, value, shape, alias);
}

dotrt_error *dotrt_builder_result(dotrt_builder *builder, dotrt_value value,
                                  const dotrt_shape *shape, int32_t alias) {
    REQUIRE(builder);
    TRY(verify_open(builder));
    return note_failure(builder, add_result_guarded(builder->program, value, shape, alias));
}

dotrt_error *dotrt_builder_strided_result(dotrt_builder *builder, dotrt_value value,
                                          const int64_t *strides, int32_t alias) {
    REQUIRE(builder);
    REQUIRE(strides);
    TRY(verify_open(builder));
    TRY(program_verify_value(builder->program, value));

    dotrt_shape shape = *program_shape(builder->program, value);
    memcpy(shape.strides, strides, shape.rank * sizeof *strides);
    TRY(dotrt_builder_result(builder, value, &shape, alias));

    program_last_port(builder->program, DOTRT_RESULTS)->keeps_strides = true;
    return NULL;
}

dotrt_error *dotrt_builder_finish(dotrt_builder *builder, dotrt_program **program) {
    REQUIRE_OUTPUT(program);
    REQUIRE(builder);
    TRY(verify_open(builder));

    if (builder->program->ports[DOTRT_RESULTS].count == 0)
        return INVALID("the program has no results; add one with dotrt_builder_result");
    TRY(program_verify_sizes(builder->program));

    *program = builder->program;
    builder->program = NULL;
    return NULL;
}

void dotrt_builder_release(dotrt_builder *builder) {
    if (!builder)
        return;

    dotrt_program_release(builder->program);
    free(builder);
}
