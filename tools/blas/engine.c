/* Runs intercepted calls through dotrt, on one CPU device with a pool of BLAS handles. They are
 * released as the process exits, which prints the profile. */
#include "intercept.h"

#include <pthread.h>
#include <stdio.h>

enum {
    MAX_IDLE_HANDLES = 256
};

static pthread_once_t opening = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static dotrt_device *device; /* NULL if the device could not be opened, or has been closed */
static dotrt_blas *idle[MAX_IDLE_HANDLES];
static int idle_count;

static void take_lock(void) {
    pthread_mutex_lock(&lock);
}

static void give_lock(void) {
    pthread_mutex_unlock(&lock);
}

/* The host program owns the threading, so dotrt starts no threads. */
static void open_device(void) {
    dotrt_device_options options = {sizeof options, .flags = DOTRT_NO_CACHE, .threads = 1};
    if (pthread_atfork(take_lock, give_lock, give_lock) != 0)
        return;

    dotrt_error *error = dotrt_device_open("cpu", &options, &device);
    if (error)
        fprintf(stderr, "dotrt: %s; so it takes no calls\n", dotrt_error_message(error));
    dotrt_error_free(error);
}

__attribute__((destructor)) static void close_device(void) {
    take_lock();
    while (idle_count > 0)
        dotrt_blas_release(idle[--idle_count]);

    dotrt_device_release(device);
    device = NULL;
    give_lock();
}

static dotrt_blas *borrow_handle(void) {
    dotrt_blas *blas = NULL;
    pthread_once(&opening, open_device);

    take_lock();
    if (idle_count > 0)
        blas = idle[--idle_count];
    else if (device)
        dotrt_error_free(dotrt_blas_create(device, NULL, &blas));
    give_lock();
    return blas;
}

static void return_handle(dotrt_blas *blas) {
    take_lock();
    if (device && idle_count < MAX_IDLE_HANDLES)
        idle[idle_count++] = blas;
    else
        dotrt_blas_release(blas);
    give_lock();
}

/* check_numerics fails a call that has already begun, and BLAS cannot return an error. So the
 * failure is printed, and the call counts as done. */
static bool run_call(dotrt_blas *blas, const dotrt_call *call) {
    dotrt_error *error = dotrt_blas_run(blas, call, 1, NULL);

    bool is_flagged = dotrt_error_code(error) == DOTRT_MISMATCH;
    if (is_flagged)
        fprintf(stderr, "dotrt: %s\n", dotrt_error_message(error));

    dotrt_error_free(error);
    return !error || is_flagged;
}

bool run_product(const struct product *product) {
    dotrt_scalar alpha = {product->alpha}, beta = {product->beta};
    dotrt_call call = product->call;
    call.alpha = &alpha;
    call.beta = &beta;

    dotrt_blas *blas = borrow_handle();
    if (!blas)
        return false;

    bool has_run = run_call(blas, &call);
    return_handle(blas);
    return has_run;
}
