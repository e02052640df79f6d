/* Custom calls as a caller would write them: a loop on the CPU, and a kernel on a GPU. */
#pragma once

#include "dotrt.h"

struct callers_kernels {
    dotrt_device *device;
    void *module, *function; /* on a GPU */
    int calls;
    const void *last_operand, *last_result;

    /* "affine" takes f32 x, and returns x times the number in its config, and also x + 1 if the
     * call has a second result. The config "fail" makes the call fail, and "wait" makes it
     * synchronize the stream. */
    dotrt_custom_target target;
};

void callers_kernels_begin(struct callers_kernels *kernels, dotrt_device *device);
void callers_kernels_end(const struct callers_kernels *kernels);
