/* The MPI network, which makes its calls through libdotrt_mpi.so (see mpi_module.h). */
#include "runtime/ranks/network.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/ranks/mpi_module.h"

struct mpi_network {
    struct network base;
    const struct mpi_module *module;
};

static const struct mpi_module *module_of(const struct network *network) {
    return ((const struct mpi_network *)network)->module;
}

static dotrt_error *as_error(const char *failure) {
    return failure ? error_new(DOTRT_DEVICE, "%s", failure) : NULL;
}

/* The module is found on the library search path, and libdotrt's run path includes libdotrt's own
 * folder. RTLD_GLOBAL is needed because some MPIs load plugins that look up MPI's symbols. */
static dotrt_error *load_module(const struct mpi_module **module) {
    void *handle = dlopen(MPI_MODULE_FILE, RTLD_NOW | RTLD_GLOBAL | RTLD_NODELETE);
    if (!handle)
        return error_new(DOTRT_UNAVAILABLE,
                         "MPI cannot be loaded (%s); install it, and build dotrt again", dlerror());

    *module = dlsym(handle, MPI_MODULE_SYMBOL);
    dlclose(handle);
    return NULL;
}

static dotrt_error *split(const struct network *network, int group, int place, void **part) {
    struct mpi_comm *comm = NULL;
    const char *failure = module_of(network)->split(network->world, group, place, &comm);

    *part = comm;
    return as_error(failure);
}

static dotrt_error *exchange(const struct network *network, void *comm,
                             const struct exchange *asked, void *stream) {
    (void)stream;
    return as_error(module_of(network)->exchange(comm, asked));
}

static void release_comm(const struct network *network, void *comm) {
    module_of(network)->release(comm);
}

static void abort_all(struct network *network, int status) {
    module_of(network)->abort(network->world, status);
}

static void release(struct network *network) {
    if (network->world)
        release_comm(network, network->world);
    free(network);
}

static const struct network_calls calls = {split, exchange, release_comm, abort_all, release};

dotrt_error *mpi_connect(const void *comm, struct network **network) {
    const struct mpi_module *module = NULL;
    TRY(load_module(&module));
    if (!module || strcmp(module->version, dotrt_version()) != 0)
        return error_new(DOTRT_UNAVAILABLE, MPI_MODULE_FILE " is not that of dotrt %s",
                         dotrt_version());

    struct mpi_network *made = malloc(sizeof *made);
    if (!made)
        return error_out_of_memory();

    struct mpi_comm *world = NULL;
    *made = (struct mpi_network){{&calls}, .module = module};
    dotrt_error *error = as_error(module->join(comm, &world, &made->base.rank));

    made->base.world = world;
    if (error)
        release(&made->base);
    else
        *network = &made->base;
    return error;
}
