/* Replaces nccl.c in a build without NCCL's header. */
#include "runtime/ranks/network.h"

static dotrt_error *refuse(struct network **network) {
    *network = NULL;
    return error_new(DOTRT_UNAVAILABLE, "this build has no NCCL; install it, and build again");
}

dotrt_error *nccl_adopt(void *comm, struct network **network) {
    (void)comm;
    return refuse(network);
}

dotrt_error *nccl_connect(const struct network *mpi, struct network **network) {
    (void)mpi;
    return refuse(network);
}
