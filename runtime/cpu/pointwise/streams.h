/* Prefetching for loads that walk through memory in order. The interpreter reads a block in a burst
 * and then computes, and the processor's own prefetcher idles meanwhile. A burst of prefetches
 * would stall as the loads do, so a few lines are fetched before each operation. */
#pragma once

#include "thunks/expression.h"

enum {
    CPU_LINE_BYTES = 64,
    LINES_AT_ONCE = 8,
};

/* Start with `{0}`. */
struct streams {
    struct stream {
        const char *read_end;   /* of what the access has last read */
        const char *next, *end; /* of what is still to be fetched */
    } of_access[MAX_ACCESSES];
    uint32_t wanting; /* a bit for each access that has lines to fetch */
};

_Static_assert(MAX_ACCESSES <= 32, "each access needs a bit");

/* If the access has gone on from where it last stopped, it will want as much again. */
static inline void streams_note(struct streams *streams, int access, const char *start,
                                int64_t bytes) {
    struct stream *stream = &streams->of_access[access];

    streams->wanting |= (uint32_t)(start == stream->read_end) << access;
    *stream = (struct stream){start + bytes, start + bytes, start + 2 * bytes};
}

static inline void streams_fetch(struct streams *streams) {
    if (streams->wanting == 0)
        return;

    struct stream *stream = &streams->of_access[__builtin_ctz(streams->wanting)];
    for (int i = 0; i < LINES_AT_ONCE; i++, stream->next += CPU_LINE_BYTES)
        __builtin_prefetch(stream->next);

    if (stream->next >= stream->end)
        streams->wanting &= streams->wanting - 1;
}
