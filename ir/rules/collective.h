/* The operations between the ranks of a partitioned program, and who takes part in each. */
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

/* Sets one of its two counts, which `name` names in the error. */
dotrt_error *grid_set(struct grid *grid, int *count, const char *name, int64_t value);

/* The rest are for instructions that have been verified. */

/* The ranks in its largest group. */
int collective_group_size(struct grid grid, enum op op, const struct attributes *attributes);

/* Its groups, or its pairs of a source and a target, as ranks. Each ends with GROUP_END. */
struct int_list collective_groups(struct arena *arena, struct grid grid, enum op op,
                                  const struct attributes *attributes);

/* The group that starts at `*at`, which moves on to the next one. */
struct int_list next_group(struct int_list groups, int *at);

/* Writes groups as lists in a list, between these two brackets. */
void write_groups(struct text *text, struct int_list groups, const char *open, const char *close);

struct membership {
    struct int_list group;
    int number; /* of the group */
    int place;  /* of the rank in it */
};

/* Every rank is in one group. */
struct membership find_membership(struct int_list groups, int rank);

/* The ranks that one rank receives from and sends to; -1 for none. */
struct partners {
    int source, target;
};

struct partners find_partners(struct int_list pairs, int rank);

/* The dimension that it joins or splits; 0 if it does neither. */
static inline int collective_dimension(const struct attributes *attributes) {
    return attributes->dimensions.count > 0 ? (int)attributes->dimensions.items[0] : 0;
}
