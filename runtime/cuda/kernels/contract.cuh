// Contractions of any types and strides, for what cuBLASLt declines, and ragged ones.
//
// A problem P gives the sizes, the accumulator, alpha and beta, and for each of `lhs`, `rhs`,
// `result` and `extra` the offset along each kind of axis. The extra access is the addend, or the
// group sizes.
#pragma once

#include "math.cuh"
#include "memory.cuh"

template <class P>
struct contraction {
    using index = typename P::index;
    using offset = typename P::offset;
    using arithmetic = math<typename P::accumulator>;
    using sum_type = typename arithmetic::held;

    const typename P::lhs::type *lhs;
    const typename P::rhs::type *rhs;
    typename P::result::type *result;
    const typename P::extra::type *extra;

    // The place of one matrix product among the others.
    struct place {
        index batch, group, loop;
    };

    struct range {
        index start, end;
    };

    template <class Access>
    static offset base(place at) {
        return Access::start + Access::batch(at.batch) + Access::group(at.group) +
               Access::loop(at.loop);
    }

    template <bool Conjugate, class Stored>
    static sum_type fetch(const Stored *data, offset at) {
        sum_type value = arithmetic::from(widen(element_at(data, at)));
        if constexpr (Conjugate)
            return arithmetic::op_conj(value);
        return value;
    }

    sum_type lhs_at(place at, index m, index k) const {
        using access = typename P::lhs;
        return fetch<P::conjugate_lhs>(lhs, base<access>(at) + access::m(m) + access::k(k));
    }

    sum_type rhs_at(place at, index n, index k) const {
        using access = typename P::rhs;
        return fetch<P::conjugate_rhs>(rhs, base<access>(at) + access::n(n) + access::k(k));
    }

    static void add_product(sum_type &sum, sum_type a, sum_type b) {
        sum = arithmetic::op_add(sum, arithmetic::op_multiply(a, b));
    }

    void write(place at, index m, index n, sum_type sum) const {
        using access = typename P::result;
        using addend = typename P::extra;

        if constexpr (P::has_alpha)
            sum = arithmetic::op_multiply(P::alpha(), sum);
        if constexpr (P::has_addend)
            add_product(sum, P::beta(),
                        fetch<false>(extra, base<addend>(at) + addend::m(m) + addend::n(n)));

        narrow(result[base<access>(at) + access::m(m) + access::n(n)],
               math<typename access::type>::from(sum));
    }

    // ---- A thread for each element, where the matrices are too small to share loads ----

    void run_by_element() const {
        constexpr u64 elements = u64(P::batch) * P::m * P::n;

        for (u64 i = blockIdx.x * u64(blockDim.x) + threadIdx.x; i < elements;
             i += gridDim.x * u64(blockDim.x)) {
            place at = {index(i / P::n / P::m)};
            index m = i / P::n % P::m, n = i % P::n;
            sum_type sum = {};

            for (index k = 0; k < P::k; k++)
                add_product(sum, lhs_at(at, m, k), rhs_at(at, n, k));
            write(at, m, n, sum);
        }
    }

    // ---- A block of 16 by 16 threads for each tile ----

    static constexpr int side = 16;
    static constexpr int tile_rows = side * P::rows_per_thread;
    static constexpr int tile_columns = side * P::columns_per_thread;
    static constexpr index column_tiles = (P::n + tile_columns - 1) / tile_columns;
    static constexpr index row_tiles = (P::m + tile_rows - 1) / tile_rows;

    struct tile_sums {
        sum_type at[P::rows_per_thread][P::columns_per_thread];
    };

    // Neighbouring threads load along whichever axis is contiguous.
    template <int Lines, bool AlongK, class Fetch>
    static void stage(sum_type (*panel)[Lines + 1], range lines, range depth, Fetch fetch_at) {
        for (int i = threadIdx.x; i < Lines * side; i += side * side) {
            int line = AlongK ? i / side : i % Lines, k = AlongK ? i % side : i / Lines;
            bool inside = lines.start + line < lines.end && depth.start + k < depth.end;
            panel[k][line] = inside ? fetch_at(lines.start + line, depth.start + k) : sum_type{};
        }
    }

    void accumulate(tile_sums &sums, place at, range rows, index left, range depth) const {
        __shared__ sum_type a[side][tile_rows + 1], b[side][tile_columns + 1];

        for (; depth.start < depth.end; depth.start += side) {
            stage<tile_rows, P::lhs::k_is_minor>(
                a, rows, depth, [&](index m, index k) { return lhs_at(at, m, k); });
            stage<tile_columns, P::rhs::k_is_minor>(
                b, {left, P::n}, depth, [&](index n, index k) { return rhs_at(at, n, k); });
            __syncthreads();

#pragma unroll 4
            for (int k = 0; k < side; k++) {
#pragma unroll
                for (int i = 0; i < P::rows_per_thread; i++) {
#pragma unroll
                    for (int j = 0; j < P::columns_per_thread; j++)
                        add_product(sums.at[i][j], a[k][threadIdx.x / side + i * side],
                                    b[k][threadIdx.x % side + j * side]);
                }
            }
            __syncthreads();
        }
    }

    void write_tile(const tile_sums &sums, place at, range rows, index left) const {
#pragma unroll
        for (int i = 0; i < P::rows_per_thread; i++) {
#pragma unroll
            for (int j = 0; j < P::columns_per_thread; j++) {
                index m = rows.start + threadIdx.x / side + i * side;
                index n = left + threadIdx.x % side + j * side;
                if (m < rows.end && n < P::n)
                    write(at, m, n, sums.at[i][j]);
            }
        }
    }

    // Calls body(batch, slot, first column) for each of the tiles that fall to this block.
    template <u64 Slots, class Body>
    static void for_each_tile(Body body) {
        for (u64 tile = blockIdx.x; tile < P::batch * Slots * column_tiles; tile += gridDim.x)
            body(index(tile / column_tiles / Slots), tile / column_tiles % Slots,
                 index(tile % column_tiles) * tile_columns);
    }

    void run_by_tile() const {
        for_each_tile<row_tiles>([&](index batch, u64 slot, index left) {
            range rows = {index(slot) * tile_rows, P::m};
            tile_sums sums = {};

            accumulate(sums, {batch}, rows, left, {0, P::k});
            write_tile(sums, {batch}, rows, left);
        });
    }

    // ---- Ragged. The grid is fixed; each block reads the sizes to learn what it is to do. ----

    // A negative size counts as none, and no group reaches past the end.
    index group_size(place at, index limit) const {
        auto size = widen(element_at(extra, base<typename P::extra>(at)));
        return size > 0 ? index(min(u64(size), u64(limit))) : 0;
    }

    // Each group may end in a partial tile. One more group, of zeros, takes the rows left over.
    void run_ragged_rows() const {
        for_each_tile<u64(row_tiles) + P::groups>([&](index batch, u64 slot, index left) {
            place at = {batch};

            for (index start = 0; at.group <= P::groups; at.group++) {
                bool leftover = at.group == P::groups;
                index size = leftover ? P::m - start : group_size(at, P::m - start);
                index tiles = (size + tile_rows - 1) / tile_rows;

                if (slot < tiles) {
                    range rows = {start + index(slot) * tile_rows, start + size};
                    tile_sums sums = {};

                    accumulate(sums, at, rows, left, {0, leftover ? 0 : P::k});
                    write_tile(sums, {batch}, rows, left);
                    return;
                }
                slot -= tiles;
                start += size;
            }
        });
    }

    void run_ragged_depth() const {
        for_each_tile<u64(row_tiles) * P::groups>([&](index batch, u64 slot, index left) {
            index group = slot / row_tiles;
            range rows = {index(slot % row_tiles) * tile_rows, P::m};
            tile_sums sums = {};

            for (index loop = 0; loop < P::loops; loop++) {
                range depth = {0, 0};
                for (index passed = 0; passed <= group; passed++)
                    depth = {depth.end,
                             depth.end + group_size({batch, passed, loop}, P::k - depth.end)};

                accumulate(sums, {batch, group, loop}, rows, left, depth);
            }
            write_tile(sums, {batch, group}, rows, left);
        });
    }
};
