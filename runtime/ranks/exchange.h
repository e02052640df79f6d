/* The arguments of one collective call of NCCL or MPI, on one rank. */
#pragma once

#include "ir/ops.h"

struct exchange {
    enum op op;
    enum reducer reducer; /* add, multiply, or for integers a maximum or a minimum */
    dotrt_type type;      /* never complex; unsigned if nothing is reduced */
    const void *from;
    void *to;

    /* Elements sent to or received from each member; for an all-reduce, all the elements. */
    int64_t count;
    int members;
    int source, target; /* of a collective-permute; -1 for none */
};
