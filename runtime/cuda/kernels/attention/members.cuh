// What the attention kernels share. An attention is two to four products, as gemm/product.cuh
// describes them. `scorer` computes Q K^T, and its epilogue scales and masks the scores. In a
// backward pass, that epilogue also reads the scores of an `earlier` product. `pv` multiplies the
// weights P by the values. If there is a `second_pv`, the scorer's epilogue leaves the weights for
// that product in place of the earlier scores. codegen/score_source.c gives a scorer these
// functions:
//
//   score(batch, row, key, sums, earlier)   the epilogue, for one or two neighbouring keys
//   open_score(...)                         the same, where the masks are known to keep the scores
//   mask(batch, rows)                       returns a function from a span of keys to an interval:
//                                           whether the masks keep the scores there
//   prefetch(batch, key, sinks)             brings the key's own `prefetches` loads into L1
//   store_statistics(batch, row, maximum, sum)
//
// A P V multiplies its weights in `weight_parts` parts of 16 bits. `Form` has the other constants
// that solvers/attention.c prints.
#pragma once

#include "arch/mma.cuh"
#include "attention/intervals.cuh"

// The tiles of keys that one tile of queries visits. The visits go downward, since a causal mask
// leaves each row a key in the highest tile. An empty range is one tile past the last key, which
// loads and scores nothing.
struct key_tiles {
    u32 end, count;
    u32 open_start, open_end; // of the whole tiles in which the masks keep every score

    // The tiles that are masked in full. If masked scores are finite, a row without a far higher
    // score has weights there too, and the visits go on through these tiles.
    u32 skipped;

    u32 at(u32 visit, u32 total) const { return end - 1 - visit + (visit < end ? 0 : total); }
    bool is_open(u32 tile) const { return tile >= open_start && tile < open_end; }
};

// The first and the last tile for which a predicate holds, as a warp's ballots arrive.
struct tile_tally {
    u32 start = 0, end = 0, count = 0;

    void add(u32 first_tile, bool holds) {
        u32 votes = __ballot_sync(~0u, holds);
        if (votes == 0)
            return;

        start = count > 0 ? start : first_tile + __ffs(votes) - 1;
        end = first_tile + 32 - __clz(votes);
        count += __popc(votes);
    }
};

// Where those products are absent, `Earlier` repeats `Scorer`, and `SecondPV` repeats `PV`.
template <class Form, class Earlier, class Scorer, class PV, class SecondPV>
struct attention_members {
    using form = Form;
    using earlier_type = Earlier;
    using scorer_type = Scorer;
    using pv_type = PV;
    using second_pv_type = SecondPV;
    using index = typename PV::index_type;
    using element = typename PV::rhs::type;

    static constexpr int keys = Form::keys;
    static constexpr bool tiles_are_whole = PV::depth_multiple % keys == 0;

    const Earlier &earlier;
    const Scorer &scorer;
    const PV &pv;
    const SecondPV &second_pv;

    u32 tile_count() const { return divide_up(scorer.columns(), keys); }

    span<index> rows_from(index top) const {
        return {top, lesser<index>(top + Form::rows, pv.rows())};
    }

    span<index> keys_of(u32 tile) const {
        return {index(tile) * keys, lesser<index>(index(tile + 1) * keys, scorer.columns())};
    }

    // A whole warp calls this and the next function.
    __forceinline__ auto mask(index batch, index top) const {
        auto own = scorer.mask(batch, rows_from(top));

        if constexpr (Form::has_earlier) {
            auto other = earlier.mask(batch, rows_from(top));
            return [=](span<index> some) { return interval::op_and(own(some), other(some)); };
        } else {
            return own;
        }
    }

    // With split-KV, the innermost part of the batch divides the visited tiles evenly.
    __forceinline__ key_tiles find_key_tiles(index batch, index top) const {
        u32 total = tile_count(), whole = scorer.columns() / keys;
        tile_tally live = {0, total}, open = {0, whole, whole};

        if constexpr (Form::has_mask) {
            auto keeps = mask(batch, top);
            live = open = {};

#pragma unroll 1
            for (u32 first = 0; first < total; first += 32) {
                u32 tile = first + threadIdx.x % 32;
                interval kept = keeps(keys_of(lesser(tile, total - 1)));
                live.add(first, tile < total && kept.high);
                open.add(first, tile < whole && kept.low);
            }
        }

        u64 width = live.end - live.start;
        u32 part = batch % Form::splits, start = divide_up(part * width, Form::splits);
        u32 end = divide_up((part + 1) * width, Form::splits);

        return {end > start ? live.start + end : total + 1, greater(end - start, 1u), open.start,
                open.count == open.end - open.start ? open.end : open.start,
                Form::masks_finitely && part == 0 ? total - u32(width) : 0};
    }

    // Runs a scorer's epilogue on a warp's scores, whose first row is `top`.
    template <class P, class Scores>
    __forceinline__ void finish_scores(const P &p, Scores &scores, Scores &before, index batch,
                                       index top, key_tiles tiles, u32 tile) const {
        constexpr bool are_all_open = !Form::has_mask && Form::splits == 1 && tiles_are_whole;

        if (are_all_open || tiles.is_open(tile))
            map_scores<true>(p, scores, before, batch, top, tile);
        else
            map_scores<false>(p, scores, before, batch, top, tile);
    }

    // The score of a position past the last key.
    static float absent() {
        return Form::has_softmax ? float_from_bits(0xff800000) : 0;
    }

    // Positions past the end are clamped, since branches would keep the loads from overlapping.
    template <bool IsOpen, class P, class Scores>
    __forceinline__ void map_scores(const P &p, Scores &scores, Scores &before, index batch,
                                    index top, u32 tile) const {
        constexpr int vector = P::score_vector;
        bool has_keys = IsOpen || tile < tile_count();
        index first_key = has_keys ? index(tile) * keys : 0;
        pack<float, vector> sums, earlier_scores;

#pragma unroll
        for (int first = 0; first < Scores::count; first += vector) {
            index row = lesser<index>(top + Scores::row(first), p.rows() - 1);
            index key = first_key + Scores::column(first);
            bool is_inside = IsOpen || tiles_are_whole || key < p.columns();

#pragma unroll
            for (int i = 0; i < vector; i++) {
                sums.items[i] = scores[first + i];
                earlier_scores.items[i] = before[first + i];
            }

            sums = IsOpen ? p.open_score(batch, row, key, &sums, earlier_scores)
                          : p.score(batch, row, is_inside ? key : 0, &sums, earlier_scores);

#pragma unroll
            for (int i = 0; i < vector; i++) {
                if constexpr (Form::has_second_pv)
                    before[first + i] = has_keys && is_inside ? earlier_scores.items[i] : absent();
                scores[first + i] = has_keys && is_inside ? sums.items[i] : absent();
            }
        }
    }

    // The accumulators of Q K^T already have the layout of the A fragments of P V, so P never
    // passes through shared memory.
    template <class Scores, int Parts, int Down>
    __forceinline__ static void round_weights(fragment (&weights)[Parts][keys / 16][Down],
                                              const Scores &scores) {
#pragma unroll
        for (int i = 0; i < Parts * keys / 16 * Down; i++) {
            int part = i % Parts, down = i / Parts % Down, step = i / Parts / Down;
            const float *low = scores.at[down][2 * step], *high = scores.at[down][2 * step + 1];
            auto pair = [=](const float *two) { return pair_of<Parts>(part, two[0], two[1]); };

            weights[part][step][down] = {{pair(low), pair(high)}, {pair(low + 2), pair(high + 2)}};
        }
    }

    // An f32 weight becomes two bf16 parts: its upper half, and the rounded rest. Together they
    // have 15 bits, where TF32 would keep 11.
    template <int Parts>
    __forceinline__ static u32 pair_of(int part, float first, float second) {
        static_assert(Parts == 1 || is_bf16<element>, "only bf16 has the range of f32");
        if constexpr (Parts == 1)
            return tensor_core<element>::pair(first, second);

        u32 a = bits_as<u32>(first), b = bits_as<u32>(second), upper = 0xffff0000;
        return part == 0 ? permute_bytes(a, b, 0x7632)
                         : floats_to_bf16_pair(first - float_from_bits(a & upper),
                                               second - float_from_bits(b & upper));
    }
};
