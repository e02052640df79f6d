/* The replica groups of collectives: which ranks of an SPMD program take part in each
 * collective. */
#pragma once

#include "base/text.h"
#include "ir/ops.h"

static inline int grid_replicas(struct grid grid) {
    return grid.replicas > 0 ? grid.replicas : 1;
}

static inline int grid_partitions(struct grid grid) {
    return grid.partitions > 0 ? grid.partitions : 1;
}

static inline int grid_ranks(struct grid grid) {
    return grid_replicas(grid) * grid_partitions(grid);
}

/* Sets `count`, which points to one of the grid's two fields. `name` is for the error message. */
dotrt_error *grid_set(struct grid *grid, int *count, const char *name, int64_t value);

/* The remaining functions need verified instructions. */

/* Returns the number of ranks in the collective's largest group. */
int collective_group_size(struct grid grid, enum op op, const struct attributes *attributes);

/* Returns the collective's replica groups, or its source-target pairs, as global ranks. Each group
 * ends with GROUP_END. */
struct int_list collective_groups(struct arena *arena, struct grid grid, enum op op,
                                  const struct attributes *attributes);

/* Returns the group that starts at `*at`, and advances `*at` to the next group. */
struct int_list next_group(struct int_list groups, int *at);

/* Prints groups as a list of lists, with the given brackets. */
void write_groups(struct text *text, struct int_list groups, const char *open, const char *close);

struct membership {
    struct int_list group;
    int number; /* the group's index */
    int place;  /* the rank's position in the group */
};

/* The rank must be in some group, as every rank of a verified collective is. */
struct membership find_membership(struct int_list groups, int rank);

/* The ranks that one rank receives from and sends to in a collective-permute, or -1. */
struct partners {
    int source, target;
};

struct partners find_partners(struct int_list pairs, int rank);

/* Returns the dimension that the collective concatenates or splits, or 0 if there is none. */
static inline int collective_dimension(const struct attributes *attributes) {
    return attributes->dimensions.count > 0 ? (int)attributes->dimensions.items[0] : 0;
}
