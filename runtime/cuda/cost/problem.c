#include "runtime/cuda/cost/problem.h"

#include "base/numbers.h"

enum {
    VECTOR_BITS = 128,
    MAX_RESULT_VECTOR = 8,
    COSTLY_OPERATIONS = 12, /* what a function such as exp counts as */
};

static void count_nodes(const dotrt_plan *plan, const struct thunk *product, const bool *marks,
                        struct gemm_operand *operand) {
    const struct nest *nest = &product->nest;
    double lead_elements =
        operand->lead < 0 ? 1 : (double)access_elements(nest, thunk_access(product, operand->lead));

    FOR_EACH_INDEXED(i, const struct node *, node, product->expression.nodes) {
        if (marks[i] && node->kind == NODE_APPLY)
            operand->operations += op_table[node->op].costly ? COSTLY_OPERATIONS : 1;
        if (!marks[i] || (node->kind != NODE_LOAD && node->kind != NODE_STORE))
            continue;

        operand->loads += node->kind == NODE_LOAD;
        operand->point_bytes += thunk_access_bytes(product, node->access) / lead_elements;
        operand->moves_with_batch |=
            access_moves_along(nest, thunk_access(product, node->access), ROLE_BATCH);
        operand->is_read_only &= plan_only_reads(plan, thunk_access(product, node->access)) &&
                                 !access_has_lookup(nest, thunk_access(product, node->access));
    }
}

static int vector_of(const struct thunk *product, const int *alignments, int index, enum role along,
                     int limit) {
    const struct access *access = thunk_access(product, index);
    int alignment = alignments && access->buffer >= 0 ? alignments[access->buffer] : PORT_ALIGNMENT;
    return access_vector(&product->nest, access, along, alignment, limit);
}

static void find_values(const struct gemm_problem *problem, const int *alignments, int index,
                        struct gemm_operand *operand) {
    const struct thunk *product = problem->product;
    const struct node *nodes = product->expression.nodes.items;

    operand->count = index == ACCESS_RHS ? problem->dots.count : 1;
    operand->type = nodes[nodes[problem->dots.nodes[0]].operands[index]].type;
    operand->is_load = true;

    for (int dot = 0; dot < operand->count; dot++) {
        const struct node *value = &nodes[nodes[problem->dots.nodes[dot]].operands[index]];
        operand->is_load &= value->kind == NODE_LOAD && value->type == operand->type &&
                            thunk_access(product, value->access)->type == operand->type &&
                            thunk_access(product, value->access)->buffer != INDEX_BUFFER &&
                            vector_of(product, alignments, value->access, operand->along,
                                      operand->vector) == operand->vector;
    }
}

static struct gemm_operand describe_operand(const dotrt_plan *plan,
                                            const struct gemm_problem *problem,
                                            const int *alignments, int index) {
    const struct thunk *product = problem->product;
    bool marks[MAX_NODES];
    product_mark(product, index, marks);

    struct gemm_operand operand = {product_lead_access(product, marks),
                                   index == ACCESS_RESULT ? ROLE_N : ROLE_K, .vector = 1,
                                   .usual_vector = 1, .is_read_only = true};
    const struct access *lead = operand.lead >= 0 ? thunk_access(product, operand.lead) : NULL;
    int minor = lead ? access_minor_axis(&product->nest, lead) : -1;

    if (minor >= 0)
        operand.along =
            product->nest.roles[minor] == ROLE_GROUP ? ROLE_BATCH : product->nest.roles[minor];

    /* A group of a ragged dot may start anywhere, so its dimension has no vectors. */
    if (minor >= 0 && operand.along != ROLE_BATCH && operand.along != product->ragged_role) {
        int limit = VECTOR_BITS / (type_bits(lead->type) == 4 ? 4 : 8 * type_bytes(lead->type));
        if (index == ACCESS_RESULT)
            limit = (int)min64(limit, MAX_RESULT_VECTOR);

        operand.vector = vector_of(product, alignments, operand.lead, operand.along, limit);
        operand.usual_vector = vector_of(product, NULL, operand.lead, operand.along, limit);
    }

    count_nodes(plan, product, marks, &operand);
    if (index != ACCESS_RESULT)
        find_values(problem, alignments, index, &operand);
    return operand;
}

/* The two dots of a gated GEMM have to agree on the type. Few f64 units are no way to multiply
 * f32. */
static bool find_element(struct gemm_problem *problem) {
    const struct node *nodes = problem->product->expression.nodes.items;
    const struct dots *dots = &problem->dots;
    dotrt_type elements[MAX_DOTS] = {0};

    for (int dot = 0; dot < dots->count; dot++) {
        const int *operands = nodes[dots->nodes[dot]].operands;
        if (!choose_tensor_core(nodes[operands[ACCESS_LHS]].type, nodes[operands[ACCESS_RHS]].type,
                                dots->accumulator, dots->allows_tf32, &elements[dot]) ||
            elements[dot] != elements[0])
            return false;
    }

    if (elements[0] == DOTRT_F64 && dots->accumulator != DOTRT_F64 &&
        !gpu_has(problem->target, GPU_FAST_F64))
        return false;

    problem->element = elements[0];
    return true;
}

struct gemm_problem analyze_product(const dotrt_plan *plan, const struct thunk *product,
                                    const int *alignments) {
    const struct nest *nest = &product->nest;
    struct gemm_problem problem = {
        .product = product,
        .target = &plan->target,
        .dots = product_dots(product),
        .batch = nest_size(nest, ROLE_BATCH),
        .groups = nest_size(nest, ROLE_GROUP),
        .matrices_per_block = 1,
        .element = DOTRT_F32,
        .m = nest_size(nest, ROLE_M),
        .n = nest_size(nest, ROLE_N),
        .k = product->split_k_depth > 0 ? product->split_k_depth : nest_size(nest, ROLE_K),
    };

    for (int index = ACCESS_LHS; index <= ACCESS_RESULT; index++)
        problem.operands[index] = describe_operand(plan, &problem, alignments, index);

    problem.has_mma = find_element(&problem);
    return problem;
}

int64_t operand_alignment(const struct gemm_problem *problem, const struct gemm_operand *operand,
                          int64_t limit) {
    const struct access *lead = thunk_access(problem->product, operand->lead);

    for (int axis = 0; axis < problem->product->nest.rank; axis++) {
        if (abs64(lead->strides[axis].value) > 1)
            limit = sym_alignment(limit, lead->strides[axis], type_bytes(lead->type));
    }
    return limit;
}

void limit_vector(struct gemm_problem *problem, int index, int64_t first, int64_t second) {
    struct gemm_operand *operand = &problem->operands[index];
    bool is_first = operand->along == (index == ACCESS_RESULT ? ROLE_M : ROLE_K);
    operand->vector = (int)common_alignment(operand->vector, is_first ? first : second);
}
