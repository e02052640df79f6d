/* Chooses input scales by propagating a rough root mean square (RMS) forward through the program. A
 * floating-point parameter's deviation stays adjustable until something other than a view, a
 * convert or a multiply uses the parameter. If that user is a dot, the deviation is chosen so that
 * the dot's result is near 1. */
#include "ir/data/input_scales.h"

#include <math.h>

#include "base/numbers.h"

enum {
    NO_PARAMETER = -1,
    CONSTANT_SAMPLES = 64,
};

struct rms_estimate {
    int parameter; /* the floating-point parameter to which the value is proportional, if any */
    double factor; /* the RMS, in units of that parameter's deviation */
    bool positive; /* a sum of n such values grows with n, and not with sqrt(n) */
};

struct parameter_use {
    bool is_fixed;       /* some RMS already depends on the parameter's deviation */
    bool meets_computed; /* multiplies a computed value in a dot, and so is a weight */
};

struct estimator {
    const dotrt_program *program;
    struct rms_estimate *values;
    struct parameter_use *uses;
    struct input_scale *inputs;
};

static double clamp(double value, double low, double high) {
    return fmin(fmax(value, low), high);
}

static struct input_scale default_input_scale(dotrt_type type) {
    if (!type_is_exact(type))
        return (struct input_scale){0, 1};
    if (type == DOTRT_PRED)
        return (struct input_scale){0.5, 0.5};

    bool is_signed = type_kind(type) == KIND_SIGNED;
    if (type_bits(type) == 4)
        return (struct input_scale){is_signed ? 0 : 8, 2.5};
    if (type_bits(type) == 8)
        return (struct input_scale){is_signed ? 0 : 128, 30};
    return (struct input_scale){is_signed ? 0 : 1280, 300};
}

static dotrt_type parameter_type(const dotrt_program *program, int parameter) {
    return program->ports[DOTRT_PARAMETERS].items[parameter].declared.shape.type;
}

/* ---- Which parameter each value follows ------------------------------------------------------ */

static bool keeps_values(const struct instruction *instruction) {
    enum op op = instruction->op;

    if (op == OP_CONVERT)
        return !type_is_exact(instruction->shape.type);
    return op_is_view(op) || op == OP_GATHER || op == OP_DYNAMIC_SLICE || op == OP_PAD ||
           op == OP_CONJ || op == OP_REDUCE_PRECISION || op == OP_LOOP_CARRY;
}

static int followed_by(const struct estimator *estimator, const struct instruction *instruction,
                       int operand) {
    return estimator->values[instruction->operands[operand]].parameter;
}

static int find_followed(const struct estimator *estimator, const struct instruction *instruction) {
    if (keeps_values(instruction))
        return followed_by(estimator, instruction, 0);
    if (instruction->op != OP_MULTIPLY)
        return NO_PARAMETER;

    /* A quantized weight times its scale is proportional to the scale. A square is proportional to
     * no parameter. */
    int lhs = followed_by(estimator, instruction, 0);
    int rhs = followed_by(estimator, instruction, 1);
    return lhs == rhs ? NO_PARAMETER : (int)max64(lhs, rhs);
}

static void trace_parameters(struct estimator *estimator) {
    const dotrt_program *program = estimator->program;

    for (int value = 0, parameter = 0; value < program->instructions.count; value++) {
        const struct instruction *instruction = program_at(program, value);
        int followed = find_followed(estimator, instruction);

        if (instruction->op == OP_PARAMETER) {
            followed = type_is_exact(instruction->shape.type) ? NO_PARAMETER : parameter;
            parameter++;
        }
        estimator->values[value].parameter = followed;

        for (int side = 0; op_is_dot(instruction->op) && side < 2; side++) {
            int own = followed_by(estimator, instruction, side);
            if (own != NO_PARAMETER && followed_by(estimator, instruction, !side) == NO_PARAMETER)
                estimator->uses[own].meets_computed = true;
        }
    }
}

/* ---- RMS estimates --------------------------------------------------------------------------- */

/* Returns an operand's RMS, and fixes the deviation on which that RMS depends. */
static double operand_rms(struct estimator *estimator, const struct instruction *instruction,
                          int operand) {
    const struct rms_estimate *estimate = &estimator->values[instruction->operands[operand]];
    if (estimate->parameter == NO_PARAMETER)
        return estimate->factor;

    estimator->uses[estimate->parameter].is_fixed = true;
    return estimate->factor * estimator->inputs[estimate->parameter].deviation;
}

static double operand_factor(const struct estimator *estimator,
                             const struct instruction *instruction, int operand) {
    return estimator->values[instruction->operands[operand]].factor;
}

/* Returns how well the operand serves as the dot's weight: higher is better, and 0 means that the
 * operand cannot be scaled. */
static int64_t weight_priority(const struct estimator *estimator, const struct instruction *dot,
                               int operand) {
    int parameter = followed_by(estimator, dot, operand);
    if (parameter == NO_PARAMETER || estimator->uses[parameter].is_fixed)
        return 0;
    return (estimator->uses[parameter].meets_computed ? INT64_C(1) << 32 : 1) + parameter;
}

/* In a narrow type the ideal deviation may fall among the subnormals. The deviation is then raised,
 * as far as the dot's result stays small enough for its own type and for a later convert to fp8. */
static double representable_deviation(double ideal, dotrt_type type, dotrt_type result) {
    double smallest_normal = ldexp(1, 1 - type_table[type].bias);
    double headroom = type_is_exact(result) ? 16 : clamp(type_largest(result) / 16, 1, 16);
    double raised = clamp(fmin(16 * smallest_normal, 1), ideal, ideal * headroom);
    return fmin(raised, fmin(type_largest(type) / 4, 1024));
}

static void scale_weight(struct estimator *estimator, const struct instruction *dot, int weight,
                         double growth) {
    int parameter = followed_by(estimator, dot, weight);
    double gain = growth * operand_factor(estimator, dot, weight);

    /* If a parameter is multiplied by itself, its deviation counts twice. */
    double ideal = followed_by(estimator, dot, !weight) == parameter
                       ? 1 / sqrt(gain * operand_factor(estimator, dot, !weight))
                       : 1 / (gain * operand_rms(estimator, dot, !weight));

    estimator->inputs[parameter].deviation = representable_deviation(
        ideal, parameter_type(estimator->program, parameter), dot->shape.type);
}

/* Returns the number of terms in a sum over these dimensions of the first operand. */
static double term_count(const struct estimator *estimator, const struct instruction *instruction,
                         struct int_list dimensions) {
    const dotrt_shape *shape = program_shape(estimator->program, instruction->operands[0]);
    double count = 1;

    for (int i = 0; i < dimensions.count; i++)
        count *= (double)max64(shape->dims[dimensions.items[i]], 1);
    return count;
}

static double dot_rms(struct estimator *estimator, const struct instruction *dot) {
    double growth = sqrt(term_count(estimator, dot, dot->attributes.lhs_contracting_dims));
    for (int scale = 2; dot->op == OP_SCALED_DOT && scale < dot->operand_count; scale++)
        growth *= operand_rms(estimator, dot, scale);

    int weight = weight_priority(estimator, dot, 1) >= weight_priority(estimator, dot, 0);
    if (weight_priority(estimator, dot, weight) > 0)
        scale_weight(estimator, dot, weight, growth);
    return growth * operand_rms(estimator, dot, 0) * operand_rms(estimator, dot, 1);
}

/* The inverse of a plain random triangular matrix grows exponentially with the matrix's order, so
 * the matrix gets small entries and a strong diagonal. */
static double solve_rms(struct estimator *estimator, const struct instruction *solve) {
    const dotrt_shape *matrix = program_shape(estimator->program, solve->operands[0]);
    double order = (double)max64(matrix->dims[matrix->rank - 1], 1);

    if (weight_priority(estimator, solve, 0) > 0)
        estimator->inputs[followed_by(estimator, solve, 0)] =
            (struct input_scale){.deviation = 0.5 / sqrt(order), .strong_diagonal = true};

    operand_rms(estimator, solve, 0);
    return operand_rms(estimator, solve, 1);
}

static double reduce_rms(struct estimator *estimator, const struct instruction *reduce) {
    double size = operand_rms(estimator, reduce, 0);
    if (reduce->attributes.reducer != REDUCER_ADD)
        return size;

    double count = term_count(estimator, reduce, reduce->attributes.dimensions);
    return size * (estimator->values[reduce->operands[0]].positive ? count : sqrt(count));
}

static double product_factor(struct estimator *estimator, const struct instruction *product,
                             int parameter) {
    double factor = 1;

    for (int i = 0; i < 2; i++) {
        bool followed =
            parameter != NO_PARAMETER && parameter == followed_by(estimator, product, i);
        factor *=
            followed ? operand_factor(estimator, product, i) : operand_rms(estimator, product, i);
    }
    return factor;
}

static double constant_rms(const struct instruction *constant) {
    int64_t elements = shape_elements(&constant->shape);
    int64_t samples = min64(elements, constant->attributes.splat ? 1 : CONSTANT_SAMPLES);
    dotrt_type type = constant->shape.type;
    double size = 0;

    for (int64_t i = 0; i < samples; i++) {
        struct scalar value =
            element_load(type, constant->attributes.literal, i * (elements / samples));
        double magnitude = fabs((double)scalar_convert(value, type, DOTRT_F64).real);
        if (isfinite(magnitude))
            size = hypot(size, magnitude / sqrt((double)samples));
    }
    return size;
}

static double largest_operand_rms(struct estimator *estimator,
                                  const struct instruction *instruction) {
    double size = 0;
    for (int i = 0; i < instruction->operand_count; i++)
        size = fmax(size, operand_rms(estimator, instruction, i));
    return size;
}

static double elementwise_rms(struct estimator *estimator, const struct instruction *instruction) {
    double largest = largest_operand_rms(estimator, instruction);
    double first = operand_rms(estimator, instruction, 0);
    double second = instruction->operand_count > 1 ? operand_rms(estimator, instruction, 1) : 0;

    switch (instruction->op) {
    case OP_ADD:
    case OP_SUBTRACT:
        return hypot(first, second);
    case OP_DIVIDE:
        return first / second;
    case OP_SQUARE:
        return first * first;
    case OP_SQRT:
        return sqrt(first);
    case OP_RSQRT:
        return 1 / sqrt(first);
    case OP_MAXIMUM: /* a ReLU keeps half of the values */
        return hypot(first, second) * M_SQRT1_2;
    case OP_CLAMP:
        return fmin(second, fmax(first, operand_rms(estimator, instruction, 2)));
    case OP_SELECT: /* the false branch is usually a mask's fill value */
        return second;
    case OP_TANH:
    case OP_SIN:
    case OP_ERF:
    case OP_ATAN:
        return fmin(first, 1);
    case OP_EXP: /* programs keep the argument small, as a softmax does */
    case OP_LOG:
    case OP_LOGISTIC:
    case OP_COS:
    case OP_ERFC:
    case OP_SIGN:
    case OP_COMPARE:
        return 1;
    default:
        return largest;
    }
}

static double estimate_factor(struct estimator *estimator, int value) {
    const struct instruction *instruction = program_at(estimator->program, value);
    struct input_scale natural = default_input_scale(instruction->shape.type);

    if (keeps_values(instruction))
        return operand_factor(estimator, instruction, 0);
    if (op_is_dot(instruction->op))
        return dot_rms(estimator, instruction);
    if (op_is_collective(instruction->op))
        return instruction->operand_count > 0 ? operand_rms(estimator, instruction, 0) : 1;

    switch (instruction->op) {
    case OP_PARAMETER:
        return hypot(natural.mean, natural.deviation);
    case OP_CONSTANT:
        return constant_rms(instruction);
    case OP_IOTA:
        return (double)instruction->shape.dims[instruction->attributes.iota_dimension] / 2;
    case OP_CUSTOM_CALL:
    case OP_CUSTOM_RESULT:
        return 1;
    case OP_DYNAMIC_UPDATE_SLICE:
        return fmax(operand_rms(estimator, instruction, 0), operand_rms(estimator, instruction, 1));
    case OP_SCATTER:
        return fmax(operand_rms(estimator, instruction, 0), operand_rms(estimator, instruction, 2));
    case OP_ARGSORT:
    case OP_LOOP:
        return 1;
    case OP_CASE:
        return operand_rms(estimator, instruction, 1);
    case OP_TRIANGULAR_SOLVE:
        return solve_rms(estimator, instruction);
    case OP_REDUCE:
    case OP_CUMULATIVE:
        return reduce_rms(estimator, instruction);
    case OP_MULTIPLY:
        return product_factor(estimator, instruction, estimator->values[value].parameter);
    default:
        return elementwise_rms(estimator, instruction);
    }
}

static bool is_positive(const struct estimator *estimator, const struct instruction *instruction) {
    enum op op = instruction->op;

    if (keeps_values(instruction))
        return estimator->values[instruction->operands[0]].positive;
    if (op == OP_MULTIPLY)
        return instruction->operands[0] == instruction->operands[1];
    return op == OP_EXP || op == OP_SQUARE || op == OP_ABS || op == OP_LOGISTIC;
}

static void scale_weights(struct arena *arena, const dotrt_program *program,
                          struct input_scale *inputs) {
    struct estimator estimator = {
        .program = program,
        .values = NEW_ARRAY(arena, struct rms_estimate, program->instructions.count),
        .uses = NEW_ARRAY(arena, struct parameter_use, program->ports[DOTRT_PARAMETERS].count),
        .inputs = inputs,
    };
    trace_parameters(&estimator);

    for (int value = 0; value < program->instructions.count; value++) {
        /* The clamp keeps every quotient of two estimates finite. */
        estimator.values[value].factor = clamp(estimate_factor(&estimator, value), 1e-30, 1e30);
        estimator.values[value].positive = is_positive(&estimator, program_at(program, value));
    }
}

/* ---- Group sizes ----------------------------------------------------------------------------- */

/* Returns true if each row of the result, along the last dimension, is a row of the operand. */
static bool keeps_rows(const dotrt_program *program, const struct instruction *instruction) {
    enum op op = instruction->op;
    if (op != OP_CONVERT && op != OP_COPY && op != OP_RESHAPE && op != OP_BROADCAST &&
        op != OP_SLICE)
        return false;

    const dotrt_shape *from = program_shape(program, instruction->operands[0]);
    const dotrt_shape *to = &instruction->shape;
    return from->rank > 0 && from->dims[from->rank - 1] == to->dims[to->rank - 1];
}

/* Finds the parameters that hold group sizes, by propagating each ragged extent backward from its
 * dot. */
static void mark_group_sizes(struct arena *arena, const dotrt_program *program,
                             struct input_scale *inputs) {
    int64_t *extents = NEW_ARRAY(arena, int64_t, program->instructions.count);

    for (int value = program->instructions.count - 1; value >= 0; value--) {
        const struct instruction *instruction = program_at(program, value);

        if (instruction->op == OP_RAGGED_DOT) {
            const dotrt_shape *lhs = program_shape(program, instruction->operands[0]);
            int64_t ragged = instruction->attributes.lhs_ragged_dims.items[0];
            extents[instruction->operands[2]] = lhs->dims[ragged];
        } else if (extents[value] > 0 && keeps_rows(program, instruction)) {
            extents[instruction->operands[0]] = extents[value];
        }
    }

    for (int i = 0; i < program->ports[DOTRT_PARAMETERS].count; i++)
        inputs[i].ragged_extent = extents[program->ports[DOTRT_PARAMETERS].items[i].value];
}

struct input_scale *choose_input_scales(struct arena *arena, const dotrt_program *program,
                                        double scale) {
    int count = program->ports[DOTRT_PARAMETERS].count;
    struct input_scale *inputs = NEW_ARRAY(arena, struct input_scale, count);

    for (int i = 0; i < count; i++) {
        inputs[i] = default_input_scale(parameter_type(program, i));
        if (scale > 0 && i > 0 && !type_is_exact(parameter_type(program, i)))
            inputs[i].deviation = scale;
    }

    if (scale == 0)
        scale_weights(arena, program, inputs);
    mark_group_sizes(arena, program, inputs);
    return inputs;
}
