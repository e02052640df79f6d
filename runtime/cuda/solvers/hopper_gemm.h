/* What the solvers of the Hopper GEMM share, whichever main loop they give it: its schedules, its
 * shared memory, its estimate and its source. The kernel is in kernels/gemm/hopper.cuh. */
#pragma once

#include "runtime/cuda/solvers/family.h"
#include "runtime/cuda/solvers/hopper_tma.h"

/* kernels/gemm/hopper_schedules.cuh describes these. All but the first are persistent. */
enum hopper_schedule {
    ONE_TILE,
    EPILOGUE_WARPS,
    COOPERATIVE,
    PINGPONG,
    STREAM_K,
};

enum {
    BOX_COLUMNS = 64, /* of an N-major 16-bit B */
    OTHER_REGISTERS = 32,

    /* A block of three warpgroups can move registers among them, from this many each. */
    THREE_WARPGROUPS = 3 * WARPGROUP_THREADS,
    EQUAL_REGISTERS = 168,
};

/* One main loop, for one problem and config. */
struct mainloop {
    const char *name; /* of its template, before "_mainloop" */
    struct mnk tile;  /* n is that of one matrix of B */
    int b_matrices;
    int a_bits, b_bits; /* of an element in a stage */

    int registers;          /* that a consumer thread needs */
    int consumer_registers; /* that it takes by setmaxnreg; 0 if it needs no more than the others */

    /* The time for which one stage keeps an SM busy, and that stage's latency in a block that has
     * an SM to itself, or 0 if it is hidden. */
    double stage_seconds, stage_latency;

    bool has_rows_as_columns; /* of its wgmmas, so that every warpgroup has all rows */
    bool needs_whole_a;       /* stale rows in a stage would slow it down */
    bool has_packed_b;        /* B is a copy, whose rows start on cache lines */
};

/* Returns false if no main loop can run the problem, because of its sizes or its groups. */
bool hopper_takes(const struct gemm_problem *problem);

/* Makes A loadable as the problem's element type: by TMA, by a gather, or else from a packed copy.
 */
bool hopper_adapt_a(struct offer *offer, struct thunk *product, const struct gemm_problem *problem,
                    bool is_member);

/* True for persistent blocks of few rows on a product that is not ragged, which has too few tiles
 * for them. */
bool hopper_lacks_tiles(const struct gemm_problem *problem, const struct tile_config *config);

bool hopper_lay_out(const struct gemm_problem *problem, const struct tile_config *config,
                    const struct mainloop *loop, struct geometry *geometry);

struct counters hopper_count(const struct gemm_problem *problem, const struct geometry *geometry,
                             const struct mainloop *loop);

/* `constants` are further members of the kernel's struct `config`. */
void hopper_print(struct kernel *member, const struct gemm_problem *problem,
                  const struct geometry *geometry, const struct mainloop *loop,
                  const char *constants);

kernel_writer hopper_write_kernel;

size_t hopper_workspace_bytes(const struct thunk *step);

/* True if the solver `dequant` can run the product, so that no other need copy its weights. */
bool dequant_takes(const struct gemm_problem *problem);
