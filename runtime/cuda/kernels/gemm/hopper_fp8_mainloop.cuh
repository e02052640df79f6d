// The main loop of the Hopper GEMM for fp8, with scales that are constant over blocks of 128 k. The
// fp8 tensor cores keep only about 13 bits of a sum. So each stage's products go to a fresh
// accumulator, which is then promoted: multiplied by its scales, and added to the total in f32.
// While one warpgroup promotes, the other has the tensor cores.
#pragma once

#include "gemm/block_scales.cuh"
#include "gemm/hopper_pipeline.cuh"

template <class Element>
constexpr bool is_e5m2 = false;
template <>
constexpr bool is_e5m2<f8e5m2> = true;

// A has a scale for each row. Each B has one for all the columns of a tile.
template <class P, int MmasM>
struct fp8_mainloop : tma_pipeline<P, typename P::rhs_scales::stored, true, P::config::rows / 16> {
    using pipeline = typename fp8_mainloop::tma_pipeline;
    using index = typename P::index_type;

    static constexpr int columns = P::config::columns, wgmma_n = P::dots * columns;
    static constexpr int depth = pipeline::depth;

    using accumulators = wgmma_accumulators<float, wgmma_n>[MmasM];
    using row_scales = block_scales<typename P::lhs_scales, 2, 1, depth>;
    using column_scales = block_scales<typename P::rhs_scales, 1, 1, depth>;

    // `top` is the warpgroup's first row in the tile.
    __forceinline__ void start(wgmma_accumulators<float, wgmma_n> &sums, u32 top) const {
        auto &stage = this->buffers[this->slot()];
        u32 a = descriptor_address(stage.a, top * depth), b = descriptor_address(stage.b);

        fence_accumulators<wgmma_n>(sums);
        wgmma_fence();
#pragma unroll
        for (int k = 0; k < depth; k += 32)
            wgmma_fp8<wgmma_n, is_e5m2<typename P::lhs_scales::stored>,
                      is_e5m2<typename P::rhs_scales::stored>>(
                sums, wgmma_descriptor<u8, false, depth>(a, k),
                wgmma_descriptor<u8, false, depth>(b, k), k > 0);
        wgmma_commit();
    }

    __forceinline__ void consume(accumulators &totals, typename pipeline::place tile) {
        span<index> rows = {tile.rows.start + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4,
                            tile.rows.end};
        u32 top = warp_first_thread() / 128 * 64, steps = this->iterations_of(tile);
        row_scales of_rows;
        column_scales of_columns;

        auto prepare = [&](u32 step, u32 ahead) {
            of_rows.advance(this->p, tile.batch, rows, tile.k, step);
            of_columns.advance(this->p, tile.batch, tile.columns, tile.k, step);
            if (step < steps)
                this->await_stage(ahead);
        };

        pipeline::clear(totals);
        if (this->passes_over(tile, top))
            return;

        of_rows.load(this->p, tile.batch, rows, tile.k, 0);
        of_columns.load(this->p, tile.batch, tile.columns, tile.k, 0);
        prepare(0, 0);

#pragma unroll 1
        for (u32 step = 0; step < steps; step++, this->iteration++) {
            wgmma_accumulators<float, wgmma_n> sums;
            float scales[P::dots][2];
            start(sums, top);

            // Only the promotion is left to lie between these wgmmas and the next.
#pragma unroll
            for (int i = 0; i < 2 * P::dots; i++)
                scales[i / 2][i % 2] = row_scales::share(
                    of_rows.own(i % 2, 0)[0] * of_columns.own(0, 0)[i / 2], step, 0);
            prepare(step + 1, 1);

            wgmma_wait<0>();
            fence_accumulators<wgmma_n>(sums);
            this->barriers.template release<pipeline::cluster>(this->iteration);

#pragma unroll
            for (int i = 0; i < wgmma_n / 2; i++) {
                float &total = totals[0][i / 4][i % 4];
                total = fma(sums[i / 4][i % 4], scales[2 * i / columns][i % 4 / 2], total);
            }
        }
    }
};
