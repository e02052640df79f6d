/* The files of a checkpoint, as Hugging Face lays them out. */
#pragma once

#include "base/arena.h"

struct shards {
    LIST(const char *) paths;
};

/* Adds the files that hold the tensors, if the path is a folder, an index or a .safetensors file by
 * its name. Any other path adds nothing, and is not opened. */
dotrt_error *shards_find(struct arena *scratch, const char *path, struct shards *shards);
