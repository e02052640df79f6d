/* "mimic" is a fake GPU target on the CPU. It plans for an H100, so that the values of a GPU's
 * plans can be checked anywhere. Its GEMMs are the ones that cuBLASLt's solver offers, run by the
 * CPU's plain loops. */
#pragma once

#include "runtime/cpu/solver.h"

/* Like dotrt_device_open, but also accepts "mimic", "emulator" and "cublas". "cublas" is a GPU
 * whose dots all go to the libraries, or to the libraries' fallback kernels. */
dotrt_error *open_test_device(const char *name, dotrt_device **device);

/* Runs one of cuBLASLt's steps, with the workspace that the loops need. */
void mimic_matmul(const struct thunk *step, const struct share *share);

/* The target of the mimic and the emulator: the one that $DOTRT_TARGET names, or else an H100. */
void fake_gpu_target(struct target *target);
