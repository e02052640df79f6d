// Two teams of four warps take whole tiles in turns, so that one multiplies during the other's
// epilogue. For that they need most of the registers of the last four warps, which supply.
#pragma once

#include "gemm/hopper_tiles.cuh"

// The tiles that `Stride` blocks work through, round by round. The last columns are cut into
// `Narrow` tiles, which end sooner, if the last round has room for that many.
template <class Tiles, int Narrow, u32 Stride>
struct tile_rounds {
    using index = typename Tiles::index;

    static constexpr int wide = Tiles::operands::columns;

    u32 wide_count, count; // the wide ones come first
    index wide_end;

    template <class P>
    __forceinline__ explicit tile_rounds(const P &p)
        : wide_count(Tiles::count(p)), count(wide_count), wide_end(p.columns()) {
        u32 down = Tiles::down(p), full_rounds = (count - 1) / Stride;
        u32 wide_across = full_rounds * Stride / down;
        u32 across = wide_across + divide_up(p.columns() - index(wide_across) * wide, Narrow);

        // The first round stays wide, and no round is added.
        if (down * wide_across >= Stride && down * across <= (full_rounds + 1) * Stride) {
            wide_count = down * wide_across;
            count = down * across;
            wide_end = index(wide_across) * wide;
        }
    }

    bool is_narrow(u32 number) const { return number >= wide_count; }

    // 0 after the last.
    u32 width(u32 number) const { return number >= count ? 0 : is_narrow(number) ? Narrow : wide; }

    template <class P>
    __forceinline__ tile_place<index> place_wide(const P &p, u32 number) const {
        return Tiles::template place_among<wide>(p, {0, wide_end}, number);
    }

    template <class P>
    __forceinline__ tile_place<index> place(const P &p, u32 number) const {
        if (!is_narrow(number))
            return place_wide(p, number);

        // The epilogue has to stop before the stale sums of the last wide tile.
        auto tile =
            Tiles::template place_among<Narrow>(p, {wide_end, p.columns()}, number - wide_count);
        tile.columns.end = lesser<index>(tile.columns.end, tile.columns.start + Narrow);
        return tile;
    }
};

// Of two threads whose numbers differ by `Distance`, the first gets both `first`s, and the second
// both `second`s.
template <int Distance, class Sum, int Count>
__forceinline__ pack<Sum, 2 * Count> trade(pack<Sum, Count> first, pack<Sum, Count> second) {
    bool is_second = threadIdx.x & Distance;
    pack<Sum, 2 * Count> both;

#pragma unroll
    for (int i = 0; i < Count; i++) {
        Sum got = __shfl_xor_sync(~0u, is_second ? first.items[i] : second.items[i], Distance);

        both.items[i] = is_second ? got : first.items[i];
        both.items[Count + i] = is_second ? second.items[i] : got;
    }
    return both;
}

// A warp's 16 by 16 sums, of which `left` and `right` are the halves. Its threads trade them until
// each has vectors of 4 or 8 in a row, which leaves shared memory to the other team's products.
// The epilogue must load nothing.
template <class P, class Sum, class Index>
__forceinline__ void write_square(const P &p, const Sum (&left)[4], const Sum (&right)[4],
                                  Index batch, span<Index> rows, span<Index> columns) {
    u32 lane = threadIdx.x % 32, second = lane / 2 % 2;

    auto finish = [&](u32 down, u32 across, pack<Sum, P::result::vector> sums) {
        Index row = rows.start + lane / 4 + down, column = columns.start + lane % 2 * 8 + across;

        if (row < rows.end && column < columns.end)
            p.finish(typename P::result{}, batch, row, column, &sums);
    };

    auto upper = trade<1, Sum, 2>({left[0], left[1]}, {right[0], right[1]});
    auto lower = trade<1, Sum, 2>({left[2], left[3]}, {right[2], right[3]});

    if constexpr (P::result::vector == 8) {
        finish(second * 8, 0, trade<2>(upper, lower));
    } else {
        finish(0, second * 4, upper);
        finish(8, second * 4, lower);
    }
}

// It takes at least `cycles`. All blocks finish their tiles together, and a burst of all their
// stores would hold up the loads of the next tiles.
template <class P, class Sum, int Bands, int Halves, class Index>
__forceinline__ void write_squares(const P &p, const Sum (&sums)[Bands][Halves][4],
                                   tile_place<Index> tile, u32 cycles) {
    constexpr int across = Halves / 2, squares = Bands * across;
    Index top = tile.rows.start + first_of_warp() % 128 / 32 * 16;
    u32 start = current_cycle(), each = cycles / squares;

#pragma unroll
    for (int square = 0; square < squares; square++) {
        int band = square / across, half = square % across * 2;

        write_square<P, Sum, Index>(p, sums[band][half], sums[band][half + 1], tile.batch,
                                    {top + band * 64, tile.rows.end},
                                    {tile.columns.start + half * 8, tile.columns.end});
        idle_for((square + 1) * each, start);
    }
}

// A block stays for every `Stride`th tile. Its epilogue runs on squares, or else on slices.
template <bool InSquares, int Slice, int Narrow, int Rows, int Columns, int Stages, int Cluster,
          u32 Stride, class P>
__forceinline__ void multiply_in_turns(const P &p, u32 block, const tensor_map *maps) {
    using tiles = hopper_tiles<P, Rows, Columns, Stages, Cluster, Rows / 64>;
    using operands = typename tiles::operands;
    using kept_sums = result_tile<P, typename operands::sum, 16, Slice>;
    constexpr int teams = 2, supplier = teams * tiles::readers;

    struct memory {
        typename operands::stage stages[Stages];
        typename operands::sum sums[teams * operands::readers][kept_sums::size];
        typename operands::barriers barriers;
        barrier turns[teams];
    };

    memory &shared = *reinterpret_cast<memory *>(shared_memory());
    operands ring{p, maps, shared.stages, shared.barriers};
    tile_rounds<tiles, Narrow, Stride> rounds(p);
    u32 warp = first_of_warp() / 32, team = warp / operands::readers;

    if (threadIdx.x < teams)
        shared.turns[threadIdx.x].start(tiles::readers);
    ring.start();
    release_next_kernel();

    if (team == teams) {
        give_up_registers<24>();

        if (threadIdx.x == supplier) {
            ring.supply_first(rounds.place_wide(p, block));

#pragma unroll 1
            for (u32 number = block + Stride; number < rounds.count; number += Stride) {
                auto tile = rounds.place(p, number);

                if (rounds.is_narrow(number))
                    ring.template supply<Narrow>(tile);
                else
                    ring.supply(tile);
            }
        }
        if (threadIdx.x == supplier + 32)
            ring.supply_early(rounds.place_wide(p, block));
        __syncwarp();
        await_previous_kernel();
    } else {
        take_registers<240>();

        typename operands::tile_sums sums;
        auto hand_over = [&] { shared.turns[team ^ 1].arrive(); };
        await_previous_kernel();

#pragma unroll 1
        for (u32 round = team; block + round * Stride < rounds.count; round += teams) {
            u32 number = block + round * Stride;
            ring.turn = round * ring.steps();

            // The first team's first turn is free.
            shared.turns[team].await((round + 1) / teams % 2 ^ 1);

            if (rounds.is_narrow(number))
                ring.template multiply<Narrow>(sums, hand_over);
            else
                ring.template multiply<Columns>(sums, hand_over);

            // What is left of that turn is slack, so that this team is ready for its own.
            auto tile = rounds.place(p, number);
            u32 most_of_other_turn = ring.cycles(rounds.width(number + Stride)) / 10 * 7;

            if constexpr (InSquares)
                write_squares(p, sums, tile, most_of_other_turn);
            else
                tiles::template write_slices<Slice>(p, sums, kept_sums{shared.sums[warp]}, tile);
        }
    }
    join_cluster<Cluster>();
}
