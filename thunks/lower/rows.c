/* Lowers the operations that work along one dimension of each row: cumulative and argsort. */
#include "thunks/lower/lower.h"

#include "layout/assign.h"

static int dimension_of(const struct lowering *lowering) {
    return (int)lowering->instruction->attributes.dimensions.items[0];
}

/* Appends a thunk that has all the other dimensions as its outer axes. */
static struct thunk *begin_rows(struct lowering *lowering, enum thunk_kind kind,
                                const struct view *const *views) {
    struct thunk *thunk = begin_thunk(lowering, kind);
    nest_add_access(lowering->arena, &thunk->nest, views[ROW_TO], true);
    nest_add_access(lowering->arena, &thunk->nest, views[ROW_FROM], false);

    for (int d = 0; d < views[ROW_TO]->rank; d++) {
        if (d != dimension_of(lowering))
            nest_add_dimension(&thunk->nest, ROLE_OUTER, views, (int[]){d, d});
    }

    nest_sort(&thunk->nest, ROLE_OUTER, ROW_FROM);
    nest_fold(&thunk->nest);
    append_thunk(lowering, thunk);
    return thunk;
}

void lower_cumulative(struct lowering *lowering) {
    const struct instruction *scan = lowering->instruction;
    const struct view *from = plain_operand(lowering, 0);
    struct sym_shape layout = layout_follow_operands(scan, &from, 1);
    struct view to = output_view(lowering, &layout);
    const struct view *views[] = {&to, from};
    int along = dimension_of(lowering);

    if (scan->shape.dims[along] == 1) {
        emit_copy(lowering, from, layout.type, &to, "each row has one element");
        return;
    }

    struct thunk *thunk = begin_rows(lowering, THUNK_SCAN, views);
    thunk->combiner = (struct combiner){reducer_op(scan->attributes.reducer), layout.type};
    nest_add_dimension(&thunk->nest, ROLE_ROW, views, (int[]){along, along});
}

void lower_argsort(struct lowering *lowering) {
    struct sym_shape layout = own_layout(lowering);
    struct view to = output_view(lowering, &layout);
    int along = dimension_of(lowering);

    if (operand_shape(lowering, 0)->dims[along] == 1) {
        emit_fill(lowering, NULL, layout.type, &to);
        return;
    }

    const struct view *views[] = {&to, plain_operand(lowering, 0)};
    struct thunk *thunk = begin_rows(lowering, THUNK_SORT, views);
    thunk->sort.descending = lowering->instruction->attributes.descending;
    nest_add_dimension(&thunk->nest, ROLE_ROW, views, (int[]){-1, along});
    nest_add_dimension(&thunk->nest, ROLE_GROUP, views, (int[]){along, -1});
}
