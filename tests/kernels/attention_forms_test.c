/* A property test of the attention kernels. Each seed draws the sizes, the layout of the cache, a
 * mask, the way the softmax is written, and a tile config. The plan must be one attention kernel,
 * with at most a merge, and each block of its result must be close to that of f64. */
#include "tests/kernels/tile_check.h"

#include <math.h>
#include <stdlib.h>

#include "base/text.h"
#include "tests/support/generator.h"

/* The scores have the dimensions batch, head of keys, head within its group, query and key. */
struct form {
    struct generator random;
    struct text text;
    const char *type, *scores, *rows;
    int batch, heads, group, queries, keys, width, page;
    int parameters;
};

static int draw(struct form *form, int limit) {
    return (int)below(&form->random, limit);
}

#define DRAW_FROM(form, ...)                                                                       \
    (((const int[]){__VA_ARGS__})[draw(form, sizeof((int[]){__VA_ARGS__}) / sizeof(int))])

#define LINE(form, ...) (text_printf(&(form)->text, __VA_ARGS__), text_add(&(form)->text, "\n"))

static void add_splat(struct form *form, const char *name, const char *type, const char *shape,
                      double value) {
    LINE(form, "%s.one = %s[] constant(%g)\n%s = %s%s broadcast(%s.one), dimensions={}", name, type,
         value, name, type, shape, name);
}

/* Random integers from 0 up to the limit. */
static void add_integers(struct form *form, const char *name, const char *shape, int limit) {
    LINE(form, "%s.any = u32%s parameter(%d)", name, shape, form->parameters++);
    add_splat(form, arena_printf(form->text.arena, "%s.limit", name), "u32", shape, limit);
    LINE(form, "%s.low = remainder(%s.any, %s.limit)\n%s = s16%s convert(%s.low)", name, name, name,
         name, shape, name);
}

static void draw_sizes(struct form *form, int scale) {
    struct arena *arena = form->text.arena;
    bool decodes = draw(form, 3) == 0;

    form->type = draw(form, 2) ? "bf16" : "f16";
    form->batch = 1 + draw(form, 2 * scale);
    form->heads = 1 + draw(form, 2);
    form->group = DRAW_FROM(form, 1, 1, 2, 3);
    form->queries = 1 + draw(form, decodes ? 16 : 200 * scale / form->group);
    form->width = scale > 1 ? DRAW_FROM(form, 32, 64, 72, 80, 96, 128, 160, 256)
                            : DRAW_FROM(form, 16, 24, 72);
    form->page = DRAW_FROM(form, 0, 0, 0, 0, 0, 4, 16, 24, 128);
    form->keys = (int)round_up(130 + draw(form, (decodes ? 900 : 270) * scale),
                               form->page > 0 ? form->page : DRAW_FROM(form, 1, 8, 128));

    /* If the result's rows are as long as the scores', `fuse` moves a late division's sum there. */
    form->width -= form->width == form->keys ? 8 : 0;

    form->rows =
        arena_printf(arena, "[%d,%d,%d,%d]", form->batch, form->heads, form->group, form->queries);
    form->scores = arena_printf(arena, "[%d,%d,%d,%d,%d]", form->batch, form->heads, form->group,
                                form->queries, form->keys);
}

/* Adds keys or values, and returns their dimensions for an einsum. */
static const char *add_cache(struct form *form, const char *name) {
    int b = form->batch, h = form->heads, n = form->keys, d = form->width, page = form->page;

    if (page > 0) {
        LINE(form, "%s.pool = %s[9,%d,%d,%d] parameter(%d)", name, form->type, page, h, d,
             form->parameters++);
        LINE(form,
             "%s.pages = gather(%s.pool, table), offset_dims={2,3,4}, collapsed_slice_dims={0}, "
             "start_index_map={0}, index_vector_dim=2, slice_sizes={1,%d,%d,%d}",
             name, name, page, h, d);
        LINE(form, "%s = %s[%d,%d,%d,%d] reshape(%s.pages)", name, form->type, b, n, h, d, name);
        return "bnhd";
    }

    /* The widest heads need TMA, which cannot read transposed keys of an odd number. */
    int layout = DRAW_FROM(form, 0, 0, 1, d > 192 && n % 8 > 0 ? 1 : 2);
    LINE(form, "%s.once = %s[%d,%d,%d,%d] parameter(%d)", name, form->type, b, layout == 1 ? n : h,
         layout == 0   ? n
         : layout == 1 ? h
                       : d,
         layout == 2 ? n : d, form->parameters++);
    if (layout > 0) {
        LINE(form, "%s = copy(%s.once)", name, name);
        return layout == 1 ? "bnhd" : "bhdn";
    }

    LINE(form, "%s = %s[%d,%d,%d,%d,%d] broadcast(%s.once), dimensions={0,1,3,4}", name, form->type,
         b, h, form->group, n, d, name);
    return "bhgnd";
}

static void add_scores(struct form *form) {
    const char *shape = arena_printf(form->text.arena, "[%d,%d,%d,%d,%d]", form->batch, form->heads,
                                     form->group, form->queries, form->width);

    LINE(form, "given = %s%s parameter(%d)", form->type, shape, form->parameters++);
    LINE(form, "q = %s(given)", draw(form, 4) ? "copy" : "negate");
    if (form->page > 0)
        add_integers(
            form, "table",
            arena_printf(form->text.arena, "[%d,%d]", form->batch, form->keys / form->page), 9);

    const char *keys = add_cache(form, "k");
    LINE(form, "dots = f32%s einsum(q, k), equation=\"bhgmd,%s->bhgmn\"", form->scores, keys);
    add_splat(form, "scale", "f32", form->scores, 0.5);
    LINE(form, "capped = %s(dots)\nscores = multiply(capped, scale)",
         draw(form, 5) ? "copy" : "tanh");
}

/* Most of these leave some rows without a key. */
static void add_mask(struct form *form) {
    const char *shape = form->scores;
    int kind = draw(form, 7);

    LINE(form, "key = s16%s iota(), iota_dimension=4\nrow = s16%s iota(), iota_dimension=3", shape,
         shape);
    add_splat(form, "shift", "s16", shape, DRAW_FROM(form, 0, form->keys - form->queries, -3));
    add_splat(form, "window", "s16", shape, 1 + draw(form, 150));
    LINE(form, "query = add(row, shift)\ncausal = compare(key, query), direction=LE");

    if (kind == 0) {
        LINE(form, "seen = copy(causal)");
    } else if (kind == 1) {
        LINE(form, "back = subtract(query, key)\nnear = compare(back, window), direction=LT\nseen "
                   "= and(causal, near)");
    } else if (kind == 2) {
        LINE(form, "back = subtract(query, key)\nfar = abs(back)\nseen = compare(window, far), "
                   "direction=GT");
    } else if (kind == 3) {
        LINE(form, "ours = divide(query, window)\ntheirs = divide(key, window)\nseen = "
                   "compare(ours, theirs), direction=EQ");
    } else if (kind == 4) {
        add_integers(form, "length", arena_printf(form->text.arena, "[%d]", form->batch),
                     form->keys);
        LINE(form,
             "lengths = s16%s broadcast(length), dimensions={0}\n"
             "past = compare(key, lengths), direction=GE\nseen = not(past)",
             shape);
    } else if (kind == 5) {
        add_integers(form, "place", arena_printf(form->text.arena, "[%d]", form->queries),
                     form->keys / 2);
        LINE(form,
             "places = s16%s broadcast(place), dimensions={3}\nseen = compare(key, places), "
             "direction=LE",
             shape);
    } else {
        LINE(form, "any = s16[%d,%d] parameter(%d)", form->batch, form->keys, form->parameters++);
        LINE(form,
             "anys = s16%s broadcast(any), dimensions={0,4}\n"
             "real = compare(anys, window), direction=GT\nseen = and(causal, real)",
             shape);
    }
}

/* With minus infinity for masked scores, the statistics have the floors that PyTorch's back end
 * gives them. */
static void add_softmax(struct form *form) {
    bool has_mask = draw(form, 6) > 0, is_finite = draw(form, 2);

    add_mask(form);
    add_splat(form, "fill", "f32", form->scores, is_finite ? -1e30 : -INFINITY);
    LINE(form, has_mask ? "logits = select(seen, scores, fill)" : "logits = copy(scores)");

    add_splat(form, "floor", "f32", form->rows, is_finite ? -INFINITY : -3e38);
    add_splat(form, "one", "f32", form->rows, 1);
    LINE(form,
         "low = f32[] constant(-inf)\nzero = f32[] constant(0)\n"
         "top = reduce(logits, low), dimensions={4}, to_apply=maximum\nmost = maximum(top, floor)\n"
         "mosts = f32%s broadcast(most), dimensions={0,1,2,3}\n"
         "less = subtract(logits, mosts)\npowers = exponential(less)\n"
         "sum = reduce(powers, zero), dimensions={4}, to_apply=add",
         form->scores);
    LINE(form, is_finite ? "total = copy(sum)" : "total = maximum(sum, one)");
}

static void add_output(struct form *form) {
    const char *shape = arena_printf(form->text.arena, "[%d,%d,%d,%d,%d]", form->batch, form->heads,
                                     form->group, form->queries, form->width);
    const char *values = add_cache(form, "v");
    bool is_late = draw(form, 2), multiplies = draw(form, 3) == 0;
    const char *normalise = multiplies ? "multiply" : "divide";

    LINE(form, multiplies ? "factor = divide(one, total)" : "factor = copy(total)");
    LINE(form, "factors = f32%s broadcast(factor), dimensions={0,1,2,3}",
         is_late ? shape : form->scores);
    LINE(form, is_late ? "wide = copy(powers)" : "wide = %s(powers, factors)", normalise);
    LINE(form, "weights = %s%s convert(wide)", form->type, form->scores);
    LINE(form, "mixed = f32%s einsum(weights, v), equation=\"bhgmn,%s->bhgmd\"", shape, values);
    LINE(form, is_late ? "whole = %s(mixed, factors)" : "whole = copy(mixed)", normalise);
    LINE(form, "out = %s%s convert(whole)", form->type, shape);
}

static void check_form(dotrt_device *device, struct arena *arena, uint64_t seed) {
    struct form form = {.random.state = seed, .text.arena = arena};
    char *name = arena_printf(arena, "the form of seed %d", (int)seed);

    draw_sizes(&form, is_gpu(device) ? 3 : 1);
    add_scores(&form);
    add_softmax(&form);
    add_output(&form);

    struct tile_sizes sizes = {.multiprocessors = DRAW_FROM(&form, 0, 0, 1, 3)};
    struct tile_case tile_case = {
        name, form.text.bytes, 7, sizes, sizes, .is_inexact = true, .may_have_helpers = true};
    check_some_tile_config(device, "attention",
                           seed % 4 == 0 ? draw(&form, 10) : 10 + draw(&form, 7), &tile_case);
}

static dotrt_error *check_forms(dotrt_device *device, struct arena *arena, uint64_t first,
                                int count) {
    GUARD_ALLOCATIONS();

    for (uint64_t seed = first; seed < first + count; seed++)
        check_form(device, arena, seed);
    return NULL;
}

KERNEL_TEST(families, attention_forms_match_f64) {
    bool is_large = is_gpu(device) || getenv("DOTRT_LARGE_TESTS");
    struct arena arena = {0};

    ASSERT_OK(check_forms(device, &arena, 0, is_large ? 64 : 12));
    arena_release(&arena);
}
