#include "tests/data/fuzz/harness.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "ir/data/read.h"

dotrt_shape fuzzed_shape(dotrt_type type, size_t layout) {
    static const int64_t strides[][2] = {{3, 1}, {1, 2}, {9, 2}, {0, 1}, {1, 1}};
    const int64_t *chosen = strides[layout % COUNT_OF(strides)];
    return (dotrt_shape){type, 2, {2, 3}, {chosen[0], chosen[1]}};
}

static dotrt_error *add_parameter(dotrt_program *program, const char *name,
                                  const dotrt_shape *shape) {
    GUARD_ALLOCATIONS();
    int value;
    return program_add(program, &(struct request){OP_PARAMETER, name, .shape = shape}, &value);
}

void read_fuzzed_file(const uint8_t *bytes, size_t size, dotrt_shape x, dotrt_shape weights) {
    dotrt_program *program;
    struct reading reading = {0};
    FILE *file = fmemopen((void *)bytes, size, "rb");

    if (!file || program_create("fuzzed", &program) || add_parameter(program, "x", &x) ||
        add_parameter(program, "weights", &weights) ||
        dotrt_arrays_create(program, DOTRT_PARAMETERS, &reading.arrays))
        abort();

    dotrt_error *error = reading_add_file(&reading, file);
    dotrt_code code = dotrt_error_code(error);
    if (error && code != DOTRT_INVALID && code != DOTRT_UNSUPPORTED)
        abort();

    dotrt_error_free(error);
    reading_release(&reading);
    dotrt_arrays_release(reading.arrays);
    dotrt_program_release(program);
}
