/* A strided loop nest: axes with extents and roles, and accesses that each have a stride along
 * every axis. Every leaf thunk is a nest, so splitting, folding and matching axes are written once
 * for all kinds of thunk.
 *
 * Extents, strides and offsets are symbolic (base/symint.h). Every predicate here holds at all the
 * sizes of the bucket, and every int64_t is taken at the bucket's top. A stride that is 0 or 1 at
 * the top is fixed. */
#pragma once

#include "layout/view.h"

/* This many axes are enough for any dot whose operands have one axis for each dimension. */
enum {
    MAX_AXES = 3 * MAX_RANK / 2 + 1
};

enum role {
    ROLE_OUTER, /* a parallel axis of an expression */
    ROLE_ROW,   /* an axis along which an expression reduces */
    ROLE_LOOP,  /* a GEMM makes one library call for each index */
    ROLE_GROUP, /* the position is read from memory: a ragged dot's groups, a gather */
    ROLE_BATCH,
    ROLE_M,
    ROLE_N,
    ROLE_K,

    /* No kernel iterates over this axis. The position at each point is read through an index
     * access, which makes every other access with a stride along the axis a gather or a scatter. */
    ROLE_LOOKUP,
};

/* An index access marks its lookup axis by a stride of 1, which is no part of its offsets. */
enum index_use {
    NOT_AN_INDEX,
    INDEX_CLAMPS, /* a position out of range is clamped */
    INDEX_DROPS,  /* a store at a position out of range is dropped */
};

/* One read or write of a buffer. At each point of the nest, the element is at `offset` plus the sum
 * of each axis's index times its stride. */
struct access {
    int buffer;
    dotrt_type type;
    bool writes;
    unsigned char index_use; /* enum index_use */
    symint offset;           /* in elements, as the strides are */
    symint strides[MAX_AXES];
};

/* The axes are in order from outer to inner, and none has an extent below 2. */
struct nest {
    int rank;
    symint extents[MAX_AXES];
    enum role roles[MAX_AXES];
    LIST(struct access) accesses;
};

/* ---- Building ---- */

/* Appends an access that starts at the view's offset and has no strides yet. Returns the access's
 * index. */
int nest_add_access(struct arena *arena, struct nest *nest, const struct view *view, bool writes);

/* Appends the axes of one logical dimension. For access i, that dimension is dimensions[i] of
 * views[i], and -1 means that the access lacks the dimension. Returns false if the views factor the
 * dimension in incompatible ways. */
bool nest_add_dimension(struct nest *nest, enum role role, const struct view *const *views,
                        const int *dimensions);

/* Inserts an axis along which every access has stride 0. Returns false if the nest is full. */
bool nest_insert_axis(struct nest *nest, int axis, enum role role, symint extent);

void nest_remove_axis(struct nest *nest, int axis);

struct nest nest_copy(struct arena *arena, const struct nest *nest);

/* Gives the access row-major strides along the axes whose role has its bit in `roles`. Returns the
 * number of elements that it then covers. */
symint access_make_dense(const struct nest *nest, unsigned roles, struct access *access);

/* How access_lay_out orders a new buffer. The axes of one role keep the order of the nest. */
struct axis_order {
    enum role roles[4]; /* the innermost first */
    int role_count;
    int64_t line_multiple; /* optional: the first role's elements are padded to a multiple */
    bool skips[MAX_AXES];  /* the axes that the buffer lacks */
};

/* Gives the access strides along the axes of the order's roles, and returns the buffer's length. */
symint access_lay_out(const struct nest *nest, const struct axis_order *order,
                      struct access *access);

/* Restricts an axis to a range. An axis that is left with one index is removed. */
void nest_cut(struct nest *nest, int axis, symint start, symint extent);

/* ---- Rearranging; these functions preserve what the nest computes ---- */

/* Splits an axis in two. The inner part, at axis + 1, has `inner_extent`. Returns false if that
 * does not divide the axis, or if the nest is full. */
bool nest_split(struct nest *nest, int axis, symint inner_extent);

/* Moves an axis to the position `place`. */
void nest_move_axis(struct nest *nest, int axis, int place);

/* Exchanges two roles, and groups the axes by role again. */
void nest_swap_roles(struct nest *nest, enum role a, enum role b);

/* Groups the axes by role, and orders the axes of `role` by falling stride in one access. */
void nest_sort(struct nest *nest, enum role role, int access);

/* Returns true if the two axes can be merged for this access: the outer stride spans exactly the
 * inner axis. */
bool access_folds(const struct nest *nest, const struct access *access, int outer, int inner);

/* Merges neighbouring axes of the same role wherever every access allows the merge. */
void nest_fold(struct nest *nest);

/* ---- Measuring ---- */

static inline struct axis access_axis(const struct nest *nest, const struct access *access,
                                      int axis) {
    return (struct axis){nest->extents[axis], access->strides[axis]};
}

/* Returns the product of the extents that have this role. */
symint nest_extent(const struct nest *nest, enum role role);

/* Returns the largest value of nest_extent, for estimates and limits. */
int64_t nest_size(const struct nest *nest, enum role role);

/* True if no extent, stride or offset depends on a size. */
bool nest_is_fixed(const struct nest *nest);

/* True if the nests have the same extents and roles. */
bool nest_same_axes(const struct nest *a, const struct nest *b);

/* Returns the nest at these sizes, with its accesses in the given storage. Allocates nothing. */
struct nest nest_at(const struct nest *nest, const int64_t *sizes, struct access *accesses);

/* Returns the innermost axis with this role, or -1. */
int nest_find(const struct nest *nest, enum role role);

static inline bool nest_has_row(const struct nest *nest) {
    return nest_find(nest, ROLE_ROW) >= 0;
}

/* Returns the index access of a lookup axis. */
int nest_lookup_index(const struct nest *nest, int axis);

/* True if the axis is a lookup that moves the access. */
static inline bool access_looks_up(const struct nest *nest, const struct access *access, int axis) {
    return nest->roles[axis] == ROLE_LOOKUP && !access->index_use &&
           access->strides[axis].value != 0;
}

bool access_has_lookup(const struct nest *nest, const struct access *access);

/* True if the index of one of the access's lookups changes along the axis. */
bool access_jumps_along(const struct nest *nest, const struct access *access, int axis);

/* These two count a move by a stride, and a move through a lookup. */
bool access_moves_along_axis(const struct nest *nest, const struct access *access, int axis);
bool access_moves_along(const struct nest *nest, const struct access *access, enum role role);

/* Returns the divisions that turn a position among the axes of one role into the access's offset.
 */
int access_divisions(const struct nest *nest, const struct access *access, enum role role);

/* Returns the number of elements that the access touches, not counting broadcasts. */
symint access_extent(const struct nest *nest, const struct access *access);

/* Returns the largest value of access_extent. */
int64_t access_elements(const struct nest *nest, const struct access *access);

/* Returns true if the access broadcasts along no axis. */
bool access_is_complete(const struct nest *nest, const struct access *access);

/* Returns the axis with the smallest stride other than 0, or -1. */
int access_minor_axis(const struct nest *nest, const struct access *access);

/* Returns the access's vector width along a role's innermost axis: the most elements that always
 * form one aligned vector, in a buffer of this alignment. The limit and the result are powers of
 * two. A vector of more than 16 bytes needs only an alignment of 16 bytes. */
int access_vector(const struct nest *nest, const struct access *access, enum role along,
                  int64_t alignment, int limit);

/* Returns the offset of the point at this row-major position among the axes of one role, in a nest
 * that is fixed. */
int64_t access_offset(const struct nest *nest, const struct access *access, enum role role,
                      int64_t position);

/* Finds the lowest and highest offsets that the access reaches. */
void access_range(const struct nest *nest, const struct access *access, symint *lowest,
                  symint *highest);

/* The same at the top of the bucket, for callers that have no allocation guard. */
void access_range_at_top(const struct nest *nest, const struct access *access, int64_t *lowest,
                         int64_t *highest);

/* Returns true if both accesses have the same type, and the same offset at every point, whatever
 * their buffers. */
bool access_same_walk(const struct nest *nest, const struct access *a, const struct access *b);

/* Returns true if two accesses, each along one role of its own nest, have the same strides and
 * extents after folding, and so visit elements in the same order. */
bool access_same_order(const struct nest *nest, int access, enum role role,
                       const struct nest *other, int other_access, enum role other_role);

/* Returns the only access to a buffer, or -1 if there are none or several. */
int nest_sole_access(const struct nest *nest, int buffer);
