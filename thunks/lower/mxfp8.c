/* Lowers an MXFP8 dot into a GEMM thunk with block scales. The library takes only one form of such
 * a GEMM, so there is no arrangement to search for, and no pass over contractions applies. */
#include "thunks/lower/lower.h"

#include "base/numbers.h"
#include "ir/rules/dot.h"

enum {
    /* The scales lie in tiles of 128 rows by 4 blocks, in which rows 32 apart are adjacent. */
    TILE_ROWS = 128,
    TILE_BLOCKS = 4,
    INTERLEAVED_ROWS = 32,
};

static struct sym_shape dense_shape(dotrt_type type, int rank, const int64_t *dims) {
    struct sym_shape shape = {type, rank};
    for (int d = 0; d < rank; d++)
        shape.dims[d] = sym(dims[d]);
    return sym_shape_row_major(shape);
}

/* The library needs the alignment that every buffer starts with. */
static bool is_library_matrix(const struct view *view) {
    return is_dense_as(view, view->type) &&
           sym_alignment(PORT_ALIGNMENT, view->offset, type_bytes(view->type)) == PORT_ALIGNMENT;
}

/* Returns an operand, or its scale, with the contracting dimension last. `shape` is set to the
 * row-major shape in that order. */
static struct view with_k_last(const struct lowering *lowering, int operand,
                               struct sym_shape *shape) {
    const struct attributes *dot = &lowering->instruction->attributes;
    const dotrt_shape *given = operand_shape(lowering, operand);
    int side = operand % 2;
    int64_t order[MAX_RANK], dims[MAX_RANK];

    int free_count = dot_free_dims(dot, side, given->rank, order);
    order[free_count] = (side ? dot->rhs_contracting_dims : dot->lhs_contracting_dims).items[0];
    for (int d = 0; d < given->rank; d++)
        dims[d] = given->dims[order[d]];

    *shape = dense_shape(given->type, given->rank, dims);
    return view_transpose(operand_view(lowering, operand), order);
}

static struct view k_minor_operand(struct lowering *lowering, int side) {
    struct sym_shape shape;
    struct view view = with_k_last(lowering, side, &shape);

    return is_library_matrix(&view)
               ? view
               : emit_to_layout(lowering, &view, shape.type, &shape,
                                "the library takes block-scaled operands dense, with k contiguous");
}

/* Returns the scales as a matrix of whole tiles. The library requires zero bytes as padding. */
static struct view padded_scales(struct lowering *lowering, int side, int64_t rows,
                                 int64_t blocks) {
    const char *reason = "the library takes whole tiles of block scales";
    struct sym_shape shape;
    struct view scales = with_k_last(lowering, 2 + side, &shape);
    struct sym_shape matrix = dense_shape(shape.type, 2, (int64_t[]){rows, blocks});
    struct sym_shape whole = dense_shape(
        shape.type, 2, (int64_t[]){round_up(rows, TILE_ROWS), round_up(blocks, TILE_BLOCKS)});

    if (!view_reshape(&scales, &matrix, &scales) || !view_is_simple(&scales) ||
        scales.buffer == INDEX_BUFFER) {
        scales = with_k_last(lowering, 2 + side, &shape);
        scales = view_of_shape(emit_to_layout(lowering, &scales, shape.type, &shape, reason).buffer,
                               &matrix);
    }
    if (rows % TILE_ROWS == 0 && blocks % TILE_BLOCKS == 0)
        return scales;

    struct view padded = new_temporary(lowering, &whole), bytes = padded, inside;
    bytes.type = DOTRT_U8;
    emit_fill(lowering, NULL, DOTRT_U8, &bytes);

    view_slice(&padded, 0, sym(0), sym(rows), 1, &inside);
    view_slice(&inside, 1, sym(0), sym(blocks), 1, &inside);
    emit_copy(lowering, &scales, shape.type, &inside, reason);
    return padded;
}

static struct view tiled_scales(struct lowering *lowering, int side, int64_t rows, int64_t blocks) {
    int64_t down = divide_up(rows, TILE_ROWS), across = divide_up(blocks, TILE_BLOCKS);
    int64_t turns = TILE_ROWS / INTERLEAVED_ROWS;
    struct sym_shape cut = dense_shape(
        DOTRT_F8E8M0FNU, 5, (int64_t[]){down, turns, INTERLEAVED_ROWS, across, TILE_BLOCKS});
    struct sym_shape tiles = dense_shape(
        DOTRT_F8E8M0FNU, 5, (int64_t[]){down, across, INTERLEAVED_ROWS, turns, TILE_BLOCKS});

    /* A reshape that only splits the dimensions of a simple view cannot fail. */
    struct view scales = padded_scales(lowering, side, rows, blocks);
    view_reshape(&scales, &cut, &scales);
    scales = view_transpose(&scales, (int64_t[]){0, 3, 2, 1, 4});
    return emit_to_layout(lowering, &scales, tiles.type, &tiles,
                          "the library takes block scales in interleaved tiles");
}

/* `strides` has one stride for each access. */
static void add_axis(struct nest *nest, enum role role, int64_t extent, const int64_t *strides) {
    if (extent == 1 || !nest_insert_axis(nest, nest->rank, role, sym(extent)))
        return;

    for (int i = 0; i < nest->accesses.count; i++)
        nest->accesses.items[i].strides[nest->rank - 1] = sym(strides[i]);
}

void lower_mxfp8_dot(struct lowering *lowering) {
    const struct attributes *dot = &lowering->instruction->attributes;
    int64_t k = operand_shape(lowering, 0)->dims[dot->lhs_contracting_dims.items[0]];
    int64_t m = shape_elements(operand_shape(lowering, 0)) / k;
    int64_t n = shape_elements(operand_shape(lowering, 1)) / k;

    struct view lhs = k_minor_operand(lowering, 0), rhs = k_minor_operand(lowering, 1);
    struct view lhs_scales = tiled_scales(lowering, 0, m, k / MX_BLOCK);
    struct view rhs_scales = tiled_scales(lowering, 1, n, k / MX_BLOCK);

    struct sym_shape layout = own_layout(lowering);
    struct view result = output_view(lowering, &layout);

    struct thunk *thunk = begin_thunk(lowering, THUNK_GEMM);
    struct nest *nest = &thunk->nest;
    struct epilogue epilogue = {.alpha = {1, 0}, .block_scales = BLOCKS_MX};
    nest_add_access(lowering->arena, nest, &lhs, false);
    nest_add_access(lowering->arena, nest, &rhs, false);
    nest_add_access(lowering->arena, nest, &result, true);
    epilogue.accesses[EXTRA_LHS_SCALE] = nest_add_access(lowering->arena, nest, &lhs_scales, false);
    epilogue.accesses[EXTRA_RHS_SCALE] = nest_add_access(lowering->arena, nest, &rhs_scales, false);
    thunk->contraction = (struct contraction){
        DOTRT_F32, .pinned_algorithm = lowering->forced_algorithm, .epilogue = epilogue};

    add_axis(nest, ROLE_GROUP, plan_buffer(lowering->plan, lhs_scales.buffer)->bytes.value,
             (int64_t[]){0, 0, 0, 1, 0});
    add_axis(nest, ROLE_GROUP, plan_buffer(lowering->plan, rhs_scales.buffer)->bytes.value,
             (int64_t[]){0, 0, 0, 0, 1});
    add_axis(nest, ROLE_M, m, (int64_t[]){k, 0, n, 0, 0});
    add_axis(nest, ROLE_N, n, (int64_t[]){0, k, 1, 0, 0});
    add_axis(nest, ROLE_K, k, (int64_t[]){1, 1, 0, 0, 0});
    gemm_describe(nest, &thunk->gemm);
    append_thunk(lowering, thunk);
}
