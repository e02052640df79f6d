// Loads and stores of N elements that are `step` apart, or that are one aligned vector.
#pragma once

#include "types.cuh"

template <class Stored, int N>
struct alignas(sizeof(Stored) * N < 16 ? sizeof(Stored) * N : 16) pack {
    Stored items[N];
};

// The extents, starts and strides of a loop nest, for a kernel that serves many sizes.
template <int N>
struct nest_numbers {
    s64 at[N];
};

// Stands in for the pointer of an iota, whose elements are their own offsets.
struct indices {};

template <class Stored, class Offset>
Stored element_at(const Stored *data, Offset offset) {
    return data[offset];
}

template <class Offset>
s64 element_at(indices, Offset offset) {
    return offset;
}

template <class Offset>
s4 element_at(const s4 *data, Offset offset) {
    return {u8(data[offset >> 1].bits >> (offset & 1) * 4)};
}

template <class Offset>
u4 element_at(const u4 *data, Offset offset) {
    return {u8(data[offset >> 1].bits >> (offset & 1) * 4)};
}

template <int N, class Pointer, class Offset>
auto load_strided(Pointer data, Offset step, Offset offset) {
    pack<decltype(element_at(data, offset)), N> loaded;
#pragma unroll
    for (int i = 0; i < N; i++)
        loaded.items[i] = element_at(data, offset + i * step);
    return loaded;
}

template <int N, class Stored, class Offset>
pack<Stored, N> load_vector(const Stored *data, Offset offset) {
    return *reinterpret_cast<const pack<Stored, N> *>(data + offset);
}

template <class Nibble, int N>
pack<Nibble, N> spread_nibbles(pack<Nibble, N / 2> pairs) {
    pack<Nibble, N> spread;
#pragma unroll
    for (int i = 0; i < N; i++)
        spread.items[i] = {u8(pairs.items[i / 2].bits >> i % 2 * 4)};
    return spread;
}

template <int N, class Offset>
pack<s4, N> load_vector(const s4 *data, Offset offset) {
    return spread_nibbles<s4, N>(*reinterpret_cast<const pack<s4, N / 2> *>(data + (offset >> 1)));
}

template <int N, class Offset>
pack<u4, N> load_vector(const u4 *data, Offset offset) {
    return spread_nibbles<u4, N>(*reinterpret_cast<const pack<u4, N / 2> *>(data + (offset >> 1)));
}

// For 16 bytes that are read once, and would only push something useful out of the nearest cache.
template <int N, class Stored, class Offset>
pack<Stored, N> load_vector_once(const Stored *data, Offset offset) {
    static_assert(sizeof(pack<Stored, N>) == 16);
    pack<Stored, N> loaded;
    u32 words[4];

    load_once(words, data + offset);
    memcpy(&loaded, words, sizeof loaded);
    return loaded;
}

template <int N, class Stored, class Offset>
void store_strided(Stored *data, Offset step, Offset offset, const pack<Stored, N> &values) {
#pragma unroll
    for (int i = 0; i < N; i++)
        data[offset + i * step] = values.items[i];
}

template <int N, class Stored, class Offset>
void store_vector(Stored *data, Offset offset, const pack<Stored, N> &values) {
    *reinterpret_cast<pack<Stored, N> *>(data + offset) = values;
}
