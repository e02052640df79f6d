/* Evaluates gather, scatter and the dynamic slices and updates, following StableHLO's
 * specification. */
#include "ir/reference/evaluator.h"

#include <string.h>

#include "base/numbers.h"
#include "ir/rules/index_rules.h"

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

bool find_update_start(struct reference *reference, const struct instruction *update,
                       int64_t *start) {
    const dotrt_shape *window = program_shape(reference->program, update->operands[1]);

    for (int d = 0; d < window->rank; d++) {
        if (!read_start(reference, update->operands[2 + d], (int64_t[1]){0},
                        update->shape.dims[d] - window->dims[d], &start[d]))
            return false;
    }
    return true;
}

struct estimate compute_dynamic_update(struct reference *reference,
                                       const struct instruction *instruction,
                                       const int64_t *index) {
    const dotrt_shape *update = program_shape(reference->program, instruction->operands[1]);
    int64_t source[MAX_RANK] = {0};
    if (!find_update_start(reference, instruction, source))
        return undecided();

    for (int d = 0; d < update->rank; d++) {
        source[d] = index[d] - source[d];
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

enum {
    WORK_TO_FIND = 4 /* an update, in units of one operand read */
};

enum hit {
    MISSES,
    HITS,
    MAY_HIT, /* an index is uncertain */
};

/* Finds the element of one window of updates that goes to the operand's element `index`. `update`
 * comes with the window's place among the indices, and gets the element's place in the window. */
static enum hit find_update(struct reference *reference, const struct instruction *scatter,
                            const struct gather_dim *dims, const int64_t *index, int64_t *update) {
    const struct attributes *numbers = &scatter->attributes;
    const dotrt_shape *updates = program_shape(reference->program, scatter->operands[2]);
    dotrt_type index_type = program_shape(reference->program, scatter->operands[1])->type;
    int64_t in_indices[MAX_RANK + 1] = {0}, in_window[MAX_RANK];

    memcpy(in_window, index, scatter->shape.rank * sizeof *index);
    for (int d = 0; d < updates->rank; d++) {
        if (dims[d].of_indices >= 0)
            in_indices[dims[d].of_indices] = update[d];
    }

    for (int i = 0; i < numbers->start_index_map.count; i++) {
        in_indices[numbers->index_vector_dim] = i;
        struct estimate start = reference_operand(reference, scatter->operands[1], in_indices);
        int64_t value = (int64_t)start.value.integer;

        if (start.bound != 0)
            return MAY_HIT;
        if (value < (type_kind(index_type) == KIND_SIGNED ? -MAX_ELEMENTS : 0))
            return MISSES;
        in_window[numbers->start_index_map.items[i]] -= value;
    }

    FOR_EACH_VALUE(int64_t, d, numbers->collapsed_slice_dims) {
        if (in_window[d] != 0)
            return MISSES;
    }
    FOR_EACH_VALUE(int64_t, d, numbers->offset_dims) {
        update[d] = in_window[dims[d].of_operand];
        if (update[d] < 0 || update[d] >= updates->dims[d])
            return MISSES;
    }
    return HITS;
}

/* If several updates assign to one element, the last wins. A broken promise of unique indices
 * leaves the element undecided. */
struct estimate compute_scatter(struct reference *reference, const struct instruction *scatter,
                                const int64_t *index) {
    const dotrt_shape *updates = program_shape(reference->program, scatter->operands[2]);
    enum op op = combiner_op(scatter->attributes.combiner);
    struct gather_dim dims[MAX_RANK];
    int64_t update[MAX_RANK] = {0}, listed[MAX_RANK], hits = 0;
    struct int_list windows = {listed};

    gather_describe(&scatter->attributes, updates->rank, dims);
    for (int d = 0; d < updates->rank; d++) {
        if (dims[d].of_operand < 0)
            listed[windows.count++] = d;
        else
            update[d] = index[dims[d].of_operand];
    }

    struct estimate latest = reference_operand(reference, scatter->operands[0], index);
    struct fold fold = fold_begin(op, scatter, latest);

    for (bool more = shape_elements(updates) > 0; more;
         more = next_index(update, updates, windows)) {
        reference->work += WORK_TO_FIND;
        enum hit hit = find_update(reference, scatter, dims, index, update);
        if (hit == MISSES)
            continue;
        if (hit == MAY_HIT || (hits++ > 0 && scatter->attributes.unique_indices))
            return undecided();

        latest = reference_operand(reference, scatter->operands[2], update);
        if (op != OP_COPY)
            fold_in(&fold, latest);
    }
    return op == OP_COPY || hits == 0 ? latest : fold_finish(reference, &fold);
}
