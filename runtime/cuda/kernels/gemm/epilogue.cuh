// The epilogue of the GEMM kernels. The accumulators pass through shared memory, so that the
// epilogue can load and store coalesced vectors in the result's own layout, whichever thread
// computed each element.
#pragma once

#include "gemm/product.cuh"

// The accumulators of `Layers` matrices. These are matrices of a batch or, with `AddsLayers`, the
// partial sums of warps that split k.
template <class P, class Sum, int Rows, int Columns, int Layers = 1, bool AddsLayers = false>
struct epilogue_tile {
    using index = typename P::index_type;
    using result = typename P::result;

    static constexpr int vector = result::vector;
    static constexpr bool by_rows = result::direction != along::rows;

    // The padding avoids bank conflicts among the rows that a warp writes at once.
    static constexpr int width = by_rows ? Columns : Rows, height = by_rows ? Rows : Columns;
    static constexpr int pitch = width % 16 > 0 ? width : width + (by_rows ? 8 : 16 / sizeof(Sum));

    static constexpr int size = Layers * P::dots * height * pitch, bytes = size * sizeof(Sum);

    static constexpr int matrices = AddsLayers ? 1 : Layers;
    static constexpr int items = matrices * height * width / vector;

    // The vectors that a thread handles at once: enough to keep the epilogue's loads in flight, and
    // few enough to keep the code small.
    static constexpr int point_bytes = vector * P::dots * sizeof(Sum);
    static constexpr int together = point_bytes > 32 ? 2 : point_bytes > 2 ? 4 : 8;

    Sum *memory;

    Sum &at(int layer, int dot, int row, int column) const {
        return memory[((layer * P::dots + dot) * height + (by_rows ? row : column)) * pitch +
                      (by_rows ? column : row)];
    }

    // Stores two neighbouring accumulators of a row. The column is even.
    template <class Held>
    __forceinline__ void put_pair(int dot, int row, int column, Held first, Held second) const {
        pack<Sum, 2> pair;
        narrow(pair.items[0], first);
        narrow(pair.items[1], second);

        if constexpr (by_rows)
            store_vector(&at(0, dot, row, column), 0, pair);
        else
            store_strided(&at(0, dot, row, column), pitch, 0, pair);
    }

    struct point {
        u32 layer, row, column;
        bool exists;
    };

    template <int Threads>
    static point locate(u32 round) {
        auto own = deal_in_layers<matrices, height, width / vector,
                                  result::direction == along::batch, Threads>(round);
        u32 inner = own.inner * vector;

        return {own.layer, by_rows ? own.outer : inner, by_rows ? inner : own.outer, own.exists};
    }

    // A turn is `Rounds` rounds. If it covers whole lines of the tile, a thread's positions in two
    // turns differ by a constant, which saves the divisions.
    template <int Threads, int Rounds>
    static point locate(u32 turn, int round) {
        constexpr int line = width / vector, lines = Rounds * Threads / line;

        if constexpr (matrices == 1 && Rounds * Threads % line == 0) {
            point first = locate<Threads>(round);
            u32 &outer = by_rows ? first.row : first.column;

            outer += turn * lines;
            first.exists = outer < height;
            return first;
        } else {
            return locate<Threads>(turn * Rounds + round);
        }
    }

    __forceinline__ pack<Sum, vector> gather(point where, int dot) const {
        auto sums = load_vector<vector>(&at(where.layer, dot, where.row, where.column), 0);

        if constexpr (AddsLayers) {
#pragma unroll
            for (int layer = 1; layer < Layers; layer++) {
                auto more = load_vector<vector>(&at(layer, dot, where.row, where.column), 0);
#pragma unroll
                for (int lane = 0; lane < vector; lane++)
                    sums.items[lane] = add_sums(sums.items[lane], more.items[lane]);
            }
        }
        return sums;
    }

    static Sum add_sums(Sum a, Sum b) {
        return math<Sum>::op_add(a, b);
    }

    // The whole block runs the epilogue. The barrier for the accumulators comes after the
    // epilogue's first global loads, which hides their latency.
    template <int Threads>
    __forceinline__ void write(const P &p, span<index> batches, span<index> rows,
                               span<index> columns) const {
        write_by_groups<Threads, 1>(p, batches, rows, columns, 0, [] { __syncthreads(); });
    }

    // `Groups` groups of `Threads` threads run the epilogue, and take turns. `await_sums` waits
    // until the accumulators are in shared memory. With enough `SpareRegisters`, a thread loads one
    // turn ahead, since a few warps cannot otherwise hide DRAM's latency.
    template <int Threads, int Groups, int SpareRegisters = 0, class Wait>
    __forceinline__ void write_by_groups(const P &p, span<index> batches, span<index> rows,
                                         span<index> columns, u32 group, Wait await_sums) const {
        // Without vectors, bounds checks would be most of the work, so an interior tile skips them.
        if constexpr (vector == 1 && matrices == 1 && items >= 16 * Threads) {
            if (rows.start + Rows <= rows.end && columns.start + Columns <= columns.end)
                return write_points<Threads, Groups, SpareRegisters, true>(
                    p, batches, rows, columns, group, await_sums);
        }
        write_points<Threads, Groups, SpareRegisters, false>(p, batches, rows, columns, group,
                                                             await_sums);
    }

    template <int Threads, int Groups, int SpareRegisters, bool AreInside, class Wait>
    __forceinline__ void write_points(const P &p, span<index> batches, span<index> rows,
                                      span<index> columns, u32 group, Wait await_sums) const {
        constexpr int rounds = divide_up(items, Threads);
        constexpr int at_once = rounds < together ? rounds : together;
        constexpr u32 turns = divide_up(rounds, at_once);

        result loaded[at_once], ahead[at_once];
        constexpr bool loads_ahead = sizeof(ahead) <= 4 * SpareRegisters;

        auto for_each_point = [&](u32 turn, auto body) {
#pragma unroll
            for (int i = 0; i < at_once; i++) {
                point where = locate<Threads, at_once>(turn, i);
                index batch = batches.start + where.layer, row = rows.start + where.row;
                index column = columns.start + where.column;

                if (items % (at_once * Threads) == 0 || where.exists)
                    body(i, where, batch, row, column,
                         AreInside || ((matrices == 1 || batch < batches.end) && row < rows.end &&
                                       column < columns.end));
            }
        };

        auto load = [&](u32 turn, result(&to)[at_once]) {
            for_each_point(turn,
                           [&](int i, point, index batch, index row, index column, bool is_inside) {
                               if (is_inside)
                                   p.load(to[i], batch, row, column);
                           });
        };

        if (loads_ahead && group < turns)
            load(group, ahead);

#pragma unroll 1
        for (u32 turn = group; turn < turns; turn += Groups) {
            pack<Sum, vector> sums[at_once][P::dots];

            if constexpr (loads_ahead) {
#pragma unroll
                for (int i = 0; i < at_once; i++)
                    loaded[i] = ahead[i];
                if (turn + Groups < turns)
                    load(turn + Groups, ahead);
            } else {
                load(turn, loaded);
            }
            if (turn == group)
                await_sums();

            for_each_point(turn, [&](int i, point where, index, index, index, bool) {
#pragma unroll
                for (int dot = 0; dot < P::dots; dot++)
                    sums[i][dot] = gather(where, dot);
            });

            for_each_point(turn,
                           [&](int i, point, index batch, index row, index column, bool is_inside) {
                               if (is_inside)
                                   p.finish(loaded[i], batch, row, column, sums[i]);
                           });
        }
    }
};
