/* The ranks, as one library connects them. */
#pragma once

#include <stdatomic.h>

#include "base/digest.h"
#include "base/error.h"
#include "runtime/ranks/exchange.h"

struct network;

/* A team is one of the library's communicators. */
struct engine {
    /* The caller releases a part that comes of it even after an error. */
    dotrt_error *(*split)(const struct network *network, int group, int place, void **part);

    dotrt_error *(*exchange)(const struct network *network, void *team,
                             const struct exchange *exchange, void *stream);
    void (*release_team)(const struct network *network, void *team);

    void (*abort)(struct network *network, int status);

    /* Releases all that the network itself has, and the network. */
    void (*release)(struct network *network);
};

/* This rank's group, for one way to divide the ranks. */
struct division {
    struct digest groups;
    void *team;
    struct division *next;
};

/* An engine's own starts with this. */
struct network {
    const struct engine *engine;
    void *everyone;
    dotrt_rank rank;
    int gpu; /* the ordinal of NCCL's */
    struct division *divisions;
    atomic_bool is_aborted;
};

/* ---- mpi.c ---- */

dotrt_error *mpi_connect(const void *comm, struct network **network);

/* ---- nccl.c ---- */

/* With a communicator of the caller's. */
dotrt_error *nccl_adopt(void *comm, struct network **network);

/* With a new one for the same ranks, on the GPU whose context is current. */
dotrt_error *nccl_connect(const struct network *mpi, struct network **network);
