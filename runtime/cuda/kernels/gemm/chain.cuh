// Back-to-back GEMMs in one kernel. A block takes `Rows` rows through all the members of a chain,
// with a barrier after each member, and keeps the intermediates in shared memory.
#pragma once

#include "gemm/skinny.cuh"
#include "pointwise/rows.cuh"

// Shared memory holds one record of intermediates for each row, and then scratch for the GEMMs'
// accumulators.
template <int Rows, int RowBytes>
struct chain_records {
    static constexpr int bytes = Rows * RowBytes;

    // Members index a buffer from the chain's first row, not the block's, so the pointer is moved
    // back by the rows of the earlier blocks.
    template <class Stored>
    static Stored *of() {
        return reinterpret_cast<Stored *>(shared_memory() - u64(blockIdx.x) * Rows * RowBytes);
    }

    static void *scratch() { return shared_memory() + bytes; }
};

template <class Records, class P>
__forceinline__ void run_products(const P *members, int count) {
    using index = typename P::index_type;
    using tile = skinny_tile_of<P>;
    static_assert(Records::bytes + tile::partial_sums::bytes <= P::shared_bytes);

#pragma unroll 1
    for (int i = 0; i < count; i++) {
#pragma unroll 1
        for (index left = 0; left < members[i].columns(); left += tile::columns) {
            tile part;
            part.begin(members[i], 0, left);
            part.finish(members[i], index(blockIdx.x) * tile::rows, Records::scratch());
            __syncthreads();
        }
    }
}

// Runs members that all have the same weights, which are loaded once and stay in registers.
template <class Records, class P>
__forceinline__ void repeat_product(const P *members, int count) {
    using tile = skinny_tile_of<P>;
    static_assert(Records::bytes + tile::partial_sums::bytes <= P::shared_bytes);
    tile whole;
    P next = members[0];

    whole.begin(next, 0, 0);

#pragma unroll 1
    for (int i = 0; i < count; i++) {
        // The first read of a kernel argument is slow, so each member is read one iteration early.
        P member = next;
        next = members[lesser(i + 1, count - 1)];

        whole.finish(member, typename P::index_type(blockIdx.x) * tile::rows, Records::scratch());
        __syncthreads();
    }
}

template <class Records, class Member>
__forceinline__ void run_reductions(const Member *members, int count) {
#pragma unroll 1
    for (int i = 0; i < count; i++) {
        members[i].run();
        __syncthreads();
    }
}
