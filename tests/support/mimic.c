#include "tests/support/mimic.h"

#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "runtime/cpu/solver.h"
#include "runtime/cuda/solvers/solver.h"
#include "tests/support/emulator.h"
#include "thunks/select/collective_cost.h"

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    return cublaslt_solver.base.offer(solver, thunk, offer);
}

static size_t workspace_bytes(const struct thunk *step) {
    return loops_solver.base.workspace_bytes(step);
}

void mimic_matmul(const struct thunk *step, const struct share *share) {
    struct thunk batched = *step;
    for (int axis = 0; axis < step->nest.rank; axis++) {
        if (step->nest.roles[axis] == ROLE_LOOP)
            batched.nest.roles[axis] = ROLE_BATCH;
    }
    loops_solver.run(&batched, share);
}

static const struct cpu_solver gemm_solver = {
    {"cublaslt", THUNK_CONTRACTION, .best_alignment = FULL_ALIGNMENT, .offer = offer,
     .workspace_bytes = workspace_bytes},
    mimic_matmul,
};

static const struct cpu_solver collective_solver = {
    {"nccl", THUNK_COLLECTIVE, .offer = offer_collective}};

static const struct solver *const solvers[] = {
    &gemm_solver.base,         &openblas_trsm_solver.base, &tiled_copy_solver.base,
    &blocks_solver.base,       &loops_solver.base,         &ragged_loops_solver.base,
    &indexed_copy_solver.base, &collective_solver.base,    &cpu_scatter_solver.base,
    &cpu_scan_solver.base,     &cpu_sort_solver.base,      &cpu_control_solver.base,
};

static dotrt_error *open_without_products(dotrt_device **device) {
    static const struct solver *others[32];
    TRY(dotrt_device_open("cuda", NULL, device));

    struct target *target = &(*device)->target;
    int count = 0;
    for (int i = 0; i < target->solver_count && count < COUNT_OF(others); i++) {
        if (!kind_is_generated(target->solvers[i]->kind))
            others[count++] = target->solvers[i];
    }

    target->solvers = others;
    target->solver_count = count;
    target->splits_f32 = false;
    return NULL;
}

void fake_gpu_target(struct target *target) {
    const char *name = getenv("DOTRT_TARGET");
    if (!name || !cuda_named_target(name, target))
        cuda_target(target);
}

dotrt_error *open_test_device(const char *name, dotrt_device **device) {
    if (strcmp(name, "emulator") == 0)
        return open_emulator(device);
    if (strcmp(name, "cublas") == 0)
        return open_without_products(device);

    bool is_mimic = strcmp(name, "mimic") == 0;
    TRY(dotrt_device_open(is_mimic ? "cpu" : name, NULL, device));
    if (!is_mimic)
        return NULL;

    struct target *target = &(*device)->target;
    fake_gpu_target(target);
    target->name = "cpu";
    target->takes_mxfp8 = false;
    target->solvers = solvers;
    target->solver_count = COUNT_OF(solvers);
    return NULL;
}
