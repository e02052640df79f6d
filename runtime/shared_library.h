/* Loads a shared library at run time, into a struct of function pointers. One X-macro list of the
 * functions gives both the struct, by FUNCTION_FIELD, and the symbols, by LIBRARY_SYMBOL. */
#pragma once

#include "base/error.h"

struct symbol {
    const char *name;
    void *field;
};

#define FUNCTION_FIELD(name) __typeof__(name) *(name);
#define SPELLING(name) #name
#define LIBRARY_SYMBOL(name) {SPELLING(name), &library->name},

/* Fails with DOTRT_UNAVAILABLE, and `advice` in the message. The library stays loaded for the life
 * of the process. */
dotrt_error *load_library(const char *name, const char *advice, const struct symbol *symbols,
                          int count);
