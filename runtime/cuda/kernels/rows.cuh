// Work with reductions. A team of `Lanes` threads takes each row, and passes over it once for each
// stage of reduction. Sums are combined in a fixed order, so every run gives the same bits.
#pragma once

#include "types.cuh"

template <class Value>
Value exchange(Value value, int distance) {
    union {
        Value value;
        u32 words[sizeof(Value) / 4];
    } both = {value};

#pragma unroll
    for (u32 &word : both.words)
        word = __shfl_xor_sync(~0u, word, distance);
    return both.value;
}

// With `Across`, neighbouring threads take neighbouring rows, because those are adjacent in memory.
template <class Index, Index Rows, Index Vectors, int Threads, int Lanes, bool Across>
struct row_team {
    static constexpr int teams = Threads / Lanes;

    int team = Across ? threadIdx.x % teams : threadIdx.x / Lanes;
    int lane = Across ? threadIdx.x / teams : threadIdx.x % Lanes;

    // A team past the last row still takes part in the barriers.
    bool active = Rows % teams == 0 || Index(blockIdx.x) * teams + team < Rows;
    Index row = active ? Index(blockIdx.x) * teams + team : 0;

    bool leads() const { return active && lane == 0; }

    template <int Unroll, class Body>
    __forceinline__ void for_each_vector(Body body) const {
        if (!active)
            return;

#pragma unroll Unroll
        for (Index round = 0; round < Vectors / Lanes; round++)
            body(round * Lanes + lane);

        if (Vectors % Lanes > 0 && lane < int(Vectors % Lanes))
            body(Vectors / Lanes * Lanes + lane);
    }

    // One buffer serves all of a kernel's reductions, whatever their types.
    static void *shared_buffer() {
        __shared__ c128 buffer[Across ? Threads : Threads / 32];
        return buffer;
    }

    // Gives every lane the combination of all their values.
    template <class Value, class Combine>
    __forceinline__ Value reduce(Value value, Combine combine) const {
        constexpr int in_warp = Across ? 1 : Lanes < 32 ? Lanes : 32;
        constexpr int parts = Lanes / in_warp;

#pragma unroll
        for (int distance = in_warp / 2; distance > 0; distance /= 2)
            value = combine(value, exchange(value, distance));

        if constexpr (parts > 1) {
            auto partial = static_cast<Value(*)[teams]>(shared_buffer());
            if (lane % in_warp == 0)
                partial[lane / in_warp][team] = value;
            __syncthreads();

            value = partial[0][team];
            for (int part = 1; part < parts; part++)
                value = combine(value, partial[part][team]);
            __syncthreads();
        }
        return value;
    }
};
