/* A CPU that plans as an H100 does, so that the values of a GPU's plans can be checked anywhere.
 * Its GEMMs are the ones that cuBLASLt's solver offers, run by the CPU's plain loops. */
#pragma once

#include "runtime/cpu/solver.h"

/* Like dotrt_device_open, but it also knows the names "mimic", "emulator" and "cublas". The last is
 * a GPU whose dots all go to the libraries, or to the kernels that stand in for those. */
dotrt_error *open_test_device(const char *name, dotrt_device **device);

/* Runs one of cuBLASLt's steps, with the workspace that the loops need. */
void mimic_matmul(const struct thunk *step, const struct share *share);
