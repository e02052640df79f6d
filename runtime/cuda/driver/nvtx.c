/* NVTX ranges for profilers. NVTX is header-only, and looks for a profiler at the first call. */
#include "runtime/backend.h"

#include <nvtx3/nvToolsExt.h>

dotrt_error *nvtx_verify(void) {
    return NULL;
}

/* NVTX returns the range's depth, or a negative number without a profiler. Neither is an error. */
void nvtx_push(const char *name) {
    (void)nvtxRangePushA(name);
}

void nvtx_pop(void) {
    (void)nvtxRangePop();
}
