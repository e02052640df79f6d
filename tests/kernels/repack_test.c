/* Quantised weights that have to be repacked: GPTQ's and AWQ's words, and matrices whose k is not
 * contiguous. tile_check.h describes the method. $K counts blocks of 64 k, and $N eight columns. */
#include "tests/kernels/tile_check.h"

#include "tests/thunks/support.h"

/* The formatter would break the programs and the tables into one field a line. */
/* clang-format off */

/* ---- Programs -------------------------------------------------------------------------------- */

#define SPLAT(name, type, dims, value)                                                             \
    name "0 = " type "[] constant(" value ")\n"                                                    \
    name " = " type "[" dims "] broadcast(" name "0), dimensions={}\n"

/* `name` has the fields of the words in a parameter, along the dimension `along`. */
#define FIELDS(name, number, words, dims, kept, along, mask)                                       \
    name "0 = u32[" words "] parameter(" number ")\n"                                              \
    name "1 = u32[" dims "] broadcast(" name "0), dimensions={" kept "}\n"                         \
    name "2 = u32[" dims "] broadcast(shifts), dimensions={" along "}\n"                           \
    name "3 = shift-right-logical(" name "1, " name "2)\n" SPLAT(name "m", "u32", dims, mask)      \
    name "4 = and(" name "3, " name "m)\n" name " = s16[" dims "] convert(" name "4)\n"

/* `name` is x times the weights `name`q, less the zero points `name`z, times a parameter's scales. */
#define LAYER(name, number)                                                                        \
    name "5 = s16[$K,64,$N,8] reshape(" name "q)\n" name "6 = s16[$K,$N,8] reshape(" name "z)\n"   \
    name "7 = s16[$K,64,$N,8] broadcast(" name "6), dimensions={0,2,3}\n"                          \
    name "8 = subtract(" name "5, " name "7)\n" name "9 = f16[$K,64,$N,8] convert(" name "8)\n"    \
    name "s0 = f16[$K,$N,8] parameter(" number ")\n"                                               \
    name "s = f16[$K,64,$N,8] broadcast(" name "s0), dimensions={0,2,3}\n"                         \
    name "w = multiply(" name "9, " name "s)\n"                                                    \
    name " = dot(x, " name "w), lhs_contracting_dims={1,2}, rhs_contracting_dims={0,1}\n"

#define X "x = f16[$M,$K,64] parameter(0)\n"

#define GPTQ(name, first, second, third)                                                           \
    FIELDS(name "q", first, "$K,8,$N,8", "$K,8,8,$N,8", "0,1,3,4", "2", "15")                      \
    FIELDS(name "y", second, "$K,$N", "$K,$N,8", "0,1", "2", "15")                                 \
    SPLAT(name "one", "s16", "$K,$N,8", "1") name "z = add(" name "y, " name "one)\n"              \
    LAYER(name, third)

#define NIBBLES "shifts = u32[8] constant({0,4,8,12,16,20,24,28})\n"

#define GPTQ_8_BITS                                                                                \
    X "shifts = u32[4] constant({0,8,16,24})\n"                                                    \
    FIELDS("yq", "1", "$K,16,$N,8", "$K,16,4,$N,8", "0,1,3,4", "2", "255")                         \
    FIELDS("yy", "2", "$K,$N,2", "$K,$N,2,4", "0,1,2", "3", "255")                                 \
    SPLAT("one", "s16", "$K,$N,2,4", "1") "yz = add(yy, one)\n" LAYER("y", "3")

#define AWQ_WORDS(q, z)                                                                            \
    FIELDS(q, "1", "$K,64,$N", "$K,64,$N,8", "0,1,2", "3", "15")                                   \
    FIELDS(z, "2", "$K,$N", "$K,$N,8", "0,1", "2", "15")

#define AWQ_BY_TABLE                                                                               \
    X "shifts = u32[8] constant({0,16,4,20,8,24,12,28})\n" AWQ_WORDS("yq", "yz") LAYER("y", "3")

#define AWQ_BY_GATHER                                                                              \
    X NIBBLES AWQ_WORDS("q", "z") "order = u8[8] constant({0,4,1,5,2,6,3,7})\n"                    \
    "yq = gather(q, order), offset_dims={0,1,2}, collapsed_slice_dims={3}, start_index_map={3}, "  \
    "index_vector_dim=1, slice_sizes={$K,64,$N,1}\n"                                               \
    "yz = gather(z, order), offset_dims={0,1}, collapsed_slice_dims={2}, start_index_map={2}, "    \
    "index_vector_dim=1, slice_sizes={$K,$N,1}\n" LAYER("y", "3")

/* The weights have n contiguous, and $N counts single columns. */
#define BY_K(stored, outer, kept)                                                                  \
    "q = " stored "[" outer ",64,$N] parameter(1)\ns0 = bf16[" outer ",$N] parameter(2)\n"         \
    "s = bf16[" outer ",64,$N] broadcast(s0), dimensions={" kept "}\n"                             \
    "c = bf16[" outer ",64,$N] convert(q)\nw = multiply(c, s)\n"

#define MATRIX(stored)                                                                             \
    "x = bf16[$M,$K,64] parameter(0)\n" BY_K(stored, "$K", "0,2")                                  \
    "y = dot(x, w), lhs_contracting_dims={1,2}, rhs_contracting_dims={0,1}"

#define EXPERTS(activations, contracting)                                                          \
    "x = bf16[$M," activations "] parameter(0)\n" BY_K("s4", "$B,$K", "0,1,3")                     \
    "sizes = s64[$B] parameter(3)\ny = ragged-dot(x, w, sizes), " contracting ", "                 \
    "lhs_ragged_dims={0}, rhs_group_dims={0}\n"

#define FORWARD EXPERTS("$K,64", "lhs_contracting_dims={1,2}, rhs_contracting_dims={1,2}")

/* ---- In each run ----------------------------------------------------------------------------- */

KERNEL_TEST(repack, weights_in_words) {
    static const struct tile_case cases[] = {
        {"GPTQ", X NIBBLES GPTQ("y", "1", "2", "3"), 10, {1, 3, 9, 5}, {1, 3, 83, 17}, .helpers = 2},
        {"GPTQ in 8 bits", GPTQ_8_BITS, 10, {1, 70, 9, 3}, {1, 140, 83, 6}, .helpers = 2},
        {"gate and up", X NIBBLES GPTQ("y", "1", "2", "3") GPTQ("z", "4", "5", "6")
         "ROOT gated = maximum(y, z)", 10, {1, 20, 9, 2}, {1, 20, 83, 6}, .helpers = 4},
        {"AWQ by a table", AWQ_BY_TABLE, 10, {1, 13, 9, 4}, {1, 300, 83, 12}, .helpers = 2},
        {"AWQ by a gather", AWQ_BY_GATHER, 10, {1, 21, 9, 3}, {1, 77, 83, 9}, .helpers = 2,
         .named = "M"},
    };
    require_hopper(device);
    for (int i = 0; i < COUNT_OF(cases); i++)
        check_some_tile_config(device, "dequant", i, &cases[i]);
}

KERNEL_TEST(repack, weights_whose_k_is_not_contiguous) {
    static const struct tile_case cases[] = {
        {"s4", MATRIX("s4"), 7, {1, 5, 71, 5}, {1, 5, 661, 17}, .helpers = 1},
        {"f4", MATRIX("f4e2m1fn"), 7, {1, 40, 70, 3}, {1, 300, 660, 9}, .helpers = 1},
        {"s8", MATRIX("s8"), 7, {1, 20, 70, 3}, {1, 140, 660, 9}, .helpers = 1},
        {"experts", FORWARD, 7, {5, 50, 72, 3, 2}, {17, 1001, 264, 13, 10}, .helpers = 1},
    };
    require_hopper(device);
    for (int i = 0; i < COUNT_OF(cases); i++)
        check_some_tile_config(device, "dequant", i, &cases[i]);
}

/* The gradient of the activations sums over the weights' columns, each of which has its own scale. */
KERNEL_TEST(repack, the_gradient_of_experts_dequantises_in_its_prologue) {
    static const struct tile_case gradient = {
        "the gradient", EXPERTS("$N", "lhs_contracting_dims={1}, rhs_contracting_dims={3}"), 7,
        {5, 50, 72, 2}, {17, 1001, 264, 13}};
    check_some_tile_config(device, "strided", 3, &gradient);
}

static const char gptq[] = X "shifts = u32[8] parameter(4)\n" GPTQ("y", "1", "2", "3");

static const char step_of_experts[] =
    FORWARD "dx = ragged-dot(y, w, sizes), lhs_contracting_dims={1}, rhs_contracting_dims={3}, "
            "lhs_ragged_dims={0}, rhs_group_dims={0}";

/* clang-format on */

/* ---- Once ------------------------------------------------------------------------------------ */

static const int32_t weights[] = {1, 2, 3, 4};

/* Random shifts would mostly be past the end of the word. */
KERNEL_TEST(repack, constant_weights_leave_one_launch) {
    static const char *const solvers[] = {"skinny", "dequant"};

    for (int i = 0; i < COUNT_OF(solvers); i++) {
        if (i > 0)
            require_hopper(device);

        struct trial trial =
            begin_trial(device, parse_at_sizes(gptq, (struct tile_sizes){1, 3, 5, 4}));
        uint64_t state = 1;

        for (int field = 0; field < 8; field++)
            set_element(&trial, 4, field, 4 * field);
        for (int port = 1; port <= 2; port++) {
            const dotrt_shape *shape = &arrays_port(trial.arrays[DOTRT_PARAMETERS], port)->shape;
            for (int64_t word = 0; word < shape_elements(shape); word++)
                set_element(&trial, port, word, (uint32_t)random_bits(&state));
        }

        trial.options = (dotrt_plan_options){
            .solver = solvers[i], .constants = weights, .constant_count = COUNT_OF(weights)};
        ASSERT_OK(trial_check(&trial, NULL));

        cr_assert_eq(trial.plan->packing_steps, 2);
        cr_assert_eq(trial.plan->steps.count, 3);
        cr_expect_str_eq(trial.plan->steps.items[2].thunk->solver->name, solvers[i]);
        trial_release(&trial);
    }
}

/* ---- Planning -------------------------------------------------------------------------------- */

static int64_t packed_bytes(const dotrt_plan *plan) {
    int64_t bytes = 0;
    for (int i = 0; i < plan->packing_steps; i++) {
        FOR_EACH(const struct access *, access, plan->steps.items[i].thunk->nest.accesses) {
            bytes += access->writes ? plan_buffer(plan, access->buffer)->bytes.value : 0;
        }
    }
    return bytes;
}

/* The weights are 4,096 by 14,336, and take under 5 bits each with their zero points. */
Test(repack, no_layout_is_dequantised_to_memory) {
    static const struct {
        const char *text;
        int columns, constants;
    } layouts[] = {{gptq, 1792, 4},
                   {AWQ_BY_TABLE, 1792, 3},
                   {AWQ_BY_GATHER, 1792, 3},
                   {MATRIX("s4"), 14336, 2}};
    const int64_t narrow = INT64_C(4096) * 14336 * 5 / 8;

    for (int i = 0; i < COUNT_OF(layouts); i++) {
        for (int rows = 1; rows <= 4096; rows *= 16) {
            struct tile_sizes sizes = {1, rows, layouts[i].columns, 64};
            dotrt_plan *each_run =
                plan_for_h100(parse_at_sizes(layouts[i].text, sizes), (dotrt_plan_options){0});
            dotrt_plan *once = plan_for_h100(
                parse_at_sizes(layouts[i].text, sizes),
                (dotrt_plan_options){.constants = weights, .constant_count = layouts[i].constants});

            cr_expect_lt(each_run->arena_bytes, narrow, "layout %d, %d rows", i, rows);
            cr_expect_lt(packed_bytes(once), narrow, "layout %d, %d rows", i, rows);
            cr_expect_eq(once->steps.count - once->packing_steps, 1, "layout %d, %d rows", i, rows);
            dotrt_plan_release(each_run);
            dotrt_plan_release(once);
        }
    }
}

/* The forward pass and the gradient read one dequantised value. */
Test(repack, a_step_of_experts_keeps_them_narrow) {
    dotrt_plan *plan =
        plan_for_h100(parse_at_sizes(step_of_experts, (struct tile_sizes){8, 1024, 14336, 64}),
                      (dotrt_plan_options){0});

    cr_expect_str_eq(statistics_of(plan, "unshare"), "copied=2");
    cr_expect_lt(plan->arena_bytes, INT64_C(8) * 4096 * 14336);
    dotrt_plan_release(plan);
}
