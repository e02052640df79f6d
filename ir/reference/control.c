/* Evaluates loops and cases. A loop runs whole at the first read of one of its results, with an
 * estimate for each element of each carry. */
#include "ir/reference/evaluator.h"

#include "base/numbers.h"
#include "ir/control/regions.h"

enum {
    MAX_CARRIED_ELEMENTS = 1 << 19, /* of a loop; the results of a larger loop are undecided */
    MAX_LOOP_WORK = 200000000,
};

/* The state of a carry, or of a loop. */
struct loop_state {
    struct estimate *elements;

    /* What the iteration writes: the whole next value, or the window of an update in place. */
    struct estimate *written;
    int64_t start[MAX_RANK];

    bool has_run, is_decided; /* of a loop */
};

struct running_loop {
    struct reference *reference;
    const struct instruction *own;
    int value, count;
};

struct estimate compute_case(struct reference *reference, const struct instruction *instruction,
                             const int64_t *index) {
    struct estimate branch = reference_operand(reference, instruction->operands[0], index);
    uint64_t last = (uint64_t)instruction->operand_count - 2;
    if (branch.bound != 0)
        return undecided();

    uint64_t taken = branch.value.integer < last ? branch.value.integer : last;
    return reference_operand(reference, instruction->operands[1 + taken], index);
}

static struct loop_state *state_of(struct reference *reference, int value) {
    if (!reference->loops)
        reference->loops = NEW_ARRAY(reference->arena, struct loop_state *,
                                     reference->program->instructions.count);
    if (!reference->loops[value])
        reference->loops[value] = NEW(reference->arena, struct loop_state);
    return reference->loops[value];
}

struct estimate compute_carry(struct reference *reference, int value, const int64_t *index) {
    const dotrt_shape *shape = program_shape(reference->program, value);
    return state_of(reference, value)->elements[shape_position(shape, index)];
}

static void evaluate_all(struct reference *reference, int value, struct estimate **elements) {
    const dotrt_shape *shape = program_shape(reference->program, value);
    int64_t index[MAX_RANK] = {0};
    if (!*elements)
        *elements = NEW_ARRAY(reference->arena, struct estimate, shape_elements(shape));

    for (int64_t position = 0; position < shape_elements(shape); position++) {
        shape_index(shape, position, index);
        (*elements)[position] = reference_operand(reference, value, index);
    }
}

/* Returns the value that an iteration writes to carry `number`. Evaluating all of a scan's stacked
 * result in each iteration would take quadratic time, so an update in place gives only its window.
 */
static int written_value(const struct running_loop *loop, int number) {
    int next = loop->own->operands[1 + loop->count + number];
    const struct instruction *update = program_at(loop->reference->program, next);
    bool is_in_place = update->op == OP_DYNAMIC_UPDATE_SLICE &&
                       update->operands[0] == loop_carry(loop->own, number);

    return is_in_place ? update->operands[1] : next;
}

static bool evaluate_next(const struct running_loop *loop, int number) {
    struct reference *reference = loop->reference;
    struct loop_state *state = state_of(reference, loop_carry(loop->own, number));
    int next = loop->own->operands[1 + loop->count + number], written = written_value(loop, number);

    evaluate_all(reference, written, &state->written);
    return written == next ||
           find_update_start(reference, program_at(reference->program, next), state->start);
}

static void store_next(const struct running_loop *loop, int number) {
    const dotrt_program *program = loop->reference->program;
    int carry = loop_carry(loop->own, number);
    const dotrt_shape *window = program_shape(program, written_value(loop, number));
    struct loop_state *state = state_of(loop->reference, carry);
    int64_t index[MAX_RANK] = {0};

    for (int64_t position = 0; position < shape_elements(window); position++) {
        shape_index(window, position, index);
        for (int d = 0; d < window->rank; d++)
            index[d] += state->start[d];
        state->elements[shape_position(program_shape(program, carry), index)] =
            state->written[position];
    }
}

/* What was computed between the carries and the loop belongs to an earlier iteration. */
static void forget_iteration(const struct running_loop *loop) {
    int first = loop->value;
    for (int i = 0; i < loop->count; i++)
        first = (int)min64(first, loop_carry(loop->own, i));

    for (int value = first; value < loop->value; value++) {
        forget_value(loop->reference, value);
        if (loop->reference->loops[value])
            loop->reference->loops[value]->has_run = false;
    }
}

/* Returns false if the loop is too large, or if its condition or an index is ever uncertain. */
static bool run_loop(const struct running_loop *loop) {
    struct reference *reference = loop->reference;
    int64_t elements = 0, limit = reference->work + MAX_LOOP_WORK;

    for (int i = 0; i < loop->count && elements <= MAX_CARRIED_ELEMENTS; i++)
        elements += shape_elements(program_shape(reference->program, loop_carry(loop->own, i)));
    if (elements > MAX_CARRIED_ELEMENTS)
        return false;

    for (int i = 0; i < loop->count; i++) {
        int carry = loop_carry(loop->own, i);
        evaluate_all(reference, program_at(reference->program, carry)->operands[0],
                     &state_of(reference, carry)->elements);
    }

    while (reference->work < limit) {
        forget_iteration(loop);
        struct estimate holds =
            reference_operand(reference, loop->own->operands[0], (int64_t[1]){0});
        if (holds.bound != 0 || !holds.value.integer)
            return holds.bound == 0;

        for (int i = 0; i < loop->count; i++) {
            if (!evaluate_next(loop, i))
                return false;
        }
        for (int i = 0; i < loop->count; i++)
            store_next(loop, i);
    }
    return false;
}

struct estimate compute_loop_result(struct reference *reference,
                                    const struct instruction *instruction, const int64_t *index) {
    int value = instruction->operands[0];
    const struct instruction *own = program_at(reference->program, value);
    struct loop_state *state = state_of(reference, value);

    if (!state->has_run)
        state->is_decided =
            run_loop(&(struct running_loop){reference, own, value, loop_carry_count(own)});
    state->has_run = true;
    return state->is_decided ? compute_carry(reference, instruction->operands[1], index)
                             : undecided();
}
