// Column reductions: the reduced dimension is strided, and neighbouring results have neighbouring
// inputs. As in rows.cuh, a "row" is the elements that reduce to one result. A thread reduces
// `Vector` neighbouring rows at once, and a group of `Lanes` threads splits their length. One
// thread for each row then combines the partial results, in a fixed order.
#pragma once

#include "pointwise/rows.cuh"

template <class Index, int Threads, int Lanes, int Vector, int SumBytes>
struct column_block {
    static constexpr int groups = Threads / Lanes, width = groups * Vector;
    static_assert(width <= Threads);

    Index rows, length;

    unsigned group = threadIdx.x % groups, lane = threadIdx.x / groups;
    Index first = Index(blockIdx.x) * width + group * Vector; // the first row that it reduces
    Index row = Index(blockIdx.x) * width + threadIdx.x;      // the row that it finishes

    bool finishes() const { return threadIdx.x < width && row < rows; }

    template <int Unroll, class Body>
    __forceinline__ void for_each_step(Body body) const {
        if (first < rows)
            for_each_of_lane<Unroll>(length, Lanes, lane, body);
    }

    // One buffer serves all of a kernel's reductions, whatever their types.
    static void *shared_buffer() {
        __shared__ c128 buffer[Threads * Vector * SumBytes / sizeof(c128)];
        return buffer;
    }

    template <class Value, class Combine>
    __forceinline__ Value reduce(const Value (&parts)[Vector], Combine combine) const {
        static_assert(sizeof(Value) <= SumBytes);
        auto all = static_cast<Value *>(shared_buffer());

#pragma unroll
        for (int i = 0; i < Vector; i++)
            all[threadIdx.x * Vector + i] = parts[i];
        __syncthreads();

        Value total = all[threadIdx.x % width];
        for (int other = 1; finishes() && other < Lanes; other++)
            total = combine(total, all[other * width + threadIdx.x]);
        __syncthreads();
        return total;
    }
};
