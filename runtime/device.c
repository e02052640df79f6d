/* Devices by name, their memory, and plans for them. */
#include "runtime/backend.h"

#include <stdlib.h>
#include <string.h>

/* The number in "cuda" or "cuda:N", or -1 if the name is neither. */
static int cuda_ordinal(const char *name) {
    if (strcmp(name, "cuda") == 0)
        return 0;
    if (strncmp(name, "cuda:", 5) != 0)
        return -1;

    const char *digits = name + 5;
    size_t length = strlen(digits);
    bool is_number = length > 0 && length < 6 && strspn(digits, "0123456789") == length;
    return is_number ? (int)strtol(digits, NULL, 10) : -1;
}

/* Only a missing GPU leads to the CPU. One that is there and fails is an error. */
static dotrt_error *open_best(dotrt_device **device) {
    dotrt_error *error = cuda_open(0, device);
    if (dotrt_error_code(error) != DOTRT_UNAVAILABLE)
        return error;

    dotrt_error_free(error);
    return cpu_open(device);
}

dotrt_error *dotrt_device_open(const char *name, dotrt_device **device) {
    REQUIRE(device);
    *device = NULL;
    REQUIRE(name);

    if (strcmp(name, "auto") == 0)
        return open_best(device);
    if (strcmp(name, "cpu") == 0)
        return cpu_open(device);
    if (cuda_ordinal(name) < 0)
        return INVALID("there is no device '%s'; the choices are auto, cpu, cuda and cuda:N", name);

    TRY_IN(cuda_open(cuda_ordinal(name), device), "cannot use device '%s'", name);
    return NULL;
}

const char *dotrt_device_name(const dotrt_device *device) {
    return device->name;
}

const char *dotrt_device_description(const dotrt_device *device) {
    return device->target.description;
}

dotrt_error *dotrt_device_allocate(dotrt_device *device, size_t bytes, void **memory) {
    REQUIRE(memory);
    *memory = NULL;
    REQUIRE(device);

    if (bytes > PTRDIFF_MAX / 2)
        return error_new(DOTRT_OUT_OF_MEMORY, "%zu bytes are more than any device has", bytes);
    return device->backend->allocate(device, bytes > 0 ? bytes : 1, memory);
}

void dotrt_device_free(dotrt_device *device, void *memory) {
    if (device && memory)
        device->backend->free(device, memory);
}

dotrt_error *dotrt_device_write(dotrt_device *device, void *memory, const void *host,
                                size_t bytes) {
    REQUIRE(device);
    if (bytes == 0)
        return NULL;

    REQUIRE(memory);
    REQUIRE(host);
    return device->backend->write(device, memory, host, bytes);
}

dotrt_error *dotrt_device_read(dotrt_device *device, void *host, const void *memory, size_t bytes) {
    REQUIRE(device);
    if (bytes == 0)
        return NULL;

    REQUIRE(host);
    REQUIRE(memory);
    return device->backend->read(device, host, memory, bytes);
}

dotrt_error *dotrt_device_wait(dotrt_device *device, void *stream) {
    REQUIRE(device);
    return device->backend->wait(device, stream);
}

void dotrt_device_release(dotrt_device *device) {
    if (device && references_drop(&device->references))
        device->backend->close(device);
}

dotrt_error *dotrt_plan_create(dotrt_program *program, const dotrt_device *device,
                               const dotrt_plan_options *given, dotrt_plan **plan) {
    REQUIRE(plan);
    *plan = NULL;
    REQUIRE(program);

    dotrt_plan_options options;
    struct target target;
    TRY(options_read(&options, sizeof options, given, "dotrt_plan_options"));

    if (device)
        target = device->target;
    else if (!options.target || strcmp(options.target, "cpu") == 0)
        cpu_target(&target);
    else if (cuda_ordinal(options.target) >= 0)
        cuda_target(&target);
    else
        return INVALID("there is no target '%s'; the choices are cpu and cuda", options.target);

    return plan_compile(program, &target, &options, plan);
}
