// A ring of stages in shared memory, which Hopper's copy engine fills and its tensor cores read.
#pragma once

#include "arch/wgmma_descriptor.cuh"
#include "gemm/product.cuh"

template <class Element>
struct wide_sum {
    using type = float;
};

template <>
struct wide_sum<s8> {
    using type = s32;
};

// A stage has 128 bytes of k. The right operands of a pair lie side by side, as one of `Columns`
// would. The `Cluster` blocks that run together have the same columns, and each fetches a share for
// all. Four warps multiply `Bands` times 64 rows.
template <class P, int Rows, int Columns, int Stages, int Cluster, int Bands>
struct ring {
    using place = tile_place<typename P::index_type>;
    using element = typename P::lhs::type;
    using sum = typename wide_sum<element>::type;
    using band_sums = wide_sums<sum, Columns>;
    using tile_sums = band_sums[Bands];

    static constexpr int columns = Columns / P::dots, line_bytes = 128;
    static constexpr int depth = line_bytes / sizeof(element);
    static constexpr int readers = Rows / Bands / 16; // the warps that read a stage

    static constexpr bool rows_are_minor = P::lhs::direction == along::lines;
    static constexpr bool columns_are_minor = P::rhs::direction == along::lines;

    struct stage {
        u8 rows[Rows * line_bytes], columns[Columns * line_bytes];
    };

    struct barriers {
        barrier filled[Stages], emptied[Stages];
    };

    const P &p;
    const tensor_map *maps; // of the left operand, the right ones, and those for a lesser `Width`
    stage *stages;
    barriers &shared;
    u32 turn = 0; // how many stages have been used

    u32 steps() const { return divide_up(p.depth(0).end, depth); }

    // By all threads. No block may end before it has joined its cluster once more.
    void start() const {
        if (threadIdx.x < Stages) {
            shared.filled[threadIdx.x].start(1);
            shared.emptied[threadIdx.x].start(Cluster * readers);
        }
        __syncthreads();
        join_cluster<Cluster>();
    }

    // ---- Filling, by one thread ----

    // A box has 128 bytes along the contiguous direction: a stage's k, or else 64 lines.
    template <class Operand, int Lines, int Sharers>
    __forceinline__ static void fetch(u8 *to, const tensor_map *map, barrier *filled, int batch,
                                      int line, int k) {
        batch = Operand::moves_with_batch ? batch : 0;

        if constexpr (Operand::direction == along::k) {
            start_shared_copy<Sharers, Lines / Sharers>(to, map, filled, k, line, batch);
        } else {
#pragma unroll
            for (int part = 0; part < Lines; part += 64)
                start_shared_copy<Sharers, depth / Sharers>(to + part * line_bytes, map, filled,
                                                            line + part, k, batch);
        }
    }

    __forceinline__ void fetch_rows(place tile, u32 step, u32 slot) const {
        fetch<typename P::lhs, Rows, 1>(stages[slot].rows, maps, &shared.filled[slot], tile.batch,
                                        tile.rows.start, step * depth);
    }

    // These announce the whole stage.
    template <int Width = Columns>
    __forceinline__ void fetch_columns(place tile, u32 step, u32 slot) const {
        constexpr int each = Width / P::dots, first_map = Width < Columns ? 1 + P::dots : 1;
        shared.filled[slot].arrive_and_expect((Rows + Width) * line_bytes);

#pragma unroll
        for (int dot = 0; dot < P::dots; dot++)
            fetch<typename P::rhs, each, Cluster>(stages[slot].columns + dot * each * line_bytes,
                                                  maps + first_map + dot, &shared.filled[slot],
                                                  tile.batch, tile.columns.start, step * depth);
    }

    template <int Width = Columns>
    __forceinline__ void supply(place tile, u32 first_step = 0) {
#pragma unroll 1
        for (u32 step = first_step; step < steps(); step++, turn++) {
            shared.emptied[turn % Stages].await(turn / Stages % 2 ^ 1);
            fetch_columns<Width>(tile, step, turn % Stages);
            fetch_rows(tile, step, turn % Stages);
        }
    }

    // Weights that no kernel writes fill the ring before the kernel in front has finished. Another
    // thread fetches those, so that the first rows do not have to queue behind them.
    u32 early_steps() const {
        return P::rhs::is_once ? lesser<u32>(Stages, steps()) : 0;
    }

    __forceinline__ void supply_early(place tile) const {
#pragma unroll 1
        for (u32 step = 0; step < early_steps(); step++)
            fetch_columns(tile, step, step);
    }

    __forceinline__ void supply_first(place tile) {
        prefetch_map(maps);
        await_previous_kernel();

#pragma unroll 1
        for (; turn < early_steps(); turn++)
            fetch_rows(tile, turn, turn);
        supply(tile, turn);
    }

    // ---- Multiplying, by the first warps of the block ----

    template <bool LinesAreMinor>
    static u64 describe(u32 start, int k) {
        return describe_boxes<element, LinesAreMinor, depth>(start, k);
    }

    __forceinline__ void release(u32 used) const {
        shared.emptied[used % Stages].template arrive_in_cluster<Cluster>();
    }

    __forceinline__ void multiply(tile_sums &sums) {
        multiply<Columns>(sums, [] {});
    }

    // The least that the tensor cores take for a tile of this width: 2 for each step, column and
    // band.
    u32 cycles(u32 width) const {
        return 2 * steps() * width * (Rows / 64);
    }

    // Of the first `Width` columns. Calls `hand_over` once the tensor cores have been given it all.
    template <int Width, class HandOver>
    __forceinline__ void multiply(tile_sums &sums, HandOver hand_over) {
        constexpr u32 band_bytes = 64 * line_bytes;
        u32 own_rows = first_of_warp() / 128 % (readers / 4) * Bands * band_bytes;

#pragma unroll 1
        for (u32 step = 0; step < steps(); step++, turn++) {
            const stage &full = stages[turn % Stages];
            u32 left = start_of_boxes(full.rows, own_rows), right = start_of_boxes(full.columns);

            shared.filled[turn % Stages].await(turn / Stages % 2);
            open_wide_products();

#pragma unroll
            for (int i = 0; i < 4 * Bands; i++) {
                int band = i % Bands, k = i / Bands * depth / 4;

                start_wide_product<Width, sizeof(element), is_bf16<element>, rows_are_minor,
                                   columns_are_minor>(
                    reinterpret_cast<wide_sums<sum, Width> &>(sums[band]),
                    describe<rows_are_minor>(left + band * band_bytes / 16, k),
                    describe<columns_are_minor>(right, k), step > 0 || k > 0);
            }

            close_wide_products();
            await_wide_products<1>();
            if (step > 0)
                release(turn - 1);
        }

        hand_over();
        await_wide_products<0>();

#pragma unroll
        for (band_sums &band : sums)
            settle_sums<Columns>(band);
        release(turn - 1);
    }

    // Until every warp has read the last stage. A named barrier would do, but compute-sanitizer
    // then reports races where there are none.
    __forceinline__ void await_other_readers() const {
        shared.emptied[(turn - 1) % Stages].await((turn - 1) / Stages % 2);
    }
};
