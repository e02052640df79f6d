/* A table of GPU architectures, and the functions that make a target from one of its rows. */
#include "runtime/cuda/cost/architectures.h"

#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

enum {
    AMPERE = GPU_MMA,
    ADA = AMPERE | GPU_FP8,
    HOPPER = ADA | GPU_PDL | GPU_WGMMA | GPU_LT_RELU_KEEPS_NAN | GPU_LT_VECTOR_SCALES,
    BLACKWELL = ADA | GPU_PDL | GPU_MXFP8,

    /* A plan that counts on one of these cannot run on a GPU that lacks it. */
    HARDWARE_CAPABILITIES = GPU_MMA | GPU_FP8 | GPU_PDL | GPU_WGMMA,

    /* A GPU's f64 is slow if its f32 is more than this many times as fast. */
    FAST_F64_RATIO = 4,
};

/* An architecture, and one GPU that stands for it. */
struct architecture {
    const char *name;
    int number; /* the first that the row describes */
    unsigned capabilities;
    int shared_kib; /* for one block */

    const char *gpu;
    int multiprocessors, megahertz;
    double memory_gbs, link_gbs; /* peaks; a link's is in one direction */

    /* In 10^12 operations a second, with dense operands and f32 sums. A type that the tensor cores
     * lack has the rate of the type to which it is widened. */
    struct {
        double s8, fp8, f16, bf16, tf32, f32, f64;
    } rates;

    double mma_share;
    const struct gpu_costs *measured; /* NULL if no such GPU has been timed */
};

/* The H100's rates are those that it reaches in large GEMMs. All the other figures are from
 * NVIDIA's data sheets and architecture papers. On sm_100, only tcgen05 reaches the published
 * rates: mma.sync is no faster for each SM and clock than on an H100, where cuBLAS has half the
 * rate. */
/* clang-format off */
static const struct architecture architectures[] = {
    {"sm_75",   75, 0,                         64, "T4",        40, 1590,  320,     16, { 130,   65,    65,   8.1,  8.1,  8.1, 0.25}, 1},
    {"sm_80",   80, AMPERE | GPU_FAST_F64,    163, "A100",     108, 1410, 2039,    300, { 624,  312,   312,   312,  156, 19.5, 19.5}, 1},
    {"sm_86",   86, AMPERE,                    99, "A10",       72, 1695,  600,     32, { 250,  125,   125,   125, 62.5, 31.2, 0.49}, 1},
    {"sm_89",   89, ADA,                       99, "L40S",     142, 2520,  864,     32, { 733,  733,   362,   362,  183, 91.6, 1.43}, 1},
    {"sm_90",   90, HOPPER | GPU_FAST_F64,    227, "H100",     132, 1980, 3352.32, 450, {1500, 1400,   700,   700,  350,   50,   60}, 1, &h100_costs},
    {"sm_100", 100, BLACKWELL | GPU_FAST_F64, 227, "B200",     148, 1965, 7700,    900, {4500, 4500,  2250,  2250, 1100,   75,   37}, 0.4},
    {"sm_120", 120, BLACKWELL,                 99, "RTX 5090", 170, 2407, 1792,     64, { 838,  419, 209.5, 209.5,  105,  105, 1.64}, 1},
};
/* clang-format on */

/* About what an H100 reaches of its own published rates. */
static const double reached_share = 0.75;

/* Of the H100's peak of 3352.32 GB/s, a large copy reaches 3000. */
static double reached_bandwidth(double peak_gbs) {
    return 3e12 * (peak_gbs / 3352.32);
}

static const struct architecture *row_for(int number) {
    int row = COUNT_OF(architectures) - 1;
    while (row > 0 && architectures[row].number > number)
        row--;
    return &architectures[row];
}

static void set_rates(struct target *target, const struct architecture *row, double scale) {
    double unit = 1e12 * (row->measured ? 1 : reached_share), *rates = target->rates;

    rates[DOTRT_S8] = row->rates.s8 * unit * scale;
    rates[DOTRT_F8E4M3FN] = rates[DOTRT_F8E5M2] = row->rates.fp8 * unit * scale;
    rates[DOTRT_F16] = row->rates.f16 * unit * scale;
    rates[DOTRT_BF16] = row->rates.bf16 * unit * scale;
    rates[DOTRT_F32] = rates[DOTRT_C64] = row->rates.f32 * unit * scale;
    rates[DOTRT_F64] = rates[DOTRT_C128] = row->rates.f64 * unit * scale;
    target->tf32_rate = row->rates.tf32 * unit * scale;
}

/* Where the costs were fitted, only a kernel with no neighbour to overlap needs a margin, which is
 * the usual error of the estimates. Elsewhere the costs are borrowed, and the libraries were tuned
 * by their makers. */
static void set_margins(struct target *target, const struct architecture *row) {
    target->kernel_margin = row->measured ? 0 : 0.5;
    target->lone_kernel_margin = row->measured ? 0.1 : 0;
}

void cuda_target_set_architecture(struct target *target, int number) {
    const struct architecture *row = row_for(number);

    target->architecture = number;
    target->capabilities = row->capabilities;
    target->costs = row->measured ? row->measured : &h100_costs;
    target->has_attention = gpu_has(target, GPU_MMA);
    target->splits_f32 = gpu_has(target, GPU_WGMMA);
    target->takes_mxfp8 = gpu_has(target, GPU_MXFP8);
    target->shared_bytes = (int64_t)row->shared_kib << 10;
    target->multiprocessors = row->multiprocessors;
    target->bandwidth = reached_bandwidth(row->memory_gbs);
    target->link_bandwidth = 1e9 * row->link_gbs;
    target->mma_share = row->mma_share;
    set_rates(target, row, 1);
    set_margins(target, row);
}

bool cuda_named_target(const char *name, struct target *target) {
    for (int i = 0; i < COUNT_OF(architectures); i++) {
        const struct architecture *row = &architectures[i];
        if (strcmp(name, row->name) != 0)
            continue;

        cuda_target(target);
        cuda_target_set_architecture(target, row->number);
        target->table_name = row->name;
        snprintf(target->description, sizeof target->description, "%s (NVIDIA %s)", row->name,
                 row->gpu);
        return true;
    }
    return false;
}

void cuda_reported_target(const struct gpu_report *report, struct target *target) {
    const struct architecture *row = row_for(report->architecture);
    double clock = report->kilohertz > 0 ? report->kilohertz / (1e3 * row->megahertz) : 1;
    double own_share = (double)report->multiprocessors / report->all_multiprocessors;

    /* Memory transfers on both edges of its clock. A GPU that shares the host's memory may report
     * no clock or no bus. */
    double memory_gbs = 2.0 * report->memory_kilohertz * report->bus_bits / 8 / 1e6;
    if (memory_gbs <= 0)
        memory_gbs = row->memory_gbs * report->all_multiprocessors / row->multiprocessors;

    cuda_target(target);
    cuda_target_set_architecture(target, report->architecture);
    set_rates(target, row, clock * report->multiprocessors / row->multiprocessors);
    target->bandwidth = reached_bandwidth(memory_gbs) * own_share;
    target->multiprocessors = report->multiprocessors;
    target->shared_bytes = report->shared_bytes;

    /* A B300 is a B200 without most of its f64 units. */
    if (report->f64_ratio > FAST_F64_RATIO) {
        target->capabilities &= ~(unsigned)GPU_FAST_F64;
        target->rates[DOTRT_F64] = target->rates[DOTRT_C128] =
            target->rates[DOTRT_F32] / report->f64_ratio;
    }
}

bool cuda_target_runs(const struct target *own, const struct target *planned) {
    return !(planned->capabilities & ~own->capabilities & HARDWARE_CAPABILITIES) &&
           planned->shared_bytes <= own->shared_bytes;
}

bool cuda_target_adopt(struct target *own, const struct target *named) {
    if (!cuda_target_runs(own, named))
        return false;

    struct target adopted = *named;
    adopted.capabilities &= own->capabilities | GPU_FAST_F64;
    adopted.takes_mxfp8 &= own->takes_mxfp8;
    adopted.lacks_compiler = own->lacks_compiler;
    *own = adopted;
    return true;
}
