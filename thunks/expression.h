/* All glue has one form: a small program that runs at each point of a nest. It may reduce along the
 * row and go on with the result, so a softmax or a layer norm is one expression.
 *
 * A narrow float is held as f32, and c64 as c128. Such a value keeps its excess precision only on
 * the way to a single arithmetic operation; otherwise its node rounds it, as a store would. */
#pragma once

#include "ir/ops.h"
#include "layout/nest.h"

/* Fusion stops at these, which bound the size of kernels and of the CPU's registers. */
enum {
    MAX_NODES = 384,
    MAX_ACCESSES = 32,
    MAX_REDUCTIONS = 8,
};

enum node_kind {
    NODE_LOAD,
    NODE_CONSTANT,
    NODE_APPLY,
    NODE_REDUCE,
    NODE_STORE,
    NODE_DOT, /* only in a product: the sum over k of its two operands multiplied */
};

/* The attributes that elementwise operations have. */
struct node_attributes {
    enum direction direction;
    bool total_order;
    int exponent_bits, mantissa_bits; /* a dot may round its operands to the latter, if not 0 */
};

struct node {
    enum node_kind kind;
    enum op op;      /* of an apply or a reduce */
    dotrt_type type; /* of the value; the access may keep it in a wider type */
    int operands[3];
    int operand_count;
    int access; /* of a load or a store */
    struct node_attributes attributes;
    unsigned char literal[16]; /* of a constant */

    /* Set by expression_order, and never cleared by it, so that copies of an expression which keep
     * only some of its stores still compute the same values. */
    bool rounds;

    /* Set by expression_finish. */
    bool per_row; /* the same all along the row */
    int ready;    /* how many passes over the row come before its value is known */
};

static inline bool node_applies(const struct node *node, enum op op) {
    return node->kind == NODE_APPLY && node->op == op;
}

/* Compares all fields but those that expression_order and expression_finish derive. */
bool node_equal(const struct node *a, const struct node *b);

/* Once finished, each node comes after its operands, and the stores come last. */
struct expression {
    LIST(struct node) nodes;
    int passes; /* over each row; a reduction sums up during pass `ready - 1` */
};

/* These append a node and return its index. */
int expression_add(struct arena *arena, struct expression *expression, struct node node);
int expression_load(struct arena *arena, struct expression *expression, int access,
                    dotrt_type type);
int expression_constant(struct arena *arena, struct expression *expression, dotrt_type type,
                        struct scalar value);
int expression_unary(struct arena *arena, struct expression *expression, enum op op,
                     dotrt_type type, int operand);
int expression_binary(struct arena *arena, struct expression *expression, enum op op, int lhs,
                      int rhs);
int expression_store(struct arena *arena, struct expression *expression, int access, int value);

/* Gives it nodes of its own, which can be changed without changing those of a clone. */
void expression_unshare(struct arena *arena, struct expression *expression);

int expression_count(const struct expression *expression, enum node_kind kind);

/* Puts each node after its operands and the stores last, merges equal ones, drops the nodes and
 * accesses that no store needs, and marks the nodes that round. */
void expression_order(struct arena *arena, struct expression *expression, struct nest *nest);

/* The same, for nodes and accesses that nothing else shares. */
void expression_order_in_place(struct arena *arena, struct expression *expression,
                               struct nest *nest);

/* The part of expression_order that sets `rounds`. The nodes must be in order. */
void expression_mark_rounding(struct expression *expression);

/* Marks all that the marked nodes are computed from, up to the dots among that. */
void expression_mark_needed(const struct expression *expression, bool *marks);

/* Orders the nodes, puts the axes in memory order, and works out the passes. */
void expression_finish(struct arena *arena, struct expression *expression, struct nest *nest);

/* The access that decides the order of the axes: the largest store, or else the largest load. */
int expression_lead_access(const struct nest *nest);

/* Marks the nodes that run at each element during a pass: its reductions and stores, and the
 * operands of those that are not per row. */
void expression_mark_pass(const struct expression *expression, int pass, bool *runs);

/* True if a finished expression only moves bits from its one load to its one store. */
bool expression_is_copy(const struct expression *expression, const struct nest *nest);

/* What a reduce-precision node does: it keeps `mantissa_bits` below the leading bit, or below
 * `lowest_exponent`; then magnitudes from `overflow` up are infinite, and those under `underflow`
 * are zero. */
struct precision_limits {
    int mantissa_bits, lowest_exponent;
    double overflow, underflow;
};

struct precision_limits precision_limits(const struct node *node);
