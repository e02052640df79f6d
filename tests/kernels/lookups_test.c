/* Kernels that read gathered rows, and write scattered ones, in place. */
#include "tests/support/harness.h"

#include <string.h>

#define ROWS_OF(width)                                                                             \
    "offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, "         \
    "slice_sizes={1," #width "}"

/* Parameter 0 holds indices, of which the first three are out of range and the rest distinct. */
static void expect_one_kernel(dotrt_device *device, const char *solver, dotrt_program *program) {
    struct trial trial = begin_trial(device, program);
    int64_t count = shape_elements(&dotrt_program_port(program, DOTRT_PARAMETERS, 0)->shape);

    trial.options.solver = solver;
    for (int64_t i = 0; i < count; i++)
        set_element(&trial, 0, i,
                    count < 4 ? 2
                    : i < 3   ? (double[]){-1, 2147483647, -2147483647}[i]
                              : (double)(count - i));
    ASSERT_OK(trial_check(&trial, NULL));

    const int *counts = trial.plan->statistics.counts;
    cr_expect_gt(counts[STAT_GATHER] + counts[STAT_SCATTER], 0, "%s", solver);
    cr_expect_eq(trial.plan->steps.count, 1, "%s", solver);
    trial_release(&trial);
}

KERNEL_TEST(lookups, an_embedding_fuses_with_its_norm) {
    expect_one_kernel(device, NULL,
                      parse("ids = s32[37] parameter(0)\ntable = bf16[50,96] parameter(1)\n"
                            "x = gather(table, ids), " ROWS_OF(
                                96) "\nwide = f32[37,96] convert(x)\n"
                                    "zero = f32[] constant(0)\nsum = reduce(wide, zero), "
                                    "dimensions={1}, to_apply=add\n"
                                    "sums = f32[37,96] broadcast(sum), dimensions={0}\nROOT y = "
                                    "subtract(wide, sums)"));
}

KERNEL_TEST(lookups, each_element_of_a_vector_may_have_its_own_index) {
    expect_one_kernel(
        device, NULL,
        parse("ids = s64[64] parameter(0)\ntable = f16[70] parameter(1)\n"
              "x = f16[64] parameter(2)\ng = gather(table, ids), collapsed_slice_dims={0}, "
              "start_index_map={0}, index_vector_dim=1, slice_sizes={1}\n"
              "ROOT y = add(g, x)"));
    expect_one_kernel(device, NULL,
                      parse("HloModule m, input_output_alias={{}: (1, {})}\nENTRY main {\n"
                            "ids = s32[64] parameter(0)\ntable = f16[70] parameter(1)\n"
                            "x = f16[64] parameter(2)\nu = tanh(x)\n"
                            "ROOT y = scatter(table, ids, u), inserted_window_dims={0}, "
                            "scatter_dims_to_operand_dims={0}, index_vector_dim=1, "
                            "unique_indices=true, to_apply=assign }"));
}

KERNEL_TEST(lookups, a_gemm_reads_gathered_rows) {
    static const char *const solvers[] = {"skinny", "strided"};

    for (int i = 0; i < COUNT_OF(solvers); i++)
        expect_one_kernel(device, solvers[i],
                          parse("ids = s32[13] parameter(0)\ntable = f16[20,64] parameter(1)\n"
                                "w = f16[48,64] parameter(2)\nx = gather(table, ids), " ROWS_OF(
                                    64) "\n"
                                        "ROOT y = dot(x, w), " BY_ROWS));
}

KERNEL_TEST(lookups, a_gemm_writes_scattered_rows) {
    static const char *const solvers[] = {"skinny", "strided", "hopper"};

    for (int i = 0; i < COUNT_OF(solvers); i++)
        expect_one_kernel(device, solvers[i],
                          parse("HloModule m, input_output_alias={{}: (1, {})}\nENTRY main {\n"
                                "ids = s32[13] parameter(0)\ncache = f16[20,48] parameter(1)\n"
                                "x = f16[13,64] parameter(2)\nw = f16[48,64] parameter(3)\n"
                                "u = dot(x, w), " BY_ROWS "\n"
                                "ROOT y = scatter(cache, ids, u), update_window_dims={1}, "
                                "inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, "
                                "index_vector_dim=1, unique_indices=true, to_apply=assign }"));
}

KERNEL_TEST(lookups, tma_loads_the_matrix_that_an_index_picks) {
    expect_one_kernel(
        device, "hopper",
        parse("ids = s32[5] parameter(0)\nw = bf16[4,64,64] parameter(1)\n"
              "x = bf16[5,70,64] parameter(2)\nown = gather(w, ids), offset_dims={1,2}, "
              "collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, "
              "slice_sizes={1,64,64}\n"
              "ROOT y = dot(x, own), lhs_batch_dims={0}, rhs_batch_dims={0}, "
              "lhs_contracting_dims={2}, rhs_contracting_dims={2}"));
}

KERNEL_TEST(lookups, a_cache_update_adds_no_launch) {
    expect_one_kernel(device, NULL,
                      parse("HloModule m, input_output_alias={{}: (1, {})}\nENTRY main {\n"
                            "at = s32[] parameter(0)\ncache = bf16[2,9,128] parameter(1)\n"
                            "x = bf16[2,256] parameter(2)\nw = bf16[128,256] parameter(3)\n"
                            "k = dot(x, w), " BY_ROWS "\nrow = bf16[2,1,128] reshape(k)\n"
                            "zero = s32[] constant(0)\n"
                            "ROOT y = dynamic-update-slice(cache, row, zero, at, zero) }"));
}
