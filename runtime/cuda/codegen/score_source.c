#include "runtime/cuda/codegen/score_source.h"

#include <inttypes.h>

#include "runtime/cuda/codegen/expression_source.h"

enum {
    MAX_KEY_PREFETCHES = 3, /* for one scorer; each takes some shared memory */
    KEYS_IN_A_LOAD = 16,    /* of a padding mask; this divides every tile */
};

static bool loads_from_memory(const struct kernel *member, const struct node *node) {
    return node->kind == NODE_LOAD && thunk_access(member->step, node->access)->buffer >= 0;
}

static bool follows_keys(const struct kernel *member, const struct node *load) {
    return access_moves_along(&member->step->nest, thunk_access(member->step, load->access),
                              ROLE_N);
}

/* ---- The epilogue ---------------------------------------------------------------------------- */

static void print_statistics(struct kernel *member) {
    const struct expression *expression = &member->step->expression;
    struct points row = {.at = {[ROLE_BATCH] = "batch", "m"}, ROLE_N, .count = 1};

    text_add(&member->body, "__forceinline__ void store_statistics(index batch, index m, "
                            "float maximum, float sum) const {\n");

    FOR_EACH(const struct node *, store, expression->nodes) {
        if (store->kind != NODE_STORE || is_on_chip(member->step, store))
            continue;

        text_printf(&member->body, "narrow(%s[", kernel_pointer(member, store->access));
        print_place(member, store->access, row);
        text_printf(&member->body, "], %s);\n",
                    store->op == OP_MAXIMUM ? "maximum"
                    : store->op == OP_ADD   ? "sum"
                                            : "1 / sum");
    }
    text_add(&member->body, "}\n");
}

static void print_score(struct kernel *member, const char *name, struct points points,
                        bool is_rounded_later) {
    const struct thunk *product = member->step;
    bool marks[MAX_NODES];
    struct text results = {.arena = member->body.arena};

    text_printf(&member->body,
                "__forceinline__ scores %s(index batch, index m, index n, const scores *sums, "
                "scores &earlier) const {\nscores out;\n",
                name);

    product_mark(product, ACCESS_RESULT, marks);
    FOR_EACH_INDEXED(i, const struct node *, node, product->expression.nodes) {
        if (node->kind == NODE_STORE) {
            if (is_on_chip(product, node))
                text_printf(&results, "%s.items[lane] = v%d;\n", results.bytes ? "earlier" : "out",
                            is_rounded_later ? stored_value(product, node) : node->operands[0]);
            marks[i] = false;
        } else if (node->kind == NODE_LOAD && marks[i] && is_on_chip(member->step, node)) {
            text_printf(&member->body, "auto in%d = earlier;\n", i);
        } else if (node->kind == NODE_LOAD && marks[i]) {
            text_printf(&member->body, "auto in%d = ", i);
            print_load(member, node->access, points);
            text_add(&member->body, ";\n");
        }
    }

    print_loaded_nodes(member, marks, points, results.bytes);
    text_add(&member->body, "return out;\n}\n");
}

static void print_prefetch(struct kernel *member) {
    const struct thunk *product = member->step;
    struct points key = {.at = {[ROLE_BATCH] = "batch", [ROLE_N] = "n"}, ROLE_N, .count = 1};
    int count = 0;
    bool marks[MAX_NODES];

    text_add(&member->body,
             "__forceinline__ void prefetch(index batch, index n, u32 *sinks) const {\n");
    product_mark(product, ACCESS_RESULT, marks);

    FOR_EACH_INDEXED(i, const struct node *, node, product->expression.nodes) {
        if (count == MAX_KEY_PREFETCHES || !marks[i] || !loads_from_memory(member, node) ||
            type_bits(node->type) < 8 || !follows_keys(member, node) ||
            access_moves_along(&product->nest, thunk_access(product, node->access), ROLE_M))
            continue;

        text_printf(&member->body, "prefetch_l1(&%s[", kernel_pointer(member, node->access));
        print_place(member, node->access, key);
        text_printf(&member->body, "], sinks + %d);\n", count++);
    }
    text_printf(&member->body, "}\nstatic constexpr int prefetches = %d;\n", count);
}

static const struct thunk *without_masks(struct arena *arena, const struct thunk *scorer,
                                         const struct mask *masks) {
    struct thunk *open = thunk_clone(arena, scorer);
    expression_unshare(arena, &open->expression);

    FOR_EACH_INDEXED(i, struct node *, node, open->expression.nodes) {
        if (masks[i].kept == 0)
            continue;

        node->op = OP_COPY;
        node->operands[0] = node->operands[masks[i].kept];
        node->operand_count = 1;
    }
    return open;
}

/* ---- The masks as intervals. Node 3 becomes the variable `b3`. --------------------------------
 */

static void print_iota_bounds(struct kernel *member, int access) {
    const struct nest *nest = &member->step->nest;
    struct text *text = &member->body;

    text_add(text, "interval::of(");
    print_place(member, access, (struct points){.at[ROLE_BATCH] = "batch"});
    text_add(text, ");\n");

    for (int axis = 0; axis < nest->rank; axis++) {
        enum role role = nest->roles[axis];
        if (role == ROLE_BATCH || sym_is(thunk_access(member->step, access)->strides[axis], 0))
            continue;

        text_printf(text, "sum = interval::op_add(sum, interval::along_axis<index>(%s, 1",
                    role == ROLE_M ? "rows" : "keys");
        for (int inner = axis + 1; inner <= nest_find(nest, role); inner++)
            text_printf(text, " * %s", kernel_extent(member, inner));
        text_printf(text, ", %s, %s));\n", kernel_extent(member, axis),
                    kernel_stride(member, access, axis));
    }
}

static void print_padding_bounds(struct kernel *member, int access) {
    int vector = widest_vector(member, access, ROLE_N, KEYS_IN_A_LOAD);

    text_printf(&member->body, "padding_interval<%d>(keys, [&](index n) { return ", vector);
    print_load(member, access,
               (struct points){.at = {[ROLE_BATCH] = "batch", [ROLE_N] = "n"}, ROLE_N, vector});
    text_add(&member->body, "; })");
}

static void print_load_bounds(struct kernel *member, int access) {
    bool follows_rows =
        access_moves_along(&member->step->nest, thunk_access(member->step, access), ROLE_M);

    text_add(&member->body, follows_rows ? "interval::over_rows(rows, [&](index m) { return widen("
                                         : "interval::of(widen(");
    print_load(
        member, access,
        (struct points){.at = {[ROLE_BATCH] = "batch", follows_rows ? "m" : NULL}, ROLE_N, 1});
    text_add(&member->body, follows_rows ? ".items[0]); })" : ".items[0]))");
}

static void print_operation_bounds(struct text *text, const struct node *node) {
    bool tests_for_zero = node->op == OP_CONVERT && node->type == DOTRT_PRED;

    text_add(text, "interval::");
    print_function_name(text, tests_for_zero           ? OP_COMPARE
                              : node->op == OP_CONVERT ? OP_COPY
                                                       : node->op);
    text_add(text, tests_for_zero ? "(NE, interval::of(0), " : "(");
    if (node->op == OP_COMPARE)
        text_printf(text, "%s, ",
                    attribute_table[ATTRIBUTE_DIRECTION].choices[node->attributes.direction]);

    for (int i = 0; i < node->operand_count; i++)
        text_printf(text, "%sb%d", i > 0 ? ", " : "", node->operands[i]);
    text_add(text, ")");
}

static void print_bounds(struct kernel *member, int index) {
    const struct node *node = &member->step->expression.nodes.items[index];
    struct text *text = &member->body;

    text_printf(text, "interval b%d = ", index);
    if (node->kind == NODE_CONSTANT) {
        struct scalar value = element_load(node->type, node->literal, 0);
        text_printf(text, "interval::of(s64(0x%" PRIx64 "ull))",
                    type_is_exact(node->type) ? value.integer : (uint64_t)value.real);
    } else if (node->kind == NODE_APPLY) {
        print_operation_bounds(text, node);
    } else if (thunk_access(member->step, node->access)->buffer == INDEX_BUFFER) {
        text_add(text, "[&] {\ninterval sum = ");
        print_iota_bounds(member, node->access);
        text_add(text, "return sum;\n}()");
    } else if (follows_keys(member, node)) {
        print_padding_bounds(member, node->access);
    } else {
        print_load_bounds(member, node->access);
    }

    if (type_kind(node->type) == KIND_SIGNED || type_kind(node->type) == KIND_UNSIGNED) {
        bool is_signed = type_kind(node->type) == KIND_SIGNED;
        int64_t values = (int64_t)1 << min64(type_bits(node->type) - is_signed, 32);
        text_printf(text, ".within(%" PRId64 ", %" PRId64 ")", is_signed ? -values : 0, values - 1);
    }
    text_add(text, ";\n");
}

static bool is_loaded_once(const struct kernel *member, const struct node *node) {
    return loads_from_memory(member, node) && !follows_keys(member, node);
}

/* A load that does not depend on the keys is bounded once for all their tiles. */
static void print_mask(struct kernel *member, const struct mask *masks) {
    const struct expression *expression = &member->step->expression;
    bool bounded[MAX_NODES], needed[MAX_NODES] = {false};
    struct text *text = &member->body;

    mark_bounded(member->step, bounded);
    for (int i = expression->nodes.count - 1; i >= 0; i--) {
        const struct node *node = &expression->nodes.items[i];
        int used = needed[i] && bounded[i] ? node->operand_count : masks[i].kept > 0;

        for (int j = 0; j < used; j++)
            needed[node->operands[j]] = true;
    }

    text_add(text, "__forceinline__ auto mask(index batch, span<index> rows) const {\n");
    FOR_EACH_INDEXED(i, const struct node *, node, expression->nodes) {
        if (needed[i] && !bounded[i])
            text_printf(text, "interval b%d = {0, 1};\n", i);
        else if (needed[i] && is_loaded_once(member, node))
            print_bounds(member, i);
    }

    text_add(text, "return [=](span<index> keys) {\ninterval kept = {1, 1};\n");
    FOR_EACH_INDEXED(i, const struct node *, node, expression->nodes) {
        if (needed[i] && bounded[i] && !is_loaded_once(member, node))
            print_bounds(member, i);
        if (masks[i].kept > 0)
            text_printf(text, "kept = interval::op_and(kept, interval::op_%s(b%d)%s);\n",
                        masks[i].kept == 1 ? "copy" : "not", node->operands[0],
                        masks[i].hides ? "" : ".joined({1, 1})");
    }
    text_add(text, "return kept;\n};\n}\n");
}

void print_scorer(struct kernel *member, const struct mask *masks, bool is_rounded_later) {
    const struct thunk *scorer = member->step;
    int inner = nest_find(&scorer->nest, ROLE_N);
    bool has_pairs = inner >= 0 && sym_divisor(scorer->nest.extents[inner]) % 2 == 0;
    struct points points = {.at = {[ROLE_BATCH] = "batch", "m", "n"}, ROLE_N, 1 + has_pairs};

    member->is_coarse = true;
    text_printf(
        &member->body,
        "static constexpr int score_vector = %d;\nusing scores = pack<float, score_vector>;\n",
        points.count);
    print_score(member, "score", points, is_rounded_later);
    print_mask(member, masks);
    print_prefetch(member);
    print_statistics(member);

    member->step = without_masks(member->body.arena, scorer, masks);
    print_score(member, "open_score", points, is_rounded_later);
    member->step = scorer;
}
