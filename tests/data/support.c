#include "tests/data/support.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char scratch_folder[] = "/tmp/dotrt-data-XXXXXX";

void expect_success(dotrt_error *error) {
    cr_assert_null(error, "%s", dotrt_error_message(error));
}

void expect_failure(dotrt_error *error, dotrt_code code, const char *fragment) {
    const char *message = dotrt_error_message(error);

    cr_expect_eq(dotrt_error_code(error), code, "the code is %d, not %d: %s",
                 dotrt_error_code(error), code, message);
    cr_expect_not_null(strstr(message, fragment), "\"%s\" lacks \"%s\"", message, fragment);
    dotrt_error_free(error);
}

dotrt_shape vector_of(dotrt_type type, int64_t count) {
    return (dotrt_shape){type, 1, {count}, {1}};
}

dotrt_shape matrix_of(dotrt_type type, int64_t rows, int64_t columns) {
    return shape_row_major(&(dotrt_shape){type, 2, {rows, columns}});
}

dotrt_shape with_strides(dotrt_shape matrix, int64_t row_stride, int64_t column_stride) {
    matrix.strides[0] = row_stride;
    matrix.strides[1] = column_stride;
    return matrix;
}

dotrt_program *new_program(void) {
    dotrt_program *program;
    expect_success(program_create("test", &program));
    return program;
}

static dotrt_error *add_guarded(dotrt_program *program, const struct request *request, int *value) {
    GUARD_ALLOCATIONS();
    return program_add(program, request, value);
}

int add_instruction(dotrt_program *program, struct request request) {
    int value = -1;
    expect_success(add_guarded(program, &request, &value));
    return value;
}

int add_parameter(dotrt_program *program, const char *name, dotrt_shape shape) {
    return add_instruction(program, (struct request){OP_PARAMETER, name, .shape = &shape});
}

dotrt_arrays *parameters_of(dotrt_program *program) {
    dotrt_arrays *arrays;
    expect_success(dotrt_arrays_create(program, DOTRT_PARAMETERS, &arrays));
    dotrt_program_release(program);
    return arrays;
}

dotrt_arrays *one_array(dotrt_shape shape) {
    dotrt_program *program = new_program();
    add_parameter(program, "x", shape);
    return parameters_of(program);
}

dotrt_arrays *two_arrays(dotrt_shape x, dotrt_shape weights) {
    dotrt_program *program = new_program();
    add_parameter(program, "x", x);
    add_parameter(program, "weights", weights);
    return parameters_of(program);
}

double value_at(const dotrt_arrays *arrays, int index, int64_t position) {
    const dotrt_shape *shape = &arrays_port(arrays, index)->shape;
    struct scalar value =
        element_load(shape->type, arrays->data[index], shape_offset(shape, position));
    return (double)scalar_convert(value, shape->type, DOTRT_F64).real;
}

void set_value(dotrt_arrays *arrays, int index, int64_t position, double value) {
    const dotrt_shape *shape = &arrays_port(arrays, index)->shape;
    element_store(shape->type, arrays->data[index], shape_offset(shape, position),
                  scalar_convert((struct scalar){.real = value}, DOTRT_F64, shape->type));
}

void expect_fixture_values(const dotrt_arrays *arrays, int index) {
    static const double values[] = {1, -2, 3, -4, 5, -6};

    for (int i = 0; i < 6; i++)
        cr_expect_eq(value_at(arrays, index, i), values[i], "element %d of %s is %g", i,
                     shape_text(&arrays_port(arrays, index)->shape).string,
                     value_at(arrays, index, i));
}

void enter_scratch_folder(void) {
    cr_assert_not_null(mkdtemp(scratch_folder));
    cr_assert_eq(chdir(scratch_folder), 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

void remove_scratch_folder(void) {
    cr_assert_eq(nftw(scratch_folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

int count_files(void) {
    DIR *folder = opendir(".");
    cr_assert_not_null(folder);

    int count = 0;
    while (readdir(folder))
        count++;

    cr_assert_eq(closedir(folder), 0);
    return count - 2; /* "." and ".." */
}

void save_bytes(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    cr_assert_not_null(file, "cannot create %s", path);
    cr_assert_eq(fwrite(bytes, 1, size, file), size);
    cr_assert_eq(fclose(file), 0);
}

size_t load_bytes(const char *path, void *bytes, size_t capacity) {
    FILE *file = fopen(path, "rb");
    cr_assert_not_null(file, "cannot open %s", path);

    size_t size = fread(bytes, 1, capacity, file);
    cr_assert_eq(fclose(file), 0);
    return size;
}
