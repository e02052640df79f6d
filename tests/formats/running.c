#include "tests/formats/running.h"

#include <stdlib.h>

#include "ir/data/arrays.h"
#include "tests/support/trial.h"

static void fill(dotrt_arrays *parameters, const struct run *run) {
    for (int i = 0; i < parameters->count; i++) {
        const dotrt_shape *shape = &arrays_port(parameters, i)->shape;

        for (int at = 0; at < shape_elements(shape); at++)
            element_store(shape->type, parameters->data[i], shape_offset(shape, at),
                          scalar_convert((struct scalar){.real = run->element(i, at)}, DOTRT_F64,
                                         shape->type));
    }
}

static void collect(const dotrt_arrays *arrays, struct results *results) {
    results->count = arrays->count;
    cr_assert_leq(results->count, MOST_RESULTS);

    for (int i = 0; i < results->count; i++) {
        const dotrt_shape *shape = &arrays_port(arrays, i)->shape;
        results->sizes[i] = (int)shape_elements(shape);
        cr_assert_leq(results->sizes[i], MOST_ELEMENTS);

        for (int at = 0; at < results->sizes[i]; at++) {
            struct scalar element =
                element_load(shape->type, arrays->data[i], shape_offset(shape, at));
            results->elements[i][at] = (double)scalar_convert(element, shape->type, DOTRT_F64).real;
        }
    }
}

static void run_on(dotrt_device *device, const struct run *run) {
    struct trial trial = {device, parse(run->text)};
    struct results results = {0};
    trial.binding.sizes = &run->size;
    trial.binding.size_count = run->size.name != NULL;

    ASSERT_OK(trial_begin(&trial, 1));
    fill(trial.arrays[DOTRT_PARAMETERS], run);
    ASSERT_OK(trial_bind(&trial));
    ASSERT_OK(trial_launch(&trial));

    collect(trial.arrays[DOTRT_RESULTS], &results);
    trial_release(&trial);
    run->judge(run, &results);
}

void run_everywhere(const struct run *run) {
    cr_assert_eq(setenv("DOTRT_CACHE", "", false), 0);

    for (int is_gpu = 0; is_gpu < 2; is_gpu++) {
        dotrt_device *device;
        dotrt_error *error = dotrt_device_open(is_gpu ? "cuda" : "cpu", NULL, &device);

        if (is_gpu && dotrt_error_code(error) == DOTRT_UNAVAILABLE &&
            !getenv("DOTRT_REQUIRE_GPU")) {
            dotrt_error_free(error);
            return;
        }

        ASSERT_OK(error);
        run_on(device, run);
        dotrt_device_release(device);
    }
}
