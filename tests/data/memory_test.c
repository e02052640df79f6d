/* The linker sends the library's allocations here, so that each can fail in turn. */
#include <errno.h>
#include <jansson.h>
#include <stdlib.h>

#include "tests/data/support.h"

void *real_malloc(size_t size) __asm__("__real_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *failing_malloc(size_t size) __asm__("__wrap_malloc");
void *failing_calloc(size_t count, size_t size) __asm__("__wrap_calloc");

/* The allocation that finds this at 0 fails. */
static int countdown = -1;

static bool allocation_fails(void) {
    if (countdown < 0 || countdown-- > 0)
        return false;

    errno = ENOMEM;
    return true;
}

void *failing_malloc(size_t size) {
    return allocation_fails() ? NULL : real_malloc(size);
}

void *failing_calloc(size_t count, size_t size) {
    return allocation_fails() ? NULL : real_calloc(count, size);
}

TestSuite(memory, .init = enter_scratch_folder, .fini = remove_scratch_folder);

static dotrt_error *use_everything(dotrt_program *program, dotrt_arrays **arrays) {
    TRY(dotrt_arrays_create(program, DOTRT_PARAMETERS, arrays));
    TRY(dotrt_arrays_randomize(*arrays, 1, 0));
    TRY(dotrt_arrays_write(*arrays, PATHS("all.safetensors")));
    TRY(dotrt_arrays_read(*arrays, PATHS("all.safetensors")));
    TRY(dotrt_arrays_write(*arrays, PATHS("a.npy", "b.npy")));
    return dotrt_arrays_read(*arrays, PATHS("a.npy", "b.npy"));
}

Test(memory, each_allocation_may_fail) {
    dotrt_program *program = new_program();
    add_parameter(program, "x", vector_of(DOTRT_F32, 3));
    add_parameter(program, "repeated", with_strides(matrix_of(DOTRT_S8, 2, 140000), 0, 1));
    json_set_alloc_funcs(failing_malloc, free);

    int failures = 0;
    for (bool finished = false; !finished; failures += !finished) {
        dotrt_arrays *arrays = NULL;
        countdown = failures;
        dotrt_error *error = use_everything(program, &arrays);
        finished = countdown >= 0;
        countdown = -1;

        cr_expect_eq(dotrt_error_code(error), finished ? DOTRT_OK : DOTRT_OUT_OF_MEMORY,
                     "allocation %d: %s", failures, dotrt_error_message(error));
        cr_expect(count_files() <= 1 || count_files() == 3, "allocation %d left a file", failures);
        dotrt_error_free(error);
        dotrt_arrays_release(arrays);
    }

    cr_expect_gt(failures, 10);
    dotrt_program_release(program);
}

Test(memory, names_the_array_that_does_not_fit) {
    dotrt_program *program = new_program();
    add_parameter(program, "x", vector_of(DOTRT_F32, 1000));

    dotrt_arrays *arrays;
    countdown = 1;
    expect_failure(dotrt_arrays_create(program, DOTRT_PARAMETERS, &arrays), DOTRT_OUT_OF_MEMORY,
                   "parameter 0 ('x'): out of host memory for the 4000 bytes of f32[1000]");
    cr_expect_null(arrays);
    dotrt_program_release(program);
}
