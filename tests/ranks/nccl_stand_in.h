/* A fake NCCL that records its calls. It moves no data, except that an all-gather repeats what the
 * rank sends. */
#pragma once

#include <nccl.h>

struct ncclComm {
    char name[32];
    int rank, count;
    ncclResult_t earlier_failure;
};

/* Returns a line for each NCCL call since this function was last called. */
const char *stand_in_take_calls(void);

/* Addresses are then written as "from+N" and "to+N", in bytes. */
void stand_in_name_buffers(const void *from, const void *to);
