/* The caller's communicator, and an executable's links to the other ranks. */
#pragma once

#include "runtime/backend.h"
#include "runtime/ranks/network.h"

/* At least one network is set. A communicator made from MPI gains an NCCL network with its first
 * executable on a GPU. */
struct dotrt_communicator {
    struct references references;
    struct network *mpi, *nccl;
};

/* Gathers `bytes` of host memory from each rank into `all`, in rank order. */
dotrt_error *communicator_gather(dotrt_communicator *communicator, dotrt_device *device,
                                 const void *own, size_t bytes, void *all);

/* Gives the network that serves the device. This is collective: every rank must call it. */
dotrt_error *communicator_network(dotrt_communicator *communicator, dotrt_device *device,
                                  struct network **network);

/* Creates this rank's subcommunicator for a collective's replica groups, unless one exists. Every
 * rank must call this. */
dotrt_error *network_split(struct network *network, dotrt_device *device,
                           const struct collective *collective);

/* Returns NULL if network_split has not been called for the collective's replica groups. */
void *network_comm(const struct network *network, const struct collective *collective);

/* ---- links.c ---- */

/* How an executable reaches the other ranks. Start with `{0}`, and release whether or not
 * links_open succeeds. */
struct links {
    dotrt_communicator *communicator; /* NULL if the executable has none */
    const struct network *network;
    int rank;
    uint32_t *ids; /* device memory that holds the partition id, then the replica id */
};

/* `outcome` is the error, if any, of preparing the plan, and is passed on to the caller. A rank
 * that has failed must still call this, or the other ranks would wait for it. */
dotrt_error *links_open(struct links *links, const dotrt_plan *plan, dotrt_device *device,
                        const dotrt_executable_options *options, dotrt_error *outcome);

/* Refuses to run a plan for several ranks with no communicator. */
dotrt_error *links_verify(const struct links *links, const dotrt_plan *plan);

/* Refuses timing or tuning of a plan with collectives between ranks. Each rank's own clock would
 * decide how often a step repeats, so the ranks would deadlock. */
dotrt_error *links_verify_alone(const dotrt_plan *plan, const char *activity);

void links_release(struct links *links, dotrt_device *device);

/* ---- agreement.c ---- */

/* Fails on every rank if any rank has failed, or has another program, plan or kind of device. */
dotrt_error *agree_on_plan(const dotrt_plan *plan, dotrt_device *device,
                           const dotrt_executable_options *options, dotrt_error *outcome);
