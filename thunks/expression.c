/* Builds the nodes of an expression, and answers questions about them. */
#include "thunks/expression.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"

bool node_equal(const struct node *a, const struct node *b) {
    return a->kind == b->kind && a->op == b->op && a->type == b->type && a->access == b->access &&
           a->operand_count == b->operand_count &&
           memcmp(a->operands, b->operands, sizeof a->operands) == 0 &&
           memcmp(a->literal, b->literal, sizeof a->literal) == 0 &&
           a->attributes.direction == b->attributes.direction &&
           a->attributes.total_order == b->attributes.total_order &&
           a->attributes.exponent_bits == b->attributes.exponent_bits &&
           a->attributes.mantissa_bits == b->attributes.mantissa_bits &&
           a->attributes.allows_fp8 == b->attributes.allows_fp8 &&
           a->attributes.bf16_products == b->attributes.bf16_products;
}

struct coefficient node_coefficient(const struct node *node) {
    if (node->kind != NODE_CONSTANT || type_is_exact(node->type))
        return (struct coefficient){NAN};

    struct scalar value = element_load(node->type, node->literal, 0);
    return (struct coefficient){(double)value.real, (double)value.imag};
}

int expression_add(struct arena *arena, struct expression *expression, struct node node) {
    APPEND(arena, &expression->nodes, node);
    return expression->nodes.count - 1;
}

int expression_load(struct arena *arena, struct expression *expression, int access,
                    dotrt_type type) {
    return expression_add(arena, expression,
                          (struct node){NODE_LOAD, .type = type, .access = access});
}

int expression_constant(struct arena *arena, struct expression *expression, dotrt_type type,
                        struct scalar value) {
    struct node constant = {NODE_CONSTANT, .type = type};
    element_store(type, constant.literal, 0, value);
    return expression_add(arena, expression, constant);
}

int expression_coefficient(struct arena *arena, struct expression *expression,
                           struct coefficient value) {
    return expression_constant(arena, expression, DOTRT_C128,
                               (struct scalar){.real = value.real, .imag = value.imag});
}

int expression_unary(struct arena *arena, struct expression *expression, enum op op,
                     dotrt_type type, int operand) {
    return expression_add(arena, expression,
                          (struct node){NODE_APPLY, op, type, {operand}, .operand_count = 1});
}

int expression_binary(struct arena *arena, struct expression *expression, enum op op, int lhs,
                      int rhs) {
    dotrt_type type = expression->nodes.items[lhs].type;
    return expression_add(arena, expression,
                          (struct node){NODE_APPLY, op, type, {lhs, rhs}, .operand_count = 2});
}

int expression_store(struct arena *arena, struct expression *expression, int access, int value) {
    struct node store = {NODE_STORE, .operands = {value}, .operand_count = 1, .access = access};
    store.type = expression->nodes.items[value].type;
    return expression_add(arena, expression, store);
}

void expression_replace(struct expression *expression, int node, int value) {
    struct node *nodes = expression->nodes.items;
    enum op op = nodes[node].type == nodes[value].type ? OP_COPY : OP_CONVERT;

    nodes[node] = (struct node){NODE_APPLY, op, nodes[node].type, {value}, .operand_count = 1};
}

void expression_unshare(struct arena *arena, struct expression *expression) {
    RELOCATE(arena, &expression->nodes, 0);
}

int expression_count(const struct expression *expression, enum node_kind kind) {
    int count = 0;
    for (int i = 0; i < expression->nodes.count; i++)
        count += expression->nodes.items[i].kind == kind;
    return count;
}

int expression_lead_access(const struct nest *nest) {
    int lead = 0;
    for (int i = 1; i < nest->accesses.count; i++) {
        const struct access *access = &nest->accesses.items[i];
        const struct access *leader = &nest->accesses.items[lead];
        int64_t more = access_elements(nest, access) - access_elements(nest, leader);

        if (more > 0 || (more == 0 && access->writes && !leader->writes))
            lead = i;
    }
    return lead;
}

void expression_mark_pass(const struct expression *expression, int pass, bool *runs) {
    memset(runs, 0, expression->nodes.count * sizeof *runs);

    for (int i = expression->nodes.count - 1; i >= 0; i--) {
        const struct node *node = &expression->nodes.items[i];
        if (node->kind == NODE_REDUCE)
            runs[i] = node->ready == pass + 1;
        if (node->kind == NODE_STORE)
            runs[i] = !node->per_row && pass == expression->passes - 1;

        for (int j = 0; runs[i] && j < node->operand_count; j++)
            runs[node->operands[j]] |= !expression->nodes.items[node->operands[j]].per_row;
    }
}

void expression_mark_needed(const struct expression *expression, bool *marks) {
    for (int i = expression->nodes.count - 1; i >= 0; i--) {
        const struct node *node = &expression->nodes.items[i];
        for (int j = 0; marks[i] && node->kind != NODE_DOT && j < node->operand_count; j++)
            marks[node->operands[j]] = true;
    }
}

void expression_mark_one(const struct expression *expression, int node, bool marks[MAX_NODES]) {
    memset(marks, 0, MAX_NODES * sizeof *marks);
    marks[node] = true;
    expression_mark_needed(expression, marks);
}

bool expression_is_copy(const struct expression *expression, const struct nest *nest) {
    const struct access *accesses = nest->accesses.items;
    return expression->nodes.count == 2 && nest->accesses.count == 2 &&
           accesses[0].buffer != INDEX_BUFFER && accesses[0].type == accesses[1].type &&
           expression->nodes.items[0].type == accesses[0].type;
}

struct precision_limits precision_limits(const struct node *node) {
    const struct type_info *type = &type_table[node->type];
    struct precision_limits limits = {
        .mantissa_bits = (int)min64(node->attributes.mantissa_bits, type->mantissa_bits),
        .lowest_exponent = 1 - type->bias,
        .overflow = ldexp(2, ilogb(type_largest(node->type))),
    };

    if (node->attributes.exponent_bits < type->exponent_bits) {
        int bias = (1 << (node->attributes.exponent_bits - 1)) - 1;
        limits.overflow = ldexp(2, bias);
        limits.underflow = ldexp(2, -bias);
    }
    return limits;
}
