// A stable merge sort. A block sorts a tile in shared memory, with a bitonic network or by radix.
// Further kernels merge several sorted runs at once: each key finds its rank by a binary search in
// the other runs. A top-k keeps only the first k keys of every run.
#pragma once

#include "pointwise/radix_sort.cuh"

// Each item counts the items of its span that come before it. For a short span that is faster than
// a network, whose stages each wait for shared memory. A thread takes at most two items.
template <int Threads, class Item>
__forceinline__ void rank_sort(Item *items, unsigned count, unsigned span) {
    Item own[2];
    unsigned places[2];

#pragma unroll
    for (int i = 0; i < 2; i++) {
        unsigned place = i * Threads + threadIdx.x, first = place & ~(span - 1);
        if (place >= count)
            continue;

        own[i] = items[place];
        places[i] = first;

        // Only the padding items are equal, and they keep their order.
#pragma unroll 8
        for (unsigned other = first; other < lesser(first + span, count); other++) {
            Item item = items[other];
            places[i] += (item < own[i]) | ((other < place) & !(own[i] < item));
        }
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < 2; i++) {
        if (i * Threads + threadIdx.x < count)
            items[places[i]] = own[i];
    }
    __syncthreads();
}

// Sorts each `span` items, a power of two, among the first `count`. Every comparator points the
// same way, so the items from `count` on need not exist. The function starts and ends with a
// barrier.
template <int Threads, class Item>
__forceinline__ void bitonic_sort(Item *items, unsigned count, unsigned span) {
    unsigned pairs = divide_up(count, span) * span / 2;
    __syncthreads();
    if (span <= 32 && count <= 2 * Threads)
        return rank_sort<Threads>(items, count, span);

    for (unsigned width = 2; width <= span; width *= 2) {
        for (unsigned distance = width / 2; distance > 0; distance /= 2) {
            for (unsigned pair = threadIdx.x; pair < pairs; pair += Threads) {
                unsigned low = 2 * pair - (pair & (distance - 1));
                unsigned high = low ^ (distance == width / 2 ? width - 1 : distance);
                if (high >= count)
                    continue;

                Item a = items[low], b = items[high];
                if (b < a) {
                    items[low] = b;
                    items[high] = a;
                }
            }

            // Up to a distance of 32, a warp's pairs stay within the warp's own 64 items.
            if ((distance > 1 ? distance : width) <= 32)
                __syncwarp();
            else
                __syncthreads();
        }
    }
    __syncthreads();
}

// Leaves in `items` a few items among which are the tile's first `kept`, and returns their number.
// At least `kept` items do not come after the thread's minimum that has the rank `kept`.
template <int Threads, int Tile, class Item, class ItemAt>
__forceinline__ unsigned select_candidates(Item *items, unsigned kept, ItemAt item_at) {
    __shared__ unsigned count;
    Item own[Tile / Threads], least = Item::last();

#pragma unroll
    for (int i = 0; i < Tile / Threads; i++) {
        own[i] = item_at(i * Threads + threadIdx.x);
        least = own[i] < least ? own[i] : least;
    }

    items[threadIdx.x] = least;
    if (threadIdx.x == 0)
        count = 0;
    bitonic_sort<Threads>(items, Threads, Threads);

    Item threshold = items[kept - 1];
    __syncthreads();

#pragma unroll
    for (Item item : own) {
        if (!(threshold < item) && item < Item::last())
            items[atomicAdd(&count, 1u)] = item;
    }
    __syncthreads();
    return count;
}

// Skips each digit that all the keys share, as small integers share most of theirs. The padding
// items start last, and stay there since every pass is stable.
template <int Tile, class Item, class ItemAt>
__forceinline__ void radix_sort(Item *items, unsigned count, int first_shift, ItemAt item_at) {
    decltype(items->key) differences = 0;
    sort_by_digit<Tile>(items, first_shift, item_at);

    for (unsigned place = threadIdx.x; place < count; place += radix)
        differences |= items[place].key ^ items[0].key;

#pragma unroll 1
    for (int shift = first_shift + digit_bits; shift < 8 * int(sizeof differences);
         shift += digit_bits) {
        if (__syncthreads_or((differences >> shift) % radix != 0))
            sort_by_digit<Tile>(items, shift, [&](unsigned place) { return items[place]; });
    }
}

// In the order of `enum tile_sort` in solvers/sort.c.
enum class tile_sort {
    bitonic,
    select,
    radix,
};

// A block takes `Rows` whole rows, or one tile of one row. Tile t's run starts at the place
// t * min(Tile, kept).
template <class Key, int Threads, int Tile, int Rows, tile_sort Method, int FirstShift, class Index,
          class Load, class Store>
__forceinline__ void sort_tiles(Index rows, Index length, Index kept, Load load, Store store) {
    using item = sort_item<Key>;
    __shared__ item items[Tile * Rows];

    Index tiles = divide_up(length, Index(Tile)), tile = blockIdx.x % tiles;
    Index first_row = blockIdx.x / tiles * Rows, run = lesser(Index(Tile), kept);
    Index size = lesser(Index(Tile), length - tile * Tile);

    auto item_at = [&](Index place) {
        Index row = first_row + place / Tile, column = tile * Tile + place % Tile;
        return row < rows && column < length ? load(row, column) : item::last();
    };

    if constexpr (Method == tile_sort::select) {
        unsigned count = select_candidates<Threads, Tile>(items, kept, item_at);
        unsigned span = 1;
        while (span < count)
            span *= 2;
        bitonic_sort<Threads>(items, count, span);
    } else if constexpr (Method == tile_sort::radix) {
        radix_sort<Tile>(items, size, FirstShift, item_at);
    } else {
#pragma unroll
        for (int i = 0; i < Tile * Rows / Threads; i++)
            items[i * Threads + threadIdx.x] = item_at(i * Threads + threadIdx.x);
        bitonic_sort<Threads>(items, Rows > 1 ? Tile * Rows : size, Tile);
    }

    for (Index place = threadIdx.x; place < Rows * run; place += Threads) {
        Index row = first_row + place / run, rank = place % run;
        if (row < rows && rank < size)
            store(row, tile * run + rank, items[place / run * Tile + rank]);
    }
}

// Merges each `Ways` runs, each of which stands for `span` keys. A thread moves one item. The
// searches of all runs advance together, so that their loads are in flight at once.
template <class Key, int Threads, int Ways, class Index, class Load, class Store>
__forceinline__ void merge_runs(Index rows, Index length, Index kept, Index span, Load load,
                                Store store) {
    Index run = lesser(span, kept), runs = divide_up(length, span);
    Index places = lesser(length, runs * run), number = Index(blockIdx.x) * Threads + threadIdx.x;
    Index row = number / places, place = number % places;
    Index own = place / run, first = own / Ways * Ways;

    auto size_of = [&](Index other) {
        return other < runs ? lesser(run, length - other * span) : 0;
    };
    if (row >= rows || place % run >= size_of(own))
        return;

    sort_item<Key> item = load(row, place);
    Index before[Ways] = {}, rank = place % run, step = 1;
    while (2 * step <= run)
        step *= 2;

    for (; step > 0; step /= 2) {
#pragma unroll
        for (int way = 0; way < Ways; way++) {
            Index other = first + way, count = before[way] + step;
            bool exists = other != own && count <= size_of(other);
            Key key = load(row, exists ? other * run + count - 1 : place).key;

            if (exists && (other < own ? key <= item.key : key < item.key))
                before[way] = count;
        }
    }

#pragma unroll
    for (Index count : before)
        rank += count;
    if (rank < kept)
        store(row, own / Ways * Index(lesser(u64(span) * Ways, u64(kept))) + rank, item);
}
