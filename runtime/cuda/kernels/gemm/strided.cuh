// The multistage GEMM of sm_80, for operands of any strides. The loads of several stages of k are
// in flight while the warps multiply the oldest stage with mma.sync.
#pragma once

#include "gemm/epilogue.cuh"
#include "gemm/ragged.cuh"
#include "gemm/smem_tile.cuh"

template <int Rows, int Columns, class P>
__forceinline__ auto find_tile(const P &p, u32 block) {
    if constexpr (P::ragged == raggedness::rows)
        return place_among_ragged_rows<Rows, Columns>(p, block);
    else if constexpr (P::ragged == raggedness::k)
        return place_among_ragged_depths<Rows, Columns>(p, block);
    else
        return rasterize<Rows, Columns, 8>(p, block);
}

// If k has fewer iterations than `Stages`, the launch has shared memory for only `UsedStages`.
template <int Rows, int Columns, int Depth, int WarpsDown, int WarpsAcross, int Stages,
          int UsedStages, class P>
__forceinline__ void multistage_gemm(const P &p, u32 block) {
    using index = typename P::index_type;
    using element = typename P::lhs::type;

    constexpr int threads = 32 * WarpsDown * WarpsAcross, step_depth = 32 / sizeof(element);
    constexpr int down = Rows / WarpsDown / 16, across = Columns / WarpsAcross / 16;

    using a_tile = smem_tile<typename P::lhs, Rows, Depth, threads>;
    using b_tile = smem_tile<typename P::rhs, Columns, Depth, threads>;
    static_assert(UsedStages * (a_tile::size + b_tile::size) * sizeof(element) <= P::shared_bytes);

    a_tile left;
    b_tile right;
    warp_accumulators<element, down, across> sums[P::dots];

    pdl_trigger();
    pdl_wait();

    auto tile = find_tile<Rows, Columns>(p, block);
    if (P::ragged == raggedness::rows && tile.rows.start == tile.rows.end)
        return;

    span<index> k = tile.k;
    index steps = divide_up(k.end - k.start, Depth);
    int top = threadIdx.x / 32 / WarpsAcross * down * 16;
    int first_column = threadIdx.x / 32 % WarpsAcross * across * 16;

    auto stage_of = [](index step) {
        return reinterpret_cast<element *>(shared_memory()) +
               u32(step % Stages) * (a_tile::size + b_tile::size);
    };
    auto depth_of = [&](index step) { return span<index>{k.start + step * Depth, k.end}; };

    auto fetch = [&](index step) {
        if (step < steps) {
            left.fetch(stage_of(step), p, tile.batch, tile.rows, depth_of(step));
            right.fetch(stage_of(step) + a_tile::size, p, tile.batch, tile.columns, depth_of(step));
        }
        cp_async_commit();
    };
    auto deposit = [&](index step) {
        if (step < steps) {
            left.deposit(stage_of(step), tile.rows, depth_of(step));
            right.deposit(stage_of(step) + a_tile::size, tile.columns, depth_of(step));
        }
    };

    auto multiply = [&](const element *stage, int inner) {
        fragment rows[down];
#pragma unroll
        for (int i = 0; i < down; i++)
            rows[i] = a_tile::read_rows(stage, top + 16 * i, inner);

#pragma unroll
        for (int i = 0; i < P::dots * across; i++)
            sums[i / across].add(rows, i % across,
                                 b_tile::read_columns(stage + a_tile::size, i / across,
                                                      first_column + i % across * 16, inner));
    };

#pragma unroll 1
    for (int step = 0; step < Stages - 1; step++) {
        fetch(step);
        deposit(step);
    }

#pragma unroll 1
    for (index step = 0; step < steps; step++) {
        cp_async_wait<Stages - 2>();
        __syncthreads();
        fetch(step + Stages - 1);

#pragma unroll
        for (int inner = 0; inner < Depth; inner += step_depth)
            multiply(stage_of(step), inner);
        deposit(step + Stages - 1);
    }

    using sum_type = typename tensor_core<element>::sum_type;
    epilogue_tile<P, sum_type, Rows, Columns> results{
        reinterpret_cast<sum_type *>(shared_memory())};
    static_assert(decltype(results)::bytes <= P::shared_bytes);
    __syncthreads();

#pragma unroll
    for (int dot = 0; dot < P::dots; dot++)
        sums[dot].for_each([&](sum_type sum, int, int row, int column) {
            results.at(0, dot, top + row, first_column + column) = sum;
        });

    results.template write<threads>(p, {tile.batch}, tile.rows, tile.columns);
}
