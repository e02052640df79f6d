/* Reserves OpenBLAS's buffers. OpenBLAS maps a buffer for each concurrent call, and keeps the
 * buffers for later calls. If the mapping fails, as it does under a limit on address space,
 * OpenBLAS retries forever. So dotrt has the buffers mapped in advance, while it can still report a
 * failure. */
#include "runtime/cpu/gemm/gemm.h"

#include <stdatomic.h>
#include <sys/mman.h>

#include "base/lock.h"
#include "base/numbers.h"
#include "runtime/cpu/workers.h"

/* OpenBLAS exports these, but its header does not declare them. */
void *blas_memory_alloc(int unused);
void blas_memory_free(void *buffer);

enum {
    BUFFER_MIB = 129 /* on x86-64, with its guard page */
};

/* The buffers belong to the process, so this count does too. */
static atomic_int reserved;

static bool can_map(int buffers) {
    size_t bytes = (size_t)buffers * BUFFER_MIB << 20;
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start != MAP_FAILED && munmap(start, bytes) == 0;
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
        buffers[i] = blas_memory_alloc(0);
    for (int i = 0; i < *callers; i++)
        blas_memory_free(buffers[i]);
    fork_unblock();

    atomic_store(&reserved, *callers);
    return NULL;
}
