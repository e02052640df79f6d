// Scores, their softmax and its product with the values, a tile of keys at a time. A warp keeps its
// rows' queries, scores and sums in registers, and the scores of one instruction are already laid
// out as the left operand of the next.
#pragma once

#include "panel.cuh"
#include "results.cuh"

// What a softmax has seen so far, for each of a lane's rows. The four lanes that share a row have
// the same maximum, and parts of the sum.
template <int Lines>
struct running_softmax {
    float maxima[Lines], sums[Lines] = {};

    static float lowest() { return float_from_bits(0xff800000); }

    running_softmax() {
#pragma unroll
        for (float &maximum : maxima)
            maximum = lowest();
    }

    // While all of a row is masked, its weights have to be zero and not NaN.
    float weight(int line, float score) const {
        return exp2_nearly((score - (maxima[line] == lowest() ? 0 : maxima[line])) * log2_e);
    }

    // Turns scores into weights, and gives the factors by which all earlier ones shrink.
    template <class Scores>
    __forceinline__ void take_in(Scores &scores, float (&factors)[Lines]) {
        float earlier[Lines];
        memcpy(earlier, maxima, sizeof maxima);
        scores.for_each(
            [&](float score, int line, int, int) { maxima[line] = fmaxf(maxima[line], score); });

#pragma unroll
        for (int line = 0; line < Lines; line++) {
            maxima[line] = fmaxf(maxima[line], __shfl_xor_sync(~0u, maxima[line], 1));
            maxima[line] = fmaxf(maxima[line], __shfl_xor_sync(~0u, maxima[line], 2));
            factors[line] = weight(line, earlier[line]);
            sums[line] *= factors[line];
        }

        scores.for_each(
            [&](float &score, int line, int, int) { sums[line] += score = weight(line, score); });
    }

    template <class SumType>
    __forceinline__ void invert_sums() {
#pragma unroll
        for (float &sum : sums) {
            sum += __shfl_xor_sync(~0u, sum, 1);
            sum += __shfl_xor_sync(~0u, sum, 2);
            sum = 1 / math<SumType>::from(sum);
        }
    }
};

// `Depth` and `Width` are those of a key and of a value, rounded up to 16.
template <class Scoring, class Mixing, int Warps, int Down, int Keys, int Depth, int Width>
struct attention {
    using index = typename Scoring::index_type;
    using key_element = typename Scoring::lhs::type;
    using value_element = typename Mixing::rhs::type;

    static constexpr int threads = 32 * Warps, tall = 16 * Down * Warps, lines = 2 * Down;

    using query_panel = panel<typename Scoring::lhs, tall, Depth, threads>;
    using key_panel = panel<typename Scoring::rhs, Keys, Depth, threads>;
    using value_panel = panel<typename Mixing::rhs, Width, Keys, threads>;
    using score_sums = warp_sums<key_element, Down, Keys / 16>;

    const Scoring &scoring;
    const Mixing &mixing;
    index batch;
    span<index> rows;

    fragment queries[Depth / 16][Down];
    warp_sums<value_element, Down, Width / 16> mixed;

    static int top() { return threadIdx.x / 32 * 16 * Down; }

    // The queries lie in the second stage, before anything else does.
    static key_element *keys_of(index tile) {
        return reinterpret_cast<key_element *>(shared_memory()) +
               u32(tile % 2) * (key_panel::size + value_panel::size);
    }

    static value_element *values_of(index tile) {
        return reinterpret_cast<value_element *>(keys_of(tile) + key_panel::size);
    }

    __forceinline__ void load_queries() {
        query_panel panel;
        panel.fetch(keys_of(1), scoring, batch, rows, scoring.depth(batch));
        panel.deposit(keys_of(1), rows, scoring.depth(batch));
    }

    __forceinline__ void read_queries() {
#pragma unroll
        for (int i = 0; i < Depth / 16 * Down; i++)
            queries[i / Down][i % Down] =
                query_panel::read_rows(keys_of(1), top() + i % Down * 16, i / Down * 16);
    }

    __forceinline__ void score(score_sums &scores, index tile) const {
#pragma unroll
        for (int i = 0; i < Depth / 16 * Keys / 16; i++) {
            int inner = i / (Keys / 16), across = i % (Keys / 16);
            scores.add(queries[inner], across,
                       key_panel::read_columns(keys_of(tile), 0, 16 * across, 16 * inner));
        }

        scores.for_each([&](float &sum, int, int row, int column) {
            index key = tile * Keys + column;
            bool is_key = Mixing::depth_multiple % Keys == 0 || key < scoring.columns();

            sum = is_key
                      ? scoring.score(batch, lesser<index>(rows.start + top() + row, rows.end - 1),
                                      key, sum)
                      : running_softmax<lines>::lowest();
        });
    }

    __forceinline__ void mix(const score_sums &weights, index tile) {
        auto pair = tensor_core<value_element>::pair;

#pragma unroll
        for (int inner = 0; inner < Keys / 16; inner++) {
            fragment left[Down];
#pragma unroll
            for (int down = 0; down < Down; down++) {
                const float *low = weights.at[down][2 * inner];
                const float *high = weights.at[down][2 * inner + 1];
                left[down] = {{pair(low[0], low[1]), pair(high[0], high[1])},
                              {pair(low[2], low[3]), pair(high[2], high[3])}};
            }

#pragma unroll
            for (int across = 0; across < Width / 16; across++)
                mixed.add(left, across,
                          value_panel::read_columns(values_of(tile), 0, 16 * across, 16 * inner));
        }
    }

    // Calls body(scores, tile) for each tile of keys, while the next is on its way.
    template <bool IsFirst, bool NeedsValues, class Body>
    __forceinline__ void for_each_tile(Body body) {
        index tiles = divide_up(scoring.columns(), Keys);
        span<index> width = {0, mixing.columns()};
        key_panel keys;
        value_panel values;

        auto keys_in = [&](index tile) { return span<index>{tile * Keys, scoring.columns()}; };
        auto fetch = [&](index tile) {
            keys.fetch(keys_of(tile), scoring, batch, keys_in(tile), scoring.depth(batch));
            if constexpr (NeedsValues)
                values.fetch(values_of(tile), mixing, batch, width, keys_in(tile));
        };
        auto deposit = [&](index tile) {
            keys.deposit(keys_of(tile), keys_in(tile), scoring.depth(batch));
            if constexpr (NeedsValues)
                values.deposit(values_of(tile), width, keys_in(tile));
        };
        auto await_tile = [] {
            close_copies();
            await_copies<0>();
            __syncthreads();
        };

        fetch(0);
        deposit(0);
        await_tile();
        if constexpr (IsFirst) {
            read_queries();
            __syncthreads();
        }

#pragma unroll 1
        for (index tile = 0; tile < tiles; tile++) {
            if (tile + 1 < tiles)
                fetch(tile + 1);

            score_sums scores;
            score(scores, tile);
            body(scores, tile);

            if (tile + 1 < tiles)
                deposit(tile + 1);
            await_tile();
        }
    }

    // Weights that the program rounds need their sum first, and so a second pass over the keys.
    template <class SumType, bool RoundsWeights>
    __forceinline__ void sum_up() {
        running_softmax<lines> softmax;
        load_queries();

        for_each_tile<true, !RoundsWeights>([&](score_sums &scores, index tile) {
            float factors[lines];
            softmax.take_in(scores, factors);

            if constexpr (!RoundsWeights) {
                mixed.for_each([&](float &sum, int line, int, int) { sum *= factors[line]; });
                mix(scores, tile);
            }
        });
        softmax.template invert_sums<SumType>();

        if constexpr (RoundsWeights) {
            for_each_tile<false, true>([&](score_sums &scores, index tile) {
                scores.for_each([&](float &score, int line, int, int) {
                    score = softmax.weight(line, score) * softmax.sums[line];
                });
                mix(scores, tile);
            });
        } else {
            mixed.for_each([&](float &sum, int line, int, int) { sum *= softmax.sums[line]; });
        }
    }

    __forceinline__ void write() {
        result_tile<Mixing, float, tall, Width> results{reinterpret_cast<float *>(shared_memory())};

        mixed.for_each([&](float sum, int, int row, int column) {
            results.at(0, 0, top() + row, column) = sum;
        });
        results.template write<threads>(mixing, {batch}, rows, {0, mixing.columns()});
    }
};

template <int Warps, int Down, int Keys, int Depth, int Width, class SumType, bool RoundsWeights,
          class Scoring, class Mixing>
__forceinline__ void attend(const Scoring &scoring, const Mixing &mixing) {
    using index = typename Scoring::index_type;
    using kernel = attention<Scoring, Mixing, Warps, Down, Keys, Depth, Width>;

    u32 down = divide_up(scoring.rows(), kernel::tall);
    kernel block{scoring,
                 mixing,
                 blockIdx.x / down,
                 {index(blockIdx.x % down) * kernel::tall, scoring.rows()}};

    release_next_kernel();
    await_previous_kernel();
    block.template sum_up<SumType, RoundsWeights>();
    block.write();
}
