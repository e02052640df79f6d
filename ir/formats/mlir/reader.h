/* The reader of StableHLO text, in MLIR's pretty and generic forms. */
#pragma once

#include "ir/formats/import/syntax.h"

/* Reads the whole text as one module, with or without a `module` around its functions. */
dotrt_error *mlir_read(struct scanner *scanner, struct module *module);
