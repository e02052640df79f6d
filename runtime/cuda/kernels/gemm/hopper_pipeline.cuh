// The main loop of the Hopper GEMM: a multistage pipeline in shared memory. A producer thread fills
// the stages by TMA, and consumer warpgroups multiply them by wgmma. Each stage has a `full`
// mbarrier, at which TMA counts its bytes, and an `empty` one, at which the consumers release it.
#pragma once

#include "arch/wgmma_descriptor.cuh"
#include "gemm/product.cuh"

template <class Element>
struct accumulator_of {
    using type = float;
};

template <>
struct accumulator_of<s8> {
    using type = s32;
};

// A stage has 128 bytes of k. The two Bs of a gated GEMM lie side by side, so that one wgmma
// multiplies both. The blocks of a cluster have the same columns, and each multicasts a share of B.
// Each consumer warpgroup has `MmasM` wgmma tiles of 64 rows.
template <class P, int MmasM>
struct tma_pipeline {
    using config = typename P::config;
    using place = tile_place<typename P::index_type>;
    using element = typename P::lhs::type;
    using accumulator = typename accumulator_of<element>::type;

    static constexpr int stages = config::stages, cluster = config::cluster, rows = config::rows;
    static constexpr int wgmma_n = P::dots * config::columns, mmas_m = MmasM;
    static constexpr int swizzle_bytes = 128, depth = swizzle_bytes / sizeof(element);
    static constexpr int stage_readers = rows / MmasM / 16; // warps

    // An MN-major operand needs wgmma's transpose bit, and a K-major one does not.
    static constexpr bool transposes_a = P::lhs::direction == along::lines;
    static constexpr bool transposes_b = P::rhs::direction == along::lines;

    using accumulators = wgmma_accumulators<accumulator, wgmma_n>[MmasM];

    struct stage {
        u8 a[rows * swizzle_bytes], b[wgmma_n * swizzle_bytes];
    };

    struct mbarriers {
        mbarrier full[stages], empty[stages];
    };

    const P &p;
    const tensor_map *maps; // of A, of each B, and of B for narrow tiles
    stage *buffers;
    mbarriers &barriers;

    // The pipeline's state: the iterations so far, over all tiles. It gives the stage and the
    // phase.
    u32 iteration = 0;

    u32 iterations_per_tile() const { return divide_up(p.depth(0).end, depth); }
    u32 slot() const { return iteration % stages; }
    u32 phase() const { return iteration / stages % 2; }

    // All threads call this.
    void init() const {
        if (threadIdx.x < stages) {
            barriers.full[threadIdx.x].init(1);
            barriers.empty[threadIdx.x].init(cluster * stage_readers);
        }
        __syncthreads();
        cluster_sync<cluster>();
    }

    // ---- The producer ----

    // A TMA box has 128 bytes along the contiguous dimension: a stage's k, or else 64 of its lines.
    template <class Operand, int Lines, int Sharers>
    __forceinline__ static void load_boxes(u8 *to, const tensor_map *map, mbarrier *full, int batch,
                                           int line, int k) {
        batch = Operand::moves_with_batch ? batch : 0;

        if constexpr (Operand::direction == along::k) {
            tma_load_multicast<Sharers, Lines / Sharers>(to, map, full, k, line, batch);
        } else {
#pragma unroll
            for (int box = 0; box < Lines; box += 64)
                tma_load_multicast<Sharers, depth / Sharers>(to + box * swizzle_bytes, map, full,
                                                             line + box, k, batch);
        }
    }

    __forceinline__ void load_a(place tile, u32 step, u32 slot) const {
        load_boxes<typename P::lhs, rows, 1>(buffers[slot].a, maps, &barriers.full[slot],
                                             tile.batch, tile.rows.start, step * depth);
    }

    // This also tells the stage's mbarrier to expect the bytes of both operands.
    template <int Columns = config::columns>
    __forceinline__ void load_b(place tile, u32 step, u32 slot) const {
        constexpr int first_map = Columns < config::columns ? 1 + P::dots : 1;
        barriers.full[slot].arrive_expect_tx((rows + P::dots * Columns) * swizzle_bytes);

#pragma unroll
        for (int dot = 0; dot < P::dots; dot++)
            load_boxes<typename P::rhs, Columns, cluster>(
                buffers[slot].b + dot * Columns * swizzle_bytes, maps + first_map + dot,
                &barriers.full[slot], tile.batch, tile.columns.start, step * depth);
    }

    template <int Columns = config::columns>
    __forceinline__ void produce(place tile, u32 first_step = 0) {
#pragma unroll 1
        for (u32 step = first_step; step < iterations_per_tile(); step++, iteration++) {
            barriers.empty[slot()].wait(phase() ^ 1);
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

    // ---- The consumers, which are the first warps of the block ----

    __forceinline__ void release_previous() const {
        barriers.empty[(iteration - 1) % stages].template arrive_in_cluster<cluster>();
    }

    // Multiplies one tile, and calls `after_last_wgmma` as soon as all of its wgmmas are issued.
    template <int Columns, class Then>
    __forceinline__ void consume(accumulators &sums, Then after_last_wgmma) {
        constexpr int n = P::dots * Columns;
        constexpr u32 mma_bytes = 64 * swizzle_bytes;
        u32 own_rows = warp_first_thread() / 128 % (stage_readers / 4) * MmasM * mma_bytes;

#pragma unroll 1
        for (u32 step = 0; step < iterations_per_tile(); step++, iteration++) {
            u32 a = descriptor_address(buffers[slot()].a, own_rows);
            u32 b = descriptor_address(buffers[slot()].b);

            barriers.full[slot()].wait(phase());
            wgmma_fence();

#pragma unroll
            for (int i = 0; i < 4 * MmasM; i++) {
                int mma = i % MmasM, k = i / MmasM * depth / 4;

                wgmma_ss<n, sizeof(element), is_bf16<element>, transposes_a, transposes_b>(
                    reinterpret_cast<wgmma_accumulators<accumulator, n> &>(sums[mma]),
                    wgmma_descriptor<element, transposes_a, depth>(a + mma * mma_bytes / 16, k),
                    wgmma_descriptor<element, transposes_b, depth>(b, k), step > 0 || k > 0);
            }

            // This stage's wgmmas stay in flight while the previous stage is released.
            wgmma_commit();
            wgmma_wait<1>();
            if (step > 0)
                release_previous();
        }

        after_last_wgmma();
        wgmma_wait<0>();

#pragma unroll
        for (auto &mma : sums)
            fence_accumulators<wgmma_n>(mma);
        release_previous();
    }

    __forceinline__ void consume(accumulators &sums) {
        consume<config::columns>(sums, [] {});
    }

    // Waits until every consumer has read the last stage. A named barrier would do, but
    // compute-sanitizer then reports races where there are none.
    __forceinline__ void wait_for_other_consumers() const {
        barriers.empty[(iteration - 1) % stages].wait((iteration - 1) / stages % 2);
    }

    // A lower bound on a tile's main loop, in SM cycles: 2 per column for each stage and 64 rows.
    u32 tile_cycles(u32 columns) const {
        return 2 * iterations_per_tile() * columns * (rows / 64);
    }
};
