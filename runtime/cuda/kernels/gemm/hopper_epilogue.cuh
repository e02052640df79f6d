// How wgmma's accumulators reach the epilogue: through shared memory, or by shuffles.
#pragma once

#include "arch/sm90.cuh"
#include "gemm/epilogue.cuh"

// ---- Through shared memory ----

// Stores `Width` columns of a warp's 16 rows, starting at column `first`, at row `top` of `staged`.
template <class P, int Width, class MmaSums, class Staged>
__forceinline__ void stage_accumulators(const MmaSums &sums, int first, const Staged &staged,
                                        int top) {
    int row = top + threadIdx.x % 32 / 4, left = threadIdx.x % 4 * 2;

#pragma unroll
    for (int i = 0; i < P::dots * Width / 4; i++) {
        int dot = i / 2 * 8 / Width, column = i / 2 * 8 % Width;
        const auto *pair = &sums[(dot * P::config::columns + first + column) / 8][i % 2 * 2];
        staged.put_pair(dot, row + i % 2 * 8, left + column, pair[0], pair[1]);
    }
}

template <class P>
using whole_tile =
    epilogue_tile<P, typename P::config::staged, P::config::rows, P::config::columns>;

// Each consumer warp stages its 16 rows of a whole tile, or if transposed its 16 columns.
template <class P, class Mainloop, class MmaSums>
__forceinline__ void stage_tile(const MmaSums &sums, const whole_tile<P> &staged) {
    constexpr int columns = P::config::columns;
    u32 first = threadIdx.x / 32 * 16, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;

    if constexpr (Mainloop::transposes_result) {
#pragma unroll
        for (int i = 0; i < P::config::rows / 2; i++)
            narrow(staged.at(0, first / columns, i / 4 * 8 + Mainloop::row_of(t, i % 2),
                             first % columns + g + i % 4 / 2 * 8),
                   sums[i / 4][i % 4]);
    } else {
        stage_accumulators<P, columns>(sums, 0, staged, first);
    }
}

template <class P>
using subtile = epilogue_tile<P, typename P::config::staged, 16, P::config::subtile_columns>;

// A consumer warp runs the epilogue of its own accumulators, one subtile at a time.
template <class P, class MmaSums, int MmasM, class Index>
__forceinline__ void store_subtiles(const P &p, const MmaSums (&sums)[MmasM],
                                    const subtile<P> &staged, tile_place<Index> tile) {
    constexpr int width = P::config::subtile_columns, across = P::config::columns / width;
    Index top = tile.rows.start + warp_first_thread() / 32 * 16 % (P::config::rows / MmasM);

#pragma unroll 1
    for (int i = 0; i < MmasM * across; i++) {
        if (tile.columns.start + i % across * width >= tile.columns.end)
            continue;

            // Registers need constant indices, but the epilogue itself should exist only once.
#pragma unroll
        for (int known = 0; known < MmasM * across; known++) {
            if (known == i)
                stage_accumulators<P, width>(sums[known / across], known % across * width, staged,
                                             0);
        }

        staged.template write_by_groups<32, 1>(
            p, {tile.batch}, {top + i / across * 64, tile.rows.end},
            {tile.columns.start + i % across * width, tile.columns.end}, 0, [] { __syncwarp(); });
        __syncwarp();
    }
}

// ---- Straight from registers ----

// Runs the epilogue on the one vector at the start of the spans, unless a span is empty.
template <class P, class Index, class Sums>
__forceinline__ void finish_vector(const P &p, Index batch, span<Index> rows, span<Index> columns,
                                   Sums sums) {
    typename P::result loaded;

    if (rows.start < rows.end && columns.start < columns.end) {
        p.load(loaded, batch, rows.start, columns.start);
        p.finish(loaded, batch, rows.start, columns.start, &sums);
    }
}

// A 2 by 2 transpose between two lanes that are `Distance` apart: the lower lane gets the `first`
// of both, and the upper lane the `second` of both.
template <int Distance, class Sum, int Count>
__forceinline__ pack<Sum, 2 * Count> shuffle_xor(pack<Sum, Count> first, pack<Sum, Count> second) {
    bool is_second = threadIdx.x & Distance;
    pack<Sum, 2 * Count> both;

#pragma unroll
    for (int i = 0; i < Count; i++) {
        Sum got = __shfl_xor_sync(~0u, is_second ? first.items[i] : second.items[i], Distance);

        both.items[i] = is_second ? got : first.items[i];
        both.items[Count + i] = is_second ? second.items[i] : got;
    }
    return both;
}

// A warp's 16 by 16 accumulators, of which `left` and `right` are the halves. Shuffles give each
// lane 4 or 8 neighbours in a row, which leaves the bandwidth of shared memory to the other
// warpgroup's wgmmas.
template <class P, class Sum>
struct result_square {
    static constexpr int vector = P::result::vector;

    pack<Sum, vector> runs[8 / vector];

    __forceinline__ static result_square of(const Sum (&left)[4], const Sum (&right)[4]) {
        auto upper = shuffle_xor<1, Sum, 2>({left[0], left[1]}, {right[0], right[1]});
        auto lower = shuffle_xor<1, Sum, 2>({left[2], left[3]}, {right[2], right[3]});

        if constexpr (vector == 8)
            return {{shuffle_xor<2>(upper, lower)}};
        else
            return {{upper, lower}};
    }

    // Runs the epilogue. Nothing hides the latency of its own loads.
    template <class Index>
    __forceinline__ void store(const P &p, Index batch, span<Index> rows, span<Index> columns) {
        u32 lane = threadIdx.x % 32, second = lane / 2 % 2;
        Index column = columns.start + lane % 2 * 8 + (vector == 8 ? 0 : second * 4);

#pragma unroll
        for (u32 i = 0; i < 8 / vector; i++) {
            Index row = rows.start + lane / 4 + 8 * (vector == 8 ? second : i);
            finish_vector(p, batch, {row, rows.end}, {column, columns.end}, runs[i]);
        }
    }
};

// The stores are spread over at least `cycles`. All blocks finish their tiles together, and a burst
// of all their stores would hold up the loads of the next tiles.
template <class P, class Sum, int MmasM, int Halves, class Index>
__forceinline__ void store_from_registers(const P &p, const Sum (&sums)[MmasM][Halves][4],
                                          tile_place<Index> tile, u32 cycles) {
    constexpr int across = Halves / 2, squares = MmasM * across;
    Index top = tile.rows.start + warp_first_thread() % 128 / 32 * 16;
    u32 start = current_cycle(), each = cycles / squares;

#pragma unroll
    for (int square = 0; square < squares; square++) {
        int mma = square / across, half = square % across * 2;

        result_square<P, Sum>::of(sums[mma][half], sums[mma][half + 1])
            .template store<Index>(p, tile.batch, {top + mma * 64, tile.rows.end},
                                   {tile.columns.start + half * 8, tile.columns.end});
        idle_for((square + 1) * each, start);
    }
}
