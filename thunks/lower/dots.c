/* Lowers dots into contractions, and triangular solves into solve thunks. */
#include "thunks/lower/lower.h"

#include "ir/rules/dot.h"

/* A contraction that is being built, with a view for each of its accesses. */
struct dot {
    const struct attributes *numbers;
    struct thunk *thunk;
    const struct view *views[4];
    bool ragged;
    enum ragged_mode mode;
    int64_t prefix[MAX_RANK]; /* the left operand's dimensions that the group sizes have too */
    int prefix_count;
};

static bool is_op(const dotrt_program *program, int value, enum op op) {
    return program_at(program, value)->op == op;
}

static int first_operand(const dotrt_program *program, int value) {
    return program_at(program, value)->operands[0];
}

/* Returns x if `value` is conj(x), or else -1. JAX writes conj as complex(real(x), -imag(x)). */
static int conjugate_source(const dotrt_program *program, int value) {
    if (type_kind(program_shape(program, value)->type) != KIND_COMPLEX)
        return -1;
    if (is_op(program, value, OP_CONJ))
        return first_operand(program, value);
    if (!is_op(program, value, OP_COMPLEX))
        return -1;

    const int *parts = program_at(program, value)->operands;
    if (!is_op(program, parts[0], OP_REAL) || !is_op(program, parts[1], OP_NEGATE))
        return -1;

    int source = first_operand(program, parts[0]);
    int imag = first_operand(program, parts[1]);
    bool same = is_op(program, imag, OP_IMAG) && first_operand(program, imag) == source;
    return same && type_kind(program_shape(program, source)->type) == KIND_COMPLEX ? source : -1;
}

static enum shortcut choose_shortcut(const struct lowering *lowering, dotrt_type accumulator) {
    const struct attributes *dot = &lowering->instruction->attributes;
    const dotrt_plan_options *options = &lowering->plan->options;
    bool is_fp8 = true;

    for (int side = 0; side < 2; side++)
        is_fp8 &= type_is_fp8(
            program_shape(lowering->program, lowering->instruction->operands[side])->type);

    if (is_fp8 && dot_may_accumulate_fast(dot, options))
        return SHORTCUT_FAST_FP8;
    return dot_may_use_tf32(dot, options) && type_of_parts(accumulator) == DOTRT_F32
               ? SHORTCUT_TF32
               : SHORTCUT_NONE;
}

/* The ragged dimension must be the only one with its role, so other m dimensions become batch axes,
 * and other k dimensions become loop axes. */
static enum role role_beside_ragged(const struct dot *dot, enum role role, int64_t lhs_dimension) {
    if (!dot->ragged || lhs_dimension == dot->numbers->lhs_ragged_dims.items[0])
        return role;
    if (role == ROLE_M && dot->mode == RAGGED_ROWS)
        return ROLE_BATCH;
    return role == ROLE_K && dot->mode == RAGGED_CONTRACTING ? ROLE_LOOP : role;
}

static bool add_dimension(struct dot *dot, enum role role, int64_t lhs, int64_t rhs, int result) {
    struct int_list prefix = {dot->prefix, dot->prefix_count};
    int dimensions[] = {(int)lhs, (int)rhs, result, int_list_find(prefix, lhs)};
    return nest_add_dimension(&dot->thunk->nest, role_beside_ragged(dot, role, lhs), dot->views,
                              dimensions);
}

static bool add_dimensions(struct dot *dot) {
    const struct attributes *numbers = dot->numbers;
    int64_t free_dims[MAX_RANK];
    int result = 0;
    bool fits = true;

    if (dot->ragged) {
        bool rows = dot->mode == RAGGED_ROWS;
        int dimensions[] = {-1, rows ? (int)numbers->rhs_group_dims.items[0] : -1,
                            rows ? -1 : result++, dot->views[ACCESS_GROUP_SIZES]->rank - 1};
        fits = nest_add_dimension(&dot->thunk->nest, ROLE_GROUP, dot->views, dimensions);
    }

    for (int i = 0; fits && i < numbers->lhs_batch_dims.count; i++)
        fits = add_dimension(dot, ROLE_BATCH, numbers->lhs_batch_dims.items[i],
                             numbers->rhs_batch_dims.items[i], result++);

    int count = dot_free_dims(numbers, 0, dot->views[ACCESS_LHS]->rank, free_dims);
    for (int i = 0; fits && i < count; i++)
        fits = add_dimension(dot, ROLE_M, free_dims[i], -1, result++);

    count = dot_free_dims(numbers, 1, dot->views[ACCESS_RHS]->rank, free_dims);
    for (int i = 0; fits && i < count; i++)
        fits = add_dimension(dot, ROLE_N, -1, free_dims[i], result++);

    for (int i = 0; fits && i < numbers->lhs_contracting_dims.count; i++)
        fits = add_dimension(dot, ROLE_K, numbers->lhs_contracting_dims.items[i],
                             numbers->rhs_contracting_dims.items[i], -1);
    return fits;
}

static bool try_contraction(struct lowering *lowering, struct dot *dot, bool fold_conjugates) {
    const struct instruction *instruction = lowering->instruction;
    dotrt_type accumulator =
        dot_accumulator(operand_shape(lowering, 0)->type, operand_shape(lowering, 1)->type,
                        instruction->shape.type, instruction->attributes.algorithm);
    int pinned = (int)instruction->attributes.pinned_algorithm;

    dot->thunk = begin_thunk(lowering, dot->ragged ? THUNK_RAGGED : THUNK_CONTRACTION);
    dot->thunk->contraction = (struct contraction){
        .accumulator = accumulator,
        .shortcut = choose_shortcut(lowering, accumulator),
        .bf16_products = type_of_parts(accumulator) == DOTRT_F32
                             ? dot_bf16_products(&instruction->attributes)
                             : 0,
        .pinned_algorithm = pinned > 0 ? pinned : lowering->forced_algorithm,
        .allows_fp8 = instruction->attributes.allows_fp8,
        .is_as_written = lowering->plan->program->is_as_written,
        .ragged_role = dot->mode == RAGGED_ROWS ? ROLE_M : ROLE_K,
    };

    for (int side = 0; side < 2; side++) {
        int source = conjugate_source(lowering->program, instruction->operands[side]);
        bool folds =
            fold_conjugates && source >= 0 && lowering->views[source].buffer != INDEX_BUFFER;

        dot->thunk->contraction.conjugate[side] = folds;
        dot->views[side] = folds ? &lowering->views[source] : operand_view(lowering, side);
    }

    for (int i = 0; i < (dot->ragged ? 4 : 3); i++)
        nest_add_access(lowering->arena, &dot->thunk->nest, dot->views[i], i == ACCESS_RESULT);
    return add_dimensions(dot);
}

static void simplify_operands(struct lowering *lowering, const char *reason) {
    for (int i = 0; i < lowering->instruction->operand_count; i++) {
        if (!view_is_simple(operand_view(lowering, i)))
            make_operand_row_major(lowering, i, reason);
    }
}

static bool has_empty_operand(const struct lowering *lowering, int count) {
    for (int i = 0; i < count; i++) {
        if (shape_elements(operand_shape(lowering, i)) == 0)
            return true;
    }
    return false;
}

/* Copies an operand into the layout that the module gives it. A view would avoid the copy, but
 * cuBLASLt would then see other matrices than it does under XLA. */
static void lay_out_as_written(struct lowering *lowering, int operand) {
    struct sym_shape shape =
        sym_shape_of(program_at(lowering->program, lowering->instruction->operands[operand]));
    struct view *view = operand_view(lowering, operand);
    struct view written = view_of_shape(view->buffer, &shape);
    if (view_equal(view, &written))
        return;

    /* The copy is named for the operand, since it is no part of XLA's cuBLAS call. */
    int dot = lowering->value;
    focus_on(lowering, lowering->instruction->operands[operand]);
    *view = emit_to_layout(lowering, view, shape.type, &shape, "the module has it in this layout");
    focus_on(lowering, dot);
}

/* The epilogue starts as result = dot * 1. Constant factors fold into the 1 later. */
static void add_empty_epilogue(struct arena *arena, struct thunk *thunk) {
    struct expression *epilogue = &thunk->expression;
    int dot = expression_add(
        arena, epilogue, (struct node){NODE_DOT, OP_DOT, .type = thunk->contraction.accumulator});
    int one = expression_coefficient(arena, epilogue, (struct coefficient){1, 0});
    expression_store(arena, epilogue, ACCESS_RESULT,
                     expression_binary(arena, epilogue, OP_MULTIPLY, dot, one));
}

static void emit_contraction(struct lowering *lowering, struct dot *dot) {
    for (int i = 0; i < (dot->ragged ? 3 : 2); i++) {
        if (lowering->plan->program->is_as_written)
            lay_out_as_written(lowering, i);
        if (operand_view(lowering, i)->buffer == INDEX_BUFFER)
            make_operand_row_major(lowering, i, "a dot reads an iota from memory");
    }

    if (dot->ragged) {
        simplify_operands(lowering, "a ragged dot takes one stride for each dimension");
        dot->views[ACCESS_GROUP_SIZES] = operand_view(lowering, 2);
        if (operand_shape(lowering, 2)->rank > 1)
            dot->prefix_count =
                ragged_prefix_dims(dot->numbers, operand_shape(lowering, 0)->rank, dot->prefix);
    }

    /* Views with one stride for each dimension always fit one nest. So the first retry copies the
     * operands into such views, and the second also writes the result to a temporary. */
    for (int retries = 0; !try_contraction(lowering, dot, !dot->ragged && retries == 0);
         retries++) {
        struct sym_shape layout = own_layout(lowering);
        simplify_operands(lowering, "two reshapes divide a dimension in unlike ways");

        if (retries > 0) {
            lowering->outputs[lowering->value] = NULL;
            output_view(lowering, &layout);
        }
    }

    add_empty_epilogue(lowering->arena, dot->thunk);
    append_thunk(lowering, dot->thunk);
}

void lower_dot(struct lowering *lowering) {
    const struct instruction *instruction = lowering->instruction;
    struct sym_shape layout =
        lowering->plan->program->is_as_written ? sym_shape_of(instruction) : own_layout(lowering);
    struct view output = output_view(lowering, &layout);
    struct dot dot = {.numbers = &instruction->attributes,
                      .views[ACCESS_RESULT] = &lowering->views[lowering->value]};

    if (instruction->op == OP_RAGGED_DOT) {
        dot.mode = ragged_mode(dot.numbers);
        dot.ragged = dot.mode != RAGGED_BATCH;
    }

    /* Libraries differ on what k = 0 leaves in the result, so a fill writes the zeros. */
    if (has_empty_operand(lowering, dot.ragged ? 3 : 2))
        emit_fill(lowering, NULL, layout.type, &output);
    else
        emit_contraction(lowering, &dot);
}

/* The axes are the right-hand side's batch, m and n, and k for the triangle's other dimension. */
static void add_solve_axes(struct nest *nest, const struct sym_shape *shape, bool left_side) {
    symint m = shape->dims[shape->rank - 2], n = shape->dims[shape->rank - 1];
    symint order = left_side ? m : n, zero = sym(0), one = sym(1);
    struct sym_shape batch = *shape;
    batch.rank -= 2;

    const struct {
        enum role role;
        symint extent, triangle_stride, matrix_stride;
    } axes[] = {
        {ROLE_BATCH, sym_shape_elements(&batch), sym_multiply(order, order), sym_multiply(m, n)},
        {ROLE_M, m, left_side ? order : zero, n},
        {ROLE_N, n, left_side ? zero : one, one},
        {ROLE_K, order, left_side ? one : order, zero},
    };

    for (int i = 0; i < 4; i++) {
        if (axes[i].extent.value > 1 &&
            nest_insert_axis(nest, nest->rank, axes[i].role, axes[i].extent)) {
            nest->accesses.items[0].strides[nest->rank - 1] = axes[i].triangle_stride;
            nest->accesses.items[1].strides[nest->rank - 1] = axes[i].matrix_stride;
        }
    }
}

void lower_solve(struct lowering *lowering) {
    const struct attributes *attributes = &lowering->instruction->attributes;
    struct sym_shape layout = own_layout(lowering);
    struct sym_shape wide = layout, wide_triangle = operand_layout(lowering, 0);
    wide.type = wide_triangle.type = type_widened(layout.type);

    struct view triangle = *operand_view(lowering, 0);
    if (!is_dense_as(&triangle, wide.type))
        triangle = emit_to_layout(lowering, &triangle, layout.type, &wide_triangle,
                                  "trsm takes dense matrices of f32 or wider");

    struct view output = output_view(lowering, &layout);
    struct view solution =
        is_dense_as(&output, wide.type) ? output : new_temporary(lowering, &wide);
    emit_copy(lowering, operand_view(lowering, 1), layout.type, &solution,
              "trsm overwrites its right-hand side");

    struct thunk *thunk = begin_thunk(lowering, THUNK_SOLVE);
    thunk->solve = (struct solve){attributes->left_side, attributes->lower,
                                  attributes->unit_diagonal, attributes->transpose_a};
    nest_add_access(lowering->arena, &thunk->nest, &triangle, false);
    nest_add_access(lowering->arena, &thunk->nest, &solution, true);
    add_solve_axes(&thunk->nest, &layout, attributes->left_side);
    append_thunk(lowering, thunk);

    if (solution.buffer != output.buffer)
        emit_copy(lowering, &solution, wide.type, &output,
                  "trsm writes dense matrices of f32 or wider");
}
