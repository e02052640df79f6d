#include "runtime/cuda/solvers/hopper_tma.h"

#include "base/numbers.h"
#include "runtime/cuda/codegen/expression_source.h"

int wgmma_width(int64_t columns) {
    static const int widths[] = {32, 64, 80, 96, 128, 160, 192, 256};

    for (int i = 0; i < COUNT_OF(widths); i++) {
        if (widths[i] >= columns)
            return widths[i];
    }
    return 0;
}

/* wgmma transposes 16-bit elements but no bytes, and wider elements pass through registers. */
enum role tma_minor_role(const struct gemm_problem *problem, int side) {
    if (side == ACCESS_RHS && problem->product->part_count > 0)
        return ROLE_N;
    return problem->operands[side].along == line_role(side) && type_bytes(problem->element) > 1
               ? line_role(side)
               : ROLE_K;
}

/* The matrices that TMA loads for an operand. Bf16 parts take the place of B itself. */
static int matrix_count(const struct gemm_problem *problem, int side) {
    int parts = side == ACCESS_RHS ? problem->product->part_count : 0;
    return parts > 0 ? parts : problem->operands[side].count;
}

static int matrix_access(const struct gemm_problem *problem, int side, int matrix) {
    const struct thunk *product = problem->product;
    const struct node *nodes = product->expression.nodes.items;

    if (side == ACCESS_RHS && product->part_count > 0)
        return product->nest.accesses.count - product->part_count + matrix;
    return product_lead_of(product, nodes[problem->dots.nodes[matrix]].operands[side]);
}

/* An operand that a batch axis shares has no coordinate along that axis. */
static bool is_coordinate(const struct thunk *product, int side, enum role role, int axis) {
    enum role own = product->nest.roles[axis];
    return (own == ROLE_GROUP ? ROLE_BATCH : own) == role &&
           (role != ROLE_BATCH || operand_moves_along(product, side, axis));
}

/* Returns the lookup axis that picks a whole matrix of the access, or -1. */
static int matrix_lookup(const struct nest *nest, const struct access *access) {
    int found = -1;

    for (int axis = nest->rank - 1; axis >= 0; axis--) {
        bool is_batch = nest->roles[axis] == ROLE_BATCH;
        if (access_looks_up(nest, access, axis) && found >= 0)
            return -1;
        if (access_looks_up(nest, access, axis))
            found = axis;
        else if (is_batch
                     ? !sym_is(access->strides[axis], 0)
                     : nest->roles[axis] != ROLE_LOOKUP && access_jumps_along(nest, access, axis))
            return -1;
    }
    return found;
}

static int operand_lookup(const struct gemm_problem *problem, int side, int matrix) {
    return matrix_lookup(&problem->product->nest,
                         thunk_access(problem->product, matrix_access(problem, side, matrix)));
}

/* Returns false unless the elements are a whole number of aligned bytes. */
static bool as_aligned_bytes(symint elements, dotrt_type type, symint *bytes) {
    bool is_packed = type_bits(type) == 4;

    *bytes = sym_times(elements, type_bytes(type));
    return (!is_packed || sym_divides(sym(2), elements, bytes)) &&
           sym_divisor(*bytes) % TMA_ALIGNMENT == 0;
}

/* Finds the extent and the stride of one dimension. Returns false if it has several strides. */
static bool fold_dimension(const struct gemm_problem *problem, int side,
                           const struct access *access, enum role role, int lookup,
                           struct axis *folded) {
    const struct nest *nest = &problem->product->nest;
    bool can = true;

    for (int axis = 0, outer = -1; axis < nest->rank; axis++) {
        if (role == ROLE_BATCH && lookup >= 0 ? axis != lookup
                                              : !is_coordinate(problem->product, side, role, axis))
            continue;

        can &= outer < 0 || access_folds(nest, access, outer, axis);
        *folded =
            (struct axis){sym_multiply(folded->extent, nest->extents[axis]), access->strides[axis]};
        outer = axis;
    }
    return can;
}

/* Fills in all but the box. Returns false if TMA cannot read the matrix. */
static bool describe_matrix(const struct gemm_problem *problem, int side, int matrix,
                            struct tensor_map *map) {
    const struct nest *nest = &problem->product->nest;
    enum role minor = tma_minor_role(problem, side);
    const enum role roles[] = {minor, minor == ROLE_K ? line_role(side) : ROLE_K, ROLE_BATCH};

    map->access = matrix_access(problem, side, matrix);
    const struct access *access = thunk_access(problem->product, map->access);
    map->element_bytes = type_bytes(access->type);

    /* A lookup takes the place of the batch, and all of the operand's matrices must share it. */
    int lookup = operand_lookup(problem, side, matrix);
    bool can =
        lookup == operand_lookup(problem, side, 0) &&
        (lookup >= 0 ? !product_is_ragged(problem->product) : !access_has_lookup(nest, access)) &&
        as_aligned_bytes(access->offset, access->type, &map->strides[0]);

    for (int i = 0; i < COUNT_OF(roles); i++) {
        /* Without an axis, any valid stride will do. */
        struct axis folded = {sym(1), sym(i == 0 ? 1 : 2 * TMA_ALIGNMENT)};
        can &= fold_dimension(problem, side, access, roles[i], lookup, &folded);
        map->extents[i] = folded.extent;

        can &= i == 0 ? sym_is(folded.stride, 1)
                      : as_aligned_bytes(folded.stride, access->type, &map->strides[i - 1]) &&
                            sym_lowest(folded.stride) > 0 &&
                            sym_highest(map->strides[i - 1]) < (int64_t)1 << 40;
    }

    /* The kernel finds the end of each group of k by a shift; see `origin` in hopper_pipeline.cuh.
     */
    if (problem->product->ragged_role == ROLE_K) {
        can &= minor != ROLE_K && sym_is(map->extents[2], 1);
        map->ends_at_access = true;
        map->extents[2] = sym_plus(map->extents[1], 1);
        map->strides[1] = map->strides[0];
    }
    return can &&
           (type_bits(access->type) != 4 || sym_divides(sym(2), map->extents[0], &map->extents[0]));
}

static bool can_describe(const struct gemm_problem *problem, int side) {
    bool can = problem->operands[side].along == tma_minor_role(problem, side);

    for (int i = 0; can && i < problem->operands[side].count; i++)
        can = describe_matrix(problem, side, i, &(struct tensor_map){0});
    return can;
}

bool tma_can_load(const struct gemm_problem *problem, int side) {
    return operand_is_plain(&problem->operands[side], problem->element) &&
           can_describe(problem, side);
}

bool tma_can_load_stored(const struct gemm_problem *problem, int side) {
    return problem->operands[side].along == ROLE_K && can_describe(problem, side);
}

bool can_gather_a(const struct gemm_problem *problem) {
    const struct gemm_operand *a = &problem->operands[ACCESS_LHS];
    const struct nest *nest = &problem->product->nest;
    if (a->lead < 0 || a->along != ROLE_K || problem->product->ragged_role == ROLE_K)
        return false;

    const struct access *access = thunk_access(problem->product, a->lead);
    struct axis depth = {sym(1), sym(1)};
    bool can = type_bytes(access->type) <= 2 &&
               a->usual_vector * type_bits(access->type) == 8 * TMA_ALIGNMENT &&
               fold_dimension(problem, ACCESS_LHS, access, ROLE_K, -1, &depth);

    symint lowest, highest;
    access_range(nest, access, &lowest, &highest);
    for (int axis = 0; axis < nest->rank; axis++)
        can &= nest->roles[axis] != ROLE_K || !access_jumps_along(nest, access, axis);

    return can && access_has_lookup(nest, access) && operand_lookup(problem, ACCESS_LHS, 0) < 0 &&
           sym_highest(sym_subtract(highest, lowest)) / a->usual_vector < INT32_MAX;
}

bool tma_can_load_buffers(const struct kernel *member, const struct gemm_problem *problem) {
    bool can = true;

    for (int side = ACCESS_LHS; side <= ACCESS_RHS; side++) {
        for (int i = 0; i < matrix_count(problem, side); i++)
            can &= kernel_alignment(member, matrix_access(problem, side, i)) >= TMA_ALIGNMENT;
    }
    return can;
}

static void print_coordinate(struct kernel *member, const struct gemm_problem *problem, int side) {
    const struct nest *nest = &member->step->nest;
    text_printf(&member->body, "int %s_matrix(index batch) const {\n",
                side == ACCESS_LHS ? "lhs" : "rhs");

    if (operand_lookup(problem, side, 0) >= 0) {
        text_add(&member->body, "return ");
        print_lookup(member, operand_lookup(problem, side, 0),
                     (struct points){.at[ROLE_BATCH] = "batch"});
        text_add(&member->body, ";\n}\n");
        return;
    }

    if (product_is_ragged(member->step)) {
        int group = nest_find(nest, ROLE_GROUP);
        text_printf(&member->body, "return %s;\n}\n",
                    group >= 0 && operand_moves_along(member->step, side, group) ? "batch" : "0");
        return;
    }

    text_add(&member->body, "index matrix = 0, step = 1;\n");
    for (int axis = nest_find(nest, ROLE_BATCH); axis >= 0 && nest->roles[axis] == ROLE_BATCH;
         axis--) {
        const char *extent = kernel_extent(member, axis);
        if (is_coordinate(member->step, side, ROLE_BATCH, axis))
            text_printf(&member->body, "matrix += batch %% %s * step;\nstep *= %s;\n", extent,
                        extent);
        text_printf(&member->body, "batch /= %s;\n", extent);
    }
    text_add(&member->body, "return matrix;\n}\n");
}

static void print_gathered_row(struct kernel *member, const struct gemm_problem *problem) {
    int access = problem->operands[ACCESS_LHS].lead;

    text_printf(&member->body, "auto gathered_row(index batch, index m) const {\nreturn %s + (",
                kernel_pointer(member, access));
    print_place(member, access, (struct points){.at = {[ROLE_BATCH] = "batch", [ROLE_M] = "m"}});
    text_add(&member->body, ");\n}\n");
}

void write_tensor_maps(struct kernel *member, const struct gemm_problem *problem,
                       const struct geometry *geometry, int rows, int tail_columns) {
    struct kernel_launch *launch = &member->launch;
    int matrices = matrix_count(problem, ACCESS_RHS);

    launch->map_count = geometry->tensor_maps;
    launch->maps = NEW_ARRAY(member->body.arena, struct tensor_map, launch->map_count);

    for (int i = 0; i < launch->map_count; i++) {
        int side = i == 0 ? ACCESS_LHS : ACCESS_RHS;
        int lines = i == 0 ? rows : i <= matrices ? geometry->tile.n : tail_columns;
        bool is_k_major = tma_minor_role(problem, side) == ROLE_K;

        /* The blocks of a cluster divide each box of B among them, and multicast it. */
        describe_matrix(problem, side, i == 0 ? 0 : (i - 1) % matrices, &launch->maps[i]);
        dotrt_type type = thunk_access(member->step, launch->maps[i].access)->type;
        int64_t bytes = is_k_major ? type_array_bytes(type, geometry->tile.k) : SWIZZLE_BYTES;

        launch->maps[i].box[0] = (int)min64(bytes, SWIZZLE_BYTES) / type_bytes(type);
        launch->maps[i].box[1] =
            (is_k_major ? lines : geometry->tile.k) / (i == 0 ? 1 : geometry->cluster);
    }

    /* The driver would refuse to encode a map of an unaligned or gathered A, which the kernel does
     * not use. */
    if (!tma_can_load_buffers(member, problem) || can_gather_a(problem))
        launch->maps[0] = launch->maps[1];
    if (can_gather_a(problem))
        print_gathered_row(member, problem);

    print_coordinate(member, problem, ACCESS_LHS);
    print_coordinate(member, problem, ACCESS_RHS);
}
