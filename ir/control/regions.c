/* Finds the region of each instruction. A forward pass finds the loops that an instruction depends
 * on, and a backward pass sinks the instruction into the innermost branch that holds all its uses.
 */
#include "ir/control/regions.h"

#include <stdlib.h>

#include "base/numbers.h"

enum {
    MAX_LOOP_DEPTH = 64,   /* the bits of a mask */
    MAX_BRANCH_DEPTH = 16, /* a conditional that would lie deeper computes all its branches */
    NO_LOOP = 0,           /* a loop has operands, so it is never instruction 0 */
};

/* ---- Forward: the loops that each instruction depends on ------------------------------------- */

struct nesting {
    struct regions *regions;
    int open[MAX_LOOP_DEPTH], depth; /* the loops that have begun and not ended, outermost first */
    uint64_t *masks;                 /* by leader: a bit for each open loop that it depends on */
    int *innermost;                  /* by leader: the last of those loops, or NO_LOOP */
};

static dotrt_error *claim_carries(struct regions *regions, int value) {
    const struct instruction *loop = program_at(regions->program, value);
    int count = loop_carry_count(loop);

    for (int i = 0; i < count; i++) {
        const struct instruction *carry = program_at(regions->program, loop_carry(loop, i));
        struct placed_value *placed = &regions->values[loop_carry(loop, i)];

        if (carry->op != OP_LOOP_CARRY)
            return INVALID("operand %d, '%s', must be a loop-carry", 1 + i, carry->name);
        if (placed->loop != NO_LOOP)
            return INVALID("'%s' is carried twice", carry->name);
        placed->loop = value;
        placed->next = loop->operands[1 + count + i];
    }
    return NULL;
}

static bool joins_conditional(const struct regions *regions, int value) {
    const struct instruction *own = program_at(regions->program, value);
    const struct instruction *previous = program_at(regions->program, value - 1);
    bool joins = previous->op == OP_CASE && previous->operand_count == own->operand_count &&
                 previous->operands[0] == own->operands[0];

    for (int i = 1; joins && i < own->operand_count; i++)
        joins = own->operands[i] < regions->values[value - 1].leader;
    return joins;
}

static int find_leader(const struct regions *regions, int value) {
    const struct instruction *instruction = program_at(regions->program, value);

    if (instruction->op == OP_LOOP_RESULT || instruction->op == OP_CUSTOM_RESULT)
        return instruction->operands[0];
    return instruction->op == OP_CASE && joins_conditional(regions, value)
               ? regions->values[value - 1].leader
               : value;
}

/* A custom call may count its calls. A widening convert is free as the prologue of a product, and
 * outside the loop would put the dequantised weights in memory. */
static bool stays_where_written(const dotrt_program *program, const struct instruction *own) {
    return own->op == OP_CUSTOM_CALL ||
           (own->op == OP_CONVERT && own->shape.rank > 1 &&
            type_bits(own->shape.type) > type_bits(program_shape(program, own->operands[0])->type));
}

static dotrt_error *enter_loop(struct nesting *nesting, int carry, uint64_t *mask) {
    int loop = nesting->regions->values[carry].loop, level = 0;
    if (loop == NO_LOOP)
        return INVALID("no loop carries it");

    while (level < nesting->depth && nesting->open[level] != loop)
        level++;
    if (level == MAX_LOOP_DEPTH)
        return UNSUPPORTED("loops nest deeper than the limit of %d", MAX_LOOP_DEPTH);
    if (level == nesting->depth)
        nesting->open[nesting->depth++] = loop;

    if (level < nesting->depth - 1)
        return INVALID("it belongs to an outer loop, so it must come before this loop's carries");
    if (*mask >> level)
        return INVALID("its initial value depends on its own loop");
    *mask |= UINT64_C(1) << level;
    return NULL;
}

static dotrt_error *leave_loop(struct nesting *nesting, int loop, uint64_t *mask) {
    if (nesting->open[--nesting->depth] != loop)
        return INVALID("a loop that began inside this loop has not ended");

    *mask &= ~(UINT64_C(1) << nesting->depth);
    return NULL;
}

static dotrt_error *verify_use(const struct nesting *nesting, int value, int user) {
    const dotrt_program *program = nesting->regions->program;
    int loop = nesting->innermost[nesting->regions->values[value].leader];

    if (loop != NO_LOOP && loop < user)
        return INVALID("'%s' exists only inside the loop '%s'; carry it, and take its loop-result",
                       program_at(program, value)->name, program_at(program, loop)->name);
    return NULL;
}

static dotrt_error *nest_instruction(struct nesting *nesting, int value) {
    struct placed_value *values = nesting->regions->values;
    const struct instruction *own = program_at(nesting->regions->program, value);
    int leader = values[value].leader = find_leader(nesting->regions, value);
    uint64_t *mask = &nesting->masks[leader];

    if (own->op == OP_LOOP_RESULT)
        return values[own->operands[1]].loop == leader && leader != NO_LOOP
                   ? verify_use(nesting, leader, value)
                   : INVALID("it takes a loop, and one of that loop's carries");

    for (int i = 0; i < own->operand_count; i++) {
        TRY(verify_use(nesting, own->operands[i], value));
        *mask |= nesting->masks[values[own->operands[i]].leader];
    }

    if (own->op == OP_LOOP_CARRY)
        TRY(enter_loop(nesting, value, mask));
    if (own->op == OP_LOOP)
        TRY(leave_loop(nesting, value, mask));
    if (nesting->depth > 0 && stays_where_written(nesting->regions->program, own))
        *mask = UINT64_MAX >> (MAX_LOOP_DEPTH - nesting->depth);

    nesting->innermost[leader] =
        *mask ? nesting->open[MAX_LOOP_DEPTH - 1 - __builtin_clzll(*mask)] : NO_LOOP;
    return NULL;
}

static dotrt_error *find_nesting(struct nesting *nesting) {
    const dotrt_program *program = nesting->regions->program;
    int count = program->instructions.count;

    for (int value = 0; value < count; value++) {
        if (program_at(program, value)->op == OP_LOOP)
            TRY(program_blame(program, program_at(program, value)->name,
                              claim_carries(nesting->regions, value)));
    }
    for (int value = 0; value < count; value++)
        TRY(program_blame(program, program_at(program, value)->name,
                          nest_instruction(nesting, value)));

    FOR_EACH_INDEXED(i, const struct port *, result, program->ports[DOTRT_RESULTS]) {
        TRY_IN(verify_use(nesting, result->value, count), "result %d", i);
    }
    return NULL;
}

/* ---- Backward: the region that holds all the uses of each instruction ------------------------ */

static int add_region(struct regions *regions, int parent, bool is_loop) {
    int region = regions->nodes.count;
    struct region_node node = {parent, region_at(regions, parent)->depth + 1,
                               is_loop ? region : region_at(regions, parent)->loop,
                               .is_elementwise = true};

    APPEND(regions->arena, &regions->nodes, node);
    return region;
}

static int common_ancestor(const struct regions *regions, int a, int b) {
    while (a != b) {
        if (region_at(regions, a)->depth > region_at(regions, b)->depth)
            a = region_at(regions, a)->parent;
        else
            b = region_at(regions, b)->parent;
    }
    return a;
}

static void use_in(struct regions *regions, int value, int region) {
    int *known = &regions->values[regions->values[value].leader].region;

    *known = *known == DEAD_REGION ? region : common_ancestor(regions, *known, region);
    regions->values[value].uses++;
}

struct values conditional_results(const struct regions *regions, int first) {
    struct values results = {0};

    for (int value = first;
         value < regions->program->instructions.count && regions->values[value].leader == first;
         value++) {
        if (regions->values[value].uses > 0)
            APPEND(regions->arena, &results.list, value);
    }
    return results;
}

static void open_branches(struct regions *regions, int first) {
    struct placed_value *placed = &regions->values[first];
    int count = program_at(regions->program, first)->operand_count;
    struct values results = conditional_results(regions, first);

    if (region_at(regions, placed->region)->depth < MAX_BRANCH_DEPTH)
        placed->opened = regions->nodes.count;
    use_in(regions, program_at(regions->program, first)->operands[0], placed->region);

    for (int i = 1; i < count; i++) {
        int branch = placed->opened ? add_region(regions, placed->region, false) : placed->region;
        FOR_EACH_VALUE(int, result, results.list) {
            use_in(regions, program_at(regions->program, result)->operands[i], branch);
        }
    }
}

static void open_loop(struct regions *regions, int value) {
    const struct instruction *loop = program_at(regions->program, value);
    int region = add_region(regions, regions->values[value].region, true);
    regions->values[value].opened = region;

    for (int i = 0; i < loop->operand_count; i++)
        use_in(regions, loop->operands[i], region);
    for (int i = 0; i < loop_carry_count(loop); i++)
        regions->values[loop_carry(loop, i)].uses--;
}

/* An instruction leaves every loop that it does not depend on. A collective enters no branch, since
 * the other ranks may take another. */
static void place_leader(struct regions *regions, int value, int innermost) {
    const struct instruction *own = program_at(regions->program, value);
    int loop = innermost == NO_LOOP ? TOP_REGION : regions->values[innermost].opened;
    int *region = &regions->values[value].region;

    if (op_communicates(own->op))
        *region = loop;
    while (region_at(regions, *region)->loop != loop)
        *region = region_at(regions, region_at(regions, *region)->loop)->parent;

    if (own->op == OP_LOOP)
        open_loop(regions, value);
    else if (own->op == OP_CASE)
        open_branches(regions, value);
    else if (own->op == OP_LOOP_CARRY)
        use_in(regions, own->operands[0], region_at(regions, loop)->parent);
    else
        for (int i = 0; i < own->operand_count; i++)
            use_in(regions, own->operands[i], *region);
}

static void place_all(struct regions *regions, const int *innermost) {
    const dotrt_program *program = regions->program;
    struct placed_value *values = regions->values;

    APPEND(regions->arena, &regions->nodes, (struct region_node){0});
    add_region(regions, TOP_REGION, false);
    for (int value = 0; value < program->instructions.count; value++)
        values[value].region =
            program_at(program, value)->op == OP_PARAMETER ? TOP_REGION : DEAD_REGION;
    FOR_EACH(const struct port *, result, program->ports[DOTRT_RESULTS]) {
        use_in(regions, result->value, TOP_REGION);
    }

    for (int value = program->instructions.count - 1; value >= 0; value--) {
        if (values[value].region != DEAD_REGION)
            place_leader(regions, value, innermost[value]);
    }

    /* A custom call writes all of its results, whether they are used or not. */
    for (int value = 0; value < program->instructions.count; value++) {
        const struct instruction *own = program_at(program, value);
        if (values[value].uses > 0 || own->op == OP_CUSTOM_RESULT)
            values[value].region = values[values[value].leader].region;
        if (values[value].uses > 0 && own->op == OP_LOOP_RESULT)
            values[own->operands[1]].has_result = true;
    }
}

static void measure_instruction(struct regions *regions, int value) {
    const struct instruction *own = program_at(regions->program, value);
    enum op op = own->op;
    if (op_is_view(op) || op == OP_CONSTANT || op == OP_IOTA || op == OP_LOOP_CARRY)
        return;

    /* An update writes only its window. */
    const dotrt_shape *written = op == OP_DYNAMIC_UPDATE_SLICE || op == OP_SCATTER
                                     ? program_shape(regions->program, own->operands[1])
                                     : &own->shape;
    double bytes = op == OP_DYNAMIC_SLICE ? 0 : (double)dotrt_shape_bytes(written);
    for (int i = 0; op_is_dot(op) && i < own->operand_count; i++)
        bytes += (double)dotrt_shape_bytes(program_shape(regions->program, own->operands[i]));

    for (int region = regions->values[value].region; region > TOP_REGION;) {
        struct region_node *node = &regions->nodes.items[region];

        node->size++;
        node->bytes += bytes;
        node->has_loop |= op == OP_LOOP;
        node->has_custom_call |= op == OP_CUSTOM_CALL;
        node->communicates |= op_communicates(op);
        node->is_elementwise &= op_is_elementwise(op);
        region = node->parent;
    }
}

dotrt_error *find_regions(struct arena *arena, const dotrt_program *program,
                          struct regions *regions) {
    int count = program->instructions.count;
    *regions =
        (struct regions){arena, program, .values = NEW_ARRAY(arena, struct placed_value, count)};

    struct nesting nesting = {regions, .masks = NEW_ARRAY(arena, uint64_t, count),
                              .innermost = NEW_ARRAY(arena, int, count)};
    TRY(find_nesting(&nesting));

    place_all(regions, nesting.innermost);
    for (int value = 0; value < count; value++)
        measure_instruction(regions, value);
    return NULL;
}

dotrt_error *verify_regions(const dotrt_program *program) {
    if (!program_has_control_flow(program))
        return NULL;

    GUARD_WITH_SCRATCH(scratch);
    return find_regions(&scratch, program, &(struct regions){0});
}

/* ---- What a region needs --------------------------------------------------------------------- */

static bool is_within(const struct regions *regions, int inner, int outer) {
    while (region_at(regions, inner)->depth > region_at(regions, outer)->depth)
        inner = region_at(regions, inner)->parent;
    return inner == outer;
}

/* Each instruction of a group needs the leader, and the leader needs the results that follow it. */
static void push_inputs(const struct regions *regions, int value, struct values *stack) {
    const dotrt_program *program = regions->program;
    const struct instruction *own = program_at(program, value);

    APPEND(regions->arena, &stack->list, regions->values[value].leader);
    for (int i = 0; own->op != OP_LOOP_RESULT && i < own->operand_count; i++)
        APPEND(regions->arena, &stack->list, own->operands[i]);

    for (int later = value + 1; own->op != OP_LOOP && later < program->instructions.count &&
                                regions->values[later].leader == value;
         later++) {
        if (regions->values[later].region != DEAD_REGION)
            APPEND(regions->arena, &stack->list, later);
    }
}

static int compare_values(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

struct needs region_needs(struct regions *regions, int region, struct values roots,
                          struct need_options options) {
    struct needs needs = {0};
    struct values stack = roots;
    RELOCATE(regions->arena, &stack.list, 0);
    regions->stamp++;

    while (stack.list.count > 0) {
        int value = stack.list.items[--stack.list.count];
        const struct instruction *own = program_at(regions->program, value);
        struct placed_value *placed = &regions->values[value];
        bool is_member = placed->region == region;
        if (placed->stamp == regions->stamp)
            continue;

        placed->stamp = regions->stamp;
        if (!is_within(regions, placed->region, region)) {
            APPEND(regions->arena, &needs.captured.list, value);
            continue;
        }

        if (is_member)
            APPEND(regions->arena, &needs.members.list, value);
        if (is_member && options.is_given && options.is_given[value])
            continue;

        /* The operands of a case that leads its conditional, but is itself unused, are dead. */
        if (own->op == OP_CASE && placed->uses == 0) {
            struct values results = conditional_results(regions, value);
            FOR_EACH_VALUE(int, result, results.list) {
                APPEND(regions->arena, &stack.list, result);
            }
        } else if (!is_member || own->op != OP_LOOP_CARRY) {
            push_inputs(regions, value, &stack);
        } else if (options.spans_iterations) {
            APPEND(regions->arena, &stack.list, placed->next);
        }
    }

    if (needs.members.list.count > 1)
        qsort(needs.members.list.items, (size_t)needs.members.list.count, sizeof(int),
              compare_values);
    return needs;
}
