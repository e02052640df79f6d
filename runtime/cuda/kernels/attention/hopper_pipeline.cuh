// The shared memory of the Hopper attention kernel, and the producer warps that fill it. Each
// matrix of keys or values has a ring of its own, since the stages of each become free at another
// time. solvers/attention_sm90.c places the rings, and gives each member these constants:
//
//   head                  its head dimension, rounded up to what wgmma takes
//   tile_start, stages    where its ring is, and the stages there
//   tile_bytes            of one stage
//   keys_are_minor        whether the keys are the contiguous dimension, and not the head
//   box_keys              the keys that one TMA load brings; fewer than a tile's if they are paged
//   locate(batch, key)    the two other coordinates of that load
//   query_start           of a scorer: where its queries are in a stage of queries
#pragma once

#include "arch/stage_ring.cuh"
#include "arch/wgmma_descriptor.cuh"
#include "attention/members.cuh"
#include "gemm/smem_tile.cuh"

// The rows of 128 bytes in one box of a member's tile of keys or values.
template <class Form, class P>
constexpr int box_rows = P::keys_are_minor ? P::head : Form::keys;

struct box_origin {
    int key, outer;
};

// One tile of queries, which is a block's unit of work.
template <class Index>
struct query_work {
    Index batch, top;
    key_tiles tiles;
};

// Which tiles of queries a block takes. A mask gives them different lengths, so they are sorted by
// their rows, and dealt to the blocks forward and backward in turn. The sorting spans only a
// section of the batch whose keys fit in L2. Its direction alternates, so that the lengths change
// smoothly from one section to the next.
template <class Members>
struct query_scheduler {
    using form = typename Members::form;
    using index = typename Members::index;

    const Members &members;

    u32 tiles_down() const { return divide_up(members.pv.rows(), form::rows); }

    static u32 position(u32 wave) {
        return wave * gridDim.x + (wave % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    }

    bool has(u32 wave) const { return position(wave) < members.pv.batches() * tiles_down(); }

    // A whole warp calls this. A causal mask hides the last keys from the first queries, and its
    // transpose in a backward pass does not.
    __forceinline__ bool last_rows_are_longest() const {
        if constexpr (form::section == 1)
            return false;
        return !members.mask(0, 0)(members.keys_of(members.tile_count() - 1)).high;
    }

    // The last section ends with its shortest tiles.
    __forceinline__ query_work<index> at(u32 wave, bool last_rows_are_longest) const {
        u32 batches = members.pv.batches(), down = tiles_down();
        u32 usual = divide_up(batches, divide_up(batches, form::section));
        u32 first = position(wave) / (usual * down) * usual, width = lesser(usual, batches - first);
        u32 place = position(wave) - first * down, tile = place / width;

        if (((batches - 1 - first) / usual % 2 == 0) == last_rows_are_longest)
            tile = down - 1 - tile;
        return {first + place % width, index(tile) * form::rows};
    }
};

template <class Members>
struct attention_pipeline {
    using form = typename Members::form;
    using index = typename Members::index;
    using Earlier = typename Members::earlier_type;
    using Scorer = typename Members::scorer_type;
    using PV = typename Members::pv_type;

    // A consumer warpgroup has 64 queries.
    static constexpr int groups = form::rows / 64, consumer_warps = 4 * groups;
    static constexpr int query_warps = 3, work_stages = 2, prefetching_lanes = 16;

    stage_ring<Earlier::stages> earlier_keys;
    stage_ring<Scorer::stages> keys;
    stage_ring<PV::stages> values;
    stage_ring<form::query_stages> queries;
    stage_ring<work_stages> works;
    mbarrier turns[groups];

    // Whether each consumer warp needs the tiles that its work has skipped.
    mbarrier has_voted;
    bool votes[work_stages][consumer_warps];

    query_work<index> work[work_stages];
    u32 prefetched[prefetching_lanes][Earlier::prefetches + Scorer::prefetches + 1];

    static attention_pipeline &get() {
        static_assert(form::pipeline_start + sizeof(attention_pipeline) <= PV::shared_bytes);
        return *reinterpret_cast<attention_pipeline *>(shared_memory() + form::pipeline_start);
    }

    // All threads call this.
    __forceinline__ void init() {
        if constexpr (form::has_earlier)
            earlier_keys.init(1, consumer_warps);
        keys.init(1, consumer_warps);
        if constexpr (form::has_own_values)
            values.init(1, consumer_warps);
        queries.init(query_warps, 4);
        works.init(1, 32 * (consumer_warps + 1));

        if (threadIdx.x < groups)
            turns[threadIdx.x].init(4);
        if (threadIdx.x == 0)
            has_voted.init(consumer_warps);
        __syncthreads();
    }

    // In a backward pass, one ring may serve both a scorer and a P V, which then releases it.
    template <class P>
    auto &ring_of() {
        if constexpr (P::tile_start == Scorer::tile_start)
            return keys;
        else if constexpr (P::tile_start == Earlier::tile_start)
            return earlier_keys;
        else
            return values;
    }

    template <class P>
    static u32 tile_offset(u32 step) {
        return P::tile_start + step % P::stages * P::tile_bytes;
    }

    template <class P>
    static u32 query_offset(u32 iteration) {
        return iteration % form::query_stages * form::query_bytes + P::query_start;
    }

    template <class P>
    using query_tile = smem_tile<typename P::lhs, 64, P::head, 32 * query_warps, true>;

    // Returns the visits that the work adds after its own. `polls` counts the votes so far.
    __forceinline__ u32 count_votes(u32 wave, u32 &polls, key_tiles &tiles) {
        bool is_needed = false;
        u32 skipped = tiles.skipped;

        has_voted.wait(polls++ % 2);
        for (bool vote : votes[wave % work_stages])
            is_needed |= vote;

        tiles.skipped = 0;
        return is_needed ? skipped : 0;
    }

    // ---- One warp loads the keys and values by TMA ----

    // Each lane loads one page. It looks the page up before it waits for the stage.
    template <class P, class Ring>
    __forceinline__ static void load_tile(const P &p, const tensor_map *map, Ring &ring, u32 step,
                                          index batch, index first_key) {
        constexpr int box_bytes = 128 * box_rows<form, P>;
        u32 lane = threadIdx.x % 32;
        bool has_page = lane < form::keys / P::box_keys;

        auto [key, outer] = p.locate(batch, first_key + (has_page ? lane * P::box_keys : 0));
        u8 *to = shared_memory() + tile_offset<P>(step) + lane * P::box_keys * 128;
        mbarrier *full = &ring.full[ring.slot(step)];

        ring.await_empty(step);
        if (lane == 0)
            full->arrive_expect_tx(P::tile_bytes);
        __syncwarp();

        if (has_page) {
#pragma unroll
            for (int box = 0; box < P::tile_bytes / box_bytes; box++)
                tma_load(to + box * box_bytes, map, full, (P::keys_are_minor ? key : 0) + 64 * box,
                         P::keys_are_minor ? 0 : key, outer);
        }
    }

    // Nothing hides the latency of a scorer's own loads. In the gradients of keys and values, those
    // are the softmax's statistics.
    __forceinline__ void prefetch_for_epilogues(const Members &members, index batch, index first) {
        u32 lane = threadIdx.x % 32;
        index key = lesser<index>(first + lane * form::keys / prefetching_lanes,
                                  members.scorer.columns() - 1);
        if (Earlier::prefetches + Scorer::prefetches == 0 || lane >= prefetching_lanes)
            return;

        cp_async_wait<0>();
        if constexpr (form::has_earlier)
            members.earlier.prefetch(batch, key, prefetched[lane] + Scorer::prefetches);
        members.scorer.prefetch(batch, key, prefetched[lane]);
        cp_async_commit();
    }

    __forceinline__ void load_keys(const Members &members, const tensor_map *maps) {
        query_scheduler<Members> scheduler{members};
        u32 step = 0, polls = 0;

#pragma unroll 1
        for (u32 wave = 0; scheduler.has(wave); wave++) {
            works.await_full(wave);
            auto [batch, top, tiles] = work[wave % work_stages];

#pragma unroll 1
            for (u32 visit = 0; visit < tiles.count; visit++, step++) {
                index key = index(tiles.at(visit, members.tile_count())) * form::keys;

                if constexpr (form::has_earlier)
                    load_tile(members.earlier, maps, earlier_keys, step, batch, key);
                load_tile(members.scorer, maps + form::has_earlier, keys, step, batch, key);
                if constexpr (form::has_own_values)
                    load_tile(members.pv, maps + form::has_earlier + 1, values, step, batch, key);
                prefetch_for_epilogues(members, batch, key);

                if (form::masks_finitely && visit + 1 == tiles.count && tiles.skipped > 0)
                    tiles.count += count_votes(wave, polls, tiles);
            }

            works.release_by_thread(wave);
        }
        cp_async_wait<0>();
    }

    // ---- The other warps schedule the work, and load the queries ----

    // The queries do not go through TMA, so they may have a prologue, and rows of several heads.
    template <class P>
    __forceinline__ static void load_query_tile(const P &p, u32 iteration, index batch, index top) {
        using tile = query_tile<P>;
        using element = typename tile::element;
        constexpr u32 across = tile::width / tile::vector;
        auto *to = reinterpret_cast<element *>(shared_memory() + query_offset<P>(iteration));

#pragma unroll 2
        for (u32 i = threadIdx.x % 128 - 32; i < tile::items; i += 32 * query_warps) {
            u32 outer = i / across, inner = i % across * tile::vector;
            u32 line = tile::k_is_minor ? outer : inner, k = tile::k_is_minor ? inner : outer;
            bool is_inside = top + line < p.rows() && k < p.depth(batch).end;
            typename P::lhs held;

            if constexpr (tile::is_copied) {
                cp_async<2 * tile::vector>(to + tile::place(line, k),
                                           p.address(held, 0, batch, top + line, k), is_inside);
            } else {
                pack<element, tile::vector> values[1] = {};
                if (is_inside) {
                    p.load(held, batch, top + line, k);
                    held.values(values);
                }
                store_vector(to, tile::place(line, k), values[0]);
            }
        }
    }

    __forceinline__ void load_queries(const Members &members, bool schedules) {
        query_scheduler<Members> scheduler{members};
        bool last_rows_are_longest = scheduler.last_rows_are_longest();

#pragma unroll 1
        for (u32 wave = 0; scheduler.has(wave); wave++) {
            query_work<index> own = scheduler.at(wave, last_rows_are_longest);

            if (schedules) {
                own.tiles = members.find_key_tiles(own.batch, own.top);
                works.await_empty(wave);
                if (threadIdx.x % 32 == 0)
                    work[wave % work_stages] = own;
                works.fill(wave);
            }

#pragma unroll 1
            for (u32 group = 0, iteration = wave * groups; group < groups; group++, iteration++) {
                queries.await_empty(iteration);
                if constexpr (form::has_earlier)
                    load_query_tile(members.earlier, iteration, own.batch, own.top + 64 * group);
                load_query_tile(members.scorer, iteration, own.batch, own.top + 64 * group);

                cp_async_commit();
                cp_async_wait<0>();
                fence_proxy_async();
                queries.fill(iteration);
            }
        }
    }
};
