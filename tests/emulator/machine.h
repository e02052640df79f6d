/* Runs a kernel that a C++ compiler has built for the host, one block at a time. Each thread is a
 * coroutine that runs until it has to wait. The kernel is built with ThreadSanitizer's
 * instrumentation, whose hooks the emulator implements to check every memory access. Only one host
 * thread may use the emulator. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Memory that a kernel may touch. */
struct memory_region {
    const char *start, *end;
    bool is_written;
    bool is_read_only; /* a PDL kernel may read the region before griddepcontrol.wait */
};

struct machine_launch {
    void (*kernel)(void **arguments);
    void **arguments;
    unsigned blocks, threads, shared_bytes;
    bool uses_pdl;

    const struct memory_region *regions;
    int region_count;
    bool waits_for_blocks; /* each block may wait for those with lower numbers */
};

/* Returns NULL, or a description of the kernel's fault. */
const char *machine_run(const struct machine_launch *launch);

/* ---- For kernels ---- */

struct machine_index {
    unsigned x;
};

/* NOLINTNEXTLINE(readability-identifier-naming): CUDA's names */
extern struct machine_index threadIdx, blockIdx, blockDim, gridDim;

unsigned char *machine_shared_memory(void);
void machine_syncthreads(void); /* __syncthreads */
void machine_pdl_wait(void);
void machine_fault_if(bool is_wrong, const char *what);

/* shfl.bfly and ldmatrix.x4. */
unsigned machine_shuffle(unsigned word, unsigned lane);
void machine_ldmatrix(unsigned words[4], const void *row, bool is_transposed);

/* mma.sync. With g = lane / 4, each lane gives its `depth` elements of rows g and g + 8 of A and of
 * column g of B, and gets 4 accumulators. */
void machine_mma(double sums[4], const double *top, const double *bottom, const double *column,
                 int depth);

/* cp.async, commit_group and wait_group. A copy that does not read fills with zeros. */
void machine_cp_async(void *to, const void *global, int bytes, bool is_read);
void machine_cp_async_commit(void);
void machine_cp_async_wait(int latest);

void machine_syncwarp(void); /* __syncwarp */

/* ---- For Hopper's kernels ---- */

/* A TMA tensor map. The strides are those of the two outer dimensions, in bytes. */
struct machine_map {
    const char *start;
    long long extents[3], strides[2];
    int box[2], element_bytes;
};

/* An mbarrier: its pending transaction bytes, its expected and pending arrivals, and its phase. */
struct machine_mbarrier {
    int bytes;
    unsigned arrivals : 15, missing : 15, parity : 1;
};

void machine_mbarrier_init(struct machine_mbarrier *barrier, unsigned arrivals);
void machine_mbarrier_arrive(struct machine_mbarrier *barrier, unsigned bytes);
void machine_mbarrier_arrive_for_warp(struct machine_mbarrier *barrier);
void machine_mbarrier_wait(struct machine_mbarrier *barrier, unsigned parity);

void machine_tma_load(void *shared, const struct machine_map *map, struct machine_mbarrier *done,
                      const int corner[3]);

/* One wgmma instruction. */
enum machine_element {
    MACHINE_F16,
    MACHINE_BF16,
    MACHINE_S8,
    MACHINE_E4M3,
    MACHINE_E5M2,
};

struct machine_wgmma {
    void *sums; /* the accumulators: f32, or s32 for s8 operands */
    unsigned columns;
    unsigned long long descriptors[2];
    bool is_transposed[2];
    enum machine_element elements[2];
    bool adds;

    bool a_is_in_registers; /* A is in registers (wgmma RS) */
    unsigned a_rows[2][8];  /* rows g and g + 8 of that A */
};

void machine_wgmma_ss(struct machine_wgmma wgmma);

/* Each lane gives words t and t + 4 of A's row g, and then of row g + 8, where t = lane % 4. */
void machine_wgmma_rs(struct machine_wgmma wgmma, const unsigned words[4]);

void machine_wgmma_commit(void);
void machine_wgmma_wait(int latest);

#ifdef __cplusplus
}
#endif
