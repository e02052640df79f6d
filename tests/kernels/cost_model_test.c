/* Holds the cost model to the timings of an H100 that bench/cost_model/fit.py leaves out. */
#include <jansson.h>
#include <math.h>
#include <string.h>

#include "tests/thunks/support.h"

#define TIMINGS TESTS_DIR "/../bench/cost_model/h100.json"
#define PRODUCT_TIMINGS TESTS_DIR "/../bench/cost_model/h100_products.json"

/* Returns 0 if the plan is no longer the single kernel that was timed. */
static double estimate_us(dotrt_program *program, const char *solver) {
    dotrt_plan_options options = {sizeof options, "cuda", solver, .allow_tf32 = true};
    dotrt_plan *plan;
    ASSERT_OK(dotrt_plan_create(program, NULL, &options, &plan));

    const struct thunk *step = plan->steps.items[0].thunk;
    double us = plan->steps.count == 1 && step->config ? 1e6 * step->seconds : 0;
    dotrt_plan_release(plan);
    return us;
}

/* Sums of logarithms. The regret is how much slower the best estimate's config is than the fastest.
 */
struct tally {
    int timings, programs, within_twice;
    double error, regret;
};

/* Short timings are bound by the host, and each timing includes the launch of a graph. */
static void tally_program(const json_t *file, json_t *row, struct tally *tally) {
    double shortest_us = json_number_value(json_object_get(file, "shortest_us"));
    double graph_launch_us = json_number_value(json_object_get(file, "graph_launch_us"));
    dotrt_program *program = parse("%s", json_string_value(json_object_get(row, "program")));
    double lowest_estimate = INFINITY, chosen = 0, fastest = INFINITY;
    const char *solver;
    json_t *timing;

    json_object_foreach(json_object_get(row, "us"), solver, timing) {
        double estimate = estimate_us(program, solver),
               us = json_number_value(timing) - graph_launch_us;
        if (estimate == 0 || json_number_value(timing) < shortest_us)
            continue;

        tally->timings++;
        tally->error += fabs(log(estimate / us));
        tally->within_twice += fabs(log2(estimate / us)) < 1;

        chosen = estimate < lowest_estimate ? us : chosen;
        lowest_estimate = fmin(lowest_estimate, estimate);
        fastest = fmin(fastest, us);
    }

    tally->programs += chosen > 0;
    tally->regret += chosen > 0 ? log(chosen / fastest) : 0;
    dotrt_program_release(program);
}

Test(cost_model, estimates_are_close_to_timings_that_were_held_out) {
    json_t *file = json_load_file(TIMINGS, 0, NULL), *row;
    struct tally tally = {0};
    size_t index;
    cr_assert(file);

    json_array_foreach(json_object_get(file, "programs"), index, row) {
        if (json_is_true(json_object_get(row, "held_out")))
            tally_program(file, row, &tally);
    }
    json_decref(file);

    cr_assert_geq(tally.timings, 450);
    cr_expect_lt(exp(tally.error / tally.timings), 1.33);
    cr_expect_gt(tally.within_twice, 0.9 * tally.timings);
    cr_expect_lt(exp(tally.regret / tally.programs), 1.07);
}

/* The time of the plan whose estimate is lowest, over that of the library's. */
static double chosen_over_library(json_t *row, int place) {
    dotrt_program *program = parse("%s", json_string_value(json_object_get(row, "program")));
    double lowest_estimate = INFINITY, chosen = NAN, library = NAN;
    const char *name;
    json_t *pair;

    json_object_foreach(json_object_get(row, "us"), name, pair) {
        bool is_library = strcmp(name, "library") == 0;
        dotrt_plan_options options = {sizeof options, "cuda", is_library ? NULL : name,
                                      .disable_passes = is_library ? "products" : NULL};
        double us = json_number_value(json_array_get(pair, place)), estimate = 0;
        dotrt_plan *plan;

        ASSERT_OK(dotrt_plan_create(program, NULL, &options, &plan));
        for (int i = 0; i < plan->steps.count; i++)
            estimate += plan->steps.items[i].thunk->seconds;
        dotrt_plan_release(plan);

        library = is_library ? us : library;
        chosen = estimate < lowest_estimate ? us : chosen;
        lowest_estimate = fmin(lowest_estimate, estimate);
    }

    dotrt_program_release(program);
    return chosen / library;
}

/* On an H100, cuBLASLt takes 8.4 us for these with the weights in L2, and a generated kernel 11 or
 * more. */
Test(cost_model, a_lone_thin_gemm_on_aligned_weights_goes_to_the_library) {
    dotrt_program *programs[] = {parse("x = bf16[24,3584] parameter(0)\nw = bf16[4608,3584] "
                                       "parameter(1)\ny = dot(x, w), " BY_ROWS),
                                 parse("x = f16[3,2304] parameter(0)\nw = f16[2304,7168] "
                                       "parameter(1)\ny = dot(x, w), " BY_COLUMNS)};

    for (int i = 0; i < COUNT_OF(programs); i++) {
        dotrt_plan *plan = plan_for_h100(programs[i], (dotrt_plan_options){0});
        cr_expect_eq(plan->steps.items[0].thunk->kind, THUNK_GEMM);
        dotrt_plan_release(plan);
    }
}

/* A pair of timings is for operands in memory and in L2, and either may be missing. */
Test(cost_model, the_lowest_estimate_is_seldom_slower_than_the_library) {
    json_t *file = json_load_file(PRODUCT_TIMINGS, 0, NULL), *row;
    double logarithms = 0;
    int count = 0, losses = 0;
    size_t index;
    cr_assert(file);

    json_array_foreach(json_object_get(file, "programs"), index, row) {
        for (int place = 0; place < 2 && json_is_true(json_object_get(row, "held_out")); place++) {
            double ratio = chosen_over_library(row, place);

            count += !isnan(ratio);
            losses += ratio > 1 / 0.85;
            logarithms += isnan(ratio) ? 0 : log(ratio);
        }
    }
    json_decref(file);

    cr_assert_geq(count, 150);
    cr_expect_leq(losses, count / 25);
    cr_expect_lt(exp(logarithms / count), 0.8);
}
