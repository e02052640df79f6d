/* Chooses the format of a set of output files, and writes them. */
#include "base/output.h"
#include "base/text.h"
#include "ir/data/names.h"
#include "ir/data/npy.h"
#include "ir/data/safetensors.h"

struct writing {
    const dotrt_arrays *arrays;
    struct arena scratch;
    int count;
    bool safetensors;
    int *array_of_file; /* for .npy files */
};

/* A pipe or a device needs no suffix: it gets .npy, unless it alone must take several arrays. */
static dotrt_error *choose_format(struct writing *writing, const char *path) {
    struct destination destination;
    if (has_suffix(path, ".npy"))
        return NULL;

    TRY(output_locate(&writing->scratch, path, &destination));
    if (has_suffix(path, ".safetensors"))
        writing->safetensors = true;
    else if (destination.is_stream)
        writing->safetensors = writing->count == 1 && writing->arrays->count != 1;
    else
        return INVALID("the name must end in .npy or .safetensors");

    if (writing->safetensors && writing->count > 1)
        return INVALID("a .safetensors file takes every %s, but it is one of %d files",
                       arrays_noun(writing->arrays), writing->count);
    return writing->safetensors ? safetensors_verify_types(writing->arrays) : NULL;
}

/* As in reading, so that the same list of files reads back. */
static void assign_arrays(struct writing *writing, const char *const *paths) {
    int *chosen = names_of_files(&writing->scratch, writing->arrays, paths, writing->count);
    bool *taken = NEW_ARRAY(&writing->scratch, bool, writing->count);

    for (int i = 0; i < writing->count; i++) {
        if (chosen[i] >= 0)
            taken[chosen[i]] = true;
    }
    for (int i = 0, next = 0; i < writing->count; i++) {
        for (; chosen[i] < 0; next++)
            chosen[i] = taken[next] ? -1 : next;
    }
    writing->array_of_file = chosen;
}

static dotrt_error *plan_outputs(struct writing *writing, const char *const *paths,
                                 size_t path_count) {
    GUARD_ALLOCATIONS();
    const dotrt_arrays *arrays = writing->arrays;
    TRY(dotrt_files_verify(paths, path_count, NULL, 0));

    int count = writing->count = (int)path_count;
    for (int i = 0; i < count; i++)
        TRY_IN(choose_format(writing, paths[i]), "%s", paths[i]);
    if (writing->safetensors)
        return NULL;

    if (count != arrays->count)
        return INVALID("the program has %d %s%s, but there %s %d .npy file%s: give one for each, "
                       "or one .safetensors file for all",
                       arrays->count, arrays_noun(arrays), arrays->count == 1 ? "" : "s",
                       count == 1 ? "is" : "are", count, count == 1 ? "" : "s");
    assign_arrays(writing, paths);
    return NULL;
}

static dotrt_error *print_file(struct arena *scratch, FILE *file, const void *context, int index) {
    const struct writing *writing = context;
    const dotrt_arrays *arrays = writing->arrays;
    if (writing->safetensors)
        return safetensors_write(scratch, file, arrays);

    int array = writing->array_of_file[index];
    return npy_write(scratch, file, &arrays_port(arrays, array)->shape, arrays->data[array]);
}

dotrt_error *dotrt_arrays_write(const dotrt_arrays *arrays, const char *const *paths,
                                size_t path_count) {
    REQUIRE(arrays);

    struct writing writing = {.arrays = arrays};
    dotrt_error *error = plan_outputs(&writing, paths, path_count);
    if (!error)
        error = outputs_write(paths, writing.count, print_file, &writing);

    arena_release(&writing.scratch);
    return error;
}

dotrt_error *dotrt_arrays_verify_paths(const dotrt_arrays *arrays, const char *const *paths,
                                       size_t path_count) {
    REQUIRE(arrays);

    struct writing writing = {.arrays = arrays};
    dotrt_error *error = plan_outputs(&writing, paths, path_count);
    arena_release(&writing.scratch);
    return error;
}
