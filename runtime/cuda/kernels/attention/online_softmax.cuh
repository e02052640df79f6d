// The online softmax: the scores arrive one tile at a time, in a warp's accumulators.
#pragma once

#include "common/math.cuh"

// The running maximum and sum of each of a lane's `Lines` rows. The four lanes that share a row all
// have its maximum, and each has a part of its sum.
template <class Form, int Lines>
struct online_softmax {
    float maxima[Lines], sums[Lines] = {};

    online_softmax() {
#pragma unroll
        for (float &maximum : maxima)
            maximum = Form::least_maximum();
    }

    // While every score of a row so far is masked, the weights must be zero. Subtracting a maximum
    // of minus infinity would make them NaN.
    float base(int line) const {
        return maxima[line] == float_from_bits(0xff800000) ? 0 : maxima[line];
    }

    // Turns scores into weights in place. `factors` receives the factor by which each row's earlier
    // weights shrink under the new maximum.
    template <class Scores>
    __forceinline__ void update(Scores &scores, float (&factors)[Lines]) {
        float earlier[Lines], shifts[Lines];
        bool is_large = false;

        memcpy(earlier, maxima, sizeof maxima);
        scores.for_each([&](float score, int line, int, int) {
            maxima[line] = greater_or_nan(maxima[line], score);
        });

#pragma unroll
        for (int line = 0; line < Lines; line++) {
            maxima[line] = greater_or_nan(maxima[line], __shfl_xor_sync(~0u, maxima[line], 1));
            maxima[line] = greater_or_nan(maxima[line], __shfl_xor_sync(~0u, maxima[line], 2));
            factors[line] = exp2_approx((earlier[line] - base(line)) * log2_e);
            sums[line] *= factors[line];
            shifts[line] = base(line) * log2_e;
            is_large |= fabsf(base(line)) > 256;
        }

        // One FMA can scale a score and subtract the maximum, but only while the rounding error of
        // the scaled maximum is far below that of a weight.
        if (__any_sync(~0u, is_large))
            scores.for_each([&](float &score, int line, int, int) {
                score -= base(line);
                shifts[line] = 0;
            });

        scores.for_each([&](float &score, int line, int, int) {
            sums[line] += score = exp2_approx(fma(score, log2_e, -shifts[line]));
        });
    }

    // True if a masked score could still have a weight in one of the warp's rows. exp(-104) is zero
    // in f32.
    bool needs_masked_keys() const {
        bool needs = false;
#pragma unroll
        for (float maximum : maxima)
            needs |= maximum - Form::masked_score() < 104;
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
            float sum = sums[line] + __shfl_xor_sync(~0u, sums[line], 1);
            float zero_or_nan = Form::splits > 1 ? 0 : maxima[line] - maxima[line];

            sum += __shfl_xor_sync(~0u, sum, 2);
            sum = greater_or_nan(sum + zero_or_nan, Form::least_sum());
            if (threadIdx.x % 4 == 0 && row < p.rows())
                p.store_statistics(batch, row, maxima[line], sum);

            factors[line] = divide_approx(Form::weight_scale,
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
