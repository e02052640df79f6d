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

// True if a row at a place from `first` up to `end` collides with the target. With `ByWarp`, all
// lanes of the warp have the same arguments, and each looks at a share of the rows.
template <bool ByWarp, class Index, class Target, class TargetAt>
bool any_collides(Target target, Index first, Index end, TargetAt target_at) {
    bool collides = false;
#pragma unroll 8
    for (Index place = first + (ByWarp ? threadIdx.x % 32 : 0); place < end;
         place += ByWarp ? 32 : 1)
        collides |= target.collides_with(target_at(place));
    return ByWarp ? __any_sync(~0u, collides) : collides;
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

template <collisions Collisions, bool ByWarp, class Stored, class Index, class TargetAt,
          class UpdateAt>
__forceinline__ void scatter_assign(Stored *to, Index place, Index rows, TargetAt target_at,
                                    UpdateAt update_at) {
    auto target = target_at(place);
    auto update = update_at(place);
    Index end = Collisions == collisions::sorted ? lesser(place + 2, rows) : rows;

    if (!target.is_dropped && (Collisions == collisions::none ||
                               !any_collides<ByWarp>(target, place + 1, end, target_at)))
        store_vector(to, target.at, update);
}

// The running totals of one thread's vector.
template <int N, class Held, class Combine>
struct scatter_totals {
    Combine combine;
    pack<Held, N> totals;

    template <class Stored>
    void add(const pack<Stored, N> &terms) {
#pragma unroll
        for (int i = 0; i < N; i++)
            totals.items[i] = combine(totals.items[i], widen(terms.items[i]));
    }

    // Adds at(i) for each i from `first` up to `end`, with several loads in flight.
    template <class Index, class At>
    __forceinline__ void add_each(Index first, Index end, At at) {
        constexpr int batch = 4;

#pragma unroll 1
        for (; first < end; first += batch) {
            decltype(at(first)) terms[batch];
#pragma unroll
            for (int i = 0; i < batch; i++)
                terms[i] = at(lesser(first + i, end - 1));
#pragma unroll
            for (int i = 0; i < batch; i++) {
                if (first + i < end)
                    add(terms[i]);
            }
        }
    }

    template <class Stored>
    void store(Stored *to) const {
        pack<Stored, N> result;
#pragma unroll
        for (int i = 0; i < N; i++)
            narrow(result.items[i], totals.items[i]);
        store_vector(to, 0, result);
    }
};

template <class Stored, int N, class Combine>
auto begin_totals(const pack<Stored, N> &first, Combine combine) {
    scatter_totals<N, decltype(widen(first.items[0])), Combine> begun{combine};
#pragma unroll
    for (int i = 0; i < N; i++)
        begun.totals.items[i] = widen(first.items[i]);
    return begun;
}

template <collisions Collisions, int N, class Stored, class Index, class TargetAt, class UpdateAt,
          class Combine>
__forceinline__ void scatter_combine(Stored *to, Index place, Index rows, TargetAt target_at,
                                     UpdateAt update_at, Combine combine) {
    constexpr bool searches = Collisions == collisions::searched;
    auto target = target_at(place);
    if (target.is_dropped || (searches && any_collides<false>(target, Index(0), place, target_at)))
        return;

    auto totals = begin_totals(load_vector<N>(to, target.at), combine);
    totals.add(update_at(place));
    while (searches && ++place < rows) {
        if (target.collides_with(target_at(place)))
            totals.add(update_at(place));
    }
    totals.store(to + target.at);
}

// A frequent target would keep one thread busy for long, and a long f32 sum stops growing. So a
// first kernel adds up each aligned chunk of sorted rows that has a single target.
template <int Chunk, class Partial, class Index, class TargetAt, class UpdateAt, class Combine>
__forceinline__ void scatter_chunk(Partial *to, Index chunk, Index rows, TargetAt target_at,
                                   UpdateAt update_at, Combine combine) {
    Index first = chunk * Chunk;
    if (first + Chunk > rows || target_at(first).is_dropped ||
        !target_at(first).collides_with(target_at(first + Chunk - 1)))
        return;

    auto totals = begin_totals(update_at(first), combine);
    totals.add_each(first + 1, first + Chunk, update_at);
    totals.store(to);
}

template <int Chunk, int N, class Stored, class Index, class TargetAt, class UpdateAt,
          class Combine, class ChunkAt>
__forceinline__ void scatter_sorted(Stored *to, Index place, Index rows, TargetAt target_at,
                                    UpdateAt update_at, Combine combine, ChunkAt chunk_at) {
    auto target = target_at(place), before = target_at(place > 0 ? place - 1 : 0);
    auto update = update_at(place);
    if (target.is_dropped || (place > 0 && target.collides_with(before)))
        return;

    auto totals = begin_totals(load_vector<N>(to, target.at), combine);
    Index end = end_of_run(target, place, rows, target_at);
    Index first_chunk = place / Chunk + 1, end_chunk = end / Chunk;

    totals.add(update);
    totals.add_each(place + 1, lesser(end, first_chunk * Chunk), update_at);
    if (first_chunk <= end_chunk) {
        totals.add_each(first_chunk, end_chunk, chunk_at);
        totals.add_each(end_chunk * Chunk, end, update_at);
    }
    totals.store(to + target.at);
}
