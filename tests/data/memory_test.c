/* Each allocation fails in turn. */
#include "tests/data/support.h"

#include <string.h>

#include "tests/support/allocations.h"

TestSuite(memory, .init = enter_scratch_folder, .fini = remove_scratch_folder);

static dotrt_error *use_everything(dotrt_program *program, dotrt_arrays **arrays) {
    TRY(dotrt_arrays_create(program, DOTRT_PARAMETERS, arrays));
    TRY(dotrt_arrays_randomize(*arrays, 1, 0));
    TRY(dotrt_arrays_write(*arrays, PATHS("all.safetensors")));
    TRY(dotrt_arrays_read(*arrays, PATHS("all.safetensors")));
    TRY(dotrt_arrays_read(*arrays, PATHS(".")));
    TRY(dotrt_files_verify(PATHS("a.npy"), PATHS(".")));
    TRY(dotrt_arrays_write(*arrays, PATHS("a.npy", "b.npy")));
    return dotrt_arrays_read(*arrays, PATHS("a.npy", "b.npy"));
}

Test(memory, each_allocation_may_fail) {
    static const char index[] = "{\"weight_map\": {\"0\": \"all.safetensors\"}}";
    dotrt_program *program = new_program();
    add_parameter(program, "x", vector_of(DOTRT_F32, 3));
    add_parameter(program, "repeated", with_strides(matrix_of(DOTRT_S8, 2, 140000), 0, 1));
    save_bytes("m.safetensors.index.json", index, strlen(index));
    include_janssons_allocations();

    int failures = 0;
    for (bool finished = false; !finished; failures += !finished) {
        dotrt_arrays *arrays = NULL;
        fail_allocation(failures, false);
        dotrt_error *error = use_everything(program, &arrays);
        finished = !restore_allocations();

        cr_expect_eq(dotrt_error_code(error), finished ? DOTRT_OK : DOTRT_OUT_OF_MEMORY,
                     "allocation %d: %s", failures, dotrt_error_message(error));
        cr_expect(count_files() <= 2 || count_files() == 4, "allocation %d left a file", failures);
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
    fail_allocation(1, false);
    expect_failure(dotrt_arrays_create(program, DOTRT_PARAMETERS, &arrays), DOTRT_OUT_OF_MEMORY,
                   "parameter 0 ('x'): out of host memory for the 4000 bytes of f32[1000]");
    cr_expect_null(arrays);
    dotrt_program_release(program);
}
