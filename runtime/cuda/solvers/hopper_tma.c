#include "runtime/cuda/solvers/hopper_tma.h"

#include "runtime/cuda/codegen/expression_source.h"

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
    return nodes[nodes[problem->dots.nodes[matrix]].operands[side]].access;
}

/* An operand that a batch axis shares has no coordinate along that axis. */
static bool is_coordinate(const struct thunk *product, int side, enum role role, int axis) {
    return product->nest.roles[axis] == role &&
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

/* Fills in all but the box's height. Returns false if TMA cannot read the matrix. */
static bool describe_matrix(const struct gemm_problem *problem, int side, int matrix,
                            struct tensor_map *map) {
    const struct nest *nest = &problem->product->nest;
    enum role minor = tma_minor_role(problem, side);
    bool can = true;
    const enum role roles[] = {minor, minor == ROLE_K ? line_role(side) : ROLE_K, ROLE_BATCH};

    map->access = matrix_access(problem, side, matrix);
    const struct access *access = thunk_access(problem->product, map->access);
    map->element_bytes = type_bytes(access->type);
    map->box[0] = SWIZZLE_BYTES / map->element_bytes;

    /* A lookup takes the place of the batch, and all of the operand's matrices must share it. */
    int lookup = operand_lookup(problem, side, matrix);
    can &= lookup == operand_lookup(problem, side, 0) &&
           (lookup >= 0 || !access_has_lookup(nest, access));

    for (int i = 0; i < COUNT_OF(roles); i++) {
        /* Without an axis, any valid stride will do. */
        symint stride = sym(i == 0 ? map->element_bytes : TMA_ALIGNMENT);
        map->extents[i] = sym(1);

        for (int axis = 0, outer = -1; axis < nest->rank; axis++) {
            if (roles[i] == ROLE_BATCH && lookup >= 0
                    ? axis != lookup
                    : !is_coordinate(problem->product, side, roles[i], axis))
                continue;

            can &= outer < 0 || access_folds(nest, access, outer, axis);
            stride = sym_times(access->strides[axis], map->element_bytes);
            map->extents[i] = sym_multiply(map->extents[i], nest->extents[axis]);
            outer = axis;
        }

        if (i > 0)
            map->strides[i - 1] = stride;
        can &= i == 0 ? sym_is(stride, map->element_bytes)
                      : sym_lowest(stride) > 0 && sym_divisor(stride) % TMA_ALIGNMENT == 0 &&
                            sym_highest(stride) < (int64_t)1 << 40;
    }
    return can && sym_divisor(access->offset) * map->element_bytes % TMA_ALIGNMENT == 0;
}

bool tma_can_load(const struct gemm_problem *problem, int side) {
    const struct gemm_operand *operand = &problem->operands[side];
    bool can = operand_is_plain(operand, problem->element) &&
               operand->along == tma_minor_role(problem, side);

    for (int i = 0; can && i < operand->count; i++)
        can = describe_matrix(problem, side, i, &(struct tensor_map){0});
    return can;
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

void write_tensor_maps(struct kernel *member, const struct gemm_problem *problem,
                       const struct geometry *geometry, int tail_columns) {
    struct kernel_launch *launch = &member->launch;
    int matrices = matrix_count(problem, ACCESS_RHS);

    launch->map_count = geometry->tensor_maps;
    launch->maps = NEW_ARRAY(member->body.arena, struct tensor_map, launch->map_count);

    for (int i = 0; i < launch->map_count; i++) {
        int side = i == 0 ? ACCESS_LHS : ACCESS_RHS;
        int lines = i == 0 ? geometry->tile.m : i <= matrices ? geometry->tile.n : tail_columns;
        bool is_k_major = tma_minor_role(problem, side) == ROLE_K;

        /* The blocks of a cluster divide each box of B among them, and multicast it. */
        describe_matrix(problem, side, i == 0 ? 0 : (i - 1) % matrices, &launch->maps[i]);
        launch->maps[i].box[1] =
            (is_k_major ? lines : geometry->tile.k) / (i == 0 ? 1 : geometry->cluster);
    }

    /* The driver would refuse to encode a map of an unaligned A, which the kernel does not use. */
    if (!tma_can_load_buffers(member, problem))
        launch->maps[0] = launch->maps[1];

    print_coordinate(member, problem, ACCESS_LHS);
    print_coordinate(member, problem, ACCESS_RHS);
}
