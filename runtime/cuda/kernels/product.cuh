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

#include "math.cuh"
#include "memory.cuh"

// The direction in which an operand or a result is contiguous, and so that of its vectors. An
// operand's lines are its rows or its columns.
enum class along {
    batch,
    lines,
    k,
    rows,
    columns
};

template <class Index>
struct span {
    Index start, end;
};

template <class Index>
constexpr Index divide_up(Index value, u32 divisor) {
    return (value + divisor - 1) / divisor;
}

template <class Index>
Index lesser(Index a, Index b) {
    return a < b ? a : b;
}

template <class To, class From>
To bits_as(const From &from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

// Calls body(round, item) for the items that fall to this thread, which are a block apart.
template <int Items, int Threads, class Body>
__forceinline__ void for_each_own(Body body) {
#pragma unroll
    for (int round = 0; round < divide_up(Items, Threads); round++) {
        int item = round * Threads + threadIdx.x;
        if (Items % Threads == 0 || item < Items)
            body(round, item);
    }
}

// ---- Groups: which member a block works for, and its number there ----

struct assignment {
    u32 member, block;
};

// Members of one size take turns, so that what they read in common is still in the cache.
template <int Count>
assignment take_turns() {
    return {blockIdx.x % Count, blockIdx.x / Count};
}

// `starts` has the first block of each member.
template <int Count>
assignment look_up_member(const s64 (&starts)[Count]) {
    u32 member = 0;

#pragma unroll
    for (u32 step = 256; step > 0; step /= 2) {
        if (step < Count && member + step < Count && u32(starts[member + step]) <= blockIdx.x)
            member += step;
    }
    return {member, blockIdx.x - u32(starts[member])};
}
