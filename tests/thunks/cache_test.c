/* The cache on disk. */
#include "tests/thunks/support.h"

#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/data/support.h"
#include "tests/support/guard.h"
#include "tests/support/journal.h"

TestSuite(cache, .init = enter_scratch_folder, .fini = remove_scratch_folder);

enum {
    ENTRY_BYTES = 10000
};

static const struct cache cache = {"new/folder", .limit = 16L * 10 * ENTRY_BYTES};

/* An entry is all one letter, so a mixture of two writes shows. */
static dotrt_error *write_guarded(struct arena *arena, const struct cache *to, int key,
                                  char letter) {
    GUARD_ALLOCATIONS();
    char *bytes = memset(arena_allocate(arena, ENTRY_BYTES, 1), letter, ENTRY_BYTES);
    cache_write(to, arena, (struct record){arena_printf(arena, "key %d", key), bytes, ENTRY_BYTES});
    return NULL;
}

static void write_entry(const struct cache *to, int key, char letter) {
    GUARD_TEST();
    struct arena arena = {0};
    ASSERT_OK(write_guarded(&arena, to, key, letter));
    arena_release(&arena);
}

static dotrt_error *read_guarded(struct arena *arena, const struct cache *from, int key,
                                 char *letter) {
    GUARD_ALLOCATIONS();
    const struct record *record = cache_read(from, arena, arena_printf(arena, "key %d", key));

    cr_assert(!record || (record->size == ENTRY_BYTES &&
                          memcmp(record->bytes, record->bytes + 1, ENTRY_BYTES - 1) == 0));
    if (record)
        *letter = record->bytes[0];
    return NULL;
}

/* Returns the entry's letter, or '-' for a miss. */
static char read_entry(const struct cache *from, int key) {
    GUARD_TEST();
    struct arena arena = {0};
    char letter = '-';

    ASSERT_OK(read_guarded(&arena, from, key, &letter));
    arena_release(&arena);
    return letter;
}

static glob_t list_files(void) {
    glob_t files;
    cr_assert_eq(glob("new/folder/*/*", 0, NULL, &files), 0);
    return files;
}

Test(cache, stays_within_its_limit_and_keeps_recently_used_entries) {
    write_entry(&cache, 0, 'a');
    save_bytes("new/folder/notes", "mine", 4);

    /* A file's time is only as fine as the system's tick. */
    for (int key = 1; key < 400; key++) {
        write_entry(&cache, key, 'b');
        cr_assert_eq(read_entry(&cache, 0), 'a');
        usleep(key % 4 == 0 ? 5000 : 0);
    }

    glob_t files = list_files();
    cr_expect(files.gl_pathc > 100 && files.gl_pathc * ENTRY_BYTES <= cache.limit);
    cr_expect_eq(read_entry(&cache, 1), '-');
    cr_expect_eq(read_entry(&cache, 399), 'b');
    cr_expect_eq(access("new/folder/notes", F_OK), 0);
    globfree(&files);
}

Test(cache, a_damaged_entry_is_a_miss_and_is_replaced) {
    static char bytes[2 * ENTRY_BYTES];
    write_entry(&cache, 0, 'a');
    glob_t files = list_files();
    size_t size = load_bytes(files.gl_pathv[0], bytes, sizeof bytes);

    for (size_t place = 0; place < size; place += place < 40 || place > size - 40 ? 1 : 37) {
        bytes[place] ^= 4;
        save_bytes(files.gl_pathv[0], bytes, size);
        cr_assert_eq(read_entry(&cache, 0), '-', "a change at %zu", place);

        bytes[place] ^= 4;
        save_bytes(files.gl_pathv[0], bytes, place);
        cr_assert_eq(read_entry(&cache, 0), '-', "an end at %zu", place);
    }

    write_entry(&cache, 0, 'c');
    cr_expect_eq(read_entry(&cache, 0), 'c');
    globfree(&files);
}

Test(cache, writers_that_race_and_are_killed_leave_whole_entries) {
    write_entry(&cache, 0, 'a');

    for (int round = 0; round < 10; round++) {
        pid_t writers[3];
        for (int i = 0; i < COUNT_OF(writers); i++) {
            writers[i] = fork();
            cr_assert_geq(writers[i], 0);
            while (writers[i] == 0)
                write_entry(&cache, 0, (char)('b' + i));
        }

        for (int read = 0; read < 100 + 17 * round; read++)
            cr_expect_neq(read_entry(&cache, 0), '-');
        for (int i = 0; i < COUNT_OF(writers); i++)
            cr_assert(kill(writers[i], SIGKILL) == 0 && waitpid(writers[i], NULL, 0) == writers[i]);
    }

    write_entry(&cache, 0, 'z');
    cr_expect_eq(read_entry(&cache, 0), 'z');
}

/* A file where the folder should be stops even the superuser. */
Test(cache, a_place_that_cannot_be_written_is_no_error) {
    const struct cache blocked = {"file/folder", .limit = cache.limit};
    save_bytes("file", "", 0);

    write_entry(&blocked, 0, 'a');
    cr_expect_eq(read_entry(&blocked, 0), '-');
}

static int compilations_with(dotrt_device *device, dotrt_device_options options,
                             const char *operation) {
    struct journal journal;
    journal_open(&journal, device, options);
    check_program(journal.device, parse("x = f32[8] parameter(0)\ny = f32[4,4] parameter(1)\n"
                                        "a = tanh(x)\nb = %s(y)\nROOT t = tuple(a, b)",
                                        operation));
    journal_close(&journal);
    return journal.compilations;
}

static void compile_through_the_cache(dotrt_device *device) {
    const dotrt_device_options cached = {.cache_directory = cache.directory, .threads = 2};

    cr_expect_eq(compilations_with(device, cached, "negate"), 1);
    cr_expect_eq(compilations_with(device, cached, "negate"), 0);
    cr_expect_eq(compilations_with(device, cached, "abs"), 1);
    cr_expect_eq(compilations_with(device, cached, "abs"), 0);
    cr_expect_eq(compilations_with(device,
                                   (dotrt_device_options){.flags = DOTRT_NO_CACHE,
                                                          .cache_directory = cache.directory},
                                   "abs"),
                 1);

    glob_t files = list_files();
    cr_expect_eq(files.gl_pathc, 3 + 3); /* kernels, and a module for each thread of each run */
    for (size_t i = 0; i < files.gl_pathc; i++)
        cr_assert_eq(truncate(files.gl_pathv[i], 50), 0);

    cr_expect_eq(compilations_with(device, cached, "abs"), 1);
    globfree(&files);
}

Test(cache, kernels_are_compiled_once_on_cuda) {
    run_on_device("cuda", compile_through_the_cache);
}
