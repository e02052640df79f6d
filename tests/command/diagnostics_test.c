/* DOTRT_LOG and DOTRT_CHECK_NUMERICS. */
#include <string.h>

#include "tests/command/shell.h"

#define PRODUCT "\"$fixtures/product.hlo\" "

COMMAND_SUITE(diagnostics);

static int count_words(const char *text, const char *words) {
    int count = 0;
    for (; (text = strstr(text, words)); text++)
        count++;
    return count;
}

Test(diagnostics, a_trace_has_each_call) {
    expect_err("DOTRT_LOG=trace dotrt run " PRODUCT, 0, "product on cpu: (f32[2,3] x at 0x");
    expect_err("DOTRT_LOG=trace dotrt run --no-graph " PRODUCT, 0, ") -> (f32[2,2] y at 0x");
    expect_err("DOTRT_LOG=trace,loud dotrt run " PRODUCT, 2, "the choices are");
    cr_expect_null(strstr(shell("dotrt run " PRODUCT).err, "dotrt:"));
}

Test(diagnostics, the_command_for_a_call_comes_once_and_runs) {
    save_text("sized.hlo", "x = f32[n<=9,4] parameter(0)\nROOT d = dot(x, x), "
                           "lhs_contracting_dims={0}, rhs_contracting_dims={0}");
    struct outcome outcome =
        shell("DOTRT_LOG=bench dotrt bench sized.hlo --device cpu --size n=5 --solver loops");
    cr_assert_eq(count_words(outcome.err, "dotrt: dotrt bench - --device cpu --solver loops <<"),
                 1);

    outcome = shell("%s", outcome.err + strlen("dotrt: "));
    cr_expect_eq(outcome.status, 0, "%s", outcome.err);
    expect_words(outcome.out, "us a run");
    expect_err("DOTRT_LOG=bench dotrt run sized.hlo --size n=5", 0, "f32[5,4]");
}

Test(diagnostics, a_profile_counts_equal_problems_together) {
    save_text("twice.hlo",
              "x = f64[6,6] parameter(0)\n"
              "a = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
              "ROOT b = dot(a, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}");

    expect_out("DOTRT_LOG=profile dotrt run twice.hlo --solver openblas 2>&1 | "
               "awk '/gemm by openblas, f64 m=6 n=6 k=6/ { print \"count\", $2 }'",
               0, "count 2\n");
}

static void save_overflow(void) {
    save_text("overflow.hlo",
              "x = f32[2,2] parameter(0)\n"
              "square = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
              "grown = exponential(square)\n"
              "ROOT y = dot(grown, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}");
    save_text("large.hlo", "ROOT x = f32[2,2] constant({{10, 0}, {1e-40, 1}})");
    save_text("spoilt.hlo", "ROOT x = f32[2,2] constant({{1, nan}, {0, 1}})");
    expect_err("dotrt run large.hlo --output large.npy; dotrt run spoilt.hlo --output spoilt.npy",
               0, "device");
}

Test(diagnostics, the_first_thunk_with_a_nan_or_an_infinity_is_named) {
    save_overflow();
    expect_err("DOTRT_CHECK_NUMERICS=fail dotrt run overflow.hlo --input large.npy", 1,
               "(elementwise for 'grown') writes 'grown', f32[2,2], with 0 NaN, 1 infinite");
    expect_err("DOTRT_CHECK_NUMERICS=fail dotrt run overflow.hlo --input spoilt.npy", 1,
               "(gemm for 'square') reads 'x', f32[2,2], with 1 NaN");

    struct outcome warned =
        shell("DOTRT_CHECK_NUMERICS=warn dotrt run overflow.hlo --input large.npy");
    cr_expect_eq(warned.status, 0);
    cr_expect_eq(count_words(warned.err, "thunk"), 1, "%s", warned.err);
    expect_words(warned.err, "thunk 1 ");
}

Test(diagnostics, zeros_and_denormals_are_counted) {
    save_overflow();
    expect_err("DOTRT_CHECK_NUMERICS=info dotrt run overflow.hlo --input large.npy", 0,
               "reads 'x', f32[2,2], with 0 NaN, 0 infinite, 1 zero and 1 denormal");
    expect_out("DOTRT_CHECK_NUMERICS=fail dotrt run " PRODUCT, 0, "negated");
    expect_err("DOTRT_CHECK_NUMERICS=yes dotrt run " PRODUCT, 2, "the choices are");
}

#ifdef NVTX_TOOL
Test(diagnostics, ranges_carry_the_names_of_instructions) {
    expect_err("DOTRT_LOG=nvtx NVTX_INJECTION64_PATH=" NVTX_TOOL " dotrt run " PRODUCT, 0,
               "push y\npop\npush negated\npop\n");
}
#endif
