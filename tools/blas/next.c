/* Finds the BLAS function that an intercepted function hides. */
#define _GNU_SOURCE
#include "intercept.h"

#include <dlfcn.h>
#include <string.h>

/* The lookup cannot fail, since this library links OpenBLAS. */
any_function *next_function(any_function *_Atomic *slot, const char *name) {
    any_function *function = *slot;

    if (!function) {
        void *symbol = dlsym(RTLD_NEXT, name);
        memcpy(&function, &symbol, sizeof function);
        *slot = function;
    }
    return function;
}
