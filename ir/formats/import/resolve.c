/* Resolves names, sorts statements topologically, and checks the limits on inlining. */
#include "ir/formats/import/resolve.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "ir/program.h"

enum {
    /* A plain reducer has two parameters, the operation, and a return. */
    LONGEST_REDUCER = 4,
};

struct resolver {
    struct arena *arena;
    const struct module *module;

    /* The routines that have been reached, which may be few of the module's functions. */
    struct table names;
    LIST(struct routine *) routines;
};

static dotrt_error *resolve_function(struct resolver *resolver, struct routine *routine, int depth);

dotrt_error *statement_locate(const struct module *module, const struct statement *statement,
                              dotrt_error *error) {
    if (!error)
        return NULL;
    if (!statement->name)
        return error_wrap(error, "%s:%d: %s", module->source, statement->line, statement->opcode);

    return error_wrap(instruction_blame(statement->name, statement->metadata, error), "%s:%d",
                      module->source, statement->line);
}

static dotrt_error *link_operands(struct arena *arena, const struct function *function,
                                  const struct table *names, struct link *link) {
    const struct statement *statement = link->statement;
    int *operands = NEW_ARRAY(arena, int, statement->operands.count);

    for (int i = 0; i < statement->operands.count; i++) {
        operands[i] = table_find(names, statement->operands.items[i]);
        if (operands[i] < 0) {
            struct suggestion suggestion = {.word = statement->operands.items[i]};
            function_offer_names(function, statement, &suggestion);
            return refuse_unknown("instruction", &suggestion);
        }
    }

    link->operands = operands;
    return NULL;
}

static dotrt_error *link_names(struct resolver *resolver, struct routine *routine) {
    const struct function *function = routine->function;
    struct table names = function_index(resolver->arena, function);
    routine->links = NEW_ARRAY(resolver->arena, struct link, function->statements.count);

    for (int i = 0; i < function->statements.count; i++) {
        const struct statement *statement = function->statements.items[i];
        int first = statement->name ? table_find(&names, statement->name) : i;
        if (first != i)
            return statement_locate(resolver->module, statement,
                                    INVALID("the name is already defined on line %d",
                                            function->statements.items[first]->line));

        routine->links[i].statement = statement;
        routine->parameter_count += statement->kind == STATEMENT_PARAMETER;
        if (statement == function->root)
            routine->root = i;
    }

    for (int i = 0; i < function->statements.count; i++)
        TRY(statement_locate(resolver->module, routine->links[i].statement,
                             link_operands(resolver->arena, function, &names, &routine->links[i])));
    return NULL;
}

static dotrt_error *number_parameter(struct routine *routine, int index) {
    int64_t number = routine->links[index].statement->index;

    if (number < 0 || number >= routine->parameter_count)
        return INVALID("it is parameter %" PRId64 ", but the numbers must run from 0 to %d", number,
                       routine->parameter_count - 1);
    if (routine->parameters[number] >= 0)
        return INVALID("it is parameter %" PRId64 ", but so is '%s'", number,
                       routine->links[routine->parameters[number]].statement->name);

    routine->parameters[number] = index;
    return NULL;
}

static dotrt_error *number_parameters(struct resolver *resolver, struct routine *routine) {
    routine->parameters = NEW_ARRAY(resolver->arena, int, routine->parameter_count);
    for (int i = 0; i < routine->parameter_count; i++)
        routine->parameters[i] = -1;

    for (int i = 0; i < routine->function->statements.count; i++) {
        const struct statement *statement = routine->links[i].statement;
        if (statement->kind == STATEMENT_PARAMETER)
            TRY(statement_locate(resolver->module, statement, number_parameter(routine, i)));
    }
    return NULL;
}

struct dfs_state {
    bool started, ordered;
    int next_operand;
    int user; /* the link from which the walk came */
};

/* A depth-first walk that keeps its stack in `visits` and does not recurse, since a chain may be
 * very long. */
static dotrt_error *order_from(const struct module *module, struct routine *routine,
                               struct dfs_state *visits, int start, int *ordered_count) {
    visits[start] = (struct dfs_state){.started = true, .user = -1};

    for (int at = start; at >= 0;) {
        const struct link *link = &routine->links[at];
        if (visits[at].next_operand == link->statement->operands.count) {
            visits[at].ordered = true;
            routine->order[(*ordered_count)++] = at;
            at = visits[at].user;
            continue;
        }

        int operand = link->operands[visits[at].next_operand++];
        if (visits[operand].ordered)
            continue;
        if (visits[operand].started)
            return statement_locate(module, link->statement,
                                    INVALID("it depends on itself, in a cycle through '%s'",
                                            routine->links[operand].statement->name));

        visits[operand] = (struct dfs_state){.started = true, .user = at};
        at = operand;
    }
    return NULL;
}

static dotrt_error *order_links(struct resolver *resolver, struct routine *routine) {
    int count = routine->function->statements.count;
    struct dfs_state *visits = NEW_ARRAY(resolver->arena, struct dfs_state, count);
    int ordered_count = 0;

    routine->order = NEW_ARRAY(resolver->arena, int, count);
    for (int i = 0; i < count; i++) {
        if (!visits[i].started)
            TRY(order_from(resolver->module, routine, visits, i, &ordered_count));
    }
    return NULL;
}

static dotrt_error *find_function(const struct module *module, const char *name, int *index) {
    if (!name)
        return INVALID("it names no computation to call");

    *index = table_find(&module->function_names, name);
    if (*index >= 0)
        return NULL;

    struct suggestion suggestion = {.word = name};
    for (int i = 0; i < module->functions.count; i++) {
        if (module->functions.items[i] != module->entry)
            suggestion_offer(&suggestion, module->functions.items[i]->name);
    }
    return refuse_unknown("computation", &suggestion);
}

static bool is_parameter(const struct statement *statement) {
    return statement && statement->kind == STATEMENT_PARAMETER;
}

bool find_reducer(enum op op, enum reducer *reducer) {
    for (int i = 0; attribute_table[ATTRIBUTE_REDUCER].choices[i]; i++) {
        *reducer = (enum reducer)i;
        if (reducer_op(*reducer) == op)
            return true;
    }
    return false;
}

/* Every reducer commutes, so the parameters may come in either order. */
const struct statement *find_plain_reducer(const struct function *function,
                                           const struct statement *root, enum reducer *reducer) {
    if (function->failure.message || function->statements.count > LONGEST_REDUCER)
        return NULL;
    if (!root || root->kind != STATEMENT_OPERATION || root->operands.count != 2)
        return NULL;

    const struct statement *lhs = function_find(function, root->operands.items[0]);
    const struct statement *rhs = function_find(function, root->operands.items[1]);
    if (!is_parameter(lhs) || !is_parameter(rhs) || lhs == rhs)
        return NULL;
    return find_reducer(root->op, reducer) ? lhs : NULL;
}

static bool recognise_reducer(const struct function *function, struct link *link) {
    const struct statement *root = function->root;
    if (root && root->kind == STATEMENT_IDENTITY && root->operands.count > 0)
        root = function_find(function, root->operands.items[0]);

    const struct statement *parameter = find_plain_reducer(function, root, &link->reducer);
    if (!parameter)
        return false;

    link->reducer_type = parameter->type;
    link->combiner = link->statement->op == OP_SCATTER ? COMBINER_FIRST_REDUCER + (int)link->reducer
                                                       : COMBINER_ASSIGN;
    return true;
}

static dotrt_error *verify_depth(int depth) {
    if (depth > MAX_CALL_DEPTH)
        return UNSUPPORTED("calls nest deeper than the limit of %d", MAX_CALL_DEPTH);
    return NULL;
}

static dotrt_error *verify_call(const struct statement *call, const struct routine *callee,
                                int depth) {
    int count = statement_applies(call) ? 2 * statement_array_count(call) + call->captured_count
                                        : call->operands.count;
    if (call->kind == STATEMENT_CONDITIONAL)
        count = callee->function->is_region ? call->captured_count : 1;

    if (!callee->finished)
        return INVALID("it calls '%s', which is a recursion", callee->function->name);
    if (count != callee->parameter_count)
        return INVALID("'%s' takes %d operand%s, but is given %d", callee->function->name,
                       callee->parameter_count, callee->parameter_count == 1 ? "" : "s", count);
    return verify_depth(depth + 1 + callee->depth);
}

/* A region or an extracted function cannot be called by name, so only the module's own functions
 * are registered. */
static struct routine *add_routine(struct resolver *resolver, const struct function *function) {
    const struct module *module = resolver->module;
    struct routine *routine = NEW(resolver->arena, struct routine);
    int index = table_find(&module->function_names, function->name);
    routine->function = function;

    if (index >= 0 && module->functions.items[index] == function) {
        table_set(resolver->arena, &resolver->names, function->name, resolver->routines.count);
        APPEND(resolver->arena, &resolver->routines, routine);
    }
    return routine;
}

/* Resolves a statement's callee: `region` if that is given, and otherwise the function called
 * `name`. */
static dotrt_error *link_callee(struct resolver *resolver, const struct statement *call,
                                const struct function *region, const char *name, int depth,
                                struct routine **callee) {
    const struct module *module = resolver->module;
    const struct function *function = region;
    int known = -1, index = 0;

    TRY(statement_locate(module, call, verify_depth(depth + 1)));
    if (!region) {
        TRY(statement_locate(module, call, find_function(module, name, &index)));
        function = module->functions.items[index];
        known = resolver->routines.count > 0 ? table_find(&resolver->names, name) : -1;
    }

    *callee = known >= 0 ? resolver->routines.items[known] : add_routine(resolver, function);
    if (known < 0)
        TRY(resolve_function(resolver, *callee, depth + 1));
    return statement_locate(module, call, verify_call(call, *callee, depth));
}

/* In dotrt's shorthand, `to_apply` may name an operation in place of a computation. */
static bool recognise_name(struct link *link) {
    bool scatters = link->statement->op == OP_SCATTER;
    const char *const *choices =
        attribute_table[scatters ? ATTRIBUTE_COMBINER : ATTRIBUTE_REDUCER].choices;

    for (int i = 0; choices[i]; i++) {
        if (strcmp(choices[i], link->statement->callee) == 0) {
            link->combiner = scatters ? i : COMBINER_ASSIGN;
            link->reducer = scatters ? REDUCER_ADD : (enum reducer)i;
            return true;
        }
    }
    return false;
}

/* Returns true if `to_apply` is absent or a single known operation, and false if it is a general
 * computation. */
static bool has_plain_reducer(const struct module *module, struct link *link) {
    const struct statement *statement = link->statement;
    const struct function *function = statement->region;
    link->reducer = statement->attributes.reducer;
    link->combiner = statement->attributes.combiner;

    if (!function && !statement->callee)
        return true;
    if (statement->op == OP_SORT)
        return false;

    if (statement->callee) {
        int index = table_find(&module->function_names, statement->callee);
        if (index < 0)
            return recognise_name(link);
        function = module->functions.items[index];
    }

    bool is_variadic = !op_is_collective(statement->op) && statement_array_count(statement) > 1;
    return !is_variadic && statement->captured_count == 0 && recognise_reducer(function, link);
}

static dotrt_error *link_branches(struct resolver *resolver, struct link *link, int depth) {
    const struct statement *statement = link->statement;
    int count = statement->branches.count;
    bool has_regions = count > 0 && statement->branches.items[0].region;
    int expected = 1 + (has_regions ? statement->captured_count : count);

    if (count == 0 || statement->operands.count != expected)
        return statement_locate(
            resolver->module, statement,
            count == 0 ? INVALID("it has no branches")
                       : INVALID("it takes an index%s, but has %d operands",
                                 has_regions ? "" : " and an operand for each branch",
                                 statement->operands.count - statement->captured_count));

    link->branches = NEW_ARRAY(resolver->arena, struct routine *, count);
    FOR_EACH_INDEXED(i, const struct branch_body *, branch, statement->branches) {
        TRY(link_callee(resolver, statement, branch->region, branch->name, depth,
                        &link->branches[i]));
    }
    return NULL;
}

static dotrt_error *link_callees(struct resolver *resolver, struct link *link, int depth) {
    const struct statement *statement = link->statement;
    bool computes = statement_applies(statement) && !has_plain_reducer(resolver->module, link);

    if (computes && (op_is_collective(statement->op) || statement->op == OP_CUMULATIVE))
        return statement_locate(
            resolver->module, statement,
            UNSUPPORTED("a %s's reducer must be a computation of one "
                        "add, multiply, maximum, minimum, and, or, or xor",
                        op_is_collective(statement->op) ? "collective" : "cumulative"));

    if (statement->kind == STATEMENT_CONDITIONAL)
        return link_branches(resolver, link, depth);
    if (statement->kind == STATEMENT_LOOP)
        TRY(link_callee(resolver, statement, statement->condition_region, statement->condition,
                        depth, &link->condition));

    if (statement->kind == STATEMENT_CALL || statement->kind == STATEMENT_LOOP || computes)
        return link_callee(resolver, statement, statement->region, statement->callee, depth,
                           &link->callee);
    return NULL;
}

static int64_t count_elements(const struct value_type *type) {
    int64_t count = type->elements.count;
    for (int i = 0; i < type->elements.count; i++)
        count += count_elements(type->elements.items[i]);
    return count;
}

/* `callee` may be NULL. */
static void count_callee(struct routine *routine, const struct routine *callee) {
    if (callee) {
        routine->size += callee->size;
        routine->depth = (int)max64(routine->depth, callee->depth + 1);
    }
}

static dotrt_error *count_inlined_size(struct routine *routine, const struct link *link) {
    const struct statement *statement = link->statement;
    int64_t items = statement->operands.count * (1 + (int64_t)statement->attributes.groups.count);
    if (statement->type)
        items += count_elements(statement->type);

    routine->size += 1 + items / ITEMS_PER_INSTRUCTION;

    count_callee(routine, link->callee);
    count_callee(routine, link->condition);
    for (int i = 0; i < statement->branches.count; i++)
        count_callee(routine, link->branches[i]);

    if (routine->size > MAX_INLINED_SIZE)
        return UNSUPPORTED("with its calls inlined, '%s' passes the limit of %d instructions",
                           routine->function->name, MAX_INLINED_SIZE);
    return NULL;
}

static dotrt_error *resolve_function(struct resolver *resolver, struct routine *routine,
                                     int depth) {
    const struct module *module = resolver->module;

    TRY(failure_error(&routine->function->failure));
    TRY(link_names(resolver, routine));
    TRY(number_parameters(resolver, routine));
    TRY(order_links(resolver, routine));

    for (int i = 0; i < routine->function->statements.count; i++) {
        struct link *link = &routine->links[i];

        TRY(link_callees(resolver, link, depth));
        TRY(statement_locate(module, link->statement, count_inlined_size(routine, link)));
    }

    routine->finished = true;
    return NULL;
}

dotrt_error *resolve(struct arena *arena, const struct module *module, const struct function *entry,
                     struct routine **routine) {
    struct resolver resolver = {arena, module};

    *routine = add_routine(&resolver, entry);
    return resolve_function(&resolver, *routine, 0);
}
