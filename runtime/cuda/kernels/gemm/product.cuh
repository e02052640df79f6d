// What the generated GEMM kernels share. A product is a GEMM with fused prologues and an epilogue.
// codegen/product_source.c prints it as a struct P of pointers and sizes, with:
//
//   batches(), rows(), columns()    its sizes
//   depth(batch)                    the span of k that a batch index sums, for split-K
//   lhs, rhs, result                structs that hold what `load` reads for one vector of positions
//   load(operand, batch, line, k)   or for the epilogue, load(result, batch, row, column)
//   operand.values(out)             runs the operand's prologue, for each of its `count` dots
//   address(operand, dot, ...)      for cp.async, if the operand `is_plain`: it has no prologue
//   operand::is_streamed            it is read-only and read once, so it may load before PDL's wait
//   finish(result, ..., sums)       runs the epilogue, and stores
//
// Loading is separate from computing, so that a kernel can have many loads in flight.
#pragma once

#include "common/math.cuh"
#include "common/memory.cuh"

// The dimension in which an operand or a result is contiguous, and so the direction of its vectors.
// An operand's lines are the rows of A or the columns of B.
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

template <class To, class From>
To bits_as(const From &from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// A position in a two-dimensional array of work items. `deal` hands the items to a block's threads
// in rounds, with the inner index fastest.
struct item {
    u32 inner, outer;
};

// If the width and the number of threads divide one another, a thread's positions in two rounds
// differ by a constant, which the compiler folds into the addresses.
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

// The same for a three-dimensional array of items.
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

// Rasterisation: consecutive blocks cover `GroupM` rows of tiles, column by column, so that the
// blocks that run together share both operands in L2.
template <int Rows, int Columns, u32 GroupM, class P, class Index>
__forceinline__ auto rasterize_among(const P &p, span<Index> rows, span<Index> columns, u32 block) {
    u32 down = divide_up(rows.end - rows.start, Rows);
    u32 across = divide_up(columns.end - columns.start, Columns);
    u32 tile = block % (down * across);
    u32 top = tile / across / GroupM * GroupM, height = lesser(GroupM, down - top);
    tile -= top * across;

    return tile_place<Index>{block / (down * across),
                             {rows.start + Index(top + tile % height) * Rows, rows.end},
                             {columns.start + Index(tile / height) * Columns, columns.end},
                             p.depth(block / (down * across))};
}

template <int Rows, int Columns, u32 GroupM, class P>
__forceinline__ auto rasterize(const P &p, u32 block) {
    using lines = span<typename P::index_type>;
    return rasterize_among<Rows, Columns, GroupM>(p, lines{0, p.rows()}, lines{0, p.columns()},
                                                  block);
}

// ---- Grouped GEMM: which member a block works for, and its index among that member's blocks ----

struct assignment {
    u32 member, block;
};

// Members with equally many blocks are interleaved, so that an operand that they share is still in
// L2 when the next member reads it.
template <int Count>
assignment interleave_members() {
    return {blockIdx.x % Count, blockIdx.x / Count};
}

// A binary search in `starts`, which has the first block of each member.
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
