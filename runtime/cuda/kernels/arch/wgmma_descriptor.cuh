// How a wide product is told where its operands are. They lie in shared memory as boxes with rows
// of 128 bytes, swizzled in groups of eight.
#pragma once

#include "arch/sm90.cuh"
#include "common/types.cuh"

template <class Element>
constexpr bool is_bf16 = false;
template <>
constexpr bool is_bf16<bf16> = true;

// A descriptor counts in 16 bytes, and has 18 bits of an address.
inline u32 start_of_boxes(const void *first, u32 offset = 0) {
    return (shared_address(first) + offset) % (1 << 18) / 16;
}

// For the 32 bytes from k on. A box has `Height` rows, and the next goes on where those end.
template <class Element, bool LinesAreMinor, int Height>
u64 describe_boxes(u32 start, int k) {
    constexpr u32 row = 128 / 16, box = Height * row;
    u32 along = k * sizeof(Element) / 16;
    u32 offset = LinesAreMinor ? k * row : along / row * box + along % row;

    return u64(8 * row | 1 << 30) << 32 | (start + offset + ((LinesAreMinor ? box : 1) << 16));
}
