/* What the parts of libdotrt_blas.so share. */
#pragma once

#include <stdbool.h>

#include "dotrt.h"

/* A real gemm or gemv, with its scalars. `call` does not point at those. */
struct product {
    dotrt_call call;
    double alpha, beta;
};

/* ---- engine.c ---- */

/* False if dotrt did not run it. */
bool run_product(const struct product *product);

/* True while this thread is in dotrt, whose own calls of BLAS must pass. */
bool is_in_engine(void);

/* ---- collect.c ---- */

/* Runs or collects a product that is small and valid. If it returns false, all earlier products
 * have run, and the caller passes the call on. */
bool take_product(const struct product *product);

/* ---- familiar.c ---- */

/* Counts the product. True if its like has come often enough to be worth a plan. */
bool is_familiar(const struct product *product);

/* ---- next.c ---- */

typedef void any_function(void);

/* The function of this name in the program's own BLAS. `slot` remembers it. */
any_function *next_function(any_function *_Atomic *slot, const char *name);

/* ---- routines.c ---- */

/* Runs it in the program's own BLAS. */
void pass_on(const struct product *product);
