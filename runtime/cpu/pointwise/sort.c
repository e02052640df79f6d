/* The solver for sorts: a bottom-up merge sort of each row. A top-k cuts every run to k keys. */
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
    struct block keys;
    struct item items[]; /* two arrays, each as long as the row */
};

/* Returns an unsigned integer that has the key's place in the total order. NaNs of one sign are
 * equal, whatever their payloads. */
static uint64_t order_key(const struct block *keys, dotrt_type type, int index) {
    const uint64_t sign = UINT64_C(1) << 63;
    if (type_is_exact(type))
        return keys->integers[index] ^ (type_kind(type) == KIND_SIGNED ? sign : 0);

    double value = type == DOTRT_F64 ? keys->doubles[index] : keys->floats[index];
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);

    if (isnan(value))
        bits |= ~sign;
    return bits & sign ? ~bits : bits | sign;
}

static void load_row(const struct thunk *step, const struct share *share, int64_t row) {
    struct workspace *workspace = share->workspace;
    const struct access *from = thunk_access(step, ROW_FROM);
    int64_t length = nest_size(&step->nest, ROLE_ROW);
    uint64_t flip = step->sort.descending ? UINT64_MAX : 0;

    for (int64_t first = 0; first < length; first += BLOCK_SIZE) {
        struct span span = {&step->nest, ROLE_ROW, first, (int)min64(BLOCK_SIZE, length - first)};
        block_load(&workspace->keys, share->addresses, from, span,
                   access_offset(&step->nest, from, ROLE_OUTER, row));

        for (int i = 0; i < span.count; i++)
            workspace->items[first + i] =
                (struct item){order_key(&workspace->keys, from->type, i) ^ flip, first + i};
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

static int64_t pieces(const struct thunk *step) {
    return nest_size(&step->nest, ROLE_OUTER);
}

static void run(const struct thunk *step, const struct share *share) {
    const struct nest *nest = &step->nest;
    const struct access *to = thunk_access(step, ROW_TO);
    struct workspace *workspace = share->workspace;
    int64_t kept = nest_size(nest, ROLE_GROUP);
    int64_t stride = kept > 1 ? to->strides[nest->rank - 1].value : 0;
    struct range own = share_of(share, pieces(step));

    for (int64_t row = own.first; row < own.end; row++) {
        load_row(step, share, row);
        const struct item *sorted = sort_items(workspace->items, nest_size(nest, ROLE_ROW), kept);
        int32_t *positions = (int32_t *)access_address(share->addresses, to);

        positions += access_offset(nest, to, ROLE_OUTER, row);
        for (int64_t i = 0; i < kept; i++)
            positions[i * stride] = (int32_t)sorted[i].position;
    }
}

static size_t workspace_bytes(const struct thunk *step) {
    return sizeof(struct workspace) + 2 * nest_size(&step->nest, ROLE_ROW) * sizeof(struct item);
}

const struct cpu_solver cpu_sort_solver = {
    {"sort", THUNK_SORT, .fallback = true, .offer = offer_move, .workspace_bytes = workspace_bytes},
    run,
    pieces,
};
