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
    static constexpr int together = vector * P::dots * sizeof(Sum) > 32 ? 2 : 4;

    Sum *memory;

    Sum &at(int layer, int dot, int row, int column) const {
        return memory[((layer * P::dots + dot) * height + (by_rows ? row : column)) * pitch +
                      (by_rows ? column : row)];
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

    // By a whole block or by one warp, after a barrier among those.
    template <int Threads>
    __forceinline__ void write(const P &p, span<index> batches, span<index> rows,
                               span<index> columns) const {
        constexpr int rounds = divide_up(items, Threads);
        constexpr int at_once = rounds < together ? rounds : together;

#pragma unroll 1
        for (u32 first = 0; first < rounds; first += at_once) {
            result loaded[at_once];
            pack<Sum, vector> sums[at_once][P::dots];

            auto for_each_point = [&](auto body) {
#pragma unroll
                for (int i = 0; i < at_once; i++) {
                    point where = locate<Threads>(first + i);
                    index batch = batches.start + where.layer, row = rows.start + where.row;
                    index column = columns.start + where.column;

                    if (items % (at_once * Threads) == 0 || where.exists)
                        body(i, where, batch, row, column,
                             (matrices == 1 || batch < batches.end) && row < rows.end &&
                                 column < columns.end);
                }
            };

            for_each_point(
                [&](int i, point where, index batch, index row, index column, bool is_inside) {
                    if (is_inside)
                        p.load(loaded[i], batch, row, column);
#pragma unroll
                    for (int dot = 0; dot < P::dots; dot++)
                        sums[i][dot] = gather(where, dot);
                });

            for_each_point([&](int i, point, index batch, index row, index column, bool is_inside) {
                if (is_inside)
                    p.finish(loaded[i], batch, row, column, sums[i]);
            });
        }
    }
};
