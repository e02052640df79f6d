// The schedules of the Hopper GEMM, which differ in who runs a tile's epilogue, and when. Each is
// also the layout of the block's shared memory. The stages come first, since their swizzle needs an
// alignment of 1024 bytes.
#pragma once

#include "gemm/hopper_dequant_mainloops.cuh"
#include "gemm/hopper_epilogue.cuh"
#include "gemm/hopper_fp8_mainloop.cuh"
#include "gemm/hopper_mainloop.cuh"
#include "gemm/hopper_split_mainloop.cuh"
#include "gemm/ragged_scheduler.cuh"
#include "gemm/stream_k.cuh"

// What a schedule does unless it says otherwise. `ConsumerGroups` sets of consumers take tiles in
// turn.
template <class P, int MmasM = 1, int ConsumerGroups = 1>
struct schedule {
    using pipeline = typename P::config::template mainloop<P, MmasM>;
    using scheduler = tile_scheduler<P>;

    static constexpr int consumer_groups = ConsumerGroups,
                         consumer_warps = ConsumerGroups * pipeline::stage_readers;

    // Initialises the schedule's own mbarriers.
    void init() {}

    // The work of the warps that neither multiply nor produce, which are numbered from 0.
    void run_epilogue_warp(const scheduler &, u32) {}

    // The work of all threads, once each has finished its role.
    template <class Scheduler>
    void finish(const Scheduler &) {}
};

// The block has a single tile, whose accumulators take the place of the stages. All warps then run
// the epilogue. This has the least latency where there are few tiles.
template <class P>
struct one_tile : schedule<P> {
    using pipeline = typename one_tile::schedule::pipeline;

    union {
        typename pipeline::stage stages[pipeline::stages];
        typename P::config::staged tile[whole_tile<P>::size];
    };
    typename pipeline::mbarriers barriers;

    // Every consumer has read the last stage. A named barrier would do, but compute-sanitizer then
    // reports races where there are none.
    mbarrier stages_free;

    void init() { stages_free.init(32 * pipeline::stage_readers); }

    __forceinline__ void consume(pipeline &loop, typename pipeline::accumulators &sums,
                                 const tile_scheduler<P> &tiles, u32, void *) {
        loop.consume(sums, tiles.first_tile());
        stages_free.arrive();
        stages_free.wait(0);
        stage_tile<P, pipeline>(sums[0], {tile});
    }

    __forceinline__ void finish(const tile_scheduler<P> &tiles) {
        auto place = tiles.first_tile();
        whole_tile<P>{tile}.template write<P::config::threads>(tiles.p, {place.batch}, place.rows,
                                                               place.columns);
    }
};

// The consumers hand each tile's accumulators to three epilogue warps, and go straight on to the
// next tile. This hides the epilogue, but a whole tile has to fit beside the stages.
template <class P>
struct epilogue_warps : schedule<P> {
    using pipeline = typename epilogue_warps::schedule::pipeline;
    static constexpr int epilogue_warp_count = 3;

    // With at most three warpgroups, and none taken by setmaxnreg, a thread has 168 registers.
    static constexpr int spare_registers =
        P::config::threads <= 384 && P::config::consumer_registers == 0 ? 40 : 0;

    typename pipeline::stage stages[pipeline::stages];
    typename P::config::staged tile[whole_tile<P>::size];
    typename pipeline::mbarriers barriers;
    mbarrier tile_full, tile_empty;

    void init() {
        tile_full.init(32 * pipeline::stage_readers);
        tile_empty.init(32 * epilogue_warp_count);
    }

    __forceinline__ void consume(pipeline &loop, typename pipeline::accumulators &sums,
                                 const tile_scheduler<P> &tiles, u32 wave, void *) {
        loop.consume(sums, tiles.tile(wave));
        hand_over(sums, wave);
    }

    // `done` counts the tiles that were handed over before.
    __forceinline__ void hand_over(typename pipeline::accumulators &sums, u32 done) {
        tile_empty.wait(done % 2 ^ 1);
        stage_tile<P, pipeline>(sums[0], {tile});
        tile_full.arrive();
    }

    template <class Scheduler>
    __forceinline__ void run_epilogue_warp(const Scheduler &tiles, u32 warp) {
#pragma unroll 1
        for (u32 done = 0; tiles.has(tiles.waves_passed_on() + done); done++) {
            auto place = tiles.tile(tiles.waves_passed_on() + done);

            tile_full.wait(done % 2);
            whole_tile<P>{tile}.template write_by_groups<32, epilogue_warp_count, spare_registers>(
                tiles.p, {place.batch}, place.rows, place.columns, warp, [] {});
            tile_empty.arrive();
        }
    }
};

// The same under stream-K, where a block runs the epilogues only of the tiles that it owns.
template <class P>
struct stream_k : epilogue_warps<P> {
    using pipeline = typename stream_k::schedule::pipeline;
    using scheduler = stream_k_scheduler<P>;

    using partials = partial_sums<P::config::persistent_blocks, pipeline::stage_readers,
                                  sizeof(typename pipeline::accumulators) / sizeof(float[4])>;

    __forceinline__ void consume(pipeline &loop, typename pipeline::accumulators &sums,
                                 const scheduler &tiles, u32 wave, void *workspace) {
        auto &passed = *static_cast<partials *>(workspace);
        static_assert(sizeof(partials) <= P::config::workspace_bytes);

        loop.consume(sums, tiles.tile(wave));
        pdl_wait();
        if (wave < tiles.waves_passed_on())
            return passed.pass_on(sums[0], tiles.block);

        passed.collect(sums[0], tiles.first_block(wave), tiles.block);
        this->hand_over(sums, wave - tiles.waves_passed_on());
    }
};

// Two warpgroups share each tile, and run its epilogue themselves while the producer fills the
// pipeline for the next. This is for accumulators that are too large to stage beside the pipeline.
template <class P>
struct cooperative : schedule<P> {
    using pipeline = typename cooperative::schedule::pipeline;

    typename pipeline::stage stages[pipeline::stages];
    typename P::config::staged subtiles[P::config::rows / 16][subtile<P>::size];
    typename pipeline::mbarriers barriers;

    __forceinline__ void consume(pipeline &loop, typename pipeline::accumulators &sums,
                                 const tile_scheduler<P> &tiles, u32 wave, void *) {
        loop.consume(sums, tiles.tile(wave));
        store_subtiles(tiles.p, sums, {subtiles[warp_first_thread() / 32]}, tiles.tile(wave));
    }
};

// Two warpgroups take whole tiles in turn, so that one multiplies during the other's epilogue.
template <class P>
struct pingpong : schedule<P, P::config::rows / 64, 2> {
    using pipeline = typename pingpong::schedule::pipeline;

    typename pipeline::stage stages[pipeline::stages];
    typename P::config::staged subtiles[P::config::rows / 16][subtile<P>::size];
    typename pipeline::mbarriers barriers;
    mbarrier order[2]; // the order barrier: a warpgroup may start its main loop

    void init() {
        order[0].init(128);
        order[1].init(128);
    }

    __forceinline__ void consume(pipeline &loop, typename pipeline::accumulators &sums,
                                 const tile_scheduler<P> &tiles, u32 wave, void *) {
        u32 warp = warp_first_thread() / 32, group = warp / 4;
        auto pass_turn = [&] { order[group ^ 1].arrive(); };

        // This skips the other warpgroup's stages. The wait passes at once in wave 0.
        loop.iteration = wave * loop.iterations_per_tile();
        order[group].wait((wave + 1) / 2 % 2 ^ 1);

        if (tiles.is_narrow(wave))
            loop.template consume<P::config::tail_columns>(sums, loop.iterations_per_tile(),
                                                           pass_turn);
        else
            loop.template consume<P::config::columns>(sums, loop.iterations_per_tile(), pass_turn);

        // The stores take 70% of the other's main loop, so this warpgroup is ready for its turn.
        if constexpr (P::config::stores_from_registers)
            store_from_registers(tiles.p, sums, tiles.tile(wave),
                                 loop.tile_cycles(tiles.width(wave + 1)) / 10 * 7);
        else
            store_subtiles(tiles.p, sums, {subtiles[warp]}, tiles.tile(wave));
    }
};
