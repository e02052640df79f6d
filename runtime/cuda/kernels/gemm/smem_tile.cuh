// A tile of an operand in shared memory: `Lines` rows of A or columns of B by `Depth` of k, for
// each of the operand's dots. The tile keeps the operand's layout in global memory, so that loads
// are whole vectors, and ldmatrix does any transposing.
//
// `IsSwizzled` lays the tile out for wgmma, as TMA would: in boxes with the 128-byte swizzle.
#pragma once

#include "arch/mma.cuh"
#include "gemm/product.cuh"

template <class Operand, int Lines, int Depth, int Threads, bool IsSwizzled = false>
struct smem_tile {
    using element = typename Operand::type;

    static constexpr int bytes = sizeof(element), vector = Operand::vector;
    static constexpr bool loads_along_k = Operand::direction != along::lines;

    // ldmatrix cannot transpose 8-bit elements, so they are transposed as they are stored.
    static constexpr bool k_is_minor = loads_along_k || bytes == 1;
    static constexpr bool is_copied =
        Operand::is_plain && vector * bytes >= 4 && k_is_minor == loads_along_k;

    // A grain is what a warp reads from one row at once. A pitch of an odd number of grains avoids
    // bank conflicts.
    static constexpr int grain = (bytes == 8 || (bytes == 4 && !k_is_minor) ? 32 : 16) / bytes;
    static constexpr int width = k_is_minor ? Depth : Lines, height = k_is_minor ? Lines : Depth;
    static constexpr int pitch = IsSwizzled ? 128 / bytes : (width / grain | 1) * grain;
    static constexpr int dot_size = divide_up(width, pitch) * height * pitch;
    static constexpr int size = Operand::count * dot_size;

    static_assert(!IsSwizzled || vector <= grain);

    static constexpr int items = Lines * Depth / vector;
    Operand held[is_copied ? 1 : divide_up(items, Threads)];

    static int place(int line, int k) {
        if constexpr (IsSwizzled) {
            u32 row = k_is_minor ? line : k, column = k_is_minor ? k : line;
            return (column / pitch * height + row) * pitch + (column % pitch ^ row % 8 * grain);
        }
        return k_is_minor ? line * pitch + k : k * pitch + line;
    }

    // Calls body(round, line, k, is_inside) for each vector that this thread loads.
    template <class Index, class Body>
    __forceinline__ static void for_each_vector(span<Index> lines, span<Index> k, Body body) {
        constexpr u32 across = (loads_along_k ? Depth : Lines) / vector;

#pragma unroll
        for (int round = 0; round < divide_up(items, Threads); round++) {
            item own = deal<across, Threads>(round);
            u32 line = loads_along_k ? own.outer : own.inner * vector;
            u32 step = loads_along_k ? own.inner * vector : own.outer;

            if (items % Threads == 0 || own.outer < items / across)
                body(round, line, step, lines.start + line < lines.end && k.start + step < k.end);
        }
    }

    // Starts to load the tile, by cp.async or into registers. Elements outside the spans are zero.
    template <class P, class Index>
    __forceinline__ void fetch(element *to, const P &p, Index batch, span<Index> lines,
                               span<Index> k) {
        for_each_vector(lines, k, [&](int round, int line, int step, bool is_inside) {
            if constexpr (is_copied) {
#pragma unroll
                for (int dot = 0; dot < Operand::count; dot++)
                    cp_async<vector * bytes>(
                        to + dot * dot_size + place(line, step),
                        p.address(held[0], dot, batch, lines.start + line, k.start + step),
                        is_inside);
            } else if (is_inside) {
                p.load(held[round], batch, lines.start + line, k.start + step);
            }
        });
    }

    // Runs the prologue on the vectors that `fetch` loaded into registers, and stores them.
    template <class Index>
    __forceinline__ void deposit(element *to, span<Index> lines, span<Index> k) const {
        if constexpr (!is_copied) {
            for_each_vector(lines, k, [&](int round, int line, int step, bool is_inside) {
                pack<element, vector> values[Operand::count] = {};
                if (is_inside)
                    held[round].values(values);

#pragma unroll
                for (int dot = 0; dot < Operand::count; dot++) {
                    if constexpr (k_is_minor == loads_along_k)
                        store_vector(to, dot * dot_size + place(line, step), values[dot]);
                    else
                        store_strided(to, pitch, dot * dot_size + place(line, step), values[dot]);
                }
            });
        }
    }

    __forceinline__ static line_fragment read_line_fragment(const element *from, int line, int k) {
        int t = threadIdx.x % 4;
        if constexpr (bytes == 8)
            return bits_as<line_fragment>(from[place(line, k + t)]);
        else
            return {bits_as<u32>(from[place(line, k + t)]),
                    bits_as<u32>(from[place(line, k + t + 4)])};
    }

    // Reads the fragment of 16 lines and 32 bytes of k. mma.sync wants neighbouring registers to
    // hold the two rows of A, but the two words of one column of B, so the order depends on
    // `AsColumns`.
    template <bool AsColumns>
    __forceinline__ static fragment read(const element *from, int dot, int line, int k) {
        int lane = threadIdx.x % 32;
        fragment read;
        from += dot * dot_size;

        if constexpr (bytes == 8 || (bytes == 4 && !k_is_minor)) {
            read = {read_line_fragment(from, line + lane / 4, k),
                    read_line_fragment(from, line + lane / 4 + 8, k)};
        } else {
            u32 words[4];
            line += (AsColumns ? lane / 16 : lane / 8 % 2) * 8;
            k += (AsColumns ? lane / 8 % 2 : lane / 16) * 16 / bytes;

            ldmatrix<!k_is_minor>(
                words, from + (k_is_minor ? place(line + lane % 8, k) : place(line, k + lane % 8)));
            read = {{words[0], words[AsColumns ? 1 : 2]}, {words[AsColumns ? 2 : 1], words[3]}};
        }
        return {tensor_core<element>::round(read.top), tensor_core<element>::round(read.bottom)};
    }

    __forceinline__ static fragment read_rows(const element *from, int line, int k) {
        return read<false>(from, 0, line, k);
    }

    __forceinline__ static fragment read_columns(const element *from, int dot, int line, int k) {
        return read<true>(from, dot, line, k);
    }
};
