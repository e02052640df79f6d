/* A target describes a machine as plain data, with the solvers that can run thunks on it. It needs
 * no device, so a plan for a GPU can be made and explained anywhere. */
#pragma once

#include "thunks/thunk.h"

struct target {
    const char *name; /* of the back end: "cpu" or "cuda" */
    char description[128];
    int architecture; /* 90 for sm_90 */
    int multiprocessors;
    int max_branches;
    int cheap_branches; /* with more, each run takes `branching_seconds` longer to start */
    bool tensor_cores;
    bool lacks_compiler;  /* so its dots stay with the libraries */
    int64_t shared_bytes; /* the most memory on chip that one block can have */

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
    bool shuns_copies;   /* that only serve speed */

    const struct solver *const *solvers;
    int solver_count;
};

/* The steps that a solver would take in place of a thunk. */
struct offer {
    dotrt_plan *plan;    /* for the target and scratch buffers */
    struct arena *arena; /* for the steps */
    int shape;           /* that the tuner asks for; 0 leaves it to the solver */
    LIST(struct thunk *) steps;
};

struct solver {
    const char *name;
    enum thunk_kind kind; /* one that takes products takes groups of them too */
    int shape_count;      /* of the kernels that it chooses from; 0 if it has no choice */
    int algorithm_limit;  /* the most that its library might list for a product; 0 if none */
    int best_alignment;   /* the bytes that its GEMMs want each column to be a multiple of */
    bool last_resort;     /* accepts every thunk of its kind, and is asked only if no other does */

    /* Returns false to decline. */
    bool (*offer)(const struct solver *solver, const struct thunk *thunk, struct offer *offer);

    /* What a step cannot do without, beside the arena. Optional. */
    size_t (*workspace_bytes)(const struct thunk *step);
};

/* The highest N of NAME:N. */
static inline int solver_choices(const struct solver *solver) {
    return solver->shape_count + solver->algorithm_limit;
}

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
