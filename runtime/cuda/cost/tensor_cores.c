#include "runtime/cuda/cost/tensor_cores.h"

#include "base/numbers.h"

bool fits_in(dotrt_type type, dotrt_type wider) {
    if (type_is_exact(type))
        return type_bits(type) <= 8;
    return type_roundoff(type) >= type_roundoff(wider) &&
           type_largest(type) <= type_largest(wider) && type_smallest(type) >= type_smallest(wider);
}

dotrt_type exact_half_type(dotrt_type lhs, dotrt_type rhs, dotrt_type preferred) {
    const dotrt_type halves[] = {preferred, DOTRT_BF16, DOTRT_F16};

    for (int i = 0; i < COUNT_OF(halves); i++) {
        if (fits_in(lhs, halves[i]) && fits_in(rhs, halves[i]))
            return halves[i];
    }
    return DOTRT_F32;
}

bool fits_int8(dotrt_type type) {
    return type_is_exact(type) && type_bits(type) <= 8 && type != DOTRT_U8;
}

bool choose_tensor_core(dotrt_type lhs, dotrt_type rhs, dotrt_type accumulator, bool allows_tf32,
                        dotrt_type *element) {
    if (type_is_exact(accumulator)) {
        *element = DOTRT_S8;
        return fits_int8(lhs) && fits_int8(rhs) && type_bits(accumulator) <= 32;
    }

    *element = accumulator == DOTRT_F32 ? exact_half_type(lhs, rhs, DOTRT_BF16) : accumulator;
    if (*element == DOTRT_F32 && !allows_tf32)
        *element = DOTRT_F64;
    return type_kind(*element) == KIND_FLOAT;
}

double tensor_core_rate(const struct target *target, dotrt_type element) {
    if (element == DOTRT_F64)
        return target->rates[element];
    return target->mma_share * (element == DOTRT_F32 ? target->tf32_rate : target->rates[element]);
}
