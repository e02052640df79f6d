// Brings the block scales of a quantised operand to the consumers of the Hopper GEMM. The scales
// are too few and too irregular for TMA, so each warp loads its own, well ahead of their use.
//
// `Scales` is what codegen/product_source.c prints for an operand: a struct that `p.load` fills for
// one line and one k, and whose `terms` are then `term_count` floats.
#pragma once

#include "gemm/product.cuh"

// The four lanes of a quad have the same `Lines` lines, which are 8 apart. A stage has
// `Blocks` blocks of k. Each lane loads every fourth block, one round before the quad needs it.
template <class Scales, int Lines, int Blocks, int Depth>
struct block_scales {
    static constexpr int each = divide_up(Blocks, 4), round_stages = 4 * each / Blocks;

    Scales loaded[Lines][each];
    float held[Lines][each][Scales::term_count];

    // A position past the end loads the last scale again, which needs no branch.
    template <class P, class Index>
    __forceinline__ void load(const P &p, Index batch, span<Index> lines, span<Index> k, u32 step) {
#pragma unroll
        for (int i = 0; i < Lines * each; i++) {
            Index line = lines.start + i / each * 8;
            Index place =
                k.start + step * Depth + (i % each * 4 + threadIdx.x % 4) * (Depth / Blocks);

            p.load(loaded[i / each][i % each], batch, lesser<Index>(line, lines.end - 1),
                   lesser<Index>(place, k.end - 1));
        }
    }

    // A warp calls `load` for step 0 of a tile, and then this at the start of every step.
    template <class P, class Index>
    __forceinline__ void advance(const P &p, Index batch, span<Index> lines, span<Index> k,
                                 u32 step) {
        if (step % round_stages != 0)
            return;

#pragma unroll
        for (int i = 0; i < Lines * each; i++)
            loaded[i / each][i % each].terms(held[i / each][i % each]);
        load(p, batch, lines, k, step + round_stages);
    }

    __forceinline__ const float *own(int line, int block) const {
        return held[line][block / 4];
    }

    // Gives the quad a value of `own` from the lane that has this block.
    __forceinline__ static float share(float value, u32 step, int block) {
        return __shfl_sync(~0u, value, threadIdx.x % 32 / 4 * 4 + (step * Blocks + block) % 4);
    }
};
