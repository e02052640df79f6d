/* The permutations pass. A gather whose indices are known, and only reorder the digits of a
 * dimension's positions, becomes a transpose between two reshapes. Such a view moves no data, and
 * fuses with everything. AWQ's order of 0, 4, 1, 5, 2, 6, 3, 7 within each word is one. */
#include "ir/passes/passes.h"

#include "base/numbers.h"

enum {
    MAX_INDICES = 1 << 17,
    MAX_DEPTH = 32, /* of the instructions that compute the indices */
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
    struct arena *arena;
    const dotrt_program *program;
    const int64_t **arrays; /* by value, row-major; NULL if the value is not known */
    bool *is_visited;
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

static int64_t broadcast_source(const dotrt_shape *from, const struct instruction *broadcast,
                                int64_t position) {
    int64_t index[MAX_RANK], source = 0;
    shape_index(&broadcast->shape, position, index);

    for (int d = 0; d < from->rank; d++)
        source = source * from->dims[d] +
                 index[broadcast->attributes.dimensions.items[d]] % from->dims[d];
    return source;
}

static int64_t elements_after(const dotrt_shape *shape, int dimension) {
    int64_t count = 1;
    for (int d = dimension + 1; d < shape->rank; d++)
        count *= shape->dims[d];
    return count;
}

static int64_t gather_source(const dotrt_program *program, const struct instruction *gather,
                             const int64_t *indices, int64_t position) {
    const dotrt_shape *from = program_shape(program, gather->operands[0]);
    int dimension = gathered_dimension(program, gather);
    int64_t count = shape_elements(program_shape(program, gather->operands[1]));
    int64_t inner = elements_after(from, dimension), size = from->dims[dimension];
    int64_t index = max64(0, min64(size - 1, indices[position / inner % count]));

    return (position / inner / count * size + index) * inner + position % inner;
}

/* The result may still have to be wrapped to the instruction's type. */
static uint64_t compute(const struct evaluator *evaluator, const struct instruction *own,
                        int64_t position) {
    const dotrt_program *program = evaluator->program;
    if (own->op == OP_CONSTANT)
        return element_load(own->shape.type, own->attributes.literal,
                            own->attributes.splat ? 0 : position)
            .integer;
    if (own->op == OP_IOTA) {
        int dimension = (int)own->attributes.iota_dimension;
        return position / elements_after(&own->shape, dimension) % own->shape.dims[dimension];
    }

    const int64_t *a = evaluator->arrays[own->operands[0]];
    const int64_t *b = evaluator->arrays[own->operands[own->operand_count - 1]];

    switch (own->op) {
    case OP_BROADCAST:
        return a[broadcast_source(program_shape(program, own->operands[0]), own, position)];
    case OP_GATHER:
        return a[gather_source(program, own, b, position)];
    case OP_ADD:
        return (uint64_t)a[position] + (uint64_t)b[position];
    case OP_MULTIPLY:
        return (uint64_t)a[position] * (uint64_t)b[position];
    case OP_COMPARE:
        return a[position] < b[position];
    case OP_SELECT:
        return (a[position] ? evaluator->arrays[own->operands[1]] : b)[position];
    default:
        return a[position];
    }
}

static const int64_t *evaluate(struct evaluator *evaluator, int value, int depth) {
    const struct instruction *own = program_at(evaluator->program, value);
    if (evaluator->is_visited[value])
        return evaluator->arrays[value];

    evaluator->is_visited[value] = true;
    if (depth == MAX_DEPTH || !can_evaluate(evaluator->program, own))
        return NULL;

    int64_t count = shape_elements(&own->shape);
    for (int i = 0; i < own->operand_count; i++) {
        bool is_alike =
            shape_elements(program_shape(evaluator->program, own->operands[i])) == count;
        if (!evaluate(evaluator, own->operands[i], depth + 1) ||
            (op_is_elementwise(own->op) && !is_alike))
            return NULL;
    }

    int64_t *array = NEW_ARRAY(evaluator->arena, int64_t, count);
    for (int64_t position = 0; position < count; position++)
        array[position] = (int64_t)integer_wrap(own->shape.type, compute(evaluator, own, position));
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
    const struct instruction *gather = program_at(evaluator->program, value);

    *found = (struct permutation){gathered_dimension(evaluator->program, gather)};
    if (found->dimension < 0)
        return false;

    const dotrt_shape *from = program_shape(evaluator->program, gather->operands[0]);
    int64_t size = from->dims[found->dimension];
    if (size != shape_elements(program_shape(evaluator->program, gather->operands[1])) ||
        from->rank + MAX_DIGITS > MAX_RANK)
        return false;

    const int64_t *indices = evaluate(evaluator, gather->operands[1], 0);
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
    struct evaluator evaluator = {rewrite->scratch, rewrite->from,
                                  NEW_ARRAY(rewrite->scratch, const int64_t *, count),
                                  NEW_ARRAY(rewrite->scratch, bool, count)};
    struct permutation found;

    for (int value = 0; value < count; value++)
        *viewed += match_permutation(&evaluator, value, &found);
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
