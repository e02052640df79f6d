/* Opens a back end by name, and describes the device. */
#include "runtime/backend.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arguments.h"
#include "base/numbers.h"
#include "runtime/diagnostics/diagnostics.h"
#include "runtime/replay/writer.h"

enum {
    KNOWN_FLAGS = DOTRT_NO_CACHE | DOTRT_NO_ENVIRONMENT | DIAGNOSTIC_FLAGS,
    DEFAULT_CACHE_BYTES = 256 << 20,
};

static dotrt_error *read_target(dotrt_device_options *options) {
    bool is_given = options->target != NULL;
    if (!is_given && !(options->flags & DOTRT_NO_ENVIRONMENT))
        options->target = getenv("DOTRT_TARGET");
    if (options->target && !*options->target)
        options->target = NULL;

    if (options->target && !cuda_named_target(options->target, &(struct target){0}))
        return INVALID("%s is '%s', but the choices are " GPU_TARGET_NAMES,
                       is_given ? "the target" : "DOTRT_TARGET", options->target);
    return NULL;
}

static dotrt_error *read_options(const dotrt_device_options *given, dotrt_device_options *options) {
    TRY(options_read(options, sizeof *options, given, "dotrt_device_options"));

    if (!options->allocate != !options->free)
        return INVALID("an allocator needs both its functions, allocate and free");
    if (options->flags & ~(uint64_t)KNOWN_FLAGS)
        return INVALID("0x%" PRIx64 " are not dotrt_device_flags", options->flags);

    if (options->multiprocessors > 0 && (options->context || options->stream))
        return INVALID("a limit on multiprocessors needs dotrt's own context and stream");

    TRY(read_target(options));
    return diagnostics_read_options(options);
}

/* This uses no toolkit header, so that a build without CUDA can warn too. A driver that fails to
 * initialise still counts as a GPU, unless it reports no device or is the toolkit's stub. */
static bool machine_has_gpu(void) {
    enum {
        STUB_LIBRARY = 34,
        NO_DEVICE = 100,
    };

    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!driver)
        return access("/dev/nvidiactl", F_OK) == 0;

    void *symbol = dlsym(driver, "cuInit");
    int (*initialise)(unsigned flags);
    memcpy(&initialise, &symbol, sizeof symbol);

    int status = initialise ? initialise(0) : 0;
    dlclose(driver);
    return status != STUB_LIBRARY && status != NO_DEVICE;
}

/* Falls back to the CPU if the GPU is missing or lacks what dotrt needs. Any other failure of the
 * GPU is an error. */
static dotrt_error *open_best(const dotrt_device_options *options, dotrt_device **device) {
    dotrt_error *unavailable = cuda_open(-1, options, device);
    if (dotrt_error_code(unavailable) != DOTRT_UNAVAILABLE || options->context || options->stream)
        return unavailable;

    dotrt_error *error = cpu_open(options, device);
    if (!error && machine_has_gpu())
        device_warn(*device, "using the CPU, since the GPU cannot be used: %s",
                    dotrt_error_message(unavailable));

    dotrt_error_free(unavailable);
    return error;
}

static dotrt_error *open_by_name(const char *name, const dotrt_device_options *options,
                                 dotrt_device **device) {
    struct target target;
    int ordinal;

    if (strcmp(name, "auto") == 0)
        return open_best(options, device);
    if (strcmp(name, "cpu") == 0)
        return cpu_open(options, device);

    bool is_offline = cuda_named_target(name, &target);
    if (!is_offline && !names_cuda(name, &ordinal))
        return INVALID("there is no device '%s'; the choices are auto, cpu, cuda and cuda:N, or to "
                       "compile without a GPU, " GPU_TARGET_NAMES,
                       name);

    TRY_IN(is_offline ? cuda_open_offline(&target, options, device)
                      : cuda_open(ordinal, options, device),
           "cannot use device '%s'", name);
    return NULL;
}

/* An empty DOTRT_CACHE turns the disk cache off, and so does a path that is too long. */
static void locate_cache(const dotrt_device_options *options, struct cache *cache) {
    static const char *const places[][2] = {
        {"DOTRT_CACHE", ""}, {"XDG_CACHE_HOME", "/dotrt"}, {"HOME", "/.cache/dotrt"}};
    const char *folder = options->cache_directory, *ending = "";

    for (int i = 0; !folder && i < COUNT_OF(places) && !(options->flags & DOTRT_NO_ENVIRONMENT);
         i++) {
        folder = getenv(places[i][0]);
        ending = places[i][1];
        if (folder && *ending && folder[0] != '/')
            folder = NULL;
    }

    cache->limit = options->cache_bytes ? options->cache_bytes : DEFAULT_CACHE_BYTES;
    if (!folder || options->flags & DOTRT_NO_CACHE ||
        snprintf(cache->directory, MAX_CACHE_PATH, "%s%s", folder, ending) >= MAX_CACHE_PATH)
        cache->directory[0] = '\0';
}

/* Sets up the parts of a device that are the same for every back end. */
static dotrt_error *finish_opening(dotrt_device *device) {
    device->weights_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;

    char machine[sizeof device->tuning->machine];
    snprintf(machine, sizeof machine, "%s with %s", device->target.description, device->libraries);

    TRY(tuning_create(machine, NULL, &device->tuning));
    locate_cache(&device->options, &device->tuning->cache);
    device->options.cache_directory = device->options.target = NULL;
    TRY(writer_attach(device));
    return diagnostics_create(device);
}

dotrt_error *dotrt_device_open(const char *name, const dotrt_device_options *given,
                               dotrt_device **device) {
    REQUIRE_OUTPUT(device);
    REQUIRE(name);

    dotrt_device_options options;
    TRY(read_options(given, &options));
    TRY(open_by_name(name, &options, device));

    dotrt_error *error = *device ? finish_opening(*device) : NULL;
    if (error) {
        dotrt_device_release(*device);
        *device = NULL;
    }
    return error;
}

const char *dotrt_device_name(const dotrt_device *device) {
    return device->name;
}

const char *dotrt_device_description(const dotrt_device *device) {
    return device->target.description;
}

const char *dotrt_device_libraries(const dotrt_device *device) {
    return device->libraries;
}

/* Solvers for different kinds of thunk may share a name, which is listed once. */
const char *dotrt_device_solver(const dotrt_device *device, size_t index) {
    const struct solver *const *solvers = device->target.solvers;

    for (int i = 0; i < device->target.solver_count; i++) {
        int first = 0;
        while (strcmp(solvers[first]->name, solvers[i]->name) != 0)
            first++;
        if (first == i && index-- == 0)
            return solvers[i]->name;
    }
    return NULL;
}

void dotrt_device_release(dotrt_device *device) {
    if (!device || !references_drop(&device->references))
        return;

    diagnostics_release(device);
    tuning_release(device->tuning);
    device->backend->close(device);
}
