/* The entry point of the dotrt command: the table of subcommands, and error reporting. */
#include "command.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct command commands[] = {
    {"run", "PROGRAM", "Runs a program: JSON, HLO or StableHLO text, or a saved plan.", 1, 1,
     TAKES_COMPILING | TAKES_INPUTS | TAKES_RUNNING | TAKES_RESULTS | TAKES_SELECTION |
         TAKES_DUMP_VALUE,
     command_run},
    {"einsum", "EQUATION SHAPE...", "Runs an einsum, such as 'ij,jk->ik' 'f32[8,4]' 'f32[4,2]'.", 2,
     SIZE_MAX, TAKES_COMPILING | TAKES_INPUTS | TAKES_RUNNING | TAKES_RESULTS, command_einsum},
    {"explain", "PROGRAM", "Shows the thunks, descriptors, solvers and memory. Needs no GPU.", 1, 1,
     TAKES_COMPILING | TAKES_JSON | TAKES_HTML | TAKES_SELECTION | TAKES_OFFLINE, command_explain},
    {"bench", "PROGRAM...", "Times programs, or the GEMMs of another library's log.", 1, SIZE_MAX,
     TAKES_COMPILING | TAKES_INPUTS | TAKES_RUNNING | TAKES_JSON | TAKES_SELECTION |
         TAKES_ALL_SOLVERS | TAKES_HTML | TAKES_TRACE | TAKES_LOG,
     command_bench},
    {"compile", "PROGRAM", "Saves a plan, with its kernels and tuning results.", 1, 1,
     TAKES_COMPILING | TAKES_INPUTS | TAKES_PLAN_OUTPUT | TAKES_ONLY | TAKES_OFFLINE,
     command_compile},
    {"convert", "PROGRAM", "Prints a program in another format.", 1, 1,
     TAKES_FORMAT | TAKES_SELECTION, command_convert},
    {"schema", "", "Prints a JSON Schema of the JSON format.", 0, 0, 0, command_schema},
    {"devices", "", "Lists the devices and libraries that were found, and what is missing.", 0, 0,
     0, command_devices},
    {"replay", "CAPTURE", "Runs the launches that DOTRT_CAPTURE wrote, on any device.", 1, 1,
     TAKES_REPLAYING | TAKES_HTML | TAKES_TRACE, command_replay},
    {"test", "FILE.mlir...", "Runs StableHLO's self-checking files.", 1, SIZE_MAX, TAKES_COMPILING,
     command_test},
};

static const size_t command_count = sizeof commands / sizeof commands[0];

static char message_prefix[32] = "dotrt: ";

/* With line buffering each line is one write, so the lines of different ranks do not mix. */
void name_rank(int rank) {
    snprintf(message_prefix, sizeof message_prefix, "dotrt: rank %d: ", rank);
    (void)setvbuf(stderr, NULL, _IOLBF, BUFSIZ);
}

static char *diverted_message;
static size_t diverted_size;

void divert_failures(char *buffer, size_t size) {
    diverted_message = buffer;
    diverted_size = size;
}

enum status fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (diverted_message) {
        vsnprintf(diverted_message, diverted_size, format, arguments);
    } else {
        fputs(message_prefix, stderr);
        vfprintf(stderr, format, arguments);
        fputs("\n", stderr);
    }
    va_end(arguments);
    return STATUS_ERROR;
}

enum status report(dotrt_error *error) {
    if (!error)
        return STATUS_SUCCESS;

    bool mismatch = dotrt_error_code(error) == DOTRT_MISMATCH;
    fail("%s", dotrt_error_message(error));
    dotrt_error_free(error);
    return mismatch ? STATUS_MISMATCH : STATUS_ERROR;
}

static void print_commands(FILE *stream) {
    fputs("usage: dotrt COMMAND [OPTION]...\n\n", stream);
    for (size_t i = 0; i < command_count; i++)
        fprintf(stream, "  %-8s %-18s %s\n", commands[i].name, commands[i].operands,
                commands[i].summary);

    fputs("\n'dotrt COMMAND --help' lists a command's options, and 'dotrt --version' gives the "
          "version.\n"
          "The exit status is 0 for success, 1 when a comparison fails, and 2 for any error.\n",
          stream);
}

static enum status run_command(const struct command *command, int count, char **words) {
    struct arguments arguments;
    enum status status = arguments_parse(&arguments, command, count, words);

    if (status == STATUS_SUCCESS && arguments.help) {
        printf("usage: dotrt %s %s [OPTION]...\n%s\n\n", command->name, command->operands,
               command->summary);
        print_options(command);
    } else if (status == STATUS_SUCCESS) {
        status = command->run(&arguments);
    }

    arguments_release(&arguments);
    return status;
}

static enum status dispatch(int count, char **words) {
    if (count == 0) {
        print_commands(stderr);
        return STATUS_ERROR;
    }

    if (strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0 ||
        strcmp(words[0], "help") == 0) {
        print_commands(stdout);
        return STATUS_SUCCESS;
    }
    if (strcmp(words[0], "--version") == 0) {
        printf("dotrt %s\n", dotrt_version());
        return STATUS_SUCCESS;
    }

    for (size_t i = 0; i < command_count; i++) {
        if (strcmp(words[0], commands[i].name) == 0)
            return run_command(&commands[i], count - 1, words + 1);
    }
    return fail("there is no command '%s'; 'dotrt --help' lists them", words[0]);
}

int main(int count, char **words) {
    signals_handle(NULL);
    enum status status = dispatch(count - 1, words + 1);

    if (fflush(stdout) != 0 || ferror(stdout))
        status = fail("cannot write the output: %s", strerror(errno));
    return (int)status;
}
