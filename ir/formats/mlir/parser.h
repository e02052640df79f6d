/* What the parts of the StableHLO reader share. */
#pragma once

#include "ir/formats/import/syntax.h"

/* Places in the text, by name. */
struct mlir_places {
    struct table names;
    LIST(struct scanner) list;
};

/* An argument, and what follows its "loc". */
struct mlir_location {
    struct statement *argument;
    struct scanner place;
};

struct mlir_parser {
    struct scanner *scanner;
    struct arena *arena;
    int depth; /* of modules, regions and nested attributes */

    /* A program spells a few tensor types thousands of times, so each is read once. */
    struct table type_spellings;
    LIST(const struct value_type *) types;

    /* A location may use an alias that the text defines later. */
    struct mlir_places aliases;
    LIST(struct mlir_location) locations;

    /* The blobs of dense_resource, which are looked for when the first one is needed. */
    struct scanner start;
    struct mlir_places resources;
    bool has_found_resources;
};

/* An operation being read: its statement, and what the statement is still to be derived from. */
struct mlir_operation {
    struct statement *statement;
    const char *stem; /* the opcode without its dialect */
    struct check *check;
    bool is_shardy;

    struct value_type operand_types, result_types;
    const struct value_type *literal_type;

    /* MLIR has a list for each of the three parts of a slice or a padding. */
    struct int_list triple_parts[3];
    bool has_triple_parts;

    int64_t selected_dimension, batch_dimensions; /* of torch_index_select */

    struct int_list layouts[2]; /* of a bitcast's operand and result; the items may be NULL */
    struct scanner wrapped_attributes; /* of an operation that is spelt as a custom call */
};

/* ---- mlir_types.c ---- */

dotrt_error *mlir_read_type(struct mlir_parser *parser, const struct value_type **type);

/* These append to a tuple: "a, b"; and "(a, b)", "()" or "a". */
dotrt_error *mlir_read_types(struct mlir_parser *parser, struct value_type *types);
dotrt_error *mlir_read_type_group(struct mlir_parser *parser, struct value_type *types);

/* The type of a value that stands for all the results: a tuple, unless there is just one. */
const struct value_type *mlir_joint_type(struct mlir_parser *parser,
                                         const struct value_type *types);

/* ---- mlir_dictionaries.c ---- */

/* Reads one entry of a dictionary, from just after its "=". */
typedef dotrt_error *mlir_entry_reader(struct mlir_parser *parser, struct span name, void *context);

/* Reads "{name = value, ...}", or "<{...}>", if one comes next. */
dotrt_error *mlir_read_dictionary(struct mlir_parser *parser, mlir_entry_reader *read_entry,
                                  void *context);

/* Reads "#stablehlo.dot<name = value, ...>", only its part in angle brackets, or an older MHLO's
 * dictionary in its place. */
dotrt_error *mlir_read_record(struct mlir_parser *parser, mlir_entry_reader *read_entry,
                              void *context);

/* Reads @name, @"name" or "name". */
dotrt_error *mlir_read_symbol(struct mlir_parser *parser, const char **name);

/* Skips an attribute's value, with its type. */
dotrt_error *mlir_skip_value(struct mlir_parser *parser);

/* The name is not copied. */
void mlir_mark_place(struct mlir_parser *parser, struct mlir_places *places, const char *name,
                     struct scanner place);

/* ---- mlir_locations.c ---- */

/* Skips "loc(...)", if it comes next. */
dotrt_error *mlir_skip_location(struct mlir_parser *parser);

/* The same after the function's latest argument, whose location may be its label. */
dotrt_error *mlir_note_location(struct mlir_parser *parser, const struct function *function);

/* Gives those arguments their labels, once the whole text is read. */
dotrt_error *mlir_label_arguments(struct mlir_parser *parser);

/* ---- mlir_attributes.c ---- */

/* The context is a struct mlir_operation. */
mlir_entry_reader mlir_read_attribute;

/* Takes an operation's attribute that has no value. */
dotrt_error *mlir_read_flag(struct mlir_parser *parser, struct span name,
                            struct mlir_operation *operation);

/* Turns the three lists of a slice or a padding into the statement's one. */
dotrt_error *mlir_join_triples(struct mlir_parser *parser, struct mlir_operation *operation);

/* ---- mlir_constants.c ---- */

/* True if what mlir_read_elements takes comes next. */
bool mlir_elements_follow(struct scanner ahead);

/* Reads "dense<...> : tensor<...>", the same with dense_resource, or a scalar such as "1 : i64". */
dotrt_error *mlir_read_elements(struct mlir_parser *parser, const struct value_type **type,
                                struct attributes *attributes);

/* Reads those as the value of a constant or of a check. */
dotrt_error *mlir_read_literal(struct mlir_parser *parser, struct mlir_operation *operation);

/* ---- mlir_shardy.c ---- */

/* False unless the statement's opcode is one of Shardy's hints or computations. */
bool mlir_set_shardy_opcode(struct statement *statement);

/* Reads the pretty form of those, from after the opcode to the ":". */
dotrt_error *mlir_read_shardy_items(struct mlir_parser *parser, struct statement *statement);

/* ---- mlir_operations.c ---- */

/* Reads "(%a, %b)". */
dotrt_error *mlir_read_operands(struct mlir_parser *parser, struct statement *statement);

dotrt_error *mlir_read_operand(struct mlir_parser *parser, struct statement *statement);

/* Reads "%name: type" as the function's next parameter; and any number of lists of those. */
dotrt_error *mlir_read_argument(struct mlir_parser *parser, struct function *function);
dotrt_error *mlir_read_arguments(struct mlir_parser *parser, struct function *function);

/* Reads "{ ... }": one block, with its arguments if it has a label, and its return as the root. */
dotrt_error *mlir_read_block(struct mlir_parser *parser, struct function *function);

/* ---- mlir_regions.c ---- */

struct function *mlir_new_region(struct mlir_parser *parser, const char *name);

/* Reads "({...})", or a loop's "({...}, {...})". */
dotrt_error *mlir_read_generic_regions(struct mlir_parser *parser, struct statement *statement);

/* These read on from after the word "reducer", and from after the opcode. */
dotrt_error *mlir_read_pretty_reducer(struct mlir_parser *parser, struct statement *reduce);
dotrt_error *mlir_read_pretty_loop(struct mlir_parser *parser, struct mlir_operation *operation);

/* ---- mlir_opcodes.c ---- */

/* Sets the statement's kind and operation from its opcode, or refuses it. */
dotrt_error *mlir_set_opcode(struct mlir_parser *parser, struct mlir_operation *operation);

/* False unless the name is an elementwise operation with its dialect, such as "mhlo.erf". */
bool mlir_find_elementwise(const char *name, enum op *op);

/* Sets a reduce's reducer from the opcode after "applies". */
dotrt_error *mlir_set_reducer(struct statement *statement, const char *opcode);

/* Completes the statement, once its attributes and types are read. */
dotrt_error *mlir_finish_operation(struct mlir_parser *parser, struct mlir_operation *operation);
