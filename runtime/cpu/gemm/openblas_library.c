/* Loads OpenBLAS, and reserves its buffers. OpenBLAS maps a buffer for each thread of its own as it
 * loads, and one for each concurrent call. If a mapping fails, as it does under a limit on address
 * space, OpenBLAS retries forever. So dotrt checks for room before either, while it can still do
 * with fewer threads or report a failure. */
#define _GNU_SOURCE
#include "runtime/cpu/gemm/openblas_library.h"

#include <dlfcn.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/lock.h"
#include "base/numbers.h"
#include "runtime/workers.h"

enum {
    BUFFER_MIB = 129 /* on x86-64, with its guard page */
};

/* The buffers belong to the process, so this count does too. */
static atomic_int reserved;

struct openblas_library libopenblas;
static char load_failure[256];

static bool can_map(int buffers) {
    size_t bytes = (size_t)buffers * BUFFER_MIB << 20;
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start != MAP_FAILED && munmap(start, bytes) == 0;
}

/* OpenBLAS starts at most one thread for each processor that the loading thread may use. Unlike
 * OPENBLAS_NUM_THREADS, an affinity can be changed safely beside other threads. As for callers,
 * threads are granted only if as much address space again stays free. */
static void *open_library(void) {
    cpu_set_t allowed, current;
    bool is_confined =
        sched_getaffinity(0, sizeof allowed, &allowed) == 0 && !can_map(2 * CPU_COUNT(&allowed));
    if (is_confined) {
        CPU_ZERO(&current);
        CPU_SET(sched_getcpu(), &current);
        sched_setaffinity(0, sizeof current, &current);
    }

    void *handle = dlopen(OPENBLAS_FILE, RTLD_NOW | RTLD_LOCAL);
    if (is_confined)
        sched_setaffinity(0, sizeof allowed, &allowed);
    return handle;
}

static void load_once(void) {
    struct openblas_library *library = &libopenblas;
    const struct symbol symbols[] = {OPENBLAS_FUNCTIONS(LIBRARY_SYMBOL)};

    void *handle = open_library();
    bool is_loaded = handle;

    for (int i = 0; is_loaded && i < COUNT_OF(symbols); i++) {
        void *function = dlsym(handle, symbols[i].name);
        memcpy(symbols[i].field, (void *)&function, sizeof function);
        is_loaded = function;
    }

    /* OpenBLAS's fork handler stops its threads, so a fork must first wait for running calls. */
    if (is_loaded)
        fork_register_handlers();
    else
        snprintf(load_failure, sizeof load_failure, "%s", dlerror());
}

dotrt_error *openblas_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return *load_failure
               ? error_new(DOTRT_UNAVAILABLE, "OpenBLAS cannot be loaded: %s", load_failure)
               : NULL;
}

/* OpenBLAS's configuration begins with its name and its version. */
static int version_length(const char *config) {
    size_t name = strcspn(config, " ");
    return (int)(config[name] ? name + 1 + strcspn(config + name + 1, " ") : name);
}

void openblas_describe(char *text, size_t size) {
    const char *config = libopenblas.openblas_get_config();
    snprintf(text, size, "%.*s for %s on %d threads", version_length(config), config,
             libopenblas.openblas_get_corename(), libopenblas.openblas_get_num_threads());
}

dotrt_error *openblas_reserve_buffers(int *callers) {
    int known = atomic_load(&reserved);
    void *buffers[MAX_THREADS];

    /* Extra threads are granted only if as much address space again stays free for the program's
     * arrays. */
    if (*callers > max64(known, 1) && !can_map(2 * *callers))
        *callers = 1;
    if (*callers <= known)
        return NULL;
    if (!can_map(1))
        return error_new(DOTRT_OUT_OF_MEMORY,
                         "out of memory: OpenBLAS needs %d MiB of address space", BUFFER_MIB);

    fork_block();
    for (int i = 0; i < *callers; i++)
        buffers[i] = libopenblas.blas_memory_alloc(0);
    for (int i = 0; i < *callers; i++)
        libopenblas.blas_memory_free(buffers[i]);
    fork_unblock();

    atomic_store(&reserved, *callers);
    return NULL;
}
