#include "runtime/cuda/cost/geometry.h"

#include "base/numbers.h"

/* The lowest limits among the architectures that have generated GEMM kernels. */
enum {
    SM_THREADS = 1536,
    SM_BLOCKS = 16,
};

/* Each group of ragged rows may end in a partial tile of its own. */
static symint count_tiles(const struct geometry *geometry, const struct gemm_problem *problem,
                          symint batch, symint groups, symint m, symint n) {
    symint down = sym_round_up(sym_divide_up(m, geometry->tile.m), max64(1, geometry->cluster));
    down = problem->product->ragged_role == ROLE_M ? sym_add(down, groups)
                                                   : sym_multiply(down, groups);

    return sym_multiply(sym_multiply(sym_divide_up(batch, problem->matrices_per_block), down),
                        sym_divide_up(n, geometry->tile.n));
}

double geometry_count_blocks(const struct geometry *geometry, const struct gemm_problem *problem) {
    return (double)count_tiles(geometry, problem, sym(problem->batch), sym(problem->groups),
                               sym(problem->m), sym(problem->n))
        .value;
}

symint geometry_grid(const struct geometry *geometry, const struct gemm_problem *problem) {
    const struct nest *nest = &problem->product->nest;
    symint tiles =
        count_tiles(geometry, problem, nest_extent(nest, ROLE_BATCH), nest_extent(nest, ROLE_GROUP),
                    nest_extent(nest, ROLE_M), nest_extent(nest, ROLE_N));

    if (geometry_streams_k(geometry))
        return sym(geometry->persistent_blocks);
    return geometry->persistent_blocks > 0 ? sym_min(tiles, sym(geometry->persistent_blocks))
                                           : tiles;
}

int geometry_occupancy(const struct geometry *geometry, const struct target *target) {
    if (geometry->registers > THREAD_REGISTERS || geometry->blocks >= MAX_BLOCKS)
        return 0;

    int64_t by_registers = SM_REGISTERS / (geometry->threads * round_up(geometry->registers, 8));
    int64_t by_memory = (target->shared_bytes + RESERVED_SHARED_BYTES) /
                        (geometry->shared_bytes + RESERVED_SHARED_BYTES);
    int64_t wanted = geometry->max_occupancy > 0 ? geometry->max_occupancy : SM_BLOCKS;

    return (int)min64(min64(by_registers, by_memory),
                      min64(wanted, SM_THREADS / geometry->threads));
}

void geometry_join(struct geometry *all, const struct geometry *other) {
    all->blocks += other->blocks;
    all->stream_k_tiles = other->stream_k_tiles;
    all->stream_k_bytes = other->stream_k_bytes;
    all->threads = other->threads;
    all->max_occupancy = other->max_occupancy;
    all->tensor_maps = (int)max64(all->tensor_maps, other->tensor_maps);
    all->registers = (int)max64(all->registers, other->registers);
    all->shared_bytes = max64(all->shared_bytes, other->shared_bytes);
}

int64_t smem_tile_bytes(const struct gemm_operand *operand, dotrt_type element, int64_t lines,
                        int64_t depth) {
    int64_t bytes = type_bytes(element);
    bool k_is_minor = bytes == 1 || (operand->along != ROLE_M && operand->along != ROLE_N);
    int64_t grain = bytes == 8 || (bytes == 4 && !k_is_minor) ? 32 : 16;
    int64_t pitch = ((k_is_minor ? depth : lines) * bytes / grain | 1) * grain;

    return operand->count * (k_is_minor ? lines : depth) * pitch;
}

int64_t staging_registers(const struct gemm_problem *problem, int index, int64_t elements,
                          int threads) {
    const struct gemm_operand *operand = &problem->operands[index];
    int64_t vector_bytes = (int64_t)operand->vector * type_bytes(problem->element);

    if (operand_is_plain(operand, problem->element) && vector_bytes >= 4 &&
        (problem->element != DOTRT_S8 || operand->along == ROLE_K))
        return 0;
    return operand->count * divide_up(elements / operand->vector, threads) *
           divide_up(vector_bytes, 4);
}

int64_t epilogue_tile_bytes(const struct gemm_problem *problem, int sum_bytes, int64_t rows,
                            int64_t columns) {
    bool by_rows = problem->operands[ACCESS_RESULT].along != ROLE_M;
    int64_t width = by_rows ? columns : rows;
    int64_t padding = width % 16 > 0 ? 0 : by_rows ? 8 : 16 / sum_bytes;

    return problem->dots.count * (by_rows ? rows : columns) * (width + padding) * sum_bytes;
}
