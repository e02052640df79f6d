/* Each generated solver is forced onto random programs of every type, layout and alignment that it
 * takes. tests/soak/soak.c runs many more seeds. */
#include "tests/support/harness.h"

#include "runtime/cuda/cost/tensor_cores.h"
#include "tests/support/random_program.h"

/* Returns the first of the pass statistics that is still zero, or STAT_COUNT, which ends the
 * list. */
static enum statistic first_missing(const struct tally *tally, const enum statistic *statistics) {
    while (*statistics != STAT_COUNT && tally->statistics.counts[*statistics] > 0)
        statistics++;
    return *statistics;
}

/* The emulator takes half a second to build each program, so the emulator runs few programs, and
 * more only while the solver has seldom run or one of the statistics is zero. */
static void check_family(dotrt_device *device, enum recipe recipe,
                         const enum statistic *statistics) {
    enum {
        FEW = 12,
        MANY = 40
    };
    struct tally tally = {0};
    int count = 0;

    for (; count < MANY; count++) {
        if (count >= FEW && !is_gpu(device) && tally.forced_steps >= count / 2 &&
            first_missing(&tally, statistics) == STAT_COUNT)
            break;
        ASSERT_OK(check_random_program(device, recipe, (uint64_t)count, &tally));
    }

    cr_expect_geq(tally.forced_steps, count / 2, "the solver declined too often");
    cr_expect(tally.checks.undecided < tally.checks.elements / 10, "too much was undecided");

    enum statistic missing = first_missing(&tally, statistics);
    if (missing != STAT_COUNT)
        cr_expect_fail("%s.%s never fired", statistic_table[missing].pass,
                       statistic_table[missing].name);
}

#define STATISTICS(...) ((const enum statistic[]){__VA_ARGS__, STAT_COUNT})

KERNEL_TEST(families, skinny_matches_the_reference) {
    check_family(device, RECIPE_SKINNY, STATISTICS(STAT_PROLOGUE, STAT_PAIR, STAT_GROUPED));
}

KERNEL_TEST(families, small_matches_the_reference) {
    check_family(device, RECIPE_SMALL, STATISTICS(STAT_EPILOGUE));
}

KERNEL_TEST(families, strided_matches_the_reference) {
    check_family(device, RECIPE_STRIDED, STATISTICS(STAT_EPILOGUE));
}

/* Either operand may be the one that is expanded, and either may be conjugated. */
KERNEL_TEST(families, real_kernels_multiply_complex_numbers) {
    static const char *const equations[] = {"bmk,bkn->bmn", "bkm,bnk->bnm"};

    for (int i = 0; i < 8; i++) {
        const char *type = i % 2 ? "c64" : "c128", *solver = i / 4 ? "skinny" : "strided";
        struct trial trial = begin_trial(
            device, parse("x = %s[2,37,37] parameter(0)\nw = %s[2,%s] parameter(1)\na = %s(x)\n"
                          "b = %s(w)\nROOT y = einsum(a, b), equation=\"%s\"",
                          type, type, i / 2 % 2 ? "45,37" : "37,5", i % 3 ? "copy" : "conj",
                          i % 5 ? "copy" : "conj", equations[i / 2 % 2]));
        trial.options.solver = solver;

        ASSERT_OK(trial_check(&trial, NULL));
        cr_expect_str_eq(trial.plan->steps.items[0].thunk->solver->name, solver);
        trial_release(&trial);
    }
}

KERNEL_TEST(families, grouped_and_ragged_match_the_reference) {
    check_family(device, RECIPE_GROUPED, STATISTICS(STAT_GROUPED));
}

KERNEL_TEST(families, chains_match_the_reference) {
    check_family(device, RECIPE_CHAIN, STATISTICS(STAT_CHAINED));
}

KERNEL_TEST(families, attention_matches_the_reference) {
    check_family(device, RECIPE_ATTENTION, STATISTICS(STAT_ATTENTION));
}

KERNEL_TEST(families, recomputed_scores_match_the_reference) {
    check_family(device, RECIPE_GRADIENTS, STATISTICS(STAT_RECOMPUTED, STAT_SHARED_SCORES));
}

KERNEL_TEST(families, hopper_matches_the_reference) {
    if (!gpu_has(&device->target, GPU_WGMMA))
        cr_skip_test("not a Hopper GPU");

    check_family(device, RECIPE_HOPPER, STATISTICS(STAT_EPILOGUE));
}

KERNEL_TEST(families, all_solvers_compete_for_random_layers_with_each_pass_off) {
    static const char *const passes[] = {NULL,        "products", "attention",
                                         "recompute", "groups",   "chains"};

    for (int seed = 0; seed < (is_gpu(device) ? 54 : 12); seed++) {
        struct tally tally = {.without = passes[seed % COUNT_OF(passes)]};
        ASSERT_OK(check_random_program(device, RECIPE_LAYERS, (uint64_t)seed, &tally));
    }
}

/* Other tests run the elementwise and ragged kernels on a GPU, so this test checks the emulator as
 * much as the kernels. */
static void check_elementwise_and_ragged_dots(dotrt_device *device) {
    for (uint64_t seed = 0; seed < 12; seed++)
        ASSERT_OK(check_random_program(device, RECIPE_PROGRAM, seed, &(struct tally){0}));

    check_program(device,
                  parse("x = bf16[150,40] parameter(0)\nw = bf16[3,40,50] parameter(1)\n"
                        "sizes = s32[3] constant({70, 0, 61})\n"
                        "y = ragged-dot(x, w, sizes), lhs_contracting_dims={1}, "
                        "rhs_contracting_dims={1}, lhs_ragged_dims={0}, rhs_group_dims={0}"));
}

Test(families, elementwise_and_ragged_kernels_match_the_reference_on_emulator) {
    run_on_device("emulator", check_elementwise_and_ragged_dots);
}
