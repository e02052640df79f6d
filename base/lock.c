#define _GNU_SOURCE
#include "base/lock.h"

/* It prefers the forking thread, which a stream of overlapping calls could otherwise starve. */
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

/* The child's thread has another id than the one that took the lock, and so cannot unlock it. */
static void in_child(void) {
    gate = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    if (depth > 0)
        pthread_rwlock_rdlock(&gate);
}

/* OpenBLAS is loaded first, so its own handler runs only once this one has drained the calls. */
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
