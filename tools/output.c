#include "output.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct destination {
    char path[PATH_MAX]; /* with links resolved, unless it is a stream */
    mode_t mode;
    bool is_stream; /* such as a pipe: it is written directly, since it cannot be replaced */
};

static bool fail_with(int error) {
    errno = error;
    return false;
}

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

static bool join_path(char path[PATH_MAX], const char *start, int length, const char *end) {
    return snprintf(path, PATH_MAX, "%.*s%s", length, start, end) < PATH_MAX ||
           fail_with(ENAMETOOLONG);
}

static bool locate_new_file(const char *path, struct destination *destination) {
    char given[PATH_MAX], folder[PATH_MAX];
    int length = folder_length(path);
    if (path[length] == '\0')
        return fail_with(ENOENT);
    if (!join_path(given, path, length, ".") || !realpath(given, folder))
        return false;

    mode_t mask = umask(0);
    umask(mask);
    destination->mode = 0666 & ~mask;

    return snprintf(destination->path, PATH_MAX, "%s/%s", folder, path + length) < PATH_MAX ||
           fail_with(ENAMETOOLONG);
}

/* These may lead to a regular file, but one that somebody holds open. */
static bool names_a_descriptor(const char *path) {
    return strncmp(path, "/dev/std", strlen("/dev/std")) == 0 ||
           strncmp(path, "/dev/fd/", strlen("/dev/fd/")) == 0 ||
           strncmp(path, "/proc/", strlen("/proc/")) == 0;
}

static bool locate(const char *path, struct destination *destination) {
    struct stat status;
    *destination = (struct destination){0};

    if (stat(path, &status) != 0)
        return errno == ENOENT && locate_new_file(path, destination);
    if (S_ISDIR(status.st_mode))
        return fail_with(EISDIR);

    /* A rename would replace even a file that is protected from writing. */
    if (access(path, W_OK) != 0)
        return false;

    destination->mode = status.st_mode & 0777;
    destination->is_stream = !S_ISREG(status.st_mode) || names_a_descriptor(path);
    if (destination->is_stream)
        return join_path(destination->path, "", 0, path);
    return realpath(path, destination->path) != NULL;
}

/* Keeps errno, which tells of the failure that matters. */
static void discard(const char *temporary) {
    int error = errno;
    (void)unlink(temporary);
    errno = error;
}

/* In the destination's folder, since a rename cannot leave its file system. */
static FILE *open_temporary(const struct destination *destination, char temporary[PATH_MAX]) {
    const char *path = destination->path;
    int descriptor =
        join_path(temporary, path, folder_length(path), ".dotrt-XXXXXX") ? mkstemp(temporary) : -1;
    if (descriptor < 0)
        return NULL;

    /* A file system without permissions refuses, and loses nothing by it. */
    (void)fchmod(descriptor, destination->mode);

    FILE *file = fdopen(descriptor, "w");
    if (!file) {
        discard(temporary);
        (void)close(descriptor);
    }
    return file;
}

static enum status cannot_write(const char *path) {
    return fail("cannot write '%s': %s", path, strerror(errno));
}

enum status output_verify(const char *path) {
    struct destination destination;
    if (!locate(path, &destination))
        return cannot_write(path);
    if (destination.is_stream)
        return STATUS_SUCCESS;

    char temporary[PATH_MAX];
    FILE *file = open_temporary(&destination, temporary);
    if (!file)
        return cannot_write(path);

    discard(temporary);
    return fclose(file) == 0 ? STATUS_SUCCESS : cannot_write(path);
}

bool output_is_same(const char *path, const char *other) {
    struct destination first, second;
    return locate(path, &first) && locate(other, &second) && !first.is_stream &&
           strcmp(first.path, second.path) == 0;
}

enum status output_write(const char *path, bool (*print)(FILE *file, const void *content),
                         const void *content) {
    struct destination destination;
    char temporary[PATH_MAX];
    if (!locate(path, &destination))
        return cannot_write(path);

    /* Appending keeps what a redirected descriptor has received so far. */
    FILE *file = destination.is_stream ? fopen(path, "a") : open_temporary(&destination, temporary);
    if (!file)
        return cannot_write(path);

    bool written = print(file, content);
    written = fclose(file) == 0 && written;
    if (destination.is_stream)
        return written ? STATUS_SUCCESS : cannot_write(path);

    if (written && rename(temporary, destination.path) == 0)
        return STATUS_SUCCESS;

    discard(temporary);
    return cannot_write(path);
}
