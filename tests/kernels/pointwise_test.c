/* Elementwise fusions that have special code: column reductions, and the approximate functions for
 * 16-bit floats. */
#include "tests/thunks/support.h"

static const char column_sums[] =
    "sum { a = %1$s[] parameter(0)  b = %1$s[] parameter(1)  ROOT c = %1$s[] add(a, b) }\n"
    "most { a = %1$s[] parameter(0)  b = %1$s[] parameter(1)  ROOT c = %1$s[] maximum(a, b) }\n"
    "ENTRY e {\nx = %2$s[%3$d,%4$d] parameter(0)\nbias = %1$s[%4$d] parameter(1)\n"
    "w = %1$s[%3$d,%4$d] convert(x)\nall = %1$s[%3$d,%4$d] broadcast(bias), dimensions={1}\n"
    "v = add(w, all)\nzero = %1$s[] constant(0)\n"
    "total = reduce(v, zero), dimensions={0}, to_apply=sum\nscaled = multiply(total, bias)\n"
    "top = reduce(w, zero), dimensions={0}, to_apply=most\nROOT t = tuple(v, scaled, top)\n}";

KERNEL_TEST(elementwise_fusion, columns_match_the_reference) {
    static const struct {
        const char *sum, *stored;
        int length, columns;
    } cases[] = {
        {"f32", "bf16", 67, 264}, {"f32", "f32", 8, 1030}, {"s64", "s8", 300, 48},
        {"f64", "f64", 2500, 6},  {"f32", "f16", 31, 8},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct trial trial = begin_trial(device, parse(column_sums, cases[i].sum, cases[i].stored,
                                                       cases[i].length, cases[i].columns));
        trial.options.solver = "columns";

        ASSERT_OK(trial_check(&trial, NULL));
        cr_expect_str_eq(trial.plan->steps.items[0].thunk->solver->name, "columns");
        trial_release(&trial);
    }
}

KERNEL_TEST(elementwise_fusion, fast_functions_are_right_for_every_16_bit_number) {
    static const char *const types[] = {"bf16", "f16"};

    for (int i = 0; i < COUNT_OF(types); i++)
        check_program(device, parse("bits = u16[65536] iota(), iota_dimension=0\n"
                                    "x = %s[65536] bitcast-convert(bits)\n"
                                    "a = exponential(x)\nb = tanh(x)\nc = logistic(x)\n"
                                    "d = erf(x)\ne = erfc(x)\nROOT all = tuple(a, b, c, d, e)",
                                    types[i]));
}
