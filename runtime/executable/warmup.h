/* The shape buckets that an executable with dynamic shapes warms up. */
#pragma once

#include "ir/dynamic/declare.h"

typedef dotrt_error *warmup_function(void *context, const int64_t *sizes);

/* Calls `warm_up` with the sizes of each shape bucket, and stops at the first error. */
dotrt_error *for_each_warmup_size(dotrt_program *program, warmup_function *warm_up, void *context);
