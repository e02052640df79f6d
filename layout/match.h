/* Two nests that touch the same buffer can be lined up by their strides, whatever transposes,
 * reshapes, slices and broadcasts lay between them. Fusion is built on this. */
#pragma once

#include "layout/nest.h"

/* For each point of one nest, the point of another that touches the same element. */
struct match {
    int64_t starts[MAX_AXES]; /* by axis of the other: its index at the first point */
    int partners[MAX_AXES];   /* by own axis: the axis of the other that it advances, or -1 */
    int64_t steps[MAX_AXES];  /* by own axis: how far it advances that one */
};

/* Lines up `nest` with `other`, whose access must reach each element from one point only, not
 * counting axes of stride 0. May split axes of `nest`, even when it returns false. */
bool nest_match(struct nest *nest, int access, const struct nest *other, int other_access,
                struct match *match);

/* An access of `other`, restated along the axes of `nest`. */
struct access match_access(const struct match *match, const struct nest *nest,
                           const struct nest *other, int other_access);

/* True if each point of `other` goes with exactly one of `nest`. */
bool match_is_one_to_one(const struct match *match, const struct nest *nest,
                         const struct nest *other);
