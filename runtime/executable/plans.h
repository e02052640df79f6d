/* Saved plans, for the parts of the runtime that read one. */
#pragma once

#include "thunks/plan.h"

/* Adds the tuning results that were saved with the program. */
dotrt_error *import_saved_tuning(struct tuning *tuning, const dotrt_program *program);
