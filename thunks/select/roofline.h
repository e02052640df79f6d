/* The least time that a thunk could take on a target. */
#pragma once

#include "thunks/target.h"

/* Counts the floating-point operations of dots and solves. Elementwise work counts as 0. */
double thunk_flops(const struct thunk *thunk);

struct floor {
    double memory_seconds;     /* to move its bytes once */
    double arithmetic_seconds; /* to multiply at the rate of its operands' types */
};

struct floor thunk_floor(const struct target *target, const struct thunk *thunk);
