#include "tests/data/fuzz/harness.h"

/* The types match the fixtures, so that the fixtures make a good first corpus. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size > 0)
        read_fuzzed_file(bytes, size, fuzzed_shape(DOTRT_S8, bytes[size - 1]),
                         fuzzed_shape(DOTRT_F32, bytes[size / 2]));
    return 0;
}
