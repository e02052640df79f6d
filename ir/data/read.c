#include "ir/data/read.h"

#include <string.h>

#include "ir/data/npy.h"
#include "ir/data/safetensors.h"

static void start_reading(struct reading *reading) {
    const dotrt_arrays *arrays = reading->arrays;

    /* Backwards, so that a name which several results share means the first of them. */
    for (int i = arrays->count - 1; i >= 0; i--)
        table_set(&reading->scratch, &reading->names, arrays_port(arrays, i)->name, i);
    reading->filled = NEW_ARRAY(&reading->scratch, bool, arrays->count);
}

static dotrt_error *read_next_array(struct reading *reading, struct stream *stream,
                                    const unsigned char *prefix) {
    dotrt_arrays *arrays = reading->arrays;
    int index = reading->first_unfilled;

    if (index == arrays->count)
        return INVALID("there is no %s left for this file: the program has %d", arrays_noun(arrays),
                       arrays->count);

    reading->filled[index] = true;
    return arrays_blame(arrays, index,
                        npy_read(&reading->scratch, stream, prefix,
                                 &arrays_port(arrays, index)->shape, arrays->data[index]));
}

static dotrt_error *read_either_format(struct reading *reading, struct stream *stream) {
    unsigned char prefix[PREFIX_BYTES];
    TRY(stream_read(stream, prefix, sizeof prefix));

    if (npy_recognizes(prefix))
        return read_next_array(reading, stream, prefix);
    if (memcmp(prefix, "PK\3\4", 4) == 0 && !safetensors_recognizes(prefix))
        return UNSUPPORTED("this is a zip archive, such as .npz or a PyTorch checkpoint; save the "
                           "arrays as .npy or .safetensors");
    if (!safetensors_recognizes(prefix))
        return INVALID("this is neither a .npy file nor a .safetensors file with a header of at "
                       "most %d bytes",
                       SAFETENSORS_MAX_HEADER_BYTES);
    return safetensors_read(reading, stream, prefix);
}

dotrt_error *reading_add_file(struct reading *reading, FILE *file) {
    ARENA_GUARD(&reading->scratch);
    if (!reading->filled)
        start_reading(reading);

    struct stream stream = {.file = file};
    TRY(read_either_format(reading, &stream));

    while (reading->first_unfilled < reading->arrays->count &&
           reading->filled[reading->first_unfilled])
        reading->first_unfilled++;
    return stream_expect_end(&stream);
}

static dotrt_error *read_path(struct reading *reading, const char *path) {
    if (strcmp(path, "-") == 0)
        return reading_add_file(reading, stdin);

    FILE *file = fopen(path, "rbe");
    if (!file)
        return system_error("open");

    dotrt_error *error = reading_add_file(reading, file);
    return error_first(error, fclose(file) == 0 ? NULL : system_error("close"));
}

static dotrt_error *read_paths(struct reading *reading, const char *const *paths, size_t count) {
    const dotrt_arrays *arrays = reading->arrays;

    for (size_t i = 0; i < count; i++)
        TRY_IN(read_path(reading, paths[i]), "%s", paths[i]);

    if (reading->first_unfilled == arrays->count)
        return NULL;

    dotrt_error *missing = count == 1
                               ? INVALID("it is not in %s, and no other file is given", paths[0])
                               : INVALID("it is in none of the %zu files given", count);
    return error_wrap(arrays_blame(arrays, reading->first_unfilled, missing),
                      "the program has %d %s%s", arrays->count, arrays_noun(arrays),
                      arrays->count == 1 ? "" : "s");
}

dotrt_error *dotrt_arrays_read(dotrt_arrays *arrays, const char *const *paths, size_t path_count) {
    REQUIRE(arrays);
    for (size_t i = 0; i < path_count; i++) {
        REQUIRE(paths);
        REQUIRE(paths[i]);
    }

    struct reading reading = {.arrays = arrays};
    dotrt_error *error = read_paths(&reading, paths, path_count);
    arena_release(&reading.scratch);
    return error;
}
