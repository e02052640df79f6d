/* The calls of cuBLAS that XLA leaves in a compiled module, as dots and their epilogues. */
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
    int64_t algorithm_index; /* among those of cuBLASLt's heuristic; -1 if there is none */

    dotrt_activation activation;
    bool is_fp8, is_silu, has_bias, has_auxiliary, has_amax;
};

bool is_xla_gemm(const char *target);

/* Reads a backend_config, which is JSON. */
dotrt_error *xla_gemm_read(struct arena *arena, const char *target, const char *config,
                           struct xla_gemm *gemm);

/* The same for __cublas$triangularSolve. */
dotrt_error *xla_solve_read(const char *config, struct attributes *solve);

/* How many of a call's results come before its workspace. */
static inline int xla_gemm_outputs(const struct xla_gemm *gemm) {
    return 1 + gemm->has_auxiliary + gemm->has_amax;
}

struct xla_call {
    const struct xla_gemm *gemm;
    const char *name;
    const int *operands;
    int operand_count;
    const struct value_type *type;
    bool as_written; /* its dot keeps the algorithm, and the shortcuts that XLA takes */
};

/* Gives an instruction for each result. */
dotrt_error *xla_gemm_expand(dotrt_program *program, const struct xla_call *call,
                             int results[MAX_GEMM_RESULTS]);
