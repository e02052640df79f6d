/* Evaluates a bucket's plan at one set of sizes. No run needs this: it serves `explain`, the check
 * and the other diagnostics, which read a plan's shapes as plain numbers. */
#include "thunks/plan.h"

#include <stdlib.h>

#include "ir/dynamic/declare.h"

static symint fix(const dotrt_plan *plan, symint number) {
    return sym(sym_evaluate(number, plan->program->sizes));
}

static const struct sym_shape *fix_shapes(dotrt_plan *plan, const struct sym_shape *from,
                                          int count) {
    struct sym_shape *shapes = arena_copy(&plan->arena, from, count, sizeof *shapes);

    for (int i = 0; i < count; i++) {
        for (int d = 0; d < shapes[i].rank; d++) {
            shapes[i].dims[d] = fix(plan, shapes[i].dims[d]);
            shapes[i].strides[d] = fix(plan, shapes[i].strides[d]);
        }
    }
    return shapes;
}

static void list_step(dotrt_plan *plan, const struct thunk *from, const struct thunk *fixed,
                      int next[2]) {
    int index = next[!plan_packs(plan->symbolic, from)]++;
    plan->steps.items[index].thunk = fixed;
    plan->steps.items[index].varies = false;
}

/* The tree's leaves are the steps in order, if the packing steps and the others are counted apart.
 * `next` has those two counts, and is NULL within a step. */
static struct thunk *fix_thunk(dotrt_plan *plan, const struct thunk *from, int next[2]) {
    struct thunk *fixed = arena_copy(&plan->arena, from, 1, sizeof *from);
    int count = from->nest.accesses.count;
    bool is_sequence = from->kind == THUNK_SEQUENCE;

    fixed->nest =
        nest_at(&from->nest, plan->program->sizes, NEW_ARRAY(&plan->arena, struct access, count));
    if (from->kind == THUNK_GEMM)
        gemm_describe(&fixed->nest, &fixed->gemm);
    if (thunk_is_call(from))
        fixed->call.shapes = fix_shapes(plan, from->call.shapes, count);

    if (is_sequence || thunk_has_members(from)) {
        RELOCATE(&plan->arena, &fixed->members, 0);
        for (int i = 0; i < fixed->members.count; i++)
            fixed->members.items[i] =
                fix_thunk(plan, from->members.items[i], is_sequence ? next : NULL);
    }

    if (next && !is_sequence)
        list_step(plan, from, fixed, next);
    return fixed;
}

static const struct view *fix_view(dotrt_plan *plan, const struct view *from) {
    struct view *view = arena_copy(&plan->arena, from, 1, sizeof *view);
    view->offset = fix(plan, view->offset);

    for (int i = 0; i < view->first_axis[view->rank]; i++)
        view->axes[i] =
            (struct axis){fix(plan, view->axes[i].extent), fix(plan, view->axes[i].stride)};
    return view;
}

static dotrt_error *fix_values(dotrt_plan *plan, struct located_values values) {
    int count = values.program->instructions.count;
    values.locations = arena_copy(&plan->arena, values.locations, count, sizeof *values.locations);

    for (int value = 0; value < count; value++) {
        if (values.locations[value].view)
            values.locations[value].view = fix_view(plan, values.locations[value].view);
    }

    if (values.program == plan->symbolic->program)
        values.program = program_retain(plan->program);
    else
        TRY(program_at_sizes(plan->given, values.program, plan->program->sizes, &values.program));

    plan->values.items[plan->values.count++] = values;
    return NULL;
}

static dotrt_error *fix_guarded(dotrt_plan *plan) {
    GUARD_ALLOCATIONS();

    RELOCATE(&plan->arena, &plan->buffers, 0);
    for (int i = 0; i < plan->buffers.count; i++)
        plan_buffer(plan, i)->bytes = fix(plan, plan_buffer(plan, i)->bytes);

    RELOCATE(&plan->arena, &plan->steps, 0);
    plan->root = *fix_thunk(plan, &plan->root, (int[]){0, plan->packing_steps});

    RELOCATE(&plan->arena, &plan->values, plan->symbolic->values.count);
    FOR_EACH_VALUE(struct located_values, values, plan->symbolic->values) {
        TRY(fix_values(plan, values));
    }
    return NULL;
}

dotrt_error *plan_at_sizes(dotrt_plan *plan, const int64_t *sizes, dotrt_plan **fixed) {
    if (!plan->program->symbols) {
        *fixed = plan_retain(plan);
        return NULL;
    }

    dotrt_program *program;
    TRY(program_at_sizes(plan->given, plan->program, sizes, &program));
    dotrt_plan *made = plan_share(plan);
    if (!made) {
        dotrt_program_release(program);
        return error_out_of_memory();
    }

    made->program = program;
    made->values.count = made->bodies.count = 0;
    made->symbolic = plan_retain(plan);
    if (made->tuning)
        references_add(&made->tuning->references);

    return HAND_OVER(fix_guarded(made), made, fixed, dotrt_plan_release);
}
