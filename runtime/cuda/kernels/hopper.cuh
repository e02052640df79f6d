// Products of 16-bit and s8 matrices on Hopper. One thread has the copy engine fill a ring, and
// four or eight warps multiply what is in it.
#pragma once

#include "hopper_ring.cuh"
#include "results.cuh"

template <int Count>
struct tensor_maps {
    tensor_map items[Count];
};

template <class P, int Rows, int Columns, int Stages, int Cluster, int Bands = 1>
struct hopper_tiles {
    using index = typename P::index_type;
    using operands = ring<P, Rows, Columns, Stages, Cluster, Bands>;

    static constexpr int readers = 32 * operands::readers; // threads

    static u32 count(const P &p) {
        return p.batches() * divide_up(p.rows(), Cluster * Rows) * Cluster *
               divide_up(p.columns(), operands::columns);
    }

    // The last of a cluster's may lie wholly outside the result.
    static auto place(const P &p, u32 number) {
        auto tile =
            place_tile<Cluster * Rows, operands::columns, 16 / Cluster>(p, number / Cluster);
        tile.rows.start += number % Cluster * Rows;
        return tile;
    }

    // A warp's 16 rows of the `Width` columns from `first`, which go to row `top` and column 0.
    template <int Width, class Results>
    __forceinline__ static void deposit(const typename operands::band_sums &sums, int first,
                                        const Results &kept, int top) {
        int row = top + threadIdx.x % 32 / 4, left = threadIdx.x % 4 * 2;

#pragma unroll
        for (int i = 0; i < P::dots * Width / 4; i++) {
            int dot = i / 2 * 8 / Width, column = i / 2 * 8 % Width;
            const auto *pair = &sums[(dot * operands::columns + first + column) / 8][i % 2 * 2];
            kept.put_pair(dot, row + i % 2 * 8, left + column, pair[0], pair[1]);
        }
    }

    template <class Results>
    __forceinline__ static void deposit(const typename operands::tile_sums &sums,
                                        const Results &kept) {
        deposit<operands::columns>(sums[0], 0, kept, threadIdx.x / 32 * 16);
    }

    // A warp runs the epilogue of its own sums, `Slice` columns at a time.
    template <int Slice, bool Unrolls, class Results>
    __forceinline__ static void write_slices(const P &p, const typename operands::tile_sums &sums,
                                             const Results &results, tile_place<index> tile) {
        constexpr int across = operands::columns / Slice;
        index top = tile.rows.start + first_of_warp() % readers / 32 * 16;

#pragma unroll(Unrolls ? Bands *across : 1)
        for (int slice = 0; slice < Bands * across; slice++) {
            // The registers need constant indices.
#pragma unroll
            for (int known = 0; known < Bands * across; known++) {
                if (known == slice)
                    deposit<Slice>(sums[known / across], known % across * Slice, results, 0);
            }

            results.template write_in_turns<32, 1>(
                p, {tile.batch}, {top + slice / across * 64, tile.rows.end},
                {tile.columns.start + slice % across * Slice, tile.columns.end}, 0,
                [] { __syncwarp(); });
            __syncwarp();
        }
    }

    // Supplies every `Stride`th tile, by one thread.
    template <u32 Stride>
    __forceinline__ static void supply_all(const P &p, operands &ring, u32 block) {
        ring.supply_first(place(p, block));
#pragma unroll 1
        for (u32 number = block + Stride; number < count(p); number += Stride)
            ring.supply(place(p, number));
    }
};

// A block has one tile, and its sums take the place of the ring. Two threads after those that
// multiply supply, and all `Threads` run the epilogue.
template <int Rows, int Columns, int Stages, int Cluster, int Threads, class P>
__forceinline__ void multiply_one_tile(const P &p, u32 block, const tensor_map *maps) {
    using tiles = hopper_tiles<P, Rows, Columns, Stages, Cluster>;
    using operands = typename tiles::operands;
    using kept_sums = result_tile<P, typename operands::sum, Rows, operands::columns>;

    struct memory {
        union {
            typename operands::stage stages[Stages];
            typename operands::sum sums[kept_sums::size];
        };
        typename operands::barriers barriers;
    };

    memory &shared = *reinterpret_cast<memory *>(shared_memory());
    operands ring{p, maps, shared.stages, shared.barriers};
    kept_sums results{shared.sums};
    auto tile = tiles::place(p, block);

    ring.start();
    release_next_kernel();

    if (threadIdx.x == tiles::readers)
        ring.supply_first(tile);
    if (threadIdx.x == tiles::readers + 32)
        ring.supply_early(tile);
    __syncwarp();
    await_previous_kernel();

    if (first_of_warp() < tiles::readers) {
        typename operands::tile_sums sums;

        ring.multiply(sums);
        ring.await_other_readers();
        tiles::deposit(sums, results);
    }
    results.template write<Threads>(p, {tile.batch}, tile.rows, tile.columns);
    join_cluster<Cluster>();
}

// A block stays for every `Stride`th tile. Eight warps multiply, and hand each tile's sums to three
// more, which run its epilogue during the next tile. The last warp supplies. `Kept` is the type in
// which the sums wait.
template <class Kept, int Rows, int Columns, int Stages, int Cluster, u32 Stride, class P>
__forceinline__ void multiply_many_tiles(const P &p, u32 block, const tensor_map *maps) {
    using tiles = hopper_tiles<P, Rows, Columns, Stages, Cluster>;
    using operands = typename tiles::operands;
    using kept_sums = result_tile<P, Kept, Rows, operands::columns>;
    constexpr int finishers = 96, supplier = tiles::readers + finishers;

    struct memory {
        typename operands::stage stages[Stages];
        Kept sums[kept_sums::size];
        typename operands::barriers barriers;
        barrier deposited, written;
    };

    memory &shared = *reinterpret_cast<memory *>(shared_memory());
    operands ring{p, maps, shared.stages, shared.barriers};
    kept_sums results{shared.sums};
    u32 warp_start = first_of_warp();

    if (threadIdx.x == supplier) {
        shared.deposited.start(tiles::readers);
        shared.written.start(finishers);
    }
    ring.start();
    release_next_kernel();

    if (warp_start >= supplier) {
        if (threadIdx.x == supplier)
            tiles::template supply_all<Stride>(p, ring, block);
        __syncwarp();
        await_previous_kernel();
    } else if (warp_start >= tiles::readers) {
        if (threadIdx.x == tiles::readers)
            ring.supply_early(tiles::place(p, block));
        __syncwarp();
        await_previous_kernel();

#pragma unroll 1
        for (u32 round = 0; block + round * Stride < tiles::count(p); round++) {
            auto tile = tiles::place(p, block + round * Stride);

            shared.deposited.await(round % 2);
            results.template write_in_turns<32, finishers / 32>(
                p, {tile.batch}, tile.rows, tile.columns, (warp_start - tiles::readers) / 32,
                [] {});
            shared.written.arrive();
        }
    } else {
        typename operands::tile_sums sums;
        await_previous_kernel();

#pragma unroll 1
        for (u32 round = 0; block + round * Stride < tiles::count(p); round++) {
            ring.multiply(sums);

            shared.written.await(round % 2 ^ 1);
            tiles::deposit(sums, results);
            shared.deposited.arrive();
        }
    }
    join_cluster<Cluster>();
}

// The same for sums that are too large to wait beside the ring. Each warp that multiplies runs its
// own epilogue, `Slice` columns at a time, while two more fill the ring for the next tile.
//
// Two `Teams` of four warps take whole tiles in turns, so that one multiplies during the other's
// epilogue. For that they need most of the registers of the last four.
template <int Teams, int Slice, bool Unrolls, int Rows, int Columns, int Stages, int Cluster,
          u32 Stride, class P>
__forceinline__ void multiply_in_slices(const P &p, u32 block, const tensor_map *maps) {
    constexpr bool takes_turns = Teams > 1;

    using tiles = hopper_tiles<P, Rows, Columns, Stages, Cluster, takes_turns ? Rows / 64 : 1>;
    using operands = typename tiles::operands;
    using kept_sums = result_tile<P, typename operands::sum, 16, Slice>;
    constexpr int supplier = Teams * tiles::readers;

    struct memory {
        typename operands::stage stages[Stages];
        typename operands::sum sums[Teams * operands::readers][kept_sums::size];
        typename operands::barriers barriers;
        barrier turns[Teams];
    };

    memory &shared = *reinterpret_cast<memory *>(shared_memory());
    operands ring{p, maps, shared.stages, shared.barriers};
    u32 warp = first_of_warp() / 32, team = warp / operands::readers;

    if (takes_turns && threadIdx.x < Teams)
        shared.turns[threadIdx.x].start(tiles::readers);
    ring.start();
    release_next_kernel();

    if (team == Teams) {
        if constexpr (takes_turns)
            give_up_registers<24>();

        if (threadIdx.x == supplier)
            tiles::template supply_all<Stride>(p, ring, block);
        if (threadIdx.x == supplier + 32)
            ring.supply_early(tiles::place(p, block));
        __syncwarp();
        await_previous_kernel();
    } else {
        if constexpr (takes_turns)
            take_registers<240>();

        kept_sums results{shared.sums[warp]};
        typename operands::tile_sums sums;
        await_previous_kernel();

#pragma unroll 1
        for (u32 round = team; block + round * Stride < tiles::count(p); round += Teams) {
            ring.turn = round * ring.steps();

            if constexpr (takes_turns) {
                // The first team's first turn is free.
                shared.turns[team].await((round + 1) / Teams % 2 ^ 1);
                ring.multiply(sums, [&] { shared.turns[team ^ 1].arrive(); });
            } else {
                ring.multiply(sums);
            }

            tiles::template write_slices<Slice, Unrolls>(p, sums, results,
                                                         tiles::place(p, block + round * Stride));
        }
    }
    join_cluster<Cluster>();
}
