/* Best-fit buffer assignment within one arena. */
#include "layout/offsets.h"

#include <string.h>

#include "base/numbers.h"

/* A limit on the number of gaps keeps the time of planning linear. */
enum {
    MAX_GAPS = 256
};

/* Neighbouring gaps that one block could take together. */
struct stretch {
    int first;
    int64_t bytes;
};

void clock_join(struct clock *clock, const struct clock *other) {
    for (int branch = 0; branch < MAX_BRANCHES; branch++) {
        if (other->finished[branch] > clock->finished[branch])
            clock->finished[branch] = other->finished[branch];
    }
}

static bool is_free(const struct gap *gap, const struct clock *now) {
    for (int branch = 0; branch < MAX_BRANCHES; branch++) {
        if (gap->free_from.finished[branch] > now->finished[branch])
            return false;
    }
    return true;
}

static void remove_gap(struct offsets *offsets, int index) {
    struct gap *gap = &offsets->gaps.items[index];
    offsets->gaps.count--;
    memmove(gap, gap + 1, (offsets->gaps.count - index) * sizeof *gap);
}

/* Returns the smallest stretch that fits. If none fits, returns a stretch at the end of the arena,
 * which can grow. */
static struct stretch find_stretch(const struct offsets *offsets, int64_t bytes,
                                   const struct clock *now) {
    const struct gap *gaps = offsets->gaps.items;
    struct stretch best = {.first = -1};

    for (int next = 0; next < offsets->gaps.count;) {
        struct stretch stretch = {.first = next};
        int64_t start = gaps[next].offset;

        while (next < offsets->gaps.count && gaps[next].offset == start + stretch.bytes &&
               is_free(&gaps[next], now))
            stretch.bytes += gaps[next++].bytes;

        bool fits = stretch.bytes >= bytes;
        bool tighter = best.first < 0 || stretch.bytes < best.bytes;
        bool can_grow = start + stretch.bytes == offsets->total_bytes;

        if (stretch.bytes == 0)
            next++;
        else if ((fits && tighter) || (can_grow && best.first < 0))
            best = stretch;
    }
    return best;
}

int64_t offsets_take(struct offsets *offsets, int64_t bytes, const struct clock *now) {
    bytes = round_up(bytes, ARENA_ALIGNMENT);
    struct stretch stretch = find_stretch(offsets, bytes, now);
    int64_t offset =
        stretch.first < 0 ? offsets->total_bytes : offsets->gaps.items[stretch.first].offset;

    for (int64_t left = min64(bytes, stretch.bytes); left > 0;) {
        struct gap *gap = &offsets->gaps.items[stretch.first];
        int64_t taken = min64(left, gap->bytes);

        gap->offset += taken;
        gap->bytes -= taken;
        left -= taken;
        if (gap->bytes == 0)
            remove_gap(offsets, stretch.first);
    }

    offsets->total_bytes = max64(offsets->total_bytes, offset + bytes);
    return offset;
}

/* Merges the smallest pair of adjacent gaps. The merged gap is free only from the later of the two
 * moments. If no gaps are adjacent, the smallest gap is abandoned. */
static void drop_a_gap(struct offsets *offsets) {
    struct gap *gaps = offsets->gaps.items;
    int smallest = 0, pair = -1;

    for (int i = 1; i < offsets->gaps.count; i++) {
        bool neighbours = gaps[i - 1].offset + gaps[i - 1].bytes == gaps[i].offset;
        if (neighbours && (pair < 0 || gaps[i - 1].bytes + gaps[i].bytes <
                                           gaps[pair - 1].bytes + gaps[pair].bytes))
            pair = i;
        if (gaps[i].bytes < gaps[smallest].bytes)
            smallest = i;
    }

    if (pair > 0) {
        gaps[pair - 1].bytes += gaps[pair].bytes;
        clock_join(&gaps[pair - 1].free_from, &gaps[pair].free_from);
    }
    remove_gap(offsets, pair > 0 ? pair : smallest);
}

void offsets_return(struct offsets *offsets, int64_t offset, int64_t bytes,
                    const struct clock *last_use) {
    struct gap gap = {offset, round_up(bytes, ARENA_ALIGNMENT), *last_use};
    APPEND(offsets->arena, &offsets->gaps, gap);

    struct gap *gaps = offsets->gaps.items;
    int place = offsets->gaps.count - 1;
    for (; place > 0 && gaps[place - 1].offset > offset; place--)
        gaps[place] = gaps[place - 1];
    gaps[place] = gap;

    if (offsets->gaps.count > MAX_GAPS)
        drop_a_gap(offsets);
}
