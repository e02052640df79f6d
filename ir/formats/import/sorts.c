/* Imports top-k, and a sort with a comparator. A comparator must compare keys in lexicographic
 * order, where a key is any elementwise function of one side's elements. Each key is computed for
 * the whole array, and the arrays are then sorted stably by each key, from the last to the first.
 */
#include "ir/formats/import/regions.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "ir/rules/shape_rules.h"

enum {
    MAX_KEYS = 64,
    LEFT = 1,
    RIGHT = 2,
};

struct sort_key {
    int value; /* in the region */
    bool descending, is_total;
};

struct comparator {
    struct region region;
    unsigned *sides; /* for each step, LEFT and RIGHT if the step depends on that side */

    /* Value numbers: equal for steps that compute the same. numbers[1] has the number that a step
     * would have if the two sides were exchanged. */
    int *numbers[2];

    struct sort_key keys[MAX_KEYS];
    int key_count;
};

/* A captured value has a negative number of its own. */
static int number_of(const struct comparator *comparator, int value, bool is_mirrored) {
    int step = value - comparator->region.first;
    return step < 0 ? step : comparator->numbers[is_mirrored][step];
}

static const char *describe_step(const struct comparator *comparator, int index, bool is_mirrored) {
    const struct instruction *step = comparator->region.steps[index];
    const struct attributes *attributes = &step->attributes;
    struct text text = {comparator->region.elaborator->scratch};
    bool is_greater = step->op == OP_COMPARE && attributes->direction == DIRECTION_GT;
    uint64_t bits[2] = {0};

    if (step->op == OP_PARAMETER)
        bits[0] = (uint64_t)(index ^ is_mirrored);
    if (step->op == OP_CONSTANT)
        element_copy(step->shape.type, bits, 0, attributes->literal, 0);

    text_printf(&text, "%s %s %d %d %" PRId64 " %" PRId64 " %" PRIx64 " %" PRIx64,
                op_name(step->op), type_name(step->shape.type),
                is_greater ? DIRECTION_LT : attributes->direction,
                attributes->comparison == COMPARISON_TOTAL_ORDER, attributes->exponent_bits,
                attributes->mantissa_bits, bits[0], bits[1]);
    for (int i = 0; i < step->operand_count; i++)
        text_printf(&text, " %d",
                    number_of(comparator, step->operands[i ^ is_greater], is_mirrored));
    return text_string(&text);
}

static void number_steps(struct comparator *comparator) {
    struct arena *arena = comparator->region.elaborator->scratch;
    int count = comparator->region.step_count;
    struct table known = {0};

    for (int is_mirrored = 0; is_mirrored < 2; is_mirrored++) {
        comparator->numbers[is_mirrored] = NEW_ARRAY(arena, int, count);

        for (int i = 0; i < count; i++) {
            const char *description = describe_step(comparator, i, is_mirrored);
            if (table_find(&known, description) < 0)
                table_set(arena, &known, description, is_mirrored * count + i);
            comparator->numbers[is_mirrored][i] = table_find(&known, description);
        }
    }
}

/* Returns the step if it is this operation, and otherwise NULL. */
static const struct instruction *match(const struct comparator *comparator, int value, enum op op) {
    const struct instruction *step = region_at(&comparator->region, value);
    return value >= comparator->region.first && step->op == op ? step : NULL;
}

/* Returns the comparison if its operands are one function of the two sides, and otherwise NULL. */
static const struct instruction *match_mirrored(const struct comparator *comparator, int value) {
    const struct instruction *compare = match(comparator, value, OP_COMPARE);
    return compare && number_of(comparator, compare->operands[0], true) ==
                          number_of(comparator, compare->operands[1], false)
               ? compare
               : NULL;
}

static bool is_total(const struct comparator *comparator, const struct instruction *compare) {
    return compare->attributes.comparison == COMPARISON_TOTAL_ORDER ||
           type_is_exact(region_at(&comparator->region, compare->operands[0])->shape.type);
}

/* Returns true if `test` is EQ or NE, as `direction` says, of what `less` compares. XLA's stable
 * sorts instead compare `less` with its mirror image. */
static bool tests_tie(const struct comparator *comparator, int test, enum direction direction,
                      int less) {
    const struct instruction *tie = match_mirrored(comparator, test);
    const struct instruction *order = match_mirrored(comparator, less);
    if (!tie || tie->attributes.direction != (int)direction)
        return false;

    bool is_strict = order && (order->attributes.direction == DIRECTION_LT ||
                               order->attributes.direction == DIRECTION_GT);
    for (int i = 0; i < 2; i++) {
        int number = number_of(comparator, tie->operands[i], false);
        if (number == number_of(comparator, less, false) ||
            (is_strict && number == number_of(comparator, order->operands[0], false) &&
             is_total(comparator, tie) == is_total(comparator, order)))
            return true;
    }
    return false;
}

/* Splits "first, or else on a tie, rest", which is written with a select or with `or` and `and`. */
static bool split_order(const struct comparator *comparator, int value, int *first, int *rest) {
    const struct instruction *choice = match(comparator, value, OP_SELECT);
    const struct instruction *either = match(comparator, value, OP_OR);

    for (int i = 0; choice && i < 2; i++) {
        *first = choice->operands[1 + i];
        *rest = choice->operands[2 - i];
        if (tests_tie(comparator, choice->operands[0], i ? DIRECTION_EQ : DIRECTION_NE, *first))
            return true;
    }
    for (int i = 0; either && i < 4; i++) {
        const struct instruction *both = match(comparator, either->operands[i / 2], OP_AND);
        *first = either->operands[!(i / 2)];
        if (both && tests_tie(comparator, both->operands[i % 2], DIRECTION_EQ, *first)) {
            *rest = both->operands[!(i % 2)];
            return true;
        }
    }
    return false;
}

static bool find_keys(struct comparator *comparator, int value, int depth) {
    int first, rest;
    if (depth == MAX_KEYS || comparator->key_count == MAX_KEYS)
        return false;
    if (split_order(comparator, value, &first, &rest))
        return find_keys(comparator, first, depth + 1) && find_keys(comparator, rest, depth + 1);

    const struct instruction *compare = match_mirrored(comparator, value);
    if (!compare || compare->operands[0] < comparator->region.first)
        return false;

    unsigned side = comparator->sides[compare->operands[0] - comparator->region.first];
    int direction = compare->attributes.direction;
    bool is_greater = direction == DIRECTION_GT || direction == DIRECTION_GE;

    comparator->keys[comparator->key_count++] = (struct sort_key){
        compare->operands[0], is_greater == (side == LEFT), is_total(comparator, compare)};
    return (side == LEFT || side == RIGHT) && direction != DIRECTION_EQ &&
           direction != DIRECTION_NE;
}

/* `arguments` has each array twice, as the comparator's parameters do. */
static dotrt_error *read_comparator(struct elaborator *elaborator, const struct link *link,
                                    const int *operands, const int *arguments, int count,
                                    struct comparator *comparator) {
    struct region *region = &comparator->region;
    unsigned *sides = NEW_ARRAY(elaborator->scratch, unsigned, count);

    TRY(region_trace(elaborator, link, operands, arguments, count, region));
    if (region->result_count != 1 ||
        region_at(region, region->results[0])->shape.type != DOTRT_PRED)
        return INVALID("the comparator must give a pred[]");

    for (int i = 0; i < count; i++)
        sides[i] = i % 2 ? RIGHT : LEFT;
    comparator->sides = region_spread(region, sides);
    number_steps(comparator);

    if (!find_keys(comparator, region->results[0], 0))
        return UNSUPPORTED("the comparator must compare up to %d keys in lexicographic order, each "
                           "key being the same function of either side; compute the keys first, "
                           "and sort by those",
                           MAX_KEYS);
    return NULL;
}

/* argsort puts -0 before +0, but an ordinary comparison ties the two. */
static int without_negative_zero(struct emitter *to, int keys) {
    dotrt_shape scalar = {.type = program_shape(to->program, keys)->type};
    int zero = declare_filled(to, emit_splat(to, &scalar, 0), keys);
    struct request compare = {OP_COMPARE, NULL, (int[]){keys, zero}, 2,
                              .attributes.direction = DIRECTION_EQ};

    int choices[] = {declare_part(to, compare, 0), zero, keys};
    return declare_part(to, (struct request){OP_SELECT, NULL, choices, .operand_count = 3}, 0);
}

static int declare_order(struct emitter *to, int keys, struct attributes sort, dotrt_type type) {
    struct request request = {OP_ARGSORT, NULL, &keys, 1, .attributes = sort};
    return declare_convert(to, declare_part(to, request, 0), type);
}

/* An iota in a narrower type than 32 bits may wrap. */
static bool is_position(const dotrt_program *program, int value, int64_t dimension) {
    dotrt_type type = program_shape(program, value)->type;
    return counts_along(program, value, dimension) && type_is_exact(type) && type_bits(type) >= 32;
}

static int declare_sorted(struct emitter *to, int keys, int payload, struct attributes sort) {
    const dotrt_shape *shape = program_shape(to->program, payload);
    if (is_position(to->program, payload, sort.dimensions.items[0]))
        return declare_order(to, keys, sort, shape->type);

    struct request request = {OP_SORT, NULL, (int[]){keys, payload}, 2, .attributes = sort};
    return declare_part(to, request, 0);
}

/* `arrays` has the operands, and room for the keys after them. */
static void sort_by_keys(const struct comparator *comparator, struct emitter *to,
                         const int *arguments, struct attributes sort, int *arrays, int count) {
    int *keys = arrays + count, key_count = comparator->key_count, wanted[MAX_KEYS];
    int64_t k = sort.k;

    for (int i = 0; i < key_count; i++)
        wanted[i] = comparator->keys[i].value;
    region_apply(&comparator->region, to, arguments, wanted, key_count, keys);

    /* A stable sort already breaks ties by position. */
    if (key_count > 1 && !comparator->keys[key_count - 1].descending &&
        is_position(to->program, keys[key_count - 1], sort.dimensions.items[0]))
        key_count--;

    for (int i = key_count - 1; i >= 0 && !to->error; i--) {
        int key = comparator->keys[i].is_total ? keys[i] : without_negative_zero(to, keys[i]);
        sort.descending = comparator->keys[i].descending;
        sort.k = i == 0 ? k : 0;

        for (int j = 0; j < count + i; j++)
            arrays[j] = declare_sorted(to, key, arrays[j], sort);
        if (!to->error)
            to->error = note_repetition(comparator->region.elaborator, comparator->region.routine);
    }
}

dotrt_error *add_sort(struct elaborator *elaborator, const struct link *link, const char *name,
                      const int *operands, struct value *value) {
    struct emitter to = {elaborator->program, name};
    struct attributes sort = link->statement->attributes;
    int count = statement_array_count(link->statement);
    if (count == 0 || sort.descending)
        return INVALID("a sort with a comparator takes at least one array, and no 'descending'");

    /* In StableHLO the dimension may count from the end, and is the last by default. */
    const dotrt_shape *first = program_shape(to.program, operands[0]);
    int64_t dimension = sort.dimensions.count > 0 ? sort.dimensions.items[0] : -1;
    dimension += dimension < 0 ? first->rank : 0;
    if (sort.dimensions.count <= 1)
        sort.dimensions = (struct int_list){&dimension, 1};
    TRY(verify_one_dimension(sort.dimensions, first));

    int *arrays = NEW_ARRAY(elaborator->scratch, int, count + MAX_KEYS);
    int *arguments = NEW_ARRAY(elaborator->scratch, int, (size_t)2 * count);
    for (int i = 0; i < 2 * count; i++) {
        const dotrt_shape *shape = program_shape(to.program, operands[i / 2]);
        if (!shape_same_dims(shape, first))
            return INVALID("%s and %s cannot be sorted together", shape_text(first).string,
                           shape_text(shape).string);
        arguments[i] = arrays[i / 2] = operands[i / 2];
    }

    struct comparator comparator = {0};
    TRY(read_comparator(elaborator, link, operands, arguments, 2 * count, &comparator));

    sort_by_keys(&comparator, &to, arguments, sort, arrays, count);
    return name_results(elaborator, &to, arrays, count, value);
}

/* A custom call has no attribute k, so there the result's type gives k. */
dotrt_error *add_top_k(struct elaborator *elaborator, const struct link *link, const char *name,
                       const int *operands, struct value *value) {
    const struct statement *statement = link->statement;
    struct emitter to = {elaborator->program, name};
    if (statement->operands.count != 1 || program_shape(to.program, operands[0])->rank == 0)
        return INVALID("%s takes one array, which has at least one dimension", statement->opcode);

    const dotrt_shape *shape = program_shape(to.program, operands[0]);
    int64_t last = shape->rank - 1;
    struct attributes sort = {.dimensions = {&last, 1},
                              .descending = !statement->is_smallest,
                              .k = statement->attributes.k};

    if (!(statement->given >> ATTRIBUTE_K & 1) && !statement_result_size(statement, last, &sort.k))
        return INVALID("%s needs the attribute k", statement->opcode);

    int results[2] = {declare_sorted(&to, operands[0], operands[0], sort)};
    results[1] = declare_order(&to, operands[0], sort, DOTRT_S32);

    /* To a sort, k = 0 means every element. */
    for (int i = 0; i < 2 && sort.k == 0; i++)
        results[i] = declare_trimmed(&to, results[i], (int)last, 0, shape->dims[last], 1);
    return name_results(elaborator, &to, results, 2, value);
}
