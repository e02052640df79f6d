/* PDL triggers and L2 prefetches, by which a short kernel speeds up the steps after it. */
#include "tests/thunks/support.h"

#include <stdlib.h>

#include "runtime/cuda/codegen/pdl_prefetch.h"
#include "tests/support/guard.h"

enum {
    TABLE,
    TOKEN,
    UP,
    SCALE,
    DOWN,
    PARAMETERS,

    WIDTH = 776,
    HIDDEN = 1032,
};

/* A GEMM, a normalisation, a gather, and another GEMM. */
static const char layer[] =
    "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"
    "ENTRY e {\ntable = bf16[500,%2$d] parameter(0)\ntoken = s32[] parameter(1)\n"
    "up = bf16[%2$d,%1$d] parameter(2)\nscale = f32[1,%2$d] parameter(3)\n"
    "down = bf16[%1$d,%2$d] parameter(4)\nx = bf16[1,%1$d] parameter(5)\n"
    "h = f32[1,%2$d] dot(x, up), " BY_ROWS "\nzero = f32[] constant(0)\n"
    "total = reduce(h, zero), dimensions={1}, to_apply=sum\n"
    "all = f32[1,%2$d] broadcast(total), dimensions={0}\ncentred = subtract(h, all)\n"
    "scaled = multiply(centred, scale)\nnarrow = bf16[1,%2$d] convert(scaled)\n"
    "first = s32[] constant(0)\n"
    "row = bf16[1,%2$d] dynamic-slice(table, token, first), dynamic_slice_sizes={1,%2$d}\n"
    "both = add(narrow, row)\nROOT y = dot(both, down), " BY_ROWS "\n}";

static struct written_kernel *write_kernels(struct arena *arena, const dotrt_plan *plan) {
    struct written_kernel *kernels = NEW_ARRAY(arena, struct written_kernel, plan->steps.count);

    for (int i = 0; i < plan->steps.count; i++) {
        const struct thunk *step = plan->steps.items[i].thunk;
        if (!cuda_solver_of(step)->library)
            kernels[i] = kernel_write(arena, &(struct conditions){plan}, step,
                                      cuda_solver_of(step)->write_kernel);
    }

    kernels_add_pdl_hints(arena, plan, kernels);
    return kernels;
}

static dotrt_error *examine(struct arena *arena, const dotrt_plan *plan,
                            void (*look)(const dotrt_plan *, const struct written_kernel *)) {
    GUARD_ALLOCATIONS();
    look(plan, write_kernels(arena, plan));
    return NULL;
}

static void with_kernels(const char *solver,
                         void (*look)(const dotrt_plan *, const struct written_kernel *)) {
    dotrt_plan_options options = {.solver = solver, .max_branches = 1};
    dotrt_plan *plan = plan_for_h100(parse(layer, WIDTH, HIDDEN), options);
    GUARD_TEST();
    struct arena arena = {0};

    ASSERT_OK(examine(&arena, plan, look));
    arena_release(&arena);
    dotrt_plan_release(plan);
}

static void expect_later_weights(const dotrt_plan *plan, const struct written_kernel *kernels) {
    int64_t bytes[PARAMETERS + 1] = {0};

    for (int index = 0; index < plan->steps.count; index++) {
        const struct pdl_hints *pdl_hints = &kernels[index].launch.pdl_hints;
        cr_expect(kernels[index].launch.uses_pdl);
        cr_expect_eq(pdl_hints->triggers_next,
                     index + 1 < plan->steps.count &&
                         plan->steps.items[index].thunk->kind != THUNK_PRODUCT);

        for (int i = 0; i < pdl_hints->prefetch_count; i++) {
            const struct prefetch *range = &pdl_hints->prefetches[i];
            cr_assert_eq(plan_buffer(plan, range->buffer)->kind, BUFFER_PARAMETER);
            cr_expect_eq(range->start, 0);
            bytes[plan_buffer(plan, range->buffer)->port] += range->end;
        }
    }

    cr_expect_eq(bytes[SCALE], 4L * HIDDEN);
    cr_expect_eq(bytes[DOWN], 2L * WIDTH * HIDDEN);
    cr_expect_eq(bytes[UP], 0, "nothing runs before the first product");
    cr_expect_eq(bytes[TABLE], 0, "only one row of it is read");
}

Test(pdl, a_gemm_prefetches_the_buffers_that_the_next_steps_read_whole) {
    with_kernels("skinny", expect_later_weights);
}

static void expect_no_early_library(const dotrt_plan *plan, const struct written_kernel *kernels) {
    int last = plan->steps.count - 1;

    cr_assert_eq(plan->steps.items[last].thunk->kind, THUNK_GEMM);
    cr_assert(kernels[last - 1].launch.takes_pdl_hints);
    cr_expect_not(kernels[last - 1].launch.pdl_hints.triggers_next);
}

Test(pdl, an_elementwise_kernel_read_by_cublaslt_does_not_trigger) {
    with_kernels("cublaslt", expect_no_early_library);
}

Test(pdl, a_prefetch_covers_whole_vectors_within_its_buffer) {
    static _Alignas(16) char memory[1 << 13];
    static struct kernel_arguments arguments;

    struct addresses *addresses = calloc(1, sizeof *addresses + sizeof(char *));
    cr_assert(addresses);
    addresses->buffers[0] = memory + 2;

    struct kernel_launch launch = {
        .blocks = sym(3),
        .arguments = {PDL_HINTS_ARGUMENT},
        .argument_count = 1,
        .pdl_hints = {{{0, 4, 5000}, {0, 0, 20}}, .prefetch_count = 2},
    };
    kernel_list_arguments(&launch, &(struct step){0}, addresses, &arguments);

    /* The two ranges are bytes 6 to 5,002 and bytes 2 to 22 of the memory. */
    cr_expect_eq(arguments.pdl_hints.ranges[0].start, memory + 16);
    cr_expect_eq(arguments.pdl_hints.ranges[0].bytes, 4992 - 16);
    cr_expect_eq(arguments.pdl_hints.ranges[0].share, 2048);
    cr_expect_eq(arguments.pdl_hints.ranges[1].bytes, 0);
    free(addresses);
}

KERNEL_TEST(pdl, kernels_launched_with_pdl_match_the_reference) {
    for (int branches = 1; branches <= 2; branches++) {
        struct trial trial = begin_trial(device, parse(layer, WIDTH / 4, HIDDEN / 4));
        trial.options = (dotrt_plan_options){.solver = "skinny", .max_branches = branches};

        ASSERT_OK(trial_check(&trial, NULL));
        trial_release(&trial);
    }
}
