/* Decides which array a checkpoint's key, or the name of a .npy file, stands for. */
#pragma once

#include "ir/data/arrays.h"

struct claim {
    const char *key; /* a NULL key matches nothing */
    int array;       /* the matching array, or -1 */
    int rival;       /* another array that the key matches equally well, or -1 */
};

/* Fills in `array` and `rival`. An array is given to the keys that match it best, and there may be
 * several such keys. */
void names_match(struct arena *scratch, const dotrt_arrays *arrays, struct claim *claims,
                 int count);

/* Follows names_match. A wrapper such as DataParallel puts one more part before every key of a
 * checkpoint. If all keys begin alike and none has matched, they are matched without that part. */
void names_match_wrapped(struct arena *scratch, const dotrt_arrays *arrays, struct claim *claims,
                         int count);

/* Returns the key that a checkpoint most likely has for an array: "layers.0.w" for
 * "p['layers'][0]['w']". */
const char *names_usual_key(struct arena *scratch, const char *name);

/* Returns the key as a number, or -1 unless the key is a plain decimal number. */
int names_position(const char *key);

/* Returns, for each path, the array after which the .npy file is named, or -1. No array appears
 * twice. */
int *names_of_files(struct arena *scratch, const dotrt_arrays *arrays, const char *const *paths,
                    int count);
