/* MXFP8 dots, which go to cuBLASLt with their block scales on Blackwell. On any other device here,
 * the fallback kernel runs the same GEMM thunk, and reads the same tiles of scales. */
#include "tests/support/harness.h"

#include <math.h>

static const struct thunk *find_block_scaled(const dotrt_plan *plan) {
    FOR_EACH(const struct step *, step, plan->steps) {
        if (step->thunk->kind == THUNK_GEMM && step->thunk->contraction.epilogue.block_scales)
            return step->thunk;
    }
    return NULL;
}

/* Takes ownership of the program. */
static dotrt_plan *plan_for(const char *target, dotrt_program *program) {
    dotrt_plan *plan;
    ASSERT_OK(dotrt_plan_create(program, NULL,
                                &(dotrt_plan_options){sizeof(dotrt_plan_options), target}, &plan));
    dotrt_program_release(program);
    return plan;
}

static bool keeps_scales(const char *target, dotrt_program *program) {
    dotrt_plan *plan = plan_for(target, program);
    bool keeps = find_block_scaled(plan) != NULL;
    dotrt_plan_release(plan);
    return keeps;
}

static dotrt_program *scaled_dot(const char *lhs, const char *rhs, const char *scale, int n,
                                 int blocks) {
    return parse("x = %s[256,512] parameter(0)\nw = %s[%d,512] parameter(1)\n"
                 "s = %s[256,%d] parameter(2)\nt = %s[%d,%d] parameter(3)\n"
                 "y = bf16[256,%d] scaled-dot(x, w, s, t), " BY_ROWS,
                 lhs, rhs, n, scale, blocks, scale, n, blocks, n);
}

Test(mxfp8, only_blackwell_keeps_the_block_scales) {
    static const char *const names[] = {"sm_80", "sm_89", "sm_90", "sm_100", "sm_120"};

    for (int i = 0; i < COUNT_OF(names); i++)
        cr_expect_eq(keeps_scales(names[i], scaled_dot("f8e4m3fn", "f8e5m2", "f8e8m0fnu", 128, 16)),
                     i >= 3, "%s", names[i]);
}

Test(mxfp8, other_types_blocks_and_widths_are_expanded) {
    cr_expect_not(keeps_scales("sm_100", scaled_dot("f8e5m2", "f8e5m2", "f8e8m0fnu", 128, 16)));
    cr_expect_not(keeps_scales("sm_100", scaled_dot("s8", "f8e4m3fn", "f8e8m0fnu", 128, 16)));
    cr_expect_not(keeps_scales("sm_100", scaled_dot("f8e4m3fn", "f8e4m3fn", "f32", 128, 16)));
    cr_expect_not(keeps_scales("sm_100", scaled_dot("f8e4m3fn", "f8e4m3fn", "f8e8m0fnu", 128, 4)));
    cr_expect_not(keeps_scales("sm_100", scaled_dot("f8e4m3fn", "f8e4m3fn", "f8e8m0fnu", 100, 16)));
}

Test(mxfp8, dense_operands_are_read_in_place_and_each_scale_takes_one_copy) {
    dotrt_plan *plan = plan_for("sm_120", scaled_dot("f8e4m3fn", "f8e4m3fn", "f8e8m0fnu", 128, 16));
    const struct gemm *gemm = &find_block_scaled(plan)->gemm;

    cr_expect_eq(plan->steps.count, 3);
    cr_expect(gemm->m == 128 && gemm->n == 256 && gemm->k == 512 && gemm->batch == 1);
    dotrt_plan_release(plan);
}

/* The plan assumes the mode, whether or not the device has it. */
static struct trial begin_block_scaled(dotrt_device *device, dotrt_program *program) {
    struct target target = device->target;
    struct trial trial = begin_trial(device, program);

    target.takes_mxfp8 = true;
    ASSERT_OK(plan_compile(program, &target, &(dotrt_plan_options){0}, NULL, &trial.plan));
    ASSERT_OK(dotrt_executable_create(trial.plan, device, NULL, &trial.executable));

    /* cuBLASLt takes block scales only with A transposed and B not. */
    const struct thunk *call = find_block_scaled(trial.plan);
    cr_assert(call && call->gemm.a.transposed && !call->gemm.b.transposed);
    return trial;
}

/* The scales differ between neighbouring rows, blocks and tiles, so that a misplaced one shows. */
static void check_block_scaled(dotrt_device *device, dotrt_program *program) {
    struct trial trial = begin_block_scaled(device, program);

    for (int scale = 2; scale < 4; scale++) {
        const dotrt_shape *shape = &dotrt_program_port(program, DOTRT_PARAMETERS, scale)->shape;
        for (int64_t i = 0; i < shape_elements(shape); i++)
            set_element(&trial, scale, i, ldexp(1, (int)(i * i % 101 % 7) - 3));
    }
    ASSERT_OK(trial_check(&trial, NULL));
    trial_release(&trial);
}

KERNEL_TEST(mxfp8, whole_and_partial_tiles_of_scales) {
    static const int sizes[][3] = {{128, 128, 128}, {130, 16, 288}, {1, 144, 32}};

    for (int i = 0; i < COUNT_OF(sizes); i++) {
        int m = sizes[i][0], n = sizes[i][1], k = sizes[i][2];
        check_block_scaled(
            device, parse("x = f8e4m3fn[%d,%d] parameter(0)\nw = f8e5m2[%d,%d] parameter(1)\n"
                          "s = f8e8m0fnu[%d,%d] parameter(2)\nt = f8e8m0fnu[%d,%d] parameter(3)\n"
                          "y = f32[%d,%d] scaled-dot(x, w, s, t), " BY_ROWS,
                          m, k, n, k, m, k / 32, n, k / 32, m, n));
    }
}

KERNEL_TEST(mxfp8, any_ranks_and_layouts) {
    check_block_scaled(device,
                       parse("x = f8e4m3fn[3,64,5] parameter(0)\nw = f8e4m3fn[64,32] parameter(1)\n"
                             "s = f8e8m0fnu[3,2,5] parameter(2)\nt = f8e8m0fnu[2,32] parameter(3)\n"
                             "y = bf16[3,5,32] scaled-dot(x, w, s, t), " BY_COLUMNS "\n"
                             "ROOT z = bf16[32,3,5] transpose(y), dimensions={2,0,1}"));
}

/* The passes that fuse, batch and lay out dots must leave these GEMMs as they are. */
KERNEL_TEST(mxfp8, among_other_operations) {
    check_block_scaled(device,
                       parse("x = bf16[24,64] parameter(0)\nw = f8e4m3fn[33,64] parameter(1)\n"
                             "s = f8e8m0fnu[24,2] parameter(2)\nt = f8e8m0fnu[16,2] parameter(3)\n"
                             "q = f8e4m3fn[24,64] convert(x)\n"
                             "u = f8e4m3fn[16,64] slice(w), slice={[0:16], [0:64]}\n"
                             "v = f8e4m3fn[16,64] slice(w), slice={[17:33], [0:64]}\n"
                             "gate = f32[24,16] scaled-dot(q, u, s, t), " BY_ROWS "\n"
                             "up = f32[24,16] scaled-dot(q, v, s, t), " BY_ROWS "\n"
                             "h = add(gate, up)\n"
                             "y = f32[16,16] dot(h, gate), lhs_contracting_dims={0}, "
                             "rhs_contracting_dims={0}\n"
                             "turned = f32[16,24] transpose(up), dimensions={1,0}\n"
                             "ROOT all = tuple(y, turned)"));
}
