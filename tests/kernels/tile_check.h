/* Checks that are tight enough to catch one wrong tile. dotrt_check allows each element its worst
 * rounding error, which after a long sum or a softmax can hide a tile that missed a step of K.
 *
 * A case runs on two sets of inputs. On -1, 0 and 1, every sum is exact, so every element must
 * equal the integer result. On random inputs, each 16 by 16 block of a result must have a small
 * relative RMS error. Expected values come from the same program in f64 on the CPU back end, which
 * is itself checked against the reference evaluator. */
#pragma once

#include "tests/support/harness.h"

struct tile_sizes {
    int b, m, n, k;      /* the values of $B, $M, $N and $K in the program's text */
    int multiprocessors; /* to plan for, so that persistent blocks get several tiles; 0 for all */
};

struct tile_case {
    const char *name;
    const char *text; /* an s64 parameter holds the group sizes of the first parameter's rows */
    int bits;         /* the relative RMS error must be below 2^-bits; integers must be exact */
    struct tile_sizes emulated, on_gpu;

    int kernels;           /* the launches of the solver in the plan, if more than one */
    int helpers;           /* the steps that pack or split an operand */
    bool may_have_helpers; /* in any number */
    bool splits_k;         /* the plan must use split-K */
    bool is_inexact;       /* the program has an exp or a division, so only random inputs are run */
    bool allows_tf32;

    /* Optional: the letters of the sizes that are named dimensions, such as "MK". Their bounds are
     * far larger, so the case runs inside a bucket. */
    const char *named;
};

/* Forces the solver into each of its tile configs. A GPU runs every case in every config that takes
 * the case, and so does the emulator if DOTRT_LARGE_TESTS is set. Otherwise the emulator runs every
 * config and every case at least once. All but `declining` of the configs must take some case. */
void check_tiles(dotrt_device *device, const char *solver, int declining,
                 const struct tile_case *cases, int count);

#define CHECK_TILES(solver, declining, cases)                                                      \
    check_tiles(device, solver, declining, cases, COUNT_OF(cases))

/* Parses a case's text, for a test that checks it in another way. */
dotrt_program *parse_at_sizes(const char *text, struct tile_sizes sizes);

/* Skips the test on another GPU. */
void require_hopper(const dotrt_device *device);

/* Runs one case in one tile config, which must take the case. */
void check_tile_config(dotrt_device *device, const char *solver, int config,
                       const struct tile_case *tile_case);

/* Runs one case in the first tile config that takes it, after skipping so many, in a circle. */
void check_some_tile_config(dotrt_device *device, const char *solver, int skipped,
                            const struct tile_case *tile_case);
