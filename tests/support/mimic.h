/* A CPU that plans as an H100 does, so that the values of a GPU's plans can be checked anywhere.
 * Its GEMMs are the ones that cuBLASLt's solver offers, run by the CPU's plain loops. */
#pragma once

#include "base/error.h"

/* Like dotrt_device_open, but it also knows the name "mimic". */
dotrt_error *open_device_or_mimic(const char *name, dotrt_device **device);
