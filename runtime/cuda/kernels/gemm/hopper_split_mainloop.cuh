// The main loop of the Hopper GEMM for f32 and c64, which emulates them on bf16 tensor cores. An
// f32 is exactly the sum of three bf16 parts, and the six largest of the nine products of parts
// give an f32 product to about 26 bits. An earlier step has split B (thunks/pack_operand.h). A
// arrives as it is, and each thread splits its own fragments in registers.
//
// Tensor cores truncate their running sum. So each stage's products go to a fresh accumulator,
// smallest first, which is then promoted: added to the total by an ordinary, rounding addition.
//
// Both operands are scaled up, so that no part underflows. The price is that large values overflow
// early. Whatever overflows, or meets an infinity or a NaN, leaves a total that is not finite, and
// exactly those totals are computed again in f64.
#pragma once

#include "arch/mma.cuh"
#include "gemm/hopper_pipeline.cuh"

template <class Real>
Real &component(Real &value, int) {
    return value;
}

inline float &component(c64 &value, int index) {
    return index == 0 ? value.real : value.imag;
}

// ---- The slow path ----

// Reads one element straight from global memory. Past the end of k it is zero.
template <class Operand, class P, class Index>
__forceinline__ auto load_element(const P &p, Index batch, span<Index> line, span<Index> k) {
    Operand held;
    pack<typename Operand::type, 1> values[1];

    p.load(held, batch, lesser<Index>(line.start, line.end - 1), lesser<Index>(k.start, k.end - 1));
    held.values(values);
    return k.start < k.end ? values[0].items[0] : typename Operand::type{};
}

// Adds the products over `k` of a warp's 16 rows with `Tiles` times 8 columns, on the f64 tensor
// cores.
template <int Tiles, int Components, class P, class Index>
__forceinline__ void multiply_in_f64(const P &p, tile_place<Index> tile, span<Index> k,
                                     double (&sums)[Tiles][Components][4]) {
    u32 g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;

#pragma unroll 2
    for (; k.start < k.end; k.start += 4) {
        auto load = [&](auto operand, span<Index> lines, u32 line) {
            return load_element<decltype(operand), P, Index>(
                p, tile.batch, {lines.start + line, lines.end}, {k.start + t, k.end});
        };
        auto top = load(typename P::lhs{}, tile.rows, g),
             bottom = load(typename P::lhs{}, tile.rows, g + 8);

#pragma unroll
        for (int i = 0; i < Tiles; i++) {
            auto column = load(typename P::rhs{}, tile.columns, 8 * i + g);

#pragma unroll
            for (int term = 0; term < Components * Components; term++) {
                int a = term / Components, b = term % Components;
                double factor = a + b == 2 ? -component(column, b) : component(column, b);

                mma_f64(sums[i][a ^ b], bits_as<line_fragment>(double(component(top, a))),
                        bits_as<line_fragment>(double(component(bottom, a))),
                        bits_as<line_fragment>(factor));
            }
        }
    }
}

// Finite totals keep their values, so that no element's bits depend on another row or column. A sum
// that has become NaN stays NaN, so a strip of columns ends early once all of its sums are NaN.
template <class P, class Element, int Tiles, class Index>
__forceinline__ void recompute_nonfinite(const P &p, tile_place<Index> tile,
                                         Element (&totals)[Tiles][4]) {
    constexpr int components = sizeof(Element) / sizeof(float), strip = 2 / components, depth = 64;

#pragma unroll 1
    for (int first = 0; first < Tiles; first += strip, tile.columns.start += 8 * strip) {
        double sums[strip][components][4] = {};

        // Registers need constant indices, so this visits all strips and acts on one.
        auto for_each_nonfinite = [&](auto body) {
#pragma unroll
            for (int i = 0; i < Tiles * 4 * components; i++) {
                int own = i / components / 4, place = i / components % 4;
                float &total = component(totals[own][place], i % components);

                if (own / strip * strip == first && total * 0 != 0)
                    body(total, sums[own % strip][i % components][place]);
            }
        };

#pragma unroll 1
        for (Index k = tile.k.start; k < tile.k.end; k += depth) {
            bool is_open = false;
            for_each_nonfinite([&](float, double sum) { is_open |= sum == sum; });
            if (!__any_sync(~0u, is_open))
                break;

            multiply_in_f64(p, tile, span<Index>{k, lesser<Index>(k + depth, tile.k.end)}, sums);
        }
        for_each_nonfinite([](float &total, double sum) { total = float(sum); });
    }
}

// ---- The main loop ----

// For c64, the real and the imaginary matrix of each part of B lie side by side. A stage then takes
// two rounds of wgmmas, one for each component of A.
template <class P, int>
struct split_mainloop : tma_pipeline<P, bf16, false, P::config::rows / 16> {
    using pipeline = typename split_mainloop::tma_pipeline;
    using config = typename P::config;
    using element = typename P::lhs::type;

    static constexpr int components = sizeof(element) / sizeof(float), depth = config::depth;
    static constexpr int parts = config::b_matrices / components, mmas_k = depth / 16;
    static constexpr int tiles = config::columns / 8, wgmma_n = components * config::columns;

    // The product of parts i and j is kept if i + j is at most this: 1, 2 or 4 for 3, 6 or 9
    // products.
    static constexpr int highest_order = config::bf16_products / 3 + config::bf16_products / 9;

    using accumulators = wgmma_accumulators<element, config::columns>[1];

    // A thread's elements of A are pairs along k, in the order of the words of its fragments.
    static constexpr int pair_count = 4 * mmas_k;
    using pairs = pack<element, 2>[pair_count];
    using fragments = line_fragment[parts][mmas_k][2];

    // The lanes that would hold row g of a fragment take the row whose three bits are g's in
    // reverse. Their loads from the swizzled stage then have no bank conflicts.
    static u32 reversed(u32 g) { return g % 2 * 4 + (g & 2) + g / 4; }

    static const element *address_in(const u8 *a, u32 row, u32 k) {
        constexpr u32 bytes = pipeline::swizzle_bytes, width = bytes / sizeof(element);
        constexpr u32 height = pipeline::a_is_k_major ? pipeline::rows : depth;
        u32 inner = pipeline::a_is_k_major ? k : row, outer = pipeline::a_is_k_major ? row : k;

        return reinterpret_cast<const element *>(
            a + (inner / width * height + outer) * bytes +
            (inner % width * sizeof(element) ^ outer % 8 * 16));
    }

    // An A that is not aligned for TMA comes straight from global memory.
    __forceinline__ void load_pairs(pairs &own, typename pipeline::place tile, u32 step) const {
        using index = typename P::index_type;
        const u8 *a = this->buffers[this->slot()].a;

        auto element_at = [&](u32 row, u32 k) {
            if constexpr (config::loads_a)
                return *address_in(a, row, k);
            else
                return load_element<typename P::lhs, P, index>(
                    this->p, tile.batch, {tile.rows.start + row, tile.rows.end},
                    {tile.k.start + step * depth + k, tile.k.end});
        };

#pragma unroll
        for (int i = 0; i < pair_count; i++) {
            u32 row = threadIdx.x / 32 * 16 + i / 2 % 2 * 8 + reversed(threadIdx.x % 32 / 4);
            u32 k = i / 4 * 16 + i % 2 * 8 + threadIdx.x % 4 * 2;

            if constexpr (pipeline::a_is_k_major && config::loads_a)
                own[i] = load_vector<2>(address_in(a, row, k), 0);
            else
                own[i] = {element_at(row, k), element_at(row, k + 1)};
        }
    }

    __forceinline__ static void split(fragments &out, pairs &own, int which) {
#pragma unroll
        for (int i = 0; i < pair_count; i++) {
            float low = component(own[i].items[0], which) * config::scale;
            float high = component(own[i].items[1], which) * config::scale;

#pragma unroll
            for (int part = 0; part < parts; part++) {
                line_fragment &line = out[part][i / 4][i / 2 % 2];
                u32 word = (i % 2 ? line.high : line.low) = floats_to_bf16_pair(low, high);

                low -= float_from_bits(word << 16);
                high -= float_from_bits(word & 0xffff0000);
            }
        }
    }

    __forceinline__ static void start_products(wgmma_accumulators<float, wgmma_n> &sums,
                                               fragments &a, u32 b) {
        constexpr u32 part_bytes = wgmma_n * pipeline::b_column_bytes;
        bool adds = false;

#pragma unroll
        for (int i = 0; i < parts * mmas_k * 2; i++)
            fence_fragment(a[i / 2 / mmas_k][i / 2 % mmas_k][i % 2]);
        wgmma_fence();

#pragma unroll
        for (int order = highest_order; order >= 0; order--) {
#pragma unroll
            for (int i = 0; i < parts * mmas_k; i++) {
                int a_part = i / mmas_k, b_part = order - a_part, k = i % mmas_k;
                if (b_part < 0 || b_part >= parts)
                    continue;

                wgmma_rs<wgmma_n, true, true>(
                    sums, a[a_part][k][0], a[a_part][k][1],
                    wgmma_descriptor<bf16, true, depth>(b + b_part * part_bytes / 16, 16 * k),
                    adds);
                adds = true;
            }
        }
        wgmma_commit();
    }

    // `sums` has the products of one component of A with each component of B.
    __forceinline__ static void promote(accumulators &totals,
                                        wgmma_accumulators<float, wgmma_n> &sums, int a) {
#pragma unroll
        for (int i = 0; i < components * tiles * 4; i++) {
            int b = i / 4 / tiles;
            float sum = sums[i / 4][i % 4];
            component(totals[0][i / 4 % tiles][i % 4], a ^ b) += a + b == 2 ? -sum : sum;
        }
    }

    // Undoes the scaling and the order of the rows. Returns whether all the totals are finite.
    __forceinline__ static bool unscale(accumulators &totals) {
        u32 source = reversed(threadIdx.x % 32 / 4) * 4 + threadIdx.x % 4;
        float zero = 0;

#pragma unroll
        for (int i = 0; i < tiles * 4 * components; i++) {
            float &total =
                component(totals[0][i / components / 4][i / components % 4], i % components);

            total = __shfl_sync(~0u, total, source) * (1 / config::scale / config::scale);
            zero = fma(total, 0.0f, zero);
        }
        return !__any_sync(~0u, zero != 0);
    }

    __forceinline__ void consume(accumulators &totals, typename pipeline::place tile) {
        wgmma_accumulators<float, wgmma_n> sums;

#pragma unroll
        for (int i = 0; i < tiles * 4; i++)
            totals[0][i / 4][i % 4] = {};

#pragma unroll 1
        for (u32 step = 0; step < this->iterations_per_tile(); step++) {
            auto &stage = this->buffers[this->slot()];
            pairs own;

            this->await_stage();
            load_pairs(own, tile, step);
            this->iteration++;

#pragma unroll
            for (int which = 0; which < components; which++) {
                fragments a;
                split(a, own, which);
                start_products(sums, a, descriptor_address(stage.b));
                wgmma_wait<0>();
                fence_accumulators<wgmma_n>(sums);

                if (which + 1 == components)
                    this->release_previous();
                promote(totals, sums, which);
            }
        }

        tile.rows.start += threadIdx.x / 32 * 16;
        if (!unscale(totals))
            recompute_nonfinite(this->p, tile, totals[0]);
    }
};
