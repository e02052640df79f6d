/* Names end up in messages, in explanations and in JSON, so they are printable UTF-8. Those of HLO
 * and StableHLO are ASCII by their grammar. */
#pragma once

#include "base/error.h"

dotrt_error *name_verify(const char *name);

/* How many bytes of a name go into a longer one, with "%.*s": whole characters, 100 bytes at most.
 */
int name_cut(const char *name);

/* The bytes before the first one that name_verify refuses. */
size_t name_valid_length(const char *name);
