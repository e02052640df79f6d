#include "tests/ranks/nccl_stand_in.h"

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    LARGEST_BUFFER = 256
};

static const char *const types[] = {
    [ncclInt8] = "s8",     [ncclUint8] = "u8",      [ncclInt32] = "s32",   [ncclUint32] = "u32",
    [ncclInt64] = "s64",   [ncclUint64] = "u64",    [ncclFloat16] = "f16", [ncclFloat32] = "f32",
    [ncclFloat64] = "f64", [ncclBfloat16] = "bf16",
};
static const char *const ops[] = {
    [ncclSum] = "sum", [ncclProd] = "product", [ncclMax] = "max", [ncclMin] = "min"};

static char calls[1 << 14];
static uintptr_t buffers[2];

const char *stand_in_take_calls(void) {
    static char taken[sizeof calls];
    memcpy(taken, calls, sizeof calls);
    calls[0] = '\0';
    return taken;
}

void stand_in_name_buffers(const void *from, const void *to) {
    buffers[0] = (uintptr_t)from;
    buffers[1] = (uintptr_t)to;
}

__attribute__((format(printf, 1, 2))) static ncclResult_t note(const char *format, ...) {
    size_t used = strlen(calls);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(calls + used, sizeof calls - used, format, arguments);
    va_end(arguments);
    return ncclSuccess;
}

struct place {
    char text[32];
};

static struct place place_of(const void *address) {
    struct place place = {"scratch"};

    for (int i = 0; i < 2; i++) {
        size_t offset = (uintptr_t)address - buffers[i];
        if (offset < LARGEST_BUFFER)
            snprintf(place.text, sizeof place.text, "%s+%zu", i == 0 ? "from" : "to", offset);
    }
    return place;
}

/* The names of the parameters are NCCL's. */

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
    (void)stream;
    return note("AllReduce %s %s %zu %s %s %s\n", place_of(sendbuff).text, place_of(recvbuff).text,
                count, types[datatype], ops[op], comm->name);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
    (void)stream;
    return note("ReduceScatter %s %s %zu %s %s %s\n", place_of(sendbuff).text,
                place_of(recvbuff).text, recvcount, types[datatype], ops[op], comm->name);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
    (void)stream;
    for (int rank = 0; datatype == ncclUint8 && rank < comm->count; rank++)
        memcpy((char *)recvbuff + (size_t)rank * sendcount, sendbuff, sendcount);

    return note("AllGather %s %s %zu %s %s\n", place_of(sendbuff).text, place_of(recvbuff).text,
                sendcount, types[datatype], comm->name);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    (void)stream;
    return note("Send %s %zu %s %d %s\n", place_of(sendbuff).text, count, types[datatype], peer,
                comm->name);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
    (void)stream;
    return note("Recv %s %zu %s %d %s\n", place_of(recvbuff).text, count, types[datatype], peer,
                comm->name);
}

ncclResult_t ncclGroupStart(void) {
    return note("GroupStart\n");
}

ncclResult_t ncclGroupEnd(void) {
    return note("GroupEnd\n");
}

static ncclResult_t create(ncclComm_t *comm, int rank, int count) {
    *comm = calloc(1, sizeof **comm);
    if (!*comm)
        return ncclSystemError;

    **comm = (struct ncclComm){"made", rank, .count = count};
    return ncclSuccess;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm,
                           ncclConfig_t *config) {
    (void)config;
    if (create(newcomm, key, 0) != ncclSuccess)
        return ncclSystemError;

    snprintf((*newcomm)->name, sizeof comm->name, "group%d", color);
    return note("CommSplit %s color=%d key=%d\n", comm->name, color, key);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    *uniqueId = (ncclUniqueId){"first"};
    return note("GetUniqueId\n");
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank) {
    note("CommInitRank %d of %d with %s\n", rank, nranks, commId.internal);
    return create(comm, rank, nranks);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    note("CommDestroy %s\n", comm->name);
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    note("CommAbort %s\n", comm->name);
    free(comm);
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
    *count = comm->count;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
    *rank = comm->rank;
    return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device) {
    *device = comm->rank;
    return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    *asyncError = comm->earlier_failure;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    return result == ncclRemoteError ? "remote error" : "other error";
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return "details";
}
