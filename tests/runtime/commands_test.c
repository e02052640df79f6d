/* Command buffers: rebinding, their cache, several programs in one, and shared workspace. */
#include "tests/support/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/journal.h"

enum {
    SLOTS = 6,
    ROWS = 64,
    SLOT_BYTES = 2 * ROWS,
};

/* An f16 GEMV. With more GEMVs, the graph has enough branches to be nested in a conditional
 * node. */
static dotrt_program *products(int count) {
    char text[8192] = "x = f16[64] parameter(0)\n w = f16[64,64] parameter(1)\n"
                      "s0 = dot(w, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n";

    for (int i = 1; i < count; i++)
        snprintf(text + strlen(text), sizeof text - strlen(text),
                 "d%d = dot(w, x), lhs_contracting_dims={%d}, rhs_contracting_dims={0}\n", i,
                 i % 2);
    for (int i = 1; i < count; i++)
        snprintf(text + strlen(text), sizeof text - strlen(text), "s%d = maximum(s%d, d%d)\n", i,
                 i - 1, i);
    return parse("%s", text);
}

/* Vectors in one allocation. Slot i starts as all i + 1, and w doubles a constant vector. */
struct bench {
    struct journal journal;
    struct trial trial;
    dotrt_commands *commands;
    char *memory;
};

static dotrt_buffer slot(const struct bench *bench, int index) {
    return (dotrt_buffer){bench->memory + (size_t)index * SLOT_BYTES, SLOT_BYTES};
}

static void begin_bench(struct bench *bench, dotrt_device *device, int count, size_t cached) {
    journal_open(&bench->journal, device, (dotrt_device_options){0});
    device = bench->journal.device;

    bench->trial = begin_trial(device, products(count));
    bench->trial.direct = true;
    fill_parameter(&bench->trial, 1, 2.0 / ROWS);
    ASSERT_OK(trial_bind(&bench->trial));

    uint16_t values[SLOTS][ROWS];
    for (int i = 0; i < SLOTS; i++) {
        for (int row = 0; row < ROWS; row++)
            values[i][row] = (uint16_t)float_encode(DOTRT_F16, i + 1);
    }

    dotrt_commands_options options = {sizeof options, .cached_recordings = cached};
    ASSERT_OK(dotrt_commands_create(device, &options, &bench->commands));
    ASSERT_OK(dotrt_device_allocate(device, sizeof values, (void **)&bench->memory));
    ASSERT_OK(dotrt_device_write(device, bench->memory, values, sizeof values));
}

static void end_bench(struct bench *bench) {
    dotrt_commands_release(bench->commands);
    dotrt_device_free(bench->journal.device, bench->memory);
    trial_release(&bench->trial);
    journal_close(&bench->journal);
}

/* `buffers` receives the two parameters and the result. The binding has no workspace of its own. */
static dotrt_binding doubling(const struct bench *bench, int from, int to, dotrt_buffer *buffers) {
    buffers[0] = slot(bench, from);
    buffers[1] = bench->trial.buffers[1];
    buffers[2] = slot(bench, to);
    return (dotrt_binding){
        sizeof(dotrt_binding), bench->trial.executable, buffers, 2, buffers + 2, 1};
}

static void double_into(struct bench *bench, int from, int to) {
    dotrt_buffer buffers[3];
    dotrt_binding binding = doubling(bench, from, to, buffers);

    ASSERT_OK(dotrt_commands_record(bench->commands, &binding, 1));
    ASSERT_OK(dotrt_commands_launch(bench->commands, NULL));
}

static void expect_slots(const struct bench *bench, const double *expected) {
    uint16_t values[SLOTS][ROWS];
    ASSERT_OK(dotrt_device_read(bench->journal.device, values, bench->memory, sizeof values));

    for (int i = 0; i < SLOTS; i++) {
        for (int row = 0; row < ROWS; row++)
            cr_assert_eq(float_decode(DOTRT_F16, values[i][row]), expected[i],
                         "slot %d is %g, not %g", i, float_decode(DOTRT_F16, values[i][row]),
                         expected[i]);
    }
}

/* Nothing waits between the launches, so each graph update happens while launches are in flight. */
DEVICE_TEST(commands, new_addresses_update_the_graph_in_place) {
    for (int count = 1; count <= 24; count += 23) {
        struct bench bench;
        begin_bench(&bench, device, count, 0);

        for (int i = 0; i + 1 < SLOTS; i++)
            double_into(&bench, i, i + 1);

        expect_slots(&bench, (double[]){1, 2, 4, 8, 16, 32});
        cr_expect_eq(bench.journal.instantiations, is_gpu(device) ? 1 : 0);
        cr_expect_eq(bench.journal.updates, is_gpu(device) ? SLOTS - 2 : 0);
        end_bench(&bench);
    }
}

DEVICE_TEST(commands, bindings_that_come_back_are_only_looked_up) {
    struct bench bench;
    begin_bench(&bench, device, 1, 0);
    int work = 0;

    for (int round = 0; round < 4; round++) {
        if (round == 2)
            work = bench.journal.instantiations + bench.journal.updates + bench.journal.allocations;
        for (int i = 0; i < 3; i++)
            double_into(&bench, i, (i + 1) % 3);
    }

    expect_slots(&bench, (double[]){4096, 1024, 2048, 4, 5, 6});
    cr_expect_eq(bench.journal.instantiations + bench.journal.updates + bench.journal.allocations,
                 work);
    end_bench(&bench);
}

DEVICE_TEST(commands, the_cache_is_bounded) {
    static const int sources[] = {0, 1, 0, 1, 2, 0, 1};
    struct bench bench;
    begin_bench(&bench, device, 1, 2);

    for (int i = 0; i < COUNT_OF(sources); i++)
        double_into(&bench, sources[i], 3 + sources[i]);
    expect_slots(&bench, (double[]){1, 2, 3, 2, 4, 6});

    /* The first two bindings each instantiate a graph. Every later binding was evicted, and updates
     * an existing graph. */
    cr_expect_eq(bench.journal.instantiations, is_gpu(device) ? 2 : 0);
    cr_expect_eq(bench.journal.updates, is_gpu(device) ? 4 : 0);
    end_bench(&bench);
}

PLAN_TEST(commands, programs_and_copies_run_in_order_from_one_workspace) {
    struct bench bench;
    begin_bench(&bench, device, 24, 0);

    struct trial negation = begin_trial(
        bench.journal.device, parse("x = f16[64] parameter(0)\n"
                                    "r = reverse(x), dimensions={0}\n ROOT y = negate(r)"));
    ASSERT_OK(trial_bind(&negation));

    dotrt_buffer buffers[2][3], sources[] = {slot(&bench, 1), slot(&bench, 0)};
    dotrt_buffer destinations[] = {slot(&bench, 2), slot(&bench, 1)};
    dotrt_buffer third = slot(&bench, 3), fourth = slot(&bench, 4);
    dotrt_binding bindings[] = {
        doubling(&bench, 0, 1, buffers[0]),
        {sizeof(dotrt_binding), NULL, sources, 2, destinations, 2, .action = DOTRT_COPY},
        doubling(&bench, 2, 3, buffers[1]),
        {sizeof(dotrt_binding), negation.executable, &third, 1, &fourth, 1},
    };
    int allocations = bench.journal.allocations;

    ASSERT_OK(dotrt_commands_record(bench.commands, bindings, COUNT_OF(bindings)));
    ASSERT_OK(dotrt_commands_launch(bench.commands, NULL));
    expect_slots(&bench, (double[]){1, 1, 2, 4, -4, 6});
    cr_expect_eq(bench.journal.allocations, allocations + 1);

    trial_release(&negation);
    end_bench(&bench);
}

PLAN_TEST(commands, mistakes_are_named_and_leave_nothing_to_launch) {
    struct bench bench;
    begin_bench(&bench, device, 2, 0);
    double_into(&bench, 0, 1);

    dotrt_buffer buffers[3], whole = slot(&bench, 0), half = {slot(&bench, 1).address, 1};
    dotrt_binding good = doubling(&bench, 0, 1, buffers);
    const struct {
        dotrt_binding second;
        const char *words;
    } cases[] = {
        {{sizeof good}, "binding 1: the binding has no executable"},
        {{sizeof good - 8}, "binding 1: its size is"},
        {{sizeof good, good.executable, .action = DOTRT_COPY}, "a copy takes no executable"},
        {{sizeof good, NULL, &whole, 1, .action = DOTRT_COPY}, "1 sources, but 0 destinations"},
        {{sizeof good, NULL, &whole, 1, &half, 1, .action = DOTRT_COPY}, "needs 128 bytes"},
        {{sizeof good, NULL, &whole, 1, &whole, 1, .action = DOTRT_COPY}, "overlaps"},
        {{sizeof good, good.executable, NULL, 2}, "their array is NULL"},
    };

    for (int i = 0; i < COUNT_OF(cases); i++) {
        expect_error(
            dotrt_commands_record(bench.commands, (dotrt_binding[]){good, cases[i].second}, 2),
            DOTRT_INVALID, cases[i].words);
        expect_error(dotrt_commands_launch(bench.commands, NULL), DOTRT_INVALID, "no recording");
    }
    expect_error(dotrt_run(&good, NULL), DOTRT_INVALID, "has no workspace, but needs one");

    dotrt_commands *foreign;
    ASSERT_OK(dotrt_commands_create(device, NULL, &foreign));
    expect_error(dotrt_commands_record(foreign, &good, 1), DOTRT_INVALID, "another dotrt_device");
    dotrt_commands_release(foreign);

    double_into(&bench, 1, 2);
    expect_slots(&bench, (double[]){1, 2, 4, 4, 5, 6});
    end_bench(&bench);
}

/* ---- The device's options ---- */

PLAN_TEST(guest, an_allocator_that_refuses_is_an_error) {
    struct bench bench;
    begin_bench(&bench, device, 2, 0);

    dotrt_buffer buffers[3];
    dotrt_binding binding = doubling(&bench, 0, 1, buffers);
    bench.journal.refuses = true;
    expect_error(dotrt_commands_record(bench.commands, &binding, 1), DOTRT_OUT_OF_MEMORY,
                 "the caller's allocator has no");

    bench.journal.refuses = false;
    double_into(&bench, 0, 2);
    expect_slots(&bench, (double[]){1, 2, 2, 4, 5, 6});
    end_bench(&bench);
}

PLAN_TEST(guest, a_misaligned_buffer_is_a_warning_once) {
    struct journal journal;
    journal_open(&journal, device, (dotrt_device_options){.flags = DOTRT_NO_CACHE});

    struct trial trial = begin_trial(journal.device, products(2));
    trial.shifted = 1;
    trial.direct = true;
    ASSERT_OK(trial_check(&trial, NULL));
    ASSERT_OK(trial_launch(&trial));

    cr_expect_eq(journal.warnings, 1);
    trial_release(&trial);
    journal_close(&journal);
}

Test(guest, the_environment_is_read_only_if_allowed) {
    dotrt_device_options options = {.size = sizeof options};
    dotrt_device *device;
    cr_assert_eq(setenv("DOTRT_LOG", "loud", 1), 0);

    expect_error(dotrt_device_open("cpu", &options, &device), DOTRT_INVALID, "DOTRT_LOG is 'loud'");
    options.flags = DOTRT_NO_ENVIRONMENT;
    ASSERT_OK(dotrt_device_open("cpu", &options, &device));
    dotrt_device_release(device);

    options.stream = &options;
    expect_error(dotrt_device_open("cpu", &options, &device), DOTRT_INVALID, "no stream");
    options.flags = 1 << 20;
    expect_error(dotrt_device_open("cpu", &options, &device), DOTRT_INVALID, "dotrt_device_flags");
}
