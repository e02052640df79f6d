/* Lists the shards of a checkpoint, from its index or its folder. */
#include "ir/data/shards.h"

#include <dirent.h>
#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/table.h"
#include "base/text.h"

/* Owns the resources outside the arena, so that they can be freed after a jump to the allocation
 * guard. */
struct shard_search {
    struct arena *scratch;
    struct shards *shards;
    DIR *folder;
    json_t *index;
};

static dotrt_error *read_index(struct shard_search *search, const char *path) {
    FILE *text = fopen(path, "rbe");
    if (!text)
        return system_error("open the file");

    /* jansson refuses UTF-8's byte order mark, which some editors write, so skip the mark. */
    if (fscanf(text, "\xef\xbb\xbf") == EOF)
        clearerr(text);

    /* After a failed allocation, jansson may drop a character of a string and go on. */
    json_error_t problem;
    errno = 0;
    search->index = json_loadf(text, 0, &problem);
    dotrt_error *error = errno == ENOMEM || ferror(text) ? system_error("read the file") : NULL;
    (void)fclose(text);

    TRY(error);
    if (!search->index)
        return INVALID("line %d: %s", problem.line, problem.text);

    json_t *map = json_object_get(search->index, "weight_map"), *file;
    if (json_object_size(map) == 0)
        return INVALID("an index needs a \"weight_map\" from tensors to files");

    int folder_length = strrchr(path, '/') ? (int)(strrchr(path, '/') + 1 - path) : 0;
    struct table seen = {0};
    const char *key;

    json_object_foreach(map, key, file) {
        const char *name = json_string_value(file);
        if (!name)
            return INVALID("the file of tensor '%.200s' must be a string", key);
        if (table_find(&seen, name) >= 0)
            continue;

        table_set(search->scratch, &seen, name, 0);
        APPEND(search->scratch, &search->shards->paths,
               arena_printf(search->scratch, "%.*s%s", folder_length, path, name));
    }
    return NULL;
}

static int by_name(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* An index takes precedence, since a folder may also hold the same tensors in a second form. */
static dotrt_error *read_folder(struct shard_search *search, const char *path) {
    LIST(const char *) files = {0}, indexes = {0};
    if (!(search->folder = opendir(path)))
        return system_error("open");

    for (const struct dirent *entry; (entry = readdir(search->folder));) {
        const char *file = arena_printf(search->scratch, "%s%s%s", path,
                                        has_suffix(path, "/") ? "" : "/", entry->d_name);

        if (entry->d_name[0] != '.' && has_suffix(file, ".safetensors"))
            APPEND(search->scratch, &files, file);
        if (entry->d_name[0] != '.' && has_suffix(file, ".safetensors.index.json"))
            APPEND(search->scratch, &indexes, file);
    }

    if (indexes.count > 1)
        return INVALID("the folder has several indexes, such as %s and %s; give one of them",
                       indexes.items[0], indexes.items[1]);
    if (indexes.count == 1) {
        TRY_IN(read_index(search, indexes.items[0]), "%s", indexes.items[0]);
        return NULL;
    }
    if (files.count == 0)
        return INVALID("the folder has no .safetensors file");

    qsort(files.items, files.count, sizeof *files.items, by_name);
    for (int i = 0; i < files.count; i++)
        APPEND(search->scratch, &search->shards->paths, files.items[i]);
    return NULL;
}

static dotrt_error *search_guarded(struct shard_search *search, const char *path) {
    GUARD_ALLOCATIONS();
    struct stat status;

    if (strcmp(path, "-") != 0 && stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return read_folder(search, path);
    if (has_suffix(path, "index.json"))
        return read_index(search, path);
    if (has_suffix(path, ".safetensors"))
        APPEND(search->scratch, &search->shards->paths, path);
    return NULL;
}

dotrt_error *shards_find(struct arena *scratch, const char *path, struct shards *shards) {
    struct shard_search search = {scratch, shards};
    dotrt_error *error = search_guarded(&search, path);

    if (search.folder)
        (void)closedir(search.folder);
    json_decref(search.index);
    return error;
}
