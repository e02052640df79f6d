/* Custom calls as a caller would write them: a loop on the CPU, and a kernel on a GPU. */
#pragma once

#include "dotrt.h"

struct callers_kernels {
    dotrt_device *device;
    void *module, *function; /* on a GPU */
    int calls;
    const void *last_operand, *last_result;

    /* "affine" takes f32 x, and gives the config times x, and then x + 1 if it has a second result.
     * With the config "fail" it fails, and with "wait" it waits for the stream. */
    dotrt_custom_target target;
};

void callers_kernels_begin(struct callers_kernels *kernels, dotrt_device *device);
void callers_kernels_end(const struct callers_kernels *kernels);
