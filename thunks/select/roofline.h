/* The roofline: the least time that a thunk could take on a target. */
#pragma once

#include "thunks/target.h"

/* Counts the floating-point operations of dots and solves. Elementwise work counts as 0. */
double thunk_flops(const struct thunk *thunk);

struct roofline {
    double memory_seconds;     /* to move the thunk's bytes once, at the full bandwidth */
    double arithmetic_seconds; /* to do its flops at the peak rate for the operands' types */
};

struct roofline thunk_roofline(const struct target *target, const struct thunk *thunk);
