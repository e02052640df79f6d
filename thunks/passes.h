/* The stages that turn a program into a plan. thunks/pipeline.c runs them in order. */
#pragma once

#include "thunks/plan.h"

/* What one run of the pipeline is asked for. */
struct compile_request {
    dotrt_program *program;
    const struct target *target;
    const dotrt_plan_options *options;
    struct tuning *tuning; /* optional */
    bool is_dynamic;

    bool is_quiet;       /* it dumps nothing */
    const char *without; /* one more pass to skip; optional */
    int branches;        /* 0 lets the estimate choose */
};

dotrt_error *run_pipeline(const struct compile_request *request, dotrt_plan **plan);

struct estimate_memo {
    double seconds;
    const struct solver *solver; /* of the first step; unknown for a contraction */
};

struct estimates {
    struct table keys;
    LIST(struct estimate_memo) memos;
};

struct planner {
    dotrt_plan *plan;
    struct arena *scratch; /* emptied after each pass */
    const dotrt_plan_options *options;
    const dotrt_program *program; /* after its passes */
    const struct view *
        *outputs; /* where each of its instructions writes, if it does; from lowering */
    const struct compile_request *request;
    struct arena *trials;   /* holds what try_solvers last made */
    struct arena *sketches; /* for thunks that a pass only weighs; the pass empties it */
    struct estimates *estimates;
    const struct solver *forced; /* it, or one of its name, runs whatever it can; optional */
    const struct tile_config *forced_config; /* NULL for any */
    int forced_algorithm;                    /* for the dots that pin none; 0 for any */
    bool generates;                          /* products are to be made */
    bool peels;                              /* that pass is to come */
};

typedef dotrt_error *plan_pass(struct planner *planner);

/* Gives each value a view, and each instruction that computes a thunk, in the root sequence. Every
 * buffer is complete before it is read, and no parameter is overwritten. */
plan_pass lower_program;

/* Folds a constant factor into a contraction's alpha, and an added matrix into its beta, and a
 * narrowing convert into its store. */
plan_pass fold_coefficients;

/* Drops thunks whose results nothing reads any more. */
plan_pass remove_dead_thunks;

/* Merges expressions into the expressions that read them. */
plan_pass fuse_expressions;

/* Lets a contraction take in the whole expression that reads it, where a solver gains by that. */
plan_pass fuse_epilogues;

/* Makes one batch of equal independent contractions whose matrices are, or can be, evenly spaced.
 */
plan_pass batch_contractions;

/* Gives each temporary the order of axes, and the padding, that costs its users least. */
plan_pass assign_layouts;

/* Turns the temporaries that depend only on constant parameters into packed buffers. */
plan_pass pack_once;

/* Makes a product of each contraction that a generated kernel can run, with the expressions before
 * and after it. */
plan_pass make_products;

/* Makes one thunk of two products with a softmax between them. */
plan_pass fuse_attention;

/* Lets products work out the scores that they multiply, so that those need no memory. */
plan_pass recompute_scores;

/* Makes one expression of those that walk the same array. */
plan_pass merge_expressions;

/* Makes one thunk of short independent products, or of those that read the same large operand. */
plan_pass group_products;

/* Makes one thunk of consecutive products and reductions whose rows stay independent. */
plan_pass chain_products;

/* Undoes what those made, wherever its parts are faster. */
plan_pass settle_kernels;

/* Splits the unaligned end off a contraction, where the rest then runs faster. */
plan_pass peel_contractions;

/* Has a contraction whose copies are too large for the target made in strips, which share one small
 * scratch. */
plan_pass cut_strips;

/* Lets a thunk write over an operand that it is the last to read. */
plan_pass write_in_place;

/* Copies aliased results over their parameters, unless they were written in place. */
plan_pass settle_aliases;

/* Replaces each leaf with the steps of its cheapest solver, and lists the steps. */
plan_pass choose_solvers;

/* Spreads independent steps over branches. Without it, all stay on the first. */
plan_pass assign_branches;

/* Works out what each step waits for. */
plan_pass order_branches;

/* Gives temporaries their offsets, and marks the constants that are read. */
plan_pass assign_memory;

/* Sets the notice of a plan whose program is as XLA wrote it. */
void note_departures(dotrt_plan *plan);

/* Who touches each buffer, by position in the root sequence. */
struct buffer_uses {
    LIST(int) readers; /* rising; once for each access that reads */
    int first_writer, writer_count;
};

struct buffer_uses *find_buffer_uses(const struct planner *planner);

/* Closes the gaps that removed thunks left in the root sequence. */
void compact_root(dotrt_plan *plan);

/* What the solvers would make of a leaf; NULL if none takes it. It lives until the next estimate,
 * and the scratch buffers that its steps name do not exist. */
const struct thunk *try_solvers(const struct planner *planner, const struct thunk *leaf);

/* The estimate for that, or INFINITY; with its scratch, or alone. */
struct cost {
    double seconds;
    int64_t scratch_bytes;
    const struct solver *solver; /* NULL unless it is one step */
};

struct cost estimate_cost(const struct planner *planner, const struct thunk *leaf);
double estimate_leaf(const struct planner *planner, const struct thunk *leaf);

/* The same, for the better of the leaf whole and the leaf peeled. */
double estimate_peeled(const struct planner *planner, const struct thunk *leaf);

/* That again, but only once for all leaves that are alike. */
struct estimate_memo recall_estimate(const struct planner *planner, const struct thunk *leaf);

bool is_forced_solver(const struct planner *planner, const struct solver *solver);

/* False if the product's accumulator would be in danger of overflow or underflow with it. */
bool fits_accumulator(const struct thunk *product, struct coefficient coefficient);

/* Libraries take an addend of the result's type. If the product's was widened from that type, this
 * makes it read the narrow one. */
bool narrow_addend(const dotrt_plan *plan, const struct buffer_uses *uses, struct thunk *product,
                   dotrt_type type);
