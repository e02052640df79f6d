/* Control flow in a flat program, and the analysis that finds where each instruction runs.
 *
 *     c = loop-carry(initial)                      an SSA phi: `initial`, and then `next`
 *     l = loop(condition, c, ..., next, ...)       ends the loop that its carries began
 *     r = loop-result(l, c)                        c, once the condition is false
 *     y = case(index, first, second, ...)          an index out of range picks the last
 *
 * No instruction lists a body. As in a sea of nodes, an instruction is in a loop if it depends on
 * the loop's carries, and in a branch if only that branch uses it. Loop-invariant code is thus
 * outside the loop from the start, and named dimensions need nothing of their own. Adjacent cases
 * on one index are one conditional with several results. */
#pragma once

#include "ir/program.h"

enum {
    DEAD_REGION = -1,
    TOP_REGION = 0,
    EMPTY_REGION, /* holds no instruction, and stands for a branch that has no region */
};

/* A loop, a branch, or the whole program. Regions form a tree. */
struct region_node {
    int parent, depth;
    int loop; /* the innermost loop that is or holds this region, or TOP_REGION */

    /* These cover the nested regions too. */
    int64_t size; /* the instructions that compute */
    double bytes; /* that those instructions write, and that dots read */
    bool has_loop, has_custom_call, communicates;
    bool is_elementwise;
};

/* What the analysis knows of one instruction. */
struct placed_value {
    int region;
    int opened; /* a loop's region, or that of a case's first branch; TOP_REGION if there is none */
    int uses;   /* apart from a carry's place among the operands of its loop and its result */

    /* The first of the instructions that run as one: a loop and its results, a custom call and its
     * results, or the cases of one conditional. */
    int leader;

    /* Of a carry. */
    int loop, next;
    bool has_result; /* something uses the value after the loop */

    int stamp; /* the latest walk that visited the instruction */
};

struct regions {
    struct arena *arena;
    const dotrt_program *program;
    LIST(struct region_node) nodes;
    struct placed_value *values;
    int stamp;
};

/* Fails if the program's loops do not nest, or if a value leaves its loop by any other way than a
 * loop-result. */
dotrt_error *verify_regions(const dotrt_program *program);

dotrt_error *find_regions(struct arena *arena, const dotrt_program *program,
                          struct regions *regions);

struct values {
    LIST(int) list;
};

struct needs {
    struct values members;  /* of the region itself, in the program's order */
    struct values captured; /* from outside the region */
};

struct need_options {
    bool spans_iterations; /* a carry of the region needs its next value */
    const bool *is_given;  /* by instruction: a member needs no operand; optional */
};

/* Finds what the region must compute, and what it must be given, to have the roots. */
struct needs region_needs(struct regions *regions, int region, struct values roots,
                          struct need_options options);

/* Lists the cases that are used, of the conditional that `first` leads. */
struct values conditional_results(const struct regions *regions, int first);

static inline int loop_carry_count(const struct instruction *loop) {
    return loop->operand_count / 2;
}

static inline int loop_carry(const struct instruction *loop, int number) {
    return loop->operands[1 + number];
}

static inline const struct region_node *region_at(const struct regions *regions, int region) {
    return &regions->nodes.items[region];
}
