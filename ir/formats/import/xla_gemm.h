/* Imports the cuBLAS custom calls of a compiled XLA module, as dots and their epilogues. */
#pragma once

#include "ir/formats/import/syntax.h"
#include "ir/program.h"

enum {
    MAX_GEMM_RESULTS = 4 /* the product, the activation's input, an amax, and the workspace */
};

struct xla_gemm {
    struct attributes dot;
    dotrt_scalar alpha;
    double beta;
    int64_t algorithm_index; /* an index into cuBLASLt's heuristic results, or -1 */

    dotrt_activation activation;
    bool is_fp8, is_silu, has_bias, has_auxiliary, has_amax;
};

bool is_xla_gemm(const char *target);

/* Reads a backend_config, which is JSON. */
dotrt_error *xla_gemm_read(struct arena *arena, const char *target, const char *config,
                           struct xla_gemm *gemm);

/* Reads the backend_config of __cublas$triangularSolve. */
dotrt_error *xla_solve_read(const char *config, struct attributes *solve);

/* Returns how many of a call's results come before the workspace. */
static inline int xla_gemm_outputs(const struct xla_gemm *gemm) {
    return 1 + gemm->has_auxiliary + gemm->has_amax;
}

struct xla_call {
    const struct xla_gemm *gemm;
    const char *name;
    const int *operands;
    int operand_count;
    const struct value_type *type;
    bool as_written; /* the dot keeps XLA's algorithm, and XLA's use of TF32 and fast fp8 */
};

/* Appends the call's instructions, and writes the value of each result to `results`. */
dotrt_error *xla_gemm_expand(dotrt_program *program, const struct xla_call *call,
                             int results[MAX_GEMM_RESULTS]);
