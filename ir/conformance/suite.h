/* The conformance runner: StableHLO's self-checking test files, as programs to run and checks on
 * their results. */
#pragma once

#include "ir/conformance/rules.h"
#include "ir/data/arrays.h"

/* A check, with the two values that it compares and the program results that hold those values. */
struct case_check {
    struct rule rule;
    int line;
    int actual, expected;
    int actual_result, expected_result; /* expected_result is -1 for a constant */
};

struct test_case {
    dotrt_case declared;

    /* The case as written, before its constants became parameters. Values have the same numbers in
     * both programs. */
    dotrt_program *written;
    dotrt_arrays *parameters;
    struct case_check *checks;
};

struct dotrt_suite {
    struct arena arena;
    const char *source;
    LIST(struct test_case *) cases;
};
