// Inline PTX for conversions, mma.sync, ldmatrix, cp.async and PDL, since NVRTC compiles without
// CUDA's headers. The kernel emulator in tests/emulator/ replaces this file.
#pragma once

// ---- Numbers ----

inline float f16_to_float(unsigned short bits) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
}

// The conversion of two packed values runs on a faster unit than the conversion of one.
inline unsigned short float_to_f16(float value) {
#if __CUDA_ARCH__ >= 800
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(0.0f), "f"(value));
    return pair;
#else
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#endif
}

inline unsigned short float_to_bf16(float value) {
#if __CUDA_ARCH__ >= 800
    unsigned short bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
#else
    unsigned bits = __float_as_uint(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// Returns the nearest bf16 as a float. The packed conversion is an ALU instruction, and leaves it
// in the upper half, where the single one waits for the special function unit and needs a shift.
inline float round_to_bf16(float value) {
#if __CUDA_ARCH__ >= 800
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, 0f00000000;" : "=r"(pair) : "f"(value));
    return __uint_as_float(pair);
#else
    return __uint_as_float(unsigned(float_to_bf16(value)) << 16);
#endif
}

inline float reciprocal_approx(float a) {
    float inverse;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(a));
    return inverse;
}

inline float exp2_approx(float a) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(a));
    return power;
}

// ---- The rest need sm_80 ----

// Each of the selector's lowest four hexadecimal digits picks one of the eight bytes.
inline unsigned permute_bytes(unsigned low, unsigned high, unsigned selector) {
    unsigned word;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(low), "r"(high), "r"(selector));
    return word;
}

// (word & mask) ^ bits. For two constants, the compiler would use two instructions.
inline unsigned and_xor(unsigned word, unsigned mask, unsigned bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(bits));
    return word;
}

// Each word is a pair of 16-bit floats.
template <bool IsBf16>
unsigned fma_pairs(unsigned a, unsigned b, unsigned c) {
    if constexpr (IsBf16)
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    else
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

inline float greater_or_nan(float a, float b) {
    float greater;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(greater) : "f"(a), "f"(b));
    return greater;
}

inline unsigned floats_to_f16_pair(float low, float high) {
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

inline unsigned floats_to_bf16_pair(float low, float high) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

inline unsigned round_to_tf32(unsigned bits) {
    unsigned rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(__uint_as_float(bits)));
    return rounded;
}

// ---- Tensor cores ----

// One mma.sync multiplies 16 rows by 8 columns over 32 bytes of k. Lane 4g + t holds parts of A's
// rows g and g + 8 and of B's column g, and the accumulators at columns 2t and 2t + 1 of those
// rows. This is a lane's part of one row or column: words t and t + 4 of the 32 bytes, or for f64
// element t.
struct line_fragment {
    unsigned low, high;
};

#define DEFINE_MMA(name, Sum, constraint, instruction)                                             \
    inline void name(Sum(&d)[4], line_fragment top, line_fragment bottom, line_fragment column) {  \
        asm("mma.sync.aligned." instruction                                                        \
            " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                               \
            : constraint(d[0]), constraint(d[1]), constraint(d[2]), constraint(d[3])               \
            : "r"(top.low), "r"(bottom.low), "r"(top.high), "r"(bottom.high), "r"(column.low),     \
              "r"(column.high));                                                                   \
    }

DEFINE_MMA(mma_s8, int, "+r", "m16n8k32.row.col.s32.s8.s8.s32")
DEFINE_MMA(mma_f16, float, "+f", "m16n8k16.row.col.f32.f16.f16.f32")
DEFINE_MMA(mma_bf16, float, "+f", "m16n8k16.row.col.f32.bf16.bf16.f32")
DEFINE_MMA(mma_tf32, float, "+f", "m16n8k8.row.col.f32.tf32.tf32.f32")

inline void mma_f64(double (&d)[4], line_fragment top, line_fragment bottom, line_fragment column) {
    double upper = __hiloint2double(top.high, top.low);
    double lower = __hiloint2double(bottom.high, bottom.low);
    double right = __hiloint2double(column.high, column.low);

#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
        "{%0,%1,%2,%3};"
        : "+d"(d[0]), "+d"(d[1]), "+d"(d[2]), "+d"(d[3])
        : "d"(upper), "d"(lower), "d"(right));
#else
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(d[0]), "+d"(d[1])
        : "d"(upper), "d"(right));
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(d[2]), "+d"(d[3])
        : "d"(lower), "d"(right));
#endif
}

// ---- Moving data ----

inline unsigned char *shared_memory() {
    extern __shared__ __align__(1024) unsigned char dynamic_memory[];
    return dynamic_memory;
}

inline unsigned shared_address(const void *pointer) {
    return unsigned(__cvta_generic_to_shared(pointer));
}

// Loads four matrices of 8 rows of 16 bytes. Lane 8i + r points at row r of matrix i, and lane 4g +
// t receives word t of row g of each matrix. `Transposed` first transposes each matrix as 16-bit
// elements.
template <bool Transposed>
void ldmatrix(unsigned (&words)[4], const void *row) {
    if constexpr (Transposed)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(shared_address(row))
                     : "memory");
}

// Loads 16 bytes that this SM reads only once, so they bypass L1. DRAM is faster if L2 fetches the
// surrounding 256 bytes too. There is no .nc, because ptxas would then move the load across
// pdl_wait.
inline void load_once(unsigned (&words)[4], const void *global) {
    asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "l"(__cvta_generic_to_global(global)));
}

// Starts to copy 4, 8 or 16 bytes, or without `reads` to write zeros. L2 prefetches the rest of the
// 128-byte line.
template <int Bytes>
void cp_async(void *shared, const void *global, bool reads) {
    if constexpr (Bytes == 16)
        asm volatile(
            "cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
            "l"(__cvta_generic_to_global(global)), "r"(reads ? 16 : 0)
            : "memory");
    else
        asm volatile(
            "cp.async.ca.shared.global.L2::128B [%0], [%1], %2, %3;" ::"r"(shared_address(shared)),
            "l"(__cvta_generic_to_global(global)), "n"(Bytes), "r"(reads ? Bytes : 0)
            : "memory");
}

// Brings a sector into L1, which prefetch.global.L1 does far less reliably. The word in shared
// memory is overwritten at some later time.
inline void prefetch_l1(const void *global, unsigned *sink) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, 1;" ::"r"(shared_address(sink)),
                 "l"(__cvta_generic_to_global(global) / 4 * 4));
}

// Commits the copies that this thread has started since its last commit, as one group.
inline void cp_async_commit() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all of this thread's committed groups but the `Latest`.
template <int Latest>
void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Latest) : "memory");
}

// Prefetches a multiple of 16 bytes into L2. This is only a hint, so it is safe even if another
// kernel writes the memory afterwards.
inline void prefetch(const void *global, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile(
        "cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(__cvta_generic_to_global(global)),
        "r"(bytes));
#endif
}

// ---- Programmatic dependent launch (PDL), from sm_90 on ----

inline void pdl_trigger() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits for the previous kernel to finish. Before this call, a kernel may only read memory that no
// kernel writes.
inline void pdl_wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
