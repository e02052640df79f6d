// Sums pass through shared memory on their way out. Whatever thread computed one, the epilogue then
// runs on vectors, in the order of the result.
#pragma once

#include "product.cuh"

// The sums of `Layers` matrices, which are either a batch or, with `AddsLayers`, parts of k.
template <class P, class Sum, int Rows, int Columns, int Layers = 1, bool AddsLayers = false>
struct result_tile {
    using index = typename P::index_type;
    using result = typename P::result;

    static constexpr int vector = result::vector;
    static constexpr bool by_rows = result::direction != along::rows;

    // The padding spreads the pairs or the rows that a warp writes at once over the banks.
    static constexpr int width = by_rows ? Columns : Rows, height = by_rows ? Rows : Columns;
    static constexpr int pitch = width % 16 > 0 ? width : width + (by_rows ? 8 : 16 / sizeof(Sum));

    static constexpr int matrices = AddsLayers ? 1 : Layers;
    static constexpr int items = matrices * height * width / vector;

    // Enough loads in flight for an epilogue that has some, and still little code.
    static constexpr int together = 4;

    Sum *memory;

    Sum &at(int layer, int dot, int row, int column) const {
        return memory[((layer * P::dots + dot) * height + (by_rows ? row : column)) * pitch +
                      (by_rows ? column : row)];
    }

    struct point {
        int layer, row, column;
    };

    static point locate(u32 item) {
        constexpr u32 in_line = width / vector;
        constexpr bool batch_is_minor = result::direction == along::batch;

        u32 within = batch_is_minor ? item / matrices : item % (in_line * height);
        int inner = within % in_line * vector, outer = within / in_line;
        return {int(batch_is_minor ? item % matrices : item / (in_line * height)),
                by_rows ? outer : inner, by_rows ? inner : outer};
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

    // Follows a barrier.
    template <int Threads>
    __forceinline__ void write(const P &p, span<index> batches, span<index> rows,
                               span<index> columns) const {
        constexpr int rounds = divide_up(items, Threads);
        constexpr int at_once = rounds < together ? rounds : together;

        auto for_each_inside = [&](u32 first, auto body) {
#pragma unroll
            for (int i = 0; i < at_once; i++) {
                u32 item = (first + i) * Threads + threadIdx.x;
                point where = locate(item);

                if ((items % (at_once * Threads) == 0 || item < items) &&
                    (matrices == 1 || batches.start + where.layer < batches.end) &&
                    rows.start + where.row < rows.end && columns.start + where.column < columns.end)
                    body(i, where, batches.start + where.layer, rows.start + where.row,
                         columns.start + where.column);
            }
        };

#pragma unroll 1
        for (u32 first = 0; first < rounds; first += at_once) {
            result loaded[at_once];

            for_each_inside(first, [&](int i, point, index batch, index row, index column) {
                p.load(loaded[i], batch, row, column);
            });
            for_each_inside(first, [&](int i, point where, index batch, index row, index column) {
                pack<Sum, vector> sums[P::dots];
#pragma unroll
                for (int dot = 0; dot < P::dots; dot++)
                    sums[dot] = gather(where, dot);
                p.finish(loaded[i], batch, row, column, sums);
            });
        }
    }
};
