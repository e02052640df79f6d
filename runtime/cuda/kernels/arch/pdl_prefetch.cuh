// What a short kernel does for those after it, before anything else.
#pragma once

#include "common/types.cuh"

template <int Count>
struct pdl_hints {
    // What they will read. Each block asks for one share of it.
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
