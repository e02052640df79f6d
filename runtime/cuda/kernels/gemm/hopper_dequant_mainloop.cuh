// The main loop of the Hopper GEMM for 4-bit and 8-bit weights, which TMA loads as they are stored.
// wgmma can take only its A from registers, so the operands change places: each warp dequantises 16
// columns of the weights into fragments of A, and the product's rows are wgmma's columns. A tile
// may therefore have as few as 8 rows.
#pragma once

#include "gemm/block_scales.cuh"
#include "gemm/dequantize.cuh"
#include "gemm/hopper_pipeline.cuh"

// The warps of a gated GEMM take the columns of the first B, and then those of the second.
template <class P, int MmasM>
struct dequant_mainloop
    : tma_pipeline<P, typename P::rhs_scales::stored, true, P::dots * P::config::columns / 16> {
    using pipeline = typename dequant_mainloop::tma_pipeline;
    using index = typename P::index_type;
    using element = typename P::lhs::type;
    using terms = typename P::rhs_scales;

    static constexpr bool transposes_result = true;
    static constexpr int rows = pipeline::rows, depth = pipeline::depth;
    static constexpr int bits = bits_of<typename terms::stored>, pitch = pipeline::b_column_bytes;

    // A slice is the 32 k of two wgmmas, which run while the next slice is dequantised.
    static constexpr int slice_depth = 32, slices = depth / slice_depth;
    static constexpr int block_slices = P::config::block_depth / slice_depth;

    using accumulators = wgmma_accumulators<float, rows>[MmasM];
    using scales = block_scales<terms, 2, slices / block_slices, depth>;
    using dequantizers = dequantizer<terms, element>[2];

    // What a lane needs of two columns for one slice: a word for each register of their fragments.
    struct stored_slice {
        pack<u32, 4> columns[2];
    };

    // TMA's swizzle permutes the 16-byte pieces of a box's lines by the address's bits from 7 up.
    __forceinline__ const u8 *piece(u32 column, u32 number) const {
        u32 line = column * pitch;
        return this->buffers[this->slot()].b + line + 16 * (number ^ line / 128 % (pitch / 16));
    }

    __forceinline__ stored_slice read(int slice) const {
        u32 column = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
        stored_slice stored;

#pragma unroll
        for (int i = 0; i < 2; i++) {
            if constexpr (bits == 4) {
                stored.columns[i] =
                    load_vector<4>(reinterpret_cast<const u32 *>(piece(column + 8 * i, slice)), 0);
            } else {
#pragma unroll
                for (int j = 0; j < 4; j++)
                    stored.columns[i].items[j] = reinterpret_cast<const u16 *>(
                        piece(column + 8 * i, 2 * slice + j / 2))[j % 2 * 4 + threadIdx.x % 4];
            }
        }
        return stored;
    }

    // Dequantises a lane's two neighbours along k.
    __forceinline__ static u32 decode(const dequantizer<terms, element> &column, u32 word) {
        if constexpr (bits == 4)
            return column.from_byte(word, threadIdx.x % 4);
        else
            return column(permute_bytes(word, 0, 0x100));
    }

    __forceinline__ static void take_block(dequantizers &both, const scales &all, u32 step,
                                           int block) {
        bool is_second = P::dots > 1 && threadIdx.x / 32 * 16 >= P::config::columns;

#pragma unroll
        for (int i = 0; i < 2; i++) {
            const float *own = all.own(i, block);
            auto term = [&](int place) {
                return scales::share(
                    is_second ? own[terms::term_count / P::dots + place] : own[place], step, block);
            };

            if constexpr (terms::has_scale)
                both[i].scale = term(0);
            if constexpr (terms::has_zero)
                both[i].zero = term(1);
            if constexpr (terms::has_bias)
                both[i].bias = term(2);
        }
    }

    __forceinline__ void multiply(accumulators &sums, line_fragment (&weights)[2][2],
                                  const stored_slice &stored, const dequantizers &both, int slice) {
        u32 address = descriptor_address(this->buffers[this->slot()].a);

#pragma unroll
        for (int i = 0; i < 4; i++) {
            const u32 *words = stored.columns[i % 2].items + i / 2 * 2;
            weights[i / 2][i % 2] = {decode(both[i % 2], words[0]), decode(both[i % 2], words[1])};
            fence_fragment(weights[i / 2][i % 2]);
        }
        wgmma_fence();

#pragma unroll
        for (int i = 0; i < 2; i++)
            wgmma_rs<rows, is_bf16<element>, false>(
                sums[0], weights[i][0], weights[i][1],
                wgmma_descriptor<element, false, rows>(address, slice * slice_depth + 16 * i),
                true);
        wgmma_commit();
        wgmma_wait<1>();
    }

    __forceinline__ void consume(accumulators &sums, typename pipeline::place tile) {
        u32 own_column = threadIdx.x / 32 * 16 % P::config::columns + threadIdx.x % 32 / 4;
        span<index> columns = {tile.columns.start + own_column, tile.columns.end};
        line_fragment weights[2][2][2];
        dequantizers both;
        scales all;

        pipeline::clear(sums);
        if (this->passes_over(tile, 0))
            return;

        all.load(this->p, tile.batch, columns, tile.k, 0);
        fence_accumulators<rows>(sums[0]);

#pragma unroll 1
        for (u32 step = 0; step < this->iterations_of(tile); step++, this->iteration++) {
            all.advance(this->p, tile.batch, columns, tile.k, step);
            this->await_stage();
            stored_slice next = read(0);

#pragma unroll
            for (int slice = 0; slice < slices; slice++) {
                stored_slice stored = next;
                if (slice + 1 < slices)
                    next = read(slice + 1);
                if (slice % block_slices == 0)
                    take_block(both, all, step, slice / block_slices);

                multiply(sums, weights[slice % 2], stored, both, slice);
                if (slice == 0 && step > 0)
                    this->release_previous();
            }
        }

        wgmma_wait<0>();
        fence_accumulators<rows>(sums[0]);
        this->release_previous();
    }
};
