// The main loops of the Hopper GEMM for 4-bit and 8-bit weights, which TMA loads as they are
// stored. wgmma can take only its A from registers, so the operands change places: each warp
// dequantises 16 columns of the weights into fragments of A, and the product's rows are the MMA's
// columns. A tile may therefore have as few as 8 rows.
#pragma once

#include "gemm/block_scales.cuh"
#include "gemm/dequantize.cuh"
#include "gemm/hopper_pipeline.cuh"

// What both main loops share. The warps of a gated GEMM take the columns of the first B, and then
// those of the second. A lane has two columns, which are 8 apart.
template <class P>
struct dequant_pipeline
    : tma_pipeline<P, typename P::rhs_scales::stored, true, P::dots * P::config::columns / 16> {
    using pipeline = typename dequant_pipeline::tma_pipeline;
    using index = typename P::index_type;
    using element = typename P::lhs::type;
    using terms = typename P::rhs_scales;

    static constexpr bool transposes_result = true, starts_early = P::rhs::is_streamed;
    static constexpr int bits = bits_of<typename terms::stored>, pitch = pipeline::b_column_bytes;
    static constexpr int block_depth = P::config::block_depth;

    using accumulators = wgmma_accumulators<float, pipeline::rows>[1];
    using scales = block_scales<terms, 2, pipeline::depth / block_depth, pipeline::depth>;
    using dequantizers = dequantizer<terms, element>[2];

    // A 16-byte piece of a line in the current stage. TMA's swizzle permutes a line's pieces by the
    // address's bits from 7 up, so that a constant `number` costs one more XOR.
    template <int Pitch>
    __forceinline__ const u8 *piece(const u8 *in_first_stage, u32 line, u32 own, int number) const {
        u32 start = this->slot() * sizeof(typename pipeline::stage) + line * Pitch;
        return in_first_stage +
               ((start + 16 * (own ^ line * Pitch / 128 % (Pitch / 16))) ^ 16 * number);
    }

    // Puts a word's `pair`th two weights at the bottom of each half, as a dequantizer takes them.
    __forceinline__ static u32 pick(u32 word, u32 pair) {
        return bits == 4 ? permute_bytes(word, word >> 4, 0x400 + pair * 0x101)
                         : permute_bytes(word, 0, 0x100 + pair * 0x202);
    }

    // Switches to the terms of the next block, if one starts at this k of the stage.
    __forceinline__ static void follow_blocks(dequantizers &both, const scales &all, u32 step,
                                              int k) {
        bool is_second = P::dots > 1 && threadIdx.x / 32 * 16 >= P::config::columns;
        if (k % block_depth != 0)
            return;

#pragma unroll
        for (int i = 0; i < 2; i++) {
            const float *own = all.own(i, k / block_depth);
            auto term = [&](int place) {
                return scales::share(is_second ? own[terms::term_count / P::dots + place]
                                               : own[place],
                                     step, k / block_depth);
            };

            if constexpr (terms::has_scale)
                both[i].scale = term(0);
            if constexpr (terms::has_zero)
                both[i].zero = term(1);
            if constexpr (terms::has_bias)
                both[i].bias = term(2);
        }
    }

    // Calls multiply(scales, step) for each stage of the tile.
    template <class Multiply>
    __forceinline__ void for_each_stage(typename pipeline::place tile, Multiply multiply) {
        u32 own_column = threadIdx.x / 32 * 16 % P::config::columns + threadIdx.x % 32 / 4;
        span<index> columns = {tile.columns.start + own_column, tile.columns.end};
        scales all;

        all.load(this->p, tile.batch, columns, tile.k, 0);

        // Unrolling a round leaves the other stages without the scales' instructions.
#pragma unroll scales::round_stages
        for (u32 step = 0; step < this->iterations_of(tile); step++, this->iteration++) {
            all.advance(this->p, tile.batch, columns, tile.k, step);
            this->await_stage();
            multiply(all, step);
        }
    }
};

// wgmma reads the activations itself, so each lane has to pick the weights at its own k.
template <class P, int MmasM>
struct dequant_mainloop : dequant_pipeline<P> {
    using base = dequant_pipeline<P>;
    using typename base::accumulators, typename base::dequantizers, typename base::element;

    // A slice is the 32 k of two wgmmas, which run while the next slice is dequantised.
    static constexpr int rows = base::rows, slice_depth = 32, slices = base::depth / slice_depth;

    // What a lane needs of two columns for one slice: a word for each register of their fragments.
    struct stored_slice {
        pack<u32, 4> columns[2];
    };

    // The row, among eight, of one of the two accumulators that a lane of a quad has in a column.
    static u32 row_of(u32 lane, int which) { return 2 * lane + which; }

    __forceinline__ stored_slice read(int slice) const {
        stored_slice stored;
        auto piece = [&](int column, int number) {
            return this->template piece<base::pitch>(
                       this->buffers->b, threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, 0, number) +
                   8 * column * base::pitch;
        };

#pragma unroll
        for (int i = 0; i < 2; i++) {
            if constexpr (base::bits == 4) {
                stored.columns[i] =
                    load_vector<4>(reinterpret_cast<const u32 *>(piece(i, slice)), 0);
            } else {
#pragma unroll
                for (int j = 0; j < 4; j++)
                    stored.columns[i].items[j] = reinterpret_cast<const u16 *>(
                        piece(i, 2 * slice + j / 2))[j % 2 * 4 + threadIdx.x % 4];
            }
        }
        return stored;
    }

    __forceinline__ void multiply(accumulators &sums, line_fragment (&weights)[2][2],
                                  const stored_slice &stored, const dequantizers &both, u32 address,
                                  int slice) {
        u32 pair = base::bits == 4 ? threadIdx.x % 4 : 0;

#pragma unroll
        for (int i = 0; i < 4; i++) {
            const u32 *words = stored.columns[i % 2].items + i / 2 * 2;
            weights[i / 2][i % 2] = {both[i % 2](base::pick(words[0], pair)),
                                     both[i % 2](base::pick(words[1], pair))};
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

    __forceinline__ void consume(accumulators &sums, typename base::place tile) {
        line_fragment weights[2][2][2];
        dequantizers both;

        base::clear(sums);
        if (this->passes_over(tile, 0))
            return;

        fence_accumulators<rows>(sums[0]);
        this->for_each_stage(tile, [&](const auto &scales, u32 step) {
            u32 address = uniform(descriptor_address(this->buffers[this->slot()].a));
            stored_slice next = read(0);

#pragma unroll
            for (int slice = 0; slice < slices; slice++) {
                stored_slice stored = next;
                if (slice + 1 < slices)
                    next = read(slice + 1);

                base::follow_blocks(both, scales, step, slice * slice_depth);
                multiply(sums, weights[slice % 2], stored, both, address, slice);
                if (slice == 0 && step > 0)
                    this->release_previous();
            }
        });

        wgmma_wait<0>();
        fence_accumulators<rows>(sums[0]);
        this->release_previous();
    }
};

// For 8 or 16 rows, where a wgmma takes about as long as dequantising its weights, and mma.sync
// less. A sum does not depend on which k a lane holds, so each lane also decodes whole words.
template <class P, int MmasM>
struct dequant_mma_mainloop : dequant_pipeline<P> {
    using base = dequant_pipeline<P>;
    using typename base::accumulators, typename base::dequantizers, typename base::element;

    static constexpr int in_word = 32 / base::bits, piece_depth = 4 * in_word, mmas = in_word / 4;
    static constexpr int box_depth = 64, box_bytes = base::rows * base::swizzle_bytes;

    using fragments = pack<line_fragment, mmas>;

    // Neighbouring quads read rows that are 4 apart, which the swizzle puts in other banks.
    static u32 row_of(u32 lane, int which) { return lane + 4 * which; }

    // The activations at the k of a lane's word, in the piece of weights that starts at `k`.
    __forceinline__ fragments read_activations(int row_tile, int k) const {
        u32 quad = threadIdx.x % 32 / 4, own = threadIdx.x % 4 * in_word;
        const u8 *first = this->template piece<base::swizzle_bytes>(
            this->buffers->a, row_of(quad / 2, quad % 2), own / 8, k % box_depth / 8);

        first += k / box_depth * box_bytes + 8 * row_tile * base::swizzle_bytes + own % 8 * 2;
        return *reinterpret_cast<const fragments *>(first);
    }

    __forceinline__ void multiply(accumulators &sums, const u32 *words, const dequantizers &both,
                                  int k) const {
        line_fragment weights[mmas][2];

#pragma unroll
        for (int i = 0; i < 2 * mmas; i++)
            weights[i / 2][i % 2] = {both[i % 2](base::pick(words[i % 2], i / 2 * 2)),
                                     both[i % 2](base::pick(words[i % 2], i / 2 * 2 + 1))};

#pragma unroll
        for (int tile = 0; tile < base::rows / 8; tile++) {
            fragments few = read_activations(tile, k);

#pragma unroll
            for (int i = 0; i < mmas; i++)
                tensor_core<element>::mma(sums[0][tile], {weights[i][0], weights[i][1]},
                                          few.items[i]);
        }
    }

    __forceinline__ void consume(accumulators &sums, typename base::place tile) {
        u32 column = threadIdx.x / 32 * 16 + threadIdx.x % 16;
        dequantizers both;

        base::clear(sums);
        if (this->passes_over(tile, 0))
            return;

        this->for_each_stage(tile, [&](const auto &scales, u32 step) {
            u32 words[base::depth / piece_depth / 2][4]; // of both columns, in two pieces

#pragma unroll
            for (int i = 0; i < base::depth / piece_depth / 2; i++)
                ldmatrix<false>(words[i],
                                this->template piece<base::pitch>(this->buffers->b, column,
                                                                  threadIdx.x % 32 / 16, 2 * i));

#pragma unroll
            for (int i = 0; i < base::depth / piece_depth; i++) {
                base::follow_blocks(both, scales, step, i * piece_depth);
                multiply(sums, words[i / 2] + i % 2 * 2, both, i * piece_depth);
            }

            // Without the fence, TMA can overwrite the stage before the last load has read it.
            fence_proxy_async();
            __syncwarp();
            this->barriers.release(this->iteration);
        });
    }
};
