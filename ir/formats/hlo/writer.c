/* Prints a program as HLO text that XLA can parse. */
#include "ir/formats/hlo/printer.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "ir/dynamic/declare.h"
#include "ir/formats/import/syntax.h"
#include "ir/formats/text/entries.h"
#include "ir/formats/text/literal.h"
#include "ir/rules/collective.h"

static bool is_legal_character(char c) {
    return is_letter(c) || is_digit(c) || c == '_' || c == '.' || c == '-';
}

/* XLA reserves the names of element types, and has more types than dotrt. */
static bool is_reserved(const char *name) {
    static const char *const others[] = {"s1", "s2", "u1", "u2", "token", "opaque", NULL};
    dotrt_type type;

    return span_is_any(span_of(name), others) || type_find(name, strlen(name), &type);
}

/* Returns the name itself if XLA can parse it, and otherwise a legal variant. XLA also refuses a
 * name that starts with two underscores. */
static const char *legal_name(struct arena *arena, const char *name) {
    char *legal = arena_printf(arena, "%s%s", name, is_reserved(name) ? "_" : "");
    for (char *c = legal; *c; c++) {
        if (!is_legal_character(*c))
            *c = '_';
    }

    if (!is_letter(legal[0]) && (legal[0] != '_' || legal[1] == '_'))
        return arena_printf(arena, "v%s", legal);
    return strcmp(legal, name) == 0 ? name : legal;
}

const char *hlo_claim_name(struct hlo_writer *writer, const char *stem) {
    return table_claim(writer->text->arena, &writer->taken, stem);
}

/* Legal names are claimed first, so that no legal name changes. */
static void name_instructions(struct hlo_writer *writer) {
    struct arena *arena = writer->text->arena;
    int count = writer->program->instructions.count;
    writer->names = NEW_ARRAY(arena, const char *, count);

    for (int i = 0; i < count; i++) {
        const char *name = program_at(writer->program, i)->name;
        if (legal_name(arena, name) == name)
            writer->names[i] = hlo_claim_name(writer, name);
    }
    for (int i = 0; i < count; i++) {
        const char *name = program_at(writer->program, i)->name;
        if (!writer->names[i])
            writer->names[i] = hlo_claim_name(writer, legal_name(arena, name));
    }
}

static void write_shape(struct text *text, const dotrt_shape *shape,
                        const struct dynamic_dims *dynamic) {
    bool is_dense = shape_is_dense(shape);
    dotrt_shape dense = is_dense ? *shape : shape_row_major(shape);
    dynamic_shape_write(text, &dense, dynamic);

    if (!is_dense) {
        text_add(text, " /*strides=");
        text_numbers(text, shape->strides, shape->rank, ",");
        text_add(text, "*/");
    }
}

static void write_port_shapes(struct hlo_writer *writer, dotrt_side side, bool as_tuple) {
    text_add(writer->text, as_tuple ? "(" : "");
    FOR_EACH_INDEXED(i, const struct port *, port, writer->program->ports[side]) {
        const struct instruction *source = program_at(writer->program, port->value);
        const struct dynamic_dims varying = {.inferred = source->varies};

        text_add(writer->text, i > 0 ? ", " : "");
        write_shape(writer->text, &port->declared.shape,
                    side == DOTRT_PARAMETERS ? source->dynamic : &varying);
    }
    text_add(writer->text, as_tuple ? ")" : "");
}

static void write_aliases(struct hlo_writer *writer) {
    bool any = false;

    for (int i = 0; i < writer->program->ports[DOTRT_RESULTS].count; i++) {
        int alias = writer->program->ports[DOTRT_RESULTS].items[i].declared.alias;
        if (alias < 0)
            continue;

        text_add(writer->text, any ? ", {" : ", input_output_alias={ {");
        if (writer->root < 0)
            text_printf(writer->text, "%d", i);
        text_printf(writer->text, "}: (%d, {}, may-alias)", alias);
        any = true;
    }
    text_add(writer->text, any ? " }" : "");
}

/* The % keeps XLA from taking a name for a keyword or a type. */
static void write_header(struct hlo_writer *writer) {
    struct text *text = writer->text;
    text_printf(text, "HloModule %%%s", legal_name(text->arena, writer->program->name));
    write_aliases(writer);

    text_add(text, ", entry_computation_layout={");
    write_port_shapes(writer, DOTRT_PARAMETERS, true);
    text_add(text, "->");
    write_port_shapes(writer, DOTRT_RESULTS, writer->root < 0);
    text_add(text, "}");

    struct grid grid = writer->program->grid;
    if (grid.replicas > 1)
        text_printf(text, ", replica_count=%d", grid.replicas);
    if (grid.partitions > 1)
        text_printf(text, ", num_partitions=%d", grid.partitions);
    text_add(text, "\n\n");
}

/* Returns the instruction's reducer as a scatter's combiner, or -1 if there is neither. */
static int combiner_of(const struct instruction *instruction) {
    if (op_takes(instruction->op, ATTRIBUTE_REDUCER))
        return COMBINER_FIRST_REDUCER + instruction->attributes.reducer;
    return instruction->op == OP_SCATTER ? instruction->attributes.combiner : -1;
}

static const char *reducer_name(struct arena *arena, const struct instruction *reduce) {
    return arena_printf(arena, "%s_%s",
                        attribute_table[ATTRIBUTE_COMBINER].choices[combiner_of(reduce)],
                        type_name(reduce->shape.type));
}

static void write_reducers(struct hlo_writer *writer) {
    struct text *text = writer->text;
    unsigned written[TYPE_END] = {0}; /* a bit for each combiner */

    FOR_EACH_VALUE(const struct instruction *, reduce, writer->program->instructions) {
        int combiner = combiner_of(reduce);
        if (combiner < 0 || written[reduce->shape.type] >> combiner & 1)
            continue;

        const char *name = reducer_name(text->arena, reduce);
        const char *type = type_name(reduce->shape.type);
        written[reduce->shape.type] |= 1u << combiner;

        text_printf(text, "%%%s {\n", name);
        text_printf(text, "  %%lhs = %s[] parameter(0)\n", type);
        if (combiner == COMBINER_ASSIGN) {
            text_printf(text, "  ROOT %%rhs = %s[] parameter(1)\n}\n\n", type);
            continue;
        }

        text_printf(text, "  %%rhs = %s[] parameter(1)\n", type);
        text_printf(text, "  ROOT %%result = %s[] %s(%%lhs, %%rhs)\n}\n\n", type,
                    op_name(combiner_op(combiner)));
    }
}

/* XLA has neither cumulative nor argsort, and cannot read a program with named dimensions anyway.
 * A reduce-window needs the reducer's identity, which a float with no infinity may lack. */
static bool is_spelt_out(const dotrt_program *program, const struct instruction *instruction) {
    dotrt_type type = instruction->shape.type;
    bool has_identity = type_kind(type) != KIND_FLOAT || type_table[type].style == FLOAT_IEEE;

    return program->dimensions.count == 0 &&
           (instruction->op == OP_ARGSORT || (instruction->op == OP_CUMULATIVE && has_identity));
}

static bool is_top_k(const struct instruction *sort) {
    return sort->attributes.k > 0 && sort->attributes.dimensions.items[0] == sort->shape.rank - 1;
}

static const char *comparator_name(struct arena *arena, dotrt_type keys, bool descending) {
    return arena_printf(arena, "%s_%s", descending ? "descending" : "ascending", type_name(keys));
}

static void write_comparators(struct hlo_writer *writer) {
    struct text *text = writer->text;
    bool written[TYPE_END][2] = {{false}};

    FOR_EACH_VALUE(const struct instruction *, sort, writer->program->instructions) {
        if (sort->op != OP_ARGSORT || !is_spelt_out(writer->program, sort) || is_top_k(sort))
            continue;

        dotrt_type keys = program_shape(writer->program, sort->operands[0])->type;
        bool descending = sort->attributes.descending;
        if (written[keys][descending])
            continue;

        written[keys][descending] = true;
        text_printf(text, "%%%s {\n", comparator_name(text->arena, keys, descending));
        for (int i = 0; i < 4; i++)
            text_printf(text, "  %%p%d = %s[] parameter(%d)\n", i,
                        type_name(i < 2 ? keys : DOTRT_S32), i);
        text_printf(text, "  ROOT %%result = pred[] compare(%%p0, %%p1), direction=%s%s\n}\n\n",
                    descending ? "GT" : "LT",
                    type_kind(keys) == KIND_FLOAT ? ", type=TOTALORDER" : "");
    }
}

static void write_choice(struct text *text, const struct instruction *instruction,
                         enum attribute attribute, const char *choice) {
    if (attribute == ATTRIBUTE_REDUCER || attribute == ATTRIBUTE_COMBINER)
        text_printf(text, "%%%s", reducer_name(text->arena, instruction));
    else if (attribute == ATTRIBUTE_PRECISION)
        text_printf(text, "{%s,%s}", choice, choice);
    else
        text_add(text, choice);
}

static void write_operand_aliases(struct text *text, struct int_list aliases, bool is_tuple) {
    const char *separator = "";
    text_add(text, ", output_to_operand_aliasing={");

    for (int i = 0; i < aliases.count; i++) {
        if (aliases.items[i] < 0)
            continue;

        text_printf(text, "%s{", separator);
        if (is_tuple)
            text_printf(text, "%d", i);
        text_printf(text, "}: (%" PRId64 ", {})", aliases.items[i]);
        separator = ", ";
    }
    text_add(text, "}");
}

static void write_attribute(struct text *text, const struct instruction *instruction,
                            enum attribute attribute) {
    const struct attribute_info *info = &attribute_table[attribute];
    const void *field = attribute_field(&instruction->attributes, attribute);
    const struct int_list *list = field;
    text_printf(text, ", %s=", info->name);

    switch (attribute_has_entries(attribute) ? FORM_TRIPLES : info->form) {
    case FORM_LIST:
        text_add(text, "{");
        text_numbers(text, list->items, list->count, ",");
        text_add(text, "}");
        break;
    case FORM_TRIPLES:
        entries_write(text, &instruction->attributes, attribute, false);
        break;
    case FORM_GROUPS:
        write_groups(text, *list, "{", "}");
        break;
    case FORM_CHOICE:
        write_choice(text, instruction, attribute, info->choices[*(const int *)field]);
        break;
    default:
        attribute_write_scalar(text, &instruction->attributes, attribute);
    }
}

static bool has_no_default_in_xla(enum attribute attribute) {
    return attribute == ATTRIBUTE_DIMENSIONS || attribute == ATTRIBUTE_TRANSPOSE_A ||
           attribute == ATTRIBUTE_OFFSET_DIMS || attribute == ATTRIBUTE_COLLAPSED_SLICE_DIMS ||
           attribute == ATTRIBUTE_START_INDEX_MAP || attribute == ATTRIBUTE_INDEX_VECTOR_DIM ||
           attribute == ATTRIBUTE_UPDATE_WINDOW_DIMS ||
           attribute == ATTRIBUTE_INSERTED_WINDOW_DIMS ||
           attribute == ATTRIBUTE_SCATTER_INDEX_MAP || attribute == ATTRIBUTE_COMBINER;
}

static bool is_written(const struct instruction *instruction, enum attribute attribute) {
    if (!op_takes(instruction->op, attribute))
        return false;

    return op_table[instruction->op].required >> attribute & 1 ||
           has_no_default_in_xla(attribute) ||
           attribute_is_set(&instruction->attributes, attribute);
}

/* Returns the first result of a custom call with a tuple of results, and otherwise -1. */
static int find_tuple(const dotrt_program *program, int value, int *count) {
    bool is_call = program_at(program, value)->op == OP_CUSTOM_CALL;
    return is_call && program_custom_results(program, value, count) != value ? value + 1 : -1;
}

static void write_declared_shape(struct hlo_writer *writer, int value) {
    const struct instruction *instruction = program_declared(writer->program, value);
    int count, first = find_tuple(writer->program, value, &count);

    if (first < 0) {
        write_shape(writer->text, &instruction->shape, instruction->dynamic);
        return;
    }

    for (int i = 0; i < count; i++) {
        text_add(writer->text, i > 0 ? ", " : "(");
        write_declared_shape(writer, first + i);
    }
    text_add(writer->text, ")");
}

/* Writes the instruction up to its opcode. */
static void begin_instruction(struct hlo_writer *writer, int value) {
    const struct dynamic_dims *dynamic = program_declared(writer->program, value)->dynamic;
    text_printf(writer->text, "  %s%%%s = ", value == writer->root ? "ROOT " : "",
                writer->names[value]);

    if (!dynamic || !dynamic->undeclared) {
        write_declared_shape(writer, value);
        text_add(writer->text, " ");
    }
}

/* Begins a helper instruction that HLO needs to express `value`, and returns the helper's name. */
static const char *begin_part(struct hlo_writer *writer, int value, const char *role,
                              const dotrt_shape *shape) {
    const char *name = hlo_claim_name(
        writer, arena_printf(writer->text->arena, "%s.%s", writer->names[value], role));
    struct dynamic_dims varying = {.inferred = program_at(writer->program, value)->varies};

    text_printf(writer->text, "  %%%s = ", name);
    write_shape(writer->text, shape, &varying);
    text_add(writer->text, " ");
    return name;
}

static void write_constant(struct hlo_writer *writer, int value) {
    const struct instruction *constant = program_at(writer->program, value);
    const dotrt_shape *shape = &constant->shape;
    const char *scalar = NULL;

    if (shape->rank > 0 && literal_is_single(shape, &constant->attributes))
        scalar = begin_part(writer, value, "scalar", &(dotrt_shape){.type = shape->type});
    else
        begin_instruction(writer, value);

    text_add(writer->text, "constant(");
    literal_write(writer->text, LITERAL_HLO, shape, &constant->attributes);
    text_add(writer->text, ")\n");

    if (scalar) {
        begin_instruction(writer, value);
        text_printf(writer->text, "broadcast(%%%s), dimensions={}\n", scalar);
    }
}

static void write_conjugate(struct hlo_writer *writer, int value, const char *operand) {
    struct text *text = writer->text;
    dotrt_shape parts = *program_shape(writer->program, value);
    parts.type = type_of_parts(parts.type);

    const char *real = begin_part(writer, value, "real", &parts);
    text_printf(text, "real(%%%s)\n", operand);
    const char *imag = begin_part(writer, value, "imag", &parts);
    text_printf(text, "imag(%%%s)\n", operand);
    const char *negated = begin_part(writer, value, "negated", &parts);
    text_printf(text, "negate(%%%s)\n", imag);

    begin_instruction(writer, value);
    text_printf(text, "complex(%%%s, %%%s)\n", real, negated);
}

static void write_cumulative(struct hlo_writer *writer, int value, const char *operand) {
    const struct instruction *scan = program_at(writer->program, value);
    const dotrt_shape scalar = {.type = scan->shape.type};
    struct text *text = writer->text;
    int64_t along = scan->attributes.dimensions.items[0], size = max64(scan->shape.dims[along], 1);
    uint64_t identity[2] = {0};

    element_store(scalar.type, identity, 0,
                  reduction_identity(reducer_op(scan->attributes.reducer), scalar.type));
    const char *initial = begin_part(writer, value, "initial", &scalar);
    text_add(text, "constant(");
    literal_write(text, LITERAL_HLO, &scalar,
                  &(struct attributes){.literal = identity, .splat = true});
    text_add(text, ")\n");

    begin_instruction(writer, value);
    text_printf(text, "reduce-window(%%%s, %%%s), window={", operand, initial);
    for (int d = 0; d < scan->shape.rank; d++)
        text_printf(text, "%s%" PRId64, d > 0 ? "x" : "size=", d == along ? size : 1);
    for (int d = 0; d < scan->shape.rank; d++)
        text_printf(text, "%s%" PRId64 "_0", d > 0 ? "x" : " pad=", d == along ? size - 1 : 0);
    text_printf(text, "}, to_apply=%%%s\n", reducer_name(text->arena, scan));
}

/* Begins a helper instruction that gives keys of this type and their positions. */
static const char *begin_pairs(struct hlo_writer *writer, int value, dotrt_type type,
                               dotrt_shape positions) {
    struct text *text = writer->text;
    const char *name =
        hlo_claim_name(writer, arena_printf(text->arena, "%s.pairs", writer->names[value]));
    dotrt_shape keys = positions;
    keys.type = type;

    text_printf(text, "  %%%s = (", name);
    write_shape(text, &keys, NULL);
    text_add(text, ", ");
    write_shape(text, &positions, NULL);
    text_add(text, ") ");
    return name;
}

static void write_argsort(struct hlo_writer *writer, int value, const char *operand) {
    const struct instruction *sort = program_at(writer->program, value);
    const struct attributes *attributes = &sort->attributes;
    const dotrt_shape *keys = program_shape(writer->program, sort->operands[0]);
    dotrt_shape positions = shape_row_major(is_top_k(sort) ? &sort->shape : keys);
    struct text *text = writer->text;
    int64_t along = attributes->dimensions.items[0];
    const char *pairs;
    positions.type = DOTRT_S32;

    if (is_top_k(sort)) {
        pairs = begin_pairs(writer, value, keys->type, positions);
        text_printf(text, "topk(%%%s), k=%" PRId64 ", largest=%s\n", operand, attributes->k,
                    attributes->descending ? "true" : "false");
    } else {
        const char *iota = begin_part(writer, value, "iota", &positions);
        text_printf(text, "iota(), iota_dimension=%" PRId64 "\n", along);
        pairs = begin_pairs(writer, value, keys->type, positions);
        text_printf(
            text, "sort(%%%s, %%%s), dimensions={%" PRId64 "}, is_stable=true, to_apply=%%%s\n",
            operand, iota, along, comparator_name(text->arena, keys->type, attributes->descending));
    }

    if (shape_same_dims(&positions, &sort->shape)) {
        begin_instruction(writer, value);
        text_printf(text, "get-tuple-element(%%%s), index=1\n", pairs);
        return;
    }

    const char *all = begin_part(writer, value, "all", &positions);
    text_printf(text, "get-tuple-element(%%%s), index=1\n", pairs);
    begin_instruction(writer, value);
    text_printf(text, "slice(%%%s), slice={", all);
    for (int d = 0; d < sort->shape.rank; d++)
        text_printf(text, "%s[0:%" PRId64 "]", d > 0 ? ", " : "", sort->shape.dims[d]);
    text_add(text, "}\n");
}

static void write_operation(struct hlo_writer *writer, int value) {
    const struct instruction *instruction = program_declared(writer->program, value);
    struct text *text = writer->text;

    begin_instruction(writer, value);
    text_printf(text, "%s(", op_name(instruction->op));
    for (int i = 0; i < instruction->operand_count; i++)
        text_printf(text, "%s%%%s", i > 0 ? ", " : "", writer->names[instruction->operands[i]]);
    text_add(text, ")");

    for (int attribute = 0, count; attribute < ATTRIBUTE_COUNT; attribute++) {
        if (!is_written(instruction, attribute))
            continue;

        if (attribute == ATTRIBUTE_OPERAND_ALIASES)
            write_operand_aliases(text, instruction->attributes.operand_aliases,
                                  find_tuple(writer->program, value, &count) >= 0);
        else
            write_attribute(text, instruction, attribute);
    }

    if (instruction->op == OP_CUSTOM_RESULT)
        text_printf(text, ", index=%d", value - instruction->operands[0] - 1);
    text_add(text, "\n");
}

/* HLO has no square, no conjugate and no pad of a scalar, so those are written with other
 * operations. This function finds the cases that are plain copies. */
static enum op written_op(const struct instruction *instruction) {
    bool is_copy =
        (instruction->op == OP_PAD && instruction->shape.rank == 0) ||
        (instruction->op == OP_CONJ && type_kind(instruction->shape.type) != KIND_COMPLEX);
    return is_copy ? OP_COPY : instruction->op;
}

/* A name that XLA would refuse is kept as the op_name in the metadata, so that the port reads back
 * with that name. */
static void write_parameter(struct hlo_writer *writer, int value, int number) {
    const char *name = program_at(writer->program, value)->name;
    begin_instruction(writer, value);
    text_printf(writer->text, "parameter(%d)", number);

    if (strcmp(writer->names[value], name) != 0) {
        text_add(writer->text, ", metadata={op_name=");
        text_quote(writer->text, name);
        text_add(writer->text, "}");
    }
    text_add(writer->text, "\n");
}

void hlo_write_instruction(struct hlo_writer *writer, int value) {
    const struct instruction *instruction = program_declared(writer->program, value);
    const char *operand =
        instruction->operand_count > 0 ? writer->names[instruction->operands[0]] : "";

    if (is_spelt_out(writer->program, instruction)) {
        (instruction->op == OP_ARGSORT ? write_argsort : write_cumulative)(writer, value, operand);
        return;
    }

    switch (written_op(instruction)) {
    case OP_PARAMETER:
        write_parameter(writer, value, writer->parameter_count++);
        break;
    case OP_CONSTANT:
        write_constant(writer, value);
        break;
    case OP_COPY:
        begin_instruction(writer, value);
        text_printf(writer->text, "copy(%%%s)\n", operand);
        break;
    case OP_SQUARE:
        begin_instruction(writer, value);
        text_printf(writer->text, "multiply(%%%s, %%%s)\n", operand, operand);
        break;
    case OP_CONJ:
        write_conjugate(writer, value, operand);
        break;
    default:
        write_operation(writer, value);
    }
}

static void write_root_tuple(struct hlo_writer *writer) {
    text_printf(writer->text, "  ROOT %%%s = ", hlo_claim_name(writer, "results"));
    write_port_shapes(writer, DOTRT_RESULTS, true);

    text_add(writer->text, " tuple(");
    for (int i = 0; i < writer->program->ports[DOTRT_RESULTS].count; i++)
        text_printf(writer->text, "%s%%%s", i > 0 ? ", " : "",
                    writer->names[writer->program->ports[DOTRT_RESULTS].items[i].value]);
    text_add(writer->text, ")\n");
}

void hlo_write(struct text *text, const dotrt_program *program) {
    struct hlo_writer writer = {text, program, .root = -1};
    if (program->ports[DOTRT_RESULTS].count == 1)
        writer.root = program->ports[DOTRT_RESULTS].items[0].value;

    name_instructions(&writer);
    write_header(&writer);
    write_reducers(&writer);
    write_comparators(&writer);

    /* XLA cannot read named dimensions, so such a program keeps its flat loops and cases. */
    bool is_outlined = program->dimensions.count == 0 && program_has_control_flow(program);
    const char *entry = is_outlined ? hlo_write_control_flow(&writer) : "";

    text_printf(text, "ENTRY %%main {\n%s", entry);
    for (int i = 0; !is_outlined && i < program->instructions.count; i++) {
        if (program_declared(program, i))
            hlo_write_instruction(&writer, i);
    }

    if (writer.root < 0)
        write_root_tuple(&writer);
    text_add(text, "}\n");
}

dotrt_error *hlo_verify_ports(const dotrt_program *program) {
    for (int side = DOTRT_PARAMETERS; side <= DOTRT_RESULTS; side++) {
        for (int i = 0; i < program->ports[side].count; i++) {
            const dotrt_port *port = &program->ports[side].items[i].declared;
            if (!shape_is_dense(&port->shape) ||
                (program->ports[side].items[i].keeps_strides && program->dimensions.count > 0))
                return UNSUPPORTED("the %s '%s' is %s, and has strides of its own, which HLO "
                                   "cannot express; print it as JSON",
                                   side == DOTRT_PARAMETERS ? "parameter" : "result", port->name,
                                   shape_text(&port->shape).string);
        }
    }
    return NULL;
}
