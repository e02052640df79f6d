/* What pack_operand.c and repack_weights.c share to build their helper steps. */
#pragma once

#include "thunks/pack_operand.h"
#include "thunks/product.h"

/* A helper step that is being built. Its nest is the product's until copy_end. */
struct operand_copy {
    struct offer *offer;
    const struct thunk *product;
    int side;
    struct thunk *step;
    struct access layout; /* of each new buffer */
    symint elements;
    bool is_constant;
};

/* True if a node of the operand comes from constant parameters, with nothing else but literals and
 * iotas. */
bool node_is_constant(const dotrt_plan *plan, const struct thunk *product, int side, int value);

void copy_lay_out(struct operand_copy *copy, enum role minor);

/* The step and the product will have at most so many more nodes and accesses. */
bool copy_has_room(const struct operand_copy *copy, int nodes, int accesses);

int copy_convert(struct operand_copy *copy, int value, dotrt_type type);

/* Stores a value in a new buffer, and returns the product's access to that buffer. */
struct access copy_store(struct operand_copy *copy, int value, const char *suffix);

void copy_end(struct operand_copy *copy, const char *reason);
