/* Executables, their variants for other sizes and alignments, and bindings. */
#pragma once

#include <pthread.h>

#include "ir/dynamic/declare.h"
#include "runtime/backend.h"
#include "runtime/executable/constants.h"
#include "runtime/ranks/communicator.h"

/* A plan, prepared for one set of sizes and alignments. Its workspace is the arena, and then each
 * branch's part. */
struct variant {
    struct references references;
    dotrt_plan *plan;
    struct prepared *prepared;
    char **constants; /* by buffer */
    size_t workspace_bytes;
    bool is_warmup; /* which cannot run */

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
    size_t arena_bytes; /* the part of that which is meant for any variant's arena */

    struct variant *usual; /* at the bounds, and for aligned buffers */

    pthread_mutex_t lock; /* of the other variants */
    struct variant **variants;
    size_t variant_count, variant_limit;
    uint64_t uses;
};

/* ---- executable.c ---- */

/* An executable with the same options, of another plan for the same device. */
dotrt_error *executable_create_like(const dotrt_executable *like, dotrt_plan *plan,
                                    dotrt_executable **executable);

/* ---- plans.c ---- */

/* Adds the tuning results that were saved with the program. */
dotrt_error *import_saved_tuning(struct tuning *tuning, const dotrt_program *program);

/* ---- variants.c ---- */

/* The arena of an executable with named dimensions, from the most that any rehearsal needed. */
int64_t arena_with_headroom(int64_t rehearsed_bytes);

/* True if a plan for some sizes runs as it is, without regard to the libraries' workspace. */
bool plan_fits_arena(const dotrt_plan *plan, int64_t arena_bytes);

/* Prepares the usual variant, and sets the size of the workspace. */
dotrt_error *variants_begin(dotrt_executable *executable);

/* These two give a reference, which the caller releases before it does the executable. */
dotrt_error *variant_for_sizes(dotrt_executable *executable, const int64_t *sizes,
                               struct variant **variant);
dotrt_error *variant_for_buffers(dotrt_executable *executable, struct variant *aligned,
                                 const dotrt_binding *binding, struct variant **variant);

/* A variant that the executable does not keep, for another plan of the same program and the buffers
 * of `like`. Takes the plan's reference. */
dotrt_error *variant_for_trial(dotrt_executable *executable, dotrt_plan *plan,
                               const struct variant *like, struct variant **variant);

void variant_release(struct variant *variant);

/* ---- rehearsals.c ---- */

/* Calls `rehearse` with sizes that stand for all the others, up to the first error. */
dotrt_error *for_each_warmup_size(dotrt_program *program,
                                  dotrt_error *(*warm_up)(void *context, const int64_t *sizes),
                                  void *context);

/* ---- custom_calls.c ---- */

/* Copies the caller's targets, and refuses a plan that calls any other. */
dotrt_error *custom_targets_read(const dotrt_plan *plan, const dotrt_executable_options *options,
                                 struct custom_targets *targets);
void custom_targets_release(struct custom_targets *targets);

/* ---- binding.c ---- */

/* A binding of an executable that has been checked. Start with `{0}`, and release after any
 * outcome.
 */
struct bound {
    dotrt_executable *executable;
    struct variant *variant;
    struct addresses *addresses;
    const dotrt_commands *commands; /* that record it, if any */

    dotrt_weights *weights;   /* NULL if it packs nothing */
    uint64_t weights_changes; /* their count when it last packed */
};

/* Copies one of a caller's bindings, and checks that its arrays are there. */
dotrt_error *binding_read(const dotrt_binding *given, size_t index, dotrt_binding *binding);

/* Checks the buffers, and finds the variant for them. */
dotrt_error *bound_begin(struct bound *bound, const dotrt_binding *binding);

/* At least what the executable announces. */
size_t bound_workspace_bytes(const struct bound *bound);

/* Works out the addresses, with a workspace that is large enough, and packs the weights. Without
 * weights, it may be called again for buffers that are aligned alike. */
dotrt_error *bound_resolve(struct bound *bound, const dotrt_binding *binding, void *workspace);

/* Begins and resolves a binding that has to bring its workspace. */
dotrt_error *bound_to_own_workspace(struct bound *bound, const dotrt_binding *binding);

struct execution bound_execution(const struct bound *bound);
void bound_release(struct bound *bound);

/* The steps of a run, under the eyes of the device's diagnostics if it has any. */
dotrt_error *execution_enqueue(const struct execution *execution, void *stream);

/* ---- weights.c ---- */

/* Gives the packed buffers their addresses, and the binding a reference to the weights. */
dotrt_error *weights_place(dotrt_weights *weights, struct bound *bound);

/* For a binding that is used again: packs the forms that have become stale since. */
dotrt_error *weights_repack_stale(struct bound *bound);

/* Makes the forms stale that were packed from this memory, in all weights of the device. */
void weights_invalidate(dotrt_device *device, const void *memory, size_t bytes);

/* For an executable or commands being freed, whose address another may get. */
void weights_forget(dotrt_device *device, const void *packer);

/* ---- buffer_checks.c ---- */

/* These refuse buffers that could go wrong once the binding runs. */
dotrt_error *verify_buffer(dotrt_device *device, dotrt_buffer buffer, size_t bytes,
                           size_t alignment);
dotrt_error *verify_buffers(dotrt_device *device, const dotrt_program *program,
                            const dotrt_binding *binding, size_t workspace_bytes);
dotrt_error *verify_copies(dotrt_device *device, const dotrt_binding *binding);
