/* Generated kernels compile. This needs the toolkit, but no GPU. */
#include "tests/support/harness.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/cuda/driver/libraries.h"
#include "tests/support/every_operation.h"
#include "tests/support/guard.h"
#include "tests/support/random_program.h"

static struct compiler_library load_or_skip(void) {
    struct compiler_library library;
    dotrt_error *error = load_compiler(library_search_for(0, 0), &library);

    if (error && !getenv("DOTRT_REQUIRE_NVRTC")) {
        dotrt_error_free(error);
        cr_skip_test("no NVRTC");
    }
    ASSERT_OK(error);
    return library;
}

static dotrt_error *compile(const struct compiler_library *library, struct kernel_module *module,
                            int architecture) {
    struct record cubin;
    GUARD_ALLOCATIONS();
    TRY(compile_kernels(library, module->arena, kernel_module_source(module, 0, 1),
                        (struct compiler_options){architecture}, &cubin));

    cr_expect(module->texts.count > 0 && memcmp(cubin.bytes, "\177ELF", 4) == 0);
    arena_release(module->arena);
    return NULL;
}

static void compile_random_programs(enum recipe recipe, uint64_t first, uint64_t end,
                                    int architecture) {
    struct compiler_library library = load_or_skip();
    GUARD_TEST();
    struct arena arena = {0};
    struct kernel_module module = {.arena = &arena};

    for (uint64_t seed = first; seed < end; seed++) {
        dotrt_program *program;
        ASSERT_OK(random_program(recipe, seed, &program));
        ASSERT_OK(add_kernels(&module, program, architecture));
    }
    ASSERT_OK(compile(&library, &module, architecture));
}

/* The architecture reaches the digest only through the -arch flag. */
Test(nvrtc, keys_kernels_by_the_flags) {
    struct digest_text hopper = digest_text(compiler_input_digest(90));

    cr_expect(strcmp(hopper.string, digest_text(compiler_input_digest(90)).string) == 0);
    cr_expect(strcmp(hopper.string, digest_text(compiler_input_digest(80)).string) != 0);
}

static nvrtcResult compile_nothing(nvrtcProgram program, int count, const char *const *flags) {
    (void)program, (void)count, (void)flags;
    return NVRTC_SUCCESS;
}

/* The test's own executable plays another build of the library. */
Test(nvrtc, keys_kernels_by_the_build_of_the_library) {
    struct compiler_library library = load_or_skip(), again = load_or_skip(), other = library;
    other.nvrtcCompileProgram = compile_nothing;

    cr_expect(strcmp(compiler_build(&library).string, compiler_build(&again).string) == 0);
    cr_expect(strcmp(compiler_build(&library).string, compiler_build(&other).string) != 0);
}

/* A reduced row, attention's queries and keys, and a long m of small matrices all vary. */
static const char named_program[] =
    "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"
    "ENTRY e {\nx = f32[4096,n<=%d] parameter(0)\nzero = f32[] constant(0)\n"
    "total = reduce(x, zero), dimensions={1}, to_apply=sum\n"
    "totals = f32[4096,n] broadcast(total), dimensions={0}\nrows = divide(x, totals)\n"
    "q = f16[64,n,64] parameter(1)\ns = einsum(q, q), equation=\"bmd,bnd->bmn\"\np = abs(s)\n"
    "attention = einsum(p, q), equation=\"bmn,bnd->bmd\"\n"
    "tall = c64[n,3] parameter(2)\nturn = c64[3,3] parameter(3)\n"
    "small = einsum(tall, turn), equation=\"mk,kn->mn\"\n"
    "ROOT all = tuple(rows, attention, small)\n}";

Test(nvrtc, neighbouring_buckets_share_kernels_that_compile) {
    struct compiler_library library = load_or_skip();
    GUARD_TEST();
    struct arena arena = {0};
    struct kernel_module module = {.arena = &arena};

    ASSERT_OK(add_kernels(&module, parse(named_program, 959), 90));
    ASSERT_OK(add_kernels(&module, parse(named_program, 895), 90));
    cr_expect_eq(module.texts.count, 3);
    ASSERT_OK(compile(&library, &module, 90));
}

Test(nvrtc, compiles_random_programs_for_hopper) {
    compile_random_programs(RECIPE_PROGRAM, 0, 60, 90);
}

Test(nvrtc, compiles_indexed_copies) {
    compile_random_programs(RECIPE_INDEXING, 0, 12, 90);
}

Test(nvrtc, compiles_random_programs_for_turing) {
    compile_random_programs(RECIPE_PROGRAM, 60, 80, 75);
}

Test(nvrtc, compiles_random_programs_with_dynamic_shapes) {
    struct compiler_library library = load_or_skip();
    GUARD_TEST();
    struct arena arena = {0};
    struct kernel_module module = {.arena = &arena};

    for (uint64_t seed = 80; seed < 120; seed++) {
        dotrt_program *program;
        ASSERT_OK(random_program(RECIPE_PROGRAM, seed, &program));
        ASSERT_OK(add_kernels(&module, program, 90));
    }
    ASSERT_OK(compile(&library, &module, 90));
}

Test(nvrtc, compiles_each_family_for_hopper_in_several_configs) {
    struct compiler_library library = load_or_skip();
    GUARD_TEST();
    struct arena arena = {0};
    struct kernel_module module = {.arena = &arena};

    for (enum recipe recipe = RECIPE_SKINNY; recipe <= RECIPE_HOPPER; recipe++) {
        const char *solver = recipe_solver(recipe);

        /* A solver declines some programs of its recipe. */
        for (uint64_t seed = 0; seed < 3 || !strstr(text_string(&module.includes), solver);
             seed++) {
            dotrt_program *program;
            cr_assert_lt(seed, 20, "%s took nothing", solver);
            ASSERT_OK(random_program(recipe, seed, &program));
            ASSERT_OK(add_forced_kernels(&module, program, solver, 90));
        }
    }
    ASSERT_OK(compile(&library, &module, 90));
}

Test(nvrtc, compiles_every_operation_in_each_kind_of_type) {
    static const dotrt_type types[] = {DOTRT_PRED, DOTRT_S4,         DOTRT_U16,
                                       DOTRT_S64,  DOTRT_F8E5M2FNUZ, DOTRT_BF16,
                                       DOTRT_F64,  DOTRT_C64,        DOTRT_F4E2M1FN};
    struct compiler_library library = load_or_skip();
    GUARD_TEST();
    struct arena arena = {0};
    struct kernel_module module = {.arena = &arena};

    for (int i = 0; i < COUNT_OF(types); i++) {
        dotrt_program *program;
        ASSERT_OK(every_operation(types[i], 4, &program));
        ASSERT_OK(add_kernels(&module, program, 90));
    }
    ASSERT_OK(compile(&library, &module, 90));
}

Test(nvrtc, compiles_ragged_dots_for_each_tensor_core) {
    static const char *const types[][2] = {
        {"s8", "s32"}, {"f16", "f16"}, {"f8e4m3fn", "bf16"}, {"f32", "f32"}, {"f64", "f64"}};
    struct compiler_library library = load_or_skip();
    GUARD_TEST();
    struct arena arena = {0};
    struct kernel_module module = {.arena = &arena};

    for (int i = 0; i < COUNT_OF(types); i++) {
        dotrt_program *program =
            parse("x = %s[600,64] parameter(0)\n"
                  "w = %s[3,64,50] parameter(1)\n"
                  "sizes = s32[3] parameter(2)\n"
                  "ROOT y = %s[600,50] ragged-dot(x, w, sizes), lhs_contracting_dims={1}, "
                  "rhs_contracting_dims={1}, lhs_ragged_dims={0}, rhs_group_dims={0}, "
                  "algorithm=dot_tf32_tf32_f32",
                  types[i][0], types[i][0], types[i][1]);
        ASSERT_OK(add_kernels(&module, program, 80));
    }

    cr_expect_null(strstr(kernel_module_source(&module, 0, 1), "plain_tile"));
    ASSERT_OK(compile(&library, &module, 80));
}

/* Four sums would not fit if each had its own shared memory. */
Test(nvrtc, compiles_many_wide_column_sums_in_one_kernel) {
    struct compiler_library library = load_or_skip();
    GUARD_TEST();
    struct arena arena = {0};
    struct kernel_module module = {.arena = &arena};

    ASSERT_OK(add_kernels(
        &module,
        parse("sum { a = c64[] parameter(0)  b = c64[] parameter(1)  ROOT c = c64[] add(a, b) }\n"
              "ENTRY main {\n"
              "zero = c64[] constant((0, 0))\n"
              "a = c64[512,64] parameter(0)\n"
              "b = c64[512,64] negate(a)\n"
              "c = c64[512,64] sqrt(a)\n"
              "d = c64[512,64] multiply(a, a)\n"
              "sa = c64[64] reduce(a, zero), dimensions={0}, to_apply=sum\n"
              "sb = c64[64] reduce(b, zero), dimensions={0}, to_apply=sum\n"
              "sc = c64[64] reduce(c, zero), dimensions={0}, to_apply=sum\n"
              "sd = c64[64] reduce(d, zero), dimensions={0}, to_apply=sum\n"
              "ab = c64[64] add(sa, sb)\n"
              "cd = c64[64] add(sc, sd)\n"
              "ROOT all = c64[64] add(ab, cd)\n}"),
        90));

    cr_expect_eq(module.texts.count, 1);
    ASSERT_OK(compile(&library, &module, 90));
}
