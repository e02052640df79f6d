/* Direct calls, against loops that follow BLAS's definitions. The values are small whole numbers,
 * so every result is exact. */
#include "tests/support/harness.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/complex.h"
#include "tests/support/journal.h"

enum {
    MAX_SIDE = 5,
    MAX_BATCH = 4,
    MEMBER_ELEMENTS = 48,
    ELEMENTS = MAX_BATCH * MEMBER_ELEMENTS + 8,
    ARRAY_BYTES = 16 * ELEMENTS,
    CALLS = 400,
};

struct array {
    dotrt_operand *operand;
    char host[ARRAY_BYTES];
    char *memory;

    int64_t starts[MAX_BATCH]; /* in elements */
    int64_t indices[MAX_BATCH];
    const void *addresses[MAX_BATCH];
};

struct example {
    uint64_t state;
    dotrt_type type;
    dotrt_call call;
    dotrt_scalar alpha, beta;
    struct array arrays[4]; /* A, B, C and the scalars */
};

static int below(struct example *example, int limit) {
    return (int)(random_bits(&example->state) % (uint64_t)limit);
}

static dotrt_scalar draw_scalar(struct example *example) {
    bool is_complex = type_kind(example->type) == KIND_COMPLEX;
    return (dotrt_scalar){below(example, 4) - 1, is_complex ? below(example, 3) - 1 : 0};
}

static double complex load(const struct example *example, int array, int64_t at) {
    struct scalar value = element_load(example->type, example->arrays[array].host, at);
    return make_complex((double)value.real, (double)value.imag);
}

static void store(struct example *example, int array, int64_t at, double complex value) {
    element_store(example->type, example->arrays[array].host, at,
                  (struct scalar){.real = creal(value), .imag = cimag(value)});
}

/* ---- The definitions ------------------------------------------------------------------------- */

static bool is_transposed(const dotrt_operand *operand) {
    return operand->op == DOTRT_TRANSPOSE || operand->op == DOTRT_ADJOINT;
}

static bool is_vector(const dotrt_call *call, int array) {
    return call->routine == DOTRT_SCAL || (call->routine == DOTRT_GEMV && array > 0);
}

struct sizes {
    int64_t m, n, k;
};

/* Returns the sizes of the GEMM that is equivalent to the call. */
static struct sizes sizes_of(const dotrt_call *call) {
    if (call->routine == DOTRT_SCAL)
        return (struct sizes){call->n, 1, 0};
    if (call->routine == DOTRT_TRSM)
        return (struct sizes){call->m, call->n, call->flags & DOTRT_RIGHT_SIDE ? call->n : call->m};
    if (call->routine == DOTRT_GEMV)
        return is_transposed(&call->a) ? (struct sizes){call->n, 1, call->m}
                                       : (struct sizes){call->m, 1, call->n};
    return (struct sizes){call->m, call->n, call->k};
}

/* Addresses an element of op(operand), where op is the BLAS transpose flag. */
static int64_t place_of(const struct example *example, int array, int member, int64_t i,
                        int64_t j) {
    const dotrt_operand *operand = example->arrays[array].operand;
    int64_t start = example->arrays[array].starts[member];
    struct sizes sizes = sizes_of(&example->call);

    if (is_vector(&example->call, array))
        return start +
               (operand->ld < 0 ? i + 1 - (array == 1 ? sizes.k : sizes.m) : i) * operand->ld;

    bool swaps = is_transposed(operand) != ((example->call.flags & DOTRT_ROW_MAJOR) != 0);
    return start + (swaps ? j + i * operand->ld : i + j * operand->ld);
}

static double complex element(const struct example *example, int array, int member, int64_t i,
                              int64_t j) {
    double complex value = load(example, array, place_of(example, array, member, i, j));
    return example->arrays[array].operand->op >= DOTRT_CONJUGATE ? conj(value) : value;
}

static double complex times(dotrt_scalar factor, double complex value) {
    return make_complex(factor.real, factor.imag) * value;
}

/* The values are real. A factor of zero leaves its term out. */
static double with_minimum(const struct example *example, int member, int64_t i, int64_t j,
                           double beta) {
    bool is_min_plus = example->call.semiring == DOTRT_MIN_PLUS;
    double alpha = example->alpha.real, sum = is_min_plus ? INFINITY : 0;

    if (beta != 0)
        sum = beta * creal(element(example, 2, member, i, j));

    for (int64_t k = 0; alpha != 0 && k < sizes_of(&example->call).k; k++) {
        double a = alpha * creal(element(example, 0, member, i, k));
        double b = alpha * creal(element(example, 1, member, k, j));
        sum = is_min_plus ? fmin(sum, a + b) : sum + fmin(a, b);
    }
    return sum;
}

static void multiply_member(struct example *example, int member, dotrt_scalar beta) {
    struct sizes sizes = sizes_of(&example->call);

    for (int64_t i = 0; i < sizes.m; i++) {
        for (int64_t j = 0; j < sizes.n; j++) {
            double complex sum = 0;
            for (int64_t k = 0; k < sizes.k; k++)
                sum += element(example, 0, member, i, k) * element(example, 1, member, k, j);

            sum = times(example->alpha, sum) + times(beta, element(example, 2, member, i, j));
            if (example->call.semiring != DOTRT_PLUS_TIMES)
                sum = with_minimum(example, member, i, j, beta.real);
            store(example, 2, place_of(example, 2, member, i, j), sum);
        }
    }
}

/* Forward or back substitution, from the end at which the triangle has one element. */
static void solve_member(struct example *example, int member) {
    const dotrt_call *call = &example->call;
    bool right = call->flags & DOTRT_RIGHT_SIDE;
    bool forwards = (!(call->flags & DOTRT_UPPER) != is_transposed(&call->a)) != right;
    int64_t order = right ? call->n : call->m;

    for (int64_t other = 0; other < (right ? call->m : call->n); other++) {
        for (int64_t step = 0; step < order; step++) {
            int64_t own = forwards ? step : order - 1 - step;
            int64_t at = place_of(example, 2, member, right ? other : own, right ? own : other);
            double complex rest = times(example->alpha, load(example, 2, at));

            for (int64_t k = forwards ? 0 : own + 1; k < (forwards ? own : order); k++)
                rest -= right ? element(example, 2, member, other, k) *
                                    element(example, 0, member, k, own)
                              : element(example, 0, member, own, k) *
                                    element(example, 2, member, k, other);

            bool is_unit = call->flags & DOTRT_UNIT_DIAGONAL;
            store(example, 2, at, is_unit ? rest : rest / element(example, 0, member, own, own));
        }
    }
}

static void compute(struct example *example) {
    const dotrt_call *call = &example->call;
    if (call->routine == DOTRT_GEMV && (call->m == 0 || call->n == 0))
        return;

    for (int member = 0; member < max64(1, call->batch); member++) {
        bool adds = call->flags & DOTRT_BATCH_REDUCE && member > 0;

        if (call->routine == DOTRT_TRSM)
            solve_member(example, member);
        else if (call->routine == DOTRT_SCAL)
            multiply_member(example, member, example->alpha);
        else
            multiply_member(example, member, adds ? (dotrt_scalar){1} : example->beta);
    }
}

/* ---- Drawing --------------------------------------------------------------------------------- */

/* A batch's pointer arrays may name one matrix twice. */
static void draw_members(struct example *example, struct array *array, int form) {
    dotrt_operand *operand = array->operand;
    int64_t shift = below(example, 3);

    operand->address = array->memory + shift * type_bytes(example->type);
    operand->stride = form == 0 ? 0 : MEMBER_ELEMENTS;
    operand->indices = form == 3 ? array->indices : NULL;
    operand->addresses = form == 4 ? array->addresses : NULL;

    for (int member = 0; member < MAX_BATCH; member++) {
        array->indices[member] = form < 3 || shift == 0 ? member : below(example, MAX_BATCH);
        array->starts[member] = shift + array->indices[member] * operand->stride;
        array->addresses[member] =
            array->memory + array->starts[member] * type_bytes(example->type);
    }
}

static void draw_operand(struct example *example, int index) {
    const dotrt_call *call = &example->call;
    struct array *array = &example->arrays[index];
    dotrt_operand *operand = array->operand;
    bool is_sum = call->flags & DOTRT_BATCH_REDUCE;

    operand->type = example->type;
    operand->op = index == 2 ? DOTRT_AS_IS : (dotrt_op)below(example, 4);
    operand->ld = is_vector(call, index) ? (1 + below(example, 3)) * (below(example, 2) ? 1 : -1)
                                         : MAX_SIDE + below(example, 3);
    draw_members(example, array,
                 is_sum && index == 2 ? 0 : below(example, call->device_alpha ? 3 : 5));

    /* A triangular matrix gets no zeros, and its inverse has no fractions. */
    for (int i = 0; i < ELEMENTS; i++) {
        dotrt_scalar value = draw_scalar(example);
        if (index == 0 && call->routine == DOTRT_TRSM)
            value = (dotrt_scalar){below(example, 2) ? 1 : -1};
        store(example, index, i, make_complex(value.real, value.imag));
    }
}

static void draw_scalars(struct example *example) {
    dotrt_call *call = &example->call;
    bool has_beta = call->routine <= DOTRT_GEMV;
    const char *memory = example->arrays[3].memory;

    example->alpha = draw_scalar(example);
    example->beta = draw_scalar(example);
    store(example, 3, 0, times(example->alpha, 1));
    store(example, 3, 1, times(example->beta, 1));

    if (below(example, 4) == 0) {
        call->device_alpha = memory;
        call->device_beta = has_beta ? memory + type_bytes(example->type) : NULL;
    } else {
        call->alpha = &example->alpha;
        call->beta = has_beta ? &example->beta : NULL;
    }
}

static void draw_call(struct example *example) {
    static const dotrt_type types[] = {DOTRT_F32, DOTRT_F64, DOTRT_C64, DOTRT_C128};
    dotrt_call *call = &example->call;

    example->type = types[below(example, COUNT_OF(types))];
    *call = (dotrt_call){sizeof *call, (dotrt_routine)(below(example, 5) % 4),
                         .flags = below(example, 2) ? DOTRT_ROW_MAJOR : 0};
    call->m = below(example, MAX_SIDE + 1);
    call->n = below(example, MAX_SIDE + 1);
    call->k = below(example, MAX_SIDE + 1);

    if (below(example, 3) > 0) {
        bool sums = call->routine == DOTRT_GEMM && below(example, 3) == 0;
        call->flags |= sums ? DOTRT_BATCH_REDUCE : DOTRT_BATCH;
        call->batch = 1 + below(example, call->routine == DOTRT_TRSM ? 2 : MAX_BATCH);
    }
    if (call->routine == DOTRT_TRSM)
        call->flags |= (uint32_t)below(example, 8) * DOTRT_RIGHT_SIDE;

    draw_scalars(example);
    if (call->beta && type_kind(example->type) == KIND_FLOAT && below(example, 3) == 0)
        call->semiring = below(example, 2) ? DOTRT_MIN_PLUS : DOTRT_PLUS_MIN;

    for (int index = 0; index < 3; index++)
        draw_operand(example, index);

    /* A batch in which no operand moves is refused, and so is one that overwrites a fixed C. */
    bool overwrites =
        call->flags & DOTRT_BATCH && call->beta && !call->beta->real && !call->beta->imag;
    bool reads_move = call->a.stride || call->a.addresses || call->b.stride || call->b.addresses;
    if (!call->c.stride && !call->c.addresses && (overwrites || !reads_move))
        call->batch = min64(call->batch, 1);
}

static void try_example(dotrt_device *device, dotrt_blas *blas, struct example *example, int seed) {
    char actual[ARRAY_BYTES];
    example->state = (uint64_t)seed;
    draw_call(example);

    for (int i = 0; i < COUNT_OF(example->arrays); i++)
        ASSERT_OK(dotrt_device_write(device, example->arrays[i].memory, example->arrays[i].host,
                                     ARRAY_BYTES));

    ASSERT_OK(dotrt_blas_run(blas, &example->call, 1, NULL));
    ASSERT_OK(dotrt_device_read(device, actual, example->arrays[2].memory, ARRAY_BYTES));
    compute(example);

    for (int i = 0; i < ELEMENTS; i++) {
        struct scalar value = element_load(example->type, actual, i);
        cr_assert(make_complex((double)value.real, (double)value.imag) == load(example, 2, i),
                  "seed %d, routine %d: element %d differs", seed, example->call.routine, i);
    }
}

PLAN_TEST(calls, every_routine_follows_its_definition) {
    struct example *example = calloc(1, sizeof *example);
    dotrt_operand *operands[] = {&example->call.a, &example->call.b, &example->call.c, NULL};
    dotrt_blas *blas;

    ASSERT_OK(dotrt_blas_create(device, NULL, &blas));
    for (int i = 0; i < COUNT_OF(operands); i++) {
        example->arrays[i].operand = operands[i];
        ASSERT_OK(dotrt_device_allocate(device, ARRAY_BYTES, (void **)&example->arrays[i].memory));
    }

    /* On the CPU, this is more problems than the cache of calls holds. */
    for (int seed = 0; seed < (is_gpu(device) ? CALLS : 8 * CALLS); seed++)
        try_example(device, blas, example, seed);

    for (int i = 0; i < COUNT_OF(operands); i++)
        dotrt_device_free(device, example->arrays[i].memory);
    dotrt_blas_release(blas);
    free(example);
}

/* ---- Single cases ---------------------------------------------------------------------------- */

static dotrt_call square_gemm(int64_t side, const float *a, const float *b, const float *c,
                              int64_t ld) {
    return (dotrt_call){sizeof(dotrt_call),
                        DOTRT_GEMM,
                        .m = side,
                        .n = side,
                        .k = side,
                        .a = {DOTRT_F32, .address = a, ld},
                        .b = {DOTRT_F32, .address = b, ld},
                        .c = {DOTRT_F32, .address = c, ld}};
}

static dotrt_blas *open_blas(struct journal *journal, dotrt_buffer workspace) {
    dotrt_device *cpu;
    dotrt_blas *blas;

    ASSERT_OK(dotrt_device_open("cpu", NULL, &cpu));
    journal_open(journal, cpu, (dotrt_device_options){0});
    ASSERT_OK(dotrt_blas_create(
        journal->device, &(dotrt_blas_options){sizeof(dotrt_blas_options), workspace}, &blas));
    return blas;
}

static void close_blas(struct journal *journal, dotrt_blas *blas) {
    dotrt_device *cpu = journal->inner;
    dotrt_blas_release(blas);
    journal_close(journal);
    dotrt_device_release(cpu);
}

Test(calls, blocks_of_one_matrix_may_interleave_and_a_group_runs_in_order) {
    float matrix[] = {1, 3, NAN, NAN, 0, 0, 2, 4, NAN, NAN, 0, 0};
    const float expected[] = {1, 3, 7, 15, 37, 81, 2, 4, 10, 22, 54, 118};
    dotrt_call calls[] = {square_gemm(2, matrix, matrix, matrix + 2, 6),
                          square_gemm(2, matrix + 2, matrix, matrix + 4, 6)};
    struct journal journal = {0};
    dotrt_blas *blas = open_blas(&journal, (dotrt_buffer){0});

    ASSERT_OK(dotrt_blas_run(blas, calls, 2, NULL));
    for (int i = 0; i < COUNT_OF(matrix); i++)
        cr_expect_eq(matrix[i], expected[i]);
    close_blas(&journal, blas);
}

Test(calls, a_wrong_call_is_refused) {
    float a[4] = {0}, c[4] = {0};
    const dotrt_call good = square_gemm(2, a, a, c, 2);
    dotrt_call wrong[] = {good, good, good, good, good, good, good};
    const char *const words[] = {"b.ld is 1",  "a: its address is NULL", "a batch needs",
                                 "negative",   "not flags of a gemm",    "both be on the device",
                                 "not aligned"};
    struct journal journal = {0};
    dotrt_blas *blas = open_blas(&journal, (dotrt_buffer){0});

    wrong[0].b.ld = 1;
    wrong[1].a.address = NULL;
    wrong[2].batch = 3;
    wrong[3].k = -1;
    wrong[4].flags = DOTRT_UPPER;
    wrong[5].device_alpha = a;
    wrong[6].c.address = (char *)c + 1;

    ASSERT_OK(dotrt_blas_run(blas, &good, 1, NULL));
    for (int i = 0; i < COUNT_OF(wrong); i++)
        expect_error(dotrt_blas_run(blas, &wrong[i], 1, NULL), DOTRT_INVALID, words[i]);

    wrong[1].alpha = &(dotrt_scalar){0};
    ASSERT_OK(dotrt_blas_run(blas, &wrong[1], 1, NULL));
    close_blas(&journal, blas);
}

Test(calls, a_solve_checks_its_triangle_and_ignores_it_if_alpha_is_zero) {
    float singular = 0, c = 4, zero = 0;
    dotrt_call call = square_gemm(1, &singular, NULL, &c, 1);
    struct journal journal = {0};
    dotrt_blas *blas = open_blas(&journal, (dotrt_buffer){0});

    call.routine = DOTRT_TRSM;
    call.device_alpha = &zero;
    ASSERT_OK(dotrt_blas_run(blas, &call, 1, NULL));
    cr_expect_eq(c, 0);

    call.a.type = DOTRT_C64;
    expect_error(dotrt_blas_run(blas, &call, 1, NULL), DOTRT_INVALID, "the same type");

    call.m = call.c.ld = 2;
    call.a = (dotrt_operand){DOTRT_F32, .address = &singular, INT64_MAX / 2};
    expect_error(dotrt_blas_run(blas, &call, 1, NULL), DOTRT_UNSUPPORTED, "a: ");

    call.a = (dotrt_operand){DOTRT_F32, .address = &singular, 2, .indices = (int64_t[]){1}};
    expect_error(dotrt_blas_run(blas, &call, 1, NULL), DOTRT_INVALID, "needs a stride");
    close_blas(&journal, blas);
}

/* OpenBLAS multiplies f16 in f32, after a copy. */
Test(calls, too_little_workspace_is_reported) {
    enum {
        SIDE = 1024
    };
    void *a = calloc(SIDE * SIDE, 2), *c = calloc(SIDE * SIDE, 2);
    dotrt_buffer workspace = {aligned_alloc(256, 8 << 20), 8 << 20};
    dotrt_call call = square_gemm(SIDE, a, a, c, SIDE);
    struct journal journal = {0};
    dotrt_blas *blas = open_blas(&journal, workspace);
    size_t wanted;

    call.a.type = call.b.type = call.c.type = DOTRT_F16;
    call.pinned = "openblas";
    ASSERT_OK(dotrt_blas_workspace_bytes(blas, &call, &wanted));
    cr_expect_gt(wanted, workspace.bytes);

    for (int i = 0; i < 2; i++)
        ASSERT_OK(dotrt_blas_run(blas, &call, 1, NULL));
    cr_expect_eq(journal.warnings, 1);

    close_blas(&journal, blas);
    free(a);
    free(c);
    free(workspace.address);
}

DEVICE_TEST(calls, a_call_is_a_program_that_can_be_recorded) {
    dotrt_call call = square_gemm(9, NULL, NULL, NULL, 11);
    dotrt_program *program;

    call.a.type = call.b.type = DOTRT_BF16;
    call.beta = &(dotrt_scalar){0.5};
    ASSERT_OK(dotrt_program_from_call(&call, &program));
    cr_expect_eq(dotrt_program_port(program, DOTRT_RESULTS, 0)->alias, 2);
    check_program(device, program);
}

/* A bf16 sum stops growing at 256 if it is rounded after each member. */
DEVICE_TEST(calls, an_uneven_sum_is_rounded_once_and_timing_leaves_c_alone) {
    enum {
        MEMBERS = 384
    };
    const uint16_t one = 0x3f80, two = 0x4000, expected = 0x43c1; /* 2 + 384 */
    uint16_t host[] = {one, one, one, two}, *memory;
    const void *addresses[MEMBERS];
    dotrt_blas *blas;

    ASSERT_OK(dotrt_device_allocate(device, sizeof host, (void **)&memory));
    ASSERT_OK(dotrt_device_write(device, memory, host, sizeof host));
    for (int i = 0; i < MEMBERS; i++)
        addresses[i] = memory + i % 3;

    dotrt_call call = {sizeof call,
                       DOTRT_GEMM,
                       DOTRT_BATCH_REDUCE,
                       1,
                       1,
                       1,
                       MEMBERS,
                       .a = {DOTRT_BF16, .ld = 1, .addresses = addresses},
                       .b = {DOTRT_BF16, .address = memory, .ld = 1},
                       .c = {DOTRT_BF16, .address = memory + 3, .ld = 1},
                       .beta = &(dotrt_scalar){1}};
    ASSERT_OK(dotrt_blas_create(device, NULL, &blas));
    ASSERT_OK(dotrt_blas_time(blas, &call, NULL, &(double){0}));
    ASSERT_OK(dotrt_blas_run(blas, &call, 1, NULL));

    ASSERT_OK(dotrt_device_read(device, host, memory, sizeof host));
    cr_expect_eq(host[3], expected);
    dotrt_blas_release(blas);
    dotrt_device_free(device, memory);
}

/* The uneven sum runs on evenly spaced copies, so it needs the workspace of the even sum. */
DEVICE_TEST(calls, an_uneven_narrow_sum_asks_for_the_workspace_that_it_uses) {
    static const int64_t indices[] = {0, 3, 1, 2};
    dotrt_operand member = {DOTRT_F16, .ld = 64, .stride = 64 * 64 + 128};
    dotrt_call call = {sizeof call,
                       DOTRT_GEMM,
                       DOTRT_BATCH_REDUCE,
                       64,
                       64,
                       64,
                       COUNT_OF(indices),
                       .a = member,
                       .b = member,
                       .c = {DOTRT_F16, .ld = 64},
                       .pinned = is_gpu(device) ? NULL : "openblas"};
    size_t even, uneven;
    dotrt_blas *blas;

    ASSERT_OK(dotrt_blas_create(device, NULL, &blas));
    ASSERT_OK(dotrt_blas_workspace_bytes(blas, &call, &even));
    call.a.indices = indices;
    ASSERT_OK(dotrt_blas_workspace_bytes(blas, &call, &uneven));

    cr_expect_eq(uneven, even);
    dotrt_blas_release(blas);
}
