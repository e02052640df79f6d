// The warp-specialised attention kernel of sm_90. The last warpgroup of a block loads, as
// hopper_pipeline.cuh describes. Each of the others is a consumer with 64 queries.
//
// Softmax overlaps wgmma in two ways. The consumers take turns at the tensor cores (ping-pong). And
// in its turn, a consumer starts the Q K^T of one tile of keys together with the P V of the tile
// before, so that the softmax of the one runs during the other. That pairing carries on from one
// tile of queries to the next, so the tensor cores do not drain in between.
#pragma once

#include "attention/hopper_pipeline.cuh"
#include "attention/online_softmax.cuh"
#include "gemm/hopper_epilogue.cuh"

template <class Members>
struct attention_consumer {
    using pipeline = attention_pipeline<Members>;
    using form = typename Members::form;
    using index = typename Members::index;
    using element = typename Members::element;
    using Earlier = typename Members::earlier_type;
    using Scorer = typename Members::scorer_type;
    using PV = typename Members::pv_type;
    using SecondPV = typename Members::second_pv_type;
    using score_tile = warp_accumulators<element, 1, form::keys / 16>;
    using output_tile = warp_accumulators<element, 1, PV::head / 16>;

    template <class P>
    using weight_tile = fragment[P::weight_parts][form::keys / 16][1];

    // Three parts of weights leave no room for a tile of scores, and ptxas would serialise every
    // wgmma unless all of them are done before the scores start.
    static constexpr bool weights_fill_registers =
        PV::weight_parts + form::has_second_pv * SecondPV::weight_parts > 2;

    const Members &members;
    pipeline &shared;
    u32 warp, group = warp / 4;

    // A step is one visit of a tile of keys. Steps count on through all of the block's waves.
    u32 step = 0, wave = 0, visit = 0, polls = 0;
    bool has_voted = false;
    query_work<index> work = {};

    score_tile earlier_scores, scores;
    weight_tile<PV> weights = {};
    weight_tile<SecondPV> second_weights = {};
    output_tile output, second_output;
    online_softmax<form, 2> softmax;

    u32 last_step() const { return step > 0 ? step - 1 : 0; }
    u32 query_iteration() const { return wave * pipeline::groups + group; }

    // ---- The tensor cores ----

    template <class P>
    __forceinline__ void start_scores(score_tile &sums) {
        constexpr bool q_is_transposed = !pipeline::template query_tile<P>::k_is_minor;
        constexpr int q_box_rows = q_is_transposed ? P::head : 64;
        u32 queries = descriptor_address(shared_memory(),
                                         pipeline::template query_offset<P>(query_iteration()));
        u32 keys = descriptor_address(shared_memory(), pipeline::template tile_offset<P>(step));

        fence_accumulators<form::keys>(sums.at[0]);
        wgmma_fence();

#pragma unroll
        for (int k = 0; k < P::head; k += 16)
            wgmma_ss<form::keys, 2, is_bf16<typename P::rhs::type>, q_is_transposed,
                     P::keys_are_minor>(
                sums.at[0], wgmma_descriptor<element, q_is_transposed, q_box_rows>(queries, k),
                wgmma_descriptor<element, P::keys_are_minor, box_rows<form, P>>(keys, k), k > 0);
        wgmma_commit();
    }

    // Multiplies the weights of the step before. The first step has none, and what it leaves in
    // the output is replaced by the next step.
    template <class P>
    __forceinline__ void start_values(const P &, weight_tile<P> &parts, output_tile &sums,
                                      bool adds) {
        constexpr int steps = form::keys / 16;

        shared.template ring_of<P>().await_full(last_step());
        u32 offset = pipeline::template tile_offset<P>(last_step());
        u32 values = descriptor_address(shared_memory(), offset);

#pragma unroll
        for (int i = 0; i < P::weight_parts * steps; i++) {
            fence_fragment(parts[i / steps][i % steps][0].top);
            fence_fragment(parts[i / steps][i % steps][0].bottom);
        }
        fence_accumulators<P::head>(sums.at[0]);
        wgmma_fence();

#pragma unroll
        for (int i = 0; i < P::weight_parts * steps; i++) {
            fragment &rows = parts[i / steps][i % steps][0];

            wgmma_rs<P::head, is_bf16<element>, !P::keys_are_minor>(
                sums.at[0], rows.top, rows.bottom,
                wgmma_descriptor<element, !P::keys_are_minor, box_rows<form, P>>(values,
                                                                                 i % steps * 16),
                adds || i > 0);
        }
        wgmma_commit();
    }

    __forceinline__ void await_turn() {
        if constexpr (pipeline::groups > 1)
            shared.turns[group].wait(step % 2 ^ (group == 0));
    }

    __forceinline__ void pass_turn() {
        if constexpr (pipeline::groups > 1)
            shared.turns[(group + 1) % pipeline::groups].template arrive_in_cluster<1>();
    }

    template <class P>
    __forceinline__ void finish_values(output_tile &sums) {
        fence_accumulators<P::head>(sums.at[0]);
        if (step > 0)
            shared.template ring_of<P>().release(step - 1);
    }

    template <int Later>
    __forceinline__ void await_values() {
        wgmma_wait<Later>();
        finish_values<PV>(output);
        if constexpr (form::has_second_pv)
            finish_values<SecondPV>(second_output);
    }

    template <int Later, class P>
    __forceinline__ void finish_scores(const P &p, score_tile &sums, bool has_work) {
        wgmma_wait<Later>();
        fence_accumulators<form::keys>(sums.at[0]);
        if (!has_work)
            return;

        if constexpr (P::tile_start != PV::tile_start && P::tile_start != SecondPV::tile_start)
            shared.template ring_of<P>().release(step);
        if (Later == !form::has_earlier && visit + 1 == work.tiles.count && work.tiles.skipped == 0)
            shared.queries.release(query_iteration());

        members.finish_scores(p, sums, earlier_scores, work.batch, work.top + 16 * warp, work.tiles,
                              work.tiles.at(visit, members.tile_count()));
    }

    // Starts this step's products, and returns when its scores are ready for the softmax. Two tiles
    // of scores leave no registers for the weights, so there P V goes first.
    __forceinline__ void multiply(bool has_work, bool adds) {
        await_turn();

        if constexpr (form::has_earlier) {
            start_values(members.pv, weights, output, adds);
            if constexpr (form::has_second_pv)
                start_values(members.second_pv, second_weights, second_output, adds);
            await_keys(has_work);

            if constexpr (weights_fill_registers)
                await_values<0>();
            start_scores<Earlier>(earlier_scores);
            if constexpr (!weights_fill_registers)
                await_values<1>();
            start_scores<Scorer>(scores);
            pass_turn();
            finish_scores<1>(members.earlier, earlier_scores, has_work);
            finish_scores<0>(members.scorer, scores, has_work);
        } else {
            await_keys(has_work);
            start_scores<Scorer>(scores);
            start_values(members.pv, weights, output, adds);
            pass_turn();
            finish_scores<1>(members.scorer, scores, has_work);
        }
    }

    __forceinline__ void await_keys(bool has_work) {
        if (has_work && visit == 0)
            shared.queries.await_full(query_iteration());
        if (has_work && form::has_earlier)
            shared.earlier_keys.await_full(step);
        if (has_work)
            shared.keys.await_full(step);
    }

    // ---- The work ----

    // The shuffles tell the compiler that the loop does not diverge.
    __forceinline__ void take_work() {
        shared.works.await_full(wave);
        work = shared.work[wave % pipeline::work_stages];
        work.tiles.count = __shfl_sync(~0u, work.tiles.count, 0);
        work.tiles.skipped = form::masks_finitely ? __shfl_sync(~0u, work.tiles.skipped, 0) : 0;
        has_voted = false;
    }

    // A warp votes as soon as it can do without the skipped tiles, which is usually after its first
    // tile. The producer can then go on to the next work without delay.
    __forceinline__ void vote_on_skipped_tiles() {
        bool is_last = visit + 1 == work.tiles.count;
        bool needs = !has_voted && softmax.needs_masked_keys();

        if (!has_voted && (is_last || !needs)) {
            if (threadIdx.x % 32 == 0)
                shared.votes[wave % pipeline::work_stages][warp] = needs;
            shared.has_voted.template arrive_in_cluster<1>();
            has_voted = true;
        }
        if (!is_last)
            return;

        u32 more = __shfl_sync(~0u, shared.count_votes(wave, polls, work.tiles), 0);
        work.tiles.count += more;
        if (more == 0)
            shared.queries.release(query_iteration());
    }

    // The branches around the stores would keep the shuffles from overlapping, so several squares
    // are shuffled first. The widest outputs leave no registers for that. This is a recursion,
    // since NVRTC may not unroll so large a loop, and would then keep the output in memory.
    template <int First, class P>
    __forceinline__ static void write_squares(const P &pv, const output_tile &sums, index batch,
                                              index top) {
        constexpr int total = P::head / 16, most = total * (1 + form::has_second_pv) > 10 ? 1 : 4;
        constexpr int count = total - First < most ? total - First : most;
        result_square<P, float> squares[count];

#pragma unroll
        for (int i = 0; i < count; i++)
            squares[i] = squares->of(sums.at[0][2 * (First + i)], sums.at[0][2 * (First + i) + 1]);
#pragma unroll
        for (int i = 0; i < count; i++)
            squares[i].template store<index>(pv, batch, {top, pv.rows()},
                                             {index(16 * (First + i)), pv.columns()});

        if constexpr (First + count < total)
            write_squares<First + count>(pv, sums, batch, top);
    }

    template <class P>
    __forceinline__ static void write(const P &pv, const output_tile &sums, index batch,
                                      index top) {
        constexpr int vector = P::result::vector;

        if constexpr (vector > 2) {
            write_squares<0>(pv, sums, batch, top);
        } else {
#pragma unroll
            for (int i = 0; i < output_tile::count; i += vector) {
                pack<float, vector> some = {{sums[i]}};
                some.items[vector - 1] = sums[i + vector - 1];
                finish_vector<P, index>(pv, batch, {top + sums.row(i), pv.rows()},
                                        {index(sums.column(i)), pv.columns()}, some);
            }
        }
    }

    // The loop runs once more than there are steps, for the last P V. The scores of that round
    // come from stale tiles, and are dropped.
    __forceinline__ void run() {
        bool adds = false;

#pragma unroll 1
        for (;; step++) {
            bool has_work = visit > 0 || query_scheduler<Members>{members}.has(wave);
            index last_batch = work.batch, last_top = work.top + 16 * warp;
            auto last_softmax = softmax;
            float factors[2];

            if (visit == 0 && has_work) {
                take_work();
                softmax = {};
            }

            multiply(has_work, adds);
            bool rescales = form::has_softmax && has_work && softmax.update(scores, factors);
            if constexpr (!form::has_earlier) {
                fence_accumulators<form::keys>(scores.at[0]);
                await_values<0>();
            }
            Members::round_weights(weights, scores);
            if constexpr (form::has_second_pv)
                Members::round_weights(second_weights, earlier_scores);

            adds = visit > 0;
            if (adds && rescales) {
                softmax.rescale(output, factors);
            } else if (!adds && step > 0) {
                if constexpr (form::has_softmax)
                    last_softmax.finish(members.scorer, last_batch, last_top, output);
                write(members.pv, output, last_batch, last_top);
                if constexpr (form::has_second_pv)
                    write(members.second_pv, second_output, last_batch, last_top);
            }
            if (!has_work)
                return;

            if (form::masks_finitely && work.tiles.skipped > 0)
                vote_on_skipped_tiles();
            if (++visit == work.tiles.count) {
                shared.works.release_by_thread(wave++);
                visit = 0;
            }
        }
    }
};

template <class Members>
__forceinline__ void hopper_attention(const Members &members, const tensor_map *maps) {
    using pipeline = attention_pipeline<Members>;
    using form = typename Members::form;
    constexpr bool moves_registers = form::producer_registers > 0;

    pipeline &shared = pipeline::get();
    u32 warp = warp_first_thread() / 32;

    if (threadIdx.x - 32 * pipeline::consumer_warps < 1 + form::has_earlier + form::has_own_values)
        prefetch_tensor_map(maps + threadIdx.x % 32);
    shared.init();
    pdl_trigger();

    if (warp >= pipeline::consumer_warps) {
        if constexpr (moves_registers)
            setmaxnreg_decrease<form::producer_registers>();

        pdl_wait();
        if (warp == pipeline::consumer_warps)
            shared.load_keys(members, maps);
        else
            shared.load_queries(members, warp == pipeline::consumer_warps + 1);
    } else {
        if constexpr (moves_registers)
            setmaxnreg_increase<form::consumer_registers>();

        pdl_wait();
        attention_consumer<Members>{members, shared, warp}.run();
    }
}
