/* The default GPU target, with the list of the GPU's solvers. */
#include "runtime/cuda/solvers/family.h"

#include "base/numbers.h"
#include "runtime/cuda/cost/architectures.h"
#include "thunks/select/collective_cost.h"

static const struct cuda_solver custom_solver = {{"custom", THUNK_CUSTOM, .offer = offer_move},
                                                 .library = &custom_call_hooks};
static const struct cuda_solver control_solver = {
    {"control", THUNK_CONTROL, .offer = offer_control}, .library = &control_hooks};
static const struct cuda_solver nccl_solver = {
    {"nccl", THUNK_COLLECTIVE, .offer = offer_collective}, .library = &nccl_hooks};

static const struct solver *const solvers[] = {
    &cublaslt_solver.base,     &mxfp8_solver.base,           &trsm_solver.base,
    &tiled_solver.base,        &columns_solver.base,         &rows_solver.base,
    &map_solver.base,          &shallow_solver.base,         &plain_solver.base,
    &ragged_solver.base,       &custom_solver.base,          &skinny_solver.cuda.base,
    &small_solver.cuda.base,   &strided_solver.cuda.base,    &hopper_solver.cuda.base,
    &chain_solver.base,        &attention_solver.base,       &indexed_solver.base,
    &nccl_solver.base,         &scatter_solver.base,         &scan_solver.base,
    &sort_solver.base,         &control_solver.base,         &fp8_solver.cuda.base,
    &dequant_solver.cuda.base, &cublaslt_blocks_solver.base,
};

void cuda_target(struct target *target) {
    *target = (struct target){
        .name = "cuda",
        .description = "an NVIDIA H100 (assumed)",
        .max_branches = MAX_BRANCHES,
        .cheap_branches = 2,
        .has_conditional_nodes = true,
        .tensor_cores = true,
        .argument_words = MAX_TABLE_WORDS,
        .launch_seconds = 2e-6,
        .branching_seconds = 1e-5,
        .link_seconds = 1e-5,
        .overlaps_links = true,
        .reduces_halves = true,
        .solvers = solvers,
        .solver_count = COUNT_OF(solvers),
    };
    cuda_target_set_architecture(target, 90);
}
