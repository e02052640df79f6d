/* Records where diagnostics can read each instruction's value while a plan runs. */
#include "thunks/value_locations.h"

static void add_values(dotrt_plan *plan, dotrt_program *program, int start) {
    struct value_location *locations =
        NEW_ARRAY(&plan->arena, struct value_location, program->instructions.count);

    APPEND(&plan->arena, &plan->values, (struct located_values){program, locations, start});
    program_retain(program);
}

/* A value that has a buffer can be read from the last write of that buffer on. The parameters of a
 * body can be read where its region starts, which here is before the first step. */
static void locate_own(const struct planner *planner, dotrt_program *program, const int *values) {
    dotrt_plan *plan = planner->plan;
    int *steps_until_whole = NEW_ARRAY(planner->scratch, int, plan->buffers.count);

    FOR_EACH_INDEXED(index, const struct step *, step, plan->steps) {
        FOR_EACH(const struct access *, access, step->thunk->nest.accesses) {
            if (access->writes)
                steps_until_whole[access->buffer] = index + 1;
        }
    }

    add_values(plan, program, -1);
    for (int i = 0; i < program->instructions.count; i++) {
        const struct view *view = values[i] < 0 ? NULL : planner->outputs[values[i]];
        plan->values.items[0].locations[i] =
            (struct value_location){view ? steps_until_whole[view->buffer] - 1 : -1, view};
    }
}

/* Packing steps have run by the time that the region starts. */
static int step_in_caller(const struct region *region, int start, int step) {
    int packing = region->plan->packing_steps;
    return step < packing ? start : start + 1 + step - packing;
}

static struct value_location locate_in_caller(dotrt_plan *plan, const struct region *region,
                                              int step, struct view view) {
    view.buffer = region->buffers[view.buffer];
    return (struct value_location){step, arena_copy(&plan->arena, &view, 1, sizeof view)};
}

static void locate_body(dotrt_plan *plan, const struct region *region, int start) {
    int first = plan->values.count;

    FOR_EACH(const struct located_values *, inner, region->plan->values) {
        add_values(plan, inner->program, step_in_caller(region, start, inner->start));
        struct value_location *locations = plan->values.items[plan->values.count - 1].locations;

        for (int i = 0; i < inner->program->instructions.count; i++) {
            struct value_location own = inner->locations[i];
            int step = own.step < 0 ? -1 : step_in_caller(region, start, own.step);
            locations[i] = own.view ? locate_in_caller(plan, region, step, *own.view) : own;
        }
    }

    const struct located_values *body = &plan->values.items[first];
    FOR_EACH_INDEXED(i, const struct port *, port, body->program->ports[DOTRT_PARAMETERS]) {
        struct sym_shape shape = sym_shape_of_port(body->program, DOTRT_PARAMETERS, i);
        if (shape_elements(&port->declared.shape) > 0)
            body->locations[port->value] =
                locate_in_caller(plan, region, start, view_of_shape(i, &shape));
    }
}

void record_value_locations(const struct planner *planner, dotrt_program *program,
                            const int *values) {
    dotrt_plan *plan = planner->plan;
    locate_own(planner, program, values);

    for (int index = 0; index < plan->steps.count; index++) {
        const struct region *region = thunk_region(plan->steps.items[index].thunk);
        if (region) {
            locate_body(plan, region, index);
            index = plan->steps.items[index].partner;
        }
    }
}
