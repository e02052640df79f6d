/* The CPU's threads, its small products and its vectorised functions. */
#include "tests/thunks/support.h"

#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/cpu/gemm/microkernel.h"
#include "runtime/cpu/gemm/widening.h"
#include "runtime/cpu/pointwise/functions.h"
#include "tests/support/random_program.h"

/* Long steps of each solver, and short ones side by side. */
static const char mixed[] =
    "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"
    "ENTRY e {\nx = f32[37,45,50] parameter(0)\nw = f32[37,50,301] parameter(1)\n"
    "i = s64[70,33] parameter(2)\nz = c64[300,9,9] parameter(3)\ns = f32[60,60] parameter(4)\n"
    "d = einsum(x, w), equation=\"bmk,bkn->bmn\"\nt = tanh(d)\nzero = f32[] constant(0)\n"
    "rows = reduce(t, zero), dimensions={2}, to_apply=sum\n"
    "turned = f32[301,45,37] transpose(t), dimensions={2,1,0}\n"
    "wide = dot(i, i), " BY_ROWS "\nzz = einsum(z, z), equation=\"bmk,bkn->bmn\"\n"
    "s1 = dot(s, s), " BY_ROWS "\ns2 = dot(s, s), " BY_COLUMNS "\n"
    "l = f32[201,400] parameter(5)\nlarge = dot(l, l), " BY_ROWS "\n"
    "ROOT all = tuple(rows, turned, wide, zz, s1, s2, large)\n}";

static dotrt_device *open_cpu(dotrt_device_options options) {
    dotrt_device *device;
    options.size = sizeof options;
    options.flags = DOTRT_NO_CACHE;

    ASSERT_OK(dotrt_device_open("cpu", &options, &device));
    return device;
}

static struct trial run_mixed(dotrt_device_options options) {
    struct trial trial = begin_trial(open_cpu(options), parse(mixed));
    ASSERT_OK(trial_check(&trial, NULL));
    return trial;
}

static void release_with_device(struct trial *trial) {
    dotrt_device *device = trial->device;
    trial_release(trial);
    dotrt_device_release(device);
}

static void expect_same_bits(dotrt_device_options options) {
    struct trial alone = run_mixed((dotrt_device_options){.threads = 1});
    struct trial divided = run_mixed(options);

    ASSERT_OK(dotrt_arrays_compare(divided.arrays[DOTRT_RESULTS], alone.arrays[DOTRT_RESULTS], 0));
    release_with_device(&alone);
    release_with_device(&divided);
}

Test(cpu, the_number_of_threads_changes_no_bit) {
    expect_same_bits((dotrt_device_options){.threads = 7});
}

static void run_backwards(void *user, void (*task)(void *context, size_t index), void *context,
                          size_t count) {
    size_t *most = user;
    *most = count > *most ? count : *most;

    while (count > 0)
        task(context, --count);
}

Test(cpu, the_callers_pool_takes_the_place_of_the_threads) {
    size_t most = 0;

    expect_same_bits(
        (dotrt_device_options){.threads = 5, .run_tasks = run_backwards, .tasks_user = &most});
    cr_expect_eq(most, 5);
}

/* Buffers that are not aligned get a plan that must fit in the workspace of the aligned one. */
Test(cpu, a_long_step_beside_a_short_branch_is_divided_at_any_alignment) {
    size_t most = 0;
    struct trial trial = begin_trial(
        open_cpu(
            (dotrt_device_options){.threads = 5, .run_tasks = run_backwards, .tasks_user = &most}),
        parse("x = f32[90000] parameter(0)\ny = f32[70000] parameter(1)\n"
              "long = tanh(x)\nshort = f32[100] slice(y), slice={[0:100]}\ne = exponential(short)\n"
              "ROOT both = tuple(long, e)"));

    trial.shifted = 1;
    run_trial(&trial);
    cr_expect(trial.plan->branch_count == 2 && most == 5, "%zu threads ran", most);
    release_with_device(&trial);
}

Test(cpu, a_forked_process_runs_without_the_threads) {
    struct trial trial = run_mixed((dotrt_device_options){.threads = 3});
    int status;

    pid_t child = fork();
    if (child == 0) {
        dotrt_error *error = trial_launch(&trial);
        release_with_device(&trial);
        _exit(error ? 1 : 0);
    }

    cr_expect(waitpid(child, &status, 0) == child && status == 0);
    release_with_device(&trial);
}

Test(cpu, a_wrong_number_of_threads_is_refused) {
    dotrt_device *device;

    cr_assert_eq(setenv("DOTRT_THREADS", "many", 1), 0);
    expect_error(dotrt_device_open("cpu", NULL, &device), DOTRT_INVALID, "DOTRT_THREADS");
}

/* On a slow machine every step is long enough to be divided. */
Test(cpu, random_programs_are_right_when_threads_divide_each_step) {
    dotrt_device *device = open_cpu((dotrt_device_options){.threads = 3});
    struct tally tally = {0};
    device->target.launch_seconds *= 1e3;
    device->target.bandwidth /= 1e4;

    for (enum recipe recipe = 0; recipe < RECIPE_SKINNY; recipe++) {
        for (uint64_t seed = 0; seed < 40; seed++)
            ASSERT_OK(check_random_program(device, recipe, seed, &tally));
    }
    dotrt_device_release(device);
}

static void check_with_solver(const char *solver, dotrt_program *program) {
    struct trial trial = begin_trial(open_cpu((dotrt_device_options){.threads = 2}), program);
    trial.options.solver = solver;
    ASSERT_OK(trial_check(&trial, NULL));

    const struct thunk *last = trial.plan->steps.items[trial.plan->steps.count - 1].thunk;
    cr_expect_str_eq(last->solver->name, solver);
    release_with_device(&trial);
}

static void check_every_order(const char *solver, int m, int n, int k) {
    static const char *const layouts[] = {"{2,1,0}", "{1,2,0}", "{2,0,1}"};
    bool takes_f64 = strcmp(solver, "microkernel") != 0;

    for (int i = 0; i < 27; i++)
        check_with_solver(
            solver,
            parse("a = f%1$d[2,%2$d,%4$d]%5$s parameter(0)\n"
                  "b = f%1$d[2,%4$d,%3$d]%6$s parameter(1)\n"
                  "d = einsum(a, b), equation=\"bmk,bkn->bmn\"\nf = f%1$d[] constant(%8$d)\n"
                  "fs = f%1$d[2,%2$d,%3$d] broadcast(f), dimensions={}\n"
                  "ROOT y = f%1$d[2,%2$d,%3$d]%7$s multiply(d, fs)",
                  i % 2 || !takes_f64 ? 32 : 64, m, n, k, layouts[i % 3], layouts[i / 3 % 3],
                  layouts[i / 9], i % 4 < 2 ? 1 : 3));
}

Test(cpu, a_vector_is_multiplied_in_every_order) {
    check_every_order("openblas", 1, 19, 7);
    check_every_order("openblas", 19, 1, 7);
    check_every_order("openblas", 1, 1, 7);
}

/* If the terms were added to the addend one by one, or a few at a time, they would be rounded
 * away. */
Test(cpu, an_addend_is_added_to_the_whole_sum) {
    for (int rows = 1; rows <= 8; rows += 7) {
        struct trial trial =
            begin_trial(open_cpu((dotrt_device_options){0}),
                        parse("a = f32[%1$d,64] parameter(0)\nb = f32[64,32] parameter(1)\n"
                              "c = f32[%1$d,32] parameter(2)\nd = dot(a, b), " BY_COLUMNS
                              "\nROOT y = add(c, d)",
                              rows));

        fill_parameter(&trial, 0, 1);
        fill_parameter(&trial, 1, 1. / 16);
        fill_parameter(&trial, 2, 0x1p24);
        run_trial(&trial);
        expect_all(&trial, 0, 0x1p24 + 4);
        release_with_device(&trial);
    }
}

/* The cases cover a streamed operand, several panels along K and along M or N, and several
 * tiles. */
Test(cpu, narrow_types_are_widened_a_panel_at_a_time) {
    static const char *const types[][3] = {{"bf16", "bf16", "bf16"},
                                           {"f16", "s8", "f32"},
                                           {"f8e5m2", "f32", "f16"},
                                           {"u8", "s8", "s32"}};
    static const int sizes[][3] = {{1, 301, 1100}, {259, 5, 1030}, {771, 35, 390}};

    for (int i = 0; i < 4 * COUNT_OF(types) * COUNT_OF(sizes); i++) {
        const char *const *type = types[i / 4 % COUNT_OF(types)];
        const int *size = sizes[i / 4 / COUNT_OF(types)];

        check_with_solver("panels",
                          parse("a = %1$s[%4$d,%6$d]%7$s parameter(0)\n"
                                "b = %2$s[%6$d,%5$d]%8$s parameter(1)\n"
                                "c = %3$s[%4$d,%5$d] parameter(2)\n"
                                "d = %3$s[%4$d,%5$d] dot(a, b), " BY_COLUMNS "\n%9$s",
                                type[0], type[1], type[2], size[0], size[1], size[2],
                                i & 1 ? "{0,1}" : "", i & 2 ? "{0,1}" : "",
                                i % 3 == 0 && i / 4 % 4 < 3 ? "ROOT y = subtract(c, d)" : ""));
    }
}

Test(cpu, every_8_bit_float_is_widened_exactly) {
    uint8_t bytes[256];
    float wide[256];
    for (int bits = 0; bits < 256; bits++)
        bytes[bits] = (uint8_t)bits;

    for (dotrt_type type = DOTRT_S4; (int)type < TYPE_END; type++) {
        if (!type_is_fp8(type) || !can_widen(type))
            continue;

        widen_run(wide, type, bytes, 256);
        for (int bits = 0; bits < 256; bits++) {
            float exact = (float)float_decode(type, (uint64_t)bits);
            cr_expect(isnan(exact) ? isnan(wide[bits])
                                   : bits_of_float(wide[bits]) == bits_of_float(exact),
                      "0x%x of %s is %g", bits, type_name(type), wide[bits]);
        }
    }
}

Test(cpu, narrow_weights_are_not_copied_whole) {
    json_t *plan = explain("cpu", parse("x = bf16[4,4096] parameter(0)\n"
                                        "w = bf16[8192,4096] parameter(1)\n"
                                        "ROOT d = dot(x, w), " BY_ROWS));

    cr_expect(thunk_count(plan) == 1 && plan_number(plan, "temp_bytes") == 0);
    json_decref(plan);
}

static void require_libxsmm(void) {
#ifndef DOTRT_HAS_XSMM
    cr_skip_test("this build has no LIBXSMM");
#endif
}

Test(cpu, small_products_are_right_in_every_order) {
    require_libxsmm();
    check_every_order("libxsmm", 5, 13, 7);
    check_every_order("libxsmm", 200, 9, 3);
}

Test(cpu, a_batch_is_summed_without_a_copy) {
    static const char text[] = "a = f64[50,9,7] parameter(0)\nb = f64[50,7,11] parameter(1)\n"
                               "ROOT d = einsum(a, b), equation=\"bij,bjk->ik\"";
    require_libxsmm();

    json_t *plan = explain("cpu", parse(text));
    cr_expect_eq(thunk_count(plan), 1);
    json_decref(plan);
    check_with_solver("libxsmm", parse(text));
}

static void require_microkernels(void) {
    if (!find_microkernels(MOST_LANES))
        cr_skip_test("this processor has neither AVX2 nor AVX-512");
}

/* The cases cover a streamed A with a partial vector, and several blocks along m, n and k. */
Test(cpu, blocked_products_are_right_in_every_order) {
    require_microkernels();
    check_every_order("microkernel", 7, 150, 70);
    check_every_order("microkernel", 53, 531, 3);
    check_every_order("microkernel", 50, 67, 390);
}

Test(cpu, a_blocked_product_adds_its_bias_and_its_addend_once) {
    require_microkernels();

    for (int i = 0; i < 4; i++)
        check_with_solver("microkernel",
                          parse("x = f32[2,%1$d,400] parameter(0)\nw = f32[2,400,83] parameter(1)\n"
                                "b = f32[2,83] parameter(2)\nc = f32[2,%1$d,83] parameter(3)\n"
                                "d = einsum(x, w), equation=\"bmk,bkn->bmn\"\n"
                                "bias = f32[2,%1$d,83] broadcast(b), dimensions={0,2}\n"
                                "e = subtract(d, c)\nROOT y = add(%2$s, bias)",
                                i % 2 ? 5 : 50, i < 2 ? "d" : "e"));
}

enum {
    SIDE = 64, /* the most rows of a tile */
    DEPTH = 19,
};

/* Whole numbers make every sum exact. A, B and the bias all come from the same values. */
static void check_tile(const struct microkernels *kernels, const float *values, int rows,
                       int columns) {
    float packed[DEPTH * SIDE], d[TILE_COLUMNS + 1][SIDE + 1];
    bool is_transposed = (rows + columns) % 2;
    struct runs a = {values, is_transposed ? rows : DEPTH, is_transposed ? DEPTH : rows, SIDE};

    for (int i = 0; i < (TILE_COLUMNS + 1) * (SIDE + 1); i++)
        d[i / (SIDE + 1)][i % (SIDE + 1)] = 1;

    (is_transposed ? kernels->transpose : kernels->copy)(packed, SIDE, a);
    kernels->multiply(&(struct tile){packed, values, d[0], values, rows, columns, DEPTH, SIDE, SIDE,
                                     SIDE + 1, .alpha = 2, .beta = 3},
                      &(struct lookahead){a, .period = 4});

    int wrong = 0;
    for (int i = 0; i < (TILE_COLUMNS + 1) * (SIDE + 1); i++) {
        int column = i / (SIDE + 1), row = i % (SIDE + 1);
        bool is_inside = row < rows && column < columns;
        float sum = 0;

        for (int k = 0; is_inside && k < DEPTH; k++)
            sum +=
                values[is_transposed ? row * SIDE + k : k * SIDE + row] * values[column * SIDE + k];
        wrong += d[column][row] != (is_inside ? 2 * sum + 3 + values[row] : 1);
    }
    cr_expect_eq(wrong, 0, "in %d by %d with %d lanes", rows, columns, kernels->lanes);
}

/* The solver takes only the widest microkernels, so the others are called directly. */
Test(cpu, every_tile_of_every_instruction_set_is_right) {
    float values[SIDE * SIDE];
    uint64_t state = 0;
    require_microkernels();

    for (int i = 0; i < COUNT_OF(values); i++)
        values[i] = (float)(random_bits(&state) % 201) - 100;

    for (const struct microkernels *kernels = find_microkernels(MOST_LANES); kernels;
         kernels = find_microkernels(kernels->lanes - 1)) {
        for (int i = 0; i < kernels->panel_rows * TILE_COLUMNS; i++)
            check_tile(kernels, values, 1 + i / TILE_COLUMNS, 1 + i % TILE_COLUMNS);
    }
}

/* A block holds 1,024 floats, or 512 values beside a predicate. Its batches of rows then begin in
 * one head and end in the next, which has another mask. */
Test(cpu, a_masked_softmax_is_right_for_rows_of_every_layout) {
    static const int lengths[] = {5, 8, 37, 341, 512, 513, 1024, 1025};

    for (int i = 0; i < 2 * COUNT_OF(lengths); i++)
        check_with_solver(
            "blocks",
            parse("x = f32[3,7,%1$d] parameter(0)\nm = f32[3,%1$d] parameter(1)\n"
                  "ms = f32[3,7,%1$d] broadcast(m), dimensions={0,2}\nt = tanh(ms)\n"
                  "p = compare(t, ms), direction=LT\ns = %2$s\n"
                  "low = f32[] constant(-inf)\nzero = f32[] constant(0)\n"
                  "top = reduce(s, low), dimensions={2}, to_apply=maximum\n"
                  "tops = f32[3,7,%1$d] broadcast(top), dimensions={0,1}\n"
                  "shifted = subtract(s, tops)\ne = exponential(shifted)\n"
                  "sum = reduce(e, zero), dimensions={2}, to_apply=add\n"
                  "sums = f32[3,7,%1$d] broadcast(sum), dimensions={0,1}\nROOT y = divide(e, sums)",
                  lengths[i / 2], i % 2 ? "select(p, x, t)" : "add(x, t)"));
}

/* Each row has one value throughout, but for another in one place. */
Test(cpu, the_extremes_of_a_row_keep_nans_and_order_zeros) {
    const float values[] = {NAN, -NAN, INFINITY, -INFINITY, 0.f, -0.f, 0x1p-149f, -1, 1};
    struct trial trial = begin_trial(
        open_cpu((dotrt_device_options){0}),
        parse(
            "x = f32[81,37] parameter(0)\nlow = f32[] constant(-inf)\nhigh = f32[] constant(inf)\n"
            "most = reduce(x, low), dimensions={1}, to_apply=maximum\n"
            "least = reduce(x, high), dimensions={1}, to_apply=minimum\n"
            "ROOT both = tuple(most, least)"));

    float(*x)[37] = trial.arrays[DOTRT_PARAMETERS]->data[0];
    for (int row = 0; row < 81; row++) {
        for (int i = 0; i < 37; i++)
            x[row][i] = values[i == row % 37 ? row / 9 : row % 9];
    }
    ASSERT_OK(trial_check(&trial, NULL));

    const float *most = trial.arrays[DOTRT_RESULTS]->data[0];
    const float *least = trial.arrays[DOTRT_RESULTS]->data[1];
    cr_expect(!signbit(most[4 * 9 + 5]) && !signbit(most[5 * 9 + 4]));
    cr_expect(signbit(least[4 * 9 + 5]) && signbit(least[5 * 9 + 4]));
    release_with_device(&trial);
}

/* These reductions have no vectorised loop. The longer rows end in part of a block. */
Test(cpu, rows_of_wide_types_are_reduced_at_every_length) {
    static const char *const types[] = {"s32", "f64", "c64"};
    static const int lengths[] = {31, 33, 256, 1100};

    for (int i = 0; i < COUNT_OF(types) * COUNT_OF(lengths); i++)
        check_with_solver("blocks",
                          parse("x = %1$s[19,%2$d] parameter(0)\nzero = %1$s[] constant(%3$s)\n"
                                "sum = reduce(x, zero), dimensions={1}, to_apply=add\n"
                                "sums = %1$s[19,%2$d] broadcast(sum), dimensions={0}\n"
                                "ROOT y = subtract(x, sums)",
                                types[i % 3], lengths[i / 3], i % 3 == 2 ? "(0, 0)" : "0"));
}

Test(cpu, small_whole_powers_are_right) {
    static const char *const types[] = {"bf16", "f32", "f64"};

    for (int i = 0; i < 5 * COUNT_OF(types); i++)
        check_with_solver("blocks", parse("x = %1$s[999] parameter(0)\nc = %1$s[] constant(%2$d)\n"
                                          "n = %1$s[999] broadcast(c), dimensions={}\n"
                                          "ROOT y = power(x, n)",
                                          types[i / 5], 1 + i % 5));
}

static double error_in_ulps(float value, double exact) {
    if (isnan(exact) || isinf((float)exact))
        return value == (float)exact || (isnan(exact) && isnan(value)) ? 0 : INFINITY;

    int exponent = exact == 0 ? -126 : (int)max64(ilogb(exact), -126);
    return isnan(value) ? INFINITY : fabs(value - exact) / ldexp(1, exponent - 23);
}

Test(cpu, exp_tanh_and_erf_are_within_three_ulps) {
    double worst = 0;

    for (uint64_t bits = 0; bits >> 32 == 0; bits += 1 << 11) {
        float x = float_from_bits((uint32_t)bits);
        worst = fmax(worst, error_in_ulps(exp_of_float(x), exp((double)x)));
        worst = fmax(worst, error_in_ulps(tanh_of_float(x), tanh((double)x)));
        worst = fmax(worst, error_in_ulps(erf_of_float(x), erf((double)x)));
    }

    cr_expect_lt(worst, 3);
    cr_expect(signbit(tanh_of_float(-0.f)) && exp_of_float(0) == 1);
    cr_expect(signbit(erf_of_float(-0.f)) && erf_of_float(-4) == -1);
}

static double error_in_wide_ulps(double value, long double exact) {
    if (isinf((double)exact))
        return value == (double)exact ? 0 : INFINITY;

    int exponent = exact == 0 ? -1022 : (int)max64(ilogbl(exact), -1022);
    return isnan(value) ? INFINITY : (double)(fabsl(value - exact) / ldexpl(1, exponent - 52));
}

Test(cpu, exp_and_tanh_of_f64_are_within_three_ulps) {
    uint64_t state = 0;
    double worst = 0;

    for (int i = 0; i < 1000000; i++) {
        double unit = (double)(int64_t)random_bits(&state) * 0x1p-63;
        double x = ldexp(unit, i % 8 > 0 ? 11 - i % 23 : -(i % 1070));

        worst = fmax(worst, error_in_wide_ulps(exp_of_double(x), expl(x)));
        worst = fmax(worst, error_in_wide_ulps(tanh_of_double(x), tanhl(x)));
    }

    cr_expect_lt(worst, 3, "it is %g", worst);
    cr_expect(isnan(exp_of_double(NAN)) && isnan(tanh_of_double(NAN)));
    cr_expect(exp_of_double(-INFINITY) == 0 && isinf(exp_of_double(INFINITY)));
    cr_expect(signbit(tanh_of_double(-0.0)) && tanh_of_double(-INFINITY) == -1);
}

static size_t mapped_bytes(void) {
    char text[32] = "";
    FILE *file = fopen("/proc/self/statm", "r");

    cr_assert(file && fgets(text, sizeof text, file));
    (void)fclose(file);
    return strtoul(text, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

Test(cpu, a_limit_on_address_space_is_an_error_and_no_hang, .timeout = 60) {
    /* A thread of OpenBLAS might map its buffer only after the limit has been worked out. */
    cr_assert_eq(setenv("OPENBLAS_NUM_THREADS", "1", 1), 0);

    dotrt_device *device = open_cpu((dotrt_device_options){.threads = 1});
    struct trial trial =
        begin_trial(device, parse("x = f64[512,512] parameter(0)\ny = dot(x, x), " BY_COLUMNS));

    struct rlimit limit;
    cr_assert_eq(getrlimit(RLIMIT_AS, &limit), 0);
    rlim_t before = limit.rlim_cur;
    limit.rlim_cur = mapped_bytes() + (64 << 20);

    cr_assert_eq(setrlimit(RLIMIT_AS, &limit), 0);
    dotrt_error *error = trial_bind(&trial);
    limit.rlim_cur = before;
    cr_assert_eq(setrlimit(RLIMIT_AS, &limit), 0);

    expect_error(error, DOTRT_OUT_OF_MEMORY, "OpenBLAS needs");
    release_with_device(&trial);
}

static atomic_bool has_forked;

/* GEMMs of ever new shapes, some for LIBXSMM and some for OpenBLAS. */
static void multiply_once(dotrt_device *device, int round) {
    int m = 1 + round % 37, k = round % 2 ? 5 + round % 11 : 5000;
    struct trial trial =
        begin_trial(device, parse("x = f64[%d,%d] parameter(0)\ny = dot(x, x), " BY_ROWS, m, k));

    run_trial(&trial);
    trial_release(&trial);
}

static void *keep_multiplying(void *device) {
    for (int round = 0; !has_forked; round++)
        multiply_once(device, round);
    return NULL;
}

Test(cpu, a_fork_beside_a_busy_thread_leaves_nothing_locked, .timeout = 120) {
#ifdef DOTRT_SANITIZED
    cr_skip_test("a fork can leave the sanitizer's own allocator locked");
#endif
    dotrt_device *device = open_cpu((dotrt_device_options){0});
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, keep_multiplying, device), 0);

    for (int round = 0, status; round < 100; round++) {
        pid_t child = fork();
        if (child == 0) {
            alarm(20);
            multiply_once(device, round);
            _exit(0);
        }
        cr_assert(waitpid(child, &status, 0) == child && status == 0, "fork %d hung", round);
    }

    has_forked = true;
    pthread_join(thread, NULL);
    dotrt_device_release(device);
}

/* Small blocks that stay alive, as a cache's entries do, must not keep large ones from reuse. */
Test(cpu, reuses_freed_memory_as_sizes_grow) {
    dotrt_device *device;
    void *kept[300], *memory;
    ASSERT_OK(dotrt_device_open("cpu", NULL, &device));
    size_t before = mallinfo2().arena;

    for (int i = 0; i < COUNT_OF(kept); i++) {
        ASSERT_OK(dotrt_device_allocate(device, (size_t)(3000 + i) * 256, &memory));
        cr_assert_eq((uintptr_t)memory % 256, 0);
        dotrt_device_free(device, memory);
        kept[i] = malloc(16 * (size_t)(1 + i % 16));
    }
    cr_expect_lt(mallinfo2().arena, before + (8 << 20));

    for (int i = 0; i < COUNT_OF(kept); i++)
        free(kept[i]);
    dotrt_device_release(device);
}
