/* Each MPI has its own binary interface. So the few calls that dotrt makes are in a module that is
 * built against one, and loaded when it is first needed. */
#pragma once

#include "runtime/ranks/exchange.h"

#define MPI_MODULE_FILE "libdotrt_mpi.so"
#define MPI_MODULE_SYMBOL "dotrt_mpi_module"

/* One of MPI's communicators, which the module owns. */
struct mpi_team;

/* Those that can fail return NULL, or a message that lives until the thread's next call. */
struct mpi_module {
    const char *version; /* of dotrt */

    /* From the address of an MPI_Comm. NULL stands for all ranks, and starts MPI if need be. */
    const char *(*join)(const void *comm, struct mpi_team **team, dotrt_rank *rank);

    const char *(*split)(struct mpi_team *whole, int group, int place, struct mpi_team **part);
    const char *(*exchange)(struct mpi_team *team, const struct exchange *exchange);
    void (*abort)(struct mpi_team *team, int status);
    void (*release)(struct mpi_team *team);
};
