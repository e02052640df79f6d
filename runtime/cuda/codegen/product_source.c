#include "runtime/cuda/codegen/product_source.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "runtime/cuda/codegen/expression_source.h"

enum {
    LARGEST_MULTIPLE = 1 << 13 /* the largest multiple of k that any kernel tests for */
};

static const char *const operand_names[] = {"lhs", "rhs", "result"};

struct gemm_problem member_problem(const struct kernel *member) {
    return analyze_product(member->conditions->plan, member->step, member->conditions->alignments);
}

void set_launch(struct kernel *member, const struct gemm_problem *problem,
                const struct geometry *geometry) {
    struct kernel_launch *launch = &member->launch;

    launch->blocks = geometry_grid(geometry, problem);
    launch->cluster = geometry->cluster;
    launch->takes_workspace = geometry_streams_k(geometry);
    launch->threads = (unsigned)geometry->threads;
    launch->shared_bytes = (unsigned)geometry->shared_bytes;
    launch->occupancy = geometry_occupancy(geometry, &member->conditions->plan->target);
}

/* The groups of a ragged product are the innermost part of its batch. */
static void place_batch(const struct kernel *member, struct points *points) {
    const char *groups = kernel_size(member, &member->step->nest, ROLE_GROUP);
    bool is_ragged = product_is_ragged(member->step);

    points->at[ROLE_BATCH] =
        is_ragged ? arena_printf(member->body.arena, "batch / %s", groups) : "batch";
    points->at[ROLE_GROUP] = arena_printf(member->body.arena, "batch %% %s", groups);
}

static void print_groups(struct kernel *member, const struct gemm_problem *problem) {
    const struct thunk *product = member->step;
    struct points point = {.along = ROLE_GROUP, .count = 1};

    text_printf(&member->body, "static constexpr raggedness ragged = raggedness::%s;\n",
                !product_is_ragged(product)      ? "none"
                : product->ragged_role == ROLE_M ? "rows"
                                                 : "k");
    if (!product_is_ragged(product))
        return;

    int sizes = product->expression.nodes.items[problem->dots.nodes[0]].operands[GROUP_SIZES];
    text_printf(&member->body,
                "index groups() const { return %s; }\nauto group_size(index batch) const {\n",
                kernel_size(member, &product->nest, ROLE_GROUP));

    place_batch(member, &point);
    print_single_node(member, sizes, point);
    text_printf(&member->body, "return v%d;\n}\n", sizes);
}

void print_sizes(struct kernel *member, const struct gemm_problem *problem) {
    const struct nest *nest = &member->step->nest;
    const char *k = kernel_size(member, nest, ROLE_K);
    int64_t part = member->step->split_k_depth;

    print_groups(member, problem);
    text_printf(&member->body,
                "using index_type = index;\n"
                "static constexpr int dots = %d, depth_multiple = %" PRId64 ";\n"
                "index batches() const { return %s; }\nindex rows() const { return %s; }\n"
                "index columns() const { return %s; }\nspan<index> depth(index batch) const {\n",
                problem->dots.count,
                common_alignment(LARGEST_MULTIPLE, sym_divisor(nest_extent(nest, ROLE_K)) | part),
                kernel_size(member, nest, ROLE_BATCH), kernel_size(member, nest, ROLE_M),
                kernel_size(member, nest, ROLE_N));

    /* The partitions of split-K are the innermost axis of the batch. */
    if (part == 0)
        text_printf(&member->body, "return {0, %s};\n}\n", k);
    else
        text_printf(&member->body,
                    "index start = batch %% %s * %" PRId64 ";\n"
                    "return {start, start + lesser<index>(%" PRId64 ", %s - start)};\n}\n",
                    kernel_extent(member, nest_find(nest, ROLE_BATCH)), part, part, k);
}

/* The state for printing one operand of a product, or its result. */
struct printing {
    struct kernel *member;
    const struct gemm_problem *problem;
    int index;
    const char *name; /* of the struct */
    bool marks[MAX_NODES];
    struct points points;
    bool is_streamed;
};

static void begin_operand(struct printing *printing) {
    const struct gemm_operand *operand = &printing->problem->operands[printing->index];
    struct points *points = &printing->points;

    printing->name = operand_names[printing->index];
    product_mark(printing->member->step, printing->index, printing->marks);
    points->along = operand->along;
    points->count = operand->vector;
    place_batch(printing->member, points);
    points->at[ROLE_M] = printing->index == ACCESS_RHS ? NULL : "m";
    points->at[ROLE_N] = printing->index == ACCESS_LHS ? NULL : "n";
    points->at[ROLE_K] = printing->index == ACCESS_RESULT ? NULL : "k";
}

static const char *position_parameters(const struct printing *printing) {
    static const char *const parameters[] = {
        "index batch, index m, index k",
        "index batch, index n, index k",
        "index batch, index m, index n",
    };
    return parameters[printing->index];
}

static const struct node *loaded_node(const struct printing *printing, int index) {
    const struct node *node = &printing->member->step->expression.nodes.items[index];
    return printing->marks[index] && node->kind == NODE_LOAD ? node : NULL;
}

static const char *direction_name(const struct printing *printing) {
    enum role along = printing->points.along;

    if (along == ROLE_BATCH || along == ROLE_K)
        return along == ROLE_K ? "k" : "batch";
    return printing->index != ACCESS_RESULT ? "lines" : along == ROLE_M ? "rows" : "columns";
}

/* Begins the struct that holds the loaded vectors. The caller closes the struct. */
static void print_loaded_fields(const struct printing *printing) {
    struct kernel *member = printing->member;

    text_printf(&member->body,
                "struct %s {\nstatic constexpr along direction = along::%s;\n"
                "static constexpr int vector = %d;\n",
                printing->name, direction_name(printing), printing->points.count);

    for (int i = 0; i < member->step->expression.nodes.count; i++) {
        const struct node *load = loaded_node(printing, i);
        const struct access *access = load ? thunk_access(member->step, load->access) : NULL;

        if (access)
            text_printf(&member->body, "%s<%s, %d> held%d;\n",
                        moves_as_vector(member, load->access, printing->points) ? "packed" : "pack",
                        access->buffer == INDEX_BUFFER ? "s64" : type_name(access->type),
                        printing->points.count, i);
    }
}

static void print_hold(const struct printing *printing, int access) {
    struct kernel *member = printing->member;
    struct points points = printing->points;
    bool is_full = type_bits(thunk_access(member->step, access)->type) * points.count == 128;

    if (!moves_as_vector(member, access, points)) {
        print_load(member, access, points);
        return;
    }

    text_printf(&member->body, "hold_vector%s<%d>(%s, ",
                printing->is_streamed && is_full ? "_once" : "", points.count,
                kernel_pointer(member, access));
    print_place(member, access, points);
    text_add(&member->body, ")");
}

static void print_loading(const struct printing *printing) {
    struct kernel *member = printing->member;
    text_printf(&member->body, "__forceinline__ void load(%s &to, %s) const {\n", printing->name,
                position_parameters(printing));

    for (int i = 0; i < member->step->expression.nodes.count; i++) {
        if (!loaded_node(printing, i))
            continue;

        text_printf(&member->body, "to.held%d = ", i);
        print_hold(printing, loaded_node(printing, i)->access);
        text_add(&member->body, ";\n");
    }
    text_add(&member->body, "}\n");
}

/* `owner` is the prefix of each field's name, such as "from.". */
static void print_unpacking(const struct printing *printing, const char *owner) {
    for (int i = 0; i < printing->member->step->expression.nodes.count; i++) {
        if (loaded_node(printing, i))
            text_printf(&printing->member->body, "auto in%d = unpack(%sheld%d);\n", i, owner, i);
    }
}

/* ---- Operands -------------------------------------------------------------------------------- */

static int value_node(const struct printing *printing, int dot) {
    const struct node *nodes = printing->member->step->expression.nodes.items;
    return nodes[printing->problem->dots.nodes[dot]].operands[printing->index];
}

static void print_values(const struct printing *printing, bool is_plain) {
    struct kernel *member = printing->member;
    struct text outputs = {.arena = member->body.arena};

    for (int dot = 0; dot < printing->problem->operands[printing->index].count; dot++) {
        if (is_plain)
            text_printf(&outputs, "out[%d] = in%d;\n", dot, value_node(printing, dot));
        else
            text_printf(&outputs, "narrow(out[%d].items[lane], math<%s>::from(v%d));\n", dot,
                        type_name(type_widened(printing->problem->element)),
                        value_node(printing, dot));
    }

    text_add(&member->body,
             "__forceinline__ void values(pack<type, vector> (&out)[count]) const {\n");
    print_unpacking(printing, "");

    if (is_plain)
        text_add(&member->body, outputs.bytes);
    else
        print_loaded_nodes(member, printing->marks, printing->points, outputs.bytes);
    text_add(&member->body, "}\n");
}

static void print_addresses(const struct printing *printing) {
    struct kernel *member = printing->member;
    text_printf(&member->body, "__forceinline__ auto address(const %s &, int dot, %s) const {\n",
                printing->name, position_parameters(printing));

    for (int dot = printing->problem->operands[printing->index].count - 1; dot >= 0; dot--) {
        int access = member->step->expression.nodes.items[value_node(printing, dot)].access;

        text_printf(&member->body, "%sreturn %s + (", dot > 0 ? "if (dot > 0) " : "",
                    kernel_pointer(member, access));
        print_place(member, access, printing->points);
        text_add(&member->body, ");\n");
    }
    text_add(&member->body, "}\n");
}

static void print_constants(const struct printing *printing, bool is_plain) {
    const struct gemm_operand *operand = &printing->problem->operands[printing->index];

    text_printf(&printing->member->body,
                "using type = %s;\nstatic constexpr int count = %d;\n"
                "static constexpr bool is_plain = %d, is_streamed = %d, moves_with_batch = %d;\n",
                type_name(printing->problem->element), operand->count, is_plain,
                printing->is_streamed, operand->moves_with_batch);
}

void print_operand(struct kernel *member, const struct gemm_problem *problem, int index,
                   bool is_streamed) {
    bool is_plain = operand_is_plain(&problem->operands[index], problem->element);
    struct printing printing = {member, problem, index, .is_streamed = is_streamed};

    begin_operand(&printing);
    print_loaded_fields(&printing);
    print_constants(&printing, is_plain);
    print_values(&printing, is_plain);
    text_add(&member->body, "};\n");

    print_loading(&printing);
    if (is_plain)
        print_addresses(&printing);
}

/* Prints what dequantize.cuh needs to know, and a function that gives the first terms of each
 * dot at the first of the loaded positions. */
static void print_terms(struct printing printing, const struct quantised *operand, int term_count) {
    struct kernel *member = printing.member;
    struct text outputs = {.arena = member->body.arena};
    int count = printing.problem->operands[printing.index].count * term_count;

    for (int i = 0; i < count; i++) {
        int term = operand->terms[i / term_count][i % term_count];
        text_printf(&outputs, term >= 0 ? "out[%d] = v%d;\n" : "out[%d] = %d;\n", i,
                    term >= 0 ? term : i % term_count == TERM_SCALE);
    }

    text_printf(&member->body,
                "using stored = %s;\nstatic constexpr int term_count = %d;\n"
                "static constexpr bool has_scale = %d, has_zero = %d, has_bias = %d;\n"
                "static constexpr bool zero_is_small = %d, computes_in_f32 = %d;\n"
                "__forceinline__ void terms(float (&out)[term_count]) const {\n",
                type_name(operand->stored), count, quantised_has(operand, TERM_SCALE),
                quantised_has(operand, TERM_ZERO), quantised_has(operand, TERM_BIAS),
                operand->zero_is_small, operand->computes_in_f32);

    printing.points.count = 1;
    quantised_mark_terms(member->step, operand, printing.marks);
    print_unpacking(&printing, "");
    print_loaded_nodes(member, printing.marks, printing.points, outputs.bytes);
    text_add(&member->body, "}\n");
}

void print_scales(struct kernel *member, const struct gemm_problem *problem, int index,
                  const struct quantised *operand, int term_count) {
    struct printing printing = {member, problem, index};

    begin_operand(&printing);
    printing.name = index == ACCESS_LHS ? "lhs_scales" : "rhs_scales";
    printing.points.count = 1;
    quantised_mark_terms(member->step, operand, printing.marks);

    print_loaded_fields(&printing);
    print_terms(printing, operand, term_count);
    text_add(&member->body, "};\n");
    print_loading(&printing);
}

void print_quantised_rhs(struct kernel *member, const struct gemm_problem *problem,
                         const struct quantised *operand, bool is_streamed) {
    struct printing printing = {member, problem, ACCESS_RHS, .is_streamed = is_streamed};

    begin_operand(&printing);
    print_loaded_fields(&printing);
    print_constants(&printing, false);
    print_terms(printing, operand, TERM_COUNT);

    text_add(&member->body,
             "__forceinline__ void values(pack<type, vector> (&out)[count]) const {\n"
             "float all[term_count];\nterms(all);\n");
    for (int dot = 0; dot < problem->dots.count; dot++)
        text_printf(&member->body,
                    "out[%d] = dequantize_interleaved<rhs, type>(held%d, all + %d);\n", dot,
                    operand->loads[dot], dot * TERM_COUNT);
    text_add(&member->body, "}\n};\n");
    print_loading(&printing);
}

/* ---- Results --------------------------------------------------------------------------------- */

void print_result(struct kernel *member, const struct gemm_problem *problem) {
    struct printing printing = {member, problem, .index = ACCESS_RESULT};

    begin_operand(&printing);
    print_loaded_fields(&printing);
    text_add(&member->body, "};\n");
    print_loading(&printing);

    text_printf(&member->body,
                "template <class Sums>\n"
                "__forceinline__ void finish(const result &from, %s, const Sums *sums) const {\n",
                position_parameters(&printing));
    print_unpacking(&printing, "from.");
    print_loaded_nodes(member, printing.marks, printing.points, "");
    text_add(&member->body, "}\n");
}

void print_product(struct kernel *member, const struct gemm_problem *problem, bool streams_rhs) {
    print_sizes(member, problem);
    print_operand(member, problem, ACCESS_LHS, false);
    print_operand(member, problem, ACCESS_RHS, streams_rhs);
    print_result(member, problem);
}
