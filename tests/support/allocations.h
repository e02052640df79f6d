/* Makes allocations fail, and counts them. The linker sends the library's allocations here. */
#pragma once

#include <stdbool.h>

/* After `count` more allocations the next one fails, and so do all later ones if `for_good`. */
void fail_allocation(long count, bool for_good);

/* Lets every allocation succeed again. True if one failed meanwhile. */
bool restore_allocations(void);

long live_allocations(void);

/* jansson is a shared library, out of the linker's reach. */
void include_janssons_allocations(void);
