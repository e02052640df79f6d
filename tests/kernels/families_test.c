/* Each family of generated kernels, forced, across its range. tests/soak/soak.c runs many more
 * seeds. */
#include "tests/support/harness.h"

#include <stdio.h>

#include "runtime/cuda/cost/tensor_cores.h"
#include "tests/support/random_program.h"

/* The first of the effects that no program has had, or STAT_COUNT, which ends them. */
static enum statistic first_missing(const struct tally *tally, const enum statistic *statistics) {
    while (*statistics != STAT_COUNT && tally->statistics.counts[*statistics] > 0)
        statistics++;
    return *statistics;
}

/* The emulator takes half a second to build each program, so it gets few: more only while one of
 * the effects is missing. */
static void check_family(dotrt_device *device, enum recipe recipe,
                         const enum statistic *statistics) {
    enum {
        FEW = 12,
        MANY = 40
    };
    struct tally tally = {0};
    int count = 0;

    for (; count < MANY; count++) {
        if (count >= FEW && !is_gpu(device) && first_missing(&tally, statistics) == STAT_COUNT)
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

/* Checks a program of one dot, which it takes, in one of a solver's shapes. */
static void check_shape(dotrt_device *device, const char *solver, int shape,
                        dotrt_program *program) {
    struct trial trial = begin_trial(device, program);
    char forced[32];

    snprintf(forced, sizeof forced, "%s:%d", solver, shape);
    trial.options.solver = forced;

    ASSERT_OK(trial_check(&trial, NULL));
    cr_expect_eq(trial.plan->steps.items[0].thunk->shape, shape);
    trial_release(&trial);
}

KERNEL_TEST(families, skinny_blocks_that_stay_take_every_strip) {
    device->target.multiprocessors = 5;

    /* With one step of k and with several; with a batch, and more rows than a strip has. */
    static const int sizes[][4] = {{1, 16, 200, 512}, {1, 7, 99, 4200}, {2, 19, 50, 520}};

    for (int i = 0; i < COUNT_OF(sizes); i++) {
        const int *size = sizes[i];
        check_shape(device, "skinny", 9,
                    parse("x = bf16[%d,%d,%d] parameter(0)\nw = bf16[%d,%d,%d] parameter(1)\n"
                          "ROOT y = dot(x, w), lhs_batch_dims={0}, rhs_batch_dims={0}, "
                          "lhs_contracting_dims={2}, rhs_contracting_dims={2}",
                          size[0], size[1], size[3], size[0], size[2], size[3]));
    }
}

KERNEL_TEST(families, hopper_teams_take_tiles_in_turns) {
    if (device->target.architecture != HOPPER)
        cr_skip_test("this GPU has no wide products");
    device->target.multiprocessors = 2;

    /* A block has one tile, an odd number, and an even one. The longest k wraps the ring. */
    static const int sizes[][3] = {{70, 100, 800}, {130, 361, 272}, {257, 200, 48}};

    for (int i = 0; i < 2 * COUNT_OF(sizes); i++) {
        const int *size = sizes[i / 2];
        check_shape(device, "hopper", 12 + i % 2,
                    parse("x = s8[%d,%d] parameter(0)\nw = s8[%d,%d] parameter(1)\n"
                          "ROOT y = s32[%d,%d] dot(x, w), " BY_ROWS,
                          size[0], size[2], size[1], size[2], size[0], size[1]));
    }
}

/* Several clusters take a few rounds, which end in narrow tiles. */
KERNEL_TEST(families, hopper_teams_narrow_their_last_tiles) {
    if (device->target.architecture != HOPPER)
        cr_skip_test("this GPU has no wide products");

    static const struct {
        int multiprocessors, shape, batch, m, n;
        const char *type;
    } cases[] = {
        {6, 13, 1, 140, 1044, "s32"}, /* in vectors of 4, */
        {6, 12, 1, 250, 840, "bf16"}, /* of 8, */
        {6, 13, 1, 129, 1042, "s32"}, /* and of 2, which go through slices */
        {10, 13, 2, 130, 1896, "s8"}, /* a round has tiles of both widths */
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        int batch = cases[i].batch, m = cases[i].m, n = cases[i].n;
        device->target.multiprocessors = cases[i].multiprocessors;

        check_shape(device, "hopper", cases[i].shape,
                    parse("x = s8[%d,%d,144] parameter(0)\nw = s8[%d,%d,144] parameter(1)\n"
                          "d = s32[%d,%d,%d] einsum(x, w), equation=\"bmk,bnk->bmn\"\n"
                          "ROOT y = %s[%d,%d,%d] convert(d)",
                          batch, m, batch, n, batch, m, n, cases[i].type, batch, m, n));
    }
}

KERNEL_TEST(families, hopper_teams_run_an_epilogue_with_loads) {
    if (device->target.architecture != HOPPER)
        cr_skip_test("this GPU has no wide products");
    device->target.multiprocessors = 2;

    for (int shape = 12; shape <= 13; shape++)
        check_shape(device, "hopper", shape,
                    parse("x = s8[130,144] parameter(0)\nw = s8[424,144] parameter(1)\n"
                          "s = f32[424] parameter(2)\nd = s32[130,424] dot(x, w), " BY_ROWS "\n"
                          "f = f32[130,424] convert(d)\n"
                          "b = f32[130,424] broadcast(s), dimensions={1}\n"
                          "m = multiply(f, b)\nROOT y = bf16[130,424] convert(m)"));
}

KERNEL_TEST(families, small_matches_the_reference) {
    check_family(device, RECIPE_SMALL, STATISTICS(STAT_EPILOGUE));
}

KERNEL_TEST(families, strided_matches_the_reference) {
    check_family(device, RECIPE_STRIDED, STATISTICS(STAT_EPILOGUE));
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
    check_family(device, RECIPE_GRADIENTS, STATISTICS(STAT_RECOMPUTED));
}

KERNEL_TEST(families, hopper_matches_the_reference) {
    if (device->target.architecture != HOPPER)
        cr_skip_test("not a Hopper GPU");

    check_family(device, RECIPE_HOPPER, STATISTICS(STAT_EPILOGUE));
}

KERNEL_TEST(families, all_compete_for_random_layers_with_each_pass_off) {
    static const char *const passes[] = {NULL,        "products", "attention",
                                         "recompute", "groups",   "chains"};

    for (int seed = 0; seed < (is_gpu(device) ? 54 : 12); seed++) {
        struct tally tally = {.without = passes[seed % COUNT_OF(passes)]};
        ASSERT_OK(check_random_program(device, RECIPE_LAYERS, (uint64_t)seed, &tally));
    }
}

/* These kernels are tested on a GPU too, so this is as much a test of the emulator. */
static void check_glue_and_ragged_dots(dotrt_device *device) {
    for (uint64_t seed = 0; seed < 12; seed++)
        ASSERT_OK(check_random_program(device, RECIPE_PROGRAM, seed, &(struct tally){0}));

    check_program(device,
                  parse("x = bf16[150,40] parameter(0)\nw = bf16[3,40,50] parameter(1)\n"
                        "sizes = s32[3] constant({70, 0, 61})\n"
                        "y = ragged-dot(x, w, sizes), lhs_contracting_dims={1}, "
                        "rhs_contracting_dims={1}, lhs_ragged_dims={0}, rhs_group_dims={0}"));
}

Test(families, the_other_kernels_match_the_reference_on_emulator) {
    run_on_device("emulator", check_glue_and_ragged_dots);
}
