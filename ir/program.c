/* Creates programs, and verifies and appends their instructions and results. */
#include "ir/program.h"

#include <stdlib.h>
#include <string.h>

#include "ir/dynamic/symbolic.h"
#include "ir/expand/expand.h"
#include "ir/rules/collective.h"

dotrt_error *program_create(const char *name, dotrt_program **program) {
    size_t name_size = strlen(name) + 1;
    *program = calloc(1, sizeof **program + name_size);
    REQUIRE_MEMORY(*program);

    (*program)->name = memcpy(*program + 1, name, name_size);
    return NULL;
}

dotrt_error *program_verify_value(const dotrt_program *program, int value) {
    if (value < 0 || value >= program->instructions.count)
        return INVALID("there is no value %d: the program has %d so far", value,
                       program->instructions.count);
    return NULL;
}

dotrt_error *program_verify_request(const dotrt_program *program, const struct request *request) {
    int expected = op_table[request->op].operand_count;

    if (expected == ANY_OPERAND_COUNT && request->operand_count < 1 &&
        request->op != OP_CUSTOM_CALL)
        return INVALID("%s needs at least one operand", op_name(request->op));
    if (expected != ANY_OPERAND_COUNT && request->operand_count != expected)
        return INVALID("%s takes %d operand%s, but has %d", op_name(request->op), expected,
                       expected == 1 ? "" : "s", request->operand_count);

    for (int i = 0; i < request->operand_count; i++)
        TRY(program_verify_value(program, request->operands[i]));

    if (!request->shape)
        return NULL;

    TRY(shape_verify(request->shape));
    if (request->op != OP_PARAMETER && !shape_is_dense(request->shape))
        return INVALID("the shape is %s, but only parameters and results may have free strides",
                       shape_text(request->shape).string);
    return NULL;
}

dotrt_error *program_infer(dotrt_program *program, const struct request *request,
                           dotrt_shape *shape, struct sym_dims *dims) {
    /* The guards come first, so that they also show how far a failure extends in a bucket. */
    if (program->symbols)
        infer_symbolic(program, request, dims);

    const dotrt_shape **operands =
        NEW_ARRAY(&program->arena, const dotrt_shape *, request->operand_count);
    for (int i = 0; i < request->operand_count; i++)
        operands[i] = program_shape(program, request->operands[i]);

    struct signature signature = {request->op,          operands,       request->operand_count,
                                  &request->attributes, request->shape, program->grid};
    TRY(op_table[request->op].infer(&signature, shape));

    if (!program->symbols)
        *dims = sym_dims_of(shape, NULL);
    return NULL;
}

static dotrt_error *infer_shape(dotrt_program *program, const struct request *request,
                                dotrt_shape *shape, struct sym_dims *dims) {
    const dotrt_shape *declared = request->shape;
    TRY(program_infer(program, request, shape, dims));

    if (!declared)
        return NULL;

    for (int d = 0; program->symbols && request->dims && d < dims->rank; d++)
        sym_guard_equal(request->dims[d], dims->at[d]);
    if (declared->type != shape->type || !shape_same_dims(declared, shape))
        return INVALID("the shape is given as %s, but this %s produces %s",
                       shape_text(declared).string, op_name(request->op), shape_text(shape).string);

    *shape = *declared;
    return NULL;
}

static const symint *copy_unless_fixed(struct arena *arena, const symint *items, int count) {
    for (int i = 0; items && i < count; i++) {
        if (!sym_is_fixed(items[i]))
            return arena_copy(arena, items, count, sizeof *items);
    }
    return NULL;
}

static dotrt_error *append(dotrt_program *program, const struct request *request, int *value) {
    struct arena *arena = &program->arena;
    dotrt_shape shape;
    struct sym_dims dims = {0};
    TRY(infer_shape(program, request, &shape, &dims));

    struct instruction *instruction = NEW(arena, struct instruction);
    *instruction = (struct instruction){
        .name = table_claim(arena, &program->names, request->name),
        .op = request->op,
        .shape = shape,
        .operands = arena_copy(arena, request->operands, request->operand_count, sizeof(int)),
        .operand_count = request->operand_count,
        .attributes = attributes_copy(arena, &request->attributes),
        .dims = copy_unless_fixed(arena, dims.at, dims.rank),
        .entries = copy_unless_fixed(arena, request->entries, request_entries(request)->count),
    };
    instruction->varies = instruction_varies(program, instruction);

    *value = program->instructions.count;
    APPEND(arena, &program->instructions, instruction);

    if (request->op == OP_PARAMETER)
        APPEND(arena, &program->ports[DOTRT_PARAMETERS],
               (struct port){{instruction->name, shape, .alias = -1}, .value = *value});
    return NULL;
}

dotrt_error *program_add(dotrt_program *program, const struct request *request, int *value) {
    TRY(program_verify_request(program, request));

    struct request named = *request;
    if (!named.name || !named.name[0])
        named.name = op_name(request->op);

    if (request->op == OP_EINSUM)
        return expand_einsum(program, &named, value);
    if (request->op == OP_DOT && request->attributes.semiring != DOTRT_PLUS_TIMES)
        return expand_semiring(program, &named, value);
    if (request->op == OP_ARGMAX || request->op == OP_ARGMIN)
        return expand_argmax(program, &named, value);
    if (request->op == OP_SORT)
        return expand_sort(program, &named, value);
    if (request->op == OP_BITCAST)
        return expand_bitcast(program, &named, value);
    if (request->op == OP_GET_DIMENSION_SIZE)
        return expand_dimension_size(program, &named, value);
    if (request->op == OP_CUSTOM_CALL && is_shape_assertion(request->attributes.target))
        return expand_assertion(program, &named, value);
    if (op_is_dynamic(request->op))
        return expand_dynamic(program, &named, value);
    return append(program, &named, value);
}

int program_custom_results(const dotrt_program *program, int call, int *count) {
    int end = call + 1;
    while (end < program->instructions.count && program_at(program, end)->op == OP_CUSTOM_RESULT)
        end++;

    bool is_tuple = end > call + 1;
    *count = is_tuple ? end - call - 1 : 1;
    return is_tuple ? call + 1 : call;
}

static dotrt_error *claim_parameter(dotrt_program *program, int alias, const dotrt_shape *shape) {
    int count = program->ports[DOTRT_PARAMETERS].count;
    if (alias < 0 || alias >= count)
        return INVALID("it aliases parameter %d, but the program has %d", alias, count);

    struct port *parameter = &program->ports[DOTRT_PARAMETERS].items[alias];
    if (parameter->overwritten)
        return INVALID("it aliases parameter %d, as an earlier result does", alias);
    if (dotrt_shape_bytes(shape) != dotrt_shape_bytes(&parameter->declared.shape))
        return INVALID("it is %s, but aliases parameter %d, which is %s and of another size",
                       shape_text(shape).string, alias,
                       shape_text(&parameter->declared.shape).string);

    parameter->overwritten = true;
    return NULL;
}

static dotrt_error *verify_result_shape(const dotrt_shape *shape, const dotrt_shape *value) {
    TRY(shape_verify(shape));

    if (shape->type != value->type || !shape_same_dims(shape, value))
        return INVALID("it is declared as %s, but its value is %s", shape_text(shape).string,
                       shape_text(value).string);
    if (shape_may_overlap(shape))
        return INVALID("the elements of %s overlap", shape_text(shape).string);
    if (type_bits(shape->type) == 4 && !shape_is_dense(shape))
        return UNSUPPORTED("%s has gaps, but a 4-bit result must be dense",
                           shape_text(shape).string);
    return NULL;
}

dotrt_error *program_add_result(dotrt_program *program, int value, const dotrt_shape *shape,
                                int alias) {
    int number = program->ports[DOTRT_RESULTS].count;
    TRY_IN(program_verify_value(program, value), "result %d", number);

    const struct instruction *source = program_at(program, value);
    dotrt_port result = {source->name, shape ? *shape : source->shape, alias};
    if (!shape && !shape_is_dense(&result.shape))
        result.shape = shape_row_major(&result.shape);

    TRY_IN(verify_result_shape(&result.shape, &source->shape), "result %d", number);
    if (alias != -1)
        TRY_IN(claim_parameter(program, alias, &result.shape), "result %d", number);

    bool keeps_strides =
        !shape_is_dense(&result.shape) ||
        (alias >= 0 && program->ports[DOTRT_PARAMETERS].items[alias].keeps_strides);
    APPEND(&program->arena, &program->ports[DOTRT_RESULTS],
           (struct port){result, value, .keeps_strides = keeps_strides});
    return NULL;
}

/* The table keeps the names of a request that a builder rolled back. */
int program_find_dimension(const dotrt_program *program, const char *name) {
    int number = table_find(&program->dimension_numbers, name);
    bool is_current = number >= 0 && number < program->dimensions.count &&
                      strcmp(program->dimensions.items[number].name, name) == 0;
    return is_current ? number : -1;
}

bool program_has_collectives(const dotrt_program *program) {
    for (int value = 0; value < program->instructions.count; value++) {
        if (op_is_collective(program_at(program, value)->op))
            return true;
    }
    return false;
}

bool program_has_control_flow(const dotrt_program *program) {
    for (int value = 0; value < program->instructions.count; value++) {
        if (op_is_control(program_at(program, value)->op))
            return true;
    }
    return false;
}

dotrt_program *program_retain(dotrt_program *program) {
    references_add(&program->references);
    return program;
}

const char *dotrt_program_name(const dotrt_program *program) {
    return program->name;
}

uint32_t dotrt_program_rank_count(const dotrt_program *program) {
    int ranks = grid_ranks(program->grid);
    return ranks > 1 || program_has_collectives(program) ? (uint32_t)ranks : 0;
}

size_t dotrt_program_port_count(const dotrt_program *program, dotrt_side side) {
    return side == DOTRT_PARAMETERS || side == DOTRT_RESULTS ? program->ports[side].count : 0;
}

const dotrt_port *dotrt_program_port(const dotrt_program *program, dotrt_side side, size_t index) {
    if (index >= dotrt_program_port_count(program, side))
        return NULL;
    return &program->ports[side].items[index].declared;
}

const dotrt_size *dotrt_program_dimension(const dotrt_program *program, size_t index) {
    return index < (size_t)program->dimensions.count ? &program->dimensions.items[index] : NULL;
}

void dotrt_program_release(dotrt_program *program) {
    if (!program || !references_drop(&program->references))
        return;

    for (int i = 0; i < program->bodies.count; i++)
        dotrt_program_release(program->bodies.items[i]);
    dotrt_program_release(program->general);
    dotrt_program_release(program->literal_owner);
    symbols_release(program->own_symbols);
    arena_release(&program->arena);
    free(program);
}
