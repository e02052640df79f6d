// Tiles of ragged products. The grid is fixed, and each warp reads the group sizes, 32 at a time,
// to learn what its block is to do. A batch index of such a product counts the groups too,
// innermost.
#pragma once

#include "product.cuh"
#include "rows.cuh"

struct lane_sums {
    u64 so_far, all; // the first up to and including this lane
};

inline lane_sums sum_over_lanes(u64 own) {
    lane_sums sums = {own, own};

#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        u64 others = exchange(sums.all, distance);
        sums.so_far += threadIdx.x & distance ? others : 0;
        sums.all += others;
    }
    return sums;
}

// Gives every lane the value of the one that has it.
template <class Index>
Index share(bool has_it, Index value) {
    return Index(sum_over_lanes(has_it ? value : 0).all);
}

// Calls body(group, span) with a group for each lane, until it returns true. A negative size counts
// as none, no group reaches past the end, and one more group has what the others leave.
template <class P, class Index, class Body>
__forceinline__ void walk_groups(const P &p, Index first_batch, Index end, Body body) {
    u64 passed = 0;

#pragma unroll 1
    for (Index first = 0; first <= p.groups(); first += 32) {
        Index group = first + threadIdx.x % 32;
        u64 size = end;

        if (group < p.groups()) {
            auto given = p.group_size(first_batch + group);
            size = given > 0 ? lesser<u64>(given, end) : 0;
        }

        lane_sums sums = sum_over_lanes(size);
        span<Index> own = {Index(lesser<u64>(passed + sums.so_far - size, end)),
                           Index(lesser<u64>(passed + sums.so_far, end))};
        if (body(group, own))
            return;
        passed += sums.all;
    }
}

// Each group may end in a partial tile. A block with nothing to do gets no rows.
template <int Rows, int Columns, class P>
__forceinline__ auto place_among_ragged_rows(const P &p, u32 block) {
    using index = typename P::index_type;

    u32 slots = divide_up(p.rows(), Rows) + p.groups(), across = divide_up(p.columns(), Columns);
    u64 slot = block / across % slots;
    tile_place<index> tile = {index(block / across / slots) * p.groups(),
                              {},
                              {index(block % across) * Columns, p.columns()}};

    walk_groups(p, tile.batch, p.rows(), [&](index group, span<index> rows) {
        u64 own = divide_up(rows.end - rows.start, Rows);
        lane_sums tiles = sum_over_lanes(own);
        if (slot >= tiles.all) {
            slot -= tiles.all;
            return false;
        }

        bool has_it = tiles.so_far - own <= slot && slot < tiles.so_far;
        group = share(has_it, group);
        tile.rows = {share(has_it, index(rows.start + (slot + own - tiles.so_far) * Rows)),
                     share(has_it, rows.end)};

        if (group < p.groups()) {
            tile.batch += group;
            tile.k = p.depth(tile.batch);
        }
        return true;
    });
    return tile;
}

template <int Rows, int Columns, class P>
__forceinline__ auto place_among_ragged_depths(const P &p, u32 block) {
    using index = typename P::index_type;

    tile_place<index> tile = place_tile<Rows, Columns, 8>(p, block);
    index wanted = tile.batch % p.groups();

    walk_groups(p, tile.batch - wanted, tile.k.end, [&](index group, span<index> k) {
        if (wanted / 32 > group / 32)
            return false;

        tile.k = {share(group == wanted, k.start), share(group == wanted, k.end)};
        return true;
    });
    return tile;
}
