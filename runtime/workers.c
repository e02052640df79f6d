/* The thread pool. The calling thread takes indices too, and waits only for indices that
 * other threads have taken. So a run completes even if no worker arrives, as after a fork. */
#define _GNU_SOURCE
#include "runtime/workers.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/numbers.h"

enum {
    /* Spinning for a few hundred microseconds bridges the gap between two steps, and saves a
     * wake-up. */
    YIELDS_BEFORE_SLEEP = 1000
};

struct workers {
    dotrt_device_options options;
    int count;

    atomic_flag is_busy; /* the thread that sets this owns the run, and may start the workers */
    pid_t process;       /* the process that started the workers; 0 until then */
    int started;
    pthread_t threads[MAX_THREADS];

    worker_task *task;
    void *context;
    int size;
    atomic_int untaken, unfinished;

    sem_t wakeup;
    atomic_int sleepers;
    atomic_bool is_closing;
};

static dotrt_error *count_threads(const dotrt_device_options *options, int *count) {
    const char *variable = options->flags & DOTRT_NO_ENVIRONMENT ? NULL : getenv("DOTRT_THREADS");
    int64_t wanted = options->threads;
    cpu_set_t allowed;

    if (wanted == 0 && variable && *variable) {
        char *end;
        wanted = strtoll(variable, &end, 10);
        if (*end || wanted < 1)
            return INVALID("DOTRT_THREADS is '%s', but must be a number from 1", variable);
    }
    if (wanted == 0)
        wanted = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : sysconf(_SC_NPROCESSORS_ONLN);

    *count = (int)max64(1, min64(wanted, MAX_THREADS));
    return NULL;
}

dotrt_error *workers_create(const dotrt_device_options *options, int most,
                            struct workers **workers) {
    int count = 1;
    TRY(count_threads(options, &count));

    *workers = malloc(sizeof **workers);
    REQUIRE_MEMORY(*workers);

    **workers = (struct workers){*options, (int)min64(count, most), .is_busy = ATOMIC_FLAG_INIT};
    return NULL;
}

int workers_count(const struct workers *workers) {
    return workers->count;
}

static bool take_one(atomic_int *counter, int *before) {
    *before = atomic_load(counter);
    while (*before > 0 && !atomic_compare_exchange_weak(counter, before, *before - 1))
        continue;
    return *before > 0;
}

/* The run's fields stay valid from when an index is taken until it is counted as finished. */
static void work(struct workers *workers) {
    for (int left; take_one(&workers->untaken, &left);) {
        workers->task(workers->context, (size_t)(workers->size - left));
        atomic_fetch_sub(&workers->unfinished, 1);
    }
}

static bool is_needed(struct workers *workers) {
    return atomic_load(&workers->untaken) > 0 || atomic_load(&workers->is_closing);
}

static void wait_for_work(struct workers *workers) {
    for (int i = 0; i < YIELDS_BEFORE_SLEEP; i++) {
        if (is_needed(workers))
            return;
        sched_yield();
    }

    /* If the thread cannot take itself off the count of sleepers again, a post is already on its
     * way. */
    atomic_fetch_add(&workers->sleepers, 1);
    if (is_needed(workers) && take_one(&workers->sleepers, &(int){0}))
        return;

    while (sem_wait(&workers->wakeup) != 0)
        continue;
}

static void *serve(void *context) {
    struct workers *workers = context;

    while (!atomic_load(&workers->is_closing)) {
        work(workers);
        wait_for_work(workers);
    }
    return NULL;
}

static void wake(struct workers *workers, int most) {
    for (int i = 0; i < most && take_one(&workers->sleepers, &(int){0}); i++)
        sem_post(&workers->wakeup);
}

/* The workers block all signals, which are for the program's own threads. */
static void start_threads(struct workers *workers) {
    sigset_t all, before;
    sigfillset(&all);
    if (sem_init(&workers->wakeup, 0, 0) != 0 || pthread_sigmask(SIG_SETMASK, &all, &before) != 0)
        return;

    workers->process = getpid();
    while (workers->started < workers->count - 1 &&
           pthread_create(&workers->threads[workers->started], NULL, serve, workers) == 0)
        workers->started++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void run_together(struct workers *workers, worker_task *task, void *context, int count) {
    if (workers->process == 0)
        start_threads(workers);

    workers->task = task;
    workers->context = context;
    workers->size = count;
    atomic_store(&workers->unfinished, count);
    atomic_store(&workers->untaken, count);

    wake(workers, count - 1);
    work(workers);
    while (atomic_load(&workers->unfinished) > 0)
        sched_yield();
}

void workers_run(struct workers *workers, worker_task *task, void *context, int count) {
    const dotrt_device_options *options = &workers->options;
    bool divides = count > 1 && workers->count > 1;

    if (divides && options->run_tasks) {
        options->run_tasks(options->tasks_user, task, context, (size_t)count);
    } else if (divides && !atomic_flag_test_and_set(&workers->is_busy)) {
        run_together(workers, task, context, count);
        atomic_flag_clear(&workers->is_busy);
    } else {
        for (int index = 0; index < count; index++)
            task(context, (size_t)index);
    }
}

void workers_release(struct workers *workers) {
    if (workers && workers->process == getpid()) {
        atomic_store(&workers->is_closing, true);
        wake(workers, workers->started);

        for (int i = 0; i < workers->started; i++)
            pthread_join(workers->threads[i], NULL);
        sem_destroy(&workers->wakeup);
    }
    free(workers);
}
