/* Maps the points of one loop nest to those of another, by their strides in a shared buffer. */
#include "layout/match.h"

#include "base/numbers.h"

/* Returns the axis with the largest stride that is at most `distance`, or -1. */
static int largest_axis_within(const struct nest *nest, const struct access *access,
                               int64_t distance) {
    int found = -1;
    for (int axis = 0; axis < nest->rank; axis++) {
        int64_t stride = abs64(access->strides[axis]);
        if (stride != 0 && stride <= distance &&
            (found < 0 || stride > abs64(access->strides[found])))
            found = axis;
    }
    return found;
}

static bool find_starts(const struct nest *other, const struct access *access, int64_t offset,
                        int64_t *starts) {
    int64_t lowest, highest;
    access_range(other, access, &lowest, &highest);

    /* Count from the lowest address, where a reversed axis is at its last index. */
    for (int axis = 0; axis < other->rank; axis++)
        starts[axis] = access->strides[axis] < 0 ? other->extents[axis] - 1 : 0;

    for (int64_t distance = offset - lowest; distance != 0;) {
        int axis = largest_axis_within(other, access, distance);
        if (axis < 0)
            return false;

        starts[axis] += distance / access->strides[axis];
        distance %= access->strides[axis];
    }
    return true;
}

/* Splits each axis that runs through more than one axis of the other nest. */
static bool split_to_fit(struct nest *nest, int access, const struct nest *other,
                         const struct access *other_access) {
    for (int axis = nest->rank - 1; axis >= 0;) {
        int64_t stride = abs64(nest->accesses.items[access].strides[axis]);
        int partner = largest_axis_within(other, other_access, stride);
        if (stride != 0 && (partner < 0 || stride % other_access->strides[partner] != 0))
            return false;

        int64_t step = stride == 0 ? 0 : abs64(stride / other_access->strides[partner]);
        if (stride == 0 || (nest->extents[axis] - 1) * step < other->extents[partner]) {
            axis--;
            continue;
        }

        int64_t inner = other->extents[partner] / step;
        if (inner < 2 || other->extents[partner] % step != 0 || nest->extents[axis] % inner != 0 ||
            !nest_split(nest, axis, inner))
            return false;
    }
    return true;
}

static bool stays_inside(const struct match *match, const struct nest *nest,
                         const struct nest *other) {
    for (int partner = 0; partner < other->rank; partner++) {
        int64_t first = match->starts[partner];
        int64_t last = first;

        for (int axis = 0; axis < nest->rank; axis++) {
            int64_t reach = (nest->extents[axis] - 1) * match->steps[axis];
            if (match->partners[axis] == partner)
                *(reach < 0 ? &first : &last) += reach;
        }
        if (first < 0 || last >= other->extents[partner])
            return false;
    }
    return true;
}

bool nest_match(struct nest *nest, int access, const struct nest *other, int other_access,
                struct match *match) {
    const struct access *own = &nest->accesses.items[access];
    const struct access *theirs = &other->accesses.items[other_access];

    if (own->type != theirs->type || !find_starts(other, theirs, own->offset, match->starts) ||
        !split_to_fit(nest, access, other, theirs))
        return false;

    for (int axis = 0; axis < nest->rank; axis++) {
        int partner = largest_axis_within(other, theirs, abs64(own->strides[axis]));
        match->partners[axis] = partner;
        match->steps[axis] = partner < 0 ? 0 : own->strides[axis] / theirs->strides[partner];
    }
    return stays_inside(match, nest, other);
}

struct access match_access(const struct match *match, const struct nest *nest,
                           const struct nest *other, int other_access) {
    const struct access *theirs = &other->accesses.items[other_access];
    struct access restated = {theirs->buffer, theirs->type, theirs->writes,
                              .offset = theirs->offset};

    for (int axis = 0; axis < other->rank; axis++)
        restated.offset += match->starts[axis] * theirs->strides[axis];

    for (int axis = 0; axis < nest->rank; axis++) {
        if (match->partners[axis] >= 0)
            restated.strides[axis] = match->steps[axis] * theirs->strides[match->partners[axis]];
    }
    return restated;
}

/* Returns how many indices of the axis `partner` the nest's axes enumerate, with no gap and no
 * repeat. */
static int64_t counted_extent(const struct match *match, const struct nest *nest, int partner) {
    int64_t counted = 1;

    for (int axis = 0; axis < nest->rank; axis++) {
        if (match->partners[axis] == partner && abs64(match->steps[axis]) == counted &&
            nest->extents[axis] > 1) {
            counted *= nest->extents[axis];
            axis = -1;
        }
    }
    return counted;
}

bool match_is_one_to_one(const struct match *match, const struct nest *nest,
                         const struct nest *other) {
    int64_t points = 1, other_points = 1;

    for (int axis = 0; axis < nest->rank; axis++)
        points *= nest->extents[axis];

    for (int axis = 0; axis < other->rank; axis++) {
        if (counted_extent(match, nest, axis) != other->extents[axis])
            return false;
        other_points *= other->extents[axis];
    }
    return points == other_points;
}
