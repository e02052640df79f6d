/* Prints what an attention's Q K^T has in place of a result in memory: the functions that
 * kernels/attention/members.cuh lists. */
#pragma once

#include "runtime/cuda/codegen/kernel.h"
#include "thunks/masks.h"

/* `masks` is the scorer's part of `struct masks`. */
void print_scorer(struct kernel *member, const struct mask *masks, bool is_rounded_later);
