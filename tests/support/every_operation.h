#pragma once

#include "dotrt.h"

/* A program with three parameters of `count` elements of the type. Its results are every
 * elementwise operation and reduction that takes the type, and its conversion to every other. */
dotrt_error *every_operation(dotrt_type type, int64_t count, dotrt_program **program);
