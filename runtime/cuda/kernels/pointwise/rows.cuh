// Fusions with row reductions, such as softmax and layer norm. A group of `lanes` threads takes
// each row, and passes over it once for each reduction that depends on an earlier one. Partial
// results are combined in a fixed order, so every run gives the same bits.
#pragma once

#include "common/types.cuh"

template <class Value>
Value shuffle_xor(Value value, int distance) {
    union {
        Value value;
        u32 words[sizeof(Value) / 4];
    } both = {value};

#pragma unroll
    for (u32 &word : both.words)
        word = __shfl_xor_sync(~0u, word, distance);
    return both.value;
}

// Calls body(item) for a lane's share of `count` items. Only the last round needs a check.
template <int Unroll, class Index, class Body>
__forceinline__ void for_each_of_lane(Index count, unsigned lanes, unsigned lane, Body body) {
#pragma unroll Unroll
    for (Index round = 0; round < count / lanes; round++)
        body(round * lanes + lane);

    if (count % lanes > 0 && lane < count % lanes)
        body(count / lanes * lanes + lane);
}

// The threads of one row. With `Across`, neighbouring threads take neighbouring rows, which
// coalesces the loads where the rows are interleaved in memory.
template <class Index, int MaxThreads, bool Across>
struct row_group {
    Index rows, vectors; // the number of rows, and of vectors in each row
    unsigned threads, lanes;

    unsigned groups = threads / lanes;
    unsigned group = Across ? threadIdx.x % groups : threadIdx.x / lanes;
    unsigned lane = Across ? threadIdx.x / groups : threadIdx.x % lanes;

    // A group past the last row still takes part in the barriers.
    bool active = rows % groups == 0 || Index(blockIdx.x) * groups + group < rows;
    Index row = Index(blockIdx.x) * groups + (active ? group : 0);

    bool leads() const { return active && lane == 0; }

    // If the length is an argument, `SureRounds` are the rounds that every lane makes at any
    // length.
    template <int Unroll, int SureRounds = 0, class Body>
    __forceinline__ void for_each_vector(Body body) const {
        if (!active)
            return;

        if constexpr (SureRounds == 0) {
            for_each_of_lane<Unroll>(vectors, lanes, lane, body);
        } else {
            for_each_of_lane<Unroll>(Index(SureRounds * lanes), lanes, lane, body);

#pragma unroll 1
            for (Index item = SureRounds * lanes + lane; item < vectors; item += lanes)
                body(item);
        }
    }

    // The elements after the last whole vector. Such a row is long, and so has lanes enough.
    template <int Vector, class Body>
    __forceinline__ void for_tail(Index length, Body body) const {
        if (active && lane < length % Vector)
            body(vectors * Vector + lane);
    }

    // One buffer serves all of a kernel's reductions, whatever their types.
    static void *shared_buffer() {
        __shared__ c128 buffer[Across ? MaxThreads : MaxThreads / 32];
        return buffer;
    }

    // Reduces the values of the group's lanes, and gives every lane the result.
    template <class Value, class Combine>
    __forceinline__ Value reduce(Value value, Combine combine) const {
        unsigned in_warp = Across ? 1 : lanes < 32 ? lanes : 32;
        unsigned parts = lanes / in_warp;

        auto reduce_in_warp = [&](int count) {
#pragma unroll
            for (int distance = count / 2; distance > 0; distance /= 2)
                value = combine(value, shuffle_xor(value, distance));
        };

        reduce_in_warp(in_warp);
        if (parts > 1) {
            auto partial = static_cast<Value *>(shared_buffer());
            if (lane % in_warp == 0)
                partial[lane / in_warp * groups + group] = value;
            __syncthreads();

            if constexpr (Across) {
                value = partial[group];
                for (unsigned part = 1; part < parts; part++)
                    value = combine(value, partial[part * groups + group]);
            } else {
                value = partial[lane % parts * groups + group];
                reduce_in_warp(parts);
            }
            __syncthreads();
        }
        return value;
    }
};
