/* Plans with collectives, and what one rank can run by itself. tests/ranks/ has several. */
#include "tests/support/harness.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/ranks/communicator.h"

#define SUM "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }\n"

static const char *const alone =
    SUM "ENTRY main { x = bf16[64,32] parameter(0)\nw = bf16[32,32] parameter(1)\n"
        "d = dot(x, w), " BY_COLUMNS "\na = all-reduce(d), to_apply=sum\n"
        "beside = dot(x, x), " BY_ROWS "\ng = all-gather(a), dimensions={1}\n"
        "e = dot(g, w), " BY_ROWS "\ns = reduce-scatter(e), dimensions={0}, to_apply=sum\n"
        "t = all-to-all(s), dimensions={1}\n"
        "p = collective-permute(t), source_target_pairs={{0,0}}\n"
        "none = collective-permute(x), source_target_pairs={}\nid = partition-id()\n"
        "ROOT all = tuple(p, beside, none, id) }";

static void check_alone(dotrt_device *device, dotrt_communicator *communicator) {
    for (int direct = 0; direct < 2; direct++) {
        struct trial trial = begin_trial(device, parse("%s", alone));
        dotrt_check_report report = {.size = sizeof report};
        trial.executable_options.communicator = communicator;
        trial.direct = direct;

        ASSERT_OK(trial_check(&trial, &report));
        cr_expect_eq(report.undecided, 0);

        ASSERT_OK(trial_launch(&trial));
        expect_all(&trial, 2, 0);
        EXPECT_VALUES(&trial, 3, 0);
        trial_release(&trial);
    }
}

DEVICE_TEST(collectives, one_rank_needs_no_communicator) {
    check_alone(device, NULL);
}

static dotrt_error *gather_from_self(const struct network *network, void *team,
                                     const struct exchange *exchange, void *stream) {
    (void)network;
    (void)team;
    (void)stream;
    memcpy(exchange->to, exchange->from, (size_t)exchange->count);
    return NULL;
}

static void release_nothing(struct network *network) {
    (void)network;
}

/* One GPU can be only one rank. A fake engine replaces the MPI through which NCCL finds its
 * ranks. */
TEST_ON(cuda, collectives, nccl_runs_in_a_recorded_graph)
static void collectives_nccl_runs_in_a_recorded_graph(dotrt_device *device) {
    struct network_calls calls = {.exchange = gather_from_self, .release = release_nothing};
    struct network mpi = {&calls, .rank.count = 1};
    dotrt_communicator *connected = calloc(1, sizeof *connected), *adopted;

    cr_assert_not_null(connected);
    connected->mpi = &mpi;
    check_alone(device, connected);

    ASSERT_OK(dotrt_communicator_from_nccl(connected->nccl->world, &adopted));
    check_alone(device, adopted);
    dotrt_communicator_release(adopted);
    dotrt_communicator_release(connected);
}

static dotrt_program *on_four(const char *body) {
    return parse("HloModule m, replica_count=4\n" SUM "ENTRY main {\n%s }", body);
}

DEVICE_TEST(collectives, several_ranks_need_a_communicator) {
    struct trial trial =
        begin_trial(device, on_four("x = f32[2] parameter(0)  y = all-reduce(x), to_apply=sum"));

    expect_error(trial_bind(&trial), DOTRT_INVALID, "is for 4 ranks, but its executable has no");
    trial_release(&trial);
}

static double real_of(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

Test(collectives, explain_gives_the_bytes_that_a_rank_sends) {
    json_t *plan =
        explain("cuda", on_four("x = f32[8,100] parameter(0)\n"
                                "a = all-reduce(x), to_apply=sum\n"
                                "b = reduce-scatter(a), to_apply=sum, dimensions={0}\n"
                                "c = all-gather(b), dimensions={0}\n"
                                "d = all-to-all(c), dimensions={0}, "
                                "replica_groups={{0,1},{2,3}}\n"
                                "e = collective-permute(d), source_target_pairs={{0,1}}"));
    const json_t *thunks = json_object_get(plan, "thunks");
    const double sent[] = {4800, 2400, 2400, 1600, 0, 3200}; /* the fifth fills in zeros */

    cr_assert_eq(thunk_count(plan), COUNT_OF(sent));
    for (size_t i = 0; i < thunk_count(plan); i++)
        cr_expect_eq(real_of(json_array_get(thunks, i), "sent_bytes"), sent[i], "thunk %zu", i);

    cr_expect_eq(real_of(plan, "sent_bytes"), 14400);
    json_decref(plan);
}

static const char *const overlapped =
    "x = bf16[4096,4096] parameter(0)\nw = bf16[4096,4096] parameter(1)\n"
    "first = all-reduce(x), to_apply=sum\nsecond = all-reduce(w), to_apply=sum\n"
    "beside = dot(x, w), " BY_COLUMNS "\nafter = dot(first, second), " BY_COLUMNS "\n"
    "ROOT both = tuple(beside, after)";

Test(collectives, collectives_keep_their_order_and_overlap_independent_dots) {
    json_t *plan = explain("cuda", on_four(overlapped));
    const json_t *beside = json_array_get(json_object_get(plan, "thunks"), 2);

    cr_expect_str_eq(thunk_text(plan, 0, "source"), "first");
    cr_expect_eq(thunk_number(plan, 1, "branch"), thunk_number(plan, 0, "branch"));
    cr_expect_neq(thunk_number(plan, 2, "branch"), thunk_number(plan, 0, "branch"));
    cr_expect_eq(json_array_size(json_object_get(beside, "waits")), 0);
    json_decref(plan);
}

Test(collectives, a_small_dot_does_not_hold_up_the_next_gather) {
    static const char text[] = "x = bf16[256,256] parameter(0)\nu = bf16[64,256] parameter(1)\nv = "
                               "bf16[64,256] parameter(2)\n"
                               "a = all-gather(u), dimensions={0}\nd = dot(x, a), " BY_COLUMNS "\n"
                               "b = all-gather(v), dimensions={0}\ny = dot(d, b), " BY_COLUMNS;
    json_t *on_gpu = explain("cuda", on_four(text)), *on_cpu = explain("cpu", on_four(text));

    cr_expect_neq(thunk_number(on_gpu, 1, "branch"), thunk_number(on_gpu, 2, "branch"));
    cr_expect_eq(plan_number(on_cpu, "branches"), 1);
    json_decref(on_gpu);
    json_decref(on_cpu);
}

Test(collectives, the_estimate_follows_the_speed_of_the_links) {
    dotrt_program *program = on_four(overlapped);
    dotrt_plan_options options = {sizeof options, "cuda", .link_bandwidth = 1e9};
    dotrt_plan *plan;
    char *text;

    ASSERT_OK(dotrt_plan_create(program, NULL, &options, &plan));
    ASSERT_OK(dotrt_plan_explain(plan, DOTRT_EXPLAIN_TEXT, &text));
    cr_expect_not_null(strstr(text, "sending 100663296 bytes; the times are estimates, for links "
                                    "of 1 GB/s"));
    cr_expect_float_eq(plan->steps.items[3].estimated_end, 0.1007, 0.001);

    dotrt_text_free(text);
    dotrt_plan_release(plan);

    options.link_bandwidth = -1;
    expect_error(dotrt_plan_create(program, NULL, &options, &plan), DOTRT_INVALID, "bandwidth");
    dotrt_program_release(program);
}
