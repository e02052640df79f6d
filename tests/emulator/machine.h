/* Runs a kernel that a C++ compiler has built for the host: block after block, with each thread as
 * a coroutine that runs until it has to wait. The kernel is built with ThreadSanitizer's hooks,
 * which the machine takes for its own checks of every access. It serves one thread of the host. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Memory that a kernel may touch. */
struct region {
    const char *start, *end;
    bool is_written;
    bool is_read_only; /* it may be read before the kernel in front has finished */
};

struct machine_launch {
    void (*kernel)(void **arguments);
    void **arguments;
    unsigned blocks, threads, shared_bytes;
    bool uses_pdl;

    const struct region *regions;
    int region_count;
};

/* NULL, or what the kernel did wrong. */
const char *machine_run(const struct machine_launch *launch);

/* ---- For kernels ---- */

struct machine_index {
    unsigned x;
};

/* NOLINTNEXTLINE(readability-identifier-naming): CUDA's names */
extern struct machine_index threadIdx, blockIdx, blockDim, gridDim;

unsigned char *machine_shared_memory(void);
void machine_barrier(void);
void machine_pdl_wait(void);

unsigned machine_shuffle(unsigned word, int distance);
void machine_load_blocks(unsigned words[4], const void *row, bool is_transposed);

/* Each lane gives its `depth` elements of rows g and g + 8 and of column g, and gets 4 sums. */
void machine_multiply(double sums[4], const double *top, const double *bottom, const double *column,
                      int depth);

void machine_start_copy(void *to, const void *global, int bytes, bool is_read);
void machine_close_copies(void);
void machine_await_copies(int latest);

void machine_join_warp(void);

/* ---- For Hopper's kernels ---- */

/* A tensor, and a box in it. The strides are the outer two, in bytes. */
struct machine_map {
    const char *start;
    long long extents[3], strides[2];
    int box[2], element_bytes;
};

struct machine_phases {
    int bytes;
    unsigned arrivals : 15, missing : 15, parity : 1;
};

void machine_start_phases(struct machine_phases *phases, unsigned arrivals);
void machine_arrive(struct machine_phases *phases, unsigned bytes);
void machine_await_phase(struct machine_phases *phases, unsigned parity);

void machine_tma_load(void *shared, const struct machine_map *map, struct machine_phases *done,
                      const int corner[3]);

struct machine_wide_product {
    void *sums; /* floats, or ints for bytes */
    unsigned columns;
    unsigned long long descriptors[2];
    bool lines_are_minor[2];
    bool is_s8, is_bf16, adds;

    bool holds_rows;          /* the left operand is not in shared memory, */
    unsigned held_rows[2][8]; /* but here: rows g and g + 8 */
};

void machine_wgmma_ss(struct machine_wide_product product);

/* Each lane gives words t and t + 4 of row g, and then of row g + 8. */
void machine_wgmma_rs(struct machine_wide_product product, const unsigned words[4]);

void machine_wgmma_commit(void);
void machine_wgmma_wait(int latest);

#ifdef __cplusplus
}
#endif
