// Writes the arrays of pointers that cuBLAS's batched trsm takes. A kernel does this, and not the
// host, so that the step can be captured in a CUDA graph.
#pragma once

#include "common/types.cuh"

// The table gets `count` pointers into `first`, and then as many into `second`.
template <class Stored>
void write_pointers(u64 count, const Stored *first, u64 first_stride, const Stored *second,
                    u64 second_stride, const Stored **table) {
    u64 i = blockIdx.x * u64(blockDim.x) + threadIdx.x;
    if (i < count) {
        table[i] = first + i * first_stride;
        table[count + i] = second + i * second_stride;
    }
}
