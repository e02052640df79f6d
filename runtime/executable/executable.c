/* Creates and releases executables. */
#include "runtime/executable/executable.h"

#include <stdlib.h>
#include <string.h>

#include "base/arguments.h"
#include "runtime/custom_calls.h"
#include "runtime/executable/weights.h"

enum {
    DEFAULT_CACHED_SIZES = 256
};

static dotrt_error *make_ready(dotrt_executable *executable,
                               const dotrt_executable_options *options) {
    dotrt_device *device = executable->device;

    executable->variant_limit =
        options->cached_sizes ? options->cached_sizes : DEFAULT_CACHED_SIZES;

    TRY(custom_targets_read(executable->plan, options, &executable->targets));
    TRY(device->backend->open_kernel_cache(device, &executable->kernel_cache));
    executable->kernel_cache->saved = program_saved(executable->plan->program);

    if (executable->plan->notice)
        device_log(device, DOTRT_LOG_WARNING, "%s", executable->plan->notice);
    return variants_begin(executable);
}

dotrt_error *dotrt_executable_create(dotrt_plan *plan, dotrt_device *device,
                                     const dotrt_executable_options *given,
                                     dotrt_executable **executable) {
    REQUIRE_OUTPUT(executable);
    REQUIRE(plan);
    REQUIRE(device);

    dotrt_executable_options options;
    TRY(options_read(&options, sizeof options, given, "dotrt_executable_options"));
    if (plan->symbolic)
        plan = plan->symbolic;
    if (strcmp(plan->target.name, device->target.name) != 0)
        return INVALID("the plan was made for %s, and cannot run on %s", plan->target.name,
                       device->name);
    if (!cuda_target_runs(&device->target, &plan->target))
        return INVALID("the plan was made for %s, and cannot run on %s", plan->target.description,
                       device->target.description);

    dotrt_executable *made = malloc(sizeof *made);
    REQUIRE_MEMORY(made);

    *made = (dotrt_executable){.plan = plan,
                               .device = device,
                               .constants.lock = PTHREAD_MUTEX_INITIALIZER,
                               .lock = PTHREAD_MUTEX_INITIALIZER};
    references_add(&plan->references);
    references_add(&device->references);

    dotrt_error *error =
        links_open(&made->links, plan, device, &options, make_ready(made, &options));
    if (error) {
        dotrt_executable_release(made);
        return error_wrap(error, "preparing '%s' for %s", plan->program->name, device->name);
    }

    *executable = made;
    return NULL;
}

const dotrt_plan *dotrt_executable_plan(const dotrt_executable *executable) {
    return executable->plan;
}

size_t dotrt_executable_workspace_bytes(const dotrt_executable *executable) {
    return executable->workspace_bytes;
}

void dotrt_executable_release(dotrt_executable *executable) {
    if (!executable || !references_drop(&executable->references))
        return;

    if (executable->plan->options.constant_count > 0)
        weights_forget(executable->device, executable);
    variants_release(executable);

    if (executable->kernel_cache)
        executable->device->backend->close_kernel_cache(executable->kernel_cache);
    constants_release(&executable->constants, executable->device);
    custom_targets_release(&executable->targets);
    links_release(&executable->links, executable->device);

    dotrt_device_release(executable->device);
    dotrt_plan_release(executable->plan);
    pthread_mutex_destroy(&executable->lock);
    free(executable);
}
