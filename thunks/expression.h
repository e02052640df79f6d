/* An expression is an elementwise and reduction fusion, like XLA's loop and input fusions: a small
 * DAG that runs at each point of a loop nest. The nest's row axes are the ones that reductions run
 * along. An expression may go on computing with a reduced value, in a further pass over the row, so
 * a softmax or a layer norm is one expression.
 *
 * Registers hold a narrow float as f32, and c64 as c128. Such a value keeps its excess precision
 * only on the way to a single arithmetic operation. Otherwise its node rounds the value, as a store
 * would. */
#pragma once

#include "ir/ops.h"
#include "layout/nest.h"

/* Fusion stops at these limits, which bound the size of a kernel and of the CPU's register file. */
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
    NODE_DOT, /* only in a product or a contraction: the sum over k of lhs * rhs */
};

/* The attributes that elementwise operations have. */
struct node_attributes {
    enum direction direction;
    bool total_order;

    /* Of reduce-precision; a dot has 10 mantissa bits if it may use TF32. */
    int exponent_bits, mantissa_bits;
    int bf16_products; /* of a dot; see dot_bf16_products */
    bool allows_fp8;   /* of a dot, as its instruction says */
};

struct node {
    enum node_kind kind;
    enum op op;      /* of an apply or a reduce */
    dotrt_type type; /* of the value; memory may hold it in a wider type */
    int operands[3];
    int operand_count;
    int access; /* of a load or a store */
    struct node_attributes attributes;
    unsigned char literal[16]; /* of a constant */

    /* The value is rounded to its type. expression_order sets this and never clears it, so a copy
     * of an expression that keeps only some of the stores still computes the same values. */
    bool rounds;

    /* Set by expression_finish. */
    bool per_row; /* the value is the same all along the row */
    int ready;    /* the number of passes over the row that the value waits for */
};

static inline bool node_applies(const struct node *node, enum op op) {
    return node->kind == NODE_APPLY && node->op == op;
}

/* A real or complex factor, in double precision. */
struct coefficient {
    double real, imag;
};

/* Returns the value of a floating-point constant, or NaN for any other node. */
struct coefficient node_coefficient(const struct node *node);

/* Compares all fields but those that expression_order and expression_finish derive. */
bool node_equal(const struct node *a, const struct node *b);

/* In a finished expression each node comes after its operands, and the stores come last. */
struct expression {
    LIST(struct node) nodes;
    int passes; /* over each row; a reduction accumulates during pass `ready - 1` */
};

/* These append a node and return its index. */
int expression_add(struct arena *arena, struct expression *expression, struct node node);
int expression_load(struct arena *arena, struct expression *expression, int access,
                    dotrt_type type);
int expression_constant(struct arena *arena, struct expression *expression, dotrt_type type,
                        struct scalar value);
int expression_coefficient(struct arena *arena, struct expression *expression,
                           struct coefficient value);
int expression_unary(struct arena *arena, struct expression *expression, enum op op,
                     dotrt_type type, int operand);
int expression_binary(struct arena *arena, struct expression *expression, enum op op, int lhs,
                      int rhs);
int expression_store(struct arena *arena, struct expression *expression, int access, int value);

/* Makes a node take another node's value, converted to its own type. The other node may come later,
 * until the nodes are ordered again. */
void expression_replace(struct expression *expression, int node, int value);

/* Copies the nodes, so that changing them does not change a clone of the thunk. */
void expression_unshare(struct arena *arena, struct expression *expression);

int expression_count(const struct expression *expression, enum node_kind kind);

/* Sorts the nodes topologically with the stores last, merges equal nodes (CSE), drops the nodes and
 * accesses that no store needs, and marks the nodes that round. */
void expression_order(struct arena *arena, struct expression *expression, struct nest *nest);

/* The same, for nodes and accesses that nothing else shares. */
void expression_order_in_place(struct arena *arena, struct expression *expression,
                               struct nest *nest);

/* The part of expression_order that sets `rounds`. The nodes must be in order. */
void expression_mark_rounding(struct expression *expression);

/* Also marks the nodes that the marked ones are computed from, but not the operands of a dot. */
void expression_mark_needed(const struct expression *expression, bool *marks);

/* The same, starting from one node and no other marks. */
void expression_mark_one(const struct expression *expression, int node, bool marks[MAX_NODES]);

/* Finishes an expression, which gives it the canonical form that solvers take: orders the nodes,
 * puts the axes in memory order, and counts the passes. */
void expression_finish(struct arena *arena, struct expression *expression, struct nest *nest);

/* Returns the access that decides the order of the axes: the largest, with stores winning ties. */
int expression_lead_access(const struct nest *nest);

/* Marks the nodes that run for each element during one pass over the row: the pass's reductions and
 * stores, and those of their inputs that vary along the row. */
void expression_mark_pass(const struct expression *expression, int pass, bool *runs);

/* True if a finished expression only moves bits from its one load to its one store. */
bool expression_is_copy(const struct expression *expression, const struct nest *nest);

/* A reduce-precision node keeps `mantissa_bits` below the leading bit, or below `lowest_exponent`
 * for a subnormal. Magnitudes from `overflow` up then become infinite, and magnitudes under
 * `underflow` become zero. */
struct precision_limits {
    int mantissa_bits, lowest_exponent;
    double overflow, underflow;
};

struct precision_limits precision_limits(const struct node *node);
