/* Generated kernels compile. This needs the toolkit, but no GPU. */
#include "tests/support/harness.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/libraries.h"
#include "tests/support/every_operation.h"
#include "tests/support/random_program.h"

static struct compiler_library load_or_skip(void) {
    struct compiler_library library;
    dotrt_error *error = load_compiler(&library);

    if (error && !getenv("DOTRT_REQUIRE_NVRTC")) {
        dotrt_error_free(error);
        cr_skip_test("no NVRTC");
    }
    ASSERT_OK(error);
    return library;
}

static dotrt_error *compile(const struct compiler_library *library, struct kernel_module *module,
                            int architecture) {
    void *cubin;
    ARENA_GUARD(module->arena);
    TRY(compile_kernels(library, kernel_module_source(module), architecture, &cubin));

    cr_expect(module->count > 0 && memcmp(cubin, "\177ELF", 4) == 0);
    free(cubin);
    arena_release(module->arena);
    return NULL;
}

static void compile_random_programs(uint64_t first, uint64_t end, int architecture) {
    struct compiler_library library = load_or_skip();
    struct arena arena = {0};
    struct kernel_module module = {.arena = &arena};

    for (uint64_t seed = first; seed < end; seed++) {
        dotrt_program *program;
        ASSERT_OK(random_program(RECIPE_PROGRAM, seed, &program));
        ASSERT_OK(add_kernels(&module, program));
    }
    ASSERT_OK(compile(&library, &module, architecture));
}

Test(nvrtc, compiles_random_programs_for_hopper) {
    compile_random_programs(0, 60, 90);
}

Test(nvrtc, compiles_random_programs_for_turing) {
    compile_random_programs(60, 80, 75);
}

Test(nvrtc, compiles_every_operation_in_each_kind_of_type) {
    static const dotrt_type types[] = {DOTRT_PRED,       DOTRT_S4,   DOTRT_U16, DOTRT_S64,
                                       DOTRT_F8E5M2FNUZ, DOTRT_BF16, DOTRT_F64, DOTRT_C64};
    struct compiler_library library = load_or_skip();
    struct arena arena = {0};
    struct kernel_module module = {.arena = &arena};

    for (int i = 0; i < COUNT_OF(types); i++) {
        dotrt_program *program;
        ASSERT_OK(every_operation(types[i], 4, &program));
        ASSERT_OK(add_kernels(&module, program));
    }
    ASSERT_OK(compile(&library, &module, 90));
}
