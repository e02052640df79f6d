/* What a GPU can do, and what that costs. architectures.c says which GPUs have which. */
#pragma once

#include "thunks/target.h"

enum gpu_capability {
    GPU_MMA = 1 << 0,   /* the mma.sync, ldmatrix and cp.async of sm_80 */
    GPU_FP8 = 1 << 1,   /* fp8 GEMMs in cuBLASLt */
    GPU_PDL = 1 << 2,   /* programmatic dependent launch, and bulk prefetches into L2 */
    GPU_WGMMA = 1 << 3, /* wgmma and the rest of sm_90a, which later architectures lack */

    GPU_LT_RELU_KEEPS_NAN =
        1 << 4, /* cuBLASLt's ReLU propagates NaN, for operands of up to 16 bits */
    GPU_LT_VECTOR_SCALES = 1 << 5, /* cuBLASLt scales fp8 operands by row and by column */

    GPU_FAST_F64 = 1 << 6, /* f64 has at least half the rate of f32, and not 1/64 of it */
    GPU_MXFP8 = 1 << 7,    /* tensor cores apply block scales */
};

/* The constants of the cost model, in seconds, bytes and bytes a second. bench/cost_model/fit.py
 * fits them to timings, and takes this struct for an array of doubles. */
struct gpu_costs {
    /* All kernels */
    double kernel_launches;  /* a kernel's start and end, in the target's `launch_seconds` */
    double dram_latency;     /* of one load */
    double dram_burst_bytes; /* what starting a contiguous run costs, as bytes */
    double dram_most_waste;  /* the most bytes wasted for each that is needed */
    double l2_bandwidth;     /* into one SM */
    double l2_request_bytes; /* what a request costs, as bytes */
    double l2_unaligned_request_bytes; /* the same, if it straddles sectors */
    double l2_partial_store_cost;      /* relative to that, for a store of less than a sector */
    double instruction_rate;           /* of single threads, in one SM */
    double instruction_latency;        /* between two of one thread */

    /* strided */
    double strided_store_rate;      /* of one block */
    double strided_fill_latencies;  /* the DRAM latencies outside the main loop */
    double strided_ragged_latency;  /* for a block to find its group */
    double strided_gather_slowdown; /* if single elements are gathered through several axes */
    double
        strided_smem_lines; /* a warp tile's side at which loading it takes as long as its MMAs */
    double strided_f64_smem_lines; /* the same for f64 */
    double strided_f64_mma_time;   /* relative to cuBLAS */

    /* skinny and chain */
    double skinny_mma_efficiency; /* relative to cuBLAS */
    double
        skinny_transposed_slowdown; /* for a tall result, which is stored in pieces of a few rows */
    double skinny_reread_slowdown;  /* if several tiles of rows read the same B */
    double skinny_persistent_slowdown; /* persistent blocks cannot even out their work */
    double skinny_narrow_slowdown;     /* and are too few to hide the latency of narrow loads */
    double skinny_decode_instructions; /* for each 4-bit or 8-bit weight */
    double skinny_drain_slowdown;      /* if DRAM idles between blocks */
    double chain_member_latency;       /* when all that the member reads is in shared memory */

    /* hopper */
    double hopper_dram_waste;          /* for each byte that is needed */
    double hopper_fill_rate;           /* of TMA, into one SM */
    double hopper_narrow_fill_time;    /* of an MN-major tile that has one cache line of each row */
    double hopper_unaligned_fill_time; /* if the box's rows do not start on cache lines */
    double hopper_iteration_latency;   /* of a block that has an SM to itself */
    double hopper_half_tile_latency;   /* relative, if at most half of a wgmma's rows are loaded */
    double hopper_box_cost; /* of a byte that TMA loads from aligned lines, relative to a thread's
                               load */
    double hopper_sector_box_cost;         /* the same for rows aligned to sectors */
    double hopper_unaligned_box_cost;      /* and for other rows */
    double hopper_mma_efficiency;          /* of an infinitely wide tile, relative to cuBLAS */
    double hopper_cluster_mma_efficiency;  /* the same with TMA multicast */
    double hopper_pingpong_mma_efficiency; /* and with ping-pong, which the timings do not cover */
    double hopper_smem_columns;          /* the columns whose MMAs take as long as reading A does */
    double hopper_pingpong_smem_columns; /* the same with the ping-pong schedule */
    double hopper_epilogue_share; /* of the usual cost of an instruction, with no main loop beside
                                     it */
    double hopper_second_wave_share; /* a partial second wave has more of the power and of L2 */
    double hopper_cooperative_epilogue_time; /* relative to the usual cost of its instructions */
    double hopper_warps_epilogue_time;       /* the same for epilogue warps */
    double hopper_split_mma_efficiency;      /* for bf16 parts, of an infinitely wide tile */
    double hopper_split_columns;       /* the columns whose MMAs take as long as splitting A does */
    double hopper_split_latency;       /* between the rounds of wgmmas of one warpgroup */
    double hopper_short_ring_slowdown; /* of experts, whose weights come from DRAM, with three
                                          stages */
    double hopper_gather_rate;         /* of one warp's cp.async */
    double hopper_fp8_mma_efficiency;
    double hopper_promotion_latency; /* of one stage of fp8 */
    double hopper_dequant_mma_efficiency;
    double hopper_dequant_time;                  /* of one weight, for a whole SM */
    double hopper_dequant_latency;               /* of each k, for one warpgroup */
    double hopper_dequant_lone_time;             /* relative, for few rows in an SM's only block */
    double hopper_staging_instructions;          /* for each accumulator, even outside the result */
    double stream_k_slowdown;                    /* since blocks at different k share fewer loads */
    double stream_k_latency, stream_k_bandwidth; /* of passing partial sums between blocks */

    /* attention */
    double attention_mma_efficiency;       /* relative to cuBLAS */
    double attention_short_warp_time;      /* relative to that, if a warp has only 16 queries */
    double attention_wgmma_time;           /* and with wgmma */
    double attention_wgmma_l2_share;       /* of the usual cost of its loads */
    double attention_wgmma_alone_slowdown; /* if no other block on the SM overlaps the softmax */
    double attention_score_share; /* of the usual cost of an instruction, for scores in registers */
    double attention_key_latency; /* for each key, in the last block of an SM */

    /* attention with TMA; a step is one tile of keys in one warpgroup */
    double attention_tma_mma_time;     /* of a step's MMAs, relative to cuBLAS */
    double attention_tma_step_time;    /* for which a step occupies the SM besides, */
    double attention_tma_key_time;     /* and each of its keys */
    double attention_tma_step_latency; /* the same two, for the warpgroup itself */
    double attention_tma_key_latency;
    double attention_tma_gradient_time;  /* of a key with two scorers, relative to that */
    double attention_tma_column_latency; /* to start and store a tile of queries */
    double attention_tma_restart_time;   /* relative to that, if a new block takes the tile */
    double attention_tma_dram_rate;      /* into one block */
    double attention_tma_uneven_time;    /* if persistent blocks get requests of unknown lengths */

    /* The other solvers, which the timings do not cover. */
    double cublaslt_dram_efficiency; /* of the bandwidth */
    double cublaslt_launches;        /* a call's start and end, in `launch_seconds` */
    double cublaslt_deep_launches; /* added in proportion to k, up to 4096, where split-K starts */
    double cublaslt_hidden_launches; /* what a thin call can hide behind its first loads */
    double cublaslt_unaligned_time;  /* relative to an aligned call, off the 16-bit and TF32 MMAs */
    double cublaslt_unaligned_bytes; /* there, a call is 2 + this / alignment times slower */
    double cublaslt_unsplit_latency; /* for each element of k in an unaligned batch, which is never
                                        split */
    double cublaslt_aligned_unsplit_latency; /* the same for an aligned batch on tensor cores */
    double cublaslt_wide_unsplit_latency;    /* and for a batch of f32 or wider */
    double cublaslt_unaligned_dram_time;     /* for 16-bit types, relative to an aligned call */
    double cublaslt_unaligned_launches;      /* added for those, in `launch_seconds` */
    double cublaslt_wide_launches;           /* and for f32 or wider */
    double cublaslt_wide_depth;              /* the k from which all of those are added */
    double cublaslt_wide_time;               /* of their arithmetic, unless the GEMM is large */
    double cublaslt_block_time;    /* with block scales, relative to the usual estimate for fp8 */
    double cublaslt_block_latency; /* of each k */
    double cublaslt_start_depth;   /* the start-up cost of a tile, as a length of k */
    double cublaslt_tile_seconds;  /* the least for a tile of 128 by 128, or a smaller matrix */
    double map_dram_efficiency;    /* of the bandwidth, as are the next six */
    double tiled_dram_efficiency;
    double rows_dram_efficiency;
    double columns_dram_efficiency;
    double split_k_dram_efficiency;
    double plain_dram_efficiency;
    double copy_burst_bytes;       /* what starting a run costs an elementwise kernel, as bytes */
    double map_item_rate;          /* of loads and stores, however short */
    double tiled_item_rate;        /* the same through a tile */
    double lookup_rate;            /* of a reduction's loads through an index */
    double reduction_load_latency; /* for each of a thread's loads, if the threads are few */
    double plain_fma_efficiency;   /* relative to cuBLAS in f32 */
};

/* Only an H100 has been timed, so the other architectures borrow its costs. */
extern const struct gpu_costs h100_costs;

static inline const struct gpu_costs *gpu_costs(const struct target *target) {
    return target->costs;
}

static inline bool gpu_has(const struct target *target, enum gpu_capability capability) {
    return target->capabilities & capability;
}

/* Kernels without tensor cores hold c64 as c128, which only a GPU with fast f64 can afford. */
static inline bool gpu_widens_slowly(const struct target *target, dotrt_type accumulator) {
    return accumulator == DOTRT_C64 && !gpu_has(target, GPU_FAST_F64);
}

/* How many times slower such a kernel's multiply-add is than the costs assume. */
static inline double gpu_f64_slowdown(const struct target *target, dotrt_type type) {
    bool uses_f64 = type == DOTRT_F64 || type_kind(type) == KIND_COMPLEX;
    return uses_f64 && !gpu_has(target, GPU_FAST_F64)
               ? target->rates[DOTRT_F32] / (2 * target->rates[DOTRT_F64])
               : 1;
}
