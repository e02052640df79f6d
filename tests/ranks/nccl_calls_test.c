/* The arguments of NCCL's calls on each of four ranks. The device is a fake GPU target on the
 * CPU. */
#include "tests/support/harness.h"

#include <stdio.h>
#include <string.h>

#include "runtime/ranks/network.h"
#include "tests/ranks/nccl_stand_in.h"
#include "tests/support/mimic.h"

struct rank {
    struct ncclComm comm;
    struct trial trial;
};

static void begin_rank(struct rank *rank, int number, const char *shape, const char *body) {
    dotrt_device *device;
    ASSERT_OK(open_test_device("mimic", &device));
    snprintf(device->name, sizeof device->name, "cuda:%d", number);

    rank->comm = (struct ncclComm){"all", number, .count = 4};
    rank->trial = begin_trial(
        device,
        parse("HloModule m, replica_count=4\n"
              "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b) }\n"
              "times { a = f32[] parameter(0)  b = f32[] parameter(1)  c = multiply(a, b) }\n"
              "most { a = f32[] parameter(0)  b = f32[] parameter(1)  c = maximum(a, b) }\n"
              "least { a = f32[] parameter(0)  b = f32[] parameter(1)  c = minimum(a, b) }\n"
              "ENTRY main { x = %s parameter(0)\n%s }",
              shape, body));

    ASSERT_OK(
        dotrt_communicator_from_nccl(&rank->comm, &rank->trial.executable_options.communicator));
}

static void end_rank(struct rank *rank) {
    dotrt_device *device = rank->trial.device;
    dotrt_communicator_release(rank->trial.executable_options.communicator);
    trial_release(&rank->trial);
    dotrt_device_release(device);
}

/* Expects that one launch on this rank makes these NCCL calls. */
static void expect_calls(int number, const char *shape, const char *body, const char *expected) {
    struct rank rank;
    begin_rank(&rank, number, shape, body);
    ASSERT_OK(trial_bind(&rank.trial));

    stand_in_take_calls();
    stand_in_name_buffers(rank.trial.buffers[0].address, rank.trial.buffers[1].address);
    ASSERT_OK(trial_launch(&rank.trial));

    const char *calls = stand_in_take_calls();
    cr_expect_str_eq(calls, expected, "%s on rank %d:\n%s", body, number, calls);
    end_rank(&rank);
}

Test(nccl, a_reduction_has_its_count_type_and_operation) {
    for (int rank = 0; rank < 4; rank++) {
        expect_calls(rank, "bf16[3,4]", "y = all-reduce(x), to_apply=sum",
                     "AllReduce from+0 to+0 12 bf16 sum all\n");
        expect_calls(rank, "f16[8,3]", "y = reduce-scatter(x), to_apply=times, dimensions={0}",
                     "ReduceScatter from+0 to+0 6 f16 product all\n");
        expect_calls(rank, "s64[5]", "y = all-reduce(x), to_apply=most",
                     "AllReduce from+0 to+0 5 s64 max all\n");
        expect_calls(rank, "u32[5]", "y = all-reduce(x), to_apply=least",
                     "AllReduce from+0 to+0 5 u32 min all\n");
        expect_calls(rank, "c128[5]", "y = all-reduce(x), to_apply=sum",
                     "AllReduce from+0 to+0 10 f64 sum all\n");
    }
}

Test(nccl, types_and_reducers_that_nccl_lacks_are_widened_or_gathered) {
    expect_calls(1, "s16[5]", "y = all-reduce(x), to_apply=sum",
                 "AllReduce scratch scratch 5 s32 sum all\n");
    expect_calls(1, "f32[5]", "y = all-reduce(x), to_apply=most",
                 "AllGather from+0 scratch 5 u32 all\n");
}

Test(nccl, a_replica_group_is_a_communicator_split_in_group_order) {
    static const char *const splits[] = {"color=0 key=1", "color=1 key=0", "color=1 key=1",
                                         "color=0 key=0"};

    for (int number = 0; number < 4; number++) {
        struct rank rank;
        char expected[256];
        int group = number == 1 || number == 2;

        begin_rank(&rank, number, "bf16[3]",
                   "y = all-gather(x), dimensions={0}, replica_groups={{3,0},{1,2}}\n"
                   "z = all-gather(y), dimensions={0}, replica_groups={{3,0},{1,2}}");
        run_trial(&rank.trial);
        end_rank(&rank);

        snprintf(expected, sizeof expected,
                 "CommSplit all %s\nAllGather scratch scratch 3 f16 group%d\n"
                 "AllGather scratch scratch 6 f16 group%d\nCommDestroy group%d\n",
                 splits[number], group, group, group);
        cr_expect_str_eq(strstr(stand_in_take_calls(), "CommSplit"), expected);
    }
}

Test(nccl, an_all_to_all_has_a_piece_for_each_member) {
    for (int rank = 0; rank < 4; rank++)
        expect_calls(rank, "f32[4,3]", "y = all-to-all(x), dimensions={0}",
                     "GroupStart\nSend from+0 3 u32 0 all\nRecv to+0 3 u32 0 all\n"
                     "Send from+12 3 u32 1 all\nRecv to+12 3 u32 1 all\n"
                     "Send from+24 3 u32 2 all\nRecv to+24 3 u32 2 all\n"
                     "Send from+36 3 u32 3 all\nRecv to+36 3 u32 3 all\nGroupEnd\n");
}

Test(nccl, a_permutation_has_only_its_pairs) {
    static const char *const expected[] = {
        "GroupStart\nSend from+0 5 u8 2 all\nGroupEnd\n",
        "GroupStart\nGroupEnd\n",
        "GroupStart\nSend from+0 5 u8 3 all\nRecv to+0 5 u8 0 all\nGroupEnd\n",
        "GroupStart\nRecv to+0 5 u8 2 all\nGroupEnd\n",
    };

    for (int rank = 0; rank < 4; rank++)
        expect_calls(rank, "s8[5]", "y = collective-permute(x), source_target_pairs={{0,2},{2,3}}",
                     expected[rank]);
}

Test(nccl, failures_and_mistakes_are_errors) {
    struct rank rank;
    begin_rank(&rank, 2, "f32[2]", "y = all-reduce(x), to_apply=sum");
    rank.comm.earlier_failure = ncclRemoteError;
    expect_error(trial_bind(&rank.trial), DOTRT_DEVICE, "earlier collective failed: remote error");
    end_rank(&rank);

    begin_rank(&rank, 2, "f32[2]", "y = all-reduce(x), to_apply=sum");
    strcpy(rank.trial.device->name, "cuda:0");
    expect_error(trial_bind(&rank.trial), DOTRT_INVALID, "is for cuda:2, and cannot serve cuda:0");
    end_rank(&rank);
}

Test(nccl, an_abort_reaches_the_groups_that_the_caller_cannot) {
    struct rank rank;
    begin_rank(&rank, 3, "f32[2]", "y = all-reduce(x), to_apply=sum, replica_groups={{0,1},{2,3}}");
    run_trial(&rank.trial);
    stand_in_take_calls();

    dotrt_communicator_abort(rank.trial.executable_options.communicator, 1);
    expect_error(trial_launch(&rank.trial), DOTRT_INVALID, "has been aborted");
    end_rank(&rank);
    cr_expect_str_eq(stand_in_take_calls(), "CommAbort group1\n");
}

/* Answers as MPI would if rank 0 had made the NCCL unique id "first". */
static dotrt_error *gather_offers(const struct network *mpi, void *team,
                                  const struct exchange *exchange, void *stream) {
    (void)team;
    (void)stream;

    if (mpi->rank.number == 0)
        memcpy(exchange->to, exchange->from, (size_t)exchange->count);
    else
        memcpy(exchange->to, "first", sizeof "first");
    return NULL;
}

Test(nccl, mpis_ranks_all_take_the_id_of_the_first) {
    static const char *const expected[] = {
        "GetUniqueId\nCommInitRank 0 of 2 with first\nCommDestroy made\n",
        "CommInitRank 1 of 2 with first\nCommDestroy made\n",
    };

    for (int number = 0; number < 2; number++) {
        struct network mpi = {&(struct network_calls){.exchange = gather_offers},
                              .rank = {number, 2}};
        struct network *nccl;

        ASSERT_OK(nccl_connect(NULL, &mpi, &nccl));
        nccl->calls->release(nccl);
        cr_expect_str_eq(stand_in_take_calls(), expected[number]);
    }
}
