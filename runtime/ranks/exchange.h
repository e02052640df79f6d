/* One collective, as one rank asks it of NCCL or MPI. */
#pragma once

#include "ir/ops.h"

struct exchange {
    enum op op;
    enum reducer reducer; /* add, multiply, or for integers a maximum or a minimum */
    dotrt_type type;      /* never complex; unsigned if nothing is reduced */
    const void *from;
    void *to;

    int64_t count; /* of the elements that are for, or from, each member; or all that are reduced */
    int members;
    int source, target; /* of a permutation; -1 for none */
};
