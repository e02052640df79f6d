/* The executables of recent direct calls. */
#pragma once

#include "ir/call.h"
#include "runtime/recording.h"

enum {
    CALL_SLOTS = 1024,
    MAX_CALL_PORTS = 5,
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
    int64_t algorithm;
};

struct ready_call {
    struct call_key key;
    struct bound bound;
    enum call_place places[MAX_CALL_PORTS]; /* by parameter */
    size_t parameter_count;
};

struct dotrt_blas {
    dotrt_device *device;
    dotrt_buffer callers_workspace;
    struct workspaces workspaces;

    struct ready_call *slots[CALL_SLOTS];
    int count;
};

/* These two take a verified call that goes by strides. */
dotrt_error *blas_enqueue(dotrt_blas *blas, const dotrt_call *call, void *stream);
dotrt_error *blas_prepare(const dotrt_blas *blas, const dotrt_call *call, size_t limit,
                          dotrt_executable **executable);

void blas_forget(dotrt_blas *blas);
