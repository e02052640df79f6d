// Loads and stores of N elements, which are either `step` apart or one aligned vector.
#pragma once

#include "common/types.cuh"

template <class Stored, int N>
struct alignas(sizeof(Stored) * N < 16 ? sizeof(Stored) * N : 16) pack {
    Stored items[N];
};

// The extents, starts and strides of a loop nest that are arguments; see codegen/slots.h.
template <int N>
struct nest_numbers {
    s64 at[N];
};

// Stands in for the pointer of an iota, whose elements are their own offsets.
struct indices {};

template <class Stored>
constexpr int bits_of = 8 * sizeof(Stored);
template <>
constexpr int bits_of<s4> = 4;
template <>
constexpr int bits_of<u4> = 4;
template <>
constexpr int bits_of<f4e2m1fn> = 4;

template <class Stored, class Offset>
Stored element_at(const Stored *data, Offset offset) {
    if constexpr (bits_of<Stored> == 4)
        return {u8(data[offset >> 1].bits >> (offset & 1) * 4)};
    else
        return data[offset];
}

template <class Offset>
s64 element_at(indices, Offset offset) {
    return offset;
}

template <int N, class Pointer, class Offset>
auto load_strided(Pointer data, Offset step, Offset offset) {
    pack<decltype(element_at(data, offset)), N> loaded;
#pragma unroll
    for (int i = 0; i < N; i++)
        loaded.items[i] = element_at(data, offset + i * step);
    return loaded;
}

// A vector as it lies in memory. Splitting it into elements would stall the thread until the load
// arrives, and take more registers, so that is put off until `unpack`.
template <class Stored, int N>
struct packed {
    static constexpr int bytes = bits_of<Stored> * N / 8;

    pack<u32, (bytes + 3) / 4> words;
};

template <int N, class Stored, class Offset>
packed<Stored, N> hold_vector(const Stored *data, Offset offset) {
    constexpr int bytes = packed<Stored, N>::bytes;
    data += bits_of<Stored> == 4 ? offset >> 1 : offset;

    if constexpr (bytes == 1)
        return {{{*reinterpret_cast<const u8 *>(data)}}};
    else if constexpr (bytes == 2)
        return {{{*reinterpret_cast<const u16 *>(data)}}};
    else
        return {*reinterpret_cast<const pack<u32, bytes / 4> *>(data)};
}

// Loads 16 bytes that are read only once, and would only evict useful data from L1.
template <int N, class Stored, class Offset>
packed<Stored, N> hold_vector_once(const Stored *data, Offset offset) {
    packed<Stored, N> held;
    load_once(held.words.items, data + (bits_of<Stored> == 4 ? offset >> 1 : offset));
    return held;
}

template <class Stored, int N>
pack<Stored, N> unpack(const packed<Stored, N> &held) {
    pack<Stored, N> values;

    if constexpr (bits_of<Stored> == 4) {
#pragma unroll
        for (int i = 0; i < N; i++)
            values.items[i] = {u8(held.words.items[i / 8] >> i % 8 * 4 & 15)};
    } else {
        memcpy(&values, &held, sizeof values);
    }
    return values;
}

template <class Stored, int N>
pack<Stored, N> unpack(const pack<Stored, N> &values) {
    return values;
}

template <int N, class Stored, class Offset>
pack<Stored, N> load_vector(const Stored *data, Offset offset) {
    if constexpr (bits_of<Stored> == 4)
        return unpack(hold_vector<N>(data, offset));
    else
        return *reinterpret_cast<const pack<Stored, N> *>(data + offset);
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

// ---- Gathers and scatters ----

template <class Offset, class Stored>
Offset clamp_index(Stored value, u64 extent) {
    if (!(value > 0))
        return 0;
    return Offset(u64(value) < extent ? u64(value) : extent - 1);
}

// A negative index converts to a number beyond any extent.
template <class Stored>
bool is_in_range(Stored value, u64 extent) {
    return u64(value) < extent;
}

// These move N elements that each have an index of their own, as packs of one element.
template <int N, class Load>
auto load_each(Load load) {
    auto first = load(0).items[0];
    pack<decltype(first), N> loaded = {{first}};
#pragma unroll
    for (int i = 1; i < N; i++)
        loaded.items[i] = load(i).items[0];
    return loaded;
}

template <class Stored, int N, class Store>
void store_each(const pack<Stored, N> &values, Store store) {
#pragma unroll
    for (int i = 0; i < N; i++)
        store(i, pack<Stored, 1>{{values.items[i]}});
}
