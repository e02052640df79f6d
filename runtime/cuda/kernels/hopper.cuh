// Large products of 16-bit operands on Hopper. A block stays for many tiles. One thread has the
// copy engine fill a ring of stages, and runs ahead into the next tile while eight warps finish the
// last.
#pragma once

#include "hopper_instructions.cuh"
#include "results.cuh"

template <int Count>
struct tensor_maps {
    tensor_map items[Count];
};

template <class Element>
constexpr bool is_bf16 = false;
template <>
constexpr bool is_bf16<bf16> = true;

template <class P>
struct hopper_tiles {
    using index = typename P::index_type;

    // The right operands of a pair lie side by side, as one of 256 columns would.
    static constexpr int rows = 128, columns = 256 / P::dots, depth = 64, stages = 4;
    static constexpr int line_bytes = 128, stage_bytes = (128 + 256) * line_bytes;
    static constexpr int multiplying_warps = 8;

    static constexpr bool rows_are_minor = P::lhs::direction == along::lines;
    static constexpr bool columns_are_minor = P::rhs::direction == along::lines;

    // A warp passes its sums through shared memory a few columns at a time.
    static constexpr int strip = 32 / P::dots;
    using warp_results = result_tile<P, float, 16, strip>;

    struct memory {
        u8 ring[stages][stage_bytes];
        float results[multiplying_warps][P::dots * warp_results::height * warp_results::pitch];
        barrier filled[stages], emptied[stages];
    };

    const P &p;
    const tensor_map *maps; // of the left operand, and then of the right ones
    memory &shared = *reinterpret_cast<memory *>(shared_memory());
    u32 turn = 0; // how many stages have been used

    u32 steps() const { return divide_up(p.depth(0).end, depth); }

    template <class Body>
    __forceinline__ void for_each_tile(Body body) {
        u32 tiles = p.batches() * divide_up(p.rows(), rows) * divide_up(p.columns(), columns);

#pragma unroll 1
        for (u32 tile = blockIdx.x; tile < tiles; tile += gridDim.x)
            body(place_tile<rows, columns, 16>(p, tile));
    }

    // A box has 128 bytes along the contiguous direction: all of a stage's k, or else 64 lines.
    template <class Operand, int Lines>
    __forceinline__ static void fetch(u8 *to, const tensor_map *map, barrier *filled, int batch,
                                      int line, int k) {
        batch = Operand::moves_with_batch ? batch : 0;

        if constexpr (Operand::direction == along::k) {
            start_box_copy(to, map, filled, k, line, batch);
        } else {
#pragma unroll
            for (int part = 0; part < Lines; part += 64)
                start_box_copy(to + part * line_bytes, map, filled, line + part, k, batch);
        }
    }

    __forceinline__ void supply(tile_place<index> tile) {
#pragma unroll 1
        for (u32 step = 0; step < steps(); step++, turn++) {
            u8 *stage = shared.ring[turn % stages];
            barrier *filled = &shared.filled[turn % stages];

            shared.emptied[turn % stages].await(turn / stages % 2 ^ 1);
            filled->arrive_and_expect(stage_bytes);
            fetch<typename P::lhs, rows>(stage, maps, filled, tile.batch, tile.rows.start,
                                         step * depth);

#pragma unroll
            for (int dot = 0; dot < P::dots; dot++)
                fetch<typename P::rhs, columns>(stage + (rows + dot * columns) * line_bytes,
                                                maps + 1 + dot, filled, tile.batch,
                                                tile.columns.start, step * depth);
        }
    }

    // Of 16 of k, swizzled in 128 bytes. Eight rows of a box take 1,024 bytes, and a box of lines
    // 8,192.
    template <bool LinesAreMinor>
    static u64 describe(const u8 *lines, int k) {
        u64 start = shared_address(lines) + k * (LinesAreMinor ? line_bytes : 2);
        u64 between_boxes = LinesAreMinor ? 64 * line_bytes : 16, between_rows = 8 * line_bytes;

        return (start & 0x3ffff) >> 4 | between_boxes >> 4 << 16 | between_rows >> 4 << 32 |
               u64(1) << 62;
    }

    __forceinline__ void release(u32 used) const {
        if (threadIdx.x % 32 == 0)
            shared.emptied[used % stages].arrive();
    }

    __forceinline__ void multiply(wide_sums &sums) {
#pragma unroll 1
        for (u32 step = 0; step < steps(); step++, turn++) {
            const u8 *stage = shared.ring[turn % stages];
            shared.filled[turn % stages].await(turn / stages % 2);
            open_wide_products();

#pragma unroll
            for (int k = 0; k < depth; k += 16)
                start_wide_product<is_bf16<typename P::lhs::type>, rows_are_minor,
                                   columns_are_minor>(
                    sums, describe<rows_are_minor>(stage + threadIdx.x / 128 * 64 * line_bytes, k),
                    describe<columns_are_minor>(stage + rows * line_bytes, k), step > 0 || k > 0);

            close_wide_products();
            await_wide_products<1>();
            if (step > 0)
                release(turn - 1);
        }

        await_wide_products<0>();
        settle_sums(sums);
        release(turn - 1);
    }

    __forceinline__ static void put_strip(warp_results &results, const wide_sums &sums, int left) {
        int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;

#pragma unroll
        for (int i = 0; i < P::dots * strip / 2; i++) {
            int dot = i / (strip / 2), column = i % (strip / 2) / 4 * 8, part = i % 4;
            results.at(0, dot, g + part / 2 * 8, column + 2 * t + part % 2) =
                sums[(dot * columns + left + column) / 8][part];
        }
    }

    __forceinline__ void write(const wide_sums &sums, tile_place<index> tile) const {
        int warp = threadIdx.x / 32;
        warp_results results{shared.results[warp]};

        // The epilogue is compiled once. Only the choice of registers has to be unrolled.
#pragma unroll 1
        for (int left = 0; left < columns; left += strip) {
#pragma unroll
            for (int fixed = 0; fixed < columns; fixed += strip) {
                if (fixed == left)
                    put_strip(results, sums, fixed);
            }

            __syncwarp();
            results.template write<32>(p, {tile.batch},
                                       {tile.rows.start + 16 * warp, tile.rows.end},
                                       {tile.columns.start + left, tile.columns.end});
            __syncwarp();
        }
    }
};

template <class P>
__forceinline__ void multiply_on_hopper(const P &p, const tensor_map *maps) {
    using kernel = hopper_tiles<P>;
    kernel block{p, maps};

    for (int stage = 0; threadIdx.x == 0 && stage < kernel::stages; stage++) {
        block.shared.filled[stage].start(1);
        block.shared.emptied[stage].start(kernel::multiplying_warps);
    }

    __syncthreads();
    release_next_kernel();
    await_previous_kernel();

    if (threadIdx.x >= 32 * kernel::multiplying_warps) {
        give_up_registers<40>();
        if (threadIdx.x == 32 * kernel::multiplying_warps)
            block.for_each_tile([&](auto tile) { block.supply(tile); });
    } else {
        wide_sums sums;
        take_registers<232>();

        block.for_each_tile([&](auto tile) {
            block.multiply(sums);
            block.write(sums, tile);
        });
    }
}
