/* Prints what an attention's Q K^T has in place of a result in memory: the functions that
 * kernels/attention/members.cuh lists. */
#pragma once

#include "runtime/cuda/codegen/kernel.h"

/* `keeps` is the scorer's part of `struct masks`. */
void print_scorer(struct kernel *member, const unsigned char *keeps, bool is_rounded_later);
