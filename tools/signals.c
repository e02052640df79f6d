/* While a temporary file has a name, the library blocks signals in the thread that writes it, which
 * is the main one. The system would then deliver a signal to a thread of OpenBLAS or CUDA, and end
 * the process at once. So every thread passes the signals that end the command to the main one. */
#include "command.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static pthread_t main_thread;
static const char *volatile last_words;

static void end_command(int number) {
    if (!pthread_equal(pthread_self(), main_thread)) {
        (void)pthread_kill(main_thread, number);
    } else if (last_words && number == SIGTERM) {
        (void)!write(STDERR_FILENO, last_words, strlen(last_words));
        _exit(128 + number);
    } else {
        (void)signal(number, SIG_DFL);
        (void)raise(number);
    }
}

void signals_handle(const char *words_at_sigterm) {
    static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    main_thread = pthread_self();
    last_words = words_at_sigterm;

    /* What the command was started to ignore, as by nohup, stays ignored. */
    for (size_t i = 0; i < sizeof numbers / sizeof numbers[0]; i++) {
        struct sigaction earlier, action = {.sa_handler = end_command, .sa_flags = SA_RESTART};
        if (sigaction(numbers[i], NULL, &earlier) == 0 && earlier.sa_handler != SIG_IGN)
            (void)sigaction(numbers[i], &action, NULL);
    }
}
