/* Turns `while` and `conditional` into the flat loops and cases of ir/control/regions.h. Each of
 * their computations is inlined once. */
#include "ir/formats/import/elaborator.h"

#include <string.h>

#include "base/numbers.h"
#include "ir/control/regions.h"

struct importer {
    struct elaborator *elaborator;
    struct emitter to;
};

static struct importer begin_import(struct elaborator *elaborator, const char *name) {
    return (struct importer){elaborator, {elaborator->program, name}};
}

static int declare(struct importer *importer, enum op op, const int *operands, int count) {
    return declare_part(&importer->to, (struct request){op, NULL, operands, count}, 0);
}

static bool have_same_tuples(const struct value *a, const struct value *b) {
    bool same = is_tuple(a) == is_tuple(b) && a->count == b->count;
    for (int i = 0; same && i < a->count; i++)
        same = have_same_tuples(&a->elements[i], &b->elements[i]);
    return same;
}

struct leaves {
    LIST(int *) list;
};

/* Copies the tuples of a value, and appends a pointer to each array's instruction in the copy. */
static void list_leaves(struct arena *arena, struct value *value, struct leaves *leaves) {
    struct value *elements = arena_copy(arena, value->elements, value->count, sizeof *elements);
    value->elements = elements;

    for (int i = 0; i < value->count; i++)
        list_leaves(arena, &elements[i], leaves);
    if (!is_tuple(value))
        APPEND(arena, &leaves->list, &value->instruction);
}

/* ---- Loops ----------------------------------------------------------------------------------- */

/* Tuple indices, with the outermost last. */
struct path {
    int64_t indices[2 * MAX_NESTING];
    int depth;
};

static bool only_forwards(const struct statement *statement) {
    return statement->operands.count == 1 && !has_wrapper(statement) &&
           (statement->kind == STATEMENT_IDENTITY ||
            (statement->kind == STATEMENT_OPERATION && statement->op == OP_COPY));
}

/* True if the body returns this array of its state as it came. `path` leads to the array within
 * parameter `number`, and `carried` counts the parameters that the body returns. */
static bool is_invariant(const struct routine *body, int carried, int number, struct path path) {
    struct path left = path;
    const struct link *link = &body->links[body->root];
    if (carried != 1)
        left.indices[left.depth++] = number;

    for (;;) {
        const struct statement *statement = link->statement;
        int64_t operand = 0;

        if (statement->kind == STATEMENT_TUPLE && left.depth > 0)
            operand = left.indices[--left.depth];
        else if (statement->kind == STATEMENT_ELEMENT && left.depth < COUNT_OF(left.indices))
            left.indices[left.depth++] = statement->index;
        else if (!only_forwards(statement))
            return statement->kind == STATEMENT_PARAMETER && statement->index == number &&
                   left.depth == path.depth &&
                   memcmp(left.indices, path.indices, path.depth * sizeof *path.indices) == 0;

        if (operand < 0 || operand >= statement->operands.count)
            return false;
        link = &body->links[link->operands[operand]];
    }
}

/* Appends, for each array of a parameter in order, whether the body changes the array. */
static void find_changes(struct arena *arena, const struct routine *body, int carried, int number,
                         const struct value *value, struct path *path, struct values *changes) {
    if (!is_tuple(value)) {
        APPEND(arena, &changes->list, !is_invariant(body, carried, number, *path));
        return;
    }

    memmove(path->indices + 1, path->indices, path->depth++ * sizeof *path->indices);
    for (int i = 0; i < value->count; i++) {
        path->indices[0] = i;
        find_changes(arena, body, carried, number, &value->elements[i], path, changes);
    }
    memmove(path->indices, path->indices + 1, --path->depth * sizeof *path->indices);
}

/* Replaces each changing array of the state by a carry, and lists those arrays. An invariant array
 * stays the outer value, so that sizes and stacked weights are known for what they are. */
static struct leaves begin_loop(struct importer *importer, const struct values *changes,
                                struct value *state) {
    struct arena *scratch = importer->elaborator->scratch;
    struct leaves all = {0}, carries = {0};
    list_leaves(scratch, state, &all);

    for (int i = 0; i < changes->list.count && i < all.list.count; i++) {
        if (changes->list.items[i]) {
            *all.list.items[i] = declare(importer, OP_LOOP_CARRY, all.list.items[i], 1);
            APPEND(scratch, &carries.list, all.list.items[i]);
        }
    }
    return carries;
}

/* Replaces each carry in the state by its result. A loop that changes nothing has no effect. */
static dotrt_error *end_loop(struct importer *importer, const struct values *changes,
                             struct leaves carries, struct value condition, struct value next) {
    struct arena *scratch = importer->elaborator->scratch;
    struct values operands = {0};
    struct leaves nexts = {0};

    if (is_tuple(&condition))
        return INVALID("the loop's condition must give a pred[]");
    if (carries.list.count == 0)
        return NULL;

    APPEND(scratch, &operands.list, condition.instruction);
    for (int i = 0; i < carries.list.count; i++)
        APPEND(scratch, &operands.list, *carries.list.items[i]);

    list_leaves(scratch, &next, &nexts);
    for (int i = 0; i < nexts.list.count; i++) {
        if (changes->list.items[i])
            APPEND(scratch, &operands.list, *nexts.list.items[i]);
    }

    struct request request = {OP_LOOP, importer->to.name, operands.list.items, operands.list.count};
    int loop = declare_part(&importer->to, request, 0);
    FOR_EACH_VALUE(int *, carry, carries.list) {
        *carry = declare(importer, OP_LOOP_RESULT, (int[]){loop, *carry}, 2);
    }
    return importer->to.error;
}

/* `value` is the loop-carried state: a tuple, unless the loop carries just one value. */
dotrt_error *add_loop(struct elaborator *elaborator, const struct link *link, const char *name,
                      struct value *operands, struct value *value) {
    const struct module *module = elaborator->module;
    const struct statement *statement = link->statement;
    int carried = statement->operands.count - statement->captured_count;
    struct importer importer = begin_import(elaborator, name);
    struct values changes = {0};
    struct value condition, next;

    for (int i = 0; i < carried; i++)
        find_changes(elaborator->scratch, link->callee, carried, i, &operands[i], &(struct path){0},
                     &changes);

    if (carried == 1)
        *value = operands[0];
    else
        TRY(statement_locate(module, statement, make_tuple(operands, carried, value)));

    struct leaves carries = begin_loop(&importer, &changes, value);
    TRY(statement_locate(module, statement, importer.to.error));
    for (int i = 0; i < carried; i++)
        operands[i] = carried == 1 ? *value : value->elements[i];

    TRY(inline_call(elaborator, link->condition, operands, &condition));
    TRY(inline_call(elaborator, link->callee, operands, &next));
    return statement_locate(module, statement,
                            have_same_tuples(value, &next)
                                ? end_loop(&importer, &changes, carries, condition, next)
                                : INVALID("the loop's body gives other tuples than it takes"));
}

/* ---- Conditionals ---------------------------------------------------------------------------- */

/* A pred picks the first branch if it is true. */
static dotrt_error *join_branches(struct importer *importer, struct value index,
                                  struct value *branches, int count, struct value *value) {
    struct arena *scratch = importer->elaborator->scratch;
    struct leaves *leaves = NEW_ARRAY(scratch, struct leaves, count), results = {0};
    int *operands = NEW_ARRAY(scratch, int, 1 + count);
    if (is_tuple(&index))
        return INVALID("the index of the branch must be an s32[] or a pred[]");

    bool is_pred = program_shape(importer->to.program, index.instruction)->type == DOTRT_PRED;
    if (is_pred && count != 2)
        return INVALID("a pred chooses between 2 branches, but there are %d", count);

    for (int branch = 0; branch < count; branch++) {
        if (!have_same_tuples(&branches[0], &branches[branch]))
            return INVALID("the branches give different tuples");
        list_leaves(scratch, &branches[branch], &leaves[is_pred ? 1 - branch : branch]);
    }

    *value = branches[0];
    list_leaves(scratch, value, &results);
    operands[0] =
        is_pred ? declare_convert(&importer->to, index.instruction, DOTRT_S32) : index.instruction;

    for (int i = 0; i < results.list.count; i++) {
        for (int branch = 0; branch < count; branch++)
            operands[1 + branch] = *leaves[branch].list.items[i];

        struct request request = {OP_CASE, importer->to.name, operands, 1 + count};
        *results.list.items[i] = declare_part(&importer->to, request, 0);
    }
    return importer->to.error;
}

/* In HLO each branch has one operand of its own. A region of MLIR takes all the captured values. */
dotrt_error *add_conditional(struct elaborator *elaborator, const struct link *link,
                             const char *name, const struct value *operands, struct value *value) {
    const struct statement *statement = link->statement;
    int count = statement->branches.count;
    struct value *branches = NEW_ARRAY(elaborator->scratch, struct value, count);
    struct importer importer = begin_import(elaborator, name);

    for (int branch = 0; branch < count; branch++) {
        int first = statement->branches.items[branch].region ? 1 : 1 + branch;
        TRY(inline_call(elaborator, link->branches[branch], operands + first, &branches[branch]));
    }
    return statement_locate(elaborator->module, statement,
                            join_branches(&importer, operands[0], branches, count, value));
}
