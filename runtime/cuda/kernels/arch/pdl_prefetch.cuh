// The first thing that a short kernel does: it triggers programmatic dependent launch (PDL) of the
// next kernel, and prefetches the inputs of later kernels into L2. The host fills in the hints; see
// codegen/pdl_prefetch.h.
#pragma once

#include "common/types.cuh"

template <int Count>
struct pdl_hints {
    // Memory that later kernels will read. Each block prefetches `share` bytes of each range.
    struct range {
        const u8 *start;
        u32 bytes, share;
    } ranges[Count];

    u64 triggers_next;

    __forceinline__ void apply() const {
        if (triggers_next)
            pdl_trigger();
        if (threadIdx.x >= Count)
            return;

        auto [start, bytes, share] = ranges[threadIdx.x];
        u32 before = blockIdx.x * share;

        if (before < bytes)
            prefetch(start + before, lesser(bytes - before, share));
    }
};
