/* Maps StableHLO's operations to the statements of the syntax tree. */
#include "ir/formats/mlir/parser.h"

#include <string.h>

#include "base/numbers.h"

/* MHLO spells most operations as StableHLO or CHLO does, so these dialects are treated as one. */
static const char *const dialects[] = {"stablehlo.", "chlo.", "mhlo.", "func."};

/* Operations of other dialects that exporters leave among StableHLO's, and their StableHLO
 * equivalents. */
static const struct {
    const char *opcode, *stem;
} equivalents[] = {
    {"arith.constant", "constant"},
    {"onnx.Constant", "constant"},
    {"sdy.constant", "constant"},
    {"tf.Const", "constant"},
    {"tosa.const", "constant"},
    {"util.unfoldable_constant", "constant"},
    {"arith.addi", "add"},
    {"arith.subi", "subtract"},
    {"arith.muli", "multiply"},
    {"arith.addf", "add"},
    {"arith.subf", "subtract"},
    {"arith.mulf", "multiply"},
    {"arith.divf", "divide"},
    {"arith.extf", "convert"},
    {"arith.index_cast", "convert"},
    {"sdy.return", "return"},
    {"arith.truncf", "convert"},
    {"arith.cmpi", "compare"},
    {"shape.const_shape", "constant"},
};

/* The operations that are not in the operation table under these names. */
static const struct opcode_row other_opcodes[] = {
    {"dot", STATEMENT_OPERATION, OP_DOT},
    {"broadcast", STATEMENT_OPERATION, OP_BROADCAST},
    {"einsum", STATEMENT_OPERATION, OP_EINSUM},
    {"unary_einsum", STATEMENT_OPERATION, OP_EINSUM},
    {"torch_index_select", STATEMENT_OPERATION, OP_GATHER},
    {"dynamic_gather", STATEMENT_OPERATION, OP_GATHER},
    {"dynamic_pad", STATEMENT_OPERATION, OP_PAD},
    {"bitcast", STATEMENT_OPERATION, OP_BITCAST},
    {"call", STATEMENT_CALL},
    {"composite", STATEMENT_CALL},
    {"fusion", STATEMENT_CALL},
    {"while", STATEMENT_LOOP},
    {"case", STATEMENT_CONDITIONAL},
    {"if", STATEMENT_CONDITIONAL},
    {"tuple", STATEMENT_TUPLE},
    {"get_tuple_element", STATEMENT_ELEMENT},
    {"optimization_barrier", STATEMENT_IDENTITY},
    {"domain", STATEMENT_IDENTITY},
    {"tensor.cast", STATEMENT_IDENTITY},
    {"return", STATEMENT_IDENTITY},
    {"custom_call", STATEMENT_IDENTITY}, /* until its target is known */
    {"add_dependency", STATEMENT_DEPENDENCY},
    {"after_all", STATEMENT_ZEROS},
    {"create_token", STATEMENT_ZEROS},
    {"tensor.empty", STATEMENT_ZEROS},
    {"batch_norm_inference", STATEMENT_COMPOUND, .compound = COMPOUND_BATCH_NORM_INFERENCE},
    {"batch_norm_training", STATEMENT_COMPOUND, .compound = COMPOUND_BATCH_NORM_TRAINING},
    {"batch_norm_grad", STATEMENT_COMPOUND, .compound = COMPOUND_BATCH_NORM_GRAD},
    {"constant_like", STATEMENT_COMPOUND, .compound = COMPOUND_CONSTANT_LIKE},
    {"is_inf", STATEMENT_COMPOUND, .compound = COMPOUND_IS_INF},
    {"is_pos_inf", STATEMENT_COMPOUND, .compound = COMPOUND_IS_POSITIVE_INF},
    {"is_neg_inf", STATEMENT_COMPOUND, .compound = COMPOUND_IS_NEGATIVE_INF},
    {"reduce_window", STATEMENT_COMPOUND, OP_REDUCE, COMPOUND_REDUCE_WINDOW},
    {"scan", STATEMENT_COMPOUND, OP_CUMULATIVE, COMPOUND_SCAN},
    {"top_k", STATEMENT_COMPOUND, OP_SORT, COMPOUND_TOP_K},
    {"topk", STATEMENT_COMPOUND, OP_SORT, COMPOUND_TOP_K},
    {"tensor.from_elements", STATEMENT_COMPOUND, .compound = COMPOUND_FROM_ELEMENTS},
    {"tensor.dim", STATEMENT_COMPOUND, .compound = COMPOUND_DIM},
    {"shape.shape_of", STATEMENT_COMPOUND, .compound = COMPOUND_SHAPE_OF},
    {"real_dynamic_slice", STATEMENT_COMPOUND, .compound = COMPOUND_CONSTANT_SLICE},
    {"cf.assert", STATEMENT_COMPOUND, .compound = COMPOUND_ASSERT},

    /* Shardy's hints and computations (see shardy.c). */
    {"sdy.all_gather", STATEMENT_IDENTITY},
    {"sdy.all_reduce", STATEMENT_IDENTITY},
    {"sdy.all_slice", STATEMENT_IDENTITY},
    {"sdy.all_to_all", STATEMENT_IDENTITY},
    {"sdy.collective_permute", STATEMENT_IDENTITY},
    {"sdy.data_flow_edge", STATEMENT_IDENTITY},
    {"sdy.propagation_barrier", STATEMENT_IDENTITY},
    {"sdy.reduce_scatter", STATEMENT_IDENTITY},
    {"sdy.reshard", STATEMENT_IDENTITY},
    {"sdy.sharding_constraint", STATEMENT_IDENTITY},
    {"sdy.sharding_group", STATEMENT_ZEROS},
    {"sdy.manual_computation", STATEMENT_CALL},
    {"sdy.named_computation", STATEMENT_CALL},
};

static const char *stem_of(const char *opcode) {
    for (int i = 0; i < COUNT_OF(dialects); i++) {
        if (has_prefix(opcode, dialects[i]))
            return opcode + strlen(dialects[i]);
    }
    for (int i = 0; i < COUNT_OF(equivalents); i++) {
        if (strcmp(equivalents[i].opcode, opcode) == 0)
            return equivalents[i].stem;
    }
    return opcode;
}

static bool find_op(const char *stem, enum op *op) {
    for (int i = 0; i < OP_COUNT; i++) {
        const char *name = op_table[i].mlir_name;
        if (name && strcmp(strchr(name, '.') + 1, stem) == 0) {
            *op = (enum op)i;
            return true;
        }
    }
    return false;
}

static bool find_elementwise(const char *stem, enum op *op) {
    enum op found;
    if (!find_op(stem, &found) || !op_is_elementwise(found))
        return false;

    *op = found;
    return true;
}

bool mlir_find_elementwise(const char *name, enum op *op) {
    return strstr(name, "hlo.") && stem_of(name) != name && find_elementwise(stem_of(name), op);
}

static dotrt_error *refuse(const char *opcode) {
    TRY(refuse_dialect(span_of(opcode)));

    struct suggestion suggestion = {.word = opcode};
    for (int op = 0; op < OP_COUNT; op++) {
        if (op_table[op].mlir_name)
            suggestion_offer(&suggestion, op_table[op].mlir_name);
    }
    return refuse_opcode(opcode, stem_of(opcode), true, &suggestion);
}

dotrt_error *mlir_set_opcode(struct mlir_parser *parser, struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    operation->stem = stem_of(statement->opcode);

    statement->is_manual = strcmp(operation->stem, "sdy.manual_computation") == 0;
    if (find_op(operation->stem, &statement->op) ||
        statement_set_from(statement, operation->stem, other_opcodes, COUNT_OF(other_opcodes)))
        return NULL;

    if (has_prefix(operation->stem, "broadcast_") &&
        find_elementwise(operation->stem + strlen("broadcast_"), &statement->op)) {
        statement->kind = STATEMENT_COMPOUND;
        statement->compound = COMPOUND_BROADCASTING;
        return NULL;
    }

    if (!has_prefix(statement->opcode, "check."))
        return refuse(statement->opcode);

    statement_set_check(parser->arena, statement, statement->opcode, false);
    return NULL;
}

dotrt_error *mlir_set_reducer(struct statement *statement, const char *opcode) {
    const char *const *reducers = attribute_table[ATTRIBUTE_REDUCER].choices;
    TRY(statement_give(statement, ATTRIBUTE_REDUCER));

    for (int i = 0; reducers[i]; i++) {
        if (strcmp(reducers[i], stem_of(opcode)) == 0) {
            statement->attributes.reducer = i;
            return NULL;
        }
    }
    return UNSUPPORTED("%s is not a reducer that dotrt knows: add, multiply, maximum, minimum, "
                       "and, or, or xor",
                       opcode);
}

static struct int_list consecutive(struct arena *arena, int first, int count) {
    struct numbers numbers = {.count = count};
    for (int i = 0; i < count; i++)
        numbers.items[i] = first + i;
    return numbers_keep(arena, &numbers);
}

/* stablehlo.dot and stablehlo.broadcast have no dimension numbers, so the numbers are derived from
 * the ranks. */
static dotrt_error *derive_dimensions(struct arena *arena, struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    const struct value_type *operands = &operation->operand_types;

    if (operands->elements.count == 0 || !operands->elements.items[0]->shape || !statement->type ||
        !statement->type->shape)
        return INVALID("%s needs the tensor types of its operands and its result",
                       statement->opcode);

    int rank = operands->elements.items[0]->shape->rank;
    if (statement->op == OP_DOT && rank > 2)
        return INVALID("%s takes vectors and matrices; use stablehlo.dot_general",
                       statement->opcode);

    if (statement->op == OP_DOT) {
        statement->attributes.lhs_contracting_dims = consecutive(arena, rank - 1, 1);
        statement->attributes.rhs_contracting_dims = consecutive(arena, 0, 1);
    } else {
        statement->attributes.dimensions =
            consecutive(arena, statement->type->shape->rank - rank, rank);
    }
    return NULL;
}

/* Rewrites torch_index_select as a gather. The dimensions of the indices replace the selected
 * dimension. */
static dotrt_error *derive_gather(struct arena *arena, struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    const struct value_type **types = statement->operand_types;
    if (statement->operands.count != 2 || !types || !types[0]->shape || !types[1]->shape ||
        types[0]->dynamic)
        return INVALID("%s takes a tensor of a fixed size, and one of indices", statement->opcode);

    const dotrt_shape *source = types[0]->shape;
    int index_rank = types[1]->shape->rank;
    int64_t selected = operation->selected_dimension, batch = operation->batch_dimensions;
    selected += selected < 0 ? source->rank : 0;
    if (batch < 0 || batch > index_rank || selected < batch || selected >= source->rank)
        return INVALID("dim and batch_dims do not fit %s", shape_text(source).string);

    struct numbers sizes = {.count = source->rank}, offsets = {0};
    for (int d = 0; d < source->rank; d++) {
        bool is_whole = d >= batch && d != selected;
        sizes.items[d] = is_whole ? source->dims[d] : min64(source->dims[d], 1);
        if (is_whole)
            offsets.items[offsets.count++] = d < selected ? d : d - 1 + index_rank - batch;
    }

    struct int_list one = consecutive(arena, (int)selected, 1),
                    leading = consecutive(arena, 0, (int)batch);
    statement->attributes = (struct attributes){.offset_dims = numbers_keep(arena, &offsets),
                                                .collapsed_slice_dims = one,
                                                .start_index_map = one,
                                                .operand_batching_dims = leading,
                                                .start_indices_batching_dims = leading,
                                                .slice_sizes = numbers_keep(arena, &sizes),
                                                .index_vector_dim = index_rank};
    return statement_give(statement, ATTRIBUTE_SLICE_SIZES);
}

static dotrt_error *finish_constant(struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    const dotrt_shape *literal = operation->literal_type->shape;
    if (!statement->type)
        statement->type = operation->literal_type;

    const dotrt_shape *result = statement->type->shape;
    bool fits = result && (statement->kind == STATEMENT_COMPOUND
                               ? result->type == literal->type && literal->rank == 0
                               : shape_same_layout(result, literal) && !statement->type->dynamic);
    return fits ? NULL
                : INVALID("the literal is %s, but the result has another type",
                          shape_text(literal).string);
}

static dotrt_error *apply_layout(struct arena *arena, struct int_list layout,
                                 const struct value_type **type) {
    if (!*type || !(*type)->shape || (*type)->dynamic)
        return UNSUPPORTED("a bitcast takes and gives a tensor of a fixed size");

    dotrt_shape shape = *(*type)->shape;
    if (layout.count > 0)
        TRY(shape_set_layout(&shape, layout.items, layout.count));

    *type = array_type(arena, &shape, NULL);
    return NULL;
}

/* MLIR's types have no layouts, so a bitcast gives its layouts as attributes. */
static dotrt_error *finish_bitcast(struct arena *arena, struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    if (!statement->operand_types)
        return INVALID("%s needs the type of its operand", statement->opcode);

    TRY(apply_layout(arena, operation->layouts[0], &statement->operand_types[0]));
    return apply_layout(arena, operation->layouts[1], &statement->type);
}

dotrt_error *mlir_read_wrapped_attributes(struct mlir_parser *parser,
                                          struct mlir_operation *operation) {
    struct scanner end = *parser->scanner;
    *parser->scanner = operation->wrapped_attributes;
    TRY(mlir_read_dictionary(parser, mlir_read_attribute, operation));
    *parser->scanner = end;
    return NULL;
}

static dotrt_error *finish_custom_call(struct mlir_parser *parser,
                                       struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    TRY(statement_set_target(parser->arena, statement, true));
    if (!operation->wrapped_attributes.next ||
        !(op_is_elementwise(statement->op) || statement_is_compound(statement, COMPOUND_TOP_K)))
        return NULL;
    return mlir_read_wrapped_attributes(parser, operation);
}

/* jax.export writes top-k as a composite, whose decomposition would sort every element. */
static bool is_top_k_composite(const struct mlir_operation *operation) {
    const struct value_type **types = operation->statement->operand_types;

    return operation->composite && strcmp(operation->composite, "chlo.top_k") == 0 &&
           operation->statement->operands.count == 1 && types && types[0]->shape &&
           statement_result_size(operation->statement, types[0]->shape->rank - 1, &(int64_t){0});
}

dotrt_error *mlir_finish_operation(struct mlir_parser *parser, struct mlir_operation *operation) {
    struct statement *statement = operation->statement;
    const char *stem = operation->stem;

    if (operation->has_triple_parts)
        TRY(mlir_join_triples(parser, operation));

    if (statement->check && operation->literal_type)
        statement->check->literal_shape = operation->literal_type->shape;
    else if (operation->literal_type)
        return finish_constant(operation);

    if (strcmp(stem, "dot") == 0 || strcmp(stem, "broadcast") == 0)
        return derive_dimensions(parser->arena, operation);
    if (strcmp(stem, "torch_index_select") == 0)
        return derive_gather(parser->arena, operation);
    if (strcmp(stem, "custom_call") == 0)
        return finish_custom_call(parser, operation);
    if (strcmp(stem, "scan") == 0)
        return mlir_finish_scan(statement);
    if (strcmp(stem, "composite") == 0)
        TRY(mlir_finish_composite(parser, operation));
    if (is_top_k_composite(operation))
        statement_set_top_k(statement);
    if (statement->op == OP_BITCAST)
        return finish_bitcast(parser->arena, operation);

    /* The only type that tensor.dim and arith.cmpi print is that of an operand. */
    if (strcmp(statement->opcode, "arith.cmpi") == 0)
        statement->type = NULL;
    if (statement->compound == COMPOUND_DIM)
        statement->type = array_type(parser->arena, &(dotrt_shape){DOTRT_S64}, NULL);
    if (statement->kind == STATEMENT_IDENTITY && statement->operands.count != 1)
        statement->kind = STATEMENT_TUPLE;
    return NULL;
}
