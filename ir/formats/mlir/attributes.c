/* Maps StableHLO's attributes to dotrt's attributes. */
#include "ir/formats/mlir/parser.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "ir/formats/text/number.h"

enum translation {
    PLAIN,       /* the value of the attribute `first` */
    PAIRED,      /* "[0] x [1]": the values of the attributes `first` and `second` */
    TRIPLE_PART, /* item number `second` of each triple in the attribute `first` */
    NESTED,      /* more attributes, between angle brackets */
    FORMAT,      /* "e5m10" */
    JOINED,      /* the dimension along which an all-to-all concatenates */
    CHANNEL,     /* "<handle = 1, type = 1>" */
    LAYOUT,      /* a bitcast's operand (`second` is 0) or result (1); ignored elsewhere */
    IGNORED,     /* does not change the result, or repeats what the types say */
};

/* An attribute with no row here has its HLO name. A name may have rows for several operations. */
static const struct row {
    const char *name;
    enum translation translation;
    int first, second;
} rows[] = {
    {"dims", PLAIN, ATTRIBUTE_DIMENSIONS},
    {"contracting_dims", PAIRED, ATTRIBUTE_LHS_CONTRACTING_DIMS, ATTRIBUTE_RHS_CONTRACTING_DIMS},
    {"precision", PLAIN, ATTRIBUTE_PRECISION},
    {"batching_dims", PAIRED, ATTRIBUTE_LHS_BATCH_DIMS, ATTRIBUTE_RHS_BATCH_DIMS},
    {"dim", PLAIN, ATTRIBUTE_DIMENSIONS},
    {"dim", PLAIN, ATTRIBUTE_IOTA_DIMENSION},
    {"dimension", PLAIN, ATTRIBUTE_DIMENSIONS},
    {"permutation", PLAIN, ATTRIBUTE_DIMENSIONS},
    {"broadcast_dimensions", PLAIN, ATTRIBUTE_DIMENSIONS},
    {"broadcast_sizes", IGNORED},
    {"sizes", PLAIN, ATTRIBUTE_DYNAMIC_SLICE_SIZES},
    {"slice_sizes", PLAIN, ATTRIBUTE_DYNAMIC_SLICE_SIZES},
    {"sizes", IGNORED},
    {"indices_are_sorted", IGNORED},
    {"is_stable", IGNORED},
    {"dimension_numbers", NESTED},
    {"scatter_dimension_numbers", NESTED},
    {"known_expanding_dimensions", IGNORED},
    {"known_nonexpanding_dimensions", IGNORED},
    {"dot_dimension_numbers", NESTED},
    {"ragged_dot_dimension_numbers", NESTED},
    {"lhs_batching_dimensions", PLAIN, ATTRIBUTE_LHS_BATCH_DIMS},
    {"rhs_batching_dimensions", PLAIN, ATTRIBUTE_RHS_BATCH_DIMS},
    {"lhs_contracting_dimensions", PLAIN, ATTRIBUTE_LHS_CONTRACTING_DIMS},
    {"rhs_contracting_dimensions", PLAIN, ATTRIBUTE_RHS_CONTRACTING_DIMS},
    {"lhs_ragged_dimensions", PLAIN, ATTRIBUTE_LHS_RAGGED_DIMS},
    {"rhs_group_dimensions", PLAIN, ATTRIBUTE_RHS_GROUP_DIMS},
    {"precision_config", PLAIN, ATTRIBUTE_PRECISION},
    {"einsum_config", PLAIN, ATTRIBUTE_EQUATION},
    {"config", PLAIN, ATTRIBUTE_EQUATION},
    {"comparison_direction", PLAIN, ATTRIBUTE_DIRECTION},
    {"compare_type", PLAIN, ATTRIBUTE_COMPARISON},
    {"start_indices", TRIPLE_PART, ATTRIBUTE_SLICE, 0},
    {"limit_indices", TRIPLE_PART, ATTRIBUTE_SLICE, 1},
    {"strides", TRIPLE_PART, ATTRIBUTE_SLICE, 2},
    {"low", TRIPLE_PART, ATTRIBUTE_PADDING, 0},
    {"high", TRIPLE_PART, ATTRIBUTE_PADDING, 1},
    {"interior", TRIPLE_PART, ATTRIBUTE_PADDING, 2},
    {"edge_padding_low", TRIPLE_PART, ATTRIBUTE_PADDING, 0},
    {"edge_padding_high", TRIPLE_PART, ATTRIBUTE_PADDING, 1},
    {"interior_padding", TRIPLE_PART, ATTRIBUTE_PADDING, 2},
    {"format", FORMAT, ATTRIBUTE_EXPONENT_BITS},
    {"result_accuracy", IGNORED},
    {"all_gather_dim", PLAIN, ATTRIBUTE_DIMENSIONS},
    {"scatter_dimension", PLAIN, ATTRIBUTE_DIMENSIONS},
    {"split_dimension", PLAIN, ATTRIBUTE_DIMENSIONS},
    {"concat_dimension", JOINED, ATTRIBUTE_GROUPS},
    {"split_count", IGNORED},
    {"channel_handle", CHANNEL, ATTRIBUTE_CHANNEL},
    {"source_layout", LAYOUT, .second = 0},
    {"result_layout", LAYOUT, .second = 1},
};

/* Annotations that exporters leave on any operation. */
static const char *const annotations[] = {
    "backend_config",
    "cross_program_prefetch_index",
    "device",
    "frontend_attributes",
    "layout",
    "metadata",
    "minor_to_major",
    "name",
    "op_name",
    "operandSegmentSizes",
    "operand_segment_sizes",
    "resultSegmentSizes",
    "result_segment_sizes",
    "sharding",
    "unique_indices",
    "xla_shape",
    NULL,
};

/* In the order of enum window_part. */
static const char *const window_parts[] = {"window_dimensions", "window_strides", "base_dilations",
                                           "window_dilations", "padding"};

static dotrt_error *read_dense_numbers(struct mlir_parser *parser, struct numbers *numbers) {
    const struct value_type *type = NULL;
    struct attributes dense = {0};
    TRY(mlir_read_elements(parser, &type, &dense));

    const dotrt_shape *shape = type->shape;
    if (!type_is_exact(shape->type) || shape_elements(shape) > MAX_RANK)
        return INVALID("%s is no list of at most %d integers", shape_text(shape).string, MAX_RANK);

    numbers->count = (int)shape_elements(shape);
    for (int i = 0; i < numbers->count; i++)
        numbers->items[i] =
            (int64_t)element_load(shape->type, dense.literal, dense.splat ? 0 : i).integer;
    return NULL;
}

/* Reads "[1, 2]", "array<i64: 1, 2>", "dense<[1, 2]> : tensor<2xi64>", or "1". */
static dotrt_error *read_list(struct mlir_parser *parser, struct int_list *list) {
    struct scanner *scanner = parser->scanner;
    struct numbers numbers = {.count = 1};

    if (scan_peek(scanner) == '[') {
        TRY(scan_list(scanner, "[", "]", &numbers));
    } else if (scan_accept(scanner, "array<")) {
        scan_word(scanner);
        scan_accept(scanner, ":");
        TRY(scan_list(scanner, "", ">", &numbers));
    } else if (scan_peek(scanner) == 'd') {
        TRY(read_dense_numbers(parser, &numbers));
    } else {
        TRY(scan_integer(scanner, &numbers.items[0]));
    }

    *list = numbers_keep(parser->arena, &numbers);
    return NULL;
}

/* The table has a row for each group. Short rows are padded with -1. */
static dotrt_error *read_groups(struct mlir_parser *parser, struct int_list *list) {
    const struct value_type *type = NULL;
    struct attributes dense = {0};
    struct group_list groups = {0};

    if (scan_peek(parser->scanner) == '#')
        return UNSUPPORTED(
            "StableHLO's groups must be listed; for a mesh's axes, give the HLO that "
            "jax.jit(f).lower(*arrays).compile().as_text() prints");
    TRY(mlir_read_elements(parser, &type, &dense));

    const dotrt_shape *shape = type->shape;
    if (shape->type != DOTRT_S64 || shape->rank != 2 ||
        shape_elements(shape) > (int64_t)MAX_RANKS * 2)
        return INVALID("%s is no table of ranks", shape_text(shape).string);

    for (int64_t i = 0; i < shape_elements(shape); i++) {
        int64_t member =
            (int64_t)element_load(DOTRT_S64, dense.literal, dense.splat ? 0 : i).integer;
        if (member != -1)
            TRY(group_list_add(parser->arena, &groups, member));
        if ((i + 1) % shape->dims[1] == 0)
            group_list_close(parser->arena, &groups);
    }

    *list = group_list_items(&groups);
    return NULL;
}

/* The table has a row for each dimension, with the low and the high padding. */
static dotrt_error *read_window_padding(struct mlir_parser *parser, struct statement *statement) {
    const struct value_type *type = NULL;
    struct attributes dense = {0};
    TRY(mlir_read_elements(parser, &type, &dense));

    const dotrt_shape *shape = type->shape;
    if (shape->type != DOTRT_S64 || shape->rank != 2 || shape->dims[0] > MAX_RANK ||
        shape->dims[1] != 2)
        return INVALID("%s is no table of paddings", shape_text(shape).string);

    for (int i = 0; i < shape_elements(shape); i++) {
        struct numbers *side = statement_window_part(parser->arena, statement, WINDOW_LOW + i % 2);
        side->items[i / 2] =
            (int64_t)element_load(DOTRT_S64, dense.literal, dense.splat ? 0 : i).integer;
        side->count = i / 2 + 1;
    }
    return NULL;
}

static dotrt_error *read_window_part(struct mlir_parser *parser, struct statement *statement,
                                     enum window_part part) {
    if (part == WINDOW_LOW)
        return read_window_padding(parser, statement);

    struct numbers *numbers = statement_window_part(parser->arena, statement, part);
    struct int_list list = {0};
    TRY(read_list(parser, &list));

    for (numbers->count = 0; numbers->count < list.count; numbers->count++)
        numbers->items[numbers->count] = list.items[numbers->count];
    return NULL;
}

/* A handle of 0 or less is no channel. */
static dotrt_error *read_channel_part(struct mlir_parser *parser, struct span name, void *context) {
    int64_t *channel = &((struct statement *)context)->attributes.channel;
    if (!span_is(name, "handle"))
        return mlir_skip_value(parser);

    TRY(scan_integer(parser->scanner, channel));
    *channel = max64(*channel, 0);
    return NULL;
}

/* Reads EQ, "EQ" in quotes, or #stablehlo<comparison_direction EQ>. */
static dotrt_error *read_choice(struct scanner *scanner, enum attribute attribute, int *choice) {
    struct span word;

    if (scan_accept(scanner, "#")) {
        scan_word(scanner);
        TRY(scan_expect(scanner, "<"));
        scan_word(scanner);
        word = scan_word(scanner);
        TRY(scan_expect(scanner, ">"));
    } else if (scan_peek(scanner) == '"') {
        TRY(scan_string(scanner, &word));
    } else {
        word = scan_word(scanner);
    }

    if (attribute == ATTRIBUTE_COMPARISON && span_is(word, "NOTYPE"))
        return NULL;
    return choice_find(attribute, word, choice);
}

static dotrt_error *read_precisions(struct scanner *scanner, int *highest) {
    FOR_EACH_ITEM(scanner, "[", "]") {
        int precision = 0;
        TRY(read_choice(scanner, ATTRIBUTE_PRECISION, &precision));
        *highest = (int)max64(*highest, precision);
    }
    return NULL;
}

struct algorithm_parts {
    const char *lhs, *rhs, *accumulator;
    int64_t products;
    bool imprecise;
};

static dotrt_error *read_precision_type(struct scanner *scanner, const char **name) {
    TRY(scan_name(scanner, "a type", name));
    if (strncmp(*name, "f8", 2) == 0)
        *name = "any_f8";
    return NULL;
}

/* The component counts are skipped, since they follow from the number of products. */
static dotrt_error *read_algorithm_part(struct mlir_parser *parser, struct span name,
                                        void *context) {
    struct algorithm_parts *parts = context;

    if (span_is(name, "lhs_precision_type"))
        return read_precision_type(parser->scanner, &parts->lhs);
    if (span_is(name, "rhs_precision_type"))
        return read_precision_type(parser->scanner, &parts->rhs);
    if (span_is(name, "accumulation_type"))
        return read_precision_type(parser->scanner, &parts->accumulator);
    if (span_is(name, "num_primitive_operations"))
        return scan_integer(parser->scanner, &parts->products);

    if (span_is(name, "allow_imprecise_accumulation") && scan_keyword(parser->scanner, "true")) {
        parts->imprecise = true;
        return NULL;
    }
    return mlir_skip_value(parser);
}

/* Builds HLO's name for the algorithm from its parts. allow_imprecise_accumulation has an effect
 * only for fp8. */
static dotrt_error *read_algorithm(struct mlir_parser *parser, int *algorithm) {
    struct algorithm_parts parts = {"?", "?", "?", .products = 1};
    TRY(mlir_read_record(parser, read_algorithm_part, &parts));

    struct text name = {parser->arena};
    text_printf(&name, "dot_%s_%s_%s", parts.lhs, parts.rhs, parts.accumulator);
    if (parts.products != 1)
        text_printf(&name, "_x%" PRId64, parts.products);
    if (parts.imprecise && strcmp(parts.lhs, "any_f8") == 0)
        text_add(&name, "_fast_accum");

    return choice_find(ATTRIBUTE_ALGORITHM, (struct span){name.bytes, (int)name.length}, algorithm);
}

static dotrt_error *read_plain(struct mlir_parser *parser, struct statement *statement,
                               enum attribute attribute) {
    void *field = attribute_field(&statement->attributes, attribute);
    TRY(statement_give(statement, attribute));

    if (attribute == ATTRIBUTE_PRECISION)
        return read_precisions(parser->scanner, field);
    if (attribute == ATTRIBUTE_ALGORITHM)
        return read_algorithm(parser, field);

    switch (attribute_table[attribute].form) {
    case FORM_LIST:
        return read_list(parser, field);
    case FORM_GROUPS:
        return read_groups(parser, field);
    case FORM_INTEGER:
        return scan_integer(parser->scanner, field);
    case FORM_CHOICE:
        return read_choice(parser->scanner, attribute, field);
    case FORM_FLAG:
        return scan_flag(parser->scanner, field);
    case FORM_STRING:
        return mlir_read_symbol(parser, field);
    case FORM_TRIPLES:
        break;
    }
    return INVALID("StableHLO gives %s as three lists", attribute_table[attribute].name);
}

static dotrt_error *read_format(struct scanner *scanner, struct statement *statement) {
    TRY(statement_give(statement, ATTRIBUTE_EXPONENT_BITS));
    TRY(statement_give(statement, ATTRIBUTE_MANTISSA_BITS));

    TRY(scan_expect(scanner, "e"));
    TRY(scan_integer(scanner, &statement->attributes.exponent_bits));
    TRY(scan_expect(scanner, "m"));
    return scan_integer(scanner, &statement->attributes.mantissa_bits);
}

static dotrt_error *translate(struct mlir_parser *parser, struct mlir_operation *operation,
                              const struct row *row) {
    switch (row->translation) {
    case PLAIN:
        return read_plain(parser, operation->statement, row->first);
    case PAIRED:
        TRY(read_plain(parser, operation->statement, row->first));
        TRY(scan_expect(parser->scanner, "x"));
        return read_plain(parser, operation->statement, row->second);
    case TRIPLE_PART:
        operation->has_triple_parts = true;
        return read_list(parser, &operation->triple_parts[row->second]);
    case NESTED:
        return mlir_read_record(parser, mlir_read_attribute, operation);
    case FORMAT:
        return read_format(parser->scanner, operation->statement);
    case JOINED:
        if (operation->statement->op != OP_ALL_TO_ALL)
            return INVALID("%s does not take concat_dimension", operation->statement->opcode);
        return read_list(parser, &operation->statement->joined_dimension);
    case CHANNEL:
        return mlir_read_record(parser, read_channel_part, operation->statement);
    case LAYOUT:
        if (operation->statement->op == OP_BITCAST)
            return read_list(parser, &operation->layouts[row->second]);
        break;
    case IGNORED:
        break;
    }
    return scan_skip_value(parser->scanner, ANGLE_BRACKETS);
}

static bool row_applies(const struct row *row, enum op op) {
    return row->translation == NESTED || row->translation == LAYOUT ||
           row->translation == IGNORED || op_takes(op, row->first);
}

/* An operation's own attributes never have a dialect prefix, as mhlo.sharding has, and never start
 * with "_". */
static bool is_annotation(struct span name) {
    return memchr(name.start, '.', name.length) || name.start[0] == '_' ||
           span_is_any(name, annotations);
}

static dotrt_error *refuse_attribute(struct mlir_parser *parser, struct span name,
                                     const struct statement *statement) {
    struct suggestion suggestion = {.word = span_copy(parser->arena, name)};
    statement_offer_attributes(statement, &suggestion);
    for (int i = 0; i < COUNT_OF(rows); i++) {
        if (row_applies(&rows[i], statement->op))
            suggestion_offer(&suggestion, rows[i].name);
    }
    return refuse_unknown(arena_printf(parser->arena, "%s attribute", statement->opcode),
                          &suggestion);
}

static dotrt_error *read_operation_attribute(struct mlir_parser *parser, struct span name,
                                             struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    enum attribute attribute;

    for (int i = 0; i < COUNT_OF(rows); i++) {
        if (row_applies(&rows[i], statement->op) && span_is(name, rows[i].name))
            return translate(parser, operation, &rows[i]);
    }
    if (statement_find_attribute(statement, name, &attribute))
        return read_plain(parser, statement, attribute);
    if (is_annotation(name))
        return mlir_skip_value(parser);

    for (int part = 0; part < COUNT_OF(window_parts); part++) {
        if (statement_is_compound(statement, COMPOUND_REDUCE_WINDOW) &&
            span_is(name, window_parts[part]))
            return read_window_part(parser, statement, part);
    }
    if (statement_is_compound(statement, COMPOUND_TOP_K) && span_is(name, "largest"))
        return statement_read_largest(statement, parser->scanner);

    bool scans = statement_is_compound(statement, COMPOUND_SCAN);
    if (scans && span_is(name, "is_reverse"))
        return scan_flag(parser->scanner, &statement->is_reversed);
    if (scans && (span_is(name, "is_associative") || span_is(name, "scan_dim_size")))
        return mlir_skip_value(parser);

    if (statement_is_batch_norm(statement))
        return statement_read_norm_attribute(statement, name, parser->scanner, true);
    if (statement->compound == COMPOUND_BROADCASTING && span_is(name, "broadcast_dimensions"))
        return read_list(parser, &statement->attributes.dimensions);

    bool selects = strcmp(operation->stem, "torch_index_select") == 0;
    if (selects && span_is(name, "dim"))
        return scan_integer(parser->scanner, &operation->selected_dimension);
    if (selects && span_is(name, "batch_dims"))
        return scan_integer(parser->scanner, &operation->batch_dimensions);
    return refuse_attribute(parser, name, statement);
}

dotrt_error *mlir_read_flag(struct mlir_parser *parser, struct span name,
                            struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    enum attribute attribute;

    if (statement_find_attribute(statement, name, &attribute)) {
        if (attribute_table[attribute].form != FORM_FLAG)
            return INVALID("the attribute %s needs a value", attribute_table[attribute].name);

        *(bool *)attribute_field(&statement->attributes, attribute) = true;
        return statement_give(statement, attribute);
    }
    return statement_computes(statement) && !is_annotation(name)
               ? refuse_attribute(parser, name, statement)
               : NULL;
}

static dotrt_error *read_check_attribute(struct mlir_parser *parser, struct span name,
                                         struct check *check) {
    if (span_is(name, "min_ulp_difference"))
        return scan_integer(parser->scanner, &check->min_ulp_difference);
    if (span_is(name, "max_ulp_difference"))
        return scan_integer(parser->scanner, &check->max_ulp_difference);
    if (!span_is(name, "tolerance"))
        return mlir_skip_value(parser);

    uint64_t bits = 0;
    TRY(number_read(number_scan(parser->scanner), DOTRT_F64, NUMBER_MLIR, &bits));
    check->tolerance = float_decode(DOTRT_F64, bits);
    return NULL;
}

dotrt_error *mlir_read_attribute(struct mlir_parser *parser, struct span name, void *context) {
    struct mlir_operation *operation = context;
    struct statement *statement = operation->statement;

    if (span_is(name, "value") || (span_is(name, "values") && statement->op == OP_CONSTANT))
        return mlir_read_literal(parser, operation);
    if (statement_computes(statement))
        return read_operation_attribute(parser, name, operation);
    if (statement->check)
        return read_check_attribute(parser, name, statement->check);

    /* The pretty form gives a composite's name where a call has its callee. */
    if (span_is(name, "name") && strcmp(operation->stem, "composite") == 0)
        return mlir_read_symbol(parser, &operation->composite);
    if (span_is(name, "decomposition") && statement->callee)
        operation->composite = statement->callee;

    if (span_is(name, "callee") || span_is(name, "decomposition") ||
        span_is(name, "call_target_name"))
        return mlir_read_symbol(parser, &statement->callee);
    if (span_is(name, "index"))
        return scan_integer(parser->scanner, &statement->index);

    if (span_is(name, "mhlo.attributes") || span_is(name, "composite_attributes"))
        operation->wrapped_attributes = *parser->scanner;
    statement_note_custom_attribute(statement, name, parser->scanner);
    return mlir_skip_value(parser);
}

dotrt_error *mlir_join_triples(struct mlir_parser *parser, struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    const struct int_list *triple_parts = operation->triple_parts;
    enum attribute attribute =
        op_takes(statement->op, ATTRIBUTE_SLICE) ? ATTRIBUTE_SLICE : ATTRIBUTE_PADDING;

    TRY(statement_give(statement, attribute));
    if (triple_parts[0].count != triple_parts[1].count ||
        triple_parts[0].count != triple_parts[2].count)
        return INVALID("the three lists of the %s have %d, %d and %d entries",
                       attribute_table[attribute].name, triple_parts[0].count,
                       triple_parts[1].count, triple_parts[2].count);

    int count = 3 * triple_parts[0].count;
    int64_t *triples = NEW_ARRAY(parser->arena, int64_t, count);
    for (int i = 0; i < count; i++)
        triples[i] = triple_parts[i % 3].items[i / 3];

    struct int_list *list = attribute_field(&statement->attributes, attribute);
    *list = (struct int_list){triples, count};
    return NULL;
}
