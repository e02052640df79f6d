/* What the solvers of products know of one, and the one model that turns their counts into time.
 * Its constants are fitted to an H100; docs/kernels.md says how. */
#pragma once

#include "runtime/cuda/cost/tensor_cores.h"
#include "thunks/product.h"

/* An operand with its prologue, or the result with its epilogue. */
struct side {
    int lead;          /* the access that decides the rest; -1 if it reads nothing */
    enum role along;   /* in which that is contiguous */
    int vector;        /* the most points that it moves at once */
    int usual_vector;  /* the same, at the alignment that the plan assumes */
    int count;         /* of values at each point: two for the right side of a pair */
    dotrt_type type;   /* of the first value */
    bool is_load;      /* its values are as they are in memory */
    bool is_read_only; /* it reads only what no step writes */
    bool moves_with_batch;

    double point_bytes;    /* read and written for each point */
    int loads, operations; /* for each point */
};

struct outline {
    const struct thunk *product;
    const struct target *target;
    struct dots dots;
    int64_t batch, m, n, k; /* the parts of k count as batch */
    int64_t groups;
    int64_t block_matrices; /* of the batch, that one block takes; at first 1 */
    struct side sides[3];   /* by ACCESS_LHS, ACCESS_RHS and ACCESS_RESULT */

    bool has_core;
    dotrt_type element; /* that the tensor cores would multiply */
};

/* Without `alignments`, it assumes those that plans do. */
struct outline outline_product(const dotrt_plan *plan, const struct thunk *product,
                               const int *alignments);

/* True if an operand can be copied as it is, to be multiplied as this type. */
static inline bool side_is_plain(const struct side *side, dotrt_type element) {
    return side->is_load && side->type == element;
}

/* The bytes, up to `limit`, that divide all but the unit stride of a side that has a lead. */
int64_t side_alignment(const struct outline *outline, const struct side *side, int64_t limit);

enum {
    RESERVED_SHARED_BYTES = 1 << 10 /* for each block, by the device */
};

/* The bytes of shared memory that kernels/gemm/smem_tile.cuh and kernels/gemm/epilogue.cuh take. */
int64_t panel_bytes(const struct side *side, dotrt_type element, int64_t lines, int64_t depth);
int64_t results_bytes(const struct outline *outline, int sum_bytes, int64_t rows, int64_t columns);

/* What a thread holds of this many elements of a panel, if they cannot be copied as they are. */
int64_t staging_registers(const struct outline *outline, int index, int64_t elements, int threads);

/* Counts for one launch, or for one member's part of it. */
struct effort {
    double blocks;
    int threads, registers; /* the latter for each thread */
    int64_t shared_bytes;
    int cluster;        /* the blocks that run together; optional */
    int residents;      /* the most blocks that a multiprocessor should have room for; optional */
    int staying_blocks; /* if only this many are launched, to do the work of all; optional */
    int tensor_maps;    /* of each member */

    double wasted_bytes;  /* that memory delivers beside what is needed */
    double cache_bytes;   /* between the multiprocessors and the cache */
    double instructions;  /* of all threads, beside those of the tensor cores */
    double math_seconds;  /* on the whole device */
    double block_seconds; /* that one block waits for memory, if nothing is in its way */
    double lone_seconds;  /* once, with nothing beside it */
    double margin;        /* a factor on all but the start; optional */
};

/* What it takes one load to come back from memory. */
#define MEMORY_LATENCY 0.6e-6

/* Counts the traffic and the instructions for this many points of a side, when a warp moves vectors
 * of this length out of runs of at most `run` positions in one matrix. */
void effort_add_side(struct effort *effort, const struct outline *outline, int index, double points,
                     int64_t vector, int64_t run);

/* Adds another member of a group. */
void effort_join(struct effort *effort, const struct effort *other);

/* How many blocks a multiprocessor holds; 0 if they are too large or too many to launch. */
int effort_residents(const struct effort *effort, const struct target *target);

/* The longer decides, and the other adds a little, since no overlap is perfect. */
double effort_overlap(double a, double b);

/* What one block's instructions take, if this many threads share them. */
double effort_thread_seconds(const struct effort *effort, int threads);

/* `bytes` are those that have to pass through memory. INFINITY if it cannot run. */
double effort_seconds(const struct effort *effort, const struct target *target, double bytes);
