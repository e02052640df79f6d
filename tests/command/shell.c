#include "tests/command/shell.h"

#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

static char script[] = "export CUDA_VISIBLE_DEVICES= DOTRT_CACHE=\"$PWD/cache\"\n"
                       "command=$1 fixtures=$2\n"
                       "dotrt() { \"$command\" \"$@\"; }\n"
                       "eval \"$3\" </dev/null >.out 2>.err";

static void take_text(const char *path, char *text, size_t capacity) {
    text[load_bytes(path, text, capacity - 1)] = '\0';
    cr_assert_eq(unlink(path), 0);
}

struct outcome shell(const char *format, ...) {
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);

    char fixtures[] = TESTS_DIR "/command/fixtures";
    char *words[] = {"sh", "-c", script, "sh", COMMAND_PATH, fixtures, line, NULL};
    pid_t child;
    int status;
    cr_assert_eq(posix_spawnp(&child, "sh", NULL, NULL, words, environ), 0);
    cr_assert_eq(waitpid(child, &status, 0), child);

    struct outcome outcome = {.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1};
    take_text(".out", outcome.out, sizeof outcome.out);
    take_text(".err", outcome.err, sizeof outcome.err);
    return outcome;
}

void expect_words(const char *text, const char *words) {
    cr_expect_not_null(strstr(text, words), "\"%s\" is not in:\n%.2000s", words, text);
}

static struct outcome run_to_status(const char *line, int status) {
    struct outcome outcome = shell("%s", line);
    cr_expect_eq(outcome.status, status, "%s\nends with %d, not %d:\n%.2000s", line, outcome.status,
                 status, outcome.err);
    return outcome;
}

void expect_out(const char *line, int status, const char *words) {
    expect_words(run_to_status(line, status).out, words);
}

void expect_err(const char *line, int status, const char *words) {
    expect_words(run_to_status(line, status).err, words);
}

void save_text(const char *path, const char *text) {
    save_bytes(path, text, strlen(text));
}

json_t *output_as_json(const char *line) {
    json_error_t error;
    json_t *document = json_loads(run_to_status(line, 0).out, 0, &error);
    cr_assert_not_null(document, "%s prints no JSON: %s", line, error.text);
    return document;
}
