/* A target describes a machine as plain data, with the solvers that can run thunks on it. It needs
 * no device, so a plan for a GPU can be made and explained anywhere. */
#pragma once

#include "thunks/thunk.h"

struct target {
    const char *name; /* of the back end: "cpu" or "cuda" */
    char description[128];
    const char *table_name; /* "sm_80" if the target is just a row of the table of GPUs, or NULL */
    int architecture;       /* 90 for sm_90 */
    unsigned capabilities;  /* of a GPU; see runtime/cuda/cost/gpu_model.h */
    const struct gpu_costs *costs;
    int multiprocessors; /* SMs, or a CPU's threads */
    int max_branches;
    int cheap_branches;         /* with more, each run takes `branching_seconds` longer to start */
    bool has_conditional_nodes; /* the device decides whether a body runs, and not the host */
    bool tensor_cores;
    bool splits_f32;      /* a generated kernel multiplies f32 as bf16 parts */
    bool has_attention;   /* there are attention kernels */
    bool takes_mxfp8;     /* the GEMM library takes fp8 with a power of two for each 32 of k */
    bool lacks_compiler;  /* there is no NVRTC, so dots stay with the libraries */
    int64_t shared_bytes; /* the most shared memory that one block can have */
    int argument_words;   /* the most 8-byte words in a kernel's arguments */

    double bandwidth;       /* bytes a second */
    double launch_seconds;  /* the shortest time that any step takes */
    double rates[TYPE_END]; /* operations a second in a large product, by operand type */
    double tf32_rate;
    double mma_share; /* scales the generated kernels' use of those rates, which is 1 on an H100 */
    double branching_seconds;

    /* A generated GEMM kernel is taken only if it wins with this share added to its estimate. A
     * kernel that is the whole plan gets the second share too, but at most a launch's time. */
    double kernel_margin, lone_kernel_margin;

    double link_bandwidth; /* bytes a second that one rank can send */
    double link_seconds;   /* the shortest time that any collective takes */
    bool overlaps_links;   /* computation can overlap a collective */
    bool reduces_halves;   /* collectives can reduce f16 and bf16 */

    /* A plan that exceeds its memory limit is made again with these set, which trades speed for
     * memory. */
    int64_t strip_bytes; /* the most that a GEMM's temporary copies should take; 0 for no limit */
    bool avoids_copies;  /* avoid the copies whose only purpose is speed */

    const struct solver *const *solvers;
    int solver_count;
};

struct mnk {
    int m, n, k;
};

/* One instantiation of a solver's kernel. Users and tuning results refer to a config by its name or
 * its number, so neither may ever be reused for another config. Only the solver reads the other
 * fields, and it sets only the ones that it needs. */
struct tile_config {
    const char *name;
    int number; /* from 1, without gaps */
    struct mnk tile, warps;
    int threads, stages, cluster, occupancy, schedule;
};

/* The steps that a solver would take in place of a thunk. */
struct offer {
    dotrt_plan *plan;                 /* for the target and scratch buffers */
    struct arena *arena;              /* for the steps */
    const struct tile_config *config; /* the config to use; NULL lets the solver choose */
    LIST(struct thunk *) steps;
};

/* A solver is one way to run a kind of thunk: a library call or a generated kernel. The planner
 * asks each solver for an offer, and takes the offer with the lowest estimated time. */
struct solver {
    const char *name;
    enum thunk_kind kind;              /* a solver of products also takes grouped GEMMs */
    const struct tile_config *configs; /* of a generated kernel that has several */
    int config_count;
    int algorithm_limit; /* the most algorithms that its library lists for a GEMM, or 0 */
    int best_alignment;  /* the alignment of leading dimensions that is fastest, in bytes */
    bool fallback;       /* is skipped once an earlier solver in the table has made an offer */

    /* It reads quantised weights as they are stored. A fusion that it accepts is kept even if it is
     * slower, since a dequantised copy would undo the saving that the weights were quantised for.
     */
    bool keeps_weights_narrow;

    /* Returns false to decline. A contraction comes with its epilogue matched, as a `struct
     * epilogue`. */
    bool (*offer)(const struct solver *solver, const struct thunk *thunk, struct offer *offer);

    /* The workspace that a step requires, in addition to the plan's arena. Optional. */
    size_t (*workspace_bytes)(const struct thunk *step);
};

/* The highest N with which a user can name the solver as NAME:N. */
static inline int solver_choices(const struct solver *solver) {
    return solver->config_count + solver->algorithm_limit;
}

/* The config with this name or number, or NULL. */
const struct tile_config *solver_find_config(const struct solver *solver, const char *text);

/* Appends a step that the solver runs itself. The step is a copy of `thunk`, which the solver may
 * then edit. */
struct thunk *offer_own_step(struct offer *offer, const struct solver *solver,
                             const struct thunk *thunk, double seconds);

/* Appends a step that still needs a solver, such as a copy, with the reason for it. */
void offer_helper_step(struct offer *offer, struct thunk *step, const char *reason);

/* For steps that pass partial results to each other. Returns an access that writes a new
 * buffer, which is dense along the nest's outer axes and those of `role`, in the nest's order. */
struct access offer_partials(struct offer *offer, const struct thunk *step, enum role role,
                             dotrt_type type);

/* The offer of a library's trsm, which takes every solve whose sizes fit 32 bits. */
bool offer_trsm(const struct solver *solver, const struct thunk *thunk, struct offer *offer);

/* Offers one step that runs at the memory bandwidth. This is also the guess for a custom call. */
bool offer_move(const struct solver *solver, const struct thunk *thunk, struct offer *offer);

/* The offer for the start or the end of a region. */
bool offer_control(const struct solver *solver, const struct thunk *thunk, struct offer *offer);

/* The alignment of leading dimensions, in bytes, at which the target's GEMMs are fastest. */
int target_alignment(const struct target *target);

/* The time of a step that moves `bytes` at `efficiency` of the bandwidth. */
static inline double target_move_seconds(const struct target *target, double bytes,
                                         double efficiency) {
    return target->launch_seconds + bytes / (efficiency * target->bandwidth);
}
