// The loop of an elementwise kernel. An item is one vector of elements. Each thread takes a few
// items, `Threads` apart, so that a warp's accesses coalesce.
#pragma once

template <int Threads, int ItemsPerThread, class Index, class Body>
__forceinline__ void for_each_item(Index items, Body body) {
    constexpr Index per_block = Threads * ItemsPerThread;
    Index first = Index(blockIdx.x) * per_block + threadIdx.x;

    // With no bounds check between them, all of a thread's loads are in flight at once.
    if (items % per_block == 0 || blockIdx.x < items / per_block) {
#pragma unroll
        for (int i = 0; i < ItemsPerThread; i++)
            body(first + i * Threads);
        return;
    }

#pragma unroll 1
    for (Index item = first; item < items; item += Threads)
        body(item);
}
