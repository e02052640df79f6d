/* Executables, and the command buffers that bind them to addresses. */
#pragma once

#include "runtime/backend.h"

/* The workspace is the arena, and then each branch's part. */
struct dotrt_executable {
    struct references references;
    dotrt_plan *plan;
    dotrt_device *device;
    struct prepared *prepared;
    void *constants;
    size_t workspace_bytes;
};

struct dotrt_commands {
    dotrt_executable *executable;
    struct addresses *addresses;
    struct prepared *variant; /* for buffers that are less aligned than planned */
    void *own_workspace;
    struct bound *bound;
};

/* Prepares for these addresses, or for aligned ones if that is NULL. A variant keeps within the
 * workspace that the executable has announced. */
dotrt_error *executable_prepare(const dotrt_executable *executable,
                                const struct addresses *addresses, struct prepared **prepared);

/* Refuses a binding that could go wrong once it runs. */
dotrt_error *binding_verify(const dotrt_executable *executable, const dotrt_binding *binding);
