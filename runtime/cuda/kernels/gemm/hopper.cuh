// The warp-specialised GEMM of sm_90. The first warps of a block are consumers, which multiply by
// wgmma. One thread of the next warp is the producer, which loads by TMA. One thread of the warp
// after that preloads weights. Depending on the schedule, the further warps also run the epilogue.
//
//   hopper_pipeline.cuh           the stages in shared memory, and the producer that fills them
//   hopper_mainloop.cuh           the consumers' main loop for 16-bit and 8-bit operands
//   hopper_split_mainloop.cuh     their main loop for f32 and c64, as products of bf16 parts
//   hopper_fp8_mainloop.cuh       for fp8 with block scales
//   hopper_dequant_mainloops.cuh  for 4-bit and 8-bit weights
//   tile_scheduler.cuh            which tiles a block takes
//   ragged_scheduler.cuh          the same for a ragged dot
//   stream_k.cuh                  the same where blocks share tiles
//   hopper_schedules.cuh          who runs the epilogue, and when
//
// P is a product as product.cuh describes it, with a struct `config` that solvers/hopper_gemm.c
// prints.
#pragma once

#include "gemm/hopper_schedules.cuh"

template <class Pipeline, class Scheduler>
__forceinline__ void produce_early(Pipeline &loop, const Scheduler &tiles) {
#pragma unroll 1
    for (u32 wave = 0; tiles.has(wave) && loop.iteration < loop.early_iterations; wave++) {
        if (tiles.is_narrow(wave))
            loop.template produce_early<Pipeline::config::tail_columns>(tiles.tile(wave));
        else
            loop.template produce_early<Pipeline::config::columns>(tiles.tile(wave));
    }
}

template <class Pipeline, class Scheduler>
__forceinline__ void produce_tiles(Pipeline &loop, const Scheduler &tiles) {
    prefetch_tensor_map(loop.maps);
    if (!tiles.has(0))
        pdl_trigger();

#pragma unroll 1
    for (u32 wave = 0; tiles.has(wave); wave++) {
        auto tile = tiles.tile(wave);

        if (!tiles.has(wave + 1))
            loop.schedule_trigger(tile);
        if (wave == 0)
            pdl_wait();

        if (tiles.is_narrow(wave))
            loop.template produce<Pipeline::config::tail_columns>(tile);
        else
            loop.template produce<Pipeline::config::columns>(tile);
    }
}

template <template <class> class ScheduleOf, class P>
__forceinline__ void hopper_gemm(const P &p, u32 block, const tensor_map *maps, void *workspace) {
    using Schedule = ScheduleOf<P>;
    using pipeline = typename Schedule::pipeline;
    constexpr u32 producer_warp = Schedule::consumer_warps;
    static_assert(sizeof(Schedule) <= P::shared_bytes);

    // Two consumer warpgroups may take registers from the third. All three start with 168.
    constexpr int consumer_registers = P::config::consumer_registers;
    constexpr bool moves_registers = consumer_registers > 0;

    Schedule &shared = *reinterpret_cast<Schedule *>(shared_memory());
    pipeline loop = {p, maps, shared.stages, shared.barriers};
    typename Schedule::scheduler tiles(p, block, shared_memory() + sizeof(Schedule));
    u32 warp = warp_first_thread() / 32;

    if (threadIdx.x == 32 * producer_warp)
        shared.init();
    loop.init();
    tiles.prepare();

    if (warp >= producer_warp) {
        if constexpr (moves_registers)
            setmaxnreg_decrease<3 * 168 - 2 * consumer_registers>();

        if (threadIdx.x - 32 * producer_warp < greater(1, 32 * P::config::gathering_warps))
            produce_tiles(loop, tiles);
        if (P::rhs::is_streamed && threadIdx.x == 32 * (producer_warp + 1))
            produce_early(loop, tiles);
        __syncwarp();
        pdl_wait();

        if (warp > producer_warp)
            shared.run_epilogue_warp(tiles, warp - producer_warp - 1);
    } else {
        if constexpr (moves_registers)
            setmaxnreg_increase<consumer_registers>();

        typename pipeline::accumulators sums;
        u32 group = Schedule::consumer_groups > 1 ? warp / pipeline::stage_readers : 0;
        if (!pipeline::starts_early)
            pdl_wait();

#pragma unroll 1
        for (u32 wave = group; tiles.has(wave); wave += Schedule::consumer_groups)
            shared.consume(loop, sums, tiles, wave, workspace);
        pdl_wait();
    }

    // No block may exit while another in its cluster can still arrive at its mbarriers.
    shared.finish(tiles);
    cluster_sync<pipeline::cluster>();
}
