/* How a declared shape follows a program's named dimensions. */
#pragma once

#include "base/text.h"
#include "ir/shape.h"

enum {
    MAX_DIMENSIONS = 64, /* named ones in a program */
    MAX_ATOMS = 16,      /* in a formula */
};

struct atom {
    char sign;        /* '+', '-' or '*', which joins it to what comes before */
    const char *name; /* NULL for a number */
    int64_t value;    /* the number, or the name's bound */
};

/* A sum of products, such as "batch*tokens+1". Only a number is subtracted, so no formula falls
 * when a size grows. */
struct formula {
    const struct atom *atoms;
    int count; /* 0 for a dimension that is a plain number */
};

/* It goes with a shape whose dimensions are those at the bounds. */
struct dynamic_dims {
    struct formula formulas[MAX_RANK];
    unsigned inferred;  /* a bit for each dimension that follows the operands: "<=8", or "?" */
    unsigned unbounded; /* those of them that are "?", whose number means nothing */
    bool undeclared;    /* the instruction has no shape of its own at all */
    bool keeps_strides; /* at every size; otherwise the shape stays dense in its layout */
};

/* Stands in a shape for "?". It is more than 1, so that the layout keeps its place. */
enum {
    UNKNOWN_SIZE = 2
};

/* -1 if the name is not among them. */
int sizes_find(const dotrt_size *sizes, int count, const char *name);

/* A name that is not among the sizes is at its bound. */
dotrt_error *formula_evaluate(struct formula formula, const dotrt_size *sizes, int count,
                              int64_t *value);

const struct dynamic_dims *dynamic_dims_copy(struct arena *arena,
                                             const struct dynamic_dims *dynamic);

/* Gives a dense shape other dimensions in the same layout, or a strided one the same strides. */
dotrt_error *shape_resize(dotrt_shape *shape, const int64_t *dims, bool keeps_strides);

/* Prints a dense shape as HLO spells it, with its formulas. `sizing` may be NULL. */
void dynamic_shape_write(struct text *text, const dotrt_shape *shape,
                         const struct dynamic_dims *dynamic);
