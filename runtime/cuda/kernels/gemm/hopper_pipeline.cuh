// The multistage pipeline of the Hopper GEMM, and its producer: one thread that fills the stages in
// shared memory by TMA. A main loop derives from this and adds the consumers' side.
#pragma once

#include "arch/stage_ring.cuh"
#include "arch/wgmma_descriptor.cuh"
#include "gemm/product.cuh"

// A stage has a tile of A, and `config::b_matrices` tiles of B side by side, so that one wgmma can
// multiply several of them. The blocks of a cluster have the same columns, and each multicasts a
// share of B. `Readers` consumer warps read each stage.
template <class P, class BElement, bool BIsKMajor, int Readers>
struct tma_pipeline {
    using config = typename P::config;
    using place = tile_place<typename P::index_type>;
    using a_element = typename P::lhs::type;

    static constexpr int stages = config::stages, cluster = config::cluster;
    static constexpr int rows = config::rows, depth = config::depth;
    static constexpr int swizzle_bytes = 128, stage_readers = Readers;
    static constexpr int a_bytes = rows * depth * sizeof(a_element);
    static constexpr int b_column_bytes = depth * sizeof(BElement);
    static constexpr bool a_is_k_major = P::lhs::direction == along::k, b_is_k_major = BIsKMajor;

    struct stage {
        u8 a[a_bytes], b[config::b_matrices * config::columns * b_column_bytes];
    };

    using mbarriers = stage_ring<stages>;

    const P &p;
    const tensor_map *maps; // of A, of each matrix of B, and of B for narrow tiles
    stage *buffers;
    mbarriers &barriers;

    // The pipeline's state: the iterations so far, over all tiles. It gives the stage and the
    // phase.
    u32 iteration = 0;

    // The last partition of split-K takes as many as the others. TMA gives it zeros past k's end.
    u32 iterations_per_tile() const { return divide_up(p.depth(0).end, depth); }
    u32 slot() const { return mbarriers::slot(iteration); }

    // All threads call this.
    void init() const {
        barriers.init(1, cluster * stage_readers);
        __syncthreads();
        cluster_sync<cluster>();
    }

    // ---- The producer ----

    // A TMA box has 128 bytes of the contiguous dimension, and all of the tile's other dimension.
    template <class Element, bool IsKMajor, int Lines, int Sharers>
    __forceinline__ static void load_boxes(u8 *to, const tensor_map *map, mbarrier *full, int batch,
                                           int line, int k) {
        constexpr int width = swizzle_bytes / sizeof(Element), height = IsKMajor ? Lines : depth;

#pragma unroll
        for (int box = 0; box < (IsKMajor ? depth : Lines) / width; box++)
            tma_load_multicast<Sharers, height / Sharers>(to + box * height * swizzle_bytes, map,
                                                          full, (IsKMajor ? k : line) + box * width,
                                                          IsKMajor ? line : k, batch);
    }

    __forceinline__ void load_a(place tile, u32 step, u32 slot) const {
        if constexpr (config::loads_a)
            load_boxes<a_element, a_is_k_major, rows, 1>(
                buffers[slot].a, maps, &barriers.full[slot], p.lhs_matrix(tile.batch),
                tile.rows.start, tile.k.start + step * depth);
    }

    // This also tells the stage's mbarrier to expect the bytes of both operands.
    template <int Columns = config::columns>
    __forceinline__ void load_b(place tile, u32 step, u32 slot) const {
        constexpr int first_map = Columns < config::columns ? 1 + config::b_matrices : 1;
        barriers.full[slot].arrive_expect_tx(config::loads_a * a_bytes +
                                             config::b_matrices * Columns * b_column_bytes);

#pragma unroll
        for (int i = 0; i < config::b_matrices; i++)
            load_boxes<BElement, b_is_k_major, Columns, cluster>(
                buffers[slot].b + i * Columns * b_column_bytes, maps + first_map + i,
                &barriers.full[slot], p.rhs_matrix(tile.batch), tile.columns.start,
                tile.k.start + step * depth);
    }

    template <int Columns = config::columns>
    __forceinline__ void produce(place tile, u32 first_step = 0) {
#pragma unroll 1
        for (u32 step = first_step; step < iterations_per_tile(); step++, iteration++) {
            barriers.await_empty(iteration);
            load_b<Columns>(tile, step, slot());
            load_a(tile, step, slot());
        }
    }

    // Weights that no kernel writes fill the pipeline before the PDL wait. A second thread loads
    // them, so that the first loads of A do not have to queue behind them.
    u32 early_steps() const {
        return P::rhs::is_streamed ? lesser<u32>(stages, iterations_per_tile()) : 0;
    }

    __forceinline__ void load_weights_early(place tile) const {
#pragma unroll 1
        for (u32 step = 0; step < early_steps(); step++)
            load_b(tile, step, step);
    }

    __forceinline__ void produce_first(place tile) {
        prefetch_tensor_map(maps);
        pdl_wait();

#pragma unroll 1
        for (; iteration < early_steps(); iteration++)
            load_a(tile, iteration, iteration);
        produce(tile, iteration);
    }

    // ---- For the consumers, which are the first warps of the block ----

    __forceinline__ void release_previous() const {
        barriers.template release<cluster>(iteration - 1);
    }

    // Waits until every consumer has read the last stage. A named barrier would do, but
    // compute-sanitizer then reports races where there are none.
    __forceinline__ void wait_for_other_consumers() const {
        barriers.await_empty(iteration - 1 + stages);
    }
};
