/* The shards of a checkpoint, as Hugging Face lays them out. */
#pragma once

#include "base/arena.h"

struct shards {
    LIST(const char *) paths;
};

/* Adds the files that hold the tensors, if the path is a folder, or is named as an index or a
 * .safetensors file. Any other path adds nothing, and is not opened. */
dotrt_error *shards_find(struct arena *scratch, const char *path, struct shards *shards);
