/* Shape rules for gather, scatter, dynamic-slice and dynamic-update-slice. */
#include "ir/rules/index_rules.h"

#include <inttypes.h>
#include <string.h>

#include "ir/rules/shape_rules.h"

static dotrt_error *verify_integers(const dotrt_shape *indices) {
    if (!type_is_exact(indices->type) || indices->type == DOTRT_PRED)
        return INVALID("an index is %s, but must be an integer", shape_text(indices).string);
    return NULL;
}

static dotrt_error *verify_window(const dotrt_shape *operand, struct int_list sizes,
                                  const char *name) {
    TRY(verify_entry_count(sizes.count, name, operand));

    for (int d = 0; d < operand->rank; d++) {
        if (sizes.items[d] < 0 || sizes.items[d] > operand->dims[d])
            return INVALID("%s has %" PRId64 " for dimension %d of %s, which does not fit", name,
                           sizes.items[d], d, shape_text(operand).string);
    }
    return NULL;
}

static dotrt_error *verify_movement(int moving) {
    if (moving > MAX_INDEXED_DIMS)
        return UNSUPPORTED("the slice can move along %d dimensions, but the limit is %d", moving,
                           MAX_INDEXED_DIMS);
    return NULL;
}

/* The operands from `first` on are the start indices: one scalar for each dimension. */
static dotrt_error *verify_starts(const struct signature *signature, int first,
                                  struct int_list sizes) {
    const dotrt_shape *operand = signature->operands[0];
    int moving = 0;

    if (signature->operand_count != first + operand->rank)
        return INVALID("it has %d start indices, but %s has rank %d",
                       signature->operand_count - first, shape_text(operand).string, operand->rank);

    for (int d = 0; d < operand->rank; d++) {
        const dotrt_shape *start = signature->operands[first + d];

        TRY(verify_integers(start));
        if (start->rank > 0)
            return INVALID("a start index is %s, but must be a scalar", shape_text(start).string);
        moving += sizes.items[d] < operand->dims[d];
    }
    return verify_movement(moving);
}

dotrt_error *infer_dynamic_slice(const struct signature *signature, dotrt_shape *result) {
    const dotrt_shape *operand = signature->operands[0];
    struct int_list sizes = signature->attributes->slice_sizes;

    TRY(verify_window(operand, sizes, "dynamic_slice_sizes"));
    TRY(verify_starts(signature, 1, sizes));
    return shape_make(operand->type, sizes.count, sizes.items, result);
}

dotrt_error *infer_dynamic_update_slice(const struct signature *signature, dotrt_shape *result) {
    if (signature->operand_count < 2)
        return INVALID("dynamic-update-slice needs an update after its operand");

    const dotrt_shape *operand = signature->operands[0], *update = signature->operands[1];
    struct int_list sizes = {update->dims, update->rank};

    if (update->type != operand->type)
        return INVALID("%s cannot update %s", shape_text(update).string,
                       shape_text(operand).string);
    TRY(verify_window(operand, sizes, "the update's shape"));

    *result = shape_row_major(operand);
    return verify_starts(signature, 2, sizes);
}

/* ---- Gathers and scatters ---- */

/* A scatter has a gather's dimension numbers under other names, which messages must use. */
struct list_names {
    const char *window, *dropped, *map, *operand_batches, *index_batches, *windowed;
};

static const struct list_names *list_names(const struct signature *signature) {
    static const struct list_names names[] = {
        {"offset_dims", "collapsed_slice_dims", "start_index_map", "operand_batching_dims",
         "start_indices_batching_dims", "result's"},
        {"update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims",
         "input_batching_dims", "scatter_indices_batching_dims", "updates'"},
    };
    return &names[signature->op == OP_SCATTER];
}

void gather_describe(const struct attributes *gather, int rank, struct gather_dim *dims) {
    int of_operand = 0, of_indices = 0;

    for (int d = 0; d < rank; d++) {
        while (int_list_find(gather->collapsed_slice_dims, of_operand) >= 0 ||
               int_list_find(gather->operand_batching_dims, of_operand) >= 0)
            of_operand++;
        of_indices += of_indices == gather->index_vector_dim;

        if (int_list_find(gather->offset_dims, d) >= 0) {
            dims[d] = (struct gather_dim){of_operand++, -1};
            continue;
        }

        int batch = int_list_find(gather->start_indices_batching_dims, of_indices);
        int shared = batch < 0 ? -1 : (int)gather->operand_batching_dims.items[batch];
        dims[d] = (struct gather_dim){shared, of_indices++};
    }
}

static dotrt_error *verify_batches(const struct signature *signature) {
    const struct attributes *gather = signature->attributes;
    const struct list_names *names = list_names(signature);
    const dotrt_shape *operand = signature->operands[0], *indices = signature->operands[1];
    struct int_list of_operand = gather->operand_batching_dims;
    struct int_list of_indices = gather->start_indices_batching_dims;
    bool listed[MAX_RANK + 1] = {false};

    listed[gather->index_vector_dim] = true;
    TRY(verify_dimensions(of_indices, names->index_batches, indices, listed));
    if (of_operand.count != of_indices.count)
        return INVALID("%s has %d entries, but %s has %d", names->operand_batches, of_operand.count,
                       names->index_batches, of_indices.count);

    for (int i = 0; i < of_operand.count; i++) {
        if (operand->dims[of_operand.items[i]] != indices->dims[of_indices.items[i]])
            return INVALID("the batching dimension %" PRId64
                           " of %s differs from dimension %" PRId64 " of %s",
                           of_operand.items[i], shape_text(operand).string, of_indices.items[i],
                           shape_text(indices).string);
    }
    return NULL;
}

/* A gather clamps its indices, so a slice that fills a dimension cannot move along it. */
static dotrt_error *verify_index_map(const struct signature *signature, bool *listed) {
    const struct attributes *gather = signature->attributes;
    const dotrt_shape *operand = signature->operands[0], *indices = signature->operands[1];
    struct int_list map = gather->start_index_map;
    int64_t along = gather->index_vector_dim;
    int moving = 0;

    TRY(verify_integers(indices));
    if (along < 0 || along > indices->rank)
        return INVALID("index_vector_dim is %" PRId64 ", but %s has rank %d", along,
                       shape_text(indices).string, indices->rank);

    int64_t length = along < indices->rank ? indices->dims[along] : 1;
    if (map.count != length)
        return INVALID("%s has %d entries, but each index in %s has %" PRId64,
                       list_names(signature)->map, map.count, shape_text(indices).string, length);

    TRY(verify_dimensions(map, list_names(signature)->map, operand, listed));
    for (int i = 0; i < map.count; i++)
        moving += signature->op == OP_SCATTER ||
                  gather->slice_sizes.items[map.items[i]] < operand->dims[map.items[i]];
    return verify_movement(moving);
}

/* The rank of a gather's result, or of a scatter's updates. */
static int windowed_rank(const struct signature *signature) {
    int rank = signature->operands[1]->rank;
    return signature->attributes->offset_dims.count + rank -
           (signature->attributes->index_vector_dim < rank);
}

static dotrt_error *verify_offset_dims(const struct signature *signature) {
    struct int_list offsets = signature->attributes->offset_dims;
    int rank = windowed_rank(signature);
    if (rank > MAX_RANK)
        return UNSUPPORTED("the rank is above the limit of %d", MAX_RANK);

    for (int i = 0; i < offsets.count; i++) {
        if (offsets.items[i] <= (i > 0 ? offsets.items[i - 1] : -1) || offsets.items[i] >= rank)
            return INVALID("%s must rise, and stay below the %s rank of %d",
                           list_names(signature)->window, list_names(signature)->windowed, rank);
    }
    return NULL;
}

/* `dropped` marks the operand's dimensions that a slice does not keep. */
static dotrt_error *verify_dimension_numbers(const struct signature *signature, bool *dropped) {
    const struct attributes *gather = signature->attributes;
    const struct list_names *names = list_names(signature);
    const dotrt_shape *operand = signature->operands[0];
    bool mapped[MAX_RANK];

    TRY(verify_dimensions(gather->operand_batching_dims, names->operand_batches, operand, dropped));
    memcpy(mapped, dropped, sizeof mapped);

    TRY(verify_dimensions(gather->collapsed_slice_dims, names->dropped, operand, dropped));
    TRY(verify_index_map(signature, mapped));
    TRY(verify_batches(signature));

    int kept =
        operand->rank - gather->collapsed_slice_dims.count - gather->operand_batching_dims.count;
    if (gather->offset_dims.count != kept)
        return INVALID("%s has %d entries, but a slice of %s keeps %d dimensions", names->window,
                       gather->offset_dims.count, shape_text(operand).string, kept);
    return verify_offset_dims(signature);
}

dotrt_error *infer_gather(const struct signature *signature, dotrt_shape *result) {
    const struct attributes *gather = signature->attributes;
    const dotrt_shape *operand = signature->operands[0], *indices = signature->operands[1];
    const int64_t *sizes = gather->slice_sizes.items;
    bool dropped[MAX_RANK] = {false};

    int rank = windowed_rank(signature);
    TRY(verify_window(operand, gather->slice_sizes, "slice_sizes"));
    TRY(verify_dimension_numbers(signature, dropped));

    struct gather_dim sources[MAX_RANK];
    int64_t dims[MAX_RANK];
    gather_describe(gather, rank, sources);

    for (int d = 0; d < rank; d++)
        dims[d] = sources[d].of_indices >= 0 ? indices->dims[sources[d].of_indices]
                                             : sizes[sources[d].of_operand];
    TRY(shape_make(operand->type, rank, dims, result));

    for (int d = 0; d < operand->rank; d++) {
        if (dropped[d] && sizes[d] != 1 && (sizes[d] > 1 || shape_elements(result) > 0))
            return INVALID("slice_sizes has %" PRId64
                           " for dimension %d, which is dropped and so needs 1",
                           sizes[d], d);
    }
    return NULL;
}

static dotrt_error *verify_updates(const struct signature *signature) {
    const dotrt_shape *operand = signature->operands[0], *indices = signature->operands[1];
    const dotrt_shape *updates = signature->operands[2];
    struct gather_dim sources[MAX_RANK];
    double rows = 1;

    if (updates->type != operand->type)
        return INVALID("%s cannot update %s", shape_text(updates).string,
                       shape_text(operand).string);
    if (updates->rank != windowed_rank(signature))
        return INVALID("the updates are %s, but the indices and update_window_dims need rank %d",
                       shape_text(updates).string, windowed_rank(signature));

    gather_describe(signature->attributes, updates->rank, sources);
    for (int d = 0; d < updates->rank; d++) {
        bool is_window = sources[d].of_indices < 0;
        int other = is_window ? sources[d].of_operand : sources[d].of_indices;

        if (is_window ? updates->dims[d] > operand->dims[other]
                      : updates->dims[d] != indices->dims[other])
            return INVALID("dimension %d of the updates %s does not fit dimension %d of the %s %s",
                           d, shape_text(updates).string, other, is_window ? "operand" : "indices",
                           shape_text(is_window ? operand : indices).string);

        if (scatter_may_collide(signature->attributes, sources[d]))
            rows *= (double)updates->dims[d];
    }

    if (rows > INT32_MAX)
        return UNSUPPORTED("the updates %s have more than %d indices", shape_text(updates).string,
                           INT32_MAX);
    return NULL;
}

dotrt_error *infer_scatter(const struct signature *signature, dotrt_shape *result) {
    enum op combiner = combiner_op(signature->attributes->combiner);
    *result = shape_row_major(signature->operands[0]);

    TRY(verify_dimension_numbers(signature, (bool[MAX_RANK]){false}));
    TRY(verify_updates(signature));
    return combiner == OP_COPY ? NULL : verify_reduced_type(combiner, result->type);
}
