/* The executables of recent direct calls. */
#pragma once

#include "ir/builder/blas_call.h"
#include "runtime/executable/recording.h"

enum {
    CALL_SLOTS = 1024,
    MAX_CALL_PORTS = 5,
    PINNED_NAME_BYTES = 24,
};

/* Where a call has its addresses. */
enum call_place {
    CALL_A,
    CALL_B,
    CALL_C,
    CALL_ALPHA,
    CALL_BETA,
};

/* All that an executable and its variant depend on. It has no padding. */
struct call_key {
    int64_t routine, flags, m, n, k, batch;
    int64_t operands[3][4];
    int64_t alignments[MAX_CALL_PORTS];
    dotrt_scalar alpha, beta;
    int64_t algorithm, semiring, tunings;
    char pinned[PINNED_NAME_BYTES];
};

struct ready_call {
    struct call_key key;
    struct bound bound;
    enum call_place places[MAX_CALL_PORTS]; /* by parameter */
    size_t parameter_count;
};

struct dotrt_blas {
    dotrt_device *device;
    dotrt_blas_options options;
    struct workspaces workspaces;
    struct workspaces gathered; /* for copies of unevenly spaced operands */
    struct arena names;         /* of the algorithms that were last listed */

    struct ready_call *slots[CALL_SLOTS];
    int count;
    int tunings; /* so far; an executable from before one is not found again, but lives on */
};

/* The executions that stand for all of a call's: itself, or else its first and its last member. */
struct typical_calls {
    dotrt_call whole, items[2];
    int count;
};

dotrt_error *blas_read_typical(const dotrt_call *given, struct typical_calls *typical);

/* These take a verified call that goes by strides. A limit of 0 is none. */
dotrt_error *blas_plan(const dotrt_blas *blas, const dotrt_call *call, size_t limit,
                       dotrt_plan **plan);
dotrt_error *blas_prepare(const dotrt_blas *blas, const dotrt_call *call, size_t limit,
                          dotrt_executable **executable);

/* Prepares the call for its addresses, and forgets it. */
dotrt_error *blas_try(dotrt_blas *blas, const dotrt_call *call);

/* These keep the call's executable. They wait for the stream only to make room for that. */
typedef dotrt_error *blas_action(dotrt_blas *blas, const dotrt_call *call, void *stream);
blas_action blas_keep, blas_enqueue;

/* Acts on each execution of a verified call. */
dotrt_error *blas_act(blas_action *act, dotrt_blas *blas, const dotrt_call *call, void *stream);

/* Points a call that goes by strides at a copy of its C, which is aligned as C is. The caller frees
 * `memory` once the stream has finished. */
dotrt_error *blas_copy_c(dotrt_blas *blas, dotrt_call *call, void *stream, void **memory);

dotrt_error *blas_tune(dotrt_blas *blas, const dotrt_call *call,
                       const dotrt_tuning_options *options, void *stream);

/* False if all of its steps are glue. */
bool has_product(const dotrt_plan *plan);

void blas_forget(dotrt_blas *blas);
