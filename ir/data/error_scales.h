/* The scale of each element of an array: the magnitude that its rounding errors follow. */
#pragma once

#include "ir/shape.h"

/* For each element in row-major order, the power of two that bounds its scale. The caller frees the
 * list, which is NULL if there is no memory. The array must be floating or complex. */
int16_t *error_scales_estimate(const dotrt_shape *shape, const void *data);
