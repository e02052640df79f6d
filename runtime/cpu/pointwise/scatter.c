/* The solver for scatters. A piece of work is one row, at a block of points that share their
 * indices. The first row of those that collide does the work of all. */
#include "runtime/cpu/solver.h"

#include <string.h>

#include "base/numbers.h"
#include "runtime/cpu/pointwise/combine.h"

enum {
    DROPPED = -1
};

struct blocks {
    struct block values, terms, spare;
};

/* The updates at one block of points. */
struct line {
    struct totals totals;
    struct blocks *blocks;
    struct span points;
    int64_t rows;
};

static int64_t offset_of(const struct line *line, int index, int64_t row) {
    const struct access *access = thunk_access(line->totals.step, index);
    return access->offset.value +
           access_offset(line->points.nest, access, ROLE_OUTER, line->points.first) +
           access_offset(line->points.nest, access, ROLE_ROW, row);
}

static uint64_t integer_at(const struct line *line, int index, int64_t row) {
    const struct access *access = thunk_access(line->totals.step, index);
    return element_load(access->type, line->totals.addresses->buffers[access->buffer],
                        offset_of(line, index, row))
        .integer;
}

/* Returns the row that has this place in the order of work. */
static int64_t row_at(const struct line *line, int64_t place) {
    const struct thunk *step = line->totals.step;
    if (step->combiner.collisions != COLLISIONS_SORTED)
        return place;
    return (int64_t)integer_at(line, scatter_order(step), place);
}

/* Returns the row-major position among the group axes to which a row goes, or DROPPED. */
static int64_t target_at(const struct line *line, int64_t place) {
    const struct thunk *step = line->totals.step;
    int groups = scatter_group_count(step);
    int64_t row = row_at(line, place), target = 0;

    for (int group = 0; group < groups; group++) {
        int access = scatter_index(group);
        int64_t extent = step->nest.extents[step->nest.rank - groups + group].value;
        uint64_t index = integer_at(line, access, row);
        uint64_t position = index + (uint64_t)offset_of(line, access + 1, row);

        if (position >= (uint64_t)extent ||
            (thunk_access(step, access)->type == DOTRT_U64 && index > position))
            return DROPPED;
        target = target * extent + (int64_t)position;
    }
    return target;
}

/* Returns the next place in this direction whose row has the same target, or -1. */
static int64_t find_collision(const struct line *line, int64_t place, int direction,
                              int64_t target) {
    enum collisions collisions = line->totals.step->combiner.collisions;

    for (place += direction; collisions != COLLISIONS_NONE && place >= 0 && place < line->rows;
         place += direction) {
        if (target_at(line, place) == target)
            return place;
        if (collisions == COLLISIONS_SORTED)
            break;
    }
    return -1;
}

/* The bits pass untouched, so that an assignment keeps even the payloads of NaNs. */
static void assign(const struct line *line, int64_t row, int64_t shift) {
    const struct thunk *step = line->totals.step;
    const struct access *to = thunk_access(step, SCATTER_TO);
    const struct access *from = thunk_access(step, SCATTER_FROM);
    int inner = (int)max64(0, nest_find(&step->nest, ROLE_OUTER));
    int64_t size = type_bytes(to->type);

    char *written = line->totals.addresses->buffers[to->buffer] +
                    size * (offset_of(line, SCATTER_TO, 0) + shift);
    const char *read =
        line->totals.addresses->buffers[from->buffer] + size * offset_of(line, SCATTER_FROM, row);

    if (to->strides[inner].value == 1 && from->strides[inner].value == 1) {
        memcpy(written, read, (size_t)(line->points.count * size));
        return;
    }
    for (int i = 0; i < line->points.count; i++)
        memcpy(written + i * size * to->strides[inner].value,
               read + i * size * from->strides[inner].value, (size_t)size);
}

static void scatter_row(const struct line *line, int64_t place) {
    const struct thunk *step = line->totals.step;
    bool assigns = step->combiner.op == OP_COPY;
    int64_t target = target_at(line, place);
    if (target == DROPPED || find_collision(line, place, assigns ? 1 : -1, target) >= 0)
        return;

    int64_t shift = access_offset(&step->nest, thunk_access(step, SCATTER_TO), ROLE_GROUP, target);
    if (assigns) {
        assign(line, row_at(line, place), shift);
        return;
    }

    totals_load(&line->totals, &line->blocks->values, SCATTER_TO, line->points, shift);
    for (; place >= 0; place = find_collision(line, place, 1, target)) {
        totals_load(&line->totals, &line->blocks->terms, SCATTER_FROM, line->points,
                    access_offset(&step->nest, thunk_access(step, SCATTER_FROM), ROLE_ROW,
                                  row_at(line, place)));
        totals_combine(&line->totals, &line->blocks->values, &line->blocks->terms,
                       line->points.count);
    }
    totals_store(&line->totals, &line->blocks->values, SCATTER_TO, line->points, shift);
}

/* Returns how many consecutive points share their indices. */
static int64_t line_length(const struct thunk *step) {
    int inner = nest_find(&step->nest, ROLE_OUTER);
    return inner >= 0 && scatter_shares_indices(step, inner) ? step->nest.extents[inner].value : 1;
}

static int64_t pieces(const struct thunk *step) {
    int64_t length = line_length(step);
    return nest_size(&step->nest, ROLE_OUTER) / length * nest_size(&step->nest, ROLE_ROW) *
           divide_up(length, BLOCK_SIZE);
}

static void run(const struct thunk *step, const struct share *share) {
    struct blocks *blocks = share->workspace;
    struct line line = {
        {step, share->addresses, &blocks->spare}, blocks, .rows = nest_size(&step->nest, ROLE_ROW)};
    int64_t length = line_length(step), per_line = divide_up(length, BLOCK_SIZE);
    struct range own = share_of(share, pieces(step));

    for (int64_t piece = own.first; piece < own.end; piece++) {
        int64_t start = piece % per_line * BLOCK_SIZE, row = piece / per_line;

        line.points = (struct span){&step->nest, ROLE_OUTER, row / line.rows * length + start,
                                    (int)min64(BLOCK_SIZE, length - start)};
        scatter_row(&line, row % line.rows);
    }
}

static size_t workspace_bytes(const struct thunk *step) {
    (void)step;
    return sizeof(struct blocks);
}

const struct cpu_solver cpu_scatter_solver = {
    {"scatter", THUNK_SCATTER, .fallback = true, .offer = offer_move,
     .workspace_bytes = workspace_bytes},
    run,
    pieces,
};
