/* Names end up in messages, in explanations and in JSON, so names must be printable UTF-8. The
 * grammars of HLO and StableHLO already restrict their names to ASCII. */
#pragma once

#include "base/error.h"

dotrt_error *name_verify(const char *name);

/* Returns how many bytes of a name to copy into a longer name with "%.*s": whole characters, and at
 * most 100 bytes. */
int name_cut(const char *name);

/* Returns the number of bytes before the first byte that name_verify refuses. */
size_t name_valid_length(const char *name);
