/* The emulator is a CPU device that plans for an H100 and runs the generated kernels' own source,
 * which g++ builds against tests/emulator/machine.h. Library calls run as loops. The emulator finds
 * wrong values, wrong addresses and races. It says nothing about speed, or about where the hardware
 * differs from its model. */
#pragma once

#include "dotrt.h"

/* DOTRT_UNAVAILABLE without g++. */
dotrt_error *open_emulator(dotrt_device **device);
