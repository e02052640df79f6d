// Stream-K: the persistent blocks divide the iterations of the main loop evenly, wherever the tiles
// begin and end, so that no SM idles through a partial wave. The last block that works on a tile
// owns it. The others pass their partial sums through the workspace, and the owner adds them in a
// fixed order.
//
// A block does the part that it passes on first, and waits only for blocks with lower numbers.
// Those were started before it, so it cannot deadlock even if only some of the blocks are resident.
#pragma once

#include "arch/sm90.cuh"
#include "gemm/tile_scheduler.cuh"

// Only the tiles of the partial wave and of one full wave are divided. The others are taken whole
// afterwards, which keeps the blocks in step along k, and their operands in L2.
template <class P>
struct stream_k_scheduler {
    using config = typename P::config;
    using index = typename P::index_type;

    static constexpr u32 grid = config::persistent_blocks;
    static_assert(config::cluster == 1);

    const P &p;
    u32 block;
    u32 steps = divide_up(p.depth(0).end, config::depth); // of a whole tile
    u32 count, divided;                                   // of tiles
    u32 share;                                            // of the divided tiles' iterations
    span<u32> own;
    u32 parts; // the tiles that the block's own iterations touch

    __forceinline__ stream_k_scheduler(const P &p, u32 block, u8 *) : p(p), block(block) {
        count = p.batches() * divide_up(p.rows(), config::filled_rows) *
                divide_up(p.columns(), config::columns);
        divided = lesser(count, count % grid + grid);
        share = divide_up(divided * steps, grid);

        own = {block * share, lesser((block + 1) * share, divided * steps)};
        parts = own.start < own.end ? divide_up(own.end, steps) - own.start / steps : 0;
    }

    void prepare() {}

    bool has(u32 wave) const { return wave < parts + (count - divided) / grid; }
    bool is_narrow(u32) const { return false; }

    // The parts come in reverse order.
    u32 number(u32 wave) const {
        return wave < parts ? (own.end - 1) / steps - wave
                            : divided + (wave - parts) * grid + block;
    }

    __forceinline__ tile_place<index> tile(u32 wave) const {
        u32 first = number(wave) * steps;
        auto tile =
            rasterize_in_clusters<config::columns>(p, span<index>{0, p.columns()}, number(wave));

        if (wave < parts)
            tile.k = {index(greater(first, own.start) - first) * config::depth,
                      lesser<index>(index(own.end - first) * config::depth, tile.k.end)};
        return tile;
    }

    // The number of waves, 0 or 1, whose sums go to another block.
    u32 waves_passed_on() const { return parts > 0 && own.end % steps != 0; }

    // The first block that has sums of the tile.
    u32 first_block(u32 wave) const { return wave < parts ? number(wave) * steps / share : block; }
};

// The workspace. Each consumer warp passes its accumulators, as they lie in its registers, to the
// same warp of the owner, so the warps of a block need no barrier.
template <int Blocks, int Warps, int Tiles>
struct partial_sums {
    // Clearing the flags would take a launch. Instead, a raised flag has a 64-bit value that is
    // made from its address, and the owner lowers it again, so no run leaves that value behind.
    static constexpr u64 signature = 0xffa5c3e17f9d2b47;

    u64 flags[Blocks][Warps];
    pack<float, 4> sums[Blocks][Warps][Tiles][32];

    static u64 raised(const u64 *flag) { return signature ^ reinterpret_cast<u64>(flag); }

    __forceinline__ void pass_on(const float (&own)[Tiles][4], u32 block) {
        u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;

#pragma unroll
        for (int i = 0; i < Tiles; i++)
            sums[block][warp][i][lane] = {own[i][0], own[i][1], own[i][2], own[i][3]};

        __syncwarp();
        if (lane == 0)
            store_release(&flags[block][warp], raised(&flags[block][warp]));
    }

    // Adds the sums of the blocks from `first` up to this one.
    __forceinline__ void collect(float (&own)[Tiles][4], u32 first, u32 block) {
        u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;

        for (u32 peer = first + lane; peer < block; peer += 32) {
            await_acquire(&flags[peer][warp], raised(&flags[peer][warp]));
            flags[peer][warp] = 0;
        }
        __syncwarp();

#pragma unroll 1
        for (u32 peer = first; peer < block; peer++) {
#pragma unroll
            for (int i = 0; i < Tiles; i++) {
                pack<float, 4> theirs = sums[peer][warp][i][lane];

#pragma unroll
                for (int j = 0; j < 4; j++)
                    own[i][j] += theirs.items[j];
            }
        }
    }
};
