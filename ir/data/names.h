/* Which array a checkpoint's key, or the name of a .npy file, stands for. */
#pragma once

#include "ir/data/arrays.h"

struct claim {
    const char *key; /* NULL claims nothing */
    int array;       /* -1 if the key fits none */
    int rival;       /* another array that the key fits as well, or -1 */
};

/* Fills in `array` and `rival`. An array goes to the keys that fit it best, which may be several.
 */
void names_match(struct arena *scratch, const dotrt_arrays *arrays, struct claim *claims,
                 int count);

/* The key that a checkpoint most likely has for an array: "layers.0.w" for "p['layers'][0]['w']".
 */
const char *names_usual_key(struct arena *scratch, const char *name);

/* -1 unless the key is a number in its usual spelling. */
int names_position(const char *key);

/* For each path, the array that the .npy file is named after, or -1. No array comes twice. */
int *names_of_files(struct arena *scratch, const dotrt_arrays *arrays, const char *const *paths,
                    int count);
