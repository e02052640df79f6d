#include "tests/support/allocations.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): --wrap chooses these names. */
void *__real_malloc(size_t size), *__wrap_malloc(size_t size);
void *__real_calloc(size_t count, size_t size), *__wrap_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size), *__wrap_realloc(void *memory, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size),
    *__wrap_aligned_alloc(size_t alignment, size_t size);
void __real_free(void *memory), __wrap_free(void *memory);

static long allowed = -1; /* how many more may succeed; negative for any number */
static bool keeps_failing, has_failed;
static long live;

static bool may_allocate(void) {
    if (allowed != 0) {
        allowed--;
        return true;
    }

    allowed = keeps_failing ? 0 : -1;
    has_failed = true;
    errno = ENOMEM;
    return false;
}

static void *counted(void *memory) {
    live += memory != NULL;
    return memory;
}

void *__wrap_malloc(size_t size) {
    return may_allocate() ? counted(__real_malloc(size)) : NULL;
}

void *__wrap_calloc(size_t count, size_t size) {
    return may_allocate() ? counted(__real_calloc(count, size)) : NULL;
}

void *__wrap_aligned_alloc(size_t alignment, size_t size) {
    return may_allocate() ? counted(__real_aligned_alloc(alignment, size)) : NULL;
}

void *__wrap_realloc(void *memory, size_t size) {
    if (!memory)
        return __wrap_malloc(size);
    return may_allocate() ? __real_realloc(memory, size) : NULL;
}

void __wrap_free(void *memory) {
    live -= memory != NULL;
    __real_free(memory);
}
/* NOLINTEND(bugprone-reserved-identifier) */

void fail_allocation(long count, bool for_good) {
    allowed = count;
    keeps_failing = for_good;
    has_failed = false;
}

bool restore_allocations(void) {
    allowed = -1;
    return has_failed;
}

long live_allocations(void) {
    return live;
}

void include_janssons_allocations(void) {
    json_set_alloc_funcs(malloc, free);
}
