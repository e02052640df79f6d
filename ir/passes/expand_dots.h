/* The larger expansions of the expand-dots pass. Each returns the value that replaces the dot. */
#pragma once

#include "ir/expand.h"

int emit_scaled_dot(struct emitter *emitter, const struct request *dot, bool tensor_cores);

bool is_split_algorithm(enum algorithm algorithm);

/* For a split algorithm, on f32 operands and an f32 result. */
int emit_split_dot(struct emitter *emitter, const struct request *dot);
