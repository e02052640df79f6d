// Products of 16-bit and s8 matrices on Hopper. One thread has the copy engine fill a ring, and
// four or eight warps multiply what is in it.
#pragma once

#include "gemm/hopper_pingpong.cuh"
#include "gemm/hopper_tiles.cuh"

template <int Count>
struct tensor_maps {
    tensor_map items[Count];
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
template <int Slice, int Rows, int Columns, int Stages, int Cluster, u32 Stride, class P>
__forceinline__ void multiply_in_slices(const P &p, u32 block, const tensor_map *maps) {
    using tiles = hopper_tiles<P, Rows, Columns, Stages, Cluster>;
    using operands = typename tiles::operands;
    using kept_sums = result_tile<P, typename operands::sum, 16, Slice>;

    struct memory {
        typename operands::stage stages[Stages];
        typename operands::sum sums[operands::readers][kept_sums::size];
        typename operands::barriers barriers;
    };

    memory &shared = *reinterpret_cast<memory *>(shared_memory());
    operands ring{p, maps, shared.stages, shared.barriers};
    u32 warp = first_of_warp() / 32;

    ring.start();
    release_next_kernel();

    if (warp >= operands::readers) {
        if (threadIdx.x == tiles::readers)
            tiles::template supply_all<Stride>(p, ring, block);
        if (threadIdx.x == tiles::readers + 32)
            ring.supply_early(tiles::place(p, block));
        __syncwarp();
        await_previous_kernel();
    } else {
        kept_sums results{shared.sums[warp]};
        typename operands::tile_sums sums;
        await_previous_kernel();

#pragma unroll 1
        for (u32 number = block; number < tiles::count(p); number += Stride) {
            ring.multiply(sums);
            tiles::template write_slices<Slice>(p, sums, results, tiles::place(p, number));
        }
    }
    join_cluster<Cluster>();
}
