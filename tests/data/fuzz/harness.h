/* What the fuzzers of the array readers share. */
#pragma once

#include "ir/shape.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* The fixtures' dimensions, [2,3], in one of several layouts. */
dotrt_shape fuzzed_shape(dotrt_type type, size_t layout);

/* Reads the bytes as a file for parameters "x" and "weights". Aborts unless the reader accepts the
 * file or refuses it cleanly. */
void read_fuzzed_file(const uint8_t *bytes, size_t size, dotrt_shape x, dotrt_shape weights);
