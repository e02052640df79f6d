// Elementwise kernels that transpose. A block reads a tile into shared memory along y, where the
// input is contiguous. It then computes and writes along x, where the output is contiguous.
#pragma once

#include "common/memory.cuh"

template <class Stored, int Width, int Height>
struct staged_tile {
    // One word of padding in each row spreads a column over the banks of shared memory.
    Stored items[Width][Height + (sizeof(Stored) < 4 ? 4 / sizeof(Stored) : 1)];

    template <int N>
    void put(int x, int y, pack<Stored, N> values) {
#pragma unroll
        for (int i = 0; i < N; i++)
            items[x][y + i] = values.items[i];
    }

    template <int N>
    pack<Stored, N> get(int x, int y) const {
        pack<Stored, N> values;
#pragma unroll
        for (int i = 0; i < N; i++)
            values.items[i] = items[x + i][y];
        return values;
    }
};

template <class Index, int Width, int Height, int Threads>
struct tile {
    Index columns, rows; // of the whole array, along x and y

    Index across = (columns + Width - 1) / Width;
    Index left = blockIdx.x % across * Width;
    Index top = blockIdx.x / across * Height;

    // Calls body(x, y, x in the tile, y in the tile) for each vector of N points along x or y.
    template <bool AlongX, int N, class Body>
    __forceinline__ void for_each_vector(Body body) const {
        constexpr int vectors = Width * Height / N;
        constexpr int per_line = (AlongX ? Width : Height) / N;

        auto visit = [&](int vector, bool surely_inside) {
            int along = vector % per_line * N, line = vector / per_line;
            int x = AlongX ? along : line, y = AlongX ? line : along;

            if (surely_inside || (left + x < columns && top + y < rows))
                body(left + x, top + y, x, y);
        };

        // With no bounds check between them, all of a thread's loads are in flight at once.
        bool whole = (columns % Width == 0 || left + Width <= columns) &&
                     (rows % Height == 0 || top + Height <= rows);
        if (whole && vectors % Threads == 0) {
#pragma unroll
            for (int round = 0; round < vectors / Threads; round++)
                visit(round * Threads + threadIdx.x, true);
            return;
        }

#pragma unroll 2
        for (int vector = threadIdx.x; vector < vectors; vector += Threads)
            visit(vector, false);
    }
};
