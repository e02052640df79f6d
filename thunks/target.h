/* A target describes a machine as plain data, with the solvers that can run thunks on it. It needs
 * no device, so a plan for a GPU can be made and explained anywhere. */
#pragma once

#include "thunks/thunk.h"

struct target {
    const char *name; /* of the back end: "cpu" or "cuda" */
    char description[128];
    int architecture;              /* 90 for sm_90 */
    const struct gpu_model *model; /* what that can do; see runtime/cuda/cost/gpu_model.h */
    int multiprocessors;           /* SMs, or a CPU's threads */
    int max_branches;
    int cheap_branches; /* with more, each run takes `branching_seconds` longer to start */
    bool tensor_cores;
    bool lacks_compiler;  /* so its dots stay with the libraries */
    int64_t shared_bytes; /* the most shared memory that one block can have */
    int argument_words;   /* the most 8-byte words in a kernel's arguments */

    double bandwidth;       /* bytes a second */
    double launch_seconds;  /* the least that a step takes */
    double rates[TYPE_END]; /* operations a second in a large product, by operand type */
    double tf32_rate;
    double branching_seconds;

    double link_bandwidth; /* bytes a second that one rank can send */
    double link_seconds;   /* the least that a collective takes */
    bool overlaps_links;   /* it computes while a collective is under way */
    bool reduces_halves;   /* its collectives take f16 and bf16 */

    /* How a plan that is short of memory gives up speed. */
    int64_t strip_bytes; /* the most that a product's copies should take; 0 for no limit */
    bool avoids_copies;  /* that only serve speed */

    const struct solver *const *solvers;
    int solver_count;
};

struct mnk {
    int m, n, k;
};

/* One instantiation of a solver's kernel. Users and tuning results name it, or give its number, so
 * neither may ever be used for another. Only the solver reads the rest, and sets what it needs. */
struct tile_config {
    int number; /* from 1, without gaps */
    const char *name;
    struct mnk tile, warps;
    int threads, stages, cluster, occupancy, schedule;
};

/* The steps that a solver would take in place of a thunk. */
struct offer {
    dotrt_plan *plan;                 /* for the target and scratch buffers */
    struct arena *arena;              /* for the steps */
    const struct tile_config *config; /* that is asked for; NULL leaves it to the solver */
    LIST(struct thunk *) steps;
};

struct solver {
    const char *name;
    enum thunk_kind kind;              /* one that takes products takes groups of them too */
    const struct tile_config *configs; /* of a generated kernel that has several */
    int config_count;
    int algorithm_limit; /* the most that its library might list for a product; 0 if none */
    int best_alignment;  /* the bytes that its GEMMs want each column to be a multiple of */
    bool fallback;       /* accepts every thunk of its kind, and is asked only if no other does */

    /* Returns false to decline. */
    bool (*offer)(const struct solver *solver, const struct thunk *thunk, struct offer *offer);

    /* What a step cannot do without, beside the arena. Optional. */
    size_t (*workspace_bytes)(const struct thunk *step);
};

/* The highest N of NAME:N. */
static inline int solver_choices(const struct solver *solver) {
    return solver->config_count + solver->algorithm_limit;
}

/* The config with this name or number, or NULL. */
const struct tile_config *solver_find_config(const struct solver *solver, const char *text);

/* Appends a step that the solver runs itself. It is a copy of `thunk`, which the solver may edit.
 */
struct thunk *offer_own_step(struct offer *offer, const struct solver *solver,
                             const struct thunk *thunk, double seconds);

/* Appends a step that still needs a solver, such as a copy, with the reason for it. */
void offer_helper_step(struct offer *offer, struct thunk *step, const char *reason);

/* The offer of a library's trsm, which takes every solve whose sizes fit 32 bits. */
bool offer_trsm(const struct solver *solver, const struct thunk *thunk, struct offer *offer);

/* The offer of one step at the speed of memory, which is also the guess for a custom call. */
bool offer_move(const struct solver *solver, const struct thunk *thunk, struct offer *offer);

/* The bytes that the target's GEMMs want each column to be a multiple of. */
int target_alignment(const struct target *target);

/* The time of a step that moves `bytes` at `efficiency` of the bandwidth. */
static inline double target_move_seconds(const struct target *target, double bytes,
                                         double efficiency) {
    return target->launch_seconds + bytes / (efficiency * target->bandwidth);
}
