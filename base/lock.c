/* Makes fork wait until no thread holds one of the library's locks. */
#define _GNU_SOURCE
#include "base/lock.h"

/* The lock prefers the writer, which is the forking thread. Overlapping calls could otherwise
 * starve a fork. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Thread_local int depth;

/* A callback that forks while its own thread blocks forks would wait for itself. */
static void before_fork(void) {
    if (depth == 0)
        pthread_rwlock_wrlock(&gate);
}

static void in_parent(void) {
    if (depth == 0)
        pthread_rwlock_unlock(&gate);
}

/* The child's thread has a different id from the thread that took the lock, and cannot unlock. The
 * child therefore makes the lock anew. */
static void in_child(void) {
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    if (depth > 0)
        pthread_rwlock_rdlock(&gate);
}

/* OpenBLAS is loaded earlier, so OpenBLAS's fork handler runs only after before_fork has waited for
 * the calls in progress. */
__attribute__((constructor)) static void register_handlers(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

void fork_block(void) {
    if (depth++ == 0)
        pthread_rwlock_rdlock(&gate);
}

void fork_unblock(void) {
    if (--depth == 0)
        pthread_rwlock_unlock(&gate);
}
