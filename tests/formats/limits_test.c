/* Files, and input at and beyond the limits. */
#include <stdlib.h>
#include <unistd.h>

#include "ir/formats/import/syntax.h"
#include "tests/formats/support.h"
#include "tests/support/guard.h"

enum {
    CHAIN_LENGTH = 100000
};

TestSuite(limits, .timeout = 60);

static void repeat(struct text *text, const char *string, int count) {
    for (int i = 0; i < count; i++)
        text_add(text, string);
}

/* Empties the text. */
static void expect_over_limit(struct text *text, const char *message) {
    expect_refusals(&(struct refusal){text_string(text), DOTRT_UNSUPPORTED, message}, 1);
    text->length = 0;
}

/* Each function calls the one before it `calls` times. */
static void write_call_tree(struct text *text, int depth, int calls) {
    text_add(text, "f0 { v0 = f32[] parameter(0) v1 = negate(v0) }\n");

    for (int f = 1; f <= depth; f++) {
        text_printf(text, "f%d { v0 = f32[] parameter(0)\n", f);
        for (int i = 0; i < calls; i++)
            text_printf(text, " v%d = call(v%d), to_apply=f%d\n", i + 1, i, f - 1);
        text_add(text, "}\n");
    }
}

Test(limits, calls) {
    GUARD_TEST();
    struct arena arena = {0};
    struct text text = {&arena};

    write_call_tree(&text, 60, 2);
    expect_over_limit(&text, "passes the limit of 1000000 instructions");

    write_call_tree(&text, MAX_CALL_DEPTH + 1, 1);
    expect_over_limit(&text, "calls nest deeper than the limit of 128");

    write_call_tree(&text, MAX_CALL_DEPTH, 1);
    dotrt_program *program = parse(text.bytes);
    cr_expect_eq(program->instructions.count, 2);

    dotrt_program_release(program);
    arena_release(&arena);
}

Test(limits, nesting) {
    static const char *const cases[][2] = {
        {"x = ", "("},
        {"func.func @main(%x: ", "tuple<"},
        {"", "module {"},
        {"func.func @main() {", "\"stablehlo.reduce\"() ({"},
        {"func.func @main() { stablehlo.dot ", "dot_dimension_numbers = <"},
    };
    GUARD_TEST();
    struct arena arena = {0};
    struct text text = {&arena};

    for (int i = 0; i < COUNT_OF(cases); i++) {
        text_add(&text, cases[i][0]);
        repeat(&text, cases[i][1], CHAIN_LENGTH);
        expect_over_limit(&text, "nesting is deeper than the limit of 64");
    }

    for (int doubling = 0; doubling < 2; doubling++) {
        text_add(&text, "t0 = f32[] parameter(0)\n");
        for (int i = 0; i < 100; i++)
            text_printf(&text, "t%d = tuple(t%d, t%d)\n", i + 1, i, doubling ? i : 0);
        expect_over_limit(&text, doubling ? "limit of 1000000 elements" : "limit of 64");
    }
    arena_release(&arena);
}

Test(limits, a_long_chain_written_backwards) {
    GUARD_TEST();
    struct arena arena = {0};
    struct text text = {&arena};

    text_add(&text, "ROOT ");
    for (int i = CHAIN_LENGTH; i > 0; i--)
        text_printf(&text, "v%d = negate(v%d)\n", i, i - 1);
    text_add(&text, "v0 = f32[] parameter(0)");

    dotrt_program *program = parse(text.bytes);
    cr_assert_eq(program->instructions.count, CHAIN_LENGTH + 1);
    cr_expect_str_eq(program_at(program, 12345)->name, "v12345");

    dotrt_program_release(program);
    arena_release(&arena);
}

Test(limits, a_binary_module_is_refused_with_how_to_export_text) {
    static const struct refusal refusals[] = {
        {"ML\xefR\x0dStableHLO", DOTRT_UNSUPPORTED, "test: this is MLIR bytecode"},
        {"\x0a\x05jit_f\x12\x04main", DOTRT_UNSUPPORTED, "--xla_dump_hlo_as_text"},
        {"name: \"jit_f\"\nentry_computation_name: \"main\"", DOTRT_UNSUPPORTED, "HLO proto"},
        {"\xff\xfeH", DOTRT_UNSUPPORTED, "UTF-16"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}

Test(limits, files) {
    char path[] = "/tmp/dotrt_formats_XXXXXX";
    int file = mkstemp(path);
    dotrt_program *program;

    cr_assert_geq(file, 0);
    cr_assert_eq(ftruncate(file, (off_t)MAX_TEXT_BYTES + 1), 0);
    expect_error(dotrt_program_load(path, &program), DOTRT_UNSUPPORTED, "limit of 512 MiB");

    cr_assert(close(file) == 0 && unlink(path) == 0);
    expect_error(dotrt_program_load(path, &program), DOTRT_IO, "No such file");
    expect_error(dotrt_program_load(TESTS_DIR, &program), DOTRT_IO, "directory");
    expect_error(dotrt_program_load("/dev/zero", &program), DOTRT_UNSUPPORTED, "binary");
}

Test(limits, standard_input_from_a_pipe) {
    static const char text[] = "x = s8[7] parameter(0)";
    int ends[2];

    cr_assert_eq(pipe(ends), 0);
    cr_assert_eq(write(ends[1], text, strlen(text)), (ssize_t)strlen(text));
    cr_assert(close(ends[1]) == 0 && dup2(ends[0], STDIN_FILENO) == STDIN_FILENO);

    dotrt_program *program = load("-");
    expect_port(program, DOTRT_RESULTS, 0, "x", "s8[7]", -1);
    dotrt_program_release(program);
}
