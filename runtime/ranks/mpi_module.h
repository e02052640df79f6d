/* The interface of libdotrt_mpi.so. Each MPI implementation has its own ABI, so dotrt's few MPI
 * calls are in a module that is built against one implementation and loaded on first use. */
#pragma once

#include "runtime/ranks/exchange.h"

#define MPI_MODULE_FILE "libdotrt_mpi.so"
#define MPI_MODULE_SYMBOL "dotrt_mpi_module"

/* Wraps an MPI_Comm that the module owns. */
struct mpi_comm;

/* A function that can fail returns NULL, or a message that lives until the thread's next call. */
struct mpi_module {
    const char *version; /* of dotrt */

    /* `given` is the address of an MPI_Comm. NULL stands for MPI_COMM_WORLD, and initialises MPI if
     * necessary. */
    const char *(*join)(const void *given, struct mpi_comm **comm, dotrt_rank *rank);

    const char *(*split)(struct mpi_comm *whole, int group, int place, struct mpi_comm **part);
    const char *(*exchange)(struct mpi_comm *comm, const struct exchange *exchange);
    void (*abort)(struct mpi_comm *comm, int status);
    void (*release)(struct mpi_comm *comm);
};
