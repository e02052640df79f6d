/* The encodings of the floating types. */
#include "tests/support/harness.h"

#include <math.h>

#include "runtime/cpu/pointwise/halves.h"

Test(types, have_their_published_limits) {
    static const struct {
        dotrt_type type;
        double largest, smallest;
    } limits[] = {
        {DOTRT_F8E4M3FN, 448, 0x1p-9},
        {DOTRT_F8E5M2, 57344, 0x1p-16},
        {DOTRT_F8E4M3, 240, 0x1p-9},
        {DOTRT_F8E3M4, 15.5, 0x1p-6},
        {DOTRT_F8E4M3FNUZ, 240, 0x1p-10},
        {DOTRT_F8E5M2FNUZ, 57344, 0x1p-17},
        {DOTRT_F8E4M3B11FNUZ, 30, 0x1p-13},
        {DOTRT_F8E8M0FNU, 0x1p127, 0x1p-127},
        {DOTRT_F16, 65504, 0x1p-24},
        {DOTRT_BF16, 0x1.fep127, 0x1p-133},
        {DOTRT_C64, 0x1.fffffep127, 0x1p-149},
        {DOTRT_F64, 0x1.fffffffffffffp1023, 0x1p-1074},
        {DOTRT_F4E2M1FN, 6, 0.5},
    };

    for (int i = 0; i < COUNT_OF(limits); i++) {
        cr_expect_eq(type_largest(limits[i].type), limits[i].largest, "%s",
                     type_name(limits[i].type));
        cr_expect_eq(type_smallest(limits[i].type), limits[i].smallest, "%s",
                     type_name(limits[i].type));
    }
}

Test(types, round_to_the_nearest_neighbour_and_tie_to_the_even_one) {
    for (dotrt_type type = DOTRT_F8E4M3FN; type <= DOTRT_BF16; type++) {
        for (uint64_t bits = 0;
             type != DOTRT_F8E8M0FNU && float_decode(type, bits) < type_largest(type); bits++) {
            double low = float_decode(type, bits), high = float_decode(type, bits + 1);
            double middle = (low + high) / 2;

            bool right = low < high && float_encode(type, low) == bits &&
                         float_encode(type, nextafter(middle, low)) == bits &&
                         float_encode(type, nextafter(middle, high)) == bits + 1 &&
                         float_encode(type, middle) == bits + bits % 2 &&
                         float_decode(type, float_encode(type, -high)) == -high;
            if (!right)
                cr_assert_fail("%s is wrong between %a and %a", type_name(type), low, high);
        }
    }
}

static bool same_number(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

Test(types, the_fast_halves_and_the_hardware_agree_with_the_general_encoding) {
    uint64_t state = 0;

    for (int i = 0; i < 1000000; i++) {
        /* Clearing low bits makes ties common. */
        uint32_t bits = (uint32_t)random_bits(&state) & (i % 2 ? 0xfffff000 : 0xffffffff);
        float value = float_from_bits(bits);

        bool right = same_number(float_decode(DOTRT_F32, bits), value) &&
                     same_number(float_from_bits((uint32_t)float_encode(DOTRT_F32, value / 3.0)),
                                 (float)(value / 3.0)) &&
                     same_number(float_from_f16(f16_from_float(value)),
                                 float_decode(DOTRT_F16, float_encode(DOTRT_F16, value))) &&
                     same_number(float_from_bf16(bf16_from_float(value)),
                                 float_decode(DOTRT_BF16, float_encode(DOTRT_BF16, value)));
        if (!right)
            cr_assert_fail("they differ at %a", value);
    }
}
