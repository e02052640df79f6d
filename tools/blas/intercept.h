/* What the parts of libdotrt_blas.so share. */
#pragma once

#include <stdbool.h>

#include "dotrt.h"

/* A real gemm or gemv. The scalars are kept here by value, and `call` does not point to them. */
struct product {
    dotrt_call call;
    double alpha, beta;
};

/* ---- engine.c ---- */

/* Returns false if dotrt did not run the product. */
bool run_product(const struct product *product);

/* ---- collect.c ---- */

/* Runs or defers a product that is small, valid and frequent. If this returns false, all earlier
 * products have run, and the caller must forward the call to the program's BLAS. */
bool take_product(const struct product *product);

/* ---- repeat_counter.c ---- */

/* Counts the product. True if the same shape and scalars have occurred often enough to be worth a
 * plan. */
bool is_hot(const struct product *product);

/* ---- next.c ---- */

typedef void any_function(void);

/* Returns the function of this name in the program's own BLAS, and caches it in `slot`. */
any_function *next_function(any_function *_Atomic *slot, const char *name);

/* ---- routines.c ---- */

/* Runs the product in the program's own BLAS. */
void pass_on(const struct product *product);
