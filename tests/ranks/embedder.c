/* The even and the odd ranks each gather their numbers, through communicators of their own. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>

#include "dotrt.h"

static void require(dotrt_error *error) {
    if (error) {
        fprintf(stderr, "%s\n", dotrt_error_message(error));
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static dotrt_program *build_gather(void) {
    dotrt_builder *builder;
    dotrt_program *program;
    dotrt_value value;
    const dotrt_instruction instructions[] = {
        {sizeof(dotrt_instruction), "parameter", .shape_text = "s32[1]"},
        {sizeof(dotrt_instruction), "all-gather-start", NULL, &value, 1,
         .attributes = "dimensions={0}, replica_groups=[1,2]<=[2]"},
        {sizeof(dotrt_instruction), "all-gather-done", NULL, &value, .operand_count = 1},
    };

    require(dotrt_builder_create("gather", &builder));
    require(dotrt_builder_ranks(builder, 2, 1));
    for (int i = 0; i < 3; i++)
        require(dotrt_builder_add(builder, &instructions[i], &value));

    require(dotrt_builder_result(builder, value, NULL, -1));
    require(dotrt_builder_finish(builder, &program));
    dotrt_builder_release(builder);
    return program;
}

static dotrt_executable *prepare(dotrt_device *device, MPI_Comm comm) {
    dotrt_executable_options options = {.size = sizeof options};
    dotrt_program *program = build_gather();
    dotrt_executable *executable;
    dotrt_plan *plan;

    require(dotrt_communicator_from_mpi(&comm, &options.communicator));
    require(dotrt_plan_create(program, device, NULL, &plan));
    require(dotrt_executable_create(plan, device, &options, &executable));

    dotrt_communicator_release(options.communicator);
    dotrt_plan_release(plan);
    dotrt_program_release(program);
    return executable;
}

static void gather_twice(dotrt_device *device, dotrt_executable *executable, int rank) {
    int32_t own = rank + 1, all[2];
    dotrt_binding binding = {sizeof binding,
                             executable,
                             &(dotrt_buffer){&own, sizeof own},
                             1,
                             &(dotrt_buffer){all, sizeof all},
                             .result_count = 1};
    dotrt_commands *commands;

    require(dotrt_commands_create(device, NULL, &commands));
    require(dotrt_commands_record(commands, &binding, 1));
    require(dotrt_commands_launch(commands, NULL));
    int32_t first[] = {all[0], all[1]};

    own *= 2;
    require(dotrt_commands_launch(commands, NULL));
    printf("%d: %d %d then %d %d\n", rank, first[0], first[1], all[0], all[1]);
    dotrt_commands_release(commands);
}

/* MPI_Init provides MPI_THREAD_SINGLE. */
static void *join_from_another_thread(void *comm) {
    dotrt_communicator *communicator;
    dotrt_error *error = dotrt_communicator_from_mpi(comm, &communicator);

    puts(error ? dotrt_error_message(error) : "another thread has called MPI");
    dotrt_error_free(error);
    return NULL;
}

int main(int count, char **words) {
    int rank;
    MPI_Comm half;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);

    pthread_t thread;
    if (pthread_create(&thread, NULL, join_from_another_thread, &half) == 0)
        pthread_join(thread, NULL);

    dotrt_device *device;
    require(dotrt_device_open("cpu", NULL, &device));
    dotrt_executable *executable = prepare(device, half);
    gather_twice(device, executable, rank);

    dotrt_executable_release(executable);
    dotrt_device_release(device);
    MPI_Comm_free(&half);
    return MPI_Finalize();
}
