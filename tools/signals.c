/* Forwards terminating signals to the main thread. While a temporary file is visible, the library
 * blocks signals in the thread that writes the file, which is the main thread. The kernel would
 * then deliver a signal to a thread of OpenBLAS or CUDA, and kill the process with the file left
 * behind. */
#include "command.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static pthread_t main_thread;
static const char *volatile termination_message;

static void end_command(int number) {
    if (!pthread_equal(pthread_self(), main_thread)) {
        (void)pthread_kill(main_thread, number);
    } else if (termination_message && number == SIGTERM) {
        (void)!write(STDERR_FILENO, termination_message, strlen(termination_message));
        _exit(128 + number);
    } else {
        (void)signal(number, SIG_DFL);
        (void)raise(number);
    }
}

void signals_handle(const char *sigterm_message) {
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    main_thread = pthread_self();
    termination_message = sigterm_message;

    /* A signal that was ignored at startup, as under nohup, stays ignored. */
    for (size_t i = 0; i < sizeof numbers / sizeof numbers[0]; i++) {
        struct sigaction earlier, action = {.sa_handler = end_command, .sa_flags = SA_RESTART};
        if (sigaction(numbers[i], NULL, &earlier) == 0 && earlier.sa_handler != SIG_IGN)
            (void)sigaction(numbers[i], &action, NULL);
    }
}
