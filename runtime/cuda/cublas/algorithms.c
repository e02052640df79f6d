/* Chooses an algorithm for each cuBLASLt call: a tuned one, or the heuristic's. With named
 * dimensions, one choice serves a bucket, since the heuristic is too slow to ask at each new size,
 * and its kernels are slower still to load. */
#include "runtime/cuda/cublas/matmul.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "runtime/cuda/cublas/releases.h"
#include "thunks/explain/explain.h"

enum {
    MATRICES = 4,
    ALGORITHMS_ASKED = 8, /* the heuristic returns no more than this */
};

/* The heuristic sees the sizes at the top of the bucket. So that its algorithm suits the others
 * too, it is told of no more alignment than every size has. */
static struct problem problem_of(const struct conditions *conditions, const struct thunk *step,
                                 size_t workspace_limit) {
    struct problem problem = {step, .workspace_limit = workspace_limit,
                              .allows_atomics = conditions->plan->options.allow_atomics};

    for (int i = 0; i < MATRICES; i++) {
        struct matrix matrix = matmul_matrix(step, i);
        int64_t limit = conditions->alignments[thunk_access(step, matrix.access)->buffer];
        if (!thunk_is_fixed(step))
            limit = common_alignment(limit, matrix.alignment * type_bytes(type_of(step, &matrix)));

        problem.alignments[i] = (uint32_t)matrix_start_alignment(&step->nest, &matrix, limit);
    }

    problem.extras_alignment = FULL_ALIGNMENT;
    for (enum extra extra = 0; extra < EXTRA_COUNT; extra++) {
        if (thunk_extra(step, extra))
            problem.extras_alignment = (uint32_t)min64(
                problem.extras_alignment, conditions->alignments[thunk_extra(step, extra)->buffer]);
    }
    return problem;
}

/* Returns a bit for each extra, with the activation above those bits. The extras' types are left
 * out, since they follow from the matrices' types. */
static int epilogue_code(const struct thunk *step) {
    int code = (int)step->contraction.epilogue.activation;
    for (enum extra extra = 0; extra < EXTRA_COUNT; extra++)
        code = 2 * code + (thunk_extra(step, extra) != NULL);
    return code;
}

/* Returns a key that is equal for equal problems, whatever their workspace limits. Stored tuning
 * results use this key, so its text must not change. */
static const char *key_of(struct arena *arena, const struct problem *problem) {
    const struct thunk *thunk = problem->thunk;
    struct text key = {.arena = arena};
    text_add(&key, "algorithm of");

    for (int i = 0; i < MATRICES; i++) {
        struct matrix matrix = matmul_matrix(thunk, i);
        text_printf(&key, " %s[%" PRId64 ",%" PRId64 "]%c+%" PRId64 "+%" PRId64 "@%" PRIu32,
                    type_name(type_of(thunk, &matrix)), matrix.rows, matrix.columns,
                    explain_transpose(thunk, &matrix), matrix.ld, matrix.batch_stride,
                    problem->alignments[i]);
    }

    text_printf(&key, " batch=%" PRId64 " sums=%s/%d beta=%d epilogue=%d@%" PRIu32,
                problem->thunk->gemm.batch, type_name(thunk->contraction.accumulator),
                thunk->contraction.shortcut, thunk_has_addend(thunk), epilogue_code(thunk),
                problem->extras_alignment);
    if (problem->allows_atomics)
        text_add(&key, " atomics");
    if (thunk->contraction.holds_integers)
        text_add(&key, " pedantic");
    if (thunk->contraction.epilogue.block_scales)
        text_add(&key, thunk->contraction.epilogue.block_scales == BLOCKS_SQUARE
                           ? " square block scales"
                           : " block scales");
    return key.bytes;
}

/* ---- Loading kernels in advance -------------------------------------------------------------- */

struct mock_call {
    const struct gpu *gpu;
    const struct thunk *step;
    const struct matmul *matmul;
};

/* The captured graph never runs. cuBLASLt may take another kernel when C and D are the same matrix,
 * so both calls are captured. */
static dotrt_error *enqueue_mock_calls(void *context, CUstream stream) {
    const struct mock_call *call = context;
    void *addresses[MAX_CONTRACTION_ACCESSES];

    matmul_mock_addresses(ARENA_ALIGNMENT, addresses);
    TRY(matmul_call(call->gpu, call->step, call->matmul, addresses, addresses[ACCESS_LHS], stream));
    if (!thunk_has_addend(call->step))
        return NULL;

    addresses[ACCESS_ADDEND] = addresses[ACCESS_RESULT];
    return matmul_call(call->gpu, call->step, call->matmul, addresses, addresses[ACCESS_LHS],
                       stream);
}

/* Capturing a call makes the library load its kernels, which a bucket's first recording would
 * otherwise wait for. */
static dotrt_error *load_kernels(struct gpu *gpu, const struct problem *problem,
                                 const struct matmul *matmul) {
    CUgraph graph;
    dotrt_error *error = capture_work(gpu, enqueue_mock_calls,
                                      &(struct mock_call){gpu, problem->thunk, matmul}, &graph);
    return graph ? error_first(error, DRIVER(gpu, cuGraphDestroy, graph)) : error;
}

/* ---- Tuning ---------------------------------------------------------------------------------- */

/* An algorithm is eight plain words, which are valid for one version of cuBLASLt. */
static struct choice choice_of(const cublasLtMatmulAlgo_t *algorithm) {
    struct choice choice;
    int length = 0;

    for (int i = 0; i < COUNT_OF(algorithm->data); i++)
        length += snprintf(choice.text + length, sizeof choice.text - (size_t)length, "%s%" PRIx64,
                           i > 0 ? " " : "", algorithm->data[i]);
    return choice;
}

static bool adopt_tuned(const struct gpu *gpu, const struct problem *problem, struct choice choice,
                        struct matmul *matmul) {
    cublasLtMatmulAlgo_t algorithm;
    char *next = choice.text;

    for (int i = 0; i < COUNT_OF(algorithm.data); i++)
        algorithm.data[i] = strtoull(next, &next, 16);
    return strcmp(choice_of(&algorithm).text, choice.text) == 0 &&
           matmul_adopt(gpu, problem, &algorithm, matmul);
}

static dotrt_error *offer_algorithms(const struct gpu *gpu, const struct problem *problem,
                                     struct matmul matmul, struct tuning *tuning,
                                     struct decision *decision) {
    cublasLtMatmulHeuristicResult_t results[ALGORITHMS_ASKED];
    int count = ALGORITHMS_ASKED;
    TRY(matmul_find_algorithms(gpu, problem, &matmul, results, &count));

    decision_offer(tuning, decision, "%s", choice_of(&matmul.algorithm).text);
    for (int i = 0; i < count; i++)
        decision_offer(tuning, decision, "%s", choice_of(&results[i].algo).text);
    return NULL;
}

/* ---- Choosing -------------------------------------------------------------------------------- */

/* cuBLAS 13.1 does not check every alignment that its 8-bit kernels need. */
static bool is_safely_aligned(const struct problem *problem) {
    uint32_t least = problem->extras_alignment;
    for (int i = 0; i < MATRICES; i++)
        least = (uint32_t)min64(least, problem->alignments[i]);

    return least >= FULL_ALIGNMENT ||
           type_bits(type_of(problem->thunk, &problem->thunk->gemm.a)) > 8;
}

static dotrt_error *ask_heuristic(const struct gpu *gpu, const struct problem *problem,
                                  struct matmul *matmul, bool *found) {
    cublasLtMatmulHeuristicResult_t results[MAX_PINNED_ALGORITHM];
    int place = problem->thunk->contraction.pinned_algorithm;
    int count = place > 0 ? MAX_PINNED_ALGORITHM : ALGORITHMS_ASKED;
    TRY(matmul_find_algorithms(gpu, problem, matmul, results, &count));

    if (place > count)
        return UNSUPPORTED("algorithm %d is pinned, but cuBLASLt offers %d for this product", place,
                           count);

    *found = count > 0;
    if (*found) {
        matmul->algorithm = results[max64(place - 1, 0)].algo;
        matmul->workspace_bytes = results[max64(place - 1, 0)].workspaceSize;
    }
    return NULL;
}

/* `tuned` may be NULL. `found` stays false if cuBLASLt cannot run the problem. */
static dotrt_error *choose(struct gpu *gpu, const struct problem *problem,
                           const struct choice *tuned, struct matmul *matmul, bool *found) {
    bool insists = thunk_is_pinned(problem->thunk) && !problem->thunk->contraction.is_as_written;

    if (!is_safely_aligned(problem))
        return insists
                   ? UNSUPPORTED("an algorithm is pinned, but 8-bit ones need aligned addresses")
                   : NULL;
    if (!cublaslt_can_run(gpu->matmul.version, &gpu->base.target, problem->thunk))
        return insists ? UNSUPPORTED("an algorithm is pinned, but this release of cuBLASLt cannot "
                                     "be used for this product")
                       : NULL;

    TRY(matmul_describe(gpu, problem, matmul));
    *found = tuned && adopt_tuned(gpu, problem, *tuned, matmul);
    return *found ? NULL : ask_heuristic(gpu, problem, matmul, found);
}

dotrt_error *matmul_resize(const struct gpu *gpu, const struct thunk *step, size_t workspace_limit,
                           struct matmul *matmul) {
    cublasLtMatmulAlgo_t algorithm = matmul->algorithm;
    struct problem problem = matmul->problem;
    problem.thunk = step;
    problem.workspace_limit = workspace_limit;

    TRY(matmul_describe(gpu, &problem, matmul));
    bool found = matmul_adopt(gpu, &problem, &algorithm, matmul);
    if (!found)
        TRY(ask_heuristic(gpu, &problem, matmul, &found));
    return found
               ? NULL
               : UNSUPPORTED(
                     "cuBLASLt has an algorithm for other sizes of the bucket, but none for these");
}

dotrt_error *matmul_prepare(const struct step_preparation *preparation, const struct thunk *step,
                            const struct matmul **matmul) {
    const struct conditions *conditions = preparation->conditions;
    struct gpu *gpu = gpu_of(preparation->kernel_cache->base.device);
    struct matmul_cache *cache = preparation->matmuls;
    size_t workspace_limit = preparation->workspace_limit;

    struct tuning *tuning = thunk_is_pinned(step) ? NULL : conditions->plan->tuning;
    struct problem problem = problem_of(conditions, step, workspace_limit);
    problem.splits_batch = cublaslt_needs_split_batch(gpu->matmul.version, &gpu->base.target, step);

    const char *key = key_of(cache->arena, &problem);
    const char *limited = arena_printf(cache->arena, "%s within %zu, pinned to %d, as written %d",
                                       key, workspace_limit, step->contraction.pinned_algorithm,
                                       step->contraction.is_as_written);

    if (table_find(&cache->keys, limited) < 0) {
        struct matmul *candidate = NEW(cache->arena, struct matmul);
        struct choice choice;
        bool found = false, is_tuned = tuning_recall(tuning, cache->arena, key, &choice);
        TRY(choose(gpu, &problem, is_tuned ? &choice : NULL, candidate, &found));

        candidate->problem = problem;
        candidate->problem.thunk = NULL;
        if (found && conditions->only_queues)
            TRY(load_kernels(gpu, &problem, candidate));

        table_set(cache->arena, &cache->keys, limited, cache->found.count);
        APPEND(cache->arena, &cache->found, found ? candidate : NULL);
    }

    *matmul = cache->found.items[table_find(&cache->keys, limited)];
    struct decision asked = {DECISION_ALGORITHM, key, step->source, .seconds = step->seconds};
    struct decision *decision = *matmul ? tuning_add_decision(tuning, asked) : NULL;

    if (decision && decision->candidates.count == 0)
        TRY(offer_algorithms(gpu, &problem, **matmul, tuning, decision));
    return NULL;
}
