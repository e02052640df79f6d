/* Running on a stream of the caller's, and inside a capture of the caller's. */
#include "tests/support/harness.h"

#include "runtime/cuda/gpu.h"

/* Two branches, a library call and a kernel. The result overwrites x. */
static struct trial begin_doubling(dotrt_device *device, dotrt_launch_mode mode) {
    struct trial trial = begin_trial(
        device,
        parse("HloModule doubling, input_output_alias={ {}: (0, {}) }\n"
              "ENTRY main {\n"
              "x = bf16[1,256] parameter(0)\n"
              "w = bf16[256,256] parameter(1)\n"
              "a = bf16[1,256] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
              "b = bf16[1,256] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}\n"
              "ROOT larger = bf16[1,256] maximum(a, b)\n}"));

    trial.mode = mode;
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
static void use_first_inside_a_capture(const struct gpu *gpu, CUstream stream,
                                       dotrt_launch_mode mode) {
    struct trial trial = begin_doubling((dotrt_device *)&gpu->base, mode);
    CUgraph graph;
    CUgraphExec instance;

    ASSERT_OK(DRIVER(gpu, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    ASSERT_OK(trial_bind(&trial));
    ASSERT_OK(dotrt_commands_launch(trial.commands, stream));
    ASSERT_OK(dotrt_commands_launch(trial.commands, stream));
    ASSERT_OK(DRIVER(gpu, cuStreamEndCapture, stream, &graph));
    expect_result(&trial, stream, 1);

    ASSERT_OK(DRIVER(gpu, cuGraphInstantiate, &instance, graph, 0));
    ASSERT_OK(DRIVER(gpu, cuGraphLaunch, instance, stream));
    expect_result(&trial, stream, 4);

    ASSERT_OK(DRIVER(gpu, cuGraphLaunch, instance, stream));
    ASSERT_OK(dotrt_commands_launch(trial.commands, stream));
    expect_result(&trial, stream, 32);

    ASSERT_OK(DRIVER(gpu, cuGraphExecDestroy, instance));
    ASSERT_OK(DRIVER(gpu, cuGraphDestroy, graph));
    trial_release(&trial);
}

static void capture_in_both_modes(dotrt_device *device) {
    const struct gpu *gpu = (const struct gpu *)device;
    CUstream stream;
    CUcontext context;

    ASSERT_OK(DRIVER(gpu, cuCtxPushCurrent, gpu->context));
    ASSERT_OK(DRIVER(gpu, cuStreamCreate, &stream, CU_STREAM_DEFAULT));

    use_first_inside_a_capture(gpu, stream, DOTRT_LAUNCH_GRAPH);
    use_first_inside_a_capture(gpu, stream, DOTRT_LAUNCH_DIRECT);

    ASSERT_OK(DRIVER(gpu, cuStreamDestroy, stream));
    ASSERT_OK(DRIVER(gpu, cuCtxPopCurrent, &context));
    cr_expect_eq(context, gpu->context);
}

Test(capture, first_use_inside_the_callers_on_cuda) {
    run_on_device("cuda", capture_in_both_modes);
}
