/* Lowers gathers, dynamic slices and dynamic updates into indexed copies. An index that is known at
 * compile time only changes a view's offset. */
#include "thunks/lower/lower.h"

#include "base/numbers.h"
#include "ir/dynamic/constant_ints.h"
#include "ir/rules/index_rules.h"
#include "layout/assign.h"

enum {
    MAX_INDEXED_ACCESSES = INDEXED_FIRST_INDEX + MAX_INDEXED_DIMS
};

/* One side of the copy is a window into a larger array. Each index moves the window along one
 * dimension of that array. */
struct indexed_copy {
    struct view views[MAX_INDEXED_ACCESSES];
    int count;
    int window; /* INDEXED_TO or INDEXED_FROM */
    struct axis moves[MAX_INDEXED_DIMS];
};

/* Narrows the window along one dimension, and returns the axis of its possible start positions. */
static struct axis cut_window(struct indexed_copy *copy, int dimension, int64_t start,
                              symint size) {
    struct view *window = &copy->views[copy->window];
    struct axis move = {sym_plus(sym_subtract(view_size(window, dimension), size), 1),
                        view_stride(window, dimension)};

    view_slice(window, dimension,
               sym_min(sym(max64(0, min64(start, MAX_ELEMENTS))), sym_plus(move.extent, -1)), size,
               1, window);
    return move;
}

static void add_index(struct indexed_copy *copy, struct axis move, const struct view *index) {
    if (sym_is(move.extent, 1) || sym_is(move.stride, 0))
        return;

    copy->moves[copy->count - INDEXED_FIRST_INDEX] = move;
    copy->views[copy->count++] = *index;
}

/* The operands from `first` on are the window's start indices. */
static void place_window(struct lowering *lowering, struct indexed_copy *copy, int first,
                         const struct sym_shape *shape) {
    for (int d = 0; d < shape->rank; d++) {
        int64_t start = 0;
        bool is_known =
            known_scalar(lowering->program, lowering->instruction->operands[first + d], &start);
        struct axis move = cut_window(copy, d, is_known ? start : 0, shape->dims[d]);

        if (!is_known)
            add_index(copy, move, plain_operand(lowering, first + d));
    }
}

/* `dims` says where each dimension of the destination is in the source and in the indices. */
static void emit_indexed(struct lowering *lowering, const struct indexed_copy *copy,
                         const struct gather_dim *dims) {
    struct thunk *thunk = begin_thunk(lowering, THUNK_INDEXED);
    struct nest *nest = &thunk->nest;
    const struct view *views[MAX_INDEXED_ACCESSES];

    for (int i = 0; i < copy->count; i++) {
        views[i] = &copy->views[i];
        nest_add_access(lowering->arena, nest, views[i], i == INDEXED_TO);
    }

    /* Adding a dimension cannot fail, since every view has one stride for each dimension. */
    for (int d = 0; d < views[INDEXED_TO]->rank; d++) {
        int places[MAX_INDEXED_ACCESSES] = {d, dims ? dims[d].of_operand : d};

        for (int i = INDEXED_FIRST_INDEX; i < copy->count; i++)
            places[i] = dims ? dims[d].of_indices : -1;
        nest_add_dimension(nest, ROLE_OUTER, views, places);
    }

    nest_sort(nest, ROLE_OUTER, INDEXED_TO);
    nest_fold(nest);

    for (int i = 0; i < copy->count - INDEXED_FIRST_INDEX; i++) {
        nest_insert_axis(nest, nest->rank, ROLE_GROUP, copy->moves[i].extent);
        thunk_access(thunk, copy->window)->strides[nest->rank - 1] = copy->moves[i].stride;
    }
    append_thunk(lowering, thunk);
}

void lower_gather(struct lowering *lowering) {
    const struct attributes *gather = &lowering->instruction->attributes;
    struct sym_shape layout = own_layout(lowering);
    struct indexed_copy copy = {.count = INDEXED_FIRST_INDEX, .window = INDEXED_FROM};
    int along = (int)gather->index_vector_dim;

    copy.views[INDEXED_FROM] = *plain_operand(lowering, 0);
    copy.views[INDEXED_TO] = output_view(lowering, &layout);

    for (int d = 0; d < gather->slice_sizes.count; d++) {
        if (int_list_find(gather->operand_batching_dims, d) >= 0)
            continue;

        struct axis move = cut_window(
            &copy, d, 0, instruction_entry(lowering->instruction, gather->slice_sizes, d));
        int component = int_list_find(gather->start_index_map, d);
        if (component < 0)
            continue;

        struct view index = *plain_operand(lowering, 1);
        if (along < index.rank)
            view_slice(&index, along, sym(component), sym(1), 1, &index);
        add_index(&copy, move, &index);
    }

    struct gather_dim dims[MAX_RANK];
    gather_describe(gather, layout.rank, dims);
    emit_indexed(lowering, &copy, dims);
}

static bool starts_are_known(const struct lowering *lowering) {
    for (int i = 1; i < lowering->instruction->operand_count; i++) {
        if (!known_scalar(lowering->program, lowering->instruction->operands[i], &(int64_t){0}))
            return false;
    }
    return true;
}

void lower_dynamic_slice(struct lowering *lowering) {
    struct sym_shape layout = own_layout(lowering);
    struct indexed_copy copy = {.count = INDEXED_FIRST_INDEX, .window = INDEXED_FROM};
    const struct view *operand = operand_view(lowering, 0);

    bool is_view = starts_are_known(lowering) && view_is_simple(operand);
    copy.views[INDEXED_FROM] = is_view ? *operand : *plain_operand(lowering, 0);
    place_window(lowering, &copy, 1, &layout);

    if (copy.count == INDEXED_FIRST_INDEX) {
        lowering->views[lowering->value] = copy.views[INDEXED_FROM];
        return;
    }

    copy.views[INDEXED_TO] = output_view(lowering, &layout);
    emit_indexed(lowering, &copy, NULL);
}

/* The result starts as a copy of the operand, which the pass `in-place` removes if it can. */
void lower_dynamic_update(struct lowering *lowering) {
    const dotrt_shape *shape = &lowering->instruction->shape, *update = operand_shape(lowering, 1);
    const struct view *operand = operand_view(lowering, 0);
    struct sym_shape layout = layout_follow_operands(lowering->instruction, &operand, 1);
    struct sym_shape window = operand_layout(lowering, 1);
    struct indexed_copy copy = {{output_view(lowering, &layout)}, INDEXED_FIRST_INDEX, INDEXED_TO};

    if (!sym_equal(sym_shape_elements(&window), sym_shape_elements(&layout)))
        emit_copy(lowering, operand, shape->type, &copy.views[INDEXED_TO],
                  "the updated array is still needed, or is a parameter that no result aliases");
    if (shape_elements(update) == 0)
        return;

    place_window(lowering, &copy, 2, &window);
    if (copy.count == INDEXED_FIRST_INDEX) {
        emit_copy(lowering, operand_view(lowering, 1), shape->type, &copy.views[INDEXED_TO],
                  "an update puts its operand in its place");
        return;
    }

    copy.views[INDEXED_FROM] = *plain_operand(lowering, 1);
    emit_indexed(lowering, &copy, NULL);
}
