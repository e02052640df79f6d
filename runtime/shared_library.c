#include "runtime/shared_library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* The bare name comes first, so that a copy which the process has already loaded is the one used.
 * The CUDA toolkit of the build is the second choice. */
static void *open_library(const char *name) {
    void *handle = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (handle)
        return handle;

    char path[4096];
    snprintf(path, sizeof path, "%s/%s", DOTRT_CUDA_LIBRARY_DIR, name);
    return dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
}

dotrt_error *load_library(const char *name, const char *advice, const struct symbol *symbols,
                          int count) {
    void *handle = open_library(name);
    if (!handle)
        return error_new(DOTRT_UNAVAILABLE, "%s cannot be loaded; %s", name, advice);

    dotrt_error *error = NULL;
    for (int i = 0; !error && i < count; i++) {
        void *function = dlsym(handle, symbols[i].name);
        memcpy(symbols[i].field, &function, sizeof function);
        if (!function)
            error = error_new(DOTRT_UNAVAILABLE, "%s lacks %s; %s", name, symbols[i].name, advice);
    }

    dlclose(handle);
    return error;
}
