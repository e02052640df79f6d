/* A family is a solver whose kernel is a template with several tile configs. It runs a product, or
 * a grouped GEMM of several. This file has what the families share: choosing the config, split-K,
 * and writing the kernel. */
#pragma once

#include "runtime/cuda/codegen/members.h"
#include "runtime/cuda/codegen/product_source.h"
#include "runtime/cuda/cost/cost_model.h"
#include "runtime/cuda/solvers/solver.h"

struct family {
    const char *header; /* in kernels/ */
    bool splits_k;      /* its kernels sum only the span of k that they are given */
    bool takes_ragged;
    bool is_real; /* it takes a complex product as a real one of twice the n and k */

    /* Optional: rearranges a copy of a product to suit the kernel. Unless the product is a member
     * of a group, helper steps may go before it. Returns false to decline. */
    bool (*adapt)(struct offer *offer, struct thunk *product, bool is_member);

    /* Fills in a zeroed geometry, and shortens the problem's vectors to suit it. Returns false if
     * the config cannot run the problem. */
    bool (*lay_out)(struct gemm_problem *problem, const struct tile_config *config,
                    struct geometry *geometry);

    struct counters (*count)(const struct gemm_problem *problem, const struct geometry *geometry);

    /* Prints the product, and a function `run` that calls the kernel's template. */
    void (*print)(struct kernel *member, const struct gemm_problem *problem,
                  const struct geometry *geometry);

    /* Optional: the last change to a single product's step, after split-K. Returns false to
     * decline. */
    bool (*finish)(struct offer *offer, struct thunk *step);
};

struct family_solver {
    struct cuda_solver cuda;
    const struct family *family;
};

extern const struct family_solver skinny_solver, small_solver, strided_solver;
extern const struct family_solver hopper_solver, fp8_solver, dequant_solver;

/* Offers the config with the lowest estimate, with split-K if the product has too few tiles. */
bool offer_family(const struct solver *solver, const struct thunk *thunk, struct offer *offer);

kernel_writer write_family;
