/* An executable's variants, and the size of the workspace that they share. */
#pragma once

#include "runtime/executable/executable.h"

/* A plan prepared for one set of sizes and buffer alignments. Its workspace holds the arena of
 * intermediates, followed by each branch's library workspace. */
struct variant {
    struct references references;
    dotrt_plan *plan;
    struct prepared *prepared;
    char **constants; /* by buffer */
    size_t workspace_bytes;
    bool is_warmup; /* a warm-up variant cannot run */

    uint64_t last_use; /* under the executable's lock */
    int64_t *key;      /* the sizes, and then the alignment of each port */
};

/* The arena size of an executable with dynamic shapes, given the largest arena that warm-up
 * needed. */
int64_t arena_with_headroom(int64_t warmup_bytes);

/* True if a specialized plan can keep its branches and tuning results in an arena of this size. The
 * libraries' workspace is not considered. */
bool plan_fits_arena(const dotrt_plan *plan, int64_t arena_bytes);

/* Warms up, prepares the usual variant, and fixes the executable's workspace size. */
dotrt_error *variants_begin(dotrt_executable *executable);

/* These two return a new reference, which the caller releases before releasing the executable. */
dotrt_error *variant_for_sizes(dotrt_executable *executable, const int64_t *sizes,
                               struct variant **variant);
dotrt_error *variant_for_buffers(dotrt_executable *executable, struct variant *aligned,
                                 const dotrt_binding *binding, struct variant **variant);

/* Prepares a tuning candidate: another plan of the same program, for the sizes and alignments of
 * `like`. The executable does not cache the variant. Takes over the reference to `plan`. */
dotrt_error *variant_for_trial(dotrt_executable *executable, dotrt_plan *plan,
                               const struct variant *like, struct variant **variant);

void variant_release(struct variant *variant);
