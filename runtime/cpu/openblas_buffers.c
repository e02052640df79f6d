/* OpenBLAS maps a buffer for each call that runs beside others, and keeps the buffers for later
 * calls. If the mapping fails, as it does under a limit on address space, OpenBLAS tries again for
 * ever. So dotrt has the buffers mapped in advance, while it can still report a failure. */
#include "runtime/cpu/gemm.h"

#include <stdatomic.h>
#include <sys/mman.h>

#include "runtime/cpu/workers.h"

/* OpenBLAS exports these, but its header does not declare them. */
void *blas_memory_alloc(int unused);
void blas_memory_free(void *buffer);

enum {
    BUFFER_MIB = 129 /* on x86-64, with its guard page */
};

/* The buffers belong to the process, so this count does too. */
static atomic_int reserved;

static bool can_map_a_buffer(void) {
    size_t bytes = (size_t)BUFFER_MIB << 20;
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start != MAP_FAILED && munmap(start, bytes) == 0;
}

dotrt_error *openblas_reserve_buffers(int callers) {
    int known = atomic_load(&reserved), count = 0;
    void *buffers[MAX_THREADS];
    if (callers <= known)
        return NULL;

    while (count < callers && (count < known || can_map_a_buffer()))
        buffers[count++] = blas_memory_alloc(0);
    for (int i = 0; i < count; i++)
        blas_memory_free(buffers[i]);

    atomic_store(&reserved, count);
    if (count == callers)
        return NULL;
    return error_new(DOTRT_OUT_OF_MEMORY,
                     "out of memory: OpenBLAS needs %d MiB of address space for each of %d "
                     "thread%s, and there is room for %d",
                     BUFFER_MIB, callers, callers == 1 ? "" : "s", count);
}
