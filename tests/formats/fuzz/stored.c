/* A libFuzzer target for saved plans and tuning files. A mutation would never pass the checksum, so
 * the input is given a valid one. Whatever is read is also planned. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/digest.h"
#include "ir/formats/saved.h"

enum {
    LARGEST_PLANNED = 200
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_as_plan(dotrt_device *device, const uint8_t *data, size_t size) {
    size_t whole = size + sizeof(struct digest_text);
    char *file = malloc(whole);
    dotrt_program *program;
    dotrt_plan *plan = NULL;
    if (!file)
        abort();

    memcpy(file, data, size);
    memcpy(file + size, digest_of(data, size).string, sizeof(struct digest_text));
    file[whole - 1] = '\n';

    dotrt_error_free(dotrt_program_parse(file, whole, "input", &program));
    if (program && program->instructions.count <= LARGEST_PLANNED)
        dotrt_error_free(dotrt_plan_create(program, device, NULL, &plan));

    dotrt_plan_release(plan);
    dotrt_program_release(program);
    free(file);
}

static void read_as_tuning(dotrt_device *device, const uint8_t *data, size_t size) {
    FILE *file = tmpfile();
    char path[32];
    if (!file || fwrite(data, 1, size, file) != size || fflush(file) != 0)
        abort();

    snprintf(path, sizeof path, "/dev/fd/%d", fileno(file));
    dotrt_error_free(dotrt_device_import_tuning(device, path));
    if (fclose(file) != 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    dotrt_device *device;
    if (dotrt_device_open(
            "cpu", &(dotrt_device_options){sizeof(dotrt_device_options), .flags = DOTRT_NO_CACHE},
            &device))
        abort();

    if (size > strlen(SAVED_FORMAT_FAMILY) &&
        memcmp(data, SAVED_FORMAT_FAMILY, strlen(SAVED_FORMAT_FAMILY)) == 0)
        read_as_plan(device, data, size);
    else
        read_as_tuning(device, data, size);

    dotrt_device_release(device);
    return 0;
}
