// The instructions that only sm_90a has: the copy engine for tensors, barriers in shared memory,
// and products by four warps that read shared memory themselves. The tests replace this file too.
#pragma once

#include "instructions.cuh"

struct alignas(128) tensor_map {
    unsigned long long opaque[16];
};

// It turns to its next phase once enough threads have arrived, and the bytes that they announced.
struct barrier {
    unsigned long long state;

    void start(unsigned arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                     "r"(arrivals)
                     : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }

    void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this))
                     : "memory");
    }

    void arrive_and_expect(unsigned bytes) {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
    }

    // Waits for the end of the latest phase of this parity. A new barrier has just ended an odd
    // one.
    void await(unsigned parity) {
        for (unsigned has_ended = 0; !has_ended;)
            asm volatile("{\n.reg .pred ended;\n"
                         "mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;\n"
                         "selp.u32 %0, 1, 0, ended;\n}"
                         : "=r"(has_ended)
                         : "r"(shared_address(this)), "r"(parity)
                         : "memory");
    }
};

// Copies the map's box from these coordinates, with zeros for what lies outside the tensor.
inline void start_box_copy(void *shared, const tensor_map *map, barrier *done, int inner, int outer,
                           int batch) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(shared_address(shared)),
                 "l"(map), "r"(shared_address(done)), "r"(inner), "r"(outer), "r"(batch)
                 : "memory");
}

template <int Registers>
void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// ---- 64 rows by 256 columns over 16 of k, for four warps ----

// Each warp has 16 rows, laid out as 32 of its own instructions would have them.
using wide_sums = float[32][4];

// clang-format off
#define TEN(tens) \
    "%" #tens "0,%" #tens "1,%" #tens "2,%" #tens "3,%" #tens "4," \
    "%" #tens "5,%" #tens "6,%" #tens "7,%" #tens "8,%" #tens "9,"
#define SUM_NAMES \
    "{" TEN() TEN(1) TEN(2) TEN(3) TEN(4) TEN(5) TEN(6) TEN(7) TEN(8) TEN(9) TEN(10) TEN(11) \
    "%120,%121,%122,%123,%124,%125,%126,%127}"

#define FOUR_SUMS(i) "+f"(d[i][0]), "+f"(d[i][1]), "+f"(d[i][2]), "+f"(d[i][3])
#define SIXTEEN_SUMS(i) FOUR_SUMS(i), FOUR_SUMS(i + 1), FOUR_SUMS(i + 2), FOUR_SUMS(i + 3)
#define ALL_SUMS \
    SIXTEEN_SUMS(0), SIXTEEN_SUMS(4), SIXTEEN_SUMS(8), SIXTEEN_SUMS(12), \
    SIXTEEN_SUMS(16), SIXTEEN_SUMS(20), SIXTEEN_SUMS(24), SIXTEEN_SUMS(28)

#define START_WIDE_PRODUCT(type) \
    asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, %130, 0;\n" \
                 "wgmma.mma_async.sync.aligned.m64n256k16.f32." type "." type " " SUM_NAMES \
                 ", %128, %129, adds, 1, 1, %131, %132;\n}" \
                 : ALL_SUMS \
                 : "l"(rows), "l"(columns), "r"(int(adds)), "n"(int(RowsAreMinor)), \
                   "n"(int(ColumnsAreMinor)))
// clang-format on

// `rows` and `columns` are descriptors of shared memory.
template <bool IsBf16, bool RowsAreMinor, bool ColumnsAreMinor>
__forceinline__ void start_wide_product(wide_sums &d, unsigned long long rows,
                                        unsigned long long columns, bool adds) {
    if constexpr (IsBf16)
        START_WIDE_PRODUCT("bf16");
    else
        START_WIDE_PRODUCT("f16");
}

inline void open_wide_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

inline void close_wide_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all batches but the latest few.
template <int Latest>
void await_wide_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Latest) : "memory");
}

// Keeps the compiler from reading the sums any earlier.
__forceinline__ void settle_sums(wide_sums &d) {
    asm volatile("" : ALL_SUMS::"memory");
}
