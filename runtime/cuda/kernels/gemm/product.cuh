// What the kernels of products share. A product P is a struct of its pointers and sizes, with:
//
//   batches(), rows(), columns()  and depth(batch), the span of k that a batch index sums
//   lhs, rhs, result              what is read for one vector of points, as `load` leaves it
//   load(side, batch, line, k)    for the result, (side, batch, row, column)
//   side.values(out)              runs an operand's prologue, for each of its `count` dots
//   address(side, dot, ...)       of an operand that `is_plain`, and so can be copied as it is
//   finish(result, ..., sums)     runs the epilogue, and stores
//
// Loading is apart from computing, so that a kernel can have many loads in flight.
#pragma once

#include "common/math.cuh"
#include "common/memory.cuh"

// The direction in which an operand or a result is contiguous, and so that of its vectors. An
// operand's lines are its rows or its columns.
enum class along {
    batch,
    lines,
    k,
    rows,
    columns
};

enum class raggedness {
    none,
    rows,
    k
};

template <class Index>
struct span {
    Index start, end;
};

template <class Index>
constexpr Index divide_up(Index value, u32 divisor) {
    return (value + divisor - 1) / divisor;
}

template <class To, class From>
To bits_as(const From &from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// The items of a grid are dealt out to the threads, in rounds, with the inner index fastest.
struct item {
    u32 inner, outer;
};

// Where the rounds are whole rows, only a constant differs between them, and so between addresses.
template <u32 Width, u32 Threads>
item deal(u32 round) {
    u32 thread = threadIdx.x % Threads;

    if constexpr (Threads % Width == 0)
        return {thread % Width, thread / Width + round * (Threads / Width)};
    else if constexpr (Width % Threads == 0)
        return {round % (Width / Threads) * Threads + thread, round / (Width / Threads)};
    else
        return {(round * Threads + thread) % Width, (round * Threads + thread) / Width};
}

// The same for a stack of grids.
struct layered_item {
    u32 layer, inner, outer;
    bool exists;
};

template <u32 Layers, u32 Height, u32 Width, bool LayersAreMinor, u32 Threads>
layered_item deal_in_layers(u32 round) {
    if constexpr (LayersAreMinor) {
        item own = deal<Layers, Threads>(round);
        return {own.inner, own.outer % Width, own.outer / Width, own.outer < Height * Width};
    } else {
        item own = deal<Width, Threads>(round);
        return {Layers > 1 ? own.outer / Height : 0, own.inner,
                Layers > 1 ? own.outer % Height : own.outer, own.outer < Layers * Height};
    }
}

template <class Index>
struct tile_place {
    Index batch;
    span<Index> rows, columns, k;
};

// Blocks that run together cover a band of rows, so that they share both operands in the cache.
template <int Rows, int Columns, u32 GroupM, class P, class Index>
__forceinline__ auto rasterize_among(const P &p, span<Index> columns, u32 block) {
    u32 down = divide_up(p.rows(), Rows), across = divide_up(columns.end - columns.start, Columns);
    u32 tile = block % (down * across);
    u32 top = tile / across / GroupM * GroupM, height = lesser(GroupM, down - top);
    tile -= top * across;

    return tile_place<Index>{block / (down * across),
                             {Index(top + tile % height) * Rows, p.rows()},
                             {columns.start + Index(tile / height) * Columns, columns.end},
                             p.depth(block / (down * across))};
}

template <int Rows, int Columns, u32 GroupM, class P>
__forceinline__ auto rasterize(const P &p, u32 block) {
    using columns = span<typename P::index_type>;
    return rasterize_among<Rows, Columns, GroupM>(p, columns{0, p.columns()}, block);
}

// ---- Groups: which member a block works for, and its number there ----

struct assignment {
    u32 member, block;
};

// Members of one size take turns, so that what they read in common is still in the cache.
template <int Count>
assignment interleave_members() {
    return {blockIdx.x % Count, blockIdx.x / Count};
}

// `starts` has the first block of each member.
template <int Count>
assignment look_up_member(const s64 (&starts)[Count]) {
    u32 member = 0;

#pragma unroll
    for (u32 step = 512; step > 0; step /= 2) {
        if (step < Count && member + step < Count && u32(starts[member + step]) <= blockIdx.x)
            member += step;
    }
    return {member, blockIdx.x - u32(starts[member])};
}
