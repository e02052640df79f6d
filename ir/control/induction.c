#include "ir/control/induction.h"

#include "ir/dynamic/constant_ints.h"

enum {
    MAX_STEPS = 256 /* instructions visited for one index */
};

struct evaluation {
    const struct induction *induction;
    symint last; /* the iterations from 0 to this one must agree on every comparison */
    int steps;
};

static const struct instruction *given_at(const struct induction *induction, int value) {
    return program_at(induction->outliner->from, value);
}

static bool is_in_loop(const struct induction *induction, int value) {
    const struct placed_value *values = induction->outliner->regions.values;
    return values[value].region == values[induction->loop].opened;
}

/* Evaluates a value from before the loop, or the current value of a carry. */
static bool is_known(const struct induction *induction, int value, symint *number) {
    struct copied copy = induction->outliner->copies[value];
    return given_at(induction, value)->shape.rank == 0 &&
           known_size(copy.scope->to.program, copy.value, 0, number);
}

static int skip_copies(const struct induction *induction, int value) {
    while (is_in_loop(induction, value) && given_at(induction, value)->op == OP_COPY)
        value = given_at(induction, value)->operands[0];
    return value;
}

static bool find_recurrence(const struct induction *induction, int carry, struct affine *counter) {
    int next = skip_copies(induction, induction->outliner->regions.values[carry].next);
    const struct instruction *sum = given_at(induction, next);
    if (sum->op != OP_ADD && sum->op != OP_SUBTRACT)
        return false;

    for (int side = 0; side < (sum->op == OP_ADD ? 2 : 1); side++) {
        int other = sum->operands[1 - side];
        if (skip_copies(induction, sum->operands[side]) != carry || is_in_loop(induction, other) ||
            !is_known(induction, other, &counter->step))
            continue;

        counter->step = sym_times(counter->step, sum->op == OP_ADD ? 1 : -1);
        return sym_is_fixed(counter->step) && is_known(induction, carry, &counter->start);
    }
    return false;
}

static struct affine affine_difference(struct affine a, struct affine b) {
    return (struct affine){sym_subtract(a.start, b.start), sym_subtract(a.step, b.step)};
}

static bool stays_within(struct affine value, symint last, symint lowest, symint highest) {
    symint end = sym_add(value.start, sym_multiply(value.step, last));
    return sym_at_most(lowest, value.start) && sym_at_most(value.start, highest) &&
           sym_at_most(lowest, end) && sym_at_most(end, highest);
}

static bool fits_type(struct affine value, symint last, dotrt_type type) {
    return stays_within(value, last, sym(type_kind(type) == KIND_SIGNED ? -INT32_MAX : 0),
                        sym(INT32_MAX));
}

static bool evaluate(struct evaluation *evaluation, int value, struct affine *result);

/* Restates a comparison other than EQ and NE as `margin > 0`. */
static bool find_margin(struct evaluation *evaluation, const struct instruction *compare,
                        struct affine *margin) {
    enum direction direction = compare->attributes.direction;
    struct affine a, b;
    if (!evaluate(evaluation, compare->operands[0], &a) ||
        !evaluate(evaluation, compare->operands[1], &b))
        return false;

    bool is_less = direction == DIRECTION_LT || direction == DIRECTION_LE;
    *margin = is_less ? affine_difference(b, a) : affine_difference(a, b);
    margin->start = sym_plus(margin->start, direction == DIRECTION_LE || direction == DIRECTION_GE);
    return true;
}

/* JAX wraps a negative index around by a select, whose comparison is the same in each iteration. */
static bool evaluate_select(struct evaluation *evaluation, const struct instruction *select,
                            struct affine *result) {
    const struct instruction *compare = given_at(evaluation->induction, select->operands[0]);
    const symint huge = sym(INT64_C(1) << 40);
    struct affine margin;

    if (compare->op != OP_COMPARE || compare->attributes.direction <= DIRECTION_NE ||
        !is_in_loop(evaluation->induction, select->operands[0]) ||
        !find_margin(evaluation, compare, &margin))
        return false;

    if (stays_within(margin, evaluation->last, sym(1), huge))
        return evaluate(evaluation, select->operands[1], result);
    return stays_within(margin, evaluation->last, sym_times(huge, -1), sym(0)) &&
           evaluate(evaluation, select->operands[2], result);
}

static bool evaluate_arithmetic(struct evaluation *evaluation, const struct instruction *own,
                                struct affine *result) {
    struct affine a, b;
    if (!evaluate(evaluation, own->operands[0], &a) || !evaluate(evaluation, own->operands[1], &b))
        return false;

    if (own->op == OP_SUBTRACT)
        *result = affine_difference(a, b);
    else if (own->op == OP_ADD)
        *result = (struct affine){sym_add(a.start, b.start), sym_add(a.step, b.step)};
    else
        *result =
            (struct affine){sym_multiply(a.start, b.start),
                            sym_add(sym_multiply(a.start, b.step), sym_multiply(a.step, b.start))};
    return own->op != OP_MULTIPLY || sym_is(a.step, 0) || sym_is(b.step, 0);
}

static bool evaluate_member(struct evaluation *evaluation, int value, struct affine *result) {
    const struct instruction *own = given_at(evaluation->induction, value);

    switch (own->op) {
    case OP_LOOP_CARRY:
        return find_recurrence(evaluation->induction, value, result);
    case OP_COPY:
    case OP_RESHAPE:
    case OP_BROADCAST:
    case OP_CONVERT:
        return evaluate(evaluation, own->operands[0], result);
    case OP_SELECT:
        return evaluate_select(evaluation, own, result);
    case OP_ADD:
    case OP_SUBTRACT:
    case OP_MULTIPLY:
        return evaluate_arithmetic(evaluation, own, result);
    default:
        return false;
    }
}

/* Returns false unless the value is an integer scalar that no type on the way could wrap. */
static bool evaluate(struct evaluation *evaluation, int value, struct affine *result) {
    const dotrt_shape *shape = &given_at(evaluation->induction, value)->shape;
    if (evaluation->steps++ >= MAX_STEPS || shape->rank > 0 || !type_is_exact(shape->type) ||
        type_bits(shape->type) < 32)
        return false;

    *result = (struct affine){0};
    return is_in_loop(evaluation->induction, value)
               ? evaluate_member(evaluation, value, result) &&
                     fits_type(*result, evaluation->last, shape->type)
               : is_known(evaluation->induction, value, &result->start);
}

static bool find_condition(const struct induction *induction, symint last, struct affine *margin) {
    int condition = skip_copies(induction, given_at(induction, induction->loop)->operands[0]);
    const struct instruction *compare = given_at(induction, condition);

    if (compare->op != OP_COMPARE || compare->attributes.direction == DIRECTION_EQ ||
        !is_in_loop(induction, condition) ||
        !find_margin(&(struct evaluation){induction, last}, compare, margin))
        return false;
    if (compare->attributes.direction != DIRECTION_NE)
        return sym_is_fixed(margin->step) && margin->step.value < 0;

    /* A difference that steps by 1 towards zero cannot miss zero. */
    if (sym_is(margin->step, 1))
        *margin = affine_difference((struct affine){0}, *margin);
    return sym_is(margin->step, -1) && sym_at_most(sym(0), margin->start);
}

/* The first iteration suggests a count, and the second evaluation proves that count. */
bool count_iterations(struct induction *induction) {
    struct affine margin;
    if (!find_condition(induction, sym(0), &margin))
        return false;

    induction->count = sym_guard_at_most(sym(1), margin.start)
                           ? sym_divide_up(margin.start, -margin.step.value)
                           : sym(0);
    return find_condition(induction, induction->count, &margin);
}

bool find_counter(const struct induction *induction, int carry, struct affine *counter) {
    return evaluate(&(struct evaluation){induction, induction->count}, carry, counter);
}

/* A start that is out of range would be clamped, and is then no longer affine. */
bool find_window(const struct induction *induction, int value, struct affine *place) {
    const struct instruction *own = given_at(induction, value);
    const struct instruction *array = given_at(induction, own->operands[0]);
    bool updates = own->op == OP_DYNAMIC_UPDATE_SLICE, is_cut = false;
    const struct instruction *window = updates ? given_at(induction, own->operands[1]) : own;
    symint stride = sym(1), last = sym_plus(induction->count, -1);

    *place = (struct affine){0};
    for (int d = array->shape.rank - 1; d >= 0; d--) {
        symint size = instruction_dim(window, d);
        symint room = sym_subtract(instruction_dim(array, d), size);
        struct affine index = {0};

        if (is_cut && !sym_is(size, 1))
            return false;
        if (!sym_is(room, 0) && !(evaluate(&(struct evaluation){induction, last},
                                           own->operands[1 + updates + d], &index) &&
                                  stays_within(index, last, sym(0), room)))
            return false;

        is_cut |= !sym_is(room, 0);
        place->start = sym_add(place->start, sym_multiply(index.start, stride));
        place->step = sym_add(place->step, sym_multiply(index.step, stride));
        stride = sym_multiply(stride, instruction_dim(array, d));
    }
    return shape_elements(&window->shape) > 0;
}
