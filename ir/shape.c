/* Makes, verifies, compares and prints shapes. */
#include "ir/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

static dotrt_error *verify_dims(dotrt_type type, int rank, const int64_t *dims) {
    TRY(type_verify(type));
    if (rank < 0 || rank > MAX_RANK)
        return UNSUPPORTED("rank %d is outside the limit of 0 to %d", rank, MAX_RANK);

    /* An empty dimension counts as one, so that the strides of an empty array fit too. */
    int64_t elements = 1;
    for (int d = 0; d < rank; d++) {
        if (dims[d] < 0)
            return INVALID("dimension %d has the negative size %" PRId64, d, dims[d]);
        if (!checked_multiply(elements, max64(dims[d], 1), &elements) || elements > MAX_ELEMENTS)
            return UNSUPPORTED("dimension %d, of size %" PRId64
                               ", takes the array past the limit of 2^48 elements",
                               d, dims[d]);
    }
    return NULL;
}

dotrt_error *shape_make(dotrt_type type, int rank, const int64_t *dims, dotrt_shape *shape) {
    TRY(verify_dims(type, rank, dims));

    dotrt_shape made = {.type = type, .rank = rank};
    for (int d = 0; d < rank; d++)
        made.dims[d] = dims[d];

    *shape = shape_row_major(&made);
    return NULL;
}

dotrt_error *shape_verify(const dotrt_shape *shape) {
    TRY(verify_dims(shape->type, shape->rank, shape->dims));

    int64_t last = 0;
    for (int d = 0; d < shape->rank; d++) {
        int64_t stride = shape->strides[d];
        int64_t reach;
        if (stride < 0)
            return INVALID("dimension %d has the negative stride %" PRId64, d, stride);
        if (stride > MAX_ELEMENTS ||
            !checked_multiply(stride, max64(shape->dims[d] - 1, 0), &reach) ||
            !checked_add(last, reach, &last) || last >= MAX_ELEMENTS)
            return UNSUPPORTED("dimension %d, of stride %" PRId64
                               ", takes the array past the limit of 2^48 elements",
                               d, stride);
    }
    return NULL;
}

dotrt_error *shape_verify_filled_in(const dotrt_shape *shape) {
    TRY(shape_verify(shape));
    if (shape->rank == 0 && shape->dims[0] > 1)
        return INVALID("its rank is 0, but it has dims; set the rank too");

    bool has_strides = false;
    for (int d = 0; d < shape->rank; d++)
        has_strides |= shape->strides[d] != 0;
    if (has_strides || shape_elements(shape) <= 1)
        return NULL;

    dotrt_shape dense = shape_row_major(shape);
    return INVALID("all its strides are 0; set them, or let dotrt_shape_parse(\"%s\") do so",
                   shape_text(&dense).string);
}

dotrt_error *shape_set_layout(dotrt_shape *shape, const int64_t *minor_to_major, int count) {
    if (count != shape->rank)
        return INVALID("the layout lists %d dimensions, but the shape has %d", count, shape->rank);

    bool listed[MAX_RANK] = {false};
    int64_t stride = 1;

    for (int i = 0; i < count; i++) {
        int64_t d = minor_to_major[i];
        if (d < 0 || d >= count)
            return INVALID("the layout lists dimension %" PRId64 " of a shape of rank %d", d,
                           count);
        if (listed[d])
            return INVALID("the layout lists dimension %" PRId64 " twice", d);

        listed[d] = true;
        shape->strides[d] = stride;
        stride *= max64(shape->dims[d], 1);
    }
    return NULL;
}

/* In a dense layout, strides tie only where the more minor dimension has a single element. */
static bool is_more_minor(const dotrt_shape *shape, int64_t a, int64_t b) {
    if (shape->strides[a] != shape->strides[b])
        return shape->strides[a] < shape->strides[b];
    return shape->dims[a] <= 1 && shape->dims[b] > 1;
}

void shape_minor_to_major(const dotrt_shape *shape, int64_t *minor_to_major) {
    for (int sorted = 0; sorted < shape->rank; sorted++) {
        int d = shape->rank - 1 - sorted;
        int place = sorted;

        for (; place > 0 && is_more_minor(shape, d, minor_to_major[place - 1]); place--)
            minor_to_major[place] = minor_to_major[place - 1];
        minor_to_major[place] = d;
    }
}

dotrt_shape shape_row_major(const dotrt_shape *shape) {
    dotrt_shape dense = *shape;
    int64_t stride = 1;

    for (int d = shape->rank - 1; d >= 0; d--) {
        dense.strides[d] = stride;
        stride *= max64(shape->dims[d], 1);
    }
    return dense;
}

int64_t shape_elements(const dotrt_shape *shape) {
    int64_t elements = 1;
    for (int d = 0; d < shape->rank; d++)
        elements *= shape->dims[d];
    return elements;
}

int64_t shape_span(const dotrt_shape *shape) {
    if (shape_elements(shape) == 0)
        return 0;

    int64_t span = 1;
    for (int d = 0; d < shape->rank; d++)
        span += (shape->dims[d] - 1) * shape->strides[d];
    return span;
}

size_t dotrt_shape_bytes(const dotrt_shape *shape) {
    return (size_t)type_array_bytes(shape->type, shape_span(shape));
}

bool shape_is_row_major(const dotrt_shape *shape) {
    dotrt_shape row_major = shape_row_major(shape);
    return shape_same_layout(shape, &row_major);
}

bool shape_is_dense(const dotrt_shape *shape) {
    return !shape_may_overlap(shape) && shape_span(shape) == shape_elements(shape);
}

bool shape_may_overlap(const dotrt_shape *shape) {
    if (shape_elements(shape) == 0)
        return false;

    int64_t order[MAX_RANK];
    shape_minor_to_major(shape, order);

    int64_t reached = 0;
    for (int i = 0; i < shape->rank; i++) {
        int64_t d = order[i];
        if (shape->dims[d] > 1 && shape->strides[d] <= reached)
            return true;
        reached += (shape->dims[d] - 1) * shape->strides[d];
    }
    return false;
}

bool shape_same_dims(const dotrt_shape *a, const dotrt_shape *b) {
    return a->rank == b->rank && memcmp(a->dims, b->dims, a->rank * sizeof a->dims[0]) == 0;
}

bool shape_same_layout(const dotrt_shape *a, const dotrt_shape *b) {
    if (a->type != b->type || !shape_same_dims(a, b))
        return false;

    for (int d = 0; d < a->rank; d++) {
        if (a->dims[d] > 1 && a->strides[d] != b->strides[d])
            return shape_elements(a) == 0;
    }
    return true;
}

int64_t shape_position(const dotrt_shape *shape, const int64_t *index) {
    int64_t position = 0;
    for (int d = 0; d < shape->rank; d++)
        position = position * shape->dims[d] + index[d];
    return position;
}

void shape_index(const dotrt_shape *shape, int64_t position, int64_t *index) {
    for (int d = shape->rank - 1; d >= 0; d--) {
        index[d] = position % shape->dims[d];
        position /= shape->dims[d];
    }
}

int64_t shape_offset_at(const dotrt_shape *shape, const int64_t *index) {
    int64_t offset = 0;
    for (int d = 0; d < shape->rank; d++)
        offset += index[d] * shape->strides[d];
    return offset;
}

int64_t shape_offset(const dotrt_shape *shape, int64_t position) {
    int64_t offset = 0;
    for (int d = shape->rank - 1; d >= 0; d--) {
        offset += position % shape->dims[d] * shape->strides[d];
        position /= shape->dims[d];
    }
    return offset;
}

static void append_list(struct shape_text *text, const char *open, const int64_t *numbers,
                        int count, const char *close) {
    char *end = text->string + strlen(text->string);
    const char *limit = text->string + sizeof text->string;

    end += snprintf(end, limit - end, "%s", open);
    for (int i = 0; i < count; i++)
        end += snprintf(end, limit - end, "%s%" PRId64, i > 0 ? "," : "", numbers[i]);
    snprintf(end, limit - end, "%s", close);
}

struct shape_text shape_text(const dotrt_shape *shape) {
    struct shape_text text;
    snprintf(text.string, sizeof text.string, "%s", type_name(shape->type));
    append_list(&text, "[", shape->dims, shape->rank, "]");

    if (!shape_is_dense(shape)) {
        append_list(&text, " with strides (", shape->strides, shape->rank, ")");
    } else if (!shape_is_row_major(shape)) {
        int64_t order[MAX_RANK];
        shape_minor_to_major(shape, order);
        append_list(&text, "{", order, shape->rank, "}");
    }
    return text;
}

struct shape_text shape_index_text(const dotrt_shape *shape, int64_t position) {
    int64_t index[MAX_RANK];
    shape_index(shape, position, index);

    struct shape_text text = {""};
    append_list(&text, "[", index, shape->rank, "]");
    return text;
}
