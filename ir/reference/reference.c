/* The recursive, memoized walk from an element to the operand elements on which it depends. */
#include "ir/reference/evaluator.h"

#include <string.h>

#include "base/numbers.h"

enum {
    /* The size of the memo of a dot or a reduction, whose elements are costly. An elementwise
     * operation needs only one entry to keep the walk over shared operands linear. */
    REMEMBERED_SUMS = 1 << 16,

    /* The limit on recursion, which protects the stack. An element behind more unobserved
     * instructions than this is undecided. */
    MAX_DEPTH = 512,

    WORK_TO_COMPUTE = 64, /* the work of computing an element, in units of one operand read */
};

struct memo {
    int64_t size;
    struct {
        int64_t position_after; /* the position plus 1, or 0 if the entry is empty */
        struct estimate estimate;
    } entries[];
};

bool scalar_is_finite(struct scalar value) {
    return isfinite(value.real) && isfinite(value.imag);
}

bool next_index(int64_t *index, const dotrt_shape *shape, struct int_list dimensions) {
    for (int i = dimensions.count - 1; i >= 0; i--) {
        int64_t d = dimensions.items[i];
        if (++index[d] < shape->dims[d])
            return true;
        index[d] = 0;
    }
    return false;
}

/* Finds the index in the operand from which a view's element comes. */
static void index_in_operand(const struct instruction *view, const dotrt_shape *operand,
                             const int64_t *index, int64_t *source) {
    struct int_list dimensions = view->attributes.dimensions;

    if (view->op == OP_RESHAPE) {
        shape_index(operand, shape_position(&view->shape, index), source);
        return;
    }

    for (int d = 0; d < operand->rank; d++) {
        if (view->op == OP_TRANSPOSE) {
            source[dimensions.items[d]] = index[d];
        } else if (view->op == OP_BROADCAST) {
            source[d] = operand->dims[d] == 1 ? 0 : index[dimensions.items[d]];
        } else if (view->op == OP_SLICE) {
            struct slice_range range = slice_range(view->attributes.slice, d);
            source[d] = range.start + index[d] * range.stride;
        } else {
            bool reversed = view->op == OP_REVERSE && int_list_find(dimensions, d) >= 0;
            source[d] = reversed ? operand->dims[d] - 1 - index[d] : index[d];
        }
    }
}

static struct estimate compute_concatenate(struct reference *reference,
                                           const struct instruction *instruction,
                                           const int64_t *index) {
    int64_t along = instruction->attributes.dimensions.items[0];
    int64_t source[MAX_RANK];
    memcpy(source, index, instruction->shape.rank * sizeof *index);

    const int *operand = instruction->operands;
    while (source[along] >= program_shape(reference->program, *operand)->dims[along])
        source[along] -= program_shape(reference->program, *operand++)->dims[along];
    return reference_operand(reference, *operand, source);
}

static struct estimate compute_pad(struct reference *reference,
                                   const struct instruction *instruction, const int64_t *index) {
    const dotrt_shape *operand = program_shape(reference->program, instruction->operands[0]);
    int64_t source[MAX_RANK] = {0};

    for (int d = 0; d < operand->rank; d++) {
        struct padding padding = padding_at(instruction->attributes.padding, d);
        int64_t place = index[d] - padding.low;
        source[d] = place / (padding.interior + 1);

        if (place < 0 || place % (padding.interior + 1) != 0 || source[d] >= operand->dims[d])
            return reference_operand(reference, instruction->operands[1], index);
    }
    return reference_operand(reference, instruction->operands[0], source);
}

/* long double does not keep a NaN's payload, so the bits of a NaN are undecided. */
static struct estimate compute_bitcast(struct reference *reference,
                                       const struct instruction *instruction,
                                       const int64_t *index) {
    const dotrt_shape *from = program_shape(reference->program, instruction->operands[0]);
    const dotrt_shape *to = &instruction->shape;
    int64_t source[MAX_RANK + 1] = {0};
    unsigned char bytes[16] = {0};
    memcpy(source, index, to->rank * sizeof *index);

    int64_t parts = from->rank > to->rank ? from->dims[to->rank] : 1;
    for (int64_t part = 0; part < parts; part++) {
        source[to->rank] = part;
        struct estimate operand = reference_operand(reference, instruction->operands[0], source);
        if (operand.bound != 0 || isnan(operand.value.real) || isnan(operand.value.imag))
            return undecided();
        element_store(from->type, bytes, part, operand.value);
    }

    return (struct estimate){
        .value = element_load(to->type, bytes, to->rank > from->rank ? index[from->rank] : 0)};
}

static struct estimate compute_elementwise(struct reference *reference,
                                           const struct instruction *instruction,
                                           const int64_t *index) {
    int typed_operand = instruction->operands[instruction->op == OP_SELECT];
    struct operation operation = {
        instruction->op, program_shape(reference->program, typed_operand)->type,
        instruction->shape.type, &instruction->attributes, instruction->operand_count};

    struct estimate operands[3] = {0};
    for (int i = 0; i < instruction->operand_count; i++)
        operands[i] = reference_operand(reference, instruction->operands[i], index);

    /* An infinity from a large finite operand is an overflow. An infinity from a small operand is a
     * pole. */
    struct estimate result = apply_with_bounds(&operation, operands);
    if (!scalar_is_finite(result.value) &&
        (operation.op == OP_CONVERT || isinf(result.value.real)) && operation.operand_count == 1 &&
        scalar_is_finite(operands[0].value) && magnitude(operands[0].value) > 1)
        reference->left_range = true;
    return result;
}

struct estimate reference_compute(struct reference *reference, int value, const int64_t *index) {
    static element_rule *const rules[OP_COUNT] = {
        [OP_DOT] = compute_dot,
        [OP_SCALED_DOT] = compute_dot,
        [OP_RAGGED_DOT] = compute_dot,
        [OP_REDUCE] = compute_reduce,
        [OP_CONCATENATE] = compute_concatenate,
        [OP_PAD] = compute_pad,
        [OP_GATHER] = compute_gather,
        [OP_DYNAMIC_SLICE] = compute_dynamic_slice,
        [OP_DYNAMIC_UPDATE_SLICE] = compute_dynamic_update,
        [OP_BITCAST_CONVERT] = compute_bitcast,
        [OP_SCATTER] = compute_scatter,
        [OP_CUMULATIVE] = compute_cumulative,
        [OP_CASE] = compute_case,
        [OP_LOOP_RESULT] = compute_loop_result,
    };
    const struct instruction *instruction = program_at(reference->program, value);
    const struct attributes *attributes = &instruction->attributes;
    dotrt_type type = instruction->shape.type;
    enum op op = instruction->op;

    if (rules[op])
        return rules[op](reference, instruction, index);
    if (op_is_elementwise(op))
        return compute_elementwise(reference, instruction, index);
    if (op_is_collective(op))
        return compute_collective(reference, value, index);
    if (op == OP_TRIANGULAR_SOLVE)
        return compute_solve(reference, value, index);
    if (op == OP_ARGSORT)
        return compute_argsort(reference, value, index);
    if (op == OP_LOOP_CARRY)
        return compute_carry(reference, value, index);

    if (op == OP_CONSTANT) {
        int64_t position = attributes->splat ? 0 : shape_position(&instruction->shape, index);
        return (struct estimate){.value = element_load(type, attributes->literal, position)};
    }
    if (op == OP_IOTA) {
        struct scalar coordinate = {.integer = index[attributes->iota_dimension]};
        return (struct estimate){.value = scalar_convert(coordinate, DOTRT_S64, type)};
    }
    return op_is_custom(op) ? undecided() : reference_operand(reference, value, index);
}

double reference_work(const dotrt_program *program, int value) {
    const struct instruction *instruction = program_at(program, value);
    double elements = (double)shape_elements(&instruction->shape);

    if (instruction->op == OP_CUMULATIVE)
        return elements *
               (double)instruction->shape.dims[instruction->attributes.dimensions.items[0]] / 2;
    if (instruction->op != OP_SCATTER)
        return elements;

    /* Each element looks at every index. */
    const dotrt_shape *updates = program_shape(program, instruction->operands[2]);
    for (int d = 0; d < updates->rank; d++) {
        if (int_list_find(instruction->attributes.offset_dims, d) < 0)
            elements *= (double)updates->dims[d];
    }
    return elements;
}

static struct memo *memo_of(struct reference *reference, int value) {
    const struct instruction *instruction = program_at(reference->program, value);
    if (!reference->memos)
        reference->memos =
            NEW_ARRAY(reference->arena, struct memo *, reference->program->instructions.count);
    if (reference->memos[value])
        return reference->memos[value];

    /* Each element of a solve needs all earlier elements, so a solve's memo holds the whole
     * result. */
    int64_t size = shape_elements(&instruction->shape);
    if (instruction->op != OP_TRIANGULAR_SOLVE)
        size = op_is_elementwise(instruction->op) || op_is_control(instruction->op)
                   ? 1
                   : min64(size, REMEMBERED_SUMS);

    struct memo *memo =
        arena_allocate(reference->arena, 1, sizeof *memo + size * sizeof memo->entries[0]);
    memo->size = size;
    return reference->memos[value] = memo;
}

void forget_value(struct reference *reference, int value) {
    struct memo *memo = reference->memos ? reference->memos[value] : NULL;
    for (int64_t i = 0; memo && i < memo->size; i++)
        memo->entries[i].position_after = 0;

    reference->work += 1 + (memo ? memo->size : 0);
    reference->triangle = (struct triangle){0};
    forget_sorted_row(reference, value);
}

/* A fused value that exceeds its type's range may have overflowed, or may have stayed in a wider
 * register. */
static bool may_be_out_of_range(struct estimate estimate, dotrt_type type) {
    if (type_is_exact(type) || (estimate.bound == 0 && scalar_is_finite(estimate.value)))
        return false;
    if (isnan(estimate.value.real) && type_table[type].style == FLOAT_SATURATING)
        return true;
    if (isinf(estimate.value.real))
        return type_table[type].style != FLOAT_IEEE;

    /* The bound includes the value's own rounding. That part is taken out here, since a value just
     * past the largest finite value rounds down. */
    long double size = magnitude(estimate.value), roundoff = type_roundoff(type);
    return size + estimate.bound - roundoff * size > type_largest(type) * (1 + roundoff / 4);
}

static struct estimate compute_once(struct reference *reference, int value, const int64_t *index) {
    if (reference->work_limit > 0 && reference->work > reference->work_limit)
        return undecided();

    const dotrt_shape *shape = program_shape(reference->program, value);
    struct memo *memo = memo_of(reference, value);
    int64_t position = shape_position(shape, index);
    int64_t slot = position % memo->size;

    if (memo->entries[slot].position_after == position + 1)
        return memo->entries[slot].estimate;
    if (reference->depth == MAX_DEPTH)
        return undecided();

    reference->work += WORK_TO_COMPUTE;
    reference->depth++;
    struct estimate estimate = reference_compute(reference, value, index);
    reference->depth--;

    if (!is_undecided(estimate) && may_be_out_of_range(estimate, shape->type)) {
        reference->left_range = true;
        estimate = undecided();
    }

    memo->entries[slot].estimate = estimate;
    memo->entries[slot].position_after = position + 1;
    return memo->entries[slot].estimate;
}

/* Views are followed in a loop and not by recursion, since a chain of views can have any length. */
struct estimate reference_operand(struct reference *reference, int value, const int64_t *index) {
    int64_t indices[2][MAX_RANK];
    reference->work++;

    for (int turn = 0;; turn = !turn) {
        const struct instruction *instruction = program_at(reference->program, value);
        if (reference->observed[value])
            return (struct estimate){.value = reference->read(reference->user, value, index)};
        if (instruction->op == OP_CONSTANT)
            return reference_compute(reference, value, index);
        if (!op_is_view(instruction->op))
            return compute_once(reference, value, index);

        value = instruction->operands[0];
        index_in_operand(instruction, program_shape(reference->program, value), index,
                         indices[turn]);
        index = indices[turn];
    }
}

static bool part_matches_beyond_range(long double expected, long double bound, dotrt_type type,
                                      long double actual) {
    if (isnan(expected))
        return isnan(actual);
    if (isfinite(actual) || fabsl(expected) + bound < type_largest(type))
        return false;
    return type_table[type].style == FLOAT_IEEE
               ? isinf(actual) && (actual * expected > 0 || bound > fabsl(expected))
               : isnan(actual);
}

double estimate_ratio(struct estimate expected, dotrt_type type, struct scalar actual) {
    if (is_undecided(expected))
        return 0;
    if (type_is_exact(type))
        return expected.value.integer == actual.integer ? 0 : INFINITY;

    /* Saturation moves no two values apart, so the bound still holds. */
    if (type_table[type].style == FLOAT_SATURATING &&
        !(fabsl(expected.value.real) <= type_largest(type)))
        expected.value = scalar_convert(expected.value, DOTRT_F64, type);

    /* One part of an overflowing complex result may be the sum of opposite infinities, and so may
     * be NaN. */
    if (type_kind(type) == KIND_COMPLEX && !scalar_is_finite(actual) &&
        magnitude(expected.value) + expected.bound >= type_largest(type_of_parts(type)))
        return 0;

    long double expected_parts[] = {expected.value.real, expected.value.imag};
    long double actual_parts[] = {actual.real, actual.imag};
    long double distance = 0;

    for (int part = 0; part < 2; part++) {
        if (isfinite(expected_parts[part]) && isfinite(actual_parts[part]))
            distance = hypotl(distance, expected_parts[part] - actual_parts[part]);
        else if (!part_matches_beyond_range(expected_parts[part], expected.bound, type,
                                            actual_parts[part]))
            return INFINITY;
    }
    return distance == 0 ? 0 : (double)(distance / expected.bound);
}
