/* Programs that the optimiser's tests share, and a look at what the passes did to them. */
#pragma once

#include <stdio.h>

#include "tests/support/harness.h"

/* POSIX lets a format number its arguments, as in %1$s, though ISO C does not. */
#define parse(...) (__extension__ parse(__VA_ARGS__))
#define snprintf(...) (__extension__ snprintf(__VA_ARGS__))

/* Defines `out`, as JAX writes the GELU of `in`. */
const char *gelu_text(const char *type, const char *dims, const char *bend);

/* Returns the pass statistics as "name=count", separated by spaces, for the passes whose names
 * begin with `prefix`. The text is valid until the next call. */
const char *statistics_of(const dotrt_plan *plan, const char *prefix);

/* Plans for the assumed H100. Takes ownership of the program. */
dotrt_plan *plan_for_h100(dotrt_program *program, dotrt_plan_options options);

/* Checks the program's values on the device, and expects no step to fall back to a slower kernel.
 * On a GPU target, real or fake, the plan must also have these pass statistics and this many
 * launches. */
void expect_optimised(dotrt_device *device, dotrt_program *program, dotrt_plan_options options,
                      const char *prefix, const char *statistics, int launches);
