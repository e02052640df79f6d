/* Evaluates gather, dynamic-slice and dynamic-update-slice, following StableHLO's specification. */
#include "ir/reference/evaluator.h"

#include "base/numbers.h"

/* Reads a start index, clamped so that the slice fits. Returns false if the index itself is
 * uncertain. */
static bool read_start(struct reference *reference, int value, const int64_t *index, int64_t last,
                       int64_t *start) {
    struct estimate read = reference_operand(reference, value, index);
    bool is_signed = type_kind(program_shape(reference->program, value)->type) == KIND_SIGNED;

    if (is_signed && (int64_t)read.value.integer < 0)
        *start = 0;
    else
        *start = read.value.integer > (uint64_t)last ? last : (int64_t)read.value.integer;
    return read.bound == 0;
}

struct estimate compute_dynamic_slice(struct reference *reference,
                                      const struct instruction *instruction, const int64_t *index) {
    const dotrt_shape *operand = program_shape(reference->program, instruction->operands[0]);
    int64_t source[MAX_RANK] = {0};

    for (int d = 0; d < operand->rank; d++) {
        if (!read_start(reference, instruction->operands[1 + d], index,
                        operand->dims[d] - instruction->shape.dims[d], &source[d]))
            return undecided();
        source[d] += index[d];
    }
    return reference_operand(reference, instruction->operands[0], source);
}

struct estimate compute_dynamic_update(struct reference *reference,
                                       const struct instruction *instruction,
                                       const int64_t *index) {
    const dotrt_shape *update = program_shape(reference->program, instruction->operands[1]);
    int64_t source[MAX_RANK] = {0};

    for (int d = 0; d < update->rank; d++) {
        int64_t start;
        if (!read_start(reference, instruction->operands[2 + d], index,
                        instruction->shape.dims[d] - update->dims[d], &start))
            return undecided();

        source[d] = index[d] - start;
        if (source[d] < 0 || source[d] >= update->dims[d])
            return reference_operand(reference, instruction->operands[0], index);
    }
    return reference_operand(reference, instruction->operands[1], source);
}

struct estimate compute_gather(struct reference *reference, const struct instruction *instruction,
                               const int64_t *index) {
    const struct attributes *gather = &instruction->attributes;
    const dotrt_shape *operand = program_shape(reference->program, instruction->operands[0]);
    int64_t in_indices[MAX_RANK + 1] = {0}, source[MAX_RANK] = {0};

    for (int d = 0, batch = 0; d < instruction->shape.rank; d++) {
        if (int_list_find(gather->offset_dims, d) < 0) {
            in_indices[batch + (batch >= gather->index_vector_dim)] = index[d];
            batch++;
        }
    }

    for (int d = 0, offset = 0; d < operand->rank; d++) {
        int mapped = int_list_find(gather->start_index_map, d);
        int batch = int_list_find(gather->operand_batching_dims, d);

        in_indices[gather->index_vector_dim] = max64(mapped, 0);
        if (mapped >= 0 && !read_start(reference, instruction->operands[1], in_indices,
                                       operand->dims[d] - gather->slice_sizes.items[d], &source[d]))
            return undecided();

        if (batch >= 0)
            source[d] = in_indices[gather->start_indices_batching_dims.items[batch]];
        else if (int_list_find(gather->collapsed_slice_dims, d) < 0)
            source[d] += index[gather->offset_dims.items[offset++]];
    }
    return reference_operand(reference, instruction->operands[0], source);
}
