/* The permutations pass. A gather whose indices are known, and only reorder the digits of a
 * dimension's positions, becomes a transpose between two reshapes. Such a view moves no data, and
 * fuses with everything. AWQ's order of 0, 4, 1, 5, 2, 6, 3, 7 within each word is one. */
#include "ir/passes/passes.h"

#include "base/numbers.h"
#include "ir/reference/reference.h"

enum {
    MAX_INDICES = 1 << 17,
    MAX_DEPTH = 32,     /* of the instructions that compute the indices */
    MAX_WORK = 1 << 14, /* of the reference evaluator, for each index */
    MAX_DIGITS = 4,
};

/* Returns the one dimension that a gather indexes, or -1 unless the gather takes the others whole
 * and keeps all of them in their places. */
static int gathered_dimension(const dotrt_program *program, const struct instruction *gather) {
    const struct attributes *own = &gather->attributes;
    if (gather->op != OP_GATHER || own->start_index_map.count != 1 ||
        own->collapsed_slice_dims.count != 1 || own->operand_batching_dims.count > 0 ||
        own->collapsed_slice_dims.items[0] != own->start_index_map.items[0])
        return -1;

    struct sym_dims from = program_dims(program, gather->operands[0]);
    int dimension = (int)own->start_index_map.items[0];

    for (int i = 0; i < own->offset_dims.count; i++) {
        int d = i < dimension ? i : i + 1;
        int place = i < dimension ? i : d + gather->shape.rank - from.rank;
        if (own->offset_dims.items[i] != place ||
            !sym_equal(instruction_dim(gather, place), from.at[d]))
            return -1;
    }
    return sym_is_fixed(from.at[dimension]) ? dimension : -1;
}

/* ---- The indices ----------------------------------------------------------------------------- */

struct evaluator {
    struct reference reference; /* observes no value */
    int *depths; /* by value: of the instructions that compute it; 0 if it is not known */
    const int64_t **arrays; /* by value, row-major, once it is evaluated */
};

/* These are the operations with which frameworks count, and wrap negative indices. */
static bool can_evaluate(const dotrt_program *program, const struct instruction *own) {
    if (!type_is_exact(own->shape.type) || own->shape.type == DOTRT_U64 ||
        shape_elements(&own->shape) > MAX_INDICES || shape_elements(&own->shape) == 0)
        return false;

    for (int d = 0; d < own->shape.rank; d++) {
        if (!sym_is_fixed(instruction_dim(own, d)))
            return false;
    }
    return own->op == OP_CONSTANT || own->op == OP_IOTA || own->op == OP_RESHAPE ||
           own->op == OP_BROADCAST || own->op == OP_ADD || own->op == OP_MULTIPLY ||
           own->op == OP_SELECT || (own->op == OP_CONVERT && own->shape.type != DOTRT_PRED) ||
           (own->op == OP_COMPARE && own->attributes.direction == DIRECTION_LT) ||
           gathered_dimension(program, own) >= 0;
}

static int find_depth(const dotrt_program *program, const int *depths, int value) {
    const struct instruction *own = program_at(program, value);
    int deepest = 0;

    for (int i = 0; i < own->operand_count; i++) {
        if (depths[own->operands[i]] == 0)
            return 0;
        deepest = (int)max64(deepest, depths[own->operands[i]]);
    }
    return deepest < MAX_DEPTH && can_evaluate(program, own) ? deepest + 1 : 0;
}

/* Returns NULL if the value is not known, or takes too long to compute. */
static const int64_t *evaluate(struct evaluator *evaluator, int value) {
    struct reference *reference = &evaluator->reference;
    const dotrt_shape *shape = program_shape(reference->program, value);
    if (evaluator->depths[value] == 0 || evaluator->arrays[value])
        return evaluator->arrays[value];

    int64_t count = shape_elements(shape), index[MAX_RANK];
    int64_t *array = NEW_ARRAY(reference->arena, int64_t, count);
    reference->work_limit = reference->work + count * MAX_WORK;

    for (int64_t position = 0; position < count; position++) {
        shape_index(shape, position, index);
        struct estimate element = reference_operand(reference, value, index);
        if (element.bound != 0)
            return NULL;
        array[position] = (int64_t)element.value.integer;
    }
    return evaluator->arrays[value] = array;
}

/* ---- The permutation ------------------------------------------------------------------------- */

/* An index is the sum of its position's digits, each times a stride. The lowest digit is first. */
struct permutation {
    int dimension, count;
    int64_t extents[MAX_DIGITS], strides[MAX_DIGITS];
};

/* Takes each digit for as long as the indices go on by its stride. */
static bool find_digits(const int64_t *indices, int64_t size, struct permutation *found) {
    for (int64_t unit = 1; unit < size; unit *= found->extents[found->count++]) {
        int64_t stride = indices[unit], extent = 2;
        if (found->count == MAX_DIGITS || stride < 1 || stride >= size)
            return false;

        while (extent * unit < size && indices[extent * unit] == extent * stride)
            extent++;
        if (size % (extent * unit) != 0)
            return false;

        found->extents[found->count] = extent;
        found->strides[found->count] = stride;
    }
    return true;
}

/* True if the digits give all the indices, and no two of the digits overlap in the operand. */
static bool is_permutation(const int64_t *indices, int64_t size, const struct permutation *found) {
    bool is = true;

    for (int i = 0; i < found->count; i++) {
        int64_t below = 1;
        for (int j = 0; j < found->count; j++) {
            below *= found->strides[j] < found->strides[i] ? found->extents[j] : 1;
            is &= i == j || found->strides[j] != found->strides[i];
        }
        is &= found->strides[i] == below;
    }

    for (int64_t position = 0; is && position < size; position++) {
        int64_t index = 0, rest = position;
        for (int i = 0; i < found->count; rest /= found->extents[i++])
            index += rest % found->extents[i] * found->strides[i];
        is = indices[position] == index;
    }
    return is;
}

static bool match_permutation(struct evaluator *evaluator, int value, struct permutation *found) {
    const dotrt_program *program = evaluator->reference.program;
    const struct instruction *gather = program_at(program, value);

    *found = (struct permutation){gathered_dimension(program, gather)};
    if (found->dimension < 0)
        return false;

    const dotrt_shape *from = program_shape(program, gather->operands[0]);
    int64_t size = from->dims[found->dimension];
    if (size != shape_elements(program_shape(program, gather->operands[1])) ||
        from->rank + MAX_DIGITS > MAX_RANK)
        return false;

    const int64_t *indices = evaluate(evaluator, gather->operands[1]);
    return indices && find_digits(indices, size, found) && is_permutation(indices, size, found);
}

static int emit_permutation(struct rewrite *rewrite, int value, const struct permutation *found) {
    int operand = rewrite->values[program_at(rewrite->from, value)->operands[0]];
    struct sym_dims from = program_dims(rewrite->to.program, operand);
    struct sym_dims split = {from.rank - 1 + found->count},
                    result = program_dims(rewrite->from, value);
    int64_t order[MAX_RANK];

    for (int d = 0; d < from.rank; d++) {
        int place = d < found->dimension ? d : d - 1 + found->count;
        if (d != found->dimension) {
            split.at[place] = from.at[d];
            order[place] = place;
        }
    }

    /* The operand has the digits by falling stride, and the result has the lowest digit last. */
    for (int i = 0; i < found->count; i++) {
        int place = found->dimension;
        for (int j = 0; j < found->count; j++)
            place += found->strides[j] > found->strides[i];

        split.at[place] = sym(found->extents[i]);
        order[found->dimension + found->count - 1 - i] = place;
    }

    rewrite->to.name = program_at(rewrite->from, value)->name;
    operand = emit_transpose(&rewrite->to, emit_reshape_dims(&rewrite->to, operand, &split), order);
    return emit_reshape_dims(&rewrite->to, operand, &result);
}

dotrt_error *view_permutations(struct rewrite *rewrite) {
    int count = rewrite->from->instructions.count;
    int *viewed = &rewrite->statistics->counts[STAT_PERMUTATION];
    struct evaluator evaluator = {
        {rewrite->scratch, rewrite->from, .observed = NEW_ARRAY(rewrite->scratch, bool, count)},
        NEW_ARRAY(rewrite->scratch, int, count),
        NEW_ARRAY(rewrite->scratch, const int64_t *, count),
    };
    struct permutation found;

    for (int value = 0; value < count; value++) {
        evaluator.depths[value] = find_depth(rewrite->from, evaluator.depths, value);
        *viewed += match_permutation(&evaluator, value, &found);
    }
    if (*viewed == 0)
        return NULL;

    TRY(rewrite_begin(rewrite));
    for (int value = 0; value < count && !rewrite->to.error; value++) {
        if (match_permutation(&evaluator, value, &found))
            rewrite_replace(rewrite, value, emit_permutation(rewrite, value, &found));
        else
            rewrite_keep(rewrite, value);
    }
    return rewrite_finish(rewrite);
}
