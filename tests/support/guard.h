#pragma once

#include <stdlib.h>

#include "base/arena.h"

/* For a test that allocates from an arena itself, and has no error to return. */
#define GUARD_TEST()                                                                               \
    struct allocation_guard guard_ __attribute__((cleanup(guard_leave)));                          \
    guard_enter(&guard_);                                                                          \
    if (setjmp(guard_.jump))                                                                       \
    abort()
