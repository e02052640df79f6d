// The `grouped` solver's tile of a ragged dot, on mma.sync.
//
// Both operands are converted to `Element` and staged in shared memory with k contiguous. An MMA
// takes 32 bytes of k for 16 rows and 8 columns whatever the type, so one layout serves all types.
#pragma once

#include "arch/mma.cuh"
#include "gemm/contract.cuh"

// `Chunks` times 16 bytes of k for each of `Lines` rows or columns. The chunks pass through
// registers, so that the next loads are in flight while the tensor cores work. With `Vectors`, a
// chunk is a single load.
template <class Element, int Lines, int Chunks, bool AlongK, bool Vectors>
struct staged_lines {
    static constexpr int threads = 256;
    static constexpr int chunk = 16 / sizeof(Element);
    static constexpr int depth = chunk * Chunks;
    static constexpr int pitch = 4 * Chunks + 4; // in words, padded against bank conflicts

    union {
        pack<Element, chunk> elements;
        pack<u32, 4> words;
    } held[Lines * Chunks / threads];

    static int line_of(int i) { return AlongK ? i / Chunks : i % Lines; }
    static int chunk_of(int i) { return AlongK ? i % Chunks : i / Lines; }

    static Element convert(Element value) { return value; }

    template <class Stored>
    static Element convert(Stored value) {
        Element converted;
        narrow(converted, math<Element>::from(widen(value)));
        return converted;
    }

    template <class Stored, class Range, class Locate>
    __forceinline__ void load(const Stored *data, Range lines, Range k, Locate offset_at) {
#pragma unroll
        for (int round = 0; round < Lines * Chunks / threads; round++) {
            int i = round * threads + threadIdx.x;
            auto line = lines.start + line_of(i), first = k.start + chunk_of(i) * chunk;

            held[round].words = {};
            if (line >= lines.end || first >= k.end)
                continue;

            if constexpr (Vectors) {
                held[round].elements = load_vector<chunk>(data, offset_at(line, first));
            } else {
#pragma unroll
                for (int j = 0; j < chunk; j++) {
                    if (first + j < k.end)
                        held[round].elements.items[j] =
                            convert(element_at(data, offset_at(line, first + j)));
                }
            }
        }
    }

    __forceinline__ void store(u32 (*shared)[pitch]) const {
#pragma unroll
        for (int round = 0; round < Lines * Chunks / threads; round++) {
            int i = round * threads + threadIdx.x;
            store_vector(shared[line_of(i)], chunk_of(i) * 4, held[round].words);
        }
    }
};

// The block has eight warps: two along m by four along n.
template <class P, class Element, int Rows, int Columns, int Chunks, bool LhsVectors,
          bool RhsVectors>
struct tensor_tile {
    using index = typename P::index;
    using place = typename contraction<P>::place;
    using range = typename contraction<P>::range;
    using core = tensor_core<Element>;

    static_assert(Chunks % 2 == 0, "an instruction takes two chunks");

    static constexpr int rows = Rows, columns = Columns;
    static constexpr int down = rows / 2 / 16, across = columns / 4 / 8;

    using lhs_tile = staged_lines<Element, rows, Chunks, P::lhs::k_is_minor, LhsVectors>;
    using rhs_tile = staged_lines<Element, columns, Chunks, P::rhs::k_is_minor, RhsVectors>;

    typename core::sum_type sums[down][across][4] = {};

    static int first_row() { return threadIdx.x / 128 * (rows / 2) + threadIdx.x % 32 / 4; }
    static int first_column() { return threadIdx.x / 32 % 4 * (columns / 4); }

    static line_fragment fragment_of(const u32 *words) {
        int t = threadIdx.x % 4;
        if constexpr (sizeof(Element) == 8)
            return {words[2 * t], words[2 * t + 1]};
        return {words[t], words[t + 4]};
    }

    __forceinline__ void multiply(const u32 (*a)[lhs_tile::pitch],
                                  const u32 (*b)[rhs_tile::pitch]) {
#pragma unroll
        for (int word = 0; word < 4 * Chunks; word += 8) {
#pragma unroll
            for (int i = 0; i < down; i++) {
#pragma unroll
                for (int j = 0; j < across; j++) {
                    int row = first_row() + 16 * i,
                        column = first_column() + 8 * j + threadIdx.x % 32 / 4;
                    core::mma(sums[i][j],
                              {fragment_of(a[row] + word), fragment_of(a[row + 8] + word)},
                              fragment_of(b[column] + word));
                }
            }
        }
    }

    __forceinline__ void accumulate(const contraction<P> &dot, place at, range lines, index left,
                                    range depth) {
        alignas(16) __shared__ u32 a[rows][lhs_tile::pitch];
        alignas(16) __shared__ u32 b[columns][rhs_tile::pitch];
        lhs_tile lhs;
        rhs_tile rhs;

        auto load_next = [&] {
            lhs.load(dot.lhs, lines, depth,
                     [&](index m, index k) { return dot.lhs_offset(at, m, k); });
            rhs.load(dot.rhs, range{left, dot.size.n}, depth,
                     [&](index n, index k) { return dot.rhs_offset(at, n, k); });
        };

        for (load_next(); depth.start < depth.end;) {
            lhs.store(a);
            rhs.store(b);
            __syncthreads();

            depth.start += lhs_tile::depth;
            load_next();
            multiply(a, b);
            __syncthreads();
        }
    }

    __forceinline__ void write(const contraction<P> &dot, place at, range lines, index left) const {
#pragma unroll
        for (int i = 0; i < down; i++) {
#pragma unroll
            for (int j = 0; j < across; j++) {
#pragma unroll
                for (int part = 0; part < 4; part++) {
                    index m = lines.start + first_row() + 16 * i + part / 2 * 8;
                    index n = left + first_column() + 8 * j + threadIdx.x % 4 * 2 + part % 2;
                    if (m < lines.end && n < dot.size.n)
                        dot.write(at, m, n, contraction<P>::arithmetic::from(sums[i][j][part]));
                }
            }
        }
    }
};
