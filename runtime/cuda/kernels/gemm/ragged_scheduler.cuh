// The persistent tile scheduler of ragged dots. The group sizes are in device memory, so one warp
// of each block first turns them into a table, in which every role then looks its tiles up. An
// empty group of rows has no tile.
#pragma once

#include "gemm/ragged.cuh"
#include "gemm/tile_scheduler.cuh"

// One more group covers what the real groups leave, and a last entry ends that group.
template <int Groups>
struct group_table {
    u32 starts[Groups + 2];    // along the ragged dimension
    u32 tile_rows[Groups + 2]; // the rows of tiles before each group
};

template <class P>
struct tile_scheduler<P, true> {
    using config = typename P::config;
    using index = typename P::index_type;

    static constexpr bool has_ragged_rows = P::ragged == raggedness::rows;
    static constexpr u32 grid = config::persistent_blocks;

    const P &p;
    u32 block, across = divide_up(p.columns(), config::columns), count = 0;
    group_table<config::groups> &table;

    __forceinline__ tile_scheduler(const P &p, u32 block, u8 *spare)
        : p(p), block(block), table(*reinterpret_cast<group_table<config::groups> *>(spare)) {}

    __forceinline__ void fill_table() {
        index end = has_ragged_rows ? p.rows() : p.depth(0).end, passed = 0;

        walk_groups(p, index(0), end, [&](index group, span<index> own) {
            index down = divide_up(own.end - own.start, config::rows);
            lane_sums<index> rows = warp_prefix_sum<index>(down, end);

            if (group <= p.groups()) {
                table.starts[group + 1] = own.end;
                table.tile_rows[group + 1] = passed + rows.before + down;
            }
            passed += rows.all;
            return false;
        });

        if (threadIdx.x == 0)
            table.starts[0] = table.tile_rows[0] = 0;
    }

    // All threads call this, before anything else. Which SMs finish first is unknown, so the next
    // kernel may start on any of them.
    __forceinline__ void prepare() {
        pdl_trigger();
        pdl_wait();
        if (threadIdx.x < 32)
            fill_table();
        __syncthreads();

        count = across * (has_ragged_rows ? table.tile_rows[p.groups() + 1]
                                          : p.groups() * divide_up(p.rows(), config::rows));
    }

    bool has(u32 wave) const { return block + wave * grid < count; }
    bool is_narrow(u32) const { return false; }
    u32 waves_passed_on() const { return 0; }

    // The rows past the last group get an empty span of k, which gives zeros.
    __forceinline__ tile_place<index> tile(u32 wave) const {
        u32 number = block + wave * grid, group = 0;

        if constexpr (!has_ragged_rows) {
            auto tile = rasterize<config::rows, config::columns, 16>(p, number);
            tile.k = {table.starts[tile.batch], table.starts[tile.batch + 1]};
            return tile;
        }

#pragma unroll
        for (u32 step = 1024; step > 0; step /= 2) {
            if (step <= config::groups && group + step <= p.groups() &&
                table.tile_rows[group + step] * across <= number)
                group += step;
        }

        auto tile = rasterize_among<config::rows, config::columns, 16>(
            p, span<index>{table.starts[group], table.starts[group + 1]},
            span<index>{0, p.columns()}, number - table.tile_rows[group] * across);
        tile.batch = lesser<index>(group, p.groups() - 1);
        tile.k.end = group < p.groups() ? tile.k.end : 0;
        return tile;
    }
};
