/* A CPU that plans as an H100 does, and runs the generated kernels themselves: a C++ compiler
 * builds their source for tests/emulator/machine.h. Library calls run as loops. It shows wrong
 * values, wrong addresses and races, but nothing about speed, nor about what the hardware does
 * otherwise. */
#pragma once

#include "dotrt.h"

/* DOTRT_UNAVAILABLE without g++. */
dotrt_error *open_emulator(dotrt_device **device);
