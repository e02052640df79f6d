// Scatters without atomics. One thread takes a vector of one row of updates. Of the rows that have
// the same target, the first combines them all in order, or the last alone assigns.
#pragma once

#include "common/memory.cuh"
#include "pointwise/map.cuh"

// In the order of `enum collisions` in thunks/thunk.h.
enum class collisions {
    none,
    searched,
    sorted,
};

// Where a row of updates goes.
template <class Offset>
struct scatter_target {
    Offset at = 0;
    bool is_dropped = false;

    // A negative position wraps around to a huge one, so one comparison checks both ends.
    template <class Stored>
    void move(Stored index, s64 in_window, u64 extent, Offset stride) {
        u64 position = u64(index) + u64(in_window);
        is_dropped |= position >= extent || (index > 0 && u64(index) > position);
        at += is_dropped ? 0 : Offset(position) * stride;
    }

    bool collides_with(scatter_target other) const { return !other.is_dropped && other.at == at; }
};

// True if a row at a place from `first` up to `end` collides with the target.
template <class Index, class Target, class TargetAt>
bool any_collides(Target target, Index first, Index end, TargetAt target_at) {
    bool collides = false;
#pragma unroll 8
    for (Index place = first; place < end; place++)
        collides |= target.collides_with(target_at(place));
    return collides;
}

// Finds the end of the sorted rows that collide with the row at `place`, by exponential search.
// With the end known, the loads of a long run need not wait for each other.
template <class Index, class Target, class TargetAt>
Index end_of_run(Target target, Index place, Index rows, TargetAt target_at) {
    auto collides = [&](Index step) {
        return step < rows - place && target.collides_with(target_at(place + step));
    };

    Index step = 1;
    for (; collides(step); step *= 2)
        place += step;
    while ((step /= 2) > 0)
        place += collides(step) ? step : 0;
    return place + 1;
}

template <collisions Collisions, class Stored, class Index, class TargetAt, class UpdateAt>
__forceinline__ void scatter_assign(Stored *to, Index place, Index rows, TargetAt target_at,
                                    UpdateAt update_at) {
    auto target = target_at(place);
    auto update = update_at(place);
    Index end = Collisions == collisions::sorted ? lesser(place + 2, rows) : rows;

    if (!target.is_dropped &&
        (Collisions == collisions::none || !any_collides(target, place + 1, end, target_at)))
        store_vector(to, target.at, update);
}

template <collisions Collisions, int N, class Stored, class Index, class TargetAt, class UpdateAt,
          class Combine>
__forceinline__ void scatter_combine(Stored *to, Index place, Index rows, TargetAt target_at,
                                     UpdateAt update_at, Combine combine) {
    // A long sum stops growing once its terms fall below an ulp, so it is taken in blocks.
    constexpr Index block = 256;
    constexpr bool is_sorted = Collisions == collisions::sorted;
    using totals = pack<decltype(widen(*to)), N>;

    auto target = target_at(place);
    Index earliest = is_sorted && place > 0 ? place - 1 : 0;
    if (target.is_dropped ||
        (Collisions != collisions::none && any_collides(target, earliest, place, target_at)))
        return;

    auto widened = [](const pack<Stored, N> &values) {
        totals wide;
#pragma unroll
        for (int i = 0; i < N; i++)
            wide.items[i] = widen(values.items[i]);
        return wide;
    };
    auto add = [&](totals &sums, const totals &terms) {
#pragma unroll
        for (int i = 0; i < N; i++)
            sums.items[i] = combine(sums.items[i], terms.items[i]);
    };

    totals total = widened(load_vector<N>(to, target.at));
    if constexpr (is_sorted) {
        for (Index end = end_of_run(target, place, rows, target_at); place < end; place += block) {
            totals part = widened(update_at(place));
#pragma unroll 8
            for (Index next = place + 1; next < lesser(place + block, end); next++)
                add(part, widened(update_at(next)));
            add(total, part);
        }
    } else {
        add(total, widened(update_at(place)));
        while (Collisions == collisions::searched && ++place < rows) {
            if (target.collides_with(target_at(place)))
                add(total, widened(update_at(place)));
        }
    }

    pack<Stored, N> result;
#pragma unroll
    for (int i = 0; i < N; i++)
        narrow(result.items[i], total.items[i]);
    store_vector(to, target.at, result);
}
