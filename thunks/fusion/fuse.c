/* The pass `fuse`: producer-consumer fusion of expressions. From the last thunk to the first, each
 * expression moves into the earliest thunk that reads it, if that thunk is an expression whose axes
 * line up. If other thunks read the value too, the producer is duplicated into each of them where
 * that reads no more bytes, and otherwise the earliest reader stores the value for the rest. Work
 * only ever moves later, so no cycle can form. */
#include "thunks/passes.h"

#include <math.h>

#include "base/numbers.h"
#include "layout/match.h"
#include "thunks/uses.h"

enum {
    /* Below this many elements, recomputing a value is always cheaper than launching a kernel for
     * it. */
    FEW_ELEMENTS = 4096,

    LONG_ROW = 16384, /* its values do not stay in registers from one pass to the next */

    MAX_DUPLICATES = 8,         /* of a value that is no larger than what it is computed from */
    MAX_DUPLICATED_READS = 3,   /* by one consumer */
    MAX_DUPLICATED_THUNKS = 16, /* the gradient of a layer norm takes a dozen */
};

/* A duplicated producer may read this multiple of its result's bytes. The margin leaves room for a
 * bias or for a row's statistics. */
static const double max_duplicated_traffic = 1.1;

/* The cost of duplicating a thunk, with its own cheap producers, into a consumer. */
struct duplication {
    double bytes;
    int thunks; /* 0 if the value is better read from memory */
};

struct fusion {
    dotrt_plan *plan;
    struct arena *scratch;
    struct buffer_uses *uses;
    int *homes; /* by position: the position of the thunk that it was fused into */
    int *seen;  /* by position: the last producer that listed it as a reader, plus 1 */

    /* By position: the length of a reduction's row, which its elementwise functions inherit. */
    int64_t *reduced;
    struct duplication *duplications;
};

/* A consumer's nest while it is being matched with a producer's. */
struct joining {
    const struct thunk *producer;
    struct nest nest; /* a copy of the consumer's, since matching may fail halfway */
    int read;         /* the access of `nest` that reads the producer */
    struct match match;
};

static struct thunk *thunk_at(const struct fusion *fusion, int position) {
    return fusion->plan->root.members.items[position];
}

/* True if the read is broadcast along the row axes, and along no other axis. */
static bool repeats_along_row(const struct nest *nest, const struct access *read) {
    for (int axis = 0; axis < nest->rank; axis++) {
        if (sym_is(read->strides[axis], 0) != (nest->roles[axis] == ROLE_ROW))
            return false;
    }
    return true;
}

/* The number of times that the nest reads each element. */
static int64_t repeats_of(const struct nest *nest, const struct access *read) {
    int64_t repeats = 1;
    for (int axis = 0; axis < nest->rank; axis++)
        repeats *= sym_is(read->strides[axis], 0) ? nest->extents[axis].value : 1;
    return repeats;
}

static void make_row_of_repeats(struct nest *nest, const struct access *read) {
    for (int axis = 0; axis < nest->rank; axis++)
        nest->roles[axis] = sym_is(read->strides[axis], 0) ? ROLE_ROW : ROLE_OUTER;
}

/* Gives the consumer row axes for the producer's reduction to run along: the axes along which the
 * consumer broadcasts the reduced value, or a new axis if it broadcasts along none. */
static bool make_row(struct joining *joining) {
    struct nest *nest = &joining->nest;
    const struct access *read = &nest->accesses.items[joining->read];
    symint size = nest_extent(&joining->producer->nest, ROLE_ROW);

    if (!nest_has_row(nest)) {
        make_row_of_repeats(nest, read);
        if (!nest_has_row(nest) && !nest_insert_axis(nest, nest->rank, ROLE_ROW, size))
            return false;
    }
    return repeats_along_row(nest, read) && sym_equal(nest_extent(nest, ROLE_ROW), size);
}

/* Returns the access that a reduction's buffer would have if each of its elements were a whole row
 * of `row_size` elements: offset * row_size + the position in the row. */
static struct access as_if_rows_were_stored(const struct nest *nest, struct access access,
                                            symint row_size) {
    symint stride = sym(1);
    access.offset = sym_multiply(access.offset, row_size);

    for (int axis = nest->rank - 1; axis >= 0; axis--) {
        access.strides[axis] =
            nest->roles[axis] == ROLE_ROW ? stride : sym_multiply(access.strides[axis], row_size);
        if (nest->roles[axis] == ROLE_ROW)
            stride = sym_multiply(stride, nest->extents[axis]);
    }
    return access;
}

/* nest_match lines axes up by their strides in a shared buffer, and reduced axes have none. So a
 * reduction is matched as if it stored its whole rows one after another. */
static bool match_rows(struct fusion *fusion, struct joining *joining) {
    struct nest producer = nest_copy(fusion->scratch, &joining->producer->nest);
    struct access *read = &joining->nest.accesses.items[joining->read];
    symint size = nest_extent(&producer, ROLE_ROW);
    symint lowest, highest;

    access_range(&producer, &producer.accesses.items[0], &lowest, &highest);
    if (highest.value >= MAX_ELEMENTS / size.value || !make_row(joining))
        return false;

    producer.accesses.items[0] =
        as_if_rows_were_stored(&producer, producer.accesses.items[0], size);
    *read = as_if_rows_were_stored(&joining->nest, *read, size);
    return nest_match(&joining->nest, joining->read, &producer, 0, &joining->match);
}

static bool is_costly(const struct thunk *thunk) {
    FOR_EACH(const struct node *, node, thunk->expression.nodes) {
        if (node->kind == NODE_APPLY && op_table[node->op].costly)
            return true;
    }
    return false;
}

/* Fusing through a broadcast recomputes the producer for each copy. That is acceptable if the
 * producer is cheap, small, or computed only once for each row. */
static bool worth_repeating(const struct fusion *fusion, int position, const struct nest *nest,
                            const struct access *read) {
    return access_is_complete(nest, read) || !is_costly(thunk_at(fusion, position)) ||
           fusion->reduced[position] > 0 || repeats_along_row(nest, read) ||
           nest_size(nest, ROLE_OUTER) * nest_size(nest, ROLE_ROW) < FEW_ELEMENTS;
}

/* To store the producer's value, the consumer must visit each element once, or once for each row.
 */
static bool can_store(const struct joining *joining) {
    const struct nest *nest = &joining->nest;
    const struct access *read = &nest->accesses.items[joining->read];

    return sym_equal(access_extent(nest, read),
                     nest_extent(&joining->producer->nest, ROLE_OUTER)) &&
           (access_is_complete(nest, read) || repeats_along_row(nest, read) ||
            nest_has_row(&joining->producer->nest));
}

static bool has_room(const struct thunk *consumer, const struct thunk *producer) {
    const struct expression *a = &consumer->expression, *b = &producer->expression;

    return a->nodes.count + b->nodes.count < MAX_NODES &&
           consumer->nest.accesses.count + producer->nest.accesses.count <= MAX_ACCESSES &&
           expression_count(a, NODE_REDUCE) + expression_count(b, NODE_REDUCE) <= MAX_REDUCTIONS;
}

static int find_or_add_access(struct arena *arena, struct nest *nest, struct access access) {
    FOR_EACH_INDEXED(i, const struct access *, known, nest->accesses) {
        if (!known->writes && known->buffer == access.buffer &&
            access_same_walk(nest, known, &access))
            return i;
    }

    APPEND(arena, &nest->accesses, access);
    return nest->accesses.count - 1;
}

/* Appends all the producer's nodes but its store, and returns the node that was stored. */
static int append_producer(struct arena *arena, struct thunk *consumer,
                           const struct joining *joining) {
    const struct thunk *producer = joining->producer;
    int base = consumer->expression.nodes.count;
    int last = producer->expression.nodes.count - 1;

    for (int i = 0; i < last; i++) {
        struct node node = producer->expression.nodes.items[i];
        for (int j = 0; j < node.operand_count; j++)
            node.operands[j] += base;

        if (node.kind == NODE_LOAD)
            node.access = find_or_add_access(
                arena, &consumer->nest,
                match_access(&joining->match, &consumer->nest, &producer->nest, node.access));
        expression_add(arena, &consumer->expression, node);
    }
    return base + producer->expression.nodes.items[last].operands[0];
}

static void remove_access(struct thunk *thunk, int access) {
    int last = --thunk->nest.accesses.count;
    *thunk_access(thunk, access) = *thunk_access(thunk, last);

    FOR_EACH(struct node *, node, thunk->expression.nodes) {
        if ((node->kind == NODE_LOAD || node->kind == NODE_STORE) && node->access == last)
            node->access = access;
    }
}

/* The consumer is the value's only reader, stores the value for the other readers, or is one of
 * several readers that each get a copy of the producer. */
enum mode {
    MOVED,
    STORED,
    DUPLICATED,
};

static void join(struct arena *arena, struct thunk *consumer, const struct joining *joining,
                 enum mode mode) {
    struct expression *expression = &consumer->expression;
    int own_nodes = expression->nodes.count;
    struct nest fitted = joining->nest;

    fitted.accesses = consumer->nest.accesses;
    for (int i = 0; i < fitted.accesses.count; i++)
        fitted.accesses.items[i] = joining->nest.accesses.items[i];
    consumer->nest = fitted;

    /* The value is rounded, so that this consumer sees the same value as the other readers. */
    int value = append_producer(arena, consumer, joining);
    if (mode != MOVED)
        value = expression_unary(arena, expression, OP_CONVERT, expression->nodes.items[value].type,
                                 value);

    if (mode == STORED) {
        expression_store(arena, expression, joining->read, value);
        *thunk_access(consumer, joining->read) =
            match_access(&joining->match, &consumer->nest, &joining->producer->nest, 0);
    }

    for (int i = 0; i < own_nodes; i++) {
        const struct node *node = &expression->nodes.items[i];
        if (node->kind == NODE_LOAD && node->access == joining->read)
            expression_replace(expression, i, value);
    }

    if (mode != STORED)
        remove_access(consumer, joining->read);
    if (joining->producer->source != consumer->source)
        thunk_take_names(arena, consumer, joining->producer);
    nest_fold(&consumer->nest);
}

/* The pass runs backwards, so nothing has been fused into a producer yet, and its one store is
 * access 0. */
static bool can_move(const struct fusion *fusion, const struct thunk *thunk) {
    if (thunk->kind != THUNK_EXPRESSION)
        return false;

    const struct buffer_uses *uses = &fusion->uses[thunk_access(thunk, 0)->buffer];
    return uses->writer_count == 1 && uses->readers.count > 0;
}

/* Each pass over a long row would compute a costly value again. If the value reaches memory anyway,
 * as soft-capped logits do in training, the passes had better read it there. */
static bool repeats_in_passes(const struct thunk *consumer, const struct thunk *producer,
                              const struct access *read) {
    return is_costly(producer) && access_is_complete(&consumer->nest, read) &&
           nest_size(&consumer->nest, ROLE_ROW) > LONG_ROW &&
           expression_count(&consumer->expression, NODE_REDUCE) > 1;
}

/* Returns false if the producer at `position` cannot be fused into this access of the consumer. */
static bool match_consumer(struct fusion *fusion, int position, const struct thunk *consumer,
                           int access, enum mode mode, struct joining *joining) {
    struct thunk *producer = thunk_at(fusion, position);
    if (consumer->kind != THUNK_EXPRESSION || access < 0 || !has_room(consumer, producer))
        return false;

    *joining = (struct joining){producer, nest_copy(fusion->scratch, &consumer->nest), access};

    /* A function of a row's reduction is stored once for each row. The consumer gets its row now,
     * and the reduction itself follows later. */
    const struct access *read = &joining->nest.accesses.items[joining->read];
    if (mode == STORED && !nest_has_row(&producer->nest) && !nest_has_row(&joining->nest) &&
        fusion->reduced[position] > 1 &&
        fusion->reduced[position] == repeats_of(&joining->nest, read))
        make_row_of_repeats(&joining->nest, read);

    nest_fold(&producer->nest);
    if (mode == STORED && (!can_store(joining) || repeats_in_passes(consumer, producer, read)))
        return false;
    if (nest_has_row(&producer->nest))
        return match_rows(fusion, joining);

    return worth_repeating(fusion, position, &joining->nest, read) &&
           nest_match(&joining->nest, joining->read, &producer->nest, 0, &joining->match);
}

/* The positions of a buffer's readers, after the fusions so far. */
struct homes {
    int earliest;
    int *positions, count;
};

static struct homes find_homes(const struct fusion *fusion, int position,
                               const struct buffer_uses *uses) {
    struct homes homes = {INT32_MAX, NEW_ARRAY(fusion->scratch, int, uses->readers.count)};

    for (int i = 0; i < uses->readers.count; i++) {
        int home = fusion->homes[uses->readers.items[i]];

        if (fusion->seen[home] != position + 1)
            homes.positions[homes.count++] = home;
        fusion->seen[home] = position + 1;
        if (home < homes.earliest)
            homes.earliest = home;
    }
    return homes;
}

static void remove_producer(struct fusion *fusion, int position, int home,
                            enum statistic statistic) {
    fusion->plan->statistics.counts[statistic]++;
    fusion->homes[position] = home;
    fusion->plan->root.members.items[position] = NULL;
}

/* A GPU computes these functions of activations in less time than it takes to store their results
 * and load them again. */
static bool is_cheaper_than_memory(const struct fusion *fusion, const struct thunk *thunk) {
    FOR_EACH(const struct node *, node, thunk->expression.nodes) {
        bool is_activation = node->op == OP_EXP || node->op == OP_TANH || node->op == OP_LOGISTIC ||
                             node->op == OP_ERF || node->op == OP_ERFC;

        if (node->kind == NODE_APPLY && op_table[node->op].costly &&
            !(is_activation && type_widened(node->type) == DOTRT_F32))
            return false;
    }
    return fusion->plan->target.tensor_cores && thunk->kind == THUNK_EXPRESSION &&
           !nest_has_row(&thunk->nest);
}

static int count_accesses(const struct thunk *thunk, int buffer) {
    int count = 0;
    FOR_EACH(const struct access *, access, thunk->nest.accesses) {
        count += access->buffer == buffer;
    }
    return count;
}

/* True if the consumer can compute the producer's value from the large arrays that it reads anyway,
 * as the gradient of an activation can. */
static bool can_rematerialise(const struct fusion *fusion, const struct thunk *consumer,
                              const struct thunk *producer) {
    for (int i = 1; i < producer->nest.accesses.count; i++) {
        const struct access *read = thunk_access(producer, i);
        if (access_is_complete(&producer->nest, read) &&
            count_accesses(consumer, read->buffer) == 0)
            return false;
    }
    return is_cheaper_than_memory(fusion, producer);
}

/* A value that is much larger than its sources goes to any number of readers. All of a model's
 * layers share one mask, and each attention must see its comparisons to skip tiles. */
static bool is_worth_duplicating(const struct fusion *fusion, int position,
                                 const struct homes *homes) {
    const struct thunk *producer = thunk_at(fusion, position);
    struct duplication own = fusion->duplications[position];
    if (homes->count > MAX_DUPLICATES)
        return own.thunks > 0 && 2 * own.bytes <= thunk_access_bytes(producer, 0);

    /* The earliest reader computes the value in any case. */
    for (int i = 0; own.thunks == 0 && i < homes->count; i++) {
        if (homes->positions[i] != homes->earliest &&
            !can_rematerialise(fusion, thunk_at(fusion, homes->positions[i]), producer))
            return false;
    }
    return true;
}

/* Makes the consumer compute the value at each of its reads. A causal mask reads its positions
 * twice, and a rotary embedding its input three times. A failure leaves the consumer half changed.
 */
static bool duplicate_into(struct fusion *fusion, int position, struct arena *arena,
                           struct thunk *consumer) {
    int buffer = thunk_access(thunk_at(fusion, position), 0)->buffer;

    /* A join fills the place of its read with the last access, which this loop has passed. */
    for (int access = consumer->nest.accesses.count - 1; access >= 0; access--) {
        struct joining joining;
        if (thunk_access(consumer, access)->buffer != buffer)
            continue;
        if (!match_consumer(fusion, position, consumer, access, DUPLICATED, &joining))
            return false;
        join(arena, consumer, &joining, DUPLICATED);
    }
    return true;
}

static bool can_duplicate_into(struct fusion *fusion, int position, const struct thunk *consumer) {
    int reads = count_accesses(consumer, thunk_access(thunk_at(fusion, position), 0)->buffer);
    if (consumer->kind != THUNK_EXPRESSION ||
        reads > (fusion->duplications[position].thunks > 0 ? MAX_DUPLICATED_READS : 1))
        return false;

    struct thunk *trial = thunk_clone(fusion->scratch, consumer);
    expression_unshare(fusion->scratch, &trial->expression);
    return duplicate_into(fusion, position, fusion->scratch, trial);
}

static bool try_to_duplicate(struct fusion *fusion, int position, const struct homes *homes) {
    const struct thunk *producer = thunk_at(fusion, position);
    if (!is_worth_duplicating(fusion, position, homes))
        return false;

    for (int i = 0; i < homes->count; i++) {
        if (!can_duplicate_into(fusion, position, thunk_at(fusion, homes->positions[i])))
            return false;
    }

    /* This repeats the trials, whose copies would otherwise have to stay in the plan's arena. */
    for (int i = 0; i < homes->count; i++) {
        duplicate_into(fusion, position, &fusion->plan->arena,
                       thunk_at(fusion, homes->positions[i]));

        /* Every consumer now reads the producer's inputs. The first is recorded through `homes`,
         * and the others are appended, which leaves the readers unsorted. */
        for (int j = 1; i > 0 && j < producer->nest.accesses.count; j++) {
            int buffer = thunk_access(producer, j)->buffer;
            if (buffer != INDEX_BUFFER)
                APPEND(fusion->scratch, &fusion->uses[buffer].readers, homes->positions[i]);
        }
    }

    remove_producer(fusion, position, homes->positions[0], STAT_REPEATED);
    return true;
}

static void try_to_fuse(struct fusion *fusion, int position) {
    int number = thunk_access(thunk_at(fusion, position), 0)->buffer;
    const struct buffer *buffer = plan_buffer(fusion->plan, number);
    struct homes homes = find_homes(fusion, position, &fusion->uses[number]);
    struct thunk *earliest = thunk_at(fusion, homes.earliest);
    bool is_temporary = buffer->kind == BUFFER_TEMPORARY;
    bool is_shared = homes.count > 1 || count_accesses(earliest, number) > 1;

    if (buffer->is_kept ||
        (is_temporary && is_shared && try_to_duplicate(fusion, position, &homes)))
        return;

    enum mode mode = is_temporary && homes.count == 1 ? MOVED : STORED;
    struct joining joining;
    if (!match_consumer(fusion, position, earliest, nest_sole_access(&earliest->nest, number), mode,
                        &joining))
        return;

    join(&fusion->plan->arena, earliest, &joining, mode);
    remove_producer(fusion, position, homes.earliest, STAT_FUSED);
}

static struct duplication estimate_duplication(const struct fusion *fusion,
                                               const struct thunk *thunk) {
    struct duplication own = {.thunks = 1};
    if (thunk->kind != THUNK_EXPRESSION || nest_has_row(&thunk->nest) || is_costly(thunk))
        return (struct duplication){0};

    for (int i = 1; i < thunk->nest.accesses.count; i++) {
        const struct access *read = thunk_access(thunk, i);
        int writer = sole_writer(fusion->uses, read);
        struct duplication other =
            writer >= 0 ? fusion->duplications[writer] : (struct duplication){0};
        double bytes = thunk_access_bytes(thunk, i);

        own.bytes += other.thunks > 0 ? fmin(other.bytes, bytes) : bytes;
        own.thunks += other.thunks;
    }

    bool is_cheap = own.bytes <= max_duplicated_traffic * thunk_access_bytes(thunk, 0) &&
                    own.thunks <= MAX_DUPLICATED_THUNKS;
    return is_cheap ? own : (struct duplication){0};
}

static int64_t find_reduced(const struct fusion *fusion, const struct thunk *thunk) {
    if (thunk->kind != THUNK_EXPRESSION)
        return 0;
    if (nest_has_row(&thunk->nest))
        return max64(1, nest_size(&thunk->nest, ROLE_ROW));

    for (int i = 1; i < thunk->nest.accesses.count; i++) {
        const struct access *read = thunk_access(thunk, i);
        int writer = sole_writer(fusion->uses, read);

        if (writer >= 0 && fusion->reduced[writer] > 0 && access_is_complete(&thunk->nest, read))
            return fusion->reduced[writer];
    }
    return 0;
}

/* Merges equal loads' accesses, and drops accesses whose load became a constant. */
static void merge_accesses(struct arena *arena, struct thunk *thunk) {
    struct nest old = thunk->nest;
    old.accesses.items =
        arena_copy(arena, old.accesses.items, old.accesses.count, sizeof(struct access));
    thunk->nest.accesses.count = 1;

    FOR_EACH(struct node *, node, thunk->expression.nodes) {
        if (node->kind == NODE_LOAD)
            node->access =
                find_or_add_access(arena, &thunk->nest, old.accesses.items[node->access]);
    }
}

dotrt_error *fuse_expressions(struct planner *planner) {
    int count = planner->plan->root.members.count;
    struct fusion fusion = {
        .plan = planner->plan,
        .scratch = planner->scratch,
        .homes = NEW_ARRAY(planner->scratch, int, count),
        .seen = NEW_ARRAY(planner->scratch, int, count),
        .reduced = NEW_ARRAY(planner->scratch, int64_t, count),
        .duplications = NEW_ARRAY(planner->scratch, struct duplication, count),
    };

    for (int position = 0; position < count; position++) {
        if (thunk_at(&fusion, position)->kind == THUNK_EXPRESSION)
            merge_accesses(planner->scratch, thunk_at(&fusion, position));
    }

    fusion.uses = find_buffer_uses(planner);
    for (int position = 0; position < count; position++) {
        fusion.homes[position] = position;
        fusion.reduced[position] = find_reduced(&fusion, thunk_at(&fusion, position));
        fusion.duplications[position] = estimate_duplication(&fusion, thunk_at(&fusion, position));
    }

    for (int position = count - 1; position >= 0; position--) {
        if (can_move(&fusion, thunk_at(&fusion, position)))
            try_to_fuse(&fusion, position);
    }

    compact_root(planner->plan);
    return NULL;
}
