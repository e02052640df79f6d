/* StableHLO's self-checking files, as programs to run and checks on their results. */
#pragma once

#include "ir/conformance/rules.h"
#include "ir/data/arrays.h"

/* A check, with the values that it compares and the results that hold them. */
struct case_check {
    struct rule rule;
    int line;
    int actual, expected;
    int actual_result, expected_result; /* the second is -1 for a constant */
};

struct test_case {
    dotrt_case declared;

    /* With the constants still in it. It numbers its values as the declared program does. */
    dotrt_program *written;
    dotrt_arrays *parameters;
    struct case_check *checks;
};

struct dotrt_suite {
    struct arena arena;
    const char *source;
    LIST(struct test_case *) cases;
};
