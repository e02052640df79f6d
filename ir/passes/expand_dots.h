/* The larger expansions of the expand-dots pass. Each returns the value that replaces the dot. */
#pragma once

#include "ir/expand/expand.h"

int emit_scaled_dot(struct emitter *emitter, const struct request *dot, bool tensor_cores);

/* True if the dot has a split algorithm that emit_split_dot can keep accurate. */
bool can_split(const dotrt_shape *lhs, const struct attributes *dot);

/* For a split algorithm, on f32 operands and an f32 result. */
int emit_split_dot(struct emitter *emitter, const struct request *dot);
