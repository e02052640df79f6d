/* Compiles an expression to a tape. An entry's operands are first the numbers of earlier entries,
 * and become blocks once the last use of each is known. */
#include "runtime/cpu/pointwise/tape.h"

#include "base/numbers.h"

enum {
    /* Shorter rows do not pay for combining the lanes of a vector. */
    SHORTEST_FLOAT_ROW = 8,
    SHORTEST_ROW = 32,
    FEW_ROWS = 8,

    /* Each multiplication adds a rounding, and four are well within a math function's error. */
    HIGHEST_MULTIPLIED_POWER = 4,

    /* One node may need its three operands spread, and two steps to its result. */
    TEMPORARY_BLOCKS = 5,
    NO_VALUE = -1,
};

static bool runs_along_row(const struct thunk *step) {
    const struct nest *nest = &step->nest;
    int minor = access_minor_axis(nest, &nest->accesses.items[expression_lead_access(nest)]);
    bool contiguous = minor >= 0 && nest->roles[minor] == ROLE_ROW;
    int shortest = SHORTEST_FLOAT_ROW;

    FOR_EACH(const struct node *, node, step->expression.nodes) {
        if (node->kind == NODE_REDUCE && !reduces_in_vectors(node))
            shortest = SHORTEST_ROW;
    }
    return nest_size(nest, ROLE_ROW) >= shortest &&
           (contiguous || nest_size(nest, ROLE_OUTER) < FEW_ROWS);
}

struct tape tape_begin(const struct thunk *step) {
    size_t widest = sizeof(float);
    FOR_EACH(const struct node *, node, step->expression.nodes) {
        widest = (size_t)max64((int64_t)widest, (int64_t)holder_bytes(holder_of(node->type)));
    }

    struct tape tape = {LAYOUT_ACROSS, (int)(BLOCK_BYTES / widest)};
    if (runs_along_row(step))
        tape.layout =
            nest_size(&step->nest, ROLE_ROW) <= tape.width ? LAYOUT_WHOLE_ROWS : LAYOUT_LONG_ROW;
    else if (step->expression.passes > 0)
        tape.width = BLOCK_SIZE; /* a sum is wider than its terms, and threads need pieces */
    return tape;
}

int tape_most_blocks(const struct thunk *step) {
    return step->expression.nodes.count + TEMPORARY_BLOCKS;
}

/* ---- Writing the entries --------------------------------------------------------------------- */

struct writer {
    struct arena *arena;
    struct tape *tape;
    const struct expression *expression;
    int values[MAX_NODES];  /* the entry that computes each node */
    enum section_kind kind; /* of the section that is being written */
};

static int append(struct writer *writer, struct tape_entry entry) {
    APPEND(writer->arena, &writer->tape->entries, entry);
    return writer->tape->entries.count - 1;
}

static int append_convert(struct writer *writer, int value, dotrt_type from, dotrt_type to) {
    return append(writer,
                  (struct tape_entry){TAPE_APPLY, {NODE_APPLY, OP_CONVERT, to, {value}, 1}, from});
}

static int operand_value(struct writer *writer, int index) {
    const struct node *node = &writer->expression->nodes.items[index];
    if (writer->kind == SECTION_PER_ROW || !node->per_row || node->kind == NODE_CONSTANT ||
        writer->tape->layout == LAYOUT_ACROSS)
        return writer->values[index];

    return append(
        writer, (struct tape_entry){
                    TAPE_SPREAD,
                    {.type = node->type, .operands = {writer->values[index]}, .operand_count = 1}});
}

/* Returns the exponent if the node is a small, whole power of a real number, and otherwise 0. */
static int multiplied_power(const struct node *nodes, const struct node *node) {
    if (!node_applies(node, OP_POWER) || type_kind(node->type) != KIND_FLOAT)
        return 0;

    double exponent = node_coefficient(&nodes[node->operands[1]]).real;
    return exponent >= 2 && exponent <= HIGHEST_MULTIPLIED_POWER && exponent == (int)exponent
               ? (int)exponent
               : 0;
}

static bool keeps_lanes(const struct writer *writer, const struct node *node) {
    return writer->tape->layout == LAYOUT_LONG_ROW && !reduces_in_vectors(node);
}

static void write_node(struct writer *writer, int index) {
    static const enum tape_action actions[] = {
        [NODE_LOAD] = TAPE_LOAD,     [NODE_CONSTANT] = TAPE_FILL, [NODE_APPLY] = TAPE_APPLY,
        [NODE_REDUCE] = TAPE_REDUCE, [NODE_STORE] = TAPE_STORE,
    };
    const struct node *nodes = writer->expression->nodes.items, *node = &nodes[index];
    struct tape_entry entry = {actions[node->kind], *node,
                               nodes[node->operands[node->op == OP_SELECT]].type};

    if (node->kind == NODE_CONSTANT)
        entry.constant = hold(node->type, element_load(node->type, node->literal, 0));
    for (int i = 0; i < node->operand_count; i++)
        entry.node.operands[i] = operand_value(writer, node->operands[i]);

    if (node->kind == NODE_REDUCE) {
        entry.action = keeps_lanes(writer, node) ? TAPE_REDUCE_LANES : TAPE_REDUCE;
        entry.node.operands[entry.node.operand_count++] = writer->values[index];
        append(writer, entry);
        return;
    }

    int power = multiplied_power(nodes, node);
    if (power > 0) {
        entry.node.op = OP_MULTIPLY;
        entry.node.operands[1] = entry.node.operands[0];
    }
    for (; power > 2; power--)
        entry.node.operands[0] = append(writer, entry);

    int value = append(writer, entry);
    bool rounds = node->kind == NODE_APPLY && node->rounds;
    writer->values[index] = rounds ? append_convert(writer, value, node->type, node->type) : value;
}

static void begin_section(struct writer *writer, enum section_kind kind) {
    int first = writer->tape->entries.count;

    writer->kind = kind;
    APPEND(writer->arena, &writer->tape->sections, (struct tape_section){kind, first});
}

static void end_section(struct writer *writer) {
    struct tape *tape = writer->tape;
    tape->sections.items[tape->sections.count - 1].end = tape->entries.count;
}

static int append_identity(struct writer *writer, const struct node *node, enum tape_action fill) {
    struct tape_entry entry = {fill, {NODE_CONSTANT, .type = partials_type(node)}};

    entry.constant = hold(entry.node.type, reduction_identity(node->op, node->type));
    return append(writer, entry);
}

/* Returns the value of a reduction whose pass has left these partial results. */
static int end_reduction(struct writer *writer, const struct node *node, int partials) {
    if (partials_type(node) != node->type)
        return append_convert(writer, partials, DOTRT_F64, DOTRT_F32);
    if (!keeps_lanes(writer, node))
        return partials;

    int total = append_identity(writer, node, TAPE_FILL);
    append(writer, (struct tape_entry){TAPE_JOIN_LANES,
                                       {NODE_REDUCE, node->op, node->type, {partials, total}, 2}});
    return total;
}

/* Writes what has a value for each row between two passes: the ends of the reductions before, all
 * that follows from those, and the starts of the next pass's reductions. */
static void write_between_passes(struct writer *writer, int passes) {
    begin_section(writer, SECTION_PER_ROW);

    FOR_EACH_INDEXED(index, const struct node *, node, writer->expression->nodes) {
        bool is_due =
            node->kind == NODE_STORE ? passes == writer->expression->passes : passes == node->ready;

        if (node->kind != NODE_REDUCE) {
            if (node->per_row && is_due && node->kind != NODE_CONSTANT)
                write_node(writer, index);
        } else if (node->ready == passes + 1) {
            writer->values[index] = append_identity(
                writer, node, keeps_lanes(writer, node) ? TAPE_FILL_LANES : TAPE_FILL);
        } else if (is_due) {
            writer->values[index] = end_reduction(writer, node, writer->values[index]);
        }
    }
    end_section(writer);
}

static void write_shared(struct writer *writer, const struct nest *nest) {
    int axis = nest_find(nest, ROLE_OUTER);
    begin_section(writer, SECTION_SHARED);

    FOR_EACH_INDEXED(index, const struct node *, node, writer->expression->nodes) {
        bool is_shared = node->kind == NODE_APPLY ||
                         (node->kind == NODE_LOAD &&
                          nest->accesses.items[node->access].strides[axis].value == 0);

        for (int i = 0; i < node->operand_count; i++)
            is_shared &= writer->values[node->operands[i]] != NO_VALUE;
        if (is_shared && !node->per_row)
            write_node(writer, index);
    }
    end_section(writer);
}

static void write_pass(struct writer *writer, int pass) {
    bool runs[MAX_NODES], keeps = writer->tape->layout == LAYOUT_WHOLE_ROWS;
    expression_mark_pass(writer->expression, pass, runs);
    begin_section(writer, SECTION_PASS);

    FOR_EACH_INDEXED(index, const struct node *, node, writer->expression->nodes) {
        bool is_kept = keeps && node->kind != NODE_REDUCE && writer->values[index] != NO_VALUE;
        if (runs[index] && !is_kept)
            write_node(writer, index);
    }
    end_section(writer);
}

/* ---- Assigning blocks ------------------------------------------------------------------------ */

/* Returns, for each entry, the last entry that needs its value. A loop needs a value from before it
 * until its end, and the next batch needs the constants and the shared values. */
static int *find_last_uses(struct arena *arena, const struct tape *tape) {
    int *last_uses = NEW_ARRAY(arena, int, tape->entries.count);
    int lasting = tape->constant_count;

    FOR_EACH(const struct tape_section *, section, tape->sections) {
        bool loops = section->kind == SECTION_PASS && tape->layout != LAYOUT_WHOLE_ROWS;

        for (int i = section->first; i < section->end; i++) {
            const struct node *node = &tape->entries.items[i].node;

            for (int j = 0; j < node->operand_count; j++) {
                int value = node->operands[j];
                last_uses[value] = value < lasting                   ? tape->entries.count
                                   : loops && value < section->first ? section->end
                                                                     : i;
            }
        }
        lasting = section->kind == SECTION_SHARED ? section->end : lasting;
    }
    return last_uses;
}

static void assign_blocks(struct arena *arena, struct tape *tape) {
    const int *last_uses = find_last_uses(arena, tape);
    int free_from[MAX_NODES + TEMPORARY_BLOCKS] = {0};

    FOR_EACH_INDEXED(index, struct tape_entry *, entry, tape->entries) {
        struct node *node = &entry->node;
        for (int j = 0; j < COUNT_OF(node->operands); j++)
            node->operands[j] =
                j < node->operand_count ? tape->entries.items[node->operands[j]].result : 0;

        while (free_from[entry->result] > index)
            entry->result++;
        free_from[entry->result] = last_uses[index] + 1;
    }
}

const struct tape *tape_compile(struct arena *arena, const struct thunk *step) {
    struct writer writer = {arena, NEW(arena, struct tape), &step->expression};
    *writer.tape = tape_begin(step);

    FOR_EACH_INDEXED(index, const struct node *, node, step->expression.nodes) {
        writer.values[index] = NO_VALUE;
        if (node->kind == NODE_CONSTANT)
            write_node(&writer, index);
    }
    writer.tape->constant_count = writer.tape->entries.count;

    if (writer.tape->layout == LAYOUT_WHOLE_ROWS && nest_find(&step->nest, ROLE_OUTER) >= 0)
        write_shared(&writer, &step->nest);
    write_between_passes(&writer, 0);
    for (int pass = 0; pass < step->expression.passes; pass++) {
        write_pass(&writer, pass);
        write_between_passes(&writer, pass + 1);
    }

    assign_blocks(arena, writer.tape);
    return writer.tape;
}
