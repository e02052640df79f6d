// The fallback kernels for contractions, which take any type and use no tensor cores.
#pragma once

#include "gemm/contract.cuh"
#include "pointwise/rows.cuh"

// One thread computes each element, or a group of `Lanes` if the elements are few and k is long.
template <int Threads, int Lanes, class P>
__forceinline__ void contract_by_element(contraction<P> dot) {
    using index = typename P::index;
    using sum_type = typename contraction<P>::sum_type;

    row_group<u64, Threads, false> group{u64(dot.size.batch) * dot.size.m * dot.size.n, dot.size.k,
                                         Threads, Lanes};
    typename contraction<P>::place at = {index(group.row / dot.size.n / dot.size.m)};
    index m = group.row / dot.size.n % dot.size.m, n = group.row % dot.size.n;
    sum_type sum = {};

    group.template for_each_vector<4>(
        [&](index k) { dot.add_product(sum, dot.lhs_at(at, m, k), dot.rhs_at(at, n, k)); });
    sum = group.reduce(
        sum, [](sum_type a, sum_type b) { return contraction<P>::arithmetic::op_add(a, b); });

    if (group.leads())
        dot.write(at, m, n, sum);
}

template <class P>
__forceinline__ void activate_in_place(contraction<P> dot) {
    using index = typename P::index;
    using result = typename P::result;

    bool by_rows = result::n(dot.nest, 1) == 1;
    index width = by_rows ? dot.size.n : dot.size.m, height = by_rows ? dot.size.m : dot.size.n;

    for (u64 i = u64(blockIdx.x) * blockDim.x + threadIdx.x;
         i < u64(dot.size.batch) * width * height; i += u64(gridDim.x) * blockDim.x) {
        typename contraction<P>::place at = {index(i / width / height)};
        index line = i / width % height, m = by_rows ? line : i % width,
              n = by_rows ? i % width : line;

        auto sum =
            dot.template fetch<false>(dot.result, dot.template result_offset<result>(at, m, n));
        dot.template store<result>(dot.activate(sum), dot.result, at, m, n);
    }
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
    static void stage(sum_type (*smem_tile)[Lines + 1], range lines, range depth, Fetch fetch_at) {
        for (int i = threadIdx.x; i < Lines * side; i += side * side) {
            int line = AlongK ? i / side : i % Lines, k = AlongK ? i % side : i / Lines;
            bool inside = lines.start + line < lines.end && depth.start + k < depth.end;
            smem_tile[k][line] =
                inside ? fetch_at(lines.start + line, depth.start + k) : sum_type{};
        }
    }

    __forceinline__ void accumulate(const contraction<P> &dot, place at, range lines, index left,
                                    range depth) {
        __shared__ sum_type a[side][rows + 1], b[side][columns + 1];

        for (; depth.start < depth.end; depth.start += side) {
            stage<rows, P::lhs::k_is_minor>(a, lines, depth,
                                            [&](index m, index k) { return dot.lhs_at(at, m, k); });
            stage<columns, P::rhs::k_is_minor>(b, {left, dot.size.n}, depth, [&](index n, index k) {
                return dot.rhs_at(at, n, k);
            });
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
                if (m < lines.end && n < dot.size.n)
                    dot.write(at, m, n, sums[i][j]);
            }
        }
    }
};
