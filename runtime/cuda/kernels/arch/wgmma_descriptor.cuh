// The matrix descriptor that tells wgmma where an operand is in shared memory. Operands lie as TMA
// writes them with the 128-byte swizzle: in boxes whose rows have 128 bytes.
#pragma once

#include "arch/sm90.cuh"
#include "common/types.cuh"

// A descriptor counts in units of 16 bytes, and keeps 18 bits of an address.
inline u32 descriptor_address(const void *first, u32 offset = 0) {
    return (shared_address(first) + offset) % (1 << 18) / 16;
}

// Describes the 32 bytes of k that start at element `k`. A box has `Height` rows, and the next box
// continues the operand's contiguous dimension. That is m or n if `IsTransposed`, and otherwise k.
template <class Element, bool IsTransposed, int Height>
u64 wgmma_descriptor(u32 address, int k) {
    constexpr u32 row = 128 / 16, box = Height * row;
    constexpr u32 leading_byte_offset = IsTransposed ? box : 1; // unused where k is contiguous
    constexpr u32 stride_byte_offset = 8 * row;                 // between groups of eight rows
    constexpr u32 swizzle_128_bytes = 1;

    u32 along = k * sizeof(Element) / 16;
    u32 step = IsTransposed ? k * row : along / row * box + along % row;

    // Each k is one addition to a shared base. Otherwise ptxas would hold a descriptor for every k.
    return (u64(swizzle_128_bytes << 30 | stride_byte_offset) << 32 |
            (address + (leading_byte_offset << 16))) +
           step;
}
