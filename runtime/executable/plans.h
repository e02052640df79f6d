/* What the tuner reads from a saved plan. */
#pragma once

#include "thunks/plan.h"

/* Adds the tuning results that were saved with the program. */
dotrt_error *import_saved_tuning(struct tuning *tuning, const dotrt_program *program);
