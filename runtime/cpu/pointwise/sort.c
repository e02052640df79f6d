/* The solver for sorts: a bottom-up merge sort of each row. A top-k sorts only candidates. */
#include "runtime/cpu/solver.h"

#include <math.h>
#include <string.h>

#include "base/numbers.h"
#include "runtime/cpu/pointwise/block.h"

struct item {
    uint64_t key;
    int64_t position;
};

struct workspace {
    struct block keys, order;
    struct item items[]; /* two arrays, each with room for all candidates */
};

static const uint64_t sign = UINT64_C(1) << 63;

/* NaNs of one sign are equal, whatever their payloads. */
static inline uint64_t float_order_key(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);

    bits |= isnan(value) ? ~sign : 0;
    return bits ^ (bits & sign ? UINT64_MAX : sign);
}

/* Turns keys into unsigned integers that have the keys' total order. */
VECTORISED static void make_order_keys(struct block *restrict order,
                                       const struct block *restrict keys, dotrt_type type,
                                       int count) {
    if (type_is_exact(type)) {
        uint64_t bias = type_kind(type) == KIND_SIGNED ? sign : 0;
        for (int i = 0; i < count; i++)
            order->integers[i] = keys->integers[i] ^ bias;
    } else if (type == DOTRT_F64) {
        for (int i = 0; i < count; i++)
            order->integers[i] = float_order_key(keys->doubles[i]);
    } else {
        for (int i = 0; i < count; i++)
            order->integers[i] = float_order_key(keys->floats[i]);
    }
}

/* Writes the first `count` items of two sorted runs. Ties go to the left run, for stability. */
static void merge(struct item *to, int64_t count, const struct item *left, int64_t left_count,
                  const struct item *right, int64_t right_count) {
    const struct item *left_end = left + left_count, *right_end = right + right_count;

    for (; count > 0 && left < left_end && right < right_end; count--) {
        bool takes_right = right->key < left->key;
        *to++ = *(takes_right ? right : left);
        right += takes_right;
        left += !takes_right;
    }
    for (const struct item *rest = left < left_end ? left : right; count > 0; count--)
        *to++ = *rest++;
}

/* Returns the array that holds the first `kept` items in order. */
static const struct item *sort_items(struct item *from, int64_t length, int64_t kept) {
    struct item *to = from + length;

    for (int64_t span = 1; span < length; span *= 2) {
        for (int64_t first = 0; first < length; first += 2 * span) {
            int64_t middle = min64(first + span, length), end = min64(middle + span, length);
            merge(to + first, min64(end - first, kept), from + first, min64(middle - first, kept),
                  from + middle, min64(end - middle, kept));
        }

        struct item *merged = to;
        to = from;
        from = merged;
    }
    return from;
}

/* Returns the row's first `kept` items in order. A top-k collects candidates, and now and then
 * sorts them. A later key is a candidate only if it comes before the last key that was kept. */
static const struct item *sort_row(const struct thunk *step, const struct share *share, int64_t row,
                                   int64_t kept) {
    struct workspace *workspace = share->workspace;
    struct item *items = workspace->items;
    const struct access *from = thunk_access(step, ROW_FROM);
    int64_t length = nest_size(&step->nest, ROLE_ROW), count = 0;
    int64_t start = access_offset(&step->nest, from, ROLE_OUTER, row);
    uint64_t flip = step->sort.descending ? UINT64_MAX : 0;
    bool has_threshold = false;

    for (int64_t first = 0; first < length; first += BLOCK_SIZE) {
        struct span span = {&step->nest, ROLE_ROW, first, (int)min64(BLOCK_SIZE, length - first)};
        block_load(&workspace->keys, share->addresses, from, span, start);
        make_order_keys(&workspace->order, &workspace->keys, from->type, span.count);

        for (int i = 0; i < span.count; i++) {
            uint64_t key = workspace->order.integers[i] ^ flip;
            if (has_threshold && key >= items[kept - 1].key)
                continue;

            items[count++] = (struct item){key, first + i};
            if (count == 2 * kept) {
                memmove(items, sort_items(items, count, kept), kept * sizeof *items);
                count = kept;
                has_threshold = true;
            }
        }
    }
    return sort_items(items, count, kept);
}

static int64_t pieces(const struct thunk *step) {
    return nest_size(&step->nest, ROLE_OUTER);
}

static void run(const struct thunk *step, const struct share *share) {
    const struct nest *nest = &step->nest;
    const struct access *to = thunk_access(step, ROW_TO);
    int64_t kept = nest_size(nest, ROLE_GROUP);
    int64_t stride = kept > 1 ? to->strides[nest->rank - 1].value : 0;
    struct range own = share_of(share, pieces(step));

    for (int64_t row = own.first; row < own.end; row++) {
        const struct item *sorted = sort_row(step, share, row, kept);
        int32_t *positions = (int32_t *)access_address(share->addresses, to);

        positions += access_offset(nest, to, ROLE_OUTER, row);
        for (int64_t i = 0; i < kept; i++)
            positions[i * stride] = (int32_t)sorted[i].position;
    }
}

static size_t workspace_bytes(const struct thunk *step) {
    int64_t candidates =
        min64(nest_size(&step->nest, ROLE_ROW), 2 * nest_size(&step->nest, ROLE_GROUP));
    return sizeof(struct workspace) + 2 * candidates * sizeof(struct item);
}

const struct cpu_solver cpu_sort_solver = {
    {"sort", THUNK_SORT, .fallback = true, .offer = offer_move, .workspace_bytes = workspace_bytes},
    run,
    pieces,
};
