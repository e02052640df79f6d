/* Which programs become one generated kernel, and which must not. */
#include "tests/thunks/support.h"

#include <string.h>

#include "runtime/executable/executable.h"
#include "tests/support/guard.h"
#include "thunks/explain/explain.h"

static const dotrt_plan_options defaults = {0};

/* Each step of the plan for an H100, as its kind and its solver. */
static void expect_steps(dotrt_program *program, dotrt_plan_options options, const char *expected) {
    dotrt_plan *plan = plan_for_h100(program, options);
    char steps[512] = "";

    for (int i = 0, length = 0; i < plan->steps.count && length < 400; i++) {
        const struct thunk *step = plan->steps.items[i].thunk;
        length += snprintf(steps + length, sizeof steps - (size_t)length, "%s%s by %s",
                           i > 0 ? ", " : "", explain_kind(step), step->solver->name);
    }

    cr_expect_str_eq(steps, expected);
    dotrt_plan_release(plan);
}

static const char gated_layer[] =
    "x = bf16[%1$d,%2$d] parameter(0)\ngate = bf16[%3$d,%2$d] parameter(1)\n"
    "up = bf16[%3$d,%2$d] parameter(2)\ndown = bf16[%2$d,%3$d] parameter(3)\n"
    "g = dot(x, gate), " BY_ROWS "\nu = dot(x, up), " BY_ROWS "\ns = logistic(g)\n"
    "h = multiply(s, u)\nd = dot(h, down), " BY_ROWS "\nROOT y = add(x, d)";

Test(fusion, a_few_rows_stream_a_gated_pair_in_one_launch) {
    expect_steps(parse(gated_layer, 3, 3072, 8192), defaults,
                 "product by skinny, product by skinny");
}

Test(fusion, a_ragged_dot_becomes_a_product_even_without_the_pass) {
    static const char text[] =
        "x = bf16[334,3859] parameter(0)\nw = bf16[6,456,3859] parameter(1)\n"
        "sizes = s32[6] parameter(2)\n"
        "ROOT y = bf16[334,456] ragged-dot(x, w, sizes), lhs_contracting_dims={1}, "
        "rhs_contracting_dims={2}, lhs_ragged_dims={0}, rhs_group_dims={0}";

    expect_steps(parse(text), defaults, "product by strided");
    expect_steps(parse(text), (dotrt_plan_options){.disable_passes = "products"},
                 "product by strided");
    expect_steps(parse(text), (dotrt_plan_options){.solver = "plain"}, "ragged by plain");
}

Test(fusion, a_saved_plan_may_name_the_solver_grouped) {
    dotrt_program *program = parse("x = f32[8] parameter(0)\ny = negate(x)");
    dotrt_plan *plan;

    GUARD_TEST();
    records_put_string(&program->arena, &program->saved, "target", "cuda");
    records_put_string(&program->arena, &program->saved, "solver", "grouped");

    ASSERT_OK(dotrt_plan_create(
        program, NULL, &(dotrt_plan_options){sizeof(dotrt_plan_options), .target = "cuda"}, &plan));
    cr_expect_null(plan->options.solver);
    dotrt_plan_release(plan);
    dotrt_program_release(program);
}

/* The generated kernels that were timed at these sizes took at least a tenth longer. */
Test(fusion, skinny_gemms_with_a_large_n_and_a_short_k_stay_with_cublaslt) {
    static const int sizes[][3] = {{5, 9432, 296}, {3, 9112, 736}, {6, 6840, 528}};

    for (int i = 0; i < COUNT_OF(sizes); i++) {
        int m = sizes[i][0], n = sizes[i][1], k = sizes[i][2];
        expect_steps(parse("x = f16[%d,%d] parameter(0)\nw = f16[%d,%d] parameter(1)\n"
                           "ROOT y = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
                           m, k, k, n),
                     defaults, "gemm by cublaslt");
    }
}

/* A GEMM tile covers one matrix, so its stores would be uncoalesced, which takes three times as
 * long. */
Test(fusion, large_matrices_whose_batch_is_minor_most_are_transposed_afterwards) {
    expect_steps(parse("a = f32[100,400,3] parameter(0)\nb = f32[200,400,3] parameter(1)\n"
                       "d = dot(a, b), lhs_batch_dims={1}, rhs_batch_dims={1}, "
                       "lhs_contracting_dims={2}, rhs_contracting_dims={2}\n"
                       "ROOT t = transpose(d), dimensions={1,2,0}"),
                 defaults, "gemm by cublaslt, copy by tiled");
}

/* cuBLASLt would not split K here, and is slower even after padding. */
Test(fusion, an_unaligned_batch_with_few_tiles_and_a_long_k_is_generated) {
    expect_steps(parse("a = bf16[2,69,936] parameter(0)\nb = bf16[2,936,79] parameter(1)\n"
                       "ROOT d = einsum(a, b), equation=\"bmk,bkn->bmn\""),
                 defaults, "product by skinny");
}

Test(fusion, cublaslt_runs_all_dots_without_the_pass_or_when_forced) {
    static const char steps[] =
        "gemm by cublaslt, gemm by cublaslt, elementwise by map, gemm by cublaslt";

    expect_steps(parse(gated_layer, 3, 3072, 8192),
                 (dotrt_plan_options){.disable_passes = "products"}, steps);
    expect_steps(parse(gated_layer, 3, 3072, 8192), (dotrt_plan_options){.solver = "cublaslt"},
                 steps);
}

Test(fusion, without_nvrtc_the_dots_stay_with_cublaslt) {
    dotrt_program *program = parse(gated_layer, 3, 3072, 8192);
    struct target target;
    dotrt_plan *plan;

    cuda_target(&target);
    target.lacks_compiler = true;
    ASSERT_OK(plan_compile(program, &target, &defaults, NULL, &plan));
    cr_expect_eq(plan->statistics.counts[STAT_PRODUCT], 0);

    dotrt_plan_release(plan);
    dotrt_program_release(program);
}

Test(fusion, a_fused_gemm_reports_its_sizes) {
    dotrt_plan *plan = plan_for_h100(parse(gated_layer, 3, 3072, 8192), defaults);
    dotrt_thunk thunk = {.size = sizeof thunk};

    ASSERT_OK(dotrt_plan_thunk(plan, 0, &thunk));
    cr_expect(thunk.m * thunk.n == 3L * 8192 && thunk.k == 3072 && thunk.batch == 1);
    dotrt_plan_release(plan);
}

Test(fusion, large_aligned_gemms_stay_with_cublaslt) {
    expect_steps(parse("a = bf16[4096,4096] parameter(0)\nROOT d = dot(a, a), " BY_COLUMNS),
                 defaults, "gemm by cublaslt");
}

Test(fusion, an_odd_result_is_written_in_place) {
    expect_steps(parse("x = f16[4096,1024] parameter(0)\nw = f16[30001,1024] parameter(1)\n"
                       "ROOT d = dot(x, w), " BY_ROWS),
                 defaults, "product by hopper");
}

Test(fusion, narrow_weights_are_widened_as_they_are_loaded) {
    expect_steps(parse("x = bf16[2,2048] parameter(0)\nw = s4[8192,2048] parameter(1)\n"
                       "scales = bf16[8192] parameter(2)\nwide = bf16[8192,2048] convert(w)\n"
                       "spread = bf16[8192,2048] broadcast(scales), dimensions={0}\n"
                       "scaled = multiply(wide, spread)\nROOT d = dot(x, scaled), " BY_ROWS),
                 defaults, "product by skinny");
}

Test(fusion, a_small_result_with_a_long_k_uses_split_k) {
    expect_steps(parse("a = f64[90001,9,7] parameter(0)\nb = f64[90001,7,11] parameter(1)\n"
                       "ROOT d = einsum(a, b), equation=\"bij,bjk->ik\""),
                 (dotrt_plan_options){.solver = "strided"},
                 "product by strided, reduction by rows");
}

static dotrt_program *recurrence(int steps) {
    GUARD_TEST();
    struct arena arena = {0};

    struct text text = {.arena = &arena};
    text_add(&text, "h0 = f16[5,96] parameter(0)\nw = f16[96,96] parameter(1)\n");
    for (int i = 0; i < steps; i++)
        text_printf(&text, "d%d = dot(h%d, w), " BY_COLUMNS "\nh%d = tanh(d%d)\n", i, i, i + 1, i);

    dotrt_program *program;
    ASSERT_OK(dotrt_program_parse(text.bytes, text.length, "recurrence", &program));
    arena_release(&arena);
    return program;
}

KERNEL_TEST(fusion, a_recurrence_is_one_launch_with_no_memory) {
    expect_optimised(device, recurrence(4), defaults, "chains", "chained=4", 1);

    dotrt_plan *plan = plan_for_h100(recurrence(300), defaults);
    cr_expect(plan->steps.count == 1 && plan->arena_bytes == 0);
    dotrt_plan_release(plan);
}

Test(fusion, a_chain_ends_where_its_arguments_would_not_fit) {
    expect_steps(recurrence(700), defaults, "chain by chain, chain by chain");
}

/* A chain would give the long row 16 to 128 threads, where a kernel of its own has 1,024. */
Test(fusion, a_long_row_in_memory_stays_out_of_a_chain) {
    expect_steps(
        parse("x = s64[10657] parameter(0)\nz = s64[32] parameter(1)\n"
              "zero = s64[] constant(0)\na = reduce(x, zero), dimensions={0}, to_apply=add\n"
              "b = reduce(z, zero), dimensions={0}, to_apply=add\nROOT y = add(a, b)"),
        defaults, "reduction by rows, reduction by rows");
}

KERNEL_TEST(fusion, a_chain_needs_independent_rows) {
    static const char text[] = "x = f32[32,32] parameter(0)\nw = f32[32,32] parameter(1)\n"
                               "d = dot(x, w), " BY_COLUMNS "\nt = tanh(d)\n%s";
    const dotrt_plan_options chain = {.solver = "chain"};

    expect_optimised(device, parse(text, "ROOT y = dot(t, w), " BY_COLUMNS), chain, "chains",
                     "chained=2", 1);
    expect_optimised(device, parse(text, "ROOT y = dot(t, t), " BY_COLUMNS), chain, "chains", "",
                     2);
    expect_optimised(device,
                     parse(text, "r = reverse(t), dimensions={0}\nROOT y = dot(r, w), " BY_COLUMNS),
                     (dotrt_plan_options){.solver = "skinny"}, "chains", "", 2);
}

/* The check has to pair each store in shared memory with the store that it replaced. */
KERNEL_TEST(fusion, a_chain_keeps_two_results_of_a_reduction) {
    static const char text[] =
        "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"
        "ENTRY e {\nx = f16[29,10] parameter(0)\nw = f16[10,8] parameter(1)\n"
        "zero = f32[] constant(0)\nwide = f32[29,10] convert(x)\n"
        "total = reduce(wide, zero), dimensions={1}, to_apply=sum\n"
        "totals = f32[29,10] broadcast(total), dimensions={0}\nless = subtract(wide, totals)\n"
        "h = f16[29,10] convert(less)\nd = f32[29,8] dot(h, w), " BY_COLUMNS "\n"
        "factors = f32[29,8] broadcast(total), dimensions={0}\nROOT y = multiply(d, factors)\n}";

    expect_optimised(device, parse(text), (dotrt_plan_options){.solver = "chain"}, "chains",
                     "chained=2", 1);
}

KERNEL_TEST(fusion, a_chain_ends_at_a_change_of_width) {
    static const char text[] =
        "x = s8[32,16] parameter(0)\nw = s8[16,32] parameter(1)\nv = s8[32,8] parameter(2)\n"
        "d = s32[32,32] dot(x, w), " BY_COLUMNS "\nb = s8[32,32,4] bitcast-convert(d)\n"
        "r = s8[128,32] reshape(b)\ns = s8[32,32] slice(r), slice={[0:32],[0:32]}\n"
        "ROOT y = s32[32,8] dot(s, v), " BY_COLUMNS;

    expect_optimised(device, parse(text), defaults, "chains", "", 2);
}

/* Together, the three wide intermediates would take 120 MiB. */
Test(fusion, a_chain_gives_way_to_a_memory_limit) {
    static const char text[] =
        "h0 = bf16[4096,16] parameter(0)\nu = bf16[16,5120] parameter(1)\n"
        "v = bf16[5120,16] parameter(2)\n"
        "a1 = dot(h0, u), " BY_COLUMNS "\nt1 = tanh(a1)\nh1 = dot(t1, v), " BY_COLUMNS "\n"
        "a2 = dot(h1, u), " BY_COLUMNS "\nt2 = tanh(a2)\nh2 = dot(t2, v), " BY_COLUMNS "\n"
        "a3 = dot(h2, u), " BY_COLUMNS "\nt3 = tanh(a3)\nROOT h3 = dot(t3, v), " BY_COLUMNS;
    dotrt_plan_options options = {.max_workspace_bytes = 60 << 20};
    dotrt_plan *plan = plan_for_h100(parse(text), options);

    cr_expect_leq((size_t)plan->arena_bytes, options.max_workspace_bytes);
    dotrt_plan_release(plan);
}

KERNEL_TEST(fusion, a_group_takes_only_gemms_whose_operands_are_ready) {
    static const char text[] =
        "a = bf16[3,64] parameter(0)\nb = bf16[7,64] parameter(1)\nw = bf16[64,64] parameter(2)\n"
        "a1 = dot(a, w), " BY_ROWS "\na2 = dot(a1, w), " BY_ROWS "\nb1 = dot(b, w), " BY_ROWS
        "\nb2 = dot(b1, w), " BY_ROWS "\nROOT all = tuple(a2, b2)";

    expect_optimised(device, parse(text), (dotrt_plan_options){.solver = "skinny"}, "groups",
                     "grouped=4", 2);
}

KERNEL_TEST(fusion, a_product_updates_an_aliased_parameter_in_place) {
    static const char text[] =
        "HloModule update, input_output_alias={ {}: (%d, {}) }\nENTRY e {\n"
        "x = f32[40,40] parameter(0)\nc = f32[40,40] parameter(1)\nd = dot(x, x), " BY_COLUMNS
        "\nROOT y = multiply(d, c)\n}";
    const dotrt_plan_options strided = {.solver = "strided"};

    expect_optimised(device, parse(text, 1), strided, "in-place", "overwritten=1", 1);
    expect_optimised(device, parse(text, 0), strided, "in-place", "", 2);
}

Test(fusion, a_chain_describes_whole_buffers) {
    dotrt_plan *plan = plan_for_h100(recurrence(2), defaults);
    dotrt_access access = {sizeof access};

    ASSERT_OK(dotrt_plan_access(plan, 0, 0, &access));
    cr_expect(access.place == DOTRT_IN_PARAMETER && access.bytes == 5 * 96 * 2);
    dotrt_plan_release(plan);
}

static dotrt_error *plan_with(const char *solver) {
    dotrt_program *program = recurrence(1);
    dotrt_plan *plan = NULL;
    dotrt_error *error = dotrt_plan_create(
        program, NULL,
        &(dotrt_plan_options){sizeof(dotrt_plan_options), .target = "cuda", .solver = solver},
        &plan);

    cr_expect(error || plan->steps.items[0].thunk->config->number == 7);
    dotrt_plan_release(plan);
    dotrt_program_release(program);
    return error;
}

Test(fusion, a_solver_may_be_forced_into_a_tile_config) {
    ASSERT_OK(plan_with("strided:7"));
    ASSERT_OK(plan_with("strided:64x32"));
    expect_error(plan_with("strided:64x33"), DOTRT_INVALID, "64x64, 128x32");
    expect_error(plan_with("strided:99"), DOTRT_INVALID, "has the tile configs 1 to");
    expect_error(plan_with("strided:"), DOTRT_INVALID, "has the tile configs 1 to");
    expect_error(plan_with("map:1"), DOTRT_INVALID, "has no tile configs");
    expect_error(plan_with("fastest:1"), DOTRT_INVALID, "chain, attention");
}

Test(fusion, a_cluster_needs_an_sm_for_each_block) {
    static const char text[] = "x = s8[9,416] parameter(0)\nw = s8[80,416] parameter(1)\n"
                               "y = dot(x, w), " BY_ROWS;

    for (int count = 1; count <= 2; count++) {
        dotrt_program *program = parse("%s", text);
        struct target target;
        dotrt_plan *plan;

        cuda_target(&target);
        target.multiprocessors = count;
        ASSERT_OK(plan_compile(program, &target, &(dotrt_plan_options){.solver = "hopper:10"}, NULL,
                               &plan));
        cr_expect_eq(strcmp(plan->steps.items[0].thunk->solver->name, "hopper") == 0, count == 2);

        dotrt_plan_release(plan);
        dotrt_program_release(program);
    }
}

KERNEL_TEST(fusion, the_tuner_compares_fusions_and_tile_configs) {
    struct trial trial = begin_trial(device, parse(gated_layer, 3, 64, 96));
    dotrt_executable *tuned;

    ASSERT_OK(trial_bind(&trial));
    ASSERT_OK(dotrt_tune(&trial.binding,
                         &(dotrt_tuning_options){sizeof(dotrt_tuning_options), .seconds = 20},
                         &tuned));

    bool has_fusion = false;
    const struct records *results = &tuned->plan->tuning->results;
    for (int i = 0; i < results->list.count; i++)
        has_fusion |= strstr(results->list.items[i].key, "fusion of") != NULL;
    cr_expect(has_fusion);

    dotrt_executable_release(trial.executable);
    trial.executable = tuned;
    trial_reset(&trial);
    ASSERT_OK(trial_begin(&trial, 2));
    ASSERT_OK(trial_check(&trial, NULL));
    trial_release(&trial);
}
