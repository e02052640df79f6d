// Tiles on the tensor cores, of any view. Several stages of k are on their way into shared memory
// while the warps multiply the oldest.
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
        return place_tile<Rows, Columns, 8>(p, block);
}

template <int Rows, int Columns, int Depth, int WarpsDown, int WarpsAcross, int Stages, class P>
__forceinline__ void multiply_tile(const P &p, u32 block) {
    using index = typename P::index_type;
    using element = typename P::lhs::type;

    constexpr int threads = 32 * WarpsDown * WarpsAcross, step_depth = 32 / sizeof(element);
    constexpr int down = Rows / WarpsDown / 16, across = Columns / WarpsAcross / 16;

    using left_panel = panel<typename P::lhs, Rows, Depth, threads>;
    using right_panel = panel<typename P::rhs, Columns, Depth, threads>;
    left_panel left;
    right_panel right;
    warp_sums<element, down, across> sums[P::dots];

    release_next_kernel();
    await_previous_kernel();

    auto tile = find_tile<Rows, Columns>(p, block);
    if (P::ragged == raggedness::rows && tile.rows.start == tile.rows.end)
        return;

    span<index> k = tile.k;
    index steps = divide_up(k.end - k.start, Depth);
    int top = threadIdx.x / 32 / WarpsAcross * down * 16;
    int first_column = threadIdx.x / 32 % WarpsAcross * across * 16;

    auto stage_of = [](index step) {
        return reinterpret_cast<element *>(shared_memory()) +
               u32(step % Stages) * (left_panel::size + right_panel::size);
    };
    auto depth_of = [&](index step) { return span<index>{k.start + step * Depth, k.end}; };

    auto fetch = [&](index step) {
        if (step < steps) {
            left.fetch(stage_of(step), p, tile.batch, tile.rows, depth_of(step));
            right.fetch(stage_of(step) + left_panel::size, p, tile.batch, tile.columns,
                        depth_of(step));
        }
        close_copies();
    };
    auto deposit = [&](index step) {
        if (step < steps) {
            left.deposit(stage_of(step), tile.rows, depth_of(step));
            right.deposit(stage_of(step) + left_panel::size, tile.columns, depth_of(step));
        }
    };

    auto multiply = [&](const element *stage, int inner) {
        fragment rows[down];
#pragma unroll
        for (int i = 0; i < down; i++)
            rows[i] = left_panel::read_rows(stage, top + 16 * i, inner);

#pragma unroll
        for (int i = 0; i < P::dots * across; i++)
            sums[i / across].add(rows, i % across,
                                 right_panel::read_columns(stage + left_panel::size, i / across,
                                                           first_column + i % across * 16, inner));
    };

#pragma unroll 1
    for (int step = 0; step < Stages - 1; step++) {
        fetch(step);
        deposit(step);
    }

#pragma unroll 1
    for (index step = 0; step < steps; step++) {
        await_copies<Stages - 2>();
        __syncthreads();
        fetch(step + Stages - 1);

#pragma unroll
        for (int inner = 0; inner < Depth; inner += step_depth)
            multiply(stage_of(step), inner);
        deposit(step + Stages - 1);
    }

    using sum_type = typename tensor_core<element>::sum_type;
    result_tile<P, sum_type, Rows, Columns> results{reinterpret_cast<sum_type *>(shared_memory())};
    __syncthreads();

#pragma unroll
    for (int dot = 0; dot < P::dots; dot++)
        sums[dot].for_each([&](sum_type sum, int, int row, int column) {
            results.at(0, dot, top + row, first_column + column) = sum;
        });

    results.template write<threads>(p, {tile.batch}, tile.rows, tile.columns);
}
