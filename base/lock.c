/* Makes fork wait until no thread holds one of the library's locks. */
#define _GNU_SOURCE
#include "base/lock.h"

/* The lock prefers the writer, which is the forking thread. Overlapping calls could otherwise
 * starve a fork. */
static pthread_rwlock_t gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static _Thread_local int depth;

/* The handlers may be registered more than once, and only the outermost pair acts. */
static _Thread_local int open_handlers;

/* A callback that forks while its own thread blocks forks would wait for itself. */
static void before_fork(void) {
    if (open_handlers++ == 0 && depth == 0)
        pthread_rwlock_wrlock(&gate);
}

static void in_parent(void) {
    if (--open_handlers == 0 && depth == 0)
        pthread_rwlock_unlock(&gate);
}

/* The child's thread has a different id from the thread that took the lock, and cannot unlock. The
 * child therefore makes the lock anew. */
static void in_child(void) {
    if (--open_handlers > 0)
        return;

    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    if (depth > 0)
        pthread_rwlock_rdlock(&gate);
}

__attribute__((constructor)) void fork_register_handlers(void) {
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
