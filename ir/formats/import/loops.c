/* Unrolls counted loops. The counters then become constants, so a slice of stacked weights is a
 * view, and the optimiser sees across iterations. */
#include "ir/formats/import/elaborator.h"

#include "ir/dynamic/constant_ints.h"
#include "ir/dynamic/declare.h"

dotrt_error *note_repetition(struct elaborator *elaborator, const struct routine *routine) {
    elaborator->unrolled += routine->size;
    if (elaborator->unrolled > MAX_UNROLLED_SIZE)
        return UNSUPPORTED("unrolled, the program's loops pass the limit of %d instructions",
                           MAX_UNROLLED_SIZE);
    return NULL;
}

static dotrt_error *read_condition(struct elaborator *elaborator, struct value condition,
                                   bool *holds) {
    const dotrt_shape *shape =
        is_tuple(&condition) ? NULL : program_shape(elaborator->program, condition.instruction);
    int64_t known;

    if (!shape || shape->type != DOTRT_PRED || shape->rank > 0)
        return INVALID("the loop's condition must give a pred[]");
    if (!known_scalar(elaborator->program, condition.instruction, &known))
        return UNSUPPORTED("the condition of this 'while' does not follow from constants; dotrt "
                           "runs only counted loops, as scan and fori_loop write them");

    *holds = known;
    return NULL;
}

/* Folds a known scalar to a constant. Otherwise each iteration would evaluate the counter from the
 * loop's start. */
static dotrt_error *make_constant_if_known(dotrt_program *program, int *value) {
    const struct instruction *instruction = program_at(program, *value);
    int64_t number;
    if (instruction->op == OP_CONSTANT || !known_scalar(program, *value, &number))
        return NULL;

    void *literal = arena_allocate(&program->arena, 1, sizeof number);
    element_store(instruction->shape.type, literal, 0,
                  (struct scalar){.integer = (uint64_t)number});

    struct request constant = {OP_CONSTANT, "counter", .shape = &instruction->shape,
                               .attributes = {.literal = literal, .splat = true}};
    return program_declare(program, &constant, NULL, value);
}

/* Replaces the loop-carried state with the body's result. */
static dotrt_error *carry(struct elaborator *elaborator, struct value next, struct value *state) {
    const dotrt_program *program = elaborator->program;
    if (is_tuple(&next) != is_tuple(state) || next.count != state->count)
        return INVALID("the loop's body gives other tuples than it takes");

    if (!is_tuple(state)) {
        const dotrt_shape *before = program_shape(program, state->instruction);
        const dotrt_shape *after = program_shape(program, next.instruction);

        if (before->type != after->type || !shape_same_dims(before, after))
            return INVALID("the loop's body makes %s of %s", shape_text(after).string,
                           shape_text(before).string);

        state->instruction = next.instruction;
        return make_constant_if_known(elaborator->program, &state->instruction);
    }

    struct value *elements =
        arena_copy(elaborator->scratch, state->elements, state->count, sizeof *elements);
    for (int i = 0; i < state->count; i++)
        TRY(carry(elaborator, next.elements[i], &elements[i]));

    state->elements = elements;
    return NULL;
}

/* `value` is the loop-carried state: a tuple, unless the loop carries just one value. */
dotrt_error *unroll_loop(struct elaborator *elaborator, const struct link *loop,
                         struct value *operands, struct value *value) {
    const struct module *module = elaborator->module;
    const struct statement *statement = loop->statement;
    int carried = statement->operands.count - statement->captured_count;

    if (carried == 1)
        *value = operands[0];
    else
        TRY(statement_locate(module, statement, make_tuple(operands, carried, value)));

    for (;;) {
        struct value result;
        bool holds = false;

        TRY(statement_locate(module, statement, note_repetition(elaborator, loop->condition)));
        TRY(inline_call(elaborator, loop->condition, operands, &result));
        TRY(statement_locate(module, statement, read_condition(elaborator, result, &holds)));
        if (!holds)
            return NULL;

        elaborator->unrolled += value->size / ITEMS_PER_INSTRUCTION;
        TRY(statement_locate(module, statement, note_repetition(elaborator, loop->callee)));
        TRY(inline_call(elaborator, loop->callee, operands, &result));
        TRY(statement_locate(module, statement, carry(elaborator, result, value)));

        for (int i = 0; i < carried; i++)
            operands[i] = carried == 1 ? *value : value->elements[i];
    }
}
