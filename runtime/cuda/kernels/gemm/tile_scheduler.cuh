// Says which tiles of the result a block computes. A persistent block takes one tile in each wave,
// and any other block has a single wave.
#pragma once

#include "gemm/product.cuh"

// The blocks of a cluster have neighbours along m, of which the last may lie wholly outside the
// result.
template <int Width, class P, class Index>
__forceinline__ tile_place<Index> rasterize_in_clusters(const P &p, span<Index> columns,
                                                        u32 number) {
    constexpr int rows = P::config::filled_rows, cluster = P::config::cluster;
    auto tile = rasterize_among<cluster * rows, Width, 16 / cluster>(p, span<Index>{0, p.rows()},
                                                                     columns, number / cluster);
    tile.rows.start += number % cluster * rows;
    if constexpr (rows < P::config::rows)
        tile.rows.end = lesser<Index>(tile.rows.end, tile.rows.start + rows);
    return tile;
}

// ragged_scheduler.cuh has the scheduler of ragged dots, which keeps a table in the `spare` shared
// memory.
template <class P, bool IsRagged = P::ragged != raggedness::none>
struct tile_scheduler;

// Tiles are numbered in rasterisation order. If the config's `tail_columns` are fewer than its
// `columns`, the last wave may have narrower tiles, which occupy more SMs and so end sooner.
template <class P>
struct tile_scheduler<P, false> {
    using config = typename P::config;
    using index = typename P::index_type;

    static constexpr int cluster = config::cluster, full = config::columns,
                         tail = config::tail_columns;
    static constexpr u32 grid = config::persistent_blocks;

    const P &p;
    u32 block;
    u32 count, full_count; // of tiles; those of full width come first
    index full_end;        // the column at which the narrow tiles start

    __forceinline__ tile_scheduler(const P &p, u32 block, u8 *)
        : p(p), block(block), full_end(p.columns()) {
        u32 tiles_m = p.batches() * divide_up(p.rows(), cluster * config::filled_rows) * cluster;
        count = full_count = tiles_m * divide_up(p.columns(), full);

        if constexpr (tail < full) {
            u32 full_waves = (count - 1) / grid, full_n = full_waves * grid / tiles_m;
            u32 tiles_n = full_n + divide_up(p.columns() - index(full_n) * full, tail);

            // The first wave keeps its full width, and no wave is added.
            if (tiles_m * full_n >= grid && tiles_m * tiles_n <= (full_waves + 1) * grid) {
                full_count = tiles_m * full_n;
                count = tiles_m * tiles_n;
                full_end = index(full_n) * full;
            }
        }
    }

    void prepare() {}

    bool has(u32 wave) const { return grid == 0 ? wave == 0 : block + wave * grid < count; }

    bool is_narrow(u32 wave) const { return tail < full && block + wave * grid >= full_count; }

    u32 waves_passed_on() const { return 0; }

    u32 width(u32 wave) const { return !has(wave) ? 0 : is_narrow(wave) ? tail : full; }

    __forceinline__ tile_place<index> first_tile() const {
        return rasterize_in_clusters<full>(p, span<index>{0, full_end}, block);
    }

    __forceinline__ tile_place<index> tile(u32 wave) const {
        u32 number = block + wave * grid;
        if (!is_narrow(wave))
            return rasterize_in_clusters<full>(p, span<index>{0, full_end}, number);

        // The accumulators beyond a narrow tile are stale, so the epilogue has to stop before them.
        auto tile =
            rasterize_in_clusters<tail>(p, span<index>{full_end, p.columns()}, number - full_count);
        tile.columns.end = lesser<index>(tile.columns.end, tile.columns.start + tail);
        return tile;
    }
};
