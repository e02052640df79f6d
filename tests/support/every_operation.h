#pragma once

#include "dotrt.h"

/* Builds a program with three parameters of `count` elements of the type. The results are every
 * elementwise operation and reduction that takes the type, and a conversion to every other type. */
dotrt_error *every_operation(dotrt_type type, int64_t count, dotrt_program **program);
