/* Outlines a loop, in one of two forms.
 *
 * The host launches each iteration of a counted loop. The slices that the counter picks from
 * stacked arrays are then windows, which are only addresses, so any library can read them in place.
 *
 * Any other loop, and a counted loop that would make too large a graph, runs while a flag on the
 * device holds. Such a loop is rotated: the condition is computed before the loop, and again at the
 * end of the body. */
#include "ir/control/induction.h"

#include <math.h>

#include "ir/dynamic/constant_ints.h"

enum {
    MAX_UNROLLING = 16,
    MAX_UNROLLED_BODY = 512,    /* instructions */
    MAX_LAUNCHED_SIZE = 100000, /* instructions that the host launches for one loop */
    MAX_PEELED_SIZE = 250000,
    WINDOW_ALIGNMENT = 16, /* in bytes, as a custom call is promised */
};

/* An iteration may end with a copy of the carried values, and no fusion crosses that end. A loop is
 * unrolled until a launch is at most this share of the time of its body. */
static const double tolerated_overhead = 0.02;

struct loop {
    struct outliner *outliner;
    struct scope *scope;
    const struct instruction *own;
    int region;
    struct induction induction;
    int unrolling;

    struct values carries;   /* those that the results and the condition need */
    struct values iteration; /* the members that give those carries' next values */
    struct values condition; /* the members that give the condition */
};

static struct placed_value *placed(const struct loop *loop, int value) {
    return &loop->outliner->regions.values[value];
}

static struct values needed_members(const struct loop *loop, struct values roots,
                                    bool spans_iterations) {
    struct outliner *outliner = loop->outliner;
    return region_needs(&outliner->regions, loop->region, roots,
                        (struct need_options){spans_iterations, outliner->is_given})
        .members;
}

/* The carries among the members for which no window stands. */
static struct values carries_among(const struct loop *loop, struct values members) {
    struct values carries = {0};

    FOR_EACH_VALUE(int, value, members.list) {
        if (placed(loop, value)->loop == loop->induction.loop && !loop->outliner->is_given[value])
            APPEND(loop->outliner->scratch, &carries.list, value);
    }
    return carries;
}

static void find_needs(struct loop *loop) {
    struct arena *scratch = loop->outliner->scratch;
    struct values roots = {0}, nexts = {0};

    APPEND(scratch, &roots.list, loop->own->operands[0]);
    loop->condition = needed_members(loop, roots, false);

    for (int i = 0; i < loop_carry_count(loop->own); i++) {
        if (placed(loop, loop_carry(loop->own, i))->has_result)
            APPEND(scratch, &roots.list, loop_carry(loop->own, i));
    }
    loop->carries = carries_among(loop, needed_members(loop, roots, true));

    FOR_EACH_VALUE(int, carry, loop->carries.list) {
        APPEND(scratch, &nexts.list, placed(loop, carry)->next);
    }
    loop->iteration = needed_members(loop, nexts, false);
}

/* All carries change at once, since one's next value may be another carry. */
static void advance(const struct loop *loop, const struct scope *scope, struct values carries) {
    struct copied *copies = loop->outliner->copies;
    struct copied *nexts = NEW_ARRAY(loop->outliner->scratch, struct copied, carries.list.count);

    for (int i = 0; i < carries.list.count; i++)
        nexts[i] = copies[placed(loop, carries.list.items[i])->next];
    for (int i = 0; i < carries.list.count && !scope->to.error; i++)
        copies[carries.list.items[i]] = nexts[i];
}

/* ---- Peeling --------------------------------------------------------------------------------- */

/* The counters become constants, or each iteration would evaluate them from the loop's start. */
static void peel_iteration(const struct loop *loop) {
    struct scope *scope = loop->scope;

    copy_members(loop->outliner, scope, loop->iteration);
    advance(loop, scope, loop->carries);

    FOR_EACH_VALUE(int, carry, loop->carries.list) {
        struct copied *copy = &loop->outliner->copies[carry];
        int64_t number;

        if (known_scalar(copy->scope->to.program, copy->value, &number))
            *copy = (struct copied){
                scope, emit_filled(&scope->to, program_shape(loop->outliner->from, carry),
                                   (struct scalar){.integer = (uint64_t)number})};
    }
}

/* Returns the condition for the carries' current copies. */
static int copy_condition(const struct loop *loop, struct scope *scope) {
    copy_members(loop->outliner, scope, loop->condition);
    return scope->to.error ? 0 : scope_operand(loop->outliner, scope, loop->own->operands[0]);
}

/* Returns true if the condition followed from constants until the loop ended. */
static bool peel_while_known(const struct loop *loop) {
    const struct emitter *to = &loop->scope->to;
    bool holds = true;

    while (holds && to->program->instructions.count < MAX_PEELED_SIZE) {
        int condition = copy_condition(loop, loop->scope);
        if (to->error || !known_truth(to->program, condition, &holds))
            return false;
        if (holds)
            peel_iteration(loop);
    }
    return !holds;
}

/* ---- Carried values -------------------------------------------------------------------------- */

/* Makes each carry the next operand and result of the call, and the next parameter of the body. */
static void begin_carries(const struct loop *loop, struct scope *body, struct values carries) {
    struct outliner *outliner = loop->outliner;

    FOR_EACH_VALUE(int, carry, carries.list) {
        int operand =
            call_add_operand(outliner, body->call, scope_operand(outliner, loop->scope, carry));
        call_add_result(outliner, body->call, carry, operand);
        outliner->copies[carry] = (struct copied){
            body, body_add_parameter(outliner, body, program_at(outliner->from, carry),
                                     (struct body_port){operand})};
    }
}

/* The carries are the call's results, and the body's parameters, from `first` on. */
static void end_carries(const struct loop *loop, struct scope *body, struct values carries,
                        int first) {
    for (int i = 0; i < carries.list.count && !body->to.error; i++)
        body_add_result(loop->outliner, body,
                        scope_operand(loop->outliner, body, carries.list.items[i]),
                        (struct body_port){first + i}, first + i);
}

static void finish_loop(const struct loop *loop, struct scope *body) {
    body_finish(body);
    int first = call_finish(body->call, loop->outliner, loop->own->name);

    FOR_EACH_INDEXED(i, const int *, like, body->call->results.list) {
        if (*like != loop->induction.loop)
            loop->outliner->copies[*like] =
                (struct copied){loop->scope, loop->scope->to.error ? 0 : first + i};
    }
}

/* ---- A loop on a flag ------------------------------------------------------------------------ */

static int copy_flag(const struct loop *loop, struct scope *scope) {
    int condition = copy_condition(loop, scope);
    return scope->to.error ? 0 : emit_convert(&scope->to, condition, DOTRT_S32);
}

static void outline_while(const struct loop *loop) {
    struct outliner *outliner = loop->outliner;
    struct outlined_call *call = call_begin(outliner, loop->scope, CONTROL_WHILE, 1);
    int flag = copy_flag(loop, loop->scope);
    struct scope *body = body_begin(outliner, call, 0, loop->own->name);
    if (!body)
        return;

    call_add_result(outliner, call, loop->induction.loop, call_add_operand(outliner, call, flag));
    body_add_parameter(outliner, body, program_at(loop->scope->to.program, flag),
                       (struct body_port){0});
    begin_carries(loop, body, loop->carries);

    for (int i = 0; i < loop->unrolling; i++) {
        copy_members(outliner, body, loop->iteration);
        advance(loop, body, loop->carries);
    }

    body_add_result(outliner, body, copy_flag(loop, body), (struct body_port){0}, 0);
    end_carries(loop, body, loop->carries, 1);
    finish_loop(loop, body);
}

/* ---- A counted loop -------------------------------------------------------------------------- */

/* A member that is a window of an array outside the loop. */
struct stream {
    int member;
    struct copied array;
    struct affine place;
    int argument; /* -1 until the call has the array */
};

struct streams {
    LIST(struct stream) reads;  /* slices and counters */
    LIST(struct stream) writes; /* carries that each iteration only writes one window of */
};

static const struct instruction *update_of(const struct loop *loop, int carry) {
    return program_at(loop->outliner->from, placed(loop, carry)->next);
}

static bool can_be_window(const struct loop *loop, int value, struct affine *place) {
    dotrt_type type = program_shape(loop->outliner->from, value)->type;
    int64_t bits = region_at(&loop->outliner->regions, loop->region)->has_custom_call
                       ? 8 * WINDOW_ALIGNMENT
                       : 8;
    int64_t element_bits = type_bits(type) == 4 ? 4 : 8 * type_bytes(type);

    return find_window(&loop->induction, value, place) &&
           sym_alignment(bits, place->start, element_bits) == bits &&
           sym_alignment(bits, place->step, element_bits) == bits;
}

static symint window_elements(const struct loop *loop, int carry) {
    struct sym_dims dims = program_dims(loop->outliner->from, update_of(loop, carry)->operands[1]);
    return sym_dims_elements(&dims);
}

static bool is_stacked_result(const struct loop *loop, int carry, struct affine *place) {
    const struct instruction *update = update_of(loop, carry);
    int next = placed(loop, carry)->next;

    return update->op == OP_DYNAMIC_UPDATE_SLICE && update->operands[0] == carry &&
           placed(loop, carry)->uses == 1 && placed(loop, next)->uses == 1 &&
           type_bits(update->shape.type) != 4 && can_be_window(loop, next, place) &&
           sym_at_most(window_elements(loop, carry), sym_abs(place->step));
}

/* The counter's value in each iteration, and after the last. A window of this table spares the body
 * a kernel that counts. */
static int emit_counter_table(const struct loop *loop, int carry, struct affine counter) {
    struct emitter *to = &loop->scope->to;
    dotrt_type type = program_shape(loop->outliner->from, carry)->type;
    struct sym_dims dims = {1, {sym_plus(loop->induction.count, 1)}};
    int start = scope_operand(loop->outliner, loop->scope, carry);

    int iota = emit_shaped(to, (struct request){OP_IOTA}, type, &dims);
    int step = emit_filled_dims(
        to, type, &dims,
        (struct scalar){.integer = integer_wrap(type, (uint64_t)counter.step.value)});
    int product = emit_binary(to, OP_MULTIPLY, iota, step);
    return emit_binary(to, OP_ADD, product, emit_broadcast(to, start, &dims, NULL));
}

static void find_streams(const struct loop *loop, struct streams *streams) {
    struct outliner *outliner = loop->outliner;
    struct affine place;

    FOR_EACH_VALUE(int, value, loop->iteration.list) {
        const struct instruction *own = program_at(outliner->from, value);
        if (own->op == OP_DYNAMIC_SLICE && placed(loop, own->operands[0])->region != loop->region &&
            can_be_window(loop, value, &place))
            APPEND(outliner->scratch, &streams->reads,
                   (struct stream){value, outliner->copies[own->operands[0]], place, -1});
    }

    FOR_EACH_VALUE(int, carry, loop->carries.list) {
        if (find_counter(&loop->induction, carry, &place)) {
            struct copied table = {loop->scope, emit_counter_table(loop, carry, place)};
            APPEND(outliner->scratch, &streams->reads,
                   (struct stream){carry, table, {sym(0), sym(1)}, -1});
        } else if (is_stacked_result(loop, carry, &place)) {
            APPEND(outliner->scratch, &streams->writes,
                   (struct stream){carry, outliner->copies[carry], place, -1});
        }
    }
}

static void mark_given(const struct loop *loop, const struct streams *streams, bool is_given) {
    FOR_EACH(const struct stream *, stream, streams->reads) {
        loop->outliner->is_given[stream->member] = is_given;
    }
    FOR_EACH(const struct stream *, stream, streams->writes) {
        loop->outliner->is_given[stream->member] = is_given;
    }
}

/* Lists the members that the body computes, once windows stand for the streams. */
static struct values find_streamed_members(const struct loop *loop, const struct streams *streams) {
    struct values roots = {0};

    FOR_EACH_VALUE(int, carry, loop->carries.list) {
        if (placed(loop, carry)->has_result && !loop->outliner->is_given[carry])
            APPEND(loop->outliner->scratch, &roots.list, carry);
    }
    FOR_EACH(const struct stream *, stream, streams->writes) {
        APPEND(loop->outliner->scratch, &roots.list, update_of(loop, stream->member)->operands[1]);
    }
    return needed_members(loop, roots, true);
}

/* `copy` counts the copies of an iteration in the unrolled body. */
static struct body_port window_of(const struct loop *loop, const struct stream *stream, int copy) {
    return (struct body_port){stream->argument, true,
                              sym_add(stream->place.start, sym_times(stream->place.step, copy)),
                              sym_times(stream->place.step, loop->unrolling)};
}

static void add_stream_operands(const struct loop *loop, struct outlined_call *call,
                                struct streams *streams) {
    struct outliner *outliner = loop->outliner;

    /* find_streamed_members has just stamped the members that it listed. */
    FOR_EACH(struct stream *, stream, streams->reads) {
        if (placed(loop, stream->member)->stamp == outliner->regions.stamp)
            stream->argument =
                call_add_operand(outliner, call, scope_value(outliner, loop->scope, stream->array));
    }

    /* A result that the windows cover needs no initial value. */
    FOR_EACH(struct stream *, stream, streams->writes) {
        struct sym_dims dims = program_dims(outliner->from, stream->member);
        symint written = sym_multiply(loop->induction.count, window_elements(loop, stream->member));
        int initial = sym_equal(written, sym_dims_elements(&dims))
                          ? -1
                          : call_add_operand(outliner, call,
                                             scope_value(outliner, loop->scope, stream->array));

        stream->argument = call_add_result(outliner, call, stream->member, initial);
    }
}

static void copy_streamed_iteration(const struct loop *loop, struct scope *body,
                                    const struct streams *streams, struct values members,
                                    int copy) {
    struct outliner *outliner = loop->outliner;

    FOR_EACH(const struct stream *, stream, streams->reads) {
        if (stream->argument >= 0)
            outliner->copies[stream->member] = (struct copied){
                body, body_add_parameter(outliner, body, program_at(outliner->from, stream->member),
                                         window_of(loop, stream, copy))};
    }
    copy_members(outliner, body, members);

    for (int i = 0; i < streams->writes.count && !body->to.error; i++) {
        const struct stream *stream = &streams->writes.items[i];
        int update = scope_operand(outliner, body, update_of(loop, stream->member)->operands[1]);
        body_add_result(outliner, body, update, window_of(loop, stream, copy), -1);
    }
}

static void outline_streamed_body(const struct loop *loop, struct streams *streams,
                                  struct values members) {
    struct outlined_call *call = call_begin(loop->outliner, loop->scope, CONTROL_COUNTED, 1);
    struct values carries = carries_among(loop, members);

    call->control->count = sym_divide_down(loop->induction.count, loop->unrolling);
    struct scope *body = body_begin(loop->outliner, call, 0, loop->own->name);
    if (!body)
        return;

    begin_carries(loop, body, carries);
    add_stream_operands(loop, call, streams);
    for (int copy = 0; copy < loop->unrolling; copy++) {
        copy_streamed_iteration(loop, body, streams, members, copy);
        advance(loop, body, carries);
    }

    end_carries(loop, body, carries, 0);
    finish_loop(loop, body);
}

static void outline_counted(const struct loop *loop) {
    struct emitter *to = &loop->scope->to;
    symint count = loop->induction.count;
    struct streams streams = {0};

    find_streams(loop, &streams);
    mark_given(loop, &streams, true);

    struct values members = find_streamed_members(loop, &streams);
    if (members.list.count > 0 || streams.writes.count > 0)
        outline_streamed_body(loop, &streams, members);
    mark_given(loop, &streams, false);

    FOR_EACH(const struct stream *, stream, streams.reads) {
        if (!placed(loop, stream->member)->has_result || to->error)
            continue;

        int last = emit_slice(to, NULL, stream->array.value, 0, count, sym_plus(count, 1), sym(1));
        loop->outliner->copies[stream->member] =
            (struct copied){loop->scope, emit_reshape_dims(to, last, &(struct sym_dims){0})};
    }
}

/* ---- Choosing the form ----------------------------------------------------------------------- */

/* A divisor of the count leaves no iterations to peel. */
static int choose_unrolling(const struct loop *loop) {
    const struct rewrite *rewrite = loop->outliner->rewrite;
    const struct region_node *node = region_at(&loop->outliner->regions, loop->region);
    double seconds = rewrite->launch_seconds + node->bytes / rewrite->bandwidth;
    int64_t wanted = (int64_t)ceil(rewrite->launch_seconds / (tolerated_overhead * seconds));
    int64_t most = min64(min64(wanted, MAX_UNROLLING), MAX_UNROLLED_BODY / max64(1, node->size));

    if (node->has_loop || !sym_is_fixed(loop->induction.count) || most <= 1)
        return 1;
    for (int64_t divisor = most; 2 * divisor > most; divisor--) {
        if (loop->induction.count.value % divisor == 0)
            return (int)divisor;
    }
    return (int)most;
}

/* Peels the iterations that the unrolled body leaves over, or all if they are no more than those
 * and the body could be. Returns true if no iteration is left. */
static bool peel_remainder(struct loop *loop) {
    symint *count = &loop->induction.count;
    if (!sym_is_fixed(*count))
        return false;

    int64_t peeled =
        count->value < 2 * loop->unrolling ? count->value : count->value % loop->unrolling;
    for (int64_t i = 0; i < peeled; i++)
        peel_iteration(loop);

    count->value -= peeled;
    return count->value == 0;
}

void outline_loop(struct outliner *outliner, struct scope *scope, int value) {
    const struct instruction *own = program_at(outliner->from, value);
    struct loop loop = {
        outliner,          scope,         own, outliner->regions.values[value].opened,
        {outliner, value}, .unrolling = 1};
    const struct region_node *node = region_at(&outliner->regions, loop.region);
    int *counts = outliner->rewrite->statistics->counts;

    for (int i = 0; i < loop_carry_count(own); i++) {
        int carry = loop_carry(own, i);
        outliner->copies[carry] = outliner->copies[program_at(outliner->from, carry)->operands[0]];
    }
    find_needs(&loop);

    /* A conditional node cannot hold a collective, so the host launches such a loop if it can. */
    bool is_counted = count_iterations(&loop.induction);
    if (is_counted)
        loop.unrolling = choose_unrolling(&loop);
    if (is_counted ? peel_remainder(&loop) : node->communicates && peel_while_known(&loop)) {
        counts[STAT_UNROLLED]++;
        return;
    }

    double size = scope->repeats * (double)sym_highest(loop.induction.count) * (double)node->size;
    counts[STAT_LOOP]++;
    if (scope->to.error)
        return;
    if (is_counted && (size <= MAX_LAUNCHED_SIZE || node->communicates))
        outline_counted(&loop);
    else
        outline_while(&loop);
}
