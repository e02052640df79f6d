/* dotrt run and dotrt einsum: values, files, and refusals. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/command/shell.h"

#define RUN "dotrt run \"$fixtures/product.hlo\" "
#define RUN_ON_FILES RUN "--input x.npy --input w.npy "

static const float x[] = {1, 2, 3, 4, 5, 6}, w[] = {7, 8, 9, 10, 11, 12};
static const float y[] = {58, 64, 139, 154}, negated[] = {-58, -64, -139, -154};

/* The files are spelled out here, so that the command's own writers have no part in them. */
static void save_npy(const char *path, int rows, int columns, const float *values) {
    char bytes[256] = "\x93NUMPY\1\0\x76\0", header[118];
    size_t size = sizeof(float) * rows * columns;

    snprintf(header, sizeof header, "{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d)}",
             rows, columns);
    snprintf(bytes + 10, sizeof bytes - 10, "%-117s\n", header);
    memcpy(bytes + 128, values, size);
    save_bytes(path, bytes, 128 + size);
}

static void save_named_inputs(const char *path) {
    char bytes[256] = {(char)128};

    snprintf(bytes + 8, sizeof bytes - 8, "%-128s",
             "{\"w\":{\"dtype\":\"F32\",\"shape\":[3,2],\"data_offsets\":[0,24]},"
             "\"x\":{\"dtype\":\"F32\",\"shape\":[2,3],\"data_offsets\":[24,48]}}");
    memcpy(bytes + 136, w, sizeof w);
    memcpy(bytes + 160, x, sizeof x);
    save_bytes(path, bytes, 184);
}

/* Both formats end with their elements. */
static void expect_ending(const char *path, const float *values, size_t size) {
    char bytes[1024];
    size_t length = load_bytes(path, bytes, sizeof bytes);

    cr_assert_gt(length, size);
    cr_expect_arr_eq(bytes + length - size, values, size, "%s has other values", path);
}

enum {
    INPUT_FILES = 2
};

static void save_inputs(void) {
    enter_scratch_folder();
    save_npy("x.npy", 2, 3, x);
    save_npy("w.npy", 3, 2, w);
}

TestSuite(run, .init = save_inputs, .fini = remove_scratch_folder);

Test(run, prints_the_results) {
    expect_out(RUN_ON_FILES, 0, "y = f32[2,2] {58, 64, 139, 154}\n");
    expect_out(RUN "--input w.npy --input x.npy", 0, "y = f32[2,2] {58, 64, 139, 154}\n");
    expect_out(RUN_ON_FILES "--no-graph --solver loops", 0, "{-58, -64, -139, -154}\n");
}

Test(run, writes_npy_files) {
    expect_err(RUN_ON_FILES "--output y.npy --output negated.npy --check", 0, "check passed");
    expect_ending("y.npy", y, sizeof y);
    expect_ending("negated.npy", negated, sizeof negated);
}

Test(run, reads_and_writes_safetensors) {
    static const float both[] = {58, 64, 139, 154, -58, -64, -139, -154};
    save_named_inputs("in.safetensors");

    cr_expect_eq(shell(RUN "--input in.safetensors --output out.safetensors").status, 0);
    expect_ending("out.safetensors", both, sizeof both);
    expect_err(RUN_ON_FILES "--expect out.safetensors", 0, "the results are as expected");
}

Test(run, compares_with_expected_files) {
    save_npy("y.npy", 2, 2, y);
    save_npy("negated.npy", 2, 2, negated);
    save_npy("off.npy", 2, 2, (float[]){58, 64, 140, 154});

    expect_err(RUN_ON_FILES "--expect y.npy --expect negated.npy", 0, "as expected");
    expect_err(RUN_ON_FILES "--expect off.npy --expect negated.npy", 1,
               "result 0 ('y'): element [1,0] is 139, but 140 is expected");
    expect_err(RUN_ON_FILES "--expect off.npy --expect negated.npy --tolerance 0.01", 0,
               "as expected");
}

/* Both programs give zeros where 1e-5 is expected, beside a value of 1000. */
Test(run, only_a_cancellation_excuses_small_values_beside_a_large_one) {
    static const char program[] =
        "a = f32[8,2] constant({{1000,0},{%s},{%s},{%s},{%s},{%s},{%s},{%s}})\n"
        "b = f32[2,1] parameter(0)\n"
        "y = dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}";
    save_npy("b.npy", 2, 1, (float[]){1, 1});
    save_npy("y.npy", 8, 1, (float[]){1000, 1e-5F, 1e-5F, 1e-5F, 1e-5F, 1e-5F, 1e-5F, 1e-5F});

    for (int cancels = 0; cancels < 2; cancels++) {
        const char *row = cancels ? "300,-300" : "0,0";
        char text[256];
        snprintf(text, sizeof text, program, row, row, row, row, row, row, row);
        save_text("p.hlo", text);
        expect_err("dotrt run p.hlo --input b.npy --expect y.npy", !cancels,
                   cancels ? "as expected" : "7 of 8 elements differ");
    }
}

Test(run, an_expected_tensor_is_never_skipped) {
    save_named_inputs("in.safetensors");
    expect_err(RUN_ON_FILES "--expect in.safetensors", 2, "no result has this name");
}

Test(run, bench_says_when_it_times_values_that_are_not_finite) {
    save_npy("x.npy", 2, 3, (float[]){1, 2, NAN, 4, 5, 6});
    struct outcome outcome =
        shell("dotrt bench \"$fixtures/product.hlo\" --input x.npy --input w.npy --json");

    expect_words(outcome.err, "NaNs or infinities (1 in the inputs, 4 in the results)");
    expect_words(outcome.out, "\"nonfinite_inputs\": 1, \"nonfinite_results\": 4");
    cr_expect_str_empty(shell("dotrt bench \"$fixtures/product.hlo\" --device cpu").err);

    /* The first run's values are finite, but each launch doubles the parameter. */
    save_text("grows.hlo", "HloModule m, input_output_alias={ {}: (0, {}, may-alias) }\n"
                           "ENTRY e { x = f16[4] parameter(0)\n ROOT y = f16[4] add(x, x) }");
    expect_err("dotrt bench grows.hlo", 0, "4 in the results");

    save_text("hidden.hlo", "x = f32[64,64] parameter(0)\n l = log(x)\n"
                            "d = dot(l, l), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
                            "y = compare(d, d), direction=EQ");
    expect_err("dotrt bench hidden.hlo", 0, "hidden.hlo: timed on NaNs");
}

Test(run, the_seed_decides_the_random_inputs) {
    cr_expect_str_eq(shell(RUN "--seed 5").out, shell(RUN "--seed=5").out);
    cr_expect_str_neq(shell(RUN "--seed 5").out, shell(RUN "--seed 6").out);
}

Test(run, takes_a_program_or_an_array_from_a_pipe) {
    expect_out("cat \"$fixtures/product.hlo\" | dotrt run - --input x.npy --input w.npy", 0,
               "{58, 64, 139, 154}");
    expect_out("cat w.npy | " RUN "--input x.npy --input -", 0, "{58, 64, 139, 154}");
}

Test(run, einsum_takes_the_same_options) {
    expect_out("dotrt einsum 'ij,jk->ki' 'f32[2,3]' 'f32[3,2]' --input x.npy --input w.npy --check",
               0, "{58, 139, 64, 154}");
    expect_out("dotrt einsum 'ij->' 'f32[2,3]' --input x.npy", 0, "21");
    expect_err("dotrt einsum 'ij,jk->ik' 'f32[2,3]' 'f32[4,2]'", 2, "'j'");
    expect_err("dotrt einsum 'ij->i' 'f33[2,3]'", 2, "f33");
}

Test(run, a_check_that_overflows_does_not_pass) {
    expect_err("dotrt einsum 'ij,jk->ik' 'f16[8,64]' 'f16[64,8]' --check", 0, "check passed");
    expect_err("dotrt einsum 'ij,jk->ik' 'f16[8,64]' 'f16[64,8]' --check --input-scale 20000", 1,
               "overflowed on the generated inputs");
}

Test(run, bad_input_leaves_no_output) {
    expect_err("sed 's/w = f32.3/w = f32[4/' \"$fixtures/product.hlo\" >bad.hlo;"
               "dotrt run bad.hlo --output out.safetensors; status=$?; rm bad.hlo; exit $status",
               2, "bad.hlo:6: instruction 'y': ");
    expect_err("sed 's/w = f32.3/w = f32[4/' \"$fixtures/product.hlo\" | dotrt run -", 2,
               "f32[4,2]");
    expect_err(RUN "--input w.npy --input w.npy --output out.safetensors", 2, "w.npy: ");
    expect_err(RUN "--input x.npy --output out.safetensors", 2, "'w'");
    expect_err("head -c 140 w.npy | " RUN "--input x.npy --input - --output out.safetensors", 2,
               "'w'");
    expect_err(RUN_ON_FILES "--expect absent.npy --output out.safetensors", 2, "absent.npy");
    expect_err("dotrt run absent.hlo --output out.npy", 2, "absent.hlo: cannot open the file");
    cr_expect_eq(count_files(), INPUT_FILES);
}

/* The input file is missing too, so a different error would appear if the work had begun. */
Test(run, bad_outputs_are_refused_before_the_work) {
    expect_err(RUN "--input absent.npy --output y.npy", 2,
               "has 2 results, but there is 1 .npy file");
    expect_err(RUN "--input absent.npy --output y.txt", 2,
               "y.txt: the name must end in .npy or .safetensors");
    expect_err(RUN "--input absent.npy --output y.npy --output y.npy", 2, "the same file");
    expect_err(RUN "--input absent.npy --output nowhere/y.safetensors", 2,
               "nowhere/y.safetensors: cannot create");
    cr_expect_eq(count_files(), INPUT_FILES);
}

Test(run, too_large_an_array_is_refused_with_its_size) {
    expect_err("dotrt einsum 'i,j->ij' 'f32[16777216]' 'f32[1048576]'", 2,
               "'einsum' needs at least 131072.1 GiB of host memory");
}

/* Each array alone would fit, and an overcommitting kernel would grant them all. */
Test(run, too_large_a_total_is_refused) {
    long count = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 12;
    struct outcome outcome = shell("dotrt einsum 'i,i->' 'f32[%ld]' 'f32[%ld]'", count, count);

    cr_expect_eq(outcome.status, 2);
    expect_words(outcome.err, "GiB of host memory, but there are");
}

Test(run, too_large_an_intermediate_is_refused) {
    save_text("wide.hlo", "a = f32[4194304,2] parameter(0)\n"
                          "b = dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={1}\n"
                          "c = dot(b, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n");
    expect_err("dotrt run wide.hlo", 2, "needs at least 65536.1 GiB");
}

Test(run, a_limit_on_memory_gives_a_result_or_an_error_and_no_hang, .timeout = 120) {
#ifdef DOTRT_SANITIZED
    cr_skip_test("a sanitizer needs unlimited address space");
#endif
    static const char line[] = "ulimit -v %d; export OPENBLAS_NUM_THREADS=2; dotrt einsum ij,jk "
                               "'f64[512,512]' 'f64[512,512]' --device cpu --check";

    expect_words(shell(line, 150000).err, "OpenBLAS needs");
    expect_words(shell(line, 300000).err, "check passed");
}

/* The driver or else the build lacks something, since the shell hides any GPU. */
Test(run, devices_reports_what_is_there_and_what_is_not) {
    expect_out("OPENBLAS_NUM_THREADS=1 dotrt devices | grep '^cpu .*OpenBLAS'", 0, "on 1 thread");
    expect_out("dotrt devices | grep '^cuda\\|^driver'", 0, " unavailable: ");
}

Test(run, an_unusable_gpu_is_skipped_with_the_reason) {
    static const char line[] =
        "echo 'int cuInit(int flags) { return %d; }' | cc -shared -xc - -o libcuda.so.1 && "
        "export LD_LIBRARY_PATH=.:$LD_LIBRARY_PATH && dotrt einsum i,i 'f32[2]' 'f32[2]'";
    enum {
        NO_DEVICE = 100,
        DRIVER_MISMATCH = 803,
    };

    struct outcome outcome = shell(line, DRIVER_MISMATCH);
    cr_expect_eq(outcome.status, 0);
    expect_words(outcome.err, "using the CPU, since the GPU cannot be used: ");
    cr_expect_null(strstr(shell(line, NO_DEVICE).err, "GPU"));
}
