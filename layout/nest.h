/* A loop nest: axes with extents, and accesses that each have a stride along every axis. Every leaf
 * thunk is one, so splitting, folding and matching axes are written once for all of them. */
#pragma once

#include "layout/view.h"

/* Enough for any dot of simple views. */
enum {
    MAX_AXES = 3 * MAX_RANK / 2 + 1
};

enum role {
    ROLE_OUTER, /* of an expression: its points are independent */
    ROLE_ROW,   /* of an expression: reductions run along it */
    ROLE_LOOP,  /* of a GEMM: one library call for each index */
    ROLE_GROUP, /* of a ragged dot or an indexed copy: values in memory say where on it to go */
    ROLE_BATCH,
    ROLE_M,
    ROLE_N,
    ROLE_K,
};

struct access {
    int buffer;
    dotrt_type type;
    bool writes;
    int64_t offset; /* in elements, as the strides are */
    int64_t strides[MAX_AXES];
};

/* The axes are in order from outer to inner, and none has an extent below 2. */
struct nest {
    int rank;
    int64_t extents[MAX_AXES];
    enum role roles[MAX_AXES];
    LIST(struct access) accesses;
};

/* ---- Building ---- */

/* Appends an access that starts where the view does, with no strides yet; returns its index. */
int nest_add_access(struct arena *arena, struct nest *nest, const struct view *view, bool writes);

/* Appends the axes of one logical dimension, which is dimensions[i] of views[i] for access i, or -1
 * where that access lacks it. False if the views divide it in ways that do not nest. */
bool nest_add_dimension(struct nest *nest, enum role role, const struct view *const *views,
                        const int *dimensions);

/* Inserts an axis along which no access moves. False if the nest is full. */
bool nest_insert_axis(struct nest *nest, int axis, enum role role, int64_t extent);

void nest_remove_axis(struct nest *nest, int axis);

struct nest nest_copy(struct arena *arena, const struct nest *nest);

/* ---- Rearranging; none of these changes which elements meet ---- */

/* Makes two axes of one: the new inner one, at axis + 1, has `inner_extent`. False if full. */
bool nest_split(struct nest *nest, int axis, int64_t inner_extent);

/* Moves an axis inward, to this place. */
void nest_move_axis(struct nest *nest, int axis, int place);

/* Exchanges two roles, and groups the axes by role again. */
void nest_swap_roles(struct nest *nest, enum role a, enum role b);

/* Groups the axes by role, and orders those of `role` by falling stride in one access. */
void nest_sort(struct nest *nest, enum role role, int access);

/* True if one stride walks axis `inner` and then axis `outer`. */
bool access_folds(const struct nest *nest, const struct access *access, int outer, int inner);

/* Merges neighbouring axes of one role wherever every access allows it. */
void nest_fold(struct nest *nest);

/* ---- Measuring ---- */

/* The product of the extents that have this role. */
int64_t nest_size(const struct nest *nest, enum role role);

/* The innermost axis with this role, or -1. */
int nest_find(const struct nest *nest, enum role role);

static inline bool nest_has_row(const struct nest *nest) {
    return nest_find(nest, ROLE_ROW) >= 0;
}

bool access_moves_along(const struct nest *nest, const struct access *access, enum role role);

/* The points of the nest that the access tells apart. */
int64_t access_elements(const struct nest *nest, const struct access *access);

/* True if it moves along every axis. */
bool access_is_complete(const struct nest *nest, const struct access *access);

/* The axis with the smallest stride other than 0, or -1. */
int access_minor_axis(const struct nest *nest, const struct access *access);

/* The most points along a role's innermost axis that are always one aligned vector, in a buffer of
 * this alignment. The limit and the answer are powers of two, and a vector of more than 16 bytes
 * needs only their alignment. */
int access_vector(const struct nest *nest, const struct access *access, enum role along,
                  int64_t alignment, int limit);

/* The offset of the point at this row-major position among the axes of one role. */
int64_t access_offset(const struct nest *nest, const struct access *access, enum role role,
                      int64_t position);

/* The lowest and highest offsets that it reaches. */
void access_range(const struct nest *nest, const struct access *access, int64_t *lowest,
                  int64_t *highest);

/* True if both reach the same offset at every point, whatever their buffers. */
bool access_same_walk(const struct nest *nest, const struct access *a, const struct access *b);

/* True if two accesses, each along one role of its own nest, pass the same offsets in the same
 * order. */
bool access_same_order(const struct nest *nest, int access, enum role role,
                       const struct nest *other, int other_access, enum role other_role);

/* The one access to a buffer; -1 if there are none or several. */
int nest_sole_access(const struct nest *nest, int buffer);
