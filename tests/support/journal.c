#include "tests/support/journal.h"

#include <string.h>

#include "runtime/backend.h"
#include "tests/support/harness.h"

static bool starts_with(const char *text, const char *word) {
    return strncmp(text, word, strlen(word)) == 0;
}

static void note(void *user, dotrt_log_level level, const char *message) {
    struct journal *journal = user;

    journal->warnings += level == DOTRT_LOG_WARNING;
    journal->compilations += starts_with(message, "compiled");
    journal->plans += starts_with(message, "planned");
    journal->instantiations += starts_with(message, "instantiated");
    journal->updates += starts_with(message, "updated");
}

static void *allocate(void *user, size_t bytes) {
    struct journal *journal = user;
    void *memory = NULL;

    if (!journal->refuses)
        ASSERT_OK(dotrt_device_allocate(journal->inner, bytes, &memory));
    journal->allocations += memory != NULL;
    return memory;
}

static void release(void *user, void *memory) {
    struct journal *journal = user;
    journal->frees++;
    dotrt_device_free(journal->inner, memory);
}

void journal_open(struct journal *journal, dotrt_device *inner, dotrt_device_options more) {
    *journal = (struct journal){.inner = inner};

    more.size = sizeof more;
    more.allocate = allocate;
    more.free = release;
    more.log = note;
    more.allocator_user = more.log_user = journal;
    ASSERT_OK(dotrt_device_open(dotrt_device_name(inner), &more, &journal->device));
    journal->device->target = inner->target;
}

void journal_close(struct journal *journal) {
    dotrt_device_release(journal->device);
    cr_expect_eq(journal->frees, journal->allocations);
}
