// Products of 16-bit matrices on Hopper. One thread has the copy engine fill a ring, and four or
// eight warps multiply what is in it.
#pragma once

#include "hopper_ring.cuh"
#include "results.cuh"

template <int Count>
struct tensor_maps {
    tensor_map items[Count];
};

// `Kept` is the type in which the sums wait for the epilogue.
template <class P, class Kept, int Rows, int Columns, int Stages, int Cluster>
struct hopper_tiles {
    using operands = ring<P, Rows, Columns, Stages, Cluster>;
    using results = result_tile<P, Kept, Rows, operands::columns>;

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

    __forceinline__ static void deposit(const wide_sums<Columns> &sums, const results &kept) {
        int top = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, left = threadIdx.x % 4 * 2;

#pragma unroll
        for (int i = 0; i < Columns / 4; i++) {
            int dot = i / 2 * 8 / operands::columns, column = i / 2 * 8 % operands::columns;
            const float *pair = &sums[i / 2][i % 2 * 2];
            kept.put_pair(dot, top + i % 2 * 8, left + column, pair[0], pair[1]);
        }
    }
};

// A block has one tile, and its sums take the place of the ring. Two threads after those that
// multiply supply, and all `Threads` run the epilogue.
template <int Rows, int Columns, int Stages, int Cluster, int Threads, class P>
__forceinline__ void multiply_one_tile(const P &p, u32 block, const tensor_map *maps) {
    using tiles = hopper_tiles<P, float, Rows, Columns, Stages, Cluster>;
    using operands = typename tiles::operands;

    struct memory {
        union {
            typename operands::stage stages[Stages];
            float sums[tiles::results::size];
        };
        typename operands::barriers barriers;
    };

    memory &shared = *reinterpret_cast<memory *>(shared_memory());
    operands ring{p, maps, shared.stages, shared.barriers};
    typename tiles::results results{shared.sums};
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
        wide_sums<Columns> sums;

        ring.multiply(sums);
        join_first_threads<tiles::readers>();
        tiles::deposit(sums, results);
    }
    results.template write<Threads>(p, {tile.batch}, tile.rows, tile.columns);
    join_cluster<Cluster>();
}

// A block stays for every `Stride`th tile. Eight warps multiply, and hand each tile's sums to three
// more, which run its epilogue during the next tile. The last warp supplies.
template <class Kept, int Rows, int Columns, int Stages, int Cluster, u32 Stride, class P>
__forceinline__ void multiply_many_tiles(const P &p, u32 block, const tensor_map *maps) {
    using tiles = hopper_tiles<P, Kept, Rows, Columns, Stages, Cluster>;
    using operands = typename tiles::operands;
    constexpr int finishers = 96, supplier = tiles::readers + finishers;

    struct memory {
        typename operands::stage stages[Stages];
        Kept sums[tiles::results::size];
        typename operands::barriers barriers;
        barrier deposited, written;
    };

    memory &shared = *reinterpret_cast<memory *>(shared_memory());
    operands ring{p, maps, shared.stages, shared.barriers};
    typename tiles::results results{shared.sums};
    u32 warp_start = first_of_warp();

    if (threadIdx.x == supplier) {
        shared.deposited.start(tiles::readers);
        shared.written.start(finishers);
    }
    ring.start();
    release_next_kernel();

    if (warp_start >= supplier) {
        if (threadIdx.x == supplier) {
            ring.supply_first(tiles::place(p, block));
#pragma unroll 1
            for (u32 number = block + Stride; number < tiles::count(p); number += Stride)
                ring.supply(tiles::place(p, number));
        }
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
        wide_sums<Columns> sums;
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
