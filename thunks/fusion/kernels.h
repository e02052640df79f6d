/* What the passes share that make thunks for generated kernels. They fuse all that a kernel can
 * take, and each new thunk keeps what it was made of. `settle_kernels` then keeps the faster. */
#pragma once

#include "thunks/fusion/splice.h"
#include "thunks/passes.h"
#include "thunks/product.h"
#include "thunks/select/estimate.h"
#include "thunks/uses.h"

/* Notes what a new thunk is made of, and the estimates of both. False if no solver takes it. */
bool estimate_fusion(const struct planner *planner, struct thunk *fused,
                     struct thunk *const *originals, int count);

/* The estimate of a thunk, fused or not, whichever is lower. */
double best_seconds(const struct planner *planner, const struct thunk *thunk);

/* A thunk of this kind with these members, and a nest of the buffers that they touch. */
struct thunk *gather_members(struct arena *arena, enum thunk_kind kind,
                             struct thunk *const *members, int count);

/* True if the thunk alone writes each buffer that it writes, so that it can be moved. */
bool writes_alone(const struct buffer_uses *uses, const struct thunk *thunk);

/* True if the buffer is a temporary that is read only between these positions. */
bool is_read_only_within(const dotrt_plan *plan, const struct buffer_uses *uses, int buffer,
                         int first, int last);

/* A copy of an expression of the root, in its canonical form. */
struct thunk *finished_copy(struct arena *arena, const struct thunk *expression);
