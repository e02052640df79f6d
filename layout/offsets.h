/* Buffer assignment: places blocks in one arena, so that blocks with disjoint live ranges share
 * space. Steps run concurrently on several branches (streams), so a block is dead only for the
 * steps that are known to run after its last use. */
#pragma once

#include "base/arena.h"

enum {
    MAX_BRANCHES = 16,
    ARENA_ALIGNMENT = 256,
};

/* A vector clock: how many steps of each branch have finished. */
struct clock {
    int finished[MAX_BRANCHES];
};

/* Advances `clock` to the elementwise maximum of the two clocks. */
void clock_join(struct clock *clock, const struct clock *other);

/* A range of the arena that is free from some moment on. */
struct gap {
    int64_t offset, bytes;
    struct clock free_from;
};

/* The allocator. Start with `{.arena = scratch}`, and take and return blocks in the order of the
 * steps. */
struct offsets {
    struct arena *arena;
    LIST(struct gap) gaps; /* sorted by offset */
    int64_t total_bytes;
};

/* Allocates a block for a step that starts no earlier than `now`, and returns the block's
 * offset. */
int64_t offsets_take(struct offsets *offsets, int64_t bytes, const struct clock *now);

void offsets_return(struct offsets *offsets, int64_t offset, int64_t bytes,
                    const struct clock *last_use);
