// The tile scheduler of ragged dots, as in MoE layers. The group sizes are in device memory, so the
// grid is sized for the worst case, and each warp scans the sizes, 32 at a time, to find its
// block's tile. The groups are the innermost part of such a product's batch index.
#pragma once

#include "gemm/product.cuh"
#include "pointwise/rows.cuh"

template <class Index>
struct lane_sums {
    Index before, all; // the sum over the lanes before this one, and over all lanes
};

// The sums saturate at `limit`. An index has room for twice any extent, so no addition overflows.
template <class Index>
lane_sums<Index> warp_prefix_sum(Index own, Index limit) {
    lane_sums<Index> sums = {0, own};

#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        Index others = shuffle_xor(sums.all, distance);
        sums.before = lesser<Index>(sums.before + (threadIdx.x & distance ? others : 0), limit);
        sums.all = lesser<Index>(sums.all + others, limit);
    }
    return sums;
}

// Gives every lane the value of the one lane for which `has_it` is true.
template <class Index>
Index broadcast(bool has_it, Index value) {
    value = has_it ? value : 0;

#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2)
        value |= shuffle_xor(value, distance);
    return value;
}

// Calls body(group, span) with one group for each lane, until the body returns true. A negative
// size counts as zero, and the spans are clipped to `end`. One extra group covers what the real
// groups leave.
template <class P, class Index, class Body>
__forceinline__ void walk_groups(const P &p, Index first_batch, Index end, Body body) {
    auto size_of = [&](Index group) {
        if (group >= p.groups())
            return end;

        auto given = p.group_size(first_batch + group);
        return given > 0 ? Index(lesser<u64>(given, end)) : Index(0);
    };

    Index passed = 0, next_size = size_of(threadIdx.x % 32);

#pragma unroll 1
    for (Index first = 0; first <= p.groups(); first += 32) {
        Index group = first + threadIdx.x % 32, size = next_size;
        next_size = size_of(group + 32);

        lane_sums<Index> sums = warp_prefix_sum(size, end);
        Index start = lesser<Index>(passed + sums.before, end);
        if (body(group, span<Index>{start, lesser<Index>(start + size, end)}))
            return;

        passed = lesser<Index>(passed + sums.all, end);
    }
}

// Each group may end in a partial tile, so the grid has one spare row of tiles for each group. A
// block with nothing to do gets an empty span of rows.
template <int Rows, int Columns, class P>
__forceinline__ auto place_among_ragged_rows(const P &p, u32 block) {
    using index = typename P::index_type;

    u32 slots = divide_up(p.rows(), Rows) + p.groups(), across = divide_up(p.columns(), Columns);
    index slot = block / across % slots;
    tile_place<index> tile = {index(block / across / slots) * p.groups(),
                              {},
                              {index(block % across) * Columns, p.columns()}};

    walk_groups(p, tile.batch, p.rows(), [&](index group, span<index> rows) {
        index own = divide_up(rows.end - rows.start, Rows);
        lane_sums<index> tiles = warp_prefix_sum<index>(own, slots);
        if (slot >= tiles.all) {
            slot -= tiles.all;
            return false;
        }

        bool has_it = tiles.before <= slot && slot < tiles.before + own;
        group = broadcast(has_it, group);
        tile.rows = {broadcast(has_it, index(rows.start + (slot - tiles.before) * Rows)),
                     broadcast(has_it, rows.end)};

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

    tile_place<index> tile = rasterize<Rows, Columns, 8>(p, block);
    index wanted = tile.batch % p.groups();

    walk_groups(p, tile.batch - wanted, tile.k.end, [&](index group, span<index> k) {
        if (wanted / 32 > group / 32)
            return false;

        tile.k = {broadcast(group == wanted, k.start), broadcast(group == wanted, k.end)};
        return true;
    });
    return tile;
}
