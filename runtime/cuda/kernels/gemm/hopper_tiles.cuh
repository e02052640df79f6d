// Where Hopper's tiles lie, and how their sums leave the registers.
#pragma once

#include "gemm/epilogue.cuh"
#include "gemm/hopper_pipeline.cuh"

template <class P, int Rows, int Columns, int Stages, int Cluster, int Bands = 1>
struct hopper_tiles {
    using index = typename P::index_type;
    using operands = ring<P, Rows, Columns, Stages, Cluster, Bands>;

    static constexpr int readers = 32 * operands::readers; // threads

    // The tiles that have the same columns, in all batches.
    static u32 down(const P &p) {
        return p.batches() * divide_up(p.rows(), Cluster * Rows) * Cluster;
    }

    static u32 count(const P &p) { return down(p) * divide_up(p.columns(), operands::columns); }

    // The last of a cluster's may lie wholly outside the result.
    template <int Width>
    static auto place_among(const P &p, span<index> columns, u32 number) {
        auto tile =
            place_tile_among<Cluster * Rows, Width, 16 / Cluster>(p, columns, number / Cluster);
        tile.rows.start += number % Cluster * Rows;
        return tile;
    }

    static auto place(const P &p, u32 number) {
        return place_among<operands::columns>(p, {0, p.columns()}, number);
    }

    // A warp's 16 rows of the `Width` columns from `first`, which go to row `top` and column 0.
    template <int Width, class Results>
    __forceinline__ static void deposit(const typename operands::band_sums &sums, int first,
                                        const Results &kept, int top) {
        int row = top + threadIdx.x % 32 / 4, left = threadIdx.x % 4 * 2;

#pragma unroll
        for (int i = 0; i < P::dots * Width / 4; i++) {
            int dot = i / 2 * 8 / Width, column = i / 2 * 8 % Width;
            const auto *pair = &sums[(dot * operands::columns + first + column) / 8][i % 2 * 2];
            kept.put_pair(dot, row + i % 2 * 8, left + column, pair[0], pair[1]);
        }
    }

    template <class Results>
    __forceinline__ static void deposit(const typename operands::tile_sums &sums,
                                        const Results &kept) {
        deposit<operands::columns>(sums[0], 0, kept, threadIdx.x / 32 * 16);
    }

    // A warp runs the epilogue of its own sums, `Slice` columns at a time.
    template <int Slice, class Results>
    __forceinline__ static void write_slices(const P &p, const typename operands::tile_sums &sums,
                                             const Results &results, tile_place<index> tile) {
        constexpr int across = operands::columns / Slice;
        index top = tile.rows.start + first_of_warp() % readers / 32 * 16;

#pragma unroll 1
        for (int slice = 0; slice < Bands * across; slice++) {
            // The registers need constant indices.
#pragma unroll
            for (int known = 0; known < Bands * across; known++) {
                if (known == slice)
                    deposit<Slice>(sums[known / across], known % across * Slice, results, 0);
            }

            results.template write_in_turns<32, 1>(
                p, {tile.batch}, {top + slice / across * 64, tile.rows.end},
                {tile.columns.start + slice % across * Slice, tile.columns.end}, 0,
                [] { __syncwarp(); });
            __syncwarp();
        }
    }

    // Supplies every `Stride`th tile, by one thread.
    template <u32 Stride>
    __forceinline__ static void supply_all(const P &p, operands &ring, u32 block) {
        ring.supply_first(place(p, block));
#pragma unroll 1
        for (u32 number = block + Stride; number < count(p); number += Stride)
            ring.supply(place(p, number));
    }
};
