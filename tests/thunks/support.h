/* Programs that the optimiser's tests share, and a look at what the passes did to them. */
#pragma once

#include <stdio.h>

#include "tests/support/harness.h"

/* POSIX lets a format number its arguments, as in %1$s, though ISO C does not. */
#define parse(...) (__extension__ parse(__VA_ARGS__))
#define snprintf(...) (__extension__ snprintf(__VA_ARGS__))

/* Defines `out`, as JAX writes the GELU of `in`. */
const char *gelu_text(const char *type, const char *dims, const char *bend);

/* What the passes did, as "effect=count" with spaces between. Only the passes that begin with
 * `prefix` are listed. It lives until the next call. */
const char *statistics_of(const dotrt_plan *plan, const char *prefix);

/* The plan for the assumed H100. Takes the program. */
dotrt_plan *plan_for_h100(dotrt_program *program, dotrt_plan_options options);

/* Checks the program's values on the device, and expects no step to fall back to a slower kernel.
 * If the device plans as a GPU does, it expects these effects and this many launches too. */
void expect_optimised(dotrt_device *device, dotrt_program *program, dotrt_plan_options options,
                      const char *prefix, const char *statistics, int launches);
