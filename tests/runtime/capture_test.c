/* Running on the caller's stream, and inside the caller's stream capture. */
#include "tests/support/harness.h"

#include <dlfcn.h>

#include "runtime/cuda/driver/gpu.h"
#include "tests/support/callers_kernels.h"

/* Two branches, a library call and a kernel. The result overwrites x. */
static struct trial begin_doubling(dotrt_device *device, bool direct) {
    struct trial trial = begin_trial(
        device,
        parse("HloModule doubling, input_output_alias={ {}: (0, {}) }\n"
              "ENTRY main {\n"
              "x = bf16[1,256] parameter(0)\n"
              "w = bf16[256,256] parameter(1)\n"
              "a = bf16[1,256] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
              "b = bf16[1,256] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}\n"
              "ROOT larger = bf16[1,256] maximum(a, b)\n}"));

    trial.direct = direct;
    fill_parameter(&trial, 0, 1);
    fill_parameter(&trial, 1, 2.0 / 256);
    return trial;
}

static void expect_result(struct trial *trial, CUstream stream, double value) {
    ASSERT_OK(dotrt_device_wait(trial->device, stream));
    ASSERT_OK(dotrt_device_read(trial->device, trial->arrays[DOTRT_RESULTS]->data[0],
                                trial->buffers[0].address, trial->buffers[0].bytes));
    expect_all(trial, 0, value);
}

/* Preparing and binding happen inside the capture too, and in its strictest mode. */
static void use_first_inside_a_capture(const struct gpu *gpu, CUstream stream, bool direct) {
    struct trial trial = begin_doubling((dotrt_device *)&gpu->base, direct);
    CUgraph graph = NULL;
    CUgraphExec instance = NULL;

    ASSERT_OK(DRIVER(gpu, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ASSERT_OK(trial_bind(&trial));
    ASSERT_OK(trial_enqueue(&trial, stream));
    ASSERT_OK(trial_enqueue(&trial, stream));
    ASSERT_OK(DRIVER(gpu, cuStreamEndCapture, stream, &graph));
    expect_result(&trial, stream, 1);

    ASSERT_OK(DRIVER(gpu, cuGraphInstantiate, &instance, graph, 0));
    ASSERT_OK(DRIVER(gpu, cuGraphLaunch, instance, stream));
    expect_result(&trial, stream, 4);

    ASSERT_OK(DRIVER(gpu, cuGraphLaunch, instance, stream));
    ASSERT_OK(trial_enqueue(&trial, stream));
    expect_result(&trial, stream, 32);

    ASSERT_OK(DRIVER(gpu, cuGraphExecDestroy, instance));
    ASSERT_OK(DRIVER(gpu, cuGraphDestroy, graph));
    trial_release(&trial);
}

static void capture_in_both_modes(dotrt_device *device) {
    const struct gpu *gpu = (const struct gpu *)device;
    CUstream stream = NULL;
    CUcontext context = NULL;

    ASSERT_OK(DRIVER(gpu, cuCtxPushCurrent, gpu->context));
    ASSERT_OK(DRIVER(gpu, cuStreamCreate, &stream, CU_STREAM_DEFAULT));

    use_first_inside_a_capture(gpu, stream, false);
    use_first_inside_a_capture(gpu, stream, true);

    ASSERT_OK(DRIVER(gpu, cuStreamDestroy, stream));
    ASSERT_OK(DRIVER(gpu, cuCtxPopCurrent, &context));
    cr_expect_eq(context, gpu->context);
}

Test(capture, first_use_inside_the_callers_capture_on_cuda) {
    run_on_device("cuda", capture_in_both_modes);
}

static void hand_over_as_a_child(dotrt_device *device) {
    const struct gpu *gpu = gpu_of(device);
    struct trial trial = begin_doubling(device, false);
    CUgraph parent = NULL;
    CUgraphNode first, second;
    CUgraphExec instance = NULL;
    CUcontext context = NULL;
    void *child;

    ASSERT_OK(trial_bind(&trial));
    ASSERT_OK(dotrt_commands_graph(trial.commands, &child));

    ASSERT_OK(DRIVER(gpu, cuCtxPushCurrent, gpu->context));
    ASSERT_OK(DRIVER(gpu, cuGraphCreate, &parent, 0));
    ASSERT_OK(DRIVER(gpu, cuGraphAddChildGraphNode, &first, parent, NULL, 0, child));
    ASSERT_OK(DRIVER(gpu, cuGraphAddChildGraphNode, &second, parent, &first, 1, child));
    ASSERT_OK(DRIVER(gpu, cuGraphInstantiate, &instance, parent, 0));
    ASSERT_OK(DRIVER(gpu, cuGraphLaunch, instance, gpu->stream));
    expect_result(&trial, NULL, 4);

    ASSERT_OK(DRIVER(gpu, cuGraphExecDestroy, instance));
    ASSERT_OK(DRIVER(gpu, cuGraphDestroy, parent));
    ASSERT_OK(DRIVER(gpu, cuCtxPopCurrent, &context));
    trial_release(&trial);
}

Test(capture, the_graph_can_be_a_child_node_of_the_callers_graph_on_cuda) {
    run_on_device("cuda", hand_over_as_a_child);
}

/* A patch changes only the graph's instance, but the caller's graph must get the new size too. */
static void capture_after_a_patch(dotrt_device *device) {
    const struct gpu *gpu = gpu_of(device);
    struct trial trial = begin_trial(device, parse("x = f32[n<=64,4] parameter(0)\ny = negate(x)"));
    CUgraph graph = NULL;
    CUgraphExec instance = NULL;
    CUstream stream = NULL;
    CUcontext context = NULL;
    fill_parameter(&trial, 0, 1);
    ASSERT_OK(trial_bind(&trial));

    trial.binding.sizes = &(dotrt_size){"n", 60};
    ASSERT_OK(dotrt_commands_record(trial.commands, &trial.binding, 1));

    ASSERT_OK(DRIVER(gpu, cuCtxPushCurrent, gpu->context));
    ASSERT_OK(DRIVER(gpu, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    ASSERT_OK(DRIVER(gpu, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ASSERT_OK(trial_enqueue(&trial, stream));
    ASSERT_OK(DRIVER(gpu, cuStreamEndCapture, stream, &graph));
    ASSERT_OK(DRIVER(gpu, cuGraphInstantiate, &instance, graph, 0));
    ASSERT_OK(DRIVER(gpu, cuGraphLaunch, instance, stream));
    ASSERT_OK(dotrt_device_wait(device, stream));

    ASSERT_OK(trial_fetch(&trial));
    cr_expect_eq(element_of(&trial, DOTRT_RESULTS, 0, 60 * 4 - 1), -1);
    cr_expect_neq(element_of(&trial, DOTRT_RESULTS, 0, 60 * 4), -1);

    ASSERT_OK(DRIVER(gpu, cuGraphExecDestroy, instance));
    ASSERT_OK(DRIVER(gpu, cuGraphDestroy, graph));
    ASSERT_OK(DRIVER(gpu, cuStreamDestroy, stream));
    ASSERT_OK(DRIVER(gpu, cuCtxPopCurrent, &context));
    trial_release(&trial);
}

Test(capture, a_patched_graph_joins_a_capture_at_its_new_size_on_cuda) {
    run_on_device("cuda", capture_after_a_patch);
}

/* Dynamic shapes, constants and a triangular solve need the most preparation. */
static void use_sizes_first_inside_a_capture(dotrt_device *device) {
    const struct gpu *gpu = gpu_of(device);
    struct trial trial = {
        device,
        parse("x = f32[2,n<=40] parameter(0)\n"
              "a = f32[2,2] constant({{2, 0}, {0, 2}})\n"
              "y = dot(a, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
              "z = multiply(y, y)\n"
              "ROOT s = triangular-solve(a, z), left_side=true, lower=true"),
        .binding = {.sizes = &(dotrt_size){"n", 21}, .size_count = 1}};
    CUstream stream = NULL;
    CUgraph graph = NULL;
    CUgraphExec instance = NULL;
    CUcontext context = NULL;

    ASSERT_OK(trial_begin(&trial, 0));
    fill_parameter(&trial, 0, 3);

    ASSERT_OK(DRIVER(gpu, cuCtxPushCurrent, gpu->context));
    ASSERT_OK(DRIVER(gpu, cuStreamCreate, &stream, CU_STREAM_DEFAULT));
    ASSERT_OK(DRIVER(gpu, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ASSERT_OK(trial_bind(&trial));

    /* A refusal leaves the caller's capture going. */
    dotrt_binding wrong = trial.binding;
    wrong.result_count = 0;
    expect_error(dotrt_run(&wrong, stream), DOTRT_INVALID, "has 1 results");

    ASSERT_OK(trial_enqueue(&trial, stream));
    ASSERT_OK(DRIVER(gpu, cuStreamEndCapture, stream, &graph));
    ASSERT_OK(DRIVER(gpu, cuGraphInstantiate, &instance, graph, 0));
    ASSERT_OK(DRIVER(gpu, cuGraphLaunch, instance, stream));
    ASSERT_OK(dotrt_device_wait(device, stream));

    ASSERT_OK(trial_fetch(&trial));
    expect_all(&trial, 0, 18);

    ASSERT_OK(DRIVER(gpu, cuGraphExecDestroy, instance));
    ASSERT_OK(DRIVER(gpu, cuGraphDestroy, graph));
    ASSERT_OK(DRIVER(gpu, cuStreamDestroy, stream));
    ASSERT_OK(DRIVER(gpu, cuCtxPopCurrent, &context));
    trial_release(&trial);
}

Test(capture, first_use_of_a_size_inside_the_callers_capture_on_cuda) {
    run_on_device("cuda", use_sizes_first_inside_a_capture);
}

static CUresult refuse_stream(CUstream *stream, unsigned flags) {
    (void)stream;
    (void)flags;
    return CUDA_ERROR_NOT_PERMITTED;
}

static void fail_while_recording(dotrt_device *device) {
    struct callers_kernels kernels;
    callers_kernels_begin(&kernels, device);

    struct trial trial =
        begin_trial(device, parse("x = f32[6] parameter(0)\n y = f32[6] custom-call(x), "
                                  "custom_call_target=\"affine\", backend_config=\"wait\""));
    trial.executable_options = (dotrt_executable_options){.targets = &kernels.target, 1};

    expect_error(trial_bind(&trial), DOTRT_DEVICE, "recording the graph");
    trial_release(&trial);
    callers_kernels_end(&kernels);
}

/* The caller passes its own CUDA context, and a different context is current throughout. */
static void work_as_a_guest(dotrt_device *primary) {
    const struct gpu *gpu = gpu_of(primary);
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    __typeof__(cuCtxCreate) *create;
    __typeof__(cuCtxDestroy) *destroy;
    *(void **)&create = dlsym(driver, "cuCtxCreate_v4");
    *(void **)&destroy = dlsym(driver, "cuCtxDestroy_v2");

    CUcontext own, current;
    CUstream stream = NULL;
    cr_assert_eq(create(&own, NULL, 0, gpu->device), CUDA_SUCCESS);
    ASSERT_OK(DRIVER(gpu, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING));
    ASSERT_OK(DRIVER(gpu, cuCtxPushCurrent, gpu->context));

    dotrt_device *device;
    dotrt_device_options options = {sizeof options, .stream = stream};
    expect_error(dotrt_device_open("cuda", &options, &device), DOTRT_INVALID, "another context");

    options.context = own;
    ASSERT_OK(dotrt_device_open("auto", &options, &device));
    cr_expect(gpu_of(device)->context == own && gpu_of(device)->stream == stream);
    gpu_of(device)->driver.cuStreamCreate = refuse_stream;

    fail_while_recording(device);
    check_program(device,
                  parse("x = f32[n<=40,8] parameter(0)\n"
                        "a = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}\n"
                        "b = dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}\n"
                        "c = tanh(b)\n ROOT both = tuple(a, c)"));
    dotrt_device_release(device);

    ASSERT_OK(DRIVER(gpu, cuCtxPopCurrent, &current));
    cr_expect_eq(current, gpu->context);
    ASSERT_OK(DRIVER(gpu, cuStreamSynchronize, stream));
    ASSERT_OK(DRIVER(gpu, cuStreamDestroy, stream));
    cr_expect_eq(destroy(own), CUDA_SUCCESS);
    cr_expect_eq(dlclose(driver), 0);
}

Test(guest, takes_the_callers_context_and_stream_and_makes_none_on_cuda) {
    run_on_device("cuda", work_as_a_guest);
}
