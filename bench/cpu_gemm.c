/* dotrt's products on the CPU beside direct calls: large ones beside OpenBLAS, and batches of small
 * ones beside a loop over a kernel of LIBXSMM. Prints a Markdown table.
 *
 * The loop has one thread, so DOTRT_THREADS=1 makes that an even match. */
#include <cblas.h>
#include <libxsmm.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "measure.h"

enum {
    ROUNDS = 9,
    BATCH_BYTES = 128 << 10, /* of each matrix, so that the kernels decide, and not the memory */
};

static const double round_seconds = 0.02;

/* Square, column-major matrices. */
struct product {
    dotrt_type type;
    int side, batch;

    dotrt_program *program;
    dotrt_arrays *operands;
    dotrt_arrays *results; /* of both, since the place in the cache decides much */
    dotrt_commands *commands;
};

static void run_ours(const struct product *product) {
    check(dotrt_commands_launch(product->commands, NULL));
}

static void run_theirs(const struct product *product) {
    const void *a = dotrt_arrays_data(product->operands, 0);
    const void *b = dotrt_arrays_data(product->operands, 1);
    void *c = dotrt_arrays_data(product->results, 0);
    int n = product->side, flags = 0, prefetch = 0;

    if (product->batch == 1 && product->type == DOTRT_F32) {
        cblas_sgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, n, n, n, 1, a, n, b, n, 0, c, n);
    } else if (product->batch == 1) {
        cblas_dgemm(CblasColMajor, CblasNoTrans, CblasNoTrans, n, n, n, 1, a, n, b, n, 0, c, n);
    } else if (product->type == DOTRT_F32) {
        libxsmm_smmfunction kernel =
            libxsmm_smmdispatch(n, n, n, &n, &n, &n, &(float){1}, &(float){0}, &flags, &prefetch);
        for (int at = 0; kernel && at < product->batch * n * n; at += n * n)
            kernel((const float *)a + at, (const float *)b + at, (float *)c + at);
    } else {
        libxsmm_dmmfunction kernel =
            libxsmm_dmmdispatch(n, n, n, &n, &n, &n, &(double){1}, &(double){0}, &flags, &prefetch);
        for (int at = 0; kernel && at < product->batch * n * n; at += n * n)
            kernel((const double *)a + at, (const double *)b + at, (double *)c + at);
    }
}

static void set_up(struct product *product, dotrt_device *device) {
    int64_t n = product->side;
    dotrt_shape shape = {product->type, 3, {product->batch, n, n}, {n * n, 1, n}};
    dotrt_contraction contraction = {
        sizeof contraction,          shape, shape, shape, .batch = {1, {0}, {0}},
        .contracting = {1, {2}, {1}}};
    dotrt_plan *plan;
    dotrt_executable *executable;

    check(dotrt_program_from_contraction(&contraction, &product->program));
    check(dotrt_plan_create(product->program, device, NULL, &plan));
    check(dotrt_executable_create(plan, device, NULL, &executable));

    check(dotrt_arrays_create(product->program, DOTRT_PARAMETERS, &product->operands));
    check(dotrt_arrays_create(product->program, DOTRT_RESULTS, &product->results));
    check(dotrt_arrays_randomize(product->operands, 1, 1));

    size_t bytes = dotrt_shape_bytes(&shape);
    dotrt_buffer buffers[] = {{dotrt_arrays_data(product->operands, 0), bytes},
                              {dotrt_arrays_data(product->operands, 1), bytes},
                              {dotrt_arrays_data(product->results, 0), bytes}};
    dotrt_binding binding = {sizeof binding, executable, buffers, 2, buffers + 2, 1};

    check(dotrt_commands_create(device, NULL, &product->commands));
    check(dotrt_commands_record(product->commands, &binding, 1));
    dotrt_executable_release(executable);
    dotrt_plan_release(plan);
}

static double time_round(void (*run)(const struct product *), const struct product *product) {
    double start = now();
    int count = 0;

    for (; count == 0 || now() - start < round_seconds; count++)
        run(product);
    return (now() - start) / count;
}

static void compare_values(struct product product) {
    const dotrt_arrays *ours = product.results;
    run_ours(&product);

    check(dotrt_arrays_create(product.program, DOTRT_RESULTS, &product.results));
    run_theirs(&product);
    check(dotrt_arrays_compare(ours, product.results, -1));
    dotrt_arrays_release(product.results);
}

static void measure(dotrt_device *device, struct product product) {
    double ours[ROUNDS], theirs[ROUNDS];
    set_up(&product, device);

    compare_values(product);

    for (int round = 0; round < ROUNDS; round++) {
        ours[round] = time_round(run_ours, &product);
        theirs[round] = time_round(run_theirs, &product);
    }
    qsort(ours, ROUNDS, sizeof *ours, compare_doubles);
    qsort(theirs, ROUNDS, sizeof *theirs, compare_doubles);

    double flops = 2e-9 * product.batch * pow(product.side, 3);
    printf("| %s | %d | %d | %.1f | %.1f | %.2f |\n", product.type == DOTRT_F32 ? "f32" : "f64",
           product.side, product.batch, flops / ours[ROUNDS / 2], flops / theirs[ROUNDS / 2],
           theirs[ROUNDS / 2] / ours[ROUNDS / 2]);

    dotrt_commands_release(product.commands);
    dotrt_arrays_release(product.operands);
    dotrt_arrays_release(product.results);
    dotrt_program_release(product.program);
}

int main(void) {
    static const int small[] = {4, 5, 8, 13, 16, 23, 32}, large[] = {1000, 2048};
    dotrt_device *device;
    check(dotrt_device_open("cpu", NULL, &device));

    puts("| type | side | batch | dotrt GFLOP/s | peer GFLOP/s | ratio |");
    puts("|---|--:|--:|--:|--:|--:|");

    for (int bytes = 4; bytes <= 8; bytes *= 2) {
        dotrt_type type = bytes == 4 ? DOTRT_F32 : DOTRT_F64;

        for (size_t i = 0; i < sizeof small / sizeof *small; i++)
            measure(device,
                    (struct product){type, small[i], BATCH_BYTES / bytes / small[i] / small[i]});
        for (size_t i = 0; i < sizeof large / sizeof *large; i++)
            measure(device, (struct product){type, large[i], .batch = 1});
    }

    dotrt_device_release(device);
    return 0;
}
