/* Matches an expression with the fixed form of epilogue that cuBLASLt takes. */
#pragma once

#include "thunks/thunk.h"

enum {
    MAX_FACTORS = 4,
    MAX_TERMS = 2, /* a bias and a residual */
};

/* A node that the dot's value is multiplied or divided by, and that does not depend on the dot. */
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

/* The form is sum = dot * alpha * before + terms, and result = activation(sum) * after. */
struct epilogue_match {
    double alpha;
    struct factors before, after;
    struct term terms[MAX_TERMS];
    int term_count;

    struct epilogue epilogue; /* without its accesses */
    int result, auxiliary;    /* the stores' accesses; `auxiliary` is -1 unless the sum is stored */
};

/* The expression must be finished, and reads the dot through the access `dot`. Returns false unless
 * the whole expression fits the form. It does not fit if the form would omit one of its roundings,
 * or if it computes more precisely than the accumulator. */
bool match_epilogue(const struct thunk *expression, int dot, dotrt_type accumulator,
                    struct epilogue_match *match);

/* True if the node is the same at every point. */
bool node_is_uniform(const struct thunk *expression, int node);
