// Batched trsm takes arrays of pointers. Writing them on the device keeps the step recordable.
#pragma once

#include "types.cuh"

// The table gets `Count` pointers into `first`, and then as many into `second`.
template <u64 Count, u64 FirstStride, u64 SecondStride, class Stored>
void write_pointers(const Stored *first, const Stored *second, const Stored **table) {
    u64 i = blockIdx.x * u64(blockDim.x) + threadIdx.x;
    if (i < Count) {
        table[i] = first + i * FirstStride;
        table[Count + i] = second + i * SecondStride;
    }
}
