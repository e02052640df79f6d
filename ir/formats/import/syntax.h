/* The syntax form: what every reader produces, and the elaborator turns into a program. It holds
 * names where a program holds values, and still has calls and tuples. */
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
    MAX_UNROLLED_SIZE = 250000, /* a loop has to be run to learn its length */
};

/* An array's shape, or a tuple of types. */
struct value_type {
    const dotrt_shape *shape;                 /* NULL for a tuple */
    const struct dynamic_dims *dynamic;       /* NULL if every dimension is a number */
    LIST(const struct value_type *) elements; /* a token is a tuple of nothing */
    const char *tiles;                        /* of an HLO layout, such as "(8,128)"; optional */
};

enum statement_kind {
    STATEMENT_OPERATION,
    STATEMENT_PARAMETER,
    STATEMENT_CALL,
    STATEMENT_LOOP,
    STATEMENT_TUPLE,
    STATEMENT_ELEMENT,
    STATEMENT_IDENTITY,
    STATEMENT_DEPENDENCY, /* the first of its two operands; the second is a token */
    STATEMENT_ZEROS,      /* its type says it all: a token, or memory that is not yet written */
    STATEMENT_COMPOUND,
    STATEMENT_DONE, /* takes the result out of what a start gave */
    STATEMENT_CHECK,
    STATEMENT_GEMM, /* a call of cuBLAS, as XLA writes it */
};

/* Operations of HLO and MLIR that a program holds as several of its own. */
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
};

/* Why something could not be read, which matters only if it is needed. */
struct failure {
    dotrt_code code;
    const char *message; /* NULL if it was read */
};

/* An assertion in one of StableHLO's self-checking files. */
struct check {
    const char *name; /* such as "check.expect_close" */
    bool is_custom_call;

    /* The shape of the statement's literal, if the expected value is written inline. */
    const dotrt_shape *literal_shape;

    /* Negative unless they are given. */
    double tolerance;
    int64_t min_ulp_difference, max_ulp_difference;
};

struct statement {
    enum statement_kind kind;
    int line;
    const char *name;   /* NULL if nothing can refer to it */
    const char *opcode; /* as the text spells it */
    LIST(const char *) operands;
    const struct value_type *type; /* NULL if the text gives none */

    /* One for each operand, if MLIR lists them. A bitcast's has the layout in which it is read. */
    const struct value_type **operand_types;

    enum op op;
    struct attributes attributes;
    uint64_t given; /* a bit for each enum attribute that the text sets */

    int64_t index;     /* a parameter's number, or an element's place; -1 if absent */
    const char *label; /* what the producer calls a parameter, such as "p['w']"; optional */

    /* What is called, what a reduce applies, or a loop's body; by name, or written inline. */
    const char *callee;
    const struct function *region;

    /* Of a loop. It carries its operands, but for the last few, which its regions only read. */
    const char *condition;
    const struct function *condition_region;
    int captured_count;

    enum compound compound;
    const double *epsilon; /* of a batch norm, whose `index` is its feature dimension */

    bool has_workspace; /* its type is a tuple of its result and scratch memory */
    bool is_manual;     /* it passes between whole arrays and a device's shards */

    bool is_start, is_done;           /* the two halves of an asynchronous operation */
    struct int_list joined_dimension; /* of StableHLO's all-to-all */

    const struct check *check;
    const struct xla_gemm *gemm;
    const struct scanner *configuration; /* at a custom call's backend_config, if it has one */
    const struct scanner *aliasing;      /* and at the aliases of its results */
    bool has_side_effect;                /* or calls computations, which dotrt cannot honour */
    struct failure failure;
};

/* What the text says about one array among the entry's results. */
struct result_note {
    int line;
    struct int_list path;          /* the indices that lead to it through the root's tuples */
    const struct value_type *type; /* optional; an array */
    struct int_list strides;       /* optional: the items are NULL if it has none */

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

    /* For the entry: types whose layouts overrule the statements' own, if the text has them. */
    const struct value_type *parameter_types, *result_type;
    LIST(struct result_note) notes;

    struct failure failure; /* the first in its body */
};

struct module {
    const char *source;
    const char *name;
    struct grid grid;
    LIST(struct function *) functions;
    struct table function_names;
    struct function *entry; /* NULL in StableHLO with no @main and no single public function */
};

/* Groups of numbers as they are read. Start with `{0}`. */
struct group_list {
    LIST(int64_t) numbers;
};

dotrt_error *group_list_add(struct arena *arena, struct group_list *list, int64_t member);
void group_list_close(struct arena *arena, struct group_list *list);

static inline struct int_list group_list_items(const struct group_list *list) {
    return (struct int_list){list->numbers.items, list->numbers.count};
}

/* Copies both. `sizing` may be NULL. */
struct value_type *array_type(struct arena *arena, const dotrt_shape *shape,
                              const struct dynamic_dims *dynamic);

/* Gives the type these strides, which hold at every size. */
dotrt_error *strided_type(struct arena *arena, struct int_list strides,
                          const struct value_type **type);

/* Fails past MAX_NESTING. */
dotrt_error *verify_nesting(int depth);

dotrt_error *module_add(struct arena *arena, struct module *module, struct function *function);

/* Consumes a located error in the body that starts at `body`, and moves the scanner past that
 * body. The error comes back only if the body has no end. */
dotrt_error *function_defer_failure(struct function *function, dotrt_error *error,
                                    struct scanner *scanner, struct scanner body);

/* Consumes an error, unless memory has run out. A failure that is there already stays. */
dotrt_error *failure_keep(struct arena *arena, struct failure *failure, dotrt_error *error);

/* The deferred error; NULL if there is none. */
dotrt_error *failure_error(const struct failure *failure);

/* Takes the string that comes next as a parameter's label, if the string can serve as a name. */
dotrt_error *statement_read_label(struct statement *statement, struct scanner *scanner,
                                  bool is_mlir);

/* Sets the kind, and the operation, from an opcode of HLO or JSON. */
dotrt_error *statement_set_opcode(struct statement *statement, const char *opcode);

/* The same for the opcodes that only HLO text has. False for any other. */
bool statement_set_hlo_opcode(struct statement *statement, const char *opcode);

/* True if the statement has the attributes of its `op`, and no others may be passed over. */
static inline bool statement_computes(const struct statement *statement) {
    return statement->kind == STATEMENT_OPERATION || statement->kind == STATEMENT_COMPOUND;
}

static inline bool statement_is_batch_norm(const struct statement *statement) {
    return statement->kind == STATEMENT_COMPOUND && statement->compound <= COMPOUND_BATCH_NORM_GRAD;
}

/* Reads the value of "epsilon" or "feature_index", or refuses the name. */
dotrt_error *statement_read_norm_attribute(struct statement *statement, struct span name,
                                           struct scanner *scanner, bool is_mlir);

/* Remembers where a custom call's attribute starts, if its meaning depends on the target, which may
 * come later. The scanner stays where it is. */
void statement_note_custom_attribute(struct statement *statement, struct span name,
                                     struct scanner *scanner);

/* Turns a custom call into what its target means. One that dotrt does not know is the caller's. */
dotrt_error *statement_set_target(struct arena *arena, struct statement *statement, bool is_mlir);

/* True if the text formats give this target a meaning of their own. */
bool target_is_reserved(const char *target);

/* Reads HLO's "{{0}: (1, {})}" into a list of the operand that each result aliases. */
dotrt_error *read_operand_aliases(struct scanner *scanner, struct int_list *aliases);

/* Notes that the text sets an attribute. Fails if the operation does not take it, or has it. */
dotrt_error *statement_give(struct statement *statement, enum attribute attribute);

/* Fails if the operation lacks an attribute that it needs, or has text that cannot be printed. */
dotrt_error *statement_verify_given(const struct statement *statement);

/* The attribute of this name, among those that the statement's operation takes. */
bool statement_find_attribute(const struct statement *statement, struct span name,
                              enum attribute *attribute);
void statement_offer_attributes(const struct statement *statement, struct suggestion *suggestion);

/* The index of one of an attribute's choices, in either case. */
dotrt_error *choice_find(enum attribute attribute, struct span word, int *choice);

/* False if the attribute has its default value, so that a writer may leave it out. */
bool attribute_is_set(const struct attributes *attributes, enum attribute attribute);

/* Refuses an opcode, and names the nearest thing that works. `stem` is the opcode without its
 * dialect, and `suggestion` has been offered the format's opcodes. */
NEVER_NULL dotrt_error *refuse_opcode(const char *opcode, const char *stem, bool is_mlir,
                                      const struct suggestion *suggestion);

/* Refuses something of a dialect that has to be lowered to StableHLO first; otherwise NULL. */
dotrt_error *refuse_dialect(struct span name);

/* "there is no <what> 'word'", with the nearest name if there is one. */
NEVER_NULL dotrt_error *refuse_unknown(const char *what, const struct suggestion *suggestion);

NEVER_NULL dotrt_error *refuse_second_module(void);
NEVER_NULL dotrt_error *refuse_element_type(struct span name);
