/* Ranges for a profiler. NVTX is all in its header, and finds a tool at the first call. */
#include "runtime/backend.h"

#include <nvtx3/nvToolsExt.h>

dotrt_error *nvtx_verify(void) {
    return NULL;
}

/* These give the depth of the range, or that no tool listens. */
void nvtx_push(const char *name) {
    (void)nvtxRangePushA(name);
}

void nvtx_pop(void) {
    (void)nvtxRangePop();
}
