/* A tape is an expression compiled for the interpreter in blocks.c: a list of operations on blocks,
 * which computes one batch of rows. Blocks are reused like registers, so few are in the cache. */
#pragma once

#include "runtime/cpu/pointwise/block.h"

/* How the points of a batch of rows are laid out in blocks. */
enum tape_layout {
    LAYOUT_WHOLE_ROWS, /* a block holds whole rows, so a later pass reuses an earlier one's values
                        */
    LAYOUT_LONG_ROW,   /* each pass loops over the parts of one row */
    LAYOUT_ACROSS, /* each pass loops over the columns, and a block holds one point of each row */
};

enum tape_action {
    TAPE_LOAD,
    TAPE_STORE,
    TAPE_APPLY,
    TAPE_FILL,   /* with a constant, or with a reduction's identity */
    TAPE_SPREAD, /* repeats each row's value along the row */
    TAPE_REDUCE, /* combines the first operand into the second, which has a value for each row */

    /* A reduction without a vectorised loop keeps a partial result in each lane of a block, so that
     * a long row needs only one tree. */
    TAPE_FILL_LANES,
    TAPE_REDUCE_LANES,
    TAPE_JOIN_LANES,
};

struct tape_entry {
    enum tape_action action;
    struct node node;        /* its operands are blocks */
    dotrt_type operand_type; /* as in `struct block_operands` */
    int result;              /* a block */
    union held constant;     /* of a fill */
};

enum section_kind {
    SECTION_PER_ROW, /* has one value for each row */
    SECTION_PASS,    /* runs over the points of the rows */

    /* Runs over the points too, but computes what neighbouring rows share, such as a mask. Its
     * values last until a batch has other positions on any but the innermost outer axis. */
    SECTION_SHARED,
};

struct tape_section {
    enum section_kind kind;
    int first, end; /* entries */
};

struct tape {
    enum tape_layout layout;
    int width;          /* the most points in a block */
    int constant_count; /* the first entries fill blocks that nothing overwrites */
    LIST(struct tape_entry) entries;
    LIST(struct tape_section) sections;
};

/* Returns a tape that has only its layout and its width. */
struct tape tape_begin(const struct thunk *step);

const struct tape *tape_compile(struct arena *arena, const struct thunk *step);

/* An upper bound on the blocks that the step's tape uses. */
int tape_most_blocks(const struct thunk *step);
