/* Writes files atomically. A library may install no signal handler, so each file is written while
 * unnamed (O_TMPFILE). The file gets a temporary name only just before the rename, and signals are
 * blocked for that time. On a file system without O_TMPFILE, such as NFS, signals are blocked for
 * the whole write. */
#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_UNNAMED_FILES = 128 /* each holds a descriptor until all files are complete */
};

/* ---- Paths ----------------------------------------------------------------------------------- */

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

static const char *folder_of(struct arena *scratch, const char *path) {
    return arena_printf(scratch, "%.*s.", folder_length(path), path);
}

const char *file_identity(struct arena *scratch, const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    return arena_printf(scratch, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
}

/* Resolves the links in a path. Unlike realpath, this function follows a link to a file that does
 * not exist yet, and stops at a descriptor under /proc, whose file some process holds open. The
 * caller's stat has ruled out a loop of links. */
static dotrt_error *follow_links(struct arena *scratch, const char *path,
                                 struct destination *destination) {
    for (char folder[PATH_MAX], link[PATH_MAX];;) {
        if (!realpath(folder_of(scratch, path), folder))
            return system_error("create");

        destination->target = arena_printf(scratch, "%s/%s", folder, path + folder_length(path));
        destination->is_stream = fnmatch("/proc/*/fd", folder, 0) == 0;

        int length = (int)readlink(destination->target, link, sizeof link);
        if (length <= 0 || destination->is_stream)
            return NULL;
        path = link[0] == '/' ? arena_string(scratch, link, length)
                              : arena_printf(scratch, "%s/%.*s", folder, length, link);
    }
}

dotrt_error *output_locate(struct arena *scratch, const char *path,
                           struct destination *destination) {
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (!exists && (errno != ENOENT || !path[0]))
        return system_error("create");
    if (exists && S_ISDIR(status.st_mode))
        return error_new(DOTRT_IO, "cannot write: it is a directory");

    *destination = (struct destination){path, true, exists ? (int)(status.st_mode & 0777) : -1};
    if (!exists || S_ISREG(status.st_mode)) {
        TRY(follow_links(scratch, path, destination));
        destination->identity = exists ? file_identity(scratch, path) : destination->target;
    }

    /* A rename would replace even a file that is protected from writing. */
    if ((exists || destination->is_stream) && access(path, W_OK) != 0)
        return system_error("write");
    if (!destination->is_stream && access(folder_of(scratch, destination->target), W_OK) != 0)
        return system_error("create");
    return NULL;
}

/* ---- One file -------------------------------------------------------------------------------- */

struct output {
    struct destination destination;
    FILE *file;
    const char *temporary; /* the temporary name, while the file has one */
    const char *backup;    /* a hard link to the replaced file, for a rollback */
};

struct output_batch {
    const char *const *paths;
    int count;
    output_printer *print;
    const void *context;
    bool is_private;

    struct arena scratch;
    struct output *outputs;
};

dotrt_error *output_bytes(FILE *file, const void *bytes, size_t size) {
    return fwrite(bytes, 1, size, file) == size ? NULL : system_error("write");
}

/* Takes ownership of the descriptor, and leaves the file open. */
static dotrt_error *write_content(struct output_batch *batch, int index, int descriptor) {
    struct output *output = &batch->outputs[index];
    output->file = fdopen(descriptor, "wb");
    if (!output->file) {
        dotrt_error *error = system_error("open");
        (void)close(descriptor);
        return error;
    }

    /* fchmod undoes the umask. A file system without permissions refuses the call, which does no
     * harm. */
    if (!output->destination.is_stream && output->destination.mode >= 0)
        (void)fchmod(descriptor, output->destination.mode);

    TRY(batch->print(&batch->scratch, output->file, batch->context, index));
    return fflush(output->file) == 0 ? NULL : system_error("write");
}

static dotrt_error *close_file(struct output *output) {
    int status = output->file ? fclose(output->file) : 0;
    output->file = NULL;
    return status == 0 ? NULL : system_error("write");
}

static int creation_mode(const struct output *output) {
    return output->destination.mode >= 0 ? output->destination.mode : 0666;
}

/* Writes to an O_TMPFILE. If no such file can be opened, name_temporary writes the content
 * later. */
static dotrt_error *write_unnamed(struct output_batch *batch, int index) {
    const struct output *output = &batch->outputs[index];
    if (output->destination.is_stream || index >= MAX_UNNAMED_FILES)
        return NULL;

    int descriptor = open(folder_of(&batch->scratch, output->destination.target),
                          O_TMPFILE | O_WRONLY | O_CLOEXEC, creation_mode(output));
    return descriptor < 0 ? NULL : write_content(batch, index, descriptor);
}

/* Appending keeps what a redirected descriptor has received so far. */
static dotrt_error *write_stream(struct output_batch *batch, int index) {
    if (!batch->outputs[index].destination.is_stream)
        return NULL;

    int descriptor = open(batch->paths[index], O_WRONLY | O_APPEND | O_CLOEXEC);
    if (descriptor < 0)
        return system_error("open");

    TRY(write_content(batch, index, descriptor));
    return close_file(&batch->outputs[index]);
}

/* Gives the output a temporary name. The address in the name keeps the threads of a process apart,
 * and the attempt number skips stale files. */
static dotrt_error *name_temporary(struct output_batch *batch, int index) {
    struct arena *scratch = &batch->scratch;
    struct output *output = &batch->outputs[index];
    const char *target = output->destination.target;

    for (int attempt = 0; !output->destination.is_stream && !output->temporary; attempt++) {
        const char *name =
            arena_printf(scratch, "%.*s" OUTPUT_TEMPORARY_PREFIX "%ld-%p-%d", folder_length(target),
                         target, (long)getpid(), (void *)output, attempt);

        if (output->file) {
            const char *unnamed = arena_printf(scratch, "/proc/self/fd/%d", fileno(output->file));
            if (linkat(AT_FDCWD, unnamed, AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0)
                output->temporary = name;
            else if (errno != EEXIST)
                TRY(close_file(output));
            continue;
        }

        int descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, creation_mode(output));
        if (descriptor >= 0) {
            output->temporary = name;
            TRY(write_content(batch, index, descriptor));
        } else if (errno != EEXIST) {
            return system_error("create");
        }
    }
    return close_file(output);
}

/* ---- All files together ---------------------------------------------------------------------- */

/* A file system without hard links gets no backup, so a failed rename cannot be rolled back
 * there. */
static void keep_backup(struct arena *scratch, struct output *output) {
    if (!output->temporary || output->destination.mode < 0)
        return;

    const char *name = arena_printf(scratch, "%s-earlier", output->temporary);
    if (link(output->destination.target, name) == 0)
        output->backup = name;
}

static dotrt_error *roll_back(struct output *output) {
    const struct destination *destination = &output->destination;
    const char *backup = output->backup;
    /* The backup is now the only copy, so clean_up must not remove it, even if the rename fails. */
    output->backup = NULL;

    if (backup && rename(backup, destination->target) != 0)
        return system_error("restore");
    if (destination->mode < 0 && unlink(destination->target) != 0)
        return system_error("remove");
    return NULL;
}

static dotrt_error *publish(struct output_batch *batch) {
    struct output *outputs = batch->outputs;
    for (int i = 0; i < batch->count - 1; i++)
        keep_backup(&batch->scratch, &outputs[i]);

    for (int i = 0; i < batch->count; i++) {
        if (outputs[i].temporary &&
            rename(outputs[i].temporary, outputs[i].destination.target) != 0) {
            dotrt_error *error = error_wrap(system_error("replace"), "%s", batch->paths[i]);
            for (int earlier = 0; earlier < i; earlier++)
                error = error_first(error, roll_back(&outputs[earlier]));
            return error;
        }
        outputs[i].temporary = NULL;
    }
    return NULL;
}

static dotrt_error *locate(struct output_batch *batch, int index) {
    struct destination *destination = &batch->outputs[index].destination;
    if (!batch->is_private)
        return output_locate(&batch->scratch, batch->paths[index], destination);

    *destination = (struct destination){batch->paths[index], .mode = 0600};
    return NULL;
}

static dotrt_error *for_each(struct output_batch *batch,
                             dotrt_error *(*step)(struct output_batch *batch, int index)) {
    for (int i = 0; i < batch->count; i++)
        TRY_IN(step(batch, i), "%s", batch->paths[i]);
    return NULL;
}

static dotrt_error *write_guarded(struct output_batch *batch) {
    GUARD_ALLOCATIONS();
    batch->outputs = NEW_ARRAY(&batch->scratch, struct output, batch->count);
    TRY(for_each(batch, locate));

    /* A write to a pipe cannot be taken back, so pipes are written as late as possible. But a pipe
     * may block for ever, so pipes are written before signals are blocked. */
    TRY(for_each(batch, write_unnamed));
    TRY(for_each(batch, write_stream));

    sigset_t all;
    sigfillset(&all);
    (void)pthread_sigmask(SIG_BLOCK, &all, NULL);

    TRY(for_each(batch, name_temporary));
    return publish(batch);
}

/* The outcome is decided by now, so failures here are ignored. */
static void clean_up(struct output *output) {
    if (output->file)
        (void)fclose(output->file);
    if (output->temporary)
        (void)unlink(output->temporary);
    if (output->backup)
        (void)unlink(output->backup);
}

static dotrt_error *write_all(struct output_batch batch) {
    /* Writing to a pipe whose reader has gone raises SIGPIPE, which would end the process. With the
     * signal blocked and then discarded, the write gives an ordinary error. */
    sigset_t broken_pipe, earlier;
    sigemptyset(&broken_pipe);
    sigaddset(&broken_pipe, SIGPIPE);
    (void)pthread_sigmask(SIG_BLOCK, &broken_pipe, &earlier);

    dotrt_error *error = write_guarded(&batch);
    for (int i = 0; batch.outputs && i < batch.count; i++)
        clean_up(&batch.outputs[i]);
    arena_release(&batch.scratch);

    if (!sigismember(&earlier, SIGPIPE))
        /* Fails if no signal is pending. */
        (void)sigtimedwait(&broken_pipe, NULL, &(struct timespec){0});
    (void)pthread_sigmask(SIG_SETMASK, &earlier, NULL);
    return error;
}

dotrt_error *outputs_write(const char *const *paths, int count, output_printer *print,
                           const void *context) {
    return write_all((struct output_batch){paths, count, print, context});
}

struct bytes {
    const void *start;
    size_t size;
};

static dotrt_error *print_bytes(struct arena *scratch, FILE *file, const void *context, int index) {
    const struct bytes *bytes = context;
    (void)scratch;
    return output_bytes(file, bytes[index].start, bytes[index].size);
}

dotrt_error *output_write_file(const char *path, const void *bytes, size_t size) {
    return outputs_write(&path, 1, print_bytes, &(struct bytes){bytes, size});
}

dotrt_error *output_write_private(const char *path, const void *bytes, size_t size) {
    return write_all((struct output_batch){&path, 1, print_bytes, &(struct bytes){bytes, size},
                                           .is_private = true});
}
