/* Prints flat loops and cases as HLO's `while` and `conditional`. A computation takes one tuple,
 * which holds the carries and then the values from outside, and gives each element the name that it
 * has outside. */
#include "ir/formats/hlo/printer.h"

struct control_writer {
    struct hlo_writer *writer;
    struct arena *arena;
    struct regions regions;
    struct text *computations;
};

static void write_members(struct control_writer *control, struct values members);

static const char *claim(const struct control_writer *control, int value, const char *role) {
    return hlo_claim_name(control->writer, arena_printf(control->arena, "%s.%s",
                                                        control->writer->names[value], role));
}

static void write_array_type(const struct control_writer *control, int value) {
    dotrt_shape shape = shape_row_major(program_shape(control->writer->program, value));
    dynamic_shape_write(control->writer->text, &shape, NULL);
}

/* Writes "%name = (types) ", where the types are those of the values. */
static void begin_tuple(const struct control_writer *control, const char *prefix, const char *name,
                        struct values values) {
    struct text *text = control->writer->text;
    text_printf(text, "  %s%%%s = (", prefix, name);

    FOR_EACH_INDEXED(i, const int *, value, values.list) {
        text_add(text, i > 0 ? ", " : "");
        write_array_type(control, *value);
    }
    text_add(text, ") ");
}

static void write_tuple(const struct control_writer *control, const char *prefix, const char *name,
                        struct values values) {
    struct text *text = control->writer->text;
    begin_tuple(control, prefix, name, values);
    text_add(text, "tuple(");

    FOR_EACH_INDEXED(i, const int *, value, values.list) {
        text_printf(text, "%s%%%s", i > 0 ? ", " : "", control->writer->names[*value]);
    }
    text_add(text, ")\n");
}

static void write_element(const struct control_writer *control, int value, const char *tuple,
                          int index) {
    struct hlo_writer *writer = control->writer;

    text_printf(writer->text, "  %s%%%s = ", value == writer->root ? "ROOT " : "",
                writer->names[value]);
    write_array_type(control, value);
    text_printf(writer->text, " get-tuple-element(%%%s), index=%d\n", tuple, index);
}

static struct values joined(struct arena *arena, struct values first, struct values second) {
    RELOCATE(arena, &first.list, second.list.count);
    FOR_EACH_VALUE(int, value, second.list) {
        APPEND(arena, &first.list, value);
    }
    return first;
}

struct computation {
    int owner;
    const char *role;
    struct values inputs, members, results;
    bool gives_array; /* and not a tuple */
};

/* Returns the computation's name. It is printed after the computations that it calls. */
static const char *write_computation(struct control_writer *control, struct computation own) {
    struct hlo_writer *writer = control->writer;
    struct text text = {control->arena}, *outer = writer->text;
    const char *name = claim(control, own.owner, own.role);
    const char *state = claim(control, own.owner, "state"),
               *root = claim(control, own.owner, "root");
    int outer_root = writer->root;

    writer->text = &text;
    writer->root = -1;
    begin_tuple(control, "", state, own.inputs);
    text_add(&text, "parameter(0)\n");
    FOR_EACH_INDEXED(i, const int *, input, own.inputs.list) {
        write_element(control, *input, state, i);
    }

    write_members(control, own.members);
    if (own.gives_array)
        text_printf(&text, "  ROOT %%%s = pred[] copy(%%%s)\n", root,
                    writer->names[own.results.list.items[0]]);
    else
        write_tuple(control, "ROOT ", root, own.results);

    writer->text = outer;
    writer->root = outer_root;
    text_printf(control->computations, "%%%s {\n%s}\n\n", name, text_string(&text));
    return name;
}

static void write_loop(struct control_writer *control, int value) {
    struct arena *arena = control->arena;
    const struct instruction *loop = program_at(control->writer->program, value);
    struct values condition = {0}, carries = {0}, nexts = {0}, initials = {0};
    int region = control->regions.values[value].opened;

    APPEND(arena, &condition.list, loop->operands[0]);
    for (int i = 0; i < loop_carry_count(loop); i++) {
        int carry = loop_carry(loop, i);
        APPEND(arena, &carries.list, carry);
        APPEND(arena, &nexts.list, control->regions.values[carry].next);
        APPEND(arena, &initials.list, program_at(control->writer->program, carry)->operands[0]);
    }

    const struct need_options once = {0};
    struct values captured =
        region_needs(&control->regions, region, joined(arena, condition, nexts), once).captured;
    struct values state = joined(arena, carries, captured);
    struct values tested = region_needs(&control->regions, region, condition, once).members;
    struct values stepped = region_needs(&control->regions, region, nexts, once).members;

    const char *test = write_computation(
        control, (struct computation){value, "condition", state, tested, condition, true});
    const char *body =
        write_computation(control, (struct computation){value, "body", state, stepped,
                                                        joined(arena, nexts, captured)});
    const char *initial = claim(control, value, "initial");

    write_tuple(control, "", initial, joined(arena, initials, captured));
    begin_tuple(control, "", control->writer->names[value], state);
    text_printf(control->writer->text, "while(%%%s), condition=%%%s, body=%%%s\n", initial, test,
                body);
}

static void write_loop_result(const struct control_writer *control, int value) {
    const int *operands = program_at(control->writer->program, value)->operands;
    const struct instruction *loop = program_at(control->writer->program, operands[0]);
    int index = 0;

    while (loop_carry(loop, index) != operands[1])
        index++;
    write_element(control, value, control->writer->names[operands[0]], index);
}

static void write_conditional(struct control_writer *control, int first) {
    const dotrt_program *program = control->writer->program;
    struct values results = conditional_results(&control->regions, first);
    struct text operands = {control->arena}, branches = {control->arena};
    int opened = control->regions.values[first].opened;

    for (int branch = 0; branch < program_at(program, first)->operand_count - 1; branch++) {
        struct values roots = {0};
        FOR_EACH_VALUE(int, result, results.list) {
            APPEND(control->arena, &roots.list, program_at(program, result)->operands[1 + branch]);
        }

        /* The branches of a conditional that has no regions only pass on values. */
        struct needs needs =
            region_needs(&control->regions, opened ? opened + branch : EMPTY_REGION, roots,
                         (struct need_options){0});
        const char *operand = claim(control, first, "operand");

        write_tuple(control, "", operand, needs.captured);
        text_printf(&operands, ", %%%s", operand);
        text_printf(&branches, "%s%%%s", branch > 0 ? ", " : "",
                    write_computation(control, (struct computation){first, "branch", needs.captured,
                                                                    needs.members, roots}));
    }

    const char *name = claim(control, first, "conditional");
    begin_tuple(control, "", name, results);
    text_printf(control->writer->text, "conditional(%%%s%s), branch_computations={%s}\n",
                control->writer->names[program_at(program, first)->operands[0]],
                text_string(&operands), text_string(&branches));
    FOR_EACH_INDEXED(i, const int *, result, results.list) {
        write_element(control, *result, name, i);
    }
}

static void write_members(struct control_writer *control, struct values members) {
    FOR_EACH_VALUE(int, value, members.list) {
        enum op op = program_at(control->writer->program, value)->op;

        if (op == OP_LOOP)
            write_loop(control, value);
        else if (op == OP_LOOP_RESULT)
            write_loop_result(control, value);
        else if (op == OP_CASE && control->regions.values[value].leader == value)
            write_conditional(control, value);
        else if (!op_is_control(op))
            hlo_write_instruction(control->writer, value);
    }
}

const char *hlo_write_control_flow(struct hlo_writer *writer) {
    struct control_writer control = {writer, writer->text->arena, .computations = writer->text};
    struct text entry = {control.arena};
    struct values members = {0};

    /* The program was verified when it was finished, so the analysis cannot fail. */
    dotrt_error_free(find_regions(control.arena, writer->program, &control.regions));
    for (int value = 0; value < writer->program->instructions.count; value++) {
        if (control.regions.values[value].region == TOP_REGION)
            APPEND(control.arena, &members.list, value);
    }

    writer->text = &entry;
    write_members(&control, members);
    writer->text = control.computations;
    return text_string(&entry);
}
