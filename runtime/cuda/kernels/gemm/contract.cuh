// What the `plain` kernels share: element access and the epilogue for a contraction
// of any types and strides, and the loops that cover a contraction with tiles.
//
// codegen/contraction_source.c prints the problem P. It gives the accumulator type, alpha, beta and
// the epilogue, and each access's offset along each kind of axis. The `extra` access is the addend,
// or a ragged dot's group sizes.
#pragma once

#include "common/math.cuh"
#include "common/memory.cuh"

// Takes the place of an epilogue's access, such as a bias, that the problem does not have.
struct absent {
    using type = void;
    static constexpr bool is_present = false;
};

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
    const typename P::numbers &nest;

    struct {
        index loops, groups, batch, m, n, k;
    } size;

    const typename P::lhs_scale::type *lhs_scale;
    const typename P::rhs_scale::type *rhs_scale;
    const typename P::bias::type *bias;
    typename P::auxiliary::type *auxiliary;
    const typename P::result_scale::type *result_scale;

    // Selects one of the contraction's matrix products.
    struct place {
        index batch, group, loop;
    };

    struct range {
        index start, end;
    };

    template <class Access>
    offset base(place at) const {
        return Access::start(nest) + Access::batch(nest, at.batch) + Access::group(nest, at.group) +
               Access::loop(nest, at.loop);
    }

    template <bool Conjugate, class Stored>
    static sum_type fetch(const Stored *data, offset at) {
        sum_type value = arithmetic::from(widen(element_at(data, at)));
        if constexpr (Conjugate)
            return arithmetic::op_conj(value);
        return value;
    }

    offset lhs_offset(place at, index m, index k) const {
        return base<typename P::lhs>(at) + P::lhs::m(nest, m) + P::lhs::k(nest, k);
    }

    offset rhs_offset(place at, index n, index k) const {
        return base<typename P::rhs>(at) + P::rhs::n(nest, n) + P::rhs::k(nest, k);
    }

    // The scales are in cuBLASLt's layouts. Of MXFP8's, a tile of 512 bytes covers 128 lines by 128
    // of k.
    template <bool IsSquare, class Stored>
    sum_type block_scaled(sum_type value, const Stored *scales, index lines, index line,
                          index k) const {
        if constexpr (P::has_mx_scales) {
            offset tile = offset(line / 128) * ((size.k + 127) / 128) + k / 128;
            return value * fetch<false>(scales, tile * 512 + line % 32 * 16 + line % 128 / 32 * 4 +
                                                    k % 128 / 32);
        } else if constexpr (P::has_block_scales) {
            offset blocks = (size.k + 511) / 512 * 4;
            return value * fetch<false>(scales, IsSquare ? line / 128 * blocks + k / 128
                                                         : offset(k / 128) * lines + line);
        }
        return value;
    }

    sum_type lhs_at(place at, index m, index k) const {
        return block_scaled<false>(fetch<P::conjugate_lhs>(lhs, lhs_offset(at, m, k)), lhs_scale,
                                   size.m, m, k);
    }

    sum_type rhs_at(place at, index n, index k) const {
        return block_scaled<P::has_square_blocks>(
            fetch<P::conjugate_rhs>(rhs, rhs_offset(at, n, k)), rhs_scale, size.n, n, k);
    }

    static void add_product(sum_type &sum, sum_type a, sum_type b) {
        sum = multiply_add<typename P::accumulator>(a, b, sum);
    }

    template <class Access>
    offset result_offset(place at, index m, index n) const {
        return base<Access>(at) + Access::m(nest, m) + Access::n(nest, n);
    }

    template <class Access>
    void scale(sum_type &sum, const typename Access::type *data, place at, index m, index n) const {
        if constexpr (Access::is_present)
            sum = arithmetic::op_multiply(sum, fetch<false>(data, result_offset<Access>(at, m, n)));
    }

    template <class Access>
    void store(sum_type sum, typename Access::type *data, place at, index m, index n) const {
        if constexpr (Access::is_present)
            narrow(data[result_offset<Access>(at, m, n)], math<typename Access::type>::from(sum));
    }

    static sum_type activate(sum_type x) {
        if constexpr (P::relu)
            return arithmetic::op_maximum(x, 0);
        if constexpr (P::gelu)
            return x / 2 *
                   (1 + tanh(sum_type(0.7978845608028654) * (x + sum_type(0.044715) * x * x * x)));
        return x;
    }

    void write(place at, index m, index n, sum_type sum) const {
        if constexpr (P::has_alpha)
            sum = arithmetic::op_multiply(P::alpha(), sum);
        if constexpr (!P::has_block_scales) {
            scale<typename P::lhs_scale>(sum, lhs_scale, at, m, n);
            scale<typename P::rhs_scale>(sum, rhs_scale, at, m, n);
        }

        if constexpr (P::has_addend)
            add_product(sum, P::beta(),
                        fetch<false>(extra, result_offset<typename P::extra>(at, m, n)));
        if constexpr (P::bias::is_present)
            sum += fetch<false>(bias, result_offset<typename P::bias>(at, m, n));
        store<typename P::auxiliary>(sum, auxiliary, at, m, n);

        sum = activate(sum);
        scale<typename P::result_scale>(sum, result_scale, at, m, n);
        if constexpr (P::saturates)
            sum = arithmetic::op_clamp(-P::largest(), sum, P::largest());
        store<typename P::result>(sum, result, at, m, n);
    }

    // A negative size counts as zero, and a size is clipped to `limit`.
    index group_size(place at, index limit) const {
        auto given = widen(element_at(extra, base<typename P::extra>(at)));
        return given > 0 ? index(min(u64(given), u64(limit))) : 0;
    }
};

// A Tile has `rows` by `columns` accumulators, which it can `accumulate` over a range of k, and
// `write`. A ragged dot's grid is sized for the worst case, and each block reads the group sizes to
// find its tile.
template <class Tile, class P>
struct tiling {
    using index = typename P::index;
    using place = typename contraction<P>::place;
    using range = typename contraction<P>::range;

    static u64 row_tiles(const contraction<P> &dot) {
        return (dot.size.m + Tile::rows - 1) / Tile::rows;
    }

    // Calls body(batch, slot, first column) for each of the tiles that fall to this block.
    template <class Body>
    __forceinline__ static void for_each_tile(const contraction<P> &dot, u64 slots, Body body) {
        u64 column_tiles = (dot.size.n + Tile::columns - 1) / Tile::columns;

        for (u64 tile = blockIdx.x; tile < dot.size.batch * slots * column_tiles; tile += gridDim.x)
            body(index(tile / column_tiles / slots), tile / column_tiles % slots,
                 index(tile % column_tiles) * Tile::columns);
    }

    __forceinline__ static void whole(contraction<P> dot) {
        for_each_tile(dot, row_tiles(dot), [&](index batch, u64 slot, index left) {
            range rows = {index(slot) * Tile::rows, dot.size.m};
            Tile tile;

            tile.accumulate(dot, {batch}, rows, left, {0, dot.size.k});
            tile.write(dot, {batch}, rows, left);
        });
    }

    // Each group may end in a partial tile. One extra group writes zeros to the rows left over.
    __forceinline__ static void ragged_rows(contraction<P> dot) {
        for_each_tile(dot, row_tiles(dot) + dot.size.groups,
                      [&](index batch, u64 slot, index left) {
                          place at = {batch};
                          range rows = {0, 0};

                          for (; at.group <= dot.size.groups; at.group++) {
                              index size = at.group == dot.size.groups
                                               ? dot.size.m - rows.end
                                               : dot.group_size(at, dot.size.m - rows.end);
                              index tiles = (size + Tile::rows - 1) / Tile::rows;

                              rows = {rows.end, rows.end + size};
                              if (slot < tiles)
                                  break;
                              slot -= tiles;
                          }
                          if (at.group > dot.size.groups)
                              return;

                          Tile tile;
                          rows.start += index(slot) * Tile::rows;
                          tile.accumulate(dot, at, rows, left,
                                          {0, at.group == dot.size.groups ? 0 : dot.size.k});
                          tile.write(dot, {batch}, rows, left);
                      });
    }

    __forceinline__ static void ragged_depth(contraction<P> dot) {
        for_each_tile(
            dot, row_tiles(dot) * dot.size.groups, [&](index batch, u64 slot, index left) {
                index group = slot / row_tiles(dot);
                range rows = {index(slot % row_tiles(dot)) * Tile::rows, dot.size.m};
                Tile tile;

                for (index loop = 0; loop < dot.size.loops; loop++) {
                    range depth = {0, 0};
                    for (index passed = 0; passed <= group; passed++)
                        depth = {depth.end, depth.end + dot.group_size({batch, passed, loop},
                                                                       dot.size.k - depth.end)};

                    tile.accumulate(dot, {batch, group, loop}, rows, left, depth);
                }
                tile.write(dot, {batch, group}, rows, left);
            });
    }
};
