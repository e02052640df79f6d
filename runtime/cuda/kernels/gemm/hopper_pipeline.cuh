// The multistage pipeline of the Hopper GEMM, and its producer: one thread that fills the stages in
// shared memory by TMA, or some warps if A's rows are gathered. A main loop derives from this and
// adds the consumers' side.
#pragma once

#include "arch/stage_ring.cuh"
#include "arch/wgmma_descriptor.cuh"
#include "gemm/product.cuh"

// A stage has a tile of A, and `config::b_matrices` tiles of B side by side, so that one wgmma can
// multiply several of them. The blocks of a cluster have the same columns, and each multicasts a
// share of B. `Readers` consumer warps read each stage.
template <class P, class BElement, bool BIsKMajor, int Readers>
struct tma_pipeline {
    using config = typename P::config;
    using place = tile_place<typename P::index_type>;
    using a_element = typename P::lhs::type;

    static constexpr int stages = config::stages, cluster = config::cluster;
    static constexpr int rows = config::rows, depth = config::depth;
    static constexpr int swizzle_bytes = 128, stage_readers = Readers;
    static constexpr int a_row_bytes = depth * sizeof(a_element);
    static constexpr int b_column_bytes = depth * bits_of<BElement> / 8;
    static constexpr bool transposes_result = false;
    static constexpr bool a_is_k_major = P::lhs::direction == along::k, b_is_k_major = BIsKMajor;

    // A main loop sets this if its consumers may start before the PDL wait, since they load nothing
    // from global memory that a kernel writes. The schedule must then wait before its epilogue.
    static constexpr bool starts_early = false;

    // Only `filled_rows` of A are loaded. The MMAs read whatever follows them, and the epilogue
    // skips the results of that.
    struct stage {
        u8 a[config::stage_rows * a_row_bytes],
            b[config::b_matrices * config::columns * b_column_bytes];
    };

    using mbarriers = stage_ring<stages>;

    const P &p;
    const tensor_map *maps; // of A, of each matrix of B, and of B for narrow tiles
    stage *buffers;
    mbarriers &barriers;

    // The pipeline's state: the iterations so far, over all tiles. It gives the stage and the
    // phase.
    u32 iteration = 0;
    u32 trigger_iteration = ~0u; // in which the producer triggers PDL

    // The last partition of split-K takes as many as the others. TMA gives it zeros past k's end.
    u32 iterations_per_tile() const { return divide_up(p.depth(0).end, depth); }
    u32 iterations_of(place tile) const {
        return P::ragged == raggedness::none && !config::streams_k
                   ? iterations_per_tile()
                   : divide_up(tile.k.end - tile.k.start, depth);
    }
    u32 slot() const { return mbarriers::slot(iteration); }

    // All threads call this.
    void init() const {
        barriers.init(1 + 32 * config::gathering_warps, cluster * stage_readers);
        __syncthreads();
        cluster_sync<cluster>();
    }

    // ---- The producer ----

    // A step's coordinates along k and among the matrices. A group of ragged k must end in zeros,
    // which TMA gives only past the end of a dimension. So the third coordinate shifts the matrix
    // until its last k is the group's.
    struct origin {
        int k, matrix;
    };

    __forceinline__ origin origin_of(place tile, u32 step, int matrix) const {
        int k = tile.k.start + step * depth;
        if constexpr (P::ragged == raggedness::k)
            return {k + int(p.depth(0).end - tile.k.end), int(tile.k.end)};
        else
            return {k, matrix};
    }

    // A TMA box has up to 128 bytes of the contiguous dimension, and all of the tile's other
    // dimension. TMA counts 4-bit elements in pairs.
    template <class Element, bool IsKMajor, int Lines, int Sharers>
    __forceinline__ static void load_boxes(u8 *to, const tensor_map *map, mbarrier *full, int line,
                                           origin at) {
        constexpr int width = swizzle_bytes / sizeof(Element), height = IsKMajor ? Lines : depth;
        constexpr int packing = 8 * sizeof(Element) / bits_of<Element>;

#pragma unroll
        for (int box = 0; box * width < (IsKMajor ? depth / packing : Lines); box++)
            tma_load_multicast<Sharers, height / Sharers>(
                to + box * height * swizzle_bytes, map, full,
                (IsKMajor ? at.k / packing : line) + box * width, IsKMajor ? line : at.k,
                at.matrix);
    }

    __forceinline__ void load_a(place tile, u32 step, u32 slot) const {
        if constexpr (config::loads_a)
            load_boxes<a_element, a_is_k_major, rows, 1>(
                buffers[slot].a, maps, &barriers.full[slot], tile.rows.start,
                origin_of(tile, step, p.lhs_matrix(tile.batch)));
    }

    // This also tells the stage's mbarrier to expect the bytes of both operands.
    template <int Columns = config::columns>
    __forceinline__ void load_b(place tile, u32 step, u32 slot) const {
        constexpr int first_map = Columns < config::columns ? 1 + config::b_matrices : 1;
        barriers.full[slot].arrive_expect_tx(config::loads_a * config::filled_rows * a_row_bytes +
                                             config::b_matrices * Columns * b_column_bytes);

#pragma unroll
        for (int i = 0; i < config::b_matrices; i++)
            load_boxes<BElement, b_is_k_major, Columns, cluster>(
                buffers[slot].b + i * Columns * b_column_bytes, maps + first_map + i,
                &barriers.full[slot], tile.columns.start,
                origin_of(tile, step, p.rhs_matrix(tile.batch)));
    }

    // The producer triggers PDL one round of the stages before its last load, or at once if that
    // needs no wait. The next kernel's first weights then arrive while this one finishes. Sooner,
    // they would only compete with this kernel's, and its blocks would crowd onto the few SMs that
    // have room.
    __forceinline__ void schedule_trigger(place last) {
        u32 end = iteration + iterations_of(last);

        if (end <= greater<u32>(iteration, stages) + stages)
            pdl_trigger();
        else
            trigger_iteration = end - stages;
    }

    __forceinline__ void await_empty() const {
        barriers.await_empty(iteration);
        if (iteration == trigger_iteration)
            pdl_trigger();
    }

    // TMA cannot gather, so whole warps copy A by cp.async. Eight lanes share a row of a box. Rows
    // past the end keep whatever the stage held, since their results are never stored.
    template <int Columns>
    __forceinline__ void produce_gathered(place tile) {
        constexpr int vector = 16 / sizeof(a_element), width = 8 * vector;
        constexpr int threads = 32 * config::gathering_warps, together = threads / 8;
        constexpr int turns = divide_up(rows, together);
        u32 top = threadIdx.x % threads / 8, piece = threadIdx.x % 8;
        auto *first = p.gathered_row(tile.batch, lesser(tile.rows.start, tile.rows.end - 1));
        u32 height = lesser<typename P::index_type>(
            rows, tile.rows.end - lesser(tile.rows.start, tile.rows.end));
        s32 starts[turns]; // in vectors from the first row

#pragma unroll
        for (int i = 0; i < turns; i++) {
            auto row = lesser<typename P::index_type>(tile.rows.start + top + together * i,
                                                      tile.rows.end - 1);
            starts[i] = s32((p.gathered_row(tile.batch, row) - first) / vector);
        }

#pragma unroll 1
        for (u32 step = 0; step < iterations_of(tile); step++, iteration++) {
            await_empty();
            if (threadIdx.x % threads == 0)
                load_b<Columns>(tile, step, slot());

#pragma unroll
            for (int box = 0; box < depth / width; box++) {
                auto k = tile.k.start + step * depth + box * width + piece * vector;
                auto *from = reinterpret_cast<const pack<a_element, vector> *>(first + k);
                u8 *to = buffers[slot()].a + (box * rows + top) * swizzle_bytes;

#pragma unroll
                for (int i = 0; i < turns; i++) {
                    if (top + together * i < height)
                        cp_async<16>(to + together * i * swizzle_bytes +
                                         16 * (piece ^ (top + together * i) % 8),
                                     from + starts[i], k < tile.k.end);
                }
            }
            barriers.full[slot()].arrive_after_cp_async();
        }
    }

    // Weights that no kernel writes fill the pipeline before the PDL wait. A second thread loads
    // them, so that the first loads of A do not have to queue behind them.
    static constexpr u32 early_iterations = P::rhs::is_streamed ? stages : 0;

    template <int Columns>
    __forceinline__ void produce_early(place tile) {
#pragma unroll 1
        for (u32 step = 0; step < iterations_of(tile) && iteration < early_iterations; step++)
            load_b<Columns>(tile, step, iteration++);
    }

    template <int Columns>
    __forceinline__ void produce(place tile) {
        if constexpr (config::gathering_warps > 0) {
            produce_gathered<Columns>(tile);
        } else {
#pragma unroll 1
            for (u32 step = 0; step < iterations_of(tile); step++, iteration++) {
                if (iteration >= early_iterations) {
                    await_empty();
                    load_b<Columns>(tile, step, slot());
                }
                load_a(tile, step, slot());
            }
        }
    }

    // ---- For the consumers, which are the first warps of the block ----

    // wgmma is sure to see what cp.async has written only after a proxy fence.
    __forceinline__ void await_stage(u32 ahead = 0) const {
        barriers.await_full(iteration + ahead);
        if constexpr (config::gathering_warps > 0)
            fence_proxy_async();
    }

    __forceinline__ void release_previous() const {
        barriers.template release<cluster>(iteration - 1);
    }

    // A warpgroup whose rows, from `top` on, lie past the end of their group leaves the tensor
    // cores to the others, and only releases the stages. Returns true if so, or if the tile has no
    // k.
    __forceinline__ bool passes_over(place tile, u32 top) {
        if (P::ragged == raggedness::none ||
            __any_sync(~0u, tile.k.start < tile.k.end && tile.rows.start + top < tile.rows.end))
            return false;

#pragma unroll 1
        for (u32 step = 0; step < iterations_of(tile); step++, iteration++) {
            barriers.await_full(iteration);
            barriers.template release<cluster>(iteration);
        }
        return true;
    }

    template <class Sum, int Mmas, int Tiles>
    __forceinline__ static void clear(Sum (&sums)[Mmas][Tiles][4]) {
#pragma unroll
        for (int i = 0; i < Mmas * Tiles * 4; i++)
            sums[i / 4 / Tiles][i / 4 % Tiles][i % 4] = 0;
    }
};
