/* Prints a fused expression's nodes as CUDA statements. Node 3 becomes the variable `v3`. */
#pragma once

#include "runtime/cuda/codegen/kernel.h"

/* The consecutive points of a nest that a thread handles at once, as source text. */
struct points {
    const char *at[ROLE_K + 1]; /* the first point's position in each role; NULL for 0 */
    enum role along;            /* the points follow the innermost axis of this role */
    int count;
    const bool *staged; /* optional: marks each access i that is read from the tile `staged<i>` */

    /* Optional: for each access i, a bit for each role whose offsets are in a table. The table for
     * the position `x` is `x<i>`, and is indexed by `tx`. */
    const unsigned *tabulated;
};

/* The most points along a role that an access can move as one aligned vector, up to `limit`. */
int widest_vector(const struct kernel *kernel, int index, enum role along, int limit);

/* The vector length that suits all the accesses of an expression. */
int choose_vector(const struct kernel *kernel, enum role along);

bool moves_as_vector(const struct kernel *kernel, int access, struct points points);

/* Prints the call that loads an access at the points. */
void print_load(struct kernel *kernel, int access, struct points points);

/* Prints the offset of an access at the first of the points. */
void print_place(struct kernel *kernel, int access, struct points points);

/* A long single axis has vectors whatever its extent, since a few threads can take its tail.
 * Returns a copy of the step without a tail, for choosing and printing the vectors, or else the
 * step. */
const struct thunk *without_tail(struct arena *arena, const struct thunk *step, enum role along);

/* Prints the clamped position on a lookup axis, as an `offset`. */
void print_lookup(struct kernel *kernel, int axis, struct points points);

/* Prints statements that run the nodes marked in `runs` at the points, or all nodes if `runs` is
 * NULL. A marked reduction i accumulates into its variable or, if each point is in a different row,
 * into the point's element of the array `parts<i>`. */
void print_nodes(struct kernel *kernel, const bool *runs, struct points points);

/* Like print_nodes, but each load i already has its values in the variable `in<i>`, and each dot
 * its accumulators in the array `sums`. `more` is a further statement for each point, in which
 * `lane` is the point's index. */
void print_loaded_nodes(struct kernel *kernel, const bool *runs, struct points points,
                        const char *more);

/* Prints one node, which is not a reduction, at a single point and in the current scope. */
void print_single_node(struct kernel *kernel, int index, struct points point);

/* The node whose value a store writes. A store rounds, so it skips a conversion that only
 * rounds. */
int stored_value(const struct thunk *step, const struct node *store);

/* Prints the name that the kernels have for an operation, such as `op_add`. */
void print_function_name(struct text *text, enum op op);

/* Prints the function that combines two values of a reduction. */
void print_combiner(struct text *text, const struct node *reduce);

/* How often a loop over these nodes may be unrolled, up to `limit`, before compiling gets slow. */
int affordable_unrolling(const struct kernel *kernel, int vector, int limit);
