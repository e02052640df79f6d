/* A libFuzzer target for the reader of FUZZED_FORMAT. Every program that the reader accepts must
 * also print in both formats, and read back with the same ports. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/formats/source.h"
#include "ir/program.h"

enum {
    /* Inlining can make a short text into a huge program, and printing such a program only slows
     * the search. */
    LARGEST_PRINTED = 5000
};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool condition, const char *complaint, const char *printed) {
    if (condition)
        return;

    fprintf(stderr, "%s\n%s\n", complaint, printed);
    abort();
}

/* Keeps the search from drifting to another reader. */
static bool is_fuzzed_format(const char *bytes, size_t size) {
    char *text;
    dotrt_error *error = source_copy(bytes, size, &text, NULL);
    struct source_parts parts = {text, .line = 1};
    struct scanner scanner = {0};

    bool matches =
        !error && source_next_part(&parts, &scanner) && source_format(scanner) == FUZZED_FORMAT;
    dotrt_error_free(error);
    free(text);
    return matches;
}

static void compare_ports(const dotrt_program *program, const dotrt_program *copy, dotrt_side side,
                          const char *printed) {
    require(program->ports[side].count == copy->ports[side].count, "a port is lost", printed);

    for (int i = 0; i < program->ports[side].count; i++) {
        const dotrt_port *port = dotrt_program_port(program, side, i);
        const dotrt_port *read = dotrt_program_port(copy, side, i);
        require(shape_same_layout(&port->shape, &read->shape) && port->alias == read->alias,
                "a port has changed", printed);
    }
}

static void print_and_read(const dotrt_program *program, dotrt_format format) {
    char *printed;
    dotrt_error *error = dotrt_program_print(program, format, &printed);

    if (error) {
        require(strstr(dotrt_error_message(error), "HLO cannot express") != NULL,
                dotrt_error_message(error), "");
        dotrt_error_free(error);
        return;
    }

    dotrt_program *copy;
    error = dotrt_program_parse(printed, strlen(printed), "printed", &copy);
    require(!error, dotrt_error_message(error), printed);
    compare_ports(program, copy, DOTRT_PARAMETERS, printed);
    compare_ports(program, copy, DOTRT_RESULTS, printed);

    dotrt_program_release(copy);
    dotrt_text_free(printed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (!is_fuzzed_format((const char *)data, size))
        return 0;

    dotrt_program *program;
    dotrt_error_free(dotrt_program_parse((const char *)data, size, "input", &program));

    if (program && program->instructions.count <= LARGEST_PRINTED) {
        print_and_read(program, DOTRT_FORMAT_JSON);
        print_and_read(program, DOTRT_FORMAT_HLO);
    }

    dotrt_program_release(program);
    return 0;
}
