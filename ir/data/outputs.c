#include "ir/data/outputs.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ir/data/stream.h"

/* These may lead to a regular file, but one that somebody holds open. */
static bool names_a_descriptor(const char *path) {
    return strcmp(path, "/dev/stdout") == 0 || strcmp(path, "/dev/stderr") == 0 ||
           strncmp(path, "/dev/fd/", strlen("/dev/fd/")) == 0 ||
           strncmp(path, "/proc/", strlen("/proc/")) == 0;
}

static int directory_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

static dotrt_error *locate_new_file(struct arena *scratch, struct output *output) {
    int length = directory_length(output->path);
    char directory[PATH_MAX];

    if (!realpath(length > 0 ? arena_string(scratch, output->path, length) : ".", directory) ||
        access(directory, W_OK) != 0)
        return system_error("create");

    output->target = arena_printf(scratch, "%s/%s", directory, output->path + length);
    return NULL;
}

dotrt_error *output_locate(struct arena *scratch, const char *path, struct output *output) {
    *output = (struct output){.path = path, .target = path, .mode = -1};

    struct stat status;
    if (stat(path, &status) != 0)
        return errno == ENOENT ? locate_new_file(scratch, output) : system_error("create");
    if (S_ISDIR(status.st_mode))
        return error_new(DOTRT_IO, "cannot write: it is a directory");

    output->direct = !S_ISREG(status.st_mode) || names_a_descriptor(path);
    if (output->direct)
        return NULL;

    /* A rename would replace even a file that is protected from writing. */
    char target[PATH_MAX];
    if (access(path, W_OK) != 0 || !realpath(path, target))
        return system_error("write");

    output->target = arena_string(scratch, target, strlen(target));
    output->mode = (int)(status.st_mode & 0777);
    return NULL;
}

/* The output's address keeps the threads of a process apart; the attempt skips stale files. */
static dotrt_error *open_temporary(struct arena *scratch, struct output *output) {
    for (int attempt = 0; !output->file; attempt++) {
        const char *name =
            arena_printf(scratch, "%.*s.dotrt-%ld-%p-%d", directory_length(output->target),
                         output->target, (long)getpid(), (void *)output, attempt);

        int descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                              output->mode >= 0 ? output->mode : 0666);
        if (descriptor < 0 && errno == EEXIST)
            continue;
        if (descriptor < 0)
            return system_error("create");

        output->temporary = name;
        output->file = fdopen(descriptor, "wb");
        if (!output->file) {
            dotrt_error *error = system_error("create");
            close(descriptor);
            return error;
        }
    }

    /* Undoes the umask. A file system without permissions refuses, and loses nothing by it. */
    if (output->mode >= 0)
        (void)fchmod(fileno(output->file), output->mode);
    return NULL;
}

dotrt_error *output_open(struct arena *scratch, struct output *output) {
    if (!output->direct)
        return open_temporary(scratch, output);

    /* Appending keeps what a redirected descriptor has received so far. */
    output->file = fopen(output->path, "abe");
    return output->file ? NULL : system_error("open");
}

dotrt_error *output_close(struct output *output) {
    int status = fclose(output->file);
    output->file = NULL;
    return status == 0 ? NULL : system_error("write");
}

/* A file system without hard links gets no backup: there, a failed rename cannot be undone. */
static void keep_backup(struct arena *scratch, struct output *output) {
    if (output->direct || output->mode < 0)
        return;

    const char *name = arena_printf(scratch, "%s-earlier", output->temporary);
    if (link(output->target, name) == 0)
        output->backup = name;
}

static dotrt_error *withdraw(struct output *output) {
    const char *backup = output->backup;
    output->backup = NULL; /* it is the only copy now, so it outlives even a failure here */

    if (backup && rename(backup, output->target) != 0)
        return system_error("restore");
    if (!output->direct && output->mode < 0 && unlink(output->target) != 0)
        return system_error("remove");
    return NULL;
}

dotrt_error *outputs_publish(struct arena *scratch, struct output *outputs, int count) {
    for (int i = 0; i < count - 1; i++)
        keep_backup(scratch, &outputs[i]);

    for (int i = 0; i < count; i++) {
        if (!outputs[i].direct && rename(outputs[i].temporary, outputs[i].target) != 0) {
            dotrt_error *error = error_wrap(system_error("replace"), "%s", outputs[i].path);
            for (int earlier = 0; earlier < i; earlier++)
                error = error_first(error, withdraw(&outputs[earlier]));
            return error;
        }
        outputs[i].temporary = NULL;
    }
    return NULL;
}

/* The outcome is settled by now, and no failure here would change it. */
void output_clean_up(struct output *output) {
    if (output->file)
        (void)fclose(output->file);
    if (output->temporary)
        (void)unlink(output->temporary);
    if (output->backup)
        (void)unlink(output->backup);
}

static dotrt_error *write_guarded(struct arena *scratch, struct output *output, const char *path,
                                  const void *bytes, size_t size) {
    ARENA_GUARD(scratch);
    TRY_IN(output_locate(scratch, path, output), "%s", path);
    TRY_IN(output_open(scratch, output), "%s", path);
    TRY_IN(stream_write(output->file, bytes, size), "%s", path);
    TRY_IN(output_close(output), "%s", path);
    return outputs_publish(scratch, output, 1);
}

dotrt_error *output_write_file(const char *path, const void *bytes, size_t size) {
    struct arena scratch = {0};
    struct output output = {0};
    dotrt_error *error = write_guarded(&scratch, &output, path, bytes, size);

    output_clean_up(&output);
    arena_release(&scratch);
    return error;
}
