/* The choice of an algorithm for each cuBLASLt call.
 *
 * With named dimensions, the heuristic is too slow to ask at each new size, and names kernels that
 * are slower still to load. So it is asked at the rehearsed sizes, whose kernels are
 * loaded then, and any other size borrows the algorithm of the next larger one. */
#include "runtime/cuda/matmul.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"

enum {
    FULL_ALIGNMENT = 16,
    MATRICES = 4,
};

/* What an algorithm is tied to, and the sizes that it was chosen for. */
struct outline {
    struct {
        int32_t types[MATRICES], operations[MATRICES];
        int32_t accumulator, shortcut, has_addend;
    } kind;
    int64_t alignments[MATRICES]; /* of every column's start and length */
    int64_t sizes[4];
};

struct rehearsed {
    struct outline outline;
    cublasLtMatmulAlgo_t algorithm;
};

/* A sized plan claims no more alignment than the algorithms that it may borrow did. */
static struct problem problem_of(const struct conditions *conditions, const struct thunk *step,
                                 size_t workspace_limit) {
    struct problem problem = {step, .workspace_limit = workspace_limit};
    gemm_describe(&step->nest, &problem.gemm);

    for (int i = 0; i < MATRICES; i++) {
        struct matrix matrix = matmul_matrix(step, &problem.gemm, i);
        int64_t limit = conditions->alignments[thunk_access(step, matrix.access)->buffer];
        if (conditions->plan->is_sized)
            limit = min64(limit, FULL_ALIGNMENT);

        problem.alignments[i] = (uint32_t)matrix_start_alignment(&step->nest, &matrix, limit);
    }
    return problem;
}

/* Text that is equal for equal problems. */
static const char *key_of(struct arena *arena, const struct problem *problem) {
    const struct thunk *thunk = problem->thunk;
    struct text key = {.arena = arena};

    for (int i = 0; i < MATRICES; i++) {
        struct matrix matrix = matmul_matrix(thunk, &problem->gemm, i);
        text_printf(&key, "%d %d %" PRId64 " %" PRId64 " %" PRId64 " %" PRId64 " %" PRIu32 ";",
                    type_of(thunk, &matrix), matmul_operation(thunk, &matrix), matrix.rows,
                    matrix.columns, matrix.ld, matrix.batch_stride, problem->alignments[i]);
    }

    text_printf(&key, "%" PRId64 " %d %d %d %" PRIu64, problem->gemm.batch,
                thunk->contraction.accumulator, thunk->contraction.shortcut,
                thunk_has_addend(thunk), problem->workspace_limit);
    return key.bytes;
}

static struct outline outline_of(const struct problem *problem) {
    const struct thunk *thunk = problem->thunk;
    const struct gemm *gemm = &problem->gemm;
    struct outline outline = {
        .kind = {.accumulator = (int32_t)thunk->contraction.accumulator,
                 .shortcut = (int32_t)thunk->contraction.shortcut,
                 .has_addend = thunk_has_addend(thunk)},
        .sizes = {gemm->m, gemm->n, gemm->k, gemm->batch},
    };

    for (int i = 0; i < MATRICES; i++) {
        struct matrix matrix = matmul_matrix(thunk, gemm, i);
        int64_t bytes = type_bytes(type_of(thunk, &matrix));

        outline.kind.types[i] = (int32_t)type_of(thunk, &matrix);
        outline.kind.operations[i] = matmul_operation(thunk, &matrix);
        outline.alignments[i] =
            common_alignment(problem->alignments[i], (matrix.ld | matrix.rows) * bytes);
    }
    return outline;
}

/* ---- Borrowing ------------------------------------------------------------------------------- */

static bool can_lend(const struct outline *lender, const struct outline *borrower) {
    bool can = memcmp(&lender->kind, &borrower->kind, sizeof lender->kind) == 0;

    for (int i = 0; i < MATRICES; i++)
        can &= lender->alignments[i] <= borrower->alignments[i];
    for (int i = 0; i < COUNT_OF(lender->sizes); i++)
        can &= lender->sizes[i] >= borrower->sizes[i];
    return can;
}

/* Lower is nearer. Each halving of an alignment counts as a problem of twice the size. */
static double distance(const struct outline *lender) {
    double product = 1;

    for (int i = 0; i < MATRICES; i++)
        product /= (double)lender->alignments[i];
    for (int i = 0; i < COUNT_OF(lender->sizes); i++)
        product *= (double)lender->sizes[i];
    return product;
}

static bool borrow(const struct gpu_store *store, const struct problem *problem,
                   struct matmul *matmul) {
    const struct gpu *gpu = gpu_of(store->base.device);
    const struct rehearsed *nearest = NULL;
    struct outline outline = outline_of(problem);

    for (int i = 0; i < store->rehearsed.count; i++) {
        const struct rehearsed *next = store->rehearsed.items[i];
        if (can_lend(&next->outline, &outline) &&
            (!nearest || distance(&next->outline) < distance(&nearest->outline)))
            nearest = next;
    }

    cublasLtMatmulHeuristicResult_t result;
    if (!nearest ||
        gpu->matmul.cublasLtMatmulAlgoCheck(gpu->handle, &matmul->operation, &matmul->a, &matmul->b,
                                            &matmul->d, &matmul->d, &nearest->algorithm,
                                            &result) != CUBLAS_STATUS_SUCCESS ||
        result.workspaceSize > problem->workspace_limit)
        return false;

    matmul->algorithm = nearest->algorithm;
    matmul->workspace_bytes = result.workspaceSize;
    return true;
}

/* ---- Rehearsing ------------------------------------------------------------------------------ */

struct mock_call {
    const struct gpu *gpu;
    const struct thunk *step;
    const struct matmul *matmul;
};

/* The graph never runs, so the addresses only have to be aligned, and apart. */
static dotrt_error *enqueue_mock_call(void *context, CUstream stream) {
    const struct mock_call *call = context;
    void *addresses[MATRICES + 1];

    for (int i = 0; i <= MATRICES; i++)
        addresses[i] = (void *)((uintptr_t)(i + 1) << 40); /* NOLINT(performance-no-int-to-ptr) */
    if (!thunk_has_addend(call->step))
        addresses[2] = addresses[3];

    return matmul_call(call->gpu, call->step, call->matmul, addresses, addresses[MATRICES], stream);
}

/* Capturing a call makes the library load its kernels. */
static dotrt_error *rehearse(struct gpu_store *store, const struct problem *problem,
                             const struct matmul *matmul) {
    struct gpu *gpu = gpu_of(store->base.device);
    struct rehearsed rehearsed = {outline_of(problem), matmul->algorithm};
    APPEND(&store->rehearsal_arena, &store->rehearsed,
           arena_copy(&store->rehearsal_arena, &rehearsed, 1, sizeof rehearsed));

    CUgraph graph;
    dotrt_error *error = capture_work(gpu, enqueue_mock_call,
                                      &(struct mock_call){gpu, problem->thunk, matmul}, &graph);
    return graph ? error_first(error, DRIVER(gpu, cuGraphDestroy, graph)) : error;
}

/* ---- Choosing -------------------------------------------------------------------------------- */

/* cuBLAS 13.1 does not check every alignment that its 8-bit kernels need. */
static bool is_safely_aligned(const struct problem *problem) {
    for (int i = 0; i < MATRICES; i++) {
        if (type_bits(type_of(problem->thunk, &problem->gemm.a)) == 8 &&
            problem->alignments[i] < FULL_ALIGNMENT)
            return false;
    }
    return true;
}

static dotrt_error *choose(struct gpu_store *store, const struct problem *problem,
                           bool is_rehearsal, struct matmul *matmul, bool *found) {
    const struct gpu *gpu = gpu_of(store->base.device);
    if (!is_safely_aligned(problem))
        return NULL;

    TRY(matmul_describe(gpu, problem, matmul));
    *found = !is_rehearsal && borrow(store, problem, matmul);
    if (!*found)
        TRY(matmul_find_algorithm(gpu, problem, matmul, found));
    return *found && is_rehearsal ? rehearse(store, problem, matmul) : NULL;
}

dotrt_error *matmul_prepare(struct gpu_store *store, struct matmul_cache *cache,
                            const struct conditions *conditions, const struct thunk *step,
                            size_t workspace_limit, const struct matmul **matmul) {
    if (conditions->is_rehearsal)
        cache = &store->rehearsals;

    struct problem problem = problem_of(conditions, step, workspace_limit);
    const char *key = key_of(cache->arena, &problem);

    if (table_find(&cache->keys, key) < 0) {
        struct matmul *candidate = NEW(cache->arena, struct matmul);
        bool found = false;
        TRY(choose(store, &problem, conditions->is_rehearsal, candidate, &found));

        table_set(cache->arena, &cache->keys, key, cache->found.count);
        APPEND(cache->arena, &cache->found, found ? candidate : NULL);
    }

    *matmul = cache->found.items[table_find(&cache->keys, key)];
    return NULL;
}
