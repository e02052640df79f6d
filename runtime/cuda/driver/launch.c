/* Enqueues prepared steps on a stream, for eager runs and for graph captures alike. */
#include "runtime/cuda/driver/gpu.h"

#include "base/numbers.h"

static bool is_transparent(const struct step *step) {
    const struct region *region = thunk_region(step->thunk);
    return region && region->kind == CONTROL_COUNTED && step->waits.count == 0;
}

/* True if the latest step before `index` on the branch is a generated kernel. A counted loop adds
 * no node, but what precedes its start is in later iterations what precedes its end. */
static bool follows_kernel(const dotrt_plan *plan, int index, int branch, bool leaves_loops) {
    const struct step *steps = plan->steps.items;

    for (int earlier = index - 1; earlier >= plan->packing_steps; earlier--) {
        int partner = steps[earlier].partner;

        if (!is_transparent(&steps[earlier])) {
            if (cuda_solver_of(steps[earlier].thunk)->library)
                return false;
            if (steps[earlier].branch == branch)
                return true;
        } else if (partner > earlier && !(leaves_loops && is_transparent(&steps[partner]) &&
                                          follows_kernel(plan, partner, branch, false))) {
            return false;
        }
    }
    return false;
}

/* True if a step is launched with programmatic dependent launch (PDL), and so may start before the
 * previous step of its branch ends. The step must wait for no other branch. In an eager run the
 * other branches' steps lie between the two on one stream, so none of those may be a library call.
 * A branch's first step never uses PDL, so parameters and weights are complete before any kernel
 * starts early. */
static bool overlaps_previous(const struct gpu_prepared *prepared, int index) {
    const dotrt_plan *plan = prepared->base.plan;

    return prepared->steps[index].launch.uses_pdl && plan->steps.items[index].waits.count == 0 &&
           plan->branch_count <= plan->target.cheap_branches &&
           follows_kernel(plan, index, plan->steps.items[index].branch, true);
}

bool kernels_overlap(const struct prepared *prepared) {
    for (int index = 0; index < prepared->plan->steps.count; index++) {
        if (overlaps_previous((const struct gpu_prepared *)prepared, index))
            return true;
    }
    return false;
}

static dotrt_error *encode_map(const struct gpu *gpu, const struct tensor_map *map,
                               const struct mapped_tensor *tensor, CUtensorMap *encoded) {
    const cuuint32_t box[] = {map->box[0], map->box[1], 1}, steps[] = {1, 1, 1};
    CUtensorMapDataType type = map->element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                               : map->element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                               : map->element_bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_UINT32
                                                         : CU_TENSOR_MAP_DATA_TYPE_UINT64;

    int width = map->box[0] * map->element_bytes;
    CUtensorMapSwizzle swizzle = width == 32   ? CU_TENSOR_MAP_SWIZZLE_32B
                                 : width == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                               : CU_TENSOR_MAP_SWIZZLE_128B;

    return DRIVER(gpu, cuTensorMapEncodeTiled, encoded, type, COUNT_OF(tensor->extents),
                  tensor->start, tensor->extents, tensor->strides, box, steps,
                  CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

dotrt_error *describe_kernel(const struct execution *execution, int index,
                             struct kernel_arguments *arguments, CUDA_KERNEL_NODE_PARAMS *node) {
    const struct gpu *gpu = gpu_of(execution->prepared->device);
    const struct ready_step *ready = ready_step_of(execution, index);
    const struct kernel_launch *launch = &ready->launch;

    kernel_list_arguments(launch, &execution->prepared->plan->steps.items[index],
                          execution->addresses, arguments);
    for (int i = 0; i < launch->map_count; i++)
        TRY(encode_map(gpu, &launch->maps[i], &arguments->tensors[i], (void *)arguments->maps[i]));

    *node = (CUDA_KERNEL_NODE_PARAMS){ready->function,
                                      arguments->blocks,
                                      1,
                                      1,
                                      launch->threads,
                                      1,
                                      1,
                                      launch->shared_bytes,
                                      .kernelParams = arguments->values};
    return NULL;
}

dotrt_error *enqueue_kernel(const struct execution *execution, int index, CUstream stream) {
    const struct gpu_prepared *prepared = (const struct gpu_prepared *)execution->prepared;
    const struct gpu *gpu = gpu_of(prepared->base.device);
    if (!prepared->steps[index].function)
        return NULL;

    struct kernel_arguments arguments;
    CUDA_KERNEL_NODE_PARAMS node;
    TRY(describe_kernel(execution, index, &arguments, &node));

    if (!overlaps_previous(prepared, index))
        return DRIVER(gpu, cuLaunchKernel, node.func, node.gridDimX, 1, 1, node.blockDimX, 1, 1,
                      node.sharedMemBytes, stream, arguments.values, NULL);

    CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {node.gridDimX, 1,      1, node.blockDimX, 1, 1, node.sharedMemBytes,
                             stream,        &early, 1};
    return DRIVER(gpu, cuLaunchKernelEx, &config, node.func, arguments.values, NULL);
}

static const struct thunk *thunk_at(const struct execution *execution, int index) {
    return execution->prepared->plan->steps.items[index].thunk;
}

static dotrt_error *enqueue_collective(const struct execution *execution, int index, void *stream) {
    struct copy left;
    TRY(run_collective(execution, thunk_at(execution, index), stream, &left));
    if (left.bytes == 0)
        return NULL;

    return DRIVER(gpu_of(execution->prepared->device), cuMemcpyAsync, device_pointer(left.to),
                  device_pointer(left.from), left.bytes, stream);
}

static dotrt_error *enqueue_custom_call(const struct execution *execution, int index,
                                        void *stream) {
    return run_custom_call(execution, thunk_at(execution, index), stream);
}

const struct library_hooks nccl_hooks = {.enqueue = enqueue_collective};
const struct library_hooks custom_call_hooks = {.enqueue = enqueue_custom_call};

dotrt_error *enqueue_step(const struct execution *execution, int index, CUstream stream) {
    const struct thunk *step = thunk_at(execution, index);
    const struct library_hooks *library = cuda_solver_of(step)->library;

    return program_blame(execution->prepared->plan->given, step->source,
                         library ? library->enqueue(execution, index, stream)
                                 : enqueue_kernel(execution, index, stream));
}

dotrt_error *gpu_enqueue(const struct execution *execution, int first, int end, void *stream) {
    struct context_guard guard;
    TRY(gpu_enter_stream(gpu_of(execution->prepared->device), stream, &guard));

    dotrt_error *error = NULL;
    for (int index = first; !error && index < end; index++)
        error = enqueue_step(execution, index, guard.stream);
    return gpu_leave(&guard, error);
}
