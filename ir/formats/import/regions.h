/* The operations that apply a computation to elements: reduce, reduce-window, scatter and sort. A
 * program has no regions, so each computation is either recognised, or applied to whole arrays. */
#pragma once

#include "ir/formats/import/elaborator.h"

/* A computation on scalars, with its calls inlined, as instructions that are in no program. The
 * parameters are the first steps. A value below `first` is a scalar of the program itself, which
 * the region captured. */
struct region {
    struct elaborator *elaborator;
    const struct routine *routine;
    const struct instruction **steps;
    int first, step_count, parameter_count;
    int *results;
    int result_count;
};

/* Traces the callee of the link. Each parameter has the type of its entry in `arrays`, and
 * `operands` are those of the statement. */
dotrt_error *region_trace(struct elaborator *elaborator, const struct link *link,
                          const int *operands, const int *arrays, int count, struct region *region);

/* Fails unless the region has one result for each array, of that array's type. */
dotrt_error *region_verify_results(const struct region *region, const int *arrays, int count);

static inline const struct instruction *region_at(const struct region *region, int value) {
    return value < region->first ? program_at(region->elaborator->program, value)
                                 : region->steps[value - region->first];
}

/* Returns for each step the union of `marks` over the parameters that the step depends on. */
unsigned *region_spread(const struct region *region, const unsigned *marks);

/* Computes the region's values `wanted` elementwise, from one array for each parameter. All arrays
 * have the same dimensions. `results` may be `arguments`. */
void region_apply(const struct region *region, struct emitter *to, const int *arguments,
                  const int *wanted, int count, int *results);

/* Broadcasts a scalar to the dimensions of an array, which may be named. */
int declare_filled(struct emitter *to, int scalar, int like);

/* Slices one dimension from `start` up to `margin` elements before the dimension's end. */
int declare_trimmed(struct emitter *to, int array, int dimension, int64_t start, int64_t margin,
                    int64_t stride);

/* Reduces cumulatively along one dimension, from its end if `is_reversed`. */
int declare_cumulative(struct emitter *to, int array, int64_t dimension, enum reducer reducer,
                       bool is_reversed);

/* Returns true if the value is an iota along this dimension. */
bool counts_along(const dotrt_program *program, int value, int64_t dimension);

/* Returns true if the value is a scalar constant that equals `expected`. */
bool is_constant(const dotrt_program *program, int value, struct scalar expected);

/* Fails unless the arrays have equal dimensions, and are followed by a scalar of each one's type.
 */
dotrt_error *verify_reduced_arrays(const dotrt_program *program, const int *operands, int count);

/* Each function adds one statement. The operands have been promoted to the region's types. */
typedef dotrt_error *region_importer(struct elaborator *elaborator, const struct link *link,
                                     const char *name, const int *operands, struct value *value);

region_importer add_reduce, add_reduce_window, add_scan, add_scatter, add_sort, add_top_k;
