/* The solver that calls cuBLAS's trsm. */
#include "runtime/cuda/solvers/solver.h"

#include "base/numbers.h"

enum {
    THREADS = 256,

    /* The batched call suits small matrices; a few large ones are faster one by one. */
    SMALL_ORDER = 256,
    MANY_MATRICES = 8,
};

bool trsm_is_batched(const struct thunk *step) {
    int64_t batch = nest_size(&step->nest, ROLE_BATCH);
    return batch > MANY_MATRICES || (batch > 1 && nest_size(&step->nest, ROLE_K) <= SMALL_ORDER);
}

size_t trsm_pointer_bytes(const struct thunk *step) {
    int64_t bytes = 2 * nest_size(&step->nest, ROLE_BATCH) * (int64_t)sizeof(void *);
    return trsm_is_batched(step) ? (size_t)round_up(bytes, ARENA_ALIGNMENT) : 0;
}

static size_t workspace_bytes(const struct thunk *step) {
    return trsm_pointer_bytes(step) + TRSM_LIBRARY_WORKSPACE;
}

void write_trsm_pointers(struct kernel *kernel) {
    const struct nest *nest = &kernel->step->nest;

    kernel->header = "pointwise/pointers.cuh";
    kernel->launch.takes_workspace = true;
    kernel->launch.threads = THREADS;
    kernel->launch.blocks = sym_divide_up(nest_extent(nest, ROLE_BATCH), THREADS);

    text_printf(&kernel->body, "write_pointers(%s, p0, %s, p1, %s, (const %s **)workspace);\n",
                kernel_size(kernel, nest, ROLE_BATCH), kernel_stride(kernel, 0, 0),
                kernel_stride(kernel, 1, 0), type_name(nest->accesses.items[0].type));
}

const struct cuda_solver trsm_solver = {
    {"cublas", THUNK_SOLVE, .offer = offer_trsm, .workspace_bytes = workspace_bytes},
    .library = &trsm_hooks,
};
