/* Loops and conditionals, with values from arithmetic and from the reference evaluator. */
#include "tests/support/harness.h"

#include <stdio.h>
#include <string.h>

#include "tests/support/random_program.h"

#define CONTROL_TEST(name)                                                                         \
    TEST_ON(emulator, control, name)                                                               \
    DEVICE_TEST(control, name)

#define COUNTER(limit)                                                                             \
    "zero = s32[] constant(0)\none = s32[] constant(1)\ni = loop-carry(zero)\n"                    \
    "more = compare(i, " limit "), direction=LT\nnext = add(i, one)\n"

static int count_steps(const dotrt_plan *plan, const char *kind) {
    int count = 0;

    for (size_t i = 0; i < dotrt_plan_thunk_count(plan); i++) {
        dotrt_thunk thunk = {.size = sizeof thunk};
        ASSERT_OK(dotrt_plan_thunk(plan, i, &thunk));
        count += strcmp(thunk.kind, kind) == 0;
    }
    return count;
}

/* Counts the steps of the Collatz sequence, so both the loop and the branch depend on data. */
static const char collatz[] =
    "halve { a = s32[] parameter(0)  two = s32[] constant(2)  ROOT b = divide(a, two) }\n"
    "triple { a = s32[] parameter(0)  row = s32[3] broadcast(a)  one = s32[] constant(1)\n"
    "  ROOT b = reduce(row, one), dimensions={0}, to_apply=add }\n"
    "is_left { s = (s32[], s32[]) parameter(0)  n = get-tuple-element(s), index=0\n"
    "  one = s32[] constant(1)  ROOT c = compare(n, one), direction=GT }\n"
    "step { s = (s32[], s32[]) parameter(0)  n = get-tuple-element(s), index=0\n"
    "  k = get-tuple-element(s), index=1  one = s32[] constant(1)  low = and(n, one)\n"
    "  odd = compare(low, one), direction=EQ\n"
    "  m = conditional(odd, n, n), true_computation=triple, false_computation=halve\n"
    "  l = add(k, one)  ROOT t = tuple(m, l) }\n"
    "ENTRY main { n = s32[] parameter(0)  zero = s32[] constant(0)  s = tuple(n, zero)\n"
    "  w = while(s), condition=is_left, body=step  ROOT k = get-tuple-element(w), index=1 }";

CONTROL_TEST(one_recording_serves_every_trip_count) {
    static const double starts[] = {27, 1, 6, 97}, steps[] = {111, 0, 8, 118};

    for (int direct = 0; direct < 2; direct++) {
        struct trial trial = begin_trial(device, parse("%s", collatz));
        trial.direct = direct;

        for (int i = 0; i < COUNT_OF(starts); i++) {
            set_element(&trial, 0, 0, starts[i]);
            ASSERT_OK(trial_check(&trial, NULL));
            EXPECT_VALUES(&trial, 0, steps[i]);
        }
        cr_expect_eq(count_steps(trial.plan, "while"), 1);
        cr_expect_eq(count_steps(trial.plan, "case"), 2);
        trial_release(&trial);
    }
}

CONTROL_TEST(an_index_out_of_range_takes_the_last_branch) {
    static const double indices[] = {0, 1, 2, 3, -1, 2147483647}, sums[] = {6, 3, 1, 1, 1, 1};
    struct trial trial =
        begin_trial(device, parse("i = s32[] parameter(0)\nx = f32[3] constant({1, 2, 3})\n"
                                  "zero = f32[] constant(0)\nnine = f32[] constant(9)\n"
                                  "a = reduce(x, zero), dimensions={0}, to_apply=add\n"
                                  "b = reduce(x, zero), dimensions={0}, to_apply=maximum\n"
                                  "c = reduce(x, nine), dimensions={0}, to_apply=minimum\n"
                                  "ROOT y = case(i, a, b, c)"));

    for (int i = 0; i < COUNT_OF(indices); i++) {
        set_element(&trial, 0, 0, indices[i]);
        ASSERT_OK(trial_check(&trial, NULL));
        EXPECT_VALUES(&trial, 0, sums[i]);
    }
    trial_release(&trial);
}

/* `bound` is an instruction that gives the trip count. */
static dotrt_program *stacked_layers(int layers, int rows, int width, const char *bound) {
    return parse(
        "x = f16[%d,%d] parameter(0)\nw = f16[%d,%d,%d] parameter(1)\nn = s32[] %s\n" COUNTER(
            "n") "h = loop-carry(x)\n"
                 "layer = dynamic-slice(w, i, zero, zero), dynamic_slice_sizes={1,%d,%d}\n"
                 "matrix = f16[%d,%d] reshape(layer)\nd = dot(h, matrix), " BY_COLUMNS "\n"
                 "t = tanh(d)\nl = loop(more, i, h, next, t)\nROOT y = loop-result(l, h)",
        rows, width, layers, width, width, bound, width, width, width, width);
}

CONTROL_TEST(a_slice_of_stacked_weights_is_no_copy) {
    for (int is_counted = 0; is_counted < 2; is_counted++) {
        struct trial trial = begin_trial(
            device, stacked_layers(40, 8, 64, is_counted ? "constant(40)" : "parameter(2)"));
        if (!is_counted)
            set_element(&trial, 2, 0, 3);

        ASSERT_OK(trial_check(&trial, NULL));
        cr_expect_eq(count_steps(trial.plan, is_counted ? "loop" : "while"), 1);
        if (is_counted || trial.plan->statistics.counts[STAT_PRODUCT] > 0)
            cr_expect_eq(count_steps(trial.plan, "gather"), 0);
        trial_release(&trial);
    }
}

static size_t count_planned(dotrt_program *program) {
    json_t *plan = explain("cuda", program);
    size_t count = thunk_count(plan);
    json_decref(plan);
    return count;
}

Test(control, a_plan_does_not_grow_with_the_trip_count) {
    size_t few = count_planned(stacked_layers(64, 8, 64, "constant(64)"));

    cr_expect_eq(count_planned(stacked_layers(6400, 8, 64, "constant(6400)")), few);
    cr_expect_leq(count_planned(stacked_layers(64, 8, 64, "constant(1600000000)")), 4 * few);

    /* A large layer gains nothing from unrolling: it is a copy of `x`, a product, and the ends. */
    cr_expect_leq(count_planned(stacked_layers(32, 8192, 8192, "constant(32)")), 6);
}

CONTROL_TEST(a_long_counted_loop_counts_on_the_device) {
    struct trial trial = begin_trial(
        device, parse("n = s32[] constant(%d)\n" COUNTER(
                          "n") "sum = loop-carry(zero)\n"
                               "odd = and(i, one)\ntotal = add(sum, odd)\n"
                               "l = loop(more, i, sum, next, total)\nROOT y = loop-result(l, sum)",
                      60001));

    run_trial(&trial);
    EXPECT_VALUES(&trial, 0, 30000);
    cr_expect_eq(count_steps(trial.plan, "while"), 1);
    trial_release(&trial);
}

/* A running sum over a named number of steps, which also stacks its history backwards. */
CONTROL_TEST(a_scan_runs_over_a_named_dimension) {
    static const int64_t lengths[] = {100, 77, 5, 2, 1};
    struct trial trial = {
        device,
        parse("x = s32[steps<=100,4] parameter(0)\nn = get-dimension-size(x), dimensions={0}\n"
              "origin = s32[] constant(0)\nrow = s32[1,4] broadcast(origin)\n"
              "rows = s32[steps<=100,4] broadcast(origin)\n" COUNTER(
                  "n") "sum = loop-carry(row)\nhistory = loop-carry(rows)\n"
                       "own = dynamic-slice(x, i, zero), dynamic_slice_sizes={1,4}\ntotal = "
                       "add(sum, own)\n"
                       "back = subtract(n, next)\nlonger = dynamic-update-slice(history, total, "
                       "back, zero)\n"
                       "l = loop(more, i, sum, history, next, total, longer)\n"
                       "all = loop-result(l, history)\ncount = loop-result(l, i)\nROOT y = "
                       "tuple(all, count)")};

    for (int i = 0; i < COUNT_OF(lengths); i++) {
        dotrt_size size = {"steps", lengths[i]};
        trial_reset(&trial);
        trial.binding = (dotrt_binding){.sizes = &size, .size_count = 1};
        ASSERT_OK(trial_begin(&trial, 1));
        fill_parameter(&trial, 0, 3);

        ASSERT_OK(trial_check(&trial, NULL));
        cr_expect_eq(element_of(&trial, DOTRT_RESULTS, 0, 0), 3.0 * (double)lengths[i]);
        cr_expect_eq(element_of(&trial, DOTRT_RESULTS, 0, 4 * lengths[i] - 1), 3);
        EXPECT_VALUES(&trial, 1, (double)lengths[i]);
    }
    cr_expect_eq(count_steps(trial.plan, "loop"), 1);
    cr_expect_eq(count_steps(trial.plan, "gather") + count_steps(trial.plan, "update"), 0);
    trial_release(&trial);
}

Test(control, what_no_iteration_changes_is_computed_once) {
    json_t *plan =
        explain("cpu", parse("x = f32[256,256] parameter(0)\nn = s32[] parameter(1)\n" COUNTER(
                           "n") "h = loop-carry(x)\nw = dot(x, x), " BY_ROWS
                                "\nd = dot(h, w), " BY_COLUMNS "\n"
                                "l = loop(more, i, h, next, d)\nROOT y = loop-result(l, h)"));
    size_t thunk = 0;

    while (strcmp(thunk_text(plan, thunk, "source"), "w") != 0)
        cr_assert_str_neq(thunk_text(plan, thunk++, "kind"), "while");
    json_decref(plan);
}

DEVICE_TEST(control, a_branch_updates_an_aliased_array_in_place) {
    struct trial trial = begin_trial(
        device, parse("HloModule m, input_output_alias={{}: (0, {})}\nENTRY main {\n"
                      "cache = f32[512,4096] parameter(0)\nrow = f32[1,4096] parameter(1)\n"
                      "i = s32[] parameter(2)\nnew = dynamic-update-slice(cache, row, i, i)\n"
                      "ROOT y = case(i, cache, new) }"));

    for (int i = 0; i < 2; i++) {
        set_element(&trial, 2, 0, 7 * i);
        ASSERT_OK(trial_check(&trial, NULL));
    }
    cr_expect_eq(count_steps(trial.plan, "copy"), 0);
    cr_expect_eq(trial.plan->arena_bytes, 0);
    trial_release(&trial);
}

Test(control, cheap_branches_become_one_kernel) {
    cr_expect_eq(count_planned(parse("x = f32[64] parameter(0)\ni = s32[] parameter(1)\n"
                                     "a = tanh(x)\nb = exponential(x)\nROOT y = case(i, a, b)")),
                 1);
}

Test(control, a_value_cannot_leave_its_loop_by_another_way) {
    static const char *const cases[][2] = {
        {"l = loop(more, i, next)\nROOT y = add(next, one)", "'next' exists only inside the loop"},
        {"l = loop(more, i, next)\nROOT y = loop-result(l, next)", "one of that loop's carries"},
        {"ROOT y = copy(next)", "no loop carries it"},
        {"l = loop(more, next, next)\nROOT y = copy(one)", "must be a loop-carry"},
        {"l = loop(next, i, next)\nROOT y = copy(one)", "must give a pred[]"},
        {"j = loop-carry(one)\nl = loop(more, i, next)\nk = loop(more, j, j)\nROOT y = copy(one)",
         "has not ended"},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        char text[512];
        dotrt_program *program = NULL;
        int length = snprintf(text, sizeof text, COUNTER("one") "%s", cases[i][0]);
        expect_error(dotrt_program_parse(text, (size_t)length, NULL, &program), DOTRT_INVALID,
                     cases[i][1]);
    }
}

/* The printed forms are read back, and so are outlined and flattened again. */
Test(control, random_programs_print_and_read_back) {
    dotrt_device *device = NULL;
    ASSERT_OK(dotrt_device_open("cpu", NULL, &device));

    for (uint64_t seed = 0; seed < 150; seed++) {
        dotrt_program *program = NULL;
        ASSERT_OK(random_program(RECIPE_CONTROL, seed, &program));

        struct trial trials[3] = {begin_trial(device, program)};
        run_trial(&trials[0]);

        for (int i = 1; i < COUNT_OF(trials); i++) {
            char *text = NULL;
            dotrt_error *refusal =
                dotrt_program_print(program, i == 1 ? DOTRT_FORMAT_JSON : DOTRT_FORMAT_HLO, &text);
            dotrt_error_free(refusal);
            cr_assert(!refusal || i == 2, "only HLO lacks free strides");
            if (refusal)
                continue;

            trials[i] = (struct trial){device};
            ASSERT_OK(dotrt_program_parse(text, strlen(text), NULL, &trials[i].program));
            ASSERT_OK(trial_begin(&trials[i], 1));
            for (int port = 0; port < program->ports[DOTRT_PARAMETERS].count; port++)
                memcpy(
                    trials[i].arrays[DOTRT_PARAMETERS]->data[port],
                    trials[0].arrays[DOTRT_PARAMETERS]->data[port],
                    dotrt_shape_bytes(&dotrt_program_port(program, DOTRT_PARAMETERS, port)->shape));

            ASSERT_OK(trial_check(&trials[i], NULL));
            if (type_is_exact(dotrt_program_port(program, DOTRT_RESULTS, 0)->shape.type) &&
                shape_elements(&dotrt_program_port(program, DOTRT_RESULTS, 0)->shape) > 0)
                cr_expect_eq(element_of(&trials[i], DOTRT_RESULTS, 0, 0),
                             element_of(&trials[0], DOTRT_RESULTS, 0, 0), "%s", text);
            dotrt_text_free(text);
            trial_release(&trials[i]);
        }
        trial_release(&trials[0]);
    }
    dotrt_device_release(device);
}

TEST_ON(mimic, control, random_programs_match_the_reference)
CONTROL_TEST(random_programs_match_the_reference) {
    bool compiles = strcmp(device->target.name, "cuda") == 0;
    struct tally tally = {0};

    for (uint64_t seed = 0; seed < (!compiles ? 300 : is_gpu(device) ? 50 : 4); seed++)
        ASSERT_OK(check_random_program(device, RECIPE_CONTROL, seed, &tally));

    cr_expect_lt(tally.checks.undecided, tally.checks.elements / 5);
    cr_expect_gt(tally.statistics.counts[STAT_LOOP], 0);
}
