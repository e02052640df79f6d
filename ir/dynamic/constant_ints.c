/* A small constant evaluator for integer scalars and vectors. */
#include "ir/dynamic/constant_ints.h"

#include "base/numbers.h"

enum {
    MAX_STEPS = 1000 /* instructions visited for one number */
};

struct evaluation {
    const dotrt_program *program;
    bool follows_sizes;
    int steps;
};

static bool evaluate(struct evaluation *evaluation, int value, int64_t position, int64_t *result);

static bool compare(enum direction direction, int64_t a, int64_t b) {
    const bool outcomes[] = {
        [DIRECTION_EQ] = a == b, [DIRECTION_NE] = a != b, [DIRECTION_GE] = a >= b,
        [DIRECTION_GT] = a > b,  [DIRECTION_LE] = a <= b, [DIRECTION_LT] = a < b,
    };
    return outcomes[direction];
}

static bool apply(const struct instruction *instruction, int64_t a, int64_t b, int64_t *result) {
    enum op op = instruction->op;

    if (op == OP_COMPARE)
        *result = compare(instruction->attributes.direction, a, b);
    else if (op == OP_AND || op == OP_OR)
        *result = op == OP_AND ? a & b : a | b;
    else if (op == OP_ADD || op == OP_SUBTRACT)
        *result = op == OP_ADD ? a + b : a - b;
    else if (op == OP_MULTIPLY)
        *result = a * b;
    else if (op == OP_MAXIMUM || op == OP_MINIMUM)
        *result = op == OP_MAXIMUM ? max64(a, b) : min64(a, b);
    else if ((op == OP_DIVIDE || op == OP_REMAINDER) && b != 0)
        *result = op == OP_DIVIDE ? a / b : a % b;
    else
        return false;
    return true;
}

static bool evaluate_operation(struct evaluation *evaluation, const struct instruction *instruction,
                               int64_t position, int64_t *result) {
    const struct attributes *attributes = &instruction->attributes;
    const dotrt_program *program = evaluation->program;
    const int *operand = instruction->operands;
    int64_t a, b;

    switch (instruction->op) {
    case OP_CONSTANT:
        position = attributes->splat ? 0 : position;
        *result =
            (int64_t)element_load(instruction->shape.type, attributes->literal, position).integer;
        return true;
    case OP_IOTA:
        *result = position;
        return evaluation->follows_sizes;
    case OP_SELECT:
        return evaluate(evaluation, *operand,
                        program_shape(program, *operand)->rank > 0 ? position : 0, &a) &&
               evaluate(evaluation, operand[a ? 1 : 2], position, result);
    case OP_COPY:
    case OP_RESHAPE:
    case OP_CONVERT:
        return evaluate(evaluation, *operand, position, result);
    case OP_BROADCAST:
        position = shape_elements(program_shape(program, *operand)) > 1 ? position : 0;
        return evaluate(evaluation, *operand, position, result);
    case OP_SLICE:
        if (instruction->shape.rank > 0)
            position = attributes->slice.items[0] + position * attributes->slice.items[2];
        return evaluate(evaluation, *operand, position, result);
    case OP_CONCATENATE:
        while (position >= program_shape(program, *operand)->dims[0])
            position -= program_shape(program, *operand++)->dims[0];
        return evaluate(evaluation, *operand, position, result);
    default:
        return op_is_elementwise(instruction->op) && instruction->operand_count == 2 &&
               evaluate(evaluation, operand[0], position, &a) &&
               evaluate(evaluation, operand[1], position, &b) && apply(instruction, a, b, result);
    }
}

/* Returns false unless the value is an integer that is known now, and that no type on the way could
 * wrap. */
static bool evaluate(struct evaluation *evaluation, int value, int64_t position, int64_t *result) {
    const struct instruction *instruction = program_at(evaluation->program, value);
    dotrt_type type = instruction->shape.type;

    if (evaluation->steps++ >= MAX_STEPS || instruction->shape.rank > 1 || !type_is_exact(type) ||
        (type_bits(type) < 32 && type != DOTRT_PRED) ||
        !evaluate_operation(evaluation, instruction, position, result))
        return false;

    if (type == DOTRT_PRED)
        *result = *result != 0;
    return *result <= INT32_MAX && *result >= (type_kind(type) == KIND_SIGNED ? -INT32_MAX : 0);
}

bool known_size(const dotrt_program *program, int value, int64_t position, int64_t *size) {
    return program_shape(program, value)->type != DOTRT_PRED &&
           evaluate(&(struct evaluation){program, .follows_sizes = true}, value, position, size);
}

bool known_scalar(const dotrt_program *program, int value, int64_t *number) {
    return program_shape(program, value)->rank == 0 &&
           evaluate(&(struct evaluation){program}, value, 0, number);
}

bool known_element(const dotrt_program *program, int value, int64_t position, int64_t *number) {
    struct evaluation evaluation = {program, .follows_sizes = program->dimensions.count == 0};
    return position < shape_elements(program_shape(program, value)) &&
           evaluate(&evaluation, value, position, number);
}
