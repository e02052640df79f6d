#include <string.h>

#include "base/numbers.h"
#include "tests/data/support.h"

TestSuite(safetensors, .init = enter_scratch_folder, .fini = remove_scratch_folder);

static dotrt_arrays *fixture_arrays(const char *first_name, const char *second_name) {
    dotrt_program *program = new_program();
    add_parameter(program, first_name, matrix_of(DOTRT_S8, 2, 3));
    add_parameter(program, second_name, with_strides(matrix_of(DOTRT_F32, 2, 3), 1, 4));
    return parameters_of(program);
}

static void expect_binding(dotrt_arrays *arrays, const char *const *paths, size_t count) {
    expect_success(dotrt_arrays_read(arrays, paths, count));
    expect_fixture_values(arrays, 0);
    expect_fixture_values(arrays, 1);
    dotrt_arrays_release(arrays);
}

Test(safetensors, binds_by_name_or_by_position) {
    expect_binding(fixture_arrays("x", "weights"), PATHS(FIXTURE("named.safetensors")));
    expect_binding(fixture_arrays("x", "weights"), PATHS(FIXTURE("numbered.safetensors")));
}

Test(safetensors, prefers_positions_to_names_that_are_numbers) {
    expect_binding(fixture_arrays("1", "0"), PATHS(FIXTURE("numbered.safetensors")));
}

Test(safetensors, leaves_the_other_arrays_to_npy_files) {
    dotrt_program *program = new_program();
    add_parameter(program, "weights", matrix_of(DOTRT_BF16, 2, 3));
    add_parameter(program, "x", matrix_of(DOTRT_F32, 2, 3));

    expect_binding(parameters_of(program),
                   PATHS(FIXTURE("weights.safetensors"), FIXTURE("f32.npy")));
}

Test(safetensors, refuses_unknown_and_repeated_tensors) {
    dotrt_arrays *arrays = fixture_arrays("x", "weight");

    expect_failure(dotrt_arrays_read(arrays, PATHS(FIXTURE("named.safetensors"))), DOTRT_INVALID,
                   "no key names 'weight', and the nearest unused one is 'weights'");
    expect_failure(dotrt_arrays_read(arrays, PATHS(FIXTURE("named.safetensors"),
                                                   FIXTURE("numbered.safetensors"))),
                   DOTRT_INVALID, "parameter 0 ('x'): it is given twice");
    dotrt_arrays_release(arrays);
}

#define TENSOR(dtype, shape, offsets)                                                              \
    "{\"x\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}}"

Test(safetensors, refuses_malformed_headers) {
    static const char *const cases[][2] = {
        {TENSOR("F16", "2", "0,4"), "it is f32[2], whose dtype is F32, but the tensor's is F16"},
        {TENSOR("F32", "1,2", "0,8"), "it is f32[2], but the tensor is f32[1,2]"},
        {TENSOR("F32", "2.0", "0,8"), "item 0 of \"shape\" is not a whole number"},
        {TENSOR("F32", "2", "0,99999999999"), "offsets are 0 and 99999999999"},
        {TENSOR("F32", "2", "4,12"), "begins at offset 4, but the data before it ends at 0"},
        {TENSOR("F32", "2", "-8,0"), "item 0 of \"data_offsets\" is not a whole number"},
        {TENSOR("F32", "2", "8"), "must have 2 numbers, but has 1"},
        {"{\"x\":3}", "\"data_offsets\" must be a list"},
        {"{\"x\":{\"data_offsets\":[0,8]}}", "\"dtype\" must be a string"},
        {TENSOR("F32", "2", "8,0"), "no file has data from offset 8 to 0"},
        {"{\"x\":1,\"x\":1}", "duplicate"},
        {"{\"7\":{\"data_offsets\":[0,8]}}", "no parameter has this name"},
        {"{\"x\"", "malformed at its byte 4"},
        {"[]", "not one JSON object"},
    };
    dotrt_arrays *arrays = one_array(vector_of(DOTRT_F32, 2));

    for (int i = 0; i < COUNT_OF(cases); i++) {
        char bytes[256] = {0};
        uint64_t size = strlen(cases[i][0]);
        memcpy(bytes, &size, sizeof size);
        memcpy(bytes + sizeof size, cases[i][0], size);

        save_bytes("made", bytes, sizeof size + size + 8);
        expect_failure(dotrt_arrays_read(arrays, PATHS("made")), DOTRT_INVALID, cases[i][1]);
    }
    dotrt_arrays_release(arrays);
}

Test(safetensors, refuses_every_length_but_the_right_one) {
    dotrt_arrays *arrays = fixture_arrays("x", "weights");
    char bytes[512] = {0};
    size_t size = load_bytes(FIXTURE("named.safetensors"), bytes, sizeof bytes);

    for (size_t cut = 0; cut < size; cut++) {
        save_bytes("cut", bytes, cut);
        expect_failure(dotrt_arrays_read(arrays, PATHS("cut")), DOTRT_INVALID, "truncated");
    }

    save_bytes("long", bytes, size + 1);
    expect_failure(dotrt_arrays_read(arrays, PATHS("long")), DOTRT_INVALID, "goes on past");
    dotrt_arrays_release(arrays);
}

Test(safetensors, writes_the_bytes_that_the_library_does) {
    dotrt_arrays *arrays = fixture_arrays("x", "weights");
    expect_success(dotrt_arrays_read(arrays, PATHS(FIXTURE("named.safetensors"))));
    expect_success(dotrt_arrays_write(arrays, PATHS("out.safetensors")));
    dotrt_arrays_release(arrays);

    char expected[512];
    char written[512];
    size_t size = load_bytes(FIXTURE("numbered.safetensors"), expected, sizeof expected);
    cr_assert_eq(load_bytes("out.safetensors", written, sizeof written), size);
    cr_assert_arr_eq(written, expected, size);
}

static bool format_lacks(dotrt_type type) {
    return type_bits(type) == 4 || type == DOTRT_F8E4M3 || type == DOTRT_F8E3M4 ||
           type == DOTRT_F8E4M3B11FNUZ || type == DOTRT_C128;
}

Test(safetensors, round_trips_the_types_that_it_names) {
    for (int type = FIRST_TYPE; type < TYPE_END; type++) {
        dotrt_arrays *written = two_arrays(matrix_of(type, 5, 7), vector_of(type, 0));
        dotrt_arrays *loaded = two_arrays(matrix_of(type, 5, 7), vector_of(type, 0));
        expect_success(dotrt_arrays_randomize(written, 1, 0));
        dotrt_error *error = dotrt_arrays_write(written, PATHS("out.safetensors"));

        if (format_lacks(type)) {
            expect_failure(error, DOTRT_UNSUPPORTED, "use .npy files");
        } else {
            expect_success(error);
            expect_success(dotrt_arrays_read(loaded, PATHS("out.safetensors")));
            expect_success(dotrt_arrays_compare(loaded, written, 0));
        }
        dotrt_arrays_release(written);
        dotrt_arrays_release(loaded);
    }
}
