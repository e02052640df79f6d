/* The target of each GPU architecture, by its name or from what a device reports. */
#pragma once

#include "runtime/cuda/cost/gpu_model.h"

#define GPU_TARGET_NAMES "sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 and sm_120"

/* Describes an H100. */
void cuda_target(struct target *target);

/* Gives the target the capabilities and rates of a compute capability, such as 89 for sm_89. One
 * that the table lacks gets those of the one before it. */
void cuda_target_set_architecture(struct target *target, int number);

/* Returns false if the name is not one of GPU_TARGET_NAMES. */
bool cuda_named_target(const char *name, struct target *target);

/* A device's attributes. */
struct gpu_report {
    int architecture;
    int multiprocessors, all_multiprocessors; /* of the context, and of the GPU */
    int shared_bytes;                         /* for one block */
    int kilohertz, memory_kilohertz, bus_bits;
    int f64_ratio; /* of the rate in f32 to that in f64 */
};

/* Scales the rates of the architecture's row to the device. */
void cuda_reported_target(const struct gpu_report *report, struct target *target);

/* True if a GPU whose target is `own` has the instructions and the shared memory that a plan may
 * use. */
bool cuda_target_runs(const struct target *own, const struct target *planned);

/* Replaces a GPU's target with a named one, less what the GPU's libraries lack. Returns false if
 * the GPU cannot run the named target's plans. */
bool cuda_target_adopt(struct target *own, const struct target *named);
