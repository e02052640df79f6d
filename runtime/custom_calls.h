/* The caller's functions for custom calls, as an executable keeps them. */
#pragma once

#include "runtime/backend.h"

/* Copies the caller's targets, and refuses a plan that calls a target which is not among them. */
dotrt_error *custom_targets_read(const dotrt_plan *plan, const dotrt_executable_options *options,
                                 struct custom_targets *targets);
void custom_targets_release(struct custom_targets *targets);
