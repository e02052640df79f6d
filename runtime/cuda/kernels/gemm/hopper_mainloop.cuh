// The main loop of the Hopper GEMM for 16-bit and 8-bit operands, which wgmma reads straight from
// the pipeline's stages. A stage has 128 bytes of k.
#pragma once

#include "gemm/hopper_pipeline.cuh"

template <class Element>
struct accumulator_of {
    using type = float;
};

template <>
struct accumulator_of<s8> {
    using type = s32;
};

// Each consumer warpgroup has `MmasM` wgmma tiles of 64 rows. One wgmma multiplies both Bs of a
// gated GEMM.
template <class P, int MmasM>
struct wgmma_mainloop : tma_pipeline<P, typename P::rhs::type, P::rhs::direction == along::k,
                                     P::config::rows / MmasM / 16> {
    using pipeline = typename wgmma_mainloop::tma_pipeline;
    using element = typename P::lhs::type;
    using accumulator = typename accumulator_of<element>::type;

    static constexpr int wgmma_n = P::dots * P::config::columns, depth = pipeline::depth;

    // An MN-major operand needs wgmma's transpose bit, and a K-major one does not.
    static constexpr bool transposes_a = !pipeline::a_is_k_major;
    static constexpr bool transposes_b = !pipeline::b_is_k_major;

    using accumulators = wgmma_accumulators<accumulator, wgmma_n>[MmasM];

    // Multiplies one tile, and calls `after_last_wgmma` as soon as all of its wgmmas are issued.
    template <int Columns, class Then>
    __forceinline__ void consume(accumulators &sums, u32 iterations, Then after_last_wgmma) {
        constexpr int n = P::dots * Columns;
        constexpr u32 mma_bytes = 64 * pipeline::swizzle_bytes;
        u32 own_rows =
            warp_first_thread() / 128 % (pipeline::stage_readers / 4) * MmasM * mma_bytes;

#pragma unroll 1
        for (u32 step = 0; step < iterations; step++, this->iteration++) {
            u32 a = descriptor_address(this->buffers[this->slot()].a, own_rows);
            u32 b = descriptor_address(this->buffers[this->slot()].b);

            this->await_stage();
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
                this->release_previous();
        }

        after_last_wgmma();
        wgmma_wait<0>();

#pragma unroll
        for (auto &mma : sums)
            fence_accumulators<wgmma_n>(mma);
        this->release_previous();
    }

    __forceinline__ void consume(accumulators &sums, typename pipeline::place tile) {
        if (this->passes_over(tile, warp_first_thread() / 128 * 64))
            pipeline::clear(sums);
        else
            consume<P::config::columns>(sums, this->iterations_of(tile), [] {});
    }

    // A lower bound on a tile's main loop, in SM cycles: 2 per column for each stage and 64 rows.
    u32 tile_cycles(u32 columns) const {
        return 2 * this->iterations_per_tile() * columns * (pipeline::rows / 64);
    }
};
