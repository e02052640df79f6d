/* Chooses the distribution of each parameter's random inputs. */
#pragma once

#include "ir/program.h"

struct input_scale {
    double mean, deviation;
    bool strong_diagonal;  /* for a triangular solve: adds 1 to the diagonal's magnitudes */
    int64_t ragged_extent; /* if positive, the array holds group sizes, and each row sums to this */
};

/* Returns an input scale for each parameter. A positive `scale` is the standard deviation of every
 * floating-point parameter after the first. With a `scale` of 0, the weights get deviations that
 * keep each dot's result near 1. */
struct input_scale *choose_input_scales(struct arena *arena, const dotrt_program *program,
                                        double scale);
