// mma.sync by element type, and a warp's accumulators, for sm_80 and later.
#pragma once

#include "common/types.cuh"

// A lane's MMA fragment of 16 rows or columns: its parts of line g and of line g + 8.
struct fragment {
    line_fragment top, bottom;
};

template <class Sum>
struct exact_core {
    using sum_type = Sum;
    static line_fragment round(line_fragment given) { return given; }
};

template <class Element>
struct tensor_core;

template <>
struct tensor_core<s8> : exact_core<s32> {
    static void mma(s32 (&sums)[4], fragment rows, line_fragment column) {
        mma_s8(sums, rows.top, rows.bottom, column);
    }
};

template <>
struct tensor_core<f16> : exact_core<float> {
    static u32 pair(float low, float high) { return floats_to_f16_pair(low, high); }

    static void mma(float (&sums)[4], fragment rows, line_fragment column) {
        mma_f16(sums, rows.top, rows.bottom, column);
    }
};

template <>
struct tensor_core<bf16> : exact_core<float> {
    static u32 pair(float low, float high) { return floats_to_bf16_pair(low, high); }

    static void mma(float (&sums)[4], fragment rows, line_fragment column) {
        mma_bf16(sums, rows.top, rows.bottom, column);
    }
};

template <>
struct tensor_core<f32> {
    using sum_type = float;

    // The MMA would truncate f32 to TF32, which biases the sums, so operands are rounded first.
    static line_fragment round(line_fragment given) {
        return {round_to_tf32(given.low), round_to_tf32(given.high)};
    }

    static void mma(float (&sums)[4], fragment rows, line_fragment column) {
        mma_tf32(sums, rows.top, rows.bottom, column);
    }
};

template <>
struct tensor_core<f64> : exact_core<double> {
    static void mma(double (&sums)[4], fragment rows, line_fragment column) {
        mma_f64(sums, rows.top, rows.bottom, column);
    }
};

// A warp's accumulators for `Down` by `Across` squares of 16 by 16 results.
template <class Element, int Down, int Across>
struct warp_accumulators {
    using core = tensor_core<Element>;

    typename core::sum_type at[Down][2 * Across][4] = {};

    __forceinline__ void add(const fragment (&rows)[Down], int across, fragment columns) {
#pragma unroll
        for (int down = 0; down < Down; down++) {
            core::mma(at[down][2 * across], rows[down], columns.top);
            core::mma(at[down][2 * across + 1], rows[down], columns.bottom);
        }
    }

    // A lane's accumulators by flat index. Numbers 2i and 2i + 1 are neighbours in a row.
    static constexpr int count = 8 * Down * Across;

    auto &operator[](int i) {
        return at[i / (8 * Across)][i / 4 % (2 * Across)][i % 4];
    }
    auto operator[](int i) const {
        return at[i / (8 * Across)][i / 4 % (2 * Across)][i % 4];
    }
    static int row(int i) {
        return i / (8 * Across) * 16 + i / 2 % 2 * 8 + threadIdx.x % 32 / 4;
    }
    static int column(int i) {
        return i / 4 % (2 * Across) * 8 + threadIdx.x % 4 * 2 + i % 2;
    }

    // Calls body(sum, line, row, column), where `line` numbers this lane's own rows.
    template <class Body>
    __forceinline__ void for_each(Body body) {
        int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;

#pragma unroll
        for (int line = 0; line < 2 * Down; line++) {
#pragma unroll
            for (int place = 0; place < 4 * Across; place++)
                body(at[line / 2][place / 2][line % 2 * 2 + place % 2], line, 8 * line + g,
                     place / 2 * 8 + 2 * t + place % 2);
        }
    }
};
