// The mbarriers of a ring of stages in shared memory, between a producer and its consumers. Each
// stage has a `full` mbarrier, at which the producer arrives and TMA counts its bytes, and an
// `empty` one, at which the consumers release it. Both sides number their uses of the ring from 0,
// and an iteration's number gives its stage and its phase.
#pragma once

#include "arch/sm90.cuh"
#include "common/types.cuh"

template <int Count>
struct tensor_maps {
    tensor_map items[Count];
};

template <int Stages>
struct stage_ring {
    mbarrier full[Stages], empty[Stages];

    static u32 slot(u32 iteration) { return iteration % Stages; }
    static u32 phase(u32 iteration) { return iteration / Stages % 2; }

    // All threads call this, and synchronise afterwards. The numbers are those of the arrivals.
    void init(u32 writers, u32 readers) {
        if (threadIdx.x < Stages) {
            full[threadIdx.x].init(writers);
            empty[threadIdx.x].init(readers);
        }
    }

    void await_empty(u32 iteration) { empty[slot(iteration)].wait(phase(iteration) ^ 1); }
    void await_full(u32 iteration) { full[slot(iteration)].wait(phase(iteration)); }

    // A whole warp calls each of these, and arrives once.
    void fill(u32 iteration) {
        __syncwarp();
        full[slot(iteration)].template arrive_in_cluster<1>();
    }

    template <int Blocks = 1>
    void release(u32 iteration) {
        empty[slot(iteration)].template arrive_in_cluster<Blocks>();
    }

    // For a stage that each thread reads itself. racecheck follows only a thread's own arrivals.
    void release_by_thread(u32 iteration) { empty[slot(iteration)].arrive(); }
};
