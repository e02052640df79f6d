#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/formats/support.h"

enum {
    ROUND_TRIP_ELEMENTS = 1 << 16
};

#define HLO(shape, literal) "c = " shape " constant(" literal ")"
#define MLIR(type, literal)                                                                        \
    "func.func @main() -> tensor<" type "> { %c = stablehlo.constant dense<" literal               \
    "> : tensor<" type "> return %c : tensor<" type "> }"
#define JSON(shape, literal)                                                                       \
    "{\"format\": \"dotrt.program/1\", \"results\": [\"c\"], \"instructions\": [{\"name\": "       \
    "\"c\", "                                                                                      \
    "\"op\": \"constant\", \"shape\": \"" shape "\", \"literal\": " literal "}]}"

/* The stored bytes, as one little-endian number. */
static uint64_t bits_of(const char *text) {
    dotrt_program *program = parse(text);
    const struct instruction *constant = named(program, "c");
    int64_t count = constant->attributes.splat ? 1 : shape_elements(&constant->shape);
    uint64_t bits = 0;

    memcpy(&bits, constant->attributes.literal,
           min64(type_array_bytes(constant->shape.type, count), sizeof bits));
    dotrt_program_release(program);
    return bits;
}

Test(literal, bits) {
    static const struct {
        const char *text;
        uint64_t bits;
    } cases[] = {
        {HLO("f32[]", "1.5"), 0x3fc00000},
        {HLO("f32[]", "-.015e+2"), 0xbfc00000},
        {HLO("f32[]", "-0"), 0x80000000},
        {HLO("f32[]", "1e-99999999999999999999999"), 0},
        {HLO("f32[]", "-nan(0x12)"), 0xff800012},
        {HLO("f64[]", "4.9406564584124654e-324"), 1},
        {HLO("f16[2,2]", "{{inf, -inf}, {nan, 65504}}"), 0x7bff7e00fc007c00},
        {HLO("f8e4m3fn[2]", "{448, nan}"), 0x7f7e},
        {HLO("c64[]", "(1, -2)"), 0xc00000003f800000},
        {HLO("s4[3]", "{-8, 7, -1}"), 0x0f78},
        {HLO("f4e2m1fn[4]", "{0.5, -0, 2.5, -6}"), 0xf481},
        {MLIR("3xf4E2M1FN", "\"0x01080f\""), 0x0f81},
        {HLO("s64[]", "-9223372036854775808"), 0x8000000000000000},
        {HLO("pred[3]", "{true, 0, 1}"), 0x010001},
        {HLO("f32[2,0]", "{{}, {}}"), 0},

        /* 1 + 2^-11 is halfway from 1 to the next f16, and 1 + 3 * 2^-11 is halfway to the f16
         * after that. Each literal below parses to the same double as its tie, so rounding through
         * a double would get it wrong. */
        {HLO("f16[]", "1.00048828125"), 0x3c00},
        {HLO("f16[]", "1.00048828125000000000000000001"), 0x3c01},
        {HLO("f16[]", "1.00146484375"), 0x3c02},
        {HLO("f16[]", "-1.00146484374999999999999999999"), 0xbc01},
        {MLIR("f32", "16777217.000000000000000000001"), 0x4b800001},
        {JSON("f16[]", "1.00048828125000000000000000001"), 0x3c01},

        {MLIR("bf16", "0x7FC1"), 0x7fc1},
        {MLIR("2xi8", "[255, -128]"), 0x80ff},
        {MLIR("4xi16", "\"0x3412\""), 0x1234},
        {MLIR("2xi16", "\"0x3412cdab\""), 0xabcd1234},
        {MLIR("3xi1", "\"0x010001\""), 0x010001},
        {MLIR("5xi1", "\"0x16\""), 0x0100010100},
        {MLIR("100xi1", "\"0xFF\""), 1},
        {MLIR("2xi4", "\"0x0F02\""), 0x2f},
        {MLIR("1xcomplex<f32>", "[(1.0,0xFF800000)]"), 0xff8000003f800000},
        {MLIR("0x4xf32", ""), 0},

        {JSON("f32[]", "-0"), 0x80000000},
        {JSON("u64[]", "\"18446744073709551615\""), UINT64_MAX},
        {JSON("c64[2]", "[1, \"-inf\"]"), 0xff8000003f800000},
        {JSON("c64[0]", "[]"), 0},
    };

    for (int i = 0; i < COUNT_OF(cases); i++)
        cr_expect_eq(bits_of(cases[i].text), cases[i].bits, "%s", cases[i].text);
}

Test(literal, a_digit_far_to_the_right_breaks_a_tie) {
    char text[2048];
    snprintf(text, sizeof text, HLO("f64[]", "9007199254740993.%01500d"), 1);
    cr_expect_eq(bits_of(text), 0x4340000000000001); /* 2^53 + 2 */
}

static dotrt_program *build_constant(const dotrt_shape *shape, const void *literal) {
    dotrt_instruction constant = {sizeof constant, "constant", .shape = shape, .literal = literal};
    dotrt_builder *builder;
    dotrt_program *program;
    dotrt_value value;

    ASSERT_OK(dotrt_builder_create("constant", &builder));
    ASSERT_OK(dotrt_builder_add(builder, &constant, &value));
    ASSERT_OK(dotrt_builder_result(builder, value, NULL, -1));
    ASSERT_OK(dotrt_builder_finish(builder, &program));
    dotrt_builder_release(builder);
    return program;
}

/* Every pattern of the types up to 16 bits, and random ones of the others. */
Test(literal, every_type_round_trips) {
    static uint16_t words[ROUND_TRIP_ELEMENTS];
    uint64_t state = 1;

    for (int type = FIRST_TYPE; type < TYPE_END; type++) {
        for (int i = 0; i < ROUND_TRIP_ELEMENTS; i++)
            words[i] = type_bits(type) <= 16 ? (uint16_t)i : (uint16_t)random_bits(&state);

        int64_t elements = type_bits(type) == 16 ? ROUND_TRIP_ELEMENTS : 4096;
        dotrt_shape shape;
        ASSERT_OK(shape_make(type, 2, (int64_t[]){elements / 4, 4}, &shape));
        dotrt_program *program = build_constant(&shape, words);

        for (int format = DOTRT_FORMAT_JSON; format <= DOTRT_FORMAT_HLO; format++) {
            dotrt_program *copy = print_and_parse(program, format);
            expect_same_program(copy, program);
            dotrt_program_release(copy);
        }
        dotrt_program_release(program);
    }
}

Test(literal, a_decimal_comma_changes_nothing) {
    if (!setlocale(LC_ALL, "de_DE")) {
        cr_assert_null(getenv("LOCPATH"), "the build's locale de_DE cannot be loaded");
        cr_skip_test("the locale de_DE is not installed");
    }

    cr_expect_eq(bits_of(JSON("f32[]", "1.5")), 0x3fc00000);

    dotrt_program *program = parse(HLO("f32[2]", "{1.5, 2.25}"));
    char *text;
    ASSERT_OK(dotrt_program_print(program, DOTRT_FORMAT_HLO, &text));
    cr_expect_not_null(strstr(text, "{1.5, 2.25}"), "%s", text);

    dotrt_text_free(text);
    dotrt_program_release(program);
}

Test(literal, refusals) {
    static const struct refusal refusals[] = {
        {HLO("s8[]", "128"), DOTRT_INVALID, "128 is outside the range of s8"},
        {HLO("u8[]", "-1"), DOTRT_INVALID, "outside the range of u8"},
        {HLO("u64[]", "18446744073709551616"), DOTRT_INVALID, "outside the range of u64"},
        {HLO("s32[]", "1.5"), DOTRT_INVALID, "'1.5' is not a value of type s32"},
        {HLO("f16[]", "65520"), DOTRT_INVALID, "outside the range of f16"},
        {HLO("f8e4m3fn[]", "inf"), DOTRT_INVALID, "outside the range"},
        {HLO("f4e2m1fn[]", "8"), DOTRT_INVALID, "outside the range of f4e2m1fn"},
        {HLO("f4e2m1fn[]", "nan"), DOTRT_INVALID, "not a value"},
        {HLO("f32[]", "1.2.3"), DOTRT_INVALID, "not a value"},
        {HLO("f32[]", "1e"), DOTRT_INVALID, "not a value"},
        {HLO("f16[]", "nan(0x400)"), DOTRT_INVALID, "not a value"},
        {HLO("f32[2]", "{1, 2, 3}"), DOTRT_INVALID, "more than the 2 entries of dimension 0"},
        {HLO("f32[2,2]", "{{1, 2}, {3}}"), DOTRT_INVALID, "1 entries where dimension 1"},
        {HLO("f32[1000000,1000000]", "{{1}}"), DOTRT_INVALID, "only 5 characters long"},
        {MLIR("1000000x1000000xf32", "\"0x0000\""), DOTRT_INVALID, "has 2 bytes"},
        {MLIR("f16", "0x10000"), DOTRT_INVALID, "outside the range"},
        {MLIR("i8", "\"0xZZ\""), DOTRT_INVALID, "hexadecimal digits"},
        {JSON("f32[]", "null"), DOTRT_INVALID, "'null' is not a value"},
    };
    expect_refusals(refusals, COUNT_OF(refusals));
}
