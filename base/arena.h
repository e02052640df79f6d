/* One arena for each lifetime: a program, a plan, the scratch of one call.
 *
 * An allocation never returns NULL. When memory runs out it jumps to the thread's innermost guard,
 * whose function returns an error, and the owners then release their arenas. So code under a guard
 * keeps nothing outside arenas, unless the guard's caller can reach it and free it.
 */
#pragma once

#include <setjmp.h>
#include <stddef.h>

#include "base/error.h"

struct arena {
    struct arena_block *blocks;
    char *next, *end;
};

struct allocation_guard {
    jmp_buf jump;
    struct allocation_guard *outer;
};

void guard_enter(struct allocation_guard *guard);
void guard_leave(const struct allocation_guard *guard);

/* Guards all allocations of this thread until the calling function returns. */
#define GUARD_ALLOCATIONS()                                                                        \
    struct allocation_guard guard_ __attribute__((cleanup(guard_leave)));                          \
    guard_enter(&guard_);                                                                          \
    if (setjmp(guard_.jump))                                                                       \
    return error_out_of_memory()

/* Zeroed memory for `count` items. */
NEVER_NULL void *arena_allocate(struct arena *arena, size_t count, size_t item_size);
NEVER_NULL void *arena_copy(struct arena *arena, const void *items, size_t count, size_t item_size);
NEVER_NULL char *arena_string(struct arena *arena, const char *start, size_t length);
NEVER_NULL char *arena_printf(struct arena *arena, const char *format, ...) PRINTF_LIKE(2, 3);

/* Jumps to the guard, for memory that something else failed to get. */
_Noreturn void arena_exhausted(void);

void arena_release(struct arena *arena);

/* The same, but a lone block is kept for further use. */
void arena_empty(struct arena *arena);

#define NEW(arena, type) ((type *)arena_allocate(arena, 1, sizeof(type)))
#define NEW_ARRAY(arena, type, count) ((type *)arena_allocate(arena, count, sizeof(type)))

/* A growing array. Appending may move the items, so hold indices across it and not pointers. */
#define LIST(type)                                                                                 \
    struct {                                                                                       \
        type *items;                                                                               \
        int count, capacity;                                                                       \
    }

#define APPEND(arena, list, ...)                                                                   \
    do {                                                                                           \
        (list)->items = arena_make_room(arena, (list)->items, (list)->count, &(list)->capacity,    \
                                        sizeof(__typeof__(*(list)->items)));                       \
        (list)->items[(list)->count] = (__VA_ARGS__);                                              \
        (list)->count++;                                                                           \
    } while (0)

/* Moves the items to memory of their own, with room for exactly `more`. */
#define RELOCATE(arena, list, more)                                                                \
    do {                                                                                           \
        (list)->capacity = (list)->count + (more);                                                 \
        (list)->items = arena_relocate(arena, (list)->items, (list)->count, (list)->capacity,      \
                                       sizeof(__typeof__(*(list)->items)));                        \
    } while (0)

NEVER_NULL void *arena_relocate(struct arena *arena, const void *items, size_t count,
                                size_t capacity, size_t item_size);
NEVER_NULL void *arena_make_room(struct arena *arena, void *items, int count, int *capacity,
                                 size_t item_size);
