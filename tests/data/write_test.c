#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/data/support.h"

static dotrt_arrays *arrays;

/* The second array is larger than a pipe's buffer. */
static void set_up(void) {
    enter_scratch_folder();
    save_bytes("old.npy", "old", 3);
    arrays = two_arrays(vector_of(DOTRT_F32, 2), vector_of(DOTRT_F32, 1 << 20));
}

static void tear_down(void) {
    dotrt_arrays_release(arrays);
    remove_scratch_folder();
}

TestSuite(write, .init = set_up, .fini = tear_down, .timeout = 60);

static void expect_old_file_among(int file_count) {
    char bytes[8];
    cr_expect_eq(load_bytes("old.npy", bytes, sizeof bytes), 3);
    cr_expect_eq(count_files(), file_count);
}

static struct stat status_of(const char *path) {
    struct stat status = {0};
    cr_assert_eq(lstat(path, &status), 0, "%s is missing", path);
    return status;
}

Test(write, refuses_bad_lists_before_writing) {
    expect_failure(dotrt_arrays_write(arrays, PATHS("old.npy")), DOTRT_INVALID,
                   "the program has 2 parameters, but there is 1 .npy file");
    expect_failure(dotrt_arrays_write(arrays, PATHS("old.npy", "b.txt")), DOTRT_INVALID,
                   "b.txt: the name must end in .npy or .safetensors");
    expect_failure(dotrt_arrays_write(arrays, PATHS("old.npy", "b.safetensors")), DOTRT_INVALID,
                   "one of 2 files");
    expect_failure(dotrt_arrays_write(arrays, PATHS("a.npy", "./a.npy")), DOTRT_INVALID,
                   "the outputs a.npy and ./a.npy are the same file");
    expect_failure(dotrt_arrays_write(arrays, PATHS("old.npy", "absent/b.npy")), DOTRT_IO,
                   "absent/b.npy: cannot create");
    expect_failure(dotrt_arrays_write(arrays, PATHS("old.npy", ".")), DOTRT_IO, "a directory");
    expect_old_file_among(1);
}

Test(write, leaves_nothing_when_space_runs_out) {
    cr_assert_neq(signal(SIGXFSZ, SIG_IGN), SIG_ERR);
    cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 20, 1 << 20}), 0);

    expect_failure(dotrt_arrays_write(arrays, PATHS("old.npy", "b.npy")), DOTRT_IO,
                   "b.npy: cannot write");
    expect_old_file_among(1);
}

Test(write, follows_links_and_keeps_permissions) {
    cr_assert_eq(chmod("old.npy", 0660), 0);
    cr_assert_eq(symlink("old.npy", "link.npy"), 0);
    expect_success(dotrt_arrays_write(arrays, PATHS("link.npy", "b.npy")));

    cr_expect(S_ISLNK(status_of("link.npy").st_mode));
    cr_expect_eq(status_of("old.npy").st_mode & 0777, 0660);
    cr_expect_eq(status_of("old.npy").st_size, 128 + 8);
    cr_expect_eq(count_files(), 3);
}

/* So many files cannot all stay open, so the later files take the path for file systems without
 * O_TMPFILE. */
Test(write, takes_more_files_than_there_are_descriptors) {
    enum {
        COUNT = 300
    };
    char names[COUNT][16], bytes[16];
    const char *paths[COUNT];

    for (int i = 0; i < COUNT; i++) {
        snprintf(names[i], sizeof names[i], "%03d", i);
        paths[i] = names[i];
    }
    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){256, 256}), 0);
    expect_success(dotrt_files_write(paths, paths, COUNT));

    expect_old_file_among(1 + COUNT);
    cr_expect_eq(load_bytes("299", bytes, sizeof bytes), 3);
    cr_expect_arr_eq(bytes, "299", 3);
}

Test(write, appends_to_a_descriptor) {
    int descriptor = open("old.npy", O_WRONLY | O_APPEND);
    char path[32];
    snprintf(path, sizeof path, "/dev/fd/%d", descriptor);

    expect_success(dotrt_arrays_write(arrays, PATHS(path, "b.npy")));
    cr_expect_eq(status_of("old.npy").st_size, 3 + 128 + 8);
    cr_expect_eq(close(descriptor), 0);
}

struct listener {
    bool hangs_up;
    const char *blocked_path; /* becomes a directory while the pipe is being written */
    int64_t received;
};

static void *listen_to_pipe(void *argument) {
    struct listener *listener = argument;
    int descriptor = open("pipe", O_RDONLY);
    if (listener->blocked_path)
        cr_expect_eq(mkdir(listener->blocked_path, 0700), 0);

    char bytes[4096];
    for (ssize_t size; !listener->hangs_up && (size = read(descriptor, bytes, sizeof bytes)) > 0;)
        listener->received += size;

    cr_expect_eq(close(descriptor), 0);
    return NULL;
}

static dotrt_error *write_to_listener(struct listener *listener, const char *const *paths,
                                      size_t count) {
    pthread_t thread;
    cr_assert_eq(mkfifo("pipe", 0600), 0);
    cr_assert_eq(pthread_create(&thread, NULL, listen_to_pipe, listener), 0);

    dotrt_error *error = dotrt_arrays_write(arrays, paths, count);
    cr_assert_eq(pthread_join(thread, NULL), 0);
    return error;
}

Test(write, sends_every_array_through_one_pipe) {
    struct listener listener = {0};
    expect_success(write_to_listener(&listener, PATHS("pipe")));
    expect_success(dotrt_arrays_write(arrays, PATHS("all.safetensors")));

    cr_expect(S_ISFIFO(status_of("pipe").st_mode));
    cr_expect_eq(listener.received, status_of("all.safetensors").st_size);
}

Test(write, survives_a_reader_that_hangs_up) {
    cr_assert_neq(signal(SIGPIPE, SIG_DFL), SIG_ERR);

    expect_failure(
        write_to_listener(&(struct listener){.hangs_up = true}, PATHS("old.npy", "pipe")), DOTRT_IO,
        "pipe: cannot write");
    expect_old_file_among(2);
}

Test(write, undoes_earlier_renames_when_one_fails) {
    dotrt_program *program = new_program();
    for (int i = 0; i < 4; i++)
        add_parameter(program, "x", vector_of(DOTRT_F32, 1 << 20));
    dotrt_arrays_release(arrays);
    arrays = parameters_of(program);

    expect_failure(write_to_listener(&(struct listener){.blocked_path = "last.npy"},
                                     PATHS("old.npy", "new.npy", "pipe", "last.npy")),
                   DOTRT_IO, "last.npy: cannot replace");
    expect_old_file_among(3); /* with the pipe and the directory */
}
