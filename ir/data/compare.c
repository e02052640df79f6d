/* Compares two sets of arrays by their logical elements, so their strides may differ. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ir/data/arrays.h"
#include "ir/data/error_scales.h"
#include "ir/data/walk.h"

struct array {
    const dotrt_shape *shape;
    const void *data;
};

/* The tolerances of f64 and f32 leave room for long sums in another order. The narrow types
 * accumulate in f32, so their results differ by only a few of their own roundings. */
static double default_tolerance(dotrt_type type) {
    switch (type_bits(type_of_parts(type))) {
    case 64:
        return 1e-12;
    case 32:
        return 2e-4;
    case 16:
        return 8 * type_roundoff(type);
    default:
        return fmin(2 * type_roundoff(type), 0.25);
    }
}

static double larger_if_finite(double largest, double value) {
    return isfinite(value) && fabs(value) > largest ? fabs(value) : largest;
}

static double largest_finite_part(struct array array) {
    struct walk walk = {.shape = array.shape};
    double largest = 0;

    for (int64_t left = shape_elements(array.shape); left > 0; left--) {
        struct scalar value = element_load(array.shape->type, array.data, walk.offset);
        largest = larger_if_finite(largest, (double)value.real);
        largest = larger_if_finite(largest, (double)value.imag);
        walk_advance(&walk);
    }
    return largest;
}

static bool parts_agree(double actual, double expected, double bound) {
    if (isfinite(actual) && isfinite(expected))
        return fabs(actual - expected) <= bound;
    return actual == expected || (isnan(actual) && isnan(expected));
}

static bool elements_agree(struct scalar actual, struct scalar expected, double bound) {
    return actual.integer == expected.integer &&
           parts_agree((double)actual.real, (double)expected.real, bound) &&
           parts_agree((double)actual.imag, (double)expected.imag, bound);
}

/* A zeroed rule asks for equality. */
struct tolerance_rule {
    double tolerance, largest, least_bound;
    int16_t *scales;
};

static double scale_at(const struct tolerance_rule *rule, int64_t position) {
    return rule->scales ? fmin(ldexp(1, rule->scales[position]), rule->largest) : 0;
}

static double bound_at(const struct tolerance_rule *rule, int64_t position) {
    return rule->scales ? fmax(rule->tolerance * scale_at(rule, position), rule->least_bound) : 0;
}

struct differences {
    int64_t count;
    int64_t first; /* the row-major position of the first difference */
};

static struct differences find_differences(struct array actual, struct array expected,
                                           const struct tolerance_rule *rule) {
    dotrt_type type = actual.shape->type;
    int64_t elements = shape_elements(actual.shape);
    struct walk actual_walk = {.shape = actual.shape};
    struct walk expected_walk = {.shape = expected.shape};
    struct differences differences = {0};

    for (int64_t position = 0; position < elements; position++) {
        if (!elements_agree(element_load(type, actual.data, actual_walk.offset),
                            element_load(type, expected.data, expected_walk.offset),
                            bound_at(rule, position))) {
            if (differences.count == 0)
                differences.first = position;
            differences.count++;
        }
        walk_advance(&actual_walk);
        walk_advance(&expected_walk);
    }
    return differences;
}

static struct scalar_text element_text(struct array array, int64_t position) {
    dotrt_type type = array.shape->type;
    return scalar_text(type, element_load(type, array.data, shape_offset(array.shape, position)));
}

static dotrt_error *compare_by_rule(struct array actual, struct array expected,
                                    const struct tolerance_rule *rule) {
    const dotrt_shape *shape = actual.shape;
    struct differences differences = find_differences(actual, expected, rule);
    if (differences.count == 0)
        return NULL;

    char why[128] = "they must be equal";
    if (rule->scales)
        snprintf(why, sizeof why, "the bound is %.3g, from a tolerance of %.3g and a scale of %.3g",
                 bound_at(rule, differences.first), rule->tolerance,
                 scale_at(rule, differences.first));

    return error_new(DOTRT_MISMATCH,
                     "element %s is %s, but %s is expected; %s; %" PRId64 " of %" PRId64
                     " elements differ",
                     shape_index_text(shape, differences.first).string,
                     element_text(actual, differences.first).string,
                     element_text(expected, differences.first).string, why, differences.count,
                     shape_elements(shape));
}

static dotrt_error *compare_array(struct array actual, struct array expected, double tolerance) {
    const dotrt_shape *shape = actual.shape;
    if (shape->type != expected.shape->type || !shape_same_dims(shape, expected.shape))
        return INVALID("it is %s, but the expected array is %s", shape_text(shape).string,
                       shape_text(expected.shape).string);
    if (shape_same_layout(shape, expected.shape) &&
        memcmp(actual.data, expected.data, dotrt_shape_bytes(shape)) == 0)
        return NULL;
    if (type_is_exact(shape->type) || tolerance == 0)
        return compare_by_rule(actual, expected, &(struct tolerance_rule){0});

    struct tolerance_rule rule = {tolerance < 0 ? default_tolerance(shape->type) : tolerance,
                                  largest_finite_part(expected),
                                  .scales = error_scales_estimate(expected.shape, expected.data)};
    if (!rule.scales)
        return error_out_of_memory();

    /* Subnormal numbers have less precision than their scale suggests, and a device may flush them
     * to zero. */
    double smallest_normal = type_smallest(shape->type) / (2 * type_roundoff(shape->type));
    rule.least_bound = fmin(smallest_normal, rule.tolerance * rule.largest);

    dotrt_error *error = compare_by_rule(actual, expected, &rule);
    free(rule.scales);
    return error;
}

static struct array array_at(const dotrt_arrays *arrays, int index) {
    return (struct array){&arrays_port(arrays, index)->shape, arrays->data[index]};
}

dotrt_error *dotrt_arrays_compare(const dotrt_arrays *actual, const dotrt_arrays *expected,
                                  double tolerance) {
    REQUIRE(actual);
    REQUIRE(expected);
    if (!isfinite(tolerance))
        return INVALID("the tolerance is %g, but must be finite", tolerance);
    if (actual->count != expected->count)
        return INVALID("there are %d arrays, but %d expected ones", actual->count, expected->count);

    for (int i = 0; i < actual->count; i++)
        TRY(arrays_blame(actual, i,
                         compare_array(array_at(actual, i), array_at(expected, i), tolerance)));
    return NULL;
}
