// Attention on Hopper's wide products. Four warps read a panel once between them, and the tensor
// cores work while the other warps weigh their scores.
#pragma once

#include "arch/wgmma_descriptor.cuh"
#include "attention/flash.cuh"

struct wgmma_multiplier {
    static constexpr bool swizzles = true;

    // CUDA 13.0's assembler can give the registers of a wide product's rows to other values,
    // although the next round of a loop still needs them. So each tile reads its queries again.
    static constexpr bool keeps_queries = false;

    template <class Element, int Down, int Across>
    __forceinline__ static void fence(warp_accumulators<Element, Down, Across> &sums) {
#pragma unroll
        for (auto &part : sums.at)
            fence_accumulators<16 * Across>(part);
    }

    template <class SmemTile, int Steps, int Down, int Across, class Element>
    __forceinline__ static void start(warp_accumulators<Element, Down, Across> &sums,
                                      fragment (&rows)[Steps][Down], const Element *columns,
                                      bool adds) {
        constexpr bool lines_are_minor = !SmemTile::k_is_minor;
        u32 boxes = descriptor_address(columns);

#pragma unroll
        for (int i = 0; i < Steps * Down; i++) {
            fence_fragment(rows[i / Down][i % Down].top);
            fence_fragment(rows[i / Down][i % Down].bottom);
        }
        fence(sums);
        wgmma_fence();

#pragma unroll
        for (int i = 0; i < Steps * Down; i++) {
            int step = i / Down, down = i % Down;
            wgmma_rs<16 * Across, is_bf16<Element>, lines_are_minor>(
                sums.at[down], rows[step][down].top, rows[step][down].bottom,
                wgmma_descriptor<Element, lines_are_minor, SmemTile::height>(boxes, 16 * step),
                adds || step > 0);
        }
        wgmma_commit();
    }

    template <class Sums>
    __forceinline__ static void await(Sums &sums, int later) {
        if (later > 0)
            wgmma_wait<1>();
        else
            wgmma_wait<0>();
        fence(sums);
    }

    static void publish() {
        fence_proxy_async();
    }
};
