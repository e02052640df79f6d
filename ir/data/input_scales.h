/* How widely the random values of each parameter are spread. */
#pragma once

#include "ir/program.h"

struct input_scale {
    double mean, deviation;
    bool strong_diagonal;  /* a solve's matrix: its diagonal's magnitudes are raised by 1 */
    int64_t ragged_extent; /* if positive, these are group sizes: each row adds up to it */
};

/* One for each parameter. A positive `scale` is the deviation of every floating parameter after
 * the first. With 0, the weights get deviations that keep each dot's result near 1. */
struct input_scale *choose_input_scales(struct arena *arena, const dotrt_program *program,
                                        double scale);
