// What a sort moves: a key as an unsigned integer in the total order, and the key's position.
#pragma once

#include "common/types.cuh"

// NaNs of one sign are equal, whatever their payloads.
template <class Key>
Key float_order_key(Key bits, bool is_nan) {
    constexpr Key sign = Key(1) << (8 * sizeof(Key) - 1);
    bits |= is_nan ? ~sign : 0;
    return bits & sign ? ~bits : bits | sign;
}

inline u32 order_key(float value) {
    return float_order_key<u32>(__float_as_uint(value), value != value);
}

inline u64 order_key(double value) {
    return float_order_key<u64>(__double_as_longlong(value), value != value);
}

inline u32 order_key(s32 value) {
    return u32(value) ^ 1u << 31;
}

inline u64 order_key(s64 value) {
    return u64(value) ^ 1ull << 63;
}

inline u32 order_key(u32 value) {
    return value;
}

inline u64 order_key(u64 value) {
    return value;
}

// The position breaks ties, so no two items are equal, and any network is stable.
template <class Key>
struct alignas(2 * sizeof(Key)) sort_item {
    u32 position;
    Key key;

    static sort_item last() { return {~0u, ~Key(0)}; }

    bool operator<(sort_item other) const {
        if constexpr (sizeof(Key) == 4)
            return (u64(key) << 32 | position) < (u64(other.key) << 32 | other.position);
        else
            return (key < other.key) | ((key == other.key) & (position < other.position));
    }
};
