/* Resolves the replica groups of collectives to ranks, and holds the collectives' shape rules. */
#include "ir/rules/collective.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "ir/rules/shape_rules.h"

/* What the numbers in an instruction's groups stand for: XLA's collective group mode. */
enum numbering {
    BY_RANK,
    BY_REPLICA,       /* cross-replica: the groups repeat in each partition */
    BY_PARTITION,     /* cross-partition: the groups repeat in each replica */
    BY_WHOLE_REPLICA, /* cross-replica-and-partition: all partitions of a replica */
};

dotrt_error *grid_set(struct grid *grid, int *count, const char *name, int64_t value) {
    if (value < 1)
        return INVALID("%s is %" PRId64 ", but must be at least 1", name, value);

    *count = 1;
    if (value > MAX_RANKS / grid_ranks(*grid))
        return UNSUPPORTED("%s is %" PRId64 ", which passes the limit of %d ranks", name, value,
                           MAX_RANKS);

    *count = (int)value;
    return NULL;
}

static enum numbering numbering_of(enum op op, const struct attributes *attributes) {
    if (attributes->uses_global_ids)
        return BY_RANK;
    if (attributes->channel == 0)
        return BY_REPLICA;
    return op_takes(op, ATTRIBUTE_GLOBAL_IDS) ? BY_WHOLE_REPLICA : BY_PARTITION;
}

static int count_numbers(struct grid grid, enum numbering numbering) {
    if (numbering == BY_RANK)
        return grid_ranks(grid);
    return numbering == BY_PARTITION ? grid_partitions(grid) : grid_replicas(grid);
}

struct int_list next_group(struct int_list groups, int *at) {
    struct int_list group = {&groups.items[*at]};
    while (group.items[group.count] != GROUP_END)
        group.count++;

    *at += group.count + 1;
    return group;
}

void write_groups(struct text *text, struct int_list groups, const char *open, const char *close) {
    text_add(text, open);

    for (int at = 0; at < groups.count;) {
        text_printf(text, "%s%s", at > 0 ? "," : "", open);
        struct int_list group = next_group(groups, &at);
        text_numbers(text, group.items, group.count, ",");
        text_add(text, close);
    }
    text_add(text, close);
}

/* ---- Groups as ranks ------------------------------------------------------------------------- */

int collective_group_size(struct grid grid, enum op op, const struct attributes *attributes) {
    enum numbering numbering = numbering_of(op, attributes);
    int64_t size = attributes->groups.count > 0 ? 1 : count_numbers(grid, numbering);

    for (int at = 0; at < attributes->groups.count;)
        size = max64(size, next_group(attributes->groups, &at).count);
    return (int)size * (numbering == BY_WHOLE_REPLICA ? grid_partitions(grid) : 1);
}

static struct int_list one_group(struct arena *arena, int count) {
    int64_t *numbers = NEW_ARRAY(arena, int64_t, count + 1);
    for (int i = 0; i < count; i++)
        numbers[i] = i;

    numbers[count] = GROUP_END;
    return (struct int_list){numbers, count + 1};
}

struct int_list collective_groups(struct arena *arena, struct grid grid, enum op op,
                                  const struct attributes *attributes) {
    enum numbering numbering = numbering_of(op, attributes);
    int64_t partitions = grid_partitions(grid);
    struct int_list given = attributes->groups;
    if (given.count == 0 && op != OP_COLLECTIVE_PERMUTE)
        given = one_group(arena, count_numbers(grid, numbering));

    /* Each number gives `run` consecutive ranks, from `number * stride + copy * copy_stride` on. */
    int64_t run = numbering == BY_WHOLE_REPLICA ? partitions : 1;
    int64_t stride = numbering == BY_REPLICA ? partitions : run;
    int64_t copies = grid_ranks(grid) / count_numbers(grid, numbering) / run;
    int64_t copy_stride = numbering == BY_PARTITION ? partitions : 1;
    LIST(int64_t) ranks = {0};

    for (int64_t copy = 0; copy < copies; copy++) {
        for (int i = 0; i < given.count; i++) {
            if (given.items[i] == GROUP_END)
                APPEND(arena, &ranks, GROUP_END);
            for (int64_t next = 0; given.items[i] != GROUP_END && next < run; next++)
                APPEND(arena, &ranks, given.items[i] * stride + copy * copy_stride + next);
        }
    }
    return (struct int_list){ranks.items, ranks.count};
}

struct membership find_membership(struct int_list groups, int rank) {
    struct membership found = {.number = -1, .place = -1};

    for (int at = 0; found.place < 0; found.number++) {
        found.group = next_group(groups, &at);
        found.place = int_list_find(found.group, rank);
    }
    return found;
}

struct partners find_partners(struct int_list pairs, int rank) {
    struct partners partners = {-1, -1};

    for (int at = 0; at < pairs.count;) {
        const int64_t *pair = next_group(pairs, &at).items;
        if (pair[0] == rank)
            partners.target = (int)pair[1];
        if (pair[1] == rank)
            partners.source = (int)pair[0];
    }
    return partners;
}

/* ---- Shape rules ----------------------------------------------------------------------------- */

static dotrt_error *mark_number(const struct signature *signature, int64_t number, bool *is_seen) {
    static const char *const nouns[] = {"rank", "replica", "partition", "replica"};
    enum numbering numbering = numbering_of(signature->op, signature->attributes);
    int count = count_numbers(signature->grid, numbering);

    if (number >= count)
        return INVALID("there is no %s %" PRId64 ": the program's replica_count is %d, and its "
                       "num_partitions is %d",
                       nouns[numbering], number, grid_replicas(signature->grid),
                       grid_partitions(signature->grid));
    if (is_seen[number])
        return INVALID("%s %" PRId64 " is listed twice", nouns[numbering], number);

    is_seen[number] = true;
    return NULL;
}

static dotrt_error *verify_groups(const struct signature *signature) {
    struct int_list groups = signature->attributes->groups;
    int count = count_numbers(signature->grid, numbering_of(signature->op, signature->attributes));
    bool is_seen[MAX_RANKS] = {false};

    for (int at = 0, first_size = 0; at < groups.count;) {
        struct int_list group = next_group(groups, &at);
        first_size = first_size > 0 ? first_size : group.count;

        if (group.count == 0)
            return INVALID("a replica group is empty");
        if (group.count != first_size && signature->op != OP_ALL_REDUCE)
            return INVALID("the replica groups have %d and %d members, but must be of one size",
                           first_size, group.count);
        for (int i = 0; i < group.count; i++)
            TRY(mark_number(signature, group.items[i], is_seen));
    }

    for (int number = 0; groups.count > 0 && number < count; number++) {
        if (!is_seen[number])
            return INVALID("the replica groups leave out %d, but must have all below %d", number,
                           count);
    }
    return NULL;
}

dotrt_error *infer_grouped(const struct signature *signature, dotrt_shape *result) {
    const struct attributes *attributes = signature->attributes;
    dotrt_shape shape = shape_row_major(signature->operands[0]);
    enum op op = signature->op;

    TRY(verify_groups(signature));
    if (op_takes(op, ATTRIBUTE_REDUCER))
        TRY(verify_reduced_type(reducer_op(attributes->reducer), shape.type));
    if (op == OP_ALL_REDUCE)
        return shape_make(shape.type, shape.rank, shape.dims, result);

    if (attributes->dimensions.count != 1)
        return INVALID("dimensions must name one dimension, but has %d",
                       attributes->dimensions.count);
    TRY(verify_dimensions(attributes->dimensions, "dimensions", &shape, (bool[MAX_RANK]){false}));

    int members = collective_group_size(signature->grid, op, attributes);
    int64_t *size = &shape.dims[collective_dimension(attributes)];

    if (op != OP_ALL_GATHER && *size % members != 0)
        return INVALID("dimension %d of %s cannot be divided among %d ranks",
                       collective_dimension(attributes), shape_text(&shape).string, members);

    if (op == OP_ALL_GATHER && __builtin_mul_overflow(*size, members, size))
        return UNSUPPORTED("the gathered dimension is too large");
    if (op == OP_REDUCE_SCATTER)
        *size /= members;
    return shape_make(shape.type, shape.rank, shape.dims, result);
}

dotrt_error *infer_permute(const struct signature *signature, dotrt_shape *result) {
    struct int_list pairs = signature->attributes->groups;
    bool sends[MAX_RANKS] = {false}, receives[MAX_RANKS] = {false};

    for (int at = 0; at < pairs.count;) {
        struct int_list pair = next_group(pairs, &at);
        if (pair.count != 2)
            return INVALID("an entry of source_target_pairs has %d numbers", pair.count);

        TRY_IN(mark_number(signature, pair.items[0], sends), "among the sources");
        TRY_IN(mark_number(signature, pair.items[1], receives), "among the targets");
    }

    *result = shape_row_major(signature->operands[0]);
    return NULL;
}

dotrt_error *infer_id(const struct signature *signature, dotrt_shape *result) {
    (void)signature;
    *result = (dotrt_shape){DOTRT_U32};
    return NULL;
}
