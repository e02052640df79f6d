/* Communicators, and what an executable keeps of one. */
#pragma once

#include "runtime/backend.h"
#include "runtime/ranks/network.h"

/* It has at least one of the two. From MPI, it gains NCCL with its first executable on a GPU. */
struct dotrt_communicator {
    struct references references;
    struct network *mpi, *nccl;
};

/* Copies `bytes` from the host of each rank into `all`, in their order. */
dotrt_error *communicator_gather(dotrt_communicator *communicator, dotrt_device *device,
                                 const void *own, size_t bytes, void *all);

/* The network that serves the device. Every rank has to ask. */
dotrt_error *communicator_network(dotrt_communicator *communicator, dotrt_device *device,
                                  struct network **network);

/* Makes this rank's team for a collective's groups, unless it has one. Every rank has to ask. */
dotrt_error *network_divide(struct network *network, dotrt_device *device,
                            const struct collective *collective);

/* NULL if the network has not been divided so. */
void *network_team(const struct network *network, const struct collective *collective);

/* ---- links.c ---- */

/* How an executable reaches the other ranks. Start with `{0}`, and release after any outcome. */
struct links {
    dotrt_communicator *communicator; /* NULL if it has none */
    const struct network *network;
    int rank;
    uint32_t *ids; /* on the device: the partition's, and then the replica's */
};

/* Takes the outcome of preparing the plan, and returns it: so a rank that has failed still tells
 * the others, who would wait for it. */
dotrt_error *links_open(struct links *links, const dotrt_plan *plan, dotrt_device *device,
                        const dotrt_executable_options *options, dotrt_error *outcome);

/* Refuses to run a plan for several ranks with no communicator. */
dotrt_error *links_verify(const struct links *links, const dotrt_plan *plan);

/* Refuses what would repeat steps as often as each rank's own clock says. */
dotrt_error *links_verify_alone(const dotrt_plan *plan, const char *activity);

void links_release(struct links *links, dotrt_device *device);

/* ---- agreement.c ---- */

/* Fails on every rank if one has failed, or has another program, plan or kind of device. */
dotrt_error *agree_on_plan(const dotrt_plan *plan, dotrt_device *device,
                           const dotrt_executable_options *options, dotrt_error *outcome);
