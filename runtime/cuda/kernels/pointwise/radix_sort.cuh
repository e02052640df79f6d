// LSD radix sort, with one thread of a block for each value of a digit. A pass over a long row has
// three kernels: each tile counts its digits, a scan adds the counts up along the tiles, and each
// tile then sends its items to their places.
#pragma once

#include "pointwise/sort_item.cuh"

constexpr int digit_bits = 8, radix = 1 << digit_bits, radix_warps = radix / 32;

template <class Item>
unsigned digit_of(Item item, int shift) {
    return unsigned(item.key >> shift) % radix;
}

// Returns the sum of the values of the threads before this one.
inline unsigned sum_of_earlier_threads(unsigned value) {
    __shared__ unsigned totals[radix_warps];
    unsigned before = 0;

#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        unsigned other = __shfl_xor_sync(~0u, value, distance);
        before += threadIdx.x & distance ? other : 0;
        value += other;
    }

    if (threadIdx.x % 32 == 0)
        totals[threadIdx.x / 32] = value;
    __syncthreads();

#pragma unroll
    for (unsigned warp = 0; warp < radix_warps; warp++)
        before += warp < threadIdx.x / 32 ? totals[warp] : 0;
    __syncthreads();
    return before;
}

// Returns the lanes that have the same digit. Ballots are faster than __match_any_sync, whose time
// grows with the number of distinct values.
inline unsigned lanes_with_digit(unsigned digit) {
    unsigned lanes = ~0u;

#pragma unroll
    for (int bit = 0; bit < digit_bits; bit++) {
        unsigned votes = __ballot_sync(~0u, digit >> bit & 1);
        lanes &= digit >> bit & 1 ? votes : ~votes;
    }
    return lanes;
}

// Each instance of a template would get its own array, and static shared memory ends at 48 KiB.
inline auto &counts_of_warps() {
    __shared__ unsigned counts[radix_warps][radix];
    return counts;
}

// Puts a tile into `items` in the stable order of one digit. `item_at` may read `items` itself.
// Returns the place of the first item whose digit is the thread's index.
template <int Tile, class Item, class ItemAt>
__forceinline__ unsigned sort_by_digit(Item *items, int shift, ItemAt item_at) {
    constexpr int each = Tile / radix;
    auto &counts = counts_of_warps();
    unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32, ranks[each];
    Item own[each];

#pragma unroll
    for (int i = 0; i < each; i++)
        own[i] = item_at((warp * each + i) * 32 + lane);
#pragma unroll
    for (int i = 0; i < radix / 32; i++)
        counts[warp][i * 32 + lane] = 0;
    __syncwarp();

    // Each warp ranks its own items among those with the same digit.
#pragma unroll
    for (int i = 0; i < each; i++) {
        unsigned digit = digit_of(own[i], shift), peers = lanes_with_digit(digit);
        ranks[i] = counts[warp][digit] + __popc(peers & ((1u << lane) - 1));
        __syncwarp();

        if (peers >> lane == 1)
            counts[warp][digit] = ranks[i] + 1;
        __syncwarp();
    }
    __syncthreads();

    unsigned total = 0;
#pragma unroll
    for (auto &of_warp : counts)
        total += of_warp[threadIdx.x];

    unsigned first = sum_of_earlier_threads(total), next = first;
#pragma unroll
    for (auto &of_warp : counts) {
        unsigned count = of_warp[threadIdx.x];
        of_warp[threadIdx.x] = next;
        next += count;
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < each; i++)
        items[counts[warp][digit_of(own[i], shift)] + ranks[i]] = own[i];
    __syncthreads();
    return first;
}

// A row's counts are a matrix with a line for each digit, and a column for each tile.
template <int Tile, class Index, class Load, class CountAt>
__forceinline__ void count_digits(Index length, int shift, Load load, CountAt count_at) {
    __shared__ unsigned counts[radix];
    Index tiles = divide_up(length, Tile), row = blockIdx.x / tiles, tile = blockIdx.x % tiles;
    unsigned digits[Tile / radix];

    counts[threadIdx.x] = 0;
#pragma unroll
    for (int i = 0; i < Tile / radix; i++)
        digits[i] =
            digit_of(load(row, lesser(tile * Tile + i * radix + threadIdx.x, length - 1)), shift);
    __syncthreads();

#pragma unroll
    for (int i = 0; i < Tile / radix; i++) {
        if (tile * Tile + i * radix + threadIdx.x < length)
            atomicAdd(&counts[digits[i]], 1u);
    }
    __syncthreads();

    count_at(row, threadIdx.x * tiles + tile) = counts[threadIdx.x];
}

// The counts have been scanned along each line. Only the places below `kept` are written. Going
// through shared memory makes the items with one digit neighbours, so that their stores coalesce.
template <class Key, int Tile, class Index, class Load, class CountAt, class Store>
__forceinline__ void distribute_by_digit(Index length, Index kept, int shift, Load load,
                                         CountAt count_at, Store store) {
    using item = sort_item<Key>;
    __shared__ item items[Tile];
    __shared__ unsigned moves[radix];

    Index tiles = divide_up(length, Tile), row = blockIdx.x / tiles, tile = blockIdx.x % tiles;
    Index size = lesser(Index(Tile), length - tile * Tile), line = threadIdx.x * tiles;
    unsigned in_row = count_at(row, line + tiles - 1);
    unsigned in_earlier_tiles = tile > 0 ? count_at(row, line + tile - 1) : 0;

    unsigned first = sort_by_digit<Tile>(items, shift, [&](Index place) {
        return place < size ? load(row, tile * Tile + place) : item::last();
    });
    moves[threadIdx.x] = sum_of_earlier_threads(in_row) + in_earlier_tiles - first;
    __syncthreads();

#pragma unroll 4
    for (unsigned place = threadIdx.x; place < size; place += radix) {
        unsigned moved = place + moves[digit_of(items[place], shift)];
        if (moved < kept)
            store(row, moved, items[place]);
    }
}
