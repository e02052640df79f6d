// The schedules of the Hopper GEMM, which differ in who runs a tile's epilogue, and when. Each is
// also the layout of the block's shared memory. The stages come first, since their swizzle needs an
// alignment of 1024 bytes.
#pragma once

#include "gemm/hopper_epilogue.cuh"
#include "gemm/hopper_pipeline.cuh"
#include "gemm/tile_scheduler.cuh"

// What a schedule does unless it says otherwise. `Teams` sets of consumers take tiles in turn.
template <class P, int Bands = 1, int Teams = 1>
struct schedule {
    using pipeline = tma_pipeline<P, Bands>;

    static constexpr int teams = Teams, consumer_warps = Teams * pipeline::stage_readers;

    // Initialises the schedule's own mbarriers.
    void init() {}

    // The work of the warps that neither multiply nor produce, which are numbered from 0.
    void help(const tile_scheduler<P> &, u32) {}

    // The work of all threads, once each has finished its role.
    void finish(const tile_scheduler<P> &) {}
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

    __forceinline__ void consume(pipeline &loop, typename pipeline::accumulators &sums,
                                 const tile_scheduler<P> &, u32) {
        loop.consume(sums);
        loop.wait_for_other_consumers();
        stage_tile<P>(sums[0], {tile});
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
    static constexpr int helpers = 3;

    typename pipeline::stage stages[pipeline::stages];
    typename P::config::staged tile[whole_tile<P>::size];
    typename pipeline::mbarriers barriers;
    mbarrier tile_full, tile_empty;

    void init() {
        tile_full.init(32 * pipeline::stage_readers);
        tile_empty.init(32 * helpers);
    }

    __forceinline__ void consume(pipeline &loop, typename pipeline::accumulators &sums,
                                 const tile_scheduler<P> &, u32 round) {
        loop.consume(sums);
        tile_empty.wait(round % 2 ^ 1);
        stage_tile<P>(sums[0], {tile});
        tile_full.arrive();
    }

    __forceinline__ void help(const tile_scheduler<P> &tiles, u32 helper) {
#pragma unroll 1
        for (u32 round = 0; tiles.has(round); round++) {
            auto place = tiles.tile(round);

            tile_full.wait(round % 2);
            whole_tile<P>{tile}.template write_by_groups<32, helpers>(
                tiles.p, {place.batch}, place.rows, place.columns, helper, [] {});
            tile_empty.arrive();
        }
    }
};

// Two warpgroups share each tile, and run its epilogue themselves while the producer fills the
// pipeline for the next. This is for accumulators that are too large to wait beside the stages.
template <class P>
struct cooperative : schedule<P> {
    using pipeline = typename cooperative::schedule::pipeline;

    typename pipeline::stage stages[pipeline::stages];
    typename P::config::staged subtiles[P::config::rows / 16][subtile<P>::size];
    typename pipeline::mbarriers barriers;

    __forceinline__ void consume(pipeline &loop, typename pipeline::accumulators &sums,
                                 const tile_scheduler<P> &tiles, u32 round) {
        loop.consume(sums);
        store_subtiles(tiles.p, sums, {subtiles[warp_first_thread() / 32]}, tiles.tile(round));
    }
};

// Two warpgroups take whole tiles in turn, so that one multiplies during the other's epilogue.
template <class P>
struct pingpong : schedule<P, P::config::rows / 64, 2> {
    using pipeline = typename pingpong::schedule::pipeline;

    typename pipeline::stage stages[pipeline::stages];
    typename P::config::staged subtiles[P::config::rows / 16][subtile<P>::size];
    typename pipeline::mbarriers barriers;
    mbarrier turns[2]; // a warpgroup may start its main loop

    void init() {
        turns[0].init(128);
        turns[1].init(128);
    }

    __forceinline__ void consume(pipeline &loop, typename pipeline::accumulators &sums,
                                 const tile_scheduler<P> &tiles, u32 round) {
        u32 warp = warp_first_thread() / 32, team = warp / 4;
        auto pass_turn = [&] { turns[team ^ 1].arrive(); };

        // This skips the other warpgroup's stages. The wait passes at once in round 0.
        loop.iteration = round * loop.iterations_per_tile();
        turns[team].wait((round + 1) / 2 % 2 ^ 1);

        if (tiles.is_narrow(round))
            loop.template consume<P::config::tail_columns>(sums, pass_turn);
        else
            loop.template consume<P::config::columns>(sums, pass_turn);

        // The stores take 70% of the other's main loop, so this warpgroup is ready for its turn.
        if constexpr (P::config::stores_from_registers)
            store_from_registers(tiles.p, sums, tiles.tile(round),
                                 loop.tile_cycles(tiles.width(round + 1)) / 10 * 7);
        else
            store_subtiles(tiles.p, sums, {subtiles[warp]}, tiles.tile(round));
    }
};
