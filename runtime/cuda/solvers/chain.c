/* The solver for chains: a block takes a few rows through every member. */
#include "runtime/cuda/solvers/family.h"

#include <inttypes.h>
#include <math.h>

#include "base/numbers.h"
#include "runtime/cuda/solvers/skinny_tile.h"

enum {
    WARPS = 8,
    THREADS = WARPS * WARP,
    WEIGHT_REGISTERS = 64,
    STATIC_SHARED_BYTES = 256, /* that reductions declare */
};

/* Rows for each block. Fewer leave the tensor cores emptier, but share out the glue. */
static const int shapes[] = {16, 8, 2};

/* What a member takes when all that it reads is on chip. */
static const double member_seconds = 0.3e-6;

static int64_t rows_of(const struct thunk *chain) {
    const struct thunk *first = chain->members.items[0];
    return nest_size(&first->nest, first->kind == THUNK_PRODUCT ? ROLE_M : ROLE_OUTER);
}

/* As wide as the product, if the warps allow. */
static struct strip fit(struct outline *outline, int rows) {
    int64_t tiles = power_of_two_above(divide_up(outline->n, 16));
    struct strip strip = {rows, .weight_registers = WEIGHT_REGISTERS};

    strip.warps_across = (int)min64(tiles, WARPS);
    strip.warps_deep = WARPS / strip.warps_across;
    strip.tiles = (int)min64(tiles / strip.warps_across,
                             outline->element == DOTRT_F64 || outline->dots.count > 1 ? 2 : 4);

    strip_fit(&strip, outline);
    return strip;
}

static bool is_one_load(const struct strip *strip, const struct outline *outline) {
    return strip_columns(strip) >= outline->n && strip_step_depth(strip) >= outline->k;
}

static bool same_weights(const struct thunk *a, const struct thunk *b) {
    bool same = thunk_same_work(a, b);

    for (int i = 0; same && i < a->nest.accesses.count; i++) {
        same = !product_multiplies(a, i, ACCESS_RHS) ||
               (thunk_access(a, i)->buffer == thunk_access(b, i)->buffer &&
                access_same_walk(&a->nest, thunk_access(a, i), thunk_access(b, i)));
    }
    return same;
}

/* What the shapes have in common is worked out once, since a chain may be long. */
struct outlined_member {
    struct outline outline;
    bool repeats_weights; /* of the member in front */
};

struct outlined_chain {
    const struct thunk *chain;
    const struct target *target;
    struct outlined_member *members; /* for the members that are products */
};

static void measure_member(const struct outlined_chain *outlined, int index, int rows,
                           struct effort *effort) {
    const struct thunk *chain = outlined->chain, *member = chain->members.items[index];

    if (member->kind == THUNK_EXPRESSION) {
        effort->instructions = (double)rows_of(chain) * (double)nest_size(&member->nest, ROLE_ROW) *
                               member->expression.nodes.count * member->expression.passes;
        effort->cache_bytes = thunk_bytes(member);
        effort->block_seconds = member_seconds * member->expression.passes;
        return;
    }

    struct outline outline = outlined->members[index].outline;
    struct strip strip = fit(&outline, rows);
    bool is_held = outlined->members[index].repeats_weights && is_one_load(&strip, &outline);

    if (is_held)
        outline.sides[ACCESS_RHS] = (struct side){.lead = -1,
                                                  .vector = 16,
                                                  .usual_vector = 16,
                                                  .is_load = true,
                                                  .type = outline.element,
                                                  .count = 1};

    strip_measure(&strip, &outline, effort);
    effort->block_seconds = (double)divide_up(outline.n, strip_columns(&strip)) *
                            (is_held ? member_seconds : effort->block_seconds + member_seconds);
}

static double estimate(const void *context, int shape) {
    const struct outlined_chain *outlined = context;
    const struct thunk *chain = outlined->chain;
    int rows = shapes[shape - 1];
    struct effort all = {0};
    double seconds = 0;

    for (int i = 0; i < chain->members.count; i++) {
        struct effort effort = {0};

        measure_member(outlined, i, rows, &effort);
        effort_join(&all, &effort);
        seconds += effort.block_seconds;
    }

    all.blocks = (double)divide_up(rows_of(chain), rows);
    all.threads = THREADS;
    all.registers = (int)max64(all.registers, 64);
    all.shared_bytes += rows * chain->row_bytes + STATIC_SHARED_BYTES;
    all.block_seconds = seconds;
    return effort_seconds(&all, outlined->target, thunk_bytes(chain));
}

static bool offer(const struct solver *solver, const struct thunk *chain, struct offer *offer) {
    struct thunk *const *members = chain->members.items;
    if (offer->plan->target.architecture < AMPERE)
        return false;

    struct outlined_chain outlined = {
        chain, &offer->plan->target,
        NEW_ARRAY(offer->arena, struct outlined_member, chain->members.count)};

    for (int i = 0; i < chain->members.count; i++) {
        if (members[i]->kind == THUNK_EXPRESSION)
            continue;

        outlined.members[i] =
            (struct outlined_member){outline_product(offer->plan, members[i], NULL),
                                     i > 0 && same_weights(members[i - 1], members[i])};
        if (!outlined.members[i].outline.has_core)
            return false;
    }
    return offer_best_shape(estimate, &outlined, solver, chain, offer);
}

/* ---- Writing --------------------------------------------------------------------------------- */

static void write_member(struct kernel *member, const struct thunk *chain) {
    int rows = shapes[chain->shape - 1];
    member->launch.threads = THREADS;

    if (member->step->kind == THUNK_EXPRESSION) {
        text_add(&member->body, "__forceinline__ void run() const {\n");
        print_rows(member, THREADS, rows);
        text_add(&member->body, "}\n");
        return;
    }

    struct outline outline = outline_member(member);
    struct strip strip = fit(&outline, rows);
    struct effort effort = {0};

    strip_measure(&strip, &outline, &effort);
    member->launch.shared_bytes = (unsigned)(rows * chain->row_bytes + effort.shared_bytes);
    print_strip(member, &strip, &outline, false);
}

static const char *runner_of(const struct kernel *kernel, int first, int count) {
    struct thunk *const *members = kernel->step->members.items;
    if (members[first]->kind == THUNK_EXPRESSION)
        return "run_reductions";

    struct outline outline =
        outline_product(kernel->conditions->plan, members[first], kernel->conditions->alignments);
    struct strip strip = fit(&outline, shapes[kernel->step->shape - 1]);
    bool repeats = count > 1 && is_one_load(&strip, &outline);

    for (int i = 1; repeats && i < count; i++)
        repeats = same_weights(members[first], members[first + i]);
    return repeats ? "repeat_product" : "run_products";
}

static void write_kernel(struct kernel *kernel) {
    const struct thunk *chain = kernel->step;
    int rows = shapes[chain->shape - 1];

    kernel->header = "gemm/chain.cuh";
    kernel->launch.blocks = (unsigned)divide_up(rows_of(chain), rows);
    kernel->launch.shared_bytes = (unsigned)(rows * chain->row_bytes);
    text_printf(&kernel->declarations, "using records = chain_records<%d, %" PRId64 ">;\n", rows,
                chain->row_bytes);

    struct members members = write_members(kernel, write_member, false);
    text_add(&kernel->body, "release_next_kernel();\nawait_previous_kernel();\n");

    for (int first = 0, count; first < members.count; first += count) {
        const struct member *member = &members.items[first];
        for (count = 1; first + count < members.count && member[count].class == member->class;)
            count++;

        text_printf(&kernel->body, "%s<records>(members.of_%d + %d, %d);\n",
                    runner_of(kernel, first, count), member->class, member->place, count);
    }

    finish_members(kernel, &members, "");
}

const struct cuda_solver chain_solver = {
    {"chain", THUNK_CHAIN, COUNT_OF(shapes), .offer = offer},
    .write_kernel = write_kernel,
};
