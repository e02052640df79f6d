/* Lowers a scatter. Updates that collide are combined by one thread and in a fixed order, so every
 * run gives the same bits. To find the collisions among many updates, a sort comes first. */
#include "thunks/lower/lower.h"

#include "ir/rules/index_rules.h"
#include "layout/assign.h"

enum {
    RECENT_ORDERS = 8,
    MAX_SEARCHED_ROWS = 64, /* comparing so many rows with each other takes less than a launch */
    MAX_SCATTER_ACCESSES = SCATTER_FIRST_INDEX + 2 * MAX_INDEXED_DIMS,
};

/* Returns an iota over the updates that counts along the window's axis for this dimension of the
 * operand, and is zero if the window has no such axis. */
static struct view place_in_window(const struct lowering *lowering, const struct gather_dim *dims,
                                   int64_t dimension) {
    struct sym_shape iota = operand_layout(lowering, 2);

    iota.type = DOTRT_S64;
    for (int d = 0; d < iota.rank; d++)
        iota.strides[d] = sym(dims[d].of_operand == dimension);
    return view_of_shape(INDEX_BUFFER, &iota);
}

/* Fills in a view for each of the thunk's accesses but the order, and returns their number. */
static int find_views(struct lowering *lowering, const struct gather_dim *dims,
                      struct view *views) {
    const struct attributes *scatter = &lowering->instruction->attributes;
    int along = (int)scatter->index_vector_dim;

    views[SCATTER_TO] = lowering->views[lowering->value];
    views[SCATTER_FROM] = *plain_operand(lowering, 2);

    for (int group = 0; group < scatter->start_index_map.count; group++) {
        struct view *index = &views[scatter_index(group)];

        *index = *plain_operand(lowering, 1);
        if (along < index->rank)
            view_slice(index, along, sym(group), sym(1), 1, index);
        index[1] = place_in_window(lowering, dims, scatter->start_index_map.items[group]);
    }
    return scatter_index(scatter->start_index_map.count);
}

/* Adds a dimension of the updates. The destination follows the dimension by itself, unless the
 * indices decide the position. */
static void add_dimension(struct lowering *lowering, struct nest *nest,
                          const struct view *const *views, int dimension, struct gather_dim dim) {
    const struct attributes *scatter = &lowering->instruction->attributes;
    bool may_collide = scatter_may_collide(scatter, dim);
    int places[MAX_SCATTER_ACCESSES] = {may_collide ? -1 : dim.of_operand, dimension};

    for (int i = SCATTER_FIRST_INDEX; i < nest->accesses.count; i += 2) {
        places[i] = dim.of_indices;
        places[i + 1] = dimension;
    }
    nest_add_dimension(nest, may_collide ? ROLE_ROW : ROLE_OUTER, views, places);
}

static struct thunk *make_scatter(struct lowering *lowering) {
    const struct attributes *scatter = &lowering->instruction->attributes;
    struct thunk *thunk = begin_thunk(lowering, THUNK_SCATTER);
    struct nest *nest = &thunk->nest;
    int rank = operand_shape(lowering, 2)->rank;

    struct gather_dim dims[MAX_RANK];
    struct view views[MAX_SCATTER_ACCESSES];
    const struct view *listed[MAX_SCATTER_ACCESSES];
    gather_describe(scatter, rank, dims);

    int count = find_views(lowering, dims, views);
    for (int i = 0; i < count; i++)
        listed[i] = &views[i];

    /* A window that no index moves starts at 0. */
    for (int d = 0; d < rank; d++) {
        if (!scatter_may_collide(scatter, dims[d]))
            view_slice(&views[SCATTER_TO], dims[d].of_operand, sym(0),
                       view_size(&views[SCATTER_FROM], d), 1, &views[SCATTER_TO]);
    }

    for (int i = 0; i < count; i++)
        nest_add_access(lowering->arena, nest, listed[i], i == SCATTER_TO);

    /* Windows go inside the lists of indices, so that the rows are in the order of the indices. */
    for (int windows = 0; windows < 2; windows++) {
        for (int d = 0; d < rank; d++) {
            if ((dims[d].of_indices < 0) == windows)
                add_dimension(lowering, nest, listed, d, dims[d]);
        }
    }
    nest_sort(nest, ROLE_OUTER, SCATTER_TO);
    nest_fold(nest);

    FOR_EACH_VALUE(int64_t, d, scatter->start_index_map) {
        nest_insert_axis(nest, nest->rank, ROLE_GROUP, view_size(&views[SCATTER_TO], (int)d));
        thunk_access(thunk, SCATTER_TO)->strides[nest->rank - 1] =
            view_stride(&views[SCATTER_TO], (int)d);
    }

    thunk->combiner =
        (struct combiner){combiner_op(scatter->combiner), lowering->instruction->shape.type};
    return thunk;
}

/* ---- Sorting the rows ---- */

/* True for the axes along which the targets of the updates can differ. */
static bool decides_target(const struct thunk *scatter, int axis) {
    enum role role = scatter->nest.roles[axis];
    return role == ROLE_ROW || (role == ROLE_OUTER && !scatter_shares_indices(scatter, axis));
}

/* Returns an access of the scatter to a new array that has an element for each target. */
static struct access new_row_array(struct lowering *lowering, const struct thunk *scatter,
                                   dotrt_type type) {
    struct access array = {.type = type};
    symint elements = sym(1);

    for (int axis = scatter->nest.rank - 1; axis >= 0; axis--) {
        if (decides_target(scatter, axis)) {
            array.strides[axis] = elements;
            elements = sym_multiply(elements, scatter->nest.extents[axis]);
        }
    }

    struct sym_shape shape = sym_shape_vector(type, elements);
    array.buffer = new_temporary(lowering, &shape).buffer;
    return array;
}

/* Begins a thunk with the scatter's axes and accesses, which writes `written` first. */
static struct thunk *begin_over_rows(struct lowering *lowering, enum thunk_kind kind,
                                     const struct thunk *scatter, struct access written) {
    struct thunk *thunk = begin_thunk(lowering, kind);

    thunk->nest = nest_copy(lowering->arena, &scatter->nest);
    thunk->reason = "updates to one element are found by sorting, and combined in a fixed order";
    written.writes = true;
    *thunk_access(thunk, 0) = written;
    append_thunk(lowering, thunk);
    return thunk;
}

static void keep_deciding_axes(struct nest *nest, const struct thunk *scatter) {
    for (int axis = scatter->nest.rank - 1; axis >= 0; axis--) {
        if (!decides_target(scatter, axis))
            nest_remove_axis(nest, axis);
    }
}

static int add_number(struct lowering *lowering, struct thunk *thunk, int64_t number) {
    return expression_constant(lowering->arena, &thunk->expression, DOTRT_S64,
                               (struct scalar){.integer = (uint64_t)number});
}

/* Returns the node for a position on one group axis, plus 1, and clamped to 0 or to the extent plus
 * 1 if it is out of range. An unsigned index that s64 cannot hold is first brought into range. */
static int add_digit(struct lowering *lowering, struct thunk *keys, int group, int64_t extent) {
    struct arena *arena = lowering->arena;
    struct expression *nodes = &keys->expression;
    dotrt_type type = thunk_access(keys, scatter_index(group))->type;
    int index = load_node(lowering, keys, scatter_index(group), type);

    if (type == DOTRT_U64)
        index = expression_binary(
            arena, nodes, OP_MINIMUM, index,
            expression_constant(arena, nodes, type, (struct scalar){.integer = (uint64_t)extent}));
    index = expression_unary(arena, nodes, OP_CONVERT, DOTRT_S64, index);
    index = expression_binary(arena, nodes, OP_MINIMUM, index, add_number(lowering, keys, extent));

    int place = load_node(lowering, keys, scatter_index(group) + 1, DOTRT_S64);
    int digit = expression_binary(arena, nodes, OP_ADD, index, place);
    digit = expression_binary(arena, nodes, OP_MINIMUM, digit, add_number(lowering, keys, extent));
    digit = expression_binary(arena, nodes, OP_MAXIMUM, digit, add_number(lowering, keys, -1));
    return expression_binary(arena, nodes, OP_ADD, digit, add_number(lowering, keys, 1));
}

/* Returns keys that are equal for the rows that collide, and for no dropped row besides. One plain
 * index is such a key. Otherwise the positions become the digits of one number. */
static struct access emit_keys(struct lowering *lowering, const struct thunk *scatter) {
    const struct nest *nest = &scatter->nest;
    int groups = scatter_group_count(scatter);

    if (groups == 1 &&
        !access_moves_along(nest, thunk_access(scatter, SCATTER_FIRST_INDEX + 1), ROLE_ROW))
        return *thunk_access(scatter, SCATTER_FIRST_INDEX);

    struct access array = new_row_array(lowering, scatter, DOTRT_S64);
    struct thunk *keys = begin_over_rows(lowering, THUNK_EXPRESSION, scatter, array);
    int key = add_number(lowering, keys, 0);

    /* The keys do not wait for the updates. */
    *thunk_access(keys, SCATTER_FROM) = (struct access){INDEX_BUFFER, DOTRT_S64};

    for (int group = 0; group < groups; group++) {
        int64_t extent = nest->extents[nest->rank - groups + group].value;
        key = expression_binary(lowering->arena, &keys->expression, OP_MULTIPLY, key,
                                add_number(lowering, keys, extent + 2));
        key = expression_binary(lowering->arena, &keys->expression, OP_ADD, key,
                                add_digit(lowering, keys, group, extent));
    }
    expression_store(lowering->arena, &keys->expression, 0, key);

    keep_deciding_axes(&keys->nest, scatter);
    for (int axis = 0; axis < keys->nest.rank; axis++)
        keys->nest.roles[axis] = ROLE_OUTER;
    return array;
}

/* Scatters by the same indices share one sort, as the caches of all of a model's layers do. Only
 * the latest sorts are searched, which keeps the time linear. */
static int share_order(struct lowering *lowering, const struct thunk *sort) {
    const struct access *keys = thunk_access(sort, ROW_FROM);
    int count = lowering->orders.count;

    for (int i = (int)max64(0, count - RECENT_ORDERS); i < count; i++) {
        const struct thunk *known = lowering->orders.items[i];

        if (nest_same_axes(&known->nest, &sort->nest) &&
            thunk_access(known, ROW_FROM)->buffer == keys->buffer &&
            access_same_walk(&sort->nest, thunk_access(known, ROW_FROM), keys))
            return thunk_access(known, ROW_TO)->buffer;
    }

    APPEND(lowering->arena, &lowering->orders, sort);
    return thunk_access(sort, ROW_TO)->buffer;
}

static struct access emit_order(struct lowering *lowering, const struct thunk *scatter) {
    struct access keys = emit_keys(lowering, scatter);
    struct access order = new_row_array(lowering, scatter, DOTRT_S32);
    struct thunk *sort = begin_over_rows(lowering, THUNK_SORT, scatter, order);
    struct nest *nest = &sort->nest;

    *thunk_access(sort, ROW_FROM) = keys;
    nest->accesses.count = ROW_FROM + 1;
    keep_deciding_axes(nest, scatter);

    for (int axis = 0; axis < nest->rank; axis++) {
        if (nest->roles[axis] == ROLE_ROW)
            thunk_access(sort, ROW_TO)->strides[axis] = sym(0);
    }
    nest_insert_axis(nest, nest->rank, ROLE_GROUP, nest_extent(nest, ROLE_ROW));
    thunk_access(sort, ROW_TO)->strides[nest->rank - 1] = sym(1);

    /* A sort that nothing reads is dead, and is removed. */
    order.buffer = share_order(lowering, sort);
    return order;
}

/* The search takes time in proportion to the square of the rows, and a sort takes about 10 us. */
static bool search_beats_sort(const struct thunk *scatter) {
    const double most_comparisons = 0x1p32;
    double rows = (double)nest_size(&scatter->nest, ROLE_ROW);

    return rows <= MAX_SEARCHED_ROWS ||
           (scatter_shares_search(scatter) &&
            rows * rows * (double)nest_size(&scatter->nest, ROLE_OUTER) <= most_comparisons);
}

/* The result starts as a copy of the operand, which the pass `in-place` removes if it can. */
void lower_scatter(struct lowering *lowering) {
    const struct view *operand = operand_view(lowering, 0);
    struct sym_shape layout = layout_follow_operands(lowering->instruction, &operand, 1);
    struct view output = output_view(lowering, &layout);

    emit_copy(lowering, operand, layout.type, &output,
              "the updated array is still needed, or is a parameter that no result aliases");
    if (shape_elements(operand_shape(lowering, 2)) == 0)
        return;

    struct thunk *thunk = make_scatter(lowering);

    if (nest_size(&thunk->nest, ROLE_ROW) > 1 && !lowering->instruction->attributes.unique_indices)
        thunk->combiner.collisions =
            search_beats_sort(thunk) ? COLLISIONS_SEARCHED : COLLISIONS_SORTED;
    if (thunk->combiner.collisions == COLLISIONS_SORTED) {
        struct access order = emit_order(lowering, thunk);
        APPEND(lowering->arena, &thunk->nest.accesses, order);
    }
    append_thunk(lowering, thunk);
}
