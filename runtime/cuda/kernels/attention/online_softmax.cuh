// A softmax whose scores arrive a tile at a time, in the registers of a warp.
#pragma once

#include "common/math.cuh"

// What it has seen so far, for each of a lane's rows. The four lanes that share a row have the same
// maximum, and parts of the sum.
template <int Lines>
struct online_softmax {
    float maxima[Lines], sums[Lines] = {};

    static float lowest() { return float_from_bits(0xff800000); }

    online_softmax() {
#pragma unroll
        for (float &maximum : maxima)
            maximum = lowest();
    }

    // While all of a row is masked, its weights have to be zero and not NaN.
    float weight(int line, float score) const {
        return exp2_approx((score - (maxima[line] == lowest() ? 0 : maxima[line])) * log2_e);
    }

    // Turns scores into weights, and gives the factors by which all earlier ones shrink.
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

    // Gives each lane the whole sums. That of a row which stayed masked is NaN after all.
    __forceinline__ void finish() {
#pragma unroll
        for (int line = 0; line < Lines; line++) {
            sums[line] += __shfl_xor_sync(~0u, sums[line], 1);
            sums[line] += __shfl_xor_sync(~0u, sums[line], 2);
            sums[line] += maxima[line] - maxima[line];
        }
    }
};
