// Inclusive scans. Up to a warp of lanes takes one chunk of a row, and carries its total from one
// round of vectors to the next. If rows have several chunks, a first kernel stores the chunks'
// totals (reduce-then-scan). Unlike a decoupled look-back, that gives the same bits on every run.
#pragma once

#include "common/memory.cuh"
#include "pointwise/rows.cuh"

// One row in memory. With `IsVector`, the row is aligned and consists of whole vectors.
template <bool IsVector, class Stored, class Offset>
struct scan_row {
    Stored *data;
    Offset step;

    // The elements from `end` on are `filler`.
    template <int N, class Index, class Held>
    pack<Held, N> load(Index first, Index end, Held filler) const {
        pack<Held, N> values;
        decltype(load_vector<N>(data, 0)) stored{};

        if (IsVector && first < end)
            stored = load_vector<N>(data, first);
#pragma unroll
        for (int i = 0; i < N; i++) {
            if (!IsVector && first + i < end)
                stored.items[i] = data[Offset(first + i) * step];
            values.items[i] = first + (IsVector ? 0 : i) < end ? widen(stored.items[i]) : filler;
        }
        return values;
    }

    template <int N, class Index, class Held>
    void store(Index first, Index end, const pack<Held, N> &values) const {
        pack<Stored, N> stored;

#pragma unroll
        for (int i = 0; i < N; i++) {
            narrow(stored.items[i], values.items[i]);
            if (!IsVector && first + i < end)
                data[Offset(first + i) * step] = stored.items[i];
        }
        if (IsVector && first < end)
            store_vector(data, first, stored);
    }
};

template <bool IsVector, class Stored, class Offset>
scan_row<IsVector, Stored, Offset> scan_row_at(Stored *data, Offset step) {
    return {data, step};
}

// Neighbouring groups take neighbouring rows, which coalesces the loads of one-lane groups.
template <class Index, class Held, int Threads, int Lanes, int Vector, int Unroll>
struct scan_group {
    static constexpr Index round_length = Lanes * Vector * Unroll;

    Index rows, length, chunks;
    Held identity;

    Index lane = threadIdx.x % Lanes;
    Index number = Index(blockIdx.x) * (Threads / Lanes) + threadIdx.x / Lanes;
    Index row = number % rows, chunk = number / rows;

    // A group past the last chunk has no elements, but still takes part in the shuffles.
    Index rounds = divide_up(divide_up(length, chunks), round_length);
    Index first = chunk * rounds * round_length, end = chunk < chunks ? length : 0;

    // A butterfly scan: gives each lane the total of all lanes, and returns that of the lanes
    // before.
    template <class Combine>
    __forceinline__ Held scan_lanes(Held &total, Combine combine) const {
        Held before = identity;

#pragma unroll
        for (int distance = 1; distance < Lanes; distance *= 2) {
            Held other = shuffle_xor(total, distance);
            if (lane & distance)
                before = combine(other, before);
            total = combine(total, other);
        }
        return before;
    }

    // Calls body(column, values) for each of the lane's vectors, with `Unroll` loads in flight.
    template <class From, class Body>
    __forceinline__ void for_each_vector(From from, Body body) const {
        for (Index round = 0; round < rounds; round++) {
            Index column = first + round * round_length + lane * Vector;
            pack<Held, Vector> values[Unroll];

#pragma unroll
            for (int i = 0; i < Unroll; i++)
                values[i] = from.template load<Vector>(column + i * Lanes * Vector, end, identity);
#pragma unroll
            for (int i = 0; i < Unroll; i++)
                body(column + i * Lanes * Vector, values[i]);
        }
    }

    template <class From, class Stored, class Combine>
    __forceinline__ void store_total(From from, Stored *totals, Combine combine) const {
        Held total = identity;

        for_each_vector(from, [&](Index, const pack<Held, Vector> &values) {
#pragma unroll
            for (int i = 0; i < Vector; i++)
                total = combine(total, values.items[i]);
        });

        scan_lanes(total, combine);
        if (lane == 0 && chunk < chunks)
            narrow(totals[chunk], total);
    }

    template <class Stored, class Combine>
    __forceinline__ Held earlier_total(const Stored *totals, Combine combine) const {
        Held total = identity;

#pragma unroll 8
        for (Index earlier = lane; earlier < lesser(chunk, chunks); earlier += Lanes)
            total = combine(total, widen(totals[earlier]));

        scan_lanes(total, combine);
        return total;
    }

    template <class From, class To, class Combine>
    __forceinline__ void scan(From from, To to, Held carry, Combine combine) const {
        for_each_vector(from, [&](Index column, pack<Held, Vector> values) {
#pragma unroll
            for (int i = 1; i < Vector; i++)
                values.items[i] = combine(values.items[i - 1], values.items[i]);

            Held total = values.items[Vector - 1];
            Held before = Lanes > 1 ? combine(carry, scan_lanes(total, combine)) : carry;
            carry = combine(carry, total);

#pragma unroll
            for (int i = 0; i < Vector; i++)
                values.items[i] = combine(before, values.items[i]);
            to.store(column, end, values);
        });
    }
};
