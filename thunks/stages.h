/* The stages that turn a program into a plan. thunks/compile.c runs them in order. */
#pragma once

#include "thunks/plan.h"

struct planner {
    dotrt_plan *plan;
    struct arena *scratch;
    const dotrt_plan_options *options;
    const dotrt_program *program; /* after its passes */
    const struct view *
        *outputs; /* where each of its instructions writes, if it does; from lowering */
};

typedef dotrt_error *plan_stage(struct planner *planner);

/* Gives each value a view, and each instruction that computes a thunk, in the root sequence. Every
 * buffer is complete before it is read, and no parameter is overwritten. */
plan_stage lower_program;

/* Folds a constant factor into a contraction's alpha, and an added matrix into its beta, and a
 * narrowing convert into its store. */
plan_stage fold_epilogues;

/* Drops thunks whose results nothing reads any more. */
plan_stage remove_dead_thunks;

/* Merges expressions into the expressions that read them. */
plan_stage fuse_expressions;

/* Lets a thunk write over an operand that it is the last to read. */
plan_stage write_in_place;

/* Copies aliased results over their parameters, unless they were written in place. */
plan_stage settle_aliases;

/* Replaces each leaf with the steps of its cheapest solver, and lists the steps. */
plan_stage choose_solvers;

/* Spreads independent steps over branches. Without it, all stay on the first. */
plan_stage assign_branches;

/* Works out what each step waits for. */
plan_stage order_branches;

/* Gives temporaries their offsets, and marks the constants that are read. */
plan_stage assign_memory;

/* Who touches each buffer, by position in the root sequence. */
struct buffer_uses {
    LIST(int) readers; /* rising; once for each access that reads */
    int first_writer, writer_count;
};

struct buffer_uses *find_buffer_uses(const struct planner *planner);

/* Closes the gaps that removed thunks left in the root sequence. */
void compact_root(dotrt_plan *plan);
