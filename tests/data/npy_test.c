#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/numbers.h"
#include "tests/data/support.h"

TestSuite(npy, .init = enter_scratch_folder, .fini = remove_scratch_folder);

static void expect_refusal(dotrt_shape shape, const char *path, dotrt_code code,
                           const char *fragment) {
    dotrt_arrays *arrays = one_array(shape);
    expect_failure(dotrt_arrays_read(arrays, PATHS(path)), code, fragment);
    dotrt_arrays_release(arrays);
}

static void save_npy(const char *header, const void *data, size_t data_size) {
    char bytes[256];
    int size =
        snprintf(bytes, sizeof bytes, "\x93NUMPY\1%c%c%c%s", 0, (int)strlen(header), 0, header);
    memcpy(bytes + size, data, data_size);
    save_bytes("made.npy", bytes, size + data_size);
}

Test(npy, reads_what_numpy_writes_into_any_strides) {
    static const struct {
        const char *path;
        dotrt_type type;
    } files[] = {
        {FIXTURE("f32.npy"), DOTRT_F32},
        {FIXTURE("f32_version_2.npy"), DOTRT_F32},
        {FIXTURE("f32_version_3.npy"), DOTRT_F32},
        {FIXTURE("f32_fortran.npy"), DOTRT_F32},
        {FIXTURE("s16_big_endian.npy"), DOTRT_S16},
        {FIXTURE("c64_big_endian.npy"), DOTRT_C64},
        {FIXTURE("bf16.npy"), DOTRT_BF16},
        {FIXTURE("f8e4m3fn.npy"), DOTRT_F8E4M3FN},
        {FIXTURE("f8e5m2.npy"), DOTRT_F8E5M2},
        {FIXTURE("s4.npy"), DOTRT_S4},
        {FIXTURE("s8.npy"), DOTRT_S4},
        {FIXTURE("s8.npy"), DOTRT_S8},
    };
    static const int64_t strides[][2] = {{3, 1}, {1, 2}, {11, 3}, {3, 2}};

    for (int f = 0; f < COUNT_OF(files); f++) {
        for (int s = 0; s < COUNT_OF(strides); s++) {
            dotrt_arrays *arrays = one_array(
                with_strides(matrix_of(files[f].type, 2, 3), strides[s][0], strides[s][1]));
            expect_success(dotrt_arrays_read(arrays, PATHS(files[f].path)));
            expect_fixture_values(arrays, 0);
            dotrt_arrays_release(arrays);
        }
    }
}

Test(npy, reads_the_4_bit_floats_of_ml_dtypes) {
    static const double expected[] = {0.5, -1.5, 6, -6, 3, 0};
    dotrt_arrays *arrays = one_array(matrix_of(DOTRT_F4E2M1FN, 2, 3));

    expect_success(dotrt_arrays_read(arrays, PATHS(FIXTURE("f4e2m1fn.npy"))));
    for (int i = 0; i < COUNT_OF(expected); i++)
        cr_expect_eq(value_at(arrays, 0, i), expected[i]);
    dotrt_arrays_release(arrays);

    expect_refusal(matrix_of(DOTRT_F4E2M1FN, 2, 3), FIXTURE("f8e4m3fn.npy"), DOTRT_INVALID,
                   "range of f4e2m1fn");
}

Test(npy, writes_the_bytes_that_numpy_does) {
    dotrt_arrays *arrays = one_array(with_strides(matrix_of(DOTRT_F32, 2, 3), 1, 5));
    expect_success(dotrt_arrays_read(arrays, PATHS(FIXTURE("f32.npy"))));
    expect_success(dotrt_arrays_write(arrays, PATHS("out.npy")));
    dotrt_arrays_release(arrays);

    char expected[256];
    char written[256];
    size_t size = load_bytes(FIXTURE("f32.npy"), expected, sizeof expected);
    cr_assert_eq(load_bytes("out.npy", written, sizeof written), size);
    cr_assert_arr_eq(written, expected, size);
}

static void expect_round_trip(dotrt_shape from, dotrt_shape to) {
    dotrt_arrays *written = one_array(from);
    dotrt_arrays *loaded = one_array(to);

    expect_success(dotrt_arrays_randomize(written, 1, 0));
    expect_success(dotrt_arrays_write(written, PATHS("out.npy")));
    expect_success(dotrt_arrays_read(loaded, PATHS("out.npy")));
    expect_success(dotrt_arrays_compare(loaded, written, 0));

    dotrt_arrays_release(written);
    dotrt_arrays_release(loaded);
}

Test(npy, round_trips_every_type) {
    for (int type = FIRST_TYPE; type < TYPE_END; type++) {
        dotrt_shape several_chunks = matrix_of(type, 131, 133);
        dotrt_shape repeated_rows = with_strides(matrix_of(type, 3, 5), 0, 1);

        expect_round_trip(several_chunks, with_strides(several_chunks, 1, 140));
        expect_round_trip(with_strides(several_chunks, 1, 131), several_chunks);
        expect_round_trip(repeated_rows, repeated_rows);
        expect_round_trip((dotrt_shape){type}, (dotrt_shape){type});
        expect_round_trip(vector_of(type, 0), vector_of(type, 0));
    }
}

Test(npy, takes_no_fp8_type_for_another) {
    expect_refusal(matrix_of(DOTRT_F8E5M2, 2, 3), FIXTURE("f8e4m3fn.npy"), DOTRT_INVALID,
                   "which is another type");
    expect_refusal(matrix_of(DOTRT_F8E4M3FN, 2, 3), FIXTURE("f8e5m2.npy"), DOTRT_INVALID,
                   "the file holds f8e5m2[2,3]");

    for (int type = FIRST_TYPE; type < TYPE_END; type++) {
        dotrt_arrays *written = one_array(vector_of(type, 2));
        expect_success(dotrt_arrays_write(written, PATHS("out.npy")));
        dotrt_arrays_release(written);

        for (int other = FIRST_TYPE; type_is_fp8(type) && other < TYPE_END; other++) {
            if (other != type)
                expect_refusal(vector_of(other, 2), "out.npy", DOTRT_INVALID, type_name(type));
        }
    }
}

Test(npy, raw_bytes_are_checked_against_their_named_type_or_their_range) {
    expect_refusal(matrix_of(DOTRT_F8E4M3FN, 2, 3), FIXTURE("s4.npy"), DOTRT_INVALID, "as in int4");
    expect_refusal(matrix_of(DOTRT_S4, 2, 3), FIXTURE("f8e4m3fn.npy"), DOTRT_INVALID,
                   "range of s4");

    save_npy("{'descr': [('f8e4m3fnuz', '|V1')], 'fortran_order': False, 'shape': (1,)}", "\10", 1);
    expect_refusal(vector_of(DOTRT_F8E4M3FN, 1), "made.npy", DOTRT_INVALID, "holds f8e4m3fnuz[1]");

    dotrt_arrays *arrays = one_array(vector_of(DOTRT_F8E4M3FNUZ, 1));
    expect_success(dotrt_arrays_read(arrays, PATHS("made.npy")));
    cr_expect_eq(value_at(arrays, 0, 0), 0x1p-7);
    dotrt_arrays_release(arrays);
}

Test(npy, refuses_values_that_disagree_at_one_address) {
    dotrt_shape shape = matrix_of(DOTRT_F32, 2, 3);
    expect_refusal(with_strides(shape, 0, 1), FIXTURE("f32.npy"), DOTRT_INVALID,
                   "element [1,0] is -4, but in f32[2,3] with strides (0,1) it shares its address "
                   "with an element that is 1");
    expect_refusal(with_strides(shape, 2, 1), FIXTURE("f32_fortran.npy"), DOTRT_INVALID,
                   "element [0,2] is 3");
}

Test(npy, refuses_a_value_too_large_for_four_bits) {
    save_npy("{'descr': '|i1', 'fortran_order': False, 'shape': (2,)}", "\7\10", 2);
    expect_refusal(vector_of(DOTRT_S4, 2), "made.npy", DOTRT_INVALID,
                   "element [1] is 8, which is outside the range of s4");
}

Test(npy, makes_each_pred_zero_or_one) {
    save_npy("{\"shape\":(2L,),\"descr\":\"|b1\",\"fortran_order\":False}", "\0\377", 2);
    dotrt_arrays *arrays = one_array(vector_of(DOTRT_PRED, 2));

    expect_success(dotrt_arrays_read(arrays, PATHS("made.npy")));
    cr_expect_arr_eq(dotrt_arrays_data(arrays, 0), "\0\1", 2);
    dotrt_arrays_release(arrays);
}

Test(npy, names_both_types_and_shapes) {
    expect_refusal(matrix_of(DOTRT_S32, 2, 3), FIXTURE("f32.npy"), DOTRT_INVALID,
                   "f32.npy: parameter 0 ('x'): it is s32[2,3], but the file holds f32[2,3]");
    expect_refusal(matrix_of(DOTRT_F32, 3, 2), FIXTURE("f32.npy"), DOTRT_INVALID,
                   "it is f32[3,2], but the file holds f32[2,3]");
    expect_refusal(matrix_of(DOTRT_F16, 2, 3), FIXTURE("bf16.npy"), DOTRT_INVALID,
                   "the file holds '<V2'[2,3]");
    expect_refusal(vector_of(DOTRT_F32, 2), FIXTURE("structured.npy"), DOTRT_UNSUPPORTED,
                   "structured");
}

Test(npy, refuses_malformed_headers) {
    static const char *const cases[][2] = {
        {"{'descr': '<f4', 'shape': ()}", "lacks the key 'fortran_order'"},
        {"{'colour': 1}", "unknown key 'colour'"},
        {"{'descr': '<f4", "expected the end of the string"},
        {"{'fortran_order': 0}", "expected True or False at its byte 18"},
        {"{'shape': (-1,)}", "expected a size"},
        {"{'shape': (99999999999999999999,)}", "expected a size"},
        {"{'shape': (1 2)}", "expected ',' or ')'"},
        {"{} x", "expected only spaces"},
        {"{'descr': '<f4', 'fortran_order': False, 'shape': (999999999999, 999999999999)}",
         "the file holds f32[999999999999,999999999999]"},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        save_npy(cases[i][0], "", 0);
        expect_refusal(vector_of(DOTRT_F32, 1), "made.npy", DOTRT_INVALID, cases[i][1]);
    }

    save_bytes("made.npy", "\x93NUMPY\2\0\377\377\377\377", 12);
    expect_refusal(vector_of(DOTRT_F32, 1), "made.npy", DOTRT_UNSUPPORTED, "claims 4294967295");
    save_bytes("made.npy", "\x93NUMPY\4\0", 8);
    expect_refusal(vector_of(DOTRT_F32, 1), "made.npy", DOTRT_UNSUPPORTED, "version is 4.0");
}

Test(npy, refuses_every_length_but_the_right_one) {
    dotrt_shape shape = matrix_of(DOTRT_F32, 2, 3);
    char bytes[256] = {0};
    size_t size = load_bytes(FIXTURE("f32.npy"), bytes, sizeof bytes);

    for (size_t cut = 0; cut < size; cut++) {
        save_bytes("cut.npy", bytes, cut);
        expect_refusal(shape, "cut.npy", DOTRT_INVALID, "truncated");
    }
    expect_refusal(shape, "cut.npy", DOTRT_INVALID, "has 151 bytes, but its header describes 152");

    save_bytes("long.npy", bytes, size + 1);
    expect_refusal(shape, "long.npy", DOTRT_INVALID, "goes on past the 152 bytes");
}

Test(npy, refuses_a_file_that_is_not_an_array) {
    dotrt_shape shape = vector_of(DOTRT_F32, 1);
    save_bytes("text", "1, 2, 3, 4\n", 11);
    save_bytes("zip", "PK\3\4\55\0\0\0", 8);

    expect_refusal(shape, "text", DOTRT_INVALID, "text: this is neither");
    expect_refusal(shape, "zip", DOTRT_UNSUPPORTED, ".npz");
    expect_refusal(shape, "absent.npy", DOTRT_IO, "absent.npy: cannot open");
    expect_refusal(shape, ".", DOTRT_INVALID, "the folder has no .safetensors file");
}

Test(npy, needs_one_file_for_each_array) {
    dotrt_arrays *arrays = two_arrays(matrix_of(DOTRT_S8, 2, 3), matrix_of(DOTRT_F32, 2, 3));

    expect_failure(dotrt_arrays_read(arrays, PATHS(FIXTURE("s8.npy"))), DOTRT_INVALID,
                   "the program has 2 parameters: parameter 1 ('weights'): it is not in");
    expect_failure(
        dotrt_arrays_read(arrays, PATHS(FIXTURE("s8.npy"), FIXTURE("f32.npy"), FIXTURE("s4.npy"))),
        DOTRT_INVALID, "s4.npy: there is no parameter left for this file: the program has 2");
    dotrt_arrays_release(arrays);
}

Test(npy, reads_a_pipe_as_standard_input) {
    char bytes[256];
    size_t size = load_bytes(FIXTURE("f32.npy"), bytes, sizeof bytes);
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    cr_assert_eq(write(ends[1], bytes, size), (ssize_t)size);
    cr_assert_eq(close(ends[1]), 0);
    cr_assert_eq(dup2(ends[0], STDIN_FILENO), STDIN_FILENO);

    dotrt_arrays *arrays = one_array(matrix_of(DOTRT_F32, 2, 3));
    expect_success(dotrt_arrays_read(arrays, PATHS("-")));
    expect_fixture_values(arrays, 0);
    dotrt_arrays_release(arrays);
}
