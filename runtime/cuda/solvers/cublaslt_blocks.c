/* Gives a block-scaled fp8 product to cuBLASLt, which on Hopper takes an f32 scale for each 128 k
 * of a row or a column, or of 128 columns. Two helper steps write the scales in the library's
 * layouts. */
#include "runtime/cuda/solvers/solver.h"

#include <math.h>
#include <string.h>

#include "runtime/cuda/cost/gpu_model.h"
#include "thunks/pack_operand.h"
#include "thunks/quantised.h"

enum {
    FEW_ROWS = 64,
    SIZE_MULTIPLE = 4, /* of m, of n, and of the blocks in a row of square blocks' scales */
};

/* Returns the store of a product whose epilogue only rounds, or NULL. */
static const struct access *bare_result(const struct thunk *product, int dot) {
    const struct node *nodes = product->expression.nodes.items;
    const struct node *store = &nodes[product->expression.nodes.count - 1];
    const struct access *result = thunk_access(product, store->access);
    int value = store->operands[0];

    if (node_applies(&nodes[value], OP_CONVERT) && nodes[dot].type == DOTRT_F32)
        value = nodes[value].operands[0];
    bool is_float =
        result->type == DOTRT_F32 || result->type == DOTRT_BF16 || result->type == DOTRT_F16;
    return value == dot && is_float && expression_count(&product->expression, NODE_STORE) == 1
               ? result
               : NULL;
}

/* Returns the GEMM without its scales, or NULL unless it has the one form that the library takes.
 */
static struct thunk *make_gemm(struct arena *arena, const struct thunk *product) {
    struct dots dots = product_dots(product);
    const struct access *result = bare_result(product, dots.nodes[0]);
    if (!result || dots.count > 1 || product_is_ragged(product) || !nest_is_fixed(&product->nest) ||
        nest_find(&product->nest, ROLE_BATCH) >= 0 || nest_find(&product->nest, ROLE_LOOKUP) >= 0)
        return NULL;

    struct thunk *step = thunk_new(arena, THUNK_GEMM, product->source);
    const int *operands = product->expression.nodes.items[dots.nodes[0]].operands;
    struct nest *nest = &step->nest;

    *nest = product->nest;
    memset(&nest->accesses, 0, sizeof nest->accesses);
    for (int side = ACCESS_LHS; side <= ACCESS_RHS; side++)
        APPEND(arena, &nest->accesses,
               *thunk_access(product, product_lead_of(product, operands[side])));
    APPEND(arena, &nest->accesses, *result);
    nest_fold(nest);

    const struct gemm *gemm = &step->gemm;
    bool suits = nest->rank == 3 && nest->roles[0] == ROLE_M && nest->roles[1] == ROLE_N &&
                 nest->roles[2] == ROLE_K && gemm_describe(nest, &step->gemm) &&
                 gemm->a.transposed && !gemm->b.transposed && gemm->m % SIZE_MULTIPLE == 0 &&
                 gemm->n % SIZE_MULTIPLE == 0 && gemm->k % FP8_BLOCK == 0;

    FOR_EACH(const struct access *, access, nest->accesses) {
        int minor = access_minor_axis(nest, access),
            vector = FULL_ALIGNMENT / type_bytes(access->type);
        suits &= minor >= 0 &&
                 access_vector(nest, access, nest->roles[minor], PORT_ALIGNMENT, vector) == vector;
    }

    step->fused = product->fused;
    step->fused.capacity = step->fused.count;
    step->contraction = (struct contraction){DOTRT_F32, .epilogue.alpha = {1, 0}};
    return suits ? step : NULL;
}

/* Leaves only the first position of each block along a role. */
static bool keep_block_starts(struct nest *nest, enum role role) {
    int axis = nest_find(nest, role);
    if (!sym_is(nest->extents[axis], FP8_BLOCK) && !nest_split(nest, axis++, sym(FP8_BLOCK)))
        return false;

    nest_remove_axis(nest, axis);
    return true;
}

/* No strides of the GEMM's own axes describe the scales, so a group axis covers them whole. */
static bool add_scales(struct offer *offer, const struct thunk *product, int side, int term,
                       bool is_square, struct thunk *gemm) {
    struct arena *arena = offer->arena;
    struct thunk *step = product_prologue_step(arena, product);
    struct nest *nest = &step->nest;
    struct access scales = {.type = DOTRT_F32};

    if (!keep_block_starts(nest, ROLE_K) ||
        (is_square && !keep_block_starts(nest, line_role(side))))
        return false;
    while (nest_find(nest, line_role(!side)) >= 0)
        nest_remove_axis(nest, nest_find(nest, line_role(!side)));

    /* A scale for each line has the lines contiguous, and a scale for each square block has k. */
    struct axis_order order = {
        {is_square ? ROLE_K : line_role(side), is_square ? line_role(side) : ROLE_K},
        2,
        .line_multiple = SIZE_MULTIPLE};
    symint count = access_lay_out(nest, &order, &scales);

    scales.buffer = plan_add_buffer(
        offer->plan,
        operand_is_constant(offer->plan, product, side) ? BUFFER_PACKED : BUFFER_TEMPORARY,
        arena_printf(arena, "%s.scales", product->source), sym_array_bytes(DOTRT_F32, count));
    scales.writes = true;

    for (int axis = 0; axis < nest->rank; axis++)
        nest->roles[axis] = ROLE_OUTER;
    APPEND(arena, &nest->accesses, scales);
    expression_store(arena, &step->expression, nest->accesses.count - 1,
                     expression_unary(arena, &step->expression, OP_CONVERT, DOTRT_F32, term));
    expression_finish(arena, &step->expression, nest);
    offer_helper_step(offer, step, "lays out block scales as the library takes them");

    nest_insert_axis(&gemm->nest, 0, ROLE_GROUP, count);
    gemm->contraction.epilogue.accesses[EXTRA_LHS_SCALE + side] = gemm->nest.accesses.count;
    APPEND(arena, &gemm->nest.accesses,
           (struct access){scales.buffer, DOTRT_F32, .strides = {sym(1)}});
    return true;
}

static bool offer(const struct solver *solver, const struct thunk *product, struct offer *offer) {
    const struct target *target = &offer->plan->target;
    struct quantised operands[2];
    if (product->kind != THUNK_PRODUCT || !gpu_has(target, GPU_WGMMA) ||
        !gpu_has(target, GPU_LT_VECTOR_SCALES) || product->nest.accesses.count == MAX_ACCESSES ||
        product->expression.nodes.count + 2 > MAX_NODES || !match_fp8(product, operands) ||
        !quantised_has(&operands[ACCESS_LHS], TERM_SCALE) ||
        !quantised_has(&operands[ACCESS_RHS], TERM_SCALE))
        return false;

    struct thunk *gemm = make_gemm(offer->arena, product);
    if (!gemm)
        return false;

    bool is_square = operands[ACCESS_RHS].block_lines >= FP8_BLOCK &&
                     nest_size(&product->nest, ROLE_N) % FP8_BLOCK == 0;
    double seconds =
        gpu_costs(target)->cublaslt_block_time * cublaslt_call_seconds(gemm, &gemm->gemm, target);
    /* Beyond a few rows, the library takes as long as if one block summed all of k. */
    if (nest_size(&product->nest, ROLE_M) > FEW_ROWS)
        seconds = fmax(seconds, gpu_costs(target)->cublaslt_launches * target->launch_seconds +
                                    (double)nest_size(&product->nest, ROLE_K) *
                                        gpu_costs(target)->cublaslt_block_latency);

    gemm->contraction.epilogue.block_scales = is_square ? BLOCKS_SQUARE : BLOCKS_OF_LINES;

    for (int side = ACCESS_LHS; side <= ACCESS_RHS; side++) {
        if (!add_scales(offer, product, side, operands[side].terms[0][TERM_SCALE],
                        is_square && side == ACCESS_RHS, gemm))
            return false;
    }
    offer_own_step(offer, solver, gemm, seconds);
    return true;
}

const struct cuda_solver cublaslt_blocks_solver = {
    {"cublaslt_blocks", THUNK_PRODUCT, .keeps_weights_narrow = true, .offer = offer},
    .library = &cublaslt_hooks,
};
