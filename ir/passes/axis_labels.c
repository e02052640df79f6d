#include "ir/passes/axis_labels.h"

static bool is_unit(const dotrt_program *program, int value, int dimension) {
    return sym_is(instruction_dim(program_at(program, value), dimension), 1);
}

static void clear_units(const dotrt_program *program, struct labelled *labelled) {
    for (int d = 0; d < MAX_RANK; d++) {
        if (d >= program_shape(program, labelled->value)->rank ||
            is_unit(program, labelled->value, d))
            labelled->labels[d] = NO_LABEL;
    }
}

struct labelled label_dimensions(const dotrt_program *program, int value) {
    struct labelled labelled = {value};

    for (int d = 0; d < MAX_RANK; d++)
        labelled.labels[d] = d;
    clear_units(program, &labelled);
    return labelled;
}

int find_label(const struct labelled *labelled, int label) {
    for (int d = 0; d < MAX_RANK; d++) {
        if (labelled->labels[d] == label)
            return d;
    }
    return -1;
}

int count_labels(const struct labelled *labelled) {
    int count = 0;
    for (int d = 0; d < MAX_RANK; d++)
        count += labelled->labels[d] != NO_LABEL;
    return count;
}

static bool label_reshaped(const dotrt_program *program, const struct labelled *result,
                           struct labelled *operand) {
    const struct instruction *reshape = program_at(program, result->value);
    const struct instruction *source = program_at(program, operand->value);
    int place = 0;

    for (int d = 0; d < source->shape.rank; d++) {
        if (is_unit(program, operand->value, d))
            continue;

        while (place < reshape->shape.rank && is_unit(program, result->value, place))
            place++;
        if (place == reshape->shape.rank ||
            !sym_equal(instruction_dim(source, d), instruction_dim(reshape, place)))
            return false;
        operand->labels[d] = result->labels[place++];
    }
    return true;
}

static bool is_wide_float(const dotrt_program *program, int value) {
    dotrt_type type = program_shape(program, value)->type;
    return type_kind(type) == KIND_FLOAT && type_bits(type) >= 16;
}

/* Returns false if the value is no view. */
static bool label_viewed(const dotrt_program *program, const struct labelled *result,
                         struct labelled *operand) {
    const struct instruction *view = program_at(program, result->value);
    struct int_list dimensions = view->attributes.dimensions;

    *operand = *result;
    operand->value = view->operand_count == 1 ? view->operands[0] : -1;

    switch (view->op) {
    case OP_CONVERT:
        return is_wide_float(program, result->value) && is_wide_float(program, operand->value);
    case OP_RESHAPE:
        return label_reshaped(program, result, operand);
    case OP_TRANSPOSE:
        for (int d = 0; d < dimensions.count; d++)
            operand->labels[dimensions.items[d]] = result->labels[d];
        return true;
    case OP_BROADCAST:
        for (int d = 0; d < dimensions.count; d++)
            operand->labels[d] = result->labels[dimensions.items[d]];
        return true;
    default:
        return false;
    }
}

struct labelled skip_views(const dotrt_program *program, struct labelled labelled) {
    for (struct labelled operand; label_viewed(program, &labelled, &operand); labelled = operand)
        clear_units(program, &operand);
    return labelled;
}

struct labelled label_dot_operand(const dotrt_program *program, const struct labelled *dot,
                                  int side, int contracted) {
    const struct instruction *instruction = program_at(program, dot->value);
    const struct attributes *numbers = &instruction->attributes;
    struct int_list batch = side ? numbers->rhs_batch_dims : numbers->lhs_batch_dims;
    struct int_list inner = side ? numbers->rhs_contracting_dims : numbers->lhs_contracting_dims;
    struct labelled operand = {instruction->operands[side]};

    int rank = program_shape(program, operand.value)->rank;
    int place = side ? instruction->shape.rank - (rank - batch.count - inner.count) : batch.count;

    for (int d = 0; d < rank; d++) {
        operand.labels[d] = int_list_find(batch, d) >= 0   ? dot->labels[int_list_find(batch, d)]
                            : int_list_find(inner, d) >= 0 ? contracted
                                                           : dot->labels[place++];
    }
    clear_units(program, &operand);
    return operand;
}

int emit_by_labels(struct emitter *emitter, struct labelled labelled, const struct sym_dims *dims) {
    struct sym_dims kept = {0};
    int64_t places[MAX_RANK];

    for (int d = 0; d < MAX_RANK; d++) {
        if (labelled.labels[d] != NO_LABEL) {
            places[kept.rank] = labelled.labels[d];
            kept.at[kept.rank++] = dims->at[labelled.labels[d]];
        }
    }
    return emit_broadcast(emitter, emit_reshape_dims(emitter, labelled.value, &kept), dims, places);
}
