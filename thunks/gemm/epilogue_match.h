/* Reads an expression as the epilogue of the product that it loads. */
#pragma once

#include "thunks/thunk.h"

enum {
    MAX_FACTORS = 4,
    MAX_TERMS = 2, /* a bias and a residual */
};

/* A node that multiplies or divides. It does not depend on the product. */
struct factor {
    int node;
    bool divides;
};

struct factors {
    struct factor items[MAX_FACTORS];
    int count;
};

struct term {
    int access;
    double weight;
};

/* sum = product * alpha * before + terms, and result = activation(sum) * after. */
struct epilogue_match {
    double alpha;
    struct factors before, after;
    struct term terms[MAX_TERMS];
    int term_count;

    struct epilogue epilogue; /* but for its accesses */
    int result, auxiliary;    /* the accesses that store; -1 if the sum is not stored */
};

/* The expression is finished, and `product` is one of its accesses. False unless all of it fits,
 * with no rounding left out that it asks for, and no arithmetic finer than the accumulator's. */
bool match_epilogue(const struct thunk *expression, int dot, dotrt_type accumulator,
                    struct epilogue_match *match);

/* True if the node is the same at every point. */
bool node_is_uniform(const struct thunk *expression, int node);
