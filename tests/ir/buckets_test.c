/* A bucket's program, and all that the passes make of it, equals the program that is specialized at
 * each size of the bucket. */
#include "tests/support/harness.h"

#include <inttypes.h>

#include "ir/dynamic/buckets.h"
#include "ir/dynamic/declare.h"
#include "ir/dynamic/size_rules.h"
#include "ir/formats/hlo/writer.h"
#include "ir/passes/passes.h"
#include "ir/reference/reference.h"
#include "tests/support/guard.h"
#include "tests/support/named_program.h"
#include "tests/support/random_program.h"

enum {
    MAX_NAMES = 64
};

#define SUM "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }\n"

static const char *text_of(struct arena *arena, const dotrt_program *program) {
    struct text text = {.arena = arena};
    hlo_write(&text, program);
    return text_string(&text);
}

/* ---- A bucket's program at one size ---- */

/* Copies a bucket's program with its symints evaluated, so that the shape rules verify them. */
static dotrt_error *evaluate_program(const dotrt_program *symbolic, const int64_t *sizes,
                                     dotrt_program **fixed) {
    TRY(program_create("fixed", fixed));
    (*fixed)->grid = symbolic->grid;

    for (int value = 0; value < symbolic->instructions.count; value++) {
        const struct instruction *instruction = program_at(symbolic, value);
        struct request request = request_like(instruction, instruction->operands);
        struct int_list list = *request_entries(&request);
        dotrt_shape shape = instruction->shape;
        int64_t dims[MAX_RANK];
        struct entries entries;

        for (int d = 0; d < shape.rank; d++) {
            symint dim = instruction_dim(instruction, d);
            dims[d] = sym_evaluate(dim, sizes);
            cr_assert(dim.value == shape.dims[d] && dims[d] <= dim.value);
            cr_assert(sym_is_fixed(dim) || dims[d] >= 2);
        }
        for (int i = 0; i < list.count; i++)
            entries.at[i] = sym(sym_evaluate(instruction_entry(instruction, list, i), sizes));

        TRY(shape_make(shape.type, shape.rank, dims, &shape));
        request_set_entries(&request, &entries, list.count);
        request.shape = &shape;
        request.dims = NULL;
        TRY_IN(program_add(*fixed, &request, &(int){0}), "%s", instruction->name);
    }

    for (int i = 0; i < symbolic->ports[DOTRT_RESULTS].count; i++)
        TRY(program_add_result(*fixed, symbolic->ports[DOTRT_RESULTS].items[i].value, NULL, -1));
    return NULL;
}

/* Every parameter holds 1, 2 or 4, which all types represent. */
static struct scalar read_parameter(const void *user, int value, const int64_t *index) {
    const struct instruction *parameter = program_at(user, value);
    uint64_t state = (uint64_t)shape_position(&parameter->shape, index);

    for (const char *c = parameter->name; *c; c++)
        state = 31 * state + (uint64_t)*c;
    struct scalar number = {.real = 1 << random_bits(&state) % 3};
    return scalar_convert(number, DOTRT_F64, parameter->shape.type);
}

static struct reference reference_of(struct arena *arena, const dotrt_program *program) {
    bool *observed = NEW_ARRAY(arena, bool, program->instructions.count);
    for (int value = 0; value < program->instructions.count; value++)
        observed[value] = program_at(program, value)->op == OP_PARAMETER;

    return (struct reference){arena,          program, .observed = observed,
                              read_parameter, program, .work_limit = 100000};
}

static bool same_results(struct arena *arena, const dotrt_program *a, const dotrt_program *b) {
    struct reference references[] = {reference_of(arena, a), reference_of(arena, b)};

    for (int i = 0; i < a->ports[DOTRT_RESULTS].count; i++) {
        int values[] = {a->ports[DOTRT_RESULTS].items[i].value,
                        b->ports[DOTRT_RESULTS].items[i].value};
        const dotrt_shape *shape = program_shape(a, values[0]);
        int64_t count = shape_elements(shape), index[MAX_RANK];
        if (!shape_same_dims(shape, program_shape(b, values[1])))
            return false;

        for (int64_t position = count - 1; position >= 0; position -= 1 + count / 4) {
            shape_index(shape, position, index);
            struct estimate expected = reference_operand(&references[0], values[0], index);
            struct estimate actual = reference_operand(&references[1], values[1], index);

            expected.bound += actual.bound;
            if (estimate_ratio(expected, shape->type, actual.value) > 1)
                return false;
        }
    }
    return true;
}

/* ---- Planning, as far as the passes over programs go ---- */

static program_pass *const passes[] = {
    remove_dead_code,
    fold_constants,
    eliminate_common_subexpressions,
    view_permutations,
    reassociate_dots,
    narrow_fp8_dots,
    unshare_dequantisations,
    concatenate_padded_sums,
    select_concatenations,
    concatenate_siblings,
    expand_dots,
    expand_collectives,
};

struct stages {
    struct size_range bucket[MAX_NAMES];
    dotrt_program *programs[1 + COUNT_OF(passes)]; /* the bucket's program, and each rewrite */
    int count;
    struct pass_statistics statistics;
};

static void release_stages(struct stages *stages) {
    while (stages->count > 0)
        dotrt_program_release(stages->programs[--stages->count]);
}

static void run_passes(struct stages *stages, bool reassociate) {
    GUARD_TEST();
    const dotrt_program *first = stages->programs[0];
    int32_t constants[MAX_NAMES];
    dotrt_plan_options options = {.reassociate = reassociate, .constants = constants};
    struct arena scratch = {0};

    for (int i = 1; i < min64(MAX_NAMES, first->ports[DOTRT_PARAMETERS].count); i++)
        constants[options.constant_count++] = i;

    for (int i = 0; i < COUNT_OF(passes); i++) {
        struct rewrite rewrite = {&scratch, stages->programs[stages->count - 1], &options, true,
                                  .statistics = &stages->statistics};
        ASSERT_OK(passes[i](&rewrite));
        if (rewrite.to.program)
            stages->programs[stages->count++] = rewrite.to.program;
    }
    arena_release(&scratch);
}

/* Leaves no stages if the program is invalid at the sizes. */
static void plan_stages(dotrt_program *general, const int64_t *sizes, bool reassociate,
                        struct stages *stages) {
    *stages = (struct stages){0};
    dotrt_error *error = bucket_begin(general, sizes, stages->bucket);

    while (!error) {
        error = program_for_bucket(general, sizes, stages->bucket, &stages->programs[0]);
        if (error)
            break;

        stages->count = 1;
        run_passes(stages, reassociate);
        if (!bucket_apply_guards(stages->programs[0], sizes, stages->bucket))
            break;
        release_stages(stages);
    }
    dotrt_error_free(error);
}

static void expect_same_instruction(const struct instruction *a, const struct instruction *b) {
    struct request requests[] = {request_like(a, NULL), request_like(b, NULL)};
    const struct int_list *lists[] = {request_entries(&requests[0]), request_entries(&requests[1])};

    cr_assert(shape_same_dims(&a->shape, &b->shape), "%s", a->name);
    cr_assert_eq(lists[0]->count, lists[1]->count);
    for (int i = 0; i < lists[0]->count; i++)
        cr_assert_eq(lists[0]->items[i], lists[1]->items[i], "%s", a->name);
}

/* An expansion leaves out the steps that do nothing at a size, so only requests are compared. */
static void expect_same_requests(const dotrt_program *general, const dotrt_program *a,
                                 const dotrt_program *b) {
    for (int value = 0, in_a = 0, in_b = 0; value < general->instructions.count; value++) {
        const struct instruction *declared = program_declared(general, value);
        if (!declared)
            continue;

        while (in_a < a->instructions.count &&
               strcmp(program_at(a, in_a)->name, declared->name) != 0)
            in_a++;
        while (in_b < b->instructions.count &&
               strcmp(program_at(b, in_b)->name, declared->name) != 0)
            in_b++;
        if (in_a < a->instructions.count && in_b < b->instructions.count)
            expect_same_instruction(program_at(a, in_a), program_at(b, in_b));
    }
}

static bool has_variable(const dotrt_program *general, const struct size_range *bucket) {
    for (int i = 0; i < general->dimensions.count; i++) {
        if (bucket[i].lowest < bucket[i].highest)
            return true;
    }
    return false;
}

/* Returns true if the program is valid at the sizes, and their bucket has a variable. */
static bool check_sizes(dotrt_program *general, const int64_t *sizes, bool reassociate) {
    GUARD_TEST();
    struct arena arena = {0};
    struct stages stages;
    dotrt_program *specialized = NULL;
    const char *where = arena_printf(&arena, "at %s in\n%s", sizes_text(general, sizes).string,
                                     text_of(&arena, general));

    plan_stages(general, sizes, reassociate, &stages);
    dotrt_error_free(program_specialize(general, sizes, &specialized));
    cr_assert_eq(stages.count > 0, specialized != NULL, "the verdicts differ %s", where);
    cr_assert(bucket_contains(general, stages.bucket, sizes), "%s", where);

    for (int i = 0; i < stages.count; i++) {
        dotrt_program *fixed;
        dotrt_error *error = evaluate_program(stages.programs[i], sizes, &fixed);
        cr_assert(!error, "stage %d: %s %s", i, dotrt_error_message(error), where);

        if (i == 0)
            expect_same_requests(general, fixed, specialized);
        cr_assert(same_results(&arena, specialized, fixed), "stage %d differs %s", i, where);
        dotrt_program_release(fixed);
    }

    bool is_symbolic = stages.count > 0 && has_variable(general, stages.bucket);
    release_stages(&stages);
    dotrt_program_release(specialized);
    arena_release(&arena);
    return is_symbolic;
}

/* Counts like an odometer through the sizes of the names that have no tie. */
static bool next_sizes(const dotrt_program *general, int64_t *sizes) {
    for (int i = 0; i < general->dimensions.count; i++) {
        if (rule_is_tie(&general->size_rules[i]))
            continue;
        if (++sizes[i] <= general->dimensions.items[i].value)
            return true;
        sizes[i] = 0;
    }
    return false;
}

/* ---- Ordinary programs ---- */

static const char *const ordinary[] = {
    /* A decoder's attention, with a cache, heads and a causal mask. */
    SUM "ENTRY main { x = f32[b<=4,t<=8,8] parameter(0)\n w = f32[8,8] parameter(1)\n"
        "cache = f32[b,2,past<=8,4] parameter(2)\n rows = f32[b*t,8] reshape(x)\n"
        "q = dot(rows, w), " BY_COLUMNS "\n split = f32[b,t,?,4] reshape(q)\n"
        "heads = transpose(split), dimensions={0,2,1,3}\n"
        "keys = concatenate(cache, heads), dimensions={2}\n"
        "s = einsum(heads, keys), equation=\"bhtd,bhsd->bhts\"\n"
        "i = s32[b,2,t,past+t] iota(), iota_dimension=2\n"
        "j = s32[b,2,t,past+t] iota(), iota_dimension=3\n seen = compare(i, j), direction=GE\n"
        "none = f32[b,2,t,past+t] constant(0)\n p = select(seen, s, none)\n"
        "ROOT y = einsum(p, keys), equation=\"bhts,bhsd->bthd\" }",

    /* A mean, an argmax, a diagonal and a semiring. */
    SUM "ENTRY main { x = f32[n<=40,3] parameter(0)\n zero = f32[] constant(0)\n"
        "total = reduce(x, zero), dimensions={0}, to_apply=sum\n"
        "count = get-dimension-size(x), dimensions={0}\n real = f32[] convert(count)\n"
        "counts = f32[3] broadcast(real), dimensions={}\n mean = divide(total, counts)\n"
        "best = argmax(x), dimensions={0}\n gram = dot(x, x), " BY_ROWS "\n"
        "trace = einsum(gram), equation=\"ii->i\"\n"
        "near = dot(x, x), " BY_ROWS ", semiring=min_plus\n"
        "ROOT all = tuple(mean, best, trace, near) }",

    /* Shifted rows, strided slices, pads and a bitcast. */
    "x = f32[b<=8,t<=24,4] parameter(0)\n one = f32[] constant(1)\n"
    "later = slice(x), slice={[0:8], [1:24], [0:4]}\n rows = f32[?,4] reshape(later)\n"
    "thin = slice(x), slice={[0:8], [0:24:3], [0:4:2]}\n"
    "wide = pad(thin, one), padding=0_0x1_2_1x0_0\n back = reverse(wide), dimensions={1}\n"
    "halves = u16[b,t,8] bitcast(x)\n all = tuple(rows, back, halves)",

    /* Slices and windows by formulas, from the end, and of whole dimensions. */
    "x = f32[b<=8,t<=24] parameter(0)\n table = f32[64] parameter(1)\n at = s32[] parameter(2)\n"
    "first = slice(table), slice={[b:b+t]}\n last = slice(x), slice={[0:b], [-1:t]}\n"
    "one = dynamic-slice(x, at, at), dynamic_slice_sizes={8,1}\n zero = f32[] constant(0)\n"
    "wide = pad(first, zero), padding=(b)_1\n all = tuple(wide, last, one)",

    /* Sizes as operands, and a static operand that is cut to a named size. */
    "x = f32[n<=40,2] parameter(0)\n table = f32[40,2] parameter(1)\n"
    "sum = f32[<=40,2] add(x, table)\n size = get-dimension-size(x), dimensions={0}\n"
    "cut = set-dimension-size(table, size), dimensions={0}\n two = s32[] constant(2)\n"
    "twice = multiply(size, two)\n flat = dynamic-reshape(cut, twice)\n"
    "grown = set-dimension-size(x, twice), dimensions={0}\n all = tuple(sum, flat, grown)",

    /* Siblings, a chain of dots, and splats that are equal only at the bound. */
    "x = f32[n<=40,6] parameter(0)\n u = f32[6,40] parameter(1)\n v = f32[6,5] parameter(2)\n"
    "w = f32[40,1] parameter(3)\n a = dot(x, u), " BY_COLUMNS "\n b = dot(x, v), " BY_COLUMNS "\n"
    "u2 = f32[6,2] parameter(4)\n c = dot(x, u2), " BY_COLUMNS
    "\n d = negate(b)\n e = dot(a, w), " BY_COLUMNS "\n"
    "p = f32[n] constant(2)\n q = f32[40] constant(2)\n pp = add(p, p)\n qq = add(q, q)\n"
    "i = s32[n] iota(), iota_dimension=0\n j = s32[40] iota(), iota_dimension=0\n"
    "ii = negate(i)\n jj = negate(j)\n again = negate(j)\n f = negate(c)\n"
    "all = tuple(d, e, f, pp, qq, ii, jj, again)",

    /* Dots that are split, with k in chunks. */
    "x = f32[2,k<=420] parameter(0)\n w = f32[k,3] parameter(1)\n"
    "y = dot(x, w), " BY_COLUMNS ", algorithm=dot_tf32_tf32_f32_x3",
    "x = f32[m<=20,400] parameter(0)\n w = f32[400,3] parameter(1)\n"
    "y = dot(x, w), " BY_COLUMNS ", algorithm=dot_tf32_tf32_f32_x3",

    /* Scaled and dequantized dots. */
    "x = f8e4m3fn[m<=20,64] parameter(0)\n w = f8e4m3fn[8,64] parameter(1)\n"
    "blocks = f8e8m0fnu[m,2] parameter(2)\n columns = f32[2,1] parameter(3)\n"
    "y = scaled-dot(x, w, blocks, columns), " BY_ROWS "\n"
    "s = bf16[] parameter(4)\n ss = bf16[m,64] broadcast(s), dimensions={}\n"
    "xw = bf16[m,64] convert(x)\n xs = multiply(xw, ss)\n ww = bf16[8,64] convert(w)\n"
    "z = dot(xs, ww), " BY_ROWS "\n all = tuple(y, z)",

    /* A regular permutation, and a dequantised operand that two dots share. */
    "q = s8[m<=20,4] parameter(0)\n w = bf16[3,4] parameter(1)\n x = bf16[m,4] convert(q)\n"
    "order = s32[4] constant({0, 2, 1, 3})\n"
    "mixed = gather(x, order), offset_dims={0}, collapsed_slice_dims={1}, start_index_map={1}, "
    "index_vector_dim=1, slice_sizes={m,1}\n"
    "y = dot(x, w), " BY_ROWS "\n z = dot(mixed, w), " BY_ROWS "\n all = tuple(y, z)",

    /* An embedding, a cache's update, a ragged dot, a solve and a custom call. */
    "ids = s32[n<=40] parameter(0)\n table = f32[9,4] parameter(1)\n cache = f32[64,4] "
    "parameter(2)\n"
    "at = s32[] parameter(3)\n w = f32[2,4,3] parameter(4)\n a = f32[n,n] parameter(5)\n"
    "x = gather(table, ids), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, "
    "index_vector_dim=1, slice_sizes={1,4}\n new = dynamic-update-slice(cache, x, at, at)\n"
    "groups = s32[2] constant({3, 9})\n"
    "routed = ragged-dot(x, w, groups), lhs_contracting_dims={1}, rhs_contracting_dims={1}, "
    "lhs_ragged_dims={0}, rhs_group_dims={0}\n"
    "solved = triangular-solve(a, x), left_side=true, lower=true\n"
    "own = f32[n,4] custom-call(x), custom_call_target=\"own\"\n"
    "all = tuple(new, routed, solved, own)",

    "x = f32[n<=64,8] parameter(0)\n z = f32[n,8] parameter(1)\n"
    "o = f32[] constant(0)\n a = pad(x, o), padding=0_0x0_8\n b = pad(z, o), padding=0_0x8_0\n"
    "both = add(a, b)\n y = negate(both)",

    /* Names that are tied: equal names, a sum and a product. */
    "k = f32[<=12,2] parameter(0)\n v = f32[<=12,2] parameter(1)\n x = f32[<=8,2] parameter(2)\n"
    "mask = f32[<=20,2] parameter(3)\n flat = f32[<=16] parameter(4)\n"
    "kx = concatenate(k, x), dimensions={0}\n vx = concatenate(v, x), dimensions={0}\n"
    "both = add(kx, vx)\n masked = add(both, mask)\n own = f32[?] reshape(x)\n"
    "sum = add(own, flat)\n all = tuple(masked, sum)",

    /* Blocks, blocks of blocks, and the even and the odd rows. */
    "x = f32[n<=192,2] parameter(0)\n y = f32[m<=192,2] parameter(1)\n"
    "xb = f32[?,6] reshape(x)\n yb = f32[?,6] reshape(y)\n sum = add(xb, yb)\n"
    "pairs = f32[?,2,6] reshape(sum)",
    "x = f32[n<=80,4] parameter(0)\n even = slice(x), slice={[0:80:2], [0:4]}\n"
    "odd = slice(x), slice={[1:80:2], [0:4]}\n sum = add(even, odd)",
    "x = f8e4m3fn[2,k<=512] parameter(0)\n s = f32[2,blocks<=128] parameter(1)\n"
    "y = scaled-dot(x, x, s, s), " BY_ROWS,

    /* A reduction between ranks that no library has. */
    "HloModule m, replica_count=2\n"
    "most { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = maximum(a, b) }\n"
    "ENTRY main { x = f32[n<=40,4] parameter(0)\n"
    "y = reduce-scatter(x), dimensions={0}, to_apply=most\n"
    "ROOT z = all-gather(y), dimensions={0} }",
};

Test(buckets, ordinary_programs_are_right_at_every_size) {
    for (int i = 0; i < COUNT_OF(ordinary); i++) {
        dotrt_program *general = parse("%s", ordinary[i]);
        int64_t sizes[MAX_NAMES] = {0};

        do {
            if (apply_ties(general, sizes))
                check_sizes(general, sizes, true);
        } while (next_sizes(general, sizes));
        dotrt_program_release(general);
    }
}

Test(buckets, ordinary_programs_need_no_guard_at_their_bounds) {
    struct pass_statistics fired = {0};

    for (int i = 0; i < COUNT_OF(ordinary); i++) {
        dotrt_program *general = parse("%s", ordinary[i]);
        struct size_range first[MAX_NAMES];
        int64_t sizes[MAX_NAMES] = {0};
        struct stages stages;

        for (int name = 0; name < general->dimensions.count; name++)
            sizes[name] = general->dimensions.items[name].value;
        ASSERT_OK(bucket_begin(general, sizes, first));
        plan_stages(general, sizes, true, &stages);

        cr_assert_gt(stages.count, 0);
        for (int name = 0; name < general->dimensions.count; name++)
            cr_expect_eq(stages.bucket[name].lowest, first[name].lowest, "%s", ordinary[i]);

        /* The aligned sizes of a small bound are too few to share a bucket. */
        for (int name = 0; name < general->dimensions.count; name++)
            sizes[name] -= general->size_rules[name].period;
        cr_assert(apply_ties(general, sizes));
        ASSERT_OK(bucket_begin(general, sizes, first));

        release_stages(&stages);
        plan_stages(general, sizes, true, &stages);
        cr_expect(stages.count > 0 && has_variable(general, stages.bucket), "%s", ordinary[i]);
        for (int name = 0; name < general->dimensions.count; name++)
            cr_expect(stages.bucket[name].lowest == first[name].lowest &&
                          stages.bucket[name].highest == first[name].highest,
                      "%s", ordinary[i]);

        for (int stat = 0; stat < STAT_COUNT; stat++)
            fired.counts[stat] += stages.statistics.counts[stat];
        release_stages(&stages);
        dotrt_program_release(general);
    }

    for (int stat = STAT_FOLDED; stat <= STAT_SIBLING; stat++)
        cr_expect_gt(fired.counts[stat], 0, "no program tests the pass with statistic %d", stat);
}

Test(buckets, a_symbolic_export_needs_no_guard) {
    dotrt_program *general;
    struct stages stages;
    ASSERT_OK(dotrt_program_load(TESTS_DIR "/formats/symbolic.mlir", &general));

    for (int64_t t = 0; t <= 12; t++)
        check_sizes(general, (int64_t[]){6, t}, false);

    plan_stages(general, (int64_t[]){101, 10}, false, &stages);
    cr_expect(stages.bucket[0].lowest <= 98 && stages.bucket[0].highest >= 111);
    cr_expect(stages.bucket[1].lowest == 9 && stages.bucket[1].highest >= 11);
    release_stages(&stages);
    dotrt_program_release(general);
}

/* ---- Programs that need guards ---- */

static const char *const guarded[] = {
    /* A slice that ends, and a slice that starts, within the range. */
    "x = f32[n<=64] parameter(0)\n a = slice(x), slice={[0:37]}\n b = slice(x), slice={[51:64]}\n"
    "all = tuple(a, b)",

    /* Valid only while the update fits. */
    "x = f32[n<=24] parameter(0)\n u = f32[m<=20] parameter(1)\n at = s32[] parameter(2)\n"
    "y = dynamic-update-slice(x, u, at)",

    /* A dimension that falls as the size rises, and one that is a remainder. */
    "x = f32[n<=40] parameter(0)\n size = get-dimension-size(x), dimensions={0}\n"
    "most = s32[] constant(44)\n rest = subtract(most, size)\n seven = s32[] constant(7)\n"
    "y = s32[?] dynamic-broadcast(size, rest), dimensions={}\n odd = remainder(size, seven)\n"
    "z = s32[?] dynamic-broadcast(size, odd), dimensions={}\n all = tuple(y, z)",

    /* Only the product is cut into blocks. */
    "x = f32[b<=12,t<=24] parameter(0)\n y = f32[?,4] reshape(x)",
};

Test(buckets, guarded_programs_are_right_at_every_size) {
    for (int i = 0; i < COUNT_OF(guarded); i++) {
        dotrt_program *general = parse("%s", guarded[i]);
        int64_t sizes[MAX_NAMES] = {0};

        do
            check_sizes(general, sizes, false);
        while (next_sizes(general, sizes));
        dotrt_program_release(general);
    }
}

Test(buckets, random_programs_are_right_at_random_sizes) {
    int symbolic = 0;

    for (uint64_t seed = 0; seed < 1200; seed++) {
        dotrt_program *program, *general;
        ASSERT_OK(random_program(seed % (RECIPE_INDEXING + 1), seed, &program));
        ASSERT_OK(name_dimensions(program, seed / 4, &general));

        for (uint64_t state = seed, tries = 0; general->dimensions.count > 0 && tries < 4;
             tries++) {
            int64_t sizes[MAX_NAMES];
            cr_assert_leq(general->dimensions.count, MAX_NAMES);

            for (int i = 0; i < general->dimensions.count; i++) {
                int64_t bound = general->dimensions.items[i].value;
                int64_t step = general->size_rules[i].period;
                sizes[i] = bound - step * (int64_t)(random_bits(&state) % (bound / step + 1));
            }
            if (tries == 0 || apply_ties(general, sizes))
                symbolic += check_sizes(general, sizes, false);
        }
        dotrt_program_release(general);
        dotrt_program_release(program);
    }
    cr_expect_gt(symbolic, 600, "only %d buckets had a variable", symbolic);
}

/* ---- The partition ---- */

struct census {
    struct arena arena;
    dotrt_program *general;
    LIST(struct size_range *) buckets;
};

static dotrt_error *add_bucket(void *context, const int64_t *sizes, struct size_range *bucket) {
    GUARD_ALLOCATIONS();
    struct census *census = context;
    int count = census->general->dimensions.count;
    dotrt_program *program = NULL;

    TRY(bucket_begin(census->general, sizes, bucket));
    dotrt_error_free(program_for_bucket(census->general, sizes, bucket, &program));
    dotrt_program_release(program);

    APPEND(&census->arena, &census->buckets,
           arena_copy(&census->arena, bucket, count, sizeof *bucket));
    return NULL;
}

static void expect_partition(const char *text, int64_t from) {
    struct census census = {.general = parse("%s", text)};
    int count = census.general->dimensions.count;
    int64_t lowest[MAX_NAMES], highest[MAX_NAMES], sizes[MAX_NAMES] = {0};

    for (int i = 0; i < count; i++) {
        highest[i] = census.general->dimensions.items[i].value;
        lowest[i] = min64(from, highest[i]);
    }
    ASSERT_OK(for_each_bucket(census.general, lowest, highest, add_bucket, &census));
    int visited = census.buckets.count;

    do {
        struct size_range own[MAX_NAMES];
        bool is_asked = apply_ties(census.general, sizes);
        int holders = 0;

        for (int i = 0; i < count; i++)
            is_asked &= sizes[i] >= lowest[i];
        if (!is_asked)
            continue;

        ASSERT_OK(add_bucket(&census, sizes, own));
        for (int i = 0; i < visited; i++) {
            bool holds = bucket_contains(census.general, census.buckets.items[i], sizes);
            holders += holds;
            for (int name = 0; holds && name < count; name++)
                cr_assert(own[name].lowest == census.buckets.items[i][name].lowest &&
                          own[name].highest == census.buckets.items[i][name].highest);
        }
        cr_assert_eq(holders, 1, "%d buckets hold %s in\n%s", holders,
                     sizes_text(census.general, sizes).string, text);
    } while (next_sizes(census.general, sizes));

    dotrt_program_release(census.general);
    arena_release(&census.arena);
}

Test(buckets, each_size_lies_in_exactly_one_enumerated_bucket) {
    for (int from = 0; from <= 6; from += 6) {
        for (int i = 0; i < COUNT_OF(ordinary); i++)
            expect_partition(ordinary[i], from);
        for (int i = 0; i < COUNT_OF(guarded); i++)
            expect_partition(guarded[i], from);
    }
}

static void expect_range(const char *text, int64_t size, struct size_range expected) {
    dotrt_program *general = parse("%s", text);
    struct size_range range;

    ASSERT_OK(bucket_begin(general, &size, &range));
    cr_expect(range.lowest == expected.lowest && range.highest == expected.highest &&
                  range.step == expected.step && range.skipped == expected.skipped,
              "%" PRId64 " lies in %" PRId64 " to %" PRId64 " by %" PRId64 " in\n%s", size,
              range.lowest, range.highest, range.step, text);
    dotrt_program_release(general);
}

Test(buckets, ranges_grow_by_a_quarter_and_keep_aligned_sizes_apart) {
    const char *rows = "x = f16[n<=700,768] parameter(0)\n y = negate(x)";
    const char *columns = "x = f16[768,n<=700] parameter(0)\n y = negate(x)";
    const char *decode =
        "x = f16[n<=700,8] parameter(0)\n y = f16[1,8] parameter(1)\n"
        "z = concatenate(x, y), dimensions={0}\n t = transpose(z), dimensions={1,0}";
    static const int64_t edges[][2] = {{0, 0},   {1, 1},   {2, 2},   {3, 4},     {5, 8},    {9, 12},
                                       {29, 32}, {33, 40}, {65, 80}, {513, 640}, {641, 700}};

    for (int i = 0; i < 2 * COUNT_OF(edges); i++)
        expect_range(rows, edges[i / 2][i % 2],
                     (struct size_range){edges[i / 2][0], edges[i / 2][1], .step = 1});

    expect_range(columns, 528, (struct size_range){520, 640, .step = 8});
    expect_range(columns, 529, (struct size_range){513, 639, 1, .skipped = 8});
    expect_range(decode, 527, (struct size_range){519, 639, .step = 8});
}

Test(buckets, rows_of_bytes_have_three_classes_of_alignment) {
    const char *bytes = "x = s8[768,n<=700] parameter(0)\n y = negate(x)";
    const char *longer = "x = s8[n<=300] parameter(0)\n y = s8[4,n+3] parameter(1)\n"
                         "z = negate(y)";

    expect_range(bytes, 528, (struct size_range){528, 640, .step = 16});
    expect_range(bytes, 536, (struct size_range){520, 632, 8, .skipped = 16});
    expect_range(bytes, 537, (struct size_range){513, 639, 1, .skipped = 8});

    expect_partition(bytes, 0);
    expect_partition(longer, 6);
}

Test(buckets, sizes_that_disagree_are_refused_by_name) {
    dotrt_program *general =
        parse("k = f32[past<=12] parameter(0)\n x = f32[t<=8] parameter(1)\n"
              "mask = f32[total<=20] parameter(2)\n kx = concatenate(k, x), dimensions={0}\n"
              "masked = add(kx, mask)");
    struct size_range bucket[3];

    expect_error(bucket_begin(general, (int64_t[]){6, 5, 12}, bucket), DOTRT_INVALID,
                 "'total' is 12, but 'past+t' is 11");
    expect_error(bucket_begin(general, (int64_t[]){6, 5, 12}, bucket), DOTRT_INVALID, "'masked'");

    ASSERT_OK(bucket_begin(general, (int64_t[]){6, 5, 11}, bucket));
    cr_expect(bucket_contains(general, bucket, (int64_t[]){7, 6, 13}));
    cr_expect_not(bucket_contains(general, bucket, (int64_t[]){7, 6, 12}));
    dotrt_program_release(general);
}

Test(buckets, a_tied_size_of_1_still_broadcasts) {
    dotrt_program *general = parse("x = f32[n<=8] parameter(0)\n y = f32[m<=8] parameter(1)\n"
                                   "z = einsum(x, y), equation=\"i,i->i\"");

    cr_expect(check_sizes(general, (int64_t[]){6, 1}, false));
    check_sizes(general, (int64_t[]){1, 6}, false);
    dotrt_program_release(general);
}

Test(buckets, thousands_of_names_are_tied_to_one) {
    GUARD_TEST();
    struct arena arena = {0};
    struct text text = {.arena = &arena};

    text_add(&text, "s0 = f32[<=512,8] parameter(0)\n");
    for (int i = 1; i < MAX_DIMENSIONS; i++)
        text_printf(&text, "p%d = f32[n%d<=512,8] parameter(%d)\n s%d = add(p%d, s%d)\n", i, i, i,
                    i, i, i - 1);

    dotrt_program *general, *program;
    ASSERT_OK(dotrt_program_parse(text_string(&text), strlen(text.bytes), "many", &general));
    struct size_range *bucket = NEW_ARRAY(&arena, struct size_range, MAX_DIMENSIONS);
    int64_t *sizes = NEW_ARRAY(&arena, int64_t, MAX_DIMENSIONS);

    sizes[0] = 100;
    cr_assert(apply_ties(general, sizes));
    ASSERT_OK(bucket_begin(general, sizes, bucket));
    ASSERT_OK(program_for_bucket(general, sizes, bucket, &program));
    cr_expect(bucket[MAX_DIMENSIONS - 1].lowest == 97 && bucket[MAX_DIMENSIONS - 1].highest == 112);

    dotrt_program_release(program);
    dotrt_program_release(general);
    arena_release(&arena);
}
