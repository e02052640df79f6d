// Flash attention by cp.async, for sm_80 and later, and for operands that TMA cannot load. For one
// tile of keys at a time, a block computes the scores Q K^T, turns them into the weights P, and
// accumulates P V. A warp keeps the queries, scores and output of its rows in registers.
#pragma once

#include "attention/members.cuh"
#include "attention/online_softmax.cuh"
#include "gemm/epilogue.cuh"
#include "gemm/smem_tile.cuh"

// Multiplies a warp's A fragments by a tile in shared memory, with mma.sync. flash_wgmma.cuh has
// the same interface for wgmma.
struct mma_multiplier {
    static constexpr bool swizzles = false, keeps_queries = true;

    template <class SmemTile, int Steps, int Down, int Across, class Element>
    __forceinline__ static void start(warp_accumulators<Element, Down, Across> &sums,
                                      fragment (&rows)[Steps][Down], const Element *columns,
                                      bool adds) {
        if (!adds)
            sums = {};

#pragma unroll
        for (int i = 0; i < Steps * Across; i++)
            sums.add(rows[i / Across], i % Across,
                     SmemTile::read_columns(columns, 0, i % Across * 16, i / Across * 16));
    }

    // Waits until the accumulators are complete. The number counts the multiplications that were
    // started later, and may still run.
    template <class Sums>
    static void await(Sums &, int) {}

    // Called between a thread's writes to a shared-memory tile and the barrier that follows.
    static void publish() {}
};

// ---- Q K^T ----

// One scorer's operands and scores. `P::head` is the head dimension of the keys, rounded up to 16.
template <class Form, class Multiplier, class P>
struct scorer_tiles {
    using index = typename P::index_type;
    using element = typename P::lhs::type;
    using query_tile = smem_tile<typename P::lhs, Form::rows, P::head, Form::threads>;
    using key_tile =
        smem_tile<typename P::rhs, Form::keys, P::head, Form::threads, Multiplier::swizzles>;

    static constexpr int down = 2 * Form::rows / Form::threads;
    static constexpr int query_bytes = query_tile::size * sizeof(element);
    static constexpr int key_bytes = key_tile::size * sizeof(element);

    const P &p;
    u32 query_offset, key_offset; // in each area of shared memory

    fragment queries[P::head / 16][down];
    key_tile keys;
    warp_accumulators<element, down, Form::keys / 16> scores;

    element *queries_in(u8 *area) const { return reinterpret_cast<element *>(area + query_offset); }
    element *keys_in(u8 *area) const { return reinterpret_cast<element *>(area + key_offset); }

    __forceinline__ void load_queries(u8 *area, index batch, span<index> rows) const {
        query_tile staging;
        staging.fetch(queries_in(area), p, batch, rows, p.depth(batch));
        staging.deposit(queries_in(area), rows, p.depth(batch));
    }

    __forceinline__ void read_queries(u8 *area) {
#pragma unroll
        for (int i = 0; i < P::head / 16 * down; i++)
            queries[i / down][i % down] = query_tile::read_rows(
                queries_in(area), (threadIdx.x / 32 * down + i % down) * 16, i / down * 16);
    }

    __forceinline__ void fetch(u8 *area, index batch, span<index> lines) {
        keys.fetch(keys_in(area), p, batch, lines, p.depth(batch));
    }

    __forceinline__ void deposit(u8 *area, index batch, span<index> lines) const {
        keys.deposit(keys_in(area), lines, p.depth(batch));
    }

    __forceinline__ void start(u8 *area) {
        Multiplier::template start<key_tile>(scores, queries, keys_in(area), false);
    }
};

// ---- P V ----

// One P V's values and output. `P::head` is the head dimension of the values, rounded up to what
// the multiplier takes.
template <class Members, class Multiplier, class P>
struct value_tiles {
    using form = typename Members::form;
    using index = typename Members::index;
    using element = typename Members::element;
    using value_tile =
        smem_tile<typename P::rhs, P::head, form::keys, form::threads, Multiplier::swizzles>;

    static constexpr int down = 2 * form::rows / form::threads;
    static constexpr int bytes = value_tile::size * sizeof(element);

    const P &p;
    u32 offset; // in each stage

    value_tile values;
    warp_accumulators<element, down, P::head / 16> output;

    element *values_in(u8 *area) const { return reinterpret_cast<element *>(area + offset); }

    __forceinline__ void fetch(u8 *area, index batch, span<index> keys) {
        values.fetch(values_in(area), p, batch, {0, p.columns()}, keys);
    }

    __forceinline__ void deposit(u8 *area, index, span<index> keys) const {
        values.deposit(values_in(area), span<index>{0, p.columns()}, keys);
    }

    template <class Scores>
    __forceinline__ void multiply(const Scores &scores, u8 *area) {
        fragment weights[P::weight_parts][form::keys / 16][down];

        Members::round_weights(weights, scores);
#pragma unroll
        for (auto &part : weights) {
            Multiplier::template start<value_tile>(output, part, values_in(area), true);
            Multiplier::await(output, 0);
        }
    }

    __forceinline__ void write(index batch, span<index> rows, u32 warp_top) {
        epilogue_tile<P, float, form::rows, P::head> results{
            reinterpret_cast<float *>(shared_memory())};
        static_assert(decltype(results)::bytes <= P::shared_bytes);

#pragma unroll
        for (int i = 0; i < output.count; i += 2)
            results.put_pair(0, warp_top + output.row(i), output.column(i), output[i],
                             output[i + 1]);
        results.template write<form::threads>(p, {batch}, rows, {0, p.columns()});
    }
};

// ---- The loop over the keys ----

template <class Multiplier, class Members>
struct flash_attention {
    using form = typename Members::form;
    using PV = typename Members::pv_type;
    using index = typename Members::index;
    using earlier_tiles = scorer_tiles<form, Multiplier, typename Members::earlier_type>;
    using last_tiles = scorer_tiles<form, Multiplier, typename Members::scorer_type>;
    using pv_tiles = value_tiles<Members, Multiplier, PV>;
    using second_tiles = value_tiles<Members, Multiplier, typename Members::second_pv_type>;

    // A warp has `down` times 16 rows.
    static constexpr int down = last_tiles::down, warps = form::threads / 32;
    static constexpr int query_bytes =
        last_tiles::query_bytes + form::has_earlier * earlier_tiles::query_bytes;
    static constexpr int key_bytes =
        last_tiles::key_bytes + form::has_earlier * earlier_tiles::key_bytes;
    static constexpr int stage_bytes =
        key_bytes + pv_tiles::bytes + form::has_second_pv * second_tiles::bytes;

    static_assert(2 * stage_bytes <= PV::shared_bytes);
    static_assert((Multiplier::keeps_queries ? 1 : 2) * stage_bytes + query_bytes <=
                  PV::shared_bytes);

    const Members members;
    earlier_tiles earlier{members.earlier, last_tiles::query_bytes, last_tiles::key_bytes};
    last_tiles last{members.scorer};
    pv_tiles pv{members.pv, key_bytes};
    second_tiles second{members.second_pv, key_bytes + pv_tiles::bytes};

    // Under a causal mask the last rows take longest, so their blocks start first.
    u32 blocks_down = divide_up(pv.p.rows(), form::rows);
    index batch = blockIdx.x / blocks_down;
    span<index> rows = {index(blocks_down - 1 - blockIdx.x % blocks_down) * form::rows,
                        pv.p.rows()};
    u32 warp_top = threadIdx.x / 32 * 16 * down;

    key_tiles tiles;
    online_softmax<form, 2 * down> softmax;

    static u8 *stage_of(u32 visit) { return shared_memory() + visit % 2 * stage_bytes; }

    // Queries that stay in registers need shared memory only at the start, so they borrow the
    // second pipeline stage. Otherwise they have an area of their own after both stages.
    static u8 *query_area() {
        return shared_memory() + (Multiplier::keeps_queries ? 1 : 2) * stage_bytes;
    }

    u32 tile_of(u32 visit) const { return tiles.at(visit, members.tile_count()); }

    span<index> keys_of(u32 visit) const {
        return {index(tile_of(visit)) * form::keys, members.scorer.columns()};
    }

    template <class Body>
    __forceinline__ void for_each_scorer(Body body) {
        if constexpr (form::has_earlier)
            body(earlier, 1);
        body(last, 0);
    }

    template <class Body>
    __forceinline__ void for_each_member(Body body) {
        for_each_scorer([&](auto &one, int) { body(one); });
        body(pv);
        if constexpr (form::has_second_pv)
            body(second);
    }

    __forceinline__ void attend(u32 visit) {
        if constexpr (!Multiplier::keeps_queries)
            for_each_scorer([&](auto &one, int) { one.read_queries(query_area()); });

        for_each_scorer([&](auto &one, int) { one.start(stage_of(visit)); });
        for_each_scorer([&](auto &one, int later) {
            Multiplier::await(one.scores, later);
            members.finish_scores(one.p, one.scores, earlier.scores, batch, rows.start + warp_top,
                                  tiles, tile_of(visit));
        });

        if constexpr (form::has_softmax) {
            float factors[2 * down];
            if (softmax.update(last.scores, factors))
                softmax.rescale(pv.output, factors);
        }

        pv.multiply(last.scores, stage_of(visit));
        if constexpr (form::has_second_pv)
            second.multiply(earlier.scores, stage_of(visit));
    }

    // Each tile of keys loads into one stage while the block works on the other.
    __forceinline__ void attend_all(u32 first, u32 end) {
        auto fetch = [&](u32 visit) {
            for_each_member([&](auto &one) { one.fetch(stage_of(visit), batch, keys_of(visit)); });
        };
        auto deposit = [&](u32 visit) {
            for_each_member(
                [&](auto &one) { one.deposit(stage_of(visit), batch, keys_of(visit)); });
        };
        auto await_tile = [] {
            cp_async_commit();
            cp_async_wait<0>();
            Multiplier::publish();
            __syncthreads();
        };

        fetch(first);
        deposit(first);
        await_tile();
        if (first == 0 && Multiplier::keeps_queries) {
            for_each_scorer([&](auto &one, int) { one.read_queries(query_area()); });
            __syncthreads();
        }

#pragma unroll 1
        for (u32 visit = first; visit < end; visit++) {
            if (visit + 1 < end)
                fetch(visit + 1);

            attend(visit);

            if (visit + 1 < end)
                deposit(visit + 1);
            await_tile();
        }
    }

    // The warps vote through the first stage, which is idle by now.
    __forceinline__ bool needs_skipped_tiles() const {
        bool *votes = reinterpret_cast<bool *>(shared_memory());
        bool needs = softmax.needs_masked_keys();

        if (threadIdx.x % 32 == 0)
            votes[threadIdx.x / 32] = needs;
        __syncthreads();

        for (int warp = 0; warp < warps; warp++)
            needs |= votes[warp];
        __syncthreads();
        return needs;
    }

    __forceinline__ void run() {
        pdl_trigger();
        pdl_wait();
        for_each_scorer([&](auto &one, int) { one.load_queries(query_area(), batch, rows); });
        tiles = members.find_key_tiles(batch, rows.start);

#pragma unroll 1
        for (u32 first = 0, end = tiles.count;; first = end, end += tiles.skipped) {
            attend_all(first, end);
            if (!form::masks_finitely || first > 0 || tiles.skipped == 0 || !needs_skipped_tiles())
                break;
        }

        if constexpr (form::has_softmax)
            softmax.finish(members.scorer, batch, rows.start + warp_top, pv.output);
        pv.write(batch, rows, warp_top);

        if constexpr (form::has_second_pv) {
            __syncthreads();
            second.write(batch, rows, warp_top);
        }
    }
};
