/* Places blocks of memory in one arena, so that blocks whose lives do not meet share space. Steps
 * run on several branches, so a life has ended only for the steps that are known to come after it.
 */
#pragma once

#include "base/arena.h"

enum {
    MAX_BRANCHES = 16,
    ARENA_ALIGNMENT = 256,
};

/* A moment in a run: how many steps of each branch have finished. */
struct clock {
    int finished[MAX_BRANCHES];
};

/* Moves `clock` on to the first moment that is no earlier than `other`. */
void clock_join(struct clock *clock, const struct clock *other);

/* A stretch of the arena that is free from some moment on. */
struct gap {
    int64_t offset, bytes;
    struct clock free_from;
};

/* Start with `{.arena = scratch}`, and take and return blocks in the order of the steps. */
struct offsets {
    struct arena *arena;
    LIST(struct gap) gaps; /* by offset */
    int64_t total_bytes;
};

/* The offset of a block for a step that starts no earlier than `now`. */
int64_t offsets_take(struct offsets *offsets, int64_t bytes, const struct clock *now);

void offsets_return(struct offsets *offsets, int64_t offset, int64_t bytes,
                    const struct clock *last_use);
