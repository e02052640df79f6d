/* Prints a contraction as the `problem` that kernels/gemm/contract.cuh takes. */
#pragma once

#include "runtime/cuda/codegen/kernel.h"

enum {
    CONTRACTION_THREADS = 256
};

/* A kernel that calls `function` with the contraction. `nest` is the step's, or has other roles. */
void print_contraction(struct kernel *kernel, const struct nest *nest, const char *function,
                       double blocks);

/* A kernel that computes the step in tiles of this type and size, ragged or not. */
void print_tiled_contraction(struct kernel *kernel, const struct nest *nest, const char *tile,
                             int rows, int columns);
