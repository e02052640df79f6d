/* The declarations that the files of the StableHLO reader share. */
#pragma once

#include "ir/formats/import/syntax.h"

/* Positions in the text, by name. */
struct mlir_places {
    struct table names;
    LIST(struct scanner) list;
};

/* An argument, and the position of the text after its "loc(". */
struct mlir_location {
    struct statement *argument;
    struct scanner place;
};

struct mlir_parser {
    struct scanner *scanner;
    struct arena *arena;
    int depth; /* of modules, regions and nested attributes */

    /* A program spells a few tensor types thousands of times, so each spelling is parsed once. */
    struct table type_spellings, type_aliases;
    LIST(const struct value_type *) types;

    /* A location may use an alias that the text defines later. */
    struct mlir_places aliases;
    LIST(struct mlir_location) locations;

    /* The blobs of dense_resource. The text is searched for blobs when the first blob is needed. */
    struct scanner start;
    struct mlir_places resources;
    bool has_found_resources;
};

/* An operation that is being read: its statement, and the pieces from which the statement will be
 * completed. */
struct mlir_operation {
    struct statement *statement;
    const char *stem;      /* the opcode without its dialect */
    const char *composite; /* the operation that a composite stands for; optional */

    struct value_type operand_types, result_types;
    const struct value_type *literal_type;

    /* MLIR has a list for each of the three parts of a slice or a padding. */
    struct int_list triple_parts[3];
    bool has_triple_parts;

    int64_t selected_dimension, batch_dimensions; /* of torch_index_select */

    struct int_list layouts[2]; /* of a bitcast's operand and result; the items may be NULL */
    struct scanner
        wrapped_attributes; /* of an operation that is spelt as a custom call or composite */
};

/* ---- types.c ---- */

dotrt_error *mlir_read_type(struct mlir_parser *parser, const struct value_type **type);

/* Reads "!name = type", from after the "!". */
dotrt_error *mlir_read_type_alias(struct mlir_parser *parser);

/* These functions append to a tuple. The first reads "a, b", and the second reads "(a, b)", "()" or
 * "a". */
dotrt_error *mlir_read_types(struct mlir_parser *parser, struct value_type *types);
dotrt_error *mlir_read_type_group(struct mlir_parser *parser, struct value_type *types);

/* Returns the type of all results together: a tuple, unless there is just one result. */
const struct value_type *mlir_joint_type(struct mlir_parser *parser,
                                         const struct value_type *types);

/* ---- dictionaries.c ---- */

/* Reads one entry of a dictionary, from just after its "=". */
typedef dotrt_error *mlir_entry_reader(struct mlir_parser *parser, struct span name, void *context);

/* Reads "{name = value, ...}", or "<{...}>", if one comes next. With no `read_entry`, the entries
 * are skipped. */
dotrt_error *mlir_read_dictionary(struct mlir_parser *parser, mlir_entry_reader *read_entry,
                                  void *context);

/* Reads "#stablehlo.dot<name = value, ...>". Also accepts the part in angle brackets alone, or the
 * dictionary that older MHLO has in its place. */
dotrt_error *mlir_read_record(struct mlir_parser *parser, mlir_entry_reader *read_entry,
                              void *context);

/* Reads @name, @"name" or "name". */
dotrt_error *mlir_read_symbol(struct mlir_parser *parser, const char **name);

/* Skips an attribute's value, with its type. */
dotrt_error *mlir_skip_value(struct mlir_parser *parser);

/* Records a position under a name. The name is not copied. */
void mlir_mark_place(struct mlir_parser *parser, struct mlir_places *places, const char *name,
                     struct scanner place);

/* ---- locations.c ---- */

/* Skips "loc(...)", if it comes next. */
dotrt_error *mlir_skip_location(struct mlir_parser *parser);

/* Skips the location of the function's latest argument, and notes its position, since the location
 * may hold the argument's label. */
dotrt_error *mlir_note_location(struct mlir_parser *parser, const struct function *function);

/* Gives the noted arguments their labels, once the whole text is read. */
dotrt_error *mlir_label_arguments(struct mlir_parser *parser);

/* ---- attributes.c ---- */

/* The context is a struct mlir_operation. */
mlir_entry_reader mlir_read_attribute;

/* Takes an operation's attribute that has no value. */
dotrt_error *mlir_read_flag(struct mlir_parser *parser, struct span name,
                            struct mlir_operation *operation);

/* Interleaves the three lists of a slice or a padding into the statement's list of triples. */
dotrt_error *mlir_join_triples(struct mlir_parser *parser, struct mlir_operation *operation);

/* ---- constants.c ---- */

/* Returns true if the next token starts something that mlir_read_elements accepts. */
bool mlir_elements_follow(struct scanner ahead);

/* Reads "dense<...> : tensor<...>", the same with dense_resource, or a scalar such as "1 : i64". */
dotrt_error *mlir_read_elements(struct mlir_parser *parser, const struct value_type **type,
                                struct attributes *attributes);

/* Reads such elements as the value of a constant or of a check. */
dotrt_error *mlir_read_literal(struct mlir_parser *parser, struct mlir_operation *operation);

/* ---- shardy.c ---- */

/* Reads the pretty form of a Shardy operation, from after the opcode to the ":". */
dotrt_error *mlir_read_shardy_items(struct mlir_parser *parser, struct statement *statement);

/* ---- operations.c ---- */

/* Reads "(%a, %b)". */
dotrt_error *mlir_read_operands(struct mlir_parser *parser, struct statement *statement);

dotrt_error *mlir_read_operand(struct mlir_parser *parser, struct statement *statement);

/* The first function reads "%name: type" as the function's next parameter. The second reads any
 * number of parenthesised lists of such arguments. */
dotrt_error *mlir_read_argument(struct mlir_parser *parser, struct function *function);
dotrt_error *mlir_read_arguments(struct mlir_parser *parser, struct function *function);

/* Reads "{ ... }": one block, with its arguments if it has a label, and its return as the root. */
dotrt_error *mlir_read_block(struct mlir_parser *parser, struct function *function);

/* ---- regions.c ---- */

struct function *mlir_new_region(struct mlir_parser *parser, const char *name);

/* Reads "({...})", or a loop's "({...}, {...})". */
dotrt_error *mlir_read_generic_regions(struct mlir_parser *parser, struct statement *statement);

/* The first function starts after the word "reducer", and the second after the loop's opcode. */
dotrt_error *mlir_read_pretty_reducer(struct mlir_parser *parser, struct statement *reduce);
dotrt_error *mlir_read_pretty_loop(struct mlir_parser *parser, struct mlir_operation *operation);

/* ---- scans.c ---- */

/* Reads from after the opcode to the end of the body. */
dotrt_error *mlir_read_pretty_scan(struct mlir_parser *parser, struct mlir_operation *operation);

/* Replaces the scan's body with a reducer, or refuses the scan. */
dotrt_error *mlir_finish_scan(struct statement *scan);

/* Turns a composite into a scan, if it stands for a cumulative reduction. */
dotrt_error *mlir_finish_composite(struct mlir_parser *parser, struct mlir_operation *operation);

/* ---- opcodes.c ---- */

/* Sets the statement's kind and operation from its opcode, or refuses the opcode. */
dotrt_error *mlir_set_opcode(struct mlir_parser *parser, struct mlir_operation *operation);

/* Returns false unless the name is an elementwise operation with its dialect, such as
 * "mhlo.erf". */
bool mlir_find_elementwise(const char *name, enum op *op);

/* Sets a reduce's reducer from the opcode after "applies". */
dotrt_error *mlir_set_reducer(struct statement *statement, const char *opcode);

/* Goes back to read the wrapped attributes, once the statement's operation is known. */
dotrt_error *mlir_read_wrapped_attributes(struct mlir_parser *parser,
                                          struct mlir_operation *operation);

/* Completes the statement, once its attributes and types are read. */
dotrt_error *mlir_finish_operation(struct mlir_parser *parser, struct mlir_operation *operation);
