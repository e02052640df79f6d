/* Follows the axes of a value back through transposes, broadcasts and dots, so that a pass can
 * compare values whatever the order of their dimensions. */
#pragma once

#include "ir/expand/expand.h"

enum {
    NO_LABEL = -1, /* of every dimension of size 1 */
};

/* A value, and for each of its dimensions a number that the caller chose. */
struct labelled {
    int value;
    int labels[MAX_RANK];
};

/* Labels each dimension with its own number. */
struct labelled label_dimensions(const dotrt_program *program, int value);

/* Returns the dimension that has the label, or -1. */
int find_label(const struct labelled *labelled, int label);

int count_labels(const struct labelled *labelled);

/* Steps back through transposes, broadcasts, converts among floats of 16 bits or more,
 * and reshapes that only add or remove dimensions of size 1. */
struct labelled skip_views(const dotrt_program *program, struct labelled labelled);

/* Labels an operand of a dot. All its contracting dimensions get the label `contracted`. */
struct labelled label_dot_operand(const dotrt_program *program, const struct labelled *dot,
                                  int side, int contracted);

/* Broadcasts the value to these dimensions, which the labels number. */
int emit_by_labels(struct emitter *emitter, struct labelled labelled, const struct sym_dims *dims);
