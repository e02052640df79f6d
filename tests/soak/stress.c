/* Eight threads share one executable with a named dimension, and replay it for a while at random
 * sizes and addresses. It fails on a wrong value, or if memory grows. It is a program of its own,
 * and uses only the public interface, so that it can run under ThreadSanitizer.
 *
 * usage: stress DEVICE SECONDS */
#include <inttypes.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/numbers.h"
#include "dotrt.h"

#ifdef HAS_CUDA
#include <cuda.h>
#include <dlfcn.h>
#endif

enum {
    THREADS = 8,
    BOUND = 96,
    WIDTH = 32,
    SLOTS = 3,
    SLOT_FLOATS = BOUND * WIDTH + 4,
    ALLOWED_GROWTH = 4 << 20,
    GPU_WARM_UP_SECONDS = 12,
};

/* With w all ones and x all v, the result is 32 v + 32 v + v n. */
static const char *const text =
    "x = f32[n<=96,32] parameter(0)\n w = f32[32,32] parameter(1)\n"
    "a = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
    "b = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}\n"
    "columns = einsum(x), equation=\"nk->k\"\n"
    "spread = f32[n,32] broadcast(columns), dimensions={1}\n"
    "both = add(a, spread)\n ROOT all = add(both, b)";

struct worker {
    pthread_t thread;
    dotrt_device *device;
    dotrt_executable *executable;
    dotrt_buffer weights, workspace;
    float *memory; /* the slots of x, and then those of the result */
    void *stream;
    uint64_t state, replays;
    float host[BOUND * WIDTH];
};

static atomic_bool stopping;

static void check(dotrt_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", dotrt_error_message(error));
        abort();
    }
}

static void require(bool condition, const char *complaint) {
    if (!condition) {
        fprintf(stderr, "%s\n", complaint);
        abort();
    }
}

static void *allocate(dotrt_device *device, size_t bytes) {
    void *memory;
    check(dotrt_device_allocate(device, bytes, &memory));
    return memory;
}

static void fill(dotrt_device *device, void *memory, float *host, int count, float value) {
    for (int i = 0; i < count; i++)
        host[i] = value;
    check(dotrt_device_write(device, memory, host, count * sizeof *host));
}

/* ---- What the caller does with CUDA itself ---- */

struct usage {
    size_t host, device;
};

#ifdef HAS_CUDA
#define SPELLING(name) #name
#define CALL(function, ...)                                                                        \
    do {                                                                                           \
        __typeof__(function) *found;                                                               \
        *(void **)&found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), SPELLING(function));            \
        require(found &&found(__VA_ARGS__) == CUDA_SUCCESS, #function " failed");                  \
    } while (0)

static void enter_context(void) {
    CUcontext context;
    CALL(cuDevicePrimaryCtxRetain, &context, 0);
    CALL(cuCtxSetCurrent, context);
}

static void *create_stream(void) {
    CUstream stream;
    CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

static size_t used_device_bytes(void) {
    size_t free_bytes, total;
    CALL(cuMemGetInfo, &free_bytes, &total);
    return total - free_bytes;
}
#else
static void enter_context(void) {
}

static void *create_stream(void) {
    return NULL;
}

static size_t used_device_bytes(void) {
    return 0;
}
#endif

static struct usage measure(bool on_gpu) {
    struct mallinfo2 heap = mallinfo2();
    return (struct usage){heap.uordblks + heap.hblkhd, on_gpu ? used_device_bytes() : 0};
}

/* ---- The threads ---- */

static int below(struct worker *worker, int limit) {
    return (int)(random_bits(&worker->state) % (uint64_t)limit);
}

/* Now and then one element off alignment. */
static dotrt_buffer random_slot(struct worker *worker, int first) {
    size_t offset = (size_t)(first + below(worker, SLOTS)) * SLOT_FLOATS + (below(worker, 50) == 0);
    return (dotrt_buffer){worker->memory + offset, sizeof worker->host};
}

/* Half of the draws come from a few sizes, so that the caches hit as well as miss. */
static void replay_once(struct worker *worker, dotrt_commands *commands) {
    int rows = below(worker, 2) ? 1 + below(worker, BOUND) : BOUND / 2;
    float value = (float)(1 + below(worker, 100));
    dotrt_buffer parameters[] = {random_slot(worker, 0), worker->weights};
    dotrt_buffer result = random_slot(worker, SLOTS);
    dotrt_binding binding = {
        sizeof binding,
        worker->executable,
        parameters,
        2,
        &result,
        1,
        &(dotrt_size){"n", rows},
        1,
        .workspace = worker->workspace,
    };
    fill(worker->device, parameters[0].address, worker->host, rows * WIDTH, value);

    if (below(worker, 4) == 0) {
        check(dotrt_run(&binding, worker->stream));
    } else {
        check(dotrt_commands_record(commands, &binding, 1));
        for (int left = 1 + below(worker, 20); left > 0; left--, worker->replays++)
            check(dotrt_commands_launch(commands, worker->stream));
    }

    check(dotrt_device_wait(worker->device, worker->stream));
    check(dotrt_device_read(worker->device, worker->host, result.address,
                            sizeof(float) * rows * WIDTH));
    for (int i = 0; i < rows * WIDTH; i++)
        require(worker->host[i] == value * (float)(2 * WIDTH + rows), "a value is wrong");
}

static void *work(void *argument) {
    struct worker *worker = argument;
    dotrt_commands *commands;
    check(dotrt_commands_create(worker->device, NULL, &commands));

    while (!stopping)
        replay_once(worker, commands);

    dotrt_commands_release(commands);
    return NULL;
}

static void start(struct worker *worker, bool on_gpu) {
    worker->workspace.bytes = dotrt_executable_workspace_bytes(worker->executable);
    worker->workspace.address = allocate(worker->device, worker->workspace.bytes);
    worker->memory = allocate(worker->device, sizeof(float[2 * SLOTS][SLOT_FLOATS]));
    worker->stream = on_gpu ? create_stream() : NULL;

    require(pthread_create(&worker->thread, NULL, work, worker) == 0, "no thread");
}

static void pause_for(double seconds) {
    struct timespec time = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    require(nanosleep(&time, NULL) == 0, "the sleep was cut short");
}

static dotrt_executable *compile(dotrt_device *device) {
    dotrt_program *program;
    dotrt_plan *plan;
    dotrt_executable *executable;

    check(dotrt_program_parse(text, strlen(text), "stress", &program));
    check(dotrt_plan_create(program, device, NULL, &plan));
    check(dotrt_executable_create(plan, device, NULL, &executable));

    dotrt_plan_release(plan);
    dotrt_program_release(program);
    return executable;
}

int main(int count, char **words) {
    static struct worker workers[THREADS];
    require(count == 3, "usage: stress DEVICE SECONDS");

    dotrt_device *device;
    check(dotrt_device_open(words[1], NULL, &device));
    double seconds = strtod(words[2], NULL);
    bool on_gpu = strcmp(dotrt_device_name(device), "cpu") != 0;
    if (on_gpu)
        enter_context();

    dotrt_executable *executable = compile(device);
    dotrt_buffer weights = {allocate(device, sizeof(float[WIDTH][WIDTH])),
                            sizeof(float[WIDTH][WIDTH])};
    fill(device, weights.address, workers[0].host, WIDTH * WIDTH, 1);

    for (int i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.device = device, executable, weights, .state = (uint64_t)i};
        start(&workers[i], on_gpu);
    }

    /* By a third of the time, the caches are full. A GPU first compiles kernels for each bucket. */
    pause_for(seconds / 3 + (on_gpu ? GPU_WARM_UP_SECONDS : 0));
    struct usage early = measure(on_gpu);
    pause_for(seconds * 2 / 3);
    struct usage late = measure(on_gpu);

    uint64_t replays = 0;
    stopping = true;
    for (int i = 0; i < THREADS; i++) {
        require(pthread_join(workers[i].thread, NULL) == 0, "a thread is lost");
        replays += workers[i].replays;
        dotrt_device_free(device, workers[i].memory);
        dotrt_device_free(device, workers[i].workspace.address);
    }

    printf("%" PRIu64
           " replays were right; the heap went from %zu to %zu KiB, and the GPU's memory "
           "from %zu to %zu KiB\n",
           replays, early.host >> 10, late.host >> 10, early.device >> 10, late.device >> 10);

    dotrt_device_free(device, weights.address);
    dotrt_executable_release(executable);
    dotrt_device_release(device);

    bool is_flat =
        late.host <= early.host + ALLOWED_GROWTH && late.device <= early.device + ALLOWED_GROWTH;
    return replays > 0 && is_flat ? EXIT_SUCCESS : EXIT_FAILURE;
}
