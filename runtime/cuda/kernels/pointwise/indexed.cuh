// Gathers and dynamic slices and updates: copies whose offsets come from indices in memory.
#pragma once

#include "common/memory.cuh"
#include "pointwise/map.cuh"

// With more than one element, both the source and the destination are aligned vectors.
template <int N, class Stored, class Offset>
void copy_elements(Stored *to, Offset written, const Stored *from, Offset read) {
    if constexpr (N == 1)
        to[written] = from[read];
    else
        store_vector(to, written, load_vector<N>(from, read));
}
