/* The solver for attentions of 16-bit operands; see thunks/fusion/attention.h. */
#include "runtime/cuda/solvers/family.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"

enum {
    MAX_SCORERS = 2,

    SQUARE = 16,
    BOX_WIDTH = 64,   /* of a swizzled panel, */
    SWIZZLED_RUN = 8, /* and the elements that stay together there */
    NARROWEST_WIDE_PRODUCT = 32,
    WIDEST_WIDE_PRODUCT = 256,

    SOFTMAX_OPERATIONS = 3, /* for each score */
    OTHER_REGISTERS = 56,
    OTHER_WIDE_REGISTERS = 40,
    STAGING_WEIGHT = 2, /* each element on its way also has an address */
};

struct shape {
    int warps, down, keys; /* a warp has `down` times 16 rows */
    bool is_wide;          /* it uses Hopper's wide products */
};

static const struct shape shapes[] = {
    {4, 2, 64}, {4, 1, 64}, {8, 1, 64},       {4, 1, 32},       {1, 1, 32},
    {8, 1, 32}, {4, 1, 16}, {4, 1, 64, true}, {8, 1, 64, true}, {8, 1, 128, true},
};

static const double math_efficiency = 0.9;

/* An epilogue that stays in registers runs faster than the model's usual mix. */
static const double score_share = 0.3;

/* What the last block on a multiprocessor waits for each key, with no other to fill the gaps. */
static const double lone_key_seconds = 2.5e-9;

/* Wide products leave the warps free, but a block that has no other beside it waits for them. */
static const double wide_math_share = 0.55, wide_cache_share = 0.7, lone_block_margin = 1.15;

/* The members, with their vectors shortened to suit the panels. */
struct layout {
    struct outline scorers[MAX_SCORERS], mixing;
    int scorer_count;
    const struct shape *shape;
    int64_t rows, width; /* of a block */
};

static struct outline outline_for_panels(const dotrt_plan *plan, const struct thunk *member,
                                         const struct shape *shape, const int *alignments) {
    struct outline outline = outline_product(plan, member, alignments);
    int run = shape->is_wide ? SWIZZLED_RUN : SQUARE;

    limit_vector(&outline.sides[ACCESS_LHS], ACCESS_LHS, SQUARE, SQUARE);
    limit_vector(&outline.sides[ACCESS_RHS], ACCESS_RHS, run, run);
    return outline;
}

static int64_t round_width(const struct shape *shape, int64_t width) {
    if (!shape->is_wide)
        return round_up(width, SQUARE);
    return round_up(width, width > NARROWEST_WIDE_PRODUCT ? BOX_WIDTH : NARROWEST_WIDE_PRODUCT);
}

static struct layout fit(const dotrt_plan *plan, const struct thunk *attention, int shape,
                         const int *alignments) {
    struct thunk *const *members = attention->members.items;
    struct layout layout = {.scorer_count = attention->members.count - 1,
                            .shape = &shapes[shape - 1]};

    for (int i = 0; i < layout.scorer_count; i++)
        layout.scorers[i] = outline_for_panels(plan, members[i], layout.shape, alignments);
    layout.mixing =
        outline_for_panels(plan, members[layout.scorer_count], layout.shape, alignments);

    layout.rows = (int64_t)SQUARE * layout.shape->down * layout.shape->warps;
    layout.width = round_width(layout.shape, layout.mixing.n);
    return layout;
}

static int64_t depth_of(const struct outline *scorer) {
    return round_up(scorer->k, SQUARE);
}

static bool has_half_core(const struct outline *outline) {
    return outline->has_core && type_bits(outline->element) == 16;
}

static bool suits(const struct layout *layout) {
    const struct outline *mixing = &layout->mixing;
    int architecture = mixing->target->architecture;

    for (int i = 0; i < layout->scorer_count; i++) {
        if (!has_half_core(&layout->scorers[i]))
            return false;
    }
    if (layout->shape->is_wide && (architecture != HOPPER || layout->width > WIDEST_WIDE_PRODUCT))
        return false;

    return architecture >= AMPERE && has_half_core(mixing) &&
           mixing->sides[ACCESS_LHS].type == mixing->element;
}

/* ---- Measuring ------------------------------------------------------------------------------- */

/* Of a member's right operand, in one stage. */
static int64_t stage_bytes(const struct layout *layout, const struct outline *member, int64_t lines,
                           int64_t depth) {
    const struct side *side = &member->sides[ACCESS_RHS];
    if (!layout->shape->is_wide)
        return panel_bytes(side, member->element, lines, depth);

    int64_t elements = side->along == ROLE_N ? round_up(lines, BOX_WIDTH) * depth
                                             : lines * round_up(depth, BOX_WIDTH);
    return elements * type_bytes(member->element);
}

static int64_t shared_bytes(const struct layout *layout) {
    int keys = layout->shape->keys;
    int64_t queries = 0, stage = stage_bytes(layout, &layout->mixing, layout->width, keys);

    for (int i = 0; i < layout->scorer_count; i++) {
        const struct outline *scorer = &layout->scorers[i];

        queries += panel_bytes(&scorer->sides[ACCESS_LHS], scorer->element, layout->rows,
                               depth_of(scorer));
        stage += stage_bytes(layout, scorer, keys, depth_of(scorer));
    }
    return max64(stage + (layout->shape->is_wide ? stage + queries : max64(stage, queries)),
                 results_bytes(&layout->mixing, sizeof(float), layout->rows, layout->width));
}

static int registers(const struct layout *layout) {
    const struct shape *shape = layout->shape;
    int threads = WARP * shape->warps;
    int64_t each_down = layout->width / 2;
    int64_t staging =
        staging_registers(&layout->mixing, ACCESS_RHS, shape->keys * layout->width, threads);

    for (int i = 0; i < layout->scorer_count; i++) {
        const struct outline *scorer = &layout->scorers[i];

        each_down += depth_of(scorer) / 4 + shape->keys / 2;
        staging += staging_registers(scorer, ACCESS_RHS, shape->keys * depth_of(scorer), threads);
    }
    return (shape->is_wide ? OTHER_WIDE_REGISTERS : OTHER_REGISTERS) +
           (int)min64(shape->down * each_down + STAGING_WEIGHT * staging, INT16_MAX);
}

static void count_operand(struct effort *effort, const struct outline *outline, int index,
                          double points) {
    effort_add_side(effort, outline, index, points, outline->sides[index].vector, 64);
}

static struct effort measure(const struct layout *layout, const struct softmax *softmax) {
    const struct outline *mixing = &layout->mixing;
    const struct shape *shape = layout->shape;
    double passes = softmax->rounds_weights ? 2 : 1;
    double tiles = (double)divide_up(mixing->k, shape->keys), keys = tiles * shape->keys;
    double rows = (double)mixing->batch * (double)mixing->m;

    struct effort effort = {
        .blocks = (double)mixing->batch * (double)divide_up(mixing->m, layout->rows),
        .threads = WARP * shape->warps,
        .registers = registers(layout),
        .shared_bytes = shared_bytes(layout),
        .block_seconds = MEMORY_LATENCY * (2 + passes * tiles / 8),
        .lone_seconds = passes * (double)mixing->k * lone_key_seconds,
    };

    double scores = effort.blocks * (double)layout->rows * keys, depths = (double)layout->width;
    count_operand(&effort, mixing, ACCESS_RHS, effort.blocks * keys * (double)mixing->n);
    count_operand(&effort, mixing, ACCESS_RESULT, rows * (double)mixing->n);

    /* A second pass finds no maximum. */
    double operations = softmax->exists ? SOFTMAX_OPERATIONS + passes - 1 : 0;

    for (int i = 0; i < layout->scorer_count; i++) {
        const struct outline *scorer = &layout->scorers[i];
        double depth = (double)scorer->k;

        count_operand(&effort, scorer, ACCESS_LHS, rows * depth);
        count_operand(&effort, scorer, ACCESS_RHS, passes * effort.blocks * keys * depth);
        effort.cache_bytes += passes * scores * scorer->sides[ACCESS_RESULT].point_bytes;
        operations += passes * score_share * scorer->sides[ACCESS_RESULT].operations;
        depths += passes * (double)depth_of(scorer);
    }

    effort.instructions += scores * operations;
    effort.math_seconds = 2 * scores * depths /
                          (math_efficiency * tensor_core_rate(mixing->target, mixing->element)) *
                          (shape->is_wide    ? wide_math_share
                           : shape->down > 1 ? 1
                                             : 1.2);

    if (shape->is_wide) {
        effort.cache_bytes *= wide_cache_share;
        effort.margin = effort_residents(&effort, mixing->target) > 1 ? 1 : lone_block_margin;
    }
    return effort;
}

struct question {
    const dotrt_plan *plan;
    const struct thunk *attention;
};

static double estimate(const void *context, int shape) {
    const struct question *question = context;
    const dotrt_plan *plan = question->plan;
    const struct thunk *attention = question->attention;

    struct layout layout = fit(plan, attention, shape, NULL);
    if (!suits(&layout))
        return INFINITY;

    struct effort effort = measure(&layout, &attention->softmax);
    return effort_seconds(&effort, &plan->target, thunk_bytes(attention));
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    return offer_best_shape(estimate, &(struct question){offer->plan, thunk}, solver, thunk, offer);
}

/* ---- Writing --------------------------------------------------------------------------------- */

static void write_member(struct kernel *member, const struct thunk *attention) {
    const struct conditions *conditions = member->conditions;
    struct layout layout =
        fit(conditions->plan, attention, attention->shape, conditions->alignments);
    struct effort effort = measure(&layout, &attention->softmax);
    struct outline own =
        outline_for_panels(conditions->plan, member->step, layout.shape, conditions->alignments);

    member->launch.threads = (unsigned)effort.threads;
    member->launch.shared_bytes = (unsigned)effort.shared_bytes;
    member->launch.residents = effort_residents(&effort, own.target);

    print_sizes(member, &own);
    print_operand(member, &own, ACCESS_RHS, false);

    if (member->step == layout.mixing.product) {
        print_result(member, &own);
    } else {
        bool gives_weights = member->step == layout.scorers[layout.scorer_count - 1].product &&
                             !attention->softmax.exists;

        print_operand(member, &own, ACCESS_LHS, false);
        print_score(member, gives_weights);
    }
}

/* No two members are alike, so each has the class of its own number. */
static void print_block(struct text *text, const struct layout *layout) {
    const struct shape *shape = layout->shape;
    int last = layout->scorer_count - 1;

    text_printf(text, "using shape = attention_shape<%s_multiplier, %d, %d, %d>;\n",
                shape->is_wide ? "wide" : "warp", shape->warps, shape->down, shape->keys);
    text_add(text, "no_scorer scorer_0;\n");

    for (int i = 0; i <= last; i++)
        text_printf(text,
                    "scorer<shape, member_%d, %" PRId64 ", decltype(scorer_%d)> "
                    "scorer_%d{members.of_%d[0], scorer_%d};\n",
                    i, depth_of(&layout->scorers[i]), i, i + 1, i, i);

    text_printf(text,
                "attention<decltype(scorer_%d), member_%d, %" PRId64 "> "
                "block{scorer_%d, members.of_%d[0]};\n",
                last + 1, last + 1, layout->width, last + 1, last + 1);
}

static void write_kernel(struct kernel *kernel) {
    const struct softmax *softmax = &kernel->step->softmax;
    struct layout layout = fit(kernel->conditions->plan, kernel->step, kernel->step->shape, NULL);
    struct members members = write_members(kernel, write_member, false);

    kernel->header = layout.shape->is_wide ? "attention/flash_wgmma.cuh" : "attention/flash.cuh";
    kernel->launch.blocks = (unsigned)measure(&layout, softmax).blocks;
    print_block(&kernel->body, &layout);

    if (softmax->exists)
        text_printf(&kernel->body, "block.weigh_by_softmax<%s, %d>(%d);\n",
                    type_name(softmax->sum_type), softmax->rounds_weights,
                    1 << softmax->weight_exponent);
    else
        text_add(&kernel->body, "block.weigh_by_scores();\n");
    finish_members(kernel, &members, "");
}

const struct cuda_solver attention_solver = {
    {"attention", THUNK_ATTENTION, COUNT_OF(shapes), .offer = offer},
    .write_kernel = write_kernel,
};
