/* Every elementwise operation in every type, on awkward values, against the reference. */
#include "tests/support/harness.h"

#include <inttypes.h>
#include <math.h>

#include "tests/support/every_operation.h"

enum {
    VALUE_COUNT = 32
};

static struct scalar awkward_value(dotrt_type type, int index) {
    static const double reals[VALUE_COUNT - 4] = {
        0,     -0.0, 1,     -1, 2,   -2,    0.5, -0.5, 1.5, 2.5,   -2.5, 3,        0.1,       -0.3,
        0.999, 7,    -7.25, 20, -20, 100.5, 255, -129, 465, 65520, 1e-5, INFINITY, -INFINITY, NAN,
    };
    static const int64_t integers[VALUE_COUNT] = {
        0,
        1,
        -1,
        2,
        -2,
        3,
        4,
        7,
        -7,
        8,
        -8,
        15,
        16,
        31,
        32,
        63,
        64,
        100,
        127,
        -128,
        255,
        257,
        32767,
        -32768,
        INT32_MAX,
        INT32_MIN,
        16777217,
        0x1010001,
        INT64_MAX,
        INT64_MIN,
        0x0101000000000001,
        -123456789,
    };

    if (type_is_exact(type))
        return (struct scalar){.integer = (uint64_t)integers[index]};

    double extremes[] = {type_largest(type), -type_largest(type), type_smallest(type), 3e9};
    double real = index < COUNT_OF(reals) ? reals[index] : extremes[index - COUNT_OF(reals)];
    if (type_kind(type) != KIND_COMPLEX)
        return (struct scalar){.real = real};
    return (struct scalar){.real = reals[index % 25], .imag = reals[index * 7 % 19]};
}

static void check_type(dotrt_device *device, dotrt_type type) {
    dotrt_program *program;
    ASSERT_OK(every_operation(type, (int64_t)VALUE_COUNT * VALUE_COUNT, &program));

    struct trial trial = begin_trial(device, program);
    void *const *data = trial.arrays[DOTRT_PARAMETERS]->data;

    for (int i = 0; i < VALUE_COUNT * VALUE_COUNT; i++) {
        element_store(type, data[0], i, awkward_value(type, i / VALUE_COUNT));
        element_store(type, data[1], i, awkward_value(type, i % VALUE_COUNT));
        element_store(type, data[2], i, awkward_value(type, (i * 5 + i / 7) % VALUE_COUNT));
    }

    dotrt_check_report report = {.size = sizeof report};
    dotrt_error *error = trial_check(&trial, &report);
    cr_expect(!error, "%s: %s", type_name(type), dotrt_error_message(error));

    /* The reference does not define arithmetic in e8m0, since the type has no sign and no zero.
     * More results than usual lie beyond the short range of f4e2m1fn. */
    if (type != DOTRT_F8E8M0FNU)
        cr_expect(report.undecided < report.elements / (type == DOTRT_F4E2M1FN ? 7 : 10),
                  "%s: %" PRIu64 " of %" PRIu64 " are undecided", type_name(type), report.undecided,
                  report.elements);

    dotrt_error_free(error);
    trial_release(&trial);
}

static void check_types(dotrt_device *device, dotrt_type first, dotrt_type last) {
    for (dotrt_type type = first; type <= last; type++)
        check_type(device, type);
}

DEVICE_TEST(operations, integers) {
    check_type(device, DOTRT_PRED);
    check_types(device, DOTRT_S4, DOTRT_U64);
}

DEVICE_TEST(operations, four_bit_floats) {
    check_type(device, DOTRT_F4E2M1FN);
}

DEVICE_TEST(operations, eight_bit_floats) {
    check_types(device, DOTRT_F8E4M3FN, DOTRT_F8E3M4);
}

DEVICE_TEST(operations, eight_bit_floats_without_negative_zero) {
    check_types(device, DOTRT_F8E4M3FNUZ, DOTRT_F8E8M0FNU);
}

DEVICE_TEST(operations, floats) {
    check_types(device, DOTRT_F16, DOTRT_F64);
}

DEVICE_TEST(operations, complex_numbers) {
    check_types(device, DOTRT_C64, DOTRT_C128);
}
