// GEMMs with a small m, as in decoding, whose time is that of reading B, the weights. B goes from
// global memory straight into MMA fragments. The operands are swapped, so that B's columns fill the
// MMA's 16 rows and A's few rows its 8 columns. A sum does not depend on which k a lane holds, as
// long as both operands agree, so each lane loads a contiguous run of k.
#pragma once

#include "arch/mma.cuh"
#include "gemm/dequantize.cuh"
#include "gemm/epilogue.cuh"

// A lane's `Lines` by `Run` elements of an operand. `IsWhole` says that k never ends inside a run.
// The two halves of every `Interleaved` elements are interleaved, to match the order in which
// quantised weights are decoded. With 2, that changes nothing.
template <class Operand, int Lines, int Run, bool IsWhole, int Interleaved>
struct register_tile {
    using element = typename Operand::type;

    static constexpr int vector = Operand::vector, fragments = Run * sizeof(element) / 8;
    static constexpr bool along_k = Operand::direction != along::lines;
    static constexpr int tall = along_k ? 1 : vector, deep = along_k ? vector : 1;

    Operand held[Lines / tall][Run / deep];

    // A position past the end loads the last vector again, which needs no branch.
    template <class P, class Index>
    __forceinline__ void load(const P &p, Index batch, span<Index> lines, span<Index> k) {
#pragma unroll
        for (int line = 0; line < Lines; line += tall) {
#pragma unroll
            for (int i = 0; i < Run; i += deep)
                p.load(held[line / tall][i / deep], batch,
                       lesser<Index>(lines.start + line, lines.end - tall),
                       IsWhole ? k.start + i : lesser<Index>(k.start + i, k.end - deep));
        }
    }

    template <class Fragments, class Runs>
    __forceinline__ static void interleave(Fragments &out, const Runs &runs) {
        u32 words[sizeof runs / 4], mixed[sizeof runs / 4];
        memcpy(words, runs, sizeof words);

#pragma unroll
        for (int i = 0; i < sizeof words / 4; i++) {
            int low = i - i % (Interleaved / 2) + i % (Interleaved / 2) / 2;
            mixed[i] =
                permute_bytes(words[low], words[low + Interleaved / 4], i % 2 ? 0x7632 : 0x5410);
        }
        memcpy(out, mixed, sizeof out);
    }

    // Runs the prologue, and arranges the values as MMA fragments. Positions past k are zero.
    template <class Index>
    __forceinline__ void to_fragments(line_fragment (&out)[Operand::count][Lines][fragments],
                                      span<Index> k) const {
        pack<element, deep> runs[Operand::count][Lines][Run / deep];

#pragma unroll
        for (int i = 0; i < Lines * Run / vector; i++) {
            int block = i / (Run / deep), step = i % (Run / deep);
            pack<element, vector> values[Operand::count] = {};
            if (IsWhole || k.start + step * deep < k.end)
                held[block][step].values(values);

#pragma unroll
            for (int j = 0; j < Operand::count * tall; j++)
                memcpy(&runs[j / tall][block * tall + j % tall][step],
                       &values[j / tall].items[j % tall], deep * sizeof(element));
        }

        if constexpr (Interleaved > 2)
            interleave(out, runs);
        else
            memcpy(out, runs, sizeof out);
    }
};

// Each warp takes `Tiles` times 16 columns. In each iteration a lane takes `Chunks` runs of k.
// `WarpsDeep` warps split k.
template <class P, int Rows, int Tiles, int Run, int Chunks, int WarpsAcross, int WarpsDeep>
struct skinny_tile {
    using index = typename P::index_type;
    using core = tensor_core<typename P::lhs::type>;
    using sum_type = typename core::sum_type;

    static constexpr int threads = 32 * WarpsAcross * WarpsDeep, row_tiles = (Rows + 7) / 8;
    static constexpr int rows = Rows, columns = WarpsAcross * Tiles * 16;
    static constexpr int step_depth = WarpsDeep * Chunks * 4 * Run;
    static constexpr bool is_whole = P::depth_multiple % step_depth == 0;

    // An MMA waits for the previous MMA on the same accumulators, so a warp with a single tile
    // alternates between two sets of them.
    static constexpr int sets = P::dots * Tiles * row_tiles == 1 ? 2 : 1;

    using lhs_tile = register_tile<typename P::lhs, row_tiles, Run, is_whole, P::interleaves_lhs>;
    using rhs_tile = register_tile<typename P::rhs, 2 * Tiles, Run, is_whole, P::interleaves_rhs>;
    using all_sums = sum_type[sets][P::dots][Tiles][row_tiles][4];

    index batch, left;
    rhs_tile weights[Chunks];

    static int layer() { return threadIdx.x / 32 / WarpsAcross; }
    static int quad() { return threadIdx.x % 32 / 4; }

    static int first_column() { return (threadIdx.x / 32 % WarpsAcross * 8 + quad()) * 2 * Tiles; }

    static span<index> run_of(span<index> k, int chunk) {
        return {k.start + ((layer() * Chunks + chunk) * 4 + threadIdx.x % 4) * Run, k.end};
    }

    __forceinline__ void load_weights(const P &p, span<index> k, int chunk) {
        weights[chunk].load(p, batch, span<index>{left + first_column(), p.columns()},
                            run_of(k, chunk));
    }

    // Starts a tile by loading the weights of its first iteration.
    __forceinline__ void begin(const P &p, index new_batch, index new_left) {
        batch = new_batch;
        left = new_left;

#pragma unroll
        for (int chunk = 0; chunk < Chunks; chunk++)
            load_weights(p, p.depth(batch), chunk);
    }

    __forceinline__ static void multiply(all_sums &sums, const lhs_tile &lhs, const rhs_tile &rhs,
                                         span<index> k) {
        line_fragment few[1][row_tiles][lhs_tile::fragments],
            many[P::dots][2 * Tiles][lhs_tile::fragments];
        lhs.to_fragments(few, k);
        rhs.to_fragments(many, k);

#pragma unroll
        for (int part = 0; part < lhs_tile::fragments; part++) {
#pragma unroll
            for (int i = 0; i < P::dots * Tiles * row_tiles; i++) {
                int dot = i / row_tiles / Tiles, tile = i / row_tiles % Tiles, row = i % row_tiles;
                core::mma(sums[part % sets][dot][tile][row],
                          {core::round(many[dot][2 * tile][part]),
                           core::round(many[dot][2 * tile + 1][part])},
                          core::round(few[0][row][part]));
            }
        }
    }

    template <class Results>
    __forceinline__ static void deposit(const all_sums &sums, const Results &results) {
#pragma unroll
        for (int i = 0; i < P::dots * Tiles * row_tiles * 4; i++) {
            int dot = i / 4 / row_tiles / Tiles, tile = i / 4 / row_tiles % Tiles;
            int row_tile = i / 4 % row_tiles, part = i % 4;
            int row = (threadIdx.x % 4 * 2 + part % 2) * row_tiles + row_tile;

            sum_type sum = sums[0][dot][tile][row_tile][part];
            if constexpr (sets > 1)
                sum = Results::add_sums(sum, sums[1][dot][tile][row_tile][part]);
            if (row < Rows)
                results.at(layer(), dot, row, first_column() + 2 * tile + part / 2) = sum;
        }
    }

    // The warps that split k add up their accumulators in shared memory.
    using partial_sums = epilogue_tile<P, sum_type, Rows, columns, WarpsDeep, true>;

    // Multiplies the rows from `top` on, and runs the epilogue. If k takes one iteration, the
    // weights stay in their registers for another call. `scratch` is in use until the next barrier.
    __forceinline__ void finish(const P &p, index top, void *scratch) {
        finish(p, top, scratch, [] {});
    }

    // Calls `start_next` as soon as the weights' registers are free, so that the loads of the next
    // tile overlap the epilogue.
    template <class StartNext>
    __forceinline__ void finish(const P &p, index top, void *scratch, StartNext start_next) {
        span<index> own_rows = {top, lesser<index>(top + Rows, p.rows())};
        span<index> own_columns = {left, p.columns()};
        index own_batch = batch;
        all_sums sums = {};

#pragma unroll 1
        for (span<index> k = p.depth(batch); k.start < k.end; k.start += step_depth) {
            span<index> next = {k.start + step_depth, k.end};
            lhs_tile lhs[Chunks];

#pragma unroll
            for (int chunk = 0; chunk < Chunks; chunk++)
                lhs[chunk].load(p, batch, span<index>{top + quad() * row_tiles, own_rows.end},
                                run_of(k, chunk));

#pragma unroll
            for (int chunk = 0; chunk < Chunks; chunk++) {
                multiply(sums, lhs[chunk], weights[chunk], run_of(k, chunk));
                if (next.start < next.end)
                    load_weights(p, next, chunk);
            }
        }

        start_next();

        partial_sums results{static_cast<sum_type *>(scratch)};
        deposit(sums, results);
        results.template write<threads>(p, {own_batch}, own_rows, own_columns);
    }
};

template <int... Numbers>
struct skinny_config {
    template <class P>
    using of = skinny_tile<P, Numbers...>;
};

template <class P>
using skinny_tile_of = typename P::config::template of<P>;

// Read-only weights start to load before the PDL wait. With `PersistentBlocks`, the kernel is
// persistent: a block takes every tile that many apart, and A's rows stay in L1.
template <u32 PersistentBlocks, class P>
__forceinline__ void skinny_gemm(const P &p, u32 block) {
    using Tile = skinny_tile_of<P>;
    using index = typename P::index_type;
    u32 down = divide_up(p.rows(), Tile::rows), across = divide_up(p.columns(), Tile::columns);
    Tile tile;
    static_assert(Tile::partial_sums::bytes <= P::shared_bytes);

    auto begin = [&] {
        tile.begin(p, block / down / across, index(block / down % across) * Tile::columns);
    };

    pdl_trigger();
    if constexpr (!P::rhs::is_streamed)
        pdl_wait();

    begin();
    if constexpr (P::rhs::is_streamed)
        pdl_wait();

#pragma unroll 1
    for (bool has_tile = true; has_tile;) {
        tile.finish(p, index(block % down) * Tile::rows, shared_memory(), [&] {
            block += PersistentBlocks;
            has_tile = PersistentBlocks > 0 && block < p.batches() * down * across;
            if (has_tile)
                begin();
        });

        if (has_tile)
            __syncthreads();
    }
}
