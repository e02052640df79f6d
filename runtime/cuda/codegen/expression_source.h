/* Prints an expression's nodes as CUDA statements. Node i is the variable `v` and i. */
#pragma once

#include "runtime/cuda/codegen/kernel.h"

/* A vector of points, as the kernel's source names it. */
struct points {
    const char *at[ROLE_K + 1]; /* the first point's position in each role; NULL for 0 */
    enum role along;            /* the points follow the innermost axis of this role */
    int count;
    const bool
        *staged; /* optional: accesses that are read from the tile `staged` and i, at tx, ty */
};

/* The most points along a role that an access can move as one aligned vector, up to `limit`. */
int widest_vector(const struct kernel *kernel, int index, enum role along, int limit);

/* The vector that suits a whole expression. */
int choose_vector(const struct kernel *kernel, enum role along);

bool moves_as_vector(const struct kernel *kernel, int access, struct points points);

/* Prints the call that loads an access at the points. */
void print_load(struct kernel *kernel, int access, struct points points);

/* Prints the offset of an access at the first of the points. */
void print_place(struct kernel *kernel, int access, struct points points);

/* Prints a block that runs the marked nodes at the points, or all of them if `runs` is NULL. A
 * marked reduction takes its operand into its variable; or, if each point has a row of its own,
 * into its element of the array `parts` and i. */
void print_nodes(struct kernel *kernel, const bool *runs, struct points points);

/* The same, where each load's values are already in the variable `in` and i. `more` is a statement
 * for each point, which is number `lane`. A dot's sums are in `sums`, by the dot's number. */
void print_loaded_nodes(struct kernel *kernel, const bool *runs, struct points points,
                        const char *more);

/* Prints one node, which is not a reduction, at a single point and in the current scope. */
void print_single_node(struct kernel *kernel, int index, struct points point);

/* The node that a store takes: it rounds, so it need not wait for a conversion that does. */
int stored_value(const struct thunk *step, const struct node *store);

/* Prints the function that combines two values of a reduction. */
void print_combiner(struct text *text, const struct node *reduce);

/* How often a loop over these nodes may be unrolled, up to `limit`, before compiling gets slow. */
int affordable_unrolling(const struct kernel *kernel, int vector, int limit);
