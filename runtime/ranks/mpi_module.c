/* libdotrt_mpi.so: the only code that is compiled against an MPI implementation. */
#include "runtime/ranks/mpi_module.h"

#include <limits.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct mpi_comm {
    MPI_Comm handle;
};

/* If the module initialised MPI, releasing the last communicator finalises MPI. */
static atomic_int comm_count;
static atomic_bool has_started_mpi;

static const char *describe(int status, const char *call) {
    static _Thread_local char message[MPI_MAX_ERROR_STRING + 64];
    char meaning[MPI_MAX_ERROR_STRING] = "";
    int length;

    if (status == MPI_SUCCESS)
        return NULL;
    if (MPI_Error_string(status, meaning, &length) != MPI_SUCCESS)
        snprintf(meaning, sizeof meaning, "status %d", status);

    snprintf(message, sizeof message, "%s failed: %s", call, meaning);
    return message;
}

#define CALL(function, ...) describe(function(__VA_ARGS__), #function)

#define PASS_ON(call)                                                                              \
    do {                                                                                           \
        const char *message_ = (call);                                                             \
        if (message_)                                                                              \
            return message_;                                                                       \
    } while (0)

/* Below MPI_THREAD_SERIALIZED, only the thread that started MPI may call it. */
static const char *verify_thread(void) {
    int level, is_main;
    PASS_ON(CALL(MPI_Query_thread, &level));
    PASS_ON(CALL(MPI_Is_thread_main, &is_main));

    return is_main || level >= MPI_THREAD_SERIALIZED
               ? NULL
               : "MPI provides less than MPI_THREAD_SERIALIZED, so only the thread that "
                 "initialized MPI may use the communicator";
}

/* ---- Communicators --------------------------------------------------------------------------- */

static const char *start(bool may_start) {
    int has_begun, has_ended, provided;
    PASS_ON(CALL(MPI_Initialized, &has_begun));
    PASS_ON(CALL(MPI_Finalized, &has_ended));

    if (has_ended)
        return "MPI has been finalized, and cannot start again";
    if (has_begun)
        return NULL;
    if (!may_start)
        return "MPI has not been initialized";

    PASS_ON(CALL(MPI_Init_thread, NULL, NULL, MPI_THREAD_SERIALIZED, &provided));
    has_started_mpi = true;
    return NULL;
}

/* The caller releases `*comm` even after a failure. */
static const char *new_comm(struct mpi_comm **comm) {
    *comm = malloc(sizeof **comm);
    if (!*comm)
        return "out of memory";

    (*comm)->handle = MPI_COMM_NULL;
    comm_count++;
    return NULL;
}

static const char *find_rank(MPI_Comm comm, dotrt_rank *rank) {
    int number, count, local;
    MPI_Comm host;

    PASS_ON(CALL(MPI_Comm_rank, comm, &number));
    PASS_ON(CALL(MPI_Comm_size, comm, &count));
    PASS_ON(CALL(MPI_Comm_split_type, comm, MPI_COMM_TYPE_SHARED, number, MPI_INFO_NULL, &host));
    PASS_ON(CALL(MPI_Comm_rank, host, &local));

    *rank = (dotrt_rank){number, count, local};
    return CALL(MPI_Comm_free, &host);
}

/* A duplicate keeps dotrt's messages apart from the caller's. */
static const char *join(const void *given, struct mpi_comm **joined, dotrt_rank *rank) {
    PASS_ON(start(!given));
    PASS_ON(verify_thread());
    MPI_Comm comm = given ? *(const MPI_Comm *)given : MPI_COMM_WORLD;
    if (comm == MPI_COMM_NULL)
        return "the communicator is MPI_COMM_NULL";

    PASS_ON(new_comm(joined));
    PASS_ON(CALL(MPI_Comm_dup, comm, &(*joined)->handle));
    PASS_ON(CALL(MPI_Comm_set_errhandler, (*joined)->handle, MPI_ERRORS_RETURN));
    return find_rank((*joined)->handle, rank);
}

static const char *split(struct mpi_comm *whole, int group, int place, struct mpi_comm **part) {
    PASS_ON(verify_thread());
    PASS_ON(new_comm(part));
    return CALL(MPI_Comm_split, whole->handle, group, place, &(*part)->handle);
}

static void abort_all(struct mpi_comm *comm, int status) {
    MPI_Abort(comm->handle, status);
}

/* The caller may have finalised MPI already, or be on a thread that may not call MPI. Failures are
 * ignored, because a release cannot report them. */
static void release(struct mpi_comm *comm) {
    int has_ended;
    bool is_running = MPI_Finalized(&has_ended) == MPI_SUCCESS && !has_ended && !verify_thread();

    if (is_running && comm->handle != MPI_COMM_NULL)
        MPI_Comm_free(&comm->handle);
    if (--comm_count == 0 && is_running && has_started_mpi)
        MPI_Finalize();
    free(comm);
}

/* ---- Collectives ----------------------------------------------------------------------------- */

static MPI_Datatype type_of(dotrt_type type) {
    const MPI_Datatype types[DOTRT_PRED + 1] = {
        [DOTRT_U8] = MPI_UINT8_T,   [DOTRT_U16] = MPI_UINT16_T, [DOTRT_U32] = MPI_UINT32_T,
        [DOTRT_U64] = MPI_UINT64_T, [DOTRT_S32] = MPI_INT32_T,  [DOTRT_S64] = MPI_INT64_T,
        [DOTRT_F32] = MPI_FLOAT,    [DOTRT_F64] = MPI_DOUBLE,
    };
    return types[type] ? types[type] : MPI_DATATYPE_NULL;
}

static MPI_Op op_of(enum reducer reducer) {
    if (reducer == REDUCER_ADD || reducer == REDUCER_MULTIPLY)
        return reducer == REDUCER_ADD ? MPI_SUM : MPI_PROD;
    return reducer == REDUCER_MAXIMUM ? MPI_MAX : MPI_MIN;
}

static int peer_or_none(int rank) {
    return rank < 0 ? MPI_PROC_NULL : rank;
}

static const char *exchange(struct mpi_comm *comm, const struct exchange *asked) {
    PASS_ON(verify_thread());
    if (asked->count * (asked->op == OP_REDUCE_SCATTER ? asked->members : 1) > INT_MAX)
        return "MPI counts at most 2^31 - 1 elements";

    MPI_Datatype type = type_of(asked->type);
    const void *from = asked->from;
    void *to = asked->to;
    int count = (int)asked->count;

    switch (asked->op) {
    case OP_ALL_REDUCE:
        return CALL(MPI_Allreduce, from, to, count, type, op_of(asked->reducer), comm->handle);
    case OP_ALL_GATHER:
        return CALL(MPI_Allgather, from, count, type, to, count, type, comm->handle);
    case OP_REDUCE_SCATTER:
        return CALL(MPI_Reduce_scatter_block, from, to, count, type, op_of(asked->reducer),
                    comm->handle);
    case OP_ALL_TO_ALL:
        return CALL(MPI_Alltoall, from, count, type, to, count, type, comm->handle);
    default:
        return CALL(MPI_Sendrecv, from, count, type, peer_or_none(asked->target), 0, to, count,
                    type, peer_or_none(asked->source), 0, comm->handle, MPI_STATUS_IGNORE);
    }
}

DOTRT_API const struct mpi_module dotrt_mpi_module = {
    .version = VERSION_STRING,
    .join = join,
    .split = split,
    .exchange = exchange,
    .abort = abort_all,
    .release = release,
};
