// The multiplications of flash.cuh by wgmma, for sm_90 where hopper.cuh cannot run. A warpgroup
// reads a tile of keys or values once for all its four warps, and the tensor cores work for one
// warpgroup while the others run their softmax.
#pragma once

#include "arch/wgmma_descriptor.cuh"
#include "attention/flash.cuh"

struct wgmma_multiplier {
    static constexpr bool swizzles = true;

    // CUDA 13.0's ptxas can reuse the registers of a wgmma's A operand for other values, although
    // the next iteration of a loop still needs them. So the queries are read from shared memory
    // again for each tile of keys.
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
