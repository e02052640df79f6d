/* The solver for a softmax between two products of 16-bit operands. */
#include "runtime/cuda/family.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"

enum {
    SCORING,
    MIXING,

    SQUARE = 16,
    SOFTMAX_OPERATIONS = 3, /* for each score */
    OTHER_REGISTERS = 56,
    STAGING_WEIGHT = 2, /* each element on its way also has an address */
};

struct shape {
    int warps, down, keys; /* a warp has `down` times 16 rows */
};

static const struct shape shapes[] = {{4, 2, 64}, {4, 1, 64}, {8, 1, 64}, {4, 1, 32},
                                      {1, 1, 32}, {8, 1, 32}, {4, 1, 16}};

static const double math_efficiency = 0.9;

/* The two products, with their vectors shortened to suit the panels. */
struct pair {
    struct outline scoring, mixing;
    const struct shape *shape;
    int64_t rows, depth, width; /* of a block */
};

static struct pair fit(const dotrt_plan *plan, const struct thunk *attention, int shape,
                       const int *alignments) {
    struct pair pair = {
        outline_product(plan, attention->members.items[SCORING], alignments),
        outline_product(plan, attention->members.items[MIXING], alignments),
        .shape = &shapes[shape - 1],
    };

    pair.rows = (int64_t)SQUARE * pair.shape->down * pair.shape->warps;
    pair.depth = round_up(pair.scoring.k, SQUARE);
    pair.width = round_up(pair.mixing.n, SQUARE);

    for (int index = ACCESS_LHS; index <= ACCESS_RHS; index++) {
        limit_vector(&pair.scoring.sides[index], index, SQUARE, SQUARE);
        limit_vector(&pair.mixing.sides[index], index, SQUARE, SQUARE);
    }
    return pair;
}

static bool has_half_core(const struct outline *outline) {
    return outline->has_core && type_bits(outline->element) == 16;
}

static int64_t shared_bytes(const struct pair *pair) {
    const struct side *scoring = pair->scoring.sides, *mixing = pair->mixing.sides;
    int64_t queries = panel_bytes(&scoring[ACCESS_LHS], DOTRT_F16, pair->rows, pair->depth);
    int64_t stage = panel_bytes(&scoring[ACCESS_RHS], DOTRT_F16, pair->shape->keys, pair->depth) +
                    panel_bytes(&mixing[ACCESS_RHS], DOTRT_F16, pair->width, pair->shape->keys);

    return max64(stage + max64(stage, queries),
                 results_bytes(&pair->mixing, sizeof(float), pair->rows, pair->width));
}

static void count_operand(struct effort *effort, const struct outline *outline, int index,
                          double points) {
    effort_add_side(effort, outline, index, points, outline->sides[index].vector, 64);
}

static struct effort measure(const struct pair *pair, const struct softmax *softmax) {
    const struct outline *scoring = &pair->scoring, *mixing = &pair->mixing;
    const struct shape *shape = pair->shape;
    double passes = softmax->rounds_weights ? 2 : 1;
    double tiles = (double)divide_up(scoring->n, shape->keys), keys = tiles * shape->keys;
    double rows = (double)scoring->batch * (double)scoring->m;

    int64_t staging =
        staging_registers(scoring, ACCESS_RHS, shape->keys * pair->depth, WARP * shape->warps) +
        staging_registers(mixing, ACCESS_RHS, shape->keys * pair->width, WARP * shape->warps);

    struct effort effort = {
        .blocks = (double)scoring->batch * (double)divide_up(scoring->m, pair->rows),
        .threads = WARP * shape->warps,
        .registers = OTHER_REGISTERS +
                     shape->down * (int)min64(pair->depth / 4 + pair->width / 2 + shape->keys / 2,
                                              INT16_MAX) +
                     (int)min64(STAGING_WEIGHT * staging, INT16_MAX),
        .shared_bytes = shared_bytes(pair),
        .block_seconds = MEMORY_LATENCY * (2 + passes * tiles / 8),
    };

    double scores = effort.blocks * (double)pair->rows * keys;
    count_operand(&effort, scoring, ACCESS_LHS, rows * (double)scoring->k);
    count_operand(&effort, scoring, ACCESS_RHS, passes * effort.blocks * keys * (double)scoring->k);
    count_operand(&effort, mixing, ACCESS_RHS, effort.blocks * keys * (double)mixing->n);
    count_operand(&effort, mixing, ACCESS_RESULT, rows * (double)mixing->n);

    effort.cache_bytes += passes * scores * scoring->sides[ACCESS_RESULT].point_bytes;
    effort.instructions +=
        passes * scores * (SOFTMAX_OPERATIONS + scoring->sides[ACCESS_RESULT].operations);
    effort.math_seconds = 2 * scores * (passes * (double)pair->depth + (double)pair->width) /
                          (math_efficiency * tensor_core_rate(mixing->target, mixing->element)) *
                          (shape->down > 1 ? 1 : 1.2);
    return effort;
}

static double estimate(const dotrt_plan *plan, const struct thunk *attention, int shape) {
    struct pair pair = fit(plan, attention, shape, NULL);
    if (plan->target.architecture < AMPERE || !has_half_core(&pair.scoring) ||
        !has_half_core(&pair.mixing) || pair.mixing.sides[ACCESS_LHS].type != pair.mixing.element)
        return INFINITY;

    struct effort effort = measure(&pair, &attention->softmax);
    return effort_seconds(&effort, &plan->target, thunk_bytes(attention));
}

static bool offer(const struct solver *solver, const struct thunk *thunk, struct offer *offer) {
    return offer_best_shape(estimate, solver, thunk, offer);
}

static void write_member(struct kernel *member, const struct thunk *attention) {
    const struct conditions *conditions = member->conditions;
    struct pair pair = fit(conditions->plan, attention, attention->shape, conditions->alignments);
    struct effort effort = measure(&pair, &attention->softmax);

    member->launch.threads = (unsigned)effort.threads;
    member->launch.shared_bytes = (unsigned)effort.shared_bytes;
    member->launch.residents = effort_residents(&effort, pair.scoring.target);

    if (member->step == pair.scoring.product) {
        print_sizes(member, &pair.scoring);
        print_operand(member, &pair.scoring, ACCESS_LHS, false);
        print_operand(member, &pair.scoring, ACCESS_RHS, false);
        print_score(member);
    } else {
        print_sizes(member, &pair.mixing);
        print_operand(member, &pair.mixing, ACCESS_RHS, false);
        print_result(member, &pair.mixing);
    }
}

static void write_kernel(struct kernel *kernel) {
    const struct thunk *attention = kernel->step;
    struct pair pair = fit(kernel->conditions->plan, attention, attention->shape, NULL);
    struct members members = write_members(kernel, write_member, false);

    kernel->header = "attention.cuh";
    kernel->launch.blocks = (unsigned)measure(&pair, &attention->softmax).blocks;
    text_printf(&kernel->body,
                "attend<%d, %d, %d, %" PRId64 ", %" PRId64
                ", %s, %d>(members.of_0[0], members.of_1[0]);\n",
                pair.shape->warps, pair.shape->down, pair.shape->keys, pair.depth, pair.width,
                type_name(attention->softmax.sum_type), attention->softmax.rounds_weights);
    finish_members(kernel, &members, "");
}

const struct cuda_solver attention_solver = {
    {"attention", THUNK_ATTENTION, COUNT_OF(shapes), .offer = offer},
    .write_kernel = write_kernel,
};
