/* What the tests of the text formats share. */
#pragma once

#include <criterion/criterion.h>
#include <string.h>

#include "base/numbers.h"
#include "base/text.h"
#include "ir/program.h"

#define FIXTURE(name) TESTS_DIR "/formats/" name

#define ASSERT_OK(call)                                                                            \
    do {                                                                                           \
        dotrt_error *error_ = (call);                                                              \
        cr_assert_null(error_, "%s", dotrt_error_message(error_));                                 \
    } while (0)

/* A text that must be refused, with the expected error code and words of the message. */
struct refusal {
    const char *text;
    dotrt_code code;
    const char *message;
};

/* These functions fail the test on an error. Messages call the text "test". */
dotrt_program *parse(const char *text);
dotrt_program *load(const char *path);
dotrt_program *print_and_parse(const dotrt_program *program, dotrt_format format);
const struct instruction *named(const dotrt_program *program, const char *name);

/* Consumes the error. */
void expect_error(dotrt_error *error, dotrt_code code, const char *message);
void expect_refusals(const struct refusal *refusals, int count);

/* Lists are written "1,2", and operands "a,b". */
void expect_list(struct int_list list, const char *expected);
void expect_instruction(const dotrt_program *program, const char *name, enum op op,
                        const char *operands, const char *shape);
void expect_port(const dotrt_program *program, dotrt_side side, int index, const char *name,
                 const char *shape, int alias);

/* The same instructions in the same order, and the same ports; names may differ. */
void expect_same_program(const dotrt_program *actual, const dotrt_program *expected);
