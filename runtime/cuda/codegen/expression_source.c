#include "runtime/cuda/codegen/expression_source.h"

#include "base/numbers.h"
#include "runtime/cuda/cost/tensor_cores.h"
#include "thunks/product.h"

enum {
    /* A shorter axis does not repay the time to compile a tail. */
    FEWEST_WITH_TAIL = 1 << 16,
    SHORTEST_ROW_WITH_TAIL = 1 << 13,

    VECTOR_BYTES = 16,
    UNROLLED_NODES = 512, /* node evaluations in one thread's straight-line code */
    COSTLY_NODE = 8,      /* the nodes that a math function such as exp counts as */
};

int widest_vector(const struct kernel *kernel, int index, enum role along, int limit) {
    int count = access_vector(&kernel->step->nest, thunk_access(kernel->step, index), along,
                              kernel_alignment(kernel, index), limit);

    /* In a general kernel the vector is full or absent, because each width in between would be one
     * more kernel to compile. */
    return kernel->conditions->is_general && count < limit ? 1 : count;
}

int affordable_unrolling(const struct kernel *kernel, int vector, int limit) {
    const struct expression *expression = &kernel->step->expression;
    int size = 0;

    FOR_EACH(const struct node *, node, expression->nodes) {
        size += node->kind == NODE_APPLY && op_table[node->op].costly ? COSTLY_NODE : 1;
    }

    while (limit > 1 && limit * vector * size > UNROLLED_NODES)
        limit /= 2;
    return limit;
}

/* Takes enough points for 16 bytes of the narrowest array, but at most 32 bytes of the widest. */
int choose_vector(const struct kernel *kernel, enum role along) {
    const struct nest *nest = &kernel->step->nest;
    int64_t narrowest = VECTOR_BYTES, widest = 1;

    for (int i = 0; i < nest->accesses.count; i++) {
        if (widest_vector(kernel, i, along, 2) > 1) {
            narrowest = min64(narrowest, type_bytes(nest->accesses.items[i].type));
            widest = max64(widest, type_bytes(nest->accesses.items[i].type));
        }
    }

    int limit = affordable_unrolling(
        kernel, 1, (int)min64(VECTOR_BYTES / narrowest, 2 * VECTOR_BYTES / widest));
    return widest_vector(kernel, expression_lead_access(nest), along, limit);
}

const struct thunk *without_tail(struct arena *arena, const struct thunk *step, enum role along) {
    const struct nest *nest = &step->nest;
    int axis = nest_find(nest, along);
    if (axis < 0 || nest->extents[axis].value != nest_size(nest, along) ||
        nest->extents[axis].value <
            (along == ROLE_ROW ? SHORTEST_ROW_WITH_TAIL : FEWEST_WITH_TAIL) ||
        sym_divisor(nest->extents[axis]) % VECTOR_BYTES == 0)
        return step;

    struct thunk *copy = thunk_clone(arena, step);
    copy->nest.extents[axis] = sym(round_up(nest->extents[axis].value, VECTOR_BYTES));
    return copy;
}

/* Prints an index and the extent of its axis. A kernel may ask for the address of a point past the
 * end, which it then does not load, so the point is clamped before the index is read. */
static void print_index(struct kernel *kernel, int axis, struct points points) {
    const struct nest *nest = &kernel->step->nest;
    int index = nest_lookup_index(nest, axis);

    for (enum role role = ROLE_OUTER; role <= ROLE_K; role++) {
        if (points.at[role])
            points.at[role] = arena_printf(kernel->body.arena, "lesser<index>(%s, %s - 1)",
                                           points.at[role], kernel_size(kernel, nest, role));
    }

    text_printf(&kernel->body, "element_at(%s, ", kernel_pointer(kernel, index));
    print_place(kernel, index, points);
    text_printf(&kernel->body, "), %s", kernel_extent(kernel, axis));
}

void print_lookup(struct kernel *kernel, int axis, struct points points) {
    text_add(&kernel->body, "clamp_index<offset>(");
    print_index(kernel, axis, points);
    text_add(&kernel->body, ")");
}

void print_place(struct kernel *kernel, int access, struct points points) {
    const struct nest *nest = &kernel->step->nest;
    text_add(&kernel->body, kernel_start(kernel, access));

    for (enum role role = ROLE_OUTER; role <= ROLE_K; role++) {
        if (points.tabulated && points.tabulated[access] >> role & 1) {
            text_printf(&kernel->body, " + %s%d[t%s]", points.at[role], access, points.at[role]);
        } else if (points.at[role] &&
                   access_moves_along(nest, thunk_access(kernel->step, access), role)) {
            text_add(&kernel->body, " + ");
            print_offset(kernel, &kernel->body, nest, access, role, points.at[role]);
        }
    }

    for (int axis = 0; axis < nest->rank; axis++) {
        if (access_looks_up(nest, thunk_access(kernel->step, access), axis)) {
            text_printf(&kernel->body, " + %s * ", kernel_stride(kernel, access, axis));
            print_lookup(kernel, axis, points);
        }
    }
}

/* True if no stride leads from one of the points to the next. */
static bool jumps_between(const struct kernel *kernel, int access, struct points points) {
    const struct nest *nest = &kernel->step->nest;
    return points.count > 1 && access_jumps_along(nest, thunk_access(kernel->step, access),
                                                  nest_find(nest, points.along));
}

/* The point whose index among the points is the variable `each`. */
static struct points each_point(const struct kernel *kernel, struct points points) {
    const char *first = points.at[points.along];

    points.at[points.along] = arena_printf(kernel->body.arena, "%s + each", first ? first : "0");
    points.count = 1;
    return points;
}

bool moves_as_vector(const struct kernel *kernel, int access, struct points points) {
    return points.count > 1 &&
           widest_vector(kernel, access, points.along, points.count) == points.count;
}

/* Prints a load's or a store's call up to its last argument, which is the offset. */
static void print_transfer(struct kernel *kernel, const char *verb, int index,
                           struct points points) {
    struct text *text = &kernel->body;
    int inner = nest_find(&kernel->step->nest, points.along);
    const char *pointer = kernel_pointer(kernel, index);

    if (moves_as_vector(kernel, index, points))
        text_printf(text, "%s_vector<%d>(%s, ", verb, points.count, pointer);
    else
        text_printf(text, "%s_strided<%d>(%s, %s, ", verb, points.count, pointer,
                    points.count > 1 ? kernel_stride(kernel, index, inner) : "offset(0)");

    print_place(kernel, index, points);
}

void print_load(struct kernel *kernel, int access, struct points points) {
    if (points.staged && points.staged[access]) {
        text_printf(&kernel->body, "staged%d.get<%d>(tx, ty)", access, points.count);
        return;
    }

    bool jumps = jumps_between(kernel, access, points);
    if (jumps)
        text_printf(&kernel->body, "load_each<%d>([&](index each) { return ", points.count);

    print_transfer(kernel, "load", access, jumps ? each_point(kernel, points) : points);
    text_add(&kernel->body, jumps ? "); })" : ")");
}

static void print_store(struct kernel *kernel, int access, struct points points,
                        const char *values) {
    const struct nest *nest = &kernel->step->nest;

    if (jumps_between(kernel, access, points)) {
        text_printf(&kernel->body, "store_each(%s, [&](index each, auto element) {\n", values);
        print_store(kernel, access, each_point(kernel, points), "element");
        text_add(&kernel->body, "});\n");
        return;
    }

    for (int axis = 0; axis < nest->rank; axis++) {
        if (access_looks_up(nest, thunk_access(kernel->step, access), axis) &&
            thunk_access(kernel->step, nest_lookup_index(nest, axis))->index_use == INDEX_DROPS) {
            text_add(&kernel->body, "if (is_in_range(");
            print_index(kernel, axis, points);
            text_add(&kernel->body, ")) ");
        }
    }
    print_transfer(kernel, "store", access, points);
    text_printf(&kernel->body, ", %s);\n", values);
}

void print_function_name(struct text *text, enum op op) {
    text_add(text, "op_");
    for (const char *letter = op_name(op); *letter; letter++)
        text_append(text, *letter == '-' ? "_" : letter, 1);
}

static void print_operation_name(struct text *text, enum op op, dotrt_type type) {
    text_printf(text, "math<%s>::", type_name(type));
    print_function_name(text, op);
}

void print_combiner(struct text *text, const struct node *reduce) {
    text_add(text, "[](auto a, auto b) { return ");
    print_operation_name(text, reduce->op, reduce->type);
    text_add(text, "(a, b); }");
}

/* An operation's attributes come before its operands. */
static void print_call_start(struct text *text, const struct node *node, dotrt_type operand_type) {
    print_operation_name(text, node->op, operand_type);

    if (node->op == OP_COMPARE) {
        text_printf(text, "%s(%s, ", node->attributes.total_order ? "_in_total_order" : "",
                    attribute_table[ATTRIBUTE_DIRECTION].choices[node->attributes.direction]);
    } else if (node->op == OP_REDUCE_PRECISION) {
        struct precision_limits limits = precision_limits(node);
        text_printf(text, "(%d, %d, ", limits.mantissa_bits, limits.lowest_exponent);
        print_constant(text, node->type, (struct scalar){.real = limits.overflow});
        text_add(text, ", ");
        print_constant(text, node->type, (struct scalar){.real = limits.underflow});
        text_add(text, ", ");
    } else {
        text_add(text, "(");
    }
}

/* A conversion that is exact skips the rounding to 16 bits. Rounding takes far longer than
 * widening, and quantised weights are converted by the billion. */
static dotrt_type converted_type(const struct thunk *step, const struct node *convert) {
    const struct node *from = &step->expression.nodes.items[convert->operands[0]];
    bool is_as_stored =
        type_is_exact(from->type) ||
        (from->kind == NODE_LOAD && thunk_access(step, from->access)->type == from->type);

    return is_as_stored && type_kind(convert->type) == KIND_FLOAT &&
                   type_bits(convert->type) == 16 && type_bits(from->type) <= 8 &&
                   fits_in(from->type, convert->type)
               ? DOTRT_F32
               : convert->type;
}

/* The type whose `math` functions an operation calls. */
static dotrt_type function_type(const struct kernel *kernel, const struct node *node) {
    dotrt_type type = kernel->step->expression.nodes.items[node->operands[0]].type;
    bool has_approximation = node->op == OP_EXP || node->op == OP_TANH || node->op == OP_DIVIDE;
    return kernel->is_coarse && has_approximation && type == DOTRT_F32 ? DOTRT_BF16 : type;
}

static void print_application(struct kernel *kernel, const struct node *node) {
    struct text *text = &kernel->body;
    const int *operands = node->operands;

    if (node->op == OP_SELECT) {
        text_printf(text, "v%d ? v%d : v%d", operands[0], operands[1], operands[2]);
        return;
    }

    if (node->op == OP_COPY)
        text_add(text, "(");
    else if (node->op == OP_CONVERT)
        text_printf(text, "math<%s>::from(", type_name(converted_type(kernel->step, node)));
    else
        print_call_start(text, node, function_type(kernel, node));

    for (int i = 0; i < node->operand_count; i++)
        text_printf(text, "%sv%d", i > 0 ? ", " : "", operands[i]);
    text_add(text, ")");
}

int stored_value(const struct thunk *step, const struct node *store) {
    const struct node *nodes = step->expression.nodes.items, *value = &nodes[store->operands[0]];
    bool only_rounds = value->kind == NODE_APPLY && value->op == OP_CONVERT &&
                       value->type == thunk_access(step, store->access)->type &&
                       type_widened(value->type) == DOTRT_F32 &&
                       type_widened(nodes[value->operands[0]].type) == DOTRT_F32;

    return only_rounds && step->expression.passes == 0 ? value->operands[0] : store->operands[0];
}

/* Prints a node's statement for one point, whose index in the vector is `lane`. */
static void print_statement(struct kernel *kernel, int index, const char *lane, enum role along) {
    const struct node *nodes = kernel->step->expression.nodes.items;
    const struct node *node = &nodes[index];
    struct text *text = &kernel->body;

    if (node->kind == NODE_STORE) {
        text_printf(text, "narrow(out%d.items[%s], v%d);\n", index, lane,
                    stored_value(kernel->step, node));
        return;
    }

    if (node->kind == NODE_REDUCE && along == ROLE_OUTER)
        text_printf(text, "auto &v%d = parts%d[%s];\n", index, index, lane);

    text_printf(text, "%sv%d = ", node->kind == NODE_REDUCE ? "" : "auto ", index);
    if (node->rounds)
        text_printf(text, "math<%s>::from(", type_name(node->type));

    if (node->kind == NODE_LOAD) {
        text_printf(text, "widen(in%d.items[%s])", index, lane);
    } else if (node->kind == NODE_CONSTANT) {
        print_constant(text, node->type, element_load(node->type, node->literal, 0));
    } else if (node->kind == NODE_DOT) {
        text_printf(text, "math<%s>::from(widen(sums[%d].items[%s]))",
                    type_name(type_widened(node->type)),
                    index != product_dots(kernel->step).nodes[0], lane);
    } else if (node->kind == NODE_APPLY) {
        print_application(kernel, node);
    } else {
        print_operation_name(text, node->op, node->type);
        text_printf(text, "(v%d, v%d)", index, node->operands[0]);
    }
    text_add(text, node->rounds ? ");\n" : ";\n");
}

static void print_before(struct kernel *kernel, int index, struct points points) {
    const struct node *node = &kernel->step->expression.nodes.items[index];

    if (node->kind == NODE_LOAD) {
        text_printf(&kernel->body, "auto in%d = ", index);
        print_load(kernel, node->access, points);
        text_add(&kernel->body, ";\n");
    } else if (node->kind == NODE_STORE) {
        text_printf(&kernel->body, "pack<%s, %d> out%d;\n",
                    type_name(thunk_access(kernel->step, node->access)->type), points.count, index);
    }
}

static void print_after(struct kernel *kernel, int index, struct points points) {
    const struct node *node = &kernel->step->expression.nodes.items[index];

    if (node->kind == NODE_STORE)
        print_store(kernel, node->access, points, arena_printf(kernel->body.arena, "out%d", index));
}

/* The bits of a copy pass untouched, so that it keeps even the payloads of NaNs. */
static void print_copy(struct kernel *kernel, struct points points) {
    print_before(kernel, 0, points);
    text_add(&kernel->body, "auto out1 = in0;\n");
    print_after(kernel, 1, points);
}

void print_loaded_nodes(struct kernel *kernel, const bool *runs, struct points points,
                        const char *more) {
    const struct expression *expression = &kernel->step->expression;

    for (int i = 0; i < expression->nodes.count; i++) {
        if ((!runs || runs[i]) && expression->nodes.items[i].kind == NODE_STORE)
            print_before(kernel, i, points);
    }

    text_printf(&kernel->body, "#pragma unroll\nfor (int lane = 0; lane < %d; lane++) {\n",
                points.count);
    for (int i = 0; i < expression->nodes.count; i++) {
        if (!runs || runs[i])
            print_statement(kernel, i, "lane", points.along);
    }
    text_printf(&kernel->body, "%s}\n", more);

    for (int i = 0; i < expression->nodes.count; i++) {
        if (!runs || runs[i])
            print_after(kernel, i, points);
    }
}

void print_nodes(struct kernel *kernel, const bool *runs, struct points points) {
    const struct expression *expression = &kernel->step->expression;

    if (expression_is_copy(expression, &kernel->step->nest)) {
        print_copy(kernel, points);
        return;
    }

    for (int i = 0; i < expression->nodes.count; i++) {
        if ((!runs || runs[i]) && expression->nodes.items[i].kind == NODE_LOAD)
            print_before(kernel, i, points);
    }
    print_loaded_nodes(kernel, runs, points, "");
}

void print_single_node(struct kernel *kernel, int index, struct points point) {
    print_before(kernel, index, point);
    print_statement(kernel, index, "0", point.along);
    print_after(kernel, index, point);
}
