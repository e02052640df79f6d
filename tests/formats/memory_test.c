/* Fails each allocation in turn, and all after it: jansson drops a character from a token if only
 * one of its allocations fails. */
#include <stdlib.h>

#include "ir/formats/source.h"
#include "tests/formats/support.h"
#include "tests/support/allocations.h"

TestSuite(memory, .init = include_janssons_allocations);

static const char *const fixtures[] = {
    FIXTURE("version_1.json"),        FIXTURE("features.hlo"),
    FIXTURE("features_pretty.mlir"),  FIXTURE("features_loop.mlir"),
    FIXTURE("regions.hlo"),           FIXTURE("regions.mlir"),
    FIXTURE("features_generic.mlir"), FIXTURE("features_bounded.mlir"),
    FIXTURE("features_sharded.hlo"),  FIXTURE("version_1_named.json"),
    FIXTURE("producers.mlir"),        FIXTURE("producers.hlo"),
    FIXTURE("symbolic.mlir")};

static void fail_each_allocation(dotrt_error *(*attempt)(const char *), const char *argument) {
    for (long count = 0;; count++) {
        long before = live_allocations();
        fail_allocation(count, true);
        dotrt_error *error = attempt(argument);
        restore_allocations();

        if (error)
            expect_error(error, DOTRT_OUT_OF_MEMORY, "out of host memory");
        cr_assert_eq(live_allocations(), before, "failing allocation %ld of %s leaks", count,
                     argument);

        if (!error) {
            cr_expect_gt(count, 1);
            return;
        }
    }
}

static dotrt_error *load_and_print(const char *path) {
    dotrt_program *program;
    TRY(dotrt_program_load(path, &program));

    char *text;
    dotrt_error *error = dotrt_program_print(program, DOTRT_FORMAT_JSON, &text);
    dotrt_text_free(text);
    dotrt_program_release(program);
    return error;
}

Test(memory, reading_and_printing) {
    for (int i = 0; i < COUNT_OF(fixtures); i++)
        fail_each_allocation(load_and_print, fixtures[i]);
}

static dotrt_error *take_part(const char *path) {
    dotrt_module *module;
    TRY(dotrt_module_load(path, &module));

    dotrt_selection selection = {sizeof selection, .only = dotrt_module_dot(module, 1)};
    dotrt_program *program;
    dotrt_error *error = dotrt_module_program(module, &selection, &program);
    dotrt_program_release(program);
    dotrt_module_release(module);
    return error;
}

Test(memory, taking_out_a_part) {
    fail_each_allocation(take_part, FIXTURE("parts.hlo"));
}

/* The results are left as zeros, which no case expects. */
static dotrt_error *judge_zeros(const dotrt_suite *suite) {
    dotrt_arrays *results;
    TRY(dotrt_arrays_create(dotrt_suite_case(suite, 0)->program, DOTRT_RESULTS, &results));

    size_t by_bound;
    dotrt_error *error = dotrt_suite_judge(suite, 0, results, &by_bound);
    dotrt_arrays_release(results);
    cr_assert_not_null(error);
    if (dotrt_error_code(error) != DOTRT_MISMATCH)
        return error;

    dotrt_error_free(error);
    return NULL;
}

static dotrt_error *load_and_judge(const char *path) {
    dotrt_suite *suite;
    TRY(dotrt_suite_load(path, &suite));

    dotrt_error *error = judge_zeros(suite);
    dotrt_suite_release(suite);
    return error;
}

Test(memory, self_checking_files) {
    fail_each_allocation(load_and_judge, TESTS_DIR "/command/fixtures/checks.mlir");
}

static dotrt_error *add_chain(dotrt_builder *builder) {
    dotrt_instruction parameter = {sizeof parameter, "parameter",
                                   .shape = &(dotrt_shape){DOTRT_F32}};
    dotrt_value value;
    TRY(dotrt_builder_add(builder, &parameter, &value));

    for (int i = 0; i < 300; i++) {
        dotrt_instruction reverse = {sizeof reverse, "reverse", NULL,
                                     &value,         1,         .attributes = "dimensions={}"};
        TRY(dotrt_builder_add(builder, &reverse, &value));
    }
    return dotrt_builder_result(builder, value, NULL, -1);
}

static dotrt_error *build(const char *name) {
    dotrt_builder *builder;
    TRY(dotrt_builder_create(name, &builder));

    dotrt_error *error = add_chain(builder);
    dotrt_builder_release(builder);
    return error;
}

Test(memory, building) {
    fail_each_allocation(build, "chain");
}

/* A text cut anywhere is a smaller program, or an error that names the file. */
Test(memory, truncated_texts_leak_nothing) {
    for (int i = 0; i < COUNT_OF(fixtures); i++) {
        char *text;
        ASSERT_OK(source_load(fixtures[i], &text, NULL));
        long before = live_allocations();

        for (size_t size = 0; text[size]; size++) {
            dotrt_program *program;
            dotrt_error *error = dotrt_program_parse(text, size, "cut", &program);
            if (error && strncmp(dotrt_error_message(error), "cut:", 4) != 0)
                cr_assert_fail("%s", dotrt_error_message(error));

            dotrt_error_free(error);
            dotrt_program_release(program);
        }

        cr_expect_eq(live_allocations(), before, "%s leaks", fixtures[i]);
        free(text);
    }
}
