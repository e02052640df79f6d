// The online softmax: the scores arrive one tile at a time, in a warp's accumulators.
#pragma once

#include "common/math.cuh"

// The state of each of a lane's `Lines` rows. Four lanes share a row, and each has the maximum and
// the sum of its own scores. Their weights are relative to one base, which is an earlier maximum of
// the whole row. The base moves only when a score is well above it (conditional rescaling), so most
// tiles need no shuffles and leave the output as it is.
template <class Form, int Lines>
struct online_softmax {
    // A key that dominates its row still gets the weight 1, which has no rounding error.
    static constexpr float slack = 2;

    float bases[Lines], maxima[Lines], sums[Lines] = {};

    online_softmax() {
#pragma unroll
        for (int line = 0; line < Lines; line++)
            bases[line] = maxima[line] = float_from_bits(0xff800000);
    }

    // While every score of a row so far is masked, the weights must be zero. Subtracting a base of
    // minus infinity would make them NaN.
    float base(int line) const {
        return bases[line] == float_from_bits(0xff800000) ? 0 : bases[line];
    }

    float row_maximum(int line) const {
        float pair = greater_or_nan(maxima[line], __shfl_xor_sync(~0u, maxima[line], 1));
        return greater_or_nan(pair, __shfl_xor_sync(~0u, pair, 2));
    }

    // Turns scores into weights in place. Returns true if the bases have moved. `factors` then has
    // the factor by which each row's earlier weights shrink.
    template <class Scores>
    __forceinline__ bool update(Scores &scores, float (&factors)[Lines]) {
        float shifts[Lines];
        bool moves = false;

        scores.for_each([&](float score, int line, int, int) {
            maxima[line] = greater_or_nan(maxima[line], score);
        });

        // One FMA can scale a score and subtract the base, but only while the rounding error of the
        // scaled base is far below that of a weight.
#pragma unroll
        for (int line = 0; line < Lines; line++) {
            shifts[line] = base(line) * log2_e;
            moves |= !(maxima[line] <= bases[line] + slack) | (fabsf(base(line)) > 256);
        }

        moves = __any_sync(~0u, moves);
        if (moves) {
#pragma unroll
            for (int line = 0; line < Lines; line++) {
                float earlier = bases[line];

                bases[line] = row_maximum(line);
                factors[line] = exp2_approx((earlier - base(line)) * log2_e);
                sums[line] *= factors[line];
                shifts[line] = 0;
            }
            scores.for_each([&](float &score, int line, int, int) { score -= base(line); });
        }

        scores.for_each([&](float &score, int line, int, int) {
            sums[line] += score = exp2_approx(fma(score, log2_e, -shifts[line]));
        });
        return moves;
    }

    // True if a masked score could still have a weight in one of the warp's rows. exp(-104) is zero
    // in f32.
    bool needs_masked_keys() const {
        bool needs = false;
#pragma unroll
        for (float base : bases)
            needs |= base - Form::masked_score() < 104;
        return __any_sync(~0u, needs);
    }

    // Stores the statistics of the warp's rows from `top` on, and normalises the output. A row
    // whose maximum is not finite gets NaN, as it does in an ordinary softmax. With split-KV the
    // merge does all that, and a part without a key must add nothing.
    template <class P, class Index, class Output>
    __forceinline__ void finish(const P &p, Index batch, Index top, Output &output) {
        float factors[Lines];

#pragma unroll
        for (int line = 0; line < Lines; line++) {
            Index row = top + 8 * line + threadIdx.x % 32 / 4;
            float maximum = greater_or_nan(row_maximum(line), Form::least_maximum());
            float lag = bases[line] - maximum;
            float shrink = lag < 0 ? exp2_approx(lag * log2_e) : 1;
            float sum = sums[line] + __shfl_xor_sync(~0u, sums[line], 1);
            float zero_or_nan = Form::splits > 1 ? 0 : maximum - maximum;

            sum += __shfl_xor_sync(~0u, sum, 2);
            sum = greater_or_nan(sum * shrink + zero_or_nan, Form::least_sum());
            if (threadIdx.x % 4 == 0 && row < p.rows())
                p.store_statistics(batch, row, maximum, sum);

            factors[line] = divide_approx(Form::weight_scale * shrink,
                                          Form::divides ? math<typename Form::sum_type>::from(sum)
                                                        : 1 + zero_or_nan);
        }
        rescale(output, factors);
    }

    template <class Output>
    __forceinline__ static void rescale(Output &output, const float (&factors)[Lines]) {
        output.for_each([&](float &value, int line, int, int) { value *= factors[line]; });
    }
};
