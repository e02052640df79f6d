/* Which array gets which tensor or file. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/numbers.h"
#include "tests/data/support.h"

static dotrt_arrays *arrays;

static void tear_down(void) {
    dotrt_arrays_release(arrays);
    remove_scratch_folder();
}

TestSuite(names, .init = enter_scratch_folder, .fini = tear_down);

/* Each parameter is an s8 scalar. */
static void declare(const char *const *names, size_t count) {
    dotrt_program *program = new_program();
    for (size_t i = 0; i < count; i++)
        add_parameter(program, names[i], (dotrt_shape){DOTRT_S8});

    dotrt_arrays_release(arrays);
    arrays = parameters_of(program);
}

static void expect_values(const char *values) {
    for (int i = 0; i < arrays->count; i++)
        cr_expect_eq(value_at(arrays, i, 0), values[i], "'%s' is '%c', not '%c'",
                     arrays_port(arrays, i)->name, (char)value_at(arrays, i, 0), values[i]);
}

static void save_safetensors(const char *path, const char *header, const char *data) {
    char bytes[2048];
    uint64_t size = strlen(header);

    memcpy(bytes, &size, sizeof size);
    save_bytes(path, bytes, sizeof size + sprintf(bytes + sizeof size, "%s%s", header, data));
}

/* A scalar for each key, whose value is a letter. */
static void save_tensors(const char *path, const char *values, const char *const *keys,
                         size_t count) {
    char header[1024], *end = header;

    for (size_t i = 0; i < count; i++)
        end += sprintf(end, "%c\"%s\":{\"dtype\":\"I8\",\"shape\":[],\"data_offsets\":[%zu,%zu]}%s",
                       i ? ',' : '{', keys[i], i, i + 1, i + 1 == count ? "}" : "");
    save_safetensors(path, header, values);
}

static void save_scalar(const char *path, char value) {
    static const char header[] = "{'descr':'|i1','fortran_order':False,'shape':()}";
    char bytes[128];
    save_bytes(path, bytes,
               sprintf(bytes, "\x93NUMPY\1%c%c%c%s%c", 0, (int)strlen(header), 0, header, value));
}

Test(names, keys_match_the_paths_that_frameworks_write) {
    declare(PATHS("p['fc.weight']", "params['layers'][0]['w']", "model.layers[1].weight",
                  "args[0]['norm']", "v['params']['Dense_0']['kernel']", "bias.7"));
    save_tensors("m.safetensors", "fexdcba",
                 PATHS("bias", "params/Dense_0/kernel", "w", "norm", "layers.1.weight",
                       "layers.0.w", "fc.weight"));

    expect_success(dotrt_arrays_read(arrays, PATHS("m.safetensors")));
    expect_values("abcdef");
}

Test(names, a_wrappers_prefix_is_dropped_only_if_all_keys_have_it) {
    declare(PATHS("a", "p['b']"));
    save_tensors("m.safetensors", "bxa", PATHS("model.b", "model.x", "model.a"));
    expect_success(dotrt_arrays_read(arrays, PATHS("m.safetensors")));
    expect_values("ab");

    save_tensors("m.safetensors", "ab", PATHS("encoder.a", "decoder.b"));
    expect_failure(dotrt_arrays_read(arrays, PATHS("m.safetensors")), DOTRT_INVALID,
                   "the nearest unused one is 'encoder.a'");

    declare(PATHS("fc2.weight"));
    save_tensors("m.safetensors", "a", PATHS("fc1.weight"));
    expect_failure(dotrt_arrays_read(arrays, PATHS("m.safetensors")), DOTRT_INVALID,
                   "the nearest unused one is 'fc1.weight'");
}

Test(names, the_closest_key_wins_in_any_shard) {
    declare(PATHS("fc.weight", "head.weight"));
    save_tensors("1.safetensors", "xb", PATHS("weight", "head.weight"));
    save_tensors("2.safetensors", "a", PATHS("fc.weight"));

    expect_success(dotrt_arrays_read(arrays, PATHS("1.safetensors", "2.safetensors")));
    expect_values("ab");
}

Test(names, ambiguous_keys_are_refused) {
    declare(PATHS("p['w']", "q['w']"));
    save_tensors("m.safetensors", "a", PATHS("w"));
    expect_failure(dotrt_arrays_read(arrays, PATHS("m.safetensors")), DOTRT_INVALID,
                   "tensor 'w': it fits both 'p['w']' and 'q['w']'");

    declare(PATHS("p['a']['w']"));
    save_tensors("m.safetensors", "ab", PATHS("a.w", "a/w"));
    expect_failure(dotrt_arrays_read(arrays, PATHS("m.safetensors")), DOTRT_INVALID,
                   "given twice, here and by tensor 'a.w' of m.safetensors");

    save_tensors("m.safetensors", "a", PATHS("a.w"));
    save_scalar("a.w.npy", 'b');
    expect_failure(dotrt_arrays_read(arrays, PATHS("m.safetensors", "a.w.npy")), DOTRT_INVALID,
                   "given twice, here and by a.w.npy");
}

Test(names, a_misspelt_key_is_named_and_no_array_changes) {
    declare(PATHS("p['fc.bias']", "p['fc.weight']", "x"));
    save_tensors("m.safetensors", "abc", PATHS("fc.bias", "fc.wieght", "other.weight"));
    save_scalar("x.npy", 'x');
    save_scalar("batch.npy", 'x');
    const char *hint = "no key names 'p['fc.weight']', and the nearest unused one is 'fc.wieght'";

    expect_failure(dotrt_arrays_read(arrays, PATHS("m.safetensors", "x.npy")), DOTRT_INVALID, hint);
    expect_failure(dotrt_arrays_read(arrays, PATHS("m.safetensors", "batch.npy")), DOTRT_INVALID,
                   hint);
    expect_failure(dotrt_arrays_read(arrays, PATHS("m.safetensors", FIXTURE("s8.npy"))),
                   DOTRT_INVALID, hint);
    expect_values("\0\0\0");
}

Test(names, a_file_that_gives_nothing_is_refused_unless_it_is_a_shard) {
    declare(PATHS("w"));
    save_tensors("m-1.safetensors", "a", PATHS("w"));
    save_tensors("m-2.safetensors", "b", PATHS("head"));
    save_tensors("tuned.safetensors", "c", PATHS("W"));

    expect_success(dotrt_arrays_read(arrays, PATHS("m-1.safetensors", "m-2.safetensors")));
    expect_failure(dotrt_arrays_read(arrays, PATHS("m-1.safetensors", "tuned.safetensors")),
                   DOTRT_INVALID, "tuned.safetensors: none of its tensors");
}

Test(names, an_index_or_a_folder_stands_for_its_shards) {
    static const char index[] = "\xef\xbb\xbf{\"metadata\": {}, \"weight_map\": {\"b\": "
                                "\"two.safetensors\", \"c\": \"two.safetensors\", \"a\": "
                                "\"one.safetensors\"}}\r\n";
    declare(PATHS("a", "b"));
    cr_assert_eq(mkdir("m", 0700), 0);
    save_tensors("m/one.safetensors", "a", PATHS("a"));
    save_tensors("m/two.safetensors", "cb", PATHS("c", "b"));

    expect_success(dotrt_arrays_read(arrays, PATHS("m")));
    expect_values("ab");

    save_tensors("m/consolidated.safetensors", "xy", PATHS("a", "b"));
    expect_failure(dotrt_arrays_read(arrays, PATHS("m")), DOTRT_INVALID, "given twice");
    save_bytes("m/model.safetensors.index.json", index, strlen(index));

    for (const char **path = (const char *[]){"m/", "m/model.safetensors.index.json", NULL}; *path;
         path++) {
        declare(PATHS("a", "b"));
        expect_success(dotrt_arrays_read(arrays, path, 1));
        expect_values("ab");
        expect_failure(dotrt_files_verify(PATHS("m/two.safetensors"), path, 1), DOTRT_INVALID,
                       "would replace an input");
    }

    cr_assert_eq(unlink("m/one.safetensors"), 0);
    expect_failure(dotrt_arrays_read(arrays, PATHS("m")), DOTRT_IO,
                   "m/one.safetensors: cannot open");
}

/* The file is sparse, and the tensor is far larger than the memory. */
Test(names, an_unneeded_tensor_is_skipped_whatever_its_type_and_size) {
    int64_t size = (int64_t)1 << 39;
    char header[256];
    snprintf(header, sizeof header,
             "{\"big\":{\"dtype\":\"F4\",\"shape\":[2,%" PRId64 "],\"data_offsets\":[1,%" PRId64
             "]},\"w\":{\"dtype\":\"I8\",\"shape\":[],\"data_offsets\":[0,1]}}",
             size - 1, size);
    save_safetensors("m.safetensors", header, "a");
    declare(PATHS("w"));

    expect_failure(dotrt_arrays_read(arrays, PATHS("m.safetensors")), DOTRT_INVALID, "truncated");
    cr_assert_eq(truncate("m.safetensors", 8 + (int64_t)strlen(header) + size), 0);
    expect_success(dotrt_arrays_read(arrays, PATHS("m.safetensors")));
    expect_values("a");
}

Test(names, npy_files_go_to_the_arrays_that_they_are_named_after) {
    const char *paths[] = {"a.npy", "b.npy", "w.npy", "other.npy", "0.npy", "1.npy", "2.npy"};
    for (int i = 0; i < COUNT_OF(paths); i++)
        save_scalar(paths[i], paths[i][0]);
    declare(PATHS("a", "b", "p['w']"));

    expect_success(dotrt_arrays_read(arrays, PATHS("w.npy", "b.npy", "./a.npy")));
    expect_values("abw");
    expect_success(dotrt_arrays_read(arrays, PATHS("other.npy", "2.npy", "a.npy")));
    expect_values("ao2");
    expect_success(dotrt_arrays_read(arrays, PATHS("b.npy", "b.npy", "other.npy")));
    expect_values("bbo");
    expect_success(dotrt_arrays_read(arrays, PATHS("2.npy", "0.npy", "1.npy")));
    expect_values("012");

    expect_success(dotrt_arrays_write(arrays, PATHS("b.npy", "other.npy", "a.npy")));
    declare(PATHS("x", "y", "z"));
    expect_success(dotrt_arrays_read(arrays, PATHS("a.npy", "b.npy", "other.npy")));
    expect_values("012");
}
