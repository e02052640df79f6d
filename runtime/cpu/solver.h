/* The interface of the CPU's solvers. A solver offers steps at planning, and later runs them. */
#pragma once

#include "runtime/backend.h"
#include "runtime/cpu/jit.h"

/* One thread's part of a step. Results never depend on how a step is split. */
struct share {
    const struct addresses *addresses;
    void *workspace; /* private to this thread */
    int part, parts;
    const void *prepared; /* what the solver's `prepare` gave */
};

/* A half-open range of indices. */
struct range {
    int64_t first, end;
};

static inline struct range range_from(int64_t first, int64_t length, int64_t end) {
    return (struct range){first, first + length < end ? first + length : end};
}

/* Returns a share's range of `count` equal pieces of work. */
static inline struct range share_of(const struct share *share, int64_t count) {
    int64_t each = count / share->parts, more = count % share->parts;
    int64_t first = share->part * each + (share->part < more ? share->part : more);
    return (struct range){first, first + each + (share->part < more)};
}

/* The step is evaluated at the run's sizes, so a runner sees no symbolic number. The other hooks
 * see the step of the whole bucket. */
typedef void step_runner(const struct thunk *step, const struct share *share);

struct cpu_solver {
    struct solver base;
    step_runner *run;

    /* Returns the number of pieces that a step can be split into. If this hook is NULL or returns
     * 0, the step uses threads of its own, and runs alone on the calling thread. */
    int64_t (*pieces)(const struct thunk *step);

    /* Optional. Generates the step's code or chooses its blocks, and returns what `run` gets as
     * `share->prepared`. */
    const void *(*prepare)(const struct thunk *step, struct jit *jit);

    bool calls_openblas;
};

extern const struct cpu_solver openblas_gemm_solver, openblas_ragged_solver, openblas_trsm_solver;
extern const struct cpu_solver xsmm_solver, xsmm_reducing_solver, panels_solver, microkernel_solver;
extern const struct cpu_solver loops_solver, ragged_loops_solver;
extern const struct cpu_solver tiled_copy_solver, blocks_solver, indexed_copy_solver;
extern const struct cpu_solver cpu_scatter_solver, cpu_scan_solver, cpu_sort_solver,
    cpu_control_solver;

/* Runs a ragged step as one contraction for each group, at each batch and loop index. */
void run_groups(const struct thunk *step, const struct share *share, step_runner *run);
