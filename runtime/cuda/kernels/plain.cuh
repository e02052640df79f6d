// Contractions in any type, without tensor cores.
#pragma once

#include "contract.cuh"
#include "rows.cuh"

// A thread for each element, or a team of `Lanes` if the elements are few and their sums long.
template <int Threads, int Lanes, class P>
void contract_by_element(contraction<P> dot) {
    using index = typename P::index;
    using sum_type = typename contraction<P>::sum_type;

    row_team<u64, u64(P::batch) * P::m * P::n, P::k, Threads, Lanes, false> team;
    typename contraction<P>::place at = {index(team.row / P::n / P::m)};
    index m = team.row / P::n % P::m, n = team.row % P::n;
    sum_type sum = {};

    team.template for_each_vector<4>(
        [&](index k) { dot.add_product(sum, dot.lhs_at(at, m, k), dot.rhs_at(at, n, k)); });
    sum = team.reduce(
        sum, [](sum_type a, sum_type b) { return contraction<P>::arithmetic::op_add(a, b); });

    if (team.leads())
        dot.write(at, m, n, sum);
}

// A tile of the result for a block of 16 by 16 threads, each with `Down` by `Across` elements.
template <class P, int Down, int Across>
struct plain_tile {
    using index = typename P::index;
    using sum_type = typename contraction<P>::sum_type;
    using place = typename contraction<P>::place;
    using range = typename contraction<P>::range;

    static constexpr int side = 16;
    static constexpr int rows = side * Down, columns = side * Across;

    sum_type sums[Down][Across] = {};

    // Neighbouring threads load along whichever axis is contiguous.
    template <int Lines, bool AlongK, class Fetch>
    static void stage(sum_type (*panel)[Lines + 1], range lines, range depth, Fetch fetch_at) {
        for (int i = threadIdx.x; i < Lines * side; i += side * side) {
            int line = AlongK ? i / side : i % Lines, k = AlongK ? i % side : i / Lines;
            bool inside = lines.start + line < lines.end && depth.start + k < depth.end;
            panel[k][line] = inside ? fetch_at(lines.start + line, depth.start + k) : sum_type{};
        }
    }

    __forceinline__ void accumulate(const contraction<P> &dot, place at, range lines, index left,
                                    range depth) {
        __shared__ sum_type a[side][rows + 1], b[side][columns + 1];

        for (; depth.start < depth.end; depth.start += side) {
            stage<rows, P::lhs::k_is_minor>(a, lines, depth,
                                            [&](index m, index k) { return dot.lhs_at(at, m, k); });
            stage<columns, P::rhs::k_is_minor>(
                b, {left, P::n}, depth, [&](index n, index k) { return dot.rhs_at(at, n, k); });
            __syncthreads();

#pragma unroll 4
            for (int k = 0; k < side; k++) {
#pragma unroll
                for (int i = 0; i < Down; i++) {
#pragma unroll
                    for (int j = 0; j < Across; j++)
                        dot.add_product(sums[i][j], a[k][threadIdx.x / side + i * side],
                                        b[k][threadIdx.x % side + j * side]);
                }
            }
            __syncthreads();
        }
    }

    __forceinline__ void write(const contraction<P> &dot, place at, range lines, index left) const {
#pragma unroll
        for (int i = 0; i < Down; i++) {
#pragma unroll
            for (int j = 0; j < Across; j++) {
                index m = lines.start + threadIdx.x / side + i * side;
                index n = left + threadIdx.x % side + j * side;
                if (m < lines.end && n < P::n)
                    dot.write(at, m, n, sums[i][j]);
            }
        }
    }
};
