/* Traces a computation on scalars, and applies it elementwise to whole arrays. */
#include "ir/formats/import/regions.h"

#include "base/numbers.h"
#include "ir/dynamic/declare.h"

static dotrt_error *inline_on_scalars(const struct link *link, const int *operands,
                                      const int *arrays, struct region *region,
                                      struct value *result) {
    struct elaborator *elaborator = region->elaborator;
    const struct statement *statement = link->statement;
    int count = region->parameter_count, captured = statement->captured_count;
    struct value *arguments = NEW_ARRAY(elaborator->scratch, struct value, count + captured);

    for (int i = 0; i < count; i++) {
        dotrt_shape scalar = {.type = program_shape(elaborator->program, arrays[i])->type};
        struct request parameter = {OP_PARAMETER, "region.argument", .shape = &scalar};

        arguments[i] = array_value(0);
        TRY(program_add(elaborator->program, &parameter, &arguments[i].instruction));
    }
    for (int i = 0; i < captured; i++) {
        int operand = operands[statement->operands.count - captured + i];
        if (program_shape(elaborator->program, operand)->rank > 0)
            return UNSUPPORTED("its region uses the array '%s', but may use only scalars",
                               program_at(elaborator->program, operand)->name);
        arguments[count + i] = array_value(operand);
    }
    return inline_call(elaborator, link->callee, arguments, result);
}

/* A view of a scalar is that scalar, so no step refers to a view. */
static int skip_views(const struct region *region, int value) {
    while (value >= region->first && op_is_view(region_at(region, value)->op))
        value = region_at(region, value)->operands[0];
    return value;
}

static dotrt_error *keep_steps(struct region *region, const struct value *result) {
    const dotrt_program *program = region->elaborator->program;
    struct arena *arena = region->elaborator->scratch;

    region->step_count = program->instructions.count - region->first;
    region->steps = NEW_ARRAY(arena, const struct instruction *, region->step_count);

    for (int i = 0; i < region->step_count; i++) {
        struct instruction *step = program->instructions.items[region->first + i];
        int *operands = NEW_ARRAY(arena, int, step->operand_count);

        if (step->shape.rank > 0 || !(i < region->parameter_count || step->op == OP_CONSTANT ||
                                      op_is_view(step->op) || op_is_elementwise(step->op)))
            return UNSUPPORTED("'%s' has the %s '%s', but may have only elementwise operations on "
                               "scalars",
                               region->routine->function->name, op_name(step->op), step->name);

        for (int j = 0; j < step->operand_count; j++)
            operands[j] = skip_views(region, step->operands[j]);
        step->operands = operands;
        region->steps[i] = step;
    }

    region->result_count = is_tuple(result) ? result->count : 1;
    region->results = NEW_ARRAY(arena, int, region->result_count);
    for (int i = 0; i < region->result_count; i++) {
        const struct value *element = is_tuple(result) ? &result->elements[i] : result;
        if (is_tuple(element))
            return INVALID("result %d of '%s' is a tuple", i, region->routine->function->name);
        region->results[i] = skip_views(region, element->instruction);
    }
    return NULL;
}

/* The computation is inlined at the program's end like any call, and is then taken out again. */
dotrt_error *region_trace(struct elaborator *elaborator, const struct link *link,
                          const int *operands, const int *arrays, int count,
                          struct region *region) {
    dotrt_program *program = elaborator->program;
    struct assertions *assertions = elaborator->assertions;
    int ports = program->ports[DOTRT_PARAMETERS].count;
    struct value result = {0};

    *region = (struct region){elaborator, link->callee, .first = program->instructions.count,
                              .parameter_count = count};
    elaborator->assertions = NULL;

    dotrt_error *error = inline_on_scalars(link, operands, arrays, region, &result);
    if (!error)
        error = keep_steps(region, &result);

    elaborator->assertions = assertions;
    program->instructions.count = region->first;
    program->ports[DOTRT_PARAMETERS].count = ports;
    return error;
}

dotrt_error *region_verify_results(const struct region *region, const int *arrays, int count) {
    if (region->result_count != count)
        return count == 1 ? INVALID("the reducer must give one value")
                          : INVALID("the reducer must end in a tuple of %d", count);

    for (int i = 0; i < count; i++) {
        dotrt_type expected = program_shape(region->elaborator->program, arrays[i])->type;
        if (region_at(region, region->results[i])->shape.type != expected)
            return INVALID("result %d of the reducer must be %s[]", i, type_name(expected));
    }
    return NULL;
}

unsigned *region_spread(const struct region *region, const unsigned *marks) {
    unsigned *spread = NEW_ARRAY(region->elaborator->scratch, unsigned, region->step_count);

    for (int i = 0; i < region->step_count; i++) {
        spread[i] = i < region->parameter_count ? marks[i] : 0;
        for (int j = 0; j < region->steps[i]->operand_count; j++) {
            int operand = region->steps[i]->operands[j] - region->first;
            spread[i] |= operand >= 0 ? spread[operand] : 0;
        }
    }
    return spread;
}

int declare_filled(struct emitter *to, int scalar, int like) {
    return declare_part(
        to, (struct request){OP_BROADCAST, NULL, (int[]){scalar, like}, .operand_count = 2}, 0);
}

/* A slice is clamped to its operand at every size, and a negative limit counts from the end. */
int declare_trimmed(struct emitter *to, int array, int dimension, int64_t start, int64_t margin,
                    int64_t stride) {
    static const struct formula numbers[3 * MAX_RANK];
    const struct instruction *source = program_at(to->program, array);
    int64_t ranges[MAX_RANK][3];
    if (to->error || (start == 0 && margin == 0 && stride == 1))
        return array;

    for (int d = 0; d < source->shape.rank; d++) {
        bool is_cut = d == dimension;
        ranges[d][1] = max64(source->shape.dims[d] - (is_cut ? margin : 0), 0);
        ranges[d][0] = is_cut ? min64(start, ranges[d][1]) : 0;
        ranges[d][2] = is_cut ? stride : 1;
    }

    struct request slice = {OP_SLICE, NULL, &array, 1,
                            .attributes.slice = {ranges[0], 3 * source->shape.rank}};
    if (source->varies >> dimension & 1 && margin > 0) {
        ranges[dimension][1] = -margin;
        slice.attributes.formulas = numbers;
    }
    return declare_part(to, slice, 0);
}

static int lifted(const struct region *region, struct emitter *to, const int *values, int value) {
    return value < region->first ? declare_filled(to, value, values[0])
                                 : values[value - region->first];
}

static int lift_step(const struct region *region, struct emitter *to, const int *values,
                     const struct instruction *step) {
    const struct instruction *like = program_at(to->program, values[0]);
    dotrt_shape shape = shape_row_major(&like->shape);
    int operands[3];

    if (step->op == OP_CONSTANT) {
        struct request constant = {OP_CONSTANT, .shape = &step->shape,
                                   .attributes = step->attributes};
        return declare_filled(to, emit(to, constant), values[0]);
    }

    shape.type = step->shape.type;
    for (int i = 0; i < step->operand_count; i++)
        operands[i] = lifted(region, to, values, step->operands[i]);

    return declare_part(
        to,
        (struct request){step->op, NULL, operands, step->operand_count, &shape, step->attributes},
        like->varies);
}

void region_apply(const struct region *region, struct emitter *to, const int *arguments,
                  const int *wanted, int count, int *results) {
    if (!to->error)
        to->error = note_repetition(region->elaborator, region->routine);
    if (to->error) {
        for (int i = 0; i < count; i++)
            results[i] = 0;
        return;
    }

    int *values = NEW_ARRAY(region->elaborator->scratch, int, region->step_count);
    bool *is_needed = NEW_ARRAY(region->elaborator->scratch, bool, region->step_count);

    for (int i = 0; i < count; i++)
        is_needed[max64(wanted[i] - region->first, 0)] = true;
    for (int i = region->step_count - 1; i >= 0; i--) {
        for (int j = 0; is_needed[i] && j < region->steps[i]->operand_count; j++)
            is_needed[max64(region->steps[i]->operands[j] - region->first, 0)] = true;
    }

    for (int i = 0; i < region->step_count; i++) {
        if (i < region->parameter_count)
            values[i] = arguments[i];
        else if (is_needed[i])
            values[i] = lift_step(region, to, values, region->steps[i]);
    }
    for (int i = 0; i < count; i++)
        results[i] = lifted(region, to, values, wanted[i]);
}
