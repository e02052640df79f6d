/* Kernels that take a table of members. Each member is a struct of its pointers and of the numbers
 * in which it differs from others of its form, so members that differ only in those share code. */
#pragma once

#include "runtime/cuda/codegen/kernel.h"

/* Prints the types and functions of a member's struct into its body, and sets its launch. */
typedef void member_writer(struct kernel *member, const void *context);

/* Part i of the step is `members.of_C[P]` in the kernel, with C its class and P its place. The
 * members of a class are in their order. */
struct member {
    int class, place;
    struct kernel_launch launch;
};

struct members {
    struct member *items;
    int count, class_count;
    LIST(struct word) words;
};

/* With `any_sizes`, members of one class may have different extents and strides. */
struct members write_members(struct kernel *kernel, member_writer *write, const void *context,
                             bool any_sizes);

/* Declares the table, with `more` as the fields for any words that have been added, and gives the
 * kernel the threads and the shared memory that its members need. */
void finish_members(struct kernel *kernel, const struct members *members, const char *more);

/* A kernel in which each member has blocks of its own, and a function `run(block)`, or
 * `run(block, maps)` if it has tensor maps. */
void write_horizontal_fusion(struct kernel *kernel, member_writer *write);
