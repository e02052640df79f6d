/* Builds, rearranges and measures loop nests. */
#include "layout/nest.h"

#include <string.h>

#include "base/numbers.h"

int nest_add_access(struct arena *arena, struct nest *nest, const struct view *view, bool writes) {
    APPEND(arena, &nest->accesses,
           (struct access){view->buffer, view->type, writes, .offset = view->offset});
    return nest->accesses.count - 1;
}

/* Splits the axes from `first` on wherever the view's dimension is split, and sets the access's
 * strides along the resulting axes. */
static bool follow_dimension(struct nest *nest, int first, struct access *access,
                             const struct view *view, int dimension) {
    int axis = first;

    for (int i = view->first_axis[dimension]; i < view->first_axis[dimension + 1]; i++) {
        for (symint left = view->axes[i].extent, inner; left.value > 1; axis++) {
            if (!sym_divides(nest->extents[axis], left, &left)) {
                if (!sym_divides(left, nest->extents[axis], &inner) ||
                    !nest_split(nest, axis, inner))
                    return false;
                left = sym(1);
            }
            access->strides[axis] = sym_multiply(left, view->axes[i].stride);
        }
    }
    return true;
}

bool nest_add_dimension(struct nest *nest, enum role role, const struct view *const *views,
                        const int *dimensions) {
    int first = nest->rank;

    for (int i = 0; i < nest->accesses.count; i++) {
        if (dimensions[i] < 0)
            continue;

        symint size = view_size(views[i], dimensions[i]);
        if (size.value > 1 && nest->rank == first && !nest_insert_axis(nest, first, role, size))
            return false;
        if (!follow_dimension(nest, first, &nest->accesses.items[i], views[i], dimensions[i]))
            return false;
    }
    return true;
}

static void swap_with_next(struct nest *nest, int axis) {
    symint extent = nest->extents[axis];
    nest->extents[axis] = nest->extents[axis + 1];
    nest->extents[axis + 1] = extent;

    enum role role = nest->roles[axis];
    nest->roles[axis] = nest->roles[axis + 1];
    nest->roles[axis + 1] = role;

    for (int i = 0; i < nest->accesses.count; i++) {
        symint *strides = nest->accesses.items[i].strides;
        symint stride = strides[axis];
        strides[axis] = strides[axis + 1];
        strides[axis + 1] = stride;
    }
}

bool nest_insert_axis(struct nest *nest, int axis, enum role role, symint extent) {
    if (nest->rank == MAX_AXES)
        return false;

    int last = nest->rank++;
    nest->extents[last] = extent;
    nest->roles[last] = role;
    for (int i = 0; i < nest->accesses.count; i++)
        nest->accesses.items[i].strides[last] = sym(0);

    for (int moved = last - 1; moved >= axis; moved--)
        swap_with_next(nest, moved);
    return true;
}

void nest_move_axis(struct nest *nest, int axis, int place) {
    for (int moved = axis; moved < place; moved++)
        swap_with_next(nest, moved);
    for (int moved = axis; moved > place; moved--)
        swap_with_next(nest, moved - 1);
}

void nest_remove_axis(struct nest *nest, int axis) {
    nest_move_axis(nest, axis, nest->rank - 1);
    nest->rank--;
}

struct nest nest_copy(struct arena *arena, const struct nest *nest) {
    struct nest copy = *nest;
    RELOCATE(arena, &copy.accesses, 0);
    return copy;
}

symint access_make_dense(const struct nest *nest, unsigned roles, struct access *access) {
    symint elements = sym(1);

    for (int axis = nest->rank - 1; axis >= 0; axis--) {
        if (roles & 1u << nest->roles[axis]) {
            access->strides[axis] = elements;
            elements = sym_multiply(elements, nest->extents[axis]);
        }
    }
    return elements;
}

symint access_lay_out(const struct nest *nest, const struct axis_order *order,
                      struct access *access) {
    symint stride = sym(1);

    for (int i = 0; i < order->role_count; i++) {
        for (int axis = nest->rank - 1; axis >= 0; axis--) {
            if (nest->roles[axis] == order->roles[i] && !order->skips[axis]) {
                access->strides[axis] = stride;
                stride = sym_multiply(stride, nest->extents[axis]);
            }
        }
        if (i == 0 && order->line_multiple > 0)
            stride = sym_round_up(stride, order->line_multiple);
    }
    return stride;
}

void nest_cut(struct nest *nest, int axis, symint start, symint extent) {
    for (int i = 0; i < nest->accesses.count; i++) {
        struct access *access = &nest->accesses.items[i];
        access->offset = sym_add(access->offset, sym_multiply(start, access->strides[axis]));
    }

    nest->extents[axis] = extent;
    if (sym_is(extent, 1))
        nest_remove_axis(nest, axis);
}

bool nest_split(struct nest *nest, int axis, symint inner_extent) {
    symint outer_extent;
    if (!sym_divides(inner_extent, nest->extents[axis], &outer_extent) ||
        !nest_insert_axis(nest, axis, nest->roles[axis], outer_extent))
        return false;

    nest->extents[axis + 1] = inner_extent;
    for (int i = 0; i < nest->accesses.count; i++) {
        symint *strides = nest->accesses.items[i].strides;
        strides[axis] = sym_multiply(strides[axis + 1], inner_extent);
    }
    return true;
}

/* A broadcast axis counts as the outermost. */
static bool is_outside(int64_t stride, int64_t other) {
    return other != 0 && (stride == 0 || abs64(stride) > abs64(other));
}

static bool goes_before_previous(const struct nest *nest, int axis, enum role role, int access) {
    const symint *strides = nest->accesses.items[access].strides;

    if (nest->roles[axis] != nest->roles[axis - 1])
        return nest->roles[axis] < nest->roles[axis - 1];
    return nest->roles[axis] == role && is_outside(strides[axis].value, strides[axis - 1].value);
}

void nest_sort(struct nest *nest, enum role role, int access) {
    for (int next = 1; next < nest->rank; next++) {
        for (int axis = next; axis > 0 && goes_before_previous(nest, axis, role, access); axis--)
            swap_with_next(nest, axis - 1);
    }
}

void nest_swap_roles(struct nest *nest, enum role a, enum role b) {
    for (int axis = 0; axis < nest->rank; axis++) {
        if (nest->roles[axis] == a || nest->roles[axis] == b)
            nest->roles[axis] = nest->roles[axis] == a ? b : a;
    }

    for (int next = 1; next < nest->rank; next++) {
        for (int axis = next; axis > 0 && nest->roles[axis] < nest->roles[axis - 1]; axis--)
            swap_with_next(nest, axis - 1);
    }
}

bool access_folds(const struct nest *nest, const struct access *access, int outer, int inner) {
    return sym_equal(access->strides[outer],
                     sym_multiply(nest->extents[inner], access->strides[inner]));
}

void nest_fold(struct nest *nest) {
    for (int inner = nest->rank - 1; inner > 0; inner--) {
        bool folds = nest->roles[inner - 1] == nest->roles[inner];
        for (int i = 0; folds && i < nest->accesses.count; i++)
            folds = access_folds(nest, &nest->accesses.items[i], inner - 1, inner);

        if (folds) {
            nest->extents[inner] = sym_multiply(nest->extents[inner], nest->extents[inner - 1]);
            nest_remove_axis(nest, inner - 1);
        }
    }
}

int64_t nest_size(const struct nest *nest, enum role role) {
    int64_t size = 1;
    for (int axis = 0; axis < nest->rank; axis++) {
        if (nest->roles[axis] == role)
            size *= sym_highest(nest->extents[axis]);
    }
    return size;
}

symint nest_extent(const struct nest *nest, enum role role) {
    symint extent = sym(1);
    for (int axis = 0; axis < nest->rank; axis++) {
        if (nest->roles[axis] == role)
            extent = sym_multiply(extent, nest->extents[axis]);
    }
    return extent;
}

static bool are_fixed(const symint *items, int count) {
    while (count > 0 && sym_is_fixed(items[count - 1]))
        count--;
    return count == 0;
}

bool nest_is_fixed(const struct nest *nest) {
    bool is_fixed = are_fixed(nest->extents, nest->rank);

    for (int i = 0; is_fixed && i < nest->accesses.count; i++) {
        const struct access *access = &nest->accesses.items[i];
        is_fixed = sym_is_fixed(access->offset) && are_fixed(access->strides, nest->rank);
    }
    return is_fixed;
}

bool nest_same_axes(const struct nest *a, const struct nest *b) {
    return a->rank == b->rank &&
           memcmp(a->extents, b->extents, a->rank * sizeof *a->extents) == 0 &&
           memcmp(a->roles, b->roles, a->rank * sizeof *a->roles) == 0;
}

struct nest nest_at(const struct nest *nest, const int64_t *sizes, struct access *accesses) {
    struct nest fixed = *nest;
    fixed.accesses.items = accesses;
    fixed.accesses.capacity = nest->accesses.count;

    for (int axis = 0; axis < nest->rank; axis++)
        fixed.extents[axis] = sym(sym_evaluate(nest->extents[axis], sizes));

    for (int i = 0; i < nest->accesses.count; i++) {
        accesses[i] = nest->accesses.items[i];
        accesses[i].offset = sym(sym_evaluate(accesses[i].offset, sizes));
        for (int axis = 0; axis < nest->rank; axis++)
            accesses[i].strides[axis] = sym(sym_evaluate(accesses[i].strides[axis], sizes));
    }
    return fixed;
}

int nest_find(const struct nest *nest, enum role role) {
    int axis = nest->rank - 1;
    while (axis >= 0 && nest->roles[axis] != role)
        axis--;
    return axis;
}

int nest_lookup_index(const struct nest *nest, int axis) {
    int index = 0;
    while (!nest->accesses.items[index].index_use ||
           nest->accesses.items[index].strides[axis].value == 0)
        index++;
    return index;
}

/* The lookup axes come last. */
static int first_lookup(const struct nest *nest) {
    int axis = nest->rank;
    while (axis > 0 && nest->roles[axis - 1] == ROLE_LOOKUP)
        axis--;
    return axis;
}

bool access_has_lookup(const struct nest *nest, const struct access *access) {
    for (int axis = first_lookup(nest); axis < nest->rank; axis++) {
        if (access_looks_up(nest, access, axis))
            return true;
    }
    return false;
}

bool access_jumps_along(const struct nest *nest, const struct access *access, int axis) {
    for (int lookup = first_lookup(nest); lookup < nest->rank; lookup++) {
        if (access_looks_up(nest, access, lookup) &&
            nest->accesses.items[nest_lookup_index(nest, lookup)].strides[axis].value != 0)
            return true;
    }
    return false;
}

bool access_moves_along_axis(const struct nest *nest, const struct access *access, int axis) {
    return nest->roles[axis] != ROLE_LOOKUP &&
           (access->strides[axis].value != 0 || access_jumps_along(nest, access, axis));
}

bool access_moves_along(const struct nest *nest, const struct access *access, enum role role) {
    for (int axis = 0; axis < nest->rank; axis++) {
        if (nest->roles[axis] == role && access_moves_along_axis(nest, access, axis))
            return true;
    }
    return false;
}

int64_t access_elements(const struct nest *nest, const struct access *access) {
    int64_t elements = 1;
    for (int axis = 0; axis < nest->rank; axis++) {
        if (access_moves_along_axis(nest, access, axis))
            elements *= sym_highest(nest->extents[axis]);
    }
    return elements;
}

int access_divisions(const struct nest *nest, const struct access *access, enum role role) {
    int count = 0;

    for (int axis = 1; axis < nest->rank; axis++)
        count += nest->roles[axis] == role && nest->roles[axis - 1] == role &&
                 access->strides[axis].value != 0 && !access_folds(nest, access, axis - 1, axis);
    return count;
}

symint access_extent(const struct nest *nest, const struct access *access) {
    symint elements = sym(1);
    for (int axis = 0; axis < nest->rank; axis++) {
        if (access_moves_along_axis(nest, access, axis))
            elements = sym_multiply(elements, nest->extents[axis]);
    }
    return elements;
}

bool access_is_complete(const struct nest *nest, const struct access *access) {
    for (int axis = 0; axis < first_lookup(nest); axis++) {
        if (access->strides[axis].value == 0)
            return false;
    }
    return true;
}

int access_minor_axis(const struct nest *nest, const struct access *access) {
    int minor = -1;
    for (int axis = 0; axis < first_lookup(nest); axis++) {
        int64_t stride = abs64(access->strides[axis].value);
        if (stride != 0 && (minor < 0 || stride <= abs64(access->strides[minor].value)))
            minor = axis;
    }
    return minor;
}

int access_vector(const struct nest *nest, const struct access *access, enum role along,
                  int64_t alignment, int limit) {
    const int64_t widest_bits = 128;
    int64_t bits = type_bits(access->type) == 4 ? 4 : 8 * type_bytes(access->type);
    int inner = nest_find(nest, along);
    if (inner < 0 || access->strides[inner].value != 1 || access->buffer == INDEX_BUFFER ||
        access_jumps_along(nest, access, inner))
        return 1;

    int64_t aligned_bits = sym_alignment(8 * alignment, access->offset, bits);
    for (int axis = 0; axis < nest->rank; axis++) {
        if (axis != inner)
            aligned_bits = sym_alignment(aligned_bits, access->strides[axis], bits);
    }

    int64_t count = sym_alignment(limit, nest->extents[inner], 1);
    return (int)(aligned_bits < widest_bits ? min64(count, max64(1, aligned_bits / bits)) : count);
}

int64_t access_offset(const struct nest *nest, const struct access *access, enum role role,
                      int64_t position) {
    int64_t offset = 0;
    for (int axis = nest->rank - 1; axis >= 0 && position > 0; axis--) {
        if (nest->roles[axis] == role) {
            offset += position % nest->extents[axis].value * access->strides[axis].value;
            position /= nest->extents[axis].value;
        }
    }
    return offset;
}

void access_range(const struct nest *nest, const struct access *access, symint *lowest,
                  symint *highest) {
    *lowest = *highest = access->offset;

    for (int axis = 0; axis < (access->index_use ? first_lookup(nest) : nest->rank); axis++) {
        symint *end = access->strides[axis].value < 0 ? lowest : highest;
        *end = sym_add(*end, axis_reach(access_axis(nest, access, axis)));
    }
}

void access_range_at_top(const struct nest *nest, const struct access *access, int64_t *lowest,
                         int64_t *highest) {
    *lowest = *highest = access->offset.value;

    for (int axis = 0; axis < (access->index_use ? first_lookup(nest) : nest->rank); axis++) {
        int64_t reach = (nest->extents[axis].value - 1) * access->strides[axis].value;
        *(reach < 0 ? lowest : highest) += reach;
    }
}

bool access_same_walk(const struct nest *nest, const struct access *a, const struct access *b) {
    return a->type == b->type && a->index_use == b->index_use && sym_equal(a->offset, b->offset) &&
           memcmp(a->strides, b->strides, nest->rank * sizeof a->strides[0]) == 0;
}

/* Returns a folded nest with only this access, and only the axes of one role. */
static struct nest walk_along(const struct nest *nest, struct access *access, enum role role) {
    struct nest walk = *nest;
    walk.accesses.items = access;
    walk.accesses.count = 1;

    for (int axis = walk.rank - 1; axis >= 0; axis--) {
        if (walk.roles[axis] != role)
            nest_remove_axis(&walk, axis);
    }
    nest_fold(&walk);
    return walk;
}

bool access_same_order(const struct nest *nest, int access, enum role role,
                       const struct nest *other, int other_access, enum role other_role) {
    struct access own = nest->accesses.items[access], theirs = other->accesses.items[other_access];
    struct nest a = walk_along(nest, &own, role), b = walk_along(other, &theirs, other_role);

    return a.rank == b.rank && memcmp(a.extents, b.extents, a.rank * sizeof *a.extents) == 0 &&
           memcmp(own.strides, theirs.strides, a.rank * sizeof *own.strides) == 0;
}

int nest_sole_access(const struct nest *nest, int buffer) {
    int found = -1;

    for (int i = 0; i < nest->accesses.count; i++) {
        if (nest->accesses.items[i].buffer != buffer)
            continue;
        if (found >= 0)
            return -1;
        found = i;
    }
    return found;
}
