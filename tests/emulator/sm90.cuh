// Replaces the kernels' arch/sm90.cuh in the emulator.
#pragma once

#include "tests/emulator/sm80.cuh"

struct alignas(128) tensor_map {
    union {
        machine_map map;
        unsigned long long opaque[16];
    };
};

struct mbarrier {
    machine_mbarrier barrier;

    void init(unsigned arrivals) {
        machine_mbarrier_init(&barrier, arrivals);
    }
    void arrive() {
        machine_mbarrier_arrive(&barrier, 0);
    }
    template <int Blocks>
    void arrive_in_cluster() {
        if (threadIdx.x % 32 < Blocks)
            machine_mbarrier_arrive_for_warp(&barrier);
    }
    void arrive_after_cp_async() {
        cp_async_commit();
        cp_async_wait<0>();
        arrive();
    }
    void arrive_expect_tx(unsigned bytes) {
        machine_mbarrier_arrive(&barrier, bytes);
    }
    void wait(unsigned parity) {
        machine_mbarrier_wait(&barrier, parity);
    }
};

inline unsigned shared_address(const void *pointer) {
    return unsigned(static_cast<const unsigned char *>(pointer) - machine_shared_memory());
}

inline void tma_load(void *shared, const tensor_map *map, mbarrier *done, int inner, int outer,
                     int batch) {
    int corner[] = {inner, outer, batch};
    machine_tma_load(shared, &map->map, &done->barrier, corner);
}

// The emulator runs one block at a time, so each block loads all the boxes of its cluster itself.
template <int Blocks, int BoxRows>
void tma_load_multicast(unsigned char *shared, const tensor_map *map, mbarrier *done, int inner,
                        int outer, int batch) {
    for (int top = 0; top < Blocks * BoxRows; top += BoxRows)
        tma_load(shared + top * 128, map, done, inner, outer + top, batch);
}

template <int Blocks>
void cluster_sync() {
}

inline void store_release(unsigned long long *flag, unsigned long long value) {
    machine_fault_if(*flag == value, "raises a flag that an earlier kernel has left raised");
    *flag = value;
}

inline void await_acquire(const unsigned long long *flag, unsigned long long value) {
    machine_fault_if(*flag != value, "waits for a flag that no earlier block has raised");
}

inline unsigned uniform(unsigned value) {
    return value;
}

inline unsigned warp_first_thread() {
    return threadIdx.x / 32 * 32;
}

inline unsigned current_cycle() {
    return 0;
}

inline void idle_for(unsigned, unsigned) {
}

template <int Count>
void setmaxnreg_decrease() {
}

template <int Count>
void setmaxnreg_increase() {
}

inline void prefetch_tensor_map(const tensor_map *) {
}

template <class Sum, int Columns>
using wgmma_accumulators = Sum[Columns / 8][4];

template <int Columns, int ElementBytes, bool IsBf16, bool TransposeA, bool TransposeB, class Sum>
void wgmma_ss(wgmma_accumulators<Sum, Columns> &d, unsigned long long rows,
              unsigned long long columns, bool adds) {
    static_assert(ElementBytes == 2 || !(TransposeA || TransposeB));
    auto element = ElementBytes == 1 ? MACHINE_S8 : IsBf16 ? MACHINE_BF16 : MACHINE_F16;
    machine_wgmma_ss(
        {d, Columns, {rows, columns}, {TransposeA, TransposeB}, {element, element}, adds});
}

template <int Columns, bool AIsE5m2, bool BIsE5m2>
void wgmma_fp8(wgmma_accumulators<float, Columns> &d, unsigned long long rows,
               unsigned long long columns, bool adds) {
    auto a = AIsE5m2 ? MACHINE_E5M2 : MACHINE_E4M3, b = BIsE5m2 ? MACHINE_E5M2 : MACHINE_E4M3;
    machine_wgmma_ss({d, Columns, {rows, columns}, {}, {a, b}, adds});
}

template <int Columns, bool IsBf16, bool TransposeB>
void wgmma_rs(wgmma_accumulators<float, Columns> &d, line_fragment top, line_fragment bottom,
              unsigned long long columns, bool adds) {
    const unsigned words[4] = {top.low, top.high, bottom.low, bottom.high};
    auto element = IsBf16 ? MACHINE_BF16 : MACHINE_F16;
    machine_wgmma_rs({d, Columns, {0, columns}, {false, TransposeB}, {element, element}, adds},
                     words);
}

inline void fence_proxy_async() {
}

inline void fence_fragment(line_fragment &) {
}

inline void wgmma_fence() {
}

#define wgmma_commit machine_wgmma_commit

template <int Latest>
void wgmma_wait() {
    machine_wgmma_wait(Latest);
}

template <int Columns, class Sum>
void fence_accumulators(wgmma_accumulators<Sum, Columns> &) {
}
