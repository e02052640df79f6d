/* The library's version. */
#include "dotrt.h"

const char *dotrt_version(void) {
    return VERSION_STRING;
}
