/* An executable's variants, and the size of the workspace that they share. */
#pragma once

#include "runtime/executable/executable.h"

/* A plan prepared for one bucket of sizes and one set of buffer alignments. Its workspace holds the
 * arena of intermediates, followed by each branch's library workspace. */
struct variant {
    struct references references;
    dotrt_plan *plan;
    struct prepared *prepared;
    char **constants; /* by buffer */
    size_t workspace_bytes;
    int *alignments; /* of each port; NULL if all have PORT_ALIGNMENT */

    /* Under the executable's lock. */
    struct variant *next;
    bool is_kept; /* it was prepared in advance, and is never evicted */
};

/* The workspace that an executable of a plan with named dimensions offers to each bucket. */
dotrt_error *workspace_budget(const dotrt_plan *plan, size_t *bytes);

/* Fixes the executable's workspace size, and prepares a program that has no named dimensions. */
dotrt_error *variants_begin(dotrt_executable *executable);
void variants_release(dotrt_executable *executable);

/* These two return a new reference, which the caller releases before releasing the executable. */
dotrt_error *variant_for_sizes(dotrt_executable *executable, const int64_t *sizes,
                               struct variant **variant);
dotrt_error *variant_for_buffers(dotrt_executable *executable, struct variant *aligned,
                                 const dotrt_binding *binding, struct variant **variant);

/* Copies each port's alignment from the plan's most recently used variant for buffers that are less
 * aligned. Returns false if the plan has no such variant. */
bool variant_latest_alignments(dotrt_executable *executable, const dotrt_plan *plan,
                               int *alignments);

/* Prepares a tuning candidate: another plan of the same program, for the bucket and alignments of
 * `like`. The executable does not cache the variant. Takes over the reference to `plan`. */
dotrt_error *variant_for_trial(dotrt_executable *executable, dotrt_plan *plan,
                               const struct variant *like, struct variant **variant);

/* Gives the plan that the executable runs at these sizes, and sets `bucket` as plan_for_bucket
 * does. */
dotrt_error *variant_plan(dotrt_executable *executable, const int64_t *sizes,
                          struct size_range *bucket, dotrt_plan **plan);

/* Queues a plan's kernels, to be compiled with those of the next variant that is prepared. */
dotrt_error *variant_queue_kernels(dotrt_executable *executable, dotrt_plan *plan);

/* Keeps the variant of a bucket for the executable's life, and prepares it if it is not cached.
 * `sizes` lie in the plan's bucket. */
dotrt_error *variant_keep(dotrt_executable *executable, dotrt_plan *plan, const int64_t *sizes,
                          size_t *workspace_bytes);

void variant_release(struct variant *variant);
