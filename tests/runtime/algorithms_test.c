/* The algorithms of a direct BLAS call, semirings in programs, and running on some of a GPU's
 * SMs. */
#include "tests/thunks/support.h"

#include <math.h>
#include <string.h>

#include "runtime/executable/executable.h"

enum {
    M = 24,
    N = 8,
    K = 32,
};

/* With a(i, k) = i + k and b(k, j) = j + 1, so that every sum is a small whole number. */
struct product {
    dotrt_device *device;
    dotrt_blas *blas;
    dotrt_call call;
    double *memory;
};

static struct product begin_product(dotrt_device *device, uint64_t flags) {
    struct product product = {device};
    double host[M * K + K * N], *a = host, *b = host + (ptrdiff_t)M * K;

    for (int k = 0; k < K; k++) {
        for (int i = 0; i < M; i++)
            a[i + k * M] = i + k;
        for (int j = 0; j < N; j++)
            b[k + j * K] = j + 1;
    }

    ASSERT_OK(dotrt_blas_create(
        device, &(dotrt_blas_options){sizeof(dotrt_blas_options), .flags = flags}, &product.blas));
    ASSERT_OK(dotrt_device_allocate(device, sizeof host + sizeof(double[M * N]),
                                    (void **)&product.memory));
    ASSERT_OK(dotrt_device_write(device, product.memory, host, sizeof host));

    product.call = (dotrt_call){sizeof(dotrt_call),
                                DOTRT_GEMM,
                                .m = M,
                                .n = N,
                                .k = K,
                                .a = {DOTRT_F64, .address = product.memory, M},
                                .b = {DOTRT_F64, .address = product.memory + (b - a), K},
                                .c = {DOTRT_F64, .address = product.memory + COUNT_OF(host), M}};
    return product;
}

static void expect_product(const struct product *product) {
    double c[M * N] = {0};
    void *memory = (void *)product->call.c.address;

    ASSERT_OK(dotrt_device_write(product->device, memory, c, sizeof c));
    ASSERT_OK(dotrt_blas_run(product->blas, &product->call, 1, NULL));
    ASSERT_OK(dotrt_device_read(product->device, c, memory, sizeof c));

    for (int at = 0; at < M * N; at++) {
        int expected = (at % M * K + K * (K - 1) / 2) * (at / M + 1);
        cr_assert_eq(c[at], expected, "element %d is wrong with %s", at,
                     product->call.pinned ? product->call.pinned : "no pin");
    }
}

static void end_product(struct product *product) {
    ASSERT_OK(dotrt_device_wait(product->device, NULL));
    dotrt_blas_release(product->blas);
    dotrt_device_free(product->device, product->memory);
}

static bool is_listed(const char *const *names, size_t count, const char *name) {
    for (size_t i = 0; i < count; i++) {
        if (strcmp(names[i], name) == 0)
            return true;
    }
    return false;
}

DEVICE_TEST(algorithms, each_listed_algorithm_can_be_pinned_and_timed) {
    struct product product = begin_product(device, 0);
    const char *const *names;
    size_t count;

    ASSERT_OK(dotrt_blas_list_algorithms(product.blas, &product.call, &names, &count));
    cr_expect(is_listed(names, count, is_gpu(device) ? "cublaslt:1" : "openblas"));
    cr_expect(is_listed(names, count, is_gpu(device) ? "plain" : "loops"));
    cr_expect(!is_listed(names, count, "cublaslt:128"));

    for (size_t i = 0; i < count; i++) {
        double seconds;
        product.call.pinned = names[i];

        ASSERT_OK(dotrt_blas_validate(product.blas, &product.call, NULL));
        ASSERT_OK(dotrt_blas_time(product.blas, &product.call, NULL, &seconds));
        cr_expect(seconds > 0 && isfinite(seconds));
        expect_product(&product);
    }
    end_product(&product);
}

DEVICE_TEST(algorithms, an_algorithm_that_cannot_run_is_reported_and_harmless) {
    struct product product = begin_product(device, DOTRT_BLAS_ALLOW_ATOMICS);
    const char *const unfit[] = {is_gpu(device) ? "cublaslt:128" : "blocks",
                                 is_gpu(device) ? "map" : "tiled"};
    double seconds = 0;

    for (int i = 0; i < COUNT_OF(unfit); i++) {
        product.call.pinned = unfit[i];
        expect_error(dotrt_blas_validate(product.blas, &product.call, NULL), DOTRT_UNSUPPORTED,
                     "algorithm");
        expect_error(dotrt_blas_time(product.blas, &product.call, NULL, &seconds),
                     DOTRT_UNSUPPORTED, "algorithm");
        cr_expect(isinf(seconds));
    }

    product.call.pinned = "fastest";
    expect_error(dotrt_blas_run(product.blas, &product.call, 1, NULL), DOTRT_INVALID,
                 "the choices are");
    product.call.pinned = "a name that is longer than any algorithm's";
    expect_error(dotrt_blas_run(product.blas, &product.call, 1, NULL), DOTRT_INVALID,
                 "there is no algorithm");

    product.call.pinned = NULL;
    expect_product(&product);
    end_product(&product);
}

DEVICE_TEST(algorithms, a_pin_suits_every_member_and_an_empty_sum) {
    struct product product = begin_product(device, 0);
    dotrt_call sum = product.call, empty = product.call;
    const char *const *names;
    size_t count;

    sum.flags = DOTRT_BATCH_REDUCE;
    sum.batch = 4;
    sum.k = K / 4;
    sum.a.stride = M * sum.k;
    sum.b.stride = sum.k;
    sum.a.indices = sum.b.indices = (int64_t[]){2, 0, 3, 1};
    product.call = sum;
    ASSERT_OK(dotrt_blas_list_algorithms(product.blas, &sum, &names, &count));
    cr_assert_gt(count, 0);

    for (size_t i = 0; i < count && i < 3; i++) {
        product.call.pinned = empty.pinned = names[i];
        expect_product(&product);
    }

    empty.k = 0;
    ASSERT_OK(dotrt_blas_run(product.blas, &empty, 1, NULL));
    ASSERT_OK(dotrt_blas_list_algorithms(product.blas, &empty, &names, &count));
    cr_expect_eq(count, 0);
    end_product(&product);
}

static void tune_product(dotrt_device *device) {
    struct product product = begin_product(device, 0);
    dotrt_tuning_options options = {sizeof options, .seconds = 2};

    ASSERT_OK(dotrt_blas_tune(product.blas, &product.call, &options, NULL));
    cr_expect_gt(device->tuning->results.list.count, 0);
    expect_product(&product);

    /* C lies between the columns of A. */
    product.call.m = M / 2;
    product.call.c.address = product.memory + M / 2;
    ASSERT_OK(dotrt_blas_tune(product.blas, &product.call, &options, NULL));
    end_product(&product);
}

DEVICE_TEST(algorithms, a_call_can_be_tuned) {
    tune_product(device);
}

Test(algorithms, a_plan_can_force_a_library_algorithm) {
    dotrt_plan *plan = plan_for_h100(parse("a = f32[8,8] parameter(0)\nd = dot(a, a), " BY_ROWS
                                           "\nROOT e = dot(d, a), " BY_ROWS ", pinned_algorithm=2"),
                                     (dotrt_plan_options){.solver = "cublaslt:3"});

    cr_assert_eq(plan->steps.count, 2);
    cr_expect_eq(plan->steps.items[0].thunk->contraction.pinned_algorithm, 3);
    cr_expect_eq(plan->steps.items[1].thunk->contraction.pinned_algorithm, 2);
    dotrt_plan_release(plan);
}

static void work_on_a_part(dotrt_device *whole) {
    dotrt_device_options options = {sizeof options, .multiprocessors = 16};
    dotrt_device *part;

    ASSERT_OK(dotrt_device_open("cuda", &options, &part));
    cr_expect(part->target.multiprocessors >= 16 &&
              part->target.multiprocessors < whole->target.multiprocessors);
    cr_expect_str_neq(part->tuning->machine, whole->tuning->machine);

    tune_product(part);
    check_program(part, parse("x = bf16[256,128] parameter(0)\nw = bf16[131,128] parameter(1)\n"
                              "d = dot(x, w), " BY_ROWS "\ne = dot(x, x), " BY_ROWS
                              ", pinned_algorithm=1\nt = tanh(d)\nROOT both = tuple(t, e)"));
    expect_error(dotrt_device_wait(part, &options), DOTRT_INVALID, "own stream");
    dotrt_device_release(part);

    options.stream = &options;
    expect_error(dotrt_device_open("cuda", &options, &part), DOTRT_INVALID, "own context");
}

Test(algorithms, a_green_context_has_its_own_tuning_on_cuda) {
    run_on_device("cuda", work_on_a_part);
}

/* ---- Semirings ------------------------------------------------------------------------------- */

/* The rows of `a` are {0, 5, 2} and {7, 1, 4}, and `a` is contracted with its own transpose. */
static struct trial run_semiring(dotrt_device *device, const char *type, const char *rows,
                                 const char *semiring) {
    static const double values[] = {0, 5, 2, 7, 1, 4};
    struct trial trial = begin_trial(
        device, parse("a = %s[%s,3] parameter(0)\nROOT d = dot(a, a), " BY_ROWS ", semiring=%s",
                      type, rows, semiring));

    for (int i = 0; i < COUNT_OF(values); i++)
        set_element(&trial, 0, i, values[i]);
    run_trial(&trial);
    return trial;
}

DEVICE_TEST(semirings, follow_their_definitions) {
    static const char *const cases[][2] = {{"f32", "2"}, {"bf16", "n<=2"}, {"s8", "2"}};

    for (int i = 0; i < COUNT_OF(cases); i++) {
        struct trial least = run_semiring(device, cases[i][0], cases[i][1], "min_plus");
        struct trial sums = run_semiring(device, cases[i][0], cases[i][1], "plus_min");

        EXPECT_VALUES(&least, 0, 0, 6, 6, 2);
        EXPECT_VALUES(&sums, 0, 7, 3, 3, 12);
        trial_release(&least);
        trial_release(&sums);
    }
}

Test(semirings, never_materialize_the_pairwise_terms) {
    dotrt_plan *plan = plan_for_h100(
        parse(
            "a = f32[5,300,200] parameter(0)\nb = f32[200,400,5] parameter(1)\n"
            "ROOT d = dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={2}, lhs_contracting_dims={2}, "
            "rhs_contracting_dims={0}, semiring=min_plus"),
        (dotrt_plan_options){0});

    cr_expect(plan->steps.count == 1 && plan->arena_bytes == 0);
    dotrt_plan_release(plan);
}

Test(semirings, refuse_unordered_types) {
    static const char text[] =
        "a = c64[2,2] parameter(0)\nROOT d = dot(a, a), " BY_ROWS ", semiring=min_plus";
    dotrt_program *program;

    expect_error(dotrt_program_parse(text, strlen(text), "test", &program), DOTRT_INVALID,
                 "takes real numbers, not c64");
}
