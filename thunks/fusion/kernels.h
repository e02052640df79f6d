/* Helpers for the passes that fuse thunks into generated kernels. Those passes fuse greedily, and
 * each fused thunk remembers the thunks that it replaced. keep_faster_fusions later undoes the
 * fusions that do not pay, once it can compare whole kernels. */
#pragma once

#include "thunks/fusion/splice.h"
#include "thunks/passes.h"
#include "thunks/product.h"
#include "thunks/select/estimate.h"
#include "thunks/uses.h"

/* The thunk may be NULL. */
bool thunk_is_elementwise(const struct thunk *thunk);

/* Records the thunks that a fusion replaces, and estimates both the fused and the unfused form.
 * Returns false if no solver accepts the fused thunk. */
bool estimate_fusion(const struct planner *planner, struct thunk *fused,
                     struct thunk *const *originals, int count);

/* Returns the lower of a thunk's fused and unfused estimates. */
double best_seconds(const struct planner *planner, const struct thunk *thunk);

/* True if the thunk is a product with quantised operands, which a solver can read as they are. */
bool keeps_weights_narrow(const struct planner *planner, const struct thunk *fused);

/* Makes a group, a chain or an attention of these members. Its nest lists their buffers. */
struct thunk *gather_members(struct arena *arena, enum thunk_kind kind,
                             struct thunk *const *members, int count);

/* Returns a copy of an attention in which as many other members replace its own. */
struct thunk *attention_with_members(struct arena *arena, const struct thunk *attention,
                                     struct thunk *const *members);

/* True if no other thunk writes any buffer that this thunk writes, so that the thunk can move. */
bool writes_alone(const struct buffer_uses *uses, const struct thunk *thunk);

/* The latest position to which a thunk can move, which is that of its first reader. It is -1 unless
 * any other writers of its buffers write other parts, as in a concatenation. Until the pass
 * `in-place`, nothing can overwrite what the thunk reads. */
int latest_position(const struct buffer_uses *uses, const struct thunk *thunk);

/* True if the buffer is a temporary whose readers all lie between these positions, inclusive. */
bool is_read_only_within(const dotrt_plan *plan, const struct buffer_uses *uses, int buffer,
                         int first, int last);

/* Returns a finished copy of an expression thunk, and leaves the original as it is. */
struct thunk *finished_copy(struct arena *arena, const struct thunk *expression);
