/* An executable: a plan prepared for a device, with a variant for each recent set of sizes and
 * buffer alignments. */
#pragma once

#include <pthread.h>

#include "ir/dynamic/declare.h"
#include "runtime/backend.h"
#include "runtime/executable/constants.h"
#include "runtime/ranks/communicator.h"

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

struct dotrt_executable {
    struct references references;
    dotrt_plan *plan;
    dotrt_device *device;
    struct custom_targets targets;
    struct links links;
    struct kernel_cache *kernel_cache;
    struct constants constants;
    size_t workspace_bytes;
    size_t arena_bytes; /* the part of `workspace_bytes` that is meant for a variant's arena */

    struct variant *usual; /* for the bounds of the named dimensions, and aligned buffers */

    pthread_mutex_t lock; /* guards the cache of other variants, below */
    struct variant **variants;
    size_t variant_count, variant_limit;
    uint64_t uses;
};

/* ---- executable.c ---- */

/* Creates an executable of another plan, with the device and the options of `like`. */
dotrt_error *executable_create_like(const dotrt_executable *like, dotrt_plan *plan,
                                    dotrt_executable **executable);

/* ---- plans.c ---- */

/* Adds the tuning results that were saved with the program. */
dotrt_error *import_saved_tuning(struct tuning *tuning, const dotrt_program *program);

/* ---- variants.c ---- */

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

/* ---- rehearsals.c ---- */

/* Calls `warm_up` with the sizes of each shape bucket, and stops at the first error. */
dotrt_error *for_each_warmup_size(dotrt_program *program,
                                  dotrt_error *(*warm_up)(void *context, const int64_t *sizes),
                                  void *context);

/* ---- custom_calls.c ---- */

/* Copies the caller's targets, and refuses a plan that calls a target which is not among them. */
dotrt_error *custom_targets_read(const dotrt_plan *plan, const dotrt_executable_options *options,
                                 struct custom_targets *targets);
void custom_targets_release(struct custom_targets *targets);

/* ---- binding.c ---- */

/* A checked binding. Start with `{0}`, and release it whether or not the calls on it succeed. */
struct bound {
    dotrt_executable *executable;
    struct variant *variant;
    struct addresses *addresses;
    const dotrt_commands *commands; /* the command buffer that records the binding, or NULL */

    dotrt_weights *weights;   /* NULL if the plan packs nothing */
    uint64_t weights_changes; /* the value of `weights->changes` at the last packing */
};

/* Copies one of a caller's bindings, and checks that its arrays are not NULL. */
dotrt_error *binding_read(const dotrt_binding *given, size_t index, dotrt_binding *binding);

/* Checks the buffers, and finds the variant for them. */
dotrt_error *bound_begin(struct bound *bound, const dotrt_binding *binding);

/* This is never less than dotrt_executable_workspace_bytes. */
size_t bound_workspace_bytes(const struct bound *bound);

/* Computes the addresses, given a workspace that is large enough, and packs the weights. A binding
 * without weights may be resolved again for other buffers with the same alignments. */
dotrt_error *bound_resolve(struct bound *bound, const dotrt_binding *binding, void *workspace);

/* Calls bound_begin and bound_resolve for a binding that must supply its own workspace. */
dotrt_error *bound_to_own_workspace(struct bound *bound, const dotrt_binding *binding);

struct execution bound_execution(const struct bound *bound);
void bound_release(struct bound *bound);

/* Enqueues the steps of one run, through the device's diagnostics if any are on. */
dotrt_error *execution_enqueue(const struct execution *execution, void *stream);

/* ---- weights.c ---- */

/* Packs the weights that the plan needs, sets the addresses of the packed buffers, and gives
 * `bound` a reference to the weights. */
dotrt_error *weights_place(dotrt_weights *weights, struct bound *bound);

/* For a binding that is reused: packs the forms that have become stale since its last use. */
dotrt_error *weights_repack_stale(struct bound *bound);

/* Marks as stale every form on the device that was packed from this memory. */
void weights_invalidate(dotrt_device *device, const void *memory, size_t bytes);

/* Forgets an executable or a command buffer that is being freed, because a new one may be allocated
 * at the same address. */
void weights_forget(dotrt_device *device, const void *packer);

/* ---- buffer_checks.c ---- */

/* These refuse buffers that would be unsafe to run with. */
dotrt_error *verify_buffer(dotrt_device *device, dotrt_buffer buffer, size_t bytes,
                           size_t alignment);
dotrt_error *verify_buffers(dotrt_device *device, const dotrt_program *program,
                            const dotrt_binding *binding, size_t workspace_bytes);
dotrt_error *verify_copies(dotrt_device *device, const dotrt_binding *binding);
