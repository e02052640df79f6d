/* Induction variable analysis: a loop's counters, its trip count, and the slices that advance by
 * one stride in each iteration. */
#pragma once

#include "ir/control/outliner.h"

/* A value that is `start + step * i` in iteration i. */
struct affine {
    symint start, step;
};

/* The loop as it stands, when its carries' copies are their values before the next iteration. */
struct induction {
    const struct outliner *outliner;
    int loop;     /* the instruction */
    symint count; /* of iterations */
};

/* Sets `count`, and returns true if that is known before the loop runs. */
bool count_iterations(struct induction *induction);

/* The rest needs a count of at least 1. */

/* Returns true if the carry is an integer that each iteration adds the same number to. */
bool find_counter(const struct induction *induction, int carry, struct affine *counter);

/* Returns true if a dynamic slice or update covers one contiguous range of its row-major array,
 * whose first element is then `place`. */
bool find_window(const struct induction *induction, int value, struct affine *place);
