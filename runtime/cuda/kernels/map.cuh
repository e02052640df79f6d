// Elementwise work. An item is a vector of points, and each thread takes a few, a block apart.
#pragma once

template <class Index, Index Items, int Threads, int ItemsPerThread, class Body>
__forceinline__ void for_each_item(Body body) {
    constexpr Index per_block = Threads * ItemsPerThread;
    Index first = Index(blockIdx.x) * per_block + threadIdx.x;

    // With no test between them, all of a thread's loads are in flight at once.
    if (Items % per_block == 0 || blockIdx.x < Items / per_block) {
#pragma unroll
        for (int i = 0; i < ItemsPerThread; i++)
            body(first + i * Threads);
        return;
    }

#pragma unroll 1
    for (Index item = first; item < Items; item += Threads)
        body(item);
}
