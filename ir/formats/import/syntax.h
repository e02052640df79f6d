/* The syntax tree, which every reader produces and the elaborator turns into a program. Unlike a
 * program, the tree refers to operands by name, and still has calls, loops and tuples. */
#pragma once

#include "base/table.h"
#include "base/text.h"
#include "ir/dynamic/formulas.h"
#include "ir/formats/text/scanner.h"
#include "ir/ops.h"

enum {
    MAX_TEXT_BYTES = 512 << 20,
    MAX_NESTING = 64, /* of tuples, regions and modules */
    MAX_CALL_DEPTH = 128,
    MAX_INLINED_SIZE = 1000000,
    MAX_UNROLLED_SIZE = 250000, /* of the copies of reducers and comparators */
};

/* An array's shape, or a tuple of types. */
struct value_type {
    const dotrt_shape *shape;                 /* NULL for a tuple */
    const struct dynamic_dims *dynamic;       /* NULL if the shape is static */
    LIST(const struct value_type *) elements; /* a token is an empty tuple */
    const char *tiles; /* an HLO layout's tiles, such as "(8,128)"; optional */
};

enum statement_kind {
    STATEMENT_OPERATION,
    STATEMENT_PARAMETER,
    STATEMENT_CALL,
    STATEMENT_LOOP,
    STATEMENT_CONDITIONAL,
    STATEMENT_TUPLE,
    STATEMENT_ELEMENT,
    STATEMENT_IDENTITY,
    STATEMENT_DEPENDENCY, /* forwards its first operand; the second is a token */
    STATEMENT_ZEROS,      /* a token or an uninitialised buffer, given by its type alone */
    STATEMENT_COMPOUND,
    STATEMENT_DONE, /* takes the result from an asynchronous start's tuple */
    STATEMENT_CHECK,
    STATEMENT_GEMM, /* one of XLA's cuBLAS custom calls */
};

/* Operations of HLO and MLIR that the importer decomposes into several instructions. */
enum compound {
    COMPOUND_BATCH_NORM_INFERENCE,
    COMPOUND_BATCH_NORM_TRAINING,
    COMPOUND_BATCH_NORM_GRAD,
    COMPOUND_BROADCASTING, /* the statement's elementwise operation, with NumPy's broadcasts */
    COMPOUND_CONSTANT_LIKE,
    COMPOUND_IS_INF,
    COMPOUND_IS_POSITIVE_INF,
    COMPOUND_IS_NEGATIVE_INF,
    COMPOUND_FROM_ELEMENTS,
    COMPOUND_DIM,
    COMPOUND_SHAPE_OF,
    COMPOUND_CONSTANT_SLICE, /* real_dynamic_slice, whose length must be known */
    COMPOUND_ASSERT,
    COMPOUND_TOP_K,          /* takes the attributes of OP_SORT */
    COMPOUND_SCAN,           /* takes the attributes of OP_CUMULATIVE */
    COMPOUND_REDUCE_WINDOW,  /* takes the attributes of OP_REDUCE */
    COMPOUND_DYNAMIC_WINDOW, /* the same, with the window in its last WINDOW_OPERANDS operands */
};

enum window_part {
    WINDOW_SIZE,
    WINDOW_STRIDE,
    WINDOW_BASE_DILATION,
    WINDOW_DILATION,
    WINDOW_LOW,
    WINDOW_HIGH,
    WINDOW_PARTS,
    WINDOW_OPERANDS = WINDOW_PARTS - 1, /* one table holds both paddings */
};

/* The window of a reduce-window. A part that the text omits is empty. */
struct reduce_window {
    struct numbers parts[WINDOW_PARTS];
};

/* A deferred error: why something could not be read. The error is reported only if that part is
 * needed. */
struct failure {
    dotrt_code code;
    const char *message; /* NULL if there was no error */
};

/* An assertion in one of StableHLO's self-checking files. */
struct check {
    const char *name; /* such as "check.expect_close" */
    bool is_custom_call;

    /* The shape of the statement's literal, if the expected value is written inline. */
    const dotrt_shape *literal_shape;

    /* These fields are negative unless the text gives them. */
    double tolerance;
    int64_t min_ulp_difference, max_ulp_difference;
};

/* What JSON says about the value of one of the program's parameters. */
struct weight_note {
    bool is_constant;
    const char *file, *tensor; /* optional; the file is relative to the program's folder */
};

/* A branch of a conditional: the name of a computation, or an inline region. */
struct branch_body {
    const char *name;
    const struct function *region;
};

struct statement {
    enum statement_kind kind;
    int line;
    const char *name;   /* NULL if nothing can refer to the statement */
    const char *opcode; /* as the text spells it */
    LIST(const char *) operands;
    const struct value_type *type; /* NULL if the text gives none */

    /* The operands' types, if MLIR lists them. The type of a bitcast's operand has the layout in
     * which the operand is read. */
    const struct value_type **operand_types;

    enum op op;
    struct attributes attributes;
    uint64_t given; /* a bit for each enum attribute that the text sets */

    int64_t index;        /* a parameter's number, or a tuple index; -1 if absent */
    const char *label;    /* what the producer calls a parameter, such as "p['w']"; optional */
    const char *metadata; /* one line of JSON; optional */
    struct weight_note weight;

    /* A call's target, a loop's body, a reducer or a comparator: a name or an inline region. */
    const char *callee;
    const struct function *region;

    /* A loop's condition. */
    const char *condition;
    const struct function *condition_region;

    LIST(struct branch_body) branches; /* with a pred for an index, the true branch is first */

    /* The last operands are values of the enclosing scope that the regions read. Each is also one
     * of the last parameters of each region. */
    int captured_count;

    enum compound compound;
    const double *epsilon;        /* of a batch norm, whose `index` is the feature dimension */
    struct reduce_window *window; /* optional */
    bool is_smallest;             /* of a top-k */
    bool is_reversed;             /* of a scan */

    bool has_workspace; /* the type is a tuple of the result and a workspace */
    bool is_manual;     /* a shard_map's boundary, between whole arrays and shards */

    bool is_start, is_done;           /* the two halves of an asynchronous operation */
    struct int_list joined_dimension; /* concat_dimension of StableHLO's all-to-all */

    struct check *check;
    const struct xla_gemm *gemm;
    const struct scanner *configuration; /* points at a custom call's backend_config, if any */
    const struct scanner *aliasing;      /* points at a custom call's aliases, if any */
    const struct scanner *called;        /* points at a custom call's computations, if any */
    const char *message;                 /* of a shape assertion, in full */
    bool has_side_effect;                /* also set if the custom call calls computations */
    struct failure failure;
};

/* What the text says about one array among the entry's results. */
struct result_note {
    int line;
    struct int_list path;          /* the tuple indices that lead from the root to the array */
    const struct value_type *type; /* optional; an array type */
    struct int_list strides;       /* optional; the items are NULL if there are no strides */
    const char *label;             /* optional; the port's name */

    bool is_alias;
    int64_t parameter;
    struct int_list parameter_path;
};

/* One of HLO's computations, or a function or region of MLIR. */
struct function {
    const char *name;
    int line;
    bool is_private, is_region; /* in MLIR */
    LIST(struct statement *) statements;
    const struct statement *root;

    /* For the entry: the types in entry_computation_layout, if any. Their layouts override the
     * statements' layouts. */
    const struct value_type *parameter_types, *result_type;
    LIST(struct result_note) notes;

    struct failure failure; /* the first deferred error in the body */
};

struct module {
    const char *source;
    const char *folder; /* as in struct annotations */
    const char *name;
    struct grid grid;
    bool broadcasts_scalars; /* an elementwise operation may mix scalars and arrays */
    LIST(struct function *) functions;
    struct table function_names;
    struct function *entry; /* NULL in StableHLO with no @main and no single public function */
};

/* Replica groups as they are being read. Start with `{0}`. */
struct group_list {
    LIST(int64_t) numbers;
};

dotrt_error *group_list_add(struct arena *arena, struct group_list *list, int64_t member);
void group_list_close(struct arena *arena, struct group_list *list);

static inline struct int_list group_list_items(const struct group_list *list) {
    return (struct int_list){list->numbers.items, list->numbers.count};
}

/* Makes an array type, and copies both arguments. `dynamic` may be NULL. */
struct value_type *array_type(struct arena *arena, const dotrt_shape *shape,
                              const struct dynamic_dims *dynamic);

/* Gives the type these strides, which stay the same at every size. */
dotrt_error *strided_type(struct arena *arena, struct int_list strides,
                          const struct value_type **type);

/* Fails past MAX_NESTING. */
dotrt_error *verify_nesting(int depth);

dotrt_error *module_add(struct arena *arena, struct module *module, struct function *function);

/* Appends a copy of the statement, and returns the copy. */
struct statement *function_add(struct arena *arena, struct function *function,
                               struct statement statement);

/* Returns the first statement of this name, or NULL. */
const struct statement *function_find(const struct function *function, const char *name);

/* Maps each name to the index of the first statement that has the name. */
struct table function_index(struct arena *arena, const struct function *function);

/* Offers the names of all statements but `except`, which may be NULL. */
void function_offer_names(const struct function *function, const struct statement *except,
                          struct suggestion *suggestion);

/* Makes the statement a check with default tolerances. */
void statement_set_check(struct arena *arena, struct statement *statement, const char *name,
                         bool is_custom_call);

/* Defers a located error in the body that starts at `body`, and moves the scanner past that body.
 * Returns an error only if the body has no end or memory has run out. */
dotrt_error *function_defer_failure(struct function *function, dotrt_error *error,
                                    struct scanner *scanner, struct scanner body);

/* Consumes an error and stores it in `failure`, unless an earlier failure is stored there. An
 * out-of-memory error is returned instead. */
dotrt_error *failure_keep(struct arena *arena, struct failure *failure, dotrt_error *error);

/* Returns the deferred error, or NULL. */
dotrt_error *failure_error(const struct failure *failure);

/* Takes the string that comes next as a parameter's label, if the string can serve as a name. */
dotrt_error *statement_read_label(struct statement *statement, struct scanner *scanner,
                                  bool is_mlir);

/* What an opcode that is not in the operation table stands for. */
struct opcode_row {
    const char *opcode;
    enum statement_kind kind;
    enum op op;
    enum compound compound;
    bool is_start;
};

/* Sets the statement from the opcode's row. Returns false if there is no such row. */
bool statement_set_from(struct statement *statement, const char *opcode,
                        const struct opcode_row *rows, int count);

/* Sets the kind, and the operation, from an opcode of HLO or JSON. */
dotrt_error *statement_set_opcode(struct statement *statement, const char *opcode);

/* Like statement_set_opcode, for the opcodes that only HLO text has. Returns false for any other
 * opcode. */
bool statement_set_hlo_opcode(struct statement *statement, const char *opcode);

/* Returns true if the statement takes the attributes of its `op`, so that an unknown attribute is
 * an error. */
static inline bool statement_computes(const struct statement *statement) {
    return statement->kind == STATEMENT_OPERATION || statement->kind == STATEMENT_COMPOUND;
}

static inline bool statement_is_batch_norm(const struct statement *statement) {
    return statement->kind == STATEMENT_COMPOUND && statement->compound <= COMPOUND_BATCH_NORM_GRAD;
}

static inline bool statement_is_compound(const struct statement *statement,
                                         enum compound compound) {
    return statement->kind == STATEMENT_COMPOUND && statement->compound == compound;
}

/* Returns true for the operations whose `to_apply` is a reducer, a combiner or a comparator. */
bool statement_applies(const struct statement *statement);

/* Notes that the text gives such a statement its computation. Fails for any other statement. */
dotrt_error *statement_give_region(struct statement *statement);

/* Returns how many arrays such a statement reduces, updates or sorts. */
int statement_array_count(const struct statement *statement);

/* Gives a dimension of the first of several results, if the text declares that size as a number. */
bool statement_result_size(const struct statement *statement, int64_t dimension, int64_t *size);

/* Returns a part of the statement's window, for a reader to fill. */
struct numbers *statement_window_part(struct arena *arena, struct statement *statement,
                                      enum window_part part);

/* Reads the value of "largest". */
dotrt_error *statement_read_largest(struct statement *statement, struct scanner *scanner);

/* Reads the value of "epsilon" or "feature_index", or refuses the name. */
dotrt_error *statement_read_norm_attribute(struct statement *statement, struct span name,
                                           struct scanner *scanner, bool is_mlir);

/* Remembers where a custom call's attribute starts, if the attribute's meaning depends on the
 * target, which may come later. The scanner does not move. */
void statement_note_custom_attribute(struct statement *statement, struct span name,
                                     struct scanner *scanner);

/* Turns a custom call into the statement that its target stands for. An unknown target stays a
 * custom call of the user's. */
dotrt_error *statement_set_target(struct arena *arena, struct statement *statement, bool is_mlir);

/* Turns a custom call or a composite into a top-k. */
void statement_set_top_k(struct statement *statement);

/* Returns true if the text formats give this target a built-in meaning. */
bool target_is_reserved(const char *target);

/* Reads HLO's "{{0}: (1, {})}" into a list of the operand that each result aliases. */
dotrt_error *read_operand_aliases(struct scanner *scanner, struct int_list *aliases);

/* Notes that the text sets an attribute. Fails if the operation does not take the attribute, or if
 * the attribute was already set. */
dotrt_error *statement_give(struct statement *statement, enum attribute attribute);

/* Fails if a required attribute is missing, or if a custom call's target or config is reserved or
 * not printable. */
dotrt_error *statement_verify_given(const struct statement *statement);

/* Finds the attribute of this name, among the attributes that the statement's operation takes. */
bool statement_find_attribute(const struct statement *statement, struct span name,
                              enum attribute *attribute);
void statement_offer_attributes(const struct statement *statement, struct suggestion *suggestion);

/* Finds the index of one of an attribute's choices, ignoring case. */
dotrt_error *choice_find(enum attribute attribute, struct span word, int *choice);

/* Returns false if the attribute has its default value, so that a writer may omit the attribute. */
bool attribute_is_set(const struct attributes *attributes, enum attribute attribute);

/* Writes an integer, a flag, or a string or a choice in quotes. The formats spell these alike. */
void attribute_write_scalar(struct text *text, const struct attributes *attributes,
                            enum attribute attribute);

/* Refuses an opcode, and names the nearest thing that works. `stem` is the opcode without its
 * dialect. The caller has offered the format's opcodes to `suggestion`. */
NEVER_NULL dotrt_error *refuse_opcode(const char *opcode, const char *stem, bool is_mlir,
                                      const struct suggestion *suggestion);

/* Refuses a name from a dialect that has to be lowered to StableHLO first. Returns NULL for any
 * other name. */
dotrt_error *refuse_dialect(struct span name);

/* Returns "there is no <what> 'word'", with the nearest name if there is one. */
NEVER_NULL dotrt_error *refuse_unknown(const char *what, const struct suggestion *suggestion);

NEVER_NULL dotrt_error *refuse_second_module(void);
NEVER_NULL dotrt_error *refuse_element_type(struct span name);
