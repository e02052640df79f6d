/* Small programs, scratch files and assertions for the tests of host arrays. */
#pragma once

#include <criterion/criterion.h>

#include "ir/data/arrays.h"

#define FIXTURE(name) TESTS_DIR "/data/fixtures/" name

/* Expands to two arguments: a list of paths, and its length. */
#define PATHS(...)                                                                                 \
    (const char *[]){__VA_ARGS__}, sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)

void expect_success(dotrt_error *error);

/* Frees the error. */
void expect_failure(dotrt_error *error, dotrt_code code, const char *fragment);

dotrt_shape vector_of(dotrt_type type, int64_t count);
dotrt_shape matrix_of(dotrt_type type, int64_t rows, int64_t columns);
dotrt_shape with_strides(dotrt_shape matrix, int64_t row_stride, int64_t column_stride);

dotrt_program *new_program(void);
int add_instruction(dotrt_program *program, struct request request);
int add_parameter(dotrt_program *program, const char *name, dotrt_shape shape);

/* Takes ownership of the program. */
dotrt_arrays *parameters_of(dotrt_program *program);

/* One parameter, "x"; or two, "x" and "weights". */
dotrt_arrays *one_array(dotrt_shape shape);
dotrt_arrays *two_arrays(dotrt_shape x, dotrt_shape weights);

/* Elements are indexed in row-major order. A complex element gives its real part. */
double value_at(const dotrt_arrays *arrays, int index, int64_t position);
void set_value(dotrt_arrays *arrays, int index, int64_t position, double value);

/* Every fixture holds [[1, -2, 3], [-4, 5, -6]]. */
void expect_fixture_values(const dotrt_arrays *arrays, int index);

/* A suite's set-up and tear-down: each test runs in an empty folder of its own. */
void enter_scratch_folder(void);
void remove_scratch_folder(void);

int count_files(void);
void save_bytes(const char *path, const void *bytes, size_t size);
size_t load_bytes(const char *path, void *bytes, size_t capacity);
