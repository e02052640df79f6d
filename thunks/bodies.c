/* The pass `bodies`: plans each body by the whole pipeline, and splices its steps and buffers into
 * the caller's plan. The finished plan is thus one flat list of steps, so buffer assignment, weight
 * packing and the compilation of kernels need nothing of their own for control flow. */
#include "thunks/passes.h"

#include "thunks/select/collective_cost.h"

struct splice {
    dotrt_plan *plan;
    const struct thunk *call;
    const struct body *body;
    dotrt_plan *inner;
    int *buffers; /* maps each buffer of the body's plan to one of `plan` */
};

static const struct access *argument_of(const struct splice *splice, dotrt_side side, int port) {
    int first = side == DOTRT_PARAMETERS ? 0 : splice->call->call.operand_count;
    return thunk_access(splice->call, first + splice->body->ports[side].items[port].argument);
}

static bool is_whole_buffer(const struct splice *splice, dotrt_side side, int port) {
    const struct access *argument = argument_of(splice, side, port);
    return argument->buffer >= 0 && sym_is(argument->offset, 0) &&
           !splice->body->ports[side].items[port].is_window;
}

static dotrt_error *plan_body(const struct planner *planner, struct splice *splice) {
    dotrt_plan *plan = splice->plan;
    LIST(int32_t) constants = {0};

    for (int i = 0; i < splice->body->ports[DOTRT_PARAMETERS].count; i++) {
        if (is_whole_buffer(splice, DOTRT_PARAMETERS, i) &&
            plan_buffer(plan, argument_of(splice, DOTRT_PARAMETERS, i)->buffer)->is_constant)
            APPEND(planner->scratch, &constants, i);
    }

    dotrt_plan_options options = *planner->options;
    options.constants = constants.items;
    options.constant_count = (size_t)constants.count;

    struct compile_request request = *planner->request;
    request.program = splice->body->program;
    request.options = &options;
    request.is_body = true;

    APPEND(&plan->arena, &plan->bodies, NULL);
    TRY(run_pipeline(&request, &plan->bodies.items[plan->bodies.count - 1]));
    splice->inner = plan->bodies.items[plan->bodies.count - 1];
    return NULL;
}

/* ---- Buffers --------------------------------------------------------------------------------- */

static int map_port(const struct splice *splice, const struct buffer *own, struct region *region) {
    dotrt_side side = own->kind == BUFFER_PARAMETER ? DOTRT_PARAMETERS : DOTRT_RESULTS;
    const struct access *argument = argument_of(splice, side, own->port);
    const struct body_port *port = &splice->body->ports[side].items[own->port];

    if (is_whole_buffer(splice, side, own->port))
        return argument->buffer;
    if (argument->buffer < 0)
        return plan_add_buffer(splice->plan, BUFFER_TEMPORARY, own->name, own->bytes);

    int number = plan_add_buffer(splice->plan, BUFFER_WINDOW, own->name, own->bytes);
    struct buffer *window = plan_buffer(splice->plan, number);
    int64_t bits = type_bits(argument->type) == 4 ? 4 : 8 * type_bytes(argument->type);

    window->whole = argument->buffer;
    sym_divides(sym(8), sym_times(sym_add(argument->offset, port->start), bits), &window->start);
    sym_divides(sym(8), sym_times(port->step, bits), &window->step);
    APPEND(&splice->plan->arena, &region->windows, number);
    return number;
}

static int copy_buffer(const struct splice *splice, struct buffer buffer) {
    buffer.kind = buffer.kind == BUFFER_ALIASED_RESULT ? BUFFER_TEMPORARY : buffer.kind;
    buffer.port = -1;
    buffer.offset = -1;
    if (buffer.kind == BUFFER_WINDOW)
        buffer.whole = splice->buffers[buffer.whole];

    buffer.storage = splice->plan->buffers.count;
    APPEND(&splice->plan->arena, &splice->plan->buffers, buffer);
    return buffer.storage;
}

/* A value that is written in place of a window moves with the window. */
static void share_storage(dotrt_plan *plan, int number, int owner, struct region *region) {
    struct buffer *buffer = plan_buffer(plan, number);
    const struct buffer *storage = plan_buffer(plan, plan_buffer(plan, owner)->storage);

    buffer->storage = storage->storage;
    if (storage->kind != BUFFER_WINDOW || buffer->kind == BUFFER_WINDOW)
        return;

    buffer->kind = BUFFER_WINDOW;
    buffer->whole = storage->whole;
    buffer->start = storage->start;
    buffer->step = storage->step;
    APPEND(&plan->arena, &region->windows, number);
}

static void map_buffers(struct splice *splice, struct region *region) {
    dotrt_plan *plan = splice->plan;
    region->buffers = splice->buffers = NEW_ARRAY(&plan->arena, int, splice->inner->buffers.count);

    FOR_EACH_INDEXED(i, const struct buffer *, own, splice->inner->buffers) {
        bool is_port = own->kind == BUFFER_PARAMETER || own->kind == BUFFER_RESULT;
        splice->buffers[i] = is_port ? map_port(splice, own, region) : copy_buffer(splice, *own);
    }
    FOR_EACH_INDEXED(i, const struct buffer *, own, splice->inner->buffers) {
        if (own->storage != i)
            share_storage(plan, splice->buffers[i], splice->buffers[own->storage], region);
    }
}

/* ---- Thunks ---------------------------------------------------------------------------------- */

static const struct region *map_region(const struct splice *splice, const struct region *own) {
    struct arena *arena = &splice->plan->arena;
    struct region *region = arena_copy(arena, own, 1, sizeof *own);

    RELOCATE(arena, &region->windows, 0);
    for (int i = 0; i < region->windows.count; i++)
        region->windows.items[i] = splice->buffers[own->windows.items[i]];
    return region;
}

/* The check reads the thunks that a chain replaced, so those are mapped too. */
static struct thunk *map_thunk(const struct splice *splice, const struct thunk *own,
                               bool maps_unfused) {
    struct arena *arena = &splice->plan->arena;
    struct thunk *thunk = thunk_clone(arena, own);

    FOR_EACH(struct access *, access, thunk->nest.accesses) {
        if (access->buffer >= 0)
            access->buffer = splice->buffers[access->buffer];
    }

    if (own->kind == THUNK_SEQUENCE || thunk_has_members(own)) {
        RELOCATE(arena, &thunk->members, 0);
        for (int i = 0; i < own->members.count; i++)
            thunk->members.items[i] = map_thunk(splice, own->members.items[i], maps_unfused);
    }
    if (thunk_region(own))
        thunk->call.region = map_region(splice, own->call.region);

    thunk->unfused =
        maps_unfused && own->kind == THUNK_CHAIN ? map_thunk(splice, own->unfused, false) : NULL;
    return thunk;
}

static void splice_body(struct splice *splice, int number, struct thunk *root) {
    dotrt_plan *plan = splice->plan;
    const struct control *control = splice->call->call.control;
    struct region *region = NEW(&plan->arena, struct region);

    *region = (struct region){
        control->kind,
        control->count,
        .lowest = control->kind == CONTROL_WHILE ? 1 : (uint32_t)number,
        .highest = number == control->body_count - 1 ? UINT32_MAX : (uint32_t)number,
        .plan = splice->inner,
    };
    map_buffers(splice, region);

    struct thunk *start = thunk_clone(&plan->arena, splice->call);
    start->call.region = region;
    struct thunk *end = thunk_clone(&plan->arena, start);
    end->call.ends_region = true;

    APPEND(&plan->arena, &root->members, start);
    APPEND(&plan->arena, &root->members, map_thunk(splice, &splice->inner->root, true));
    APPEND(&plan->arena, &root->members, end);

    for (int i = 0; i < STAT_COUNT; i++)
        plan->statistics.counts[i] += splice->inner->statistics.counts[i];
}

static dotrt_error *verify_body(const struct splice *splice) {
    bool is_counted = splice->call->call.control->kind == CONTROL_COUNTED;

    if (!is_counted && splice->plan->target.has_conditional_nodes &&
        plan_communicates(splice->inner))
        return program_blame(splice->plan->given, splice->call->source,
                             UNSUPPORTED("on a GPU, a loop can hold a collective only if its trip "
                                         "count, and whether it runs, do not depend on data"));
    return NULL;
}

dotrt_error *plan_bodies(struct planner *planner) {
    dotrt_plan *plan = planner->plan;
    struct thunk root = {THUNK_SEQUENCE};

    FOR_EACH_VALUE(struct thunk *, thunk, plan->root.members) {
        if (thunk->kind != THUNK_CONTROL)
            APPEND(&plan->arena, &root.members, thunk);

        for (int i = 0; thunk->kind == THUNK_CONTROL && i < thunk->call.control->body_count; i++) {
            struct splice splice = {plan, thunk, &thunk->call.control->bodies[i]};

            TRY(plan_body(planner, &splice));
            if (symbols_have_guards(plan->program->symbols))
                return NULL;
            TRY(verify_body(&splice));
            splice_body(&splice, i, &root);
        }
    }

    plan->root = root;
    return NULL;
}
