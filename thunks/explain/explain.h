/* Plans, told to people and to programs. */
#pragma once

#include "base/text.h"
#include "thunks/plan.h"

/* The thunks as text, at any stage of planning. */
void explain_thunks(struct text *text, const dotrt_plan *plan);

dotrt_error *explain_as_json(const dotrt_plan *plan, char **text);

/* "gemm", "contraction", "copy", "elementwise" and so on. */
const char *explain_kind(const struct thunk *thunk);

/* "batch", "m", "row" and so on. */
const char *explain_role(enum role role);

/* "bias", "auxiliary" and so on; and "relu", "gelu", or NULL for none. */
const char *explain_extra(enum extra extra);
const char *explain_activation(const struct thunk *thunk);

/* BLAS's letter for what is done to a matrix: N, T or C. */
char explain_transpose(const struct thunk *thunk, const struct matrix *matrix);

/* "parameter", "result", "constant", "weights", "arena" or "iota". */
const char *explain_place(const dotrt_plan *plan, const struct access *access);

/* Sets the notice of a plan whose program is as XLA wrote it. */
void note_departures(dotrt_plan *plan);

struct totals {
    int64_t launches; /* kernels and library calls */
    int64_t packed_bytes;
    double flops, sent_bytes, seconds;
};

struct totals explain_totals(const dotrt_plan *plan);
