/* Taking single instructions out of a module that dotrt cannot run as a whole. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "tests/formats/support.h"

static dotrt_error *take(const dotrt_module *module, const char *name, dotrt_program **program) {
    return dotrt_module_program(module, &(dotrt_selection){sizeof(dotrt_selection), name}, program);
}

static void expect_dot(const dotrt_module *module, size_t index, const char *name,
                       const char *operand, const char *shape) {
    dotrt_program *program;
    cr_assert_str_eq(dotrt_module_dot(module, index), name);
    ASSERT_OK(take(module, name, &program));
    expect_port(program, DOTRT_PARAMETERS, 0, operand, shape, -1);
    dotrt_program_release(program);
}

Test(parts, shapes_are_inferred_past_unsupported_instructions) {
    dotrt_module *module;
    dotrt_program *program;
    ASSERT_OK(dotrt_module_load(FIXTURE("parts.hlo"), &module));

    expect_dot(module, 0, "inner.first", "x", "f32[5,5]");
    expect_dot(module, 1, "first", "taken", "f32[2,3]");
    expect_error(take(module, "second", &program), DOTRT_UNSUPPORTED, "is outside dotrt's scope");
    expect_dot(module, 3, "third", "first", "f32[3,3]");
    dotrt_module_release(module);
}

Test(parts, stablehlo_lists_every_dot) {
    dotrt_module *module;
    dotrt_program *program;
    ASSERT_OK(dotrt_module_load(FIXTURE("parts.mlir"), &module));

    expect_error(take(module, NULL, &program), DOTRT_UNSUPPORTED,
                 "parts.mlir:3: instruction '0': the operation 'chlo.scan'");
    expect_dot(module, 0, "1", "0#1", "f32[2,3]");
    expect_dot(module, 1, "inner.1", "x", "f32[5]");
    cr_expect_null(dotrt_module_dot(module, 2));

    for (int i = 0; i < 2; i++) {
        ASSERT_OK(take(module, i == 0 ? "x" : "p['x']", &program));
        expect_port(program, DOTRT_PARAMETERS, 0, "p['x']", "f32[2,3]", -1);
        dotrt_program_release(program);
    }
    dotrt_module_release(module);
}

Test(parts, json_gives_the_instructions_of_its_entry) {
    const char text[] =
        "{\"format\": \"dotrt.program/1\", \"computations\": [{\"name\": \"main\", "
        "\"instructions\": ["
        "{\"name\": \"p\", \"op\": \"parameter\"}, {\"name\": \"y\", \"op\": \"negate\", "
        "\"operands\": [\"p\"]}], \"results\": [\"y\"]}], \"instructions\": ["
        "{\"name\": \"w\", \"op\": \"parameter\", \"shape\": \"f32[3]\", \"file\": "
        "\"w.safetensors\"},"
        "{\"name\": \"c\", \"op\": \"call\", \"operands\": [\"w\"], \"to_apply\": \"main\"},"
        "{\"name\": \"y\", \"op\": \"dot\", \"operands\": [\"c\", \"w\"]}], \"results\": [\"y\"]}";
    dotrt_module *module;
    dotrt_program *program;
    ASSERT_OK(dotrt_module_parse(text, sizeof text - 1, NULL, &module));

    expect_dot(module, 0, "y", "c", "f32[3]");
    ASSERT_OK(take(module, "c", &program));
    cr_expect_str_eq(dotrt_program_port(program, DOTRT_PARAMETERS, 0)->file, "w.safetensors");
    dotrt_program_release(program);
    dotrt_module_release(module);
}

static double seconds_for_each_dot(int count) {
    char path[] = "/tmp/dotrt-parts-XXXXXX";
    FILE *file = fdopen(mkstemp(path), "w");
    cr_assert_not_null(file);

    for (int i = 0; i < count; i++)
        fprintf(file, "f%d { p = f32[4] parameter(0) q = negate(p) r = dot(q, q) }\n", i);
    fprintf(file, "ENTRY main { h0 = f32[] parameter(0)\n");
    for (int i = 0; i < count; i++)
        fprintf(file, "h%d = dot(h%d, h%d)\n", i + 1, i, i);
    fprintf(file, "s = fft(h%d) }", count);
    cr_assert_eq(fclose(file), 0);

    dotrt_module *module;
    ASSERT_OK(dotrt_module_load(path, &module));
    unlink(path);

    clock_t start = clock();
    for (int i = 0; i < 2 * count; i++) {
        dotrt_program *program;
        ASSERT_OK(take(module, dotrt_module_dot(module, (size_t)i), &program));
        dotrt_program_release(program);
    }

    dotrt_module_release(module);
    return (double)(clock() - start) / CLOCKS_PER_SEC;
}

Test(parts, extracting_costs_no_more_in_a_larger_module) {
    double small = seconds_for_each_dot(500), large = seconds_for_each_dot(10000);
    cr_expect_lt(large, 100 * small, "20 times the dots take %g s against %g s", large, small);
}
