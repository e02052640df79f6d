/* A family of kernels runs a product, or a group of them, in one of several shapes. */
#pragma once

#include "runtime/cuda/codegen/members.h"
#include "runtime/cuda/codegen/product_source.h"
#include "runtime/cuda/solvers/solver.h"

struct family {
    const char *header;
    bool splits_k; /* its kernels sum only the span of k that they are given */
    bool takes_ragged;

    /* Optional: rearranges a copy of a product to suit it. False to decline. */
    bool (*adapt)(struct arena *arena, struct thunk *product);

    /* These two may change their outline. Shapes count from 1. False if one does not suit. */
    bool (*measure)(struct outline *outline, int shape, struct effort *effort);
    void (*print)(struct kernel *member, struct outline *outline, int shape);
};

struct family_solver {
    struct cuda_solver cuda;
    const struct family *family;
};

extern const struct family_solver skinny_solver, small_solver, strided_solver, hopper_solver;

/* Offers the shape with the lowest estimate. A product with too few blocks may be cut along k. */
bool offer_family(const struct solver *solver, const struct thunk *thunk, struct offer *offer);

kernel_writer write_family;

/* For a solver that takes the thunk as it is. INFINITY for a shape that does not suit. */
typedef double shape_estimate(const void *context, int shape);

bool offer_best_shape(shape_estimate *estimate, const void *context, const struct solver *solver,
                      const struct thunk *thunk, struct offer *offer);
