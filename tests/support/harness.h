/* Criterion tests are written once, and run on each device that is present. */
#pragma once

#include <criterion/criterion.h>
#include <jansson.h>

#include "base/numbers.h"
#include "ir/data/arrays.h"
#include "runtime/cuda/solvers/solver.h"
#include "tests/support/trial.h"

#define BY_COLUMNS "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
#define BY_ROWS "lhs_contracting_dims={1}, rhs_contracting_dims={1}"

#define ASSERT_OK(call)                                                                            \
    do {                                                                                           \
        dotrt_error *error_ = (call);                                                              \
        cr_assert(!error_, "%s", dotrt_error_message(error_));                                     \
    } while (0)

#define TEST_ON(place, suite, name)                                                                \
    static void suite##_##name(dotrt_device *device);                                              \
    Test(suite, name##_on_##place) {                                                               \
        run_on_device(#place, suite##_##name);                                                     \
    }

/* Runs on the CPU, and on a GPU with and without generated GEMM kernels. A missing GPU skips its
 * tests, or fails them if DOTRT_REQUIRE_GPU is set. */
#define DEVICE_TEST(suite, name)                                                                   \
    TEST_ON(cpu, suite, name)                                                                      \
    TEST_ON(cuda, suite, name)                                                                     \
    TEST_ON(cublas, suite, name)                                                                   \
    static void suite##_##name(dotrt_device *device)

/* For plans that call cuBLASLt. Runs on a GPU, on the fake GPU target ("mimic"), and on the CPU. */
#define PLAN_TEST(suite, name)                                                                     \
    TEST_ON(cpu, suite, name)                                                                      \
    TEST_ON(mimic, suite, name)                                                                    \
    TEST_ON(cublas, suite, name)                                                                   \
    static void suite##_##name(dotrt_device *device)

/* For generated kernels. Runs on a GPU, and on the emulator. */
#define KERNEL_TEST(suite, name)                                                                   \
    TEST_ON(emulator, suite, name)                                                                 \
    TEST_ON(cuda, suite, name)                                                                     \
    static void suite##_##name(dotrt_device *device)

/* The device has no cache on disk, unless DOTRT_CACHE names a folder. */
void run_on_device(const char *name, void (*test)(dotrt_device *device));

bool is_gpu(const dotrt_device *device);

/* Consumes an error, which must have this code and hold these words. */
void expect_error(dotrt_error *error, dotrt_code code, const char *words);

dotrt_program *parse(const char *format, ...) PRINTF_LIKE(1, 2);

/* A trial of the program, with random parameters. */
struct trial begin_trial(dotrt_device *device, dotrt_program *program);

/* Binds and launches. */
void run_trial(struct trial *trial);

/* Runs the program on random inputs, and expects the reference to agree about every element. */
void check_program(dotrt_device *device, dotrt_program *program);

/* Elements by row-major position, as real numbers. */
void set_element(struct trial *trial, int parameter, int64_t position, double value);
void fill_parameter(struct trial *trial, int parameter, double value);
double element_of(const struct trial *trial, dotrt_side side, int port, int64_t position);

/* Every element of the result equals the value. */
void expect_all(const struct trial *trial, int result, double value);

/* The result is exactly these values, NaN matching NaN. */
void expect_values(const struct trial *trial, int result, const double *values, int count);

#define EXPECT_VALUES(trial, result, ...)                                                          \
    expect_values(trial, result, (const double[]){__VA_ARGS__},                                    \
                  (int)(sizeof((const double[]){__VA_ARGS__}) / sizeof(double)))

/* Returns the plan for a target as `explain --json` gives it, with the pass `products` disabled.
 * Takes ownership of the program. */
json_t *explain(const char *target, dotrt_program *program);

/* A field of one thunk of such a plan. `path` may reach into an object, as "a.ld" does. */
int64_t thunk_number(const json_t *plan, size_t thunk, const char *path);
const char *thunk_text(const json_t *plan, size_t thunk, const char *path);
size_t thunk_count(const json_t *plan);
int64_t plan_number(const json_t *plan, const char *key);

/* Generates the kernels of a GPU plan. `stand_ins` adds the fallback kernels for library calls. The
 * caller must hold an allocation guard. */
void add_plans_kernels(struct kernel_module *module, const dotrt_plan *plan, bool stand_ins);

/* The same for one step. The text is NULL if the step has no kernel. */
struct written_kernel write_steps_kernel(struct arena *arena, const dotrt_plan *plan, int index,
                                         bool stand_ins);

/* Plans the program and generates all of its kernels. Takes ownership of the program. */
dotrt_error *add_kernels(struct kernel_module *module, dotrt_program *program, int architecture);

/* As add_kernels, with this solver forced wherever it can run. */
dotrt_error *add_forced_kernels(struct kernel_module *module, dotrt_program *program,
                                const char *solver, int architecture);

/* As add_kernels, but generates the kernels for dynamic shapes. */
