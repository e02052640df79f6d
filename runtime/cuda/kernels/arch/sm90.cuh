// The PTX of sm_90a: mbarriers, TMA, clusters, setmaxnreg and wgmma. The kernel emulator in
// tests/emulator/ replaces this file.
#pragma once

#include "arch/sm80.cuh"

// A CUtensorMap, which the host encodes.
struct alignas(128) tensor_map {
    unsigned long long opaque[16];
};

// A phase of an mbarrier completes once enough threads have arrived, and TMA has delivered all the
// bytes that they expect.
struct mbarrier {
    unsigned long long state;

    void init(unsigned arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                     "r"(arrivals)
                     : "memory");
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }

    void arrive() {
        asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this))
                     : "memory");
    }

    // A whole warp calls this, and arrives once at this mbarrier in each block of the cluster.
    template <int Blocks>
    void arrive_in_cluster() {
        if (Blocks == 1 && threadIdx.x % 32 == 0)
            arrive();
        if (Blocks > 1 && threadIdx.x % 32 < Blocks)
            asm volatile(
                "{\n.reg .b32 remote;\nmapa.shared::cluster.u32 remote, %0, %1;\n"
                "mbarrier.arrive.shared::cluster.b64 _, [remote];\n}" ::"r"(shared_address(this)),
                "r"(threadIdx.x % 32)
                : "memory");
    }

    // The thread arrives once its cp.async copies so far have landed, and does not wait for that.
    void arrive_after_cp_async() {
        asm volatile(
            "cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(shared_address(this))
            : "memory");
    }

    void arrive_expect_tx(unsigned bytes) {
        asm volatile(
            "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
            "r"(bytes)
            : "memory");
    }

    // Waits until the latest phase of this parity has completed. On a new mbarrier, parity 1 passes
    // at once.
    void wait(unsigned parity) {
        for (unsigned has_ended = 0; !has_ended;)
            asm volatile("{\n.reg .pred ended;\n"
                         "mbarrier.try_wait.parity.shared::cta.b64 ended, [%1], %2;\n"
                         "selp.u32 %0, 1, 0, ended;\n}"
                         : "=r"(has_ended)
                         : "r"(shared_address(this)), "r"(parity)
                         : "memory");
    }
};

inline void prefetch_tensor_map(const tensor_map *map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(map));
}

// Starts a TMA load of the map's box at these coordinates. Elements outside the tensor are zero.
inline void tma_load(void *shared, const tensor_map *map, mbarrier *done, int inner, int outer,
                     int batch) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(shared_address(shared)),
                 "l"(map), "r"(shared_address(done)), "r"(inner), "r"(outer), "r"(batch)
                 : "memory");
}

// Each block of a cluster loads one of `Blocks` consecutive boxes, and multicasts it to all blocks.
template <int Blocks, int BoxRows>
void tma_load_multicast(unsigned char *shared, const tensor_map *map, mbarrier *done, int inner,
                        int outer, int batch) {
    int top = blockIdx.x % Blocks * BoxRows;

    if constexpr (Blocks == 1)
        tma_load(shared, map, done, inner, outer, batch);
    else
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".multicast::cluster [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(
                         shared_address(shared + top * 128)),
                     "l"(map), "r"(shared_address(done)), "r"(inner), "r"(outer + top), "r"(batch),
                     "h"((unsigned short)((1 << Blocks) - 1))
                     : "memory");
}

// A relaxed barrier for the cluster, which publishes only the initialisation of mbarriers.
template <int Blocks>
void cluster_sync() {
    if constexpr (Blocks > 1)
        asm volatile("fence.mbarrier_init.release.cluster;\nbarrier.cluster.arrive.relaxed;\n"
                     "barrier.cluster.wait;" ::
                         : "memory");
}

// A flag in global memory, which publishes the thread's earlier writes to another block.
inline void store_release(unsigned long long *flag, unsigned long long value) {
    asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(__cvta_generic_to_global(flag)),
                 "l"(value)
                 : "memory");
}

inline void await_acquire(const unsigned long long *flag, unsigned long long value) {
    unsigned long long seen;
    do
        asm volatile("ld.acquire.gpu.global.u64 %0, [%1];"
                     : "=l"(seen)
                     : "l"(__cvta_generic_to_global(flag))
                     : "memory");
    while (seen != value);
}

// The shuffle tells the compiler that the value is uniform, so that branches on it do not diverge,
// and arithmetic on it runs in the uniform datapath.
inline unsigned uniform(unsigned of_first_lane) {
    return __shfl_sync(~0u, of_first_lane, 0);
}

inline unsigned warp_first_thread() {
    return uniform(threadIdx.x);
}

// The SM's count of cycles, which wraps.
inline unsigned current_cycle() {
    return clock();
}

// The difference is unsigned, so that the wait ends if preemption makes the count jump.
inline void idle_for(unsigned cycles, unsigned since) {
    while (current_cycle() - since < cycles)
        __nanosleep(128);
}

// Each thread of a warpgroup has `Count` registers from then on. Others may take what it gives up.
template <int Count>
void setmaxnreg_decrease() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
void setmaxnreg_increase() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

// ---- wgmma: a warpgroup multiplies 64 rows by up to 256 columns over 32 bytes of k ----

// Each warp has 16 rows, in the layout of mma.sync's accumulators.
template <class Sum, int Columns>
using wgmma_accumulators = Sum[Columns / 8][4];

// clang-format off
#define NAMES_8 "%0,%1,%2,%3"
#define NAMES_16 NAMES_8 ",%4,%5,%6,%7"
#define NAMES_32 NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define NAMES_48 NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define NAMES_64 NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define NAMES_80 NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define NAMES_96 NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define NAMES_112 NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define NAMES_128 NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_144 NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define NAMES_160 NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define NAMES_176 NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define NAMES_192 NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_208 NAMES_192 ",%96,%97,%98,%99,%100,%101,%102,%103"
#define NAMES_224 NAMES_208 ",%104,%105,%106,%107,%108,%109,%110,%111"
#define NAMES_240 NAMES_224 ",%112,%113,%114,%115,%116,%117,%118,%119"
#define NAMES_256 NAMES_240 ",%120,%121,%122,%123,%124,%125,%126,%127"

// `as` is the asm constraint of an accumulator.
#define FOUR_SUMS(as, i) as(d[i][0]), as(d[i][1]), as(d[i][2]), as(d[i][3])
#define EIGHT_SUMS(as, i) FOUR_SUMS(as, i), FOUR_SUMS(as, i + 1)

#define ALL_OF_8(as) FOUR_SUMS(as, 0)
#define ALL_OF_16(as) EIGHT_SUMS(as, 0)
#define ALL_OF_32(as) ALL_OF_16(as), EIGHT_SUMS(as, 2)
#define ALL_OF_48(as) ALL_OF_32(as), EIGHT_SUMS(as, 4)
#define ALL_OF_64(as) ALL_OF_48(as), EIGHT_SUMS(as, 6)
#define ALL_OF_80(as) ALL_OF_64(as), EIGHT_SUMS(as, 8)
#define ALL_OF_96(as) ALL_OF_80(as), EIGHT_SUMS(as, 10)
#define ALL_OF_112(as) ALL_OF_96(as), EIGHT_SUMS(as, 12)
#define ALL_OF_128(as) ALL_OF_112(as), EIGHT_SUMS(as, 14)
#define ALL_OF_144(as) ALL_OF_128(as), EIGHT_SUMS(as, 16)
#define ALL_OF_160(as) ALL_OF_144(as), EIGHT_SUMS(as, 18)
#define ALL_OF_176(as) ALL_OF_160(as), EIGHT_SUMS(as, 20)
#define ALL_OF_192(as) ALL_OF_176(as), EIGHT_SUMS(as, 22)
#define ALL_OF_208(as) ALL_OF_192(as), EIGHT_SUMS(as, 24)
#define ALL_OF_224(as) ALL_OF_208(as), EIGHT_SUMS(as, 26)
#define ALL_OF_240(as) ALL_OF_224(as), EIGHT_SUMS(as, 28)
#define ALL_OF_256(as) ALL_OF_240(as), EIGHT_SUMS(as, 30)

#define WGMMA_SS(width, kind, as, names, a, b, c, more) \
    asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, %" #c ", 0;\n" \
                 "wgmma.mma_async.sync.aligned.m64n" #width kind " {" names \
                 "}, %" #a ", %" #b ", adds" more ";\n}" \
                 : ALL_OF_##width(as) \
                 : "l"(rows), "l"(columns), "r"(int(adds)), "n"(int(TransposeA)), \
                   "n"(int(TransposeB)))

// a to f are the numbers of the five asm operands that follow the accumulators.
#define WGMMA_SS_IF_WIDTH_IS(width, names, a, b, c, e, f) \
    if constexpr (Columns == width && ElementBytes == 1) \
        WGMMA_SS(width, "k32.s32.s8.s8", "+r", names, a, b, c, ""); \
    else if constexpr (Columns == width && IsBf16) \
        WGMMA_SS(width, "k16.f32.bf16.bf16", "+f", names, a, b, c, ", 1, 1, %" #e ", %" #f); \
    else if constexpr (Columns == width) \
        WGMMA_SS(width, "k16.f32.f16.f16", "+f", names, a, b, c, ", 1, 1, %" #e ", %" #f)

// Both A (`rows`) and B (`columns`) are matrix descriptors of shared memory. Only 16-bit elements
// can be transposed. Without `adds`, the product replaces the accumulators.
template <int Columns, int ElementBytes, bool IsBf16, bool TransposeA, bool TransposeB, class Sum>
__forceinline__ void wgmma_ss(wgmma_accumulators<Sum, Columns> &d, unsigned long long rows,
                                        unsigned long long columns, bool adds) {
    WGMMA_SS_IF_WIDTH_IS(48, NAMES_48, 24, 25, 26, 27, 28);
    WGMMA_SS_IF_WIDTH_IS(64, NAMES_64, 32, 33, 34, 35, 36);
    WGMMA_SS_IF_WIDTH_IS(80, NAMES_80, 40, 41, 42, 43, 44);
    WGMMA_SS_IF_WIDTH_IS(128, NAMES_128, 64, 65, 66, 67, 68);
    WGMMA_SS_IF_WIDTH_IS(160, NAMES_160, 80, 81, 82, 83, 84);
    WGMMA_SS_IF_WIDTH_IS(176, NAMES_176, 88, 89, 90, 91, 92);
    WGMMA_SS_IF_WIDTH_IS(192, NAMES_192, 96, 97, 98, 99, 100);
    WGMMA_SS_IF_WIDTH_IS(208, NAMES_208, 104, 105, 106, 107, 108);
    WGMMA_SS_IF_WIDTH_IS(256, NAMES_256, 128, 129, 130, 131, 132);
}

#define WGMMA_FP8_IF_WIDTH_IS(width, ...) \
    if constexpr (Columns == width && AIsE5m2) \
        WGMMA_SS(width, "k32.f32.e5m2.e4m3", "+f", __VA_ARGS__, ", 1, 1"); \
    else if constexpr (Columns == width && BIsE5m2) \
        WGMMA_SS(width, "k32.f32.e4m3.e5m2", "+f", __VA_ARGS__, ", 1, 1"); \
    else if constexpr (Columns == width) \
        WGMMA_SS(width, "k32.f32.e4m3.e4m3", "+f", __VA_ARGS__, ", 1, 1")

// The same for fp8. At most one operand is e5m2, and the other e4m3.
template <int Columns, bool AIsE5m2, bool BIsE5m2>
__forceinline__ void wgmma_fp8(wgmma_accumulators<float, Columns> &d, unsigned long long rows,
                               unsigned long long columns, bool adds) {
    constexpr bool TransposeA = false, TransposeB = false;
    WGMMA_FP8_IF_WIDTH_IS(64, NAMES_64, 32, 33, 34);
    WGMMA_FP8_IF_WIDTH_IS(128, NAMES_128, 64, 65, 66);
}

#define WGMMA_RS(width, type, names, rows, b, c, e) \
    asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, %" #c ", 0;\n" \
                 "wgmma.mma_async.sync.aligned.m64n" #width "k16.f32." type "." type " {" names \
                 "}, {" rows "}, %" #b ", adds, 1, 1, %" #e ";\n}" \
                 : ALL_OF_##width("+f") \
                 : "r"(top.low), "r"(bottom.low), "r"(top.high), "r"(bottom.high), "l"(columns), \
                   "r"(int(adds)), "n"(int(TransposeB)))

#define WGMMA_RS_IF_WIDTH_IS(width, ...) \
    if constexpr (Columns == width && IsBf16) \
        WGMMA_RS(width, "bf16", __VA_ARGS__); \
    else if constexpr (Columns == width) \
        WGMMA_RS(width, "f16", __VA_ARGS__)

// The same with a 16-bit A in registers, in the layout of mma.sync's fragments.
template <int Columns, bool IsBf16, bool TransposeB>
__forceinline__ void wgmma_rs(wgmma_accumulators<float, Columns> &d, line_fragment top, line_fragment bottom,
                                        unsigned long long columns, bool adds) {
    WGMMA_RS_IF_WIDTH_IS(8, NAMES_8, "%4,%5,%6,%7", 8, 9, 10);
    WGMMA_RS_IF_WIDTH_IS(16, NAMES_16, "%8,%9,%10,%11", 12, 13, 14);
    WGMMA_RS_IF_WIDTH_IS(32, NAMES_32, "%16,%17,%18,%19", 20, 21, 22);
    WGMMA_RS_IF_WIDTH_IS(48, NAMES_48, "%24,%25,%26,%27", 28, 29, 30);
    WGMMA_RS_IF_WIDTH_IS(64, NAMES_64, "%32,%33,%34,%35", 36, 37, 38);
    WGMMA_RS_IF_WIDTH_IS(80, NAMES_80, "%40,%41,%42,%43", 44, 45, 46);
    WGMMA_RS_IF_WIDTH_IS(96, NAMES_96, "%48,%49,%50,%51", 52, 53, 54);
    WGMMA_RS_IF_WIDTH_IS(112, NAMES_112, "%56,%57,%58,%59", 60, 61, 62);
    WGMMA_RS_IF_WIDTH_IS(128, NAMES_128, "%64,%65,%66,%67", 68, 69, 70);
    WGMMA_RS_IF_WIDTH_IS(144, NAMES_144, "%72,%73,%74,%75", 76, 77, 78);
    WGMMA_RS_IF_WIDTH_IS(160, NAMES_160, "%80,%81,%82,%83", 84, 85, 86);
    WGMMA_RS_IF_WIDTH_IS(176, NAMES_176, "%88,%89,%90,%91", 92, 93, 94);
    WGMMA_RS_IF_WIDTH_IS(192, NAMES_192, "%96,%97,%98,%99", 100, 101, 102);
    WGMMA_RS_IF_WIDTH_IS(208, NAMES_208, "%104,%105,%106,%107", 108, 109, 110);
    WGMMA_RS_IF_WIDTH_IS(224, NAMES_224, "%112,%113,%114,%115", 116, 117, 118);
    WGMMA_RS_IF_WIDTH_IS(240, NAMES_240, "%120,%121,%122,%123", 124, 125, 126);
    WGMMA_RS_IF_WIDTH_IS(256, NAMES_256, "%128,%129,%130,%131", 132, 133, 134);
}
// clang-format on

// Lets wgmma see what this thread has written to shared memory.
inline void fence_proxy_async() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

inline void wgmma_fence() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

inline void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all committed groups but the `Latest`.
template <int Latest>
void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Latest) : "memory");
}

// The compiler does not know that wgmma is asynchronous. This keeps it from moving a use of the
// accumulators across a wgmma_fence or a wgmma_wait.
template <int Columns>
__forceinline__ void fence_accumulators(wgmma_accumulators<float, Columns> &d) {
#pragma unroll
    for (int i = 0; i < Columns / 8; i++)
        asm volatile("" : FOUR_SUMS("+f", i)::"memory");
}

template <int Columns>
__forceinline__ void fence_accumulators(wgmma_accumulators<int, Columns> &d) {
#pragma unroll
    for (int i = 0; i < Columns / 8; i++)
        asm volatile("" : FOUR_SUMS("+r", i)::"memory");
}

// Makes the compiler finish computing a fragment of A before the wgmma_fence that follows.
__forceinline__ void fence_fragment(line_fragment &held) {
    asm volatile("" : "+r"(held.low), "+r"(held.high)::"memory");
}
