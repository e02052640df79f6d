/* Replaces nccl.c in a build without NCCL's header. */
#include "runtime/ranks/network.h"

dotrt_error *nccl_connect(void *comm, const struct network *mpi, struct network **network) {
    (void)comm;
    (void)mpi;
    *network = NULL;
    return error_new(DOTRT_UNAVAILABLE, "this build has no NCCL; install it, and build again");
}
