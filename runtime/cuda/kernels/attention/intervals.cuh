// Interval arithmetic on integers and predicates. It evaluates a mask for a whole tile of scores at
// once, to learn whether the mask keeps none of the tile, all of it, or perhaps a part.
#pragma once

#include "gemm/product.cuh"

// Both ends are included. A predicate is 0 or 1.
struct interval {
    static constexpr s32 least = -0x7fffffff - 1, most = 0x7fffffff;

    s32 low, high;

    // This also stands for values that need more than 32 bits.
    static interval unknown() { return {least, most}; }

    static interval between(s64 low, s64 high) {
        return low > least && high < most ? interval{s32(low), s32(high)} : unknown();
    }

    static interval of(s64 value) { return between(value, value); }
    static interval spanning(s64 a, s64 b) { return a < b ? between(a, b) : between(b, a); }

    interval joined(interval other) const {
        return {lesser(low, other.low), greater(high, other.high)};
    }

    // A value outside its type's range has wrapped around.
    interval within(s64 lowest, s64 highest) const {
        return low >= lowest && high <= highest ? *this : unknown();
    }

    // What an iota adds along one axis, for these positions among the axes of a role. `inner` is
    // the product of the extents inside that axis.
    template <class Index>
    static interval along_axis(span<Index> positions, Index inner, Index extent, s64 stride) {
        Index first = positions.start / inner, last = (positions.end - 1) / inner;
        bool wraps = first / extent != last / extent;
        return spanning(stride * (wraps ? 0 : first % extent),
                        stride * (wraps ? extent - 1 : last % extent));
    }

    // The values that `load` gives for these rows. A whole warp calls this.
    template <class Index, class Load>
    static interval over_rows(span<Index> rows, Load load) {
        interval all = {most, least};
        for (Index row = rows.start + threadIdx.x % 32; row < rows.end; row += 32)
            all = all.joined(of(load(row)));

        for (int distance = 1; distance < 32; distance *= 2)
            all = all.joined({__shfl_xor_sync(~0u, all.low, distance),
                              __shfl_xor_sync(~0u, all.high, distance)});
        return all;
    }

    // ---- The operations, named as in common/math.cuh ----

    static interval op_copy(interval a) { return a; }
    static interval op_negate(interval a) { return between(-s64(a.high), -s64(a.low)); }
    static interval op_not(interval a) { return {!a.high, !a.low}; }
    static interval op_and(interval a, interval b) { return {a.low & b.low, a.high & b.high}; }
    static interval op_or(interval a, interval b) { return {a.low | b.low, a.high | b.high}; }

    static interval op_add(interval a, interval b) {
        return between(s64(a.low) + b.low, s64(a.high) + b.high);
    }

    static interval op_subtract(interval a, interval b) { return op_add(a, op_negate(b)); }

    static interval op_multiply(interval a, interval b) {
        return spanning(s64(a.low) * b.low, s64(a.low) * b.high)
            .joined(spanning(s64(a.high) * b.low, s64(a.high) * b.high));
    }

    static interval op_divide(interval a, interval b) {
        bool is_known = a.low > least && b.low == b.high && b.low > 0;
        return is_known ? interval{a.low / b.low, a.high / b.low} : unknown();
    }

    static interval op_minimum(interval a, interval b) {
        return between(lesser(a.low, b.low), lesser(a.high, b.high));
    }

    static interval op_maximum(interval a, interval b) {
        return between(greater(a.low, b.low), greater(a.high, b.high));
    }

    static interval op_abs(interval a) { return op_maximum(op_maximum(a, op_negate(a)), of(0)); }

    static interval op_select(interval is, interval a, interval b) {
        return is.low ? a : is.high ? a.joined(b) : b;
    }

    static interval op_compare(direction asked, interval a, interval b) {
        interval below = {a.high < b.low, a.low < b.high}, above = {b.high < a.low, b.low < a.high};
        interval differs = asked == LT || asked == GE   ? below
                           : asked == GT || asked == LE ? above
                                                        : op_or(below, above);
        return asked == LT || asked == GT || asked == NE ? differs : op_not(differs);
    }
};

// The predicates that `load` gives for these keys of a padding mask, `Vector` at a time.
template <int Vector, class Index, class Load>
interval padding_interval(span<Index> keys, Load load) {
    interval all = {1, 0};

#pragma unroll 4
    for (Index key = keys.start; key < keys.end; key += Vector) {
        auto kept = load(key);
#pragma unroll
        for (int i = 0; i < Vector; i++)
            all = {all.low & s32(widen(kept.items[i])), all.high | s32(widen(kept.items[i]))};
    }
    return all;
}
