// The online softmax: the scores arrive one tile at a time, in a warp's accumulators.
#pragma once

#include "common/math.cuh"

// The running maximum and sum of each of a lane's `Lines` rows. The four lanes that share a row all
// have its maximum, and each has a part of its sum.
template <int Lines>
struct online_softmax {
    float maxima[Lines], sums[Lines] = {};

    static float lowest() { return float_from_bits(0xff800000); }

    online_softmax() {
#pragma unroll
        for (float &maximum : maxima)
            maximum = lowest();
    }

    // While every score of a row so far is masked, the weights must be zero. Subtracting a maximum
    // of minus infinity would make them NaN.
    float weight(int line, float score) const {
        return exp2_approx((score - (maxima[line] == lowest() ? 0 : maxima[line])) * log2_e);
    }

    // Turns scores into weights in place. `factors` receives the factor by which each row's earlier
    // weights shrink under the new maximum.
    template <class Scores>
    __forceinline__ void update(Scores &scores, float (&factors)[Lines]) {
        float earlier[Lines];
        memcpy(earlier, maxima, sizeof maxima);
        scores.for_each([&](float score, int line, int, int) {
            maxima[line] = greater_or_nan(maxima[line], score);
        });

#pragma unroll
        for (int line = 0; line < Lines; line++) {
            maxima[line] = greater_or_nan(maxima[line], __shfl_xor_sync(~0u, maxima[line], 1));
            maxima[line] = greater_or_nan(maxima[line], __shfl_xor_sync(~0u, maxima[line], 2));
            factors[line] = weight(line, earlier[line]);
            sums[line] *= factors[line];
        }

        scores.for_each(
            [&](float &score, int line, int, int) { sums[line] += score = weight(line, score); });
    }

    // Gives each lane the complete sums. A row that stayed fully masked gets NaN, as it does in an
    // ordinary softmax.
    __forceinline__ void finish() {
#pragma unroll
        for (int line = 0; line < Lines; line++) {
            sums[line] += __shfl_xor_sync(~0u, sums[line], 1);
            sums[line] += __shfl_xor_sync(~0u, sums[line], 2);
            sums[line] += maxima[line] - maxima[line];
        }
    }
};
