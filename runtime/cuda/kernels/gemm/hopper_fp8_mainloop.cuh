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

// A has a scale for each row, and B one for each `scaled_columns` columns.
template <class P, int MmasM>
struct fp8_mainloop : tma_pipeline<P, typename P::rhs_scales::stored, true, P::config::rows / 16> {
    using pipeline = typename fp8_mainloop::tma_pipeline;
    using index = typename P::index_type;

    static constexpr int columns = P::config::columns, all_columns = P::dots * columns;
    static constexpr int wgmma_n = all_columns < 128 ? all_columns : 128;
    static constexpr int scaled_columns = columns < 128 ? columns : 128, depth = pipeline::depth;

    using accumulators = wgmma_accumulators<float, all_columns>[MmasM];
    using row_scales = block_scales<typename P::lhs_scales, 2, 8, 1, depth>;
    using column_scales =
        block_scales<typename P::rhs_scales, columns / scaled_columns, scaled_columns, 1, depth>;

    __forceinline__ void start(wgmma_accumulators<float, wgmma_n> &sums, u32 top,
                               int first_column) const {
        auto &stage = this->buffers[this->slot()];
        u32 a = descriptor_address(stage.a, top * depth);
        u32 b = descriptor_address(stage.b, first_column * depth);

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

    // Multiplies the stage by the columns from `First` on, counted through both Bs of a gated GEMM.
    // `prepare_next` runs during the stage's last wgmmas, so that only the promotion lies between
    // those and the next ones.
    template <int First, class Then>
    __forceinline__ void multiply(accumulators &totals, const row_scales &of_rows,
                                  const column_scales &of_columns, u32 top, u32 step,
                                  Then prepare_next) {
        constexpr bool is_last = First + wgmma_n == all_columns;
        wgmma_accumulators<float, wgmma_n> sums;
        float scales[wgmma_n / scaled_columns][2];
        start(sums, top, First);

#pragma unroll
        for (int i = 0; i < wgmma_n / scaled_columns * 2; i++) {
            int column = First + i / 2 * scaled_columns;
            float own = of_columns.own(column % columns / scaled_columns, 0)[column / columns];
            scales[i / 2][i % 2] = row_scales::share(of_rows.own(i % 2, 0)[0] * own, step, 0);
        }

        if constexpr (is_last)
            prepare_next();
        wgmma_wait<0>();
        fence_accumulators<wgmma_n>(sums);
        if constexpr (is_last)
            this->barriers.template release<pipeline::cluster>(this->iteration);

#pragma unroll
        for (int i = 0; i < wgmma_n / 2; i++) {
            float &total = totals[0][First / 8 + i / 4][i % 4];
            total = fma(sums[i / 4][i % 4], scales[2 * i / scaled_columns][i % 4 / 2], total);
        }

        // Otherwise the compiler would promote later, and need registers for two sets of sums.
        fence_accumulators<all_columns>(totals[0]);
        if constexpr (!is_last)
            multiply<First + wgmma_n>(totals, of_rows, of_columns, top, step, prepare_next);
    }

    __forceinline__ void consume(accumulators &totals, typename pipeline::place tile) {
        span<index> rows = {tile.rows.start + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4,
                            tile.rows.end};
        u32 top = warp_first_thread() / 128 * 64, steps = this->iterations_of(tile);
        row_scales of_rows;
        column_scales of_columns;

        pipeline::clear(totals);
        if (this->passes_over(tile, top))
            return;

        of_rows.load(this->p, tile.batch, rows, tile.k, 0);
        of_columns.load(this->p, tile.batch, tile.columns, tile.k, 0);

        auto prepare = [&](u32 step, u32 ahead) {
            of_rows.advance(this->p, tile.batch, rows, tile.k, step);
            of_columns.advance(this->p, tile.batch, tile.columns, tile.k, step);
            if (step < steps)
                this->await_stage(ahead);
        };
        prepare(0, 0);

#pragma unroll 1
        for (u32 step = 0; step < steps; step++, this->iteration++)
            multiply<0>(totals, of_rows, of_columns, top, step, [&] { prepare(step + 1, 1); });
    }
};
