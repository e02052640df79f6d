/* Launch geometry: how a tile config cuts one problem into blocks, and what each block needs of an
 * SM. A solver works it out once. The cost model and the code generator both read it. */
#pragma once

#include "runtime/cuda/cost/problem.h"

struct geometry {
    const struct tile_config *config;
    struct mnk tile;     /* what a block multiplies in one iteration of its main loop */
    struct mnk warps;    /* how its warps divide the tile */
    struct mnk fragment; /* the elements that a thread takes at once, where no MMA fixes them */
    int stages;          /* of its pipeline in shared memory */

    double blocks;         /* one for each tile of the result, at the largest sizes */
    int persistent_blocks; /* if not 0, at most so many are launched, and loop over the tiles */
    int cluster;           /* the blocks in a cluster; 0 or 1 for none */
    int threads;
    int registers; /* of a thread, as an estimate */
    int64_t shared_bytes;
    int max_occupancy; /* the most blocks that should share an SM; 0 for no limit */
    int tensor_maps;   /* the TMA descriptors among the kernel's arguments */

    /* With stream-K: the busiest block's tiles, as a fraction, and the workspace. Otherwise 0. */
    double stream_k_tiles;
    int64_t stream_k_bytes;
};

enum {
    SM_REGISTERS = 64 << 10,
    THREAD_REGISTERS = 255,
    RESERVED_SHARED_BYTES = 1 << 10, /* that CUDA takes for itself in each block */
};

static inline bool geometry_streams_k(const struct geometry *geometry) {
    return geometry->stream_k_tiles > 0;
}

/* Both of these count blocks from the geometry's tile and cluster. The first gives its `blocks`,
 * and the second the blocks that are launched at each size of the bucket. */
double geometry_count_blocks(const struct geometry *geometry, const struct gemm_problem *problem);
symint geometry_grid(const struct geometry *geometry, const struct gemm_problem *problem);

/* The blocks that fit on an SM at once; 0 if the kernel cannot be launched. */
int geometry_occupancy(const struct geometry *geometry, const struct target *target);

/* Adds the blocks of another member of a grouped GEMM, which has the same tile config. Only a
 * single product may use stream-K. */
void geometry_join(struct geometry *all, const struct geometry *other);

/* The sizes of `smem_tile` and `epilogue_tile` in kernels/gemm/. Each kernel has a static_assert
 * that its shared memory fits in what its geometry asks for. */
int64_t smem_tile_bytes(const struct gemm_operand *operand, dotrt_type element, int64_t lines,
                        int64_t depth);
int64_t epilogue_tile_bytes(const struct gemm_problem *problem, int sum_bytes, int64_t rows,
                            int64_t columns);

/* An operand that cp.async cannot copy goes to shared memory through registers. This is how many
 * each of `threads` needs for a tile of `elements`. */
int64_t staging_registers(const struct gemm_problem *problem, int index, int64_t elements,
                          int threads);
